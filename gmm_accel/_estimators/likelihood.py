"""What the estimators that maximise a likelihood share: fitting, and the criteria."""

import math
from collections.abc import Callable
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np

from .._arrays import records
from .._arrays.place import Array, to_numpy
from .._arrays.validation import check_choice, check_number, column_names
from .._data.dataset import as_given, as_source
from .._data.sources import Source
from .._data.validation import are_common
from .._em.fixed import Fixed, fixed_parts
from .._em.rule import Rule
from .._em.scoring import relative_entropy
from .._em.state import Run
from .._model.block import Block
from .._model.covariance import LOW_RANK
from .._model.families import Family
from .._model.families.background import Uniform, WithBackground
from .._model.families.gaussian import Gaussian
from .._model.parameters import Parameters
from .._search.overview import bounding_box
from .._search.problem import Problem
from .._search.search import Search
from .._search.shrinking import best_shrunk
from . import combinations, diagnosis
from .base import MixtureEstimator
from .criteria import check_counts, criterion
from .given import check_ridge, given_ridge, given_start
from .priors import Prior, conjugate
from .settings import LikelihoodSettings
from .watching import Progress, Watcher

_MISSING = ("raise", "marginalize")
_ENTROPY_ROWS = 10_000


class LikelihoodEstimator(LikelihoodSettings, MixtureEstimator):
    shrinkage_: float
    _floor: np.ndarray | None  # (D,) the automatic floor, which partial_fit goes on using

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
        source, watcher = as_source(given, self._target), None
        with self._fitting_context(source) as whole:
            problem = self._reduced(whole)
            if callback is not None or validation is not None:
                watcher = Watcher(
                    problem, callback, self._validation(validation, source, censoring)
                )
            search, run = self._search(problem, watcher)
            diagnosis.check_survived(run, self.reg_covar)
            if not (watcher and watcher.interrupted):
                diagnosis.report_convergence(run, self.max_iter)
            diagnosis.report_settings(problem, run.parameters)
            if isinstance(self.reg_covar, str) and self.max_iter:
                own_start = self.means_init is not None or self._resumes
                diagnosis.report_components(problem, search.rule, run, run.restarted[0] & own_start)
            fitted = self._described(search, run, _sampled_entropy(problem, run))
            if validation is not None:  # EM was still gaining, and the trace is one update behind
                objective = search.objective_of(run.parameters)
                fitted["lower_bound_"] = float(problem.as_reported(objective)[0])
            return self._adopt(fitted, source)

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
        if name != "covariances_" or not vars(self).keys() & {"scales_", "residual_variances_"}:
            return object.__getattribute__(self, name)  # a NotFittedError must not be masked
        covariances = self._mixture.covariances
        if isinstance(covariances, np.ndarray):
            covariances.flags.writeable = False  # an edit here would be lost
        return covariances

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "marginalize"
        return tags

    @property
    def _marginalize(self) -> bool:
        check_choice("missing", self.missing, _MISSING)
        return self.missing == "marginalize"

    @property
    def _has_background(self) -> bool:
        return bool(self.background) or self._background_density is not None

    @property
    def _background_density(self) -> float | None:
        """The log-density, if one is given. The integers 0 and 1 stand for False and True."""
        is_flag = isinstance(self.background, Integral | np.bool_) and self.background in (0, 1)
        return None if is_flag else self.background

    def _own_family(self, *, fitted: bool) -> Gaussian:
        """The family without any background."""
        raise NotImplementedError

    def _family(self) -> Family:
        own = self._own_family(fitted=False)
        return WithBackground(own) if self._has_background else own

    def _fitted_family(self) -> Family:
        own = self._own_family(fitted=True)
        return WithBackground(own) if "background_weight_" in vars(self) else own

    def _features(self) -> set[str]:
        """Those in use that not every other works with."""
        used = {
            combinations.LOW_RANK: self._kind is LOW_RANK,
            combinations.CONSTRAINED: not self._kind.linear,
            combinations.BACKGROUND: self._has_background,
            combinations.PRIOR: self.prior is not None,
            combinations.SHRINKAGE: self.shrinkage != 0,
        }
        return {feature for feature in used if used[feature]}

    def _check_settings(self) -> None:
        super()._check_settings()
        check_ridge(self.reg_covar)
        check_number("shrinkage", self.shrinkage, 0, auto=True)
        if not isinstance(self.shrinkage, str) and self.shrinkage > 1:
            raise ValueError(f"shrinkage is a fraction, so at most 1; got {self.shrinkage!r}.")
        check_choice("missing", self.missing, _MISSING)
        if not isinstance(self.prior, Prior | None):
            raise ValueError(f"prior must be None or a gmm_accel.Prior; got {self.prior!r}.")
        if not isinstance(self.background, bool | np.bool_):
            check_number("background, unless it is True or False,", self.background, -1e300)
        fixed_parts(self.fixed, self._kind, self.n_components)
        combinations.check_together(self._features())

    def _check_source(self, source: Source) -> None:
        super()._check_source(source)
        self._check_features(source)

    def _check_features(self, source: Source) -> None:
        errors = [combinations.ERRORS] * source.has_errors
        censoring = [combinations.CENSORING] * source.layout.censored
        combinations.check_together({*self._features(), *errors, *censoring})

    @property
    def _fixed(self) -> Fixed:
        return fixed_parts(self.fixed, self._kind, self.n_components)

    def _validation(self, rows: Any, source: Source, censoring: Any) -> Source | None:
        if rows is None:
            return None
        limits = censoring if are_common(censoring, source.layout.n_features) else None
        validation = as_source(Block(rows=rows, limits=limits), self._target)
        if source.layout.censored and not validation.layout.censored:
            raise ValueError(
                "The validation rows need their limits too. Give them as "
                "batches([(rows, limits)], rows=..., censoring=...)."
            )
        if source.layout.error_form and not validation.layout.error_form:
            raise ValueError(
                "The validation rows need their errors too. Give them as "
                "batches([(rows, errors)], rows=..., error_covariance=...)."
            )
        names, fitted = column_names(validation.first_table), column_names(source.first_table)
        if names and fitted and names != fitted:
            raise ValueError(
                f"The validation rows have the columns {names}, but X has {fitted}. "
                "Give both the same ones, in the same order."
            )
        validation.common_error = source.common_error
        return validation

    def _rule(self, problem: Problem) -> Rule:
        family, guarded = problem.family, isinstance(self.reg_covar, str)
        self._check_features(problem.source)
        if self._background_density is None and not isinstance(self.background, bool | np.bool_):
            diagnosis.warn(
                f"background={self.background} is taken as {bool(self.background)}. For that "
                f"log-density, give the float {float(self.background)}.",
                UserWarning,
            )
        if isinstance(family, WithBackground):
            start = Uniform.start(bounding_box(problem), self._background_density)
            family = replace(family, start=records.transfer(start, problem.parameter_place))
        return Rule(
            family=family,
            ridge=given_ridge(problem, self.reg_covar),
            floor=problem.floor if guarded else None,
            n_rows=problem.n_rows if guarded and not self.prior else None,
            prior=conjugate(self.prior, problem) if self.prior else None,
            shrinkage=0.0 if isinstance(self.shrinkage, str) else float(self.shrinkage),
            fixed=self._fixed,
            may_restart=not problem.unclaimed.any(),
        )

    def _given(self, problem: Problem) -> Parameters:
        return given_start(problem, self.weights_init, self.means_init, self.precisions_init)

    def _shrunk_rule(self, problem: Problem) -> Rule:
        """The rule, with any shrinkage that has to be chosen."""
        rule = self._rule(problem)
        if not isinstance(self.shrinkage, str):
            return rule
        if self._resumes:
            known = Parameters(weights=None, means=self._current(problem).means)
        else:
            known = self._given(problem)
        return best_shrunk([problem], [rule], self.init_params, known)[0]

    def _search(
        self, problem: Problem, watcher: Watcher | None = None, rule: Rule | None = None
    ) -> tuple[Search, Run]:
        """The best run for each data set of the problem."""
        rule = rule or self._shrunk_rule(problem)
        with self._searching(problem, rule) as search:
            search.watch = watcher
            if self._resumes:
                before = problem.as_objective(getattr(self, "lower_bound_", -math.inf))
                run = search.resume(lambda: rule.family.resumed(self._current(problem)), before)
            else:
                run = search.run(lambda: search.best_start(self._given(problem)))
        run = watcher.kept(run) if watcher else run
        return search, replace(run, parameters=search.arranged(run.parameters))

    def _described(self, search: Search, run: Run, entropy: float | None = None) -> dict[str, Any]:
        problem, floor = search.problem, None
        if search.rule.floor:
            floor = (problem.whole or problem).column_floors[0, 0].copy()
            floor[problem.columns] = to_numpy(search.rule.floor.absolute[0, 0, :])
        return self._fitted(problem, run) | {
            "shrinkage_": search.rule.shrinkage,
            "_ended_at_likelihood": search.rule.prior is None,
            "_floor": floor,
            "_entropy": entropy,
        }

    def _n_parameters(self) -> int:
        """Free parameters; fixed parts are not among them."""
        k, d = self._mixture.n_components, self._mixture._n_kept
        return self._free_parameters(self._fitted_family(), k, d)

    def _free_parameters(self, family: Family, k: int, d: int) -> int:
        return int(fixed_parts(self.fixed, self._kind, k).n_free(family.parameter_counts(k, d), k))

    def _log_likelihood(self) -> float | None:
        """Of the rows that were fitted, where the objective was that."""
        known = self._ended_at_likelihood and self.prior is None
        if not (known and self.converged_ and self._sample_size):
            return None
        return self.lower_bound_ / self._counted_share * self._sample_size

    def _criterion(self, name: str, given: Block) -> float:
        scorer, source = self._scoring(given)
        total, summary = scorer.counted_total(source, self.weighting, hard=name == "icl")
        check_counts(summary)
        return criterion(name, total, self._n_parameters(), float(summary.size[0]))


def _sampled_entropy(problem: Problem, run: Run) -> float | None:
    """For `summary`, which has no rows."""
    if not run.converged[0]:
        return None
    return relative_entropy(
        problem.data_of(problem.sample.thinned(_ENTROPY_ROWS)), problem.family, run.parameters
    )
