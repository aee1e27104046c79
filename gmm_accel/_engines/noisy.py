"""Exact EM for rows with measurement errors, on top of any engine.

One error for all rows only widens each component, so it costs a plain pass. Errors that differ
between rows travel in the blocks, to an engine that supports them.
"""

from dataclasses import dataclass, replace

from .._arrays import records
from .._arrays.place import Array, Place, dtype_of, widened
from .._core.block import Block
from .._core.conditioning import regress_on_noisy
from .._core.forms import DENSE, DIAGONAL, Form
from .._core.parameters import Components
from .._core.statistics import Request, Statistics
from .base import Engine, Wanted
from .portable import Portable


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
        common = records.transfer(self.errors.common, self.place)
        errors = self.place.xp.broadcast_to(common, (*block.rows.shape[:2], *common.shape[2:]))
        each = Portable().prepare(self.components, Request(noisy=True), self.place)
        return each.score(block.replace(errors=errors), wanted)
