// An exact pass: the stages that take a tile from its rows to sums, or to results for each row.
#pragma once

#include "completion.h"
#include "distances.h"
#include "features.h"
#include "moments.h"
#include "noisy.h"
#include "results.h"
#include "student.h"

// The first stages of every pass, which fill the table with one member's scores.
struct Scorer {
    const Model& model;
    Index n_unknown;  // in a row, at most
    Tile tile;
    Table table;
    Features features;
    Tails tails;
    Deconvolution deconvolution;
    Completion completion;
    Pack* offsets;

    Scorer(Arena& arena, const Block& block, const Model& model)
        : model(model),
          n_unknown(most_unknown(block, model)),
          tile(arena, block, model.n_columns, model.n_scores + model.n_features,
               Completion::most_rows(model, n_unknown)),
          table(arena, tile, model.n_scores),
          features(arena, tile, model.n_features),
          tails(arena, tile, model.dof ? model.n_components : 0),
          deconvolution(arena, tile, block.n_errors, model.scheme == Scheme::NOISY_DENSE),
          completion(arena, block, model, tile, n_unknown),
          offsets(arena.zeros<Pack>(model.n_columns)) {}

    void score(Index member) {
        completion ? fill_completed_distances(member) : fill_distances(member);
        if (model.sharpness) {
            deconvolution.widening(model.sharpness.vector(member),
                                   table.values[model.n_components]);
        } else if (model.n_scores > model.n_components) {
            fill<Real>(table.values[model.n_components], tile.width, 0);
        }
        if (model.dof)
            student_distances(tile.width, model.dof.vector(member), model.powers.vector(member),
                              model.farthest, table, tails);
        make_scores(tile.width, model.constants.vector(member), model.farthest, table);
        if (tile.labelled) obey_labels(tile, table);
    }

  private:
    void fill_completed_distances(Index member) {
        Matrix<const Real> means = model.means[member], factors = model.factors[member];
        completion.complete(member);
        for (Index k = 0; k < model.n_components; k++) {
            completion.write_predicted(k);
            if (model.scheme == Scheme::DENSE) {
                dense_distances(tile, means[k], {factors[k], model.n_columns}, offsets,
                                table.values[k]);
            } else {
                diagonal_distances(tile, 1, {means[k], 0}, {factors[k], 0}, {table.values[k], 0});
            }
        }
        completion.add_terms(table);
    }

    void fill_distances(Index member) {
        Matrix<const Real> means = model.means[member], factors = model.factors[member];
        Index n_components = model.n_components;
        switch (model.scheme) {
            case Scheme::DENSE:
                for (Index k = 0; k < n_components; k++) {
                    Matrix<const Real> lower{factors[k], model.n_columns};
                    dense_distances(tile, means[k], lower, offsets, table.values[k]);
                }
                break;
            case Scheme::DIAGONAL:
                diagonal_distances(tile, n_components, means, factors, table.values);
                break;
            case Scheme::POWERS:
                make_powers(tile, means[0], features);
                feature_distances(features, tile.width, n_components, factors, table.values);
                break;
            case Scheme::WHITENED:
                dense_distances<true>(tile, means[0], model.whitening[member], offsets,
                                      features.norms, features.values);
                feature_distances(features, tile.width, n_components, factors, table.values);
                break;
            case Scheme::NOISY_DENSE:
            case Scheme::NOISY_DIAGONAL:
                for (Index k = 0; k < n_components; k++) {
                    deconvolution.distances(means[k], factors[k], table.values[k]);
                }
        }
    }
};

// Calls `work(i, start)` with each tile loaded, for so many members. Member i reads the data set
// `first_set + i`, or the only one.
static void for_each_tile(const Block& block, Index first_set, Index n_members, Tile& tile,
                          auto work) {
    for (Index start = 0; start < block.n_rows; start += tile.capacity) {
        for (Index i = 0; i < n_members; i++) {
            load_tile(block, block.n_sets > 1 ? first_set + i : 0, start, tile);
            work(i, start);
        }
    }
}

