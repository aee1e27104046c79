"""The estimators' arguments, and their translation into what `fit` takes.

The estimators' docstrings say what the arguments mean. Each class here is a base of an estimator,
and gives it the `__init__` that scikit-learn expects: one that names every argument and only
stores it.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, TypeVar, dataclass_transform

import numpy as np

from .._arrays.place import HOST, to_numpy
from .._arrays.random import RandomState
from .._arrays.validation import as_array, check_choice, check_number
from .._data.dataset import Dataset
from .._data.sources import Source, Target
from .._data.summary import WEIGHTINGS
from .._em.fixed import fixed_parts
from .._em.variational import WEIGHT_PRIORS
from .._engines.selection import ENGINE_NAMES
from .._model.covariance import LOW_RANK, CovarianceType, check_columns, covariance_type_named
from .._model.families.background import WithBackground
from .._model.families.gaussian import Gaussian
from .._model.families.low_rank import LowRank
from .._model.families.protocol import Family
from .._model.families.student import Student
from .._search.spec import FitOptions, GivenStart, ModelSpec, Prior, VariationalPrior
from .._search.starts import INIT_METHODS
from .diagnosis import report_overrides, warn

T = TypeVar("T")
_classes: list[type] = []

# The pairs of features that are refused, because no exact EM step for them is implemented.
_STUDENT, _LOW_RANK = "StudentMixture", 'covariance_type="low_rank"'
_CONSTRAINED = "mclust's eight further covariance types"
_REFUSED = {
    "censoring": (_STUDENT, _LOW_RANK, "background", "error_covariance"),
    "error_covariance": (_STUDENT, _LOW_RANK),
    "prior": (_STUDENT, _LOW_RANK, _CONSTRAINED),
    _LOW_RANK: (_STUDENT, "shrinkage"),
}
SCIKIT_LEARNS_TYPES = ("full", "tied", "diag", "spherical")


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

    def _own_family(self, kind: CovarianceType, attributes: Mapping[str, Any]) -> Family:
        """The family without any background, for any fitted `attributes`."""
        return Gaussian(kind)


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
    priors: Any = None


@_arguments
class RegressorSettings(Settings):
    kind: str = "joint"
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

    def _own_family(self, kind: CovarianceType, attributes: Mapping[str, Any]) -> Family:
        if kind is not LOW_RANK:
            return Gaussian(kind)
        shape = np.shape(attributes.get("loadings_", 0))
        return LowRank(kind, int(shape[-1] if shape else self.rank or 1))


@_arguments
class StudentSettings(LikelihoodSettings):
    dof: Any = "auto"

    def _own_family(self, kind: CovarianceType, attributes: Mapping[str, Any]) -> Family:
        dof, k = self.dof, self.n_components
        if isinstance(dof, str) and dof == "auto":
            return Student(kind)
        given = np.array([np.nan] if isinstance(dof, str) else HOST.put(as_array(dof, "dof")))
        if given.shape not in ((), (k,)) or not 0 < given.min() <= given.max() < np.inf:
            raise ValueError(f"dof must be 'auto', a positive number, or {k} of them; got {dof!r}.")
        return Student(kind, estimated=False, first_dof=tuple(given.ravel().tolist()))


# An estimator must not pass for a dataclass. Dask copies and hashes those by their fields alone,
# and would lose the fitted attributes.
for _class in _classes:
    delattr(_class, "__dataclass_fields__")


def settings_for(caller: str, n_components: int, given: dict[str, Any]) -> LikelihoodSettings:
    """Those of a Student mixture if they hold `dof`, and else of a Gaussian one."""
    known = StudentSettings if "dof" in given else GaussianSettings
    if unknown := given.keys() - (vars(known()).keys() - {"n_components"}):
        raise TypeError(f"{caller} got an unexpected keyword argument {min(unknown)!r}.")
    return known(n_components, **given)


def spec_of(settings: Settings) -> ModelSpec:
    """The model that the settings ask for. It checks them all."""
    _check(settings)
    k, family = settings.n_components, family_for(settings)
    if isinstance(settings, BayesianSettings):
        return ModelSpec(k, family, settings.reg_covar, prior=_variational_prior(settings))
    assert isinstance(settings, LikelihoodSettings)
    features = _features(settings)
    _check_together(features)
    # Keep redundant columns when the settings are all scikit-learn's, so that the results match.
    is_plain = settings.covariance_type in SCIKIT_LEARNS_TYPES and not features
    keeps_columns = is_plain and not isinstance(settings.reg_covar, str)
    return ModelSpec(
        k,
        family,
        settings.reg_covar,
        shrinkage="auto" if isinstance(settings.shrinkage, str) else float(settings.shrinkage),
        prior=settings.prior,
        fixed=fixed_parts(settings.fixed, family.kind, k),
        sets_aside="none" if keeps_columns else "all",
    )


def options_of(settings: Settings, **more: Any) -> FitOptions:
    if isinstance(settings, LikelihoodSettings):
        start = settings.weights_init, settings.means_init, settings.precisions_init
        more["start"] = GivenStart(*start)
    return FitOptions(
        tol=settings.tol,
        max_iter=settings.max_iter,
        accelerate=settings.accelerate,
        n_init=settings.n_init,
        init_params=settings.init_params,
        random_state=settings.random_state,
        engine=settings.engine,
        n_jobs=settings.n_jobs,
        verbose=settings.verbose,
        verbose_interval=settings.verbose_interval,
        **more,
    )


def target_of(settings: Settings) -> Target:
    return Target(settings.backend, settings.device)


def marginalizes(settings: Settings) -> bool:
    """Whether NaN stands for a missing value."""
    missing = getattr(settings, "missing", "raise")
    check_choice("missing", missing, ("raise", "marginalize"))
    return missing == "marginalize"


def dataset_of(settings: Settings, source: Source, weighting: str | None = None) -> Dataset:
    """The rows, validated for a fit with these settings. It also warns of misleading settings."""
    report_overrides(type(settings))
    background = getattr(settings, "background", False)
    if not isinstance(background, bool | np.bool_) and _background_density(settings) is None:
        warn(
            f"background={background} is taken as {bool(background)}. For that log-density, give "
            f"the float {float(background)}.",
            UserWarning,
        )
    check_columns(settings.covariance_type, source.layout.n_features)
    check_observable(settings, source)
    return Dataset.of(
        source, settings.n_components, marginalizes(settings), weighting or settings.weighting
    )


def check_observable(settings: Settings, source: Source) -> None:
    """Refuse rows that were observed in a way which the model does not work with."""
    if source.is_inexact and isinstance(settings, LikelihoodSettings):
        ways = ["error_covariance"] * source.has_errors + ["censoring"] * source.layout.censored
        _check_together({*_features(settings), *ways})


def family_for(settings: Settings, attributes: Mapping[str, Any] | None = None) -> Family:
    """The family that the settings ask for.

    With fitted `attributes`, it is the one that those belong to: they decide the rank, and whether
    there is a background.
    """
    kind = covariance_type_named(settings.covariance_type)
    family = settings._own_family(kind, attributes or {})
    with_background = "background_weight_" in attributes if attributes else has_background(settings)
    return WithBackground(family, _background_density(settings)) if with_background else family


def has_background(settings: Settings) -> bool:
    is_flagged = bool(getattr(settings, "background", False))
    return is_flagged or _background_density(settings) is not None


def _background_density(settings: Settings) -> float | None:
    """The log-density, if one is given. The integers 0 and 1 stand for False and True."""
    given = getattr(settings, "background", False)
    return None if isinstance(given, Integral | np.bool_) and given in (0, 1) else given


def _variational_prior(settings: BayesianSettings) -> VariationalPrior:
    weight_type = settings.weight_concentration_prior_type
    check_choice("weight_concentration_prior_type", weight_type, WEIGHT_PRIORS)
    kind = covariance_type_named(settings.covariance_type)
    if kind is LOW_RANK or not kind.linear:
        raise ValueError(
            f"covariance_type={kind.name!r} has no conjugate prior, so BayesianGaussianMixture "
            "cannot fit it. GaussianMixture can."
        )
    return VariationalPrior(
        weight_type=weight_type,
        weight_concentration=settings.weight_concentration_prior,
        mean_precision=settings.mean_precision_prior,
        degrees_of_freedom=settings.degrees_of_freedom_prior,
        mean=settings.mean_prior,
        scale=settings.covariance_prior,
    )


def _features(settings: LikelihoodSettings) -> set[str]:
    """The features in use, named as in `_REFUSED`."""
    kind = covariance_type_named(settings.covariance_type)
    used = {
        _STUDENT: isinstance(settings, StudentSettings),
        _LOW_RANK: kind is LOW_RANK,
        _CONSTRAINED: not kind.linear,
        "background": has_background(settings),
        "prior": settings.prior is not None,
        "shrinkage": settings.shrinkage != 0,
    }
    return {feature for feature in used if used[feature]}


def _check_together(features: Collection[str]) -> None:
    for feature in features:
        for other in _REFUSED.get(feature, ()):
            if other in features:
                raise ValueError(f"{feature} does not work with {other}. Leave one of them out.")


def _check(settings: Settings) -> None:
    check_number("n_components", settings.n_components, 1, whole=True)
    kind = covariance_type_named(settings.covariance_type)
    check_number("tol", settings.tol, 0, auto=True)
    check_number("max_iter", settings.max_iter, 0, whole=True)
    check_number("n_init", settings.n_init, 1, whole=True, auto=True)
    if not isinstance(settings.verbose, bool):
        check_number("verbose", settings.verbose, 0, whole=True)
    check_number("verbose_interval", settings.verbose_interval, 1, whole=True)
    check_choice("init_params", settings.init_params, INIT_METHODS)
    check_choice("engine", settings.engine, ENGINE_NAMES)
    check_choice("weighting", settings.weighting, WEIGHTINGS)
    check_choice("warm_start", getattr(settings, "warm_start", False), (True, False))
    check_choice("accelerate", settings.accelerate, (True, False))
    if settings.n_jobs not in (None, -1):
        check_number("n_jobs, unless it is None or -1,", settings.n_jobs, 1, whole=True)
    if isinstance(settings.reg_covar, str) or np.ndim(settings.reg_covar) == 0:
        check_number("reg_covar", settings.reg_covar, 0, auto=True)
    else:
        for value in np.unique(to_numpy(as_array(settings.reg_covar, "reg_covar"))).tolist():
            check_number("Each number in reg_covar", value, 0)
    if isinstance(settings, LikelihoodSettings):
        _check_regularisers(settings)
    if isinstance(settings, GaussianSettings) and kind is LOW_RANK:
        check_number('With covariance_type="low_rank", rank', settings.rank, 1, whole=True)
        if settings.precisions_init is not None:
            raise ValueError("A low-rank model has no precisions, so give no precisions_init.")


def _check_regularisers(settings: LikelihoodSettings) -> None:
    shrinkage, background = settings.shrinkage, settings.background
    check_number("shrinkage", shrinkage, 0, auto=True)
    if not isinstance(shrinkage, str) and shrinkage > 1:
        raise ValueError(f"shrinkage is a fraction, so at most 1; got {shrinkage!r}.")
    marginalizes(settings)
    if not isinstance(settings.prior, Prior | None):
        raise ValueError(f"prior must be None or a gmm_accel.Prior; got {settings.prior!r}.")
    if not isinstance(background, bool | np.bool_):
        check_number("background, unless it is True or False,", background, -1e300)
