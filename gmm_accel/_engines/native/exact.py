"""The native engine's exact pass, in which every row is scored under every component.

An `Arrangement` lays the components out as the kernels take them, and turns the kernels' sums into
statistics. `ExactPass` divides a block among the threads, and calls the kernels.
"""

from typing import Any, NamedTuple

import numpy as np

from ..._arrays import records
from ..._arrays.place import HOST, Array, Place, dtype_of
from ..._model.block import Block
from ..._model.components import FARTHEST, FITTING_CUT, SCORING_CUT, Components, Top, Wanted
from ..._model.families.student import StudentComponents, StudentStatistics
from ..._model.forms import DENSE
from ..._model.observations.noisy import NoisyGaussians
from ..._model.products import Products, TiedProducts, as_products
from ..._model.statistics import Request, Statistics
from ..threads import Task, cut, in_order, pair_work
from . import library
from .completion import for_incomplete_rows
from .library import Output, Scheme, checked, checked_block, kernels, laid_out

_LOG_WORK = 20  # a logarithm and a division, in multiply-adds
# In a model with fewer columns, or fewer numbers in its means, matrix products cost more to
# prepare than they save.
_FEWEST_COLUMNS, _FEWEST_NUMBERS = 4, 256


class ExactPass:
    """A `Pass` that calls the kernels on all the threads."""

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
                rows = self._rows(block, task, span)
                kernel(rows, arranged.model, task.members.start, task.n_members, *settings, target)
            return sums

        tasks, groups = self._tasks(block, totals=True), []
        for task, sums in zip(tasks, in_order(work, tasks, self.n_jobs), strict=True):
            if task.spans[0].start == 0:
                groups.append(tuple(sums))
            else:
                records.apply(np.ndarray.__iadd__, groups[-1], tuple(sums))
        statistics = arranged.statistics(Sums(*records.concatenate(groups)))
        return records.transfer(statistics, self.parameter_place)

    def score(self, block: Block, wanted: Wanted) -> Array:
        arranged, kernel = self.arranged, kernels(self.arranged.dtype).gmm_score
        if block.weights is not None or block.labels is not None:
            block = block.replace(weights=None, labels=None)  # scores do not depend on them
        name, n_best = (wanted.upper(), 0) if isinstance(wanted, str) else ("BEST", wanted)
        layout = self._layout(name, n_best)
        results = {
            field: np.empty((arranged.batch, block.n_rows, *shape), dtype)
            for field, (dtype, shape) in layout.items()
        }

        def work(task: Task) -> None:
            for span in task.spans:
                rows = self._rows(block, task, span)
                parts = {
                    field: checked(
                        results[field][task.members, span], dtype,
                        (task.n_members, rows.n_rows, *shape), written=True,
                    )
                    for field, (dtype, shape) in layout.items()
                }  # fmt: skip
                target = library.Results(output=Output[name], n_best=n_best, **parts)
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

    def _rows(self, block: Block, task: Task, span: slice) -> library.Block:
        n_sets, n_rows = block.rows.shape[:2]
        if task.n_members < n_sets or span.stop - span.start < n_rows:
            sets = task.members if n_sets > 1 else slice(None)
            block = block.map(lambda field: field[sets, span])
        return checked_block(block, self.arranged.dtype, self.arranged.n_columns)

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


class Sums(NamedTuple):
    """What a kernel adds to."""

    counts: np.ndarray  # (B, K), and then any background's
    first: np.ndarray  # (B, K, D); with products, the sums of all the features
    second: np.ndarray  # (B, K or 1, D or D²)
    log_likelihood: np.ndarray  # (B,)
    tails: np.ndarray  # (B, 2, K or 0)


