"""Divergences and distances between two mixtures."""

import math

import numpy as np

from .._arrays.place import HOST, Array, cast
from .._arrays.random import RandomState
from .._core.functionals.distances import kl_between_normals, least_cost, wasserstein_costs
from .._core.parameters import Parameters
from . import Mixture


def kl_divergence(
    p: Mixture, q: Mixture, *, n: int | None = None, random_state: RandomState = None
) -> Array:
    """The Kullback-Leibler divergence KL(p ‖ q), in nats. On torch it is differentiable.

    It is exact between two single normals. Otherwise it is an unbiased mean over draws from p,
    which may fall a little under zero. Its gradients are unbiased too, in p's weights as well.

    Parameters
    ----------
    p, q : Mixture
        Batches broadcast.
    n, random_state
        As for `Mixture.entropy`.

    Returns
    -------
    array (), or for batches (B,)

    Examples
    --------
    >>> import gmm_accel as ga
    >>> p, q = (ga.Mixture([1.0], [[mean]], [1.0], "spherical") for mean in (0.0, 2.0))
    >>> float(ga.kl_divergence(p, q))
    2.0
    """
    p, q, shape = _aligned(p, q, "kl_divergence")
    xp, count = p._place.xp, p._draws_each(n, math.prod(shape))
    with p._place.active():
        if p._is_one_normal and q._is_one_normal:
            return _published(kl_between_normals(_plain(p), _plain(q)), p, q, shape)
        total = 0.0
        for rows, masses in p._unbiased_points(count, random_state):
            # One q scores the rows of all of p's members as one data set.
            pooled = xp.reshape(rows, (1, -1, p.n_features)) if len(q) == 1 else rows
            other = xp.reshape(q._score_members(pooled, "log_density"), (-1, rows.shape[1]))
            total += xp.sum(masses * (p._score_members(rows, "log_density") - other), axis=1)
        return _published(total, p, q, shape)


def wasserstein_distance(p: Mixture, q: Mixture) -> Array:
    """The distance MW₂ of Delon and Desolneux (2020), not squared.

    It is the optimal transport of one mixture's components onto the other's, where each pair costs
    its squared 2-Wasserstein distance. It is never less than that between the two densities.

    Parameters
    ----------
    p, q : Mixture
        Of normal components. Batches broadcast, and each member takes one linear program.

    Returns
    -------
    array (), or for batches (B,)

    Examples
    --------
    >>> import gmm_accel as ga
    >>> p, q = (ga.Mixture([1.0], [[mean]], [1.0], "spherical") for mean in (0.0, 2.0))
    >>> float(ga.wasserstein_distance(p, q))
    2.0
    """
    p, q, shape = _aligned(p, q, "wasserstein_distance")
    if not (p._is_normal and q._is_normal):
        raise ValueError(
            "wasserstein_distance needs normal components: between others there is no closed form. "
            "kl_divergence takes Student's."
        )
    with p._place.active():
        xp, own, other = p._place.xp, _plain(p), _plain(q)
        squared = least_cost(wasserstein_costs(own, other), own.weights, other.weights)
        is_zero = squared <= 0  # where the root has no finite gradient
        distance = xp.where(is_zero, 0.0, xp.sqrt(xp.where(is_zero, 1.0, squared)))
        return _published(distance, p, q, shape)


def _aligned(p: Mixture, q: Mixture, name: str) -> tuple[Mixture, Mixture, tuple[int, ...]]:
    """Both in one place, as flat batches of one length or of one member; and the result's shape."""
    for mixture in (p, q):
        if not isinstance(mixture, Mixture):
            found = type(mixture).__name__
            raise TypeError(f"{name} takes two Mixtures, such as model.mixture_; got {found}.")
        mixture._check_no_background(name)
    if p.n_features != q.n_features:
        raise ValueError(f"p has {p.n_features} columns, but q has {q.n_features}.")
    try:
        shape = np.broadcast_shapes(p.batch_shape, q.batch_shape)
    except ValueError:
        raise ValueError(
            f"Batches of the shapes {p.batch_shape} and {q.batch_shape} do not broadcast. "
            "For all pairs, give p[:, None] and q."
        ) from None
    place = q._place if p._place == HOST else p._place

    def aligned(mixture: Mixture) -> Mixture:
        members = mixture._indices
        members = members if members.size == 1 else np.broadcast_to(members, shape)
        return mixture._members(members.reshape(-1))._mapped(place.put)

    return aligned(p), aligned(q), shape


def _plain(mixture: Mixture) -> Parameters:
    return mixture._in_full()._without_loadings()._parameters(mixture._place)


def _published(values: Array, p: Mixture, q: Mixture, shape: tuple[int, ...]) -> Array:
    return p._place.xp.reshape(cast(values, max(p._dtype, q._dtype)), shape)  # the wider dtype
