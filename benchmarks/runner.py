"""Running the cases, one process for each contender, and gathering their records."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from gmm_accel._engines.threads import thread_count

ROOT = Path(__file__).resolve().parents[1]
_PYTEST = [sys.executable, "-m", "pytest", "-q"]
_FINISHED = (0, 1, 5)  # pytest's statuses for passed, failed, and nothing to run

Record = dict[str, Any]


def run_cases(contenders: Sequence[str], options: Sequence[str], root: Path = ROOT) -> list[Record]:
    """One record for each case and contender, with the package that lies under `root`.

    Ctrl-C ends the run early, and keeps what is finished.
    """
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "records.jsonl"
        path.touch()
        with suppress(KeyboardInterrupt):
            for name in contenders:
                print(f"Timing {name}", flush=True)
                _run_contender(name, options, root, path)
        records: dict[tuple[str, str], Record] = {}
        for line in map(json.loads, path.read_text().splitlines()):
            records.setdefault((line["case"], line["contender"]), {}).update(line)
    return list(records.values())


def _run_contender(name: str, options: Sequence[str], root: Path, path: Path) -> None:
    environment = os.environ | {"OMP_NUM_THREADS": str(thread_count(None)), "SCIPY_ARRAY_API": "1"}
    command = [*_PYTEST, "benchmarks", "--tb=line", "--benchmark-quiet", "--no-header", *options]
    command += [f"--records={path}", f"--contender={name}"]
    size = -1
    while size != (size := path.stat().st_size):  # after a crash, go on past that case
        if subprocess.run(command, cwd=root, env=environment).returncode in _FINISHED:
            break


def run_gpu_tests() -> str:
    """Run every test that involves a GPU, none of which may be skipped for want of one."""
    command = [*_PYTEST, "--tb=short", "-n", str(min(thread_count(None), 15))]
    command += ["-p", "no:benchmark", "-k", "cupy or cuda or gpu"]
    environment = os.environ | {"GMM_ACCEL_REQUIRE": "cupy,torch-cuda", "OMP_NUM_THREADS": "1"}
    done = subprocess.run(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True)
    print(done.stdout, flush=True)
    if done.returncode:
        raise SystemExit("The GPU tests failed, so nothing was timed.")
    return done.stdout.splitlines()[-1].strip("= ")
