"""Each session sets up its own environment. Plain ``nox`` runs `lint` and `tests`."""

import shutil
from itertools import chain
from pathlib import Path

import nox

nox.options.sessions = ["lint", "tests"]
nox.options.default_venv_backend = "venv"

ROOT = Path(__file__).parent.resolve()
KERNELS = ROOT / "gmm_accel" / "_engines" / "native" / "kernels"
TORCH = "torch==2.13.0"
# That of the oldest torch which we allow, that which last ran on a card, and the newest.
TRITONS = ["triton==3.5.0", "triton==3.6.0", "triton"]
CARDS = ["sm_80", "sm_89", "sm_90", "sm_100", "sm_120", "gfx90a"]
PEERS = [
    "torchgmm",
    "pomegranate",
    "gmmx",
    "gmr",
    "astroML",
    "pygmmis",
    "faiss-cpu",
    "scikit-learn-intelex; platform_machine in 'x86_64 AMD64'",
]
# Flags that lay the kernels out as for another processor's registers, on any machine.
LAYOUTS = {
    "own": "",
    "neon": "-DREGISTER_BYTES=16 -DN_REGISTERS=32",
    "avx512": "-DREGISTER_BYTES=64 -DN_REGISTERS=32 -Wno-psabi",
}
TEST_ENVIRONMENT = {
    "GMM_ACCEL_REQUIRE": "numpy,torch,strict",
    # pytest's workers fill the cores, and idle BLAS threads would spin against them.
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    # pip leaves the bytecode to the first import, since most of what it installs is never imported.
    "PYTHONDONTWRITEBYTECODE": None,
}

NATIVE_CONTRACTS = [
    "tests/engines/test_engines.py",
    "tests/engines/test_native_iterations.py",
    "-k",
    "native",
]


@nox.session
def lint(session: nox.Session) -> None:
    """ruff on all Python, mypy on the package, and clang-format on the kernels."""
    session.install("-q", "--no-compile", "ruff~=0.17.0", "mypy~=2.5.0", "numpy")
    session.install("-q", "--no-compile", "clang-format~=23.1")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    sources = [path for path in KERNELS.rglob("*") if path.suffix in (".h", ".cpp")]
    session.run("clang-format", "--dry-run", "--Werror", *sources, log=False)


@nox.session
def tests(session: nox.Session) -> None:
    """The suite on every backend that is present, but for a few costly cases.

    Arguments go to pytest, in the place of that choice. So ``-- tests`` runs every case.
    """
    session.install("-q", "--no-compile", TORCH)
    session.install("-q", "--no-compile", "-e", ".[test]", "triton; sys_platform == 'linux'")
    chosen = session.posargs or ["-m", "not thorough"]
    session.run("pytest", "-n", "auto", "--dist=worksteal", *chosen, env=TEST_ENVIRONMENT)


@nox.session
def docs(session: nox.Session) -> None:
    """The manual as a site, in build/site. A broken link or a failed example is an error."""
    session.install("-q", "--no-compile", TORCH)
    session.install("-q", "--no-compile", "-e", ".[docs]")
    for generated in ("build/site", "docs/reference", "docs/gallery"):
        shutil.rmtree(ROOT / generated, ignore_errors=True)
    session.run("sphinx-build", "--quiet", "--fail-on-warning", "docs", "build/site")


@nox.session(python=["3.14", "3.14t"])
def newest(session: nox.Session) -> None:
    """The suite without torch on the newest Python, and on its build without the GIL."""
    extras = nox.project.load_toml(ROOT / "pyproject.toml")["project"]["optional-dependencies"]
    # Without the GIL, polars has no wheel, and safetensors and duckdb have only pre-releases.
    wanted = [each for each in extras["test"] if not each.startswith(("gmm-accel", "polars"))]
    wheels = "--only-binary=safetensors,duckdb"
    session.install("-q", "--no-compile", wheels, "-e", ".[cli,dask,bench]", *wanted)
    environment = TEST_ENVIRONMENT | {"GMM_ACCEL_REQUIRE": "numpy,strict"}
    session.run("pytest", "-n", "auto", "--dist=worksteal", *session.posargs, env=environment)


@nox.session
def mps(session: nox.Session) -> None:
    """The tests that every backend must pass, on a stand-in that refuses what Apple's GPU does."""
    session.install("-q", "--no-compile", TORCH)
    session.install("-q", "--no-compile", "-e", ".[test]")
    environment = TEST_ENVIRONMENT | {"GMM_ACCEL_STAND_IN": "mps"}
    session.run("pytest", "-n", "auto", "--dist=worksteal", *session.posargs, env=environment)


