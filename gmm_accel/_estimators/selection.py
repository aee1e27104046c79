"""`select_model`: choosing the number of components and the covariance type."""

import math
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from sklearn.exceptions import ConvergenceWarning

from .._arrays.validation import check_choice
from .._core.block import Block
from .._core.covariance import MCLUST_TYPES
from .._core.forms import DENSE
from .._sources import as_source
from .._sources.data_summary import summarise_data
from .cells import fit_cells
from .criteria import CRITERIA, check_counts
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

    Each fit starts from its neighbours, and only those that may win get a search of their own,
    unless `n_init` or a start is given. A collapsed fit is chosen only if there is no other.
    Progress shows on a terminal.

    Parameters
    ----------
    X : rows (N, D)
    n_components : int or iterable of int
        A K above the number of rows, or too small for the labels, is left out.
    covariance_types : str or iterable of str
        "all" stands for mclust's 14.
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
    from tqdm.auto import tqdm  # it would add a tenth to the package's import

    bar = partial(tqdm, desc="Selecting", unit=" models", disable=hidden, leave=bool(verbose))
    largest = max(models, key=lambda model: (model.n_components, model._kind.form is DENSE))
    with largest._fitting_context(source) as shared:
        cells = fit_cells(models, shared, criterion, bar)
        table = [cell.row for cell in cells]
        any_lost = any(cell.row["collapsed"] or cell.search.passed_over for cell in cells)
        _set_spurious_aside(table, [cell.spurious_gain for cell in cells], criterion)
        winner = min(cells, key=lambda cell: _merit(cell.row, criterion))
        sizes = [model.n_components for model in models]
        _report(winner.row, sizes, point_mass(shared) if any_lost else "")
        best = winner.model._adopt(winner.model._described(winner.search, winner.run), source)
    return Selection(best, table, criterion)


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
