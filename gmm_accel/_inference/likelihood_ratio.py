"""`likelihood_ratio_test`: K components against K + 1, by simulation (McLachlan, 1987).

A longer search finds a larger ratio, even on rows that K components have made. So the test has its
stated size only if the given rows get the same search as the simulated ones. They all get the one
that `select_model` uses between neighbouring sizes, with more splits of each component.

No search is sure to find the best optimum. So its starts come from a fixed stream, which makes the
statistic a function of the rows alone. The user's seed decides only which rows are simulated.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from .._arrays import records
from .._arrays.random import stream
from .._arrays.validation import check_number
from .._data.dataset import Dataset, as_given, as_source
from .._data.sources import Source
from .._em.state import Run, SmallChange
from .._estimators.diagnosis import check_counts, check_survived, warn
from .._estimators.settings import dataset_of, options_of, settings_for, spec_of, target_of
from .._estimators.summary import aligned
from .._fit import computing, fit, prepared, with_shrinkage
from .._model.forms import DENSE
from .._model.parameters import Parameters
from .._search.posing import pose
from .._search.problem import Problem, with_sampling
from .._search.spec import FitOptions, ModelSpec
from .._search.sweep import Sweep
from .bootstrapping import check_level
from .resampling import Refits, Resampler, in_memory, usable_refits

_OF_ONE_SIZE = ("weights_init", "means_init", "precisions_init", "fixed")
_STARTS = 3  # from seeds: one for each scaling of the columns
# Splits find the best fit of K + 1 far more often than as many seeds do. Each component gets one.
_MOST_SPLITS = 12
_SPLITS_WORK = 2**21  # multiply-adds in one pass of all the splits; larger tables get fewer
_ANY_WORK = 2**62  # the number of starts must not depend on how many data sets are in a batch
_LAST_GAIN = 5e-3  # in total log-likelihood, of the pass that ends a fit


@dataclass(frozen=True, repr=False)
class LikelihoodRatioTest:
    """What `likelihood_ratio_test` returns. Print it to see the table.

    Attributes
    ----------
    table : list of dict
        One for each K, with "n_components"; "statistic", twice the gain in log-likelihood from one
        more component; "p_value"; and "n_failed", "n_collapsed" and "n_unconverged", as in a
        `Bootstrap`.
    simulated : dict
        By K, the statistics (n_resamples,) of the simulated data sets.
    """

    table: list[dict[str, Any]]
    simulated: dict[int, np.ndarray]

    def choose(self, level: float = 0.05) -> int:
        """The smallest K that is not rejected.

        Parameters
        ----------
        level : float in (0, 1), default 0.05

        Returns
        -------
        int

        Raises
        ------
        ValueError
            If every K that was tested is rejected, or a smaller one could not be tested.
        """
        check_level(level)
        if level < 1 / (1 + (count := len(next(iter(self.simulated.values()))))):
            raise ValueError(
                f"With {count} resamples no p-value can be as low as {level:g}. Raise n_resamples."
            )
        for row in self.table:
            if math.isnan(row["p_value"]):
                raise ValueError(
                    f"K={row['n_components']} could not be tested, since a fit failed."
                )
            if row["p_value"] > level:
                return int(row["n_components"])
        raise ValueError(
            f"Every K that was tested, up to {self.table[-1]['n_components']}, is rejected at the "
            f"level {level:g}. Test larger n_components too."
        )

    def __repr__(self) -> str:
        table = [["K", "against", "statistic", "p", "failed", "collapsed"]]
        for row in self.table:
            k, figures = row["n_components"], [f"{row['statistic']:.2f}", f"{row['p_value']:.3f}"]
            table.append([*map(str, [k, k + 1, *figures, row["n_failed"], row["n_collapsed"]])])
        return "\n".join(aligned(table))


def likelihood_ratio_test(
    X: Any,
    n_components: int | Iterable[int] = range(1, 5),
    *,
    n_resamples: int = 999,
    sample_weight: Any = None,
    error_covariance: Any = None,
    censoring: Any = None,
    **settings: Any,
) -> LikelihoodRatioTest:
    """Test each K against K + 1, with the parametric bootstrap.

    The p-value is the fraction of all the data sets, simulated and given, that gain at least as
    much from one more component as the given one. Progress shows on a terminal.

    Parameters
    ----------
    X : array or data frame (N, D)
    n_components : int or iterable of int, default range(1, 5)
        The values of K.
    n_resamples : int, default 999
        Data sets to simulate from each fit of K components.
    sample_weight, error_covariance, censoring : optional
        As for `GaussianMixture.fit`.
    **settings
        As for `GaussianMixture`, or with `dof` for `StudentMixture`. A numeric `n_init` gives every
        data set so many starts from seeds, in the place of three. `random_state` decides the
        simulated rows, and so the p-value's Monte Carlo error, but not the statistic.

    Returns
    -------
    `LikelihoodRatioTest`

    Examples
    --------
    >>> import gmm_accel as ga
    >>> from sklearn.datasets import load_iris
    >>> test = ga.likelihood_ratio_test(load_iris().data, 1, n_resamples=99, random_state=0)
    >>> test.table[0]["p_value"]
    0.01
    """
    check_number("n_resamples", n_resamples, 1, whole=True)
    verbose = settings.pop("verbose", None)
    rng = stream("likelihood ratio test", settings.pop("random_state", None))
    sizes = _sizes(n_components, settings)
    settings["random_state"] = 0
    largest = settings_for("likelihood_ratio_test", sizes[-1] + 1, settings)
    spec, options = spec_of(largest), options_of(largest)
    given = as_given(X, sample_weight, None, error_covariance, censoring)
    source = in_memory(as_source(given, target_of(largest)), "likelihood_ratio_test")
    dataset, table, simulated = dataset_of(largest, source), [], {}
    check_counts(dataset.summary)
    if np.ndim(settings.get("dof", 0)):
        raise ValueError("An array of dof suits one K only, and the test fits several.")
    with computing(dataset, options):
        dataset = prepared(spec, dataset, options)
        for k in sizes:
            ratio = _Ratio.of(replace(spec, n_components=k), dataset, options)
            resampler = Resampler(ratio.fewer, rng)
            statistic, refits = ratio.observed(), ratio.simulated(resampler, n_resamples, verbose)
            p_value = (1 + np.sum(refits.results >= statistic)) / (1 + n_resamples)
            counts = zip(
                ("n_failed", "n_collapsed", "n_unconverged"), refits.counts.tolist(), strict=True
            )
            p_value = math.nan if math.isnan(statistic) else float(p_value)
            table.append(
                {"n_components": k, "statistic": statistic, "p_value": p_value, **dict(counts)}
            )
            simulated[k] = refits.results
    return LikelihoodRatioTest(table, simulated)


def _sizes(n_components: int | Iterable[int], settings: dict[str, Any]) -> list[int]:
    """The values of K, rising."""
    sizes = list(n_components) if isinstance(n_components, Iterable) else [n_components]
    if not sizes:
        raise ValueError("likelihood_ratio_test needs at least one n_components.")
    for size in sizes:
        check_number("n_components", size, 1, whole=True)
    if given := [name for name in _OF_ONE_SIZE if name in settings]:
        raise ValueError(f"{given[0]} suits one K only, and the test fits several. Leave it out.")
    return sorted(set(map(int, sizes)))


@dataclass(frozen=True)
class _Ratio:
    """The statistic of one K."""

    fewer: Problem
    more: Problem
    null: Parameters  # the best fit of K components to the given rows

    @staticmethod
    def of(spec: ModelSpec, dataset: Dataset, options: FitOptions) -> "_Ratio":
        check_survived(null := fit(spec, dataset, replace(options, is_compared=True)))
        larger = replace(spec, n_components=spec.n_components + 1)
        more = with_shrinkage(pose(larger, dataset, options, null.problem.data))
        return _Ratio(null.problem, more, null.run.parameters)

    def observed(self) -> float:
        if (found := self._of_each(self.fewer.source)).n_usable:
            return float(found.results[0])
        k = self.more.n_components
        warn(f"The fit of {k} components failed, so {k - 1} cannot be tested against that.")
        return math.nan

    def simulated(self, resampler: Resampler, count: int, verbose: bool | None) -> Refits:
        k = self.fewer.n_components
        return usable_refits(
            lambda size: self._of_each(resampler.simulated(size, self.null).source),
            partial(resampler.batches, members_each=self._n_splits + _STARTS),
            count, f"Testing K={k}", verbose,
        )  # fmt: skip

    @property
    def _n_splits(self) -> int:
        problem = self.more
        each = float(problem.summary.most_rows[0]) * problem.row_work
        return max(min(int(_SPLITS_WORK / each), _MOST_SPLITS), self.fewer.n_components)

    def _of_each(self, source: Source) -> Refits:
        fewer, more = self._on(source)
        start = Run.begin(records.repeated(self.null, fewer.n_sets))
        null = fewer.iterate(start, "EM", stop=SmallChange(fewer.tuning.sweep_tol))
        # Whole matrices show in which direction to split a diagonal component.
        is_narrow = fewer.n_features <= fewer.tuning.wide and fewer.family.has_whole_covariances
        sweep = Sweep(dense=is_narrow or fewer.family.form is DENSE)
        if fewer.n_components > 1:
            null = fewer.best(Run.join([null, sweep.fit(fewer)]))
        before = sweep.add(fewer, null.parameters)
        run = sweep.fit(more)
        after = more.mean_log_likelihood(run.parameters)
        gains = (after - before / more.summary.weight) * more.summary.size
        run = replace(run, failed=run.failed | null.failed, restarted=run.restarted & False)
        # K + 1 components can fit whatever K can.
        return Refits.of(2 * np.maximum(gains, 0), more, run, more.data)

    def _on(self, source: Source) -> tuple[Problem, Problem]:
        """Both problems for other rows, tuned to treat one data set as they do each of many."""
        given, starts = self.fewer, self.more.options.n_init
        tuning = replace(
            given.tuning,
            sample_rows=given.summary.n_rows,
            start_rows=given.summary.n_rows,
            seeding_rows=given.tuning.seeding_rows_of_several_sets,
            least_work=_ANY_WORK,
            most_work=_ANY_WORK,
            sweep_starts=_STARTS if isinstance(starts, str) else starts,
            sweep_splits=self._n_splits,
            sweep_directions=self._n_splits,
            sweep_tol=min(given.tuning.sweep_tol, _LAST_GAIN / given.summary.most_rows[0]),
        )
        options = replace(given.options, tuning=tuning)
        dataset = given.dataset.parts(source).with_resolutions_of(given.dataset)
        dataset = with_sampling(given.spec, dataset, options)
        return given.on(dataset, options=options), self.more.on(dataset, options=options)
