"""How a `Mixture` holds its parameters, and the forms of them that its methods work with."""

import math
import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from .._arrays import records
from .._arrays.backends import choose_place
from .._arrays.place import Array, Place, cast, dtype_of, is_compiling, widened
from .._arrays.validation import working_dtype
from .._core.block import Block
from .._core.checks import check_factorised
from .._core.components import Components
from .._core.covariance import LOW_RANK, CovarianceType, covariance_type_named
from .._core.families import Family, family_of, parameters_from
from .._core.forms import DENSE
from .._core.parameters import Parameters, log_weights
from .._core.redundancy import Redundancy
from .._sources.array import ArraySource

if TYPE_CHECKING:
    from . import Mixture


class Stored:
    _kind: CovarianceType
    _stored: Parameters  # always a batch; its covariances or its factors may be None
    _batched: bool
    # (B, K), where logits were given: a weight can underflow, and its gradient overflow.
    _exact_log_weights: Array = None
    # Where a fit set columns aside. The stored parameters still have all the columns.
    _redundancy: Redundancy | None = None

    @staticmethod
    def _trusted(
        kind: CovarianceType, stored: Parameters, *, batched: bool, logs: Array = None,
        redundancy: Redundancy | None = None,
    ) -> "Mixture":  # fmt: skip
        """A mixture from parameters that need no checks."""
        raise NotImplementedError

    @property
    def covariance_type(self) -> str:
        """The name that it was given or fitted with."""
        return self._kind.name

    @property
    def n_components(self) -> int:
        """K, without any background."""
        return self._stored.means.shape[1]

    @property
    def n_features(self) -> int:
        """D, the number of columns."""
        return self._stored.means.shape[2]

    @property
    def weights(self) -> Array:
        """(K,). What they leave of one is the background's."""
        return self._as_given(self._stored.weights)

    @property
    def means(self) -> Array:
        """(K, D)."""
        return self._as_given(self._stored.means)

    @property
    def covariances(self) -> Array:
        """In scikit-learn's shape for the type, and (K, D, D) for a low-rank one."""
        with self._place.active():
            stored = self._stored.replace(covariances=self._stored_covariances)
            return self._as_given(self._family.covariances(stored))

    def to(self, backend: str | None = None, device: Any = None) -> "Mixture":
        """The same mixture somewhere else.

        Parameters
        ----------
        backend : "numpy", "cupy" or "torch", optional
        device : optional

        Returns
        -------
        Mixture
        """
        place = choose_place(backend, device, self._place)
        return self._at(place, working_dtype(self._dtype, place))

    def __len__(self) -> int:
        if not self._batched:
            raise TypeError("This is one mixture, not a batch of them.")
        return self._stored.means.shape[0]

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: int | slice) -> "Mixture":
        members = np.arange(len(self))[index if isinstance(index, slice) else operator.index(index)]
        parts = self._stored, self._exact_log_weights
        with self._place.active():
            stored, logs = records.take(parts, members.reshape(-1))
        redundancy = records.for_members(self._redundancy, members.reshape(-1))
        return self._changed(stored, batched=members.ndim == 1, logs=logs, redundancy=redundancy)

    def __repr__(self) -> str:
        batch = f"batch={len(self)}, " if self._batched else ""
        extras = f"{self._family.density}, " * (self._family.density != "normal")
        extras += "background, " * bool(self._stored.background)
        return (
            f"Mixture({batch}n_components={self.n_components}, n_features={self.n_features}, "
            f"covariance_type={self.covariance_type!r}, {extras}{self._dtype}, {self._place})"
        )

    def __getstate__(self) -> dict[str, Any]:
        """Names and arrays alone, so that a pickle outlives any private class."""
        uniform = self._stored.background
        arrays = vars(self._stored) | {"background": uniform and dict(vars(uniform))}
        arrays["log_weights"] = self._exact_log_weights
        arrays["redundancy"] = self._redundancy and dict(vars(self._redundancy))
        return {"covariance_type": self._kind.name, "batched": self._batched, **arrays}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_kind" in state:  # as release 4e46716 wrote it
            names = "batched", "weights", "means", "covariances", "factors"
            state = {"covariance_type": state["_kind"].name} | {n: state[f"_{n}"] for n in names}
        arrays = dict(state)
        self._kind = covariance_type_named(arrays.pop("covariance_type"))
        self._batched = arrays.pop("batched")
        self._exact_log_weights = arrays.pop("log_weights", None)
        redundancy = arrays.pop("redundancy", None)
        self._redundancy = redundancy and Redundancy(**redundancy)
        self._stored = parameters_from(arrays)

    @property
    def _place(self) -> Place:
        return Place.of(self._stored.means)

    @property
    def _dtype(self) -> str:
        return dtype_of(self._stored.means)

    @property
    def _family(self) -> Family:
        return family_of(self._kind, self._stored)

    @property
    def _is_normal(self) -> bool:
        """Whether its components are normal, of any rank, and it has no background."""
        return self._family.density == "normal" and self._stored.background is None

    @property
    def _is_plain(self) -> bool:
        """Whether weights, means and covariances are all that it has."""
        return type(self._stored) is Parameters and self._stored.background is None

    @property
    def _log_weights(self) -> Array:
        exact = self._exact_log_weights
        return log_weights(widened(self._stored.weights)) if exact is None else exact

    @property
    def _stored_covariances(self) -> Array:
        if self._stored.covariances is not None:
            return self._stored.covariances
        return self._kind.form.covariances(widened(self._stored.factors))

    @property
    def _stored_factors(self) -> Array:
        if self._stored.factors is not None:
            return self._stored.factors
        form = self._kind.form
        factors, failed = form.factorise(form.symmetric(widened(self._stored.covariances)))
        if is_compiling():
            return self._place.xp.where(form.broadcast(failed), math.nan, factors)
        check_factorised(form, failed, "covariances")  # from_logits did not, or they were trained
        return factors

    def _parameters(self, place: Place) -> Parameters:
        """All the parameters at a place, in its widest dtype."""
        whole = self._stored.replace(
            covariances=self._stored_covariances, factors=self._stored_factors
        )
        if self._exact_log_weights is not None:
            whole = whole.replace(weights=self._place.xp.exp(widened(self._exact_log_weights)))
        return whole.map(lambda part: place.put(part, place.wide))

    def _like(self, array: Array) -> Parameters:
        """The parameters in the place and the dtype of an array. The factors keep their digits."""
        place = Place.of(array)
        wide = self._parameters(place)
        return records.transfer(wide, place, dtype_of(array)).replace(factors=wide.factors)

    def _for_scoring(self) -> Parameters:
        return self._stored.replace(covariances=None, factors=self._stored_factors).map(widened)

    def _components(self) -> Components:
        with self._place.active():
            return self._family.components(self._for_scoring(), widened(self._log_weights))

    def _at(self, place: Place, dtype: str) -> "Mixture":
        parts = self._stored, self._exact_log_weights
        stored, logs = records.apply(lambda part: place.put(part, dtype), parts)
        return self._changed(stored, logs=logs)

    def _changed(
        self, stored: Parameters, kind: CovarianceType | None = None, **changes: Any
    ) -> "Mixture":
        """A mixture of other parameters, which is like this one in all that is not given."""
        same = {"batched": self._batched, "logs": self._exact_log_weights}
        same["redundancy"] = self._redundancy
        return self._trusted(kind or self._kind, stored, **same | changes)

    @property
    def _n_kept(self) -> int:
        """The number of columns that are not redundant."""
        return len(self._redundancy.kept) if self._redundancy else self.n_features

    def _for_kept_columns(self) -> "Mixture":
        """The mixture with a standard normal in each redundant column, as a `Scorer` needs."""
        if not self._redundancy:
            return self._changed(self._stored)
        with self._place.active():
            stored = self._family.with_redundant(self._stored, self._redundancy.standard())
        return self._changed(stored, redundancy=None)

    def _in_full(self) -> "Mixture":
        """The mixture in the narrowest type whose covariances can express its redundant columns."""
        redundancy, stored, kind = self._redundancy, self._stored, self._kind
        if not redundancy:
            return self._changed(stored)
        with self._place.active():
            stored = stored.replace(covariances=widened(self._stored_covariances))
            if redundancy.slopes is not None and kind.form is not DENSE:
                kind = covariance_type_named("tied" if kind.shared else "full")
                fields = vars(stored) | {"covariances": stored.matrices, "factors": None}
                fields.pop("loadings", None)
                stored = (Parameters if self._kind is LOW_RANK else type(stored))(**fields)
            elif kind.isotropic:
                kind = covariance_type_named("tied_diag" if kind.shared else "diag")
            return self._changed(family_of(kind, stored).with_redundant(stored, redundancy), kind)

    def _without_batch(self, stored: Array) -> Array:
        return stored if self._batched else stored[0, ...]

    def _as_given(self, stored: Array) -> Array:
        return self._without_batch(cast(stored, self._dtype))

    def _source(self, X: Any, sample_weight: Any = None) -> ArraySource:
        given = Block(rows=X, weights=sample_weight)
        source = ArraySource.of(given, ndim=(2, 3) if self._batched else (2,))
        if (n_sets := source.whole.rows.shape[0]) not in (1, self._stored.means.shape[0]):
            raise ValueError(f"X holds {n_sets} data sets, but the batch has {len(self)} mixtures.")
        return source
