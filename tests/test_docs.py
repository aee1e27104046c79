"""The manual and the examples do what they say."""

import ast
import os
import re
import runpy
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import gmm_accel as ga
from tests.conftest import PRESENT
from tests.test_docstrings import PUBLIC

torch = pytest.importorskip("torch")

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
OUTPUT = re.compile(r"^```python\n[^`]*^```\n\n```text\n([^`]*)^```", re.MULTILINE)
ON_A_GPU = re.compile(r'^.*(cupy|device="cuda").*$', re.MULTILINE)


def code_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S))


def words(line, number=float):
    return [number(word) if re.fullmatch(r"-?\d+\.\d+", word) else word for word in line.split()]


def roughly(word):
    """Last digits, and a simulated p-value, may differ from one processor to the next."""
    return pytest.approx(float(word), rel=2e-3, abs=0.05)


def name_of(page):
    return page.stem + "-gpu" * bool(ON_A_GPU.search(code_of(page)))


@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page)], ids=name_of)
def test_the_code_on_a_page_runs_and_prints_what_is_shown(page, tmp_path, monkeypatch, capsys):
    code = code_of(page)
    if not {"cupy", "torch-cuda"} <= set(PRESENT):
        code = ON_A_GPU.sub("", code)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    torch.manual_seed(0)
    exec(compile(code, page, "exec"), {})
    printed = [words(line) for line in capsys.readouterr().out.splitlines()]
    for line in "".join(OUTPUT.findall(page.read_text("utf-8"))).splitlines():
        assert line == "..." or words(line, roughly) in printed, line


def test_the_readme_imports_only_what_its_install_line_brings():
    imported = set()
    for node in ast.walk(ast.parse(code_of(ROOT / "README.md"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            imported |= {getattr(node, "module", alias.name).split(".")[0] for alias in node.names}
    assert "gmm_accel" in imported
    assert imported - sys.stdlib_module_names <= {"gmm_accel", "numpy", "scipy", "sklearn"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w-]", "", h.replace(" ", "-")).lower() for h in headings]


def test_the_reference_lists_every_public_name():
    text = (ROOT / "docs" / "api.md").read_text("utf-8")
    listed = {
        f"{module}.{name}".lstrip(".")
        for module, block in re.findall(r"currentmodule:: gmm_accel(\S*)(.*?)```", text, re.S)
        for name in re.findall(r"^   (\w+)$", block, re.M)
    }
    assert listed == {name for name in PUBLIC if name.rpartition(".")[0] not in PUBLIC}


def test_the_changes_begin_with_this_version():
    assert re.findall(r"^## (.*)", (ROOT / "CHANGELOG.md").read_text("utf-8"), re.M)[0] in (
        ga.__version__,
        "Unreleased",
    )


@pytest.fixture
def run(capsys):
    """Runs an example in this process, which has its imports, and gives the numbers it prints."""

    def run(example):
        runpy.run_path(str(ROOT / "examples" / f"{example}.py"), run_name="__main__")
        return [float(number) for number in re.findall(r"\d\.\d+", capsys.readouterr().out)]

    return run


def test_noisy_labels_are_found(run):
    precision, recall = run("noisy_labels")
    assert precision > 0.9
    assert recall > 0.8


def test_the_density_finds_anomalies_better_than_the_classifier(run):
    by_confidence, by_density = run("anomaly_scores")
    assert by_density > max(by_confidence, 0.9)


def test_the_dask_example_finds_its_groups(run):
    pytest.importorskip("distributed")
    (error,) = run("dask_cluster")
    assert error < 0.02


def test_the_ranks_example_finds_its_groups(run, monkeypatch):
    """This stands in for torchrun, whose own store would listen on every interface."""
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    store = torch.distributed.TCPStore(
        "127.0.0.1", port, is_master=True, master_listen_fd=listener.detach()
    )
    shared = {
        "MASTER_ADDR": store.host,
        "MASTER_PORT": str(port),
        "WORLD_SIZE": "2",
        "LOCAL_WORLD_SIZE": "2",
        "TORCHELASTIC_USE_AGENT_STORE": "True",
        "GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1],
    }
    for name, value in (shared | {"RANK": "0", "LOCAL_RANK": "0"}).items():
        monkeypatch.setenv(name, value)
    environment = os.environ | {"PYTHONPATH": str(ROOT), "RANK": "1", "LOCAL_RANK": "1"}
    other = subprocess.Popen([sys.executable, ROOT / "examples" / "ranks.py"], env=environment)
    try:
        (error,) = run("ranks")
        assert other.wait(60) == 0
    finally:
        other.kill()
    assert error < 0.02
