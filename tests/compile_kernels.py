"""Compile every variant of the Triton kernels with no GPU, and print what each needs.

Usage: python -m tests.compile_kernels 80 90
"""

import json
import sys

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from gmm_accel._core.parameters import Components
from gmm_accel._core.statistics import Block
from gmm_accel._engines.triton import Triton, moments, scores, staging

POINTERS = {"float16": "fp16", "bfloat16": "bf16", "float32": "fp32", "float64": "fp64"}


class Launches:
    """Takes a kernel's place, and keeps the distinct ways in which the engine launches it."""

    def __init__(self, kernel):
        self.kernel, self.variants = kernel, {}

    def __getitem__(self, grid):
        return self.record

    def record(self, *arguments, **constants):
        options = {name: constants.pop(name) for name in list(constants) if name.startswith("num_")}
        signature, aligned = dict.fromkeys(self.kernel.arg_names, "constexpr"), {}
        for index, (name, value) in enumerate(zip(signature, arguments, strict=False)):
            if value is None:
                constants[name] = None
            elif isinstance(value, torch.Tensor):
                signature[name] = "*" + POINTERS[str(value.dtype).removeprefix("torch.")]
                aligned[(index,)] = [["tt.divisibility", 16]]
            else:
                signature[name] = "i32"
        source = ASTSource(self.kernel, signature, constants, aligned)
        label = f"{self.kernel.__name__} {next(iter(signature.values()))} {constants}"
        self.variants[label] = source, options


def launch(dtype, d, k, dense, hard, spread=0.0, given=None):
    means = spread * np.arange(k)[None, :, None] + np.zeros((1, k, d))
    factors = np.broadcast_to(np.eye(d), (1, k, d, d)) if dense else np.ones((1, k, d))
    components = Components(means, factors, np.zeros((1, k))).rounded(dtype)
    rows = torch.zeros(1, 8, d, dtype=getattr(torch, given or dtype))
    Triton().accumulate(Block(rows, rows[..., 0] if hard else None), components, None, hard)


def main(capabilities):
    kernels = staging.stage, scores.score, moments.accumulate = [
        Launches(kernel) for kernel in (staging.stage, scores.score, moments.accumulate)
    ]
    for dtype in ("float32", "float64"):
        for d in (2, 8, 16, 32, 64, 128, 300):
            launch(dtype, d, 2, True, hard=False)
        for d, k in ((8, 2), (16, 32), (40, 256)):
            launch(dtype, d, k, False, hard=False)
        launch(dtype, 40, 2, False, hard=False, spread=1e9)
    for d, dense in ((2, True), (16, True), (2, False), (40, False)):
        launch("float32", d, 2, dense, hard=True)
    for half in ("float16", "bfloat16"):
        launch("float32", 2, 2, True, hard=False, given=half)
    for launches in kernels:
        for label, (source, options) in launches.variants.items():
            for capability in capabilities:
                compiled = triton.compile(source, GPUTarget("cuda", capability, 32), options)
                report = {"kernel": label, "sm": capability, "shared": compiled.metadata.shared}
                report["atomics"] = "atomic" in compiled.asm["ttir"]
                print(json.dumps(report), flush=True)


if __name__ == "__main__":
    main([int(argument) for argument in sys.argv[1:]])
