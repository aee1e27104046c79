"""Taking in a model: a saved one, unless its file is damaged, or one of scikit-learn's."""

import json
import os
from typing import Any

import numpy as np
import sklearn.mixture
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from .._arrays.backends import choose_place
from .._arrays.place import HOST, Place, dtype_of
from .._arrays.validation import as_array, check_number, check_shape, working_dtype
from .._format import check_sum, read
from .._mixture import mixture_of
from .._mixture import saving as mixtures
from .base import MixtureEstimator
from .bayesian import BayesianGaussianMixture
from .classifier import MixtureClassifier
from .gaussian import GaussianMixture, StudentMixture
from .interchange import fit_of
from .migrations import migrated
from .regressor import LINES, MixtureRegressor
from .saving import ARRAYS, OF_A_REGRESSOR, PLAIN, decode
from .settings import spec_of

_CLASSES: dict[str, type[MixtureEstimator]] = {
    known.__name__: known for known in (GaussianMixture, BayesianGaussianMixture, StudentMixture)
}


def load(path: str | os.PathLike[str], *, backend: str | None = None, device: Any = None) -> Any:
    """Open a model or a `Mixture` that `save` wrote.

    Parameters
    ----------
    path : path
    backend, device : optional
        Where its arrays go, and where it computes. By default it has NumPy arrays. Its `engine`
        becomes "auto" unless it was "portable", which runs anywhere.

    Returns
    -------
    estimator or Mixture
        Of the class that was saved.

    Raises
    ------
    ValueError
        If the file is no saved model, is damaged, or is of a newer format.

    Examples
    --------
    >>> import gmm_accel as ga
    >>> ga.GaussianMixture().fit([[1.0], [3.0]]).save("model.safetensors")
    >>> ga.load("model.safetensors").means_
    array([[2.]])
    """
    place = choose_place(backend, device)
    metadata, tensors = read(path)
    try:
        check_sum(metadata, tensors)
        if metadata["class"] == mixtures.CLASS:
            mixture = mixture_of(mixtures.restored(metadata, tensors))
            return mixture if place == HOST else mixture.to(backend, device)
        if metadata["class"] == MixtureRegressor.__name__:
            return _regressor(metadata, tensors, backend, device)
        model = _restored(metadata, tensors)
        spec_of(model)
        model._check_usable()
        whole = _classifier(metadata, tensors, model) if "classifier" in metadata else model
    except KeyError as error:
        raise ValueError(f"{path} is damaged: {error} is missing or unknown.") from error
    except (
        ArithmeticError,
        AttributeError,
        IndexError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        raise ValueError(f"{path} is damaged: {error}") from error
    for part in (model, whole):
        _set_place(part, backend, device)
    arrays = vars(model).keys() & ARRAYS
    model._adopt({name: _placed(vars(model)[name], name, place) for name in arrays}, is_update=True)
    return whole


def from_sklearn(model: Any) -> MixtureEstimator:
    """One of scikit-learn's fitted mixtures as ours, with its settings.

    Parameters
    ----------
    model : sklearn.mixture.GaussianMixture or BayesianGaussianMixture

    Returns
    -------
    GaussianMixture or BayesianGaussianMixture
        With copies of the attributes, as NumPy arrays.

    Examples
    --------
    >>> import gmm_accel as ga
    >>> from sklearn.mixture import GaussianMixture
    >>> ga.from_sklearn(GaussianMixture().fit([[0.0], [2.0]])).mixture_.means
    array([[1.]])
    """
    bayesian = isinstance(model, sklearn.mixture.BayesianGaussianMixture)
    if not bayesian and not isinstance(model, sklearn.mixture.GaussianMixture):
        found = f"{type(model).__module__}.{type(model).__name__}"
        raise TypeError(f"from_sklearn takes a mixture from sklearn.mixture; got {found}.")
    check_is_fitted(model)
    ours = BayesianGaussianMixture() if bayesian else GaussianMixture()
    settings = clone(model).get_params()
    ours.set_params(**{name: settings[name] for name in settings.keys() & ours.get_params()})
    ours._adopt(fit_of(model))
    ours.n_features_in_ = ours.mixture_.n_features
    return ours


def _with_attributes(
    kind: Any, metadata: dict[str, str], tensors: dict[str, np.ndarray], allowed: dict[str, Any]
) -> Any:
    """An estimator of this class. `allowed` says what each fitted attribute must be."""
    settings, fitted = (
        decode({"dict": json.loads(metadata[part])}, tensors) for part in ("settings", "fitted")
    )
    model = kind(**settings)
    for name, value in fitted.items():
        if not isinstance(value, allowed[name]):
            raise ValueError(f"{name} cannot be {value!r}.")
        setattr(model, name, value)
    if (columns := json.loads(metadata["columns"])) is not None:
        model.feature_names_in_ = np.array(columns, dtype=object)
    return model


def _restored(metadata: dict[str, str], tensors: dict[str, np.ndarray]) -> MixtureEstimator:
    allowed = PLAIN | dict.fromkeys(ARRAYS, object)
    model = _with_attributes(_CLASSES[metadata["class"]], metadata, tensors, allowed)
    model._adopt(migrated(model, dict(vars(model))))
    return model


def _regressor(
    metadata: dict[str, str], tensors: dict[str, np.ndarray], backend: str | None, device: Any
) -> MixtureRegressor:
    model = _with_attributes(MixtureRegressor, metadata, tensors, OF_A_REGRESSOR)
    spec_of(model._as_mixture())
    if hasattr(model, "mixture_"):
        model.mixture_ = mixture_of(mixtures.from_state(model.mixture_)).to(backend, device)
    model._check_usable()
    for name in LINES:
        setattr(model, name, _placed(getattr(model, name), name, choose_place(backend, device)))
    _set_place(model, backend, device)
    return model


def _set_place(model: Any, backend: str | None, device: Any) -> None:
    """The settings that do not carry over from the machine that saved the model."""
    model.backend, model.device = backend, device
    model.engine = "portable" if model.engine == "portable" else "auto"


def _classifier(metadata: dict[str, str], tensors: dict[str, np.ndarray], density: Any) -> Any:
    saved = decode({"dict": json.loads(metadata["classifier"])}, tensors)
    classes = np.array(saved["classes"], saved["dtype"])
    model = MixtureClassifier(**saved["classifier"])._adopt(classes, density, saved.get("counts"))
    counts = model.n_components_
    check_shape(counts, (classes.size,), "the classes' counts of components")
    for count in counts:
        check_number("a class's count of components", count, 1, whole=True)
    if classes.ndim != 1 or counts.sum() != len(density.weights_):
        raise ValueError("its classes do not share out its components.")
    return model


def _placed(value: Any, name: str, place: Place) -> Any:
    if isinstance(value, tuple) and name == "weight_concentration_":
        return tuple(_placed(np.asarray(part), name, place) for part in value)
    array = as_array(value, name)
    return place.put(array, working_dtype(dtype_of(array), place))
