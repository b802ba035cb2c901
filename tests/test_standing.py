"""The printout's main finding: who stands out."""

import numpy as np
from kinds import fit_of
from support import table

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


def test_a_crossed_model_says_when_its_intervals_hide_plain_differences():
    crossed = pp.fit("diameter ~ 1 + (1 | plate) + (1 | sample)", table("penicillin"))
    assert "ranks tell them apart better" in words(crossed)
    assert "ranks tell" not in words(fit_of("means nested"))


def test_a_label_that_names_its_kind_is_not_named_twice():
    data = {"store": ["Store 1", "Store 2", "Depot"], "y": [1, 2, 6], "se": [1, 1, 2]}
    fit = pp.estimates(data, "y", "se", by="store")
    assert fit.explain("Store 1").startswith("Store 1 borrowed")
    assert fit.explain("Depot").startswith("Store Depot borrowed")
