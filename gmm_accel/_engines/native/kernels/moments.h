// Adding a tile's rows to the components' sums, by column or by row, whichever is less work.
#pragma once

#include "moments_by_column.h"
#include "moments_by_row.h"
#include "responsibilities.h"

class Moments {
  public:
    // For `n_columns` values of each row: its columns, or its features.
    Moments(Arena& arena, const Tile& tile, Index n_columns, bool dense)
        : tile_(tile),
          n_columns_(n_columns),
          rows_(arena, n_columns ? tile.capacity : 0, n_columns, dense),
          scaled_(arena.staggered(dense ? n_columns : 0, tile.capacity)) {}

    // The calls that follow are about these columns (n_columns, width).
    void begin(Matrix<const Real> columns) {
        columns_ = columns;
        transposed_ = false;
    }

    // One value of those columns has been written to.
    void note_change(Index column, Index row) {
        if (transposed_) rows_.values[row][column] = columns_[column][row];
    }

    void add_dense(const Real* roots, Index n_nonzero, const Real* centre, double* first,
                   double* second) {
        if (n_nonzero == 0) return;
        // Multiply-adds, with the padding and the final additions that each way has. Those by row
        // were measured to take a fifth longer each.
        Index d = n_columns_, by_column = (tile_.width + 4 * LANES) * d * (d + 7);
        Index by_row = (n_nonzero + 8) * (d + LANES + 8) * (d + 8) * 6 / 5;
        if (by_column < by_row) {
            add_dense_by_column(columns_, d, tile_.width, roots, centre, scaled_, first,
                                {second, d});
        } else {
            choose_rows(roots, tile_.width, rows());
            add_dense_by_row(rows_, centre, first, {second, d});
        }
    }

    void add_diagonal(const Real* responsibilities, Index n_nonzero, const Real* centre,
                      double* first, double* second) {
        if (n_nonzero == 0) return;
        Index d = n_columns_, by_column = (tile_.width + 8 * LANES) * d;
        Index by_row = n_nonzero * (d + 8 * LANES) + 4 * tile_.width;
        if (by_column < by_row) {
            add_diagonal_by_column(tile_, responsibilities, centre, first, second);
        } else {
            choose_rows(responsibilities, tile_.width, rows());
            copy(centre, d, rows_.centre);
            add_diagonal_by_row<true>(rows_, first, second);
        }
    }

    // Each component's weighted sum of the features.
    void add_features(const Table& table, Index n_components, Matrix<double> totals) {
        Index d = n_columns_, n_nonzero = 0, n_pairs = n_components * tile_.count;
        for (Index k = 0; k < n_components; k++) n_nonzero += table.n_nonzero[k];
        Index transposing = 16 * tile_.count * d, choosing = 8 * n_pairs;
        if (n_pairs * d < transposing + choosing + n_nonzero * (3 * d + 24 * LANES)) {
            add_weighted_columns(table.values, n_components, columns_, d, tile_.width, totals);
            return;
        }
        for (Index k = 0; k < n_components; k++) {
            if (table.n_nonzero[k] == 0) continue;
            choose_rows(table.values[k], tile_.width, rows());
            add_diagonal_by_row<false>(rows_, totals[k]);
        }
    }

  private:
    Rows& rows() {
        if (!transposed_) transpose(columns_, n_columns_, tile_.width, rows_.values);
        transposed_ = true;
        return rows_;
    }

    const Tile& tile_;
    Index n_columns_;
    Matrix<const Real> columns_{};
    bool transposed_ = false;
    Rows rows_;
    Matrix<Real> scaled_;
};

// Copies the upper triangle of a square matrix to the lower one.
static void mirror(double* matrix, Index size) {
    constexpr Index STRIP = CACHE_LINE / sizeof(double);  // so that each line is read once
    for (Index strip = 0; strip < size; strip += STRIP) {
        Index end = min(strip + STRIP, size);
        for (Index j = 0; j < end; j++) {
            for (Index i = max(strip, j + 1); i < end; i++)
                matrix[i * size + j] = matrix[j * size + i];
        }
    }
}
