"""A fitted mixture over its rows."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Ellipse

from .._arrays.place import HOST
from .._arrays.validation import as_rows, check_width, one_for_each_row
from .._core.block import Block
from .._estimators.base import MixtureEstimator
from .._estimators.classic import GaussianMixtureModel
from .._fitting.scoring import Scorer
from .._mixture import Mixture
from .._sources import as_source
from . import style
from .rows import column_names, fetched, shown_rows

_MOST_IN_LEGEND = 8


def plot_mixture(
    model: MixtureEstimator | GaussianMixtureModel | Mixture,
    X: Any = None,
    *,
    columns: int | str | Sequence[int | str] | None = None,
    sample_weight: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """A mixture in one or two `columns`, given by index or name; by default the first two.

    Two columns show each component's ellipses at one and two standard deviations, over the rows in
    the colours of their labels. One shows the density over a histogram with `sample_weight`.
    """
    mixture = _mixture_of(model).to("numpy")
    names = list(getattr(model, "feature_names_in_", column_names(X, mixture.n_features)))
    rows, weights = np.empty((0, mixture.n_features)), None
    if X is not None:
        given = as_rows(X)
        check_width(given.shape[1], mixture.n_features, "the mixture")
        if isinstance(model, MixtureEstimator) and hasattr(X, "columns"):
            model._check_source(as_source(Block(rows=X)))
        shown, weights = (
            shown_rows(given.shape[0]),
            one_for_each_row(sample_weight, given.shape[:1], "sample_weight"),
        )
        rows, weights = fetched(given, shown), None if weights is None else fetched(weights, shown)
    chosen = _chosen(columns, names)
    ax, marginal = style.axes(ax), mixture.marginal(chosen)
    if len(chosen) == 1:
        _draw_density(ax, marginal, rows[:, chosen[0]], weights)
        style.label_axes(ax, [names[chosen[0]], "Density"])
        return ax
    if len(rows):
        fitted = model if isinstance(model, MixtureEstimator) else mixture
        scorer = Scorer(fitted._components(), "the mixture", marginalize=bool(np.isnan(rows).any()))
        colours = style.palette(mixture.n_components)[
            scorer.each_row(as_source(Block(rows=rows)), "labels")
        ]
        style.draw_points(ax, rows[:, chosen], colours)
    _draw_ellipses(ax, marginal)
    style.label_axes(ax, [names[index] for index in chosen])
    return ax


def _mixture_of(model: Any) -> Mixture:
    if isinstance(model, MixtureEstimator):
        return model.mixture_
    if isinstance(model, GaussianMixtureModel):
        return model._fitted()
    if not isinstance(model, Mixture):
        raise TypeError(
            f"model must be a fitted estimator or a Mixture; got {type(model).__name__}."
        )
    if model.means.ndim == 3:
        raise ValueError("This is a batch of mixtures. Plot one of them, such as mixture[0].")
    return model


def _chosen(columns: Any, names: list[str]) -> list[int]:
    if columns is None:
        return list(range(min(2, len(names))))
    wanted: list[Any] = [columns] if isinstance(columns, str | numbers.Integral) else list(columns)
    if len(wanted) not in (1, 2):
        raise ValueError(f"columns must name one or two columns; got {len(wanted)}.")
    for column in wanted:
        if isinstance(column, str) and column not in names:
            raise ValueError(f"There is no column {column!r}. The columns are {names}.")
    return [names.index(column) if isinstance(column, str) else column for column in wanted]


def _covariances(mixture: Mixture) -> np.ndarray:
    """Matrices (K, D, D), whatever the covariance type."""
    dense = mixture._kind.form.dense(mixture._parameters(HOST).covariances)[0]
    return np.broadcast_to(dense, (mixture.n_components, *dense.shape[1:]))


def _draw_ellipses(ax: Axes, mixture: Mixture) -> None:
    variances, directions = np.linalg.eigh(_covariances(mixture))
    diameters = 2 * np.sqrt(variances.clip(0))
    angles = np.degrees(np.arctan2(directions[:, 1, 0], directions[:, 0, 0]))
    # A component that holds next to nothing fades, as a Bayesian fit's surplus ones should.
    strengths = np.clip(5 * mixture.n_components * mixture.weights, 0.2, 1).tolist()
    for k, colour in enumerate(style.palette(mixture.n_components)):
        for reach, line in ((1, 1.8), (2, 1.0)):
            width, height = reach * diameters[k]
            ellipse = Ellipse(mixture.means[k], width, height, angle=angles[k], fill=False)
            ellipse.set(edgecolor=0.75 * colour, linewidth=line, alpha=strengths[k], zorder=2)
            ax.add_patch(ellipse)
    style.draw_centres(ax, mixture.means)


def _draw_density(
    ax: Axes, mixture: Mixture, values: np.ndarray, weights: np.ndarray | None
) -> None:
    seen = np.isfinite(values)
    means, deviations = mixture.means.astype(float), np.sqrt(_covariances(mixture)[:, 0])  # (K, 1)
    if seen.any():
        bins = int(np.clip(2 * np.sqrt(seen.sum()), 10, 120))
        weights = None if weights is None else weights[seen]
        ax.hist(values[seen], bins, weights=weights, density=True, color="#D0D0D0")
    # Every component has points of its own on the grid, so a narrow one is not stepped over.
    near = means + deviations * np.linspace(-3.5, 3.5, 81)
    grid = np.unique([*near.ravel(), *np.linspace(near.min(), near.max(), 400)])
    bells = np.exp(-0.5 * ((grid - means) / deviations) ** 2) / (deviations * np.sqrt(2 * np.pi))
    parts = mixture.weights[:, None] * bells  # (K, grid)
    ax.plot(grid, parts.sum(axis=0), color="black", linewidth=2.5, label="Mixture")
    for k, colour in enumerate(style.palette(mixture.n_components)):
        label = f"Component {k}" if mixture.n_components <= _MOST_IN_LEGEND else None
        ax.plot(grid, parts[k], color=colour, linewidth=1.5, label=label)
    ax.set_ylim(bottom=0)
    ax.legend(frameon=False)
