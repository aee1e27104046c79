"""A family is a kind of component density. Its file holds all that is particular to it.

That is its parameters, its density and statistics, its M step, its marginals and samples, and how
its components split and merge. Every family extends `Gaussian`, whose methods describe each part.
"""

from collections.abc import Mapping
from typing import Any, TypeAlias

from ..covariance import CovarianceType
from ..parameters import Parameters
from .background import Uniform, WithBackground
from .gaussian import Gaussian
from .low_rank import LowRank
from .student import Student

Family: TypeAlias = Gaussian | WithBackground

FAMILIES: list[type[Gaussian]] = [Gaussian, Student, LowRank]


def family_of(kind: CovarianceType, parameters: Parameters) -> Family:
    """The family that these parameters belong to."""
    family = next(family for family in FAMILIES if type(parameters) is family.record)
    own = family.of(kind, parameters)
    return WithBackground(own) if parameters.background else own


def parameters_from(fields: Mapping[str, Any]) -> Parameters:
    """The parameters of whichever family has these fields. A background's come as a mapping."""
    own = {name: value for name, value in fields.items() if value is not None}
    if "background" in own:
        own["background"] = Uniform(**own["background"])
    records = (family.record for family in FAMILIES)
    return next(record for record in records if own.keys() <= set(record.names))(**own)
