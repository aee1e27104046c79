"""The recipes of docs/architecture.md for a covariance type and for a family, followed exactly."""

import math
from dataclasses import dataclass

import numpy as np
import pytest
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal

import gmm_accel as ga
from gmm_accel._arrays.place import Place, namespace
from gmm_accel._estimators import attributes
from gmm_accel._model import families
from gmm_accel._model.components import Components, differences
from gmm_accel._model.covariance import COVARIANCE_TYPES, CovarianceType
from gmm_accel._model.forms import DENSE
from gmm_accel._model.parameters import Parameters
from gmm_accel._model.statistics import Estimates, Request, Statistics
from tests import textbook
from tests.helpers import blobs, error, host, init_settings, plain_em, start_for

X = blobs(n=400, d=4, gap=4)[0]
START = start_for(X, 3)
BLOCKS = (np.arange(4) < 2)[:, None] == (np.arange(4) < 2)


class BlockDiagonal(CovarianceType):
    """The first two columns are independent of the rest."""

    def constrain(self, covariances, weights, previous=None):
        return covariances * Place.of(covariances).put(BLOCKS, "float64")

    def n_parameters(self, n_components, n_features):
        return super().n_parameters(n_components, n_features) - n_components * 2 * (n_features - 2)


@pytest.fixture
def blocks(monkeypatch):
    monkeypatch.setitem(COVARIANCE_TYPES, "blocks", BlockDiagonal("blocks", DENSE))


def test_a_new_covariance_type_makes_its_own_em_steps(where, blocks):
    wanted = start = START[0], START[1], START[2] * BLOCKS
    for _ in range(20):
        weights, means, matrices = textbook.em_step(X, *wanted)
        wanted = weights, means, matrices * BLOCKS
    model = plain_em(start, passes=20, engine=where.engine).set_params(covariance_type="blocks")
    model.fit(where(X))
    assert model.engine_ == where.engine
    assert error(model.means_, wanted[1]) < 1e-9
    assert error(model.covariances_, wanted[2]) < 1e-9


def test_a_new_covariance_type_has_the_default_fit_and_the_criteria(where, blocks):
    model = ga.GaussianMixture(3, covariance_type="blocks", engine=where.engine, random_state=0)
    model.fit(where(X))
    assert not host(model.covariances_)[:, ~BLOCKS].any()
    assert np.diff(model.lower_bounds_).min() > -1e-12
    assert model.aic(X) == pytest.approx(2 * (2 + 12 + 18) - 2 * len(X) * model.score(X))


# Tukey's contaminated normal: a fraction of each component's rows has WIDER times its covariance.
WIDER = 9.0


class ContaminatedParameters(Parameters):
    contamination: object  # (B, K)


class ContaminatedEstimates(Estimates):
    contamination: object


class ContaminatedStatistics(Statistics):
    """The moments weigh each row by its expected precision."""

    plain_counts: object
    wide_counts: object

    @property
    def row_counts(self):
        return self.plain_counts

    def estimates(self, centres):
        own, counts = super().estimates(centres), self.plain_counts + 1e-300
        covariances = own.covariances * own.form.broadcast(self.counts / counts)
        return ContaminatedEstimates.extending(
            own, covariances=covariances, contamination=self.wide_counts / counts
        )


class ContaminatedComponents(Components):
    contamination: object

    def evaluate(self, block):
        xp, offsets = namespace(block.rows), differences(block.rows, self.means)
        distances, fraction = self.distances(offsets), self.contamination[..., None]
        narrow = xp.log1p(-fraction) - distances / 2
        wide = xp.log(fraction) - (distances / WIDER + self.means.shape[-1] * math.log(WIDER)) / 2
        both = xp.logaddexp(narrow, wide)
        return self.constants[..., None] + both, (offsets, xp.exp(wide - both))

    def sums(self, block, evaluated, responsibilities, request):
        xp, (offsets, wide) = namespace(responsibilities), evaluated
        return ContaminatedStatistics.extending(
            super().sums(block, offsets, responsibilities * (1 - wide + wide / WIDER), request),
            plain_counts=xp.sum(responsibilities, axis=-1),
            wide_counts=xp.sum(responsibilities * wide, axis=-1),
        )


