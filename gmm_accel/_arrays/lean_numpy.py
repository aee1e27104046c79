"""NumPy as an array API namespace, without the Python wrappers around its commonest functions.

On a small table, those wrappers cost more than the arithmetic.
"""

from functools import partial
from operator import attrgetter, methodcaller
from types import SimpleNamespace

import numpy as np

xp = SimpleNamespace(**vars(np))
xp.sum = partial(np.add.reduce, axis=None)
xp.max = partial(np.maximum.reduce, axis=None)
xp.any = partial(np.logical_or.reduce, axis=None)
xp.all = partial(np.logical_and.reduce, axis=None)
xp.matrix_transpose = attrgetter("mT")
xp.permute_dims = np.ndarray.transpose
xp.reshape = np.ndarray.reshape
xp.squeeze = np.ndarray.squeeze
xp.linalg = SimpleNamespace(**vars(np.linalg))
xp.linalg.diagonal = methodcaller("diagonal", 0, -2, -1)
