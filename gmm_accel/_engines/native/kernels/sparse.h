// A sparse pass, in which each row meets only its candidate components. It is for one mixture.
#pragma once

#include "distances.h"
#include "elementary.h"
#include "moments.h"

static Index count_candidates(const Pairs& pairs, Index row) {
    Index count = 0;
    while (count < pairs.n_slots && pairs.candidates[0][row][count] >= 0) count++;
    return count;
}

// Copies the components that rows `start` to `stop` are given, without any repeats and gaps.
static bool list_pairs(const Model& model, const Pairs& pairs, Index start, Index stop,
                       const Array<const int32_t>& given) {
    Arena arena;
    Index* last_row = arena.zeros<Index>(model.n_components + 1);  // at which each was listed
    if (arena.failed()) return false;
    fill<Index>(last_row, model.n_components + 1, -1);
    for (Index n = start; n < stop; n++) {
        int32_t* listed = pairs.candidates[0][n];
        Index count = 0;
        last_row[0] = n;  // which stands for the gaps
        for (Index i = 0; i < pairs.n_slots; i++) {
            int32_t k = max(given[0][n][i], -1);
            listed[count] = k;
            count += last_row[k + 1] != n;
            last_row[k + 1] = n;
        }
        if (count < pairs.n_slots) listed[count] = -1;
    }
    return true;
}

static Real score_of(const Model& model, Index k, Real distance) {
    return model.constants(0, k) - min<Real>(model.farthest, distance / 2);
}

// Turns one row's distances into weighted responsibilities, and writes its log-density.
// `exponents` has room for the slots, rounded up to whole registers.
STAGE void normalise_row(const Block& block, const Model& model, const Pairs& pairs, Index row,
                         Index count, Real cut, Real* values, Real* exponents) {
    const int32_t* candidates = pairs.candidates[0][row];
    Real highest = -INFINITE, total = 0, weight = block.weights ? block.weights(0, row) : 1;
    for (Index i = 0; i < count; i++) {
        exponents[i] = score_of(model, candidates[i], values[i]);
        highest = max(highest, exponents[i]);
    }
    for (Index i = 0; i < count; i += LANES) {
        Vector exponent = Vector::load(exponents + i) - highest;
        if_greater(exponent, cut, exp(exponent), 0).store(exponents + i);
    }
    for (Index i = 0; i < count; i++) total += exponents[i];
    for (Index i = 0; i < count; i++) values[i] = exponents[i] * (weight / total);
    pairs.log_density(row) = weight > 0 ? weight * (highest + __builtin_log(total)) : 0;
}

// From the distances of rows `start` to `stop`, writes their best candidates in order. A pair's
// place is the number of pairs that beat it, which takes no branch to find. Of equal scores, the
// first is better. Places that a row cannot fill are left as they are.
static bool rank_pairs(const Block& block, const Model& model, const Pairs& pairs, Index start,
                       Index stop, Real cut, const Results& best) {
    Arena arena;
    Index room = round_up(pairs.n_slots, LANES);
    Real *scores = arena.zeros<Real>(room), *exponents = arena.zeros<Real>(room);
    Real *slots = arena.zeros<Real>(room), *places = arena.zeros<Real>(room);
    if (arena.failed()) return false;
    for (Index i = 0; i < room; i++) slots[i] = i;
    for (Index n = start; n < stop; n++) {
        const int32_t* candidates = pairs.candidates[0][n];
        Real* values = pairs.values[0][n];
        Index count = count_candidates(pairs, n);
        for (Index i = 0; i < count; i++) scores[i] = score_of(model, candidates[i], values[i]);
        normalise_row(block, model, pairs, n, count, cut, values, exponents);
        for (Index first = 0; first < count; first += LANES) {
            Vector own = Vector::load(scores + first), slot = Vector::load(slots + first), place;
            for (Index i = 0; i < count; i++) {
                Vector if_equal = if_greater(slot, slots[i], 1, 0);
                place += if_greater(own, scores[i], 0, if_greater(scores[i], own, 1, if_equal));
            }
            place.store(places + first);
        }
        for (Index i = 0; i < count; i++) {
            Index place = min<Index>(places[i], best.n_best);  // the last place takes all the rest
            best.indices(0, n, place) = candidates[i];
            best.values(0, n, place) = values[i];
        }
    }
    return true;
}

