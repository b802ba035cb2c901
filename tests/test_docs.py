"""Every example in the manual runs, and prints what the manual shows."""

import doctest
import inspect
import re
import shlex
import shutil

import pandas as pd
import pytest
from support import EXAMPLES

import partialpool as pp

ROOT = EXAMPLES.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\(([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists()


def test_the_reference_names_everything_public():
    reference = (ROOT / "docs" / "reference.md").read_text("utf-8")
    calls = pp.fit, pp.means, pp.slopes, pp.estimates, pp.proportions, pp.rates, pp.read
    names = [*pp.__all__, *pp.plan.__all__, *(name for name in dir(pp.Fit) if name[0] != "_")]
    names += [name for call in calls for name in inspect.signature(call).parameters]
    assert [name for name in names if not re.search(rf"`[^`]*\b{name}\b[^`]*`", reference)] == []
