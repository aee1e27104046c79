"""`GaussianMixture` and `StudentMixture`."""

from copy import copy
from typing import Any, Self

from .._arrays.place import HOST, Array
from .._data.dataset import as_source
from .._data.sources import Source
from .._em.floor import floor_from_variances
from .._fit.online import (
    History,
    check_step,
    may_shrink_first_batch,
    shrinkage_for_first_batch,
    update,
)
from .._model.block import Block
from .attributes import attributes_of
from .base import check_source
from .diagnosis import check_survived
from .likelihood import LikelihoodEstimator
from .settings import (
    GaussianSettings,
    StudentSettings,
    dataset_of,
    has_background,
    options_of,
    spec_of,
    target_of,
)


class GaussianMixture(GaussianSettings, LikelihoodEstimator):
    """A Gaussian mixture fitted by EM, with scikit-learn's interface, on any backend.

    Arguments that scikit-learn has keep their meaning when they are given a value.

    Parameters
    ----------
    n_components : int, default 1
        K, the number of components.
    covariance_type : str, default "full"
        "full", "tied", "diag", "spherical", "tied_diag", "tied_spherical", "low_rank", or one of
        mclust's 14 names, "EII" to "VVV".
    tol : float or "auto", default "auto"
        Stop when the mean log-likelihood changes by less than this. "auto" stops when the gain
        still to come is estimated at under 1e-6 a row, or in a large fit, when further gains are
        lost in the sampling error.
    reg_covar : float, array (D,) or "auto", default "auto"
        Added to every variance, or to each column's. "auto" adds nothing. It keeps components no
        narrower than the columns' resolutions, lets those with too few rows borrow from the pooled
        covariance, and restarts empty ones.
    max_iter : int, default 1000
        The most passes over the rows.
    n_init : int or "auto", default "auto"
        Starts, each run to the end. "auto" gives starts short runs until they agree, and
        improves the best by splitting and merging components.
    init_params : "auto", "kmeans", "k-means++", "random" or "random_from_data", default "auto"
        "auto" suits the seeds to the rows' width, and takes turns among scalings of the columns.
    weights_init, means_init, precisions_init : arrays, optional
        A start of your own: (K,), (K, D), and in the shape of `covariances_`.
    random_state : int, Generator or RandomState, optional
    warm_start : bool, default False
        Begin the next fit from this one.
    verbose, verbose_interval : int, default 0 and 10
        Show the stage and a progress bar, and refresh its likelihood after this many passes.
    backend, device : optional
        Where to compute: "numpy", "cupy" or "torch", and a device. By default, where the rows are.
    engine : "auto", "portable", "native" or "triton", default "auto"
        What makes the passes: array code, the CPU's kernels or the GPU's. "auto" takes the fastest.
    accelerate : bool, default True
        Extrapolate between passes, and do most of a large fit on samples. False is plain EM.
    n_jobs : int, optional
        Threads on the CPU. By default, all that the process may use.
    weighting : "auto", "counts" or "sampling", default "auto"
        What `sample_weight` means. A count is a number of repeats. Sampling weights are relative,
        as in a survey, so their scale changes nothing, and the sample size is Kish's (Σw)² / Σw².
        "auto" takes whole numbers as counts, and any others as sampling weights.
    missing : "raise" or "marginalize", default "raise"
        Whether NaN is an error or an unobserved value.
    rank : int, optional
        The factors of each "low_rank" component, whose covariance is W Wᵀ plus a diagonal.
    shrinkage : float or "auto", default 0.0
        The fraction by which each covariance moves to the pooled one, and a tied or single one to
        its diagonal. "auto" chooses it by cross-validation.
    prior : Prior, optional
        Find the most probable parameters. The trace is then the log-posterior per row.
    fixed : any of "weights", "means" and "covariances", or a mapping, default ()
        These stay as the start gave them. A mapping names each part's components, as in
        ``{"means": [0]}``.
    background : bool or float, default False
        True adds a uniform component on the rows' bounding box, and a float gives its log-density.
        The integers 0 and 1 count as False and True, with a warning.

    Attributes
    ----------
    weights_, means_ : arrays (K,) and (K, D)
        Like all fitted arrays, in the array type, on the device and in the dtype of the rows.
    covariances_, precisions_, precisions_cholesky_ : arrays
        (K, D, D) for "full", (D, D) for "tied", (K, D) for "diag", (D,) for "tied_diag", (K,) for
        "spherical" and () for "tied_spherical". The model follows an edit of any parameter.
    loadings_, residual_variances_ : arrays (K, D, rank) and (K, D)
        Of a low-rank model, which has no precisions and builds `covariances_` when asked.
    background_weight_, background_log_density_, background_bounds_ : arrays
        Of a background. Its weight and `weights_` sum to one.
    converged_, n_iter_, lower_bound_, lower_bounds_, n_features_in_, feature_names_in_
        As in scikit-learn.
    redundant_columns_ : array
        The indices of the columns that the fit set aside: constants, and exact linear combinations
        of earlier columns.
    mixture_ : Mixture
        A copy of the parameters, for quantiles, conditionals, gradients and more.
    engine_ : str
        The engine that ran.
    n_samples_seen_ : float
        The total weight of the rows fitted so far.
    weighting_ : "counts", "sampling" or None
        What the weights were taken for, if there were any.
    shrinkage_ : float
        The fraction that was used.

    Examples
    --------
    >>> import gmm_accel as ga
    >>> from sklearn.datasets import load_iris
    >>> X = load_iris().data
    >>> model = ga.GaussianMixture(3, random_state=0).fit(X)
    >>> model.weights_.round(2)
    array([0.33, 0.3 , 0.37])
    >>> round(model.bic(X), 1)
    580.8
    """

    def partial_fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, step: float | None = None
    ) -> Self:
        """One step of online EM on a batch. The first batch of an unfitted model is fitted in full.

        A component that loses all its rows moves to the rows that the others fit worst. A model
        without `n_samples_seen_`, such as an imported one, counts as 50 rows for each parameter.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.
        step : float in (0, 1], optional
            A constant step, to follow a drift. By default it falls, as (weight of this batch /
            weight of all rows so far) ** 0.6.

        Returns
        -------
        self
        """
        check_step(step)
        given = Block(rows=X, weights=sample_weight)
        if self.__sklearn_is_fitted__():
            return self._update(as_source(given, target_of(self)), step)
        first = copy(self)
        if may_shrink_first_batch(spec_of(self)):
            first.shrinkage = shrinkage_for_first_batch(*self._posed(given))
        first.fit(X, sample_weight=sample_weight)
        return self._adopt(vars(first) | {"shrinkage": self.shrinkage})

    def denoise(self, X: Any, error_covariance: Any) -> Array:
        """Take the measurement error out of rows.

        Parameters
        ----------
        X, error_covariance
            As for `fit`.

        Returns
        -------
        array (N, D)
            Each row's posterior mean.
        """
        scorer, source = self._scoring(Block(rows=X, errors=error_covariance))
        if not source.has_errors:
            raise ValueError("denoise needs the rows' error_covariance.")
        return scorer.each_row(source, "expected")

    def _update(self, source: Source, step: float | None) -> Self:
        spec, weighting = spec_of(self), getattr(self, "weighting_", None)
        check_source(self, source)
        if has_background(self) != hasattr(self, "background_weight_"):
            raise ValueError(
                "partial_fit cannot add or remove a background. "
                "Call fit, which can with warm_start."
            )
        # Sampling weights stay so, even if this batch's are whole.
        stays_sampled = self.weighting == "auto" and weighting == "sampling"
        dataset = dataset_of(self, source, "sampling" if stays_sampled else None)
        previous = self._resumable(spec, dataset)
        if dataset.summary.has_no_values:
            return self
        history = History(
            getattr(self, "n_samples_seen_", None),
            floor_from_variances(previous.parameters(HOST)) if self._floor is None else self._floor,
            getattr(self, "shrinkage_", 0.0),
            self._rows_per_weight,
        )
        result, history = update(spec, dataset, options_of(self, previous=previous), history, step)
        check_survived(result)
        fitted = attributes_of(result)
        fitted.pop("feature_names_in_", None)
        fitted |= {
            "lower_bounds_": [*getattr(self, "lower_bounds_", []), fitted["lower_bound_"]],
            "n_iter_": getattr(self, "n_iter_", 0) + 1,
            "weighting_": fitted["weighting_"] or weighting,
            "n_samples_seen_": history.seen,
            "shrinkage_": history.shrinkage,
            "_rows_per_weight": history.rows_per_weight,
            "_floor": history.floor,
            "_entropy": None,
        }
        return self._adopt(fitted, is_update=True)


class StudentMixture(StudentSettings, LikelihoodEstimator):
    """A mixture of Student's t components, for rows with heavy tails.

    Parameters
    ----------
    n_components : int, default 1
    dof : "auto", float or array (K,), default "auto"
        Degrees of freedom. "auto" estimates each component's, between 1 and 500. It warns if one
        ends at 1. One that ends at 500 means a normal.
    **others
        As for `GaussianMixture`. The covariance type constrains the scales.

    Attributes
    ----------
    dof_ : array (K,)
    scales_ : array
        Shaped as `GaussianMixture.covariances_`. `precisions_` and `precisions_cholesky_` are
        theirs. `covariances_` is built when asked for, and is infinite up to 2 degrees of freedom.
    others
        As for `GaussianMixture`.

    Examples
    --------
    >>> import numpy as np, gmm_accel as ga
    >>> X = np.random.default_rng(0).standard_t(3, (20_000, 1))
    >>> ga.StudentMixture().fit(X).dof_.round()
    array([3.])
    """

    dof_: Array
    scales_: Array
