"""A mixture density as the package passes it around. The public `Mixture` holds one."""

import math
from dataclasses import dataclass, replace
from typing import Any

from .._arrays import records
from .._arrays.linalg import identity
from .._arrays.place import Array, Place, dtype_of, is_transformed, widened
from .components import Components
from .covariance import LOW_RANK, CovarianceType, covariance_type_named
from .families import Family, family_of
from .forms import DENSE
from .parameters import Parameters, check_factorised, log_weights
from .redundancy import Redundancy


@dataclass(frozen=True, eq=False)
class Density:
    kind: CovarianceType
    stored: Parameters  # always a flat batch; its covariances, its factors or both may be None
    batch_shape: tuple[int, ...] = ()  # the leading axes that users see
    # (B, K), where logits were given: a weight can underflow, and its gradient overflow.
    logs: Array = None
    roots: Array = None  # (B, K or 1, D, D): Cholesky factors, if those alone were given
    redundancy: Redundancy | None = None  # the parameters have the redundant columns too

    @property
    def family(self) -> Family:
        return family_of(self.kind, self.stored)

    @property
    def n_components(self) -> int:
        return self.stored.means.shape[1]

    @property
    def n_features(self) -> int:
        return self.stored.means.shape[2]

    @property
    def n_kept(self) -> int:
        """The number of columns that are not redundant."""
        return len(self.redundancy.kept) if self.redundancy else self.n_features

    @property
    def place(self) -> Place:
        return Place.of(self.stored.means)

    @property
    def dtype(self) -> str:
        return dtype_of(self.stored.means)

    @property
    def is_normal(self) -> bool:
        """Whether it consists of normal components and nothing else."""
        return self.family.density == "normal" and self.stored.background is None

    @property
    def log_weights(self) -> Array:
        return log_weights(widened(self.stored.weights)) if self.logs is None else self.logs

    @property
    def covariances(self) -> Array:
        """In the stored shape, whichever form was given."""
        if self.stored.covariances is not None:
            return self.stored.covariances
        roots, form = self.lower_roots, self.kind.form
        return form.multiply(roots, form.transpose(roots))

    @property
    def lower_roots(self) -> Array:
        """Lower Cholesky factors of the covariances, in the widest dtype."""
        if self.roots is None:
            return self.kind.form.roots(widened(self.factors))
        return self.place.xp.tril(widened(self.roots))

    @property
    def factors(self) -> Array:
        """Cholesky factors of the precisions. It raises if a covariance has none."""
        if self.stored.factors is not None:
            return self.stored.factors
        factors, failed = self.factorised()
        if not is_transformed(factors):  # from_logits did not check, or they have been trained
            name = "covariances" if self.roots is None else "scale_tril @ scale_tril.mT"
            check_factorised(self.kind.form, failed, name)
        return factors

    def factorised(self) -> tuple[Array, Array]:
        """The factors, with NaN for the covariances that have none; and which those are."""
        form, xp = self.kind.form, self.place.xp
        if self.roots is None:
            factors, failed = form.factorise(form.symmetric(widened(self.covariances)))
        else:
            roots = self.lower_roots
            failed = ~xp.all(form.diagonal(roots) > 0, axis=-1)
            factors = form.invert(form.transpose(records.where(failed, identity(roots), roots)))
        return xp.where(form.broadcast(failed), math.nan, factors), failed

    def parameters(self, place: Place) -> Parameters:
        """All the parameters at a place, in its widest dtype."""
        weights = (
            self.stored.weights if self.logs is None else self.place.xp.exp(widened(self.logs))
        )
        whole = self.stored.replace(
            weights=weights, covariances=self.covariances, factors=self.factors
        )
        return whole.map(lambda part: place.put(part, place.wide))

    def for_scoring(self) -> Parameters:
        """The parameters that give the components. Redundant columns are standard normals there."""
        own = self.standard()
        return own.stored.replace(covariances=None, factors=own.factors).map(widened)

    def components(self) -> Components:
        with self.place.active():
            return self.family.components(self.for_scoring(), widened(self.log_weights))

    def holding(self, stored: Parameters, **changes: Any) -> "Density":
        """The density of other parameters, which is like this one in all that is not given."""
        has_only_roots = stored.covariances is None and stored.factors is None
        changes.setdefault("roots", self.roots if has_only_roots else None)
        return replace(self, stored=stored, **changes)

    def standard(self) -> "Density":
        """With an independent standard normal in the place of each redundant column."""
        if not self.redundancy:
            return self
        with self.place.active():
            return self.holding(self.redundancy.standard().filled(self.stored), redundancy=None)

    def in_full(self) -> "Density":
        """Without a redundancy, in the narrowest type whose covariances can express that."""
        if not self.redundancy:
            return self
        plain = replace(self, redundancy=None)
        if self.redundancy.slopes is not None and self.kind.form is not DENSE:
            plain = plain.as_dense()
        kind = plain.kind
        if kind.isotropic:
            kind = covariance_type_named("tied_diag" if kind.shared else "diag")
        with self.place.active():
            stored = plain.stored.replace(covariances=widened(plain.covariances))
            return plain.holding(self.redundancy.filled(stored), kind=kind)

    def for_inexact_rows(self) -> "Density":
        """The density that scores rows with errors, or with missing or censored values.

        If a part of a total is missing or noisy, the total determines it. Normal components can
        use that, so the combinations of columns go back into their covariances.
        """
        if not self.redundancy or self.redundancy.slopes is None or not self.is_normal:
            return self
        constants = self.redundancy.only(~self.redundancy.is_combination)
        return replace(self.in_full(), redundancy=constants)

    def as_dense(self) -> "Density":
        """With its covariances as whole matrices."""
        with self.place.active():
            stored = self.stored.replace(covariances=self.covariances, factors=None)
            fields = vars(stored) | {"covariances": stored.map(widened).matrices}
        fields.pop("loadings", None)
        record = Parameters if self.kind is LOW_RANK else type(stored)
        kind = covariance_type_named("tied" if self.kind.shared else "full")
        return self.holding(record(**fields), kind=kind)
