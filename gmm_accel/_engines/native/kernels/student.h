// The two stages that Student's t components add to a pass.
#pragma once

#include "responsibilities.h"

// What the second stage needs of the distances δ, for each component and row.
struct Tails {
    Index n_components;
    Matrix<Real> logs;     // log(1 + δ / ν)
    Matrix<Real> weights;  // u = (ν + D) / (ν + δ)

    Tails(Arena& arena, const Tile& tile, Index n_components)
        : n_components(n_components),
          logs(arena.staggered(n_components, tile.capacity)),
          weights(arena.staggered(n_components, tile.capacity)) {}
};

// Puts (ν + D) log(1 + δ / ν) in the place of each distance.
STAGE void student_distances(Index width, const Real* dof, const Real* powers, Real farthest,
                             Table table, Tails tails) {
    for (Index k = 0; k < tails.n_components; k++) {
        Real power = powers[k], inverse = 1 / dof[k];
        for (Index n = 0; n < width; n += PACK) {
            Pack ratio = at_most(Pack::load(table.values[k] + n) * inverse, farthest);
            Pack grown = 1 + ratio, reciprocal = 1 / grown;
            Pack rounded_away = ratio - (grown - 1);
            Pack logs = log(grown) + rounded_away * reciprocal;
            (power * logs).store(table.values[k] + n);
            logs.store(tails.logs[k] + n);
            (power * inverse * reciprocal).store(tails.weights[k] + n);
        }
    }
}

// Adds up the responsibilities and the logs, and then weighs each row's odds by its u.
STAGE void weigh_tails(Index width, Tails tails, Table table, Matrix<double> sums) {
    for (Index k = 0; k < tails.n_components; k++) {
        Pack count, logs;
        for (Index n = 0; n < width; n += PACK) {
            Pack odds = Pack::load(table.values[k] + n);
            Pack root = odds * Pack::load(table.scales + n);
            count += root * root;
            logs += root * root * Pack::load(tails.logs[k] + n);
            (odds * sqrt(Pack::load(tails.weights[k] + n))).store(table.values[k] + n);
        }
        sums[0][k] += sum(count);
        sums[1][k] += sum(logs);
    }
}
