"""Data, starts and comparisons that the tests share."""

import os
from dataclasses import dataclass
from importlib import import_module

import numpy as np

from gmm_accel import GaussianMixture, reference

KINDS = ["full", "tied", "diag", "spherical", "tied_diag", "tied_spherical"]
SKLEARN_KINDS = KINDS[:4]
STANDS_IN = os.environ.get("GMM_ACCEL_STAND_IN") == "mps"
TOLERANCE = {"float32": 1e-4, "float64": 1e-9}


@dataclass(frozen=True)
class Backend:
    library: str
    device: str
    engine: str = "auto"

    def __call__(self, values):
        values, module = np.array(values), import_module(self.library)
        if self.library == "array_api_strict":
            return module.asarray(values, device=module.Device(self.device))
        if self.library == "torch":
            is_too_wide = self.device == "mps" and values.dtype == float
            values = values.astype("float32") if is_too_wide else values
            return module.asarray(values, device=self.device)
        values.flags.writeable = False  # any write to the input then fails the test
        return module.asarray(values)

    def owns(self, array):
        probe = self(np.zeros(1))
        return type(array) is type(probe) and array.device == probe.device


def host(array):
    """Any backend's array as a NumPy one, without the package's own conversions."""
    library = type(array).__module__.partition(".")[0]
    if hasattr(array, "detach"):
        return array.detach().cpu().numpy()
    if library == "array_api_strict":
        return np.from_dlpack(array.to_device(import_module(library).Device("CPU_DEVICE")))
    return array.get() if library == "cupy" else np.asarray(array)


def error(actual, wanted):
    """max |a − b| / max |b|. On the stand-in for MPS, what float32 may lose counts as none."""
    actual, wanted = host(actual), host(wanted)
    assert actual.shape == wanted.shape
    found = np.max(np.abs(actual - wanted)) / np.max(np.abs(wanted))
    return 0.0 if STANDS_IN and found < 1e-3 else found


def blobs(n=600, d=3, k=3, gap=3.0, seed=0):
    """Correlated groups whose centres are about `gap` from the origin, and their labels."""
    rng = np.random.default_rng(seed)
    labels = np.arange(n) % k
    centres = rng.normal(size=(k, d)) * gap / np.sqrt(d)
    mixing = np.eye(d) + 0.3 * rng.normal(size=(d, d)) / np.sqrt(d)
    return centres[labels] + rng.normal(size=(n, d)) @ mixing, labels


def start_for(X, k, kind="full", seed=0):
    """Weights, means and covariances from random, uneven responsibilities."""
    responsibilities = np.random.default_rng(seed).dirichlet(np.full(k, 0.5), len(X))
    responsibilities[np.arange(len(X)), np.arange(len(X)) % k] += 1
    return reference.m_step(
        X, responsibilities / responsibilities.sum(1, keepdims=True), kind, reg_covar=0.1
    )


def init_settings(start, kind="full"):
    weights, means, covariances = start
    precisions = np.linalg.inv(covariances) if kind in ("full", "tied") else 1 / covariances
    return {"weights_init": weights, "means_init": means, "precisions_init": precisions}


def plain_em(start, kind="full", passes=3, **settings):
    """An estimator that makes exactly `passes` iterations of textbook EM from a start."""
    settings = {"tol": 0, "reg_covar": 0.0, "accelerate": False, "max_iter": passes, **settings}
    return GaussianMixture(
        len(start[0]), covariance_type=kind, **init_settings(start, kind), **settings
    )


def assert_same_fit(model, wanted, tolerance):
    """Compare with another estimator, or with the reference's (weights, means, covariances)."""
    names = ("weights_", "means_", "covariances_")
    parts = wanted[:3] if isinstance(wanted, tuple) else [getattr(wanted, name) for name in names]
    for name, part in zip(names, parts, strict=True):
        assert error(getattr(model, name), part) <= tolerance, name
