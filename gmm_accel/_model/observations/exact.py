"""Rows that are seen as they are, and the portable E step on them. Nothing branches on values."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from ..._arrays import records
from ..._arrays.linalg import softmax, transposed
from ..._arrays.place import Array, Place, cast, dtype_of, namespace, widened
from .. import components as expectation
from ..block import Block, spans
from ..components import (
    SCORING_CUT,
    Components,
    Engine,
    Evaluator,
    Pass,
    Top,
    Wanted,
    as_columns,
    differences,
)
from ..statistics import Request, Statistics

# Numbers in one temporary of `posterior_means`: within a CPU's cache, or enough to fill a GPU.
_CPU_NUMBERS, _GPU_NUMBERS, _FEWEST_ROWS = 2**19, 2**25, 16


@dataclass(frozen=True)
class Observation:
    """Exact observation. The other ways extend it."""

    def prepare(
        self, engine: Engine, components: Components, request: Request, place: Place
    ) -> Pass:
        """A pass over rows that are seen in this way."""
        return engine.prepare(components, request, place)

    def for_engine(self, request: Request) -> Request:
        """What the engine is asked, for rows that have all their values."""
        return request

    def of_columns(self, observed: Array) -> Self:
        """How the columns where `observed` (B, 1, D) is one are seen, without the others."""
        return self

    def true_offsets(self, components: Components, place: Place) -> Callable[[Block], Array]:
        """A function that gives each component's E[true row] − mean, as (B, K, D, rows)."""
        means = place.put(components.means)
        return lambda block: differences(as_columns(cast(block.rows, dtype_of(means))), means)


EXACT = Observation()


def e_step(density: Evaluator, block: Block, request: Request, cut: float) -> Statistics:
    """The sums over the rows of a block, which lie along its last axis."""
    scores, evaluated = _scores(density, block)
    if request.hard:
        responsibilities, log_density = expectation.assign(scores)
    else:
        responsibilities, log_density = softmax(scores, -2, cut)
    if block.weights is not None:
        responsibilities = responsibilities * block.weights[..., None, :]
        log_density = log_density * block.weights
    xp, outside = namespace(scores), None
    if density.background:
        outside = xp.sum(responsibilities[..., -1, :], axis=-1)
        responsibilities = responsibilities[..., :-1, :]
    sums = density.sums(block, evaluated, responsibilities, request)
    return sums.replace(log_likelihood=xp.sum(widened(log_density), axis=-1), background=outside)


def score_rows(density: Evaluator, block: Block, wanted: Wanted, dtype: str) -> Array:
    """What is wanted of each row, in one piece, as torch.compile needs."""
    columns = as_columns(cast(block.rows, dtype_of(density.constants)))
    return results_from(_scores(density, block.replace(rows=columns))[0], wanted, dtype)


def results_from(scores: Array, wanted: Wanted, dtype: str) -> Array:
    """What is wanted of each row, from its scores (B, K, rows)."""
    xp = namespace(scores)
    if wanted == "labels":
        return xp.argmax(scores, axis=-2)
    if wanted == "scores":
        return cast(transposed(scores), dtype)
    responsibilities, log_density = softmax(scores, -2, SCORING_CUT[dtype])
    if isinstance(wanted, str):
        return cast(log_density if wanted == "log_density" else transposed(responsibilities), dtype)
    if wanted == 1:
        best = xp.argmax(transposed(scores), axis=-1, keepdims=True)
    else:
        order = xp.argsort(-transposed(scores), axis=-1, stable=True)
        best = xp.asarray(order[..., :wanted], copy=True)
    own = cast(xp.take_along_axis(transposed(responsibilities), best, axis=-1), dtype)
    return Top(indices=best, responsibilities=own, log_density=cast(log_density, dtype))


def posterior_means(
    block: Block, responsibilities: Array, means: Array, offsets: Callable[[Block], Array]
) -> Array:
    """The expected true rows (B, N, D), given each component's expected `offsets` from its mean.

    The part of a row that a background takes stays where it was seen.
    """
    place, (_, k, d) = Place.of(block.rows), means.shape
    per_row = responsibilities.shape[0] * k * d * (1 if block.errors is None else d)
    step = max(_FEWEST_ROWS, (_GPU_NUMBERS if place.is_gpu else _CPU_NUMBERS) // per_row)
    means, parts = place.put(means), []
    for span in spans(block.n_rows, step):
        columns = as_columns(cast(block.rows[:, span, :], dtype_of(means)))
        corrections = offsets(block.span(span)) - differences(columns, means)
        weights = transposed(responsibilities[:, span, :k])[:, :, None, :]
        parts.append(transposed(columns + place.xp.sum(weights * corrections, axis=1)))
    return records.concatenate(parts, axis=1)


def _scores(density: Evaluator, block: Block) -> tuple[Array, Any]:
    scores, evaluated = density.evaluate(block)
    if block.candidates is not None:
        scores = expectation.within_candidates(scores, block.candidates)
    if density.background:
        scores = density.background.appended_to(scores, block)
    if block.labels is not None:
        scores = expectation.within_labels(scores, block.labels)
    return scores, evaluated
