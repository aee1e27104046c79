// SQUAREM (Varadhan and Roland, 2008): after two plain steps, extrapolate along their path.
// `_em/solvers.py` defines it.
#pragma once

#include "parameters.h"

class Squarem {
  public:
    Squarem(Arena& arena, const Tuning& tuning, const Layout& layout)
        : tuning_(tuning),
          layout_(layout),
          velocity_(arena.zeros<double>(layout.size())),
          curvature_(arena.zeros<double>(layout.size())),
          scratch_(arena.matrix<double>(2, layout.n_columns)) {}

    // Writes the weights, means and covariances of a point beyond three successive iterates.
    void extrapolate(const Parameters (&path)[3], double max_step, const Parameters& beyond) {
        for (Index i = 0; i < layout_.n_free(); i++) {
            double first = coordinate(path[0], i), second = coordinate(path[1], i);
            velocity_[i] = second - first;
            curvature_[i] = coordinate(path[2], i) - second - velocity_[i];
            beyond.flat[i] = first;
        }
        double wanted = sqrt(squared_norm(layout_.view(velocity_), path[2]) /
                             max(squared_norm(layout_.view(curvature_), path[2]), TINY));
        max_step_ = max_step;
        capped_ = wanted > max_step;
        step_ = min(max(wanted, 1.0), max_step);
        for (Index i = 0; i < layout_.n_free(); i++) {
            beyond.flat[i] += step_ * (2 * velocity_[i] + step_ * curvature_[i]);
        }
        softmax(beyond.weights);
    }

    // The longest step to allow next. It grows with each success that it cut short.
    double next_max_step(bool succeeded) const {
        double grown = capped_ ? tuning_.growth * max_step_ : max_step_;
        return max(succeeded ? grown : tuning_.retreat * step_, tuning_.least_max_step);
    }

  private:
    // The i-th number of the flat parameters, with the weights as logarithms.
    double coordinate(const Parameters& parameters, Index i) const {
        double value = parameters.flat[i];
        return i < layout_.n_components ? log(max(value, TINY)) : value;
    }

    void softmax(double* values) const {
        double highest = values[0], total = 0;
        for (Index k = 0; k < layout_.n_components; k++) highest = max(highest, values[k]);
        for (Index k = 0; k < layout_.n_components; k++)
            total += values[k] = exp(values[k] - highest);
        for (Index k = 0; k < layout_.n_components; k++) values[k] /= total;
    }

    // In the Fisher metric, which does not depend on the columns' units.
    double squared_norm(const Parameters& change, const Parameters& at) {
        double total = 0, of_covariance = 0;
        for (Index k = 0; k < layout_.n_components; k++) {
            if (k < layout_.n_matrices)
                of_covariance = whitened_matrix_norm(change.covariances[k], at.factors[k]);
            double of_mean = whitened_norm(change.means[k], at.factors[k]);
            total += at.weights[k] *
                     (change.weights[k] * change.weights[k] + of_mean + of_covariance / 2);
        }
        return total;
    }

    // |Pᵀ v|²
    double whitened_norm(const double* vector, const double* factor) {
        Index n = layout_.n_columns;
        double* white = scratch_[0];
        if (layout_.form.dense) {
            combine_rows<UPPER_TRIANGLE>([&](Index i) { return vector[i]; }, n, factor, n, white);
        } else {
            for (Index d = 0; d < n; d++) white[d] = factor[d] * vector[d];
        }
        return dot(white, white, n);
    }

    // |Pᵀ M P|². It need only be about right, so a large matrix is measured on some of its rows.
    double whitened_matrix_norm(const double* matrix, const double* factor) {
        Index n = layout_.n_columns, stride = max<Index>(1, n / tuning_.measured_columns);
        double total = 0, *row = scratch_[1];
        if (!layout_.form.dense) {
            for (Index d = 0; d < n; d++) row[d] = factor[d] * matrix[d];
            return whitened_norm(row, factor);
        }
        for (Index j = 0; j < n; j += stride) {
            combine_rows([&](Index i) { return factor[i * n + j]; }, j + 1, matrix, n, row);
            total += whitened_norm(row, factor);
        }
        return stride * total;
    }

    const Tuning& tuning_;
    const Layout& layout_;
    double *velocity_, *curvature_;  // the first and second differences of the path
    Matrix<double> scratch_;
    double step_ = 1, max_step_ = 1;
    bool capped_ = false;
};
