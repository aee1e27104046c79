// Rows with unknown values: missing ones, which are NaN, and censored ones. `Completing` in
// `_model/observations/missing.py` has the mathematics.
//
// Each component in turn writes its own expected values into the tile, which then goes through the
// usual stages. Rows differ in their unknown columns, so those values are found one row at a time,
// with the components across the lanes.
#pragma once

#include "moments.h"
#include "truncated.h"

static Real side_of(const Block& block, Index set, Index row, Index column) {
    return block.censored ? block.censored(set, row, column) : 0;
}

// The most unknown values that a row has, or zero if the pass is not for such rows.
static Index most_unknown(const Block& block, const Model& model) {
    Index most = 0;
    for (Index set = 0; model.incomplete.precisions && set < block.n_sets; set++) {
        for (Index n = 0; n < block.n_rows; n++) {
            Index count = 0;
            for (Index d = 0; d < model.n_columns; d++) {
                Real value = block.rows(set, n, d);
                count += (value != value) | (side_of(block, set, n, d) != 0);
            }
            most = max(most, count);
        }
    }
    return most;
}

class Completion {
  public:
    Completion(Arena& arena, const Block& block, const Model& model, const Tile& tile, Index most)
        : block_(block),
          model_(model),
          tile_(tile),
          dense_(model.scheme == Scheme::DENSE),
          most_(most),
          joint_(dense_ ? most : 1),
          pitch_(round_up(model.n_components, LANES)),
          unknowns_(arena.zeros<Unknown>(most * tile.capacity)),
          predicted_(arena.matrix<Real>(most * tile.capacity, pitch_)),
          expected_(arena.matrix<Real>(most * tile.capacity, pitch_)),
          spreads_(arena.matrix<Real>(most * joint_ * tile.capacity, pitch_)),
          terms_(arena.matrix<Real>(most ? tile.capacity : 0, pitch_)),
          offsets_(arena.zeros<Vector>(most ? model.n_columns : 0)),
          pulls_(arena.zeros<Vector>(most)),
          means_(arena.zeros<Vector>(most)),
          covariances_(arena.matrix<Vector>(most, joint_)),
          sides_(arena.zeros<Real>(most)),
          tail_(arena, model.incomplete, most) {}

    // The most rows that a tile should have, so that their covariances stay in the cache.
    static Index most_rows(const Model& model, Index most) {
        Index joint = model.scheme == Scheme::DENSE ? most : 1;
        return (1 << 17) / max<Index>(most * joint * model.n_components, 1) + 1;
    }

    explicit operator bool() const { return most_ > 0; }

    // Finds all that one member says of the tile's unknowns.
    void complete(Index member) {
        list_unknowns();
        for (Index i = 0; i < count_; i++) fill<Real>(terms_[unknowns_[i].row], pitch_, 0);
        for_each_normal([&](Index first, Index size) {
            for (Index k = 0; k < pitch_; k += LANES) {
                Vector term = condition(member, first, size, k) - Real(size * LOG_TWO_PI);
                for (Index a = 0; a < size; a++) means_[a].store(predicted_[first + a] + k);
                term -= 2 * restrict(first, size);
                for (Index a = 0; a < size; a++) {
                    means_[a].store(expected_[first + a] + k);
                    for (Index b = a; b < size; b++)
                        covariances_[a][b].store(spread(first + a, b) + k);
                }
                Real* terms = terms_[unknowns_[first].row] + k;
                (Vector::load(terms) + term).store(terms);
            }
        });
    }

    // Writes the values that one component predicts from the known ones. Distances are taken there.
    void write_predicted(Index k) const {
        for (Index i = 0; i < count_; i++) {
            tile_.columns[unknowns_[i].column][unknowns_[i].row] = predicted_[i][k];
        }
    }

    // Writes the values that it expects, given their limits too. Moments are taken there.
    void write_expected(Index k, Moments& moments) const {
        for (Index i = 0; i < count_; i++) {
            tile_.columns[unknowns_[i].column][unknowns_[i].row] = expected_[i][k];
            moments.note_change(unknowns_[i].column, unknowns_[i].row);
        }
    }

    // Turns the completed rows' distances into those of the rows as they were seen.
    void add_terms(const Table& table) const {
        for (Index i = 0; i < count_; i++) {
            Index n = unknowns_[i].row;
            if (i > 0 && unknowns_[i - 1].row == n) continue;
            for (Index k = 0; k < model_.n_components; k++) table.values[k][n] += terms_[n][k];
        }
    }

    // Adds the unknowns' covariances to the second moments. The table holds the weighted
    // responsibilities, or for dense components their roots.
    void add_spreads(const Table& table, Matrix<double> second) const {
        for_each_normal([&](Index first, Index size) {
            const Unknown* own = unknowns_ + first;
            for (Index a = 0; a < size; a++) {
                for (Index b = a; b < size; b++) {
                    Index entry = dense_ * own[a].column * model_.n_columns + own[b].column;
                    const Real* values = spread(first + a, b);
                    for (Index k = 0; k < model_.n_components; k++) {
                        Real weight = table.values[k][own->row];
                        second[k][entry] += (dense_ ? weight * weight : weight) * values[k];
                    }
                }
            }
        });
    }

