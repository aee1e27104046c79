"""`bootstrap`: standard errors and intervals, from refits on resamples."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import ndtr, stdtrit

from .._arrays import records
from .._arrays.linalg import TINY
from .._arrays.place import HOST, Array, Place, dtype_of
from .._arrays.random import RandomState, stream
from .._arrays.validation import check_choice, check_number
from .._data.dataset import as_given, as_source
from .._em.state import Run
from .._estimators.base import check_source
from .._estimators.diagnosis import warn
from .._estimators.likelihood import LikelihoodEstimator
from .._estimators.settings import dataset_of, options_of, spec_of, target_of
from .._estimators.summary import aligned, alike
from .._fit import computing, prepared, with_shrinkage
from .._mixture import Mixture, density_of, mixture_of
from .._model.forms import DENSE
from .._model.parameters import PARTS, Parameters
from .._search.posing import as_start, pose
from .._search.problem import Problem
from .resampling import Refits, Resampler, in_memory, usable_refits

_KINDS = {"rows": "resampled rows", "parametric": "simulated rows", "weights": "random weights"}
_KEYS = "component", "parameter", "column", "estimate", "standard_error", "lower", "upper"
_SAME_OBJECTIVE = 2e-3  # for each row; a fit's last update may gain half as much


@dataclass(frozen=True, repr=False)
class Bootstrap:
    """What `bootstrap` returns. Its arrays have the type and the device of the rows.

    Attributes
    ----------
    mixture : Mixture
        A batch of the refits, with their components in the model's order.
    estimate : Mixture
        The model's own.
    kind : str
    n_failed : int
        Refits that lost a component or met a singular covariance, and were replaced by others.
    n_collapsed, n_unconverged : int
        Refits in which a component had too few rows to determine its covariance, and those that
        reached `max_iter`. They are kept.
    feature_names : list of str or None
    degrees_of_freedom : float
        Of the Student's t that widens the intervals under unequal sampling weights. Otherwise
        it is infinite, and they are plain percentiles.
    """

    mixture: Mixture
    estimate: Mixture
    kind: str
    n_failed: int
    n_collapsed: int
    n_unconverged: int
    feature_names: list[str] | None = None
    degrees_of_freedom: float = math.inf

    @cached_property
    def standard_errors(self) -> dict[str, Array]:
        """Of the "weights", the "means" and the "covariances", each in the model's shape."""
        return self._of_each_part(partial(np.std, ddof=1))

    @cached_property
    def table(self) -> list[dict[str, Any]]:
        """A row for each weight, mean and standard deviation, as `pandas.DataFrame` takes them.

        Its keys are "component"; "parameter", which is "weight", "mean", "deviation" or a Student's
        "scale"; "column", a name or an index, and None for a weight; "estimate"; "standard_error";
        and "lower" and "upper", of the 95% interval.
        """
        return _table(self, 0.95)

    def intervals(self, level: float = 0.95) -> dict[str, Array]:
        """Percentile intervals.

        Under uneven sampling weights, a few heavy rows decide the spread of the refits, which is
        then uncertain itself. The intervals are widened for that, as Student's t widens a normal's.

        Parameters
        ----------
        level : float in (0, 1), default 0.95

        Returns
        -------
        dict
            As `standard_errors`, with a leading axis for the lower and the upper end.
        """
        return self._of_each_part(partial(np.quantile, q=percentiles(self, level)))

    def summary(self, level: float = 0.95) -> str:
        """Each weight, mean and standard deviation, with its standard error and its interval.

        Parameters
        ----------
        level : float in (0, 1), default 0.95

        Returns
        -------
        str
        """
        return _summary(self, level)

    def __repr__(self) -> str:
        return self.summary()

    def _of_each_part(self, statistic: Any) -> dict[str, Array]:
        found, like = {}, self.mixture.means
        for part in PARTS:
            with np.errstate(invalid="ignore"):  # a Student's covariance may be infinite
                pieces = [statistic(piece, axis=0) for piece in _pieces(self.mixture, part)]
            found[part] = Place.of(like).put(records.concatenate(pieces, axis=-1), dtype_of(like))
        return found


