"""The M step, which sees only estimates."""

from .._arrays.place import Array, dtype_of, namespace, widened
from .covariance import CovarianceType
from .forms import DIAGONAL
from .parameters import Components, Parameters
from .products import shrunk
from .statistics import SAFE_SHIFT, Estimates


def maximise(estimates: Estimates, kind: CovarianceType, ridge: float) -> tuple[Parameters, Array]:
    """The most likely parameters with `ridge` added to each variance, and which are singular."""
    covariances = kind.constrain(estimates.covariances, estimates.shares)
    if ridge:
        ones = namespace(covariances).ones_like(estimates.means[:1, :1, :])
        covariances = covariances + kind.form.from_diagonal(ridge * ones)
    factors, singular = kind.form.factorise(covariances)
    return Parameters(estimates.shares, estimates.means, covariances, factors), singular


def cancelled(components: Components, estimates: Estimates, updated: Parameters) -> Array:
    """Members (B,) whose moments were taken too far from their means, and need another pass."""
    shift = estimates.means - widened(components.means)
    room = SAFE_SHIFT[dtype_of(components.means)] * estimates.form.diagonal(estimates.covariances)
    jumped = namespace(shift).any(shift * shift > room, axis=(1, 2))
    return jumped | shrunk(components, updated) if estimates.form is DIAGONAL else jumped


def blend(old: Estimates, new: Estimates, step: float) -> Estimates:
    """The estimates of a pool that has a share `step` of the new rows and the rest of the old."""
    xp, form = namespace(old.means), new.form
    shares = (1 - step) * old.shares + step * new.shares
    part = step * new.shares / xp.where(shares > 0, shares, 1.0)
    gap = new.means - old.means
    between = form.spread(part * (1 - part)) * form.outer(gap, gap)
    within = form.spread(1 - part) * old.covariances + form.spread(part) * new.covariances
    return Estimates(shares, old.means + part[..., None] * gap, within + between)
