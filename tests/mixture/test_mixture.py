"""`Mixture`: scores, samples, moments, marginals and conditionals."""

import numpy as np
import pytest

import gmm_accel as ga
from gmm_accel import reference
from tests.helpers import KINDS, blobs, error, host, start_for

X, LABELS = blobs(d=4, gap=5)


def parameters(kind):
    responsibilities = np.eye(3)[LABELS] * [0.2, 1, 0.5]
    return reference.m_step(X, responsibilities, kind)


def batch_of(kind, xp):
    starts = [parameters(kind), start_for(X, 3, kind)]
    return starts, ga.Mixture(*(xp(np.array(part)) for part in zip(*starts, strict=True)), kind)


@pytest.mark.parametrize("kind", KINDS)
def test_a_batch_scores_shared_or_separate_rows(xp, kind):
    starts, batch = batch_of(kind, xp)
    stack = np.stack([X, X + 1])
    for b, start in enumerate(starts):
        responsibilities, log_density = reference.e_step(X, *start, kind)
        assert error(host(batch.log_prob(xp(X)))[b], log_density) < 1e-9
        assert error(batch[b].responsibilities(xp(X)), responsibilities) < 1e-9
        assert (
            error(host(batch.log_prob(xp(stack)))[b], reference.e_step(stack[b], *start, kind)[1])
            < 1e-9
        )
    assert len(batch) == len(list(batch)) == 2


@pytest.mark.parametrize("kind", KINDS)
def test_samples_have_the_parameters_and_come_in_mixed_order(xp, kind):
    starts, batch = batch_of(kind, xp)
    rows, labels = batch.sample(40_000, random_state=0)
    assert xp.owns(rows)
    assert xp.owns(labels)
    for b, start in enumerate(starts):
        drawn, chosen = host(rows)[b], host(labels)[b]
        for found, wanted in zip(
            reference.m_step(drawn, np.eye(3)[chosen], kind), start, strict=True
        ):
            assert error(found, wanted) < 0.08
        assert len(set(chosen[:60])) == 3
        assert error(host(batch.covariance())[b], np.cov(drawn.T)) < 0.03
        assert host(batch[b].mean()) == pytest.approx(drawn.mean(axis=0), abs=0.05)
    assert np.array_equal(host(batch.sample(40_000, random_state=0)[0]), host(rows))


@pytest.mark.parametrize("kind", KINDS)
def test_joint_density_is_marginal_times_conditional(xp, kind):
    start, rows = parameters(kind), X[:20]
    mixture = ga.Mixture(*map(xp, start), kind)
    given, rest = rows[:, [3, 0]], rows[:, [1, 2]]
    marginal = mixture.marginal([3, 0]).log_prob(xp(given))
    conditional = mixture.condition([3, 0], xp(given)).log_prob(xp(rest[:, None, :]))
    assert (
        error(host(marginal) + host(conditional)[:, 0], reference.e_step(rows, *start, kind)[1])
        < 1e-9
    )
    matrices = reference._as_matrices(start[2], kind, 3, 4)[:, [3, 0]][:, :, [3, 0]]
    assert (
        error(marginal, reference.e_step(given, start[0], start[1][:, [3, 0]], matrices)[1]) < 1e-9
    )


def test_conditioning_one_normal_is_linear_regression():
    mixture = ga.Mixture([1], [X.mean(axis=0)], [np.cov(X.T, bias=True)])
    design = np.column_stack([np.ones(len(X)), X[:, :3]])
    fitted = design @ np.linalg.lstsq(design, X[:, 3])[0]
    conditional = mixture.condition([0, 1, 2], X[:, :3])
    assert error(conditional.mean()[:, 0], fitted) < 1e-9
    assert error(conditional.covariance()[7, 0, 0], np.var(X[:, 3] - fitted)) < 1e-9
    assert error(mixture.condition([0, 1, 2], X[7, :3]).mean(), fitted[7:8]) < 1e-9


def test_a_batch_conditions_each_member_on_its_own_values(xp):
    _, batch = batch_of("full", xp)
    together = batch.condition([1], xp(X[:2, [1]]))
    assert error(together[1].mean(), batch[1].condition([1], xp(X[1, [1]])).mean()) < 1e-12


def test_to_moves_a_mixture_and_scores_follow_the_rows(xp):
    mixture = ga.Mixture(*map(xp, parameters("full")))
    assert isinstance(mixture.to("numpy").covariances, np.ndarray)
    assert error(mixture.log_prob(X), mixture.to("numpy").log_prob(xp(X))) < 1e-12


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0.5, 0.6], np.zeros((2, 1)), np.ones((2, 1, 1))), "sum to 1"),
        (([1], np.zeros(2), np.eye(2)), r"means must have shape"),
        (([1], np.zeros((1, 2)), np.eye(2)), r"'full' covariances must have shape \(1, 2, 2\)"),
        (([1], [[np.nan]], [[[1]]]), "means must be finite"),
        (([0.5, 0.5], np.zeros((2, 2)), [np.eye(2), [[1, 2], [2, 1]]]), "definite.*component 1"),
        (([1], np.zeros((1, 2)), [[[1, 0.5], [0, 1]]]), "symmetric"),
        (([1], np.zeros((1, 2)), [0], "spherical"), "positive"),
    ],
)
def test_invalid_parameters_are_named(xp, arguments, message):
    with pytest.raises(ValueError, match=message):
        ga.Mixture(*(xp(np.array(part, float)) for part in arguments[:3]), *arguments[3:])


@pytest.mark.parametrize("columns", [[4], [0, 0], [], [0.5], [0, 1, 2, 3]])
def test_bad_columns_are_refused(columns):
    with pytest.raises(ValueError, match="columns"):
        ga.Mixture(*parameters("full")).condition(columns, np.zeros((1, len(columns))))