  private:
    struct Unknown {
        int32_t row, column;
        Real side, limit;  // both zero for a missing value
    };

    // Every component's covariance of an unknown with the b-th of those that it is joint with.
    Real* spread(Index unknown, Index b) const { return spreads_[unknown * joint_ + b]; }

    // By row, and then by column. It reads the block, since the tile may have been written to.
    void list_unknowns() {
        count_ = 0;
        for (int32_t n = 0; n < tile_.count; n++) {
            for (int32_t d = 0; tile_.weights[n] > 0 && d < model_.n_columns; d++) {
                Real value = block_.rows(tile_.set, tile_.start + n, d);
                Real side = side_of(block_, tile_.set, tile_.start + n, d);
                if (value != value) {
                    unknowns_[count_++] = {n, d, 0, 0};
                } else if (side != 0) {
                    unknowns_[count_++] = {n, d, side, value};
                }
            }
        }
    }

    // Calls `work(first, size)` for the unknowns that are jointly normal. Under dense components
    // those are a row's; otherwise each is alone.
    void for_each_normal(auto work) const {
        for (Index first = 0, end; first < count_; first = end) {
            end = first + 1;
            while (dense_ && end < count_ && unknowns_[end].row == unknowns_[first].row) end++;
            work(first, end - first);
        }
    }

    // Sets the means and the covariances of some unknowns, given the row's known values. Gives the
    // log-determinant of their precision.
    Vector condition(Index member, Index first, Index size, Index k) {
        const Unknown* own = unknowns_ + first;
        Matrix<const Real> centres = model_.incomplete.means[member];
        Matrix<const Real> precisions = model_.incomplete.precisions[member];
        Index width = dense_ ? model_.n_columns : 0;
        for (Index d = 0; d < width; d++) {
            offsets_[d] = tile_.columns[d][own->row] - Vector::load(centres[d] + k);
        }
        for (Index a = 0; a < size; a++) offsets_[own[a].column] = 0;
        for (Index a = 0; a < size; a++) {
            Index line = own[a].column * width;
            pulls_[a] = 0;
            for (Index d = 0; d < width; d++) {
                pulls_[a] += Vector::load(precisions[line + d] + k) * offsets_[d];
            }
            for (Index b = 0; b < size; b++) {
                covariances_[a][b] = Vector::load(precisions[line + own[b].column] + k);
            }
        }
        Vector log_determinant = invert(size);
        for (Index a = 0; a < size; a++) {
            means_[a] = Vector::load(centres[own[a].column] + k);
            for (Index b = 0; b < size; b++) means_[a] -= covariances_[a][b] * pulls_[b];
        }
        return log_determinant;
    }

    // Gauss-Jordan elimination of `covariances_`, in place. Gives its earlier log-determinant.
    Vector invert(Index size) {
        Vector log_determinant;
        for (Index j = 0; j < size; j++) {
            Vector* pivotal = covariances_[j];
            Vector inverse = 1 / pivotal[j];
            log_determinant += log(pivotal[j]);
            pivotal[j] = 1;
            for (Index b = 0; b < size; b++) pivotal[b] *= inverse;
            for (Index a = 0; a < size; a++) {
                if (a == j) continue;
                Vector multiple = covariances_[a][j];
                covariances_[a][j] = 0;
                for (Index b = 0; b < size; b++) covariances_[a][b] -= multiple * pivotal[b];
            }
        }
        return log_determinant;
    }

    // Cuts the normal off at any limits, and gives the log of the mass that is left.
    Vector restrict(Index first, Index size) {
        if (!block_.censored) return 0;
        const Unknown* own = unknowns_ + first;
        for (Index a = 0; a < size; a++) {
            sides_[a] = own[a].side;
            means_[a] -= own[a].limit;
        }
        Vector log_mass = tail_.restrict(size, sides_, means_, covariances_);
        for (Index a = 0; a < size; a++) means_[a] += own[a].limit;
        return log_mass;
    }

    const Block& block_;
    const Model& model_;
    const Tile& tile_;
    bool dense_;
    Index most_;  // unknowns in a row, or zero if the pass has none
    Index joint_, pitch_;
    Index count_ = 0;
    Unknown* unknowns_;
    Matrix<Real> predicted_, expected_, spreads_;  // for each unknown, of every component
    Matrix<Real> terms_;                           // (rows, K)
    // Of one row, under one register of components:
    Vector *offsets_, *pulls_, *means_;
    Matrix<Vector> covariances_;
    Real* sides_;
    JointTail tail_;
};
