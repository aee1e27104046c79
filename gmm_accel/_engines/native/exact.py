"""The native engine's exact pass: every row meets every component."""

import numpy as np

from ..._arrays import records
from ..._arrays.place import Array, Place, dtype_of
from ..._model.block import Block
from ..._model.components import FITTING_CUT, SCORING_CUT, Components, Top, Wanted
from ..._model.statistics import Request, Statistics
from ..threads import in_order
from . import interface
from .arrangement import Arrangement, Sums
from .blocks import crossing
from .interface import checked
from .library import kernels
from .tasks import Task, cut


class ExactPass:
    def __init__(
        self, components: Components, request: Request, place: Place, n_jobs: int | None
    ) -> None:
        self.arranged, self.place, self.n_jobs = Arrangement(components, request), place, n_jobs
        self.parameter_place, self.dtype = Place.of(components.means), dtype_of(components.means)

    def accumulate(self, block: Block) -> Statistics:
        arranged, kernel = self.arranged, kernels(self.arranged.dtype).gmm_accumulate
        settings = FITTING_CUT[self.dtype], arranged.request.hard

        def work(task: Task) -> Sums:
            sums, target = arranged.no_sums(task.n_members)
            for span in task.spans:
                rows = crossing(block, arranged.dtype, arranged.n_columns, task.members, span)
                kernel(rows, arranged.model, task.members.start, task.n_members, *settings, target)
            return sums

        tasks, groups = self._tasks(block, totals=True), []
        for task, sums in zip(tasks, in_order(work, tasks, self.n_jobs), strict=True):
            if task.spans[0].start == 0:
                groups.append(tuple(sums))
            else:
                records.apply(np.ndarray.__iadd__, groups[-1], tuple(sums))
        return records.transfer(
            arranged.statistics(Sums(*records.concatenate(groups))), self.parameter_place
        )

    def score(self, block: Block, wanted: Wanted) -> Array:
        arranged, kernel = self.arranged, kernels(self.arranged.dtype).gmm_score
        if block.weights is not None or block.labels is not None:
            block = block.replace(weights=None, labels=None)  # which have no say in a row's scores
        name, n_best = (wanted.upper(), 0) if isinstance(wanted, str) else ("BEST", wanted)
        layout = self._layout(name, n_best)
        results = {
            field: np.empty((arranged.batch, block.n_rows, *shape), dtype)
            for field, (dtype, shape) in layout.items()
        }

        def work(task: Task) -> None:
            for span in task.spans:
                rows = crossing(block, arranged.dtype, arranged.n_columns, task.members, span)
                parts = {
                    field: checked(
                        results[field][task.members, span], dtype,
                        (task.n_members, rows.n_rows, *shape), written=True,
                    )
                    for field, (dtype, shape) in layout.items()
                }  # fmt: skip
                target = interface.Results(wanted=interface.Wanted[name], n_best=n_best, **parts)
                members = task.members.start, task.n_members
                kernel(rows, arranged.model, *members, SCORING_CUT[self.dtype], target)

        list(in_order(work, self._tasks(block, totals=False), self.n_jobs))
        found = [
            self.place.put(result, None if field == "indices" else self.dtype)
            for field, result in results.items()
        ]
        if not n_best:
            return found[0]
        return Top(indices=found[0], responsibilities=found[1], log_density=found[2])

    def _layout(self, wanted: str, n_best: int) -> dict[str, tuple[str, tuple[int, ...]]]:
        """The fields of `Results` that the kernel writes, with the dtype and shape of one row's."""
        dtype = self.arranged.dtype
        if wanted == "LOG_DENSITY":
            return {"log_density": (dtype, ())}
        if wanted == "LABELS":
            return {"indices": ("int64", ())}
        if wanted != "BEST":
            return {"values": (dtype, (self.arranged.model.n_scores,))}
        best = (n_best,)
        return {"indices": ("int64", best), "values": (dtype, best), "log_density": (dtype, ())}

    def _tasks(self, block: Block, totals: bool) -> list[Task]:
        arranged, n_sets = self.arranged, block.rows.shape[0]
        if n_sets not in (1, arranged.batch):
            raise ValueError(f"{n_sets} data sets do not suit {arranged.batch} mixtures.")
        noisy = arranged.request.observation == "noisy"
        if noisy != (block.errors is not None):
            raise ValueError("Rows must come with errors in a noisy pass, and only there.")
        if noisy and block.errors.ndim == 4 and not arranged.dense:
            raise ValueError("Correlated errors need dense components.")
        return cut(arranged.batch, block.n_rows, arranged.row_work, totals)
