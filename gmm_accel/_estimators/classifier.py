"""`MixtureClassifier`."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.metrics import accuracy_score
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from .._arrays import records
from .._arrays.linalg import log_softmax, log_sum_exp
from .._arrays.place import HOST, Array, Place, backend_of, dtype_of, namespace, to_numpy
from .._arrays.validation import as_array, check_number, check_shape
from .._data.dataset import as_source
from .._data.sources import ArraySource, Source
from .._fit import computing, prepared
from .._fit.classes import AUTO, Classes, ClassFit, ClassProblem
from .._mixture import Mixture, density_of, mixture_of
from .._model.block import Block
from .._model.observations.by_class import apart, slots_of
from .._model.parameters import check_weights
from .._search.spec import ModelSpec
from .attributes import likelihood_attributes, parameter_attributes
from .diagnosis import (
    check_counts,
    check_survived,
    listed,
    report_collapsed,
    report_convergence,
    report_settings,
)
from .gaussian import GaussianMixture, StudentMixture
from .likelihood import LikelihoodEstimator
from .migrations import default_settings, migrated
from .saving import save
from .settings import ClassifierSettings, dataset_of, options_of, spec_of, target_of

_OF_THE_DENSITY = (
    "converged_", "n_iter_", "n_features_in_", "feature_names_in_", "shrinkage_", "weighting_"
)  # fmt: skip


class MixtureClassifier(ClassifierSettings, ClassifierMixin, BaseEstimator):
    """A scikit-learn classifier with a mixture for each class.

    With one component, "full" is quadratic discriminant analysis and "tied" is linear.

    Parameters
    ----------
    n_components : int, "auto" or mapping, default 1
        For each class. "auto" chooses each class's own by BIC, from 1 to 20. A mapping gives each
        class a number or "auto".
    covariance_type : str, default "full"
        As for `GaussianMixture`. What a type holds equal, it holds across the classes too.
    dof : "auto", float or array (K,), optional
        With degrees of freedom, the components are those of a `StudentMixture`. An array needs
        one K for all the classes.
    priors : array (C,) or mapping, optional
        The classes' probabilities, in the order of `classes_` or by class, where the training rows'
        shares are not the right ones. They change no class's own mixture.
    **others
        As for `GaussianMixture`.

    Attributes
    ----------
    classes_ : array (C,)
        Those that have rows with weight.
    n_components_ : array (C,)
    density_ : GaussianMixture or StudentMixture
        Of all the rows. It has the first class's components, then the second's, and so on.
    mixture_ : Mixture
        A batch, with one for each class. Where K differs, components without weight fill it up.
    class_prior_ : array (C,)
    converged_, n_iter_, n_features_in_, feature_names_in_, shrinkage_, weighting_
        As for `GaussianMixture`.

    Examples
    --------
    >>> import gmm_accel as ga
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> ga.MixtureClassifier().fit(X, y).score(X, y)
    0.98
    """

    classes_: np.ndarray
    n_components_: np.ndarray
    density_: LikelihoodEstimator

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit a mixture to the rows of each class.

        Parameters
        ----------
        X : array or data frame (N, D)
        y : array (N,)
            Classes: whole numbers or strings.
        sample_weight : array (N,), optional
            As for `GaussianMixture.fit`.

        Returns
        -------
        self
        """
        model = self._for_one_class()
        spec, options = replace(spec_of(model), sets_aside="all"), options_of(model)
        source = _in_memory(as_source(Block(rows=X, weights=sample_weight), target_of(self)))
        dataset = dataset_of(model, source)
        classes = Classes.of(source, _labels(y, dataset.summary.n_rows))
        counts, priors = self._counts(classes.names), self._priors(classes.names)
        with computing(dataset, options):
            classes.check(counts, dataset.summary.has_missing)
            problem = ClassProblem(spec, prepared(spec, dataset, options), options, classes)
            if (counts == AUTO).any():
                check_counts(dataset.summary)
                counts = problem.chosen(counts)
            density = clone(model).set_params(n_components=int(counts.sum()))
            if np.ndim(self.dof):
                density.dof = np.tile(to_numpy(self.dof), len(counts))
            density._adopt(_fitted_attributes(problem, spec_of(density), counts))
            if priors is not None:
                density.weights_ = _with_priors(density.weights_, priors, counts)
        return self._adopt(classes.names, density, counts)

    def predict(self, X: Any) -> Array:
        """The most probable class of each row.

        Parameters
        ----------
        X : array or data frame (N, D)

        Returns
        -------
        array (N,)
            In the array type of the rows, if the classes are numbers.
        """
        joint = self._log_joint(X)
        with (place := Place.of(joint)).active():
            best = place.xp.argmax(joint, axis=1)
            if self.classes_.dtype.kind not in "bif":
                return self.classes_[to_numpy(best)]
            return records.pick(place.put(self.classes_), best)

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`, which stays exact where that is zero.

        Parameters
        ----------
        X : array or data frame (N, D)

        Returns
        -------
        array (N, C)
        """
        with Place.of(joint := self._log_joint(X)).active():
            return log_softmax(joint)

    def predict_proba(self, X: Any) -> Array:
        """Each class's probability given each row.

        Parameters
        ----------
        X : array or data frame (N, D)

        Returns
        -------
        array (N, C)
        """
        with Place.of(logs := self.predict_log_proba(X)).active():
            return namespace(logs).exp(logs)

    def score_samples(self, X: Any) -> Array:
        """The log-density of each row. It is low for a row that is like no class.

        Parameters
        ----------
        X : array or data frame (N, D)

        Returns
        -------
        array (N,)
        """
        check_is_fitted(self)
        return self.density_.score_samples(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The fraction of the rows whose class is predicted.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.

        Returns
        -------
        float
        """
        truth, guess, weights = map(_on_host, (y, self.predict(X), sample_weight))
        return float(accuracy_score(truth, guess, sample_weight=weights))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one safetensors file, which `gmm_accel.load` opens anywhere.

        Parameters
        ----------
        path : path
            If the write fails, an earlier file there stays whole.
        """
        check_is_fitted(self)
        self.density_._check_usable()
        save(self.density_, path, classifier=self)

    @property
    def class_prior_(self) -> Array:
        with Place.of(self.density_.weights_).active():
            weights = self._by_class(self.density_.weights_[None, :])
            return namespace(weights).sum(weights, axis=1)

    @property
    def mixture_(self) -> Mixture:
        whole, (slots, _) = density_of(self.density_.mixture_), slots_of(self.n_components_)
        with whole.place.active():
            weights = self._by_class(whole.stored.weights) / self.class_prior_[:, None]
            each = whole.stored.map(lambda field: apart(field, slots)).replace(weights=weights)
        return mixture_of(whole.holding(each, batch_shape=(len(self.classes_),)))

    def __setstate__(self, state: dict[str, Any]) -> None:
        """In older pickles, every class has the same number of components."""
        super().__setstate__(migrated(self, state))
        if "density_" in state and "n_components_" not in state:
            self._adopt(self.classes_, self.density_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "marginalize"
        return tags

    def _for_one_class(self) -> LikelihoodEstimator:
        own = default_settings(self)
        settings = {name: getattr(self, name) for name in own.keys() - {"dof", "rank", "priors"}}
        if np.ndim(self.n_components):
            raise ValueError(
                'n_components is a number, "auto", or a dict from each class to those.'
            )
        if isinstance(self.n_components, str | Mapping):
            if np.ndim(self.dof):
                raise ValueError("An array of dof needs one number as n_components.")
            settings["n_components"] = 1
        if self.dof is None:
            return GaussianMixture(**settings, rank=self.rank)
        return StudentMixture(**settings, dof=self.dof)

    def _counts(self, classes: np.ndarray) -> np.ndarray:
        """Of each class's components, as the settings give them."""
        given, counts = self.n_components, []
        for name in classes.tolist():
            if isinstance(given, Mapping) and name not in given:
                raise ValueError(f"n_components has no entry for class {name!r}.")
            count = given[name] if isinstance(given, Mapping) else given
            check_number(f"n_components for class {name!r}", count, 1, whole=True, auto=True)
            counts.append(AUTO if isinstance(count, str) else count)
        return np.array(counts, int)

    def _priors(self, classes: np.ndarray) -> np.ndarray | None:
        if (given := self.priors) is None:
            return None
        if isinstance(given, Mapping):
            if absent := [name for name in classes.tolist() if name not in given]:
                raise ValueError(f"priors has no entry for class {absent[0]!r}.")
            given = [given[name] for name in classes.tolist()]
        priors = HOST.put(as_array(given, "priors"), "float64")
        check_shape(priors, classes.shape, "priors, with one for each class,")
        check_weights(priors, "priors", slack=1e-2)
        if not priors.all():
            raise ValueError("priors must be positive. Leave out the rows of an impossible class.")
        return priors / priors.sum()

    def _adopt(self, classes: np.ndarray, density: LikelihoodEstimator, counts: Any = None) -> Self:
        """Without counts, the classes share out the components equally."""
        self.__dict__.pop("feature_names_in_", None)
        for name in _OF_THE_DENSITY:
            if hasattr(density, name):
                setattr(self, name, getattr(density, name))
        equal = [density.weights_.shape[0] // len(classes)] * len(classes)
        self.n_components_ = np.array(equal if counts is None else counts)
        self.density_, self.classes_ = density, classes
        return self

    def _by_class(self, weights: Array) -> Array:
        """From (1, all components) to (C, largest K), filled up with zeros."""
        slots, is_own = slots_of(self.n_components_)
        weights = apart(weights, slots)
        return records.where(is_own, weights, namespace(weights).zeros_like(weights))

    def _log_joint(self, X: Any) -> Array:
        """The log-density (N, C) of each row together with each class, up to a term of the row."""
        check_is_fitted(self)
        scorer, source = self.density_._scoring(Block(rows=X))
        scores = scorer.relative().each_row(_in_memory(source), "scores")
        counts, xp, parts = self.n_components_, namespace(scores), []
        with Place.of(scores).active():
            for count in np.unique(counts).tolist():
                own = records.pick(scores, np.flatnonzero(np.repeat(counts == count, counts)), 1)
                parts.append(log_sum_exp(xp.reshape(own, (scores.shape[0], -1, count))))
            places = np.argsort(np.argsort(counts, kind="stable"))
            return records.pick(records.concatenate(parts, axis=1), places, axis=1)


def _fitted_attributes(
    problem: ClassProblem, joint: ModelSpec, counts: np.ndarray
) -> dict[str, Any]:
    """Those of the density of all rows, which has each class's components in turn."""
    if problem.are_coupled(counts):
        _report(problem, together := problem.together(joint, counts))
        return likelihood_attributes(together.fit)
    fits = problem.apart(counts)
    for each in fits:
        _report(problem, each)
    return parameter_attributes(problem.dataset, joint.family, problem.joined(fits)) | {
        "converged_": all(each.fit.run.converged.all() for each in fits),
        "n_iter_": max(int(each.fit.run.passes.max()) for each in fits),
        "engine_": fits[0].fit.engine,
        "shrinkage_": fits[0].fit.problem.rule.shrinkage,
    }


def _with_priors(weights: Array, priors: np.ndarray, counts: np.ndarray) -> Array:
    """The components' weights, scaled so that each class's sum to its prior."""
    own, classes = HOST.put(weights, "float64"), np.repeat(np.arange(len(counts)), counts)
    scaled = own * (priors / np.bincount(classes, own))[classes]
    return Place.of(weights).put(scaled, dtype_of(weights))


def _report(problem: ClassProblem, result: ClassFit) -> None:
    classes, flags = problem.classes, result.fit.collapsed

    def named(flags: Any) -> str:
        return listed("label", classes.names[np.unique(result.classes[flags])])

    check_survived(result.fit)
    report_convergence(result.fit)
    report_settings(result.fit, named)
    if problem.spec.kind.shared:  # a class of one row needs no more for its mean
        flags = flags & (classes.sizes[result.classes] > 1)
    report_collapsed(flags, named)


def _in_memory(source: Source) -> ArraySource:
    if not isinstance(source, ArraySource):
        raise TypeError(
            "MixtureClassifier needs its rows in one array. For batches, shards or a Dask array, "
            "fit a GaussianMixture with labels=."
        )
    return source


def _on_host(values: Any) -> Any:
    return to_numpy(values) if backend_of(values) else values


def _labels(y: Any, n_rows: int) -> np.ndarray:
    if y is None:
        raise ValueError("MixtureClassifier requires y to be passed, but the target y is None.")
    labels = column_or_1d(_on_host(y), warn=True)
    if len(labels) != n_rows:
        raise ValueError(f"y has {len(labels)} labels, but X has {n_rows} rows.")
    absent = ~np.isfinite(labels) if labels.dtype.kind == "f" else np.zeros(n_rows, bool)
    if labels.dtype == object:
        absent = np.array([label is None or repr(label) in ("nan", "<NA>") for label in labels])
    if absent.any():
        raise ValueError(
            f"y has NaN or infinity at row {absent.argmax()}. Every row needs a class."
        )
    check_classification_targets(labels)
    return labels
