"""Telling when a component has collapsed, which inflates the likelihood."""

import numpy as np

from ..._arrays.place import namespace, to_numpy, widened
from ..._arrays.records import where
from ..._core.forms import DENSE
from ..._core.parameters import Parameters, overall_moments
from ..problem import Problem
from ..rules.floor import Floor
from ..rules.rule import Rule
from ..rules.variational import Variational

_ON_THE_FLOOR = 2.5  # a repaired variance is under twice the floor
# Among many rows, a handful lie close to some plane by accident. A component with under this many
# times its fewest rows counts as flat already at this fraction of the components' mean variance.
_HANDFUL, _ACCIDENT = 4, 2e-5
_FEW_TO_SPARE = (
    12  # rows beyond those that a covariance needs; past this, the criteria can be trusted
)


def undersized(problem: Problem, rule: Rule, parameters: Parameters) -> np.ndarray:
    """Components (B, K) with one row alone, or too few for a covariance that nothing holds up."""
    held_up = rule.prior or rule.shrinkage or "covariances" in rule.fixed
    fewest = 2 if held_up else max(rule.family.fewest_rows(problem.n_features), 2)
    return _counts(problem, parameters) < fewest - 0.5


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
        few = _counts(problem, parameters) < _HANDFUL * family.fewest_rows(means.shape[-1])
        pooled = xp.sum(weights[..., None] * form.diagonal(covariances), axis=1, keepdims=True)
        absolute = absolute + where(few, _ACCIDENT * pooled, xp.zeros_like(means))
    floor, too_small = Floor(absolute, floor.relative), undersized(problem, rule, parameters)
    if not ridge and not xp.any(floor.depth(parameters) * _ON_THE_FLOOR > 1):
        return too_small
    bare = parameters.replace(covariances=form.with_ridge(covariances, -ridge))
    # The rows' own covariances count, since a family may hold only a part of those as such.
    bare = bare.replace(covariances=family.as_estimates(bare).covariances)
    whole = kind.average_columns(overall_moments(weights, means, bare.covariances)[1][:, None, ...])
    flat = _flat_directions(bare, floor) > _flat_directions(bare.replace(covariances=whole), floor)
    return too_small | flat


def spurious_gain(problem: Problem, rule: Rule, parameters: Parameters) -> float:
    """The log-likelihood that one member's smallest components may owe to chance.

    Among many rows, some handful lies thinner than its number deserves. The criteria count a
    parameter the same however few rows it has; this is Hurvich and Tsai's (1989) correction.
    """
    family, d = rule.family, problem.n_features
    if family.kind.shared or rule.prior or rule.shrinkage or "covariances" in rule.fixed:
        return 0.0
    needed, size = family.fewest_rows(d) + 1, family.n_parameters(2, d) - family.n_parameters(1, d)
    spare = _counts(problem, parameters)[0] - needed
    return float(np.sum(size * needed / np.maximum(spare[spare < _FEW_TO_SPARE], 1)))


def _counts(problem: Problem, parameters: Parameters) -> np.ndarray:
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
