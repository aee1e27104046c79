"""Online EM on streams that are hard for it."""

import numpy as np
import pytest

import gmm_accel as ga
from tests.helpers import host


def groups(n, k, d=6, seed=0):
    """Well separated groups in random order, and the mixture that they came from."""
    centres = 8 * np.random.default_rng(seed).normal(size=(k, d))
    truth = ga.Mixture(np.full(k, 1 / k), centres, 1.0, "tied_spherical")
    return truth.sample(n, seed)[0], truth


def shortfall(model, truth):
    rows = truth.sample(2000, 99)[0]
    return truth.log_prob(rows).mean() - model.score(rows)


def streamed(model, rows, size, **settings):
    for start in range(0, rows.shape[0], size):
        model.partial_fit(rows[start : start + size, :], **settings)
    return model


def assigned(mixture, **settings):
    model = ga.GaussianMixture(
        mixture.n_components, covariance_type=mixture.covariance_type, **settings
    )
    model.weights_, model.means_ = mixture.weights.copy(), mixture.means.copy()
    model.covariances_ = mixture.covariances.copy()
    return model


@pytest.mark.parametrize(
    "settings", [{}, {"covariance_type": "diag"}, {"reg_covar": 1e-6}], ids=str
)
def test_a_small_first_batch_loses_no_component(settings):
    rows, truth = groups(50 * 60, 10)
    model = streamed(ga.GaussianMixture(10, n_init=1, random_state=0, **settings), rows, 50)
    assert model.weights_.min() > 0.05
    assert shortfall(model, truth) < 0.3
    assert (model.shrinkage, model.n_samples_seen_) == (0, 3000)


def test_components_without_rows_come_back(where):
    rows, truth = groups(100 * 20, 4)
    model = assigned(truth, engine=where.engine)
    model.weights_, model.n_samples_seen_ = np.array([0.5, 0.5, 0, 0]), 100
    model.means_[2:] = 1000
    assert shortfall(streamed(model, where(rows), 100), truth) < 0.15
    assert host(model.weights_).min() > 0.15


@pytest.mark.parametrize(
    "settings",
    [
        {"covariance_type": "low_rank", "rank": 1},
        {"covariance_type": "VEE"},
        {"background": True},
        {"missing": "marginalize"},
    ],
    ids=str,
)
def test_every_family_revives(settings):
    rows, truth = groups(100 * 12, 3)
    model = ga.GaussianMixture(3, n_init=1, random_state=0, **settings).partial_fit(rows[:200])
    model.means_[0], model.weights_[0] = 1000, 1e-9
    model.weights_ /= model.weights_.sum()
    assert shortfall(streamed(model, rows, 100), truth) < 0.15


def test_a_component_whose_group_has_gone_finds_the_new_one():
    rows, truth = groups(100 * 30, 3)
    model = ga.GaussianMixture(3, n_init=1, random_state=0).partial_fit(rows[:200])
    model.means_[0] = 1000
    assert shortfall(streamed(model, rows, 100, step=0.5), truth) < 0.3


def test_a_rare_group_outlives_the_batches_that_lack_it():
    common = np.random.default_rng(0).normal(size=(2000, 2))
    model = assigned(ga.Mixture([0.998, 0.002], [[0, 0], [30, 30]], [np.eye(2)] * 2))
    model.n_samples_seen_ = 100_000
    streamed(model, common, 50).partial_fit(np.vstack([common[:49], [30, 30]]))
    assert model.means_[1] == pytest.approx([30, 30])
    assert np.linalg.eigvalsh(model.covariances_[1]).min() > 0.8


@pytest.mark.parametrize("size", [1, 16, 200])
def test_an_imported_model_survives_an_update(size):
    rows, truth = groups(size, 5)
    full = ga.Mixture(truth.weights, truth.means, [np.eye(6)] * 5)
    assert shortfall(assigned(full).partial_fit(rows), truth) < 0.02


def test_a_constant_step_follows_a_drift():
    noise = np.random.default_rng(0).normal(size=(5000, 2))
    rows = noise + np.linspace(0, 10, 5000)[:, None]
    fresh, usual = (streamed(ga.GaussianMixture(), rows, 100, step=step) for step in (0.5, None))
    assert abs(fresh.means_ - 10).max() < 0.5 < 1 < abs(usual.means_ - 10).min()


def test_a_whole_step_is_a_step_of_em():
    rows, truth = groups(60, 3)
    model = assigned(truth).partial_fit(rows, step=1)
    np.testing.assert_allclose(model.covariances_, ga.em_step(rows, truth)[0].covariances)
    with pytest.raises(ValueError, match=r"step must lie in \(0, 1\]"):
        model.partial_fit(rows, step=2)


def test_the_layer_takes_a_step_and_keeps_an_imported_model():
    torch = pytest.importorskip("torch")
    from gmm_accel.torch import GaussianMixtureLayer

    rows, truth = groups(500, 3)
    x, layer = torch.tensor(rows), GaussianMixtureLayer.from_mixture(truth)
    before = layer(x).mean()
    assert layer.update(x[:8])(x).mean() > before - 0.02
    stepped = ga.em_step(x + 1, layer.mixture)[0]
    torch.testing.assert_close(layer.update(x + 1, step=1.0).means, stepped.means)
