"""The native engine's sparse pass, in which each row is scored only under its candidates."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from ..._arrays import records
from ..._arrays.place import Array, Place
from ..._model.block import Block
from ..._model.components import FITTING_CUT, Components, Wanted
from ..._model.statistics import Request, Statistics
from ..threads import CALL_WORK, in_order, pair_work, pieces, split, thread_count
from . import library
from .exact import Arrangement, Sums
from .library import checked, checked_block, kernels, laid_out

_TASKS_EACH = 3  # for each thread, with about as many pairs each. No result depends on it.
# Diagonal moments are summed over runs of rows, in the rows' dtype. A run must be long enough that
# adding its sums to the total costs little, and short enough that they round little.
_ROWS_PER_COMPONENT, _SHORTEST_RUN, _LONGEST_RUN = 8, 2048, 2**14


class SparsePass:
    """A `Pass` for one mixture. Diagonal pairs are taken row by row, dense ones by component."""

    def __init__(self, components: Components, request: Request, n_jobs: int | None) -> None:
        self.arranged = Arrangement(components, replace(request, precision="centred"))
        self.parameter_place, self.n_jobs = Place.of(components.means), n_jobs
        self.kernels, self.cut = kernels(self.arranged.dtype), FITTING_CUT[self.arranged.dtype]

    def accumulate(self, block: Block) -> Statistics:
        arranged, n_rows = self.arranged, block.n_rows
        candidates = laid_out(block.candidates, "int32")
        if candidates.max() >= arranged.n_components:
            raise ValueError(f"Candidate {candidates.max()} is not one of the components.")
        contiguous = laid_out(block.rows, arranged.dtype)
        rows = checked_block(block.replace(rows=contiguous), arranged.dtype, arranged.n_columns)
        n_slots, log_density = candidates.shape[-1], np.empty(n_rows)
        pairs = library.Pairs(
            n_slots=n_slots,
            candidates=checked(candidates, "int32", (1, n_rows, n_slots)),
            log_density=checked(log_density, "float64", (n_rows,), written=True),
        )
        sums = (self._by_component if arranged.dense else self._by_row)(rows, pairs)
        sums.log_likelihood[0] = log_density.sum()
        return records.transfer(arranged.statistics(sums), self.parameter_place)

    def score(self, block: Block, wanted: Wanted) -> Array:
        raise NotImplementedError("A sparse pass only accumulates.")

    def _by_row(self, rows: library.Block, pairs: library.Pairs) -> Sums:
        arranged, n_rows = self.arranged, rows.n_rows
        k, d, dtype = arranged.n_components, arranged.n_columns, arranged.dtype

        def added(span: slice) -> tuple[np.ndarray, np.ndarray]:
            counts, moments = np.zeros(k), np.zeros((2, k, d), dtype)
            self.kernels.gmm_add_diagonal_pairs(
                rows, arranged.model, pairs, span.start, span.stop, self.cut,
                checked(counts, "float64", (k,)), checked(moments, dtype, (2, k, d)),
            )  # fmt: skip
            return counts, moments

        shortest = max(_ROWS_PER_COMPONENT * k, _SHORTEST_RUN)
        n_runs = max(pieces(n_rows / shortest), -(-n_rows // _LONGEST_RUN))
        sums, _ = arranged.no_sums(1)
        for counts, (first, second) in in_order(added, split(n_rows, n_runs), self.n_jobs):
            sums.counts[0] += counts
            sums.first[0] += first
            sums.second[0] += second
        return sums

    def _by_component(self, rows: library.Block, pairs: library.Pairs) -> Sums:
        arranged, shape = self.arranged, (1, rows.n_rows, pairs.n_slots)
        values, order = np.empty(shape, arranged.dtype), np.empty(np.prod(shape), np.int32)
        starts = np.empty(arranged.n_components + 1, np.int64)
        pairs.values = checked(values, arranged.dtype, shape)
        pairs.sorted = checked(order, "int32", order.shape)
        pairs.starts = checked(starts, "int64", starts.shape)
        self.kernels.gmm_sort_pairs(rows, arranged.model, pairs)

        work = int(starts[-1]) * pair_work(arranged.n_columns, dense=True)
        n_tasks = max(_TASKS_EACH * thread_count(self.n_jobs), work // CALL_WORK)
        marks = np.searchsorted(starts[:-1], np.linspace(0, starts[-1], n_tasks, endpoint=False))
        components = [slice(*ends) for ends in pairwise([*marks.tolist(), arranged.n_components])]
        sums, target = arranged.no_sums(1)

        def run(kernel: Callable[..., Any], spans: list[slice], *more: Any) -> None:
            def call(span: slice) -> None:
                kernel(rows, arranged.model, pairs, span.start, span.stop, *more)

            list(in_order(call, spans, self.n_jobs))

        run(self.kernels.gmm_score_dense_pairs, components)
        run(self.kernels.gmm_normalise_dense_pairs, split(rows.n_rows, n_tasks), self.cut)
        run(self.kernels.gmm_add_dense_pairs, components, target)
        return sums
