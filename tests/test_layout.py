"""Imports point one way, and fitting knows nothing that is particular to a family."""

import ast
import re
from importlib.util import resolve_name
from pathlib import Path

import gmm_accel as ga

PACKAGE = Path(ga.__file__).parent
LAYERS = [
    "__main__", "_cli", "__init__", "plot", "_plots", "torch", "_torch", "_inference",
    "_estimators", "_fit", "_mixture", "_search", "_em", "_engines", "_data", "_model", "_arrays",
    "_format", "_files",
]  # fmt: skip


def layers_imported_by(path):
    package = ".".join(path.relative_to(PACKAGE.parent).parent.parts)
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{module}.{alias.name}".split(".") for alias in node.names]
            yield from (name[1] for name in names if name[0] == "gmm_accel" and name[1] in LAYERS)


def test_imports_point_down_the_layers():
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "reference.py"}:
        own = LAYERS.index(path.relative_to(PACKAGE).parts[0].removesuffix(".py"))
        assert set(layers_imported_by(path)) <= set(LAYERS[own:]), path


def test_the_reference_shares_no_code():
    assert list(layers_imported_by(PACKAGE / "reference.py")) == []


def test_fitting_names_no_familys_own_fields():
    for path in [*(PACKAGE / "_em").rglob("*.py"), *(PACKAGE / "_search").rglob("*.py")]:
        assert not re.findall("dof|loadings|projections|background", path.read_text("utf-8")), path
