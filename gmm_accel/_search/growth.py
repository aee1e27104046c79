"""The search of a large fit: components are added by splits and births, and removed by merges.

A model with many components *grows* from a few. Each level then starts from a good fit, and the new
components go where they gain most.

A *round* adds more components than the model has room for, makes a few passes, and merges those
that matter least, as breathing k-means does (Fritzke, 2020). Unlike split and merge, it needs no
estimate of a split's gain to be right, since a split that gains little is the first to be merged
again. So it moves many components for few passes.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .._em.candidates import CandidateSearch
from .._em.state import Run, SmallChange
from .._em.step import Step
from .._model.block import NO_CANDIDATE
from .._model.parameters import Parameters
from .problem import Problem
from .resizing import Resizing, SampleFailedError

_BORN = -1  # the origin of a component that no split has made
_NONE = np.zeros(0, int)


class Growth:
    """One mixture, of any size, on a problem whose rows are in memory."""

    def __init__(self, problem: Problem, parameters: Parameters) -> None:
        self.parameters, self.objective = parameters, -math.inf
        # If it is set, it makes so many steps on new rows, in the place of passes over the same.
        self.on_new_rows: Callable[[Parameters, int], Parameters] | None = None
        self._problem, self.data = problem, problem.data
        rng = np.random.default_rng([problem.dataset.seed, *b"candidates"])
        self._candidates = CandidateSearch(Step(problem.data, problem.rule), rng)
        self._moves: Resizing | None = None

    def settle(self, stage: str, passes: int) -> None:
        """Bring the rows' candidates up to date, and make a few passes."""
        self.data = self._candidates.data_for(self.parameters)
        problem = self._now
        if self.on_new_rows and not self.data.sparse:
            self.parameters = self.on_new_rows(self.parameters, passes)
            self.objective = problem.objective_of(self.parameters)
            return
        stop = SmallChange(problem.tuning.settled_tol)
        run = problem.iterate(Run.begin(self.parameters), stage, passes, stop)
        if run.failed[0]:
            raise SampleFailedError
        self.parameters, self.objective = run.parameters, run.objective[0]

    def grow(self) -> None:
        """Split components until there are as many as the problem has."""
        tuning, k = self._problem.tuning, self._problem.n_components
        levels = math.ceil(math.log(k / self._size, tuning.growth))
        self.data = self._candidates.data_for(self.parameters)
        for size in np.geomspace(self._size, k, levels + 1)[1:].round().astype(int):
            self._add(self._resizing.best_splits(size - self._size), _NONE)
            self.settle("Growing", tuning.growing_passes)

    def rounds(self, shares: tuple[float, ...], with_births: bool = True) -> None:
        """Each splits this share of the components. More follow while a group is clearly missed."""
        k = self._size
        for number in range(self._problem.tuning.most_rounds):
            moves, before = self._resizing, (self.parameters, self.objective)
            count = math.ceil(shares[min(number, len(shares) - 1)] * k)
            births = moves.sure_births()[:count] if with_births else _NONE
            has_moved = self._round(moves.best_splits(count), births)
            if is_undone := self.objective < before[1]:
                self._go_back(*before)
            if not has_moved:
                break
            if number + 1 >= len(shares) and (is_undone or not self._resizing.has_missed_a_group):
                break

    def find_rare_groups(self) -> None:
        """Rounds that give each rare group a component, for as long as others can be spared.

        An estimate cannot tell that: merging a component that lies between two groups seems to lose
        much, until EM has shared out its rows. So each round is compared with as many plain passes.
        """
        tuning = self._problem.tuning
        for _ in range(tuning.most_rounds):
            moves = self._resizing
            parents, births = moves.rare_moves()
            if not (parents.size or births.size):
                break
            start, margin = self.parameters, (parents.size + births.size) * moves.spare_gain
            self.settle("Rare groups", tuning.added_passes + tuning.merged_passes)
            without = self.parameters, self.objective
            self._go_back(start, self.objective)
            self._moves = moves
            has_moved = self._round(parents, births, keeps_rare=True)
            if not has_moved or self.objective < without[1] - margin:
                self._go_back(*without)
                break
            if self._resizing.is_rare.sum() <= moves.is_rare.sum():
                break

    def _round(self, parents: np.ndarray, births: np.ndarray, keeps_rare: bool = False) -> bool:
        """Add these components, and merge as many. Gives whether any has moved."""
        tuning, k = self._problem.tuning, self._size
        self._add(parents, births)
        origins = np.concatenate([np.arange(k), parents, np.full(len(births), _BORN)])
        try:
            self.settle("Split and merge", tuning.added_passes)
            while self._size > k:
                origins = origins[self._merge(self._size - k, keeps_rare)]
            self.settle("Split and merge", tuning.merged_passes * (1 + keeps_rare))
        except SampleFailedError:
            self.objective = -math.inf
        return sorted(origins.tolist()) != list(range(k))

    def _go_back(self, parameters: Parameters, objective: float) -> None:
        self.parameters, self.objective = parameters, objective
        self._candidates.forget()
        self.data = self._candidates.data_for(parameters)

    def _add(self, parents: np.ndarray, births: np.ndarray) -> None:
        k, moves = self._size, self._resizing
        self.parameters = moves.with_added(parents, births)
        successors = np.column_stack([np.arange(k), np.full(k, NO_CANDIDATE)])
        successors[moves.donors(births), 1] = k + len(parents) + np.arange(len(births))
        successors[parents, 1] = k + np.arange(len(parents))
        self._candidates.renumber(successors)

    def _merge(self, most: int, keeps_rare: bool) -> np.ndarray:
        """Gives which of the components are left."""
        moves, is_left = self._resizing, np.ones(self._size, bool)
        pairs = moves.cheapest_merges(most, keeps_rare)
        kept, freed = pairs.T
        is_left[freed] = False
        successors = np.cumsum(is_left) - 1
        successors[freed] = successors[kept]
        self._candidates.renumber(successors[:, None])
        self.parameters = moves.with_merged(pairs)
        self._moves = Resizing(self._now, self.parameters, moves.row_weights[is_left])
        return is_left

    @property
    def _size(self) -> int:
        return self.parameters.weights.shape[1]

    @property
    def _now(self) -> Problem:
        return replace(self._problem.with_components(self._size), data=self.data)

    @property
    def _resizing(self) -> Resizing:
        if not (self._moves and self._moves.parameters is self.parameters):
            self._moves = Resizing(self._now, self.parameters)
        return self._moves
