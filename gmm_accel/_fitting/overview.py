"""The mean, the covariance and the bounding box of all the rows."""

import math
from functools import partial

import numpy as np

from .._arrays.place import Array, cast, namespace, to_numpy
from .._core.block import Block
from .._core.families.gaussian import GaussianComponents
from .._core.statistics import Request, Statistics
from .data import Reader
from .extremes import extremes
from .problem import Problem
from .resolution import vary
from .unknown_values import without_vague_values


def overall_moments(problem: Problem) -> tuple[Array, Array]:
    """The mean (G, 1, D) of the rows, and their covariance (G, 1, D[, D]) with divisor N − 1.

    A constant column takes the floor as its variance, so that a prior made of this is proper.
    """
    place, family, layout = problem.parameter_place, problem.family, problem.source.layout
    mean = place.put(problem.sample.filled.rows[:, :1, :], place.wide)
    zeros, request = cast(place.xp.zeros_like(mean), layout.dtype), Request(hard=True)
    for _ in range(2):  # the second pass is centred on the mean that the first found
        mean, flat = cast(mean, layout.dtype), family.form.from_diagonal(zeros)
        everything = GaussianComponents(means=mean, factors=flat, constants=zeros[..., 0])
        reader = Reader(problem.data.engine, everything, request, layout.place)
        sums = partial(_sums, reader, problem.data.unit, problem.sample.error_limits)
        whole = problem.source.total(sums).estimates(mean)
        mean = whole.means
    n_rows = problem.summary.effective_rows[:, None]
    unbiased = family.form.broadcast(place.put(n_rows / np.maximum(n_rows - 1, 1), place.wide))
    covariance = family.kind.average_columns(whole.covariances) * unbiased
    return mean, problem.floor.lifted(family.form, covariance)


def _sums(reader: Reader, unit: float, error_limits: Array, block: Block) -> Statistics:
    """Of the rows alone, with each missing or vague value at the mean."""
    block = without_vague_values(block, error_limits)
    xp, mean = namespace(block.rows), reader.place.put(reader.components.means)
    rows = cast(block.rows, "float32" if mean.dtype == xp.float32 else "float64")
    return reader.accumulate(
        unit, Block(rows=xp.where(xp.isnan(rows), mean, rows), weights=block.weights)
    )


def bounding_box(problem: Problem) -> np.ndarray:
    """The corners (G, 2, D) of the smallest box that holds each data set's rows.

    A constant column gets a side so short that a uniform density on it equals the components',
    whose variance there is the floor.
    """
    low, high = extremes(problem.source, problem.sample.error_limits)
    least = np.sqrt(2 * math.pi * to_numpy(problem.floor.absolute)[:, 0, :])
    margin = np.where(vary(high - low, problem.source.layout.dtype), 0, least / 2)
    return np.stack([low - margin, high + margin], axis=1)
