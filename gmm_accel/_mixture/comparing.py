"""The Kullback-Leibler divergence and the Wasserstein distance between two mixtures."""

import math

import numpy as np
from scipy import sparse

from .._arrays.linalg import svd, transposed
from .._arrays.place import HOST, Array, Place, cast, detached, namespace
from .._arrays.random import RandomState
from .._model.density import Density
from .._model.forms import DENSE, DIAGONAL, Form
from .._model.parameters import Parameters
from . import Mixture, density_of
from .distribution import check_proper
from .integration import draws_per_component, is_one_normal, unbiased_points
from .scoring import score_members

# The solver's tolerances are absolute, so it is given costs in units of the plan's own. If it finds
# a plan that costs under this fraction of the unit, it runs again, with costs cut at the cap.
_FAR_CHEAPER, _CAP = 1e-3, 1e9
_TOLERANCES = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}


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
    own, other, shape = _aligned(p, q, "kl_divergence")
    xp, count = own.place.xp, draws_per_component(own, n, math.prod(shape))
    with own.place.active():
        if is_one_normal(own) and is_one_normal(other):
            return _published(_kl_between_normals(_plain(own), _plain(other)), own, other, shape)
        total = 0.0
        for rows, masses in unbiased_points(own, count, random_state):
            # One q scores the rows of all of p's members as one data set.
            pooled = xp.reshape(rows, (1, -1, p.n_features)) if other.batch_shape == (1,) else rows
            under_q = xp.reshape(score_members(other, pooled, "log_density"), (-1, rows.shape[1]))
            total += xp.sum(masses * (score_members(own, rows, "log_density") - under_q), axis=1)
        return _published(total, own, other, shape)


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
    own, other, shape = _aligned(p, q, "wasserstein_distance")
    if not (own.is_normal and other.is_normal):
        raise ValueError(
            "wasserstein_distance needs normal components: between others there is no closed form. "
            "kl_divergence takes Student's."
        )
    with own.place.active():
        xp, start, end = own.place.xp, _plain(own), _plain(other)
        squared = _least_cost(_wasserstein_costs(start, end), start.weights, end.weights)
        is_zero = squared <= 0  # where the root has no finite gradient
        distance = xp.where(is_zero, 0.0, xp.sqrt(xp.where(is_zero, 1.0, squared)))
        return _published(distance, own, other, shape)


def _aligned(p: Mixture, q: Mixture, name: str) -> tuple[Density, Density, tuple[int, ...]]:
    """Both in one place, as flat batches of one length or of one member; and the result's shape."""
    for mixture in (p, q):
        if not isinstance(mixture, Mixture):
            found = type(mixture).__name__
            raise TypeError(f"{name} takes two Mixtures, such as model.mixture_; got {found}.")
        check_proper(density_of(mixture), name)
    if p.n_features != q.n_features:
        raise ValueError(f"p has {p.n_features} columns, but q has {q.n_features}.")
    try:
        shape = np.broadcast_shapes(p.batch_shape, q.batch_shape)
    except ValueError:
        raise ValueError(
            f"Batches of the shapes {p.batch_shape} and {q.batch_shape} do not broadcast. "
            "For all pairs, give p[:, None] and q."
        ) from None
    own, other = density_of(p), density_of(q)
    place = other.place if own.place == HOST else own.place

    def aligned(density: Density) -> Density:
        members = density.indices
        members = members if members.size == 1 else np.broadcast_to(members, shape)
        return density.members(members.reshape(-1)).map(place.put)

    return aligned(own), aligned(other), shape


def _plain(density: Density) -> Parameters:
    return density.in_full().with_precisions().parameters(density.place)


def _published(values: Array, p: Density, q: Density, shape: tuple[int, ...]) -> Array:
    return p.place.xp.reshape(cast(values, max(p.dtype, q.dtype)), shape)  # the wider dtype


def _kl_between_normals(p: Parameters, q: Parameters) -> Array:
    """(B,), of mixtures that have one component each."""
    xp, form, own, other = namespace(p.means), *_in_one_form(p, q)
    whiten = form.transpose(other)
    ratios = form.multiply(whiten, form.roots(own))
    shift = form.apply(whiten, (p.means - q.means)[..., None])[..., 0]
    squares = form.total(ratios * ratios) + xp.sum(shift * shift, axis=-1) - p.means.shape[-1]
    return (squares / 2 + form.log_determinant(own) - form.log_determinant(other))[:, 0]


