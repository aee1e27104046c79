"""Scores and moments as matrix products, with features of the rows around one shared origin.

That is many times faster than centring on each mean, but cancels when a mean lies many of its
standard deviations from the origin. `precision_for` therefore picks a dtype that can bear it.

    model                   features of z = x − origin
    diagonal                z and z²
    diagonal, with gaps     z, z² and 1, each zero where x is missing
    one dense covariance    y = Pᵀz; the score also loses ½ |y|²
    low rank                z and z²; the score also gains ½ |Vᵀz − shifts|²
"""

from functools import cached_property

import numpy as np

from .._arrays.linalg import at_least, matmul, transposed
from .._arrays.place import Array, cast, detached, dtype_of, namespace, widened
from .._arrays.records import Record
from .expectation import FARTHEST
from .forms import DENSE, DIAGONAL
from .parameters import LOG_TWO_PI, Components, Parameters
from .statistics import SAFE_SHIFT, Precision, Request, Statistics

_SLACK = 4  # a variance that only drifts over the limit is not worth a second pass


class Products(Record):
    """A row scores ``constants + coefficients · features``."""

    origin: Array  # (B, D)
    coefficients: Array  # (B, K, features)
    constants: Array  # (B, K)
    background: Array = None  # (B,)
    whitening: Array = None  # (B, D, D): Pᵀ
    projections: Array = None  # (B, K · rank, D): Vᵀ
    shifts: Array = None  # (B, K, rank)

    @property
    def has_gaps(self) -> bool:
        return self.coefficients.shape[-1] == 3 * self.origin.shape[-1]

    @cached_property
    def _colouring(self) -> Array:
        return DENSE.invert(transposed(widened(self.whitening)))

    def features(self, columns: Array) -> Array:
        """The features (B, features, rows) of columns (G, D, rows)."""
        xp, offsets = namespace(columns), columns - self.origin[..., None]
        bound = 100 * FARTHEST[dtype_of(columns)] ** 0.5
        # Past the bound the square overflows, and the linear term must not too.
        offsets = xp.where(xp.abs(offsets) > bound, bound, offsets)
        if self.whitening is not None:
            return matmul(self.whitening, offsets)
        if not self.has_gaps:
            return xp.concat([offsets, offsets * offsets], axis=-2)
        seen = ~xp.isnan(offsets)
        offsets = xp.where(seen, offsets, 0.0)
        return xp.concat([offsets, offsets * offsets, xp.astype(seen, offsets.dtype)], axis=-2)

    def projected(self, features: Array) -> Array:
        """Each row's projections (B, K, rank, rows), or None."""
        if self.projections is None:
            return None
        flat = matmul(self.projections, features[..., : self.origin.shape[-1], :])
        shape = (*flat.shape[:-2], *self.shifts.shape[1:], flat.shape[-1])
        return namespace(flat).reshape(flat, shape) - self.shifts[..., None]

    def scores(self, features: Array, projected: Array = None) -> Array:
        xp, terms = namespace(features), matmul(self.coefficients, features)
        farthest = FARTHEST[dtype_of(features)]
        if self.whitening is not None:
            terms = terms - 0.5 * xp.sum(features * features, axis=-2, keepdims=True)
        if projected is not None:
            terms = terms - at_least(-0.5 * xp.sum(projected * projected, axis=-2), -farthest)
        return self.constants[..., None] + at_least(terms, -farthest)

    def statistics(self, sums: Statistics, components: Components, request: Request) -> Statistics:
        """Statistics around the centres, from the sums of the features, which `first` holds."""
        centres = components.means if request.centres is None else request.centres
        shift, width = widened(centres) - widened(self.origin)[:, None, :], centres.shape[-1]
        if self.whitening is not None:
            white = sums.moved(shift @ transposed(widened(self.whitening)))
            colouring = self._colouring
            second = transposed(colouring) @ white.second[:, 0, ...] @ colouring
            return white.replace(first=white.first @ colouring, second=second[:, None, ...])
        first, second = sums.first[..., :width], sums.first[..., width : 2 * width]
        if self.has_gaps:  # a missing value is expected at its mean, give or take its variance
            unseen = sums.counts[..., None] - sums.first[..., 2 * width :]
            expected = widened(components.means) - widened(self.origin)[:, None, :]
            first = first + unseen * expected
            second = second + unseen * (expected * expected + widened(components.factors) ** -2)
        return sums.replace(first=first, second=second).moved(shift)


