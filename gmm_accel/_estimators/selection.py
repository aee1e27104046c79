"""`select_model`: choosing the number of components and the covariance type."""

import math
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from sklearn.exceptions import ConvergenceWarning

from .._arrays.place import to_numpy
from .._arrays.validation import check_choice
from .._core.block import Block
from .._core.covariance import MCLUST_TYPES
from .._core.forms import DENSE
from .._fitting.searching.collapse import collapsed, spurious_gain
from .._fitting.searching.relatives import SEARCHED, Relatives
from .._sources import as_source
from .._sources.base import Source
from .._sources.data_summary import summarise_data
from .criteria import CRITERIA, check_counts, criterion
from .diagnosis import DegenerateFitWarning, point_mass
from .likelihood import LikelihoodEstimator
from .student import estimator_for


@dataclass(frozen=True, repr=False)
class Selection:
    """What `select_model` returns. Print it to see the table, best first.

    Attributes
    ----------
    best : GaussianMixture or StudentMixture
    table : list of dict
        One for each candidate, with "n_components", "covariance_type", "log_likelihood",
        "n_parameters", "bic", "aic", "icl", "converged", "collapsed", and "smallest": the rows in
        its lightest component.
    criterion : str
    """

    best: Any
    table: list[dict[str, Any]]
    criterion: str

    def __repr__(self) -> str:
        names = "".join(f"{name:>14}" for name in ("log-likelihood", *map(str.upper, CRITERIA)))
        lines = [f"  {'K':>4}  {'covariance':<14}{'parameters':>11} {names}{'smallest':>10}"]
        for rank, row in enumerate(sorted(self.table, key=lambda row: _merit(row, self.criterion))):
            figures = "".join(f"{row[key]:>14.2f}" for key in ("log_likelihood", *CRITERIA))
            notes = "  collapsed" * row["collapsed"] + "  not converged" * (not row["converged"])
            lines.append(
                f"{'*' if rank == 0 else ' '} {row['n_components']:>4}  "
                f"{row['covariance_type']:<14}{row['n_parameters']:>11} {figures}"
                f"{row.get('smallest', math.nan):>10.1f}{notes}"
            )
        return "\n".join([*lines, f"* best by {self.criterion.upper()}; lower is better"])


def select_model(
    X: Any,
    n_components: int | Iterable[int] = range(1, 10),
    *,
    covariance_types: str | Iterable[str] = ("full", "tied", "diag", "spherical"),
    criterion: str = "bic",
    sample_weight: Any = None,
    labels: Any = None,
    error_covariance: Any = None,
    **settings: Any,
) -> Selection:
    """Fit every combination of K and covariance type, and keep the best.

    A collapsed fit is chosen only if there is no other. Progress shows on a terminal.

    Parameters
    ----------
    X : rows (N, D)
    n_components : int or iterable of int
        A K above the number of rows, or too small for the labels, is left out.
    covariance_types : str or iterable of str
        "all" stands for mclust's 14. Past the fourth, a type starts from the fits that the others
        found with its K, unless `n_init` or a start is given.
    criterion : "bic", "aic" or "icl"
    sample_weight, labels, error_covariance : arrays, optional
        As for `GaussianMixture.fit`.
    **settings
        As for `GaussianMixture`. With `dof` among them, the models are `StudentMixture`s.

    Returns
    -------
    Selection

    Examples
    --------
    >>> import gmm_accel as ga
    >>> from sklearn.datasets import load_iris
    >>> ga.select_model(load_iris().data, range(1, 4), random_state=0).best.n_components
    2
    """
    check_choice("criterion", criterion, CRITERIA)
    verbose = settings.pop("verbose", None)
    models = _candidates(n_components, settings.pop("covariance_type", covariance_types), settings)
    given = Block(rows=X, weights=sample_weight, labels=labels, errors=error_covariance)
    source = as_source(given, models[0]._target)
    most = max(model.n_components for model in models)
    summary = summarise_data(
        source, fitting=True, allow_nan=models[0]._marginalize, n_components=most
    )
    check_counts(summary)
    possible = range(summary.n_labels, int(summary.positive[0]) + 1)
    models = [model for model in models if model.n_components in possible] or models
    hidden = None if verbose is None else not verbose
    order = sorted(models, key=_turn)
    from tqdm.auto import tqdm  # it would add a tenth to the package's import

    bar = tqdm(order, desc="Selecting", unit=" models", disable=hidden, leave=bool(verbose))
    assessed: dict[LikelihoodEstimator, tuple[dict[str, Any], str, float]] = {}
    for _, of_one_size in groupby(bar, lambda model: model.n_components):
        relatives = _relatives(models)
        assessed |= {model: _assess(model, source, relatives) for model in of_one_size}
    table, notes, spurious_gains = zip(*[assessed[model] for model in models], strict=True)
    _set_spurious_aside(table, spurious_gains, criterion)
    winner = min(range(len(table)), key=lambda index: _merit(table[index], criterion))
    _report(table[winner], [model.n_components for model in models], max(notes))
    return Selection(models[winner], list(table), criterion)


