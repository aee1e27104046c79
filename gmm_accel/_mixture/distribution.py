"""The methods of `Mixture` that treat it as a distribution: samples, moments and marginals."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._arrays import records
from .._arrays.linalg import matmul, transposed
from .._arrays.place import (
    HOST,
    Array,
    Place,
    cast,
    detached,
    dtype_of,
    is_compiling,
    to_numpy,
    widened,
)
from .._arrays.random import RandomState, generator, seed_for
from .._arrays.validation import as_array, check_number, check_shape, working_dtype
from .._core import heads
from .._core.checks import check_finite
from .._core.conditioning import conditioned
from .._core.covariance import unconstrained
from .._core.forms import DENSE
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
            if is_compiling() and random_state is None and self._is_plain:
                full = self._in_full()
                stored = full._stored.replace(factors=full._stored_factors)
                return self._as_given(heads.sample_in_graph(stored, n))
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
            whole = between + widened(within)
            if self._redundancy:
                whole = self._redundancy.covariances(DENSE, whole[:, None, ...])[:, 0, ...]
            return self._as_given(whole)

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
        chosen, left = self._columns(columns), None
        source: Stored = self
        if self._redundancy:
            left = self._redundancy.within(chosen)
            n_left = left.is_redundant.sum() if left else 0
            if n_left < self._redundancy.is_redundant[:, chosen].sum():
                source = self._in_full()
        with self._place.active():
            whole = source._stored.replace(covariances=source._stored_covariances)
            stored = source._family.marginal(whole, self._place.put(chosen))
        return self._changed(stored, unconstrained(source._kind), redundancy=left)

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
        means = self._stored.means
        if len(given) == self.n_features:
            raise ValueError("columns names every column, so none is left to have a mixture.")
        single = values.ndim == 1 and values.shape[0] == len(given)
        if values.ndim == 1:
            values = values[None, :] if single else values[:, None]
        n_values = means.shape[0] if self._batched and not single else None
        check_shape(values, (n_values or (*values.shape, 1)[0], len(given)), "values")
        check_finite(detached(values), "values")
        place = Place.of(values) if Place.of(values) != HOST else self._place
        own = Place.of(values) == place and "float" in dtype_of(values)
        dtype = working_dtype(dtype_of(values if own else means), place)
        with place.active():
            logs, values = (place.put(part, place.wide) for part in (self._log_weights, values))
            full = self._in_full()
            stored, logs = conditioned(
                full._family, full._parameters(place), logs, given, values, dtype
            )
        kind, batched = unconstrained(full._kind), self._batched or not single
        return self._trusted(kind, stored, batched=batched, logs=logs)

    def _drawn(self, n: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Rows (B, n, D) and their labels."""
        own, redundancy = self._for_kept_columns(), self._redundancy
        rows, labels = own._family.sample(own._stored.replace(factors=own._stored_factors), n, rng)
        if redundancy:
            noise = np.sqrt(redundancy.variances)[:, None, :] * rng.normal(size=rows.shape)
            rows = redundancy.rows(rows) + self._place.put(noise, dtype_of(rows))
        return rows, labels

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
