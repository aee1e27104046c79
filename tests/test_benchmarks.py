"""The benchmarks' runner keeps what it has, whatever happens."""

import json
import sys
from importlib import import_module
from unittest.mock import patch

import pytest

from benchmarks import __main__ as command
from benchmarks import publishing, runner
from benchmarks.contenders import Contender

# It stands for pytest: one case ends, and the next one never does.
HANGING = """
import json, sys, time
path = next(word for word in sys.argv if word.startswith("--records=")).partition("=")[2]
with open(path, "a") as file:
    print(json.dumps({"case": "first", "contender": "native", "status": "ok"}), file=file)
    print(json.dumps({"case": "next", "contender": "native", "status": "failed"}), file=file)
    print('{"case": "sec', end="", file=file)
time.sleep(600)
"""


def test_records_are_saved_as_they_come_and_kept_when_time_is_up(monkeypatch):
    saved = []
    monkeypatch.setattr(runner, "_PYTEST", [sys.executable, "-c", HANGING])
    monkeypatch.setattr(runner, "_POLL_SECONDS", 0.02)
    monkeypatch.setattr(runner, "time", type("Clock", (), {"monotonic": lambda: 99 * len(saved)}))
    records = runner.run_cases(
        [runner.Stage(["native", "portable"], [])], save=saved.append, seconds=60
    )
    assert saved[0][:1] == records == [{"case": "first", "contender": "native", "status": "ok"}]


def test_a_resumed_run_keeps_what_was_completed_and_only_its_own(tmp_path):
    about, path = {"commit": "a", "hardware": "b", "versions": "c", "scale": 1}, tmp_path / "r.json"
    done = {"case": "first", "contender": "native", "status": "ok"}
    with pytest.raises(SystemExit, match="no run to resume"):
        runner.finished(path, about)
    cut_short = done | {"case": "second", "status": "timed out"}
    path.write_text(json.dumps(about | {"records": [done, cut_short]}))
    kept = runner.finished(path, about)
    assert runner.run_cases([], kept=kept) == kept == [done]
    for key in about:
        with pytest.raises(SystemExit, match=f"another run. Its {key}"):
            runner.finished(path, about | {key: "other"})


def test_a_checkout_without_kernels_is_refused_before_anything_is_timed(monkeypatch):
    monkeypatch.setattr(command.library, "why_unavailable", lambda: "its kernels are not built")
    monkeypatch.setattr(command, "run_cases", lambda *_, **__: pytest.fail("cases were run"))
    monkeypatch.setattr(sys, "argv", ["benchmarks"])
    with pytest.raises(SystemExit, match="cannot be timed: its kernels are not built"):
        command.main()


def test_a_card_is_checked_first_and_gives_one_page_that_can_be_published(monkeypatch, tmp_path):
    def run_cases(stages, seconds, **_):
        assert seconds < 8 * 60
        assert stages[0].options[-1] == "test_check"
        assert not any("CuPy" in name for stage in stages for name in stage.contenders)
        check = {"suite": "check_kernels", "what": "tied", "difference": 0.02, "engine": "triton"}
        return [check | {"case": "", "contender": stages[0].contenders[0], "status": "failed"}]

    monkeypatch.setattr(command, "run_cases", run_cases)
    monkeypatch.setattr(Contender, "absence", lambda own: own.backend == "cupy" and "absent")
    monkeypatch.setattr(command.machine, "_card", lambda: "A card")
    monkeypatch.setattr(sys, "argv", ["benchmarks", "--gpu", f"--out={tmp_path}"])
    with pytest.raises(SystemExit, match="cases failed"):
        command.main()
    (page,) = tmp_path.iterdir()
    assert "| tied | failed: 2.0e-02, by triton |" in page.read_text("utf-8")
    assert runner.load(page)["hardware"].startswith("A card")


def test_the_checks_of_a_card_launch_every_kernel():
    torch, _ = pytest.importorskip("torch"), pytest.importorskip("triton")
    from benchmarks.bench_checks import KERNELS, results
    from gmm_accel._engines.triton import Triton
    from tests.stand_in import standing_in

    with standing_in() as card, patch.object(Triton.__init__, "__defaults__", (0, 1)):
        for check in KERNELS:
            fewer = check._replace(workload=check.workload.scaled(0))
            results(fewer, torch.tensor, "auto", check.dtype)
    launched = {function for function, *_ in card.launched}
    folder = runner.ROOT / "gmm_accel/_engines/triton"
    modules = [
        import_module(f"{Triton.__module__}.{file.stem}") for file in folder.glob("[a-z]*.py")
    ]
    jitted = {own.fn for module in modules for own in vars(module).values() if hasattr(own, "run")}
    helpers = {name for function in jitted for name in function.__code__.co_names}
    assert {function for function in jitted if function.__name__ not in helpers} == launched


def test_results_go_between_a_pages_markers_with_their_commit(monkeypatch, tmp_path):
    about = {"device": "cuda", "hardware": "", "versions": "", "scale": 1, "commit": "abc1234"}
    results, page = about | {"records": []}, tmp_path / "docs" / "benchmarks.md"
    monkeypatch.setattr(publishing, "ROOT", tmp_path)
    page.parent.mkdir()
    page.write_text("# Benchmarks\n")
    with pytest.raises(SystemExit, match="lacks the lines"):
        publishing.update_docs(results)
    page.write_text("<!-- cuda -->\nold\n<!-- /cuda -->\n")
    publishing.update_docs(results)
    assert "Commit: abc1234.\n<!-- /cuda -->" in page.read_text()
