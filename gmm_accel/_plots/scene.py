"""What a picture of a mixture shows: its components, some rows on the host, and their groups."""

import numbers
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from .. import (
    BayesianGaussianMixture,
    GaussianMixture,
    GaussianMixtureModel,
    Merging,
    Mixture,
    MixtureClassifier,
    StudentMixture,
)
from .._arrays.place import HOST, Array, backend_of, detached, namespace, to_numpy
from .._arrays.random import stream
from .._arrays.records import pick
from .._arrays.validation import as_array, as_rows, check_width, column_names, one_for_each_row
from .._data.dataset import as_source
from .._data.limits import censored_at, limit_pair
from .._em.scoring import Scorer
from .._mixture import density_of
from .._model.block import Block
from .._model.families import Family, family_of
from .._model.parameters import Parameters

Estimator = GaussianMixture | StudentMixture | BayesianGaussianMixture
Model = Estimator | GaussianMixtureModel | Mixture | MixtureClassifier | Merging

_MOST_ROWS = 30_000  # a picture cannot show more
_LEAST_OF_A_GROUP = 100  # rows that thinning leaves to a rare group
_MOST_CLASSES = 100
_TIED = 4  # rows for each distinct value, from which a column is taken to lie on a grid
_JITTER = 0.3  # of the grid's step, to either side
_LONGEST_AT_A_CENTRE = 3  # characters; longer names appear only in the legend
_UNKNOWN = ["", "nan", "None", "<NA>"]  # values of `color_by` that give no class


@dataclass(frozen=True)
class Groups:
    """What the colours stand for: components, classes or clusters. -1 is no group, and is grey."""

    title: str
    names: list[str]
    of_components: np.ndarray  # (K,)
    of_rows: np.ndarray  # (N,)
    centre_texts: list[str]  # (K,), or none

    @property
    def are_components(self) -> bool:
        return self.title == "Component"


@dataclass(frozen=True)
class Scene:
    family: Family
    parameters: Parameters  # a batch of one, on the host
    names: list[str]
    rows: np.ndarray  # (N, D), and N may be 0
    censored: np.ndarray  # (N, D): 0, or the direction from a censored row to its true values
    shown: np.ndarray  # (N,), their places among the rows that were given
    labels: np.ndarray  # (N,), their components, or -1
    groups: Groups
    row_weights: np.ndarray  # (N,), the given weights times the number of rows each stands for
    responsibilities: Callable[[], np.ndarray]  # (N, K), and a last column for any background

    @property
    def weights(self) -> np.ndarray:
        return self.parameters.weights[0]

    @property
    def means(self) -> np.ndarray:
        return self.parameters.means[0]

    @property
    def dof(self) -> np.ndarray | None:
        """The degrees of freedom (1, K), or None for normal components."""
        return getattr(self.parameters, "dof", None)

    @property
    def centre(self) -> np.ndarray:
        return np.average(self.means, axis=0, weights=self.weights)

    @property
    def within(self) -> np.ndarray:
        """Each column's variance (D,) within the components, summed by their weights."""
        return np.sum(self.weights[:, None] * self.parameters.variances[0], axis=0)

    @property
    def matrices(self) -> np.ndarray:
        """The covariance or scale matrices (K, D, D). Use it only on a scene of few columns."""
        return np.broadcast_to(self.parameters.matrices[0], (*self.means.shape, len(self.names)))

    @property
    def jittered_rows(self) -> np.ndarray:
        """With noise on the exact values of each column that lies on a grid, such as a rating."""
        exact = np.where(self.censored == 0, self.rows, np.nan)
        steps = np.array([step_of(column) for column in exact.T])
        noise = stream("jitter").uniform(-_JITTER, _JITTER, self.rows.shape)
        return self.rows + noise * steps * (self.censored == 0)

    def uncertainty(self) -> np.ndarray:
        """One minus the probability (N,) of each row's likeliest group."""
        each = self.responsibilities()
        owners = np.append(self.groups.of_components, -1)[: each.shape[1]]
        return 1 - (each @ (owners[:, None] == np.unique(owners))).max(axis=1).clip(max=1)

    def indices(self, columns: Any) -> list[int]:
        """The indices of columns that are given by index or by name."""
        given = [columns] if isinstance(columns, str | numbers.Integral) else list(columns)
        width = len(self.names)
        for column in given:
            if column not in self.names and column not in range(-width, width):
                raise ValueError(f"There is no column {column!r}. The columns are {self.names}.")
        found = [self.names.index(c) if isinstance(c, str) else int(c) % width for c in given]
        if len(set(found)) < len(found):
            raise ValueError(f"columns must be different; got {columns!r}.")
        return found

    def most_telling(self, count: int) -> list[int]:
        """The columns with the highest ratio of variance between components to that within them."""
        weights = np.sqrt(self.weights)  # so that a rare component counts too
        apart = weights @ (self.means - self.centre) ** 2
        return sorted(np.argsort(-apart / self.within, kind="stable")[:count].tolist())

    def of_columns(self, columns: list[int]) -> "Scene":
        parameters = self.family.marginal(self.parameters, np.array(columns))
        names = [self.names[column] for column in columns]
        rows, censored = self.rows[:, columns], self.censored[:, columns]
        return replace(self, parameters=parameters, names=names, rows=rows, censored=censored)

    def along(self, directions: np.ndarray, names: list[str]) -> "Scene":
        """The scene in the coordinates ``row @ directions``, for directions (D, M)."""
        parameters = self.family.along(self.parameters, directions)
        family, rows = family_of(self.family.kind, parameters), self.rows @ directions
        turned = replace(self, family=family, parameters=parameters, names=names)
        return replace(turned, rows=rows, censored=self.censored * self.within**0.5 @ directions)


