// The floor under the covariances, and borrowing. `_em/floor.py` defines both.
#pragma once

#include "parameters.h"

// Its methods take the absolute part (D) of the floor.
class Floor {
  public:
    Floor(Arena& arena, const Settings& settings, Form form)
        : relative_(settings.relative_floor),
          admitted_(settings.tuning.admitted),
          form_(form),
          n_(form.n_columns),
          diagonal_(arena.zeros<double>(n_)),
          values_(arena.zeros<double>(n_)),
          scratch_(arena.matrix<double>(N_SCRATCH, form.size())) {}

    // The trace of F Σ⁻¹ bounds the ratio of floor to variance in any direction.
    bool may_dip(const double* absolute, const double* covariance, const double* factor) {
        place_under(absolute, covariance);
        double trace = 0;
        for (Index d = 0; d < n_; d++) trace += form_.precision(factor, d) * diagonal_[d];
        return trace > 1;
    }

    bool refuses(const double* absolute, const double* covariance, const double* factor) {
        return may_dip(absolute, covariance, factor) && !factorise_with(covariance, -admitted_);
    }

    // Returns false if rounding has left the covariance too far from positive definite.
    bool lift(const double* absolute, double* covariance) {
        place_under(absolute, covariance);
        if (!form_.dense) {
            for (Index d = 0; d < n_; d++) covariance[d] = max(covariance[d], diagonal_[d]);
            return true;
        }
        if (factorise_with(covariance, -1)) return true;
        if (!factorise_with(covariance, 1)) return false;
        double *factor = scratch_[FACTOR], *matrix = scratch_[MATRIX], *vectors = scratch_[SPARE];
        for (Index d = 0; d < n_; d++) diagonal_[d] = sqrt(diagonal_[d]);
        for (Index i = 0; i < n_ * n_; i++) factor[i] *= diagonal_[i / n_];
        multiply_transposed(factor, factor, n_, matrix);
        // A column whose floor is negligible takes no part, which saves most of the rotations.
        constexpr double NEGLIGIBLE = 1e-13;
        for (Index i = 0; i < n_ * n_; i++)
            matrix[i] = fabs(matrix[i]) < NEGLIGIBLE ? 0 : matrix[i];
        eigen_decompose(matrix, n_, values_, vectors);
        for (Index d = 0; d < n_; d++) values_[d] = 2 - 1 / max(values_[d], 0.5);
        for (Index i = 0; i < n_ * n_; i++) vectors[i] *= diagonal_[i % n_];
        from_spectrum(values_, vectors, n_, matrix);
        add_multiple(matrix, 1, n_ * n_, covariance);
        return true;
    }

  private:
    void place_under(const double* absolute, const double* covariance) {
        for (Index d = 0; d < n_; d++)
            diagonal_[d] = max(absolute[d], relative_ * fabs(covariance[form_.diagonal(d)]));
    }

    // Whether the covariance plus this multiple of the floor has a factor.
    bool factorise_with(const double* covariance, double multiple) {
        double* sum = scratch_[MATRIX];
        copy(covariance, form_.size(), sum);
        for (Index d = 0; d < n_; d++) sum[form_.diagonal(d)] += multiple * diagonal_[d];
        return form_.factorise(sum, scratch_[FACTOR], scratch_[SPARE]);
    }

    enum { MATRIX, FACTOR, SPARE, N_SCRATCH };

    double relative_, admitted_;
    Form form_;
    Index n_;
    double *diagonal_, *values_;
    Matrix<double> scratch_;
};

// Lets the pooled covariance stand in for the rows that components lack. `pooled` is scratch.
static void borrow(const Settings& settings, const Layout& layout, const double* counts,
                   Matrix<double> covariances, double* pooled) {
    Index size = layout.form.size(), n = layout.n_columns;
    bool shared = layout.n_matrices == 1;
    double enough = settings.enough_rows, for_a_size = settings.tuning.rows_for_a_size;
    double freedom = 0, fewest = counts[0], total = 0;
    for (Index k = 0; k < layout.n_components; k++) {
        freedom += max(counts[k] - 1, 0.0);
        fewest = min(fewest, counts[k]);
        total += counts[k];
    }
    if (fewest >= max(enough, n + 1.0)) return;
    fill(pooled, size, 0.0);
    for (Index k = 0; k < layout.n_matrices; k++)
        add_multiple(covariances[k], shared ? 1 : counts[k] / total, size, pooled);
    for (Index i = 0; layout.form.dense && freedom < n && i < size; i++) {
        if (i % (n + 1)) pooled[i] *= freedom / n;
    }
    for (Index k = 0; k < layout.n_matrices; k++) {
        double count = counts[k], ratio = 0;
        for (Index d = 0; d < n; d++) {
            Index at = layout.form.diagonal(d);
            ratio += covariances[k][at] / max(pooled[at], TINY) / n;
        }
        double least = min(max(2 * (1 - count / for_a_size), 0.0), 1.0);
        double part = shared ? 1 : max(1 - count / enough, 0.0);
        double scale = shared ? 1 : max(ratio, least);
        for (Index i = 0; i < size; i++)
            covariances[k][i] = (1 - part) * covariances[k][i] + part * scale * pooled[i];
    }
}
