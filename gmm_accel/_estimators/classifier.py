"""`MixtureClassifier`."""

import os
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from .._arrays import records
from .._arrays.linalg import log_softmax, log_sum_exp
from .._arrays.place import Array, Place, backend_of, namespace, to_numpy
from .._core.block import Block
from .._core.observations.by_class import apart
from .._mixture import Mixture
from .._sources import as_source
from .._sources.array import ArraySource
from .._sources.base import Source
from .._sources.data_summary import summarise_data
from .classes import Classes, fit_classes
from .gaussian import GaussianMixture
from .likelihood import LikelihoodEstimator
from .saving import save
from .settings import ClassifierSettings
from .student import StudentMixture


class MixtureClassifier(ClassifierSettings, ClassifierMixin, BaseEstimator):
    """A scikit-learn classifier with a mixture for each class.

    With one component, "full" is quadratic discriminant analysis and "tied" is linear. The classes
    are fitted as one batch, in which each takes the memory and the time of the largest.

    Parameters
    ----------
    n_components : int
        For each class.
    covariance_type : str
        As for `GaussianMixture`. What a type holds equal, it holds across the classes too.
    dof : None, "auto", float or array (K,)
        With degrees of freedom, the components are those of a `StudentMixture`.
    **others
        As for `GaussianMixture`.

    Attributes
    ----------
    classes_ : array (C,)
        Those that have rows with weight.
    density_ : GaussianMixture or StudentMixture
        Of all the rows. Component c · K + k is component k of class c.
    mixture_ : Mixture
        A batch, with one for each class.
    class_prior_ : array (C,)
    converged_, n_iter_, n_features_in_, feature_names_in_, shrinkage_
        As for `GaussianMixture`.

    Examples
    --------
    >>> import gmm_accel as ga
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> ga.MixtureClassifier().fit(X, y).score(X, y)
    0.98
    """

    _saved_as: ClassVar[str] = "MixtureClassifier"

    classes_: np.ndarray
    density_: LikelihoodEstimator

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit a mixture to the rows of each class.

        Parameters
        ----------
        X : array or data frame (N, D)
        y : array (N,)
            Classes: whole numbers or strings.
        sample_weight : array (N,), optional
            Each row counts as so many repeats.

        Returns
        -------
        self
        """
        model = self._for_one_class()
        model._check_settings()
        source = _in_memory(as_source(Block(rows=X, weights=sample_weight), model._target))
        with source.layout.place.active():  # so that a bad value is named by its row in X
            summary = summarise_data(source, fitting=True, allow_nan=model._marginalize)
        classes = Classes.of(source, _labels(y, summary.n_rows))
        return self._adopt(fit_classes(model, classes), classes.names)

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
        save(self.density_, path, classifier=self)

    @property
    def class_prior_(self) -> Array:
        weights = apart(self.density_.weights_[None, :], len(self.classes_))
        with Place.of(weights).active():
            return namespace(weights).sum(weights, axis=1)

    @property
    def mixture_(self) -> Mixture:
        whole = self.density_.mixture_
        with whole._place.active():
            each = whole._stored.map(lambda field: apart(field, len(self.classes_)))
            each = each.replace(weights=each.weights / self.class_prior_[:, None])
        return whole._changed(each, batch_shape=(len(self.classes_),))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "marginalize"
        return tags

    def _for_one_class(self) -> LikelihoodEstimator:
        own = MixtureClassifier._get_param_names()
        settings = {name: getattr(self, name) for name in own if name not in ("dof", "rank")}
        if self.dof is None:
            return GaussianMixture(**settings, rank=self.rank)
        return StudentMixture(**settings, dof=self.dof)

    def _adopt(self, density: LikelihoodEstimator, classes: np.ndarray) -> Self:
        self.__dict__.pop("feature_names_in_", None)
        for name in ("converged_", "n_iter_", "n_features_in_", "feature_names_in_", "shrinkage_"):
            if hasattr(density, name):
                setattr(self, name, getattr(density, name))
        self.density_, self.classes_ = density, classes
        return self

    def _log_joint(self, X: Any) -> Array:
        """The log-density (N, C) of each row together with each class, up to a term of the row."""
        check_is_fitted(self)
        scorer, source = self.density_._scoring(Block(rows=X))
        scores = replace(scorer, relative=True).each_row(_in_memory(source), "scores")
        shape = scores.shape[0], len(self.classes_), -1
        with Place.of(scores).active():
            return log_sum_exp(namespace(scores).reshape(scores, shape))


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
    if labels.dtype.kind == "f" and not np.isfinite(labels).all():
        row = np.argmin(np.isfinite(labels))
        raise ValueError(f"y has NaN or infinity at row {row}. Every row needs a class.")
    check_classification_targets(labels)
    return labels
