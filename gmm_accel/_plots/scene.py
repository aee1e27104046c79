"""What a picture of a mixture shows: its components, and some rows with their labels."""

import numbers
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .._arrays.place import HOST, detached, namespace, to_numpy
from .._arrays.validation import as_rows, check_width, one_for_each_row
from .._data.dataset import as_source
from .._estimators.base import MixtureEstimator
from .._estimators.classic import GaussianMixtureModel
from .._estimators.classifier import MixtureClassifier
from .._inference.merging import Merging
from .._mixture import Mixture
from .._model.block import Block
from .._model.families import Family, family_of
from .._model.families.student import StudentParameters
from .._model.parameters import Parameters
from .groups import Groups, groups_of
from .rows import column_titles, fetched, shown_groups

Model = MixtureEstimator | GaussianMixtureModel | Mixture | MixtureClassifier | Merging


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
    density: Any = model.model if isinstance(model, Merging) else model
    if isinstance(model, MixtureClassifier):
        check_is_fitted(model)
        density = model.density_
    mixture = _mixture_of(density)
    full = mixture.to("numpy")._in_full()
    parameters, width = full._parameters(HOST), mixture.n_features
    names = list(getattr(density, "feature_names_in_", column_titles(X, width)))
    if X is None:
        if color_by is not None:
            raise ValueError("color_by gives each row's class, so it needs the rows X too.")
        none = np.empty(0, int)
        groups = groups_of(model, mixture.n_components, none, None)
        return Scene(
            full._family, parameters, names, np.empty((0, width)), none, none, groups, none
        )
    rows = detached(as_rows(X))
    check_width(rows.shape[1], width, "the mixture")
    if isinstance(density, MixtureEstimator) and hasattr(X, "columns"):
        density._check_source(as_source(Block(rows=X)))
    components = (density if isinstance(density, MixtureEstimator) else mixture)._components()
    has_missing = bool(namespace(rows).any(rows != rows))
    scorer = mixture._scorer("the mixture", components=components, marginalize=has_missing)
    given = as_source(Block(rows=rows, errors=error_covariance, limits=censoring))
    labels = to_numpy(scorer.each_row(given, "labels"))
    groups = groups_of(model, mixture.n_components, labels, color_by)
    shown, row_weights = shown_groups(groups.of_rows)
    if sample_weight is not None:
        weights = one_for_each_row(sample_weight, rows.shape[:1], "sample_weight")
        row_weights = row_weights * fetched(weights, shown)
    groups = replace(groups, of_rows=groups.of_rows[shown])
    return Scene(
        full._family, parameters, names, fetched(rows, shown), shown, labels[shown], groups,
        row_weights,
    )  # fmt: skip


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
