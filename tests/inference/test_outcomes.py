"""The classification table, and the class weights that undo its bias."""

import numpy as np
import pytest
from scipy import stats

import gmm_accel as ga
from tests.helpers import error, host

PAIR = ga.Mixture([0.5, 0.5], [[0.0], [2.0]], [1.0, 1.0], "spherical")


def test_the_table_holds_the_chances_of_each_assignment(xp):
    wrong = stats.norm.cdf(-1)
    table = ga.classification_table(PAIR, xp(PAIR.sample(50_000, 0)[0]))
    assert xp.owns(table)
    assert np.allclose(host(table), [[1 - wrong, wrong], [wrong, 1 - wrong]], atol=0.005)


def test_class_weights_recover_a_gap_that_assigned_labels_shrink():
    plain, corrected = [], []
    for seed in range(20):
        X, classes = PAIR.sample(3000, seed)
        outcome = np.random.default_rng(100 + seed).normal(classes)
        model = ga.GaussianMixture(2, covariance_type="tied", random_state=0).fit(X)
        for gaps, weights in (
            (plain, np.eye(2)[model.predict(X)]),
            (corrected, ga.class_weights(model, X)),
        ):
            gaps.append(np.diff(weights.T @ outcome / weights.sum(axis=0))[0])
    assert np.mean(plain) < 0.72
    assert abs(np.mean(corrected) - 1) < 3 * stats.sem(corrected) < 0.06


def test_counts_act_as_repeated_rows_and_a_background_is_a_class():
    X, counts = np.r_[PAIR.sample(300, 0)[0], [[-9.0], [12.0]]], 1 + np.arange(302) % 3
    model = ga.GaussianMixture(1, background=True).fit(X)
    repeated = ga.class_weights(model, X.repeat(counts, axis=0))
    found = ga.class_weights(model, X, sample_weight=counts)
    assert found.shape == (302, 2)
    assert error(found, np.add.reduceat(repeated, np.cumsum(counts) - counts)) < 1e-12


def test_a_table_that_cannot_be_inverted_is_refused():
    X = PAIR.sample(300, 0)[0]
    hidden = ga.Mixture([0.9, 0.1], [[0.0], [0.1]], [1.0, 1.0], "spherical")
    with pytest.raises(ValueError, match="cannot be inverted, since no row is assigned to comp"):
        ga.class_weights(hidden, X)
    twins = ga.Mixture([0.5, 0.5], [[1.0], [1.00001]], [1.0, 1.0], "spherical")
    with pytest.raises(ValueError, match="hardly tell some classes apart"):
        ga.class_weights(twins, X)
