"""Counts act as repeated rows. Sampling weights are relative, so their scale changes nothing."""

import json
import re

import numpy as np
import pytest

import gmm_accel as ga
from gmm_accel._cli import main
from tests.helpers import blobs, error, host

X, LABELS = blobs(n=300, d=3, k=3, gap=5)
SURVEY = np.random.default_rng(1).lognormal(0, 1, len(X))
COUNTS = np.random.default_rng(2).integers(1, 4, len(X))
MODELS = {
    "plain": lambda **own: ga.GaussianMixture(3, random_state=0, **own),
    "borrowing": lambda **own: ga.GaussianMixture(9, random_state=0, **own),
    "k-means": lambda **own: ga.GaussianMixture(9, init_params="kmeans", random_state=0, **own),
    "prior": lambda **own: ga.GaussianMixture(3, prior=ga.Prior(), random_state=0, **own),
    "Student": lambda **own: ga.StudentMixture(3, random_state=0, **own),
    "Bayesian": lambda **own: ga.BayesianGaussianMixture(6, random_state=0, **own),
}
pytestmark = pytest.mark.filterwarnings("ignore::gmm_accel.DegenerateFitWarning")


def kish(weights):
    return weights.sum() ** 2 / (weights**2).sum()


@pytest.mark.parametrize("scale", [2.0**-12, 2.0**7, 2.0**600])
@pytest.mark.parametrize("name", MODELS)
def test_the_scale_of_sampling_weights_changes_nothing(name, scale):
    one, other = (
        MODELS[name](weighting="sampling").fit(X, sample_weight=own * SURVEY) for own in (1, scale)
    )
    assert error(other.precisions_, one.precisions_) < 1e-6
    assert other.summary() == one.summary()


@pytest.mark.parametrize("name", ["plain", "prior", "Bayesian"])
def test_equal_sampling_weights_are_as_none_and_counts_as_repeats(name):
    def score(rows, weights):
        return MODELS[name]().fit(rows, sample_weight=weights).score(X)

    assert score(X, np.full(len(X), 0.01)) == pytest.approx(score(X, None), abs=1e-9)
    assert score(X, COUNTS) == pytest.approx(score(np.repeat(X, COUNTS, 0), None), abs=1e-4)


@pytest.mark.parametrize(
    ("weighting", "weights", "taken", "size"),
    [
        ("auto", None, None, len(X)),
        ("auto", COUNTS, "counts", COUNTS.sum()),
        ("auto", SURVEY, "sampling", kish(SURVEY)),
        ("sampling", COUNTS, "sampling", kish(COUNTS)),
        ("counts", SURVEY, "counts", SURVEY.sum()),
    ],
)
def test_the_criteria_count_the_sample_size(where, weighting, weights, taken, size):
    rows, given = where(X), None if weights is None else where(weights)
    settings = {"weighting": weighting, "engine": where.engine, "random_state": 0}
    model = ga.GaussianMixture(3, **settings).fit(rows, sample_weight=given)
    mean = np.average(host(model.score_samples(rows)), weights=weights)
    bic = 29 * np.log(size) - 2 * size * mean
    assert (model.weighting_, model.bic(rows, given)) == (taken, pytest.approx(bic))
    assert f"{size:,.0f} rows" in model.summary()
    assert float(re.search(r"BIC ([\d.]+)", model.summary())[1]) == pytest.approx(bic, abs=0.02)
    assert all((word in model.summary()) == (word == taken) for word in ("counts", "sampling"))
    selection = ga.select_model(rows, 3, covariance_types="full", sample_weight=given, **settings)
    assert selection.table[0]["bic"] == pytest.approx(bic, abs=1e-2)


def test_batches_are_judged_together():
    weights = np.r_[np.ones(299), 0.5]
    parts = ga.batches(
        [slice(100), slice(100, 300)], rows=X.__getitem__, weights=weights.__getitem__
    )
    assert ga.GaussianMixture().fit(parts).weighting_ == "sampling"


def test_a_stream_adds_up_to_kishs_size_and_a_saved_model_keeps_it(tmp_path):
    weights, model = np.r_[SURVEY[:200], np.full(100, 2.0)], MODELS["prior"]()
    for rows in np.split(np.arange(300), 3):
        model.partial_fit(X[rows], sample_weight=weights[rows])
    assert f"{kish(weights):.0f} rows" in model.summary()
    model.save(tmp_path / "model")
    assert ga.load(tmp_path / "model").summary() == model.summary()


