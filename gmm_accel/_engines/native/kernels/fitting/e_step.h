// The E step of one fit: from its parameters to each component's own sample moments.
// `Step.e_step` and `Statistics.estimates` define it.
#pragma once

#include "../pass.h"
#include "parameters.h"

struct Estimates {
    double* weights;             // (K), summing to one
    double* own_rows;            // (K): Kish's size of its rows, where the weights are uneven
    Matrix<double> means;        // (K, D)
    Matrix<double> covariances;  // (K, size), before any constraint
};

class EStep {
  public:
    EStep(Arena& arena, const Block& block, const Settings& settings, const Layout& layout)
        : settings_(settings),
          layout_(layout),
          means_(arena.matrix<Real>(layout.n_components, layout.n_columns)),
          centres_(arena.matrix<Real>(layout.n_components, layout.n_columns)),
          factors_(arena.matrix<Real>(layout.n_matrices, layout.form.size())),
          constants_(arena.zeros<Real>(layout.n_components)),
          found_{arena.zeros<double>(layout.n_components),
                 settings.inflation > 0 ? arena.zeros<double>(layout.n_components) : nullptr,
                 arena.matrix<double>(layout.n_components, layout.n_columns),
                 arena.matrix<double>(layout.n_components, layout.form.size())},
          model_(model()),
          accumulator_(arena, block, model_, settings.cut, false) {}

    const Estimates& estimates() const { return found_; }

    // A pass over one data set. Returns the mean log-likelihood.
    double run(const Block& block, Index set, const Parameters& parameters) {
        double baseline = round_parameters(parameters);
        Index n_means = layout_.n_components * layout_.n_columns;
        copy(means_.data, n_means, centres_.data);
        double log_likelihood = estimate(block, set);
        if (needs_recentring()) {
            for (Index i = 0; i < n_means; i++) centres_.data[i] = found_.means.data[i];
            estimate(block, set);
        }
        return log_likelihood / settings_.weight(set) + baseline;
    }

  private:
    template <class T>
    static Array<T> batch_of_one(T* data, Index pitch) {
        return {data, nullptr, {0, pitch, 1}};
    }

    Model model() const {
        Index factor_pitch = layout_.n_matrices > 1 ? factors_.pitch : 0;
        return {.scheme = layout_.form.dense ? Scheme::DENSE : Scheme::DIAGONAL,
                .n_components = layout_.n_components,
                .n_columns = layout_.n_columns,
                .n_scores = layout_.n_components,
                .n_features = 0,
                .farthest = settings_.farthest,
                .means = batch_of_one<const Real>(means_.data, means_.pitch),
                .centres = batch_of_one<const Real>(centres_.data, centres_.pitch),
                .factors = batch_of_one<const Real>(factors_.data, factor_pitch),
                .constants = batch_of_one<const Real>(constants_, 1),
                .dof = {},
                .powers = {},
                .whitening = {},
                .sharpness = {},
                .incomplete = {}};
    }

    // Fills the model, in the rows' dtype. What the constants share would only be rounded, and blur
    // small gains in likelihood, so it is taken from them and returned.
    double round_parameters(const Parameters& parameters) {
        Index n = layout_.n_columns;
        for (Index i = 0; i < layout_.n_components * n; i++)
            means_.data[i] = parameters.means.data[i];
        for (Index k = 0; k < layout_.n_matrices; k++) {
            for (Index j = 0; j < (layout_.form.dense ? n : 1); j++) {
                for (Index i = 0; i < n; i++) {
                    factors_[k][j * n + i] =
                        parameters.factors[k][layout_.form.dense ? i * n + j : i];
                }
            }
        }
        double* exact = found_.weights;  // as scratch, since the pass has yet to fill it
        double baseline = -INFINITE;
        for (Index k = 0; k < layout_.n_components; k++) {
            exact[k] =
                log(parameters.weights[k]) + layout_.form.log_determinant(parameters.factors[k]);
            baseline = max(baseline, exact[k]);
        }
        for (Index k = 0; k < layout_.n_components; k++) constants_[k] = exact[k] - baseline;
        return baseline - n * LOG_TWO_PI / 2;
    }

    // Sums the moments around the centres, and turns them into estimates where they lie.
    double estimate(const Block& block, Index set) {
        Index n_components = layout_.n_components, n = layout_.n_columns;
        double log_likelihood = 0, total = 0;
        fill(found_.weights, n_components, 0.0);
        if (found_.own_rows) fill(found_.own_rows, n_components, 0.0);
        fill(found_.means.data, n_components * n, 0.0);
        fill(found_.covariances.data, n_components * layout_.form.size(), 0.0);
        accumulator_.add(block, set, 0, 1,
                         {.counts = batch_of_one(found_.weights, 1),
                          .first = batch_of_one(found_.means.data, n),
                          .second = batch_of_one(found_.covariances.data, layout_.form.size()),
                          .log_likelihood = batch_of_one(&log_likelihood, 0),
                          .tails = {},
                          .squares = batch_of_one(found_.own_rows, 1)});
        for (Index k = 0; k < n_components; k++) {
            double count = max(found_.weights[k], settings_.tuning.no_rows),
                   *shift = found_.means[k];
            for (Index d = 0; d < n; d++) shift[d] /= count;
            centre_moment(found_.covariances[k], count, shift);
            for (Index d = 0; d < n; d++) found_.means[k][d] += centres_[k][d];
            if (found_.own_rows) {
                double squares = max(found_.own_rows[k], TINY);
                found_.own_rows[k] =
                    settings_.inflation * found_.weights[k] * found_.weights[k] / squares;
            }
            total += count;
        }
        for (Index k = 0; k < n_components; k++) found_.weights[k] /= total;
        return log_likelihood;
    }

    void centre_moment(double* second, double count, const double* shift) const {
        Index n = layout_.n_columns;
        for (Index i = 0; i < n; i++) {
            double& variance = second[layout_.form.diagonal(i)];
            variance = variance / count - shift[i] * shift[i];
            for (Index j = 0; layout_.form.dense && j < i; j++) {
                second[j * n + i] = second[i * n + j] =
                    second[i * n + j] / count - shift[i] * shift[j];
            }
        }
    }

    // Whether a mean moved by so many of its new standard deviations that its moments cancelled.
    bool needs_recentring() const {
        for (Index k = 0; k < layout_.n_components; k++) {
            for (Index d = 0; d < layout_.n_columns; d++) {
                double shift = found_.means[k][d] - means_[k][d];
                double variance = found_.covariances[k][layout_.form.diagonal(d)];
                if (shift * shift > settings_.safe_shift * variance) return true;
            }
        }
        return false;
    }

    const Settings& settings_;
    const Layout& layout_;
    Matrix<Real> means_, centres_, factors_;
    Real* constants_;
    Estimates found_;
    Model model_;
    Accumulator accumulator_;
};