def _wasserstein_costs(p: Parameters, q: Parameters) -> Array:
    """The squared 2-Wasserstein distances (B, K, L) between the components of p and those of q."""
    xp, form, own, other = namespace(p.means), *_in_one_form(p, q)
    own, other, costs = form.roots(own), form.roots(other), []
    for k in range(p.means.shape[1]):
        if k < own.shape[1]:  # a shared covariance has the same distances for all
            bures = _squared_bures(form, own[:, k : k + 1, ...], other)
        costs.append(xp.sum((p.means[:, k : k + 1, :] - q.means) ** 2, axis=-1) + bures)
    return xp.stack(costs, axis=1)


def _least_cost(costs: Array, supply: Array, demand: Array) -> Array:
    """Of moving weights (B, K) to weights (B, L), at these costs (B, K, L) for a unit of each."""
    place, batch = Place.of(costs), costs.shape[0]
    xp, shares = place.xp, [w / place.xp.sum(w, axis=1, keepdims=True) for w in (supply, demand)]
    weights = xp.concat([xp.broadcast_to(w, (batch, w.shape[1])) for w in shares], axis=1)
    on_host = [HOST.put(part, "float64") for part in (costs, weights)]
    plans, prices = (
        place.put(np.stack(part), place.wide)
        for part in zip(*map(_transport, *on_host), strict=True)
    )
    # The changes are zero. They carry the gradient in the weights, which is the dual solution.
    changes = weights - detached(weights)
    return xp.sum(plans * costs, axis=(1, 2)) + xp.sum(prices * changes, axis=1)


def _transport(costs: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cheapest plan (K, L), and the dual variables (K + L,)."""
    unit = float(np.median(costs) or costs.max() or 1.0)
    plan, prices = _solved(costs / unit, weights)
    while 0 < (total := float(np.sum(plan * costs))) < _FAR_CHEAPER * unit:
        finer = _solved(np.minimum(costs / total, _CAP), weights)
        if not np.sum(finer[0] * costs) < total:
            break
        unit, (plan, prices) = total, finer
    return plan, unit * prices


def _solved(costs: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `_transport`, to within the solver's tolerances."""
    from scipy.optimize import linprog  # slow to import, and seldom needed

    n_from, n_to = costs.shape
    sent = sparse.kron(sparse.eye(n_from), np.ones((1, n_to)))
    received = sparse.kron(np.ones((1, n_from)), sparse.eye(n_to))
    # The last constraint follows from the others, and rounding could make it contradict them.
    sums = sparse.vstack([sent, received], format="csr")[:-1]
    found = linprog(costs.ravel(), A_eq=sums, b_eq=weights[:-1], options=_TOLERANCES)
    if not found.success:
        raise ValueError(f"No transport between these mixtures was found: {found.message}")
    # A flow that is only the rounding of the weights would be costly over a long distance.
    is_flow = found.x > len(weights) * np.finfo(float).eps * weights.max()
    return (found.x * is_flow).reshape(costs.shape), np.append(found.eqlin.marginals, 0.0)


def _squared_bures(form: Form, own: Array, other: Array) -> Array:
    """Between covariances with these roots: the least ‖own − other U‖² over rotations U.

    The usual formula subtracts traces, which cancel between similar covariances. At the best
    rotation the gradient in it is zero, so none needs to pass through the decomposition.
    """
    xp = namespace(own)
    if form is DIAGONAL:
        return xp.sum((own - other) ** 2, axis=-1)
    left, _, right = svd(detached(transposed(other) @ own))
    return form.total((own - other @ (left @ right)) ** 2)


def _in_one_form(p: Parameters, q: Parameters) -> tuple[Form, Array, Array]:
    """The form, and both mixtures' precision factors in it."""
    if p.form is q.form:
        return p.form, p.factors, q.factors
    return DENSE, p.form.dense(p.factors), q.form.dense(q.factors)
