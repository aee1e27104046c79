"""`MixtureRegressor`."""

import math
import os
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from .._arrays import records
from .._arrays.place import HOST, Array, Place, to_numpy
from .._arrays.validation import check_choice, check_shape, check_width, feature_names
from .._data.batches import Batches
from .._data.dataset import as_source
from .._data.sources import Source
from .._data.summary import summarise_data
from .._data.targets import Joined
from .._em.scoring import Scorer
from .._fit import Fit, fit
from .._fit.selection import criterion
from .._mixture import Mixture, density_of, mixture_of
from .._mixture.distribution import marginal
from .._mixture.regression import Predictor
from .._model.block import Block, weights_of
from .._model.density import Density
from .._model.families.regressions import Lines, Regressions
from .._model.forms import DENSE
from .._model.parameters import check_finite, check_weights, checked_factors
from .._search.spec import ModelSpec
from .base import check_source
from .diagnosis import report
from .gaussian import GaussianMixture
from .migrations import default_settings
from .saving import save_regressor
from .settings import RegressorSettings, dataset_of, options_of, spec_of, target_of
from .summary import regression_summary

LINES = "weights_", "coef_", "intercept_", "covariances_"


class MixtureRegressor(RegressorSettings, MultiOutputMixin, RegressorMixin, BaseEstimator):
    """A scikit-learn regressor in which each row follows one of K linear regressions.

    With one component, it is least squares.

    Parameters
    ----------
    n_components : int, default 1
    kind : "joint" or "conditional", default "joint"
        "joint" fits a mixture to X and y together, so X tells which regression applies. That is
        Gaussian mixture regression, which follows a curve. "conditional" models y alone, with
        weights that do not depend on X. It finds groups whose rows obey different lines.
    covariance_type : str, default "full"
        Of the joint mixture, as for `GaussianMixture`. The conditional kind has only "full", in
        which each regression has its own residual covariance.
    **others
        As for `GaussianMixture`.

    Attributes
    ----------
    weights_ : array (K,)
    coef_ : array (K, D), or (K, T, D) if y has T columns
        An input that the others determine, or a constant one, has the coefficient zero.
    intercept_ : array (K,) or (K, T)
    covariances_ : array (K,) or (K, T, T)
        Of the residuals.
    mixture_ : Mixture
        Of the joint kind only: the mixture of the columns of X, followed by those of y.
    lower_bound_ : float
        The mean log-likelihood that the fit reached: of X and y, or for the conditional kind of y.
    converged_, n_iter_, lower_bounds_, n_features_in_, feature_names_in_, engine_, weighting_
        As for `GaussianMixture`.

    Examples
    --------
    >>> import numpy as np, gmm_accel as ga
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(0, 10, (2000, 1))
    >>> y = rng.choice([-1, 2], 2000) * X[:, 0] + rng.normal(size=2000)
    >>> model = ga.MixtureRegressor(2, kind="conditional", random_state=0).fit(X, y)
    >>> np.sort(model.coef_[:, 0]).round(1)
    array([-1.,  2.])
    """

    weights_: Array
    coef_: Array
    intercept_: Array
    covariances_: Array
    mixture_: Mixture
    n_features_in_: int
    _n_parameters: int

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the regressions. If that fails, an earlier fit stays whole.

        Parameters
        ----------
        X : array or data frame (N, D), or `batches` with `targets`
        y : array (N,) or (N, T), optional
            None with batches. It is fitted in the dtype of X.
        sample_weight : array (N,), optional
            As for `GaussianMixture.fit`.

        Returns
        -------
        self
        """
        settings, joined = self._as_mixture(), Joined()
        spec, source = spec_of(settings), joined.source(X, y, sample_weight, target_of(self))
        spec = self._of_targets(spec, math.prod(joined.target_shape))
        result = fit(spec, dataset_of(settings, source), options_of(settings))
        report(result)
        fitted = _attributes(result, joined)
        if self.kind == "joint":
            fitted["mixture_"] = mixture_of(result.density)
        for name in ("mixture_", "feature_names_in_"):
            self.__dict__.pop(name, None)
        self.__dict__.update(fitted)
        return self

    def predict(self, X: Any) -> Array:
        """The mean of y given each row.

        Parameters
        ----------
        X : array or data frame (N, D), or `batches`

        Returns
        -------
        array (N,) or (N, T)
        """
        predicted = self._predictor(self._source(X)).means()
        return predicted[:, 0] if self.intercept_.ndim == 1 else predicted

    def distribution(self, X: Any) -> Mixture:
        """The whole distribution of y given each row, for intervals, modes and samples.

        Parameters
        ----------
        X : array or data frame (N, D), or `batches`

        Returns
        -------
        `Mixture`
            A batch of N, each of K components and T columns. They share their covariances' memory.

        Examples
        --------
        >>> import gmm_accel as ga
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True)
        >>> ga.MixtureRegressor().fit(X, y).distribution(X[:1]).quantile([0.05, 0.95]).round()
        array([[[118.],
                [294.]]])
        """
        return mixture_of(self._predictor(self._source(X)).distribution())

    def responsibilities(self, X: Any, y: Any = None) -> Array:
        """Each component's probability given each row, with or without its y.

        Parameters
        ----------
        X, y
            As for `fit`. Without y, the conditional kind gives every row the `weights_`.

        Returns
        -------
        array (N, K)
        """
        return self._predictor(self._with_any_targets(X, y)).responsibilities()

    def score_samples(self, X: Any, y: Any = None) -> Array:
        """The log-density of each y given its row.

        Parameters
        ----------
        X, y
            As for `fit`. Without y, it is the log-density at each row's own prediction.

        Returns
        -------
        array (N,)
        """
        return self._predictor(self._with_any_targets(X, y)).log_densities()

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The R² of `predict`, averaged over the targets.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.

        Returns
        -------
        float
        """
        source = self._with_targets(X, y, sample_weight)
        both = self._predictor(source).targets_and_means()
        return float(r2_score(*map(to_numpy, both), sample_weight=_weights(source)))

    def bic(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The Bayesian information criterion, which compares models of one kind only.

        It is of the likelihood that was fitted: that of X and y, or for the conditional kind of y.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.

        Returns
        -------
        float
            Lower is better.
        """
        source = self._with_targets(X, y, sample_weight)
        if hasattr(self, "mixture_"):
            scorer = self._scorer(density_of(self.mixture_))
            total, summary = scorer.counted_total(source, self.weighting, hard=False)
        else:
            each = HOST.put(self._predictor(source).log_densities(), "float64")
            with source.layout.place.active():
                summary = summarise_data(source, fitting=False, weighting=self.weighting)
            total = float(each @ _weights(source) * summary.rows_per_weight[0])
        return criterion("bic", total, self._n_parameters, float(summary.size[0]))

    def summary(self, *, max_columns: int | None = 24, max_components: int | None = 20) -> str:
        """A short report of the fit: its criteria, and each regression's weight and coefficients.

        Parameters
        ----------
        max_columns, max_components : int or None, default 24 and 20
            How many of the first inputs, and of the heaviest components, to show. None shows all.

        Returns
        -------
        str
        """
        return regression_summary(self, self._lines(HOST), max_columns, max_components)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one safetensors file, which `gmm_accel.load` opens anywhere.

        Parameters
        ----------
        path : path
            If the write fails, an earlier file there stays whole.
        """
        self._check_usable()
        save_regressor(self, path)

    def _as_mixture(self) -> GaussianMixture:
        """The settings, as those of a mixture of the whole rows."""
        check_choice("kind", self.kind, ("joint", "conditional"))
        names = default_settings(self).keys() - {"kind"}
        return GaussianMixture(**{name: getattr(self, name) for name in names})

    def _of_targets(self, spec: ModelSpec, n_targets: int) -> ModelSpec:
        spec = replace(spec, n_targets=n_targets, sets_aside="all")
        if self.kind == "joint":
            return spec
        if self.covariance_type != "full":
            raise ValueError(
                f'kind="conditional" has only covariance_type="full"; got {self.covariance_type!r}.'
            )
        return replace(spec, family=Regressions(spec.kind, n_targets))

    def _lines(self, place: Place) -> Lines:
        """The fitted attributes at a place, in its widest dtype."""
        check_is_fitted(self)
        k, d = self.weights_.shape[0], self.n_features_in_
        with place.active():
            weights, *others = (place.put(getattr(self, name), place.wide) for name in LINES)
            t = math.prod(self.intercept_.shape[1:])
            shapes = (k, t, d), (k, t), (k, t, t)
            slopes, intercepts, covariances = map(place.xp.reshape, others, shapes)
        return Lines(weights=weights, slopes=slopes, intercepts=intercepts, covariances=covariances)

    def _check_usable(self) -> None:
        """Refuse whatever would fail, or mislead, when a saved model is used."""
        lines = self._lines(HOST)
        check_weights(lines.weights, "weights_", 1e-2)
        check_finite(records.flatten(lines), "coef_ and intercept_")
        checked_factors(DENSE, lines.covariances[None], "covariances_")
        k, t, d = lines.slopes.shape
        if hasattr(self, "mixture_"):
            check_shape(self.mixture_.means, (k, d + t), "The means of mixture_")
        check_shape(getattr(self, "feature_names_in_", np.empty(d)), (d,), "feature_names_in_")

    def _source(self, X: Any) -> Source:
        check_is_fitted(self)
        source = as_source(Block(rows=X), target_of(self))
        check_source(self, source)
        check_width(source.layout.n_features, self.n_features_in_, type(self).__name__)
        return source

    def _with_targets(self, X: Any, y: Any, sample_weight: Any = None) -> Source:
        check_is_fitted(self)
        source = (joined := Joined()).source(X, y, sample_weight, target_of(self))
        source.first_table = joined.inputs
        check_source(self, source)
        found, fitted = math.prod(joined.target_shape), math.prod(self.intercept_.shape[1:])
        check_width(source.layout.n_features - found, self.n_features_in_, type(self).__name__)
        if found != fitted:
            raise ValueError(f"y has {found} columns, but the model was fitted to {fitted}.")
        return source

    def _with_any_targets(self, X: Any, y: Any) -> Source:
        has_targets = y is not None or (isinstance(X, Batches) and X.has_targets)
        return self._with_targets(X, y) if has_targets else self._source(X)

    def _scorer(self, density: Density) -> Scorer:
        settings = target_of(self), self.engine, self.n_jobs
        return Scorer(
            density.components(), type(self).__name__, *settings, False, density.redundancy
        )

    def _predictor(self, source: Source) -> Predictor:
        gate = None
        if hasattr(self, "mixture_"):
            gate = self._scorer(marginal(density_of(self.mixture_), range(self.n_features_in_)))
        return Predictor(source, self._lines(source.layout.place), gate)


def _weights(source: Source) -> np.ndarray:
    with source.layout.place.active():
        each = source.each(lambda _, block: HOST.put(weights_of(block), "float64")[0])
        return np.concatenate(list(each))


def _attributes(result: Fit, joined: Joined) -> dict[str, Any]:
    problem, dataset, shape = result.problem, result.problem.dataset, joined.target_shape
    layout, n_targets = problem.source.layout, problem.spec.n_targets
    with layout.place.active():
        kept = Density(problem.family.kind, records.transfer(result.run.parameters, HOST))
        lines = Lines.of(kept.as_dense().parameters(HOST), n_targets)
    k, d = problem.n_components, dataset.as_given.n_features - n_targets
    slopes = np.zeros((k, n_targets, d))
    slopes[..., dataset.columns[:-n_targets]] = lines.slopes
    arrays = (
        lines.weights,
        slopes.reshape(k, *shape, d),
        lines.intercepts.reshape(k, *shape),
        lines.covariances.reshape(k, *shape, *shape),
    )
    placed = [layout.origin.put(array.copy(), layout.dtype) for array in arrays]
    names = feature_names(joined.inputs)
    history = result.history
    if problem.family.is_conditional:  # its likelihood has no term for the redundant inputs
        history = result.run.trace[0, 1 : result.run.passes[0] + 1].tolist()
    return {
        **dict(zip(LINES, placed, strict=True)),
        **({"feature_names_in_": np.array(names, dtype=object)} if names else {}),
        "n_features_in_": d,
        "converged_": bool(result.run.converged[0]),
        "n_iter_": int(result.run.passes[0]),
        "lower_bound_": history[-1] if history else -math.inf,
        "lower_bounds_": history,
        "engine_": result.engine,
        "weighting_": dataset.summary.weighting,
        "_n_rows": float(dataset.summary.size[0]),
        "_n_parameters": problem.n_parameters,
    }
