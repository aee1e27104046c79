"""The plane in which a mixture's components are best told apart."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy.spatial.distance import cdist
from scipy.special import erf

from . import style
from .mixture import draw
from .scene import Model, Scene, scene_of

_MOST_SEARCHED = 256  # directions, since the search holds a matrix of them for each component
_SHAPE_WEIGHT = 1e-3  # small, so that shapes decide only what the means leave open
_NAMES = ["Separating direction 1", "Separating direction 2"]


def plot_projection(
    model: Model, X: Any = None, *, error_covariance: Any = None, color_by: Any = None,
    ax: Axes | None = None,
) -> Axes:  # fmt: skip
    """The mixture and its rows in the plane that best separates the components.

    A unit of each axis is one standard deviation within the components.

    Parameters
    ----------
    model, X, error_covariance, color_by, ax
        As for `plot_mixture`. A missing value is drawn at its component's mean.

    Returns
    -------
    Axes
    """
    scene = scene_of(model, X, error_covariance=error_covariance, color_by=color_by)
    if len(scene.names) < 2:
        raise ValueError("The mixture has one column, and this plot shows two. Use plot_mixture.")
    plane = projected(scene)
    return draw(style.axes(ax), plane)


def projected(scene: Scene) -> Scene:
    """Discriminant analysis with the pair weights of Loog, Duin and Haeb-Umbach (2001).

    Fisher's criterion spends both axes on groups that are far apart anyway. These weights favour
    pairs that could be confused, and count a rare component like any other.
    """
    centre = np.average(scene.means, axis=0, weights=scene.weights)
    rows = np.where(np.isnan(scene.rows), scene.means[scene.labels], scene.rows) - centre
    centred = scene.parameters.replace(means=scene.parameters.means - centre)
    scene = replace(scene, parameters=centred, rows=rows)
    basis = _basis(scene)
    own = replace(scene, rows=rows[:0]).along(basis, [""] * basis.shape[1])
    variances, axes = np.linalg.eigh(np.average(own.matrices, axis=0, weights=own.weights))
    whitening = axes / np.sqrt(variances.clip(1e-12 * variances[-1]))
    means, matrices = own.means @ whitening, whitening.T @ own.matrices @ whitening
    distances = cdist(means, means).clip(1e-6)
    pairs = erf(distances / np.sqrt(8)) / distances**2 * (distances > 1e-6)
    between = means.T @ (np.diag(pairs.sum(axis=1)) - pairs) @ means
    unlike = matrices - np.eye(len(variances))
    shapes = np.average(unlike @ unlike, axis=0, weights=own.weights)
    # Where the shapes are alike too, the widest directions remain.
    widths = np.diag(variances / variances[-1])
    best = np.linalg.eigh(between + _SHAPE_WEIGHT * (shapes + _SHAPE_WEIGHT * widths))[1][:, :-3:-1]
    return scene.along(basis @ whitening @ best, _NAMES)


def _basis(scene: Scene) -> np.ndarray:
    """Directions (D, M) to search: all, or for wide rows those of the means and two columns."""
    deviations = np.sqrt(np.sum(scene.weights[:, None] * scene.parameters.variances[0], axis=0))
    if len(deviations) <= _MOST_SEARCHED:
        return np.diag(1 / deviations)
    offsets = (scene.means - scene.means.mean(axis=0)) / deviations
    spanning = np.vstack([offsets, np.eye(2, len(deviations))])
    return np.linalg.svd(spanning, full_matrices=False)[2][:_MOST_SEARCHED].T / deviations[:, None]
