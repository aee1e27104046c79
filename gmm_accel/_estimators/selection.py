"""`select_model`: choosing the number of components and the covariance type."""

import math
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from operator import attrgetter, itemgetter
from typing import Any

from sklearn.exceptions import ConvergenceWarning

from .._arrays.validation import check_choice
from .._data.dataset import Dataset, as_given, as_source
from .._fit import computing, prepared
from .._fit.selection import CRITERIA, Cell, fit_cells, stored_as
from .._fit.watching import reporting_compiles
from .._model.covariance import MCLUST_TYPES, check_columns
from .._model.families.protocol import Family
from .._model.forms import DENSE
from .._search.spec import ModelSpec
from .attributes import likelihood_attributes, parameter_attributes
from .diagnosis import check_counts, report_collapsed, report_settings, warn
from .gaussian import GaussianMixture, StudentMixture
from .likelihood import LikelihoodEstimator
from .settings import (
    SCIKIT_LEARNS_TYPES,
    check_observable,
    dataset_of,
    options_of,
    settings_for,
    spec_of,
    target_of,
)
from .summary import aligned

# Of the printed table: each key's head and format.
_COLUMNS = {
    "n_components": ("K", ""),
    "covariance_type": ("covariance", ""),
    "rank": ("rank", ""),
    "n_parameters": ("parameters", ""),
    "log_likelihood": ("log-likelihood", ".2f"),
    **{name: (name.upper(), ".2f") for name in CRITERIA},
    "entropy": ("entropy", ".3f"),
    "smallest": ("smallest", ".1f"),
}


@dataclass(frozen=True, repr=False)
class Selection:
    """What `select_model` returns. Print it to see the table, best first.

    Attributes
    ----------
    best : GaussianMixture or StudentMixture
    table : list of dict
        One for each candidate, by type and then by K. Only the printed table is sorted best first.
        Each has "n_components", "covariance_type", "log_likelihood", "n_parameters", "bic", "aic",
        "icl", "sabic", "caic" and "converged"; "smallest", the rows in its lightest component;
        "collapsed", if those are too few to determine a covariance; and "entropy", which is 1 minus
        the mean entropy of a row's responsibilities over log K, and so 1 for crisp classes. A
        low-rank model's also has its "rank".
    criterion : str
    models : dict
        The fits by `(covariance_type, n_components)`, less any that met a singular covariance.
        Those far behind the best have had a shorter search and a looser tolerance. Of several
        ranks, it holds the best.
    """

    best: Any
    table: list[dict[str, Any]]
    criterion: str
    models: dict[tuple[str, int], Any] = field(default_factory=dict)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Older pickles hold the best model alone."""
        best = state["best"]
        vars(self).update({"models": {(best.covariance_type, best.n_components): best}} | state)

    def __repr__(self) -> str:
        ranked = sorted(self.table, key=itemgetter(self.criterion))
        chosen = self._chosen
        columns = {
            key: column for key, column in _COLUMNS.items() if any(key in row for row in ranked)
        }
        table, notes = [["", *(head for head, _ in columns.values())]], [""]
        for row in ranked:
            figures = [
                format(row[key], style) if key in row else "" for key, (_, style) in columns.items()
            ]
            table.append(["*" * (row is chosen), *figures])
            notes.append(
                "  collapsed" * row["collapsed"] + "  not converged" * (not row["converged"])
            )
        lines = map(str.__add__, aligned(table), notes)
        return "\n".join([*lines, f"* best by {self.criterion.upper()}; lower is better"])

    @property
    def _chosen(self) -> dict[str, Any]:
        """The row of `best`. In older pickles, that need not have the best criterion."""
        key = self.best.covariance_type, self.best.n_components
        own = [row for row in self.table if (row["covariance_type"], row["n_components"]) == key]
        return min(own, key=itemgetter(self.criterion))


def select_model(
    X: Any,
    n_components: int | Iterable[int] = range(1, 10),
    *,
    covariance_types: str | Iterable[str] = SCIKIT_LEARNS_TYPES,
    criterion: str = "bic",
    sample_weight: Any = None,
    labels: Any = None,
    error_covariance: Any = None,
    censoring: Any = None,
    **settings: Any,
) -> Selection:
    """Fit every combination of K and covariance type, and keep the best.

    Each fit starts from its neighbours, and only those that may win get a search of their own,
    unless `n_init` or a start is given. Progress shows on a terminal.

    Parameters
    ----------
    X : rows (N, D)
    n_components : int or iterable of int, default range(1, 10)
        A K above the number of rows, or too small for the labels, is left out.
    covariance_types : str or iterable of str, default ("full", "tied", "diag", "spherical")
        "all" stands for mclust's 14.
    criterion : "bic", "aic", "icl", "sabic" or "caic", default "bic"
        The last two are the sample-size adjusted BIC and the consistent AIC.
    sample_weight, labels, error_covariance, censoring : optional
        As for `GaussianMixture.fit`.
    **settings
        As for `GaussianMixture`. With `dof` among them, each model is a `StudentMixture`.
        `rank` may be several, for the "low_rank" models.

    Returns
    -------
    `Selection`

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
    specs, options = {model: spec_of(model) for model in models}, options_of(models[0])
    given = as_given(X, sample_weight, labels, error_covariance, censoring)
    source = as_source(given, target_of(models[0]))
    for model in models:
        check_columns(model.covariance_type, source.layout.n_features)
        check_observable(model, source)
    dataset = dataset_of(max(models, key=attrgetter("n_components")), source)
    specs = _possible(specs, dataset)
    check_counts(dataset.summary)
    from tqdm.auto import tqdm  # it would add a tenth to the package's import

    hidden = None if verbose is None else not verbose
    bar = partial(tqdm, desc="Selecting", unit=" models", disable=hidden, leave=bool(verbose))
    with computing(dataset, options), reporting_compiles() if verbose else nullcontext():
        dataset = prepared(_covering(list(specs.values())), dataset, options)
        fitted = fit_cells(list(specs.values()), dataset, options, criterion, bar)
        cells = dict(zip(specs, fitted, strict=True))
        table = [_name(model) | cell.figures for model, cell in cells.items()]
        ranked = sorted(cells, key=lambda model: cells[model].figures[criterion])
        best, winner = ranked[0], cells[ranked[0]]
        _report(_name(best) | winner.figures, table)
        report_settings(winner.fit)
        report_collapsed(winner.fit.collapsed)
        usable = [model for model in ranked if not cells[model].fit.run.failed[0]]
        _adopt_fits([(model, specs[model].family, cells[model]) for model in usable])
    # Of several ranks, the best is written last.
    fits = {(model.covariance_type, int(model.n_components)): model for model in reversed(usable)}
    return Selection(best, table, criterion, fits)


