"""Gaussian mixtures fitted by EM, on NumPy, CuPy or PyTorch."""

from ._arrays.backends import available_backends
from ._em_step import em_step
from ._estimators.batch import fit_batch
from ._estimators.bayesian import BayesianGaussianMixture
from ._estimators.classic import GaussianMixtureModel
from ._estimators.diagnosis import DegenerateFitWarning
from ._estimators.gaussian import GaussianMixture
from ._estimators.saving import load
from ._estimators.selection import select_model
from ._mixture import Mixture
from ._sources.batches import batches

__version__ = "0.1.0"

__all__ = [
    "BayesianGaussianMixture",
    "DegenerateFitWarning",
    "GaussianMixture",
    "GaussianMixtureModel",
    "Mixture",
    "available_backends",
    "batches",
    "em_step",
    "fit_batch",
    "load",
    "select_model",
]
