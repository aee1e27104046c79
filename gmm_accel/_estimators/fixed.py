"""Reading the setting `fixed`."""

from collections.abc import Collection, Mapping, Set
from typing import Any

import numpy as np

from .._arrays.place import to_numpy
from .._arrays.validation import check_choice
from .._core.covariance import CovarianceType
from .._core.parameters import PARTS
from .._fitting.rules.fixed import Fixed


def fixed_parts(setting: Any, kind: CovarianceType, n_components: int) -> Fixed:
    """From one part, several, or a mapping from each part to its components."""
    if isinstance(setting, str) or not isinstance(setting, Collection):
        setting = [setting]
    for part in setting:
        check_choice("Each part of fixed", part, PARTS)
    if not isinstance(setting, Mapping):
        return Fixed(frozenset(setting))
    held = {part: _components(part, which, n_components) for part, which in setting.items()}
    partly = {part: mask for part, mask in held.items() if mask.any() and not mask.all()}
    if "covariances" in partly and (kind.shared or not kind.linear):
        raise ValueError(
            f"With covariance_type={kind.name!r} the covariances depend on each other, so fixed "
            "must hold all of them or none."
        )
    return Fixed(frozenset(part for part, mask in held.items() if mask.all()), partly)


def _components(part: str, which: Any, n_components: int) -> np.ndarray:
    if which is None or isinstance(which, bool | np.bool_):
        return np.full(n_components, bool(which))
    indices = np.atleast_1d(to_numpy(sorted(which) if isinstance(which, Set) else which))
    is_whole = indices.ndim == 1 and (indices.dtype.kind in "iu" or not indices.size)
    if not (is_whole and np.isin(indices, range(n_components)).all()):
        raise ValueError(
            f"fixed[{part!r}] must be True, False, or a list of components from 0 to "
            f"{n_components - 1}; got {which!r}."
        )
    return np.isin(range(n_components), indices)