class Arrangement:
    """Components on the host, with their `Model` for the kernels."""

    def __init__(self, components: Components, request: Request) -> None:
        self.components = components = records.transfer(components, HOST)
        self.request, self.dense = request, components.form is DENSE
        self.batch, self.n_components, self.n_columns = components.means.shape
        self.rewritten = rewritten = _rewritten(components, request)
        self.dtype, self.n_features = dtype_of(components.means), 0
        arrays = {"constants": (rewritten or components).constants, "means": components.means}
        if isinstance(rewritten, Products):
            self.scheme = Scheme.WHITENED if self.dense else Scheme.POWERS
            self.dtype = dtype_of(rewritten.origin)
            self.n_features = rewritten.coefficients.shape[2]
            arrays["means"] = rewritten.origin[:, None]
            arrays["factors"] = -2 * rewritten.coefficients
            if isinstance(rewritten, TiedProducts):
                arrays["whitening"] = rewritten.whitening
        elif isinstance(rewritten, NoisyGaussians):
            self.scheme = Scheme.NOISY_DENSE if self.dense else Scheme.NOISY_DIAGONAL
            arrays["factors"] = rewritten.covariances
            arrays["sharpness"] = rewritten.background and rewritten.background.sharpness
        else:
            self.scheme = Scheme.DENSE if self.dense else Scheme.DIAGONAL
            arrays["factors"] = components.form.transpose(components.factors)
            arrays["centres"] = request.centres
        if isinstance(components, StudentComponents):
            arrays["dof"], arrays["powers"] = components.dof, components.powers
        if background := components.background:
            arrays["constants"] = np.column_stack([arrays["constants"], background.score])
        self.model = self._model(arrays)

    @property
    def row_work(self) -> int:
        """What one row costs one member, in multiply-adds."""
        k, d = self.n_components, self.n_columns
        if isinstance(self.rewritten, NoisyGaussians):
            return k * d * (d * d * self.dense + _LOG_WORK)
        if self.scheme == Scheme.WHITENED:
            return k * pair_work(d, dense=False) + d * d
        return k * pair_work(d, self.dense)

    def no_sums(self, batch: int) -> tuple[Sums, library.Sums]:
        """Zeros for so many members, and the same as a kernel takes them."""
        k, d = self.n_components, self.n_columns
        size = d * d if self.dense else 0 if self.n_features else d
        pooled = self.dense and self.request.pooled and self.request.observation != "noisy"
        sums = Sums(
            counts=np.zeros((batch, self.components.n_scores)),
            first=np.zeros((batch, k, self.n_features or d)),
            second=np.zeros((batch, 1 if pooled else k, size)),
            log_likelihood=np.zeros(batch),
            tails=np.zeros((batch, 2, k if isinstance(self.components, StudentComponents) else 0)),
        )
        return sums, library.Sums(*[checked(part, "float64", part.shape) for part in sums])

    def statistics(self, sums: Sums) -> Statistics:
        """The sums as moments of the rows around the centres."""
        k, d = self.n_components, self.n_columns
        total = Statistics(
            counts=sums.counts[:, :k],
            first=sums.first,
            second=sums.second.reshape(len(sums.second), -1, d, d) if self.dense else sums.second,
            log_likelihood=sums.log_likelihood,
            background=None if self.components.background is None else sums.counts[:, k],
        )
        if isinstance(self.components, StudentComponents):
            counts, logs = sums.tails[:, 0], sums.tails[:, 1]
            return StudentStatistics.extending(total, plain_counts=counts, logs=logs)
        if self.rewritten is None:
            return total
        return self.rewritten.finished(total, self.components, self.request)

    def _model(self, arrays: dict[str, np.ndarray | None]) -> library.Model:
        batch, k, d, dtype = self.batch, self.n_components, self.n_columns, self.dtype
        shapes = {
            "means": (batch, 1 if self.n_features else k, d),
            "centres": (batch, k, d),
            "factors": (batch, k, self.n_features or (d * d if self.dense else d)),
            "constants": (batch, self.components.n_scores),
            "dof": (batch, k),
            "powers": (batch, k),
            "whitening": (batch, d, d),
            "sharpness": (batch, d),
        }
        fields: dict[str, Any] = {}
        for name, array in arrays.items():
            if array is not None:
                array = laid_out(array, dtype)
                array = array.reshape(*array.shape[:2], -1) if array.ndim == 4 else array
                shared = 1 if name == "factors" else None
                fields[name] = checked(array, dtype, shapes[name], shared=shared)
        fields.setdefault("centres", fields["means"])
        if self.request.observation == "incomplete":
            fields["incomplete"] = for_incomplete_rows(self.components, dtype)
        return library.Model(
            scheme=self.scheme, n_components=k, n_columns=d, n_scores=self.components.n_scores,
            n_features=self.n_features, farthest=FARTHEST[dtype_of(self.components.means)],
            **fields,
        )  # fmt: skip


def _rewritten(components: Components, request: Request) -> NoisyGaussians | Products | None:
    """The components in another form that this pass needs, or that makes it faster."""
    if request.observation == "noisy":
        return NoisyGaussians.of(components)
    if request.observation == "incomplete":
        return None
    if not (request.observation == "missing" or products_pay(*components.means.shape[1:])):
        return None
    # For diagonal components, subtracting each mean costs less than products in a wider dtype.
    widest = "float64" if components.form is DENSE else dtype_of(components.means)
    return as_products(components, request, widest)


def products_pay(n_components: int, n_columns: int) -> bool:
    return n_components * n_columns >= _FEWEST_NUMBERS and n_columns >= _FEWEST_COLUMNS
