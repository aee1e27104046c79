"""The estimators' arguments and their defaults. The estimators' docstrings say what they mean.

Each class here is a base of an estimator, and gives it the `__init__` that scikit-learn expects:
one that names every argument and only stores it.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar, dataclass_transform

from .._arrays.random import RandomState
from .priors import Prior

T = TypeVar("T")
_classes: list[type] = []


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(field,))
def _arguments(cls: type[T]) -> type[T]:
    _classes.append(cls)
    return dataclass(kw_only=True, eq=False, repr=False, match_args=False)(cls)


@_arguments
class Settings:
    n_components: int = field(default=1, kw_only=False)
    covariance_type: str = "full"
    tol: float | str = "auto"
    reg_covar: Any = "auto"
    max_iter: int = 1000
    n_init: int | str = "auto"
    init_params: str = "auto"
    random_state: RandomState = None
    verbose: int = 0
    verbose_interval: int = 10
    backend: str | None = None
    device: Any = None
    engine: str = "auto"
    accelerate: bool = True
    n_jobs: int | None = None
    weighting: str = "auto"


@_arguments
class BayesianSettings(Settings):
    n_init: int | str = 1
    accelerate: bool = False
    warm_start: bool = False
    weight_concentration_prior_type: str = "dirichlet_process"
    weight_concentration_prior: float | None = None
    mean_precision_prior: float | None = None
    mean_prior: Any = None
    degrees_of_freedom_prior: float | None = None
    covariance_prior: Any = None


@_arguments
class ModelSettings(Settings):
    missing: str = "raise"
    shrinkage: float | str = 0.0
    prior: Prior | None = None


@_arguments
class ClassifierSettings(ModelSettings):
    n_components: Any = field(default=1, kw_only=False)
    dof: Any = None
    rank: int | None = None


@_arguments
class LikelihoodSettings(ModelSettings):
    weights_init: Any = None
    means_init: Any = None
    precisions_init: Any = None
    warm_start: bool = False
    fixed: Collection[str] | Mapping[str, Any] = ()
    background: bool | float = False


@_arguments
class GaussianSettings(LikelihoodSettings):
    rank: int | None = None


@_arguments
class StudentSettings(LikelihoodSettings):
    dof: Any = "auto"


# An estimator must not pass for a dataclass. Dask copies and hashes those by their fields alone,
# and would lose the fitted attributes.
for _class in _classes:
    delattr(_class, "__dataclass_fields__")
