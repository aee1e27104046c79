"""Running the cases, one process for each contender, and gathering their records."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gmm_accel._engines.numba.threads import thread_count

ROOT = Path(__file__).resolve().parents[1]
_FINISHED = (0, 1, 5)  # pytest's statuses for passed, failed, and nothing to run

Record = dict[str, Any]


def run_cases(contenders: Sequence[str], options: Sequence[str], root: Path = ROOT) -> list[Record]:
    """One record for each case and contender, with the package that lies under `root`."""
    threads = str(thread_count(None))
    environment = os.environ | {"OMP_NUM_THREADS": threads, "SCIPY_ARRAY_API": "1"}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "records.jsonl"
        path.touch()
        for name in contenders:
            print(f"Timing {name}", flush=True)
            command = [
                sys.executable, "-m", "pytest", "benchmarks", "-q", "--tb=line", "--benchmark-quiet",
                "--no-header", f"--records={path}", f"--contender={name}", *options,
            ]  # fmt: skip
            size = -1
            while size != (size := path.stat().st_size):  # after a crash, go on past that case
                if subprocess.run(command, cwd=root, env=environment).returncode in _FINISHED:
                    break
        records: dict[tuple[str, str], Record] = {}
        for line in map(json.loads, path.read_text().splitlines()):
            records.setdefault((line["case"], line["contender"]), {}).update(line)
    return list(records.values())


def run_gpu_tests() -> str:
    """Run every test that involves a GPU, none of which may be skipped for want of one."""
    workers = str(min(thread_count(None), 14))
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        "-n",
        workers,
        "-k",
        "cupy or cuda or gpu",
    ]
    settings = {"GMM_ACCEL_REQUIRE": "cupy,torch-cuda", "OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        command, cwd=ROOT, env=os.environ | settings, stdout=subprocess.PIPE, text=True
    )
    print(done.stdout, flush=True)
    if done.returncode:
        raise SystemExit("The GPU tests failed, so nothing was timed.")
    return done.stdout.splitlines()[-1].strip("= ")
