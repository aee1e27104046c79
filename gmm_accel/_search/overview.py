"""The mean, the covariance and the bounding box of all the rows."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from .._arrays.place import HOST, Array, cast, dtype_of, namespace, widened
from .._data.unknown_values import without_vague_values
from .._em.passes import Reader
from .._model.block import Block
from .._model.families.gaussian import GaussianComponents
from .._model.statistics import Request, Statistics
from .problem import Problem

_OF_THE_FLOOR = 1e-3  # so that a flag keeps its own variance, as in mclust's and sklearn's priors
_SHORT_SIDE, _LONGER_BY = 20, 3  # in deviations at the floor


def overall_moments(problem: Problem) -> tuple[Array, Array]:
    """The mean (G, 1, D) of the rows, and their covariance (G, 1, D[, D]) with divisor N − 1.

    Only a singular one is lifted, so that a prior made of it is proper.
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
    n_rows = problem.summary.size[:, None]
    unbiased = family.form.broadcast(place.put(n_rows / np.maximum(n_rows - 1, 1), place.wide))
    covariance = family.kind.average_columns(whole.covariances) * unbiased
    floor = replace(problem.floor, absolute=_OF_THE_FLOOR * problem.floor.absolute)
    return mean, floor.lifted(family.form, covariance)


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

    A side of only a few resolutions is made longer. Otherwise a uniform density on it would be
    higher than any that the floor allows the components.
    """
    each = np.stack(list(problem.source.each(partial(_extremes, problem.sample.error_limits))))
    low, high = each[:, 0].min(axis=0), each[:, 1].max(axis=0)
    deviations = np.sqrt(problem.column_floors[:, 0, :])
    margin = np.clip(_SHORT_SIDE * deviations - (high - low), 0, _LONGER_BY * deviations) / 2
    return np.stack([low - margin, high + margin], axis=1)


def _extremes(error_limits: Array, _: int, block: Block) -> np.ndarray:
    """(2, G, D), among the rows that have weight, and without missing or vague values."""
    xp, (n_sets, n_rows, width) = namespace(block.rows), block.rows.shape
    if n_rows == 0:
        return np.array([math.inf, -math.inf])[:, None, None] * np.ones((n_sets, width))
    rows = without_vague_values(block, error_limits).rows
    rows = rows if dtype_of(rows) == "float32" else widened(rows)
    ignored = xp.isnan(rows)
    if block.weights is not None:
        ignored = ignored | (block.weights[..., None] == 0)
    low = xp.min(xp.where(ignored, math.inf, rows), axis=1)
    high = xp.max(xp.where(ignored, -math.inf, rows), axis=1)
    return HOST.put(xp.stack([low, high]), "float64")
