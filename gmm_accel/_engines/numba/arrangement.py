"""Components as the kernels take them, and the kernels' sums as statistics."""

from typing import NamedTuple

import numpy as np

from ..._arrays import records
from ..._arrays.place import HOST, dtype_of
from ..._core.forms import DENSE
from ..._core.parameters import Components
from ..._core.products import as_products
from ..._core.statistics import Request, Statistics, Tails
from .kernels import DIAGONALS, POWERS, TRIANGLES, WHITENED, Model
from .tiles import padded_width
from .vectors import DEPTH

_FEWEST_FOR_PRODUCTS = 256  # numbers in the means; for fewer, preparing costs more than it saves


class Sums(NamedTuple):
    """What the kernel adds to. Counts and likelihoods are kept in DEPTH parts."""

    counts: np.ndarray
    first: np.ndarray  # with products, the sums of all the features
    second: np.ndarray
    log_likelihood: np.ndarray
    tails: np.ndarray


class Arrangement:
    def __init__(self, components: Components, request: Request) -> None:
        self.components = components = records.transfer(components, HOST)
        self.request = request
        means, factors, constants = components.means, components.factors, components.constants
        # Diagonal components centre at less cost than products take in a wider dtype.
        widest = "float64" if components.form is DENSE else dtype_of(means)
        worthwhile = request.gaps or means[0].size >= _FEWEST_FOR_PRODUCTS
        self.products = products = as_products(components, request, widest) if worthwhile else None
        whitening, background = None, components.background
        if products:
            means, constants = products.origin[:, None], products.constants
            whitening, factors = products.whitening, padded(-2 * products.coefficients, 1)[:, None]
            self.scheme = POWERS if whitening is None else WHITENED
        elif components.form is DENSE:
            self.scheme, factors = TRIANGLES, factors.mT
        else:
            self.scheme, factors = DIAGONALS, np.broadcast_to(factors, means.shape)[:, None]
        if background is not None:
            constants = np.concatenate([constants, background[:, None]], axis=1)
        self.dtype, nothing = dtype_of(means), np.empty((len(means), 0, 0), means.dtype)
        whitening = nothing if whitening is None else whitening
        dof = nothing.reshape(len(means), 0) if components.dof is None else components.dof
        parts = padded(means, 2), factors, whitening, constants, dof
        self.model = Model(*[np.require(part, None, ["C", "W"]) for part in parts])
        if products:
            self.centres = np.empty((*components.constants.shape, 0), means.dtype)
        elif request.centres is None:
            self.centres = self.model.means
        else:
            self.centres = padded(HOST.put(request.centres), 2)

    def model_of(self, members: slice) -> Model:
        return Model(*[part[members] for part in self.model])

    def no_sums(self, batch: int) -> Sums:
        (_, k, d), (_, n_scores) = self.components.means.shape, self.model.constants.shape
        d = padded_width(d)
        first, second = (k, d), (1, k, d)
        if self.products:
            first = padded_width(k), padded_width(self.model.factors.shape[-1])
            second = (int(self.scheme == WHITENED), d, d)
        elif self.scheme == TRIANGLES:
            second = (1 if self.request.pooled else k, d, d)
        shapes = (n_scores, DEPTH), first, second, (DEPTH,), (2 * self.model.dof.shape[1], DEPTH)
        return Sums(*[np.zeros((batch, *shape)) for shape in shapes])

    def statistics(self, sums: Sums, symmetric: bool = False) -> Statistics:
        """The sums without their padding, with both triangles, and around the centres."""
        (_, k, d), counts = self.components.means.shape, sums.counts.sum(axis=-1)
        tails = sums.tails.sum(axis=-1)
        if self.scheme == DIAGONALS:
            second = sums.second[:, 0, :, :d]
        else:
            second = sums.second[..., :d, :d] if symmetric else mirrored(sums.second, d)
        total = Statistics(
            counts=counts[:, :k],
            first=sums.first[:, :k, : self.model.factors.shape[-1]],
            second=second,
            log_likelihood=sums.log_likelihood.sum(axis=-1),
            background=counts[:, k] if counts.shape[1] > k else None,
            tails=Tails(counts=tails[:, :k], logs=tails[:, k:]) if tails.size else None,
        )
        if self.products:
            return self.products.statistics(total, self.components, self.request)
        return total


def mirrored(lower: np.ndarray, width: int) -> np.ndarray:
    """Symmetric matrices of this width, from padded lower triangles."""
    lower = lower[..., :width, :width]
    return np.where(np.tri(width, dtype=bool), lower, lower.mT) if lower.size else lower


def padded(array: np.ndarray, axis: int) -> np.ndarray:
    _, height, width = shape = list(array.shape)
    shape[axis] = padded_width(shape[axis])
    result = np.zeros(shape, array.dtype)
    result[:, :height, :width] = array
    return result
