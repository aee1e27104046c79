"""Columns that are nearly always the same value, as rarely active units and an image's edges are.

A normal fits those badly. EM gives the few other rows a component of their own, since every other
component then has no spread in that column, which gains more than finding a real group.
"""

import numpy as np

from .._arrays.place import HOST
from .problem import Problem
from .sample import weights_of

_RARE = 0.05  # of the rows
_FEW = 25


def rare_deviations(problem: Problem) -> np.ndarray:
    """In such a column, the mean square (G, D) of the rare values' differences from the usual one.

    It is zero in any other column.
    """
    block = (problem.of_all or problem).sample.thinned().filled
    rows, weights = HOST.put(block.rows, "float64"), HOST.put(weights_of(block))[..., None]
    # A value that nearly every row has is the median of any few rows that are drawn by weight.
    reached = np.cumsum(weights, axis=1) / weights.sum(axis=1, keepdims=True)
    drawn = np.argmax(reached > np.random.default_rng(0).random(_FEW), axis=1)
    usual = np.median(np.take_along_axis(rows, drawn[..., None], axis=1), axis=1, keepdims=True)
    differences = rows - usual
    rare = np.sum(weights * (differences != 0), axis=1)
    squares = np.sum(weights * differences**2, axis=1) / np.where(rare > 0, rare, 1)
    return np.where(rare <= _RARE * weights.sum(axis=1), squares, 0.0)
