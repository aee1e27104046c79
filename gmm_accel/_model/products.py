"""Gaussian scores and moments as matrix products, with features of the rows around one origin.

Expanding the quadratic form is many times faster than subtracting each mean from each row. But it
cancels when a mean lies many of its standard deviations from the origin. That distance, squared, is
called the separation here, and decides which dtype is accurate enough.
"""

from typing import Any, Self

import numpy as np

from .._arrays.linalg import at_least, matmul, transposed
from .._arrays.place import Array, cast, detached, dtype_of, namespace, widened
from .block import Block
from .components import FARTHEST, Components, Evaluator
from .forms import DENSE
from .parameters import LOG_TWO_PI, Parameters
from .statistics import SAFE_SHIFT, Precision, Request, Statistics

SLACK = 4  # a pass is repeated only if the separation exceeds its limit by this factor
# The square of this overflows, but its linear term does not, so their sum is never NaN.
LARGEST_OFFSET = {dtype: 100 * farthest**0.5 for dtype, farthest in FARTHEST.items()}


class Products(Evaluator):
    """A row scores ``constants + coefficients · features``, with features of z = row − origin."""

    origin: Array  # (B, D)
    coefficients: Array  # (B, K, features)

    @classmethod
    def of(cls, components: Any) -> Self:
        """The components as products, in the widest dtype."""
        raise NotImplementedError

    @classmethod
    def separations(cls, components: Any) -> Array:
        """How far each mean lies from the origin (B, K, D), in squared standard deviations."""
        raise NotImplementedError

    @classmethod
    def too_separated(cls, offsets: Array, parameters: Parameters, limit: float) -> Array:
        """Where (B, K, D) means at these offsets from the origin have a separation over `limit`."""
        raise NotImplementedError

    @classmethod
    def separation(cls, components: Components) -> Array:
        return namespace(components.means).max(detached(cls.separations(components)))

    @classmethod
    def precision(
        cls, separation: float, components: Components, request: Request, widest: str
    ) -> Precision:
        """The narrowest dtype in which products keep the accuracy of the components' own.

        In a hard pass, or one with given centres, the rows may lie much closer together than the
        covariances imply. Such a pass needs a wider dtype than the components' own.
        """
        dtype = dtype_of(components.means)
        must_widen = (request.hard and not request.means_only) or request.centres is not None
        candidates: list = [dtype, widest]
        for candidate in candidates:
            gain = float(np.finfo(dtype).eps / np.finfo(candidate).eps)
            if separation <= SAFE_SHIFT[dtype] * gain and (gain > 1 or not must_widen):
                return candidate
        return "centred"

    @classmethod
    def cancelled(cls, components: Components, updated: Parameters, separation: Array) -> Array:
        """Members (B,) whose new variances are too small for the products that estimated them.

        Those whose `separation` (B,) was over the limit already had a more accurate pass.
        """
        xp, limit = namespace(updated.means), SAFE_SHIFT[dtype_of(components.means)]
        offsets = updated.means - widened(origin_of(components))[:, None, :]
        is_over = xp.any(cls.too_separated(offsets, updated, SLACK * limit), axis=(1, 2))
        return is_over & (separation <= limit)

    @property
    def numbers_per_row(self) -> int:
        return max(self.coefficients.shape[1:])

    def features(self, offsets: Array) -> Array:
        """The features (B, features, rows), from z (B, D, rows)."""
        raise NotImplementedError

    def terms(self, features: Array) -> tuple[Array, Any]:
        """The scores without their constants, and what `sums` needs."""
        return matmul(self.coefficients, features), features

    def evaluate(self, block: Block) -> tuple[Array, Any]:
        xp, offsets = namespace(block.rows), block.rows - self.origin[..., None]
        farthest, bound = FARTHEST[dtype_of(offsets)], LARGEST_OFFSET[dtype_of(offsets)]
        terms, evaluated = self.terms(self.features(xp.where(abs(offsets) > bound, bound, offsets)))
        return self.constants[..., None] + at_least(terms, -farthest), evaluated

    def sums(
        self, block: Block, evaluated: Any, responsibilities: Array, request: Request
    ) -> Statistics:
        """Until they are `finished`, `first` holds the sums of all the features."""
        counts = namespace(responsibilities).sum(responsibilities, axis=-1)
        first = matmul(responsibilities, transposed(evaluated))
        return Statistics(counts=counts, first=first, second=None)

    def shift(self, components: Components, request: Request) -> Array:
        """From the origin to the centres that the statistics are wanted around."""
        centres = components.means if request.centres is None else request.centres
        return widened(centres) - widened(self.origin)[:, None, :]


