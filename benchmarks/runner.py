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
from typing import Any, NamedTuple

from gmm_accel._engines.threads import thread_count

ROOT = Path(__file__).resolve().parents[1]
_PYTEST = [sys.executable, "-m", "pytest", "-q"]
_FINISHED = (0, 1, 5)  # pytest's statuses for passed, failed, and nothing to run
_POLL_SECONDS = 2
RESULTS = "\n<!-- results\n", "\n-->\n"  # enclose the JSON at the end of a page

Record = dict[str, Any]


class Stage(NamedTuple):
    """Contenders, and the options with which pytest runs their cases."""

    contenders: Sequence[str]
    options: Sequence[str]


def run_cases(
    stages: Sequence[Stage], root: Path = ROOT,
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
        try:
            for name, options in ((n, stage.options) for stage in stages for n in stage.contenders):
                print(f"Running {name}", flush=True)
                for _ in _run_contender(name, options, root, path, deadline):
                    if save:
                        save(_read(path))
        except (KeyboardInterrupt, TimeoutError):
            return _without_the_unfinished(_read(path))
        return _read(path)


def _without_the_unfinished(records: list[Record]) -> list[Record]:
    """A case counts as failed until it ends, so one that was interrupted must not stand."""
    return records[:-1] if records and not records[-1].get("has_ended") else records


def load(path: Path) -> dict[str, Any]:
    """Saved results: a JSON file, or a page that ends in them."""
    return json.loads(path.read_text("utf-8").rpartition(RESULTS[0])[2].removesuffix(RESULTS[1]))


def finished(path: Path, about: dict[str, Any]) -> list[Record]:
    """The cases that a saved run completed, if it is the run that `about` describes."""
    if not path.exists():
        raise SystemExit(f"There is no run to resume at {path}.")
    saved = load(path)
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
