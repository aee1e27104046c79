"""The native engine's whole iterations have the iterates of the portable core."""

import numpy as np
import pytest
from sklearn.datasets import load_iris

import gmm_accel as ga
from gmm_accel._em.loop import CompiledFits
from gmm_accel._model.covariance import MCLUST_TYPES
from tests.helpers import assert_same_fit, blobs, error

pytestmark = pytest.mark.filterwarnings("ignore::gmm_accel.DegenerateFitWarning")

X, GROUPS = blobs(n=301, d=5)


@pytest.fixture
def calls(build, monkeypatch):
    """The members that each call of the compiled loop handed back for a repair, on each build."""
    seen, advance = [], CompiledFits.advance

    def watched(self, members, until):
        seen.append(advance(self, members, until))
        return seen[-1]

    monkeypatch.setattr(CompiledFits, "advance", watched)
    return seen


def fitted(engine, rows=X, kind="full", given=None, **settings):
    settings = {"means_init": rows[:3], "tol": 0, "max_iter": 12} | settings
    model = ga.GaussianMixture(
        len(settings["means_init"]), covariance_type=kind, engine=engine, **settings
    )
    return model.fit(rows, **given or {})


def assert_same_iterates(*arguments, tolerance=1e-8, **settings):
    found, wanted = (fitted(engine, *arguments, **settings) for engine in ("native", "portable"))
    assert (found.n_iter_, found.converged_) == (wanted.n_iter_, wanted.converged_)
    assert error(np.array(found.lower_bounds_), np.array(wanted.lower_bounds_)) < tolerance
    assert_same_fit(found, wanted, tolerance)
    return found


@pytest.mark.parametrize("accelerate", [False, True])
@pytest.mark.parametrize("reg_covar", ["auto", 0.05])
@pytest.mark.parametrize("kind", MCLUST_TYPES)
def test_each_of_mclusts_types(calls, kind, reg_covar, accelerate):
    assert_same_iterates(X, kind, reg_covar=reg_covar, accelerate=accelerate)
    assert calls
    assert not any(members.size for members in calls)


@pytest.mark.parametrize("kind", MCLUST_TYPES)
@pytest.mark.parametrize(("n", "d", "k"), [(40, 1, 2), (67, 2, 1), (530, 17, 5)])
def test_odd_shapes(calls, kind, n, d, k):
    rows, _ = blobs(n=n, d=d, k=k, gap=5)
    assert_same_iterates(rows, kind, means_init=rows[:k], max_iter=5, accelerate=False)
    assert calls


@pytest.mark.parametrize("kind", ["VVV", "VVI", "VEV", "EVE"])
def test_float32_rows_far_from_the_origin(calls, kind):
    assert_same_iterates((X + 100).astype("float32"), kind, accelerate=False, tolerance=2e-4)
    assert calls


@pytest.mark.parametrize("kind", ["VVV", "EEI", "VEE"])
@pytest.mark.parametrize(
    "given",
    [
        {"sample_weight": np.arange(len(X)) % 3},
        {"sample_weight": 1e-9 * (1 + np.arange(len(X)) % 3)},
        {"labels": np.where(np.arange(len(X)) < 30, GROUPS, -1)},
    ],
    ids=["weights", "tiny weights", "labels"],
)
def test_weights_and_labels(calls, kind, given):
    assert_same_iterates(X, kind, given)
    assert calls


@pytest.mark.parametrize("kind", ["VVV", "VII", "EEV"])
@pytest.mark.parametrize("tol", ["auto", 1e-4])
def test_it_stops_at_the_same_pass(calls, kind, tol):
    assert assert_same_iterates(X, kind, tol=tol, max_iter=500, tolerance=1e-6).converged_
    assert calls


