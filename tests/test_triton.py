"""The Triton kernels without a GPU: in the interpreter, and compiled ahead of time."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from gmm_accel import reference
from tests.helpers import assert_same_fit, blobs, error, plain_em, start_for

torch = pytest.importorskip("torch")
pytest.importorskip("triton")

SHARED_BYTES = {80: 163 * 1024, 90: 227 * 1024}


@pytest.mark.skipif(os.environ.get("TRITON_INTERPRET") != "1", reason="runs in the interpreter")
@pytest.mark.filterwarnings("ignore::RuntimeWarning:triton")
@pytest.mark.parametrize("kind", ["full", "diag"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_the_estimator_fits_halves_through_the_kernels(kind, dtype):
    x = torch.tensor(blobs(n=300, d=5)[0]).to(dtype)
    X = x.double().numpy()
    model = plain_em(start_for(X, 2, kind), kind, 2, engine="triton").fit(x)
    wanted = reference.fit(X, *start_for(X, 2, kind), kind, max_iter=2)
    assert model.engine_ == "triton"
    assert_same_fit(model, wanted, 1e-4)
    assert error(model.score_samples(x), reference.e_step(X, *wanted[:3], kind)[1]) < 1e-4


@pytest.mark.parametrize("capability", SHARED_BYTES)
def test_every_variant_compiles_without_atomics_and_fits_shared_memory(capability):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.compile_kernels", str(capability)]
    output = subprocess.check_output(
        command, cwd=Path(__file__).parents[1], env=environment, text=True
    )
    reports = list(map(json.loads, output.splitlines()))
    assert len(reports) > 50
    for report in reports:
        assert report["shared"] <= SHARED_BYTES[capability], report
        assert not report["atomics"], report