// Diagonal components. A pair is little work beside fetching its row, so each row is read once, and
// meets all its candidates while it is in the nearest cache.
class DiagonalPairs {
  public:
    // It copies the components, padded with zeros to whole registers.
    DiagonalPairs(Arena& arena, const Model& model)
        : n_columns_(model.n_columns),
          length_(round_up(model.n_columns, LANES)),
          row_(arena.zeros<Real>(length_)),
          means_(padded(arena, model, model.means)),
          scales_(padded(arena, model, model.factors)),
          centres_(model.centres.data == model.means.data ? means_
                                                          : padded(arena, model, model.centres)) {}

    Index length() const { return length_; }
    void load(const Real* row) { copy(row, n_columns_, row_); }

    void distances(const int32_t* candidates, Index count, Real* values) const {
        for (Index first = 0; first < count; first += 4) {
            Index k[4];
            UNROLLED for (int r = 0; r < 4; r++) k[r] = candidates[min(first + r, count - 1)];
            Vector totals[4];
            for (Index d = 0; d < length_; d += LANES) {
                Vector x = Vector::load(row_ + d);
                UNROLLED for (int r = 0; r < 4; r++) {
                    Vector offset = x - Vector::load(means_[k[r]] + d);
                    Vector white = offset * Vector::load(scales_[k[r]] + d);
                    totals[r] += white * white;
                }
            }
            double sums[4] = {};
            add_totals(totals, sums);
            UNROLLED for (int r = 0; r < 4; r++) { values[min(first + r, count - 1)] = sums[r]; }
        }
    }

    void add(Index k, Real responsibility, Real* first, Real* second) const {
        for (Index d = 0; d < length_; d += LANES) {
            Vector offset = Vector::load(row_ + d) - Vector::load(centres_[k] + d);
            Vector weighted = offset * responsibility;
            (Vector::load(first + d) + weighted).store(first + d);
            (Vector::load(second + d) + weighted * offset).store(second + d);
        }
    }

  private:
    Matrix<Real> padded(Arena& arena, const Model& model, const Array<const Real>& values) const {
        Matrix<Real> result = arena.matrix<Real>(model.n_components, length_);
        for (Index k = 0; result.data && k < model.n_components; k++) {
            copy(values[0][k], n_columns_, result[k]);
        }
        return result;
    }

    Index n_columns_, length_;
    Real* row_;
    Matrix<Real> means_, scales_, centres_;
};

// Writes the distances of the pairs of rows `start` to `stop`.
static bool score_diagonal_pairs(const Block& block, const Model& model, const Pairs& pairs,
                                 Index start, Index stop) {
    Arena arena;
    DiagonalPairs diagonal(arena, model);
    if (arena.failed()) return false;
    for (Index n = start; n < stop; n++) {
        diagonal.load(block.rows[0][n]);
        diagonal.distances(pairs.candidates[0][n], count_candidates(pairs, n), pairs.values[0][n]);
    }
    return true;
}

// Adds rows `start` to `stop` to the sums. They are first summed in their own dtype.
static bool add_diagonal_pairs(const Block& block, const Model& model, const Pairs& pairs,
                               Index start, Index stop, Real cut, const Sums& sums) {
    Arena arena;
    DiagonalPairs diagonal(arena, model);
    Real* values = arena.zeros<Real>(pairs.n_slots);
    Real* exponents = arena.zeros<Real>(round_up(pairs.n_slots, LANES));
    Matrix<Real> first = arena.matrix<Real>(model.n_components, diagonal.length());
    Matrix<Real> second = arena.matrix<Real>(model.n_components, diagonal.length());
    if (arena.failed()) return false;
    for (Index n = start; n < stop; n++) {
        const int32_t* candidates = pairs.candidates[0][n];
        Index count = count_candidates(pairs, n);
        diagonal.load(block.rows[0][n]);
        diagonal.distances(candidates, count, values);
        normalise_row(block, model, pairs, n, count, cut, values, exponents);
        for (Index i = 0; i < count; i++) {
            if (!(values[i] > 0)) continue;
            Index k = candidates[i];
            sums.counts(0, k) += values[i];
            diagonal.add(k, values[i], first[k], second[k]);
        }
    }
    for (Index k = 0; k < model.n_components; k++) {
        for (Index d = 0; d < model.n_columns; d++) {
            sums.first[0][k][d] += first[k][d];
            sums.second[0][k][d] += second[k][d];
        }
    }
    return true;
}

// Dense components. The pairs are sorted by component, whose rows are gathered into tiles for the
// usual stages. Each component's results are its own, so threads that take whole ones share
// nothing.

