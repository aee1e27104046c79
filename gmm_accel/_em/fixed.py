"""The parts of a mixture that keep their starting values, for all components or for some."""

from collections.abc import Collection, Mapping, Set
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._arrays import records
from .._arrays.place import Array, Place, namespace, to_numpy
from .._arrays.validation import check_choice
from .._model.covariance import CovarianceType
from .._model.parameters import PARTS, Parameters
from .._model.statistics import Estimates


@dataclass(frozen=True, eq=False)
class Fixed:
    whole: frozenset[str] = frozenset()  # the PARTS that every component keeps
    # For each part that only some components keep, a mask (K,) of those.
    partly: Mapping[str, np.ndarray] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.whole or self.partly)

    def holds(self, part: str) -> np.ndarray:
        """Which components (K,) keep a part. Where they all agree, it has no axis."""
        return self.partly.get(part, np.array(part in self.whole))

    def among_free(self, part: str, flags: Array) -> Array:
        """Flags (B, K or 1), cleared for the components that keep a part."""
        if part in self.whole:
            return namespace(flags).zeros_like(flags)
        return flags & Place.of(flags).put(~self.partly[part]) if part in self.partly else flags

    def around_means(self, estimates: Estimates, previous: Parameters) -> Estimates:
        """The estimates with their covariances taken around the fixed means."""
        if not (self and self.holds("means").any()):
            return estimates
        return estimates.around(self._chosen("means", previous.means, estimates.means))

    def imposed(self, updated: Parameters, previous: Parameters) -> Parameters:
        """The updated parameters, with the fixed parts taken from the previous ones."""
        updated = updated.with_parts(self.whole, previous)
        for part in self.partly.keys() - {"weights"}:
            for name in updated.FIELDS[part]:
                own = self._chosen(part, getattr(previous, name), getattr(updated, name))
                updated = updated.replace(**{name: own})
        return self._with_weights(updated, previous) if "weights" in self.partly else updated

    def n_free(self, counts: Mapping[str, int], n_components: int) -> int:
        """The parameters that are fitted, out of these counts for each part."""
        free = {part: count for part, count in counts.items() if part not in self.whole}
        for part, held in self.partly.items():
            each = 1 if part == "weights" else counts[part] // n_components
            free[part] -= each * int(held.sum())
        return sum(free.values())

    def _with_weights(self, updated: Parameters, previous: Parameters) -> Parameters:
        """The free weights share what the fixed ones leave, in their own proportions."""
        xp = namespace(updated.weights)
        zeros = xp.zeros_like(updated.weights)
        held = self._chosen("weights", previous.weights, zeros)
        free = updated.replace(weights=self._chosen("weights", zeros, updated.weights))
        free = free.with_total_weight(1 - xp.sum(held, axis=1))
        return free.replace(weights=free.weights + held)

    def _chosen(self, part: str, held: Array, free: Array) -> Array:
        return held if part in self.whole else records.where(self.partly[part][None, :], held, free)


NOTHING_FIXED = Fixed()


def fixed_parts(setting: Any, kind: CovarianceType, n_components: int) -> Fixed:
    """The setting `fixed`: one part, several, or a mapping from each part to its components."""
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
