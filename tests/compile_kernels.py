"""Compile the Triton kernels with no GPU, and fail on any that a card could not run well.

    python -m tests.compile_kernels sm_80 sm_90 sm_120 gfx90a [--few] [-k KERNEL]

The variants are those that the engine launches for a range of models and requests.
"""

import argparse
import itertools
import re
import subprocess
import tempfile
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import JITFunction, create_function_from_signature

from gmm_accel._arrays.place import Place
from gmm_accel._em import fused
from gmm_accel._em.rule import Rule
from gmm_accel._engines.triton import Triton, arranging, trial
from gmm_accel._model.block import Block
from gmm_accel._model.covariance import COVARIANCE_TYPES
from gmm_accel._model.families.background import UniformComponent
from gmm_accel._model.families.gaussian import Gaussian, GaussianComponents
from gmm_accel._model.families.student import StudentComponents
from gmm_accel._model.statistics import Request

# The shared memory that one program may have, in kB.
SHARED = {"sm_80": 163, "sm_89": 99, "sm_90": 227, "sm_100": 227, "sm_120": 99}
SHARED |= {"gfx90a": 64, "gfx942": 64, "gfx1100": 64}
TUNED = {"sm_80", "sm_89", "sm_90"}  # on these, no float32 kernel may spill registers
# Earlier releases spill up to 80 bytes in a few variants.
IS_RECENT = tuple(map(int, triton.__version__.split(".")[:2])) >= (3, 9)


def use(dtype, d, k, kind, precision=None, given=None, weighted=False, robust=False, missing=False):
    """Sum and score rows under one model, as a fit and `predict` do."""
    factors = np.ones((1, k, d)) if kind == "diag" else np.eye(d) * np.ones((1, k, 1, 1))
    components = GaussianComponents(
        means=np.zeros((1, k, d)),
        factors=factors[:, :1] if kind == "tied" else factors,
        constants=np.zeros((1, k)),
    )
    if robust:
        uniform = UniformComponent(score=np.zeros(1), bounds=None)
        components = StudentComponents.extending(
            components, dof=np.ones((1, k)), background=uniform
        )
    components = components.rounded(dtype)
    rows = torch.zeros(1, 8, d, dtype=getattr(torch, given or dtype))
    weights = rows[..., 0] if weighted else None
    block = Block(rows=rows, weights=weights, labels=rows[..., 0].long() if robust else None)
    request = Request(
        pooled=kind == "tied", precision=precision, observation="missing" if missing else "exact"
    )
    for screened_work in (0, np.inf):
        ready = Triton(screened_work).prepare(components, request, Place.of(rows))
        ready.accumulate(block)
        ready.score(block, "labels")
    ready.score(block, 1)
    if not (robust or missing or given):
        listed = block.replace(candidates=torch.zeros(1, 8, 1, dtype=torch.int32))
        Triton().prepare(components, replace(request, sparse=True), Place.of(rows)).accumulate(
            listed
        )


def update(dtype, kind):
    """Make a cycle of SQUAREM with a model that stays on the card."""
    rule = Rule(family=Gaussian(COVARIANCE_TYPES[kind]))
    with patch.object(trial, "compare", lambda *_: None):
        fused.check(rule, Place.of(torch.zeros(1)), dtype)
    components = GaussianComponents(
        means=torch.zeros(1, 2, 9), factors=torch.ones(1, 2, 9), constants=torch.zeros(1, 2)
    )
    for precision in {dtype, "float64"}:
        arranging.diagonal_products(components.rounded(dtype), precision)


def few():
    use("float32", 2, 2, "full")
    use("float32", 32, 16, "full")
    use("float32", 16, 16, "diag")