def percentiles(result: Bootstrap, level: float) -> np.ndarray:
    """The levels, among the refits, of an interval's two ends."""
    check_level(level)
    ends, freedom = np.array([(1 - level) / 2, (1 + level) / 2]), result.degrees_of_freedom
    return ends if math.isinf(freedom) else ndtr(stdtrit(freedom, ends))


def _pieces(refits: Mixture, part: str) -> Iterator[np.ndarray]:
    """A part on the host. Covariances that are not stored come by columns, to save memory."""
    density = density_of(refits)
    if part != "covariances" or density.family.has_whole_covariances:
        yield HOST.put(getattr(refits, part), "float64")
        return
    own = density.parameters(HOST)
    yield from map(own.matrix_column, range(refits.n_features))


def bootstrap(
    model: Any,
    X: Any,
    *,
    n_resamples: int = 999,
    kind: str = "rows",
    random_state: RandomState = None,
    sample_weight: Any = None,
    labels: Any = None,
    error_covariance: Any = None,
    censoring: Any = None,
    verbose: bool | None = None,
) -> Bootstrap:
    """Refit a model to resamples of its rows, for standard errors and intervals.

    Each refit starts from the model and has all its settings. So the results describe the sampling
    error of this optimum, and not the choice among optima or of K.

    Parameters
    ----------
    model : GaussianMixture or StudentMixture
        Fitted to `X`. It is not changed.
    X : array or data frame (N, D)
    n_resamples : int, default 999
    kind : "rows", "weights" or "parametric", default "rows"
        "rows" draws rows with replacement. "weights" gives every row a random weight, so that no
        small component loses its rows. "parametric" draws from the model.
    random_state : int, Generator or RandomState, optional
    sample_weight, labels, error_covariance, censoring : optional
        As they were given to `fit`. The model's `weighting` says what the weights mean.
    verbose : bool, optional
        Whether to show progress. By default it shows on a terminal.

    Returns
    -------
    `Bootstrap`

    Examples
    --------
    >>> import gmm_accel as ga
    >>> from sklearn.datasets import load_iris
    >>> X = load_iris().data
    >>> model = ga.GaussianMixture(2, random_state=0).fit(X)
    >>> ga.bootstrap(model, X, random_state=0).standard_errors["weights"].round(2)
    array([0.04, 0.04])
    """
    if not isinstance(model, LikelihoodEstimator):
        found = type(model).__name__
        raise TypeError(f"bootstrap takes a GaussianMixture or a StudentMixture; got {found}.")
    check_choice("kind", kind, _KINDS)
    check_number("n_resamples", n_resamples, 2, whole=True)
    estimate = model.mixture_
    given = as_given(X, sample_weight, labels, error_covariance, censoring)
    check_source(model, source := as_source(given, target_of(model)))
    spec, dataset = spec_of(model), dataset_of(model, in_memory(source, "bootstrap"))
    spec = replace(spec, shrinkage=getattr(model, "shrinkage_", spec.shrinkage))
    options = options_of(model, previous=(fitted := model._resumable(spec, dataset)))
    options = replace(options, random_state=0, verbose=0)
    with computing(dataset, options):
        problem = with_shrinkage(pose(spec, prepared(spec, dataset, options), options))
        start = as_start(fitted, problem)
        _check_same_rows(model, problem, start)
        resampler = Resampler(problem, stream("bootstrap", random_state))
        draw = partial(resampler.simulated, parameters=start)
        draw = draw if kind == "parametric" else getattr(resampler, kind)
        refit = partial(_refitted, problem, start, draw)
        refits = usable_refits(refit, resampler.batches, n_resamples, "Bootstrap", verbose)
        parameters = refits.results
        if not (problem.is_ordered or spec.fixed):
            parameters = matched(parameters, start)
        mixture = mixture_of(problem.density(parameters, parameters.weights.shape[:1]))
    names = list(model.feature_names_in_) if hasattr(model, "feature_names_in_") else None
    failed, collapsed, unconverged = refits.counts.tolist()
    freedom = math.inf if kind == "parametric" else resampler.degrees_of_freedom
    return Bootstrap(mixture, estimate, kind, failed, collapsed, unconverged, names, freedom)


def check_level(level: float) -> None:
    check_number("level", level, 0)
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1; got {level!r}.")


