// The functions that Python calls. Each is serial and keeps no state, so any number of threads may
// be in them. Those that return a bool give false if there was no memory for their scratch space.

#include "fitting/loop.h"
#include "pass.h"
#include "processor.h"
#include "sparse.h"

#ifdef _WIN32
#define EXPORTED extern "C" __declspec(dllexport)
#else
#define EXPORTED extern "C" __attribute__((visibility("default")))
#endif

EXPORTED Index gmm_runnable_builds() { return count_runnable_builds(); }

// In these two, the block and the sums or results hold only the members from `first` on.

EXPORTED bool gmm_accumulate(const Block* block, const Model* model, Index first, Index n_members,
                             double cut, bool hard, const Sums* sums) {
    Arena arena;
    Accumulator accumulator(arena, *block, *model, cut, hard);
    if (arena.failed()) return false;
    accumulator.add(*block, 0, first, n_members, *sums);
    return true;
}

EXPORTED bool gmm_score(const Block* block, const Model* model, Index first, Index n_members,
                        double cut, const Results* results) {
    Arena arena;
    Scorer scorer(arena, *block, *model);
    Ranking best(arena, scorer.tile, results->n_best);
    if (arena.failed()) return false;
    for_each_tile(*block, 0, n_members, scorer.tile, [&](Index i, Index start) {
        scorer.score(first + i);
        write_results(scorer.tile, scorer.table, best, cut, model->farthest, *results, i, start);
    });
    return true;
}

// Advances each member from `first` to `stop` until it has made so many passes in all.
EXPORTED bool gmm_iterate(const Block* block, const Settings* settings, const Fits* fits,
                          Index first, Index stop, Index until) {
    Arena arena;
    Loop loop(arena, *block, *settings, *fits);
    if (arena.failed()) return false;
    for (Index member = first; member < stop; member++) loop.advance(member, until);
    return true;
}

// The stages of a sparse pass, each for a range of rows or of components.

EXPORTED bool gmm_list_pairs(const Block*, const Model* model, const Pairs* pairs, Index start,
                             Index stop, const Array<const int32_t>* given) {
    return list_pairs(*model, *pairs, start, stop, *given);
}

EXPORTED bool gmm_add_diagonal_pairs(const Block* block, const Model* model, const Pairs* pairs,
                                     Index start, Index stop, double cut, const Sums* sums) {
    return add_diagonal_pairs(*block, *model, *pairs, start, stop, cut, *sums);
}

EXPORTED bool gmm_score_diagonal_pairs(const Block* block, const Model* model, const Pairs* pairs,
                                       Index start, Index stop) {
    return score_diagonal_pairs(*block, *model, *pairs, start, stop);
}

// The results have one place more than `n_best`, which is scratch space.
EXPORTED bool gmm_rank_pairs(const Block* block, const Model* model, const Pairs* pairs,
                             Index start, Index stop, double cut, const Results* best) {
    return rank_pairs(*block, *model, *pairs, start, stop, cut, *best);
}

EXPORTED bool gmm_sort_pairs(const Block* block, const Model* model, const Pairs* pairs) {
    sort_pairs(block->n_rows, model->n_components, *pairs);
    return true;
}

EXPORTED bool gmm_score_dense_pairs(const Block* block, const Model* model, const Pairs* pairs,
                                    Index first, Index stop) {
    return score_dense_pairs(*block, *model, *pairs, first, stop);
}

EXPORTED bool gmm_normalise_dense_pairs(const Block* block, const Model* model, const Pairs* pairs,
                                        Index start, Index stop, double cut) {
    return normalise_dense_pairs(*block, *model, *pairs, start, stop, cut);
}

EXPORTED bool gmm_add_dense_pairs(const Block* block, const Model* model, const Pairs* pairs,
                                  Index first, Index stop, const Sums* sums) {
    return add_dense_pairs(*block, *model, *pairs, first, stop, *sums);
}