def scene_of(
    model: Model, X: Any = None, sample_weight: Any = None, error_covariance: Any = None,
    censoring: Any = None, color_by: Any = None,
) -> Scene:  # fmt: skip
    inner = _inner_model(model)
    mixture = _mixture_of(inner)
    density, width = density_of(mixture.to("numpy")).in_full(), mixture.n_features
    if X is None:
        if color_by is not None:
            raise ValueError("color_by gives each row's class, so it needs the rows X too.")
        rows, labels = np.empty((0, width)), np.empty(0, int)
    else:
        rows = detached(as_rows(X))
        check_width(rows.shape[1], width, "the mixture")
        _check_names(inner, X)
        labels = _assigned(inner, mixture, rows, error_covariance, censoring, "labels")
    groups = _groups(model, mixture.n_components, labels, color_by)
    shown, row_weights = shown_groups(groups.of_rows)
    if X is not None and sample_weight is not None:
        weights = one_for_each_row(sample_weight, rows.shape[:1], "sample_weight")
        row_weights = row_weights * fetched(weights, shown)
    rows, errors = pick(rows, shown), _of_shown(error_covariance, shown, len(labels))
    limits = [_of_shown(limit, shown, len(labels), width) for limit in limit_pair(censoring) or ()]
    clipped, censored = censored_at(limits or None, rows)
    return Scene(
        family=density.family,
        parameters=density.parameters(HOST),
        names=list(getattr(inner, "feature_names_in_", column_titles(X, width))),
        rows=HOST.put(clipped, "float64"),
        censored=np.zeros(rows.shape, int) if censored is None else to_numpy(censored),
        shown=shown,
        labels=labels[shown],
        groups=replace(groups, of_rows=groups.of_rows[shown]),
        row_weights=row_weights,
        responsibilities=partial(
            _assigned, inner, mixture, rows, errors, limits or None, "responsibilities"
        ),
    )


def _of_shown(given: Any, shown: np.ndarray, n_rows: int, width: int = 1) -> Any:
    """The errors or the limit of the rows that are shown, unless all rows have the same."""
    is_by_row = np.shape(given)[:1] == (n_rows,) and (np.ndim(given) > 1 or width == 1)
    return pick(detached(as_array(given, "A limit or an error")), shown) if is_by_row else given


def _inner_model(model: Model) -> Any:
    """The estimator or mixture that has the components."""
    if isinstance(model, MixtureClassifier):
        check_is_fitted(model)
        return model.density_
    return model.model if isinstance(model, Merging) else model


def _mixture_of(model: Any) -> Mixture:
    if isinstance(model, Estimator):
        return model.mixture_
    if isinstance(model, GaussianMixtureModel):
        if (final := model.final_parameters) is None:
            raise NotFittedError("This GaussianMixtureModel is not fitted yet. Call fit first.")
        return Mixture(final["mixing_coeffs"], final["mean_vectors"], final["cov_matrices"])
    if not isinstance(model, Mixture):
        raise TypeError(
            f"model must be a fitted estimator or a Mixture; got {type(model).__name__}."
        )
    if model.means.ndim == 3:
        raise ValueError("This is a batch of mixtures. Plot one of them, such as mixture[0].")
    return model


def _check_names(model: Any, X: Any) -> None:
    fitted, names = list(getattr(model, "feature_names_in_", [])), column_names(X)
    if fitted and names and isinstance(names[0], str) and names != fitted:
        raise ValueError(
            f"X has the columns {names}, but the model was fitted to {fitted}. "
            "Give it the same ones, in the same order."
        )


