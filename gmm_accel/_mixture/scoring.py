"""The methods of `Mixture` that give a result for each row."""

import math
from typing import Any

from .._arrays import records
from .._arrays.linalg import at_least
from .._arrays.place import (
    Array,
    Place,
    backend_of,
    cast,
    dtype_of,
    is_compiling,
    is_recorded,
    is_transformed,
    namespace,
    wants_gradient,
    widened,
)
from .._arrays.validation import as_array, check_number, check_shape, working_dtype
from .._data.sources import ArraySource
from .._data.summary import summarise_data
from .._engines.recorded import score_recorded
from .._model.block import Block, weights_of
from .._model.components import FARTHEST, Components, Wanted
from .._model.observations.exact import score_rows
from . import heads
from .stored import Stored


class Scoring(Stored):
    def log_prob(self, X: Any) -> Array:
        """The log-density of each row.

        Parameters
        ----------
        X : array (N, D), or for a batch also (B, N, D)

        Returns
        -------
        array (N,), or for a batch (B, N)
        """
        return self._score(X, "log_density")

    def log_prob_each(self, X: Any) -> Array:
        """Each member's log-density of its own row, which is a density head's likelihood.

        Only shapes are checked: NaN in a row, or a covariance that is none, gives NaN.

        Parameters
        ----------
        X : array (..., D)
            With the batch's leading axes.

        Returns
        -------
        array (...)

        Examples
        --------
        >>> import gmm_accel as ga
        >>> means = [[[0.0]], [[5.0]]]
        >>> batch = ga.Mixture.from_logits([[0.0], [0.0]], means, [1.0, 1.0], "tied_spherical")
        >>> batch.log_prob_each([[0.0], [6.0]]).round(2)
        array([-0.92, -1.42])
        """
        if not self._batch_shape:
            raise ValueError("log_prob_each needs a batch of mixtures. For one, call log_prob.")
        rows, stored = as_array(X, "X"), self._stored
        check_shape(rows, (*self._batch_shape, self.n_features), "X, with one row for each member,")
        rows, place = self._flat(rows, 1, "X"), Place.of(rows)
        dtype = working_dtype(dtype_of(rows), place)
        is_head = self._is_head
        with place.active():
            if is_head and self._is_plain:
                roots = self._roots
                score = (
                    heads.log_density_from_covariances
                    if roots is None
                    else heads.log_density_from_roots
                )
                spreads = stored.covariances if roots is None else roots
                parts = self._log_weights, stored.means, spreads, rows
                return self._without_batch(score(*[place.put(part, dtype) for part in parts]))
            own = self._changed(
                stored.replace(factors=self._factorised()[0]) if is_head else stored
            )
            rows = place.put(rows, place.wide)[:, None, :]
            found = own._score_in_one_piece(rows, "log_density", None, place.wide, own_rows=True)
            return self._without_batch(cast(found[:, 0], dtype))

    def responsibilities(self, X: Any) -> Array:
        """Each component's probability given each row.

        Parameters
        ----------
        X : array (N, D), or for a batch also (B, N, D)

        Returns
        -------
        array (N, K), or for a batch (B, N, K)
            A background adds a last column.
        """
        return self._score(X, "responsibilities")

    def component_log_prob(self, X: Any) -> Array:
        """Each component's own log-density, without its weight. It is finite however far a row is.

        Parameters
        ----------
        X : array (N, D), or for a batch also (B, N, D)

        Returns
        -------
        array (N, K), or for a batch (B, N, K)
            A background has no column.
        """
        with self._place.active():
            components = self._family.unweighted(self._for_scoring())
        return self._score(X, "scores", components)

    def mahalanobis(self, X: Any) -> Array:
        """Each row's squared distance from each mean, by that covariance or a Student's scale.

        Parameters
        ----------
        X : array (N, D), or for a batch also (B, N, D)

        Returns
        -------
        array (N, K), or for a batch (B, N, K)

        Examples
        --------
        >>> import gmm_accel as ga
        >>> ga.Mixture([0.5, 0.5], [[-1.0], [1.0]], [1.0, 4.0], "spherical").mahalanobis([[3.0]])
        array([[16.,  1.]])
        """
        full = self._in_full()
        with self._place.active():
            components = full._family.for_distances(full._for_scoring())
        scores = full._score(X, "scores", components)
        with Place.of(scores).active():
            return at_least(-2 * scores, 0.0)

    def top_components(self, X: Any, k: int) -> tuple[Array, Array]:
        """Each row's most probable components, best first. Nothing N×K is held.

        Parameters
        ----------
        X : array (N, D), or for a batch also (B, N, D)
        k : int

        Returns
        -------
        indices : array (N, k), or for a batch (B, N, k)
            A background's is -1.
        responsibilities : array of the same shape
            Among all the components, so they sum to at most one.

        Examples
        --------
        >>> import gmm_accel as ga
        >>> three = ga.Mixture([0.2, 0.3, 0.5], [[0.0], [1.0], [9.0]], 1.0, "tied_spherical")
        >>> indices, probabilities = three.top_components([[0.5]], 2)
        >>> indices, probabilities.round(2)
        (array([[1, 0]]), array([[0.6, 0.4]]))
        """
        check_number("k", k, 1, whole=True)
        components = self._components()
        if k > (most := components.n_scores):
            raise ValueError(f"k must be at most the number of components, {most}; got {k}.")
        top = self._score(X, int(k), components)
        with Place.of(top.indices).active():
            return components.public_labels(top.indices), top.responsibilities

    def _score(self, X: Any, wanted: Wanted, components: Components | None = None) -> Array:
        results = self._score_members(self._rows(X), wanted, components)
        return records.apply(self._without_batch, results)

    def _score_members(
        self, rows: Array, wanted: Wanted, components: Components | None = None
    ) -> Array:
        """Results for the flat batch, of rows (G, N, D)."""
        arrays = records.arrays((rows, self._stored, self._roots, self._exact_log_weights))
        if backend_of(rows) != "torch" or not is_recorded(*arrays):
            scorer = self._scorer("Mixture", components=components)
            return scorer.batched(ArraySource(Block(rows=rows)), wanted)
        place = Place.of(rows)
        with place.active():
            if not is_transformed(*arrays):
                summarise_data(ArraySource(Block(rows=rows)).detached(), fitting=False)
            dtype = working_dtype(dtype_of(rows), place)
            return self._score_in_one_piece(rows, wanted, components, dtype)

    def _score_in_one_piece(
        self, rows: Array, wanted: Wanted, components: Components | None, dtype: str,
        own_rows: bool = False,
    ) -> Array:  # fmt: skip
        """The rows are not checked. With `own_rows`, each member has one, on any backend."""
        place = Place.of(rows)

        def score(components: Components, wanted: Wanted) -> Array:
            components = self._placed(components, place)
            if own_rows:
                return score_rows(components, Block(rows=rows), wanted, dtype)
            return score_recorded(components, rows, wanted, dtype, self._kind.isotropic)

        found = score(components := components or self._components(), wanted)
        if wanted in ("log_density", "responsibilities") and self._has_zero_weights:
            log_density = found if wanted == "log_density" else score(components, "log_density")
            unweighted = score(self._family.unweighted(self._for_scoring()), "scores")
            weights = place.put(self._stored.weights, dtype)
            found = _with_zero_weights(found, weights, unweighted - log_density[..., None])
        return found

    def _placed(self, components: Components, place: Place) -> Components:
        return components.map(lambda field: place.put(field, place.wide))

    def _mean_log_likelihood(self, source: ArraySource) -> Array:
        xp, weights = source.layout.place.xp, weights_of(source.whole)
        scores = widened(self._score_members(source.whole.rows, "log_density"))
        mean = xp.sum(weights * scores, axis=-1) / xp.sum(weights, axis=-1)
        return self._without_batch(cast(mean, source.layout.dtype))

    @property
    def _is_head(self) -> bool:
        """Whether it is as a network gives it, and so is scored quickest without factors."""
        return self._stored.factors is None and not self._has_zero_weights

    @property
    def _has_zero_weights(self) -> bool:
        """Whether a weight whose gradient is wanted is zero, or may be."""
        weights = self._stored.weights
        if self._exact_log_weights is not None or self._stored.background:
            return False
        if is_compiling():
            return wants_gradient(weights)
        return is_transformed(weights) or (wants_gradient(weights) and bool((weights == 0).any()))


def _with_zero_weights(found: Array, weights: Array, log_ratios: Array) -> Array:
    """Log-densities (B, N) or responsibilities (B, N, K), with the terms that zero weights add.

    Those terms are zero, but their gradients are not, and a log-weight of −∞ has lost them.
    `log_ratios` (B, N, K) are of each component's own density to the mixture's.
    """
    xp, largest = namespace(found), math.log(FARTHEST[dtype_of(found)]) / 2
    zeros = xp.where(weights == 0, weights, 0.0)[:, None, :]
    terms = zeros * xp.exp(xp.clip(log_ratios, max=largest))
    if found.ndim == 2:
        return found + xp.log1p(xp.sum(terms, axis=-1))
    return (found + terms) / (1 + xp.sum(terms, axis=-1, keepdims=True))
