"""`BayesianGaussianMixture`."""

import math
from dataclasses import replace
from typing import Any, Self

import numpy as np

from .._arrays.place import HOST, Array, Place
from .._arrays.validation import check_choice
from .._data.dataset import as_source
from .._em.rule import Rule
from .._em.state import Run
from .._em.variational import WEIGHT_PRIORS, Posterior, Variational
from .._model.block import Block
from .._model.components import Components
from .._model.covariance import LOW_RANK
from .._model.families.gaussian import gaussians
from .._model.parameters import Parameters
from .._search.problem import Problem
from . import diagnosis
from .attributes import Reading
from .base import MixtureEstimator, published
from .boundary import embedded_moments
from .given import check_ridge, given_ridge
from .priors import beliefs, number_above
from .settings import BayesianSettings

# "auto" adds scikit-learn's default to each variance, so that ordinary fits equal theirs. A column
# of a small scale gets no more than the second number times its variance under the prior.
_USUAL_RIDGE, _MOST_RIDGE = 1e-6, 1e-4


class BayesianGaussianMixture(BayesianSettings, MixtureEstimator):
    """A Gaussian mixture fitted by variational Bayes, in which surplus components fade.

    Parameters
    ----------
    n_components, covariance_type, n_init
        As in scikit-learn, with its defaults. The types "tied_diag" and "tied_spherical" work too.
    tol : float or "auto"
        "auto" merges and splits components while that gains, and runs accelerated to convergence.
        A number gives scikit-learn's iteration, until the lower bound changes by less than it.
    max_iter : int
        The most passes of the last run.
    weight_concentration_prior_type, weight_concentration_prior, mean_precision_prior, mean_prior, \
degrees_of_freedom_prior, covariance_prior, random_state, warm_start, verbose, verbose_interval
        As in scikit-learn.
    reg_covar : float, array (D,) or "auto"
        A number is added to every variance. "auto" adds scikit-learn's 1e-6, or less to a column of
        a small scale, and keeps each covariance above the columns' resolutions.
    accelerate : bool
        Whether to extrapolate between passes also under a numeric `tol`.
    init_params, backend, device, engine, n_jobs, weighting
        As for `GaussianMixture`.

    Attributes
    ----------
    mixture_, engine_, n_samples_seen_, weighting_
        As for `GaussianMixture`. The others are scikit-learn's.

    Notes
    -----
    `score_samples` and `score` give the density of `mixture_`, which integrates to one. Those of
    scikit-learn give a lower bound of it. `predict_proba` gives the same responsibilities as there.

    Examples
    --------
    >>> import numpy as np, gmm_accel as ga
    >>> X = np.random.default_rng(0).normal(size=(400, 2)) + 8 * (np.arange(400) % 2)[:, None]
    >>> model = ga.BayesianGaussianMixture(5, random_state=0).fit(X)
    >>> int((model.weights_ > 0.05).sum())
    2
    """

    _saved_as = "BayesianGaussianMixture"

    weight_concentration_prior_: float
    weight_concentration_: Array | tuple[Array, Array]
    mean_precision_prior_: float
    mean_precision_: Array
    mean_prior_: Array
    degrees_of_freedom_prior_: float
    degrees_of_freedom_: Array
    covariance_prior_: Array

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the mixture. If that fails, an earlier fit stays whole.

        Parameters
        ----------
        X, y, sample_weight
            As for `GaussianMixture.fit`.

        Returns
        -------
        self
        """
        source = as_source(Block(rows=X, weights=sample_weight), self._target)
        with self._fitting_context(source) as whole:
            problem = self._reduced(whole)
            prior = self._prior(problem)
            run = self._run(problem, prior)
            diagnosis.check_survived(run, self.reg_covar)
            diagnosis.report_convergence(run, self.max_iter)
            fitted = self._fitted(problem, run)
            fitted["lower_bound_"] *= prior.n_rows
            fitted["lower_bounds_"] = [bound * prior.n_rows for bound in fitted["lower_bounds_"]]
            return self._adopt(fitted | _variational_attributes(problem, prior, run), source)

    def _run(self, problem: Problem, prior: Variational) -> Run:
        """The loop works per row, whereas `tol` and the lower bound are totals."""
        rounding = float(np.finfo(problem.source.layout.dtype).eps)
        floor = problem.floor if isinstance(self.reg_covar, str) else None
        rule = Rule(family=problem.family, floor=floor, prior=prior)
        with self._searching(problem, rule) as search:
            if isinstance(self.tol, str):
                search.accelerate = True
            else:
                search.tol = self.tol and max(self.tol / prior.n_rows, rounding)
            if not self._resumes:
                return search.run(lambda: search.best_start(Parameters(weights=None, means=None)))
            earlier = getattr(self, "mean_precision_prior_", prior.mean_precision)
            counts = np.maximum(HOST.put(self.mean_precision_, "float64") - earlier, 0)
            weights = problem.parameter_place.put(counts[None, :] / counts.sum())
            before = problem.as_objective(getattr(self, "lower_bound_", -math.inf) / prior.n_rows)
            return search.resume(lambda: self._current(problem).replace(weights=weights), before)

    def _check_settings(self) -> None:
        super()._check_settings()
        check_ridge(self.reg_covar)
        prior_type = self.weight_concentration_prior_type
        check_choice("weight_concentration_prior_type", prior_type, WEIGHT_PRIORS)
        if self._kind is LOW_RANK or not self._kind.linear:
            raise ValueError(
                f"covariance_type={self.covariance_type!r} has no conjugate prior, so "
                "BayesianGaussianMixture cannot fit it. GaussianMixture can."
            )

    def _prior(self, problem: Problem) -> Variational:
        def number(name: str, default: float, above: float) -> float:
            return number_above(name, getattr(self, name), above, default)

        d, scale = problem.n_features, (self.covariance_prior, "covariance_prior")
        believed = beliefs(problem, (self.mean_prior, "mean_prior"), scale)
        ridge = given_ridge(problem, self.reg_covar)
        if isinstance(self.reg_covar, str):
            variances = self._kind.form.diagonal(believed.scale)[0, 0, :]
            ridge = problem.parameter_place.xp.clip(_MOST_RIDGE * variances, max=_USUAL_RIDGE)
        return Variational(
            kind=self._kind,
            n_rows=float(problem.summary.size[0]),
            weight_type=self.weight_concentration_prior_type,
            weight_concentration=number("weight_concentration_prior", 1 / self.n_components, 0),
            mean_precision=number("mean_precision_prior", 1.0, 0),
            degrees_of_freedom=number("degrees_of_freedom_prior", d, d - 1),
            beliefs=believed,
            ridge=ridge,
        )

    def _log_likelihood(self) -> None:
        return None

    def _assigning(self, reading: Reading) -> Components:
        plain = reading.components
        if not hasattr(self, "weight_concentration_"):  # only the three parameters were assigned
            return plain
        given = self.weight_concentration_
        concentrations = given if isinstance(given, tuple) else (given,)
        parts = *concentrations, self.mean_precision_, self.degrees_of_freedom_
        *mixing, precision, freedom = (HOST.put(part, "float64").reshape(1, -1) for part in parts)
        prior, place = WEIGHT_PRIORS[self.weight_concentration_prior_type], Place.of(plain.means)
        posterior = Posterior(prior(*mixing), precision, freedom)
        log_priors = posterior.log_priors(self._mixture._n_kept)
        weights = HOST.put(self._mixture.weights, "float64")
        if not np.allclose(weights, posterior.mixing.weights()[0], rtol=1e-3, atol=1e-30):
            with np.errstate(divide="ignore"):  # weights_ was edited
                log_priors = log_priors - posterior.mixing.expected_log_weights() + np.log(weights)
        with place.active():
            return gaussians(place.put(log_priors, place.wide), plain.means, plain.factors)


def _variational_attributes(problem: Problem, prior: Variational, run: Run) -> dict[str, Any]:
    layout, kind, posterior = problem.source.layout, prior.kind, prior.given(run.parameters.weights)
    concentration = tuple(published(part, layout) for part in posterior.mixing)
    freedom = posterior.degrees_of_freedom
    mean, scale = embedded_moments(problem, prior.beliefs.mean, prior.beliefs.scale)
    return {
        "weights_": published(posterior.mixing.weights(), layout),
        "weight_concentration_": concentration if len(concentration) > 1 else concentration[0],
        "mean_precision_": published(posterior.mean_precision, layout),
        "degrees_of_freedom_": published(freedom[:, 0] if kind.shared else freedom, layout),
        "weight_concentration_prior_": prior.weight_concentration,
        "mean_precision_prior_": prior.mean_precision,
        "mean_prior_": published(mean[0, ...], layout),
        "degrees_of_freedom_prior_": prior.degrees_of_freedom,
        "covariance_prior_": published(replace(kind, shared=True).squeeze(scale), layout),
    }
