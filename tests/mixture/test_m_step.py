"""`m_step`, and scores of rows with errors: their values, gradients and compiled graphs."""

import numpy as np
import pytest
from scipy import stats

import gmm_accel as ga
from gmm_accel import reference
from tests.helpers import KINDS, blobs, error, host, start_for

X, LABELS = blobs(n=12, k=2)
RNG = np.random.default_rng(0)
SHARES = RNG.dirichlet([1, 1], 12)
ROOTS = RNG.normal(size=(12, 3, 3))
ERRORS = {
    "a number": np.array(0.3),
    "for each column": RNG.random(3),
    "for each row": RNG.random((12, 1)),
    "for each value": RNG.random((12, 3)),
    "one matrix": (ROOTS @ ROOTS.mT)[:1],
    "matrices": ROOTS @ ROOTS.mT,
}


@pytest.mark.parametrize("kind", KINDS)
def test_the_m_step_is_the_textbooks(xp, kind):
    found = ga.m_step(xp(X + 1e4), xp(SHARES), covariance_type=kind, reg_covar=0.1)
    wanted = reference.m_step(X + 1e4, SHARES, kind, reg_covar=0.1)
    assert xp.owns(found.means)
    assert max(map(error, (found.weights, found.means, found.covariances), wanted)) < 1e-9


def test_many_rows_a_batch_and_a_constrained_type():
    rows, labels = blobs(n=120_000, d=4)
    shares = np.stack([np.eye(3)[labels], np.eye(3)[(labels + 1) % 3]])
    batch = ga.m_step(rows.astype("float32"), shares)
    assert error(batch[1].covariances, reference.m_step(rows, shares[1], reg_covar=0)[2]) < 1e-5
    volumes = np.linalg.det(ga.m_step(X, SHARES, covariance_type="EVV").covariances)
    assert volumes[0] == pytest.approx(volumes[1])


@pytest.mark.parametrize(
    ("shares", "message"),
    [
        (SHARES - 0.5, "must not be negative"),
        (SHARES * [1, 0], "leave component 1 empty"),
        (SHARES * np.nan, "must be finite"),
        (SHARES[1:], "must have shape"),
        (LABELS, r"eye\(K\)\[labels\]"),
        (np.eye(2)[[0] * 11 + [1]], "component 1 is singular"),
    ],
)
def test_bad_responsibilities_are_named(shares, message):
    with pytest.raises(ValueError, match=message):
        ga.m_step(X, shares)


def mixture_of(kind, put=np.asarray):
    if kind != "low_rank":
        return ga.Mixture(*map(put, start_for(X, 2, kind)), kind)
    return ga.Mixture(*map(put, start_for(X, 2, "diag")), kind, loadings=put(ROOTS[:2, :, :1]))


def textbook(kind, errors):
    own = mixture_of(kind).affine(np.eye(3))
    covariances = np.broadcast_to(own.covariances, (2, 3, 3))
    errors = errors if errors.ndim == 3 else np.broadcast_to(errors, X.shape)[..., None] * np.eye(3)
    return np.array([
        [w * stats.multivariate_normal(mean, covariance + error).pdf(row)
         for w, mean, covariance in zip(own.weights, own.means, covariances, strict=True)]
        for row, error in zip(X, np.broadcast_to(errors, (12, 3, 3)), strict=True)
    ])  # fmt: skip


@pytest.mark.parametrize("name", ERRORS)
@pytest.mark.parametrize("kind", ["full", "tied", "spherical", "low_rank"])
def test_errors_widen_each_component(xp, kind, name):
    mixture, joint, rows = mixture_of(kind, xp), textbook(kind, ERRORS[name]), xp(X)
    for _ in range(2):
        found = mixture.log_prob(rows, error_covariance=xp(ERRORS[name]))
        assert error(found, np.log(joint.sum(axis=1))) < 1e-9
        found = mixture.responsibilities(rows, error_covariance=ERRORS[name])
        assert error(found, joint / joint.sum(axis=1, keepdims=True)) < 1e-9
        rows = xp(X).requires_grad_() if xp.library == "torch" else rows


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("shape", [(1, 4), (60, 4)])
def test_the_scores_are_the_estimators(background, shape):
    rows, errors = np.c_[blobs(n=60)[0], np.ones(60)], RNG.random(shape)
    model = ga.GaussianMixture(2, background=background, random_state=0).fit(rows)
    wanted = model.score_samples(rows, error_covariance=errors)
    assert error(model.mixture_.log_prob(rows, error_covariance=errors), wanted) < 1e-9


@pytest.mark.parametrize("shape", [(2, 1, 1, 1), (2, 1, 12, 3), (12, 1), (2, 2, 12, 1)])
def test_errors_broadcast_over_a_batch(xp, shape):
    means, errors = RNG.normal(size=(2, 2, 2, 3)), RNG.random(shape)
    batch = ga.Mixture.from_logits(xp(np.zeros((2, 2, 2))), xp(means), xp(means**2), "diag")
    rows = RNG.normal(size=(2, 2, 12, 3))
    found = host(batch.log_prob(xp(rows), error_covariance=xp(errors)))
    own = np.broadcast_to(errors, rows.shape)[1, 0]
    assert error(found[1, 0], batch[1, 0].log_prob(xp(rows[1, 0]), error_covariance=own)) < 1e-9


@pytest.mark.parametrize(
    ("errors", "message"),
    [
        (np.eye(3), "leading axis may be 1"),
        (-1.0, "negative"),
        (-ERRORS["matrices"], "negative|definite"),
    ],
)
def test_bad_errors_are_named(errors, message):
    with pytest.raises(ValueError, match=message):
        mixture_of("full").log_prob(X, error_covariance=errors)


def differentiated(torch, kind, name):
    """A function through both calls, and its arguments."""

    def function(rows, shares, errors):
        mixture = ga.m_step(rows, shares, covariance_type=kind, reg_covar=0.01)
        errors = errors @ errors.mT if errors.ndim == 3 else errors
        return mixture.log_prob(rows, error_covariance=errors)

    return function, [torch.tensor(a, requires_grad=True) for a in (X, SHARES, ERRORS[name])]


CASES = [
    ("full", "matrices"),
    ("diag", "for each row"),
    ("tied", "a number"),
    ("spherical", "one matrix"),
]


@pytest.mark.parametrize(("kind", "name"), CASES)
def test_gradients_reach_the_rows_the_responsibilities_and_the_errors(kind, name):
    torch = pytest.importorskip("torch")
    assert torch.autograd.gradcheck(*differentiated(torch, kind, name), fast_mode=True)


def test_rows_in_pieces_have_the_same_gradients(monkeypatch):
    torch = pytest.importorskip("torch")
    function, given = differentiated(torch, *CASES[0])
    whole = torch.autograd.grad(function(*given).sum(), given)
    monkeypatch.setattr("gmm_accel._engines.recorded.rows_at_once", lambda *_, **__: 5)
    assert max(map(error, torch.autograd.grad(function(*given).sum(), given), whole)) < 1e-10


@pytest.mark.parametrize(("kind", "name"), CASES)
def test_a_function_of_both_compiles_as_one_graph(kind, name):
    torch = pytest.importorskip("torch")
    torch.compiler.reset()
    function, given = differentiated(torch, kind, name)
    compiled = torch.compile(function, fullgraph=True, backend="eager")
    assert error(compiled(*given), function(*given)) < 1e-10
