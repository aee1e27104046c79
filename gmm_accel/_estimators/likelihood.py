"""What the estimators that maximise a likelihood share: fitting, and the criteria."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np

from .._arrays.place import Array
from .._data.dataset import as_given, validation_source
from .._em.fixed import fixed_parts
from .._fit import fit
from .._fit.selection import criterion
from .._fit.watching import Progress
from .._mixture import mixture_of
from .._model.block import Block
from .._model.families import spread_names
from .._search.spec import ModelSpec
from .attributes import likelihood_attributes
from .base import MixtureEstimator
from .diagnosis import check_counts, report
from .settings import LikelihoodSettings, family_for, target_of

_ENTROPY_ROWS = 10_000  # on which the entropy in `summary` is estimated


class LikelihoodEstimator(LikelihoodSettings, MixtureEstimator):
    shrinkage_: float

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        labels: Any = None,
        error_covariance: Any = None,
        censoring: Any = None,
        callback: Callable[[Progress], Any] | None = None,
        validation: Any = None,
    ) -> Self:
        """Fit the mixture. If that fails, an earlier fit stays whole.

        Parameters
        ----------
        X : rows (N, D)
            Any array, a data frame, a Dask array, `batches` or `torch.sharded`.
        y : ignored
        sample_weight : array (N,), optional
            Counts of repeats, or sampling weights, as the setting `weighting` says.
        labels : array (N,), optional
            Each row's known component, or -1. They guide the start, and fix the components' order.
        error_covariance : array, optional
            Each row's measurement error: variances (N, D) or matrices (N, D, D), or with a leading
            1 for all rows. The fit is then of the rows without their errors.
        censoring : (lower, upper), optional
            A value at or beyond a limit is known only to lie beyond it. Each limit is None, a
            number, or an array (D,) or (N, D), in which an infinite entry is no limit.
        callback : function, optional
            Is shown a `Progress` after each pass on all the rows, and stops the fit by returning
            True.
        validation : rows, optional
            The fit keeps the iterate that scores best on these, and stops ten passes after it.

        Returns
        -------
        self
        """
        given = as_given(X, sample_weight, labels, error_covariance, censoring)
        spec, dataset, options = self._posed(given)
        if validation is not None:
            validation = validation_source(validation, dataset.source, target_of(self))
        result = fit(spec, dataset, replace(options, callback=callback, validation=validation))
        report(result)
        entropy = result.uncertainty(_ENTROPY_ROWS).entropy if result.run.converged[0] else None
        return self._adopt(likelihood_attributes(result, entropy))

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None, **more: Any) -> Array:
        """Fit, then label the same rows.

        Parameters
        ----------
        X, y, sample_weight, **more
            As for `fit`.

        Returns
        -------
        array (N,)
        """
        self.fit(X, sample_weight=sample_weight, **more)
        # A subclass's own predict may take the rows alone.
        names = [name for name in ("error_covariance", "censoring") if more.get(name) is not None]
        return self.predict(X, **{name: more[name] for name in names})

    def bic(
        self, X: Any, sample_weight: Any = None, *, labels: Any = None,
        error_covariance: Any = None, censoring: Any = None,
    ) -> float:  # fmt: skip
        """The Bayesian information criterion.

        Parameters
        ----------
        X, sample_weight, labels, error_covariance, censoring
            As for `fit`.

        Returns
        -------
        float
            Lower is better.
        """
        given = as_given(X, sample_weight, labels, error_covariance, censoring)
        return self._criterion("bic", given)

    def aic(
        self, X: Any, sample_weight: Any = None, *, labels: Any = None,
        error_covariance: Any = None, censoring: Any = None,
    ) -> float:  # fmt: skip
        """Akaike's information criterion.

        Parameters
        ----------
        X, sample_weight, labels, error_covariance, censoring
            As for `fit`.

        Returns
        -------
        float
            Lower is better.
        """
        given = as_given(X, sample_weight, labels, error_covariance, censoring)
        return self._criterion("aic", given)

    def icl(
        self, X: Any, sample_weight: Any = None, *, labels: Any = None,
        error_covariance: Any = None, censoring: Any = None,
    ) -> float:  # fmt: skip
        """The integrated completed likelihood: BIC with each row in its best component only.

        Parameters
        ----------
        X, sample_weight, labels, error_covariance, censoring
            As for `fit`.

        Returns
        -------
        float
            Lower is better.
        """
        given = as_given(X, sample_weight, labels, error_covariance, censoring)
        return self._criterion("icl", given)

    def impute(self, X: Any, *, censoring: Any = None) -> Array:
        """Fill in missing and censored values.

        Parameters
        ----------
        X, censoring
            As for `fit`.

        Returns
        -------
        array (N, D)
            A copy with each of those replaced by its expectation, given its row.
        """
        scorer, source = self._scoring(Block(rows=X, limits=censoring), inexact=True)
        return replace(scorer, marginalize=True).each_row(source, "expected")

    def __getattr__(self, name: str) -> Array:
        """Covariances that are not stored are built when they are asked for."""
        if name != "covariances_" or not self._derives_covariances():
            return object.__getattribute__(self, name)  # a NotFittedError must not be masked
        covariances = mixture_of(self._density).covariances
        if isinstance(covariances, np.ndarray):
            covariances.flags.writeable = False  # an edit here would be lost
        return covariances

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "marginalize"
        return tags

    def _derives_covariances(self) -> bool:
        """Whether another attribute holds what the family stores in their place."""
        others = set(spread_names) - {"covariances_", "precisions_", "precisions_cholesky_"}
        return not others.isdisjoint(vars(self))

    def _n_parameters(self) -> int:
        """Free parameters; fixed parts are not among them."""
        density = self._density
        fixed = fixed_parts(self.fixed, density.kind, density.n_components)
        family = family_for(self, vars(self))  # it knows which further parameters were estimated
        return ModelSpec(density.n_components, family, fixed=fixed).n_free(density.n_kept)

    def _objective_report(self) -> str:
        n_rows = self._sample_size
        if not (self._ended_at_likelihood and self.prior is None and self.converged_ and n_rows):
            return super()._objective_report()
        total, size = self.lower_bound_ / self._counted_share * n_rows, self._n_parameters()
        bic, aic = (criterion(name, total, size, n_rows) for name in ("bic", "aic"))
        return f"Log-likelihood {total:.2f}, {size:,} parameters, BIC {bic:.2f}, AIC {aic:.2f}."

    def _criterion(self, name: str, given: Block) -> float:
        scorer, source = self._scoring(given)
        total, summary = scorer.counted_total(source, self.weighting, hard=name == "icl")
        check_counts(summary)
        return criterion(name, total, self._n_parameters(), float(summary.size[0]))
