"""Default fits: the best optimum, true convergence, and the choice of K."""

import numpy as np
import pytest
from sklearn import mixture as sklearn_mixture
from sklearn.metrics import adjusted_rand_score

import gmm_accel as ga
from gmm_accel._cli.demo import photograph_pixels
from tests.helpers import blobs, init_settings, plain_em, start_for


@pytest.mark.filterwarnings("ignore::gmm_accel.DegenerateFitWarning")
@pytest.mark.parametrize("seed", [1, 2])
def test_nine_cells_in_ten_reach_the_best_known_likelihood(expected, table, seed):
    reached = []
    for cell in expected["best_known"]:
        X = table(cell["data"])
        model = ga.GaussianMixture(
            cell["n_components"], covariance_type=cell["covariance_type"], random_state=seed
        )
        reached.append(len(X) * model.fit(X).score(X) > cell["log_likelihood"] - 1)
    assert np.mean(reached) >= 0.9


@pytest.mark.parametrize(("name", "k"), [("gvhd_pos", 5), ("photograph", 16)])
def test_held_out_likelihood_is_no_lower_than_scikit_learns(request, name, k):
    X = photograph_pixels()[::5] if name == "photograph" else request.getfixturevalue("table")(name)
    train, test = np.array_split(np.random.default_rng(0).permutation(X), 2)
    ours, theirs = (
        module.GaussianMixture(k, random_state=0).fit(train) for module in (ga, sklearn_mixture)
    )
    assert ours.score(test) >= theirs.score(test)


@pytest.mark.parametrize(("n", "d", "gap"), [(100, 20, 2), (600, 30, 1)])
@pytest.mark.parametrize("seed", range(3))
def test_with_few_rows_to_a_parameter_no_overfitted_start_wins(n, d, gap, seed):
    labels = np.arange(n) % 2
    X = np.random.default_rng(seed).normal(size=(n, d)) + gap * labels[:, None]
    assert (
        adjusted_rand_score(labels, ga.GaussianMixture(2, random_state=seed).fit_predict(X)) > 0.9
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("n_init", ["auto", 30])
def test_a_few_repeated_rows_give_no_narrow_component(n_init):
    X = np.vstack([blobs(n=200, d=2, k=2, gap=6)[0], np.full((4, 2), 2.0)])
    on_the_spike = {
        "means_init": [X[0], X[1], X[-1]],
        "precisions_init": np.multiply.outer([1, 1, 1e6], np.eye(2)),
    }
    for start in ({}, on_the_spike):
        model = ga.GaussianMixture(3, n_init=n_init, random_state=0, **start).fit(X)
        assert np.linalg.eigvalsh(model.covariances_).min() > 1e-5


def test_the_automatic_floor_leaves_sound_covariances_untouched():
    X, _ = blobs()
    fits = [plain_em(start_for(X, 3), reg_covar=floor).fit(X) for floor in ("auto", 0)]
    assert np.array_equal(fits[0].covariances_, fits[1].covariances_)


@pytest.mark.parametrize("kind", ["full", "diag"])
def test_acceleration_needs_a_third_of_the_passes_and_never_loses_ground(kind):
    X, _ = blobs(n=4000, d=2, gap=1.5)
    settings = {
        "covariance_type": kind,
        "tol": 1e-9,
        "max_iter": 50_000,
        **init_settings(start_for(X, 3, kind), kind),
    }
    fast, plain = (
        ga.GaussianMixture(3, accelerate=flag, **settings).fit(X) for flag in (True, False)
    )
    assert fast.n_iter_ <= plain.n_iter_ / 3
    assert fast.lower_bound_ > plain.lower_bound_ - 1e-7
    assert np.diff(fast.lower_bounds_).min() > -1e-12


@pytest.mark.parametrize("accelerate", [True, False])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_slow_plateau_does_not_stop_the_fit_nor_noise_prolong_it(dtype, accelerate):
    X = blobs(n=3000, d=2, k=2, gap=4, seed=3)[0].astype(dtype)
    start = [0.5, 0.5], X.mean(axis=0) + np.array([[0.1], [-0.1]]), np.array([np.cov(X.T)] * 2)
    settings = {"accelerate": accelerate, **init_settings(start)}
    model, fooled = (ga.GaussianMixture(2, tol=tol, **settings).fit(X) for tol in ("auto", 1e-3))
    best = ga.GaussianMixture(2, tol=1e-12, random_state=0).fit(X.astype(float)).score(X)
    assert fooled.score(X) < best - 0.01
    assert model.converged_
    assert model.score(X) == pytest.approx(best, abs=2e-5)


@pytest.mark.parametrize(
    ("name", "k", "kind", "total", "bic"),
    [("faithful", 3, "tied", -1126.326, 2314.316), ("acidity", 2, "tied", -185.949, 392.072)],
)
def test_selection_finds_the_published_choice(table, name, k, kind, total, bic):
    X = table(name)
    best = ga.select_model(X, random_state=0).best
    assert (best.n_components, best.covariance_type) == (k, kind)
    assert (best.score(X) * len(X), best.bic(X)) == pytest.approx((total, bic), abs=0.05)


@pytest.mark.parametrize("criterion", ["bic", "aic", "icl"])
def test_the_table_agrees_with_the_chosen_estimator(xp, criterion):
    X = xp(blobs(n=150, d=2, k=2, gap=9, seed=3)[0])
    settings = {
        "covariance_types": ["tied", "diag"],
        "criterion": criterion,
        "n_init": 2,
        "random_state": 0,
    }
    with pytest.warns(UserWarning, match="largest"):
        result = ga.select_model(X, [1, 2], **settings)
    row = min(result.table, key=lambda row: row[criterion])
    assert row[criterion] == pytest.approx(getattr(result.best, criterion)(X))
    assert row["log_likelihood"] == pytest.approx(150 * result.best.score(X))
    assert (len(result.table), row["converged"], row["collapsed"]) == (4, True, False)
    assert f"{row[criterion]:.2f}" in str(result).splitlines()[1]


def test_a_selection_marks_a_component_of_one_row_and_warns_if_it_wins():
    X = np.vstack([blobs(n=100, d=2, k=1)[0], [[1e3, 1e3]]])
    with pytest.warns(ga.DegenerateFitWarning, match="collapsed in component 1"):
        result = ga.select_model(X, [1, 2, 3, 500], covariance_types="full", random_state=0)
    assert [row["collapsed"] for row in result.table] == [False, True, True]
    assert result.best.n_components == 2
