"""Fitting a mixture to each class of rows, in batches, and joining those into one."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn import clone

from .._arrays import records
from .._arrays.place import to_numpy
from .._data.sources import of_columns
from .._data.summary import summarise_data
from .._em.floor import enough_rows
from .._em.state import Run
from .._em.step import Step
from .._model.observations.by_class import ByClass, together
from .._model.parameters import Parameters
from .._search.problem import Problem
from .._search.search import Search
from .._search.shrinking import best_shrunk
from . import diagnosis
from .base import parameter_attributes, weight_attributes
from .boundary import reduced
from .classes import Classes
from .criteria import check_counts, criterion
from .likelihood import LikelihoodEstimator

AUTO = 0  # as a class's count of components: BIC chooses
_FIRST_PASSES = 20  # of each class alone, where that only starts a fit of all together
_MOST_COMPONENTS = 20  # that BIC may give a class
_PATIENCE = 3  # larger counts that are tried beyond the best


@dataclass(frozen=True)
class _Fit:
    classes: np.ndarray  # (B, K): that of each component
    search: Search
    run: Run


def fit_classes(
    model: LikelihoodEstimator, classes: Classes, counts: np.ndarray
) -> tuple[LikelihoodEstimator, np.ndarray]:
    """The density of all rows, with each class's components in turn, and how many those are."""
    if (short := np.flatnonzero(classes.sizes < counts)).size:
        index = short[classes.sizes[short].argmin()]
        raise ValueError(
            f"Class {classes.names[index]} has {classes.sizes[index]} sample(s), fewer than "
            f"n_components={counts[index]}. Use fewer components or more rows."
        )
    with model._fitting_context(classes.source) as whole:
        if whole.summary.has_missing:
            _check_columns(classes)
        of_all = reduced(model, whole)
        if (counts == AUTO).any():
            check_counts(whole.summary)
            counts = _chosen(model, classes, counts, of_all)
        density = clone(model).set_params(n_components=int(counts.sum()))
        if np.ndim(getattr(model, "dof", 0)):
            density.dof = np.tile(to_numpy(density.dof), len(counts))
        # What a type holds equal, it holds across the classes too (Bensmail and Celeux, 1996).
        if model._kind.shared or not model._kind.linear or _borrows(model, classes, counts, of_all):
            start = _start(model, classes, counts, of_all)
            fitted = _fit_together(density, start, classes, counts, of_all)
        else:
            fitted = _fit_apart(model, classes, counts, of_all)
        return density._adopt(fitted, classes.source), counts


def _borrows(
    model: LikelihoodEstimator, classes: Classes, counts: np.ndarray, of_all: Problem
) -> bool:
    """Whether a class has so few rows that it borrows from the other classes' covariances."""
    if not isinstance(model.reg_covar, str) or model.prior or model.shrinkage != 0:
        return False
    enough = enough_rows(of_all.family.fewest_rows(of_all.n_features))
    return bool(np.any(classes.sample_sizes(of_all.weighting) < enough * counts))


def _fits(
    model: LikelihoodEstimator, classes: Classes, counts: np.ndarray, of_all: Problem
) -> Iterator[_Fit]:
    """Of each class alone, but all with one shrinkage, since their densities compete."""
    groups, stacks = zip(*classes.stacks(counts), strict=True)
    models = [copy(model).set_params(n_components=int(counts[group[0]])) for group in groups]
    problems = [own._problem(stack, of_all) for own, stack in zip(models, stacks, strict=True)]
    problems = [problem.in_columns_of(of_all) for problem in problems]
    rules = [own._rule(problem) for own, problem in zip(models, problems, strict=True)]
    if model.shrinkage == "auto":
        rules = best_shrunk(problems, rules, model.init_params, model._given(of_all))
    for group, own, problem, rule in zip(groups, models, problems, rules, strict=True):
        owners = np.repeat(group[:, None], own.n_components, axis=1)
        yield _Fit(owners, *own._search(problem, rule=rule))


def _chosen(
    model: LikelihoodEstimator, classes: Classes, given: np.ndarray, of_all: Problem
) -> np.ndarray:
    """The counts, with the best by BIC in place of AUTO."""
    if model.shrinkage == "auto":
        model = copy(model).set_params(shrinkage=0.0)
    best, lowest = np.maximum(given, 1), np.full(len(given), np.inf)
    for count in range(1, _MOST_COMPONENTS + 1):
        is_open = (given == AUTO) & (count <= best + _PATIENCE) & (2 * count <= classes.sizes)
        if not is_open.any():
            break
        for fit in _fits(model, classes, count * is_open, of_all):
            group, bics = fit.classes[:, 0], _bics(fit.search, fit.run)
            is_better = bics < lowest[group]
            best[group[is_better]], lowest[group[is_better]] = count, bics[is_better]
    return best


