// The records that cross between Python and the kernels. `library.py` mirrors them field by
// field, and checks every shape, stride and dtype. Nothing on this side checks a bound.
//
// B is the number of mixtures in a batch (its members), G of data sets, N of rows, K of
// components and D of columns.
#pragma once

#include <stdint.h>

using Real = REAL;  // float or double: the kernels are built once for each
using Index = int64_t;

// Rows that lie `pitch` elements apart, each of them contiguous.
template <class T>
struct Matrix {
    T* data;
    Index pitch;

    T* operator[](Index row) const { return data + row * pitch; }
    operator Matrix<const T>() const { return {data, pitch}; }
};

// A NumPy array with up to three axes, or nothing. An axis that is broadcast has a stride of zero.
template <class T>
struct Array {
    T* data;
    void* owner;       // the Python object, which only Python reads
    Index strides[3];  // in elements

    explicit operator bool() const { return data != nullptr; }
    T& operator()(Index i, Index j = 0, Index k = 0) const {
        return data[i * strides[0] + j * strides[1] + k * strides[2]];
    }
    // One member's part, of an array whose last axis is contiguous.
    Matrix<T> operator[](Index member) const { return {data + member * strides[0], strides[1]}; }
    T* vector(Index member) const { return data + member * strides[0]; }
};

// Rows with any strides, and what is known of each. Member b reads data set b mod G.
struct Block {
    Index n_sets, n_rows, n_errors;
    Array<const Real> rows;     // (G, N, D)
    Array<const Real> weights;  // (G, N)
    Array<const Real> labels;   // (G, N): the known component, or -1
    Array<const Real> errors;   // (G, N, n_errors): D variances, or D² covariances
    Array<const Real>
        censored;  // (G, N, D): -1 or 1 where the true value is under or over the given
};

// How the distances are computed, and so what `Model::factors` holds for each component.
enum class Scheme : Index {
    DENSE,           // (D, D): the transposed precision factor, which is lower triangular
    DIAGONAL,        // (D): one over the standard deviations
    POWERS,          // (2D or 3D): coefficients of z = x - origin, z², and "is observed"
    WHITENED,        // (D): coefficients of y = whitening · (x - origin)
    NOISY_DENSE,     // (D, D): the covariance, to which each row's error is added
    NOISY_DIAGONAL,  // (D): the same
};

// What rows with unknown values need. The first two are padded to whole registers of components.
struct Incomplete {
    Array<const Real> means;        // (B, D, K)
    Array<const Real> precisions;   // (B, D or D², K)
    Array<const Real> mills_terms;  // of a polynomial for the Mills ratio; an even number
    Index n_mills_terms, n_sweeps;
    double mills_centre, far_tail;
};

// A batch of mixtures. A row scores `constant - distance / 2` under a component.
struct Model {
    Scheme scheme;
    Index n_components, n_columns;
    Index n_scores;               // K, or K + 1 with a background, whose distance is zero
    Index n_features;             // the coefficients of POWERS or WHITENED, and otherwise zero
    double farthest;              // the most that a distance can take from a score
    Array<const Real> means;      // (B, K, D); with features, the origin
    Array<const Real> centres;    // (B, K, D): the moments are taken around these
    Array<const Real> factors;    // (B, K, ...)
    Array<const Real> constants;  // (B, n_scores)
    Array<const Real> dof;        // (B, K): a Student's degrees of freedom
    Array<const Real> powers;     // (B, K): those plus the number of observed columns
    Array<const Real> whitening;  // (B, D, D), lower triangular
    Array<const Real> sharpness;  // (B, D): a background's, where rows have errors
    Incomplete incomplete;
};

// What a pass adds to, for each of the members that it was given.
struct Sums {
    Array<double> counts;          // (B, n_scores)
    Array<double> first;           // (B, K, D), or the sums of the features
    Array<double> second;          // (B, K, D or D²), broadcast along K if it is pooled
    Array<double> log_likelihood;  // (B)
    Array<double> tails;           // (B, 2, K): a Student's counts, and its log(1 + δ / ν)
    Array<double> squares;         // (B, K): the counts, with each row's weight squared
};

enum class Output : Index { LOG_DENSITY, LABELS, RESPONSIBILITIES, SCORES, BEST };

// What scoring writes for each row.
struct Results {
    Output output;
    Index n_best;
    Array<Real> log_density;  // (B, N), for LOG_DENSITY and BEST
    Array<int64_t> indices;   // (B, N) for LABELS, or (B, N, n_best)
    Array<Real> values;       // (B, N, n_scores), or the responsibilities (B, N, n_best)
};

// Each row's candidate components in a sparse pass. A pair is a row and one of its candidates.
struct Pairs {
    Index n_slots;
    Array<int32_t> candidates;  // (1, N, n_slots); a negative one ends a row's list
    Array<Real> values;         // (1, N, n_slots): distances, and later responsibilities
    Array<int64_t> starts;      // (K + 1): where each component's pairs begin in `sorted`
    Array<int32_t> sorted;      // (N · n_slots): row · n_slots + slot, by component
    Array<double> log_density;  // (N), times the row's weight
};

// The tuned numbers of the loop. Each stands with its reason in the Python module that is named.
struct Tuning {
    // _em/state.py
    Index cycle, windows;
    double no_gain, recent, earlier, last, falling, net_gain, noisy_step;
    // _em/solvers.py
    double least_max_step, growth, retreat;
    // _em/rule.py and _em/floor.py
    double empty, admitted, rows_for_a_size;
    // _model/statistics.py and _model/families/gaussian.py
    double no_rows;
    Index measured_columns;
    // _model/covariance.py
    Index inner_rounds, inner_rotations, n_angle_fractions;
    Array<const double> angle_fractions;
};

// How to fit. The letters are mclust's: each is 'E' for equal, 'V' for varying or 'I' for identity.
struct Settings {
    Index volume, shape, orientation;
    Index n_components, n_columns;
    Index accelerate;
    Index aitken;                   // whether `tol` bounds the gain to come, and not the last gain
    double tol, noise, negligible;  // as in the stopping rules
    double cut, farthest;           // as in a pass
    double safe_shift;              // of a mean in one step, in variances; past it, moments cancel
    double ridge;                   // added to every variance
    double relative_floor;          // a fraction of the component's own variance
    double enough_rows;             // a component with fewer borrows from the pooled covariance
    double inflation;               // as in `Uneven`, or zero if rows are shared out by weight
    Array<const double> floor;      // (G, D): the absolute part of the floor, if there is one
    Array<const double> n_rows;     // (G): the sample size, if components may borrow
    Array<const double> weight;     // (G): the total weight of the rows
    Tuning tuning;
};

enum class Status : int64_t {
    RUNNING,
    CONVERGED,
    FAILED,
    NEEDS_REPAIR,  // the caller must take the step that begins at the trial parameters
    REPAIRED,      // it has: they hold the result, and the member's `Progress` what it found
};

// Where one member stands.
struct Progress {
    Status status;
    Index passes;
    Index path_length;  // how many successive iterates it has
    double max_step;    // the longest extrapolation allowed
    // What the caller found in a step that it repaired:
    double objective;
    Index failed, restarted;
};

// A batch of running fits. Everything that one pass leaves for the next is here, so the results do
// not depend on how the passes are divided among calls.
struct Fits {
    Array<double> parameters;  // (B, 4, size): three successive iterates, and the trial
    Array<double> trace;       // (B, width): the objective before the fit, then at each pass
    Array<Progress> progress;  // (B)
};
