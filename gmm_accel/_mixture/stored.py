"""How a `Mixture` holds its parameters, and the forms of them that its methods work with."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from .._arrays import records
from .._arrays.backends import choose_destination
from .._arrays.linalg import identity
from .._arrays.place import (
    HOST,
    Array,
    Place,
    backend_of,
    cast,
    dtype_of,
    is_transformed,
    to_numpy,
    widened,
)
from .._arrays.validation import as_array, as_rows, check_shape, check_width, working_dtype
from .._data.sources import ArraySource
from .._em.scoring import Scorer
from .._model.block import Block
from .._model.components import Components
from .._model.covariance import LOW_RANK, CovarianceType, covariance_type_named
from .._model.families import Family, family_of, parameters_from
from .._model.parameters import Parameters, check_factorised, log_weights

if TYPE_CHECKING:
    from . import Mixture


class Stored:
    _kind: CovarianceType
    _stored: Parameters  # always a batch; its covariances, its factors or both may be None
    _batch_shape: tuple[int, ...]  # that users see; the stored batch is flat
    _roots: Array = None  # (B, K or 1, D, D): Cholesky factors, if those alone were given
    # (B, K), where logits were given: a weight can underflow, and its gradient overflow.
    _exact_log_weights: Array = None

    @staticmethod
    def _trusted(
        kind: CovarianceType, stored: Parameters, *, batch_shape: tuple[int, ...],
        logs: Array = None, roots: Array = None,
    ) -> "Mixture":  # fmt: skip
        """A mixture from parameters that need no checks."""
        raise NotImplementedError

    @property
    def covariance_type(self) -> str:
        """The name that it was given or fitted with."""
        return self._kind.name

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The leading axes of a batch, and () for one mixture."""
        return self._batch_shape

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

    def to(self, backend: Any = None, device: Any = None, dtype: Any = None) -> "Mixture":
        """The same mixture somewhere else, or in another dtype. On torch, gradients flow back.

        As in torch, a device, a dtype or an array whose both are wanted may also come first.
        torch's own devices and dtypes then give tensors.

        Parameters
        ----------
        backend : "numpy", "cupy" or "torch", optional
        device : optional
        dtype : float32 or float64, optional

        Returns
        -------
        Mixture

        Examples
        --------
        >>> import gmm_accel as ga
        >>> ga.Mixture([1.0], [[0.0]], [1.0], "spherical").to("float32").means.dtype
        dtype('float32')
        """
        place, wanted = choose_destination(backend, device, dtype, self._place)
        dtype = working_dtype(wanted or self._dtype, place)
        return self._mapped(lambda part: place.put(part, dtype))

    def __len__(self) -> int:
        if not self._batch_shape:
            raise TypeError("This is one mixture, not a batch of them.")
        return self._batch_shape[0]

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: Any) -> "Mixture":
        """Any index of NumPy's, with masks and lists of members from any backend."""
        len(self)
        parts = index if isinstance(index, tuple) else (index,)
        index = tuple(to_numpy(part) if backend_of(part) else part for part in parts)
        return self._members(np.asarray(self._indices[index]))

    def __repr__(self) -> str:
        batch = f"batch={'×'.join(map(str, self._batch_shape))}, " * bool(self._batch_shape)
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
        arrays["log_weights"], arrays["roots"] = self._exact_log_weights, self._roots
        return {"covariance_type": self._kind.name, "batch_shape": self._batch_shape, **arrays}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_kind" in state:  # as release 4e46716 wrote it
            names = "batched", "weights", "means", "covariances", "factors"
            state = {"covariance_type": state["_kind"].name} | {n: state[f"_{n}"] for n in names}
        arrays = dict(state)
        self._kind = covariance_type_named(arrays.pop("covariance_type"))
        if "batched" in arrays:  # earlier releases had one batch axis at most
            arrays["batch_shape"] = tuple(arrays["means"].shape[: arrays.pop("batched")])
        self._batch_shape, self._roots = arrays.pop("batch_shape"), arrays.pop("roots", None)
        self._exact_log_weights = arrays.pop("log_weights", None)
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
    def _exact_weights(self) -> Array:
        exact = self._exact_log_weights
        return self._stored.weights if exact is None else self._place.xp.exp(widened(exact))

    @property
    def _stored_covariances(self) -> Array:
        if self._stored.covariances is not None:
            return self._stored.covariances
        roots, form = self._stored_roots, self._kind.form
        return form.multiply(roots, form.transpose(roots))

    @property
    def _stored_roots(self) -> Array:
        """Lower Cholesky factors of the covariances, in the widest dtype."""
        if self._roots is None:
            return self._kind.form.roots(widened(self._stored_factors))
        return self._place.xp.tril(widened(self._roots))

    @property
    def _stored_factors(self) -> Array:
        if self._stored.factors is not None:
            return self._stored.factors
        factors, failed = self._factorised()
        if not is_transformed(factors):  # from_logits did not check, or they have been trained
            name = "covariances" if self._roots is None else "scale_tril @ scale_tril.mT"
            check_factorised(self._kind.form, failed, name)
        return factors

    def _factorised(self) -> tuple[Array, Array]:
        """The factors, with NaN for those of which there is none; and which those are."""
        form, xp = self._kind.form, self._place.xp
        if self._roots is None:
            factors, failed = form.factorise(form.symmetric(widened(self._stored_covariances)))
        else:
            roots = self._stored_roots
            failed = ~xp.all(form.diagonal(roots) > 0, axis=-1)
            factors = form.invert(form.transpose(records.where(failed, identity(roots), roots)))
        return xp.where(form.broadcast(failed), math.nan, factors), failed

    def _parameters(self, place: Place) -> Parameters:
        """All the parameters at a place, in its widest dtype."""
        whole = self._stored.replace(
            weights=self._exact_weights,
            covariances=self._stored_covariances,
            factors=self._stored_factors,
        )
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

    def _scorer(
        self, owner: str, *settings: Any, components: Components | None = None, **named: Any
    ) -> Scorer:
        return Scorer(components or self._components(), owner, *settings, **named)

    def _mapped(self, function: Callable[[Array], Array], **changes: Any) -> "Mixture":
        """The mixture with a function applied to each of its arrays."""
        parts = self._stored, self._exact_log_weights, self._roots
        with self._place.active():
            stored, logs, roots = records.apply(function, parts)
        return self._changed(stored, logs=logs, roots=roots, **changes)

    def _changed(
        self, stored: Parameters, kind: CovarianceType | None = None, **changes: Any
    ) -> "Mixture":
        """A mixture of other parameters, which is like this one in all that is not given."""
        same: dict[str, Any] = {"batch_shape": self._batch_shape, "logs": self._exact_log_weights}
        if stored.covariances is None and stored.factors is None:
            same["roots"] = self._roots
        return self._trusted(kind or self._kind, stored, **same | changes)

    @property
    def _indices(self) -> np.ndarray:
        """Each member's place in the stored batch."""
        return np.arange(self._stored.means.shape[0]).reshape(self._batch_shape)

    def _members(self, indices: np.ndarray) -> "Mixture":
        """A batch in the shape of these indices."""
        flat = indices.reshape(-1)
        return self._mapped(lambda part: records.pick(part, flat), batch_shape=indices.shape)

    @property
    def _n_kept(self) -> int:
        """The number of columns that the components model."""
        return self.n_features

    def _in_full(self) -> "Mixture":
        """The mixture in a type whose parameters alone give its density in every column."""
        return self._changed(self._stored)

    def _for_inexact_rows(self) -> "Mixture":
        """The mixture that scores rows with errors, or with missing or censored values."""
        return self._changed(self._stored)

    def _as_dense(self) -> "Mixture":
        """The mixture with its covariances as whole matrices."""
        with self._place.active():
            stored = self._stored.replace(covariances=self._stored_covariances, factors=None)
            fields = vars(stored) | {"covariances": stored.map(widened).matrices}
        fields.pop("loadings", None)
        record = Parameters if self._kind is LOW_RANK else type(stored)
        kind = covariance_type_named("tied" if self._kind.shared else "full")
        return self._changed(record(**fields), kind)

    def _without_loadings(self) -> "Mixture":
        return self._as_dense() if self._kind is LOW_RANK else self._changed(self._stored)

    def _check_no_background(self, name: str) -> None:
        if self._stored.background:
            raise ValueError(
                f"{name} needs a mixture without a background: that gives every row the same "
                "density, even outside its box."
            )

    def _without_batch(self, stored: Array) -> Array:
        """An array of the flat batch, with the leading axes that users see."""
        if not self._batch_shape:
            return stored[0, ...]
        if len(self._batch_shape) == 1:
            return stored
        with (place := Place.of(stored)).current():
            return place.xp.reshape(stored, (*self._batch_shape, *stored.shape[1:]))

    def _as_given(self, stored: Array) -> Array:
        return self._without_batch(cast(stored, self._dtype))

    def _flat(self, value: Any, n_own: int, name: str) -> Array:
        """What a user gives for each member, with `n_own` axes of its own, as a flat batch."""
        array, shape = as_array(value, name), self._batch_shape
        if len(shape) < 2 or array.ndim <= n_own:
            return array
        check_shape(array, (*shape, *array.shape[array.ndim - n_own :]), name)
        with (place := Place.of(array)).current():
            return place.xp.reshape(array, (math.prod(shape), *array.shape[len(shape) :]))

    def _rows(self, X: Any) -> Array:
        """(G, N, D), of which only the shape is checked. One data set may serve all members."""
        rows = as_rows(self._flat(X, 2, "X"), ndim=(2, 3) if self._batch_shape else (2,))
        rows = rows if rows.ndim == 3 else rows[None, ...]
        check_width(rows.shape[-1], self.n_features, "Mixture")
        if (n_sets := rows.shape[0]) not in (1, self._stored.means.shape[0]):
            raise ValueError(f"X holds {n_sets} data sets, but the batch has {len(self)} mixtures.")
        return rows

    def _source(self, X: Any, sample_weight: Any = None) -> ArraySource:
        self._rows(X := as_array(X, "X"))
        weights = None if sample_weight is None else self._flat(sample_weight, 1, "sample_weight")
        return ArraySource.of(Block(rows=self._flat(X, 2, "X"), weights=weights), ndim=(2, 3))

    def _following(self, values: Array) -> tuple[Place, str]:
        """Where results for these values go, and their dtype. Values on the host follow it."""
        place = self._place if Place.of(values) == HOST else Place.of(values)
        is_own = Place.of(values) == place and "float" in dtype_of(values)
        return place, working_dtype(dtype_of(values) if is_own else self._dtype, place)
