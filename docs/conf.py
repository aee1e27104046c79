"""The settings of the site that ``nox -s docs`` builds."""

import re

from sphinx.application import Sphinx

import gmm_accel

project, release = "gmm_accel", gmm_accel.__version__
extensions = [
    "myst_parser",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx_gallery.gen_gallery",
]
templates_path = ["_templates"]
exclude_patterns = ["_templates"]
myst_heading_anchors = 3
smartquotes = False  # so that a value such as "full" can be copied

html_theme, html_title = "furo", f"gmm_accel {release}"
html_show_copyright = html_copy_source = False

default_role = "py:obj"  # so that `Mixture` in a docstring is a link
autodoc_typehints, autodoc_member_order = "none", "bysource"
numpydoc_show_class_members, numpydoc_attributes_as_param_list = False, True
# Without this, two pages would have one name where file names ignore case.
autosummary_filename_map = {"gmm_accel.bootstrap": "gmm_accel.bootstrap-function"}
toc_object_entries_show_parents = "hide"

sphinx_gallery_conf = {
    "examples_dirs": "../examples/gallery",
    "gallery_dirs": "gallery",
    "backreferences_dir": "gallery/backreferences",
    "filename_pattern": r"\.py$",
    "within_subsection_order": "FileNameSortKey",
    "download_all_examples": False,
    "write_computation_times": False,
    "capture_repr": (),
}


def setup(app: Sphinx) -> None:
    app.connect("autodoc-skip-member", _is_a_hook)


def _is_a_hook(app: Sphinx, what: str, name: str, *_: object) -> bool | None:
    """Methods that only scikit-learn and torch call. None leaves the choice to Sphinx."""
    return True if re.fullmatch(r"set_\w+_request|get_metadata_routing|extra_repr", name) else None
