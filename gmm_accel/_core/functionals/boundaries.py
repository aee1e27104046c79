"""Where the likeliest component of one column changes. The results are ragged, so this is NumPy.

The line is cut into intervals, each with its likeliest component. The components are added one at a
time, and each takes the parts of those intervals where it is likelier. Two parabolas cross at most
twice, so there are never more than 2 K − 1 intervals, and the cost grows with K².
"""

import numpy as np

from ..components import Components

# Relative. Precisions that differ by less would cross so far out that only rounding is left there.
_ALIKE = 1e-10


def boundaries(components: Components) -> np.ndarray:
    """Rising values (B, M) for normal components. NaN follows a member's last."""
    means, constants = components.means[..., 0], components.constants
    precisions = np.broadcast_to(components.factors.reshape(len(means), -1) ** 2, means.shape)
    if components.background:  # its score is that of a normal with no precision
        means = np.c_[means, means[:, 0]]
        precisions = np.c_[precisions, np.zeros(len(means))]
        constants = np.c_[constants, components.background.score]
    normals = np.stack([means, precisions, constants])  # (3, B, K)

    starts, owners = np.full((len(means), 1), -np.inf), constants.argmax(axis=1, keepdims=True)
    for k in range(means.shape[1]):
        ends = _ends(starts)
        holders = np.take_along_axis(normals, owners[None], axis=2)
        first, second, wins_outside = _crossings(holders, normals[..., k : k + 1])
        has_weight = np.isfinite(constants[:, k : k + 1])
        outer = np.where(has_weight & wins_outside, k, owners)
        inner = np.where(has_weight & ~wins_outside, k, owners)
        cuts = starts, first.clip(starts, ends), second.clip(starts, ends)
        starts, owners = _joined(np.stack(cuts, axis=2), np.stack([outer, inner, outer], axis=2))
    return _distinct(starts[:, 1:])


def _crossings(holders: np.ndarray, rival: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The two values at which the scores are equal, and whether the rival wins outside of them.

    Otherwise it wins between them. They are the roots of a x² + 2 b x + c, around the holder's
    mean. Where there are none, both are −∞.
    """
    (mean, precision, constant), (rival_mean, rival_precision, rival_constant) = holders, rival
    gap, a = rival_mean - mean, rival_precision - precision
    a = np.where(abs(a) > _ALIKE * precision, a, 0)
    b, rise = -rival_precision * gap, 2 * (constant - rival_constant)
    c = rival_precision * gap**2 + rise
    discriminant = (rival_precision - a) * rival_precision * gap**2 - a * rise
    q = -b - np.copysign(np.sqrt(discriminant), b)  # the form in which nothing cancels
    do_cross = (discriminant > 0) & (discriminant < np.inf)  # it is infinite without weight
    roots = np.where(do_cross, mean + np.stack([q / a, c / q]), -np.inf)
    return roots.min(axis=0), roots.max(axis=0), (a < 0) | ((a == 0) & (b == 0) & (c < 0))


def _ends(starts: np.ndarray) -> np.ndarray:
    return np.c_[starts[:, 1:], np.full(len(starts), np.inf)]


def _joined(starts: np.ndarray, owners: np.ndarray) -> tuple[np.ndarray, ...]:
    """The intervals without the empty ones, and with neighbours of one owner as one."""
    starts, owners = starts.reshape(len(starts), -1), owners.reshape(len(starts), -1)
    starts, owners = _kept(starts < _ends(starts), starts, owners)
    return _kept((np.diff(owners, prepend=-1) != 0) & (starts < np.inf), starts, owners)


def _kept(flags: np.ndarray, starts: np.ndarray, owners: np.ndarray) -> tuple[np.ndarray, ...]:
    """The flagged intervals. A member with fewer is padded with ones that start at infinity."""
    order = np.argsort(~flags, axis=1, kind="stable")[:, : flags.sum(axis=1).max()]
    starts = np.where(flags, starts, np.inf)
    return np.take_along_axis(starts, order, axis=1), np.take_along_axis(owners, order, axis=1)


def _distinct(values: np.ndarray) -> np.ndarray:
    """Each member's finite values, padded with NaN. Those that differ by rounding are one."""
    values = np.where(np.isfinite(values), values, np.nan)
    values[:, 1:][np.diff(values) <= 1e-14 * abs(values[:, 1:])] = np.nan
    return np.sort(values)[:, : np.isfinite(values).sum(axis=1).max(initial=0)]
