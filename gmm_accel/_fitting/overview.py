"""What a fit may need to know of all its rows together: their moments, and the box around them."""

import math
from functools import partial

import numpy as np

from .._arrays.place import HOST, Array, cast, namespace, to_numpy
from .._core.block import Block
from .._core.families.background import FIRST_WEIGHT
from .._core.parameters import Components, Uniform
from .._core.statistics import Request, Statistics, estimate
from .data import Reader
from .problem import Problem
from .rules.floor import vary


def overall_moments(problem: Problem) -> tuple[Array, Array]:
    """The mean (G, 1, D) of the rows, and their covariance (G, 1, D[, D]) with divisor N − 1.

    A constant column takes the floor as its variance, so that a prior made of this is proper.
    """
    home, family, layout = problem.home, problem.family, problem.source.layout
    mean = home.put(problem.sample.filled.rows[:, :1, :], home.wide)
    zeros, request = cast(home.xp.zeros_like(mean), layout.dtype), Request(hard=True)
    for _ in range(2):  # the second pass is centred on the mean that the first found
        mean, flat = cast(mean, layout.dtype), family.form.from_diagonal(zeros)
        everything = Components(means=mean, factors=flat, constants=zeros[..., 0])
        reader = Reader(problem.choice, everything, request, layout.place)
        whole = estimate(problem.source.total(partial(_sums, reader, problem.data.unit)), mean)
        mean = whole.means
    n_rows = problem.census.effective_rows[:, None]
    unbiased = family.form.broadcast(home.put(n_rows / np.maximum(n_rows - 1, 1), home.wide))
    covariance = family.kind.average_columns(whole.covariances) * unbiased
    return mean, problem.floor.under_own(whole.replace(covariances=covariance))


def _sums(reader: Reader, unit: float, block: Block) -> Statistics:
    """Of the rows alone, with each gap at the mean."""
    xp, mean = namespace(block.rows), reader.place.put(reader.components.means)
    rows = cast(block.rows, "float32" if mean.dtype == xp.float32 else "float64")
    return reader.accumulate(
        unit, Block(rows=xp.where(xp.isnan(rows), mean, rows), weights=block.weights)
    )


def background_for(problem: Problem, log_density: float | None) -> Uniform:
    """A first background for each data set: uniform on its box, unless a log-density is given."""
    corners = np.stack(list(problem.source.each(_corners)))
    low, high = corners[:, 0].min(axis=0), corners[:, 1].max(axis=0)
    # In a constant column it is as dense as the components, which lie on the floor there.
    least = np.sqrt(2 * math.pi * to_numpy(problem.floor.absolute)[:, 0, :])
    sides = np.where(vary(high - low, problem.source.layout.dtype), high - low, least)
    own = -np.log(sides).sum(axis=1)
    uniform = Uniform(
        weight=np.full(len(own), FIRST_WEIGHT),
        log_density=own if log_density is None else np.full(len(own), float(log_density)),
        bounds=np.stack([low, high], axis=1),
    )
    return uniform.map(lambda field: problem.home.put(field, problem.home.wide))


def _corners(_: int, block: Block) -> np.ndarray:
    """The least and the greatest values (2, G, D) of the rows that have weight."""
    xp, (n_sets, n_rows, width) = namespace(block.rows), block.rows.shape
    if n_rows == 0:
        return np.array([math.inf, -math.inf])[:, None, None] * np.ones((n_sets, width))
    rows = block.rows
    if block.weights is None:
        return HOST.put(xp.stack([xp.min(rows, axis=1), xp.max(rows, axis=1)]), "float64")
    counted = block.weights[..., None] > 0
    low, high = xp.where(counted, rows, xp.max(rows)), xp.where(counted, rows, xp.min(rows))
    corners = HOST.put(xp.stack([xp.min(low, axis=1), xp.max(high, axis=1)]), "float64")
    return np.where(to_numpy(xp.any(counted, axis=1)), corners, [[[math.inf]], [[-math.inf]]])
