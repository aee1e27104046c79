"""Time gmm_accel beside the reference and whichever peers are installed.

examples:
  python -m benchmarks --quick          a tenth of the rows, in under two minutes
  python -m benchmarks                  everything
  python -m benchmarks --gpu            the GPU tests, then the GPU benchmarks
  python -m benchmarks --compare HEAD~1
"""

import argparse
import json
import re
import shutil
import subprocess
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from . import machine, report
from .contenders import CONTENDERS
from .runner import ROOT, run_cases, run_gpu_tests


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "--quick", action="store_true", help="the main workloads, smaller, in float32"
    )
    parser.add_argument("--gpu", action="store_true", help="only the GPU, which must be there")
    parser.add_argument(
        "--compare", metavar="REVISION", help="time a git revision beside this tree"
    )
    parser.add_argument(
        "--contender",
        action="append",
        choices=list(CONTENDERS),
        metavar="NAME",
        help="only this one; may be repeated",
    )
    parser.add_argument("-k", metavar="EXPRESSION", help="only the cases that match, as in pytest")
    parser.add_argument("--out", type=Path, default=Path("results"), help="default: results")
    parser.add_argument("--docs", type=Path, metavar="JSON", help="put saved results into the docs")
    return parser.parse_args()


def main() -> None:
    arguments = parse()
    if arguments.docs:
        return update_docs(json.loads(arguments.docs.read_text()))
    names = arguments.contender or [
        n for n, c in CONTENDERS.items() if c.device == "cuda" or not arguments.gpu
    ]
    absent = {name: why for name in names if (why := CONTENDERS[name].absence())}
    if arguments.gpu and absent:
        raise SystemExit(
            f"--gpu needs a CUDA GPU, torch, Triton and CuPy, but: {'; '.join(sorted(set(absent.values())))}."
        )
    names = [name for name in names if name not in absent]
    scale, chosen = 0.1 if arguments.quick else 1.0, arguments.k or ""
    if arguments.quick or arguments.compare:
        chosen = chosen or "test_main and float32 and not photograph"
    options = [f"--scale={scale}", "-k", chosen]
    options += (
        ["--seconds=0.1", "--limit=15"] if arguments.quick else ["--seconds=0.4"] * arguments.gpu
    )
    if arguments.compare:
        return compare(
            arguments.compare, [name for name in names if CONTENDERS[name].engine], options
        )
    tests = run_gpu_tests() if arguments.gpu and not arguments.k else None
    failed = False
    for device in ("cpu", "cuda"):
        if some := [name for name in names if CONTENDERS[name].device == device]:
            results = machine.describe(device == "cuda") | {
                "device": device,
                "scale": scale,
                "tests": tests,
            }
            results |= {"absent": absent, "records": run_cases(some, options)}
            write(results, arguments.out)
            failed |= any(
                CONTENDERS[r["contender"]].engine and r["status"] not in ("ok", "absent")
                for r in results["records"]
            )
    raise SystemExit("Some of gmm_accel's own cases failed." if failed else None)


def write(results: dict[str, Any], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    stem, text = folder / results["device"], report.markdown(results)
    stem.with_suffix(".json").write_text(json.dumps(results, indent=1))
    stem.with_suffix(".md").write_text(text, encoding="utf-8")
    print(f"\n{text}\nWrote {stem}.json and .md, and with matplotlib .png")
    _chart(results, stem.with_suffix(".png"))


def update_docs(results: dict[str, Any]) -> None:
    """Replace what stands between the page's two markers for this device."""
    page, device = ROOT / "docs" / "benchmarks.md", results["device"]
    text = report.markdown(results | {"absent": {}})
    between = re.compile(rf"(?<=<!-- {device} -->\n).*(?=<!-- /{device} -->)", re.DOTALL)
    page.write_text(between.sub(lambda _: text, page.read_text(encoding="utf-8")), encoding="utf-8")
    _chart(results, page.with_name(f"benchmarks-{device}.png"))


def _chart(results: dict[str, Any], path: Path) -> None:
    if find_spec("matplotlib"):
        from .chart import draw

        draw(results, path)


def compare(revision: str, names: list[str], options: list[str]) -> None:
    """Run today's cases on both packages."""
    with tempfile.TemporaryDirectory() as folder:
        old = Path(folder)
        if subprocess.run(
            ["git", "archive", "-o", old / "old.zip", revision, "gmm_accel"], cwd=ROOT
        ).returncode:
            raise SystemExit(f"git has no gmm_accel at {revision!r}.")
        shutil.unpack_archive(old / "old.zip", old)
        shutil.copytree(ROOT / "benchmarks", old / "benchmarks")
        before = run_cases(names, options, old)
    print("\n" + report.comparison(revision, before, run_cases(names, options)))


if __name__ == "__main__":
    main()
