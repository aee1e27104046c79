"""An observation says how rows were seen: exactly, or with values missing, noisy or censored.

Each reduces its E step to passes that an engine supports, and turns their sums into the expected
statistics of the true, complete rows. So the M step never knows how the rows were seen.
`Observation` says what a new one must implement. The textbook E step, for rows that are seen
exactly, is here too.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from ..._arrays import records
from ..._arrays.linalg import softmax, transposed
from ..._arrays.place import Array, Place, cast, dtype_of, namespace, widened
from ..block import UNKNOWN, Block, rows_at_once, spans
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
from ..families.gaussian import GaussianComponents
from ..statistics import Request, Statistics


@dataclass(frozen=True)
class Observation:
    """Exact observation, and the base class of the other ways of seeing rows.

    A subclass overrides `prepare`, and `for_engine` if it changes the request. Only one that can
    stand inside `Missing`, as `Noisy` does, needs the last two methods.
    """

    def prepare(
        self, engine: Engine, components: Components, request: Request, place: Place
    ) -> Pass:
        """A pass that gives the scores of the rows as seen, and the statistics of the true rows."""
        return engine.prepare(components, request, place)

    def for_engine(self, request: Request) -> Request:
        """The request that reaches the engine, for rows without missing values."""
        return request

    def of_columns(self, observed: Array) -> Self:
        """This observation, restricted to the columns where `observed` (B, 1, D) is one."""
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
        responsibilities, log_density = _assign(scores)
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
    """What is wanted of each row. All rows are taken at once, as torch.compile needs."""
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


def total_as_requested(total: Statistics, means: Array, request: Request) -> Statistics:
    """Each component's own sums around its mean, moved to any centres and pooled if requested."""
    if request.centres is not None:
        total = total.moved(request.shift_from(means))
    return total.pooled() if request.pooled else total


def posterior_means(
    block: Block, responsibilities: Array, means: Array, offsets: Callable[[Block], Array]
) -> Array:
    """The expected true rows (B, N, D), given each component's expected `offsets` from its mean.

    The background's share of a row is expected at the value that was seen.
    """
    place, (_, k, d) = Place.of(block.rows), means.shape
    per_row = responsibilities.shape[0] * k * d * (1 if block.errors is None else d)
    means, parts = place.put(means), []
    for span in spans(block.n_rows, rows_at_once(place, per_row, fewest=16)):
        columns = as_columns(cast(block.rows[:, span, :], dtype_of(means)))
        corrections = offsets(block.span(span)) - differences(columns, means)
        weights = transposed(responsibilities[:, span, :k])[:, :, None, :]
        parts.append(transposed(columns + place.xp.sum(weights * corrections, axis=1)))
    return records.concatenate(parts, axis=1)


def with_seen_values(block: Block, expected: Array) -> Array:
    """The expected rows (B, N, D), with the given value wherever one was seen exactly."""
    seen = cast(block.rows, dtype_of(expected))
    return namespace(expected).where(block.is_unknown, expected, seen)


def is_plain_normal(components: Components) -> bool:
    return type(components) is GaussianComponents and not components.background


def _scores(density: Evaluator, block: Block) -> tuple[Array, Any]:
    """As `evaluate`, with minus infinity where a row's candidates or label rule a component out."""
    xp, (scores, evaluated) = namespace(block.rows), density.evaluate(block)
    if block.candidates is not None:
        each = xp.arange(scores.shape[-2], dtype=block.candidates.dtype, device=scores.device)
        is_candidate = xp.any(block.candidates[..., None, :, :] == each[:, None, None], axis=-1)
        scores = xp.where(is_candidate, scores, -math.inf)
    if density.background:
        scores = density.background.appended_to(scores, block)
    if block.labels is not None:
        labels = xp.astype(block.labels[..., None, :], scores.dtype)
        each = xp.arange(scores.shape[-2], dtype=scores.dtype, device=scores.device)
        scores = xp.where((labels == UNKNOWN) | (labels == each[:, None]), scores, -math.inf)
    return scores, evaluated


def _assign(scores: Array) -> tuple[Array, Array]:
    """Responsibilities that give each row wholly to its best component, and that one's score."""
    xp = namespace(scores)
    labels = xp.argmax(scores, axis=-2, keepdims=True)
    chosen = labels == xp.arange(scores.shape[-2], device=scores.device)[:, None]
    return xp.astype(chosen, scores.dtype), xp.max(scores, axis=-2)
