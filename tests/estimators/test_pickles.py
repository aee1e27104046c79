"""Pickles of release 4e46716 still work, and new ones name only what is public."""

import io
import pickle
from pathlib import Path

import numpy as np
import pytest

import gmm_accel as ga
from tests.helpers import error

DATA = Path(__file__).parents[1] / "stored"
RELEASE = pickle.loads((DATA / "4e46716.pickle").read_bytes())
X, OLD = RELEASE["rows"], RELEASE["things"]


def scores_of(thing):
    match thing:
        case ga.Mixture():
            return thing.log_prob(X)
        case ga.Selection():
            return scores_of(thing.best)
        case ga.BatchFit():
            return scores_of(thing.mixture)
        case ga.BayesianGaussianMixture():  # it was scored by its posterior then
            return thing.to_sklearn().score_samples(X)
        case ga.GaussianMixtureModel():
            return thing.predict(X)[1]
    return thing.score_samples(X)


def reopened(thing):
    """A copy by pickle, and what the pickle named of the package."""
    named = set()

    class Reader(pickle.Unpickler):
        def find_class(self, module, name):
            named.add(f"{module}.{name}")
            return super().find_class(module, name)

    copy = Reader(io.BytesIO(pickle.dumps(thing))).load()
    return copy, {name for name in named if name.startswith("gmm_accel")}


def assert_public(names):
    assert names
    assert [name for name in names if "._" in name] == []


@pytest.mark.parametrize("name", [name for name in OLD if OLD[name][1] is not None])
def test_an_old_pickle_scores_as_it_did_and_is_written_anew_without_private_names(name):
    written, scores = OLD[name]
    old = pickle.loads(written)
    assert error(scores_of(old), scores) < 1e-12
    copy, named = reopened(old)
    assert error(scores_of(copy), scores) < 1e-12
    assert_public(named)


@pytest.mark.parametrize("name", [name for name in OLD if name.startswith("estimator")])
def test_an_old_estimator_goes_on_fitting_and_saves(name, tmp_path):
    model = pickle.loads(OLD[name][0])
    fresh = type(model)(2, covariance_type=model.covariance_type, random_state=0)
    if isinstance(model, ga.BayesianGaussianMixture):  # it keeps what was the default then
        fresh.set_params(reg_covar=1e-6, tol=1e-3, max_iter=100, init_params="kmeans")
    assert model.get_params() == fresh.get_params()
    assert "2" in model.summary()
    assert model.weighting_ is None
    model.save(tmp_path / "model")
    assert error(scores_of(ga.load(tmp_path / "model")), OLD[name][1]) < 1e-12
    if hasattr(model, "partial_fit"):
        assert model.partial_fit(X).n_samples_seen_ == 2 * len(X)
    best = fresh.fit(X).score(X)
    for warm in (True, False):
        assert model.set_params(warm_start=warm).fit(X).score(X) == pytest.approx(best, abs=1e-4)


@pytest.mark.parametrize("name", [name for name in OLD if name.startswith("mixture")])
def test_an_old_mixture_takes_a_step_of_em(name):
    old = pickle.loads(OLD[name][0])
    stepped, before = ga.em_step(X, old)
    assert before == pytest.approx(OLD[name][1].mean())
    assert stepped.log_prob(X).mean() >= before - 1e-12


def test_an_old_unfitted_estimator_fits_old_batches():
    model, source = (pickle.loads(OLD[name][0]) for name in ("unfitted", "batches"))
    assert error(scores_of(model.fit(source)), OLD["estimator full"][1]) < 1e-4
    copy, named = reopened(source)
    assert model.score(copy) == model.score(source)
    assert_public(named)


@pytest.mark.filterwarnings("ignore::gmm_accel.DegenerateFitWarning")
def test_an_old_classic_model_fits_again():
    model = pickle.loads(OLD["classic"][0])
    model.fit(X)
    assert error(scores_of(model), OLD["classic"][1]) < 1e-3  # one component is on the floor


def test_an_old_layer_and_its_state_dict_score_and_fit():
    torch = pytest.importorskip("torch")
    from gmm_accel.torch import GaussianMixtureLayer

    old = torch.load(DATA / "4e46716_layer.pt", weights_only=False)
    rows, blank = old["rows"], GaussianMixtureLayer(2, 2, dtype=old["rows"].dtype)
    blank.load_state_dict(old["state_dict"])
    copy, named = reopened(old["layer"])
    assert_public(named)
    for layer in (old["layer"], blank, copy):
        assert error(layer(rows), old["log_density"]) < 1e-6
        refitted = layer.update(rows).fit(rows, random_state=0)
        assert refitted(rows).mean().item() == pytest.approx(old["log_density"].mean().item(), 1e-3)


@pytest.mark.parametrize(
    "model",
    [
        ga.GaussianMixture(2, covariance_type="EVV"),
        ga.GaussianMixture(2, covariance_type="low_rank", rank=1),
        ga.GaussianMixture(2, background=True),
        ga.GaussianMixture(2, prior=ga.Prior()),
        ga.StudentMixture(2),
    ],
    ids=["EVV", "low rank", "background", "prior", "Student"],
)
def test_every_family_pickles_without_private_names(model):
    shown = []
    model.set_params(n_init=1, max_iter=3, random_state=0).fit(X, callback=shown.append)
    for thing in (model, model.mixture_):
        copy, named = reopened(thing)
        np.testing.assert_array_equal(scores_of(copy), scores_of(thing))
        assert_public(named)
    assert_public(reopened(shown)[1])


@pytest.mark.parametrize("batched", [False, True])
def test_a_mixture_with_the_state_of_format_version_2_opens(batched):
    ones = np.ones((1, 1, 2))
    state = {"covariance_type": "diag", "batched": batched, "background": None, "log_weights": None}
    state |= {"weights": ones[..., 0], "means": ones, "covariances": ones, "factors": ones}
    (mixture := object.__new__(ga.Mixture)).__setstate__(state)
    assert mixture.batch_shape == (1,) * batched
    assert mixture.log_prob([[1, 1]]).item() == pytest.approx(-np.log(2 * np.pi))
