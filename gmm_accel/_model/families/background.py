"""A uniform background (Banfield and Raftery, 1993), for rows that belong to no group.

It is one more component beside those of any other family, and gives every row the same score.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ..._arrays import records
from ..._arrays.linalg import at_least, positive, transposed
from ..._arrays.place import HOST, Array, Place, cast, dtype_of, namespace
from ..._arrays.records import Record
from ..block import UNKNOWN, Block
from ..components import Components
from ..forms import DENSE, form_of
from ..parameters import Parameters, log_weights
from ..sampling import Marginals, Standard
from ..statistics import Estimates
from .protocol import Family, Naming

_FIRST_WEIGHT = 0.05  # outliers are usually few
_EXTREME_WEIGHT = 1e-3  # EM is slow to move a weight that is this near to 0 or 1
_MOST_WEIGHT = 1 - 1e-6  # with all of it, no row would be left to estimate the components from
_ROUNDING = 1e-3  # of a log-density that was kept in float32
_NEARLY_ALL = 0.95  # a larger weight suggests that the log-density was given wrongly
_ADVICE = (
    "A number given as background is its log-density, which must lie under that of the rows that "
    "belong to groups."
)
_FIELDS = {f"background_{name}_": name for name in ("weight", "log_density", "bounds")}


class Uniform(Record):
    weight: Array  # (B,); with the other weights, it sums to one
    log_density: Array  # (B,)
    bounds: Array  # (B, 2, D): the corners of its box, which samples and marginals use

    @staticmethod
    def start(bounds: np.ndarray, log_density: float | None) -> "Uniform":
        """The start for each box. Unless a log-density is given, it integrates to one there."""
        own = -_log_sides(bounds).sum(axis=1)
        own = own if log_density is None else np.full(len(own), float(log_density))
        return Uniform(weight=np.full(len(own), _FIRST_WEIGHT), log_density=own, bounds=bounds)

    def on_box(self, bounds: Array) -> "Uniform":
        """With the same integral over another box."""
        xp = namespace(bounds)
        change = xp.sum(_log_sides(self.bounds), axis=1) - xp.sum(_log_sides(bounds), axis=1)
        return self.replace(log_density=self.log_density + change, bounds=bounds)

    def at(self, fractions: Array) -> Array:
        """The rows (B, N, D) that lie these fractions along the box's sides."""
        low, high = self.bounds[:, :1, :], self.bounds[:, 1:, :]
        return low + (high - low) * fractions


class _StandardWithUniform(Standard):
    """The last component is uniform from −1 to 1."""

    others: Standard

    def cdf(self, z: Array) -> Array:
        own = namespace(z).clip((z[:, -1:, ...] + 1) / 2, 0.0, 1.0)
        return records.concatenate([self.others.cdf(z[:, :-1, ...]), own], axis=1)

    def log_cdf(self, z: Array) -> Array:
        own = log_weights(namespace(z).clip((z[:, -1:, ...] + 1) / 2, max=1.0))
        return records.concatenate([self.others.log_cdf(z[:, :-1, ...]), own], axis=1)

    def log_density(self, z: Array) -> Array:
        own = log_weights(cast(abs(z[:, -1:, ...]) < 1, dtype_of(z)) / 2)
        return records.concatenate([self.others.log_density(z[:, :-1, ...]), own], axis=1)

    def quantile(self, levels: Array) -> Array:
        own = 2 * levels[:, -1:, ...] - 1
        return records.concatenate([self.others.quantile(levels[:, :-1, ...]), own], axis=1)


class UniformComponent(Record):
    score: Array  # (B,)
    bounds: Array  # (B, 2, D)

    @property
    def mean(self) -> Array:
        return (self.bounds[:, 0, :] + self.bounds[:, 1, :]) / 2

    def appended_to(self, scores: Array, block: Block) -> Array:
        """Scores (B, K + 1, rows), with its own as the last."""
        xp = namespace(scores)
        own = xp.astype(self.score[:, None, None], scores.dtype)
        if block.errors is not None:
            variances = form_of(block.errors, block.rows).diagonal(block.errors)
            own = own - self.widening(transposed(cast(variances, dtype_of(own))))[..., None, :]
        return xp.concat([scores, xp.broadcast_to(own, scores[..., :1, :].shape)], axis=-2)

    @property
    def sharpness(self) -> Array:
        """One over the error variance (B, D) at which a normal is as wide as each side."""
        return 2 * math.pi * namespace(self.bounds).exp(-2 * _log_sides(self.bounds))

    def widening(self, variances: Array) -> Array:
        """How much errors of these variances (..., D, rows) lower its score (B, rows).

        An error that is wider than a side of the box spreads the density over its own width. A
        value with a huge error then favours the background no more than any other component.
        """
        xp = namespace(variances)
        ratios = cast(self.sharpness, dtype_of(variances))[..., None] * variances
        return xp.sum(xp.log(at_least(ratios, 1.0)), axis=-2) / 2

    def marginal(self, observed: Array) -> "UniformComponent":
        hidden = _log_sides(self.bounds) * (1 - observed[:, 0, :])
        return self.replace(score=self.score + namespace(hidden).sum(hidden, axis=-1))


