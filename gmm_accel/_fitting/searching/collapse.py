"""Telling when a component has collapsed, which inflates the likelihood."""

import numpy as np

from ..._arrays.place import namespace, to_numpy, widened
from ..._arrays.records import where
from ..._core.forms import DENSE, is_zero
from ..._core.parameters import Parameters, overall_moments
from ..problem import Problem
from ..rules.floor import Floor
from ..rules.rule import Rule
from ..rules.variational import Variational

_ON_THE_FLOOR = 2.5  # a repaired variance is under twice the floor
# A variance is worth a warning within this factor of the floor, or under this fraction of one that
# is usual in its column.
_NEAR_THE_FLOOR, _FAR_UNDER = 10, 1e-5
# Among many rows, a handful lie close to some plane by accident. A component with under this many
# times its fewest rows counts as flat already at this fraction of the components' mean variance.
_HANDFUL, _ACCIDENT = 4, 2e-5


def undersized(problem: Problem, rule: Rule, parameters: Parameters) -> np.ndarray:
    """Components (B, K) with one row alone, or too few for a covariance that nothing holds up."""
    counts, fewest = (
        counts_of(problem, parameters),
        max(rule.family.fewest_rows(problem.n_features), 2),
    )
    return counts < np.where(is_held_up(rule, len(counts)), 2, fewest) - 0.5


def collapsed(problem: Problem, rule: Rule, parameters: Parameters) -> np.ndarray:
    """Components (B, K) that are undersized, or flat in a direction in which the data varies."""
    if isinstance(rule.prior, Variational):  # its components are meant to fade
        return np.zeros(parameters.weights.shape, bool)
    family, ridge = rule.family, rule.ridge
    floor = problem.floor.select(np.arange(parameters.weights.shape[0]))
    weights, means, covariances = parameters.weights, parameters.means, parameters.covariances
    xp, kind, form = namespace(means), family.kind, family.form
    absolute = floor.absolute + 1e-12 * ridge
    if not kind.shared:
        few = counts_of(problem, parameters) < _HANDFUL * family.fewest_rows(means.shape[-1])
        pooled = xp.sum(weights[..., None] * form.diagonal(covariances), axis=1, keepdims=True)
        absolute = absolute + where(few, _ACCIDENT * pooled, xp.zeros_like(means))
    floor, too_small = Floor(absolute, floor.relative), undersized(problem, rule, parameters)
    if is_zero(ridge) and not xp.any(floor.depth(parameters) * _ON_THE_FLOOR > 1):
        return too_small
    bare = parameters.replace(covariances=form.with_ridge(covariances, -ridge))
    # The rows' own covariances count, since a family may hold only a part of those as such.
    bare = bare.replace(covariances=family.as_estimates(bare).covariances)
    whole = kind.average_columns(overall_moments(weights, means, bare.covariances)[1][:, None, ...])
    # Where the data does not vary, no component does. That tells it from the rounding of a whole
    # covariance that one far row dominates.
    own, of_data = (_flat_directions(p, floor) for p in (bare, bare.replace(covariances=whole)))
    flat = own > np.minimum(of_data, own.min(axis=1, keepdims=True))
    return too_small | (flat & ~rule.fixed.holds("covariances"))


def narrow(problem: Problem, rule: Rule, parameters: Parameters) -> np.ndarray:
    """Variances (B, K, D) that are near the floor, or far under those of the other components.

    The floor follows a column's tightest group, so it does not hold up a large group of values that
    are nearly the same.
    """
    weights, floor = to_numpy(parameters.weights), to_numpy(problem.floor.absolute)
    variances = np.broadcast_to(to_numpy(parameters.variances), parameters.means.shape)
    # A third of the rows are in components that are at least as wide as the usual one.
    order = np.argsort(variances, axis=1)
    reached = np.take_along_axis(weights[..., None], order, axis=1).cumsum(axis=1)
    rank = np.argmax(reached >= 2 / 3 * reached[:, -1:], axis=1, keepdims=True)
    usual = np.take_along_axis(variances, np.take_along_axis(order, rank, axis=1), axis=1)
    is_narrow = (variances < _FAR_UNDER * usual) | (variances < _NEAR_THE_FLOOR * floor)
    varies = variances.max(axis=1, keepdims=True) > _NEAR_THE_FLOOR * floor
    return is_narrow & varies & ~rule.fixed.holds("covariances")[..., None]


def is_held_up(rule: Rule, n_members: int) -> np.ndarray:
    """The covariances (B, K or 1) that do not rest on their own rows alone."""
    is_shrunk = np.resize(to_numpy(rule.shrinkage) > 0, (n_members, 1))
    return is_shrunk | bool(rule.prior) | rule.fixed.holds("covariances")


def counts_of(problem: Problem, parameters: Parameters) -> np.ndarray:
    """Each component's rows (B, K)."""
    weights = to_numpy(parameters.weights)
    return weights * problem.summary.effective_rows[np.arange(len(weights)) % problem.n_sets, None]


def _flat_directions(parameters: Parameters, floor: Floor) -> np.ndarray:
    xp, form = namespace(parameters.means), parameters.form
    unit = 1 / xp.sqrt(floor.under(parameters))
    scaled = widened(parameters.covariances) * form.outer(unit, unit)
    scaled = xp.where(xp.isfinite(scaled), scaled, 0.0)
    if not xp.any(form.cholesky(form.with_ridge(scaled, -_ON_THE_FLOOR))[1]):  # a tenth of the work
        return np.zeros(scaled.shape[:2], int)
    spectrum = xp.linalg.eigvalsh(scaled) if form is DENSE else scaled
    return to_numpy(xp.count_nonzero(spectrum < _ON_THE_FLOOR, axis=-1))
