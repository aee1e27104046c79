"""`GaussianMixtureModel`: the textbook interface, over the same core and loop as the rest."""

import sys
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from .._arrays import records
from .._arrays.linalg import transposed
from .._arrays.place import HOST, Array, Place, backend_of, detached, is_recorded, widened
from .._arrays.random import generator
from .._arrays.validation import as_array, check_number, check_shape
from .._data.dataset import Dataset, as_source
from .._data.sources import ArraySource, Layout, Source
from .._data.summary import summarise_data
from .._em.rule import EMPTY, Rule
from .._em.scoring import Scorer
from .._em.state import Run, SmallChange, State
from .._engines.portable import given_responsibilities
from .._fit import Fit, computing
from .._mixture import Mixture, density_of
from .._model.block import Block
from .._model.covariance import covariance_type_named
from .._model.families.gaussian import Gaussian
from .._model.forms import DENSE
from .._model.parameters import PARTS, Parameters, check_finite
from .._model.statistics import Estimates
from .._search.problem import Problem
from .._search.spec import FitOptions, ModelSpec
from .diagnosis import check_survived, report_components

_FULL = Gaussian(covariance_type_named("full"))
_KEYS = ("mean_vectors", "cov_matrices", "mixing_coeffs")


class GaussianMixtureModel:
    """Plain EM with full covariances, one step at a time or to the end, on any backend.

    Rows are (N, D) and responsibilities are (K, N). Results come in the array type, on the device
    and in the dtype of the rows. On torch, the arrays that the single steps return have gradients.
    For the best fit, use `GaussianMixture`.

    Parameters
    ----------
    n_clusters : int
    max_iter : int
        The most iterations of `fit`.
    seed : int, default 0
        Seeds the means of the start.

    Attributes
    ----------
    final_parameters : dict or None
        "mean_vectors" (K, D), "cov_matrices" (K, D, D) and "mixing_coeffs" (K,), after a fit.
    parameters_history : dict
        The same keys, each a list: the start, then one entry for each M step.
    likelihoods : list of float
        The total log-likelihood at each E step.
    train_labels, test_labels
        Free for the caller's use.

    Examples
    --------
    >>> import gmm_accel as ga
    >>> model = ga.GaussianMixtureModel(1, max_iter=10)
    >>> model.fit([[1.0], [3.0]])
    Converged at iteration 2.
    >>> model.final_parameters["mean_vectors"]
    array([[2.]])
    """

    def __init__(self, n_clusters: int, max_iter: int, *, seed: int = 0) -> None:
        self.n_clusters = n_clusters
        self.max_iter = max_iter
        self.seed = seed
        self.final_parameters: dict[str, Array] | None = None
        self.parameters_history: dict[str, list[Array]] = {key: [] for key in _KEYS}
        self.likelihoods: list[float] = []
        self.train_labels: Array = None
        self.test_labels: Array = None

    def initialize(self, X: Any) -> tuple[Array, list[Array], Array]:
        """Means drawn within the columns' ranges, the data's covariance, and equal weights.

        Parameters
        ----------
        X : array (N, D)

        Returns
        -------
        mean_vectors : array (K, D)
        cov_matrices : list of K arrays (D, D)
        mixing_coeffs : array (K,)
        """
        source = _source(X).detached()
        with source.layout.place.active():
            start = self._start(self._problem(source), source)
            means, covariances, weights = _triple(start, source.layout)
        return means, [covariances[k, ...] for k in range(self.n_clusters)], weights

    def calculate_responsibilities(
        self, X: Any, mean_vectors: Any, cov_matrices: Any, mixing_coeffs: Any
    ) -> tuple[Array, Array]:
        """Responsibilities, and each row's density under the mixture.

        Parameters
        ----------
        X : array (N, D)
        mean_vectors, cov_matrices, mixing_coeffs : arrays (K, D), (K, D, D) and (K,)

        Returns
        -------
        responsibility_matrix : array (K, N)
        evidence_vector : array (1, N)
        """
        scorer = _scorer(_mixture(mean_vectors, cov_matrices, mixing_coeffs))
        log_density = scorer.each_row(_rows(X), "log_density")
        place = Place.of(log_density)
        with place.active():
            return _responsibilities(scorer, X), place.xp.exp(log_density)[None, :]

    def calculate_log_likelihood(self, evidence_vector: Any) -> float:
        """The sum of the logs of densities. `e_step` stays finite where a density underflows.

        Parameters
        ----------
        evidence_vector : array (1, N)

        Returns
        -------
        float
        """
        evidence = detached(as_array(evidence_vector, "evidence_vector"))
        place = Place.of(evidence)
        with place.active():
            return float(place.xp.sum(place.xp.log(widened(evidence))))

    def calculate_covariances_vectorised(
        self, X: Any, responsibility_matrix: Any, mean_vectors: Any
    ) -> Array:
        """Weighted covariances around the given means.

        Parameters
        ----------
        X : array (N, D)
        responsibility_matrix : array (K, N)
        mean_vectors : array (K, D)

        Returns
        -------
        array (K, D, D)
        """
        source = _source(X)
        place = source.layout.place
        with place.active():
            own = _estimates(source, responsibility_matrix)
            means = place.put(_stacked(mean_vectors, "mean_vectors"), place.wide)
            check_shape(means, tuple(own.means.shape[1:]), "mean_vectors")
            shift = own.means - means
            return _like_the_rows(own.covariances + DENSE.outer(shift, shift), source.layout)

    def e_step(
        self, X: Any, mean_vectors: Any, cov_matrices: Any, mixing_coeffs: Any
    ) -> tuple[Array, float]:
        """Responsibilities, and the total log-likelihood.

        Parameters
        ----------
        X : array (N, D)
        mean_vectors, cov_matrices, mixing_coeffs : arrays (K, D), (K, D, D) and (K,)

        Returns
        -------
        responsibility_matrix : array (K, N)
        log_likelihood : float
        """
        scorer = _scorer(_mixture(mean_vectors, cov_matrices, mixing_coeffs))
        fixed = replace(scorer, components=scorer.components.map(detached))
        return _responsibilities(scorer, X), fixed.total(as_source(Block(rows=X)))[0]

    def m_step(self, X: Any, responsibility_matrix: Any) -> tuple[Array, Array, Array]:
        """The most likely means, covariances and weights. Only a singular covariance is lifted.

        Parameters
        ----------
        X : array (N, D)
        responsibility_matrix : array (K, N)

        Returns
        -------
        mean_vectors, cov_matrices, mixing_coeffs : arrays (K, D), (K, D, D) and (K,)
        """
        source = _source(X)
        with source.layout.place.active():
            estimates = _estimates(source, responsibility_matrix)
            problem = _problem(source.detached(), estimates.weights.shape[1])
            found = _maximised(problem, estimates.map(detached))
            if is_recorded(*records.arrays(estimates)):
                found = _with_gradients(found, estimates)
            return _triple(found, source.layout)

    def fit(self, X: Any, tol: float = 1e-5) -> None:
        """Iterate from the start of `initialize`, at most `max_iter` times.

        Parameters
        ----------
        X : array (N, D)
        tol : float, default 1e-05
            Stop when the total log-likelihood moves by less than this.
        """
        check_number("max_iter", self.max_iter, 0, whole=True)
        check_number("tol", tol, 0)
        source = _source(X).detached()
        with source.layout.place.active():
            problem = self._problem(source)
            start = self._start(problem, source)
            history, n_rows = [_triple(start, source.layout)], problem.summary.n_rows

            def remember(state: State) -> None:
                history.append(_triple(state.parameters, source.layout))

            with computing(problem.dataset, problem.options):
                stop = SmallChange(tol / n_rows)
                run = problem.iterate(Run.begin(start), "EM", self.max_iter, stop, watch=remember)
            check_survived(result := Fit(problem, run, run.objective))
            report_components(result, run.restarted[0])
        if run.converged[0]:
            history.pop()  # the textbook loop stops before the last round's M step
        self.likelihoods = (run.trace[0, 1:] * n_rows).tolist()
        self.parameters_history = {
            key: [entry[place] for entry in history] for place, key in enumerate(_KEYS)
        }
        self.final_parameters = dict(zip(_KEYS, history[-1], strict=True))
        if run.converged[0]:
            print(f"Converged at iteration {run.passes[0] - 1}.")
        elif self.max_iter:
            message = f"EM did not converge in {self.max_iter} iterations. Raise max_iter or tol."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)

    def predict(self, X: Any) -> tuple[Array, Array]:
        """Each row's most probable component, and the responsibilities.

        Parameters
        ----------
        X : array (N, D)

        Returns
        -------
        labels : array (N,)
        responsibility_matrix : array (K, N)
        """
        responsibilities = _responsibilities(_scorer(self._fitted()), X)
        return Place.of(responsibilities).xp.argmax(responsibilities, axis=0), responsibilities

    def _start(self, problem: Problem, source: ArraySource) -> Parameters:
        xp, rows, k = source.layout.place.xp, source.whole.rows[0, ...], self.n_clusters
        n_rows, n_features = rows.shape
        if n_rows < max(k, 2):
            raise ValueError(f"n_clusters={k} needs at least {max(k, 2)} rows; X has {n_rows}.")
        lowest, highest = (HOST.put(end(rows, axis=0), "float64") for end in (xp.min, xp.max))
        means = generator(self.seed).uniform(lowest, highest, (k, n_features))
        whole = _estimates(source, np.ones((1, n_rows)))
        covariance = HOST.put(whole.covariances, "float64") * (n_rows / (n_rows - 1))
        start = Estimates(
            weights=np.full((1, k), 1 / k),
            means=means[None],
            covariances=np.repeat(covariance, k, axis=1),
        )
        return _maximised(problem, start)

    def _problem(self, source: ArraySource) -> Problem:
        check_number("n_clusters", self.n_clusters, 1, whole=True)
        return _problem(source, self.n_clusters)

    def _fitted(self) -> Mixture:
        if self.final_parameters is None:
            raise NotFittedError("This GaussianMixtureModel is not fitted yet. Call fit first.")
        return _mixture(*[self.final_parameters[key] for key in _KEYS])


