// From a table of scores to what was wanted for each row.
#pragma once

#include "responsibilities.h"

// Each row's highest scores so far, best first, and the components that have them.
struct Ranking {
    Index n_best;
    Matrix<Real> scores, components;  // (n_best, width)

    Ranking(Arena& arena, const Tile& tile, Index n_best)
        : n_best(n_best),
          scores(arena.staggered(n_best, tile.capacity)),
          components(arena.staggered(n_best, tile.capacity)) {}
};

// An insertion sort in every lane. Of equal scores, the first component's stays ahead.
STAGE void rank(Index width, Table table, Real farthest, Ranking best) {
    for (Index place = 0; place < best.n_best; place++) fill(best.scores[place], width, -INFINITE);
    for (Index n = 0; n < width; n += PACK) {
        for (Index k = 0; k < table.n_scores; k++) {
            Pack inserted = at_least(Pack::load(table.values[k] + n), -farthest);
            Pack last = Pack::load(best.scores[best.n_best - 1] + n);
            // With one place, a mispredicted branch would cost more than it saves.
            if (best.n_best > 1 && !any_greater(inserted, last)) continue;
            Pack score = inserted, component = k;  // once it is in, all below it move down
            for (Index place = 0; place < best.n_best; place++) {
                Pack held = Pack::load(best.scores[place] + n);
                Pack holder = Pack::load(best.components[place] + n);
                if_greater(inserted, held, score, held).store(best.scores[place] + n);
                if_greater(inserted, held, component, holder).store(best.components[place] + n);
                score = if_greater(inserted, held, held, score);
                component = if_greater(inserted, held, holder, component);
            }
        }
    }
}

static void write_best(const Tile& tile, const Table& table, const Ranking& best,
                       Matrix<int64_t> indices, Matrix<Real> responsibilities) {
    for (Index n = 0; n < tile.count; n++) {
        for (Index place = 0; place < best.n_best; place++) {
            Index k = best.components[place][n];
            Real root = table.values[k][n] * table.scales[n];
            indices[n][place] = k;
            responsibilities[n][place] = root * root;
        }
    }
}

// The part of a result that belongs to one member's rows from `start` on.
template <class T>
Matrix<T> rows_of(const Array<T>& result, Index member, Index start) {
    return {&result(member, start), result.strides[1]};
}

static void write_results(const Tile& tile, const Table& table, const Ranking& best, Real cut,
                          Real farthest, const Results& results, Index member, Index start) {
    switch (results.output) {
        case Output::LABELS:
            find_labels(tile.width, table);
            for (Index n = 0; n < tile.count; n++) {
                results.indices(member, start + n) = int32_t(table.labels[n]);
            }
            return;
        case Output::RESPONSIBILITIES:
            normalise(tile, cut, table);
            weigh<false>(tile.width, table, nullptr);
            [[fallthrough]];
        case Output::SCORES:
            transpose(table.values, table.n_scores, tile.count,
                      rows_of(results.values, member, start));
            return;
        case Output::BEST:
            rank(tile.width, table, farthest, best);
            normalise(tile, cut, table);
            write_best(tile, table, best, rows_of(results.indices, member, start),
                       rows_of(results.values, member, start));
            break;
        case Output::LOG_DENSITY:
            normalise(tile, cut, table);
    }
    copy(table.log_density, tile.count, &results.log_density(member, start));
}
