"""Everything that is timed, behind one interface. All run plain EM from the same start."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

import gmm_accel as ga
from gmm_accel import reference
from gmm_accel._arrays.backends import choose_place

from .workloads import Start

RIDGE = 1e-6

# --compare runs these cases on other revisions too, and the early ones know only the old name.
_NATIVE = "native" if find_spec("gmm_accel._engines.native") else "numba"

Predict = Callable[[], Any]
Fit = Callable[[], Predict | None]  # fits, and returns any function that labels the same rows


@dataclass(frozen=True)
class Contender:
    name: str
    prepare: Callable[["Contender", Any, Start, str, int], Fit]
    needs: tuple[str, ...] = ()
    backend: str = "numpy"
    device: str = "cpu"
    engine: str | None = None  # only gmm_accel has one

    def absence(self) -> str | None:
        """Why it cannot run here, or None."""
        if missing := [module for module in self.needs if not find_spec(module)]:
            return f"{' and '.join(missing)} not installed"
        devices = ga.available_backends().get(self.backend, []) if self.device != "cpu" else ["cpu"]
        return None if any(name.startswith(self.device) for name in devices) else "no GPU"

    def put(self, array: np.ndarray) -> Any:
        return choose_place(self.backend, self.device).put(array)

    def wait(self) -> None:
        if self.device == "cuda":
            cuda = import_module(self.backend).cuda
            (cuda if self.backend == "torch" else cuda.Device()).synchronize()


def plain_em(start: Start, kind: str, passes: int) -> dict[str, Any]:
    settings = {"covariance_type": kind, "tol": 0, "reg_covar": RIDGE, "max_iter": passes}
    return {"n_components": len(start.weights), **settings, **start.settings(kind)}


def _labeller(model: Any, X: Any) -> Predict:
    return lambda: model.predict(X)


def _ours(self: Contender, X: Any, start: Start, kind: str, passes: int) -> Fit:
    settings = plain_em(start, kind, passes) | {"accelerate": False, "engine": self.engine}
    return lambda: _labeller(ga.GaussianMixture(**settings).fit(X), X)


def _reference(self: Contender, X: Any, start: Start, kind: str, passes: int) -> Fit:
    def fit() -> Predict:
        fitted = reference.fit(X, *start, kind, reg_covar=RIDGE, max_iter=passes)
        return lambda: reference.e_step(X, *fitted[:3], kind)[0].argmax(axis=1)

    return fit


def _scikit_learn(self: Contender, X: Any, start: Start, kind: str, passes: int) -> Fit:
    import sklearn.mixture

    sklearn.set_config(array_api_dispatch=self.device == "cuda")
    settings = plain_em(start, kind, passes) | {"init_params": "random_from_data"}
    settings |= {name: self.put(part) for name, part in start.settings(kind).items()}
    return lambda: _labeller(sklearn.mixture.GaussianMixture(**settings).fit(X), X)


def _torchgmm(self: Contender, X: Any, start: Start, kind: str, passes: int) -> Fit:
    """It takes only the means of a start."""
    from torchgmm.bayes import GaussianMixture

    for logger in ("pytorch_lightning", "lightning.pytorch", "torchgmm"):
        logging.getLogger(logger).setLevel(logging.ERROR)
    trainer = {"max_epochs": passes, "accelerator": "cpu", "enable_progress_bar": False}
    settings = {
        "covariance_type": kind,
        "init_means": self.put(start.means),
        "convergence_tolerance": 0,
        "trainer_params": trainer | {"precision": 8 * X.element_size()},
    }
    return lambda: _labeller(GaussianMixture(len(start.weights), **settings).fit(X), X)


def _pomegranate(self: Contender, X: Any, start: Start, kind: str, passes: int) -> Fit:
    from pomegranate.distributions import Normal
    from pomegranate.gmm import GeneralMixtureModel

    def fit() -> Predict:
        weights, means, covariances = (self.put(part.copy()) for part in start)
        normals = [Normal(*pair, kind) for pair in zip(means, covariances, strict=True)]
        model = GeneralMixtureModel(normals, weights, max_iter=passes, tol=0, check_data=False)
        model.tol = -np.inf  # its constructor refuses this, and rounding must not stop it early
        return _labeller(model.fit(X), X)

    return fit


def _gmmx(self: Contender, X: Any, start: Start, kind: str, passes: int) -> Fit:
    import jax
    from gmmx import EMFitter, GaussianMixtureModelJax

    jax.config.update("jax_enable_x64", X.dtype == np.float64)
    rows, fitter = jax.numpy.asarray(X), EMFitter(passes, 0.0, RIDGE)
    model = GaussianMixtureModelJax.from_squeezed(
        start.means, start.covariances, start.weights, kind
    )
    compiled = EMFitter.fit.lower(fitter, rows, model).compile()

    def fit() -> Predict:
        fitted = jax.block_until_ready(compiled(fitter, rows, model)).gmm
        return lambda: fitted.predict(rows).block_until_ready()

    return fit


def _onedal(self: Contender, X: Any, start: Start, kind: str, passes: int) -> Fit:
    """It cannot label rows."""
    import daal4py

    def fit() -> None:
        algorithm = daal4py.em_gmm(
            len(start.weights),
            fptype="float" if X.dtype == np.float32 else "double",
            maxIterations=passes,
            accuracyThreshold=0,
            regularizationFactor=RIDGE,
            covarianceStorage="diagonal" if kind == "diag" else "full",
        )
        covariances = [np.atleast_2d(each) for each in start.covariances]
        result = algorithm.compute(X, start.weights[None], start.means, covariances)
        assert result.nIterations.item() == passes, "rounding stopped it early"

    return fit


_ALL = [
    Contender("native", _ours, engine=_NATIVE),
    Contender("portable", _ours, engine="portable"),
    Contender("native, torch", _ours, ("torch",), "torch", engine=_NATIVE),
    Contender("portable, torch", _ours, ("torch",), "torch", engine="portable"),
    Contender("reference", _reference),
    Contender("scikit-learn", _scikit_learn),
    Contender("oneDAL", _onedal, ("daal4py",)),
    Contender("torchgmm", _torchgmm, ("torchgmm",), "torch"),
    Contender("pomegranate", _pomegranate, ("pomegranate",), "torch"),
    Contender("gmmx", _gmmx, ("gmmx",)),
    Contender("triton, torch CUDA", _ours, ("torch", "triton"), "torch", "cuda", "triton"),
    Contender("portable, torch CUDA", _ours, ("torch",), "torch", "cuda", "portable"),
    Contender("scikit-learn, torch CUDA", _scikit_learn, ("torch",), "torch", "cuda"),
    Contender("triton, CuPy", _ours, ("cupy", "torch", "triton"), "cupy", "cuda", "triton"),
    Contender("portable, CuPy", _ours, ("cupy",), "cupy", "cuda", "portable"),
    Contender("scikit-learn, CuPy", _scikit_learn, ("cupy",), "cupy", "cuda"),
]
CONTENDERS = {contender.name: contender for contender in _ALL}


def current_name(name: str) -> str:
    """A contender's name, from one that an earlier release's flags or results may have."""
    return name.replace("numba", "native")
