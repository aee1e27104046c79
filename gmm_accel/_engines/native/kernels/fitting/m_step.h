// The M step of one fit, with its ridge and its floor. `Rule` and `Floor` define it.
#pragma once

#include "constraints.h"
#include "e_step.h"

// Each method takes the absolute part (D) of the floor, or null if there is none.
class MStep {
  public:
    MStep(Arena& arena, const Settings& settings, const Layout& layout)
        : settings_(settings),
          layout_(layout),
          form_(layout.form),
          constraint_(arena, settings, layout),
          scratch_(arena.zeros<double>(form_.size())) {}

    // Writes the most likely parameters, and overwrites the estimates. Returns false if they need
    // a repair: a component is empty, or a covariance is singular and cannot simply be lifted.
    bool run(const Estimates& estimates, const Parameters& previous, const double* floor,
             const Parameters& updated) {
        constexpr double EMPTY = 1e-12;
        Index n_components = layout_.n_components;
        for (Index k = 0; floor && k < n_components; k++) {
            if (estimates.weights[k] < EMPTY) return false;
        }
        bool linear = constraint_.is_linear();
        if (!linear) add_ridge(estimates.covariances, n_components);
        if (!constraint_.apply(estimates.covariances, estimates.weights, previous.covariances))
            return false;
        if (linear) add_ridge(estimates.covariances, layout_.n_matrices);

        copy(estimates.weights, n_components, updated.weights);
        copy(estimates.means.data, n_components * layout_.n_columns, updated.means.data);
        copy(estimates.covariances.data, layout_.n_matrices * form_.size(),
             updated.covariances.data);
        for (Index k = 0; k < layout_.n_matrices; k++) {
            if (factorise(updated, k) && !(floor && dips_under(floor, updated, k))) continue;
            if (!floor || !linear) return false;
            for (Index d = 0; d < layout_.n_columns; d++) {
                updated.covariances[k][form_.diagonal(d)] += floor_under(floor, updated, k, d);
            }
            if (!factorise(updated, k)) return false;
        }
        return true;
    }

    // Brings parameters that no M step made within the constraint, and gives them factors. Returns
    // whether they can be used.
    bool validated(const Parameters& proposed, const Parameters& near, const double* floor) {
        constexpr double ADMITTED = 1.1;  // a lifted variance lies on the floor, but for rounding
        if (!factorise_all(proposed)) return false;
        if (!constraint_.is_linear()) {
            if (!constraint_.apply(proposed.covariances, proposed.weights, near.covariances))
                return false;
            if (!factorise_all(proposed)) return false;
        }
        for (Index k = 0; k < layout_.n_components; k++) {
            if (!(proposed.weights[k] >= 0)) return false;
        }
        for (Index k = 0; floor && k < layout_.n_matrices; k++) {
            for (Index d = 0; d < layout_.n_columns; d++) {
                if (!(floor_ratio(floor, proposed, k, d) < ADMITTED)) return false;
            }
        }
        return true;
    }

  private:
    void add_ridge(Matrix<double> covariances, Index count) const {
        for (Index k = 0; k < count; k++) {
            for (Index d = 0; d < layout_.n_columns; d++)
                covariances[k][form_.diagonal(d)] += settings_.ridge;
        }
    }

    bool factorise(const Parameters& parameters, Index k) {
        return form_.factorise(parameters.covariances[k], parameters.factors[k], scratch_);
    }

    bool factorise_all(const Parameters& parameters) {
        for (Index k = 0; k < layout_.n_matrices; k++) {
            if (!factorise(parameters, k)) return false;
        }
        return true;
    }

    double floor_under(const double* floor, const Parameters& parameters, Index k, Index d) const {
        return floor[d] +
               settings_.relative_floor * fabs(parameters.covariances[k][form_.diagonal(d)]);
    }

    // The floor over the column's variance given the others.
    double floor_ratio(const double* floor, const Parameters& parameters, Index k, Index d) const {
        return form_.precision(parameters.factors[k], d) * floor_under(floor, parameters, k, d);
    }

    // The sum of the ratios bounds that of floor to variance in any direction.
    bool dips_under(const double* floor, const Parameters& parameters, Index k) const {
        double total = 0;
        for (Index d = 0; d < layout_.n_columns; d++) total += floor_ratio(floor, parameters, k, d);
        return total > 1;
    }

    const Settings& settings_;
    const Layout& layout_;
    Form form_;
    Constraint constraint_;
    double* scratch_;
};
