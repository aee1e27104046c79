"""`BayesianGaussianMixture`."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from .._arrays import records
from .._arrays.place import HOST, Array, Place
from .._data.dataset import Dataset
from .._em.variational import WEIGHT_PRIORS, Posterior, Variational
from .._fit import Fit, fit
from .._model.block import Block
from .._model.components import Components
from .._model.families.gaussian import gaussians
from .._search.spec import FitOptions
from .attributes import attributes_of, published
from .base import MixtureEstimator
from .diagnosis import report
from .settings import BayesianSettings


class BayesianGaussianMixture(BayesianSettings, MixtureEstimator):
    """A Gaussian mixture fitted by variational Bayes, in which surplus components fade.

    Parameters
    ----------
    n_components, covariance_type, n_init
        As in scikit-learn, with its defaults. The types "tied_diag" and "tied_spherical" work too.
    tol : float or "auto", default "auto"
        "auto" merges and splits components while that gains, and runs accelerated to convergence.
        A number gives scikit-learn's iteration, until the lower bound changes by less than it.
    max_iter : int, default 1000
        The most passes of the last run.
    weight_concentration_prior_type, weight_concentration_prior, mean_precision_prior, mean_prior, \
degrees_of_freedom_prior, covariance_prior, random_state, warm_start, verbose, verbose_interval
        As in scikit-learn.
    reg_covar : float, array (D,) or "auto", default "auto"
        A number is added to every variance. "auto" adds scikit-learn's 1e-6, or less to a column of
        a small scale, and keeps each covariance above the columns' resolutions.
    accelerate : bool, default False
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
        spec, dataset, options = self._posed(Block(rows=X, weights=sample_weight))
        result = fit(spec, dataset, self._per_row(options, dataset))
        report(result)
        with dataset.source.layout.place.active():
            return self._adopt(_variational_attributes(result))

    def _per_row(self, options: FitOptions, dataset: Dataset) -> FitOptions:
        """The options as the loop takes them: it works per row, whereas the lower bound is a total.

        The loop's weights are the fractions of the rows, from which the posterior follows.
        """
        n_rows = float(dataset.summary.size[0])
        if isinstance(self.tol, str):
            options = replace(options, accelerate=True)
        else:
            rounding = float(np.finfo(dataset.source.layout.dtype).eps)
            options = replace(options, tol=self.tol and max(self.tol / n_rows, rounding))
        if not (previous := options.previous):
            return options
        earlier = getattr(self, "mean_precision_prior_", self.mean_precision_prior or 1.0)
        counts = np.maximum(HOST.put(self.mean_precision_, "float64") - earlier, 0)
        previous = previous.holding(previous.stored.replace(weights=counts[None] / counts.sum()))
        objective = options.previous_objective / n_rows
        return replace(options, previous=previous, previous_objective=objective)

    def _assigning(self, plain: Components) -> Components:
        if not hasattr(self, "weight_concentration_"):  # only the three parameters were assigned
            return plain
        given = self.weight_concentration_
        concentrations = given if isinstance(given, tuple) else (given,)
        parts = *concentrations, self.mean_precision_, self.degrees_of_freedom_
        *mixing, precision, freedom = (HOST.put(part, "float64").reshape(1, -1) for part in parts)
        prior, place = WEIGHT_PRIORS[self.weight_concentration_prior_type], Place.of(plain.means)
        posterior = Posterior(prior(*mixing), precision, freedom)
        log_priors = posterior.log_priors(self._density.n_kept)
        weights = HOST.put(self._density.stored.weights, "float64")[0]
        if not np.allclose(weights, posterior.mixing.weights()[0], rtol=1e-3, atol=1e-30):
            with np.errstate(divide="ignore"):  # weights_ was edited
                log_priors = log_priors - posterior.mixing.expected_log_weights() + np.log(weights)
        with place.active():
            return gaussians(place.put(log_priors, place.wide), plain.means, plain.factors)


def _variational_attributes(result: Fit) -> dict[str, Any]:
    problem, prior, fitted = result.problem, result.problem.rule.prior, attributes_of(result)
    assert isinstance(prior, Variational)
    layout, kind = problem.source.layout, prior.kind
    posterior = prior.given(result.run.parameters.weights)
    concentration = tuple(published(part, layout) for part in posterior.mixing)
    freedom = posterior.degrees_of_freedom
    mean, scale = prior.beliefs.mean, prior.beliefs.scale
    if redundancy := problem.dataset.redundancy:
        mean, scale = (records.columns_of(part, redundancy.places) for part in (mean, scale))
        mean = redundancy.rows(mean)
        scale = scale if kind.isotropic else redundancy.covariances(kind.form, scale)
    return fitted | {
        "lower_bound_": fitted["lower_bound_"] * prior.n_rows,
        "lower_bounds_": [bound * prior.n_rows for bound in fitted["lower_bounds_"]],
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
