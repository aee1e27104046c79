// The squared distances of a tile's rows from a mean.
#pragma once

#include "tile.h"

// Whitens N columns of one pack of rows, from column j on, by the lower triangle alone. It keeps
// their offsets from the mean for the later columns.
template <int N>
INLINED void whiten(const Tile& tile, Index n, const Real* mean, Matrix<const Real> lower, Index j,
                    Pack* offsets, Pack (&white)[N]) {
    for (Index i = 0; i < j; i++) {
        Pack offset = offsets[i];
        UNROLLED for (int r = 0; r < N; r++) white[r] += offset * lower[j + r][i];
    }
    UNROLLED for (int c = 0; c < N; c++) {
        Pack offset = Pack::load(tile.columns[j + c] + n) - mean[j + c];
        offsets[j + c] = offset;
        UNROLLED for (int r = c; r < N; r++) white[r] += offset * lower[j + r][j + c];
    }
}

// |lower · (x - mean)|² for each row. With KEEP, the whitened columns go to `whitened`.
template <bool KEEP = false>
STAGE void dense_distances(Tile tile, const Real* mean, Matrix<const Real> lower, Pack* offsets,
                           Real* distances, Matrix<Real> whitened = {}) {
    constexpr int AT_ONCE = min(HEIGHT, 16 / DEPTH);  // which leaves registers for `total`
    for (Index n = 0; n < tile.width; n += PACK) {
        Pack total;
        in_groups<AT_ONCE>(tile.n_columns, [&]<int N>(Index j) {
            Pack white[N];
            whiten(tile, n, mean, lower, j, offsets, white);
            UNROLLED for (int r = 0; r < N; r++) {
                total += white[r] * white[r];
                if (KEEP) white[r].store(whitened[j + r] + n);
            }
        });
        total.store(distances + n);
    }
}

// |scales · (x - mean)|² for each component and row, a few components at a time.
STAGE void diagonal_distances(Tile tile, Index n_components, Matrix<const Real> means,
                              Matrix<const Real> scales, Matrix<Real> distances) {
    for (Index n = 0; n < tile.width; n += PACK) {
        in_groups<8 / DEPTH>(n_components, [&]<int N>(Index k) {
            Pack totals[N];
            for (Index d = 0; d < tile.n_columns; d++) {
                Pack x = Pack::load(tile.columns[d] + n);
                UNROLLED for (int r = 0; r < N; r++) {
                    Pack white = (x - means[k + r][d]) * scales[k + r][d];
                    totals[r] += white * white;
                }
            }
            UNROLLED for (int r = 0; r < N; r++) totals[r].store(distances[k + r] + n);
        });
    }
}
