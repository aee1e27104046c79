"""k-means, as hard EM that moves the means alone."""

import numpy as np

from ..._arrays.place import Array, namespace
from ..._core.covariance import covariance_type_named
from ..._core.families import Gaussian
from ..._core.parameters import Parameters
from ..data import Data
from ..iterating.loop import iterate
from ..iterating.state import Run, State
from ..iterating.step import Step
from ..iterating.stopping import SmallChange
from ..rules.fixed import Fixed
from ..rules.restarts import restarted
from ..rules.rule import Rule

_TOL = 1e-4  # scikit-learn's
_STAGES = 3  # between them, groups that are too small start anew
_RULE = Rule(
    family=Gaussian(covariance_type_named("tied_diag")),
    fixed=Fixed(frozenset({"weights", "covariances"})),
    hard=True,
)


def k_means(data: Data, seeds: Array, scales: Array, passes: int) -> Array:
    """The means (B, K, D) that seeds settle on, with each column times its scale (B, 1, D)."""
    stop = SmallChange(_TOL / (2 * seeds.shape[1]))
    state = State(Run.begin(_even(seeds, scales)))
    return iterate(state, Step(data, _RULE), stop, passes).parameters.means


def k_means_of_at_least(
    fraction: float, data: Data, seeds: Array, scales: Array, passes: int
) -> Array:
    """The same, where a group with under this fraction of the rows takes half of a large one.

    k-means gives stray rows groups of their own, which are too small to have a covariance.
    """
    each = data.select(np.arange(seeds.shape[0]))
    for _ in range(_STAGES - 1):
        seeds = k_means(data, seeds, scales, passes // _STAGES - 1)
        components = _RULE.components(_even(seeds, scales)).rounded(data.source.layout.dtype)
        groups, _ = each.estimates(components, _RULE.request)
        seeds = restarted(_RULE.family, groups, fraction)[0].means
    return k_means(data, seeds, scales, passes - (_STAGES - 1) * (passes // _STAGES))


def _even(means: Array, scales: Array) -> Parameters:
    xp = namespace(means)
    scales = xp.where(scales > 0, scales, 1e-30)  # a constant column adds nothing either way
    weights = xp.ones_like(means[..., 0]) / means.shape[1]
    return Parameters(weights=weights, means=means, covariances=scales**-2, factors=scales)
