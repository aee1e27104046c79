// Moments as dot products of a tile's columns. Every row takes part, and each sum ends with an
// addition across the lanes. That suits components that most rows belong to.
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

// Adds left[j] · right[i] to sums[j][i], for the first `n_left` values of j, and N of i from `i`.
template <int N>
STAGE void add_dot_products(Matrix<const Real> left, Index n_left, Matrix<const Real> right,
                            Index i, Index width, Matrix<double> sums) {
    constexpr int MOST = N_REGISTERS > 16 ? 4 : 3;  // then the sums and operands fit in registers
    in_groups<MOST>(n_left, [&]<int M>(Index j) {
        Vector products[M][N];
        for (Index n = 0; n < width; n += LANES) {
            Vector x[M];
            UNROLLED for (int r = 0; r < M; r++) x[r] = Vector::load(left[j + r] + n);
            UNROLLED for (int c = 0; c < N; c++) {
                Vector y = Vector::load(right[i + c] + n);
                UNROLLED for (int r = 0; r < M; r++) products[r][c] += x[r] * y;
            }
        }
        UNROLLED for (int r = 0; r < M; r++) add_totals(products[r], sums[j + r] + i);
    });
}

STAGE void add_dense_by_column(Matrix<const Real> columns, Index n_columns, Index width,
                               const Real* roots, const Real* centre, Matrix<Real> scaled,
                               double* first, Matrix<double> second) {
    in_groups<4>(n_columns, [&]<int N>(Index i) {
        add_diagonal_block<N>(columns, width, roots, centre, i, scaled, first, second);
        add_dot_products<N>(scaled, i, scaled, i, width, second);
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

// Adds the product of the responsibilities (K, width) with all the columns.
static void add_weighted_columns(Matrix<const Real> responsibilities, Index n_components,
                                 Matrix<const Real> columns, Index n_columns, Index width,
                                 Matrix<double> totals) {
    in_groups<4>(n_columns, [&]<int N>(Index i) {
        add_dot_products<N>(responsibilities, n_components, columns, i, width, totals);
    });
}
