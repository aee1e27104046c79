"""What the scikit-learn style estimators share once they are fitted."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import validate_data

from .._arrays.place import Array, Place, backend_of, detached, dtype_of, widened
from .._arrays.random import RandomState
from .._arrays.validation import as_array, check_choice, check_number, check_width, working_dtype
from .._core.checks import check_finite, check_shapes, check_weights, upper_factors
from .._core.covariance import CovarianceType, covariance_type_named
from .._core.parameters import Components, Parameters
from .._engines.selection import ENGINES
from .._fitting.loop import Run
from .._fitting.problem import Problem
from .._fitting.scoring import Scorer
from .._fitting.search import MOST_STARTS
from .._fitting.starts import INIT_METHODS
from .._mixture import Mixture
from .._sources.base import Layout, Source, Target

_DEFINING = ("weights_", "means_", "precisions_cholesky_")


class MixtureEstimator(DensityMixin, BaseEstimator):
    n_components: int
    covariance_type: str
    tol: float | str
    max_iter: int
    n_init: int | str
    init_params: str
    random_state: RandomState
    warm_start: bool
    verbose: int
    verbose_interval: int
    backend: str | None
    device: Any
    engine: str
    accelerate: bool
    n_jobs: int | None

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

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        raise NotImplementedError

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit, then label the same rows."""
        return self.fit(X, sample_weight=sample_weight).predict(X)

    def predict(self, X: Any) -> Array:
        """The most probable component (N,) of each row."""
        return self._scorer(X).each_row(X, "labels")

    def predict_proba(self, X: Any) -> Array:
        """Each component's probability (N, K) given each row."""
        return self._scorer(X).each_row(X, "responsibilities")

    def score_samples(self, X: Any) -> Array:
        """The log-density (N,) of each row."""
        return self._scorer(X).each_row(X, "log_density")

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log-likelihood per row."""
        total, weight = self._scorer(X).total(X, sample_weight)
        return total / weight

    def sample(self, n_samples: int = 1, random_state: RandomState = None) -> tuple[Array, Array]:
        """New rows in mixed order, and their components. The seed defaults to the estimator's."""
        seed = self.random_state if random_state is None else random_state
        return self.mixture_.sample(n_samples, seed)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one safetensors file, which `gmm_accel.load` opens anywhere."""
        from .saving import save  # it imports the estimators, to know their classes

        save(self, path)

    @property
    def mixture_(self) -> Mixture:
        """The `Mixture` that `weights_`, `means_` and `precisions_cholesky_` define just now."""
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(
                f"This {type(self).__name__} is not fitted yet. Call fit, or assign "
                "weights_, means_ and precisions_cholesky_."
            )
        kind, given = self._kind, [as_array(getattr(self, name), name) for name in _DEFINING]
        check_shapes(kind, given, _DEFINING, ndim=(2,))
        place = Place.of(given[1])
        dtype = working_dtype(dtype_of(given[1]), place)
        with place.active():
            weights, means, factors = (
                place.xp.asarray(place.put(detached(part), dtype)[None, ...], copy=True)
                for part in given
            )
            check_weights(weights, "weights_", math.inf)
            check_finite(means, "means_")
            factors = widened(kind.expand(factors, means.shape[-1]))
            factors = upper_factors(kind.form, factors, "precisions_cholesky_")
        return Mixture._trusted(kind, Parameters(weights, means, None, factors), batched=False)

    def __sklearn_is_fitted__(self) -> bool:
        return all(hasattr(self, name) for name in _DEFINING)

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
    def _resumes(self) -> bool:
        return bool(self.warm_start) and self.__sklearn_is_fitted__()

    def _current(self, problem: Problem) -> Parameters:
        """The fitted parameters, as a start for more fitting."""
        mixture = self.mixture_
        check_width(problem.source.layout.n_features, mixture.n_features, type(self).__name__)
        if mixture.n_components != self.n_components:
            raise ValueError(
                f"The fitted model has {mixture.n_components} components, so it cannot go on with "
                f"n_components={self.n_components}. Fit afresh, without warm_start."
            )
        return mixture._parameters(problem.home)

    def _components(self) -> Components:
        return self.mixture_._components()

    def _scorer(self, X: Any) -> Scorer:
        components = self._components()
        self._check_names(X)
        name = type(self).__name__
        return Scorer(components, name, self._target, self.engine, self.n_jobs, self._marginalize)

    def _check_names(self, X: Any) -> None:
        if hasattr(X, "columns") or (hasattr(self, "feature_names_in_") and backend_of(X)):
            validate_data(self, X, reset=False, skip_check_array=True, ensure_2d=False)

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
        check_choice("engine", self.engine, ("auto", *ENGINES))
        check_choice("warm_start", self.warm_start, (True, False))
        check_choice("accelerate", self.accelerate, (True, False))
        if self.n_jobs not in (None, -1):
            check_number("n_jobs, unless it is None or -1,", self.n_jobs, 1, whole=True)

    @contextmanager
    def _posed(self, source: Source, *, online: bool = False) -> Iterator[Problem]:
        """The checked problem of fitting this estimator to a source, in the context to solve it."""
        self._check_settings()
        n_starts = MOST_STARTS if isinstance(self.n_init, str) else self.n_init
        with source.layout.place.active():
            problem = Problem(
                source, self._kind, self.n_components, self.random_state,
                self.engine, self.n_jobs, self._marginalize, n_starts,
            )  # fmt: skip
            if not online:
                _check_enough_rows(problem.census.n_rows, self.n_components)
            with problem.solving():
                yield problem

    def _fitted(self, problem: Problem, run: Run) -> dict[str, Any]:
        """The attributes that describe a run of one member."""
        (weights, means, covariances, factors), kind = run.parameters, problem.kind
        matrices = {"covariances_": covariances, "precisions_cholesky_": factors}
        matrices["precisions_"] = kind.form.precisions(factors)
        arrays = {"weights_": weights, "means_": means}
        arrays.update({name: kind.squeeze(stored) for name, stored in matrices.items()})
        return {
            **{name: published(array, problem.source.layout) for name, array in arrays.items()},
            "converged_": bool(run.converged[0]),
            "n_iter_": int(run.passes[0]),
            "lower_bound_": float(run.objective[0]),
            "lower_bounds_": run.trace[0, 1 : run.passes[0] + 1].tolist(),
            "engine_": problem.data.engine.name,
            "n_features_in_": means.shape[-1],
        }

    def _adopt(self, attributes: dict[str, Any], X: Any) -> Self:
        """Become the new fit all at once, so that a failure before now leaves the old one whole."""
        names = list(getattr(X, "columns", ()))
        if names and all(isinstance(name, str) for name in names):
            attributes["feature_names_in_"] = np.array(names, dtype=object)
        kept = {name: value for name, value in vars(self).items() if name != "feature_names_in_"}
        self.__dict__ = kept | attributes
        return self


def _check_enough_rows(n_rows: int, n_components: int) -> None:
    if n_rows < n_components:
        raise ValueError(
            f"Expected n_samples >= n_components but got n_components = {n_components}, "
            f"n_samples = {n_rows}. Use fewer components or more rows."
        )
    if n_rows == 1:
        raise ValueError("X has 1 sample, and a variance needs at least 2.")


def published(batch_of_one: Array, layout: Layout) -> Array:
    """A fitted attribute: an array of its own, in the type, device and dtype of the rows."""
    array = layout.origin.put(batch_of_one[0, ...], layout.dtype)
    return layout.origin.xp.asarray(array, copy=True)
