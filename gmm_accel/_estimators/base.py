"""What the scikit-learn style estimators share."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import validate_data

from .._arrays.place import Array, backend_of
from .._arrays.random import RandomState
from .._arrays.validation import check_choice, check_number, check_width, column_names, heading
from .._data.dataset import as_source
from .._data.sources import Layout, Source, Target
from .._data.summary import WEIGHTINGS
from .._em.fixed import NOTHING_FIXED, Fixed
from .._em.rule import Rule
from .._em.scoring import Scorer
from .._em.state import Run
from .._engines.selection import ENGINE_NAMES
from .._mixture import Mixture
from .._model.block import Block
from .._model.components import Components, Wanted
from .._model.covariance import CovarianceType, check_columns, covariance_type_named
from .._model.families import Family
from .._model.families.gaussian import Gaussian
from .._model.parameters import Parameters
from .._search.problem import Problem
from .._search.search import Search
from .._search.starts import INIT_METHODS
from . import attributes
from .boundary import as_attribute, as_start, reduced, set_aside
from .interchange import report_overrides, to_sklearn
from .saving import migrated, save
from .settings import Settings
from .summary import summary
from .watching import progress_bar, reporting_compiles


class MixtureEstimator(Settings, DensityMixin, BaseEstimator):
    _saved_as: ClassVar[str]  # the class that a file of this one, or of a user's subclass, opens as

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
    _rows_per_weight = 1.0  # times `n_samples_seen_`, it is the sample size
    _counted_share = 1.0  # of the fitted rows' weight, in those that had a value
    # Whether `lower_bound_` is the mean log-likelihood of these attributes. An edit ends that.
    _ended_at_likelihood = True
    _entropy: float | None = None  # of the fitted rows' classes, until the attributes change
    _redundancy: dict[str, Any] | None = None  # the fields of a `Redundancy`
    # Set by the layer, which keeps no `Redundancy`: set aside only what covariances can express.
    _covariances_suffice = False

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
        n_samples : int
        random_state : None, int, Generator or RandomState
            By default, the estimator's.

        Returns
        -------
        rows : array (n_samples, D)
        labels : array (n_samples,)
        """
        seed = self.random_state if random_state is None else random_state
        return self._mixture.sample(n_samples, seed)

    def summary(self, *, max_columns: int | None = 24, max_components: int | None = 20) -> str:
        """A short report of the fit: sizes, means, spreads, the criteria and the entropy.

        The entropy is as in a `Selection`. A fit of over 10,000 rows estimates it from so many.

        Parameters
        ----------
        max_columns, max_components : int or None
            How many of the first columns, and of the heaviest components, to show. None shows all.

        Returns
        -------
        str
        """
        return summary(self, max_columns, max_components)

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
        return to_sklearn(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one safetensors file, which `gmm_accel.load` opens anywhere.

        Parameters
        ----------
        path : path
            If the write fails, an earlier file there stays whole.
        """
        save(self, path)

    @property
    def mixture_(self) -> Mixture:
        """The `Mixture` that the fitted attributes define just now."""
        own = self._mixture
        return own._changed(own._stored.map(attributes.copied))

    @property
    def redundant_columns_(self) -> np.ndarray:
        """The indices of the columns that the fit set aside, as constants or combinations."""
        return set_aside(self._mixture)

    def __sklearn_is_fitted__(self) -> bool:
        own = vars(self).keys()
        return own >= {"weights_", "means_"} and not own.isdisjoint(attributes.SPREADS)

    def __getstate__(self) -> dict[str, Any]:
        """Without what an edit has outdated, so that the copy cannot fall back on that."""
        outdated = []
        with suppress(ValueError, TypeError):  # a half-edited model is refused when it is used
            outdated = attributes.outdated(self)
            self._read()
            outdated = []
        return {name: v for name, v in super().__getstate__().items() if name not in outdated}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(migrated(self, state))
        attributes.remember(self)

    @property
    def _kind(self) -> CovarianceType:
        return covariance_type_named(self.covariance_type)

    @property
    def _target(self) -> Target:
        return Target(self.backend, self.device)

    @property
    def _marginalize(self) -> bool:
        return False

    @property
    def _fixed(self) -> Fixed:
        return NOTHING_FIXED

    @property
    def _resumes(self) -> bool:
        return bool(self.warm_start) and self.__sklearn_is_fitted__()

    @property
    def _sample_size(self) -> float | None:
        """Of the rows fitted so far, if that is known."""
        seen = getattr(self, "n_samples_seen_", None)
        return seen and seen * self._rows_per_weight

    def _family(self) -> Family:
        """The one that the settings ask for."""
        return Gaussian(self._kind)

    def _fitted_family(self) -> Family:
        """The one that the attributes belong to."""
        return self._family()

    def _read(self) -> attributes.Reading:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet. Call fit, or assign "
                f"weights_, means_ and {self._family().spread_name}."
            )
        return attributes.read(self, self._fitted_family())

    @property
    def _mixture(self) -> Mixture:
        mixture = self._read().mixture
        assert mixture
        return mixture

    def _components(self) -> Components:
        return self._assigning(self._read())

    def _assigning(self, reading: attributes.Reading) -> Components:
        """What gives rows their responsibilities. Their density is always the mixture's own."""
        return reading.components

    def _current(self, problem: Problem) -> Parameters:
        """The fitted parameters, as a start for more fitting."""
        return as_start(self._resumable(problem), problem)

    def _resumable(self, problem: Problem) -> Mixture:
        """The fitted mixture, if a fit of this problem can go on from it."""
        try:
            mixture = self._mixture
        except ValueError as error:
            raise ValueError(
                f"The fitted attributes are no start for covariance_type={self.covariance_type!r}. "
                f"If you changed that, fit afresh, without warm_start. {error}"
            ) from error
        check_width(problem.n_given_features, mixture.n_features, type(self).__name__)
        if mixture.n_components != self.n_components:
            raise ValueError(
                f"The fitted model has {mixture.n_components} components, so it cannot go on with "
                f"n_components={self.n_components}. Fit afresh, without warm_start."
            )
        sizes = self.n_components, problem.n_features
        old, new = (family.extra_shapes(*sizes) for family in (mixture._family, problem.family))
        if old.get("loadings_") != new.get("loadings_"):
            raise ValueError(
                "The fitted model has another rank than the settings ask for. "
                "Fit afresh, without warm_start."
            )
        return mixture

    def _scorer(self, *, inexact: bool = False, assigns: bool = False) -> Scorer:
        """It is kept, with the passes that it has prepared, while all that it is made of stays.

        Rows are `inexact` if they may have errors, or missing or censored values. A scorer
        `assigns` if it is to give labels or responsibilities.
        """
        reading = self._read()
        reading = reading.for_inexact_rows if inexact or self._marginalize else reading
        settings = self._target, self.engine, self.n_jobs, self._marginalize
        scorer = reading.scorer
        components = self._assigning(reading) if assigns else reading.components
        if not (scorer and scorer.components is components and scorer.settings == settings):
            assert reading.mixture
            scorer = reading.mixture._scorer(type(self).__name__, *settings, components=components)
            reading.scorer = scorer
        return scorer

    def _scoring(
        self, given: Block, *, inexact: bool = False, assigns: bool = False
    ) -> tuple[Scorer, Source]:
        self._read()  # a model that is not fitted says so before the rows are looked at
        source = as_source(given, self._target)
        self._check_source(source)
        return self._scorer(inexact=inexact or source.is_inexact, assigns=assigns), source

    def _each_row(self, given: Block, wanted: Wanted) -> Array:
        assigns = wanted != "log_density"
        scorer = self._scorer(assigns=assigns)
        unnamed = not hasattr(self, "feature_names_in_")
        is_exact = given.errors is None and given.limits is None
        if unnamed and is_exact and scorer.takes_directly(given.rows):
            return scorer.directly(given.rows, wanted)
        scorer, source = self._scoring(given, assigns=assigns)
        return scorer.each_row(source, wanted)

    def _check_source(self, source: Source) -> None:
        """Refuse rows that the fitted model is not for."""
        table = source.first_table
        table = heading(table) if (names := column_names(table)) else table
        if names or (hasattr(self, "feature_names_in_") and backend_of(table)):
            validate_data(self, table, reset=False, skip_check_array=True, ensure_2d=False)
        # An older scikit-learn cannot read the names of every library's frames.
        fitted = list(getattr(self, "feature_names_in_", []))
        if fitted and names and isinstance(names[0], str) and names != fitted:
            raise ValueError(
                f"X has the columns {names}, but the model was fitted to {fitted}. "
                "Give it the same ones, in the same order."
            )

    def _check_settings(self) -> None:
        check_number("n_components", self.n_components, 1, whole=True)
        covariance_type_named(self.covariance_type)
        check_number("tol", self.tol, 0, auto=True)
        check_number("max_iter", self.max_iter, 0, whole=True)
        check_number("n_init", self.n_init, 1, whole=True, auto=True)
        if not isinstance(self.verbose, bool):
            check_number("verbose", self.verbose, 0, whole=True)
        check_number("verbose_interval", self.verbose_interval, 1, whole=True)
        check_choice("init_params", self.init_params, INIT_METHODS)
        check_choice("engine", self.engine, ENGINE_NAMES)
        check_choice("weighting", self.weighting, WEIGHTINGS)
        check_choice("warm_start", self.warm_start, (True, False))
        check_choice("accelerate", self.accelerate, (True, False))
        if self.n_jobs not in (None, -1):
            check_number("n_jobs, unless it is None or -1,", self.n_jobs, 1, whole=True)

    @contextmanager
    def _fitting_context(self, source: Source, *, online: bool = False) -> Iterator[Problem]:
        """The checked problem of fitting this estimator to a source, in the context to solve it."""
        self._check_settings()
        check_columns(self.covariance_type, source.layout.n_features)
        report_overrides(type(self))
        with source.layout.place.active():
            problem = self._problem(source)
            if not online:
                problem.check_enough_rows()
            with problem.solving(), reporting_compiles(bool(self.verbose)):
                yield problem

    def _problem(self, source: Source, of_all: Problem | None = None) -> Problem:
        return Problem(
            source, self._family(), self.n_components, self.random_state,
            self.engine, self.n_jobs, self._marginalize,
            of_all.weighting if of_all else self.weighting, of_all=of_all,
        )  # fmt: skip

    @property
    def _sets_columns_aside(self) -> bool:
        return True

    def _reduced(self, problem: Problem) -> Problem:
        return reduced(self, problem) if self._sets_columns_aside else problem

    @contextmanager
    def _searching(self, problem: Problem, rule: Rule) -> Iterator[Search]:
        """A search with this estimator's settings, in the context of its progress bar."""
        with progress_bar(self.verbose, self.verbose_interval) as observe:
            yield Search(
                problem=problem,
                rule=rule,
                tol=self.tol,
                max_iter=self.max_iter,
                n_init=self.n_init,
                init_params=self.init_params,
                accelerate=self.accelerate,
                observe=observe,
            )

    def _fitted(self, problem: Problem, run: Run) -> dict[str, Any]:
        """The attributes that describe a run of one member."""
        run = replace(run, trace=problem.as_reported(run.trace))
        return {
            **parameter_attributes(problem, run.parameters),
            **weight_attributes(problem),
            "converged_": bool(run.converged[0]),
            "n_iter_": int(run.passes[0]),
            "lower_bound_": float(run.objective[0]),
            "lower_bounds_": run.trace[0, 1 : run.passes[0] + 1].tolist(),
            "engine_": problem.engine_name(run.parameters),
        }

    def _adopt(self, fitted: dict[str, Any], source: Source) -> Self:
        """Become the new fit all at once, so that a failure before now leaves the old one whole."""
        names = column_names(source.first_table)
        if names and all(isinstance(name, str) for name in names):
            fitted["feature_names_in_"] = np.array(names, dtype=object)
        outdated = (*attributes.DEFINING, "feature_names_in_", "_ended_at_likelihood", "_entropy")
        kept = {name: value for name, value in vars(self).items() if name not in outdated}
        self.__dict__ = kept | fitted
        attributes.remember(self)
        return self


def parameter_attributes(problem: Problem, parameters: Parameters) -> dict[str, Any]:
    """The attributes that hold one member's parameters, for all the columns."""
    arrays = problem.family.to_arrays(problem.embedded(parameters))
    return {
        **{name: published(array, problem.source.layout) for name, array in arrays.items()},
        "n_features_in_": problem.n_given_features,
        **as_attribute(problem),
    }


def weight_attributes(problem: Problem) -> dict[str, Any]:
    """The attributes that say how much the fitted rows weigh, and what that was taken to mean."""
    summary = (problem.whole or problem).summary
    return {
        "n_samples_seen_": float(summary.weight[0]),
        "weighting_": summary.weighting,
        "_counted_share": float(problem.counted_share[0]),
        "_rows_per_weight": float(summary.rows_per_weight[0]),
    }


def published(batch_of_one: Array, layout: Layout) -> Array:
    """A fitted attribute: an array of its own, in the type, device and dtype of the rows."""
    array = layout.origin.put(batch_of_one[0, ...], layout.dtype)
    return layout.origin.xp.asarray(array, copy=True)