def _bics(search: Search, run: Run) -> np.ndarray:
    """Each data set's."""
    problem, sizes = search.problem, search.problem.summary.size
    means = to_numpy(Step(problem.data, search.rule).e_step(run.parameters).mean_log_likelihood)
    bics = [
        criterion("bic", total, problem.n_parameters, size)
        for total, size in zip(means * sizes, sizes, strict=True)
    ]
    return np.where(run.failed, np.inf, bics)


def _fit_apart(
    model: LikelihoodEstimator, classes: Classes, counts: np.ndarray, of_all: Problem
) -> dict[str, Any]:
    fits = list(_fits(model, classes, counts, of_all))
    _report(model, classes, fits)
    search, run = fits[0].search, fits[0].run
    return parameter_attributes(of_all, _joined(fits, classes, of_all)) | {
        "weighting_": weight_attributes(of_all)["weighting_"],
        "converged_": all(fit.run.converged.all() for fit in fits),
        "n_iter_": max(int(fit.run.passes.max()) for fit in fits),
        "engine_": search.problem.engine_name(run.parameters),
        "shrinkage_": search.rule.shrinkage,
    }


def _start(
    model: LikelihoodEstimator, classes: Classes, counts: np.ndarray, of_all: Problem
) -> Parameters:
    """The weights and means that each class finds alone."""
    passes = min(model.max_iter, _FIRST_PASSES)
    alone = clone(model).set_params(max_iter=passes, reg_covar="auto", shrinkage=0.0, prior=None)
    return of_all.embedded(_joined(list(_fits(alone, classes, counts, of_all)), classes, of_all))


def _fit_together(
    density: LikelihoodEstimator, start: Parameters, classes: Classes, counts: np.ndarray,
    of_all: Problem,
) -> dict[str, Any]:  # fmt: skip
    """One M step for all the classes."""
    joint = clone(density).set_params(weights_init=start.weights, means_init=start.means, n_init=1)
    problem = of_all.of_model(joint._family(), joint.n_components)
    owners, stack = classes.pieces()
    source = of_columns(stack.settled(), of_all.columns) if of_all.whole else stack.settled()
    observation = ByClass(problem.data.observation, tuple(counts), tuple(owners))
    problem.data = replace(problem.data, source=source, observation=observation)
    search, run = joint._search(problem)
    _report(joint, classes, [_Fit(np.repeat(range(len(counts)), counts)[None], search, run)])
    return joint._described(search, run)


def _joined(fits: Sequence[_Fit], classes: Classes, of_all: Problem) -> Parameters:
    """One mixture, in the order of the classes."""
    place = of_all.parameter_place
    parts = [records.transfer(fit.run.parameters, place).map(together) for fit in fits]
    owners = np.concatenate([fit.classes.ravel() for fit in fits])
    whole = records.concatenate(parts, axis=1)
    whole = whole.replace(weights=whole.weights * place.put(classes.priors[owners], place.wide))
    return whole.of_components(place.put(np.argsort(owners, kind="stable")[None]))


def _check_columns(classes: Classes) -> None:
    for group, stack in classes.stacks(np.ones_like(classes.sizes)):
        if empty := summarise_data(stack, fitting=True, allow_nan=True).empty_columns:
            index, column = empty[0]
            raise ValueError(
                f"Class {classes.names[group[index]]} has only NaN in column {column}, so its mean "
                "there is unknown. Drop that column, or fill it in."
            )


def _report(model: LikelihoodEstimator, classes: Classes, fits: Sequence[_Fit]) -> None:
    def named(owners: np.ndarray, flags: Any) -> str:
        return diagnosis.listed("label", classes.names[np.unique(owners[flags])])

    for fit in fits:
        problem, run, naming = fit.search.problem, fit.run, partial(named, fit.classes)
        diagnosis.check_survived(replace(run, failed=np.array([run.failed.any()])), model.reg_covar)
        diagnosis.report_convergence(run, model.max_iter)
        diagnosis.report_settings(problem, run.parameters, naming)
        flags = fit.search.collapsed(run.parameters)
        if model._kind.shared:  # a class of one row needs no more for its mean
            flags = flags & (classes.sizes[fit.classes] > 1)
        diagnosis.report_collapsed(flags, naming)
