"""The plane that best separates a mixture's components."""

from dataclasses import replace

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import erf

from .scene import Scene

_MOST_SEARCHED = 256  # directions; each component needs a matrix of this width
_SHAPE_WEIGHT = 1e-3  # small, so that the covariances matter only where the means do not differ
_NAMES = ["Separating direction 1", "Separating direction 2"]


def projected(scene: Scene) -> Scene:
    """Discriminant analysis with the pair weights of Loog, Duin and Haeb-Umbach (2001).

    Fisher's criterion uses both axes for groups that are far apart anyway. These weights favour
    pairs that could be confused, and count a rare component like any other.
    """
    rows = np.where(np.isnan(scene.rows), scene.means[scene.labels], scene.jittered_rows)
    rows -= scene.centre
    centred = scene.parameters.replace(means=scene.parameters.means - scene.centre)
    scene = replace(scene, parameters=centred, rows=rows)
    basis = _basis(scene)
    own = replace(scene, rows=rows[:0], censored=rows[:0]).along(basis, [""] * basis.shape[1])
    variances, axes = np.linalg.eigh(np.average(own.matrices, axis=0, weights=own.weights))
    whitening = axes / np.sqrt(variances.clip(1e-12 * variances[-1]))
    means, matrices = own.means @ whitening, whitening.T @ own.matrices @ whitening
    distances = cdist(means, means).clip(1e-6)
    pairs = erf(distances / np.sqrt(8)) / distances**2 * (distances > 1e-6)
    between = means.T @ (np.diag(pairs.sum(axis=1)) - pairs) @ means
    unlike = matrices - np.eye(len(variances))
    shapes = np.average(unlike @ unlike, axis=0, weights=own.weights)
    # If the covariances do not differ either, the widest directions are chosen.
    widths = np.diag(variances / variances[-1])
    best = np.linalg.eigh(between + _SHAPE_WEIGHT * (shapes + _SHAPE_WEIGHT * widths))[1][:, :-3:-1]
    return scene.along(basis @ whitening @ best, _NAMES)


def _basis(scene: Scene) -> np.ndarray:
    """Directions (D, M) to search: all, or for wide rows those of the means and two columns."""
    deviations = np.sqrt(scene.within)
    if len(deviations) <= _MOST_SEARCHED:
        return np.diag(1 / deviations)
    offsets = (scene.means - scene.means.mean(axis=0)) / deviations
    spanning = np.vstack([offsets, np.eye(2, len(deviations))])
    return np.linalg.svd(spanning, full_matrices=False)[2][:_MOST_SEARCHED].T / deviations[:, None]