@dataclass(frozen=True)
class Contaminated(families.Gaussian):
    record = ContaminatedParameters
    density = "contaminated"

    def components(self, parameters, log_priors=None):
        normal = super().components(parameters, log_priors)
        return ContaminatedComponents.extending(normal, contamination=parameters.contamination)

    def request(self):
        return Request()

    def m_step(self, estimates, previous):
        own = super().m_step(estimates, previous)
        first = namespace(own.weights).full_like(own.weights, 0.1)
        fraction = getattr(
            estimates, "contamination", previous.contamination if previous else first
        )
        return ContaminatedParameters.extending(own, contamination=fraction)

    def from_free(self, free, near):
        fraction = namespace(free.means).clip(free.contamination, 1e-9, 1 - 1e-9)
        return super().from_free(free, near).replace(contamination=fraction)

    def to_arrays(self, parameters):
        return super().to_arrays(parameters) | {"contamination_": parameters.contamination}

    def extra_shapes(self, n_components, n_features):
        return {"contamination_": (n_components,)}

    def from_arrays(self, parameters, arrays):
        return ContaminatedParameters.extending(parameters, contamination=arrays["contamination_"])

    def parameter_counts(self, n_components, n_features):
        return super().parameter_counts(n_components, n_features) | {"contamination": n_components}


class ContaminatedMixture(ga.GaussianMixture):
    def _own_family(self, kind, attributes):
        return Contaminated(kind)


@pytest.fixture
def contaminated(monkeypatch):
    monkeypatch.setattr(families, "FAMILIES", [*families.FAMILIES, Contaminated])
    names = (*families.attribute_names, "contamination_")
    monkeypatch.setattr(attributes, "attribute_names", names)


def contaminated_scores(rows, weights, means, matrices, fractions):
    """(N, K, 2): of the narrow and the wide part of each component."""
    parts = [
        [multivariate_normal(mean, scale * matrix).logpdf(rows) for scale in (1, WIDER)]
        for mean, matrix in zip(means, matrices, strict=True)
    ]
    priors = weights[:, None] * np.column_stack([1 - fractions, fractions])
    return np.transpose(parts, (2, 0, 1)) + np.log(priors)


def test_a_new_family_makes_its_own_em_step(where, contaminated):
    each = softmax(contaminated_scores(X, *START, np.full(3, 0.1)), axis=(1, 2))
    counts, weighted = each.sum(axis=(0, 2)), each[..., 0] + each[..., 1] / WIDER
    means = weighted.T @ X / weighted.sum(axis=0)[:, None]
    offsets = X[:, None] - means
    matrices = np.einsum("nk,nki,nkj->kij", weighted / counts, offsets, offsets)

    settings = {"max_iter": 1, "reg_covar": 0, **init_settings(START)}
    model = ContaminatedMixture(3, engine=where.engine, **settings)
    if where.engine != "portable":  # no engine may take these components for normal ones
        with pytest.raises(ValueError, match="has no kernel"):
            model.fit(where(X))
        model.set_params(engine="auto")
    model.fit(where(X))
    assert model.engine_ == "portable"
    assert error(model.means_, means) < 1e-9
    assert error(model.covariances_, matrices) < 1e-9
    assert error(model.contamination_, each[..., 1].sum(axis=0) / counts) < 1e-9


@pytest.mark.parametrize("background", [False, True])
def test_a_new_family_has_the_default_fit_and_the_other_features(xp, contaminated, background):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(1200, 2)) * np.where(rng.random((1200, 1)) < 0.2, WIDER**0.5, 1)
    rows += 20 * (np.arange(1200) % 2)[:, None]
    model = ContaminatedMixture(2, background=background, n_init=1, random_state=0).fit(xp(rows))
    assert abs(host(model.contamination_) - 0.2).max() < 0.06
    assert np.diff(model.lower_bounds_).min() > -1e-12
    if not background:
        fitted = model.weights_, model.means_, model.covariances_, model.contamination_
        wanted = logsumexp(contaminated_scores(rows, *map(host, fitted)), axis=(1, 2))
        assert error(model.mixture_.log_prob(xp(rows)), wanted) < 1e-12


def test_a_new_family_refuses_what_it_has_no_mathematics_for(contaminated):
    model = ContaminatedMixture(2, n_init=1, missing="marginalize")
    with pytest.raises(ValueError, match="no marginals"):
        model.fit(np.where(np.eye(*X.shape), np.nan, X))
    with pytest.raises(ValueError, match="error_covariance does not work"):
        model.fit(X, error_covariance=np.ones((1, 4)))
