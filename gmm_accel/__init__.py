"""Gaussian mixtures fitted by EM, on NumPy, CuPy or PyTorch."""

from ._arrays.backends import available_backends
from ._data.batches import batches
from ._estimators import migrations  # noqa: F401
from ._estimators.batch import BatchFit, fit_batch
from ._estimators.bayesian import BayesianGaussianMixture
from ._estimators.classic import GaussianMixtureModel
from ._estimators.classifier import MixtureClassifier
from ._estimators.diagnosis import DegenerateFitWarning
from ._estimators.gaussian import GaussianMixture, StudentMixture
from ._estimators.loading import from_sklearn, load
from ._estimators.regressor import MixtureRegressor
from ._estimators.selection import Selection, select_model
from ._fit.watching import Progress
from ._inference.bootstrapping import Bootstrap, bootstrap
from ._inference.likelihood_ratio import LikelihoodRatioTest, likelihood_ratio_test
from ._inference.merging import Merging, merge_components
from ._inference.outcomes import class_weights, classification_table
from ._mixture import Mixture, Statistics
from ._mixture.comparing import kl_divergence, wasserstein_distance
from ._mixture.em_step import em_step
from ._mixture.m_step import m_step
from ._names import publish as _publish
from ._search.spec import Prior

__version__ = "0.4.0"

__all__ = [
    "BatchFit",
    "BayesianGaussianMixture",
    "Bootstrap",
    "DegenerateFitWarning",
    "GaussianMixture",
    "GaussianMixtureModel",
    "LikelihoodRatioTest",
    "Merging",
    "Mixture",
    "MixtureClassifier",
    "MixtureRegressor",
    "Prior",
    "Progress",
    "Selection",
    "Statistics",
    "StudentMixture",
    "available_backends",
    "batches",
    "bootstrap",
    "class_weights",
    "classification_table",
    "em_step",
    "fit_batch",
    "from_sklearn",
    "kl_divergence",
    "likelihood_ratio_test",
    "load",
    "m_step",
    "merge_components",
    "select_model",
    "wasserstein_distance",
]

for _name in __all__:
    _publish(globals()[_name], __name__)
