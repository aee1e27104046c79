"""Opening the model that a command is given."""

from pathlib import Path
from typing import Any

from .._estimators.base import MixtureEstimator
from .._estimators.classifier import MixtureClassifier
from .._estimators.loading import load


def open_model(path: Path, **place: Any) -> tuple[MixtureEstimator, MixtureClassifier | None]:
    """The density of the rows, and the classifier if it is one's."""
    model = load(path, **place)
    if isinstance(model, MixtureClassifier):
        return model.density_, model
    if not isinstance(model, MixtureEstimator):
        raise ValueError(f"{path} holds a Mixture. The commands take a saved estimator.")
    return model, None
