"""Where the likeliest component of one column changes. The results are ragged, so this is NumPy."""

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
    crossings = _distinct(_crossings(means, precisions, constants))

    # The likeliest stays the same between two crossings, so one value there tells which it is.
    beyond = precisions.max(axis=1, keepdims=True) ** -0.5
    edges = np.c_[crossings[:, :1] - beyond - abs(crossings[:, :1]), crossings, beyond * np.nan]
    between = (edges[:, :-1] + edges[:, 1:]) / 2
    between = np.where(np.isnan(between), edges[:, :-1] + beyond + abs(edges[:, :-1]), between)
    best, likeliest = np.full(between.shape, -np.inf), np.zeros(between.shape, int)
    for k in range(means.shape[1]):
        score = constants[:, [k]] - precisions[:, [k]] * (between - means[:, [k]]) ** 2 / 2
        likeliest, best = np.where(score > best, k, likeliest), np.fmax(score, best)
    return _distinct(np.where(np.diff(likeliest) != 0, crossings, np.nan))


def _crossings(means: np.ndarray, precisions: np.ndarray, constants: np.ndarray) -> np.ndarray:
    """The values at which two scores are equal: the roots of a x² + 2 b x + c, around one mean."""
    i, j = np.triu_indices(means.shape[1], 1)
    gap, a = means[:, j] - means[:, i], precisions[:, j] - precisions[:, i]
    a = np.where(abs(a) > _ALIKE * precisions[:, i], a, 0)
    b, rise = -precisions[:, j] * gap, 2 * (constants[:, i] - constants[:, j])
    c = precisions[:, j] * gap**2 + rise
    discriminant = (precisions[:, j] - a) * precisions[:, j] * gap**2 - a * rise
    q = -b - np.copysign(np.sqrt(discriminant), b)  # the form in which nothing cancels
    return np.c_[means[:, i] + q / a, means[:, i] + c / q]


def _distinct(values: np.ndarray) -> np.ndarray:
    """Each member's different finite values, in rising order and padded with NaN."""
    values = np.sort(np.where(np.isfinite(values), values, np.nan))
    values[:, 1:][np.diff(values) <= 1e-14 * abs(values[:, 1:])] = np.nan
    return np.sort(values)[:, : np.isfinite(values).sum(axis=1).max(initial=0)]
