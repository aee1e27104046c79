"""Moving each covariance part of the way to a simpler one."""

from ..._core.statistics import Estimates


def shrink(estimates: Estimates, share: float, shared: bool) -> Estimates:
    """Towards the pooled covariance; or towards its diagonal, where there is only one."""
    form, target = estimates.form, estimates.average_covariance()
    own = target if shared else estimates.covariances
    if own.shape[1] == 1:
        target = form.from_diagonal(form.diagonal(target))
    return estimates.replace(covariances=(1 - share) * own + share * target)
