"""Many data sets in one call."""

import numpy as np
import pytest

import gmm_accel as ga
from tests.helpers import blobs, error, host, init_settings, start_for

SIZES = [120, 77, 200, 31]
TABLES = [blobs(n, 2, 2, gap=5, seed=n)[0] for n in SIZES]
PADDED = np.stack([np.pad(X, ((0, 200 - len(X)), (0, 0)), constant_values=1e6) for X in TABLES])
WEIGHTS = (np.arange(200) < np.array(SIZES)[:, None]).astype(float)


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "tied_spherical"])
def test_from_the_same_starts_it_equals_separate_fits(where, kind):
    starts = [init_settings(start_for(X, 2, kind), kind) for X in TABLES]
    stacked = {name: np.array([start[name] for start in starts]) for name in starts[0]}
    settings = {"covariance_type": kind, "engine": where.engine}
    result = ga.fit_batch(where(PADDED), 2, sample_weight=where(WEIGHTS), **settings, **stacked)
    assert where.owns(result.n_iter)
    assert host(result.converged).all()
    assert len(set(host(result.n_iter))) > 1
    for b, X in enumerate(TABLES):
        alone = ga.GaussianMixture(2, covariance_type=kind, **starts[b]).fit(X)
        assert host(result.n_iter)[b] == alone.n_iter_
        assert error(result.mixture[b].covariances, alone.covariances_) < 1e-7
        assert host(result.mean_log_likelihood)[b] == pytest.approx(alone.score(X))


@pytest.mark.parametrize("n_init", [1, "auto"])
def test_from_the_same_seed_it_reaches_the_likelihood_of_separate_fits(where, n_init):
    settings = {"random_state": 0, "n_init": n_init}
    result = ga.fit_batch(where(PADDED), 2, sample_weight=WEIGHTS, engine=where.engine, **settings)
    alone = [ga.GaussianMixture(2, **settings).fit(X).score(X) for X in TABLES]
    assert error(result.mean_log_likelihood, alone) < 1e-6


@pytest.mark.parametrize("reg_covar", ["auto", 0.0])
def test_a_degenerate_set_spoils_no_other(where, reg_covar):
    sound = np.stack([X[:31] for X in TABLES])
    spoiled = np.concatenate([sound, sound[:1] + 1e3 * (np.arange(31) == 0)[:, None]])
    settings = {"reg_covar": reg_covar, "random_state": 0, "n_init": 2, "engine": where.engine}
    wanted = ga.fit_batch(where(sound), 2, **settings)
    with pytest.warns(ga.DegenerateFitWarning, match="data set 4"):
        result = ga.fit_batch(where(spoiled), 2, **settings)
    assert error(host(result.mean_log_likelihood)[:4], wanted.mean_log_likelihood) < 1e-9


def test_faults_are_named_with_their_data_set():
    rows = PADDED.copy()
    rows[2, 5, 1] = np.nan
    with pytest.raises(ValueError, match="data set 2, row 5, column 1"):
        ga.fit_batch(rows, 2)
    with pytest.raises(ValueError, match="every row of data set 3"):
        ga.fit_batch(PADDED, 2, sample_weight=WEIGHTS * [[1], [1], [1], [0]])
    with pytest.raises(ValueError, match="data sets, rows, columns"):
        ga.fit_batch(PADDED[0], 2)
    result = ga.fit_batch(rows, 2, sample_weight=WEIGHTS, missing="marginalize", n_init=1)
    assert result.converged.all()


def test_each_data_set_gets_the_shrinkage_that_it_would_alone():
    rng, groups = np.random.default_rng(0), np.arange(200)[:, None] % 2
    sets = rng.normal(size=(20, 200, 10)) + 40 * groups
    sets[0] = rng.normal(size=(200, 10)) * np.where(groups, 5, 0.5) + 40 * groups
    together = ga.fit_batch(sets, 2, shrinkage="auto", random_state=0).mixture
    for index in (0, 7):
        alone = ga.fit_batch(sets[index : index + 1], 2, shrinkage="auto", random_state=0).mixture
        assert error(together[index].covariances, alone[0].covariances) < 1e-6
