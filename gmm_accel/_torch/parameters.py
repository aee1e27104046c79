"""The unconstrained parameters of the torch layer, and the way between them and EM's."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .._arrays import records
from .._arrays.linalg import at_least, log_softmax
from .._arrays.place import HOST, Array, Place, namespace, widened
from .._em.floor import floor_from_variances
from .._fit.online import History
from .._model.components import Components
from .._model.covariance import LOW_RANK, CovarianceType, covariance_type_named
from .._model.families import family_of
from .._model.families.gaussian import GaussianComponents
from .._model.families.low_rank import LowRankParameters
from .._model.forms import DENSE, Form
from .._model.parameters import LOG_TWO_PI, Parameters, log_weights
from .diagonal_step import MOST_PAIRS, diagonal_step

_LEAST_LOGIT = -1e4  # stands for a weight of zero, and keeps weight decay finite


class FreeParameters(nn.Module):
    n_components: int
    n_features: int
    covariance_type: str

    @property
    def _kind(self) -> CovarianceType:
        return covariance_type_named(self.covariance_type)

    def _stored(self, convert: Callable[[Tensor], Array]) -> tuple[Array, Parameters]:
        """The log-weights, and the other parameters, as a batch of one of converted arrays."""
        kind, means = self._kind, convert(self.means)[None]
        factors = _from_free(kind.form, kind.expand(convert(self.factors)[None], self.n_features))
        stored = Parameters(weights=None, means=means, factors=factors)
        if kind is LOW_RANK:
            stored = LowRankParameters.extending(stored, loadings=convert(self.loadings)[None])
        return log_softmax(convert(self.logits)[None]), stored

    def _components(self) -> Components:
        kind, width = self._kind, self.n_features
        if kind is LOW_RANK:  # its algebra cancels in float32
            logs, stored = self._stored(widened)
            return family_of(kind, stored).components(stored, logs)
        logits, means, free = map(at_least_float32, (self.logits, self.means, self.factors))
        free = kind.expand(free[None], width)
        logs = kind.form.diagonal(free)  # so the log-determinant needs no logarithm
        constants = logits.log_softmax(0) + (logs.sum(-1) - width * LOG_TWO_PI / 2)
        factors = _from_free(kind.form, free)
        return GaussianComponents(means=means[None], factors=factors, constants=constants)

    @torch.no_grad()
    def _stepped_directly(self, rows: Any, step: Any) -> bool:
        """Make the update by `diagonal_step`, if that can."""
        if not (isinstance(rows, Tensor) and rows.ndim == 2 and rows.layout == torch.strided):
            return False
        is_small = 0 < len(rows) * self.n_components <= MOST_PAIRS and not rows.is_mps
        is_valid = step is None or (isinstance(step, float) and 0 < step <= 1)
        if not (is_small and is_valid and self.covariance_type in ("diag", "spherical")):
            return False
        online = HOST.put(self._online).view("float64").copy()
        if not (online[0] and online[1]):
            return False
        own = self.logits, self.means, self.factors.view(self.n_components, -1)
        wide = [part.double() for part in (*own, rows)]
        new = diagonal_step(wide[0], wide[1], wide[2], wide[3], online[0], online[1:], step)
        if new is None:
            return False
        online[0] += len(rows)
        for part, value in zip((*own, self._online), (*new, online.view("int64")), strict=True):
            part.copy_(torch.as_tensor(value))
        return True

    def _for_em(self, place: Place) -> Parameters:
        """All the parameters at a place, in its widest dtype."""
        logs, stored = self._stored(lambda part: place.put(part.detach(), place.wide))
        covariances = stored.form.covariances(stored.factors)
        stored = stored.replace(weights=place.xp.exp(logs), covariances=covariances)
        if not math.isfinite(sum(map(place.xp.sum, records.arrays(stored)))):
            raise ValueError("The layer's parameters must be finite, but hold NaN or infinity.")
        return stored

    def _history(self, parameters: Parameters) -> History:
        online = HOST.put(self._online).view("float64")
        seen, floor = float(online[0]), online[1:].copy()
        floor = floor if seen and floor[0] else floor_from_variances(parameters)
        is_unknown = not seen and (self.logits.any() or self.factors.any())  # trained or imported
        return History(None if is_unknown else seen, floor)

    @torch.no_grad()
    def _assign(self, parameters: Parameters, seen: float, floor: np.ndarray | None) -> None:
        online = np.zeros(1 + self.n_features)
        online[0], online[1:] = seen, 0.0 if floor is None else floor
        new = {
            "logits": at_least(log_weights(parameters.weights), _LEAST_LOGIT),
            "means": parameters.means,
            "factors": _to_free(self._kind, parameters.factors),
            "_online": online.view(np.int64)[None],
        }
        if isinstance(parameters, LowRankParameters):
            new["loadings"] = parameters.loadings
        for name, batch in new.items():
            getattr(self, name).copy_(torch.as_tensor(batch[0, ...]))


def at_least_float32(part: Tensor) -> Tensor:
    return part if part.element_size() >= 4 else part.float()


def _from_free(form: Form, free: Array) -> Array:
    """Precision factors from the layer's `factors`, both in the stored shape."""
    xp = namespace(free)
    if form is not DENSE:
        return xp.exp(free)
    return DENSE.from_diagonal(xp.exp(DENSE.diagonal(free))) + xp.triu(free, k=1)


def _to_free(kind: CovarianceType, factors: Array) -> Array:
    xp = namespace(factors)
    if kind.form is not DENSE:
        return xp.log(kind.squeeze(factors))
    logs = DENSE.from_diagonal(xp.log(DENSE.diagonal(factors)))
    return kind.squeeze(logs + xp.triu(factors, k=1))