def _of_inner(name: str) -> Any:
    """A member of `Family` that a background does not change."""
    return property(lambda self: getattr(self.inner, name))


@dataclass(frozen=True)
class WithBackground:
    """A `Family` that adds a background to another."""

    inner: Family
    log_density: float | None = None  # by default, that of the uniform on the rows' box
    start: Uniform | None = None  # each data set's

    is_proper = False
    is_robust = True
    is_conditional = False
    extra_names = tuple(_FIELDS)

    kind = _of_inner("kind")
    form = _of_inner("form")
    density = _of_inner("density")
    spread_name = _of_inner("spread_name")
    has_whole_covariances = _of_inner("has_whole_covariances")
    starts_slowly = _of_inner("starts_slowly")
    waits = _of_inner("waits")
    is_ordered = _of_inner("is_ordered")
    unweighted = _of_inner("unweighted")
    for_distances = _of_inner("for_distances")
    request = _of_inner("request")
    squared_lengths = _of_inner("squared_lengths")
    split = _of_inner("split")
    merge = _of_inner("merge")
    inherits_covariances = _of_inner("inherits_covariances")
    null_split_gain = _of_inner("null_split_gain")
    standard = _of_inner("standard")
    along = _of_inner("along")
    covariances = _of_inner("covariances")
    draw = _of_inner("draw")
    summary_columns = _of_inner("summary_columns")
    fewest_rows = _of_inner("fewest_rows")
    matrix_size = _of_inner("matrix_size")

    @property
    def qualifiers(self) -> list[str]:
        return [*self.inner.qualifiers, "background"]

    def for_rows(self, bounds: Callable[[], np.ndarray], place: Place) -> Self:
        start = Uniform.start(bounds(), self.log_density)
        return replace(self, start=records.transfer(start, place))

    def select(self, members: np.ndarray) -> "WithBackground":
        return replace(self, start=records.for_members(self.start, members))

    def components(self, parameters: Any, log_priors: Array = None) -> Components:
        uniform = parameters.background
        score = log_weights(uniform.weight) + uniform.log_density
        own = UniformComponent(score=score, bounds=uniform.bounds)
        return self.inner.components(parameters, log_priors).replace(background=own)

    def resumed(self, parameters: Any) -> Parameters:
        """With the box and the density of `start`.

        If the density has changed, a weight near 0 or 1 is reset.
        """
        assert self.start
        old, uniform = parameters.background, self.start
        if old is not None:
            is_new = abs(old.log_density - uniform.log_density) > _ROUNDING
            is_extreme = old.weight * (1 - old.weight) < _EXTREME_WEIGHT
            weight = records.where(is_new & is_extreme, uniform.weight, old.weight)
            uniform = uniform.replace(weight=weight)
        return _beside(self.inner.resumed(parameters), uniform)

    def m_step(self, estimates: Estimates, previous: Any) -> Parameters:
        own = self.inner.m_step(estimates, previous)
        if previous is None:
            assert self.start
            return _beside(own, records.repeated(self.start, own.weights.shape[0]))
        if estimates.background is None:
            return _beside(own, previous.background)
        weight = namespace(own.means).clip(estimates.background, 0.0, _MOST_WEIGHT)
        return _beside(own, previous.background.replace(weight=weight))

    def as_estimates(self, parameters: Any) -> Estimates:
        weight, own = parameters.background.weight, self.inner.as_estimates(parameters)
        total = namespace(weight).sum(own.weights, axis=1, keepdims=True)
        return own.replace(weights=own.weights / total, background=weight)

    def to_free(self, parameters: Any) -> Parameters:
        uniform = parameters.background
        logit = namespace(uniform.weight).log(positive(uniform.weight) / (1 - uniform.weight))
        return self.inner.to_free(parameters).replace(background=uniform.replace(weight=logit))

    def from_free(self, free: Any, near: Any) -> Parameters:
        weight = 1 / (1 + namespace(free.means).exp(-free.background.weight))
        return _beside(self.inner.from_free(free, near), near.background.replace(weight=weight))

    def blend(self, old: Estimates, new: Estimates, step: Array) -> Estimates:
        weight = (1 - step) * old.background + step * new.background
        among_the_rest = (step * (1 - new.background) / (1 - weight))[:, None]
        return self.inner.blend(old, new, among_the_rest).replace(background=weight)

    def marginal(self, parameters: Any, columns: Array) -> Parameters:
        xp, uniform = namespace(parameters.means), parameters.background
        uniform = uniform.on_box(xp.take(uniform.bounds, columns, axis=2))
        return self.inner.marginal(parameters, columns).replace(background=uniform)

    def marginals(self, parameters: Any) -> Marginals:
        """A side of no length is as wide as the first component."""
        own, bounds = self.inner.marginals(parameters), parameters.background.bounds
        half = (bounds[:, 1:, :] - bounds[:, :1, :]) / 2
        half = namespace(half).where(half > 0, half, own.scales[:, :1, :])
        weights, centres = self.centres(parameters)
        scales = records.concatenate([own.scales, half], axis=1)
        standard = _StandardWithUniform(others=own.standard)
        return Marginals(weights=weights, centres=centres, scales=scales, standard=standard)

    def centres(self, parameters: Any) -> tuple[Array, Array]:
        uniform = parameters.background
        middle = namespace(uniform.bounds).mean(uniform.bounds, axis=1, keepdims=True)
        own = uniform.weight[:, None], middle
        return records.concatenate([self.inner.centres(parameters), own], axis=1)

    def within(self, parameters: Any) -> Array:
        uniform = parameters.background
        sides = uniform.bounds[:, 1, :] - uniform.bounds[:, 0, :]
        own = DENSE.from_diagonal(uniform.weight[:, None] * sides * sides / 12)
        return self.inner.within(parameters) + own

    def sample(
        self, parameters: Any, n_rows: int, rng: np.random.Generator, roots: Array = None
    ) -> tuple[Array, Array]:
        rows, labels = self.inner.sample(parameters, n_rows, rng, roots)
        uniform, place = parameters.background, Place.of(rows)
        own = place.put(rng.random(labels.shape) < HOST.put(uniform.weight)[:, None])
        anywhere = uniform.at(place.put(rng.random(rows.shape), dtype_of(rows)))
        return records.where(own, anywhere, rows), place.xp.where(own, UNKNOWN, labels)

    def improper_points(
        self, parameters: Any, count: int, rng: np.random.Generator
    ) -> list[tuple[Array, Array]]:
        uniform, place = parameters.background, Place.of(parameters.means)
        rows = uniform.at(place.put(rng.random((count, parameters.means.shape[-1])), place.wide))
        return [(rows, uniform.weight[:, None] * place.put(np.full(count, 1 / count), place.wide))]

    def within_bounds(self, parameters: Any, rows: Array) -> np.ndarray | bool:
        """To float32's accuracy. A side of no length excludes no row."""
        bounds, rows = HOST.put(parameters.background.bounds, "float64"), HOST.put(rows, "float64")
        low, high = bounds[:, :1], bounds[:, 1:]
        margin = np.finfo("float32").eps * abs(bounds).max(axis=1, keepdims=True)
        return np.all(((low - margin <= rows) & (rows <= high + margin)) | (low == high), axis=-1)

    def to_arrays(self, parameters: Any) -> dict[str, Array]:
        own = {name: getattr(parameters.background, field) for name, field in _FIELDS.items()}
        return self.inner.to_arrays(parameters) | own

    def extra_shapes(self, n_components: int, n_features: int) -> dict[str, tuple[int, ...]]:
        own = dict(zip(_FIELDS, [(), (), (2, n_features)], strict=True))
        return self.inner.extra_shapes(n_components, n_features) | own

    def from_arrays(self, parameters: Parameters, arrays: Mapping[str, Array]) -> Parameters:
        uniform = Uniform(**{field: arrays[name] for name, field in _FIELDS.items()})
        if not 0 <= (weight := float(uniform.weight[0])) < 1:
            raise ValueError(f"background_weight_ must lie in [0, 1); got {weight}.")
        return _beside(self.inner.from_arrays(parameters, arrays), uniform)

    def cautions(self, parameters: Any, named: Naming) -> list[str]:
        weight = HOST.put(parameters.background.weight).max()
        own = [f"The background takes {weight:.0%} of the rows. {_ADVICE}"]
        return (own if weight > _NEARLY_ALL else []) + self.inner.cautions(parameters, named)

    def cause_of_failure(self, parameters: Any) -> str | None:
        if parameters.background.weight[0] < _NEARLY_ALL:
            return self.inner.cause_of_failure(parameters)
        return f"The background takes every row. {_ADVICE}"

    def summary_rows(self, parameters: Any) -> dict[str, float]:
        own = {"background": float(parameters.background.weight[0])}
        return self.inner.summary_rows(parameters) | own

    def parameter_counts(self, n_components: int, n_features: int) -> dict[str, int]:
        """Its weight and its volume count as one each, as in mclust."""
        counts = self.inner.parameter_counts(n_components, n_features)
        return counts | {"weights": counts["weights"] + 1, "volume": 1}

    def n_parameters(self, n_components: int, n_features: int) -> int:
        return sum(self.parameter_counts(n_components, n_features).values())


def _beside(own: Parameters, uniform: Uniform) -> Parameters:
    """The parameters with a background. Their weights, which sum to one, make room for its own."""
    return own.replace(background=uniform).with_weights(own.weights)


def _log_sides(bounds: Array) -> Array:
    """The logs (B, D) of a box's sides. A side of no length counts as one."""
    xp, sides = namespace(bounds), bounds[:, 1, :] - bounds[:, 0, :]
    return xp.log(xp.where(sides > 0, sides, 1.0))
