"""The numba engine: one fused, vectorised pass on the CPU's threads."""

import numpy as np

from ..._arrays import records
from ..._arrays.place import Array, Place, dtype_of
from ..._core.block import Block
from ..._core.expectation import FARTHEST, FITTING_CUT, SCORING_CUT
from ..._core.parameters import Components
from ..._core.statistics import Request, Statistics
from ..base import Pass, Top, Wanted
from .arrangement import Arrangement, Sums
from .kernels import TRIANGLES, accumulate_kernel, score_kernel
from .noisy import NoisyPass
from .sparse import SparsePass
from .tasks import Task, Workers, cut
from .tiles import Scratch


class Numba:
    name = "numba"

    def __init__(self, n_jobs: int | None = None) -> None:
        self.workers = Workers(n_jobs)

    def supports(self, components: Components, request: Request) -> bool:
        if request.sparse:
            extras = components.projections, components.dof, components.background
            plain = all(part is None for part in extras) and components.means.shape[0] == 1
            return plain and not (request.pooled or request.noisy or request.gaps or request.hard)
        return components.projections is None

    def prepare(self, components: Components, request: Request, place: Place) -> Pass:
        if request.sparse:
            return SparsePass(components, request, self.workers)
        if request.noisy:
            return NoisyPass(components, request, place, self.workers)
        return _Pass(components, request, place, self.workers)


class _Pass:
    def __init__(
        self, components: Components, request: Request, place: Place, workers: Workers
    ) -> None:
        self.arranged, self.place, self.workers = Arrangement(components, request), place, workers
        self.home, self.hard = Place.of(components.means), request.hard
        self.dtype, self.student = dtype_of(components.means), components.dof is not None

    def accumulate(self, block: Block) -> Statistics:
        arranged, dtype = self.arranged, self.arranged.dtype
        run, limits = accumulate_kernel(dtype, self.student), self._limits(FITTING_CUT)

        def work(task: Task) -> Sums:
            given = (
                task.part_of(part, dtype) for part in (block.rows, block.weights, block.labels)
            )
            sums = arranged.no_sums(task.members.stop - task.members.start)
            model = arranged.model_of(task.members)
            centres = arranged.centres[task.members]
            run(*given, model, centres, limits, arranged.scheme, self.hard, self._scratch(), *sums)
            return sums

        tasks, groups = self._tasks(block), []
        for task, sums in zip(tasks, self.workers.run(work, tasks), strict=True):
            if task.span.start == 0:
                groups.append(tuple(sums))
            else:
                records.apply(np.ndarray.__iadd__, groups[-1], tuple(sums))
        return records.transfer(arranged.statistics(Sums(*records.concatenate(groups))), self.home)

    def score(self, block: Block, wanted: Wanted) -> Array:
        arranged, dtype = self.arranged, self.arranged.dtype
        (batch, n_scores), n_rows = arranged.model.constants.shape, block.n_rows
        n_best = 0 if isinstance(wanted, str) else wanted
        run, limits = score_kernel(dtype, self.student, n_best > 0), self._limits(SCORING_CUT)
        # The kernel skips the results that are empty.
        log_density = np.empty((batch, n_rows * (wanted == "log_density" or n_best > 0)), dtype)
        labels = np.empty((batch, n_rows, n_best + (wanted == "labels")), np.int64)
        whole = wanted in ("responsibilities", "scores")
        each = np.empty((batch, n_rows, n_scores if whole else n_best), dtype)

        def work(task: Task) -> None:
            model = arranged.model_of(task.members)
            scratch, results = self._scratch(), [part[task] for part in (log_density, labels, each)]
            best = np.empty((2 * n_best, scratch.tile.shape[1]), dtype)
            rows, count = task.part_of(block.rows, dtype), arranged.centres.shape[1]
            run(
                rows,
                model,
                count,
                limits,
                arranged.scheme,
                scratch,
                best,
                *results,
                wanted == "scores",
            )

        list(self.workers.run(work, self._tasks(block, totals=False)))
        if wanted == "labels":
            return self.place.put(labels[..., 0])
        if not n_best:
            return self.place.put(each if whole else log_density, self.dtype)
        shares, log_density = (self.place.put(part, self.dtype) for part in (each, log_density))
        return Top(indices=self.place.put(labels), responsibilities=shares, log_density=log_density)

    def _limits(self, cuts: dict[str, float]) -> np.ndarray:
        return np.array([[cuts[self.dtype], FARTHEST[self.dtype]]], self.arranged.dtype)

    def _scratch(self) -> Scratch:
        arranged, model = self.arranged, self.arranged.model
        sizes = model.constants.shape[1], arranged.components.means.shape[2], 2 * model.dof.shape[1]
        return self.workers.scratch(arranged.scheme, *sizes, arranged.dtype)

    def _tasks(self, block: Block, totals: bool = True) -> list[Task]:
        arranged, (batch, k, d) = self.arranged, self.arranged.components.means.shape
        row_work = k * (d * (d + 4 if arranged.scheme == TRIANGLES else 4) + 32)
        return cut(batch, block.n_rows, row_work + arranged.model.whitening[0].size, totals)
