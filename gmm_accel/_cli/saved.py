"""Opening the model that a command is given."""

from pathlib import Path
from typing import Any

from .. import (
    BayesianGaussianMixture,
    GaussianMixture,
    Mixture,
    MixtureClassifier,
    StudentMixture,
    load,
)

Estimator = GaussianMixture | StudentMixture | BayesianGaussianMixture


def open_model(path: Path, **place: Any) -> tuple[Estimator, MixtureClassifier | None]:
    """The density of the rows, and the classifier if it is one's."""
    model = load(path, **place)
    if isinstance(model, MixtureClassifier):
        return model.density_, model
    if isinstance(model, Mixture):
        raise ValueError(f"{path} holds a Mixture. The commands take a saved estimator.")
    return model, None
