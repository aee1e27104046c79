// From a table of distances to each component's responsibility for each row.
//
// Responsibilities are kept as square roots. A second moment is then the product of one matrix with
// itself, and the roots cost no more to make: exp(score / 2) in place of exp(score).
#pragma once

#include "elementary.h"
#include "tile.h"

struct Table {
    Index n_scores;
    Matrix<Real> values;  // (n_scores, width): distances, then scores, then roots of odds
    Real* log_density;    // of each row; until it is normalised, its highest score
    Real* scales;         // that turn a row's roots of odds into roots of weighted responsibilities
    Real* labels;         // each row's best component
    Index* n_nonzero;     // each component's rows with any responsibility

    Table(Arena& arena, const Tile& tile, Index n_scores)
        : n_scores(n_scores),
          values(arena.staggered(n_scores, tile.capacity)),
          log_density(arena.zeros<Real>(tile.capacity)),
          scales(arena.zeros<Real>(tile.capacity)),
          labels(arena.zeros<Real>(tile.capacity)),
          n_nonzero(arena.zeros<Index>(n_scores)) {}
};

// Turns distances into scores, and finds each row's highest.
STAGE void make_scores(Index width, const Real* constants, Real farthest, Table table) {
    for (Index n = 0; n < width; n += PACK) {
        Pack highest = -INFINITE;
        for (Index k = 0; k < table.n_scores; k++) {
            Pack score = constants[k] - at_most(0.5 * Pack::load(table.values[k] + n), farthest);
            score.store(table.values[k] + n);
            highest = at_least(score, highest);
        }
        highest.store(table.log_density + n);
    }
}

// Rules out all components but a labelled row's own, and finds its highest score again.
STAGE void obey_labels(Tile tile, Table table) {
    for (Index n = 0; n < tile.width; n += PACK) {
        Pack label = if_greater(Pack::load(tile.weights + n), 0, Pack::load(tile.labels + n), -1);
        if (!any_greater(label, -1)) continue;
        Pack labelled = if_greater(label, -1, 1, 0), highest = -INFINITE;
        for (Index k = 0; k < table.n_scores; k++) {
            Pack mismatch = (label - k) * labelled, score = Pack::load(table.values[k] + n);
            score = if_greater(mismatch * mismatch, 0, -INFINITE, score);
            score.store(table.values[k] + n);
            highest = at_least(score, highest);
        }
        highest.store(table.log_density + n);
    }
}

// Turns scores into roots of odds. Odds under exp(cut) become exact zeros.
STAGE void normalise(Tile tile, Real cut, Table table) {
    for (Index n = 0; n < tile.width; n += PACK) {
        Pack half_highest = 0.5 * Pack::load(table.log_density + n), total;
        for (Index k = 0; k < table.n_scores; k++) {
            Pack exponent = 0.5 * Pack::load(table.values[k] + n) - half_highest;
            Pack root = if_greater(exponent, cut / 2, exp(exponent), 0);
            root.store(table.values[k] + n);
            total += root * root;
        }
        total.store(table.scales + n);
    }
    // A loop of its own, in which the long chains of several packs overlap.
    for (Index n = 0; n < tile.width; n += PACK) {
        Pack total = Pack::load(table.scales + n);
        (Pack::load(table.log_density + n) + log(total)).store(table.log_density + n);
        sqrt(Pack::load(tile.weights + n) / total).store(table.scales + n);
    }
}

// Finds the first component that has each row's highest score.
STAGE void find_labels(Index width, Table table) {
    for (Index n = 0; n < width; n += PACK) {
        Pack highest = Pack::load(table.log_density + n), label;
        for (Index k = table.n_scores - 1; k >= 0; k--) {
            label = if_greater(highest, Pack::load(table.values[k] + n), label, k);
        }
        label.store(table.labels + n);
    }
}

// The hard form of `normalise`: each row goes wholly to its best component.
STAGE void assign(Tile tile, Table table) {
    find_labels(tile.width, table);
    for (Index n = 0; n < tile.width; n += PACK) {
        for (Index k = 0; k < table.n_scores; k++) {
            Pack mismatch = Pack::load(table.labels + n) - k;
            if_greater(mismatch * mismatch, 0, 0, 1).store(table.values[k] + n);
        }
        sqrt(Pack::load(tile.weights + n)).store(table.scales + n);
    }
}

STAGE double log_likelihood(Tile tile, Table table) {
    double totals[PACK] = {}, total = 0;
    for (Index n = 0; n < tile.width; n += PACK) {
        add_lanes(Pack::load(tile.weights + n) * Pack::load(table.log_density + n), PACK, totals);
    }
    for (double part : totals) total += part;
    return total;
}

// Turns roots of odds into weighted responsibilities, or with ROOTS into their square roots. It
// adds them to any `counts`, and counts those that are not zero.
template <bool ROOTS>
STAGE void weigh(Index width, Table table, double* counts) {
    for (Index k = 0; k < table.n_scores; k++) {
        Pack total, nonzero;
        for (Index n = 0; n < width; n += PACK) {
            Pack root = Pack::load(table.values[k] + n) * Pack::load(table.scales + n);
            (ROOTS ? root : root * root).store(table.values[k] + n);
            total += root * root;
            nonzero += if_greater(root, 0, 1, 0);
        }
        if (counts) counts[k] += sum(total);
        table.n_nonzero[k] = sum(nonzero);
    }
}
