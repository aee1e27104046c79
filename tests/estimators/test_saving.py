"""Saved models come back whole, on any backend, and bad files are refused with the reason."""

import hashlib
import json
import os
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from sklearn.exceptions import NotFittedError

from gmm_accel import BayesianGaussianMixture, GaussianMixture, Mixture, load
from gmm_accel._format import checksum
from tests.helpers import KINDS, blobs, error, host, init_settings, start_for
from tests.mixture.test_components import FAMILIES, mixture_of

X = blobs(n=120)[0]
DATA = Path(__file__).parents[1] / "stored"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def quick(estimator=GaussianMixture, **settings):
    return estimator(3, **{"n_init": 1, "max_iter": 5, "random_state": 0, **settings})


def reloaded(model, path, **where):
    model.save(path)
    return load(path, **where)


def rewrite(path, tensors=(), **changes):
    with safe_open(path, "numpy") as file:
        kept = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        metadata = file.metadata() | changes
    kept |= dict(tensors)
    save_file(kept, path, metadata | {"checksum": checksum(metadata, kept)})


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("estimator", [GaussianMixture, BayesianGaussianMixture])
def test_every_setting_and_attribute_returns(estimator, kind, path):
    model = quick(estimator, covariance_type=kind).fit(X)
    loaded = reloaded(model, path)
    assert type(loaded) is estimator
    np.testing.assert_equal(vars(loaded), vars(model))
    assert {k: type(v) for k, v in vars(loaded).items()} == {
        k: type(v) for k, v in vars(model).items()
    }
    np.testing.assert_array_equal(loaded.score_samples(X), model.score_samples(X))


def test_any_backend_loads_as_numpy_with_its_given_start(xp, path):
    start = {name: xp(part) for name, part in init_settings(start_for(X, 3)).items()}
    model = quick(**start).fit(xp(X.astype("float32")))
    loaded = reloaded(model, path)
    assert isinstance(loaded.means_, np.ndarray)
    assert loaded.means_.dtype == np.float32
    np.testing.assert_array_equal(loaded.precisions_cholesky_, host(model.precisions_cholesky_))
    np.testing.assert_array_equal(loaded.precisions_init, host(start["precisions_init"]))


def test_loads_onto_torch_and_saves_a_torch_device(path):
    torch = pytest.importorskip("torch")
    model = quick(BayesianGaussianMixture, device=torch.device("cpu"), mean_prior=[0, 0, 1]).fit(X)
    loaded = reloaded(model, path, backend="torch")
    assert all(map(torch.is_tensor, (loaded.means_, *loaded.weight_concentration_)))
    assert loaded.mean_prior == [0, 0, 1]
    assert error(loaded.predict_proba(X), model.predict_proba(X)) < 1e-12


def test_gpu_settings_do_not_bind_the_machine_that_loads(path):
    model = quick().fit(X)
    labels = model.predict(X)
    model.set_params(backend="cupy", device="cuda", engine="triton")
    np.testing.assert_array_equal(reloaded(model, path).predict(X), labels)


@pytest.mark.parametrize(
    "seed",
    [np.random.default_rng(1), np.random.Generator(np.random.Philox(1)), np.random.RandomState(1)],
    ids=["PCG64", "Philox", "RandomState"],
)
def test_a_generator_goes_on_where_it_stopped(seed, path):
    model = quick(random_state=seed).fit(X)
    np.testing.assert_array_equal(reloaded(model, path).sample(5)[0], model.sample(5)[0])


def test_partial_fit_resumes_exactly(path):
    rows = np.column_stack([X, np.ones(len(X))])
    model = quick().fit(rows[:80])
    loaded = reloaded(model, path)
    np.testing.assert_equal(vars(loaded.partial_fit(rows[80:])), vars(model.partial_fit(rows[80:])))


def test_assigned_parameters_column_names_and_infinity_return(path):
    model = GaussianMixture(2, covariance_type="tied_spherical")
    model.weights_, model.precisions_cholesky_ = [0.25, 0.75], 2.0
    model.means_, model.lower_bound_ = np.arange(6.0).reshape(3, 2).T, -np.inf
    scores = model.score_samples(X)
    model.feature_names_in_ = np.array(["=1+1", "größe", "$x_1"], dtype=object)
    loaded = reloaded(model, path)
    assert loaded.lower_bound_ == -np.inf
    assert vars(loaded).pop("feature_names_in_").tolist() == ["=1+1", "größe", "$x_1"]
    np.testing.assert_array_equal(loaded.score_samples(X), scores)


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_files_of_every_format_version_load(version):
    stored = json.loads((DATA / f"version_{version}.json").read_text())
    for name, scores in stored["log_densities"].items():
        model = load(DATA / name)
        assert vars(model).pop("feature_names_in_").tolist() == ["x", "y"]
        if isinstance(model, BayesianGaussianMixture):  # it was scored by its posterior then
            model = model.to_sklearn()
        np.testing.assert_allclose(model.score_samples(stored["rows"]), scores, rtol=1e-9)


