// Distances as a matrix product with features of the rows. `_model/products.py` defines them.
#pragma once

#include "tile.h"

struct Features {
    Index count;
    Matrix<Real> values;  // (count, width)
    Real* norms;          // of the whitened rows; zero for powers
    Pack* one_pack;       // one pack's features side by side, which then fill few cache lines

    Features(Arena& arena, const Tile& tile, Index count)
        : count(count),
          values(arena.staggered(count, tile.capacity)),
          norms(arena.zeros<Real>(count ? tile.capacity : 0)),
          one_pack(arena.zeros<Pack>(count)) {}
};

// The offsets from the origin, then their squares. With 3D features, both are zero where a value
// is missing, and the last D features are one where it is observed.
STAGE void make_powers(Tile tile, const Real* origin, Features features) {
    Index n_columns = tile.n_columns;
    for (Index d = 0; d < n_columns; d++) {
        for (Index n = 0; n < tile.width; n += PACK) {
            Pack offset = Pack::load(tile.columns[d] + n) - origin[d];
            if (features.count == 3 * n_columns) {
                Pack observed = if_greater(offset * offset, -1, 1, 0);  // NaN compares false
                observed.store(features.values[2 * n_columns + d] + n);
                offset = if_greater(observed, 0, offset, 0);
            }
            offset.store(features.values[d] + n);
            (offset * offset).store(features.values[n_columns + d] + n);
        }
    }
}

// norm + coefficients · features for each component and row, HEIGHT components at a time.
STAGE void feature_distances(Features features, Index width, Index n_components,
                             Matrix<const Real> coefficients, Matrix<Real> distances) {
    for (Index n = 0; n < width; n += PACK) {
        for (Index f = 0; f < features.count; f++) {
            features.one_pack[f] = Pack::load(features.values[f] + n);
        }
        in_groups<HEIGHT>(n_components, [&]<int N>(Index k) {
            Pack totals[N];
            UNROLLED for (int r = 0; r < N; r++) totals[r] = Pack::load(features.norms + n);
            for (Index f = 0; f < features.count; f++) {
                Pack x = features.one_pack[f];
                UNROLLED for (int r = 0; r < N; r++) totals[r] += x * coefficients[k + r][f];
            }
            UNROLLED for (int r = 0; r < N; r++) totals[r].store(distances[k + r] + n);
        });
    }
}
