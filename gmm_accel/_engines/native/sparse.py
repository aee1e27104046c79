"""The native engine's sparse pass, in which each row is scored only under its candidates."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from ..._arrays import records
from ..._arrays.place import Place
from ..._model.block import NO_CANDIDATE, Block
from ..._model.components import FITTING_CUT, SCORING_CUT, Components, Top, Wanted
from ..._model.statistics import Request, Statistics
from ..threads import CALL_WORK, in_order, pair_work, pieces, split, thread_count
from . import library
from .exact import Arrangement, Sums
from .library import checked, checked_block, kernels, laid_out

_TASKS_EACH = 3  # for each thread, with about as many pairs each. No result depends on it.
# Diagonal moments are summed over runs of rows, in the rows' dtype. A run must be long enough that
# adding its sums to the total costs little, and short enough that they round little.
_ROWS_PER_COMPONENT, _SHORTEST_RUN, _LONGEST_RUN = 32, 2048, 2**16


class SparsePass:
    """A `Pass` for one mixture. Diagonal pairs are taken row by row, dense ones by component."""

    def __init__(
        self, components: Components, request: Request, place: Place, n_jobs: int | None
    ) -> None:
        self.arranged = Arrangement(components, replace(request, precision="centred"))
        self.place, self.parameter_place, self.n_jobs = place, Place.of(components.means), n_jobs
        self.kernels = kernels(self.arranged.dtype)

    def accumulate(self, block: Block) -> Statistics:
        pairs = _Pairs(self.arranged, block, self.n_jobs)
        sums = (self._add_dense if self.arranged.dense else self._add_diagonal)(pairs)
        sums.log_likelihood[0] = pairs.log_density.sum()
        return records.transfer(self.arranged.statistics(sums), self.parameter_place)

    def score(self, block: Block, wanted: Wanted) -> Top:
        """It gives only each row's best candidates."""
        assert isinstance(wanted, int)
        pairs = _Pairs(self.arranged, block.replace(weights=None), self.n_jobs)
        dtype, shape = self.arranged.dtype, (1, block.n_rows, wanted + 1)
        indices, responsibilities = np.full(shape, NO_CANDIDATE, np.int64), np.zeros(shape, dtype)
        best = library.Results(
            n_best=wanted,
            indices=checked(indices, "int64", shape, written=True),
            values=checked(responsibilities, dtype, shape, written=True),
        )
        if self.arranged.dense:
            pairs.run(self.kernels.gmm_score_dense_pairs, pairs.components)
        else:
            pairs.run(self.kernels.gmm_score_diagonal_pairs, pairs.runs)
        pairs.run(self.kernels.gmm_rank_pairs, pairs.runs, SCORING_CUT[dtype], best)
        return Top(
            indices=indices[..., :wanted],
            responsibilities=responsibilities[..., :wanted],
            log_density=pairs.log_density[None].astype(dtype),
        ).map(self.place.put)

    def _add_diagonal(self, pairs: "_Pairs") -> Sums:
        kernel, cut = self.kernels.gmm_add_diagonal_pairs, FITTING_CUT[self.arranged.dtype]

        def of_run(span: slice) -> Sums:
            sums, target = self.arranged.no_sums(1)
            pairs.run(kernel, [span], cut, target)
            return sums

        total, _ = self.arranged.no_sums(1)
        for sums in in_order(of_run, pairs.runs, self.n_jobs):
            records.apply(np.ndarray.__iadd__, tuple(total), tuple(sums))
        return total

    def _add_dense(self, pairs: "_Pairs") -> Sums:
        components, cut = pairs.components, FITTING_CUT[self.arranged.dtype]
        sums, target = self.arranged.no_sums(1)
        pairs.run(self.kernels.gmm_score_dense_pairs, components)
        pairs.run(self.kernels.gmm_normalise_dense_pairs, pairs.runs, cut)
        pairs.run(self.kernels.gmm_add_dense_pairs, components, target)
        return sums


class _Pairs:
    """A block's rows and candidates as the kernels take them, with the arrays that they write."""

    def __init__(self, arranged: Arrangement, block: Block, n_jobs: int | None) -> None:
        self._arranged, self._n_jobs, dtype = arranged, n_jobs, arranged.dtype
        contiguous = block.replace(rows=laid_out(block.rows, dtype))
        self._rows = checked_block(contiguous, dtype, arranged.n_columns)
        n_rows, n_slots, k = block.n_rows, block.candidates.shape[-1], arranged.n_components
        shortest = max(_ROWS_PER_COMPONENT * k, _SHORTEST_RUN)
        self.runs = split(n_rows, max(pieces(n_rows / shortest), -(-n_rows // _LONGEST_RUN)))
        self.log_density, self._shape = np.empty(n_rows), (1, n_rows, n_slots)
        listed, self.components = block.remembered(
            ("pairs", k, arranged.dense), lambda: self._listed(block)
        )
        self._record = library.Pairs(
            n_slots=n_slots,
            candidates=listed.candidates,
            starts=listed.starts,
            sorted=listed.sorted,
            values=checked(np.empty(self._shape, dtype), dtype, self._shape, written=True),
            log_density=checked(self.log_density, "float64", (n_rows,), written=True),
        )

    def run(self, kernel: Callable[..., Any], spans: list[slice], *more: Any) -> None:
        """Call a kernel on each span of the rows or of the components."""
        self._run(self._record, kernel, spans, *more)

    def _run(
        self, record: library.Pairs, kernel: Callable[..., Any], spans: list[slice], *more: Any
    ) -> None:
        def call(span: slice) -> None:
            kernel(self._rows, self._arranged.model, record, span.start, span.stop, *more)

        list(in_order(call, spans, self._n_jobs))

    def _listed(self, block: Block) -> tuple[library.Pairs, list[slice]]:
        """The distinct pairs. Dense ones are also sorted, into spans of about equal work."""
        arranged, shape, given = self._arranged, self._shape, laid_out(block.candidates, "int32")
        if given.max() >= arranged.n_components:
            raise ValueError(f"Candidate {given.max()} is not one of the components.")
        distinct = checked(np.empty(shape, np.int32), "int32", shape, written=True)
        record, own = library.Pairs(n_slots=shape[2], candidates=distinct), kernels(arranged.dtype)
        self._run(record, own.gmm_list_pairs, self.runs, checked(given, "int32", shape))
        if not arranged.dense:
            return record, []
        order, starts = np.empty(given.size, np.int32), np.empty(arranged.n_components + 1, "int64")
        record.sorted = checked(order, "int32", order.shape, written=True)
        record.starts = checked(starts, "int64", starts.shape, written=True)
        own.gmm_sort_pairs(self._rows, arranged.model, record)

        work = int(starts[-1]) * pair_work(arranged.n_columns, dense=True)
        n_tasks = max(_TASKS_EACH * thread_count(self._n_jobs), work // CALL_WORK)
        marks = np.searchsorted(starts[:-1], np.linspace(0, starts[-1], n_tasks, endpoint=False))
        return record, [slice(*ends) for ends in pairwise([*marks.tolist(), arranged.n_components])]