def _adopt_fits(models: list[tuple[LikelihoodEstimator, Family, Cell]]) -> None:
    """Make each model the fit of its cell. Equal models share a cell, but not arrays."""
    described: dict[Cell, dict[str, Any]] = {}
    for model, family, cell in models:
        if cell not in described:
            described[cell] = likelihood_attributes(cell.fit, cell.figures["entropy"])
        parameters = stored_as(family.kind, cell.fit.run.parameters)
        own = parameter_attributes(cell.fit.problem.dataset, family, parameters)
        own["lower_bounds_"] = list(described[cell]["lower_bounds_"])
        model._adopt(described[cell] | own)


def _possible(specs: dict[Any, ModelSpec], dataset: Dataset) -> dict[Any, ModelSpec]:
    """Without a K that the rows or the labels rule out, and without ranks that add nothing.

    From some rank on, every one gives the full model. The lowest of those stands for them.
    """
    summary = dataset.summary
    sizes = range(summary.n_labels, int(summary.positive[0] - summary.n_empty[0]) + 1)
    specs = {model: spec for model, spec in specs.items() if spec.n_components in sizes} or specs
    lowest: dict[int, int] = {}
    for model, spec in specs.items():
        if rank := _name(model).get("rank"):
            size = spec.family.n_parameters(1, dataset.n_features)
            lowest[size] = min(rank, lowest.get(size, rank))
    kept = (None, *lowest.values())
    return {model: spec for model, spec in specs.items() if _name(model).get("rank") in kept}


def _covering(specs: list[ModelSpec]) -> ModelSpec:
    """The model to prepare the rows for.

    Likelihoods compare only on the same columns, so all models set aside what any would.
    """
    largest = max(specs, key=lambda spec: (spec.n_components, spec.kind.form is DENSE))
    keeps_columns = all(spec.sets_aside == "none" for spec in specs)
    return largest if keeps_columns else replace(largest, sets_aside="all")


def _name(model: Any) -> dict[str, Any]:
    """The first entries of its row in the table."""
    name = {"n_components": int(model.n_components), "covariance_type": model.covariance_type}
    return name | {"rank": int(model.rank)} if model.covariance_type == "low_rank" else name


def _candidates(
    n_components: int | Iterable[int], types: str | Iterable[str], settings: dict[str, Any]
) -> list[LikelihoodEstimator]:
    sizes = list(n_components) if isinstance(n_components, Iterable) else [n_components]
    names = [types] if isinstance(types, str) else list(types)
    kinds = [kind for name in names for kind in (MCLUST_TYPES if name == "all" else [name])]
    ranks = settings.get("rank")
    each_rank = [{"rank": rank} for rank in ranks] if isinstance(ranks, Iterable) else [{}]
    if len(each_rank) > 1 and "low_rank" not in kinds:
        raise ValueError('Several ranks need "low_rank" among the covariance_types.')
    settings_for("select_model", 1, settings)  # to name an unknown one
    estimator = StudentMixture if "dof" in settings else GaussianMixture
    models = [
        estimator(k, covariance_type=kind, **settings | own)
        for kind in kinds
        for own in (each_rank if kind == "low_rank" else each_rank[:1])
        for k in sizes
    ]
    if not models:
        raise ValueError(
            "select_model needs at least one n_components, covariance type and any rank."
        )
    return list(models)


def _report(best: dict[str, Any], table: list[dict[str, Any]]) -> None:
    if math.isinf(best["log_likelihood"]):
        raise ValueError("Every fit met a singular covariance. Leave reg_covar at 'auto'.")
    if not best["converged"]:
        message = "The chosen fit did not converge. Raise max_iter or tol."
        warn(message, ConvergenceWarning)
    for name in ("n_components", "rank"):
        tried = [row[name] for row in table if name in row]
        if name in best and best[name] == max(tried) > min(tried):
            message = f"The largest {name} tried, {max(tried)}, is the best. Try larger ones too."
            warn(message, UserWarning)
