"""`BayesianGaussianMixture`."""

import math
from dataclasses import replace
from typing import Any, Self

import numpy as np

from .._arrays.place import HOST, Array, Place, detached
from .._arrays.random import RandomState
from .._arrays.validation import as_array, check_choice, check_number, check_shape
from .._core.checks import check_finite, checked_factors
from .._core.parameters import Components, gaussians
from .._core.variational import WEIGHT_PRIORS, Posterior
from .._fitting.bayes import Prior, Variational, data_moments
from .._fitting.loop import Run
from .._fitting.problem import Problem
from .._fitting.progress import progress
from .._fitting.search import Plan, Search
from .._fitting.starts import Given
from .._sources import as_source
from . import diagnosis
from .base import MixtureEstimator, published


class BayesianGaussianMixture(MixtureEstimator):
    """A Gaussian mixture fitted by variational Bayes, in which surplus components fade.

    It has the arguments, defaults and fitted attributes of scikit-learn's. To those it adds
    `sample_weight`, whose values count as repeats, and `GaussianMixture`'s further covariance
    types, sources of rows, `backend`, `device`, `engine`, `accelerate` and `n_jobs`.
    """

    weight_concentration_prior_: float
    weight_concentration_: Array | tuple[Array, Array]
    mean_precision_prior_: float
    mean_precision_: Array
    mean_prior_: Array
    degrees_of_freedom_prior_: float
    degrees_of_freedom_: Array
    covariance_prior_: Array

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float = 1e-3,
        reg_covar: float = 1e-6,
        max_iter: int = 100,
        n_init: int | str = 1,
        init_params: str = "kmeans",
        weight_concentration_prior_type: str = "dirichlet_process",
        weight_concentration_prior: float | None = None,
        mean_precision_prior: float | None = None,
        mean_prior: Any = None,
        degrees_of_freedom_prior: float | None = None,
        covariance_prior: Any = None,
        random_state: RandomState = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        backend: str | None = None,
        device: Any = None,
        engine: str = "auto",
        accelerate: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weight_concentration_prior_type = weight_concentration_prior_type
        self.weight_concentration_prior = weight_concentration_prior
        self.mean_precision_prior = mean_precision_prior
        self.mean_prior = mean_prior
        self.degrees_of_freedom_prior = degrees_of_freedom_prior
        self.covariance_prior = covariance_prior
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval
        self.backend = backend
        self.device = device
        self.engine = engine
        self.accelerate = accelerate
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit rows (N, D): any array, a data frame, a Dask array, batches or shards."""
        with self._posed(as_source(X, sample_weight, self._target)) as problem:
            weight = float(problem.census.weight[0])
            rule = Variational(problem.kind, float(self.reg_covar), self._prior(problem), weight)
            run = self._run(problem, rule)
            diagnosis.check_survived(run, self.reg_covar)
            diagnosis.report_convergence(run, self.max_iter)
            attributes = self._fitted(problem, run._replace(trace=run.trace * weight))
            return self._adopt(attributes | _variational_attributes(problem, rule, run), X)

    def _run(self, problem: Problem, rule: Variational) -> Run:
        """The loop works per row, whereas `tol` and the lower bound are totals."""
        rounding = float(np.finfo(problem.source.layout.dtype).eps)
        tol = self.tol and max(float(self.tol) / rule.weight, rounding)
        with progress(self.verbose, self.verbose_interval) as observe:
            plan = Plan(tol, self.max_iter, self.n_init, self.init_params, self.accelerate, observe)
            search = Search(problem, rule, plan)
            if not self._resumes:
                return search.from_given(Given)
            counts = HOST.put(self.mean_precision_, "float64") - rule.prior.mean_precision
            shares = problem.home.put(np.maximum(counts, 0)[None, :] / rule.weight)
            before = getattr(self, "lower_bound_", -math.inf) / rule.weight
            return search.finish(Run.begin(self._current(problem)._replace(weights=shares), before))

    def _check_settings(self) -> None:
        super()._check_settings()
        check_number("tol", self.tol, 0)
        check_number("reg_covar", self.reg_covar, 0)
        prior_type = self.weight_concentration_prior_type
        check_choice("weight_concentration_prior_type", prior_type, WEIGHT_PRIORS)

    def _prior(self, problem: Problem) -> Prior:
        kind, home, n_features = problem.kind, problem.home, problem.source.layout.n_features

        def number(name: str, default: float, above: float) -> float:
            if (value := getattr(self, name)) is None:
                return default
            check_number(name, value, above)
            if value == above:
                raise ValueError(f"{name} must be greater than {above}; got {value!r}.")
            return float(value)

        def array(name: str, shape: tuple[int, ...]) -> Array:
            values = home.put(detached(as_array(getattr(self, name), name)), home.wide)
            check_shape(values, shape, name)
            check_finite(values, name)
            return values[None, ...]

        concentration = number("weight_concentration_prior", 1 / self.n_components, 0)
        precision = number("mean_precision_prior", 1.0, 0)
        freedom = number("degrees_of_freedom_prior", n_features, n_features - 1)
        if self.mean_prior is None or self.covariance_prior is None:
            mean, covariance = data_moments(problem)
        if self.mean_prior is not None:
            mean = array("mean_prior", (n_features,))[None, ...]
        if self.covariance_prior is not None:
            single = replace(kind, shared=True)
            given = array("covariance_prior", single.shape(1, n_features))
            covariance = single.expand(given, n_features)
            checked_factors(kind.form, covariance, "covariance_prior")
        prior_type = self.weight_concentration_prior_type
        return Prior(prior_type, concentration, precision, mean, freedom, covariance)

    def _components(self) -> Components:
        means, factors, constants = super()._components()
        if not hasattr(self, "weight_concentration_"):  # only the three parameters were assigned
            return Components(means, factors, constants)
        given = self.weight_concentration_
        concentrations = given if isinstance(given, tuple) else (given,)
        parts = *concentrations, self.mean_precision_, self.degrees_of_freedom_
        *mixing, precision, freedom = (HOST.put(part, "float64").reshape(1, -1) for part in parts)
        family, home = WEIGHT_PRIORS[self.weight_concentration_prior_type], Place.of(means)
        posterior = Posterior(family(*mixing), precision, freedom)
        return gaussians(home.put(posterior.log_priors(means.shape[-1]), home.wide), means, factors)


def _variational_attributes(problem: Problem, rule: Variational, run: Run) -> dict[str, Any]:
    layout, prior = problem.source.layout, rule.prior
    posterior, single = rule.posterior(run.parameters.weights), replace(problem.kind, shared=True)
    concentration = tuple(published(part, layout) for part in posterior.mixing)
    freedom = posterior.degrees_of_freedom
    return {
        "weights_": published(posterior.mixing.weights(), layout),
        "weight_concentration_": concentration if len(concentration) > 1 else concentration[0],
        "mean_precision_": published(posterior.mean_precision, layout),
        "degrees_of_freedom_": published(freedom[:, 0] if problem.kind.shared else freedom, layout),
        "weight_concentration_prior_": prior.weight_concentration,
        "mean_precision_prior_": prior.mean_precision,
        "mean_prior_": published(prior.mean[0, ...], layout),
        "degrees_of_freedom_prior_": prior.degrees_of_freedom,
        "covariance_prior_": published(single.squeeze(prior.covariance), layout),
    }
