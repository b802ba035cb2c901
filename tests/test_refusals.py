"""Bad input gets an error that names its cause."""

import re

import numpy as np
import pytest
from kinds import fit_of, rows, schools

import partialpool as pp
from partialpool.base import memory


def spoiled(column, value, frame=None):
    frame = rows() if frame is None else frame
    values = frame[column].astype(object if isinstance(value, str) else float)
    return frame.assign(**{column: values.mask(frame.index == 4, value)})


def formula(text, frame=None, *family, **options):
    return pp.fit(text, rows() if frame is None else frame, *family, **options)


def means(frame=None, by="school", **options):
    return pp.means(rows() if frame is None else frame, "y", by=by, **options)


REFUSALS = {
    "no column 'shcool'. Did you mean 'school'": lambda: means(by="shcool"),
    "'y' must hold numbers, but row 5 has 'absent'": lambda: means(spoiled("y", "absent")),
    "'x' must hold numbers, but row 5 has 'n/k'": lambda: means(spoiled("x", "n/k"), adjust="~ x"),
    "'y' is inf in row 5": lambda: means(spoiled("y", np.inf)),
    "'w' is 0 in row 5, but log(w)": lambda: formula("y ~ log(w) + (1 | school)", spoiled("w", 0)),
    "'y' is constant": lambda: means(rows().assign(y=0.1)),
    "no noise within the groups": lambda: means(rows().assign(y=rows()["u"])),
    "'y' is fitted exactly": lambda: means(rows().assign(y=3 * rows()["x"]), adjust="~ x"),
    "Every group of 'x' has one row": lambda: means(by="x"),
    "at most two rows": lambda: pp.slopes(rows().query("time < 2"), "y", x="x", by="school"),
    "'u' does not vary within any group": lambda: pp.slopes(rows(), "y", x="u", by="school"),
    "'school' has a single group": lambda: means(rows()[:5]),
    "no rows": lambda: means(rows()[:0]),
    "all 3 have a missing value": lambda: means(rows()[:3].assign(y=np.nan)),
    "same length": lambda: means({"y": [1, 2, 3], "school": [1, 1]}),
    "not list": lambda: means([1, 2]),
    "'se' is 0 in row 5, but a standard error": lambda: pp.estimates(spoiled("se", 0, schools()), "y", "se"),
    "'w' is -1 in row 5, but a weight": lambda: means(spoiled("w", -1), weights="w"),
    "'x' varies within a group": lambda: means(toward="~ x"),
    "already give every group": lambda: formula("y ~ school + (1 | school)"),
    "tau must be a finite number": lambda: means(tau=-1),
    "method for the gaussian family must be one of": lambda: means(method="bayes"),
    "one grouping factor": lambda: means(by=["district", "school"], method="moments"),
    "brackets": lambda: formula("y ~ x + (1 | school"),
    "a term is missing": lambda: formula("y ~ x + + (1 | school)"),
    "needs a response": lambda: formula("~ x + (1 | school)"),
    "no groups to pool": lambda: formula("y ~ x"),
    "its own parentheses": lambda: formula("y ~ x + 1 | school"),
    "eval() is not allowed": lambda: formula("y ~ eval(x) + (1 | school)"),
    "appears twice": lambda: formula("y ~ (1 | school) + (x | school)"),
    "'school' and 'u' split the rows in the same way": lambda: formula("y ~ (1 | school) + (1 | u)"),
    "the limit is 5,000": lambda: formula("y ~ C(x) * C(w) + (1 | school)"),
    "'k' is -1 in row 5": lambda: pp.proportions(spoiled("k", -1), "k", "trials", by="school"),
    "'events' is 1.5 in row 5": lambda: pp.rates(spoiled("events", 1.5), "events", by="school"),
    "'k' is 99 in row 5, but there cannot be more": lambda: pp.proportions(spoiled("k", 99), "k", "trials", by="school"),
    "'years' is -2 in row 5": lambda: pp.rates(spoiled("years", -2), "events", "years", by="school"),
    "where the exposure (years) is 0": lambda: pp.rates(spoiled("years", 0).assign(events=1), "events", "years", by="school"),
    "no events at all": lambda: pp.rates(rows().assign(events=0), "events", by="school"),
    "no events in 'c'": lambda: pp.rates(rows().eval("events = events * (arm != 'c')"), "events", by="school", adjust="~ arm + x"),
    "'x' separates": lambda: pp.proportions(rows().eval("hit = x > 0"), "hit", by="school", adjust="~ x"),
    "needs two labels": lambda: pp.proportions(rows(), "arm", by="school"),
    "quadrature=5 needs": lambda: formula("events ~ (x | school)", None, "poisson", quadrature=5),
    "'rater' is repeated within a group": lambda: means(ar1="rater"),
    "ar1= cannot be combined with crossed": lambda: formula("y ~ (1 | school) + (1 | rater)", ar1="time"),
    "ar1= cannot be combined with robust=": lambda: means(robust=True, ar1="time"),
    "robust= cannot be combined with family='poisson'": lambda: formula("events ~ (1 | school)", None, "poisson", robust=True),
    "category 'z', which the fit never saw": lambda: fit_of("lines").predict(rows().assign(arm="z")),
    "called 's1'. Did you mean": lambda: fit_of("means").explain("s1"),
    "no random term of school 'X'. Did you mean 'x'": lambda: fit_of("lines").groups(term="X"),
    "no factor 'class'": lambda: fit_of("lines").groups("class"),
    "given must be one of": lambda: fit_of("means").groups(given="none"),
    "level must be": lambda: fit_of("means").groups(level=95),
    "different rows": lambda: pp.compare(fit_of("means"), means(rows()[1:])),
    "no fixed term 'arm[b]'. Did you mean": lambda: fit_of("lines").hypothesis("arm[b]"),
}  # fmt: skip


@pytest.mark.parametrize("cause", REFUSALS)
def test_refused(cause):
    with pytest.raises(pp.PartialPoolError, match=re.escape(cause)):
        REFUSALS[cause]()


def test_later_aliased_columns_are_dropped_and_named():
    fit = formula("y ~ x + w + total + (1 | school)", rows().eval("total = x + w"))
    assert list(fit.fixed["term"]) == ["Intercept", "x", "w"] and "'total'" in fit.notes[0]


def test_work_that_cannot_fit_in_memory_is_refused_with_its_size(monkeypatch):
    monkeypatch.setattr(memory, "available", lambda: 1e9)
    with pytest.raises(pp.PartialPoolError, match=r"about 14\.4 GB of memory, and 1\.0 GB is free"):
        fit_of("means").draws(100_000_000)
