"""Drawing rows for a start, evenly from the whole of a source."""

from functools import partial

import numpy as np

from .._arrays.place import Array, Place, cast, namespace, to_numpy, widened
from .._arrays.records import pick
from .._core.statistics import Block
from .array import ArraySource
from .base import Source
from .census import Census


def draw(source: Source, census: Census, n_rows: int, rng: np.random.Generator) -> Block:
    """About `n_rows` rows in the working dtype that stand for the source, or all if it has no more.

    The total weight is cut into equal strata and one row is drawn from each, so rows that are
    sorted by group do no harm and rows without weight have no effect.
    """
    place, dtype = source.layout.place, source.layout.dtype
    if isinstance(source, ArraySource) and len(census.positive) > 1:
        return _without_weightless_values(source.layout.moved(source.whole), census, dtype)
    fractions: list[np.ndarray | None] = [None] * len(census.block_weights)
    if census.positive[0] > n_rows:
        edges = np.r_[0, np.cumsum(census.block_weights[:, 0])]
        marks = (np.arange(n_rows) + rng.random(n_rows)) * (edges[-1] / n_rows)
        parts = np.split(marks, np.searchsorted(marks, edges[1:-1]))
        fractions = [(part - edges[i]) / (edges[i + 1] - edges[i]) for i, part in enumerate(parts)]
    unit = float(census.weight[0] / census.positive[0])
    local = isinstance(source, ArraySource)
    drawn = list(source.each(partial(_draw_from_block, fractions, unit, dtype, local)))
    rows, weights = (
        place.xp.concat([place.put(part, dtype) for part in parts])[None, ...]
        for parts in zip(*drawn, strict=True)
    )
    return Block(rows, None if place.xp.all(weights == 1) else weights)


def _draw_from_block(
    fractions: list[np.ndarray | None], unit: float, dtype: str, local: bool, at: int, block: Block
) -> tuple[Array, Array]:
    place, marks, n_rows = Place.of(block.rows), fractions[at], block.rows.shape[1]
    xp, rows = place.xp, block.rows[0, ...]
    weights = np.ones(n_rows if marks is None else len(marks))
    if block.weights is None:
        if marks is None:
            weights /= unit
        else:
            rows = pick(rows, np.minimum(marks * n_rows, n_rows - 1).astype(np.int64))
    else:
        given = widened(block.weights[0, :])
        (kept,) = xp.nonzero(given > 0)
        given = pick(given, kept) / unit
        if marks is None:
            weights = given
        else:
            running = xp.cumulative_sum(given, include_initial=True)
            chosen = xp.searchsorted(running[1:-1], place.put(marks) * running[-1], side="right")
            kept = pick(kept, chosen)
        rows = pick(rows, kept)
    rows = cast(rows, dtype)
    return (rows, weights) if local else (to_numpy(rows), to_numpy(weights))


def _without_weightless_values(block: Block, census: Census, dtype: str) -> Block:
    """A stack cannot drop its padding, so padding takes the value of the set's heaviest row."""
    rows = cast(block.rows, dtype)
    if block.weights is None:
        return Block(rows)
    xp, unit = namespace(rows), Place.of(rows).put(census.weight / census.positive)
    weights = cast(widened(block.weights) / unit[:, None], dtype)
    firsts = xp.arange(len(census.positive), device=rows.device) * rows.shape[1]
    heaviest = firsts + xp.argmax(weights, axis=1)
    stand_in = pick(xp.reshape(rows, (-1, rows.shape[2])), heaviest)[:, None, :]
    return Block(xp.where(weights[..., None] > 0, rows, stand_in), weights)
