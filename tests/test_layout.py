"""Imports point one way, and a family's particulars stay in its own file."""

import ast
import re
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import gmm_accel as ga
from gmm_accel._model.families import FAMILIES

PACKAGE = Path(ga.__file__).parent
LAYERS = [
    "__main__", "_cli", "plot", "_plots", "__init__", "torch", "_torch", "_inference",
    "_estimators", "_fit", "_mixture", "_search", "_em", "_engines", "_data", "_model", "_arrays",
    "_format", "_files", "_names", "reference",
]  # fmt: skip
PATHS = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def imported_by(path):
    """The package's modules that a file imports anywhere: also in a function, or only for types."""
    package = ".".join(path.relative_to(PACKAGE.parent).parent.parts)
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{module}.{alias.name}" for alias in node.names]
            yield from PATHS.keys() & {name if name in PATHS else module for name in names}


def layer_of(module):
    return LAYERS.index(PATHS[module].relative_to(PACKAGE).parts[0].removesuffix(".py"))


def test_imports_point_down_the_layers():
    for module, path in PATHS.items():
        assert [other for other in imported_by(path) if layer_of(other) < layer_of(module)] == []


def test_no_imports_form_a_circle():
    graph = {module: set(imported_by(path)) for module, path in PATHS.items()}
    assert "gmm_accel._search.search" in graph["gmm_accel._fit"]
    TopologicalSorter(graph).prepare()  # it raises with the circle


def test_each_family_can_be_recognised_by_its_fields():
    assert len({family.record.names for family in FAMILIES}) == len(FAMILIES)


def test_the_reference_shares_no_code():
    assert list(imported_by(PACKAGE / "reference.py")) == []


def test_fitting_names_no_particular_family():
    names = re.compile("dof|loadings|projections|background|student|low_?rank", re.IGNORECASE)
    for layer in ("_data", "_em", "_search", "_fit"):
        for path in (PACKAGE / layer).rglob("*.py"):
            nodes = ast.walk(ast.parse(path.read_text("utf-8")))
            used = [getattr(node, key, "") for node in nodes for key in ("id", "attr", "arg")]
            assert names.findall(" ".join(filter(None, used))) == [], path
