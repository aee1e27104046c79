"""An edit to a model's attributes is followed or refused, and a copy is the same model."""

import pickle
import threading
from copy import copy, deepcopy

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import multivariate_t

import gmm_accel as ga
from gmm_accel import reference
from gmm_accel._estimators import attributes
from tests.helpers import KINDS, blobs, error, host, plain_em, start_for

X = blobs(n=120)[0]
CLONES = {"copy": copy, "deepcopy": deepcopy, "pickle": lambda x: pickle.loads(pickle.dumps(x))}


def fitted(kind="full", rows=X, **settings):
    return plain_em(start_for(X, 3, kind), kind, **settings).fit(rows)


def parts(model):
    return [host(part).copy() for part in (model.weights_, model.means_, model.covariances_)]


def assert_scores_as(model, weights, means, covariances):
    wanted = reference.e_step(X, weights, means, covariances, model.covariance_type)[1]
    assert error(model.score_samples(X), wanted) < 1e-9


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("settings", [{}, {"background": True}, {"missing": "marginalize"}])
def test_a_few_rows_score_as_they_do_among_many(settings, dtype):
    model = ga.GaussianMixture(3, n_init=1, random_state=0, **settings).fit(X)
    many = np.tile(3 * X, (200, 1)).astype(dtype)
    for method in model.predict, model.predict_proba, model.score_samples:
        for few in many[:1], many[:120:2]:
            wanted = method(many)[: 2 * len(few) : 2]
            np.testing.assert_array_equal(method(few), wanted, strict=True)


def test_a_kept_pass_follows_edits_and_settings():
    model = fitted()
    before = model.score_samples(X)
    model.means_ += 1
    assert error(model.score_samples(X + 1), before) < 1e-12
    with pytest.raises(ValueError, match="X has NaN at row 0"):
        model.score_samples(X * np.nan)
    model.set_params(missing="marginalize")
    assert np.abs(model.score_samples(X * np.nan)).max() < 1e-12
    with pytest.raises(ValueError, match="backend must be"):
        model.set_params(backend="abacus").score_samples(X)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("name", "factor"), [("covariances_", 4), ("precisions_", 0.25), ("precisions_cholesky_", 0.5)]
)
def test_the_model_and_its_other_attributes_follow_the_edited_spread(xp, kind, name, factor):
    model = fitted(kind, xp(X))
    (weights, means, covariances), factors = parts(model), host(model.precisions_cholesky_).copy()
    getattr(model, name)[...] *= factor
    assert_scores_as(model, weights, means, 4 * covariances)
    assert error(model.covariances_, 4 * covariances) < 1e-9
    assert error(model.precisions_cholesky_, factors / 2) < 1e-9
    assert xp.owns(model.precisions_)


@pytest.mark.parametrize("kind", KINDS)
def test_an_unfitted_estimator_follows_assigned_covariances_again_and_again(kind):
    model, (weights, means, covariances) = ga.GaussianMixture(3), start_for(X, 3, kind)
    model.covariance_type, model.weights_, model.means_ = kind, weights, means
    for scale in (1, 9):
        model.covariances_ = np.multiply(scale, covariances).tolist()
        assert_scores_as(model, weights, means, scale * covariances)


@pytest.mark.parametrize("how", [*CLONES, "save"])
def test_an_edit_that_was_never_used_survives_a_copy(how, tmp_path):
    model = fitted()
    weights, means, covariances = parts(model)
    model.covariances_[1] = covariances[1] = np.diag([1.0, 2, 3])
    if how == "save":
        model.save(tmp_path / "model")
    copied = ga.load(tmp_path / "model") if how == "save" else CLONES[how](model)
    assert_scores_as(copied, weights, means, covariances)
    copied.covariances_ = 2 * covariances
    assert_scores_as(copied, weights, means, 2 * covariances)


def test_a_warm_start_begins_from_the_edit():
    model = fitted(passes=1, warm_start=True)
    model.covariances_ *= 5
    wanted = reference.fit(X, *parts(model), max_iter=1)
    assert error(model.fit(X).covariances_, wanted.covariances) < 1e-9


def test_edited_weights_are_scaled_to_a_density():
    model = fitted()
    model.weights_ = [1, 0, 3]
    assert error(model.mixture_.weights, [0.25, 0, 0.75]) < 1e-12


