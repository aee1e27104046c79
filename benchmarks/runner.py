"""Running the cases, one process for each contender, and gathering their records."""

import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from gmm_accel._engines.threads import thread_count

ROOT = Path(__file__).resolve().parents[1]
_PYTEST = [sys.executable, "-m", "pytest", "-q"]
_FINISHED = (0, 1, 5)  # pytest's statuses for passed, failed, and nothing to run
_POLL_SECONDS = 2

Record = dict[str, Any]


def run_cases(
    contenders: Sequence[str], options: Sequence[str], root: Path = ROOT,
    save: Callable[[list[Record]], None] | None = None, seconds: float = math.inf,
    kept: Sequence[Record] = (),
) -> list[Record]:  # fmt: skip
    """One record for each case and contender, with the package that lies under `root`.

    `save` is given the records so far whenever there are more. Ctrl-C ends the run early, as does
    the passing of so many seconds, and what is finished is kept. Cases among `kept` are not run.
    """
    deadline = time.monotonic() + seconds
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "records.jsonl"
        path.write_text("".join(f"{json.dumps(record)}\n" for record in kept))
        with suppress(KeyboardInterrupt, TimeoutError):
            for name in contenders:
                print(f"Timing {name}", flush=True)
                for _ in _run_contender(name, options, root, path, deadline):
                    if save:
                        save(_read(path))
        return _read(path)


def finished(path: Path, about: dict[str, Any]) -> list[Record]:
    """The cases that a saved run completed, if it is the run that `about` describes."""
    if not path.exists():
        raise SystemExit(f"There is no run to resume at {path}.")
    saved = json.loads(path.read_text())
    for key in "commit", "hardware", "versions", "scale":
        if saved[key] != about[key]:
            raise SystemExit(f"{path} is another run. Its {key}: {saved[key]}. Now: {about[key]}.")
    return [record for record in saved["records"] if record["status"] == "ok"]


def _read(path: Path) -> list[Record]:
    records: dict[tuple[str, str], Record] = {}
    for line in map(json.loads, path.read_text().split("\n")[:-1]):  # the last may be half written
        records.setdefault((line["case"], line["contender"]), {}).update(line)
    return list(records.values())


def _run_contender(
    name: str, options: Sequence[str], root: Path, path: Path, deadline: float
) -> Iterator[None]:
    """Yields when the file of records has grown."""
    environment = os.environ | {"OMP_NUM_THREADS": str(thread_count(None)), "SCIPY_ARRAY_API": "1"}
    command = [*_PYTEST, "benchmarks", "--tb=line", "--benchmark-quiet", "--no-header", *options]
    command += [f"--records={path}", f"--contender={name}"]
    size = -1
    while size != (size := path.stat().st_size):  # after a crash, go on past that case
        process, seen = subprocess.Popen(command, cwd=root, env=environment), size
        try:
            while not _has_ended(process, deadline):
                if seen != (seen := path.stat().st_size):
                    yield
        finally:
            process.kill()
            process.wait()
        yield
        if process.returncode in _FINISHED:
            break


def _has_ended(process: subprocess.Popen, deadline: float) -> bool:
    if time.monotonic() > deadline:
        raise TimeoutError
    with suppress(subprocess.TimeoutExpired):
        process.wait(_POLL_SECONDS)
    return process.returncode is not None


def run_gpu_tests() -> tuple[bool, str]:
    """Whether every test that involves a GPU passes, and pytest's count."""
    command = [*_PYTEST, "--tb=short", "-n", str(min(thread_count(None), 15))]
    command += ["-p", "no:benchmark", "-k", "cupy or cuda or gpu or triton"]
    environment = os.environ | {"GMM_ACCEL_REQUIRE": "cupy,torch-cuda", "OMP_NUM_THREADS": "1"}
    done = subprocess.run(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True)
    print(done.stdout, flush=True)
    count = done.stdout.strip().rpartition("\n")[2].strip("= ")
    return done.returncode == 0, count or "they could not be run"
