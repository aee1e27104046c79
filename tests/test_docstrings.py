"""Every public name documents its parameters and its result, and its examples run."""

import doctest
import inspect
import re
from importlib import import_module
from importlib.util import find_spec

import pytest

MODULES = {"": "numpy", ".reference": "scipy", ".plot": "matplotlib", ".torch": "torch"}
WITH_EXAMPLES = [
    "GaussianMixture", "StudentMixture", "BayesianGaussianMixture", "GaussianMixtureModel",
    "MixtureClassifier", "Mixture", "Prior", "batches", "em_step", "fit_batch", "load",
    "select_model", "bootstrap", "likelihood_ratio_test", "merge_components",
    "MixtureRegressor", "m_step", "plot.plot_mixture",
]  # fmt: skip
RESULTS = [  # which users read, and do not build
    "BatchFit", "Bootstrap", "LikelihoodRatioTest", "Merging", "Progress", "Selection",
    "Statistics",
]  # fmt: skip
INHERITED_HOOKS = ["extra_repr"]


def members(cls):
    """The public methods and properties that the package gives a class."""
    for name, member in inspect.getmembers_static(cls):
        function = getattr(member, "fget", getattr(member, "__func__", member))
        ours = inspect.isfunction(function) and function.__module__.startswith("gmm_accel")
        if ours and not name.startswith("_") and name not in INHERITED_HOOKS:
            yield name, member if isinstance(member, property) else function


def public():
    for suffix, library in MODULES.items():
        module = import_module(f"gmm_accel{suffix}") if find_spec(library) else None
        for name in getattr(module, "__all__", ()):
            label, thing = f"{suffix}.{name}".lstrip("."), getattr(module, name)
            yield label, thing
            if inspect.isclass(thing):
                yield from ((f"{label}.{own}", member) for own, member in members(thing))


PUBLIC = dict(public())


MADE = [
    name
    for name, thing in PUBLIC.items()
    if inspect.isclass(thing) and name not in RESULTS and not issubclass(thing, Warning)
]


def heads(thing, title):
    """The lines that begin the entries in a section of a numpydoc docstring."""
    section = rf"^{title}\n-{{{len(title)}}}\n(.*?)(?=^\w[\w ]*\n---|\Z)"
    found = re.search(section, inspect.cleandoc(thing.__doc__), re.M | re.S)
    return re.findall(r"^\S.*", found[1], re.M) if found else []


def entries(thing, title):
    """The names that such a section lists."""
    lines = heads(thing, title)
    return {name for line in lines for name in re.findall(r"[*\w]+", line.partition(":")[0])}


@pytest.mark.parametrize("name", PUBLIC)
def test_it_documents_its_parameters_and_its_result(name):
    thing = PUBLIC[name]
    if isinstance(thing, property):
        owner, _, own = name.rpartition(".")
        assert thing.__doc__ or own in entries(PUBLIC[owner], "Attributes")
        return
    assert thing.__doc__
    if inspect.isclass(thing) and issubclass(thing, Warning):
        return
    if name in RESULTS:
        assert entries(thing, "Attributes") == set(inspect.signature(thing).parameters)
        return
    signature, listed = inspect.signature(thing), entries(thing, "Parameters")
    taken, listed = set(signature.parameters) - {"self", "cls"}, {n.lstrip("*") for n in listed}
    if "others" in listed:  # "As for GaussianMixture"
        listed = listed - {"others"} | taken & set(PUBLIC["GaussianMixture"]().get_params())
    assert listed == taken
    if not inspect.isclass(thing) and signature.return_annotation not in (None, "None"):
        assert entries(thing, "Returns")


@pytest.mark.parametrize(
    "name", [name for name in PUBLIC if inspect.isroutine(PUBLIC[name])] + MADE
)
def test_a_parameter_with_a_type_gives_its_true_default(name):
    parameters = inspect.signature(PUBLIC[name]).parameters
    for line in heads(PUBLIC[name], "Parameters"):
        names, _, kind = line.partition(" : ")
        own = [parameters[each].default for each in names.split(", ") if each in parameters]
        defaults = [default for default in own if default is not inspect.Parameter.empty]
        if kind not in ("", "ignored") and defaults:
            stated = " and ".join(map(repr, defaults)).replace("'", '"')
            assert kind.endswith("optional" if set(defaults) == {None} else f"default {stated}")


def test_the_main_names_have_examples():
    assert [name for name in WITH_EXAMPLES if ">>>" not in PUBLIC[name].__doc__] == []


EXAMPLES = {thing.__doc__: name for name, thing in PUBLIC.items() if ">>>" in (thing.__doc__ or "")}


@pytest.mark.parametrize("text", EXAMPLES, ids=EXAMPLES.get)
def test_an_example_gives_what_it_shows(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    example = doctest.DocTestParser().get_doctest(text, {}, EXAMPLES[text], None, 0)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(example)
    assert attempted
    assert not failed
