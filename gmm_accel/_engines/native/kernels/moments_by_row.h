// Moments as sums over rows, with each row's values across the lanes. Any rows can be left out, and
// nothing is added across lanes. That suits components that few rows belong to.
//
// Of a dense second moment, only the upper triangle is right until it is mirrored.
#pragma once

#include "tile.h"

// So many rows are multiplied at a time that a few registers of each stay in the nearest cache.
constexpr Index ROWS_AT_ONCE = 144;

// A tile's columns or features, transposed back, and a choice among those rows.
struct Rows {
    Index length, n_registers;  // of one row
    Matrix<Real> values;        // padded with zeros to whole registers
    Index n_chosen = 0;
    int32_t* chosen;
    Real* weights;        // of the chosen rows
    Real* centre;         // padded likewise
    Matrix<Real> scaled;  // some chosen rows, centred and times their weights

    Rows(Arena& arena, Index capacity, Index length, bool dense)
        : length(length),
          n_registers(round_up(length, LANES) / LANES),
          values(arena.staggered(capacity, length)),
          chosen(arena.zeros<int32_t>(capacity)),
          weights(arena.zeros<Real>(capacity)),
          centre(arena.zeros<Real>(n_registers * LANES)),
          scaled(arena.staggered(dense ? min(capacity, ROWS_AT_ONCE) : 0, length)) {}
};

// Chooses the rows whose weight is not zero.
STAGE void choose_rows(const Real* weights, Index width, Rows& rows) {
    Index count = 0;
    for (Index start = 0; start < width; start += LANES) {
        if (!any_greater(Vector::load(weights + start), 0)) continue;
        for (Index n = start; n < start + LANES; n++) {
            rows.chosen[count] = n;
            rows.weights[count] = weights[n];
            count += weights[n] > 0;
        }
    }
    rows.n_chosen = count;
}

// Adds Σₙ scaled[n][i] · scaled[n][j] to second[i][j], for HEIGHT values of i and N registers of j,
// or as many of either as a row has left.
template <int N>
STAGE void add_outer_products(const Rows& rows, Index count, Index i, Index j,
                              Matrix<double> second) {
    Index columns[HEIGHT];
    UNROLLED for (int r = 0; r < HEIGHT; r++) columns[r] = min(i + r, rows.length - 1);
    Registers<N> totals[HEIGHT];
    for (Index n = 0; n < count; n++) {
        const Real* row = rows.scaled[n];
        auto right = Registers<N>::load(row + j);
        UNROLLED for (int r = 0; r < HEIGHT; r++) totals[r] += right * row[columns[r]];
    }
    UNROLLED for (int r = 0; r < HEIGHT; r++) {
        if (i + r < rows.length) add_lanes(totals[r], rows.length - j, second[i + r] + j);
    }
}

// Fills `rows.scaled` with `count` of the chosen rows from `start`, and adds their first moment.
STAGE void scale_rows(Rows rows, Index start, Index count, double* first) {
    in_groups<4>(rows.n_registers, [&]<int N>(Index group) {
        Index d = group * LANES;
        Registers<N> centre = Registers<N>::load(rows.centre + d), total;
        for (Index n = 0; n < count; n++) {
            Real root = rows.weights[start + n];
            auto y = (Registers<N>::load(rows.values[rows.chosen[start + n]] + d) - centre) * root;
            y.store(rows.scaled[n] + d);
            total += y * root;
        }
        add_lanes(total, rows.length - d, first + d);
    });
}

// Adds the upper triangle of scaledᵀ scaled, in panels of a few registers' width.
STAGE void add_gram_matrix(Rows rows, Index count, Matrix<double> second) {
    in_groups<DEPTH>(rows.n_registers, [&]<int N>(Index group) {
        Index end = (group + N) * LANES;
        for (Index i = 0; i < min(end, rows.length); i += HEIGHT) {
            Index j = max(group, i / LANES) * LANES;  // what lies before is under the diagonal
            with_size<N>((end - j) / LANES,
                         [&]<int M>() { add_outer_products<M>(rows, count, i, j, second); });
        }
    });
}

// The weights of the chosen rows must be roots of responsibilities.
static void add_dense_by_row(Rows& rows, const Real* centre, double* first, Matrix<double> second) {
    copy(centre, rows.length, rows.centre);
    for (Index start = 0; start < rows.n_chosen; start += ROWS_AT_ONCE) {
        Index count = min(ROWS_AT_ONCE, rows.n_chosen - start);
        scale_rows(rows, start, count, first);
        add_gram_matrix(rows, count, second);
    }
}

// The chosen rows' weighted offsets from `rows.centre`, and with SQUARES the squares of those.
template <bool SQUARES>
STAGE void add_diagonal_by_row(Rows rows, double* first, double* second = nullptr) {
    in_groups<4>(rows.n_registers, [&]<int N>(Index group) {
        Index d = group * LANES;
        Registers<N> centre = Registers<N>::load(rows.centre + d), total, squares;
        for (Index n = 0; n < rows.n_chosen; n++) {
            auto offset = Registers<N>::load(rows.values[rows.chosen[n]] + d) - centre;
            total += offset * rows.weights[n];
            squares += offset * rows.weights[n] * offset;
        }
        add_lanes(total, rows.length - d, first + d);
        if (SQUARES) add_lanes(squares, rows.length - d, second + d);
    });
}