def flipped(name, stride):
    """The file's bytes, each time with another bit changed."""
    whole = (DATA / name).read_bytes()
    for place in range(0, len(whole), stride):
        yield whole[:place] + bytes([whole[place] ^ 1 << place % 8]) + whole[place + 1 :]


def test_no_flipped_bit_loads(path):
    for spoiled in flipped("version_2_student.safetensors", 3):
        path.write_bytes(spoiled)
        with pytest.raises(ValueError, match=path.name):
            load(path)


@pytest.mark.filterwarnings("ignore")
def test_a_flipped_bit_in_a_file_without_a_checksum_raises_nothing_but_value_errors(path):
    refused = []
    for spoiled in flipped("version_1_bayesian.safetensors", 5):
        path.write_bytes(spoiled)
        try:
            load(path)
        except ValueError as refusal:
            refused.append(path.name in str(refusal))
    assert len(refused) > 300
    assert all(refused)


def test_the_checksum_is_the_documented_one(path):
    quick().fit(X).save(path)
    with safe_open(path, "numpy") as file:
        metadata = file.metadata()
    stated, tensors = metadata.pop("checksum"), load_file(path)
    outsides = {name: [str(array.dtype), list(array.shape)] for name, array in tensors.items()}
    text = json.dumps([metadata, outsides], sort_keys=True).encode()
    contents = b"".join(tensors[name].tobytes() for name in sorted(tensors))
    assert hashlib.sha256(text + contents).hexdigest() == stated


def test_a_failed_save_leaves_the_earlier_file(path, monkeypatch):
    quick().fit(X).save(path)
    before = path.read_bytes()

    def full_disk(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        quick(covariance_type="diag").fit(X).save(path)
    with pytest.raises(NotFittedError):
        quick().save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "truncated"),
        (lambda path: path.write_bytes(b""), "truncated"),
        (lambda path: path.write_text("a,b\n1,2\n3,4\n"), "not a saved gmm_accel model"),
        (lambda path: save_file({"w": X}, path), "safetensors file, but not"),
        (lambda path: rewrite(path, version="5"), "format version 5.*later release"),
        (lambda path: rewrite(path, **{"class": "Pipeline"}), "damaged.*Pipeline"),
        (lambda path: rewrite(path, settings="{"), "damaged"),
        (lambda path: rewrite(path, fitted='{"predict": 1}'), "damaged.*predict"),
        (lambda path: rewrite(path, columns='["a"]'), "damaged.*columns"),
        (lambda path: rewrite(path, {"weights_": np.ones(2) / 2}), "damaged.*weights_"),
        (lambda path: rewrite(path, {"means_": np.full((3, 3), np.nan)}), "damaged.*finite"),
    ],
)
def test_a_bad_file_is_refused_with_the_reason(spoil, message, path):
    quick().fit(X).save(path)
    spoil(path)
    with pytest.raises(ValueError, match=message):
        load(path)


def mixtures():
    rows = blobs(n=240, gap=5)[0]
    yield from map(mixture_of, ["tied_spherical", *FAMILIES])
    yield mixture_of("diag").adapt(rows, lengths=[100, 140])[:, None].to("float32")
    yield GaussianMixture(2).fit(np.c_[rows[:, :2], rows[:, :2].sum(axis=1)]).mixture_
    yield Mixture.from_logits([0, -np.inf], rows[:2], scale_tril=[np.eye(3)] * 2)


def test_a_mixture_is_saved_whole(xp, tmp_path):
    rows = blobs(n=20)[0]
    for mixture in mixtures():
        mixture.to(xp(mixture.means)).save(tmp_path / "mixture")
        loaded = load(tmp_path / "mixture")
        assert repr(loaded) == repr(mixture)
        np.testing.assert_array_equal(loaded.log_prob(rows), mixture.log_prob(rows))


def test_a_mixture_that_could_not_be_loaded_is_not_saved(tmp_path):
    mixture_of("diag").save(path := tmp_path / "mixture")
    with pytest.raises(ValueError, match="must be positive"):
        Mixture.from_logits([0.0], [[0.0]], [-1.0], "spherical").save(path)
    assert load(path).n_components == 4
    path.write_bytes(path.read_bytes()[:-1] + b"!")
    with pytest.raises(ValueError, match=r"damaged.*checksum"):
        load(path)
