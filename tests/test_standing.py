"""The printout's main finding: who stands out."""

import numpy as np
from kinds import fit_of

import partialpool as pp


def words(fit):
    return " ".join(str(fit).split())


def test_the_groups_named_are_those_beyond_the_closed_forms_limit():
    # With mean 0, tau 1 and se 1, a group is N(y / 2, 1/2): it is clear when |y| > 2.772.
    data = {"g": list("abcdef"), "y": [2.7, 2.8, 5, -2.8, -2.7, 0], "se": [1] * 6}
    text = words(pp.estimates(data, "y", "se", by="g", mean=0, tau=1))
    finding = "2 groups are clearly above it: c and b. 1 group is clearly below it: d. The other 3 "
    assert 0 < text.index(finding) < text.index("borrowed")


def test_no_group_is_named_when_groups_do_not_differ():
    rng = np.random.default_rng(0)
    data = {"g": np.arange(200), "y": rng.normal(size=200), "se": np.ones(200)}
    assert "No group is clearly above or below it." in words(pp.estimates(data, "y", "se", by="g"))


def test_groups_with_their_own_expectations_are_set_against_those():
    table = fit_of("rates").groups()
    count = (table["lower"] > table["population"]).sum()
    assert count > 1 and f"{count} groups are clearly above expectation" in words(fit_of("rates"))


def test_the_printout_leaves_out_what_does_not_concern_its_reader():
    text = words(fit_of("proportions nested"))
    assert "design effect" not in text and "successes" not in text
