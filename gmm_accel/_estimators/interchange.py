"""To and from scikit-learn's own classes, for programs that accept no other."""

from copy import deepcopy
from typing import Any

import numpy as np
import sklearn.mixture
from sklearn.exceptions import NotFittedError

from .._arrays.place import HOST, backend_of, to_numpy
from .._model.covariance import covariance_type_named
from .._model.density import Density
from .._model.forms import DENSE
from .settings import BayesianSettings, Settings

_HISTORY = ("converged_", "n_iter_", "lower_bound_", "lower_bounds_", "feature_names_in_")
_POSTERIOR = (
    "weight_concentration_", "mean_precision_", "degrees_of_freedom_",
    "weight_concentration_prior_", "mean_precision_prior_", "mean_prior_",
    "degrees_of_freedom_prior_", "covariance_prior_",
)  # fmt: skip
_PARAMETERS = ("weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_")
_SHAPED_BY_TYPE = ("precisions_init", "covariance_prior")


def to_sklearn(model: Settings, fitted: Density) -> Any:
    """A type that scikit-learn lacks becomes the narrowest of its four that holds it."""
    if not fitted.is_normal:
        raise ValueError("scikit-learn has no Student components and no background.")
    bayesian, density = isinstance(model, BayesianSettings), fitted.in_full()
    stored, is_whole = density.parameters(HOST), density.family.has_whole_covariances
    if density.kind.form is DENSE or not is_whole:
        kind = covariance_type_named("tied" if density.kind.shared else "full")
    else:
        kind = covariance_type_named("spherical" if density.kind.isotropic else "diag")
    covariances = stored.matrices if kind.form is DENSE else stored.covariances
    factors = stored.factors if is_whole else DENSE.factorise(covariances)[0]
    k, d = density.n_components, density.n_features
    spreads = (
        np.broadcast_to(kind.squeeze(part)[0], kind.shape(k, d))
        for part in (covariances, kind.form.precisions(factors), factors)
    )
    parameters = [np.array(a, fitted.dtype) for a in (stored.weights[0], stored.means[0], *spreads)]

    theirs = (
        sklearn.mixture.BayesianGaussianMixture if bayesian else sklearn.mixture.GaussianMixture
    )()
    widened = fitted.kind.shape(2, 3) != kind.shape(2, 3)
    for name in theirs.get_params().keys() - set(_SHAPED_BY_TYPE * widened):
        value = getattr(model, name)
        is_ours = isinstance(value, np.random.Generator) or (name == "reg_covar" and np.ndim(value))
        if not (is_ours or (isinstance(value, str) and value == "auto")):
            setattr(theirs, name, _on_host(value))
    theirs.set_params(n_components=k, covariance_type=kind.name)
    vars(theirs).update(zip(_PARAMETERS, parameters, strict=True), n_features_in_=d)
    vars(theirs).update(_copies(model, _HISTORY + _POSTERIOR))
    if bayesian and not hasattr(theirs, "degrees_of_freedom_"):
        raise NotFittedError("scikit-learn scores a Bayesian mixture by its posterior. Call fit.")
    if bayesian:  # scikit-learn takes one from them for every column, also one that was set aside
        freedom = theirs.degrees_of_freedom_ + (d - fitted.n_kept)
        theirs.degrees_of_freedom_ = freedom if kind.shared else np.full(k, freedom)
    return theirs


def fit_of(model: Any) -> dict[str, Any]:
    """Copies of the fitted attributes of one of scikit-learn's mixtures."""
    fit = _copies(model, _PARAMETERS + _HISTORY + _POSTERIOR)
    for name in fit.keys() & {"lower_bound_", "lower_bounds_"}:  # a tied Bayesian's are arrays
        bounds = [float(np.squeeze(bound)) for bound in np.atleast_1d(fit[name])]
        fit[name] = bounds if name == "lower_bounds_" else bounds[0]
    return fit


def _copies(model: Any, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: _on_host(vars(model)[name]) for name in names if name in vars(model)}


def _on_host(value: Any) -> Any:
    """A copy, with NumPy's arrays for any others."""
    if isinstance(value, tuple):
        return tuple(map(_on_host, value))
    if isinstance(value, np.generic):
        return value.item()
    return np.array(to_numpy(value)) if backend_of(value) else deepcopy(value)
