"""The distribution of a row given some of its columns, or given a noisy observation of it."""

from typing import Any

from .._arrays import records
from .._arrays.place import Array, namespace
from .._arrays.records import Record
from .components import Components
from .forms import form_of
from .parameters import Parameters
from .statistics import Statistics


class Regression(Record):
    """Each component's conditional distribution of a whole row, given what is seen of it."""

    def offsets(self, seen: Array) -> Array:
        """E[row] − mean (B, K, D, rows), from the differences of what is seen from its mean."""
        raise NotImplementedError

    def lift(self, seen: Any, shift: Array = None) -> Statistics:
        """The expected statistics of the whole rows, from those of what is seen of them.

        Both lie around the means, or around centres that are `shift` (B, K, D) further on.
        """
        raise NotImplementedError

    def remaining(self, parameters: Any) -> Parameters:
        """The parameters with the conditional covariances in the place of their own."""
        raise NotImplementedError


class LinearRegression(Regression):
    """All arrays have the full width D, so that different patterns of columns can share a batch."""

    gains: Array  # E[row] − mean = gains (seen − mean); hidden columns have no gain
    residuals: Array  # the conditional covariances

    def offsets(self, seen: Array) -> Array:
        return form_of(self.gains, seen[..., 0]).apply(self.gains, seen)

    def lift(self, seen: Any, shift: Array = None) -> Statistics:
        form, gains, counts = seen.form, self.gains, seen.row_counts
        counts = namespace(counts).sum(counts, axis=1, keepdims=True) if seen.is_pooled else counts
        second = form.multiply(form.multiply(gains, seen.second), form.transpose(gains))
        lifted = seen.replace(
            first=self.offsets(seen.first[..., None])[..., 0],
            second=second + form.broadcast(counts) * self.residuals,
        )
        if shift is None:
            return lifted
        return lifted.moved(shift - self.offsets(shift[..., None])[..., 0])

    def remaining(self, parameters: Any) -> Parameters:
        return parameters.replace(covariances=self.residuals)


def regress_on_columns(components: Any, observed: Array) -> tuple[Any, LinearRegression]:
    """The part of `Components.marginal` that is the same as for normal components."""
    form, hidden = components.form, 1 - observed
    each = components, form.covariances(components.factors)
    components, covariances = records.repeated(each, observed.shape[0])
    kept = covariances * form.outer(observed, observed)
    factors, _ = form.factorise(kept + form.from_diagonal(hidden))
    # Multiplying the factors out first would lose more digits to an ill-conditioned covariance.
    white = form.multiply(covariances * form.outer(hidden, observed), factors)
    slopes = form.multiply(white, form.transpose(factors))
    explained = form.multiply(white, form.transpose(white))
    remaining = (covariances - explained) * form.outer(hidden, hidden)
    gains = slopes + form.from_diagonal(observed)
    regression = LinearRegression(gains=gains, residuals=form.symmetric(remaining))
    return components.restricted(observed, factors), regression


def regress_on_noisy(components: Components, error: Array) -> tuple[Components, LinearRegression]:
    """Normal components of rows plus an error of this covariance, and the regression on those."""
    form, covariances = components.form, components.form.covariances(components.factors)
    factors, _ = form.factorise(covariances + error)
    change = form.log_determinant(factors) - form.log_determinant(components.factors)
    seen = components.replace(factors=factors, constants=components.constants + change)
    gains = form.multiply(covariances, form.precisions(factors))
    return seen, LinearRegression(
        gains=gains, residuals=form.symmetric(form.multiply(gains, error))
    )