// A counting sort.
static void sort_pairs(Index n_rows, Index n_components, const Pairs& pairs) {
    auto for_each_pair_backwards = [&](auto work) {
        for (Index n = n_rows - 1; n >= 0; n--) {
            for (Index i = count_candidates(pairs, n) - 1; i >= 0; i--) {
                work(pairs.candidates[0][n][i], n * pairs.n_slots + i);
            }
        }
    };
    int64_t* starts = pairs.starts.data;
    fill<int64_t>(starts, n_components + 1, 0);
    for_each_pair_backwards([&](Index k, Index) { starts[k]++; });
    for (Index k = 0; k < n_components; k++) starts[k + 1] += starts[k];
    for_each_pair_backwards([&](Index k, Index pair) { pairs.sorted(--starts[k]) = pair; });
}

// Copies the rows of these pairs. Later rows are sent for early, since the processor cannot guess
// which they are.
STAGE void gather_rows(const Block& block, Index n_slots, const int32_t* pairs, Index count,
                       const Rows& rows) {
    constexpr Index AHEAD = 8;
    auto row_of = [&](Index i) {
        return block.rows[0][uint32_t(pairs[i]) / uint32_t(n_slots)];
    };
    for (Index i = 0; i < count; i++) {
        const Real* later = row_of(min(i + AHEAD, count - 1));
        for (Index d = 0; d < rows.length; d += CACHE_LINE / sizeof(Real)) {
            __builtin_prefetch(later + d);
        }
        copy(row_of(i), rows.length, rows.values[i]);
    }
}

// Writes the distances of the pairs of components `first` to `stop`.
static bool score_dense_pairs(const Block& block, const Model& model, const Pairs& pairs,
                              Index first, Index stop) {
    Arena arena;
    Index n_columns = model.n_columns;
    Tile tile(arena, block, n_columns, 1);
    Rows rows(arena, tile.capacity, n_columns, false);
    Pack* offsets = arena.zeros<Pack>(n_columns);
    Real* distances = arena.zeros<Real>(tile.capacity);
    if (arena.failed()) return false;
    for (Index k = first; k < stop; k++) {
        Matrix<const Real> lower{model.factors[0][k], n_columns};
        for (Index start = pairs.starts(k); start < pairs.starts(k + 1); start += tile.capacity) {
            const int32_t* own = &pairs.sorted(start);
            tile.resize(min(tile.capacity, pairs.starts(k + 1) - start));
            gather_rows(block, pairs.n_slots, own, tile.count, rows);
            transpose(rows.values, tile.count, n_columns, tile.columns);
            dense_distances(tile, model.means[0][k], lower, offsets, distances);
            for (Index i = 0; i < tile.count; i++) pairs.values.data[own[i]] = distances[i];
        }
    }
    return true;
}

static bool normalise_dense_pairs(const Block& block, const Model& model, const Pairs& pairs,
                                  Index start, Index stop, Real cut) {
    Arena arena;
    Real* exponents = arena.zeros<Real>(round_up(pairs.n_slots, LANES));
    if (arena.failed()) return false;
    for (Index n = start; n < stop; n++) {
        Index count = count_candidates(pairs, n);
        normalise_row(block, model, pairs, n, count, cut, pairs.values[0][n], exponents);
    }
    return true;
}

// Adds the moments of components `first` to `stop`, over the pairs that have any responsibility.
static bool add_dense_pairs(const Block& block, const Model& model, const Pairs& pairs, Index first,
                            Index stop, const Sums& sums) {
    Arena arena;
    Rows rows(arena, ROWS_AT_ONCE, model.n_columns, true);
    int32_t* kept = arena.zeros<int32_t>(ROWS_AT_ONCE);
    if (arena.failed()) return false;
    for (Index i = 0; i < ROWS_AT_ONCE; i++) rows.chosen[i] = i;
    for (Index k = first; k < stop; k++) {
        Matrix<double> second{sums.second[0][k], model.n_columns};
        for (Index next = pairs.starts(k), end = pairs.starts(k + 1); next < end;) {
            Index count = 0;
            double total = 0;
            for (; next < end && count < ROWS_AT_ONCE; next++) {
                Real responsibility = pairs.values.data[pairs.sorted(next)];
                kept[count] = pairs.sorted(next);
                rows.weights[count] = __builtin_sqrt(responsibility);
                total += responsibility;
                count += responsibility > 0;
            }
            sums.counts(0, k) += total;
            rows.n_chosen = count;
            gather_rows(block, pairs.n_slots, kept, count, rows);
            add_dense_by_row(rows, model.centres[0][k], sums.first[0][k], second);
        }
        mirror(second.data, model.n_columns);
    }
    return true;
}
