"""Each session sets up its own environment. Plain ``nox`` runs `lint` and `tests`."""

from itertools import chain
from pathlib import Path

import nox

nox.options.sessions = ["lint", "tests"]
nox.options.default_venv_backend = "venv"

ROOT = Path(__file__).parent.resolve()
TORCH = "torch==2.13.0"
PEERS = ["torchgmm", "pomegranate", "gmmx", "astroML", "pygmmis"]
TEST_ENVIRONMENT = {
    "GMM_ACCEL_REQUIRE": "numpy,torch,strict",
    # pytest's workers fill the cores, and idle BLAS threads would spin against them.
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    # pip leaves the bytecode to the first import, since most of what it installs is never imported.
    "PYTHONDONTWRITEBYTECODE": None,
}


@nox.session
def lint(session: nox.Session) -> None:
    """ruff on all code, and mypy on the package."""
    session.install("-q", "--no-compile", "ruff~=0.17.0", "mypy~=2.5.0", "numpy")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")


@nox.session
def tests(session: nox.Session) -> None:
    """The whole suite, on every backend that is present. Arguments go to pytest."""
    session.install("-q", "--no-compile", TORCH)
    session.install("-q", "--no-compile", "-e", ".[test]", "triton; sys_platform == 'linux'")
    session.run("pytest", "-n", "auto", "--dist=worksteal", *session.posargs, env=TEST_ENVIRONMENT)


@nox.session
def kernels(session: nox.Session) -> None:
    """Every Triton kernel without a GPU: compiled for several cards, and interpreted at length."""
    session.install("-q", "--no-compile", TORCH, "triton", "-e", ".[test]")
    cards = session.posargs or ["sm_80", "sm_89", "sm_90", "gfx90a"]
    session.run("python", "-m", "tests.compile_kernels", *cards)
    environment = TEST_ENVIRONMENT | {"GMM_ACCEL_ALL_KERNELS": "1"}
    session.run("pytest", "-n", "auto", "tests/test_engines.py", "-k", "triton", env=environment)


@nox.session
def processors(session: nox.Session) -> None:
    """The tests that compile the numba engine afresh, as for other processors and homes."""
    session.install("-q", "--no-compile", "-e", ".[test]")
    session.run("pytest", "-m", "recompiles", "tests/test_numba.py", *session.posargs)


@nox.session
def oldest(session: nox.Session) -> None:
    """The suite with each dependency at its lower bound, but for torch. It needs Python 3.11."""
    project = nox.project.load_toml(ROOT / "pyproject.toml")["project"]
    extras = [project["optional-dependencies"][name] for name in ("plot", "cli", "dask", "test")]
    bounded = [each for each in chain(project["dependencies"], *extras) if ">=" in each]
    session.install("-q", "--no-compile", TORCH)
    session.install(
        "-q", "--no-compile", "-e", ".[test]", *(each.replace(">=", "==") for each in bounded)
    )
    # Without this, scikit-learn 1.6 cannot import its estimator checks beside array-api-compat.
    environment = TEST_ENVIRONMENT | {"SCIPY_ARRAY_API": "1"}
    session.run("pytest", "-n", "auto", "--dist=worksteal", *session.posargs, env=environment)


@nox.session
@nox.parametrize("origin", ["wheel", "git"], ids=["wheel", "git"])
def bare(session: nox.Session, origin: str) -> None:
    """An install without torch or CuPy runs the demo and the README's example, from elsewhere."""
    folder = Path(session.create_tmp()).resolve()
    url = f"git+file://localhost{ROOT.as_posix()}"  # older pips refuse a URL with no host
    if origin == "wheel":
        session.run("python", "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, ".")
        url = next(folder.glob("*.whl")).as_uri()
    session.install("-q", f"gmm-accel[plot] @ {url}")
    with session.chdir(folder):
        session.run("gmm-accel", "demo")
        example = (ROOT / "README.md").read_text("utf-8").split("```python")[1].split("```")[0]
        session.run("python", "-c", example)


@nox.session(reuse_venv=True)
def benchmarks(session: nox.Session) -> None:
    """The benchmarks, with the peers installed. Arguments go to ``python -m benchmarks``."""
    session.install("-q", TORCH)
    session.install("-q", "-e", ".[bench,dask]", "huggingface_hub", "safetensors", *PEERS)
    session.run("python", "-m", "benchmarks", *session.posargs)
