"""What the scikit-learn style estimators share."""

import math
import os
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.utils.validation import validate_data

from .._arrays.place import Array, backend_of, copied, to_numpy
from .._arrays.random import RandomState
from .._arrays.validation import (
    check_number,
    check_shape,
    check_width,
    column_names,
    heading,
)
from .._data.dataset import Dataset, as_source
from .._data.sources import Source
from .._em.scoring import Scorer
from .._mixture import Mixture, mixture_of
from .._model.block import Block
from .._model.components import Components, Wanted
from .._model.density import Density
from .._model.parameters import check_finite
from .._search.posing import number_above
from .._search.spec import FitOptions, ModelSpec
from .attributes import Attributes
from .interchange import to_sklearn
from .migrations import migrated
from .saving import save
from .settings import (
    check_observable,
    dataset_of,
    marginalizes,
    options_of,
    spec_of,
    target_of,
)
from .summary import summary


class MixtureEstimator(Attributes, DensityMixin, BaseEstimator):
    warm_start: bool
    weights_: Array
    means_: Array
    covariances_: Array
    precisions_: Array
    precisions_cholesky_: Array
    converged_: bool
    n_iter_: int
    lower_bound_: float
    lower_bounds_: list[float]
    engine_: str
    n_features_in_: int
    feature_names_in_: np.ndarray
    n_samples_seen_: float
    weighting_: str | None

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        raise NotImplementedError

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit, then label the same rows.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.

        Returns
        -------
        array (N,)
        """
        return self.fit(X, sample_weight=sample_weight).predict(X)

    def predict(self, X: Any, *, error_covariance: Any = None, censoring: Any = None) -> Array:
        """The most probable component of each row.

        Parameters
        ----------
        X : rows (N, D)
        error_covariance, censoring : optional
            As for `GaussianMixture.fit`.

        Returns
        -------
        array (N,)
            A background's label is -1.
        """
        return self._each_row(Block(rows=X, errors=error_covariance, limits=censoring), "labels")

    def predict_proba(
        self, X: Any, *, error_covariance: Any = None, censoring: Any = None
    ) -> Array:
        """Each component's probability given each row.

        Parameters
        ----------
        X : rows (N, D)
        error_covariance, censoring : optional
            As for `GaussianMixture.fit`.

        Returns
        -------
        array (N, K)
            A background adds a last column.
        """
        return self._each_row(
            Block(rows=X, errors=error_covariance, limits=censoring), "responsibilities"
        )

    def score_samples(
        self, X: Any, *, error_covariance: Any = None, censoring: Any = None
    ) -> Array:
        """The log-density of each row.

        Parameters
        ----------
        X : rows (N, D)
        error_covariance, censoring : optional
            As for `GaussianMixture.fit`.

        Returns
        -------
        array (N,)
        """
        return self._each_row(
            Block(rows=X, errors=error_covariance, limits=censoring), "log_density"
        )

    def score(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        error_covariance: Any = None,
        censoring: Any = None,
    ) -> float:
        """The mean log-likelihood per row.

        Parameters
        ----------
        X, y, sample_weight, error_covariance, censoring
            As for `GaussianMixture.fit`.

        Returns
        -------
        float
        """
        scorer, source = self._scoring(
            Block(rows=X, weights=sample_weight, errors=error_covariance, limits=censoring)
        )
        total, summary = scorer.total(source)
        return total / float(summary.weight[0])

    def sample(self, n_samples: int = 1, random_state: RandomState = None) -> tuple[Array, Array]:
        """Draw new rows, in mixed order.

        Parameters
        ----------
        n_samples : int, default 1
        random_state : int, Generator or RandomState, optional
            By default, the estimator's.

        Returns
        -------
        rows : array (n_samples, D)
        labels : array (n_samples,)
        """
        seed = self.random_state if random_state is None else random_state
        return mixture_of(self._density).sample(n_samples, seed)

    def summary(self, *, max_columns: int | None = 24, max_components: int | None = 20) -> str:
        """A short report of the fit: sizes, means, spreads, the criteria and the entropy.

        The entropy is as in a `Selection`. A fit of over 10,000 rows estimates it from so many.

        Parameters
        ----------
        max_columns, max_components : int or None, default 24 and 20
            How many of the first columns, and of the heaviest components, to show. None shows all.

        Returns
        -------
        str
        """
        density, n_rows = self._density, self._sample_size
        return summary(self, density, n_rows, self._fit_report(), max_columns, max_components)

    def to_sklearn(self) -> Any:
        """The fitted model as scikit-learn's own class, for programs that check it.

        A covariance type that it lacks becomes the narrowest of its four that holds the same
        density. Student components and a background are refused.

        Returns
        -------
        sklearn.mixture.GaussianMixture or BayesianGaussianMixture
            With copies of the attributes as NumPy arrays, and its own defaults for "auto".

        Examples
        --------
        >>> import gmm_accel as ga
        >>> ga.GaussianMixture(covariance_type="tied_diag").fit([[0.0], [2.0]]).to_sklearn()
        GaussianMixture(covariance_type='diag', max_iter=1000)
        """
        return to_sklearn(self, self._density)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one safetensors file, which `gmm_accel.load` opens anywhere.

        Parameters
        ----------
        path : path
            If the write fails, an earlier file there stays whole.
        """
        self._check_usable()
        save(self, path)

    @property
    def mixture_(self) -> Mixture:
        """The `Mixture` that the fitted attributes define just now."""
        own = self._density
        return mixture_of(own.holding(own.stored.map(copied)))

    @property
    def redundant_columns_(self) -> np.ndarray:
        """The indices of the columns that the fit set aside, as constants or combinations."""
        redundancy = self._density.redundancy
        return np.flatnonzero(redundancy.is_redundant if redundancy else [])

    def __getstate__(self) -> dict[str, Any]:
        """Without what an edit has outdated, so that the copy cannot fall back on that."""
        outdated = []
        with suppress(ValueError, TypeError):  # a half-edited model is refused when it is used
            outdated = self._outdated()
            self._read()
            outdated = []
        self._share()
        return {name: v for name, v in super().__getstate__().items() if name not in outdated}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(migrated(self, state))
        self._remember()

    @property
    def _sample_size(self) -> float | None:
        """Of the rows fitted so far, if that is known."""
        seen = getattr(self, "n_samples_seen_", None)
        return seen and seen * self._rows_per_weight

    def _posed(self, given: Block) -> tuple[ModelSpec, Dataset, FitOptions]:
        """The arguments of `fit` that the settings and these rows stand for."""
        source = as_source(given, target_of(self))
        spec = spec_of(self)
        dataset, options = dataset_of(self, source), options_of(self)
        if self.warm_start and self.__sklearn_is_fitted__():
            previous = self._resumable(spec, dataset)
            objective = getattr(self, "lower_bound_", -math.inf)
            options = replace(options, previous=previous, previous_objective=objective)
        return spec, dataset, options

    def _resumable(self, spec: ModelSpec, dataset: Dataset) -> Density:
        """The fitted mixture, if a fit of this model to these rows can go on from it."""
        try:
            fitted = self._density
        except ValueError as error:
            raise ValueError(
                f"The fitted attributes are no start for covariance_type={self.covariance_type!r}. "
                f"If you changed that, fit afresh, without warm_start. {error}"
            ) from error
        check_width(dataset.n_features, fitted.n_features, type(self).__name__)
        if fitted.n_components != self.n_components:
            raise ValueError(
                f"The fitted model has {fitted.n_components} components, so it cannot go on with "
                f"n_components={self.n_components}. Fit afresh, without warm_start."
            )
        old, new = (family.extra_shapes(1, 1) for family in (fitted.family, spec.family))
        if any(old[name] != new[name] for name in old.keys() & new.keys()):
            raise ValueError(
                "The fitted model has another rank than the settings ask for. "
                "Fit afresh, without warm_start."
            )
        return fitted

    def _assigning(self, plain: Components) -> Components:
        """What gives rows their responsibilities. Their density is always the mixture's own."""
        return plain

    def _scorer(self, *, inexact: bool = False, assigns: bool = False) -> Scorer:
        """It is kept, with its prepared passes, until an attribute or a setting changes.

        Rows are `inexact` if they may have errors, or missing or censored values. A scorer
        `assigns` if it is to give labels or responsibilities.
        """
        reading, marginalize = self._read(), marginalizes(self)
        assert reading.density
        inexact = bool(reading.density.redundancy) and (inexact or marginalize)
        scorer = reading.scorers.get(inexact)
        settings = target_of(self), self.engine, self.n_jobs, marginalize
        if not (scorer and scorer.settings == settings):
            own = reading.density.for_inexact_rows() if inexact else reading.density
            scorer = Scorer(own.components(), type(self).__name__, *settings, own.redundancy)
            reading.scorers[inexact] = scorer
        components = self._assigning(scorer.components) if assigns else scorer.components
        return scorer if components is scorer.components else replace(scorer, components=components)

    def _scoring(
        self, given: Block, *, inexact: bool = False, assigns: bool = False
    ) -> tuple[Scorer, Source]:
        self._read()  # a model that is not fitted says so before the rows are looked at
        source = as_source(given, target_of(self))
        check_source(self, source)
        return self._scorer(inexact=inexact or source.is_inexact, assigns=assigns), source

    def _each_row(self, given: Block, wanted: Wanted) -> Array:
        assigns = wanted != "log_density"
        scorer = self._scorer(assigns=assigns)
        unnamed = not hasattr(self, "feature_names_in_")
        is_exact = sum(part is not None for part in vars(given).values()) == 1  # the rows alone
        if unnamed and is_exact and scorer.takes_directly(given.rows):
            return scorer.directly(given.rows, wanted)
        scorer, source = self._scoring(given, assigns=assigns)
        return scorer.each_row(source, wanted)

    def _fit_report(self) -> list[str]:
        """The lines of `summary` on how the fit ended."""
        if not hasattr(self, "converged_"):
            return []
        state = (
            f"{'Converged' if self.converged_ else 'Not converged'} after {self.n_iter_} passes."
        )
        if self._entropy is not None:
            state += f" Entropy {self._entropy:.3f}, where 1 is crisp classes."
        if not hasattr(self, "lower_bound_"):  # the density of classes that were fitted apart
            return [state]
        return [state, self._objective_report()]

    def _objective_report(self) -> str:
        return f"The fit ended at an objective of {self.lower_bound_:.6g}."

    def _check_usable(self) -> None:
        """Refuse whatever would fail, or mislead, when a saved model is used."""
        density = self._density
        if hasattr(self, "feature_names_in_"):
            check_shape(self.feature_names_in_, (density.n_features,), "columns")
        if self._floor is not None:
            check_shape(self._floor, (density.n_features,), "_floor")
            check_finite(self._floor, "_floor")
        check_number("n_samples_seen_", getattr(self, "n_samples_seen_", 0), 0)
        number_above("_rows_per_weight", self._rows_per_weight, 0)
        number_above("_counted_share", self._counted_share, 0)
        with np.errstate(all="ignore"):
            constants = to_numpy(self._assigning(density.components()).constants)
        check_shape(constants, (1, density.n_components), "The posterior")
        if np.isnan(constants).any():
            raise ValueError("The posterior holds NaN.")


def check_source(model: Any, source: Source) -> None:
    """Refuse rows that a fitted model is not for."""
    table = source.first_table
    table = heading(table) if (names := column_names(table)) else table
    if names or (hasattr(model, "feature_names_in_") and backend_of(table)):
        validate_data(model, table, reset=False, skip_check_array=True, ensure_2d=False)
    # An older scikit-learn cannot read the names of every library's frames.
    fitted = list(getattr(model, "feature_names_in_", []))
    if fitted and names and isinstance(names[0], str) and names != fitted:
        raise ValueError(
            f"X has the columns {names}, but the model was fitted to {fitted}. "
            "Give it the same ones, in the same order."
        )
    check_observable(model, source)
