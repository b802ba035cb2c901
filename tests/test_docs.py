"""Every example in the manual runs, and prints what the manual shows."""

import doctest
import inspect
import re
import shlex
import shutil
from functools import partial

import pandas as pd
import pytest
from matplotlib import pyplot
from support import EXAMPLES

import partialpool as pp
from partialpool.present.plots import Plots
from partialpool.sklearn import PoolingEncoder

ROOT = EXAMPLES.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_examples(page, command, tmp_path, monkeypatch):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    names, runner = {}, doctest.DocTestRunner(optionflags=FLAGS)
    for language, block in re.findall(
        r"^```(\w+)\n(.*?)^```", page.read_text("utf-8"), re.S | re.M
    ):
        assert language in ("pycon", "console", "sh", "text")
        if language == "pycon":
            examples = doctest.DocTestParser().get_doctest(block, names, page.name, None, 0)
            with pd.option_context("display.width", 200, "display.max_columns", 30):
                assert not runner.run(examples, clear_globs=False).failed
            names = examples.globs
        for example in re.split(r"^\$ ", block, flags=re.M)[1:] if language == "console" else ():
            line, shown = example.split("\n", 1)
            status, output, error = command(*shlex.split(line)[1:])
            assert status == 0, error
            assert not shown or doctest.OutputChecker().check_output(
                shown, output + error, FLAGS
            ), output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def public():
    """Each public name, with its object."""
    for module in (pp, pp.plan):
        for name in set(module.__all__) - {"plan"}:
            yield f"{module.__name__}.{name}", getattr(module, name)
    for owner in (pp.Fit, Plots, pp.plan.Plan, pp.plan.ModelPlan):
        for name in dir(owner):
            member = getattr(owner, name)
            if name[0] != "_" and (callable(member) or hasattr(member, "__get__")):
                yield f"{owner.__name__}.{name}", member
    yield from ((f"Summary.{name}", getattr(pp.Summary, name)) for name in ("n_obs", "save"))
    yield "PoolingEncoder", PoolingEncoder
    for name in ("fit", "fit_transform", "transform", "get_feature_names_out"):
        yield f"PoolingEncoder.{name}", getattr(PoolingEncoder, name)


PUBLIC = dict(public())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("docstrings")
    shutil.copytree(EXAMPLES, path / "examples")
    return path


@pytest.mark.parametrize("name", sorted(PUBLIC))
def test_a_docstring_has_parameters_a_result_and_an_example_that_runs(name, folder, monkeypatch):
    member = PUBLIC[name]
    text = inspect.getdoc(member)
    if inspect.isfunction(member):
        for parameter in set(inspect.signature(member).parameters) - {"self"}:
            assert re.search(rf"^(\*{{0,2}}\w+, )*\*{{0,2}}{parameter}\b", text, re.M), parameter
    assert inspect.isclass(member) or "Returns\n---" in text
    monkeypatch.chdir(folder)
    examples = doctest.DocTestParser().get_doctest(text, {"pp": pp}, name, None, 0)
    assert examples.examples
    with pd.option_context("display.width", 200, "display.max_columns", 30):
        assert not doctest.DocTestRunner(optionflags=FLAGS).run(examples).failed
    pyplot.close("all")


def test_the_reference_names_everything_public():
    reference = (ROOT / "docs" / "reference" / "calls.md").read_text("utf-8")
    code = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", reference))))
    calls = [call for call in map(partial(getattr, pp), pp.__all__) if inspect.isfunction(call)]
    names = [*pp.__all__, *pp.plan.__all__, *(name for name in dir(pp.Fit) if name[0] != "_")]
    names += [name for call in calls for name in inspect.signature(call).parameters]
    assert [name for name in names if name not in code] == []
