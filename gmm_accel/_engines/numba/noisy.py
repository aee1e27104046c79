"""The numba engine's pass over rows that each have their own measurement error."""

import numpy as np

from ..._arrays import records
from ..._arrays.place import HOST, Array, Place, dtype_of
from ..._core.block import Block
from ..._core.deconvolution import Noisy
from ..._core.expectation import FARTHEST, FITTING_CUT, completed, scores_from
from ..._core.forms import DENSE
from ..._core.parameters import Components
from ..._core.statistics import Request, Statistics
from ..base import Wanted
from ..portable import Portable
from ..tiles import finished
from .solves import Solving, deconvolve_kernel
from .tasks import Task, Workers, cut
from .vectors import DEPTH

_SCORES_AT_ONCE = 2**17  # few enough to stay in the cache while they are normalised
_LOG_WORK = 20  # a logarithm and a division, in multiply-adds


class NoisyPass:
    def __init__(
        self, components: Components, request: Request, place: Place, workers: Workers
    ) -> None:
        self.home, self.place, self.workers = Place.of(components.means), place, workers
        self.components, self.request = records.transfer(components, HOST), request
        self.dtype, self.exact = dtype_of(components.means), Noisy.of(self.components)
        self.model = model = records.transfer(self.exact, HOST, self.dtype)
        (batch, k, d), self.dense = model.means.shape, components.form is DENSE
        self.n_sums = d + (d * (d + 1) // 2 if self.dense else d)
        covariances = model.covariances if self.dense else model.covariances[:, :, None]
        covariances = np.broadcast_to(covariances, (batch, k, *covariances.shape[2:]))
        constants = completed(model.constants[..., None], model.background, None)[..., 0]
        self.arrays = tuple(map(np.ascontiguousarray, (model.means, covariances, constants)))

    def accumulate(self, block: Block) -> Statistics:
        (batch, k, d), n_scores = self.model.means.shape, self.components.n_scores

        def no_totals(count: int) -> tuple[np.ndarray, ...]:
            shapes = (n_scores,), (k, self.n_sums), ()
            return tuple(np.zeros((count, *shape, DEPTH)) for shape in shapes)

        def work(task: Task) -> tuple[np.ndarray, ...]:
            own = no_totals(task.members.stop - task.members.start)
            self._run(block, task, np.empty((0, 0, 0), self.dtype), own)
            return own

        row_work = k * d * (d * d * self.dense + _LOG_WORK)
        tasks, totals = cut(batch, block.n_rows, row_work), no_totals(batch)
        for task, own in zip(tasks, self.workers.run(work, tasks), strict=True):
            for total, part in zip(totals, own, strict=True):
                total[task.members] += part
        counts, sums, log_likelihood = (total.sum(axis=-1) for total in totals)
        found = Statistics(
            counts=counts[:, :k],
            first=sums[..., :d],
            second=sums[..., d + _triangle(d)] if self.dense else sums[..., d:],
            log_likelihood=log_likelihood,
            background=counts[:, k] if n_scores > k else None,
        )
        true = self.exact.statistics(found, self.components, self.request)
        return records.transfer(true, self.home)

    def score(self, block: Block, wanted: Wanted) -> Array:
        if wanted == "expected":
            portable = Portable(self.workers.n_jobs)
            return portable.prepare(self.components, self.request, self.place).score(block, wanted)
        model, (batch, k, _) = self.model, self.model.means.shape
        block = Block(rows=block.rows, errors=block.errors)  # a weightless row is scored too
        no_totals = tuple(np.empty((0,) * ndim) for ndim in (3, 4, 2))

        def work(span: slice) -> Array:
            distances = np.empty((batch, k, span.stop - span.start), self.dtype)
            self._run(block, Task(slice(0, batch), span), distances, no_totals)
            scores = completed(scores_from(distances, model.constants), model.background, None)
            return finished(scores, wanted, self.dtype)

        n_rows, step = block.n_rows, -(-_SCORES_AT_ONCE // (batch * k))
        spans = [slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step)]
        results = records.concatenate(list(self.workers.run(work, spans)), axis=1)
        return records.apply(self.place.put, results)

    def _run(
        self, block: Block, task: Task, distances: np.ndarray, totals: tuple[np.ndarray, ...]
    ) -> None:
        dtype, d = self.dtype, self.model.means.shape[2]
        parts = block.rows, block.weights, block.labels, block.errors
        rows, weights, labels, errors = (task.part_of(part, dtype) for part in parts)
        errors = errors.reshape(*rows.shape[:2], -1)
        work = self.workers.scratch(Solving, self.components.n_scores, d, 0, dtype)
        pitch, pack = work.tile.shape[1], work.offsets.shape[1]
        heights = self.n_sums - d, d, d, d, self.n_sums
        own = Solving(
            np.empty((errors.shape[2], pitch), dtype),
            *[np.empty((height, pack), dtype) for height in heights],
        )
        # The last is the least share of its variance that rounding may leave a pivot.
        limits = np.array([[FITTING_CUT[dtype], FARTHEST[dtype], np.finfo(dtype).eps]], dtype)
        model = (array[task.members] for array in self.arrays)
        settings = limits, self.request.hard, work, own
        deconvolve_kernel(dtype)(
            rows, weights, labels, errors, *model, *settings, distances, *totals
        )


def _triangle(width: int) -> np.ndarray:
    """Where each entry (D, D) of a symmetric matrix lies in its lower triangle, stored by rows."""
    low, high = np.sort(np.indices((width, width)), axis=0)
    return high * (high + 1) // 2 + low