def test_assigned_spreads_that_disagree_are_named():
    model = fitted()
    weights, means, covariances = parts(model)
    model.covariances_, model.precisions_cholesky_ = 9 * covariances, model.precisions_cholesky_ / 2
    with pytest.warns(UserWarning, match="disagree. precisions_cholesky_ is followed"):
        assert_scores_as(model, weights, means, 4 * covariances)


@pytest.mark.parametrize("how", [None, *CLONES])
@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("covariances_", np.negative),
        ("covariances_", lambda old: old[:2]),
        ("covariances_", lambda old: old * np.nan),
        ("precisions_", np.zeros_like),
        ("weights_", lambda old: old - 0.5),
        ("means_", lambda old: old + np.inf),
    ],
)
def test_an_impossible_edit_is_refused_until_it_is_undone(name, spoil, how):
    model = fitted()
    before, old = parts(model), getattr(model, name)
    setattr(model, name, spoil(old))
    model = CLONES[how](model) if how else model
    for _ in range(2):
        with pytest.raises(ValueError, match=name):
            model.predict(X)
    setattr(model, name, old)
    assert_scores_as(model, *before)


def test_a_student_model_follows_its_scales_and_degrees_of_freedom():
    model = ga.StudentMixture(2, n_init=1, max_iter=3, random_state=0).fit(X)
    model.scales_ *= 2
    model.dof_ = [3, 7]
    each = [
        multivariate_t(*one).logpdf(X)
        for one in zip(model.means_, model.scales_, (3, 7), strict=True)
    ]
    wanted = logsumexp(each, axis=0, b=model.weights_[:, None])
    assert error(model.score_samples(X), wanted) < 1e-9


def test_a_low_rank_model_follows_its_loadings_and_refuses_covariances():
    settings = {"covariance_type": "low_rank", "rank": 1, "n_init": 1, "max_iter": 3}
    model = ga.GaussianMixture(2, random_state=0, **settings).fit(X)
    model.loadings_[...] = 0
    wanted = reference.e_step(X, model.weights_, model.means_, model.residual_variances_, "diag")
    assert error(model.score_samples(X), wanted[1]) < 1e-9
    with pytest.raises(ValueError, match="read-only"):
        model.covariances_[0] *= 2
    model.covariances_ = 2 * model.covariances_
    with pytest.raises(ValueError, match=r"derives covariances_.*residual_variances_"):
        model.predict(X)


def test_a_bayesian_model_follows_edited_weights_and_covariances():
    model = ga.BayesianGaussianMixture(3, max_iter=5, random_state=0).fit(X)
    model.weights_ = np.array([0, 1.0, 0])
    assert set(model.predict(X)) == {1}
    spread = model.sample(500, 0)[0].std(axis=0)
    model.covariances_ *= 100
    assert error(model.sample(500, 0)[0].std(axis=0), 10 * spread) < 1e-9


def test_a_mixture_that_was_handed_out_is_apart_from_the_model():
    model = fitted()
    mixture, before = model.mixture_, parts(model)
    model.means_ += 1
    assert error(mixture.log_prob(X), reference.e_step(X, *before)[1]) < 1e-9


@pytest.mark.parametrize("how", CLONES)
@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
def test_a_copied_mixture_is_the_same_in_every_use(kind, how):
    torch = pytest.importorskip("torch")
    from gmm_accel.torch import GaussianMixtureLayer

    start = start_for(X, 3, kind)
    copied, wanted = CLONES[how](ga.Mixture(*start, kind)), reference.e_step(X, *start, kind)[1]
    layer = CLONES[how](GaussianMixtureLayer.from_mixture(copied))
    assert error(layer(torch.tensor(X)), wanted) < 1e-9
    assert error(layer.distribution().log_prob(torch.tensor(X)), wanted) < 1e-9
    stepped = reference.fit(X, *start, kind, max_iter=1)
    assert error(ga.em_step(X, copied)[0].covariances, stepped.covariances) < 1e-9


def test_a_summary_gives_no_likelihood_that_an_edit_outdated():
    model = ga.GaussianMixture(2, random_state=0).fit(X)
    assert f"Log-likelihood {len(X) * model.score(X):.2f}" in model.summary()
    model.means_ += 1
    for same in (model, CLONES["pickle"](model)):
        assert "Log-likelihood" not in same.summary()


