"""The methods of `Mixture` that treat it as a distribution: samples, moments and marginals."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._arrays import records
from .._arrays.linalg import matmul, transposed
from .._arrays.place import (
    HOST,
    Array,
    cast,
    detached,
    is_compiling,
    is_transformed,
    to_numpy,
    widened,
)
from .._arrays.random import RandomState, generator, seed_for
from .._arrays.validation import as_array, check_number, check_shape
from .._model.conditioning import conditioned
from .._model.covariance import unconstrained
from .._model.parameters import check_finite
from . import heads
from .stored import Stored

if TYPE_CHECKING:
    from . import Mixture


class Distribution(Stored):
    def sample(self, n: int = 1, random_state: RandomState = None) -> tuple[Array, Array]:
        """Draw rows, in mixed order.

        Parameters
        ----------
        n : int
        random_state : None, int, Generator or RandomState

        Returns
        -------
        rows : array (n, D)
        labels : array (n,)
            The component that each came from, or -1 for a background.
        """
        check_number("The number of samples", n, 1, whole=True)
        with self._place.active():
            rows, labels = records.apply(detached, self._drawn(n, generator(random_state)))
        return self._as_given(rows), self._without_batch(labels)

    def rsample(self, n: int = 1, random_state: RandomState = None) -> Array:
        """Draw rows whose gradients in the means and the covariances are unbiased.

        The choice of a component is discrete, so no gradient reaches the weights.

        Parameters
        ----------
        n : int
        random_state : None, int, Generator or RandomState
            On torch, None follows ``torch.manual_seed``, and compiles.

        Returns
        -------
        array (n, D), or for a batch (B, n, D)
        """
        check_number("The number of samples", n, 1, whole=True)
        with self._place.active():
            if is_compiling() and random_state is None and self._is_normal:
                full = self._in_full()
                return self._as_given(heads.sample_in_graph(full._stored, full._stored_roots, n))
            rng = generator(seed_for(random_state, self._place))
            return self._as_given(self._drawn(n, rng)[0])

    def mean(self) -> Array:
        """The mean of the whole mixture.

        Returns
        -------
        array (D,)
        """
        with self._place.active():
            return self._as_given(self._centred()[0])

    def covariance(self) -> Array:
        """The covariance of the whole mixture, whatever the type of its components.

        Returns
        -------
        array (D, D)
        """
        with self._place.active():
            _, weights, offsets = self._centred()
            between = matmul(transposed(weights[..., None] * offsets), offsets)
            covariances = cast(self._stored_covariances, self._dtype)
            within = self._family.within(self._stored.replace(covariances=covariances))
            return self._as_given(between + widened(within))

    def marginal(self, columns: Sequence[int]) -> "Mixture":
        """The mixture of some columns alone.

        Parameters
        ----------
        columns : sequence of int
            In the order wanted.

        Returns
        -------
        Mixture
        """
        with self._place.active():
            whole = self._stored.replace(covariances=self._stored_covariances)
            stored = self._family.marginal(whole, self._place.put(self._columns(columns)))
        return self._changed(stored, unconstrained(self._kind))

    def condition(self, columns: Sequence[int], values: Any) -> "Mixture":
        """The mixture of the other columns, given the values of some.

        Parameters
        ----------
        columns : sequence of int (C,)
        values : array (C,) or (M, C)

        Returns
        -------
        Mixture
            One, or a batch of M, in the array type and on the device of the values.
        """
        if not self._is_normal:
            raise ValueError("condition needs normal components, and no background.")
        given, values = self._columns(columns), as_array(values, "values")
        if len(given) == self.n_features:
            raise ValueError("columns names every column, so none is left to have a mixture.")
        single = values.ndim == 1 and values.shape[0] == len(given)
        if values.ndim == 1:
            values = values[None, :] if single else values[:, None]
        shape = self._batch_shape if self._batch_shape or single else (*values.shape, 1)[:1]
        check_shape(values, (*((1,) if single else shape), len(given)), "values")
        values = values if single else self._flat(values, 1, "values")
        check_finite(detached(values), "values")
        place, dtype = self._following(values)
        with place.active():
            logs, values = (place.put(part, place.wide) for part in (self._log_weights, values))
            full = self._in_full()
            stored, logs = conditioned(
                full._family, full._parameters(place), logs, given, values, dtype
            )
        return self._trusted(unconstrained(full._kind), stored, batch_shape=shape, logs=logs)

    def affine(self, A: Any, b: Any = None) -> "Mixture":
        """The mixture of ``A @ x + b``. On torch, gradients reach both.

        Parameters
        ----------
        A : array (M, D)
            Its rows must be linearly independent, so that the result has a density.
        b : array (M,), optional

        Returns
        -------
        Mixture
            Of the type "tied" if the covariances are shared, and else "full".

        Examples
        --------
        >>> import gmm_accel as ga
        >>> ga.Mixture([1.0], [[1.0, 2.0]], [1.0], "spherical").affine([[1, 1]], [10]).means
        array([[13.]])
        """
        self._check_no_background("affine")
        matrix = as_array(A, "A")
        if matrix.ndim != 2 or matrix.shape[1] != self.n_features or not matrix.shape[0]:
            raise ValueError(
                f"A must have shape (M, {self.n_features}); got {tuple(matrix.shape)}. "
                "To scale each column, give a diagonal matrix."
            )
        shift = np.zeros(matrix.shape[0]) if b is None else as_array(b, "b")
        check_shape(shift, (matrix.shape[0],), "b")
        if not is_transformed(matrix, shift):
            _check_map(HOST.put(matrix, "float64"), to_numpy(shift))
        (place, dtype), full = self._following(matrix), self._in_full()
        dtype = self._dtype if place == self._place else dtype
        with place.active():
            matrix, shift = place.put(matrix, place.wide), place.put(shift, place.wide)
            mapped = full._family.along(full._parameters(place), transposed(matrix))
            mapped = mapped.replace(means=cast(mapped.means + shift, dtype))
            logs = (
                place.put(self._log_weights, dtype) if full._exact_log_weights is not None else None
            )
            return full._changed(mapped, logs=logs)._as_dense()

    def _drawn(self, n: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Rows (B, n, D) and their labels."""
        stored = self._stored.replace(factors=self._stored_factors)
        return self._family.sample(stored, n, rng, self._stored_roots)

    def _centred(self) -> tuple[Array, Array, Array]:
        """The overall mean (B, D), then the components' weights and their offsets from it."""
        weights, means = map(widened, self._family.centres(self._stored))
        mean = matmul(weights[:, None, :], means)
        return mean[:, 0, :], weights, means - mean

    def _columns(self, columns: Any) -> np.ndarray:
        chosen, width = np.atleast_1d(to_numpy(columns)), self.n_features
        whole = chosen.ndim == 1 and chosen.size and chosen.dtype.kind in "iu"
        within = whole and -width <= chosen.min() and chosen.max() < width
        if not within or len(set(chosen % width)) < chosen.size:
            raise ValueError(f"columns must be different indices under {width}; got {columns!r}.")
        return chosen.astype(np.int64) % width


def _check_map(matrix: np.ndarray, shift: np.ndarray) -> None:
    check_finite(matrix, "A")
    check_finite(shift, "b")
    for axis in (1, 0):  # so that no column's units decide the rank
        lengths = np.linalg.norm(matrix, axis=axis, keepdims=True)
        matrix = matrix / np.where(lengths > 0, lengths, 1)
    if (rank := np.linalg.matrix_rank(matrix)) < len(matrix):
        raise ValueError(
            f"A has {len(matrix)} rows but the rank {rank}, so A x would have no density. "
            "Leave out the rows that follow from others."
        )
