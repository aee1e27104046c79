"""The E step for rows that each have their own measurement error (Bovy, Hogg and Roweis, 2011).

A row seen with error S follows T = Σ + S. With a = T⁻¹(x − mean), the true row is expected at
mean + Σ a, with covariance Σ − Σ T⁻¹ Σ. So sums of a and of a aᵀ − T⁻¹ are all that a pass needs.
Rows lie along the last axis.
"""

from .._arrays.linalg import identity
from .._arrays.place import Array, namespace, widened
from .._arrays.records import Record
from .expectation import scores_from
from .forms import DENSE, form_of
from .parameters import Components
from .statistics import Request, Statistics


class Noisy(Record):
    """Components whose constants lack the determinant, which each row's error changes."""

    means: Array  # (B, K, D)
    covariances: Array  # (B, K or 1, D[, D])
    constants: Array  # (B, K)
    background: Array = None  # (B,)

    @staticmethod
    def of(components: Components) -> "Noisy":
        form, wide = components.form, components.map(widened)
        return Noisy(
            means=wide.means,
            covariances=form.covariances(wide.factors),
            constants=wide.constants - form.log_determinant(wide.factors),
            background=wide.background,
        )

    def solve(self, offsets: Array, errors: Array) -> tuple[Array, Array, Array]:
        """Scores (B, K, rows), a (B, K, D, rows) and T⁻¹, given errors (G, 1, D[, D], rows)."""
        xp, totals = namespace(offsets), self.covariances[..., None] + errors
        if form_of(self.covariances, self.means) is DENSE:
            inverses, log_determinants = _inverted(totals)
            pulls = xp.sum(inverses * offsets[..., None, :, :], axis=-2)
        else:
            inverses, log_determinants = 1 / totals, xp.sum(xp.log(totals), axis=-2)
            pulls = inverses * offsets
        distances = xp.sum(pulls * offsets, axis=-2) + log_determinants
        return scores_from(distances, self.constants), pulls, inverses

    def statistics(self, sums: Statistics, components: Components, request: Request) -> Statistics:
        """The statistics of the true rows, from the sums of a and of a aᵀ − T⁻¹."""
        form, covariances = sums.form, self.covariances
        second = form.multiply(form.multiply(covariances, sums.second), covariances)
        first = form.apply(covariances, sums.first[..., None])[..., 0]
        true = sums.replace(first=first, second=second + form.broadcast(sums.counts) * covariances)
        if request.centres is not None:
            true = true.moved(widened(request.centres) - self.means)
        return true.pooled() if request.pooled else true


def _inverted(matrices: Array) -> tuple[Array, Array]:
    """Inverses and log-determinants of (..., D, D, rows), by sweeping one column at a time.

    Libraries would take these small matrices one by one; this takes all rows in each operation.
    """
    xp, width = namespace(matrices), matrices.shape[-2]
    variances = xp.stack([matrices[..., j, j, :] for j in range(width)], axis=-2)
    scales = 1 / xp.sqrt(variances)
    scales = scales[..., :, None, :] * scales[..., None, :, :]
    # With a unit diagonal no pivot exceeds one, and the update below cannot cancel.
    swept, units = matrices * scales, identity(matrices[..., 0])[..., None]
    log_determinants = xp.sum(xp.log(variances), axis=-2)
    for j in range(width):
        pivot, column = swept[..., j : j + 1, j, :], swept[..., j, :] - units[j, ...]
        swept = swept - column[..., :, None, :] * (column / pivot)[..., None, :, :]
        log_determinants = log_determinants + xp.log(pivot[..., 0, :])
    return (2 * units - swept) * scales, log_determinants
