"""Changing a mixture's number of components, by the two halves of split and merge's moves.

In an importance sample, a rare group has many rows but little weight. All that it gains may then be
less than the error in other moves' estimates. So a move that is *sure*, by the evidence of its own
rows, is treated apart from the ranking by gain.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._arrays.place import to_numpy
from .._model.parameters import Parameters
from .moves import Moves, merged
from .survey import Survey

_OUTWEIGHS = 10  # times the error, for a rare group that is to be kept at first


class SampleFailedError(Exception):
    """The search cannot go on with these rows. The same model may yet be fitted to all of them."""


@dataclass
class Resizing(Moves):
    known_weights: np.ndarray | None = None  # `row_weights`, where no pass can find them

    @cached_property
    def row_weights(self) -> np.ndarray:
        """(K,): the weight of one of each component's rows, where that of most rows is one."""
        problem, data = self.problem, self.problem.data
        if self.known_weights is not None:
            return self.known_weights
        if not data.uneven:
            return np.ones(problem.n_components)
        given = problem.components(self.parameters), problem.rule.request
        sizes = data.sizes(*given, data.estimates(*given)[0])
        return np.clip(self._n_rows / np.maximum(to_numpy(sizes)[0], 1), 1e-12, 1)

    @cached_property
    def _survey(self) -> Survey:
        survey = Survey.of(self.problem, self.parameters)
        if not survey.components.size:  # a background has every row, so there is nothing to split
            raise SampleFailedError
        return survey

    # Adding components.

    def best_splits(self, count: int) -> np.ndarray:
        """The components whose splits are estimated to gain most."""
        second = self._own_rows * self._splits.fractions
        optimism = self.row_weights * self._optimism(self._own_rows - second, second)
        return np.argsort(optimism - self._split_gains, kind="stable")[:count]

    def sure_births(self) -> np.ndarray:
        """Their numbers among the possible births, best first."""
        gains = self._births.gains / np.median(self._survey.worst.weights)
        return np.flatnonzero(self._is_sure(gains, 0))

    def rare_moves(self) -> tuple[np.ndarray, np.ndarray]:
        """The sure splits of rare components and the sure births, as far as merges may pay."""
        births, parents = self.sure_births(), np.flatnonzero(self.is_rare)
        gains = self._n_rows * self._births.gains[births]
        if parents.size:
            own = self._split_gains / self.row_weights
            parents = parents[self._is_sure(own, self._own_rows / 2)[parents]]
            gains = np.concatenate([self._split_gains[parents], gains])
        pairs, losses = self._pairs
        doubt = self._chance + self.problem.tuning.spare_loss * self._counts[pairs].min(axis=1)
        order, least = np.argsort(-gains)[: len(pairs)], np.sort(losses - doubt)
        chosen = order[gains[order] > least[: len(order)]]
        is_split = chosen < len(parents)
        return parents[chosen[is_split]], births[chosen[~is_split] - len(parents)]

    def donors(self, births: np.ndarray) -> np.ndarray:
        """The components that have their rows now. Any will do for those of a background."""
        if not births.size:
            return births
        return np.minimum(self._births.donors[births], self.problem.n_components - 1)

    def with_added(self, parents: np.ndarray, births: np.ndarray) -> Parameters:
        """The first half of a split keeps its place. The second halves follow, then the births."""
        k, pool = self.problem.n_components, [self._own, *self._halves(parents)]
        pool += [self._born(births)] if births.size else []
        firsts = np.arange(k)
        firsts[parents] = k + np.arange(len(parents))
        added = k + len(parents) + np.arange(len(parents) + len(births))
        sources = np.concatenate([np.arange(k), parents, self.donors(births)])
        return self._assembled(pool, np.concatenate([firsts, added]), sources).parameters

    @property
    def has_missed_a_group(self) -> bool:
        """Whether one split stands out from the others, and would easily pay for a merge."""
        gains, tuning = self._split_gains, self.problem.tuning
        usual = np.quantile(gains, 0.75, method="lower")
        rivals = max(usual, min(self._merges.values()), self._chance)
        stands_out = gains > tuning.standing_out * rivals
        return bool(np.any(stands_out & self._is_sure(gains, self._own_rows / 2)))

    # Removing components.

    def cheapest_merges(self, most: int, keeps_rare: bool) -> np.ndarray:
        """Pairs (M, 2) that share no component, among the `most` cheapest. The heavier is first.

        With `keeps_rare`, a rare group is merged only if every other merge would lose far more.
        """
        pairs, losses = self._pairs
        heavier = self._heavier(pairs)
        lighter = pairs.sum(axis=1) - heavier
        rows, weights = self._own_rows, self.row_weights[lighter]
        losses = losses + self._chance * (1 - weights)  # what overfit adds depends on the weights
        is_sure = self._is_sure(losses / weights, rows[lighter])
        # A sure loss counts as at least the error in the estimates, so that the pairs which lose
        # nothing are merged first.
        is_rare, least = self.is_rare[lighter], np.minimum(losses, self._error)
        least = np.where(is_rare, losses + self._error * (_OUTWEIGHS if keeps_rare else 1), least)
        losses = losses - weights * self._optimism(rows[heavier], rows[lighter])
        losses = np.where(is_sure, np.maximum(losses, least), losses)
        is_free, found = np.ones(len(rows), bool), []
        for pair in np.column_stack([heavier, lighter])[np.argsort(losses, kind="stable")[:most]]:
            if is_free[pair].all():
                is_free[pair] = False
                found.append(pair)
        return np.array(found)

    def with_merged(self, pairs: np.ndarray) -> Parameters:
        """The first of each pair takes the rows of both, and the second goes."""
        k, (kept, freed) = self.problem.n_components, pairs.T
        origins, left = np.arange(k), np.delete(np.arange(k), freed)
        origins[kept] = k + np.arange(len(pairs))
        pool = [self._own, merged(self.problem.rule.family, self._own, pairs)]
        return self._assembled(pool, origins[left], left).parameters

    @property
    def _pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """The pairs (M, 2) of neighbours, and the estimated loss of merging each."""
        return np.array(list(self._merges)), np.array(list(self._merges.values()))

    # What chance can do.

    @property
    def spare_gain(self) -> float:
        """The most that a spare component gains for each row, by seeking out a sample's noise."""
        return self._overfit_of_spare / self._n_rows

    @property
    def _error(self) -> float:
        """That of a merge's estimated loss."""
        return self._chance + self.problem.tuning.merge_error * float(self._counts.mean())

    @property
    def is_rare(self) -> np.ndarray:
        """The components (K,) whose rows are mostly rare ones."""
        return self.row_weights < 0.5

    @property
    def _own_rows(self) -> np.ndarray:
        return self._counts / self.row_weights

    @property
    def _chance(self) -> float:
        """What one component's parameters gain on any rows."""
        return self.problem.n_parameters / self.problem.n_components / 2

    @property
    def _overfit_of_spare(self) -> float:
        return self.problem.tuning.spare_overfit * self._chance

    def _is_sure(self, gains: np.ndarray, n_rows: np.ndarray | int) -> np.ndarray:
        """Whether these gains, with a weight of one for each row, are more than chance gives."""
        tuning = self.problem.tuning
        return gains > np.maximum(tuning.sure_gain + 2 * self._overfit, tuning.sure_each * n_rows)

    def _optimism(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """How much more two components of so many rows overfit than one of all those rows.

        This is only the part that grows as rows become few, as in the corrected AIC.
        """
        needed = self._fewest + 1

        def of(counts: np.ndarray) -> np.ndarray:
            return self._overfit_of_spare * needed / np.maximum(counts - needed, needed / 2)

        return of(first) + of(second) - of(first + second)
