"""A large fit makes few passes, and still finds every group."""

import re
import tracemalloc

import numpy as np
import pytest

import gmm_accel as ga
from gmm_accel._engines.native.exact import ExactPass
from gmm_accel._search import large
from tests.helpers import host

SIZES = [90_000, 60_000, 30_000, 30]
CENTRES = np.array([[0, 0, 0], [5, 0, 0], [0, 5, 0], [3, 3, 11]])


def planted(centres=CENTRES, sizes=SIZES, seed=0):
    """Rows that are sorted by their group, and the labels."""
    labels = np.repeat(np.arange(len(sizes)), sizes)
    noise = np.random.default_rng(seed).normal(size=(len(labels), centres.shape[1]))
    return (centres[labels] + noise).astype("float32"), labels


def from_the_truth(X, labels, **settings):
    means = np.array([X[labels == k].mean(axis=0) for k in range(labels.max() + 1)])
    return ga.GaussianMixture(len(means), means_init=means, **settings).fit(X)


def assert_found(model, centres=CENTRES):
    distances = np.linalg.norm(host(model.means_)[:, None] - centres, axis=-1)
    assert distances.min(axis=0).max() < 0.7


@pytest.fixture(autouse=True)
def taken(monkeypatch):
    """Makes these few rows count as many, and notes whether each fit was a large one."""
    answers, fit = [], large.large_fit

    def noted(problem):
        run = fit(problem.tuned(many_rows_work=0, many_components_work=0, large_gpu_work=0))
        answers.append(run is not None)
        return run

    monkeypatch.setattr("gmm_accel._search.search.large_fit", noted)
    return answers


def test_a_rare_group_is_found_among_sorted_rows(where, taken):
    X, labels = planted()
    model = ga.GaussianMixture(4, engine=where.engine, random_state=0).fit(where(X))
    assert taken == [True]
    assert model.converged_
    assert model.lower_bound_ == pytest.approx(float(model.score(where(X))), abs=2e-6)
    assert len(X) * (from_the_truth(X, labels).score(X) - model.lower_bound_) < 10


def test_several_rare_groups_are_told_apart():
    found = 0
    for seed in range(8):
        centres = np.random.default_rng(seed).normal(size=(7, 6)) * 5
        X, labels = planted(centres, [100_000] * 3 + [40] * 4, seed)
        model = ga.GaussianMixture(7, random_state=seed).fit(X)
        found += len(X) * (from_the_truth(X, labels).score(X) - model.score(X)) < 20
    assert found >= 7


def test_groups_that_overlap_cost_few_passes(monkeypatch):
    X, labels = planted(np.random.default_rng(0).normal(size=(8, 5)), [100_000] * 8)
    best, rows, accumulate = from_the_truth(X, labels, tol=1e-5).score(X), [0], ExactPass.accumulate

    def counted(self, block):
        rows[0] += block.n_rows
        return accumulate(self, block)

    monkeypatch.setattr(ExactPass, "accumulate", counted)
    model = ga.GaussianMixture(8, random_state=0).fit(X)
    assert rows[0] < 10 * len(X)
    assert model.score(X) > best - 1e-3


@pytest.mark.parametrize(("kind", "d"), [("diag", 24), ("full", 2)])
def test_many_separate_groups_are_all_found(kind, d, taken):
    rng = np.random.default_rng(0)
    grid = 7.0 * np.stack(np.divmod(np.arange(144), 12), axis=1)
    centres = grid if d == 2 else 2 * rng.normal(size=(144, d))
    X, labels = planted(centres, rng.integers(60, 400, 144))
    model = ga.GaussianMixture(144, covariance_type=kind, random_state=0).fit(X)
    assert taken == [True]
    assert len(X) * (from_the_truth(X, labels, covariance_type=kind).score(X) - model.score(X)) < 20


@pytest.mark.parametrize(
    "model",
    [
        *[ga.GaussianMixture(4, covariance_type=kind) for kind in ("tied", "spherical", "VEV")],
        ga.GaussianMixture(4, covariance_type="low_rank", rank=1),
        ga.GaussianMixture(4, prior=ga.Prior()),
        ga.GaussianMixture(4, reg_covar=0),
        ga.GaussianMixture(4, background=True),
        ga.StudentMixture(4),
    ],
    ids=["tied", "spherical", "VEV", "low rank", "prior", "no ridge", "background", "Student"],
)
def test_every_model_has_it(model, taken):
    assert_found(model.set_params(random_state=0).fit(planted()[0]))
    assert taken == [True]


