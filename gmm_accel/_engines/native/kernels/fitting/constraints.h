// The M step of the covariances, for mclust's 14 types (Celeux and Govaert, 1995).
// `_model/covariance.py` defines each, and gives the reasons.
#pragma once

#include "parameters.h"

class Constraint {
  public:
    Constraint(Arena& arena, const Settings& settings, const Layout& layout)
        : tuning_(settings.tuning),
          volume_(settings.volume),
          shape_(settings.shape),
          orientation_(settings.orientation),
          form_(layout.form),
          along_axes_{false, layout.n_columns},
          n_components_(layout.n_components),
          n_(layout.n_columns),
          proportions_(nullptr),
          sizes_(arena.zeros<double>(n_components_)),
          weights_(arena.zeros<double>(n_components_)),
          lengths_(arena.matrix<double>(n_components_, n_)),
          trial_lengths_(arena.matrix<double>(n_components_, n_)),
          each_(arena.matrix<double>(has_own_axes() ? n_components_ : 0, form_.size())),
          scratch_(arena.matrix<double>(N_SCRATCH, form_.size())) {}

    // Whether sums of covariances of this type are of this type too.
    bool is_linear() const { return !has_own_axes() && (shape_ == 'I' || shape_ == volume_); }

    // Replaces each component's own covariance by the most likely one of this type. A type that
    // must iterate begins at the `previous` ones. Returns false if it met a singular matrix.
    bool apply(Matrix<double> covariances, const double* proportions,
               Matrix<const double> previous) {
        proportions_ = proportions;
        for (Index k = 0; k < n_components_; k++) sizes_[k] = form_.mean_diagonal(previous[k]);
        if (!has_own_axes()) return constrain_sizes(form_, covariances);
        if (orientation_ == 'V') return equalise_shapes(covariances);
        return equalise_orientations(covariances, previous);
    }

  private:
    // Whether the type is a diagonal one along axes that must be found: EEV, VEV, EVE or VVE.
    bool has_own_axes() const { return form_.dense && orientation_ != shape_; }

    // The ten other types, in which the first two letters say all.
    bool constrain_sizes(Form form, Matrix<double> covariances) {
        if (shape_ == 'V') return volume_ == 'V' || equalise_volumes(form, covariances);
        if (shape_ == 'E' && volume_ == 'V') return make_proportional(form, covariances);
        if (volume_ == 'E') {
            average(form, covariances, proportions_, scratch_[COMMON]);
            for (Index k = 0; k < n_components_; k++)
                copy(scratch_[COMMON], form.size(), covariances[k]);
        }
        for (Index k = 0; shape_ == 'I' && k < n_components_; k++) {
            fill(covariances[k], n_, form.mean_diagonal(covariances[k]));
        }
        return true;
    }

    void average(Form form, Matrix<const double> matrices, const double* weights,
                 double* mean) const {
        fill(mean, form.size(), 0.0);
        for (Index k = 0; k < n_components_; k++)
            add_multiple(matrices[k], weights[k], form.size(), mean);
    }

    // EVI and EVV
    bool equalise_volumes(Form form, Matrix<double> covariances) {
        double *volumes = sizes_, *factor = scratch_[FACTOR];
        for (Index k = 0; k < n_components_; k++) {
            if (!form.factorise(covariances[k], factor, scratch_[LEFT])) return false;
            volumes[k] = exp(-2 * form.log_determinant(factor) / n_);
        }
        double common = dot(proportions_, volumes, n_components_);
        for (Index k = 0; k < n_components_; k++) {
            for (Index i = 0; i < form.size(); i++) covariances[k][i] *= common / volumes[k];
        }
        return true;
    }

    // VEI and VEE: multiples of one matrix. That and the multipliers are each best given the other.
    bool make_proportional(Form form, Matrix<double> covariances) {
        double *common = scratch_[COMMON], *factor = scratch_[FACTOR], *precision = scratch_[LEFT];
        for (Index round = 0; round < tuning_.inner_rounds; round++) {
            for (Index k = 0; k < n_components_; k++)
                weights_[k] = proportions_[k] / max(sizes_[k], TINY);
            average(form, covariances, weights_, common);
            if (!form.factorise(common, factor, precision)) return false;
            if (form.dense) multiply_transposed(factor, factor, n_, precision);
            for (Index d = 0; !form.dense && d < n_; d++) precision[d] = factor[d] * factor[d];
            for (Index k = 0; k < n_components_; k++) {
                sizes_[k] = dot(precision, covariances[k], form.size()) / n_;
            }
        }
        for (Index k = 0; k < n_components_; k++) {
            for (Index i = 0; i < form.size(); i++) covariances[k][i] = sizes_[k] * common[i];
        }
        return true;
    }

    // EEV and VEV: a diagonal type along each component's own axes, in the order of their lengths.
    bool equalise_shapes(Matrix<double> covariances) {
        Matrix<double> axes = each_;
        for (Index k = 0; k < n_components_; k++) {
            eigen_decompose(covariances[k], n_, lengths_[k], axes[k]);
            for (Index d = 0; d < n_; d++) lengths_[k][d] = fabs(lengths_[k][d]);
        }
        if (!constrain_sizes(along_axes_, lengths_)) return false;
        for (Index k = 0; k < n_components_; k++)
            from_spectrum(lengths_[k], axes[k], n_, covariances[k]);
        return true;
    }

