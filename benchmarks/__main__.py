"""Time gmm_accel beside whichever peers are installed.

examples:
  python -m benchmarks --quick          beside scikit-learn alone, on a tenth of the rows
  python -m benchmarks                  the whole suite
  python -m benchmarks --gpu            check a card, then time it, within eight minutes
  python -m benchmarks --gpu --quick    the main timings alone, within three minutes
  python -m benchmarks --compare HEAD~1
"""

import argparse
import json
import math
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from gmm_accel._engines.native import library

from . import machine, publishing, report
from .contenders import CONTENDERS, current_name
from .runner import RESULTS, ROOT, Record, Stage, finished, load, run_cases

_ON_REQUEST = ["reference", "native, torch", "portable, torch"]
_OURS, _THEIRS = "triton, torch CUDA", "scikit-learn, torch CUDA"
_MAIN = "test_main and float32"
# For whom, and which cases. The most telling come first, since a slow card runs out of time.
_ON_A_GPU = [
    ([_OURS], "test_check"),
    ([_OURS, _THEIRS], _MAIN),
    ([_OURS], "not test_main"),
    (["triton, CuPy"], f"test_check_kernels or {_MAIN}"),
    (["portable, torch CUDA", "portable, CuPy", "scikit-learn, CuPy"], _MAIN),
    ([_OURS, _THEIRS], "test_main"),
]
# These leave 20 s of eight minutes, or of three, to import the libraries and to write the results.
_GPU_SECONDS, _QUICK_SECONDS = 460, 160


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("--quick", action="store_true", help="the main workloads, smaller, in float32")
    add("--gpu", action="store_true", help="only the GPU, which must be there")
    add("--compare", metavar="REVISION", help="time a git revision beside this tree")
    named = {"type": current_name, "choices": CONTENDERS, "metavar": "NAME"}
    add("--contender", action="append", help="may be repeated", **named)
    add("-k", metavar="EXPRESSION", help="only the cases that match, as in pytest")
    add("--limit", type=float, metavar="SECONDS", help="for one case; default: 120")
    add("--resume", action="store_true", help="keep the cases that the run in --out completed")
    add("--out", type=Path, default=Path("results"), help="default: results")
    add("--docs", type=Path, metavar="FILE", help="put saved results into the manual")
    return parser.parse_args()


def main() -> None:
    arguments = parse()
    if arguments.docs:
        results = load(arguments.docs)
        for record in results["records"]:
            record["contender"] = current_name(record["contender"])
        return publishing.update_docs(results)
    usual = [name for name, c in CONTENDERS.items() if c.device == "cuda" or not arguments.gpu]
    usual = [name for name in usual if name not in _ON_REQUEST]
    if arguments.quick:
        usual = [name for name in usual if CONTENDERS[name].engine or name == "scikit-learn"]
        usual = [_OURS, _THEIRS] if arguments.gpu else usual
    names = arguments.contender or usual
    absent = {name: why for name in names if (why := CONTENDERS[name].absence())}
    if arguments.gpu and names[0] in absent:
        raise SystemExit(f"--gpu needs a CUDA card, torch and Triton, but: {absent[names[0]]}.")
    if any(name.startswith("native") for name in names) and (why := library.why_unavailable()):
        raise SystemExit(f"The native engine cannot be timed: {why}.")
    names = [name for name in names if name not in absent]
    scale = 0.1 if arguments.quick and not arguments.gpu else 1.0
    options = [*pytest_options(arguments), f"--scale={scale}"]
    if arguments.limit:
        options.append(f"--limit={arguments.limit}")
    if arguments.compare:
        ours = [name for name in names if CONTENDERS[name].engine]
        return compare(arguments.compare, Stage(ours, options))
    stages, seconds = [Stage(names, options)], math.inf
    if arguments.gpu and arguments.quick:
        seconds = _QUICK_SECONDS
    elif arguments.gpu and not arguments.k:
        seconds = _GPU_SECONDS
        stages = [
            Stage([name for name in some if name in names], [*options, "-k", cases])
            for some, cases in _ON_A_GPU
        ]
    about = {
        device: machine.describe(device == "cuda")
        | {"device": device, "scale": scale, "absent": absent}
        for device in sorted({CONTENDERS[name].device for name in names})
    }

    resumed = about if arguments.resume else {}
    kept = [r for d in resumed for r in finished(saved_at(arguments.out, d), about[d])]

    def save(records: list[Record], last: bool = False) -> None:
        for device, results in about.items():
            if some := [r for r in records if CONTENDERS[r["contender"]].device == device]:
                write(results | {"records": some}, arguments.out, last)

    save(records := run_cases(stages, save=save, seconds=seconds, kept=kept), last=True)
    statuses = {r["status"] for r in records if CONTENDERS[r["contender"]].engine}
    if statuses - {"ok", "absent"}:
        raise SystemExit("Some of gmm_accel's cases failed, or did not finish.")
    return None


def pytest_options(arguments: argparse.Namespace) -> list[str]:
    brief = "test_main and float32 and not photograph"
    if arguments.quick and arguments.gpu:
        return ["-k", arguments.k or f"({brief}) or test_small", "--seconds=0.1", "--limit=60"]
    chosen = arguments.k or (brief if arguments.quick or arguments.compare else "")
    if arguments.quick:
        return ["-k", chosen, "--seconds=0.1", "--limit=12"]
    if arguments.gpu:
        return ["-k", chosen, "--seconds=0.2", "--limit=90"]
    return ["-k", chosen or "not (test_main and photograph)", "--seconds=1.5"]


def saved_at(folder: Path, device: str) -> Path:
    """A card's results are one page, for its owner to pass on."""
    return folder / ("cuda.md" if device == "cuda" else "cpu.json")


def write(results: dict[str, Any], folder: Path, last: bool) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    path, text = saved_at(folder, results["device"]), report.markdown(results)
    if path.suffix == ".md":
        path.write_text(text + json.dumps(results).join(RESULTS), encoding="utf-8")
    else:
        path.write_text(json.dumps(results, indent=1))
        path.with_suffix(".md").write_text(text, encoding="utf-8")
    if last and path.suffix == ".json":
        publishing.chart(results, path.with_suffix(".png"))
    if last:
        print(f"\n{text}\nWrote {path}")


def compare(revision: str, stage: Stage) -> None:
    """Run today's cases on both packages."""
    with tempfile.TemporaryDirectory() as folder:
        old, archive = Path(folder) / "old", Path(folder) / "old.zip"
        if subprocess.run(["git", "archive", "-o", archive, revision], cwd=ROOT).returncode:
            raise SystemExit(f"git has no revision {revision!r}.")
        install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", old]
        if subprocess.run([*install, archive]).returncode:
            raise SystemExit(f"pip could not build {revision!r}.")
        shutil.copytree(ROOT / "benchmarks", old / "benchmarks")
        before = run_cases([stage], old)
    if not any(record["status"] == "ok" for record in before):
        raise SystemExit(f"No case ran on {revision!r}, so there is nothing to compare.")
    print("\n" + report.comparison(revision, before, run_cases([stage])))


if __name__ == "__main__":
    main()
