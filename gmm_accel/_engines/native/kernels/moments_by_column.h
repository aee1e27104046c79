// Moments as dot products of a tile's columns. Every row takes part, and each sum ends with an
// addition across the lanes. That suits few columns, and components that most rows belong to.
//
// Of a dense second moment, only the upper triangle is right until it is mirrored.
#pragma once

#include "tile.h"

// Adds the first moments of N columns from column i, and their products with each other. It writes
// those columns, centred and times the roots, to `scaled`.
template <int N>
INLINED void add_diagonal_block(Matrix<const Real> columns, Index width, const Real* roots,
                                const Real* centre, Index i, Matrix<Real> scaled, double* first,
                                Matrix<double> second) {
    Vector totals[N], products[N][N];
    for (Index n = 0; n < width; n += LANES) {
        Vector root = Vector::load(roots + n), y[N];
        UNROLLED for (int c = 0; c < N; c++) {
            y[c] = (Vector::load(columns[i + c] + n) - centre[i + c]) * root;
            y[c].store(scaled[i + c] + n);
            totals[c] += y[c] * root;
            UNROLLED for (int r = 0; r <= c; r++) products[r][c] += y[r] * y[c];
        }
    }
    add_totals(totals, first + i);
    UNROLLED for (int r = 0; r < N; r++) add_totals(products[r], second[i + r] + i);
}

// Adds the products of M scaled columns from column j with N from column i.
template <int M, int N>
INLINED void add_upper_block(Matrix<const Real> scaled, Index width, Index j, Index i,
                             Matrix<double> second) {
    Vector products[M][N];
    for (Index n = 0; n < width; n += LANES) {
        Vector left[M];
        UNROLLED for (int r = 0; r < M; r++) left[r] = Vector::load(scaled[j + r] + n);
        UNROLLED for (int c = 0; c < N; c++) {
            Vector right = Vector::load(scaled[i + c] + n);
            UNROLLED for (int r = 0; r < M; r++) products[r][c] += left[r] * right;
        }
    }
    UNROLLED for (int r = 0; r < M; r++) add_totals(products[r], second[j + r] + i);
}

STAGE void add_dense_by_column(Matrix<const Real> columns, Index n_columns, Index width,
                               const Real* roots, const Real* centre, Matrix<Real> scaled,
                               double* first, Matrix<double> second) {
    in_groups<4>(n_columns, [&]<int N>(Index i) {
        add_diagonal_block<N>(columns, width, roots, centre, i, scaled, first, second);
        in_groups<DEPTH>(
            i, [&]<int M>(Index j) { add_upper_block<M, N>(scaled, width, j, i, second); });
    });
}

STAGE void add_diagonal_by_column(Tile tile, const Real* responsibilities, const Real* centre,
                                  double* first, double* second) {
    in_groups<4>(tile.n_columns, [&]<int N>(Index d) {
        Vector totals[N], squares[N];
        for (Index n = 0; n < tile.width; n += LANES) {
            Vector responsibility = Vector::load(responsibilities + n);
            UNROLLED for (int c = 0; c < N; c++) {
                Vector offset = Vector::load(tile.columns[d + c] + n) - centre[d + c];
                Vector weighted = offset * responsibility;
                totals[c] += weighted;
                squares[c] += weighted * offset;
            }
        }
        add_totals(totals, first + d);
        add_totals(squares, second + d);
    });
}