    // EVE and VVE: a diagonal type along shared axes, which turn from the previous ones.
    bool equalise_orientations(Matrix<double> covariances, Matrix<const double> previous) {
        Matrix<double> turned = each_;
        double *axes = scratch_[AXES], *new_axes = scratch_[RIGHT];
        average(form_, previous, proportions_, scratch_[COMMON]);
        eigen_decompose(scratch_[COMMON], n_, lengths_[0], axes);
        for (Index round = 0; round < tuning_.inner_rotations; round++) {
            for (Index k = 0; k < n_components_; k++) {
                multiply_transposed(axes, covariances[k], n_, scratch_[LEFT]);
                multiply_transposed(scratch_[LEFT], axes, n_, turned[k]);
                for (Index d = 0; d < n_; d++) lengths_[k][d] = turned[k][form_.diagonal(d)];
            }
            if (!find_angles(turned)) return false;
            choose_rotation(turned);
            transposed_multiply(scratch_[ROTATION], axes, n_, new_axes);
            copy(new_axes, n_ * n_, axes);
        }
        if (!constrain_sizes(along_axes_, lengths_)) return false;
        for (Index k = 0; k < n_components_; k++)
            from_spectrum(lengths_[k], axes, n_, covariances[k]);
        return true;
    }

    // For each pair of axes, the angle that would be best if no other pair turned.
    bool find_angles(Matrix<const double> turned) {
        Matrix<double> fitted = trial_lengths_;
        copy(lengths_.data, n_components_ * n_, fitted.data);
        if (!constrain_sizes(along_axes_, fitted)) return false;
        double* angles = scratch_[ANGLES];
        for (Index i = 0; i < n_; i++) {
            for (Index j = 0; j < i; j++) {
                double slope = 0, curvature = 0;
                for (Index k = 0; k < n_components_; k++) {
                    double contrast =
                        proportions_[k] / fitted[k][i] - proportions_[k] / fitted[k][j];
                    slope += contrast * turned[k][i * n_ + j];
                    curvature += contrast * (lengths_[k][j] - lengths_[k][i]);
                }
                double angle = atan2(2 * slope, fabs(curvature)) / 2;
                angles[i * n_ + j] = __builtin_isfinite(angle) ? angle : 0;
                angles[j * n_ + i] = -angles[i * n_ + j];
            }
        }
        return true;
    }

    // Pairs that turn together may overshoot, so several parts of the angles are tried.
    // It keeps the best rotation, and the lengths after it.
    void choose_rotation(Matrix<const double> turned) {
        double *left = scratch_[LEFT], *rotation = scratch_[RIGHT], least = loss(lengths_);
        set_identity(scratch_[ROTATION], n_);
        for (Index trial = 0; trial < tuning_.n_angle_fractions; trial++) {
            double part = tuning_.angle_fractions(trial);
            if (part == 0) continue;  // `least` began with that
            set_identity(left, n_);
            set_identity(rotation, n_);
            add_multiple(scratch_[ANGLES], -part / 2, n_ * n_, left);
            add_multiple(scratch_[ANGLES], part / 2, n_ * n_, rotation);
            solve(left, rotation, n_);  // Cayley's transform
            for (Index k = 0; k < n_components_; k++) {
                transposed_multiply(turned[k], rotation, n_, left);
                fill(trial_lengths_[k], n_, 0.0);
                for (Index i = 0; i < n_; i++) {
                    for (Index d = 0; d < n_; d++)
                        trial_lengths_[k][d] += left[i * n_ + d] * rotation[i * n_ + d];
                }
            }
            if (double found = loss(trial_lengths_); found < least) {
                least = found;
                copy(rotation, n_ * n_, scratch_[ROTATION]);
                copy(trial_lengths_.data, n_components_ * n_, lengths_.data);
            }
        }
    }

    // What falls as the likelihood rises, for these variances along the axes.
    double loss(Matrix<const double> variances) const {
        double total = 0;
        for (Index k = 0; k < n_components_; k++) {
            double log_volume = 0;
            for (Index d = 0; d < n_; d++) log_volume += log(max(variances[k][d], TINY)) / n_;
            total += proportions_[k] * (volume_ == 'E' ? exp(log_volume) : log_volume);
        }
        return total;
    }

    enum { COMMON, FACTOR, AXES, ANGLES, ROTATION, LEFT, RIGHT, N_SCRATCH };

    const Tuning& tuning_;
    Index volume_, shape_, orientation_;
    Form form_, along_axes_;
    Index n_components_, n_;
    const double* proportions_;
    double* sizes_;                           // (K): each component's mean variance, or its volume
    double* weights_;                         // (K): of the components, in an average
    Matrix<double> lengths_, trial_lengths_;  // (K, D): the variances along the axes
    Matrix<double> each_;                     // a matrix for each component
    Matrix<double> scratch_;
};
