"""The numba engine's sparse pass: each row meets its candidate components alone."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from ..._arrays import records
from ..._arrays.place import HOST, Array, Place
from ..._core.block import Block
from ..._core.expectation import FARTHEST, FITTING_CUT
from ..._core.parameters import Components
from ..._core.statistics import Request, Statistics
from ..base import Wanted
from .arrangement import Arrangement, Sums
from .candidates import candidates_kernel
from .kernels import TRIANGLES
from .pairs import group_kernel, pair_kernels
from .tasks import Workers, pieces
from .tiles import Matrix, Scratch

_TASKS_EACH = 3  # for a thread, of about equally many pairs. The bits do not depend on it.
# A run of rows has diagonal moments of its own, in the rows' dtype. It is long enough to repay
# adding those to the rest, and short enough for their rounding.
_ROWS_PER_COMPONENT, _SHORTEST_RUN, _LONGEST_RUN = 8, 2048, 2**14


class SparsePass:
    """For one mixture."""

    def __init__(self, components: Components, request: Request, workers: Workers) -> None:
        self.arranged = Arrangement(components, replace(request, precision="centred"))
        self.home, self.workers = Place.of(components.means), workers
        dtype = self.arranged.dtype
        self.limits = np.array([[FITTING_CUT[dtype], FARTHEST[dtype]]], dtype)

    def accumulate(self, block: Block) -> Statistics:
        arranged, dtype = self.arranged, self.arranged.dtype
        rows = np.ascontiguousarray(HOST.put(block.rows, dtype)[0])
        candidates = np.ascontiguousarray(HOST.put(block.candidates, "int32")[0])
        weights = np.empty(0, dtype) if block.weights is None else HOST.put(block.weights, dtype)[0]
        sums, log_density = arranged.no_sums(1), np.empty(len(rows))
        add = self._add_by_component if arranged.scheme == TRIANGLES else self._add_by_row
        add(rows, candidates, weights, sums, log_density)
        sums.log_likelihood[0, 0] = log_density.sum()
        return records.transfer(arranged.statistics(sums, symmetric=True), self.home)

    def score(self, block: Block, wanted: Wanted) -> Array:
        raise NotImplementedError("A sparse pass only accumulates.")

    def _add_by_row(
        self, rows: Matrix, candidates: Matrix, weights: np.ndarray,
        sums: Sums, log_density: np.ndarray,
    ) -> None:  # fmt: skip
        model, centres, dtype = self.arranged.model, self.arranged.centres[0], self.arranged.dtype
        components = model.means[0], model.factors[0, 0], model.constants[0], centres
        kernel, shortest = candidates_kernel(dtype), _ROWS_PER_COMPONENT * len(centres)

        def added(span: slice) -> tuple[np.ndarray, np.ndarray]:
            given = rows[span], candidates[span], weights[span], *components, self.limits
            totals = np.zeros(len(centres)), np.zeros((2, *centres.shape), dtype)
            kernel(*given, np.empty(candidates.shape[1], dtype), log_density[span], *totals)
            return totals

        n_runs = max(
            pieces(len(rows) / max(shortest, _SHORTEST_RUN)), -(-len(rows) // _LONGEST_RUN)
        )
        for counts, (first, second) in self.workers.run(added, _spans(len(rows), n_runs)):
            sums.counts[0, :, 0] += counts
            sums.first[0] += first
            sums.second[0, 0] += second

    def _add_by_component(
        self, rows: Matrix, candidates: Matrix, weights: np.ndarray,
        sums: Sums, log_density: np.ndarray,
    ) -> None:  # fmt: skip
        model, centres, dtype = self.arranged.model, self.arranged.centres[0], self.arranged.dtype
        score, normalise, accumulate = pair_kernels(dtype)
        ends, pairs = np.zeros(len(centres) + 2, np.int64), np.empty(candidates.size, np.int32)
        group_kernel()(candidates, ends, pairs)
        parts = self.workers.count * _TASKS_EACH if self.workers.count > 1 else 1
        marks = np.searchsorted(ends[:-1], np.linspace(0, ends[-1], parts, endpoint=False))
        tasks = list(pairwise([0, *marks[1:].tolist(), len(centres)]))
        table, counts = np.empty(candidates.shape, dtype), np.zeros(len(centres))

        def scratch() -> Scratch:
            return self.workers.scratch("pairs", 1, rows.shape[1], 0, dtype)

        def scored(task: tuple[int, int]) -> None:
            score(rows, pairs, ends, *task, model.means[0], model.factors[0], scratch(), table)

        def normalised(span: slice) -> None:
            given = candidates[span], model.constants[0], weights[span], self.limits
            normalise(*given, table[span], log_density[span])

        def accumulated(task: tuple[int, int]) -> None:
            totals = counts, sums.first[0], sums.second[0]
            accumulate(rows, pairs, ends, *task, centres, table, scratch(), *totals)

        list(self.workers.run(scored, tasks))
        list(self.workers.run(normalised, _spans(len(rows), parts)))
        list(self.workers.run(accumulated, tasks))
        sums.counts[0, :, 0] = counts


def _spans(n_rows: int, count: int) -> list[slice]:
    return [slice(n_rows * i // count, n_rows * (i + 1) // count) for i in range(count)]