def _mixture(means: Any, covariances: Any, weights: Any) -> Mixture:
    return Mixture(
        _stacked(weights, "mixing_coeffs"),
        _stacked(means, "mean_vectors"),
        _stacked(covariances, "cov_matrices"),
    )


def _scorer(mixture: Mixture) -> Scorer:
    return Scorer(density_of(mixture).components(), "GaussianMixtureModel")


def _source(X: Any) -> ArraySource:
    return ArraySource.of(Block(rows=X))


def _rows(X: Any) -> Source:
    """Rows to score. A tensor keeps its gradients."""
    return _source(X) if backend_of(X) == "torch" else as_source(Block(rows=X))


def _problem(source: ArraySource, n_clusters: int) -> Problem:
    """Plain EM, with the floor but no borrowing."""
    spec, dataset = ModelSpec(n_clusters, _FULL), Dataset.of(source, n_clusters)
    # The seed only picks the rows that set the floor, which no caller's seed should move.
    options = FitOptions(max_iter=sys.maxsize, accelerate=False, random_state=0)
    problem = Problem.of(spec, dataset, options)
    return replace(problem, rule=Rule(family=_FULL, floor=problem.floor))


def _stacked(parts: Any, name: str) -> Array:
    """One array, from an array or from a list of any backend's arrays."""
    if isinstance(parts, list | tuple) and parts and backend_of(parts[0]):
        parts = Place.of(parts[0]).xp.stack(list(parts))
    return as_array(parts, name)


