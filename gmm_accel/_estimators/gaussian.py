"""`GaussianMixture`."""

import math
from dataclasses import replace
from typing import Any, Self

import numpy as np

from .._arrays.place import Array, to_numpy
from .._arrays.random import RandomState
from .._arrays.validation import check_choice, check_number
from .._fitting.floor import Floor, floor_from_variances
from .._fitting.loop import Run
from .._fitting.online import online_step, step_size
from .._fitting.problem import Problem
from .._fitting.progress import progress
from .._fitting.rules import Guarded, Rule
from .._fitting.search import Plan, Search, likelihood_rule
from .._sources import as_source
from . import diagnosis
from .base import MixtureEstimator
from .given import given_start


class GaussianMixture(MixtureEstimator):
    """A Gaussian mixture fitted by EM, with scikit-learn's interface, on any backend.

    Arguments that scikit-learn has keep their meaning when they are given a value.

    Parameters
    ----------
    n_components : int
    covariance_type : "full", "tied", "diag", "spherical", "tied_diag" or "tied_spherical"
    tol : float or "auto"
        Stop when the mean log-likelihood changes by less than this. "auto" stops when the gain
        still to come is estimated at under 1e-6 a row.
    reg_covar : float or "auto"
        Added to every variance. "auto" lifts only singular covariances, by an amount that follows
        each column's scale, and restarts empty components.
    max_iter : int
        The most passes over the rows.
    n_init : int or "auto"
        Starts, each run to the end. "auto" races many and finishes the best, unless one is given.
    init_params : "auto", "kmeans", "k-means++", "random" or "random_from_data"
        "auto" is k-means++ on standardised, raw and whitened columns in turn.
    weights_init, means_init, precisions_init : arrays, optional
    random_state : None, int, Generator or RandomState
    warm_start : bool
        Begin the next fit from this one.
    verbose, verbose_interval : int
        Show a progress bar, and refresh its likelihood after this many passes.
    backend, device : optional
        Where to compute: "numpy", "cupy" or "torch", and a device. By default, where the rows are.
    engine : "auto", "portable", "numba" or "triton"
    accelerate : bool
        Extrapolate between passes. False is plain EM.
    n_jobs : int, optional
        Threads of the numba engine. By default, all that the process may use.
    missing : "raise" or "marginalize"
        Whether NaN is an error or an unobserved value.

    Attributes
    ----------
    weights_, means_, covariances_, precisions_, precisions_cholesky_ : arrays
        In the array type, on the device and in the dtype of the rows.
    converged_, n_iter_, lower_bound_, lower_bounds_, n_features_in_, feature_names_in_
        As in scikit-learn.
    mixture_ : Mixture
    engine_ : str
        The engine that ran.
    n_samples_seen_ : float
        The total weight of the rows fitted so far.
    """

    n_samples_seen_: float
    _floor: np.ndarray | None  # (D,) the automatic floor, which partial_fit goes on using

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float | str = "auto",
        reg_covar: float | str = "auto",
        max_iter: int = 1000,
        n_init: int | str = "auto",
        init_params: str = "auto",
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        random_state: RandomState = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        backend: str | None = None,
        device: Any = None,
        engine: str = "auto",
        accelerate: bool = True,
        n_jobs: int | None = None,
        missing: str = "raise",
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval
        self.backend = backend
        self.device = device
        self.engine = engine
        self.accelerate = accelerate
        self.n_jobs = n_jobs
        self.missing = missing

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit rows (N, D): any array, a data frame, a Dask array, batches or shards."""
        with self._posed(as_source(X, sample_weight, self._target)) as problem:
            search, run = self._search(problem)
            diagnosis.check_survived(run, self.reg_covar)
            diagnosis.report_convergence(run, self.max_iter)
            if isinstance(self.reg_covar, str) and self.max_iter:
                own_start = self.means_init is not None or self._resumes
                collapsed = search.collapsed(run.parameters)[0]
                diagnosis.report_components(problem, collapsed, run.restarted[0] & own_start)
            return self._adopt(self._described(search, run), X)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """One step of online EM on a batch. The first batch of an unfitted model is fitted in full.

        The step size is (weight of this batch / weight of all rows so far) ** 0.6.
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(X, sample_weight=sample_weight)
        self._check_names(X)
        with self._posed(as_source(X, sample_weight, self._target), online=True) as problem:
            parameters, weight = self._current(problem), float(problem.census.weight[0])
            floor = getattr(self, "_floor", None)
            floor = floor_from_variances(parameters) if floor is None else floor
            seen = getattr(self, "n_samples_seen_", weight)  # assigned parameters count as a batch
            rule = self._online_rule(problem, floor)
            move = online_step(problem.data, rule, parameters, step_size(weight, seen))
            run = Run.begin(move.parameters, move.objective[0])._replace(failed=move.failed)
            diagnosis.check_survived(run, self.reg_covar)
            attributes = self._fitted(problem, run)
        earlier = getattr(self, "lower_bounds_", [])
        attributes["lower_bounds_"] = [*earlier, attributes["lower_bound_"]]
        attributes["n_iter_"] = getattr(self, "n_iter_", 0) + 1
        self.__dict__.update(attributes, n_samples_seen_=seen + weight, _floor=floor)
        return self

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """The Bayesian information criterion. Lower is better."""
        total, weight = self._scorer(X).total(X, sample_weight)
        return self._n_parameters() * math.log(weight) - 2 * total

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """Akaike's information criterion. Lower is better."""
        return 2 * self._n_parameters() - 2 * self._scorer(X).total(X, sample_weight)[0]

    def icl(self, X: Any, sample_weight: Any = None) -> float:
        """The integrated completed likelihood: BIC with each row in its best component only."""
        total, weight = self._scorer(X).total(X, sample_weight, hard=True)
        return self._n_parameters() * math.log(weight) - 2 * total

    def impute(self, X: Any) -> Array:
        """A copy of the rows with each NaN replaced by its expectation, given its row."""
        return replace(self._scorer(X), marginalize=True).each_row(X, "imputed")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "marginalize"
        return tags

    @property
    def _marginalize(self) -> bool:
        check_choice("missing", self.missing, ("raise", "marginalize"))
        return self.missing == "marginalize"

    def _n_parameters(self) -> int:
        return self._kind.n_parameters(*np.shape(self.means_))

    def _check_settings(self) -> None:
        super()._check_settings()
        check_number("reg_covar", self.reg_covar, 0, auto=True)

    def _search(self, problem: Problem) -> tuple[Search, Run]:
        """The best run for each data set of the problem."""
        with progress(self.verbose, self.verbose_interval) as observe:
            plan = Plan(
                self.tol, self.max_iter, self.n_init, self.init_params, self.accelerate, observe
            )
            search = Search(problem, likelihood_rule(problem, self.reg_covar), plan)
            if self._resumes:
                before = getattr(self, "lower_bound_", -math.inf)
                return search, search.finish(Run.begin(self._current(problem), before))
            given = self.weights_init, self.means_init, self.precisions_init
            return search, search.from_given(lambda: given_start(problem, *given))

    def _described(self, search: Search, run: Run) -> dict[str, Any]:
        problem, rule = search.problem, search.rule
        floor = to_numpy(rule.floor.absolute[0, 0, :]) if isinstance(rule, Guarded) else None
        seen = float(problem.census.weight[0])
        return self._fitted(problem, run) | {"n_samples_seen_": seen, "_floor": floor}

    def _online_rule(self, problem: Problem, floor: np.ndarray) -> Rule:
        if not isinstance(self.reg_covar, str):
            return Rule(problem.kind, float(self.reg_covar))
        absolute = problem.home.put(floor[None, None, :], problem.home.wide)
        kind, dtype = problem.kind, problem.source.layout.dtype
        return Guarded(kind, 0.0, Floor.of(absolute, dtype, kind))
