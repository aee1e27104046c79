"""The classic interface, against the original program's results and the textbook formulas."""

import tracemalloc

import numpy as np
import pytest
from scipy.stats import multivariate_normal
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from gmm_accel import DegenerateFitWarning, GaussianMixtureModel, reference
from tests.helpers import TOLERANCE, blobs, error, host, start_for

KEYS = ("mean_vectors", "cov_matrices", "mixing_coeffs")


def fitted(X, k=3, max_iter=100, **settings):
    model = GaussianMixtureModel(k, max_iter, **settings)
    model.fit(X)
    return model


@pytest.mark.parametrize("case", range(3))
def test_reproduces_the_original_program(xp, case, expected, table):
    wanted = expected["classic"][case]
    X = xp(table(wanted["data"]))
    model = fitted(X, wanted["n_clusters"], wanted["max_iter"])
    assert error(np.array(model.likelihoods), np.array(wanted["likelihoods"])) < 1e-9
    for key in KEYS:
        assert xp.owns(model.final_parameters[key])
        assert error(model.final_parameters[key], np.array(wanted[key])) < 1e-6
        assert len(model.parameters_history[key]) == wanted["history_length"]
    assert np.bincount(host(model.predict(X)[0])).tolist() == wanted["cluster_sizes"]


@pytest.mark.filterwarnings("ignore::gmm_accel.DegenerateFitWarning")
@pytest.mark.parametrize("name", ["iris", "wine"])
def test_fits_tables_on_which_a_covariance_turns_singular(name, table):
    model = fitted(table(name))
    assert np.isfinite(model.likelihoods).all()
    assert np.linalg.eigvalsh(model.final_parameters["cov_matrices"]).min() > 0
    np.testing.assert_allclose(model.predict(table(name))[1].sum(axis=0), 1)


def test_start_is_one_uniform_draw_and_the_data_covariance(xp):
    X, _ = blobs()
    model = GaussianMixtureModel(4, 10)
    model.seed = 7
    means, covariances, weights = model.initialize(xp(X))
    assert error(means, np.random.default_rng(7).uniform(X.min(0), X.max(0), (4, 3))) < 1e-12
    assert isinstance(covariances, list)
    assert [error(each, np.cov(X.T)) < 1e-12 for each in covariances] == [True] * 4
    assert host(weights).tolist() == [0.25] * 4


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_steps_follow_the_textbook_and_the_input(xp, dtype):
    X = blobs()[0].astype(dtype).astype(float)
    weights, means, covariances = start_for(X, 3)
    joint = np.array([multivariate_normal(means[k], covariances[k]).pdf(X) for k in range(3)])
    joint *= weights[:, None]
    exact, total = joint / joint.sum(0), np.log(joint.sum(0)).sum()
    model, rows = GaussianMixtureModel(3, 10), xp(X.astype(dtype))
    given = xp(means), [xp(each) for each in covariances], xp(weights)

    responsibilities, evidence = model.calculate_responsibilities(rows, *given)
    new_means, new_covariances, new_weights = model.m_step(rows, responsibilities)
    around = model.calculate_covariances_vectorised(rows, responsibilities, given[0])

    offsets, update = X - means[:, None], reference.m_step(X, exact.T, "full", reg_covar=0)
    scatter = np.einsum("kn,kni,knj->kij", exact / exact.sum(1)[:, None], offsets, offsets)
    results = responsibilities, evidence, new_weights, new_means, new_covariances, around
    for result, wanted in zip(results, (exact, joint.sum(0)[None], *update, scatter), strict=True):
        assert xp.owns(result)
        assert host(result).dtype == dtype
        assert error(result, wanted) < TOLERANCE[dtype]
    assert model.calculate_log_likelihood(evidence) == pytest.approx(total, TOLERANCE[dtype])
    assert model.e_step(rows, *given)[1] == pytest.approx(total, TOLERANCE[dtype])


def test_fit_equals_the_steps_taken_by_hand(xp, capsys):
    X = xp(blobs(gap=5)[0])
    model, likelihoods = fitted(X, 2, 1000), [-np.inf]
    parameters = model.initialize(X)
    while True:
        responsibilities, total = model.e_step(X, *parameters)
        likelihoods.append(total)
        if abs(total - likelihoods[-2]) < 1e-5:
            break
        parameters = model.m_step(X, responsibilities)
    assert model.likelihoods == pytest.approx(likelihoods[1:], rel=1e-10)
    assert error(model.final_parameters["cov_matrices"], parameters[1]) < 1e-9
    assert capsys.readouterr().out == f"Converged at iteration {len(likelihoods) - 2}.\n"


def test_a_second_fit_starts_a_new_history():
    X, _ = blobs()
    model = fitted(X, max_iter=4)
    first = list(model.likelihoods)
    model.fit(X)
    assert model.likelihoods == first
    assert [len(model.parameters_history[key]) for key in KEYS] == [5] * 3


def test_far_rows_get_responsibilities_and_a_likelihood(xp):
    model, far = fitted(xp(blobs()[0]), max_iter=5), xp([[1e6, -1e6, 1e6]])
    assert host(model.predict(far)[1]).sum() == pytest.approx(1)
    assert np.isfinite(model.e_step(far, *model.final_parameters.values())[1])


def test_a_constant_column_and_repeated_rows_still_fit():
    X = np.column_stack([np.repeat([0.0, 1.0, 5.0], 20), np.ones(60)])
    with pytest.warns(DegenerateFitWarning):
        model = fitted(X)
    assert len(set(model.predict(X)[0])) > 1


def test_says_when_it_does_not_converge(capsys):
    with pytest.warns(ConvergenceWarning, match="did not converge in 2"):
        fitted(blobs()[0], max_iter=2)
    assert capsys.readouterr().out == ""


def test_covariances_need_no_array_of_every_outer_product():
    X, responsibilities = blobs(n=20_000, d=24)[0], np.full((4, 20_000), 0.25)
    tracemalloc.start()
    GaussianMixtureModel(4, 1).calculate_covariances_vectorised(X, responsibilities, X[:4])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * X.nbytes


def test_bad_input_is_named():
    X, _ = blobs()
    with pytest.raises(NotFittedError):
        GaussianMixtureModel(3, 5).predict(X)
    with pytest.raises(ValueError, match="n_clusters must be"):
        fitted(X, 0)
    with pytest.raises(ValueError, match="at least 3 rows"):
        fitted(X[:2])
    with pytest.raises(ValueError, match="1 features, but GaussianMixtureModel is expecting 3"):
        fitted(X, max_iter=1).predict(X[:, :1])
    with pytest.raises(ValueError, match=r"shape \(components, 600\)"):
        GaussianMixtureModel(3, 5).m_step(X, np.full((600, 3), 1 / 3))


def test_the_single_steps_have_gradients():
    torch = pytest.importorskip("torch")
    rng, model = np.random.default_rng(0), GaussianMixtureModel(2, 1)
    rows, logits, means = (
        torch.tensor(rng.normal(size=shape), requires_grad=True)
        for shape in ((12, 2), (2, 12), (2, 2))
    )

    def steps(rows, logits, means):
        moments = model.m_step(rows, logits.softmax(0))
        around = model.calculate_covariances_vectorised(rows, logits.softmax(0), means)
        shares, evidence = model.calculate_responsibilities(rows, means, *moments[1:])
        return *moments, around, shares, evidence, model.e_step(rows, *moments)[0]

    assert all(part.requires_grad for part in steps(rows, logits, means))
    assert torch.autograd.gradcheck(steps, (rows, logits, means))