// The E step of fitting.
class Accumulator {
  public:
    Accumulator(Arena& arena, const Block& block, const Model& model, Real cut, bool hard)
        : model_(model),
          cut_(cut),
          hard_(hard),
          scorer_(arena, block, model),
          moments_(arena, scorer_.tile, model.n_features ? model.n_features : model.n_columns,
                   model.scheme == Scheme::DENSE || model.scheme == Scheme::WHITENED),
          zeros_(arena.zeros<Real>(model.n_columns)),
          unused_(arena.zeros<double>(model.n_columns)) {}

    // Adds the statistics of the members from `first` on to the first entries of `sums`.
    void add(const Block& block, Index first_set, Index first, Index n_members, const Sums& sums) {
        for_each_tile(block, first_set, n_members, scorer_.tile,
                      [&](Index i, Index) { add_tile(first + i, sums, i); });
        bool dense = model_.scheme == Scheme::DENSE || model_.scheme == Scheme::WHITENED ||
                     model_.scheme == Scheme::NOISY_DENSE;
        Index n_matrices = sums.second.strides[1] ? model_.n_components : 1;
        for (Index i = 0; dense && i < n_members; i++) {
            for (Index k = 0; k < n_matrices; k++) mirror(sums.second[i][k], model_.n_columns);
        }
    }

  private:
    void add_tile(Index member, const Sums& sums, Index i) {
        const Tile& tile = scorer_.tile;
        const Table& table = scorer_.table;
        scorer_.score(member);
        hard_ ? assign(tile, table) : normalise(tile, cut_, table);
        sums.log_likelihood(i) += log_likelihood(tile, table);
        if (model_.dof) weigh_tails(tile.width, scorer_.tails, table, sums.tails[i]);
        if (model_.scheme == Scheme::DENSE) {
            weigh<true>(tile.width, table, sums.counts.vector(i));
        } else {
            weigh<false>(tile.width, table, sums.counts.vector(i));
        }
        if (sums.squares) add_squares(sums.squares.vector(i));
        if (model_.n_features) {
            moments_.begin(scorer_.features.values);
            moments_.add_features(table, model_.n_components, sums.first[i]);
            if (model_.scheme == Scheme::WHITENED) add_pooled_moment(sums.second.vector(i));
        } else {
            moments_.begin(tile.columns);
            scorer_.completion.add_spreads(table, sums.second[i]);
            for (Index k = 0; k < model_.n_components; k++) {
                scorer_.completion.write_expected(k, moments_);
                add_component(member, k, sums.first[i][k], sums.second[i][k]);
            }
        }
    }

    // The table holds the weighted responsibilities, or for dense components their roots.
    void add_squares(double* squares) {
        const Tile& tile = scorer_.tile;
        for (Index k = 0; k < model_.n_components; k++) {
            Pack total;
            for (Index n = 0; n < tile.width; n += PACK) {
                Pack value = Pack::load(scorer_.table.values[k] + n);
                if (model_.scheme == Scheme::DENSE) value = value * value;
                total += value * Pack::load(tile.weights + n);
            }
            squares[k] += sum(total);
        }
    }

    void add_component(Index member, Index k, double* first, double* second) {
        const Real* weights = scorer_.table.values[k];
        Index n_nonzero = scorer_.table.n_nonzero[k];
        if (model_.scheme == Scheme::DENSE) {
            moments_.add_dense(weights, n_nonzero, model_.centres[member][k], first, second);
        } else if (model_.scheme == Scheme::DIAGONAL) {
            moments_.add_diagonal(weights, n_nonzero, model_.centres[member][k], first, second);
        } else {
            scorer_.deconvolution.add_moments(weights, model_.means[member][k],
                                              model_.factors[member][k], first, second);
        }
    }

    // The second moment of the whitened rows, for all components together.
    void add_pooled_moment(double* second) {
        const Tile& tile = scorer_.tile;
        const Table& table = scorer_.table;
        Real* roots = table.scales;  // which the table no longer needs
        for (Index n = 0; n < tile.width; n += PACK) {
            Pack total;
            for (Index k = 0; k < model_.n_components; k++)
                total += Pack::load(table.values[k] + n);
            sqrt(total).store(roots + n);
        }
        moments_.add_dense(roots, tile.count, zeros_, unused_, second);
    }

    const Model& model_;
    Real cut_;
    bool hard_;
    Scorer scorer_;
    Moments moments_;
    const Real* zeros_;  // the centre of the pooled moment
    double* unused_;     // its first moment
};
