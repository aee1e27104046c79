// Rows that each have their own measurement error S, and so their own T = Σ + S to solve.
// `_model/observations/noisy.py` has the mathematics.
//
// Each lane factorises its row's T = L D Lᵀ. That is done twice, for the distances and then for the
// moments, since every component's factors would not fit the cache.
#pragma once

#include "responsibilities.h"

class Deconvolution {
  public:
    Deconvolution(Arena& arena, const Tile& tile, Index n_errors, bool dense)
        : tile_(tile),
          size_(n_errors ? tile.n_columns : 0),
          dense_(dense),
          correlated_(n_errors > size_),
          lower_(arena.zeros<Pack>(dense ? triangle(size_) : 0)),
          pivots_(arena.zeros<Pack>(size_)),
          offsets_(arena.zeros<Pack>(size_)),
          scaled_(arena.zeros<Pack>(size_)),
          first_(arena.zeros<Pack>(size_)),
          second_(arena.zeros<Pack>(dense ? triangle(size_) : size_)) {}

    // Each row's squared distance, plus the log-determinant of its T.
    void distances(const Real* mean, const Real* covariance, Real* distances) {
        for (Index n = 0; n < tile_.width; n += PACK) {
            factorise(n, mean, covariance);
            Pack total;
            for (Index i = 0; i < size_; i++) {
                total += offsets_[i] * pivots_[i] * offsets_[i] - log(pivots_[i]);
            }
            total.store(distances + n);
        }
    }

    // A background's distances: twice what `UniformComponent.widening` takes from its score.
    void widening(const Real* sharpness, Real* distances) {
        for (Index n = 0; n < tile_.width; n += PACK) {
            Pack total;
            for (Index i = 0; i < size_; i++) {
                Pack variance = error(correlated_ ? i * size_ + i : i, n);
                total += log(at_least(variance * sharpness[i], Pack() + 1));
            }
            total.store(distances + n);
        }
    }

    // Adds the weighted sums of a = T⁻¹(x - mean), and of the upper triangle of a aᵀ - T⁻¹.
    void add_moments(const Real* responsibilities, const Real* mean, const Real* covariance,
                     double* first, double* second) {
        fill(first_, size_, Pack());
        fill(second_, dense_ ? triangle(size_) : size_, Pack());
        for (Index n = 0; n < tile_.width; n += PACK) {
            Pack responsibility = Pack::load(responsibilities + n);
            if (!any_greater(responsibility, 0)) continue;
            factorise(n, mean, covariance);
            dense_ ? add_dense(responsibility) : add_diagonal(responsibility);
        }
        for (Index i = 0; i < size_; i++) {
            first[i] += sum(first_[i]);
            if (!dense_) second[i] += sum(second_[i]);
            for (Index j = 0; dense_ && j <= i; j++)
                second[j * size_ + i] += sum(second_[triangle(i) + j]);
        }
    }

  private:
    // The entries of a triangle of so many rows, and so where the next row begins.
    static Index triangle(Index n_rows) { return n_rows * (n_rows + 1) / 2; }

    Pack& lower(Index i, Index j) { return lower_[triangle(i) + j]; }

    Pack error(Index entry, Index n) const { return Pack::load(tile_.errors[entry] + n); }

    // Factorises one pack's T, and solves L for its offsets from the mean.
    __attribute__((noinline)) void factorise(Index n, const Real* mean, const Real* covariance) {
        for (Index i = 0; i < size_; i++) {
            Index diagonal = i * size_ + i;
            Pack offset = Pack::load(tile_.columns[i] + n) - mean[i];
            Pack pivot = covariance[dense_ ? diagonal : i] + error(correlated_ ? diagonal : i, n);
            Pack least = pivot * EPSILON;  // what rounding may leave of a pivot
            for (Index j = 0; dense_ && j < i; j++) {
                Pack entry = covariance[i * size_ + j];
                if (correlated_) entry += error(i * size_ + j, n);
                for (Index m = 0; m < j; m++) entry -= scaled_[m] * lower(j, m);
                Pack ratio = entry * pivots_[j];
                scaled_[j] = entry;
                lower(i, j) = ratio;
                pivot -= entry * ratio;
                offset -= ratio * offsets_[j];
            }
            pivots_[i] = 1 / at_least(pivot, least);
            offsets_[i] = offset;
        }
    }

    // Replaces L by M = L⁻¹, with its unit diagonal written out.
    void invert() {
        for (Index i = 0; i < size_; i++) {
            for (Index j = 0; j < i; j++) {
                Pack entry = 0 - lower(i, j);
                for (Index m = j + 1; m < i; m++) entry -= lower(i, m) * lower(m, j);
                lower(i, j) = entry;
            }
            lower(i, i) = 1;
        }
    }

    // T⁻¹ = Mᵀ D⁻¹ M. Row i of it needs no offset before the i-th, so a can replace the offsets.
    void add_dense(const Pack& responsibility) {
        invert();
        for (Index i = 0; i < size_; i++) {
            Pack a;
            for (Index m = i; m < size_; m++) {
                scaled_[m] = lower(m, i) * pivots_[m];
                a += scaled_[m] * offsets_[m];
            }
            offsets_[i] = a;
            first_[i] += responsibility * a;
            for (Index j = 0; j <= i; j++) {
                Pack entry = a * offsets_[j];
                for (Index m = i; m < size_; m++) entry -= scaled_[m] * lower(m, j);
                second_[triangle(i) + j] += responsibility * entry;
            }
        }
    }

    void add_diagonal(const Pack& responsibility) {
        for (Index i = 0; i < size_; i++) {
            Pack a = pivots_[i] * offsets_[i];
            first_[i] += responsibility * a;
            second_[i] += responsibility * (a * a - pivots_[i]);
        }
    }

    const Tile& tile_;
    Index size_;  // D, or zero if the rows have no errors
    bool dense_, correlated_;
    Pack* lower_;    // L, stored by rows, and later M
    Pack* pivots_;   // the reciprocals of D
    Pack* offsets_;  // L⁻¹(x - mean), and later a
    Pack* scaled_;   // one row of L D, or one column of D⁻¹ M
    Pack *first_, *second_;
};
