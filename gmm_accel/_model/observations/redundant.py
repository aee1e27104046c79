"""Rows with redundant columns.

The components score only the kept columns. The redundant ones add a term that is common to all.
"""

import math
from dataclasses import dataclass

from ..._arrays import records
from ..._arrays.place import Array, Place, cast, dtype_of, widened
from ..block import Block
from ..components import Components, Engine, Pass, Top, Wanted
from ..redundancy import CommonTerm, Redundancy
from ..statistics import Request, Statistics
from . import EXACT, Observation, with_seen_values
from .censored import with_missing


@dataclass(frozen=True)
class WithRedundant(Observation):
    """For scoring only. The components must be standard normals in the redundant columns."""

    within: Observation
    redundancy: Redundancy
    common_error: Array
    relative: bool  # whether to leave out the common term

    def prepare(
        self, engine: Engine, components: Components, request: Request, place: Place
    ) -> Pass:
        return _Pass(self, engine, components, request, place)


class _Pass:
    def __init__(
        self, seen: WithRedundant, engine: Engine, components: Components, request: Request,
        place: Place,
    ) -> None:  # fmt: skip
        self.seen, self.place, self.dtype = seen, place, dtype_of(components.means)
        within = seen.within
        self.common = CommonTerm.of(seen.redundancy, place, within is EXACT)
        self.is_redundant = place.put(seen.redundancy.is_redundant[:, None, :])
        if within is EXACT:  # every row has the same marginal, which expects zeros
            components, self.filler = without_redundant(components, seen.redundancy), 0.0
        else:
            within, self.filler = with_missing(within), math.nan
        self.inner = within.prepare(engine, components, request, place)

    def accumulate(self, block: Block) -> Statistics:
        sums = self.inner.accumulate(self._hidden(block))
        common = self.common.total(block, self.seen.common_error, self.dtype)
        total = sums.log_likelihood
        return sums.replace(log_likelihood=total + Place.of(total).put(common))

    def score(self, block: Block, wanted: Wanted) -> Array:
        found = self.inner.score(self._hidden(block), wanted)
        if wanted in ("labels", "responsibilities") or self.seen.relative:
            return found
        if wanted == "expected":
            return self._expected(block, found)
        common = self.common.log_density(block, self.seen.common_error, self.dtype)
        return with_common(found, common)

    def _hidden(self, block: Block) -> Block:
        xp, rows, censored = self.place.xp, cast(block.rows, self.dtype), block.censored
        censored = None if censored is None else xp.where(self.is_redundant, 0, censored)
        return block.replace(rows=xp.where(self.is_redundant, self.filler, rows), censored=censored)

    def _expected(self, block: Block, found: Array) -> Array:
        """A value that was seen without error stays as it is."""
        predicted = self.seen.redundancy.rows(found)
        is_exact = block.errors is None and self.seen.common_error is None
        return with_seen_values(block, predicted) if is_exact else predicted


def without_redundant(components: Components, redundancy: Redundancy) -> Components:
    """Components that score only the kept columns, of rows that are zero in the others."""
    place, batch = Place.of(components.means), components.means.shape[0]
    dtype = dtype_of(components.means)
    observed = records.repeated(place.put(~redundancy.is_redundant[:, None, :], dtype), batch)
    kept = components.restricted(observed, components.factors)
    return kept.replace(constants=cast(kept.constants, dtype))


def with_common(found: Array, common: Array) -> Array:
    """Log-densities (B, N), scores (B, N, K) or a `Top`, with the common term (B, N) added."""
    if isinstance(found, Top):
        return found.replace(log_density=with_common(found.log_density, common))
    common = common if found.ndim == 2 else common[..., None]
    return cast(widened(found) + common, dtype_of(found))
