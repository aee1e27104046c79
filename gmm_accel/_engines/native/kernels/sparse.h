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

// Turns one row's distances into weighted responsibilities, and writes its log-density.
// `exponents` has room for the slots, rounded up to whole registers.
STAGE void normalise_row(const Block& block, const Model& model, const Pairs& pairs, Index row,
                         Real cut, Real* values, Real* exponents) {
    const int32_t* candidates = pairs.candidates[0][row];
    Index count = count_candidates(pairs, row);
    Real highest = -INFINITE, total = 0, weight = block.weights ? block.weights(0, row) : 1;
    for (Index i = 0; i < count; i++) {
        exponents[i] = model.constants(0, candidates[i]) - min<Real>(model.farthest, values[i] / 2);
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

// Diagonal components. A pair is little work beside fetching its row, so each row is read once, and
// is scored, normalised and added while it is in the nearest cache.

static Real row_distance(const Real* row, const Real* mean, const Real* scales, Index length) {
    Real total = 0;
#pragma omp simd reduction(+ : total)
    for (Index d = 0; d < length; d++) {
        Real white = (row[d] - mean[d]) * scales[d];
        total += white * white;
    }
    return total;
}

static void add_row(const Real* row, Real responsibility, const Real* centre, Index length,
                    Real* first, Real* second) {
#pragma omp simd
    for (Index d = 0; d < length; d++) {
        Real offset = row[d] - centre[d];
        first[d] += responsibility * offset;
        second[d] += responsibility * offset * offset;
    }
}

// Adds rows `start` to `stop` to the counts (K) and to the moments (2, K, D).
static bool add_diagonal_pairs(const Block& block, const Model& model, const Pairs& pairs,
                               Index start, Index stop, Real cut, const Array<double>& counts,
                               const Array<Real>& moments) {
    Arena arena;
    Real* values = arena.zeros<Real>(pairs.n_slots);
    Real* exponents = arena.zeros<Real>(round_up(pairs.n_slots, LANES));
    if (arena.failed()) return false;
    for (Index n = start; n < stop; n++) {
        const Real* row = block.rows[0][n];
        const int32_t* candidates = pairs.candidates[0][n];
        Index count = count_candidates(pairs, n), length = model.n_columns;
        for (Index i = 0; i < count; i++) {
            Index k = candidates[i];
            values[i] = row_distance(row, model.means[0][k], model.factors[0][k], length);
        }
        normalise_row(block, model, pairs, n, cut, values, exponents);
        for (Index i = 0; i < count; i++) {
            if (!(values[i] > 0)) continue;
            Index k = candidates[i];
            counts(k) += values[i];
            add_row(row, values[i], model.centres[0][k], length, moments[0][k], moments[1][k]);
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
        normalise_row(block, model, pairs, n, cut, pairs.values[0][n], exponents);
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
