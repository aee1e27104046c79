"""Fitting a mixture to each class of rows, as one batch, and joining those into one."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn import clone

from .._arrays import records
from .._arrays.place import HOST, Place, to_numpy
from .._core.block import Block
from .._core.observations.by_class import ByClass, together
from .._core.parameters import Parameters
from .._fitting.iterating.state import Run
from .._fitting.problem import Problem
from .._fitting.searching.search import Search
from .._sources.array import ArraySource
from .._sources.data_summary import summarise_data
from . import diagnosis
from .base import parameter_attributes
from .likelihood import LikelihoodEstimator
from .redundant import embedded, redundancy_for

_FIRST_PASSES = 20  # of each class alone, where that only starts a fit of all together


@dataclass(frozen=True)
class Classes:
    """Rows sorted into classes, of which each has some weight."""

    source: ArraySource  # as the user gave them
    names: np.ndarray  # (G,)
    indices: np.ndarray  # (N,) into the names, or -1 for a row without weight
    weights: np.ndarray  # (N,)

    @staticmethod
    def of(source: ArraySource, labels: np.ndarray) -> "Classes":
        given = source.whole.weights
        weights = np.ones(len(labels)) if given is None else HOST.put(given, "float64")[0]
        indices = np.full(len(labels), -1)
        names, indices[weights > 0] = np.unique(labels[weights > 0], return_inverse=True)
        return Classes(source, names, indices, weights)

    @property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.indices + 1)[1:]

    @property
    def priors(self) -> np.ndarray:
        return np.bincount(self.indices + 1, self.weights)[1:] / self.weights.sum()

    def stacked(self) -> ArraySource:
        """A data set for each class. The shorter ones repeat their last row, without weight."""
        sizes, rows = self.sizes[:, None], self.source.whole.rows
        order = np.argsort(self.indices, kind="stable")[-sizes.sum() :]
        places = np.arange(sizes.max())
        chosen = order[np.cumsum(sizes, axis=0) - sizes + np.minimum(places, sizes - 1)]
        place, picked = Place.of(rows), records.pick(rows[0, ...], chosen.ravel())
        weights = place.put(self.weights[chosen] * (places < sizes), place.wide)
        stack = Block(rows=place.xp.reshape(picked, (*chosen.shape, -1)), weights=weights)
        return self.source.holding(stack)


def fit_classes(model: LikelihoodEstimator, classes: Classes) -> LikelihoodEstimator:
    """The density of all rows, with the model's components for each class in turn."""
    if (fewest := classes.sizes.min()) < model.n_components:
        raise ValueError(
            f"Class {classes.names[classes.sizes.argmin()]} has {fewest} sample(s), fewer than "
            f"n_components={model.n_components}. Use fewer components or more rows."
        )
    density = clone(model).set_params(n_components=len(classes.names) * model.n_components)
    if np.ndim(getattr(model, "dof", 0)):
        density.dof = np.tile(to_numpy(density.dof), len(classes.names))
    # What a type holds equal, it holds across the classes too, as in Bensmail and Celeux (1996).
    fit = _fit_together if model._kind.shared or not model._kind.linear else _fit_apart
    with model._fitting_context(classes.source) as whole:
        if whole.summary.has_missing:
            _check_columns(classes)
        of_all = whole.without(redundancy_for(model, whole))
        return density._adopt(fit(model, density, classes, of_all), classes.source)


def _fit_apart(
    model: LikelihoodEstimator, density: LikelihoodEstimator, classes: Classes, of_all: Problem
) -> dict[str, Any]:
    with model._fitting_context(classes.stacked(), of_all=of_all) as problem:
        search, run = model._search(problem)
        _report(model, classes, search, run)
        fitted = parameter_attributes(of_all, _joined(run.parameters, classes))
    return fitted | {
        "converged_": bool(run.converged.all()),
        "n_iter_": int(run.passes.max()),
        "engine_": problem.engine_name(run.parameters),
        "shrinkage_": search.rule.shrinkage,
    }


def _fit_together(
    model: LikelihoodEstimator, density: LikelihoodEstimator, classes: Classes, of_all: Problem
) -> dict[str, Any]:
    """One M step for all the classes, from the means that each finds alone."""
    passes, stack = min(model.max_iter, _FIRST_PASSES), classes.stacked()
    alone = clone(model).set_params(max_iter=passes, reg_covar="auto", shrinkage=0.0, prior=None)
    with alone._fitting_context(stack, of_all=of_all) as problem:
        first = embedded(problem, _joined(alone._search(problem)[1].parameters, classes))
        stack = problem.source
    joint = clone(density).set_params(weights_init=first.weights, means_init=first.means, n_init=1)
    problem = of_all.of_model(joint._family(), joint.n_components)
    observation = ByClass(problem.data.observation, len(classes.names))
    problem.data = replace(problem.data, source=stack, observation=observation)
    search, run = joint._search(problem)
    _report(model, classes, search, run)
    return joint._described(search, run)


def _joined(each: Parameters, classes: Classes) -> Parameters:
    place = Place.of(each.means)
    weights = each.weights * place.put(classes.priors[:, None], place.wide)
    return each.replace(weights=weights).map(together)


def _check_columns(classes: Classes) -> None:
    summary = summarise_data(classes.stacked(), fitting=True, allow_nan=True)
    if summary.empty_columns:
        index, column = summary.empty_columns[0]
        raise ValueError(
            f"Class {classes.names[index]} has only NaN in column {column}, so its mean there is "
            "unknown. Drop that column, or fill it in."
        )


def _report(model: LikelihoodEstimator, classes: Classes, search: Search, run: Run) -> None:
    def named(flags: np.ndarray) -> str:
        return diagnosis.listed(
            "label", classes.names[flags.reshape(len(classes.names), -1).any(1)]
        )

    diagnosis.check_survived(replace(run, failed=np.array([run.failed.any()])), model.reg_covar)
    diagnosis.report_convergence(run, model.max_iter)
    diagnosis.report_settings(search.problem, run.parameters, named)
    lost = diagnosis.report_spreads(search.problem, search.rule, run.parameters, named)
    if lost.any():
        diagnosis.warn(
            f"The fit has collapsed in {named(lost)}: too few rows there, or no spread in some "
            "direction. Try shrinkage='auto', a simpler covariance_type or fewer components."
        )