def _candidates(
    n_components: int | Iterable[int], types: str | Iterable[str], settings: dict[str, Any]
) -> list[LikelihoodEstimator]:
    sizes = list(n_components) if isinstance(n_components, Iterable) else [n_components]
    names = [types] if isinstance(types, str) else list(types)
    kinds = [kind for name in names for kind in (MCLUST_TYPES if name == "all" else [name])]
    models = [estimator_for(k, covariance_type=kind, **settings) for kind in kinds for k in sizes]
    if not models:
        raise ValueError("select_model needs at least one n_components and one covariance type.")
    for model in models:
        model._check_settings()
    return list(models)


def _merit(row: dict[str, Any], criterion: str) -> tuple[bool, float]:
    return row["collapsed"], row[criterion]


def _turn(model: LikelihoodEstimator) -> tuple[int, int]:
    """By K. Within one K the most unlike types come first, since the others start from theirs."""
    kind = model._kind
    unlike = kind.linear and (kind.form is DENSE or not kind.shared)
    return model.n_components, not unlike


def _relatives(models: list[LikelihoodEstimator]) -> Relatives | None:
    """None where the types are too few to share a search, or the user has said how to start."""
    first, kinds = models[0], {model._kind for model in models}
    starts = first.weights_init, first.means_init, first.precisions_init
    told = first.n_init != "auto" or first._fixed or any(part is not None for part in starts)
    if told or len(kinds) <= SEARCHED:
        return None
    return Relatives(dense=any(kind.form is DENSE for kind in kinds))


def _set_spurious_aside(
    table: Sequence[dict[str, Any]], spurious_gains: Sequence[float], criterion: str
) -> None:
    """A fit that leads only by what a handful of rows can gain by chance counts as collapsed."""
    valid = [
        (row, gain) for row, gain in zip(table, spurious_gains, strict=True) if not row["collapsed"]
    ]
    if valid:
        winner, _ = min(valid, key=lambda pair: pair[0][criterion] + 2 * pair[1])
        for row, _ in valid:
            row["collapsed"] = row[criterion] < winner[criterion]


def _assess(
    model: LikelihoodEstimator, source: Source, relatives: Relatives | None
) -> tuple[dict[str, Any], str, float]:
    """Fit the model: its row of the table, any point mass it met, and what it may owe to chance.

    A fit that fails is a collapsed one of no likelihood.
    """
    with model._fitting_context(source) as problem:
        search, run = model._search(problem, relatives=relatives)
        lost = bool(run.failed[0] or collapsed(problem, search.rule, run.parameters).any())
        total = hard = -math.inf
        if not run.failed[0]:
            scorer = model._adopt(model._described(search, run), source)._scorer()
            total, hard = (scorer.total(source, hard=flag)[0] for flag in (False, True))
            if relatives:
                relatives.add(search, run.parameters)
        note = point_mass(problem) if lost or search.passed_over else ""
    size = model._free_parameters(problem.family, model.n_components, problem.n_features)
    n_rows = float(problem.summary.weight[0])
    row = {
        "n_components": int(model.n_components),
        "covariance_type": model.covariance_type,
        "log_likelihood": total,
        "n_parameters": size,
        **{n: criterion(n, hard if n == "icl" else total, size, n_rows) for n in CRITERIA},
        "converged": bool(run.converged[0]),
        "collapsed": lost,
        "smallest": float(to_numpy(run.parameters.weights).min()) * n_rows,
    }
    return row, note, spurious_gain(problem, search.rule, run.parameters)


def _report(best: dict[str, Any], sizes: list[int], mass: str) -> None:
    if math.isinf(best["log_likelihood"]):
        raise ValueError("Every fit met a singular covariance. Leave reg_covar at 'auto'.")
    if best["collapsed"]:
        message = "Every fit collapsed, the chosen one too. Try fewer components or simpler types."
        warnings.warn(f"{mass}{message}", DegenerateFitWarning, stacklevel=3)
    elif mass:
        message = (
            "Fits that gave those rows a component without spread were set aside. Model the other "
            "rows alone, or pass prior=Prior() to keep such fits."
        )
        warnings.warn(f"{mass}{message}", DegenerateFitWarning, stacklevel=3)
    if not best["converged"]:
        message = "The chosen fit did not converge. Raise max_iter or tol."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    if best["n_components"] == max(sizes) > min(sizes):
        message = f"The largest n_components tried, {max(sizes)}, is the best. Try larger ones too."
        warnings.warn(message, stacklevel=3)