def test_a_summary_gives_the_likelihood_of_the_iterate_that_validation_kept():
    model = ga.GaussianMixture(5, n_init=1, random_state=0).fit(X[:90], validation=X[90:])
    assert f"Log-likelihood {90 * model.score(X[:90]):.2f}" in model.summary()


def test_a_thread_that_scores_during_a_refresh_does_not_undo_an_edit(monkeypatch):
    model = fitted()
    model.covariances_ = wanted = 2 * model.covariances_
    other = threading.Thread(target=model.score, args=[X])

    def assign_and_let_the_other_run(self, name, value):
        object.__setattr__(self, name, value)
        if not other.ident:
            other.start()
            other.join(0.2)
        assert name != "covariances_"

    monkeypatch.setattr(ga.GaussianMixture, "__setattr__", assign_and_let_the_other_run)
    model.score(X)
    other.join()
    assert model.covariances_ is wanted


def large_model(xp=np.asarray):
    rows = np.random.default_rng(0).normal(size=(600, 48))
    model = ga.GaussianMixture(2, max_iter=2, random_state=0).fit(xp(rows))
    return model, xp(rows[:3])


@pytest.mark.parametrize("how", ["fitted", "pickle", "read"])
def test_scoring_does_not_compare_large_attributes_that_no_one_holds(how, monkeypatch):
    model, rows = large_model()
    model = CLONES["pickle"](model) if how == "pickle" else model
    if how == "read":
        assert model.covariances_.shape == (2, 48, 48)
    model.predict(rows)
    compared, differs = [], attributes._differs
    monkeypatch.setattr(attributes, "_differs", lambda a, b: compared.append(a) or differs(a, b))
    model.predict(rows)
    assert [array.shape for array in compared] == [(2,), (2, 48)]


@pytest.mark.parametrize("holder", ["attribute", "view", "shallow copy"])
def test_a_large_attribute_is_followed_for_as_long_as_someone_holds_it(xp, holder):
    model, rows = large_model(xp)
    weights, means, covariances = parts(large_model(xp)[0])
    owner = copy(model) if holder == "shallow copy" else model
    held = owner.covariances_[0, ...] if holder == "view" else owner.covariances_
    for _ in range(2):
        model.score_samples(rows)
        held *= 4
        covariances[0 if holder == "view" else ...] *= 4
        wanted = reference.e_step(host(rows), weights, means, covariances)[1]
        assert error(model.score_samples(rows), wanted) < 1e-9


def test_an_edit_of_a_large_attribute_that_leaves_no_reference_is_followed():
    model, rows = large_model()
    for _ in range(2):
        before = model.score_samples(rows)
        model.covariances_[0] *= 4
        model.covariances_[1] *= 4
        assert error(model.score_samples(rows), before) > 0.01
    model.covariances_[0] *= -1
    for _ in range(2):
        with pytest.raises(ValueError, match="positive"):
            model.score_samples(rows)


class Shadowing(ga.GaussianMixture):
    covariances_ = None


class WithOwnState(ga.GaussianMixture):
    def __getstate__(self):
        return dict(vars(self))


@pytest.mark.parametrize("estimator", [Shadowing, WithOwnState])
def test_a_subclass_that_hands_out_large_attributes_its_own_way_follows_edits(estimator):
    rows = np.random.default_rng(0).normal(size=(600, 48))
    model = estimator(2, max_iter=2, random_state=0).fit(rows)
    before = model.score(rows)
    held = copy(model).covariances_ if estimator is WithOwnState else model.covariances_
    held *= 4
    assert model.score(rows) < before - 1


def test_the_first_partial_fit_calls_a_subclasss_fit():
    class Noting(ga.GaussianMixture):
        def fit(self, X, y=None, sample_weight=None):
            self.noted_ = len(X)
            return super().fit(X, y, sample_weight)

    assert Noting(2).partial_fit(X).noted_ == len(X)


def test_a_function_that_reads_an_attribute_compiles_as_one_graph():
    torch = pytest.importorskip("torch")
    model = fitted("full", rows := torch.tensor(X))
    compiled = torch.compile(lambda x: x @ model.means_.T, fullgraph=True, backend="eager")
    assert torch.equal(compiled(rows), rows @ model.means_.T)