class DiagonalProducts(Products):
    """The features are z and z²."""

    @classmethod
    def of(cls, components: Any) -> Self:
        xp, offsets = namespace(components.means), offsets_of(components)
        precisions = xp.broadcast_to(widened(components.factors) ** 2, offsets.shape)
        distances = xp.sum(offsets * offsets * precisions, axis=-1)
        return cls(
            origin=origin_of(components),
            coefficients=xp.concat([offsets * precisions, -0.5 * precisions], axis=-1),
            constants=widened(components.constants) - 0.5 * distances,
            background=components.background,
        )

    @classmethod
    def separations(cls, components: Any) -> Array:
        return (offsets_of(components) * widened(components.factors)) ** 2

    @classmethod
    def too_separated(cls, offsets: Array, parameters: Parameters, limit: float) -> Array:
        return offsets**2 > limit * parameters.covariances

    def features(self, offsets: Array) -> Array:
        return namespace(offsets).concat([offsets, offsets * offsets], axis=-2)

    def finished(self, sums: Statistics, components: Components, request: Request) -> Statistics:
        width = self.origin.shape[-1]
        sums = sums.replace(first=sums.first[..., :width], second=sums.first[..., width:])
        return sums.moved(self.shift(components, request))


class MaskedProducts(DiagonalProducts):
    """For rows with missing values. The features are z, z² and 1, each zero where one is missing.

    The third feature carries each column's part of the constant, which a missing value then omits.
    """

    @classmethod
    def of(cls, components: Any) -> Self:
        xp, plain = namespace(components.means), super().of(components)
        by_column = xp.log(widened(components.factors)) - LOG_TWO_PI / 2
        constants = widened(components.constants) - xp.sum(by_column, axis=-1)
        parts = [plain.coefficients, by_column - 0.5 * cls.separations(components)]
        return plain.replace(coefficients=xp.concat(parts, axis=-1), constants=constants)

    def features(self, offsets: Array) -> Array:
        xp = namespace(offsets)
        observed = ~xp.isnan(offsets)
        offsets = xp.where(observed, offsets, 0.0)
        return xp.concat([offsets, offsets * offsets, xp.astype(observed, offsets.dtype)], axis=-2)

    def finished(self, sums: Statistics, components: Components, request: Request) -> Statistics:
        """A missing value is expected at its component's mean, with that component's variance."""
        width, expected = self.origin.shape[-1], offsets_of(components)
        missing = sums.counts[..., None] - sums.first[..., 2 * width :]
        squares = expected * expected + widened(components.factors) ** -2
        first = sums.first[..., :width] + missing * expected
        second = sums.first[..., width : 2 * width] + missing * squares
        return sums.replace(first=first, second=second).moved(self.shift(components, request))


class TiedProducts(Products):
    """For one dense covariance. The features are y = Pᵀz, and the score also loses ½ |y|²."""

    whitening: Array  # (B, D, D): Pᵀ

    @classmethod
    def of(cls, components: Any) -> Self:
        factors = widened(components.factors)[:, 0, ...]
        white = offsets_of(components) @ factors
        return cls(
            origin=origin_of(components),
            coefficients=white,
            constants=widened(components.constants) - 0.5 * namespace(white).sum(white**2, axis=-1),
            background=components.background,
            whitening=transposed(factors),
        )

    @classmethod
    def separations(cls, components: Any) -> Array:
        return (offsets_of(components) @ widened(components.factors[:, 0, ...])) ** 2

    @classmethod
    def too_separated(cls, offsets: Array, parameters: Parameters, limit: float) -> Array:
        return ~((offsets @ parameters.factors[:, 0, ...]) ** 2 <= limit)

    def features(self, offsets: Array) -> Array:
        return matmul(self.whitening, offsets)

    def terms(self, features: Array) -> tuple[Array, Any]:
        squares = namespace(features).sum(features * features, axis=-2, keepdims=True)
        return matmul(self.coefficients, features) - 0.5 * squares, features

    def sums(
        self, block: Block, evaluated: Any, responsibilities: Array, request: Request
    ) -> Statistics:
        weighted = evaluated * namespace(evaluated).sum(responsibilities, axis=-2, keepdims=True)
        second = matmul(weighted, transposed(evaluated))[..., None, :, :]
        return super().sums(block, evaluated, responsibilities, request).replace(second=second)

    def finished(self, sums: Statistics, components: Components, request: Request) -> Statistics:
        factors = transposed(widened(self.whitening))
        white = sums.moved(self.shift(components, request) @ factors)
        colouring = DENSE.invert(factors)
        second = transposed(colouring) @ white.second[:, 0, ...] @ colouring
        return white.replace(first=white.first @ colouring, second=second[:, None, ...])


def as_products(components: Components, request: Request, widest: str) -> Products | None:
    """The components as products, in a dtype up to `widest`, or None if they must be centred."""
    if (dtype := dtype_of_products(components, request, widest)) is None:
        return None
    return components.products(request).of(components).map(lambda field: cast(field, dtype))


def dtype_of_products(components: Components, request: Request, widest: str) -> str | None:
    if (products := components.products(request)) is None:
        return None
    precision = request.precision or products.precision(
        float(products.separation(components)), components, request, widest
    )
    return None if precision == "centred" else precision


def origin_of(components: Components) -> Array:
    """The middle of the means' range, which in a constant column is exactly that constant."""
    xp, means = namespace(components.means), components.means
    return detached(xp.min(means, axis=1) + xp.max(means, axis=1)) / 2


def offsets_of(components: Components) -> Array:
    """The means minus the origin."""
    return widened(components.means) - widened(origin_of(components))[:, None, :]
