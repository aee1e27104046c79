"""`callback=`, `validation=` and `verbose`."""

import numpy as np
import pytest

import gmm_accel as ga
from tests.helpers import blobs, error, host, plain_em, start_for

X = blobs(n=400, gap=3)[0]


def test_a_callback_sees_each_pass(where):
    seen, start = [], start_for(X, 3)
    model = plain_em(start, passes=4, engine=where.engine).fit(where(X), callback=seen.append)
    assert [progress.n_iter for progress in seen] == [1, 2, 3, 4]
    assert [progress.mean_log_likelihood for progress in seen] == model.lower_bounds_
    assert where.owns(seen[1].mixture.means)
    assert error(seen[1].mixture.means, ga.reference.fit(X, *start, max_iter=2)[1]) < 1e-9


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("n_init", ["auto", 1, 2])
def test_a_checkpoint_resumes_to_the_same_optimum(n_init):
    settings, kept = {"n_init": n_init, "random_state": 0, "tol": 1e-10}, []
    whole = ga.GaussianMixture(3, **settings).fit(X)

    def checkpoint(progress):
        kept.append(progress.mixture)
        return progress.n_iter == 3

    stopped = ga.GaussianMixture(3, **settings).fit(X, callback=checkpoint)
    assert (stopped.n_iter_, stopped.converged_) == (3, False)
    assert error(stopped.means_, kept[-1].means) < 1e-12
    resumed = ga.GaussianMixture(3, warm_start=True, **settings)
    for part in ("weights", "means", "covariances"):
        setattr(resumed, f"{part}_", getattr(kept[-1], part))
    for model in (resumed, stopped.set_params(warm_start=True)):
        assert model.fit(X).score(X) == pytest.approx(whole.score(X), abs=1e-6)


def test_validation_keeps_the_best_iterate_and_stops(xp):
    rows, seen = np.random.default_rng(0).normal(size=(400, 4)), []
    model = plain_em(start_for(rows[:80], 6), passes=200, reg_covar=1e-3)
    model.fit(xp(rows[:80]), validation=xp(rows[80:]), callback=seen.append)
    scores = [host(progress.mixture.log_prob(xp(rows[80:]))).mean() for progress in seen]
    assert [progress.validation_score for progress in seen] == pytest.approx(scores)
    assert model.score(rows[80:]) == pytest.approx(max(scores))
    assert len(seen) == model.n_iter_ + 10 < 200
    assert model.converged_


def test_a_callback_that_raises_leaves_the_earlier_fit():
    model = plain_em(start_for(X, 3)).fit(X)
    before = model.means_.copy()
    with pytest.raises(ZeroDivisionError):
        model.fit(X + 1, callback=lambda progress: 1 / 0)
    np.testing.assert_array_equal(model.means_, before)


def test_bad_watchers_are_named():
    with pytest.raises(TypeError, match="callback must be a function"):
        ga.GaussianMixture().fit(X, callback="print")
    with pytest.raises(ValueError, match=r"2 features.*validation"):
        ga.GaussianMixture().fit(X, validation=X[:, :2])


def test_verbose_names_the_stages(capsys):
    ga.GaussianMixture(2, random_state=0, verbose=1).fit(X, callback=lambda progress: None)
    shown = capsys.readouterr().err
    assert 0 <= shown.index("Short runs") < shown.index("EM")