@pytest.mark.parametrize("accelerate", [False, True])
@pytest.mark.parametrize("kind", ["VVV", "VVI", "EVV", "VEV"])
def test_a_component_on_repeated_rows_meets_the_same_floor(calls, kind, accelerate):
    rows = np.concatenate([X, np.full((10, 5), 9.0)])
    means = np.vstack([X[:2], rows[-1]])
    model = assert_same_iterates(
        rows, kind, means_init=means, accelerate=accelerate, tolerance=1e-6
    )
    assert model.weights_[2] == pytest.approx(10 / len(rows))
    assert calls


@pytest.mark.parametrize("accelerate", [False, True])
@pytest.mark.parametrize("kind", MCLUST_TYPES)
@pytest.mark.parametrize(
    "rows", [np.c_[X, GROUPS == 1, np.round(X[:, 0] / 4)], X[:14], X[:7]],
    ids=["ties", "small groups", "few rows in all"],
)  # fmt: skip
def test_the_floor_and_borrowing_give_the_same_iterates(calls, rows, kind, accelerate):
    assert_same_iterates(rows, kind, accelerate=accelerate, max_iter=7, tolerance=1e-6)
    assert not any(members.size for members in calls)


@pytest.mark.parametrize("accelerate", [False, True])
def test_an_empty_component_is_handed_back_and_restarted(calls, accelerate):
    start = {
        "weights_init": np.full(3, 1 / 3),
        "means_init": np.vstack([X[:2], np.full(5, 1e3)]),
        "precisions_init": np.array([np.eye(5)] * 3),
    }
    model = assert_same_iterates(**start, accelerate=accelerate, random_state=0)
    assert any(members.size for members in calls)
    assert model.weights_.min() > 0.01


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        ("VVV", "_em.solvers.GROWTH", 1),
        ("VVV", "_em.floor.ROWS_FOR_A_SIZE", 30),
        ("VEE", "_model.covariance.INNER_ROUNDS", 1),
        ("VVE", "_model.covariance.INNER_ROTATIONS", 3),
    ],
)
def test_both_loops_follow_a_changed_tuned_number(calls, monkeypatch, kind, name, value):
    rows = X[:24] if "floor" in name else blobs(n=301, d=5, gap=1)[0]
    before = fitted("native", rows, kind)
    monkeypatch.setattr(f"gmm_accel.{name}", value)
    monkeypatch.setattr(f"gmm_accel._em.loop._TUNING.{name.split('.')[-1].lower()}", value)
    after = assert_same_iterates(rows, kind, tolerance=1e-6)
    assert error(after.covariances_, before.covariances_) > 1e-5


def test_members_of_a_batch_keep_to_their_own_rows(calls):
    sets = np.array([blobs(n=90, d=2, gap=4 + seed, seed=seed)[0] for seed in range(5)])
    found, wanted = (
        ga.fit_batch(sets, 2, n_init=1, random_state=0, engine=engine)
        for engine in ("native", "portable")
    )
    assert calls
    assert error(found.mixture.means, wanted.mixture.means) < 1e-6
    np.testing.assert_array_equal(found.n_iter, wanted.n_iter)


def test_a_callback_sees_every_pass_and_changes_no_bit(calls):
    seen = []
    watched, alone = fitted("native", given={"callback": seen.append}), fitted("native")
    assert [progress.n_iter for progress in seen] == list(range(1, 13))
    assert [progress.mean_log_likelihood for progress in seen] == alone.lower_bounds_
    assert_same_fit(watched, alone, 0)
    assert fitted("native", given={"callback": lambda progress: progress.n_iter == 4}).n_iter_ == 4


def test_the_bits_of_many_starts_do_not_depend_on_the_threads(calls):
    first, *others = (
        ga.GaussianMixture(4, random_state=0, n_jobs=n_jobs).fit(load_iris().data)
        for n_jobs in (1, 2, 5)
    )
    assert calls
    for other in others:
        assert_same_fit(other, first, 0)


def test_a_small_numpy_integer_may_count_the_passes(calls):
    found = fitted("native", max_iter=np.uint8(255))
    assert found.lower_bounds_ == fitted("native", max_iter=255).lower_bounds_
    assert calls
