"""Components as the kernels take them, and the kernels' sums as statistics."""

from typing import NamedTuple

import numpy as np

from ..._arrays import records
from ..._arrays.place import HOST, dtype_of
from ..._model.components import FARTHEST, Components
from ..._model.families.student import StudentComponents, StudentStatistics
from ..._model.forms import DENSE
from ..._model.observations.noisy import NoisyGaussians
from ..._model.products import Products, TiedProducts, as_products
from ..._model.statistics import Request, Statistics
from . import interface
from .interface import Scheme, checked, laid_out
from .tasks import pair_work

_LOG_WORK = 20  # a logarithm and a division, in multiply-adds


def products_pay(n_components: int, n_columns: int) -> bool:
    """In a smaller model, preparing them costs more than they save."""
    return n_components * n_columns >= 256 and n_columns >= 4


class Sums(NamedTuple):
    """What a kernel adds to."""

    counts: np.ndarray  # (B, K), and then any background's
    first: np.ndarray  # (B, K, D); with products, the sums of all the features
    second: np.ndarray  # (B, K or 1, D or D²)
    log_likelihood: np.ndarray  # (B,)
    tails: np.ndarray  # (B, 2, K or 0)


class Arrangement:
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
            arrays["means"], arrays["factors"] = (
                rewritten.origin[:, None],
                -2 * rewritten.coefficients,
            )
            if isinstance(rewritten, TiedProducts):
                arrays["whitening"] = rewritten.whitening
        elif isinstance(rewritten, NoisyGaussians):
            self.scheme = Scheme.NOISY_DENSE if self.dense else Scheme.NOISY_DIAGONAL
            arrays["factors"] = rewritten.covariances
            arrays["sharpness"] = rewritten.background and rewritten.background.sharpness
        else:
            self.scheme = Scheme.DENSE if self.dense else Scheme.DIAGONAL
            arrays["factors"] = components.form.transpose(components.factors)
            arrays["centres"] = components.means if request.centres is None else request.centres
        if isinstance(components, StudentComponents):
            arrays["dof"], arrays["powers"] = components.dof, components.powers
        if components.background:
            arrays["constants"] = np.column_stack(
                [arrays["constants"], components.background.score]
            )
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

    def no_sums(self, batch: int) -> tuple[Sums, interface.Sums]:
        """Zeros for so many members, and the same as a kernel takes them."""
        k, d = self.n_components, self.n_columns
        size = d * d if self.dense else 0 if self.n_features else d
        pooled = self.dense and self.request.pooled and self.request.observation != "noisy"
        shapes = {
            "counts": (batch, self.components.n_scores),
            "first": (batch, k, self.n_features or d),
            "second": (batch, 1 if pooled else k, size),
            "log_likelihood": (batch,),
            "tails": (batch, 2, k if isinstance(self.components, StudentComponents) else 0),
        }
        arrays = {name: np.zeros(shape) for name, shape in shapes.items()}
        given = {name: checked(arrays[name], "float64", shapes[name]) for name in shapes}
        return Sums(**arrays), interface.Sums(**given)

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

    def _model(self, arrays: dict[str, np.ndarray | None]) -> interface.Model:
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
        fields = {}
        for name, array in arrays.items():
            if array is not None:
                array = laid_out(array, dtype)
                array = array.reshape(*array.shape[:2], -1) if array.ndim == 4 else array
                fields[name] = checked(array, dtype, shapes[name], shared=name == "factors")
        return interface.Model(
            scheme=self.scheme, n_components=k, n_columns=d, n_scores=self.components.n_scores,
            n_features=self.n_features, farthest=FARTHEST[dtype_of(self.components.means)],
            **fields,
        )  # fmt: skip


def _rewritten(components: Components, request: Request) -> NoisyGaussians | Products | None:
    """The components in another form that this pass needs, or that makes it faster."""
    if request.observation == "noisy":
        return NoisyGaussians.of(components)
    if not (request.observation == "missing" or products_pay(*components.means.shape[1:])):
        return None
    # Diagonal components centre at less cost than products take in a wider dtype.
    widest = "float64" if components.form is DENSE else dtype_of(components.means)
    return as_products(components, request, widest)
