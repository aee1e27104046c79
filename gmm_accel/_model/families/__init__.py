"""The families: kinds of component density. Each file holds all that is particular to one.

That is its parameters, its density and statistics, its M step, its marginals and samples, and how
its components split and merge. `Family` describes each part, and this module lists the families.
"""

from collections.abc import Mapping
from typing import Any

from ..covariance import CovarianceType
from ..parameters import Parameters
from .background import Uniform, WithBackground
from .gaussian import Gaussian
from .low_rank import LowRank, check_loadings
from .protocol import Family, Naming
from .student import Student

__all__ = ["Family", "Naming", "check_loadings"]

# Each names the class of its parameters as `record`. Its classmethod `of(kind, parameters)` gives
# the family with the settings that such parameters imply.
FAMILIES: list[type[Gaussian | Student | LowRank]] = [Gaussian, Student, LowRank]

# The fitted attributes that can each hold the covariances, and all that any family publishes.
spread_names = ("precisions_cholesky_", *(own.spread_name for own in FAMILIES), "precisions_")
attribute_names = (
    "weights_",
    "means_",
    *spread_names,
    *(name for own in FAMILIES for name in own.extra_names),
    *WithBackground.extra_names,
)


def family_of(kind: CovarianceType, parameters: Parameters) -> Family:
    """The family that these parameters belong to."""
    for family in FAMILIES:
        if type(parameters) is family.record:
            own = family.of(kind, parameters)
            return WithBackground(own) if parameters.background else own
    raise TypeError(f"No family in FAMILIES has the record {type(parameters).__name__}.")


def fields_of(parameters: Parameters) -> dict[str, Any]:
    """The arrays by name, with a background's in a mapping of their own."""
    uniform = parameters.background
    return vars(parameters) | {"background": uniform and dict(vars(uniform))}


def parameters_from(fields: Mapping[str, Any]) -> Parameters:
    """The inverse of `fields_of`: the parameters of whichever family has these fields."""
    own = {name: value for name, value in fields.items() if value is not None}
    if "background" in own:
        own["background"] = Uniform(**own["background"])
    records = (family.record for family in FAMILIES)
    return next(record for record in records if own.keys() <= set(record.names))(**own)
