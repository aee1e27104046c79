"""`select_model`: choosing the number of components and the covariance type."""

import math
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from sklearn.exceptions import ConvergenceWarning
from tqdm.auto import tqdm

from .._arrays.validation import check_choice
from .._sources import as_source
from .._sources.census import take_census
from .diagnosis import DegenerateFitWarning
from .gaussian import GaussianMixture

CRITERIA = ("bic", "aic", "icl")


@dataclass(frozen=True, repr=False)
class Selection:
    """What `select_model` returns. Print it to see the table, best first."""

    best: GaussianMixture
    table: list[dict[str, Any]]  # one row for each candidate, in the order tried
    criterion: str

    def __repr__(self) -> str:
        names = "".join(f"{name:>14}" for name in ("log-likelihood", *map(str.upper, CRITERIA)))
        lines = [f"  {'K':>4}  {'covariance':<14}{'parameters':>11} {names}"]
        for rank, row in enumerate(sorted(self.table, key=lambda row: _merit(row, self.criterion))):
            figures = "".join(f"{row[key]:>14.2f}" for key in ("log_likelihood", *CRITERIA))
            notes = "  collapsed" * row["collapsed"] + "  not converged" * (not row["converged"])
            lines.append(
                f"{'*' if rank == 0 else ' '} {row['n_components']:>4}  "
                f"{row['covariance_type']:<14}{row['n_parameters']:>11} {figures}{notes}"
            )
        return "\n".join([*lines, f"* best by {self.criterion.upper()}; lower is better"])


def select_model(
    X: Any,
    n_components: int | Iterable[int] = range(1, 10),
    *,
    covariance_types: str | Iterable[str] = ("full", "tied", "diag", "spherical"),
    criterion: str = "bic",
    sample_weight: Any = None,
    **settings: Any,
) -> Selection:
    """Fit every combination of K and covariance type, and keep the best by "bic", "aic" or "icl".

    `settings` are those of `GaussianMixture`. A collapsed fit is chosen only if there is no other.
    A K above the number of rows is left out. Progress shows on a terminal, or with `verbose`.
    """
    check_choice("criterion", criterion, CRITERIA)
    if "covariance_type" in settings:
        covariance_types = settings.pop("covariance_type")
    verbose = settings.pop("verbose", None)
    sizes = list(n_components) if isinstance(n_components, Iterable) else [n_components]
    kinds = [covariance_types] if isinstance(covariance_types, str) else list(covariance_types)
    models = [GaussianMixture(k, covariance_type=kind, **settings) for kind in kinds for k in sizes]
    if not models:
        raise ValueError("select_model needs at least one n_components and one covariance type.")
    for model in models:
        model._check_settings()
    source = as_source(X, sample_weight, models[0]._target)
    n_rows = take_census(source, fitting=True, allow_nan=models[0]._marginalize).n_rows
    models = [model for model in models if model.n_components <= n_rows] or models
    hidden = None if verbose is None else not verbose
    bar = tqdm(models, desc="Selecting", unit=" models", disable=hidden, leave=bool(verbose))
    table = [_assess(model, X, sample_weight) for model in bar]
    winner = min(range(len(table)), key=lambda index: _merit(table[index], criterion))
    _report(table[winner], [model.n_components for model in models])
    return Selection(models[winner], table, criterion)


def _merit(row: dict[str, Any], criterion: str) -> tuple[bool, float]:
    return row["collapsed"], row[criterion]


def _assess(model: GaussianMixture, X: Any, sample_weight: Any) -> dict[str, Any]:
    """Fit the model, and describe it. A fit that fails is a collapsed one of no likelihood."""
    source = as_source(X, sample_weight, model._target)
    with model._posed(source) as problem:
        search, run = model._search(problem)
        collapsed = bool(run.failed[0] or search.collapsed(run.parameters).any())
        total = hard = -math.inf
        if not run.failed[0]:
            scorer = model._adopt(model._described(search, run), X)._scorer(X)
            total, hard = (scorer.total(X, sample_weight, hard=flag)[0] for flag in (False, True))
    size = model._kind.n_parameters(model.n_components, source.layout.n_features)
    penalty = size * math.log(problem.census.weight[0])
    return {
        "n_components": int(model.n_components),
        "covariance_type": model.covariance_type,
        "log_likelihood": total,
        "n_parameters": int(size),
        "bic": float(penalty - 2 * total),
        "aic": float(2 * size - 2 * total),
        "icl": float(penalty - 2 * hard),
        "converged": bool(run.converged[0]),
        "collapsed": collapsed,
    }


def _report(best: dict[str, Any], sizes: list[int]) -> None:
    if math.isinf(best["log_likelihood"]):
        raise ValueError("Every fit met a singular covariance. Leave reg_covar at 'auto'.")
    if best["collapsed"]:
        message = "Every fit collapsed, the chosen one too. Try fewer components or simpler types."
        warnings.warn(message, DegenerateFitWarning, stacklevel=3)
    if not best["converged"]:
        message = "The chosen fit did not converge. Raise max_iter or tol."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    if best["n_components"] == max(sizes) > min(sizes):
        message = f"The largest n_components tried, {max(sizes)}, is the best. Try larger ones too."
        warnings.warn(message, stacklevel=3)