def every():
    for dtype in ("float32", "float64"):
        for d, kind in itertools.product(range(1, 9), ("full", "diag")):
            for k in (1, 2, 4, 8, 16, 17):
                use(dtype, d, k, kind)
            use(dtype, d, 2, kind, weighted=True)
        for kind in ("full", "diag"):
            update(dtype, kind)
        for d in (16, 32, 64, 128, 192, 768):
            use(dtype, d, 16, "full")
            use(dtype, d, 16, "diag", "centred")
        for d, k, kind in itertools.product((9, 32, 40, 768), (16, 17, 65), ("diag", "tied")):
            use(dtype, d, k, kind)
        for d in (2, 16):
            use(dtype, d, 2, "full", weighted=True, robust=True)
            use(dtype, d, 2, "diag", dtype, missing=True)
    for given, d in itertools.product(("float16", "bfloat16"), (2, 16)):
        use("float32", d, 2, "full", given=given)
    use("float32", 40, 17, "diag", "float64")
    use("float64", 2, 2, "full", given="int64")


def variants(uses, name):
    """What Triton would compile for the launches that `uses` makes, with none of them run."""
    nvidia, found = name.startswith("sm_"), {}
    lanes = 64 if name.startswith("gfx9") else 32
    target = GPUTarget("cuda", int(name[3:]), 32) if nvidia else GPUTarget("hip", name, lanes)
    backend = make_backend(target)

    def record(kernel, *arguments, grid, warmup, **given):
        bind = create_function_from_signature(kernel.signature, kernel.params, backend)
        bound, specialisation, rest = bind(*arguments, **given)
        options, *source = kernel._pack_args(backend, given, bound, specialisation, rest)
        tensors = [value for value in arguments if isinstance(value, torch.Tensor)]
        wide = all(tensor.dtype != torch.float32 for tensor in tensors)
        wide |= kernel.__name__ == "stage" and bound["rows"].dtype == torch.float64
        shown = {key: value for key, value in given.items() if key.startswith(("W", "K", "BL"))}
        label = f"{kernel.module.rpartition('.')[2]}.{kernel.__name__} {64 if wide else 32} {shown}"
        found[label, str(specialisation)] = label, wide, ASTSource(kernel, *source), options

    shared = patch("gmm_accel._engines.triton.device.shared_bytes", lambda _: SHARED[name] << 10)
    zeros = patch.object(torch, "empty", torch.zeros)  # no kernel will fill the scratch
    with patch.object(JITFunction, "run", record), shared, zeros, np.errstate(all="ignore"):
        uses()
    return target, list(found.values())


def registers_and_spills(compiled):
    with tempfile.NamedTemporaryFile() as file:
        file.write(compiled.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
        usage = subprocess.check_output(command, text=True)
    return map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups())


def faults_of(name, compiled, options, wide):
    """A description of the compiled kernel, and what is wrong with it."""
    faults = {
        "too much shared memory": compiled.metadata.shared > SHARED[name] << 10,
        "atomics": "atomic" in compiled.asm["ttir"],
        "no fused multiply-adds": not options.enable_fp_fusion,
        "TF32 products": ".tf32" in compiled.asm.get("ptx", ""),
    }
    description = f"{compiled.metadata.shared} B shared"
    if "cubin" in compiled.asm:
        registers, spilled = registers_and_spills(compiled)
        faults["spills"] = spilled and not wide and name in TUNED and IS_RECENT
        description += f", {registers} registers, {spilled} B spilled"
    return description, [fault for fault, present in faults.items() if present]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="+", choices=SHARED)
    parser.add_argument("--few", action="store_true", help="only those of three small models")
    parser.add_argument("-k", default="", help="only the variants that this expression matches")
    arguments, n_faulty = parser.parse_args(), 0
    triton.knobs.language.default_fp_fusion = False  # as it is from Triton 3.10 on
    for name in arguments.targets:
        target, found = variants(few if arguments.few else every, name)
        for label, wide, source, options in found:
            if re.search(arguments.k, label):
                compiled = triton.compile(source, target, options.__dict__)
                description, faults = faults_of(name, compiled, options, wide)
                n_faulty += bool(faults)
                print(name, label, description, *[f"FAULT: {f}" for f in faults], flush=True)
    raise SystemExit(f"{n_faulty} variants have faults." if n_faulty else None)


if __name__ == "__main__":
    main()
