"""A family owns a model: its density, its update, its coordinates and its attributes."""

from dataclasses import replace

from ..._arrays.validation import check_choice
from ..covariance import CovarianceType
from ..forms import DENSE, DIAGONAL
from ..parameters import Parameters
from . import equal_orientation, equal_shape, equal_volume
from .background import WithBackground
from .gaussian import Family
from .low_rank import LOW_RANK, LowRank
from .student import Student

__all__ = ["COVARIANCE_TYPES", "LOW_RANK", "Family", "covariance_type_named", "family_of"]

# The types that scikit-learn's names describe, by mclust's.
_PLAIN = {
    "VVV": CovarianceType("full", DENSE),
    "EEE": CovarianceType("tied", DENSE, shared=True),
    "VVI": CovarianceType("diag", DIAGONAL),
    "VII": CovarianceType("spherical", DIAGONAL, isotropic=True),
    "EEI": CovarianceType("tied_diag", DIAGONAL, shared=True),
    "EII": CovarianceType("tied_spherical", DIAGONAL, shared=True, isotropic=True),
}
PLAIN_TYPES = tuple(kind.name for kind in _PLAIN.values())
MCLUST_TYPES = (
    "EII", "VII", "EEI", "VEI", "EVI", "VVI", "EEE", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV"
)  # fmt: skip

COVARIANCE_TYPES = {
    kind.name: kind
    for kind in (
        *_PLAIN.values(),
        LOW_RANK,
        *[replace(kind, name=alias) for alias, kind in _PLAIN.items()],
        *equal_volume.TYPES,
        *equal_shape.TYPES,
        *equal_orientation.TYPES,
    )
}


def covariance_type_named(name: str) -> CovarianceType:
    check_choice("covariance_type", name, COVARIANCE_TYPES)
    return COVARIANCE_TYPES[name]


def unconstrained(kind: CovarianceType) -> CovarianceType:
    """The type of a marginal or a conditional, in which only a linear constraint survives."""
    return kind if kind.linear else COVARIANCE_TYPES["full" if kind.form is DENSE else "diag"]


def family_of(kind: CovarianceType, parameters: Parameters) -> Family:
    """The family that these parameters belong to. A Student's degrees of freedom stay fixed."""
    family = Family(kind)
    if parameters.loadings is not None:
        family = LowRank(kind, parameters.loadings.shape[-1])
    if parameters.dof is not None:
        family = Student(kind, estimated=False)
    return WithBackground(kind, family) if parameters.background else family