@nox.session
def arm(session: nox.Session) -> None:
    """The native engine's contracts on the Arm wheel. It needs qemu-user-static and micromamba."""
    folder, version = Path(session.create_tmp()).resolve() / "arm", "3.14"
    shutil.rmtree(folder, ignore_errors=True)
    session.run(
        "micromamba", "create", "-q", "-y", "-p", folder, "-c", "conda-forge",
        "--platform", "linux-aarch64", f"python={version}", "sysroot_linux-aarch64>=2.28",
        external=True,
    )  # fmt: skip
    target = {"GMM_ACCEL_TARGET": "linux-arm64"}
    session.run("pip", "wheel", "-q", "--no-deps", "-w", folder, ".", env=target)
    session.install(
        "-q", "--no-compile", "--only-binary=:all:", f"--python-version={version}",
        *[f"--platform=manylinux_2_{minor}_aarch64" for minor in range(17, 29)],
        f"--target={folder}/lib/python{version}/site-packages", *folder.glob("*.whl"), "pytest",
    )  # fmt: skip
    shutil.copytree(ROOT / "tests", folder / "tests")  # beside the checkout, it would be imported
    shutil.copy(ROOT / "pyproject.toml", folder)
    session.chdir(folder)
    session.run(
        "qemu-aarch64-static", "-L", "aarch64-conda-linux-gnu/sysroot", "bin/python",
        "-m", "pytest", "-q", *NATIVE_CONTRACTS, *session.posargs,
        env=TEST_ENVIRONMENT | {"GMM_ACCEL_REQUIRE": "numpy"}, external=True,
    )  # fmt: skip


@nox.session
def kernels(session: nox.Session) -> None:
    """Every Triton kernel without a GPU: compiled for several cards, and interpreted at length."""
    session.install("-q", "--no-compile", TORCH, "-e", ".[test]")
    for triton in TRITONS:
        session.install("-q", "--no-compile", "--upgrade", triton)
        session.run("python", "-m", "tests.compile_kernels", *(session.posargs or CARDS))
    environment = TEST_ENVIRONMENT | {"GMM_ACCEL_ALL_KERNELS": "1"}
    session.run(
        "pytest", "-n", "auto", "tests/engines/test_engines.py", "-k", "triton", env=environment
    )


@nox.session
@nox.parametrize("layout", list(LAYOUTS), ids=list(LAYOUTS))
def sanitizers(session: nox.Session, layout: str) -> None:
    """The native engine's contracts under ASan and UBSan. It needs Linux and g++."""
    # A build puts its libraries into the tree that it was made from, so that must be a copy.
    tree, ignored = Path(session.create_tmp()) / "tree", shutil.ignore_patterns(".*", "libraries")
    shutil.copytree(ROOT, tree, ignore=ignored, dirs_exist_ok=True)
    flags = f"-O1 -g -Werror -fsanitize=address,undefined -fno-sanitize-recover {LAYOUTS[layout]}"
    session.chdir(tree)
    session.install("-q", "--no-compile", "-e", ".[test]", env={"CXX": "g++", "CXXFLAGS": flags})
    runtimes = [
        session.run("g++", f"-print-file-name={name}", external=True, silent=True).strip()
        for name in ("libasan.so", "libstdc++.so")  # ASan intercepts the exceptions of the second
    ]
    environment = TEST_ENVIRONMENT | {
        "GMM_ACCEL_REQUIRE": "numpy",
        "LD_PRELOAD": " ".join(runtimes),
        "ASAN_OPTIONS": "detect_leaks=0",  # Python frees little at exit
    }
    session.run("pytest", "-n", "auto", "--capture=sys", *NATIVE_CONTRACTS, env=environment)


@nox.session
def wheels(session: nox.Session) -> None:
    """Wheels for every platform, or for those named in the arguments, in dist/."""
    session.install("-q", "build", "hatchling")
    listing = "import hatch_build; print(*hatch_build.TARGETS)"
    for target in session.posargs or session.run("python", "-c", listing, silent=True).split():
        session.run("python", "-m", "build", "--wheel", env={"GMM_ACCEL_TARGET": target})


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
    """With no compiler, torch or CuPy, an install runs the demo and the README's example."""
    folder = Path(session.create_tmp()).resolve()
    (folder / "git").unlink(missing_ok=True)
    (folder / "git").symlink_to(shutil.which("git"))
    only_git = {"PATH": str(folder), "CXX": None}  # nox adds the environment's own programs
    url = f"git+file://localhost{ROOT.as_posix()}"  # older pips refuse a URL with no host
    if origin == "wheel":
        session.run("pip", "wheel", "-q", "--no-deps", "-w", folder, ".", env=only_git)
        url = next(folder.glob("*.whl")).as_uri()
    session.install("-q", f"gmm-accel[plot] @ {url}", env=only_git)
    with session.chdir(folder):
        session.run("gmm-accel", "demo", "--engine=native", env=only_git)
        example = (ROOT / "README.md").read_text("utf-8").split("```python")[1].split("```")[0]
        session.run("python", "-c", f"{example}assert model.engine_ == 'native'", env=only_git)


@nox.session(reuse_venv=True)
def benchmarks(session: nox.Session) -> None:
    """The benchmarks, with the peers installed. Arguments go to ``python -m benchmarks``."""
    session.install("-q", TORCH)
    session.install("-q", "-e", ".[bench,dask]", "huggingface_hub", "safetensors", *PEERS)
    session.run("python", "-m", "benchmarks", *session.posargs)