def has_products(components: Components, request: Request) -> bool:
    """Whether this pass could be products, if its means lie near enough to each other."""
    if components.dof is not None:
        return False
    if components.form is DIAGONAL:
        return request.centres is None or components.projections is not None
    return request.pooled and components.factors.shape[1] < components.means.shape[1]


def reach(components: Components) -> Array:
    """How far a mean lies from the origin at most, in squared deviations of one column."""
    xp, offsets = namespace(components.means), _offsets(components)
    if components.form is DENSE:
        return xp.max(detached(offsets @ widened(components.factors[:, 0, ...])) ** 2)
    distances = offsets * offsets * widened(components.factors) ** 2
    if components.projections is not None:  # rows range along the loadings too
        scaled = components.projections / components.factors[..., None]
        left = 1 - xp.sum(scaled * scaled, axis=-2, keepdims=True)
        ranges = xp.sum(scaled * scaled / at_least(left, 1e-30), axis=-1)
        distances = distances + ranges
    return xp.max(detached(distances))


def precision_for(
    farthest: float, components: Components, request: Request, widest: str
) -> Precision:
    """The narrowest dtype in which products keep the accuracy of the components' own.

    In a hard pass, or one with centres of its own, the rows may lie much closer together than the
    factors say. Then only a wider dtype will do.
    """
    dtype = dtype_of(components.means)
    wary = (request.hard and not request.rough) or request.centres is not None
    candidates: list = [dtype, widest]
    for candidate in candidates:
        gain = float(np.finfo(dtype).eps / np.finfo(candidate).eps)
        if farthest <= SAFE_SHIFT[dtype] * gain and (gain > 1 or not wary):
            return candidate
    return "centred" if components.projections is None else candidates[-1]


def as_products(components: Components, request: Request, widest: str) -> Products | None:
    """The components as products, in a dtype up to `widest`, or None if they must be centred."""
    if not has_products(components, request):
        return None
    precision = request.precision or precision_for(
        float(reach(components)), components, request, widest
    )
    if precision == "centred":
        return None
    xp, offsets, extra = namespace(components.means), _offsets(components), {}
    factors, constants = widened(components.factors), widened(components.constants)
    if components.form is DENSE:
        extra["whitening"] = transposed(factors[:, 0, ...])
        coefficients = offsets @ factors[:, 0, ...]
        constants = constants - 0.5 * xp.sum(coefficients * coefficients, axis=-1)
    else:
        precisions = xp.broadcast_to(factors**2, offsets.shape)
        parts, distances = [offsets * precisions, -0.5 * precisions], offsets * offsets * precisions
        if request.gaps:  # each column brings its own part of the constant
            normalisers = xp.log(factors) - LOG_TWO_PI / 2
            parts.append(normalisers - 0.5 * distances)
            constants = constants - xp.sum(normalisers, axis=-1)
        else:
            constants = constants - 0.5 * xp.sum(distances, axis=-1)
        coefficients = xp.concat(parts, axis=-1)
    if components.projections is not None:
        rows = transposed(components.projections)
        extra["projections"] = xp.reshape(rows, (rows.shape[0], -1, rows.shape[-1]))
        extra["shifts"] = (rows @ offsets[..., None])[..., 0]
    products = Products(
        origin=_origin(components.means), coefficients=coefficients, constants=constants,
        background=components.background, **extra,
    )  # fmt: skip
    return products.map(lambda field: cast(field, precision))


def shrunk(components: Components, updated: Parameters) -> Array:
    """Members (B,) that were safe as products, but whose new variances are too small for that."""
    xp, limit = namespace(updated.means), SAFE_SHIFT[dtype_of(components.means)]
    offsets = updated.means - widened(_origin(components.means))[:, None, :]
    if components.form is DENSE:
        before = (_offsets(components) @ widened(components.factors[:, 0, ...])) ** 2 <= limit
        after = ~((offsets @ updated.factors[:, 0, ...]) ** 2 <= _SLACK * limit)
    else:
        before = (_offsets(components) * components.factors) ** 2 <= limit
        after = offsets**2 > _SLACK * limit * updated.covariances
    return xp.all(before, axis=(1, 2)) & xp.any(after, axis=(1, 2))


def _offsets(components: Components) -> Array:
    return widened(components.means) - widened(_origin(components.means))[:, None, :]


def _origin(means: Array) -> Array:
    """The middle of the means' range, which in a constant column is exactly that constant."""
    xp = namespace(means)
    return detached(xp.min(means, axis=1) + xp.max(means, axis=1)) / 2