def _assigned(
    model: Any, mixture: Mixture, rows: Array, errors: Any, limits: Any, what: Any
) -> np.ndarray:
    """The rows' "labels" or "responsibilities". Missing values are allowed in any model."""
    has_missing = bool(namespace(rows).any(rows != rows))
    if isinstance(model, Estimator) and not has_missing:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "X does not have valid feature names")
            predict = model.predict if what == "labels" else model.predict_proba
            return to_numpy(predict(rows, error_covariance=errors, censoring=limits))
    density = density_of(mixture)
    scorer = Scorer(
        density.components(), "the mixture", marginalize=has_missing, redundancy=density.redundancy
    )
    return to_numpy(
        scorer.each_row(as_source(Block(rows=rows, errors=errors, limits=limits)), what)
    )


def _groups(model: Any, n_components: int, labels: np.ndarray, color_by: Any) -> Groups:
    """Without `color_by`, a row is in the group of its most probable component."""
    title, owners = "Component", np.arange(n_components)
    names = list(map(str, owners))
    if isinstance(model, Merging):
        title, owners = "Cluster", model.clusters[model.n_clusters]
        names = names[: model.n_clusters]
    elif isinstance(model, MixtureClassifier):
        title, names = "Class", list(map(str, model.classes_))
        owners = np.repeat(range(len(names)), model.n_components_)
    is_short = max(map(len, names)) <= _LONGEST_AT_A_CENTRE
    texts = [names[owner] for owner in owners] if is_short else []
    if color_by is None:
        return Groups(title, names, owners, np.append(owners, -1)[labels], texts)
    known, of_rows = _classes(color_by, len(labels), names if title == "Class" else [])
    owners = owners if title == "Class" else np.full(n_components, -1)
    return Groups(str(getattr(color_by, "name", None) or "Class"), known, owners, of_rows, texts)


def _classes(color_by: Any, n_rows: int, first: list[str]) -> tuple[list[str], np.ndarray]:
    """The names, which begin with `first`, and each row's index into them."""
    cells = to_numpy(detached(color_by)) if backend_of(color_by) else np.asarray(color_by, object)
    if cells.shape != (n_rows,):
        raise ValueError(f"color_by needs a class for each of {n_rows} rows; got {cells.shape}.")
    texts = list(map(str, cells.tolist()))
    found = {text: cell for text, cell in zip(texts, cells, strict=True) if text not in _UNKNOWN}
    if len(found) > max(_MOST_CLASSES, len(first)):
        raise ValueError(f"color_by has {len(found):,} classes, and may have {_MOST_CLASSES}.")
    rising = sorted(found, key=lambda text: (isinstance(found[text], str), found[text]))
    categories = map(str, getattr(getattr(color_by, "dtype", None), "categories", ()))
    names = list(dict.fromkeys([*first, *filter(found.__contains__, categories), *rising]))
    places = {name: place for place, name in enumerate(names)}
    return names, np.array([places.get(text, -1) for text in texts])


def shown_rows(n_rows: int) -> np.ndarray:
    """Indices in a fixed random order, so that sorted rows do not hide one group under another."""
    return stream("plotted rows").choice(n_rows, min(n_rows, _MOST_ROWS), replace=False)


def shown_groups(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Like `shown_rows`, but rare groups keep their rows. Also how many rows each stands for."""
    _, groups, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    least = min(_LEAST_OF_A_GROUP, _MOST_ROWS / max(len(sizes), 1))
    chances = np.maximum(_MOST_ROWS / max(len(labels), 1), least / sizes).clip(max=1)[groups]
    rng = stream("plotted values")
    shown = rng.permutation(np.flatnonzero(rng.random(len(labels)) < chances))
    return shown, 1 / chances[shown]


def step_of(values: np.ndarray) -> float:
    """The usual gap between values (N,) that mostly repeat each other, and otherwise 0."""
    distinct = np.unique(known := values[np.isfinite(values)])
    return float(np.median(np.diff(distinct))) if 1 < len(distinct) <= len(known) / _TIED else 0.0


def fetched(array: Array, indices: np.ndarray, axis: int = 0) -> np.ndarray:
    return HOST.put(pick(detached(array), indices, axis), "float64")


def column_titles(X: Any, n_features: int) -> list[str]:
    """A data frame's own names, or else numbers from 1, as on the command line."""
    numbered = (f"Column {index + 1}" for index in range(n_features))
    return [str(name) for name in column_names(X) or numbered]
