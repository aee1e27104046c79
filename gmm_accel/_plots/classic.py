"""The four plots of the classic interface. Each shows the first two columns."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .._arrays.place import HOST, detached, namespace, to_numpy
from .._arrays.validation import as_array, as_rows, check_shape
from . import style
from .scene import column_titles, fetched, shown_groups, shown_rows


class _Marks(NamedTuple):
    shown: np.ndarray  # indices of rows
    colours: Any
    labels: np.ndarray | None = None


def plot_data_neutral(X: Any, is_train: bool = True, *, ax: Axes | None = None) -> Axes:
    """The rows in one colour.

    Parameters
    ----------
    X : array (N, D)
    is_train : bool, default True
        Whether the title calls these training or test rows.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    return _draw(X, _plain(X), None, _title(is_train), ax)


def plot_data_colored_by_labels(
    X: Any, labels: Any, centers: Any = None, is_train: bool = True, *, ax: Axes | None = None
) -> Axes:
    """The rows in the colours of their labels.

    Parameters
    ----------
    X : array (N, D)
    labels : array (N,)
    centers : array (K, D), optional
        Marked with crosses.
    is_train : bool, default True
        Whether the title calls these training or test rows.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    colours = _label_colours(X, labels, _count(centers))
    return _draw(X, colours, centers, f"{_title(is_train)} by label", ax)


def plot_data_colored_by_responsibilities(
    X: Any,
    responsibility_matrix: Any,
    centers: Any = None,
    is_train: bool = True,
    *,
    ax: Axes | None = None,
) -> Axes:
    """The rows, each in a blend of its components' colours by its responsibilities.

    Parameters
    ----------
    X : array (N, D)
    responsibility_matrix : array (K, N)
    centers : array (K, D), optional
        Marked with crosses.
    is_train : bool, default True
        Whether the title calls these training or test rows.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    colours = _blended_colours(X, responsibility_matrix, centers)
    return _draw(X, colours, centers, f"{_title(is_train)} by responsibility", ax)


def plot_data_overview(
    X: Any,
    labels: Any,
    responsibility_matrix: Any,
    centers: Any = None,
    is_train: bool = True,
    *,
    ax: Any = None,
) -> Figure:
    """Labels, the bare rows and responsibilities side by side.

    Parameters
    ----------
    X : array (N, D)
    labels : array (N,)
    responsibility_matrix : array (K, N)
    centers : array (K, D), optional
        Marked with crosses.
    is_train : bool, default True
        Whether the title calls these training or test rows.
    ax : three Axes, optional
        By default, those of a new figure.

    Returns
    -------
    Figure
    """
    blended = _blended_colours(X, responsibility_matrix, centers)
    labelled = _label_colours(X, labels, _count(centers) or np.shape(responsibility_matrix)[0])
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(1, 3, figsize=(14, 4.5), layout="constrained")
    if np.shape(ax) != (3,):
        raise ValueError("ax must hold three axes, as from plt.subplots(1, 3).")
    title = _title(is_train)
    _draw(X, labelled, centers, f"{title} by label", ax[0])
    _draw(X, _plain(X), None, title, ax[1])
    _draw(X, blended, centers, f"{title} by responsibility", ax[2])
    return ax[0].figure


def _title(is_train: bool) -> str:
    return "Training data" if is_train else "Testing data"


def _plain(X: Any) -> _Marks:
    return _Marks(shown_rows(as_rows(X).shape[0]), style.NEUTRAL)


def _label_colours(X: Any, labels: Any, n_components: int) -> _Marks:
    """Component k has the same colour in every plot, and -1 is grey. Other labels are ranked."""
    labels = to_numpy(labels)
    check_shape(labels, (as_rows(X).shape[0],), "labels")
    shown, _ = shown_groups(labels)
    values, ranks = np.unique(labels[shown], return_inverse=True)
    usual = range(-1, max(n_components, 256))
    numbers = values.dtype.kind in "iuf" and np.isin(values, usual).all()
    codes = values.astype(int)[ranks] if numbers else ranks
    colours = style.with_background(max(n_components, codes.max(initial=0) + 1))
    return _Marks(shown, colours[codes], codes)


def _blended_colours(X: Any, responsibility_matrix: Any, centers: Any) -> _Marks:
    """With one more row of responsibilities than there are centres, the last is drawn in grey."""
    responsibilities = as_array(responsibility_matrix, "responsibility_matrix")
    n_rows = as_rows(X).shape[0]
    if responsibilities.ndim != 2 or responsibilities.shape[1] != n_rows:
        raise ValueError(
            f"responsibility_matrix must have shape (components, {n_rows}); got "
            f"{tuple(responsibilities.shape)}. Transpose the result of predict_proba."
        )
    labels = to_numpy(namespace(responsibilities).argmax(detached(responsibilities), axis=0))
    n_scores = responsibilities.shape[0]
    n_components = n_scores - (0 < _count(centers) == n_scores - 1)
    shown, _ = shown_groups(labels)
    colours = style.with_background(n_components)[:n_scores]
    blends = fetched(responsibilities, shown, axis=1).T @ colours
    return _Marks(shown, blends.clip(0, 1), np.where(labels < n_components, labels, -1)[shown])


def _count(centers: Any) -> int:
    return 0 if centers is None else len(_centres(centers))


def _centres(centers: Any) -> np.ndarray:
    parts = list(map(to_numpy, centers)) if isinstance(centers, list | tuple) else centers
    return HOST.put(as_rows(parts, "centers"), "float64")


def _draw(X: Any, marks: _Marks, centers: Any, title: str, ax: Axes | None) -> Axes:
    rows = as_rows(X)
    if (n_features := rows.shape[1]) < 2:
        raise ValueError("X has one column, and this plot shows two. Use plot_mixture.")
    ax = style.axes(ax)
    style.draw_points(ax, fetched(rows[:, :2], marks.shown), marks.colours, marks.labels)
    if centers is not None:
        style.draw_centres(ax, _centres(centers)[:, :2])
    style.label_axes(ax, column_titles(X, n_features)[:2])
    ax.set_title(title)
    return ax