@pytest.mark.parametrize("seen", ["missing", "censored", "errors", "counts", "sampling weights"])
def test_every_way_of_seeing_rows_has_it(seen, taken):
    (X, labels), rng, given = planted(), np.random.default_rng(1), {}
    if seen == "missing":
        X[rng.random(X.shape) < 0.02] = np.nan
    elif seen == "censored":
        X, given = np.maximum(X, -2), {"censoring": (-2, np.inf)}
    elif seen == "errors":
        given = {"error_covariance": np.full(X.shape, 0.1, "float32")}
    else:
        weights = rng.integers(3, size=len(X)) * (1 + 2 * (labels == 2))
        given = {"sample_weight": weights if seen == "counts" else weights * 1e-7}
    model = ga.GaussianMixture(4, missing="marginalize", random_state=0).fit(X, **given)
    assert taken == [True]
    assert_found(model)
    shares = np.bincount(labels, given.get("sample_weight"))
    assert np.sort(model.weights_) == pytest.approx(np.sort(shares / shares.sum()), rel=0.1)


def test_batches_are_read_a_few_times_and_memory_does_not_grow_with_them():
    X, _ = planted(np.array([[0, 0, 0], [2, 0, 0], [0, 2, 0], [3, 3, 11]]), [150_000] * 3 + [10])

    def fitted(repeats):
        readings = []

        def read():
            for part in np.array_split(X, 3):
                yield from [part] * repeats
            readings.append(1)

        tracemalloc.start()
        model = ga.GaussianMixture(4, random_state=0).fit(ga.batches(read))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert len(readings) <= 10
        assert model.means_[:, 2].max() > 10
        return peak

    assert fitted(18) < 1.05 * fitted(6)


def test_a_dask_array_and_a_memory_map_have_it(tmp_path, monkeypatch, taken):
    array = pytest.importorskip("dask.array")
    np.save(tmp_path / "rows.npy", planted()[0])
    mapped = np.load(tmp_path / "rows.npy", mmap_mode="r")
    monkeypatch.setattr("gmm_accel._data.sources._COPIED", 0)  # as if it were too large for memory
    for X in (mapped, array.from_array(mapped, chunks=(50_000, 3))):
        assert_found(ga.GaussianMixture(4, random_state=0).fit(X))
    assert taken == [True, True]


def test_an_array_needs_little_memory_for_each_row():
    def peak(n_rows):
        X, _ = planted(0.5 * np.eye(3, 64), [n_rows // 3] * 3)
        tracemalloc.start()
        ga.GaussianMixture(3, covariance_type="diag", random_state=0).fit(X)
        _, found = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return found

    assert peak(600_000) - peak(300_000) < 128 * 300_000


def test_threads_and_a_callback_change_no_bit():
    X, seen = planted(CENTRES / 2)[0], []
    one = ga.GaussianMixture(4, random_state=0, n_jobs=1).fit(X)
    three = ga.GaussianMixture(4, random_state=0, n_jobs=3).fit(X, callback=seen.append)
    np.testing.assert_array_equal(one.covariances_, three.covariances_)
    assert [each.mean_log_likelihood for each in seen] == three.lower_bounds_


def test_a_numeric_tol_gives_exact_em_to_that_tolerance():
    X = planted(CENTRES / 2)[0].astype(float)
    model = ga.GaussianMixture(3, tol=1e-9, random_state=0).fit(X)
    stepped, _ = ga.em_step(X, model.mixture_, reg_covar=0)
    assert abs(stepped.log_prob(X).mean() - model.score(X)) < 1e-8


@pytest.mark.parametrize(
    "settings", [{"accelerate": False}, {"n_init": 1}, {"max_iter": 5}, {"means_init": CENTRES}]
)
def test_settings_that_prescribe_the_work_get_the_ordinary_search(settings, taken):
    ga.GaussianMixture(4, random_state=0, **settings).fit(planted()[0])
    assert taken == [False]


@pytest.mark.filterwarnings("ignore::gmm_accel.DegenerateFitWarning")
@pytest.mark.parametrize("k", [12, 70])
def test_more_components_than_distinct_rows(k):
    X = np.random.default_rng(0).integers(3, size=(150_000, 2)).astype("float32")
    model = ga.GaussianMixture(k, covariance_type="diag", random_state=0).fit(X)
    assert len(set(model.predict(np.unique(X, axis=0)))) == 9


@pytest.mark.filterwarnings("ignore::gmm_accel.DegenerateFitWarning")
def test_a_background_may_take_every_row():
    X = np.random.default_rng(0).random((150_000, 3))
    assert ga.GaussianMixture(2, background=True, random_state=0).fit(X).background_weight_ > 0.9


def test_the_progress_bar_names_every_stage(capsys):
    ga.GaussianMixture(4, random_state=0, verbose=1).fit(planted(CENTRES / 2)[0])
    stages = set(re.findall(r"([A-Z][\w ]+): ", capsys.readouterr().err))
    assert stages >= {"Short runs", "Split and merge", "Stepwise EM", "EM"}
