"""Rows with normal measurement errors: extreme deconvolution (Bovy, Hogg and Roweis, 2011).

With an error of covariance S, a row has the covariance T = Σ + S. If all have the same S, that only
widens each component, and costs a plain pass. Otherwise each row needs its own T⁻¹.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

from ..._arrays import records
from ..._arrays.linalg import identity, transposed
from ..._arrays.place import Array, Place, cast, dtype_of, namespace, widened
from ..block import Block
from ..components import (
    Components,
    Engine,
    Evaluator,
    Pass,
    Wanted,
    as_columns,
    differences,
    scores_from,
)
from ..conditioning import LinearRegression, regress_on_noisy
from ..families.gaussian import GaussianComponents
from ..forms import DENSE, DIAGONAL, Form, form_of
from ..statistics import Request, Statistics
from . import Observation, posterior_means, total_as_requested


@dataclass(frozen=True)
class Noisy(Observation):
    form: Form  # of the errors
    common: Array = None  # (B or 1, 1, D[, D]): every row's error, unless the blocks hold them

    def prepare(
        self, engine: Engine, components: Components, request: Request, place: Place
    ) -> Pass:
        if type(components) is not GaussianComponents:
            raise ValueError(f"error_covariance does not work with {components.description}.")
        return _Pass(self, engine, components, request, place)

    def for_engine(self, request: Request) -> Request:
        if self.common is None:
            return replace(request, observation="noisy")
        return replace(request, precision=None)  # the widened components may need another precision

    def of_columns(self, observed: Array) -> Self:
        if self.common is None:
            return self
        common = Place.of(observed).put(self.common, dtype_of(observed))
        return replace(self, common=common * self.form.outer(observed, observed))

    def true_offsets(self, components: Components, place: Place) -> Callable[[Block], Array]:
        (seen, regression), dtype = self.as_seen(components), dtype_of(components.means)
        if regression:
            placed = records.transfer(regression, place, dtype)
            exact = super().true_offsets(seen, place)
            return lambda block: placed.offsets(exact(block))
        return records.transfer(NoisyGaussians.of(seen), place, dtype).true_offsets

    def as_seen(self, components: Components) -> tuple[Components, LinearRegression | None]:
        """The components for the engine, and with a common error, the regression that undoes it."""
        if self.form is DENSE:  # correlated errors make diagonal components dense
            components = components.replace(factors=components.form.dense(components.factors))
        if self.common is None:
            return components, None
        wide = components.map(widened)
        error = Place.of(wide.means).put(self.common, dtype_of(wide.means))
        error = self.form.dense(error) if components.form is DENSE else error
        seen, regression = regress_on_noisy(wide, error)
        if uniform := seen.background:
            widening = uniform.widening(transposed(components.form.diagonal(error)))[:, 0]
            seen = seen.replace(background=uniform.replace(score=uniform.score - widening))
        return seen.rounded(dtype_of(components.means)), regression


class _Pass:
    def __init__(
        self, noisy: Noisy, engine: Engine, components: Components, request: Request, place: Place
    ) -> None:
        self.noisy, self.components, self.request, self.place = noisy, components, request, place
        seen, self.regression = noisy.as_seen(components)
        self.inner = engine.prepare(seen, noisy.for_engine(request), place)

    def accumulate(self, block: Block) -> Statistics:
        sums = self.inner.accumulate(block)
        if self.regression:
            sums = self.regression.lift(sums, self.request.shift_from(self.components.means))
        if self.components.form is DIAGONAL:
            return sums.replace(second=sums.form.diagonal(sums.second))
        return sums

    def score(self, block: Block, wanted: Wanted) -> Array:
        if wanted != "expected":
            return self.inner.score(block, wanted)
        responsibilities = self.inner.score(block, "responsibilities")
        offsets = self.noisy.true_offsets(self.components, self.place)
        return posterior_means(block, responsibilities, self.components.means, offsets)


class NoisyGaussians(Evaluator):
    """The E step for rows that each have their own error.

    With a = T⁻¹(x − mean), the true row is expected at mean + Σ a, with covariance Σ − Σ T⁻¹ Σ. So
    a pass needs only the sums of a and of a aᵀ − T⁻¹. The constants lack the determinant of T.
    """

    means: Array  # (B, K, D)
    covariances: Array  # (B, K or 1, D[, D])

    @staticmethod
    def of(components: Components) -> "NoisyGaussians":
        form, wide = components.form, components.map(widened)
        return NoisyGaussians(
            means=wide.means,
            covariances=form.covariances(wide.factors),
            constants=wide.constants - form.log_determinant(wide.factors),
            background=wide.background,
        )

    @property
    def form(self) -> Form:
        return form_of(self.covariances, self.means)

    @property
    def numbers_per_row(self) -> int:
        return self.means.shape[1] * self.means.shape[2] ** self.form.axes

    @property
    def fewest_rows_at_once(self) -> int:
        return 16  # each row has a matrix for each component, so more rows may not fit

    def evaluate(self, block: Block) -> tuple[Array, Any]:
        xp, offsets = namespace(block.rows), differences(block.rows, self.means)
        totals = self.covariances[..., None] + self._errors(block)
        if self.form is DENSE:
            inverses, log_determinants = inverted(totals)
            a = xp.sum(inverses * offsets[..., None, :, :], axis=-2)
        else:
            inverses, log_determinants = 1 / totals, xp.sum(xp.log(totals), axis=-2)
            a = inverses * offsets
        distances = xp.sum(a * offsets, axis=-2) + log_determinants
        return scores_from(distances, self.constants), (a, inverses)

    def sums(
        self, block: Block, evaluated: Any, responsibilities: Array, request: Request
    ) -> Statistics:
        xp, (a, inverses) = namespace(responsibilities), evaluated
        first, second = self.form.scatter(a, responsibilities)
        weighted = inverses * responsibilities[(..., *[None] * self.form.axes, slice(None))]
        counts = xp.sum(responsibilities, axis=-1)
        return Statistics(counts=counts, first=first, second=second - xp.sum(weighted, axis=-1))

    def finished(self, sums: Statistics, components: Components, request: Request) -> Statistics:
        form, covariances = self.form, self.covariances
        second = form.multiply(form.multiply(covariances, sums.second), covariances)
        first = form.apply(covariances, sums.first[..., None])[..., 0]
        true = sums.replace(first=first, second=second + form.broadcast(sums.counts) * covariances)
        return total_as_requested(true, self.means, request)

    def true_offsets(self, block: Block) -> Array:
        columns = as_columns(cast(block.rows, dtype_of(self.means)))
        _, (a, _) = self.evaluate(block.replace(rows=columns))
        return self.form.apply(self.covariances, a)

    def _errors(self, block: Block) -> Array:
        """The rows' errors (G, 1, D[, D], rows), in the form of the covariances."""
        xp, errors = namespace(block.rows), cast(block.errors, dtype_of(block.rows))
        *leading, width, n_rows = block.rows.shape
        if self.form is DENSE and errors.ndim == block.rows.ndim:
            errors = DENSE.from_diagonal(errors)
        columns = as_columns(xp.reshape(errors, (*leading, n_rows, -1)))
        return xp.reshape(columns, (*leading, 1, *[width] * self.form.axes, n_rows))


def inverted(matrices: Array) -> tuple[Array, Array]:
    """Inverses and log-determinants of (..., D, D, rows), by sweeping one column at a time.

    Libraries would take these small matrices one by one; this takes all rows in each operation.
    """
    xp, width = namespace(matrices), matrices.shape[-2]
    variances = xp.stack([matrices[..., j, j, :] for j in range(width)], axis=-2)
    scales = 1 / xp.sqrt(variances)
    scales = scales[..., :, None, :] * scales[..., None, :, :]
    # With a unit diagonal no pivot exceeds one, and the update below cannot cancel.
    swept, units = matrices * scales, identity(matrices[..., 0])[..., None]
    log_determinants = xp.sum(xp.log(variances), axis=-2)
    for j in range(width):
        pivot, column = swept[..., j : j + 1, j, :], swept[..., j, :] - units[j, ...]
        swept = swept - column[..., :, None, :] * (column / pivot)[..., None, :, :]
        log_determinants = log_determinants + xp.log(pivot[..., 0, :])
    return (2 * units - swept) * scales, log_determinants
