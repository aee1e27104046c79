"""`likelihood_ratio_test` against mclust's statistics, and its size by simulation."""

import numpy as np
import pytest
from sklearn.datasets import load_iris, load_wine

import gmm_accel as ga
from tests.helpers import blobs

X = blobs(n=200, d=2, k=1)[0] + 8 * (np.arange(200) % 2)[:, None]
pytestmark = pytest.mark.filterwarnings("ignore:Of .* refits")


def test_statistics_are_mclusts(table):
    """The figures are mclustBootstrapLRT's, in mclust 6.0.0."""
    for rows, kind, wanted in [
        (table("faithful"), "EEE", [299.22, 27.72]),
        (load_iris().data, "VEV", [328.38, 59.3]),
    ]:
        test = ga.likelihood_ratio_test(
            rows, [1, 2], n_resamples=19, covariance_type=kind, random_state=0
        )
        assert np.allclose([row["statistic"] for row in test.table], wanted, atol=0.05)
        with pytest.raises(ValueError, match="Every K that was tested, up to 2, is rejected"):
            test.choose()


def test_the_seed_decides_only_the_simulated_rows():
    rows = load_wine().data[:, [0, 6, 9, 12]]
    tests = [ga.likelihood_ratio_test(rows, 3, n_resamples=3, random_state=s) for s in range(3)]
    assert len({test.table[0]["statistic"] for test in tests}) == 1
    assert len({test.simulated[3][0] for test in tests}) == 3
    assert tests[0].table[0]["statistic"] > 59  # what two default fits usually give


def test_it_finds_two_groups_on_any_backend(where):
    test = ga.likelihood_ratio_test(
        where(X),
        [1, 2],
        n_resamples=19,
        covariance_type="tied",
        engine=where.engine,
        random_state=0,
    )
    assert test.table[0]["p_value"] == 1 / 20
    assert test.choose() == 2
    assert test.simulated[2].shape == (19,)
    assert repr(test).splitlines()[1].split()[:2] == ["1", "2"]


@pytest.mark.filterwarnings("ignore:Every fit")
def test_p_values_are_uniform_under_the_null():
    p_values = [
        ga.likelihood_ratio_test(
            np.random.default_rng(seed).normal(size=(80, 2)), 1, n_resamples=19,
            covariance_type="tied", random_state=seed,
        ).table[0]["p_value"]
        for seed in range(60)
    ]  # fmt: skip
    assert 0.42 < np.nanmean(p_values) < 0.63
    assert np.mean(np.array(p_values) <= 0.1) < 0.2


@pytest.mark.parametrize(
    "name",
    ["weights", "errors", "censored", "missing", "prior", "student", "background", "low rank"],
)
def test_simulated_rows_are_seen_as_the_given_ones_were(name):
    """These rows are one normal, and would be rejected if their limits or errors were lost."""
    rng = np.random.default_rng(2)
    rows, errors = rng.normal(size=(150, 2)), np.where(np.arange(150) % 2, 0.01, 9.0)[:, None]
    settings = {
        "weights": {"sample_weight": np.ones(150)},
        "errors": {"error_covariance": errors * [1, 1], "covariance_type": "diag"},
        "censored": {"censoring": (-0.3, None), "covariance_type": "diag"},
        "missing": {"missing": "marginalize"},
        "prior": {"prior": ga.Prior()},
        "student": {"dof": 30.0},
        "background": {"background": True},
        "low rank": {"covariance_type": "low_rank", "rank": 1},
    }[name]
    if name == "errors":
        rows += rng.normal(size=rows.shape) * np.sqrt(errors)
    rows = np.maximum(rows, -0.3) if name == "censored" else rows
    rows[::5, 0] = np.nan if name == "missing" else rows[::5, 0]
    test = ga.likelihood_ratio_test(rows, 1, n_resamples=19, random_state=0, **settings)
    assert test.choose() == 1
    assert np.median(test.simulated[1]) < 20


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="means_init suits one K only"):
        ga.likelihood_ratio_test(X, 1, means_init=X[:1])
    with pytest.raises(ValueError, match="at least one n_components"):
        ga.likelihood_ratio_test(X, [])
    with pytest.raises(TypeError, match="in one array"):
        ga.likelihood_ratio_test(ga.batches([X]))
    with pytest.raises(ValueError, match="With 9 resamples no p-value can be as low"):
        ga.likelihood_ratio_test(X, 1, n_resamples=9).choose()
