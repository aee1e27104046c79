// One mixture's parameters in float64, and the two forms of covariance. See `_model/forms.py`.
#pragma once

#include "linalg.h"

// How a D×D matrix is stored: whole, or as its diagonal.
struct Form {
    bool dense;
    Index n_columns;

    Index size() const { return dense ? n_columns * n_columns : n_columns; }
    Index diagonal(Index d) const { return dense ? d * n_columns + d : d; }

    double mean_diagonal(const double* matrix) const {
        double total = 0;
        for (Index d = 0; d < n_columns; d++) total += matrix[diagonal(d)];
        return total / n_columns;
    }

    // The precision factor P, for which P Pᵀ is the inverse of the covariance. Returns whether
    // there is one. `scratch` has room for a matrix.
    bool factorise(const double* covariance, double* factor, double* scratch) const {
        if (dense) {
            if (!cholesky(covariance, n_columns, scratch)) return false;
            invert_transposed(scratch, n_columns, factor);
            return true;
        }
        for (Index d = 0; d < n_columns; d++) {
            if (!is_positive(covariance[d])) return false;
            factor[d] = 1 / sqrt(covariance[d]);
        }
        return true;
    }

    double log_determinant(const double* factor) const {
        double total = 0;
        for (Index d = 0; d < n_columns; d++) total += log(factor[diagonal(d)]);
        return total;
    }

    // One over a column's variance given the others.
    double precision(const double* factor, Index d) const {
        const double* entries = factor + diagonal(d);
        return dot(entries, entries, dense ? n_columns - d : 1);
    }
};

// A view of one flat array, which holds the four parts in this order.
struct Parameters {
    double* flat;
    double* weights;
    Matrix<double> means;        // (K, D)
    Matrix<double> covariances;  // (K, size); a shared one is stored once, with a pitch of zero
    Matrix<double> factors;      // likewise
};

struct Layout {
    Form form;
    Index n_components, n_columns;
    Index n_matrices;  // K, or one if the components share it

    explicit Layout(const Settings& settings)
        : form{settings.orientation != 'I', settings.n_columns},
          n_components(settings.n_components),
          n_columns(settings.n_columns),
          n_matrices(is_shared(settings) ? 1 : n_components) {}

    static bool is_shared(const Settings& settings) {
        return settings.volume != 'V' && settings.shape != 'V' && settings.orientation != 'V';
    }

    // The numbers before the factors, which follow from them.
    Index n_free() const { return n_components * (1 + n_columns) + n_matrices * form.size(); }
    Index size() const { return n_free() + n_matrices * form.size(); }

    Parameters view(double* flat) const {
        Index pitch = n_matrices > 1 ? form.size() : 0;
        double* covariances = flat + n_components * (1 + n_columns);
        return {flat,
                flat,
                {flat + n_components, n_columns},
                {covariances, pitch},
                {flat + n_free(), pitch}};
    }

    void assign(const Parameters& source, const Parameters& target) const {
        copy(source.flat, size(), target.flat);
    }
};