def _check_same_rows(model: LikelihoodEstimator, problem: Problem, start: Parameters) -> None:
    """A model does not keep its rows' weights, errors or limits, which are easily forgotten."""
    if not getattr(model, "converged_", False):
        return
    tol = 0 if isinstance(model.tol, str) else model.tol
    objective = problem.dataset.as_reported(problem.objective_of(start))[0]
    is_same = abs(objective - model.lower_bound_) < _SAME_OBJECTIVE + 2 * tol
    sizes = problem.summary.size[0], problem.summary.weight[0]  # a stored model may have either
    if not (is_same and np.isclose(model._sample_size or sizes[0], sizes).any()):
        warn(
            "The model is not a fit of these rows, so the results are not about it. Give bootstrap "
            "the same X, sample_weight, labels, error_covariance and censoring as fit.",
            UserWarning,
        )


def _refitted(problem: Problem, start: Parameters, draw: Any, count: int) -> Refits:
    data = draw(count)
    run = problem.iterate(Run.begin(records.repeated(start, count)), "EM", data=data)
    return Refits.of(run.parameters, problem, run, data)


def matched(refits: Parameters, model: Parameters) -> Parameters:
    """The refits, each with its components in the order that the model finds most likely.

    That is the greatest expected complete-data log-likelihood under the model's parameters.
    """
    own, wanted = records.transfer(refits, HOST), records.transfer(model, HOST)
    costs = []
    for index, (weight, mean) in enumerate(zip(wanted.weights[0], wanted.means[0], strict=True)):
        offsets, shared = own.means - mean, min(index, wanted.covariances.shape[1] - 1)
        if own.form is DENSE:
            precision = DENSE.precisions(wanted.factors[0, shared])
            squares = DENSE.total(own.covariances * precision)
            squares = squares + np.sum((offsets @ precision) * offsets, axis=-1)
            squares = squares - 2 * DENSE.log_determinant(wanted.factors[0, shared])
        else:
            variances = wanted.variances[0, shared]
            squares = np.sum((own.variances + offsets**2) / variances + np.log(variances), axis=-1)
        costs.append(own.weights * (squares / 2 - np.log(max(weight, TINY))))
    orders = [linear_sum_assignment(each)[1] for each in np.stack(costs, axis=1)]
    return refits.of_components(Place.of(refits.means).put(np.array(orders)))


def _table(result: Bootstrap, level: float) -> list[dict[str, Any]]:
    (estimates,), refits = _figures(result.estimate), _figures(result.mixture)
    lower, upper = np.quantile(refits, percentiles(result, level), axis=0)
    figures = np.stack([estimates, refits.std(axis=0, ddof=1), lower, upper], axis=-1).tolist()
    columns = result.feature_names or range(result.estimate.n_features)
    spread = "deviation" if density_of(result.estimate).family.density == "normal" else "scale"
    names = [("weight", None), *product(("mean", spread), columns)]
    return [
        dict(zip(_KEYS, (component, *name, *numbers), strict=True))
        for component, own in enumerate(figures)
        for name, numbers in zip(names, own, strict=True)
    ]


def _summary(result: Bootstrap, level: float) -> str:
    ends = [f"{50 * (1 - level):.4g}%", f"{50 * (1 + level):.4g}%"]
    table = [["component", "", "estimate", "standard error", *ends]]
    for row in _table(result, level):
        component, name, column, *figures = row.values()
        figures = alike(figures, row["standard_error"], digits=2)
        if column is None:
            table.append([str(component), name, *figures])
        else:
            column = column if result.feature_names else f"column {column + 1}"
            table.append(["", f"{name} of {column}", *figures])
    title = f"Bootstrap of {len(result.mixture)} refits on {_KINDS[result.kind]}."
    counts = (
        f"{result.n_failed} failed, and were replaced. {result.n_collapsed} collapsed, and "
        f"{result.n_unconverged} did not converge."
    )
    return "\n".join([title, counts, "", *aligned(table)])


def _figures(mixture: Mixture) -> np.ndarray:
    """Each component's weight, means and standard deviations (B, K, 1 + 2 D)."""
    parameters = density_of(mixture).in_full().parameters(HOST)
    deviations = np.broadcast_to(np.sqrt(parameters.variances), parameters.means.shape)
    return np.concatenate([parameters.weights[..., None], parameters.means, deviations], axis=-1)
