"""The numba engine's sparse pass: group the pairs, score them, normalise, accumulate."""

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
from .arrangement import Arrangement
from .kernels import TRIANGLES
from .pairs import group_kernel, pair_kernels
from .tasks import Workers
from .tiles import Scratch

_TASKS_EACH = 3  # for a thread, of about equally many pairs. The bits do not depend on it.


class SparsePass:
    """For one mixture."""

    def __init__(self, components: Components, request: Request, workers: Workers) -> None:
        self.arranged = Arrangement(components, replace(request, precision="centred"))
        self.home, self.workers = Place.of(components.means), workers

    def accumulate(self, block: Block) -> Statistics:
        arranged, dtype, model = self.arranged, self.arranged.dtype, self.arranged.model
        score, normalise, accumulate = pair_kernels(dtype)
        rows = np.ascontiguousarray(HOST.put(block.rows, dtype)[0])
        candidates = np.ascontiguousarray(HOST.put(block.candidates, "int32")[0])
        weights = np.empty(0, dtype) if block.weights is None else HOST.put(block.weights, dtype)[0]
        n_components, dense = model.constants.shape[1], arranged.scheme == TRIANGLES

        ends, pairs = np.zeros(n_components + 2, np.int64), np.empty(candidates.size, np.int32)
        group_kernel()(candidates, ends, pairs)
        parts = self.workers.count * _TASKS_EACH if self.workers.count > 1 else 1
        marks = np.searchsorted(ends[:-1], np.linspace(0, ends[-1], parts, endpoint=False))
        tasks = list(pairwise([0, *marks[1:].tolist(), n_components]))
        table, sums = np.empty(candidates.shape, dtype), arranged.no_sums(1)
        limits = np.array([[FITTING_CUT[dtype], FARTHEST[dtype]]], dtype)

        def scored(task: tuple[int, int]) -> None:
            own = model.means[0], model.factors[0]
            score(rows, pairs, ends, *task, *own, dense, self._scratch(), table)

        def normalised(part: int) -> None:
            span = slice(len(rows) * part // parts, len(rows) * (part + 1) // parts)
            given = candidates[span], model.constants[0], weights[span], limits
            normalise(*given, table[span], log_density[span])

        def accumulated(task: tuple[int, int]) -> None:
            work = self._scratch(), np.empty((2, rows.shape[1]), dtype)
            totals = counts, sums.first[0], sums.second[0]
            accumulate(rows, pairs, ends, *task, arranged.centres[0], table, dense, *work, *totals)

        counts, log_density = np.zeros(n_components), np.empty(len(rows))
        list(self.workers.run(scored, tasks))
        list(self.workers.run(normalised, range(parts)))
        list(self.workers.run(accumulated, tasks))
        sums.counts[0, :, 0], sums.log_likelihood[0, 0] = counts, log_density.sum()
        return records.transfer(arranged.statistics(sums, symmetric=True), self.home)

    def score(self, block: Block, wanted: Wanted) -> Array:
        raise NotImplementedError("A sparse pass only accumulates.")

    def _scratch(self) -> Scratch:
        n_features = self.arranged.components.means.shape[2]
        return self.workers.scratch("pairs", 1, n_features, 0, self.arranged.dtype)
