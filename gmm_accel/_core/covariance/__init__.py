"""Covariance types: constraints on the covariances, each with its M step and parameter count.

Pickles of release 4e46716 look for `CovarianceType` in this module.
"""

from dataclasses import replace

from ..._arrays.validation import check_choice
from ..forms import DENSE, DIAGONAL
from . import constrained
from .plain import CovarianceType

# The types that scikit-learn's names describe, by mclust's.
_PLAIN = {
    "VVV": CovarianceType("full", DENSE),
    "EEE": CovarianceType("tied", DENSE, shared=True),
    "VVI": CovarianceType("diag", DIAGONAL),
    "VII": CovarianceType("spherical", DIAGONAL, isotropic=True),
    "EEI": CovarianceType("tied_diag", DIAGONAL, shared=True),
    "EII": CovarianceType("tied_spherical", DIAGONAL, shared=True, isotropic=True),
}
_OF_ONE_COLUMN = {"E": _PLAIN["EEE"], "V": _PLAIN["VVV"]}
LOW_RANK = CovarianceType("low_rank", DIAGONAL)  # the diagonal part; its family adds the loadings

PLAIN_TYPES = tuple(kind.name for kind in _PLAIN.values())
MCLUST_TYPES = (
    "EII", "VII", "EEI", "VEI", "EVI", "VVI", "EEE", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV"
)  # fmt: skip

COVARIANCE_TYPES = {
    kind.name: kind
    for kind in (
        *_PLAIN.values(),
        LOW_RANK,
        *[replace(kind, name=alias) for alias, kind in (_PLAIN | _OF_ONE_COLUMN).items()],
        *constrained.TYPES,
    )
}


def covariance_type_named(name: str) -> CovarianceType:
    check_choice("covariance_type", name, COVARIANCE_TYPES)
    return COVARIANCE_TYPES[name]


def check_columns(name: str, n_features: int) -> None:
    if name in _OF_ONE_COLUMN and n_features > 1:
        raise ValueError(
            f"covariance_type={name!r} is for one column, but there are {n_features}. "
            f"Use {name * 3!r}, which is {_OF_ONE_COLUMN[name].name!r}."
        )


def unconstrained(kind: CovarianceType) -> CovarianceType:
    """The type of a marginal or a conditional. Only the plain constraints survive those."""
    if type(kind) is CovarianceType:
        return kind
    return COVARIANCE_TYPES["full" if kind.form is DENSE else "diag"]
