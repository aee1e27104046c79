// The M step of one fit, with its ridge or its bounds. `Rule` defines it.
#pragma once

#include "constraints.h"
#include "e_step.h"
#include "floor.h"

class MStep {
  public:
    MStep(Arena& arena, const Settings& settings, const Layout& layout)
        : settings_(settings),
          layout_(layout),
          form_(layout.form),
          constraint_(arena, settings, layout),
          floor_(arena, settings, form_),
          counts_(arena.zeros<double>(layout.n_components)),
          scratch_(arena.zeros<double>(form_.size())) {}

    // Writes the most likely parameters, and overwrites the estimates. Returns false if they need
    // a repair: a component is empty, or a covariance is singular and cannot simply be lifted.
    bool run(const Estimates& estimates, const Parameters& previous, Index set,
             const Parameters& updated) {
        const double* floor = floor_of(set);
        Index n_components = layout_.n_components;
        for (Index k = 0; floor && k < n_components; k++) {
            if (estimates.weights[k] < settings_.tuning.empty) return false;
        }
        bool linear = constraint_.is_linear();
        if (!linear) regularise(estimates, set);
        for (Index k = 0; floor && !linear && k < n_components; k++) {
            if (!floor_.lift(floor, estimates.covariances[k])) return false;
        }
        if (!constraint_.apply(estimates.covariances, estimates.weights, previous.covariances))
            return false;
        if (linear) regularise(estimates, set);

        copy(estimates.weights, n_components, updated.weights);
        copy(estimates.means.data, n_components * layout_.n_columns, updated.means.data);
        copy(estimates.covariances.data, layout_.n_matrices * form_.size(),
             updated.covariances.data);
        for (Index k = 0; k < layout_.n_matrices; k++) {
            double* covariance = updated.covariances[k];
            bool factorised = factorise(updated, k);
            if (factorised && !(floor && floor_.may_dip(floor, covariance, updated.factors[k])))
                continue;
            if (!(floor && floor_.lift(floor, covariance) && factorise(updated, k))) return false;
        }
        return true;
    }

    // Brings parameters that no M step made within the constraint, and gives them factors. Returns
    // whether they can be used.
    bool validated(const Parameters& proposed, const Parameters& near, Index set) {
        const double* floor = floor_of(set);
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
            if (floor_.refuses(floor, proposed.covariances[k], proposed.factors[k])) return false;
        }
        return true;
    }

  private:
    const double* floor_of(Index set) const {
        return settings_.floor ? settings_.floor.vector(set) : nullptr;
    }

    // Gives the covariances what they borrow, and the ridge.
    void regularise(const Estimates& estimates, Index set) {
        if (settings_.n_rows) {
            for (Index k = 0; k < layout_.n_components; k++) {
                counts_[k] = estimates.own_rows ? estimates.own_rows[k]
                                                : settings_.n_rows(set) * estimates.weights[k];
            }
            borrow(settings_, layout_, counts_, estimates.covariances, scratch_);
        }
        for (Index k = 0; k < layout_.n_matrices; k++) {
            for (Index d = 0; d < layout_.n_columns; d++)
                estimates.covariances[k][form_.diagonal(d)] += settings_.ridge;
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

    const Settings& settings_;
    const Layout& layout_;
    Form form_;
    Constraint constraint_;
    Floor floor_;
    double *counts_, *scratch_;
};
