"""The methods of `Mixture` that describe its distribution: quantiles, the mode and integrals."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._arrays import records
from .._arrays.place import HOST, Array, Place, cast, detached
from .._arrays.random import RandomState, seed_for, stream
from .._arrays.validation import as_array, check_number
from .._model.sampling import Marginals
from . import quantiles
from .integration import Strata, mass_below, weighted_points
from .modes import highest_mode
from .quantiles import boundaries
from .scoring import Scoring

# By default: for one mixture, for a whole batch, and at least for each of its members.
_DRAWS, _DRAWS_IN_ALL, _FEWEST_DRAWS = 100_000, 2_000_000, 200


class Functionals(Scoring):
    def cdf(self, X: Any) -> Array:
        """The distribution function of each column's marginal. On torch it is differentiable.

        Parameters
        ----------
        X : array (N, D), or for a batch also (B, N, D)
            Infinity is allowed, and NaN gives NaN.

        Returns
        -------
        array (N, D), or for a batch (B, N, D)

        Examples
        --------
        >>> import gmm_accel as ga
        >>> ga.Mixture([0.5, 0.5], [[0.0], [9.0]], 1.0, "tied_spherical").cdf([[0.0]])
        array([[0.25]])
        """
        rows = self._rows(X)
        place, dtype = self._following(rows)
        with place.active():
            masses = quantiles.cdf(self._marginals(place), place.put(rows, place.wide))
            return self._without_batch(cast(masses, dtype))

    def quantile(self, q: Any) -> Array:
        """The quantiles of each column's marginal, which invert `cdf`.

        Parameters
        ----------
        q : number or array (Q,)
            Levels from 0 to 1.

        Returns
        -------
        array (Q, D), or for a batch (B, Q, D)
            For a number there is no axis Q. On torch, gradients reach the parameters.

        Examples
        --------
        >>> import gmm_accel as ga
        >>> ga.Mixture([1.0], [[0.0]], [1.0], "spherical").quantile([0.025, 0.975]).round(2)
        array([[-1.96],
               [ 1.96]])
        """
        levels = HOST.put(as_array(q, "q"), "float64")
        if levels.ndim > 1 or not levels.size or not np.all((levels >= 0) & (levels <= 1)):
            raise ValueError(f"q must be a level from 0 to 1, or a list of them; got {q!r}.")
        with self._place.active():
            marginals = self._marginals(self._place)
            found = quantiles.quantiles(marginals, np.atleast_1d(levels), self._dtype)
            return self._as_given(found if levels.ndim else found[:, 0, :])

    def mode(self) -> Array:
        """The highest point of the density, climbed to from the means and from between them.

        Returns
        -------
        array (D,)
            It has no gradient.
        """
        with self._place.active():
            components = self._placed(self._without_loadings()._components(), self._place)
            return self._as_given(highest_mode(components.map(detached).replace(background=None)))

    def boundaries(self) -> Array:
        """The values at which the likeliest component changes, in a mixture of one column.

        Returns
        -------
        array (M,), or for a batch (B, M)
            In rising order. A wider component also wins far out on a narrower one's other side.
            In a batch, NaN follows each member's last.

        Examples
        --------
        >>> import gmm_accel as ga
        >>> ga.Mixture([0.5, 0.5], [[0.0], [3.0]], 1.0, "tied_spherical").boundaries()
        array([1.5])
        """
        if self.n_features != 1:
            raise ValueError(
                f"boundaries needs a mixture of one column, and this has {self.n_features}. "
                "Take marginal([column]) first."
            )
        if self._family.density != "normal":
            raise ValueError(
                "boundaries needs normal components: between others there is no closed form. "
                "Look where responsibilities(grid) change their order."
            )
        components = self._without_loadings()._components().map(HOST.put)
        with HOST.active():
            found = boundaries(components)
        return self._without_batch(self._place.put(found, self._dtype))

    def tail_probability(
        self, X: Any, *, n: int | None = None, random_state: RandomState = 0
    ) -> Array:
        """The mixture's mass where its density is lower than at each row: a p-value for anomalies.

        A background has its mass in its box, so here it adds no density outside of that.

        Parameters
        ----------
        X : array (N, D), or for a batch also (B, N, D)
        n : int, optional
            As for `entropy`. The draws reach tails of about 1e-30, or less far if they are few.
        random_state : None, int, Generator or RandomState
            It is fixed by default, so that a row always gets the same result.

        Returns
        -------
        array (N,), or for a batch (B, N)

        Examples
        --------
        >>> import gmm_accel as ga
        >>> ga.Mixture([1.0], [[0.0]], [1.0], "spherical").tail_probability([[1.96]]).round(3)
        array([0.05])
        """
        rows, count = self._rows(X), self._draws_each(n)
        rng = stream("tail probability", random_state)
        (place, dtype), own = self._following(rows), self._mapped(detached)
        pieces = list(own._heights(own._points(Strata.deep(count), rng)))
        if own._stored.background:
            pieces += own._heights([own._background_points(count * self.n_components, rng)])
        heights, masses = records.concatenate(pieces, axis=1)
        levels = own._height(place.put(detached(rows), place.wide))
        return self._without_batch(place.put(mass_below(heights, masses, levels), dtype))

    def entropy(self, *, n: int | None = None, random_state: RandomState = None) -> Array:
        """The differential entropy, in nats. It is exact for one normal, and else an unbiased mean.

        Parameters
        ----------
        n : int, optional
            The draws for each member. By default 100,000; a batch of over twenty members shares
            two million, but each gets at least 200.
        random_state : None, int, Generator or RandomState

        Returns
        -------
        array (), or for a batch (B,)
        """
        self._check_no_background("entropy")
        count = self._draws_each(n)
        with self._place.active():
            if self._is_one_normal:
                peak = self._in_full()._components().constants[:, 0]
                return self._as_given(self.n_features / 2 - peak)
            total = sum(
                self._place.xp.sum(masses * self._score_members(rows, "log_density"), axis=1)
                for rows, masses in self._unbiased_points(count, random_state)
            )
            return self._as_given(-total)

    @property
    def _is_one_normal(self) -> bool:
        return self._is_normal and self.n_components == 1

    def _marginals(self, place: Place) -> Marginals:
        """They need no factors, so a covariance that is none gives NaN at most."""
        full = self._in_full()
        with self._place.active():
            stored = full._stored.replace(
                weights=full._exact_weights, covariances=full._stored_covariances, factors=None
            )
        return full._family.marginals(records.transfer(stored, place, place.wide))

    def _draws_each(self, n: int | None, members: int = 1) -> int:
        """For each component."""
        if n is None:
            members = max(members, self._stored.means.shape[0])
            n = max(_FEWEST_DRAWS, min(_DRAWS, _DRAWS_IN_ALL // members))
        check_number("n", n, 1, whole=True)
        return -(-n // self.n_components)

    def _points(
        self, strata: Strata, rng: np.random.Generator, columns: np.ndarray | None = None
    ) -> Iterator[tuple[Array, Array]]:
        """Rows and their masses, in pieces. They spread in all columns, or those marked (B, D)."""
        own = self._without_loadings()
        columns = np.ones((1, self.n_features), bool) if columns is None else columns
        with self._place.active():
            parameters = own._parameters(self._place)
            standard = own._family.standard(parameters)
            yield from weighted_points(parameters, standard, columns, strata, rng)

    def _background_points(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        assert self._stored.background
        return self._stored.background.points(count, rng)

    def _unbiased_points(self, count: int, seed: RandomState) -> Iterator[tuple[Array, Array]]:
        rng = stream("integral", seed_for(seed, self._place))
        return self._points(Strata.equal(count, rng), rng)

    def _heights(self, points: Any) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The log-densities and the masses of each piece of points, on the host."""
        for rows, masses in points:
            yield self._height(rows), HOST.put(masses, "float64")

    def _height(self, rows: Array) -> np.ndarray:
        """The log-densities (B, N) on the host, with any background kept to its box."""
        heights: np.ndarray = HOST.put(self._score_members(rows, "log_density"), "float64")
        if not (uniform := self._stored.background):
            return heights
        own = self._score_members(rows, "log_density", self._components().replace(background=None))
        without: np.ndarray = HOST.put(own, "float64")
        return np.where(uniform.holds(rows), heights, without)
