"""Exact EM for rows with measurement errors, on top of any engine.

One error for all rows only widens each component, so it costs a plain pass. Errors that differ
between rows travel in the blocks, to an engine that supports them.
"""

from dataclasses import dataclass, replace

from .._arrays import records
from .._arrays.linalg import transposed
from .._arrays.place import Array, Place, cast, dtype_of, namespace, widened
from .._core.block import Block
from .._core.conditioning import regress_on_noisy
from .._core.expectation import as_columns, differences
from .._core.forms import DENSE, DIAGONAL, Form, form_of
from .._core.parameters import Components
from .._core.statistics import Request, Statistics
from .base import Engine, Wanted

# Numbers in one temporary while denoising: within a CPU's cache, or enough to fill a GPU.
_AT_ONCE, _FEWEST_ROWS = {False: 2**18, True: 2**25}, 256


@dataclass(frozen=True)
class Deconvolving:
    engine: Engine
    form: Form  # of the errors
    common: Array = None  # (1, 1, D[, D]): the error of every row, if they have the same

    @property
    def name(self) -> str:
        return self.engine.name

    def supports(self, components: Components, request: Request) -> bool:
        return self.engine.supports(components, replace(request, noisy=self.common is None))

    def prepare(self, components: Components, request: Request, place: Place) -> "_Pass":
        return _Pass(self, components, request, place)


class _Pass:
    def __init__(
        self, errors: Deconvolving, components: Components, request: Request, place: Place
    ) -> None:
        self.errors, self.request, self.place = errors, request, place
        self.asked_form = components.form
        if errors.form is DENSE:  # correlated errors make diagonal components dense
            components = components.replace(factors=components.form.dense(components.factors))
        self.components = components
        if errors.common is None:
            self.inner = errors.engine.prepare(components, replace(request, noisy=True), place)
            return
        form, wide = components.form, components.map(widened)
        error = Place.of(wide.means).put(errors.common, dtype_of(wide.means))
        error = errors.form.dense(error) if form is DENSE else error
        self.regression = regress_on_noisy(wide.means, form.covariances(wide.factors), error)
        change = form.log_determinant(self.regression.factors) - form.log_determinant(wide.factors)
        seen = wide.replace(factors=self.regression.factors, constants=wide.constants + change)
        request = replace(request, precision=None)
        self.inner = errors.engine.prepare(seen.rounded(dtype_of(components.means)), request, place)

    def accumulate(self, block: Block) -> Statistics:
        sums = self.inner.accumulate(block)
        if self.errors.common is not None:
            sums = self.regression.lift(sums, self.request.shift_from(self.components.means))
        if self.asked_form is DIAGONAL:
            return sums.replace(second=sums.form.diagonal(sums.second))
        return sums

    def score(self, block: Block, wanted: Wanted) -> Array:
        if wanted != "expected" or self.errors.common is None:
            return self.inner.score(block, wanted)
        (batch, k, d), n_rows = self.components.means.shape, block.n_rows
        step = max(_FEWEST_ROWS, _AT_ONCE[self.place.is_gpu] // (batch * k * d))
        spans = (slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step))
        shares, dtype = self.inner.score(block, "responsibilities"), dtype_of(self.components.means)
        own = records.transfer((self.components.means, self.regression.gains), self.place, dtype)
        parts = [_denoised(block.rows[:, span, :], shares[:, span, :k], *own) for span in spans]
        return records.concatenate(parts, axis=1)


def _denoised(rows: Array, shares: Array, means: Array, gains: Array) -> Array:
    """Posterior means. What a background takes of a row stays where it was seen."""
    columns = as_columns(cast(rows, dtype_of(means)))
    offsets = differences(columns, means)  # (B, K, D, rows)
    moves = form_of(gains, means).apply(gains, offsets) - offsets
    return transposed(
        columns + namespace(rows).sum(transposed(shares)[:, :, None, :] * moves, axis=1)
    )