@pytest.mark.parametrize("kind", ["full", "diag"])
def test_many_light_rows_keep_their_own_covariance(where, kind):
    rng = np.random.default_rng(0)
    rows = np.r_[rng.normal(size=(500, 4)), 6 + 0.2 * rng.normal(size=(300, 4))]
    weights = np.r_[np.full(500, 1.5), np.full(300, 0.003)]
    model = ga.GaussianMixture(
        2, covariance_type=kind, means_init=[[0] * 4, [6] * 4], engine=where.engine
    ).fit(where(rows), sample_weight=where(weights))
    wanted = np.cov(rows[500:].T, bias=True) if kind == "full" else rows[500:].var(axis=0)
    assert error(host(model.covariances_)[1], wanted) < 1e-3


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "VEV"])
def test_the_native_loop_counts_a_components_rows_as_the_portable_one_does(kind):
    fits = [
        ga.GaussianMixture(
            6, covariance_type=kind, means_init=X[:6], max_iter=5, accelerate=False, engine=engine
        ).fit(X[:60], sample_weight=SURVEY[:60])
        for engine in ("native", "portable")
    ]
    assert error(fits[0].covariances_, fits[1].covariances_) < 1e-6


@pytest.mark.parametrize("kind", ["rows", "weights", "parametric"])
def test_standard_errors_are_those_of_a_weighted_mean(kind):
    rng = np.random.default_rng(0)
    rows, weights = rng.normal(size=(2000, 1)), rng.lognormal(0, 0.8, 2000)
    for weighting, size in ("sampling", kish(weights)), ("counts", weights.sum()):
        model = ga.GaussianMixture(weighting=weighting).fit(rows, sample_weight=weights)
        result = ga.bootstrap(model, rows, sample_weight=weights, kind=kind, random_state=0)
        assert result.standard_errors["means"].item() == pytest.approx(size**-0.5, rel=0.12)


def test_the_test_keeps_its_level():
    def p_value(seed):
        rng = np.random.default_rng(seed)
        rows, weights = rng.normal(size=(150, 2)), rng.lognormal(0, 1, 150)
        test = ga.likelihood_ratio_test(
            rows, 1, n_resamples=19, sample_weight=weights, random_state=seed
        )
        return test.table[0]["p_value"]

    p_values = np.array([p_value(seed) for seed in range(60)])
    assert 0.4 < p_values.mean() < 0.65
    assert np.mean(p_values <= 0.05) < 0.15


def test_a_classifier_chooses_its_components_whatever_the_scale():
    for scale in 1 / SURVEY.sum(), 1000:
        model = ga.MixtureClassifier("auto", random_state=0).fit(X, LABELS > 0, scale * SURVEY)
        assert (model.n_components_.tolist(), model.weighting_) == ([1, 2], "sampling")


def test_the_command_says_what_it_took_the_weights_for(tmp_path, capsys):
    np.savetxt(tmp_path / "a.csv", np.c_[X, COUNTS], delimiter=",", header="a,b,c,w", comments="")
    given = ["fit", str(tmp_path / "a.csv"), "-k", "3", "--weights", "w"]
    main(given)
    assert "taken as counts" in capsys.readouterr().out
    main([*given, "--weighting", "sampling", "--json"])
    report, size = json.loads(capsys.readouterr().out), kish(COUNTS)
    assert report["weighting"] == "sampling"
    assert report["bic"] == pytest.approx(29 * np.log(size) - 2 * report["log_likelihood"])


def test_an_unknown_weighting_is_named():
    with pytest.raises(ValueError, match="weighting must be one of"):
        ga.GaussianMixture(weighting="survey").fit(X)


def test_floats_too_large_for_a_fraction_are_not_taken_for_counts():
    for weights in (1e9 * SURVEY).astype("float32"), 1e18 * SURVEY:
        assert ga.GaussianMixture().fit(X, sample_weight=weights).weighting_ == "sampling"


def test_intervals_under_skewed_weights_cover_the_mean():
    def covers(seed):
        rng = np.random.default_rng(seed)
        rows, weights = rng.normal(size=(150, 1)), rng.lognormal(0, 1.5, 150)
        model = ga.GaussianMixture().fit(rows, sample_weight=weights)
        result = ga.bootstrap(model, rows, sample_weight=weights, n_resamples=399, random_state=0)
        return np.prod(result.intervals()["means"]) < 0

    assert 0.93 <= np.mean([covers(seed) for seed in range(300)]) < 0.995
