"""What a picture of a mixture shows: its components, and some rows with their labels."""

import numbers
import warnings
from dataclasses import dataclass, replace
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
from .._arrays.place import HOST, Array, detached, namespace, to_numpy
from .._arrays.validation import as_rows, check_width, column_names, one_for_each_row
from .._data.dataset import as_source
from .._em.scoring import Scorer
from .._mixture import density_of
from .._model.block import Block
from .._model.families import Family, family_of
from .._model.families.student import StudentParameters
from .._model.parameters import Parameters
from .groups import Groups, groups_of
from .rows import column_titles, fetched, shown_groups

Estimator = GaussianMixture | StudentMixture | BayesianGaussianMixture
Model = Estimator | GaussianMixtureModel | Mixture | MixtureClassifier | Merging


@dataclass(frozen=True)
class Scene:
    family: Family
    parameters: Parameters  # a batch of one, on the host
    names: list[str]
    rows: np.ndarray  # (N, D), and N may be 0
    shown: np.ndarray  # (N,), their places among the rows that were given
    labels: np.ndarray  # (N,), their components, with -1 for a background
    groups: Groups
    row_weights: np.ndarray  # (N,), which make up for the thinning

    @property
    def weights(self) -> np.ndarray:
        return self.parameters.weights[0]

    @property
    def means(self) -> np.ndarray:
        return self.parameters.means[0]

    @property
    def dof(self) -> np.ndarray | None:
        """(1, K), if the components are Students."""
        return self.parameters.dof if isinstance(self.parameters, StudentParameters) else None

    @property
    def matrices(self) -> np.ndarray:
        """The covariances (K, D, D), or a Student's scales. Ask only after narrowing the scene."""
        return np.broadcast_to(self.parameters.matrices[0], (*self.means.shape, len(self.names)))

    def indices(self, columns: Any) -> list[int]:
        """Of columns that are given by index or by name."""
        wanted = [columns] if isinstance(columns, str | numbers.Integral) else list(columns)
        width = len(self.names)
        for column in wanted:
            if column not in self.names and column not in range(-width, width):
                raise ValueError(f"There is no column {column!r}. The columns are {self.names}.")
        found = [self.names.index(c) if isinstance(c, str) else int(c) % width for c in wanted]
        if len(set(found)) < len(found):
            raise ValueError(f"columns must be different; got {columns!r}.")
        return found

    def most_telling(self, count: int) -> list[int]:
        """The columns with the most variance between the components for that within them."""
        centre = np.average(self.means, axis=0, weights=self.weights)
        weights = np.sqrt(self.weights)  # so that a rare component counts too
        apart = weights @ (self.means - centre) ** 2
        within = np.sum(self.weights[:, None] * self.parameters.variances[0], axis=0)
        return sorted(np.argsort(-apart / within, kind="stable")[:count].tolist())

    def of_columns(self, columns: list[int]) -> "Scene":
        parameters = self.family.marginal(self.parameters, np.array(columns))
        names = [self.names[column] for column in columns]
        return replace(self, parameters=parameters, names=names, rows=self.rows[:, columns])

    def along(self, directions: np.ndarray, names: list[str]) -> "Scene":
        """The scene in the coordinates ``row @ directions``, for directions (D, M)."""
        parameters = self.family.along(self.parameters, directions)
        family, rows = family_of(self.family.kind, parameters), self.rows @ directions
        return replace(self, family=family, parameters=parameters, names=names, rows=rows)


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
        labels = to_numpy(_labels(inner, mixture, rows, error_covariance, censoring))
    groups = groups_of(model, mixture.n_components, labels, color_by)
    shown, row_weights = shown_groups(groups.of_rows)
    if X is not None and sample_weight is not None:
        weights = one_for_each_row(sample_weight, rows.shape[:1], "sample_weight")
        row_weights = row_weights * fetched(weights, shown)
    return Scene(
        family=density.family,
        parameters=density.parameters(HOST),
        names=list(getattr(inner, "feature_names_in_", column_titles(X, width))),
        rows=fetched(rows, shown),
        shown=shown,
        labels=labels[shown],
        groups=replace(groups, of_rows=groups.of_rows[shown]),
        row_weights=row_weights,
    )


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


def _labels(model: Any, mixture: Mixture, rows: Array, errors: Any, limits: Any) -> Array:
    """Each row's component. Missing values are allowed here, whatever the model's settings."""
    has_missing = bool(namespace(rows).any(rows != rows))
    if isinstance(model, Estimator) and not has_missing:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "X does not have valid feature names")
            return model.predict(rows, error_covariance=errors, censoring=limits)
    density = density_of(mixture)
    scorer = Scorer(
        density.components(), "the mixture", marginalize=has_missing, redundancy=density.redundancy
    )
    return scorer.each_row(as_source(Block(rows=rows, errors=errors, limits=limits)), "labels")