def _responsibilities(scorer: Scorer, X: Any) -> Array:
    return transposed(scorer.each_row(_rows(X), "responsibilities"))


def _estimates(source: ArraySource, responsibility_matrix: Any) -> Estimates:
    """Each component's moments. A first pass finds the means, so that the second cannot cancel."""
    rows, place = source.whole.rows, source.layout.place
    n_rows = summarise_data(source.detached(), fitting=True).n_rows
    given = place.put(_stacked(responsibility_matrix, "responsibility_matrix"))
    if given.ndim != 2 or given.shape[1] != n_rows or given.shape[0] == 0:
        raise ValueError(
            f"responsibility_matrix must have shape (components, {n_rows}), with a column for "
            f"each row of X; got {tuple(given.shape)}."
        )
    check_finite(detached(given), "responsibility_matrix")
    if place.xp.any(given < 0) or not place.xp.any(given > 0):
        raise ValueError("responsibility_matrix must have no negative value, and some above zero.")
    centres = place.put(np.zeros((1, given.shape[0], rows.shape[2])), place.wide)
    for _ in range(2):
        statistics = given_responsibilities(DENSE, rows, given[None, ...], centres)
        estimates = statistics.estimates(centres)
        centres = detached(estimates.means)
    return estimates


def _maximised(problem: Problem, estimates: Estimates) -> Parameters:
    return problem.rule.repair(
        records.transfer(estimates, problem.parameter_place, problem.parameter_place.wide), None
    )[0]


def _with_gradients(found: Parameters, estimates: Estimates) -> Parameters:
    """The parameters with the gradients of the moments that they were made from.

    A lift to the floor counts as a constant. A component without rows was restarted, and has none.
    """
    place, has_rows = Place.of(estimates.means), estimates.weights >= EMPTY

    def attached(part: str) -> Array:
        moment = getattr(estimates, part)
        zeros = moment - detached(moment)
        zeros = records.where(has_rows, zeros, place.xp.zeros_like(zeros))
        return place.put(getattr(found, part), place.wide) + zeros

    return Parameters(**{part: attached(part) for part in PARTS})


def _triple(parameters: Parameters, layout: Layout) -> tuple[Array, Array, Array]:
    """Means, covariances and weights."""
    parts = parameters.means, parameters.covariances, parameters.weights
    means, covariances, weights = (_like_the_rows(part, layout) for part in parts)
    return means, covariances, weights


def _like_the_rows(batch_of_one: Array, layout: Layout) -> Array:
    """An array of its own, with any gradients, in the type, device and dtype of the rows."""
    return 1 * layout.origin.put(batch_of_one[0, ...], layout.dtype)
