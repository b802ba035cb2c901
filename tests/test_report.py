"""What the report says, and the numbers that it gives its page."""

import base64
import gzip
import io
import json
import re

import numpy as np
import pandas as pd
import pytest
from kinds import fit_of, rows
from support import EXAMPLES, close, table

import partialpool as pp
from partialpool.present.report import listing


@pytest.fixture
def written(tmp_path):
    """A fit's page as text, and the numbers of each of its views."""

    def write(fit, **options):
        fit.report(tmp_path / "page.html", **options)
        page = (tmp_path / "page.html").read_text("utf-8")
        views = re.findall(r'id="numbers-\d+">(.*?)</script>', page)
        return " ".join(page.split('<script type="application/json"')[0].split()), [
            json.loads(view) for view in views
        ]

    return write


def unpacked(text):
    return gzip.decompress(base64.b64decode(text)).decode()


def estimates(count, sd, seed=0):
    rng = np.random.default_rng(seed)
    errors = rng.uniform(0.5, 2, count)
    values = rng.normal(0, sd, count) + rng.normal(0, errors)
    return pp.estimates({"g": np.arange(count), "y": values, "se": errors}, "y", "se", by="g")


def test_the_highest_comes_with_its_ranks_and_every_group_with_its_explanation(written):
    fit = pp.means(table("radon"), "log_radon", by="county")
    text, [view] = written(fit)
    worst = fit.ranks().set_index("county").loc["BLUE EARTH", "upper"]
    assert f"BLUE EARTH, whose true rank could be anywhere from 1st to {worst}" in text
    assert json.loads(unpacked(view["explanations"][0]))[40] == fit.explain(view["labels"][40])


def test_no_highest_is_named_when_the_groups_do_not_differ(written):
    text, [view] = written(estimates(60, sd=0))
    assert "None of the 60 groups is clearly above or below" in text
    assert "highest estimate" not in text and view["named"]["groups"] == []


@pytest.mark.parametrize("options", [{"level": 0.5}, {"given": "all"}], ids=str)
def test_the_pictures_and_the_download_hold_the_table_that_was_asked_for(written, options):
    fit = fit_of("means")
    _, [view] = written(fit, **options)
    wanted = fit.groups(**options).set_index("school").loc[view["labels"]]
    download = pd.read_csv(io.StringIO(unpacked(view["csv"])))
    for name in ("own", "estimate", "lower", "upper"):
        close(view["values"][name], wanted[name], 1e-5)
        close(download[name], wanted[name], 1e-5)


def test_every_factor_and_term_has_a_view_and_the_one_asked_for_is_first(written):
    fit = fit_of("crossed")
    _, views = written(fit, factor="rater")
    tables = fit.groups("rater"), fit.groups("school"), fit.groups("school", "x")
    assert len(views) == 3
    for view, wanted in zip(views, tables, strict=True):
        close(view["values"]["estimate"], np.sort(wanted["estimate"])[::-1], 1e-5)


def test_the_spread_of_true_values_is_that_of_the_simulation(written):
    text, _ = written(estimates(1000, sd=1))
    ends = re.search(r"true values run from about (\S+) to (\S+)\.", text).groups()
    close(list(map(float, ends)), [-1.28, 1.28], 0, 0.12)


def test_a_page_past_its_limit_keeps_both_ends_and_says_so(written, monkeypatch):
    monkeypatch.setattr(listing, "MOST_LISTED", 40)
    fit = estimates(100, sd=2)
    text, [view] = written(fit)
    ordered = np.sort(fit.groups()["estimate"])[::-1]
    close(view["values"]["estimate"], [*ordered[:20], *ordered[-20:]], 1e-5)
    assert "leaves out the 60 others" in text


def test_code_is_kept_for_the_analyst_and_terms_are_explained(written):
    text, _ = written(pp.means(table("radon"), "log_radon", by="county"))
    for_reader, for_analyst = text.split("For the analyst</h2>")
    assert "robust=True" in for_analyst and "pp." not in for_reader.split("</style>")[1]
    assert "<dt>Logit scale</dt>" in written(fit_of("proportions"))[0]


def test_ranks_are_offered_where_the_intervals_share_their_uncertainty(written):
    text, _ = written(pp.fit("diameter ~ 1 + (1 | plate) + (1 | sample)", table("penicillin")))
    assert "None of the 24 groups" in text and "The ranks tell more than the intervals" in text


def test_a_learned_shape_is_drawn_unless_the_population_is_given_as_normal(written):
    fit = fit_of("means, not normal")
    for given, count in ((None, 1), ("normal", 0)):
        titles = [chart["title"] for chart in written(fit, given=given)[1][0]["charts"]]
        assert titles.count(fit.shape().description.removesuffix(".")) == count


def test_a_rating_comes_with_the_shares_that_make_it(written):
    _, [view] = written(pp.ratings(EXAMPLES / "wine.csv", "rating", by="judge"))
    mean = sum(int(answer["label"]) * np.array(answer["shares"]) for answer in view["answers"])
    close(mean, view["values"]["estimate"], 0, 0.01)


@pytest.mark.parametrize(("scale", "neutral"), [("difference", 0), ("ratio", 1)])
def test_two_arms_are_first_set_against_no_difference(written, scale, neutral):
    frame = rows().assign(high=rows()["x"] > 0)
    fit = pp.differences(frame, "k", out_of="trials", between="high", by="school", scale=scale)
    text, [view] = written(fit)
    higher = (fit.groups()["lower"] > neutral).sum()
    assert higher and f"is clearly higher in {higher} groups" in text
    assert view["values"]["arms"].count(1) == higher


def test_each_line_has_its_groups_slope_over_its_groups_span(written):
    fit = fit_of("slopes")
    _, [view] = written(fit)
    at = {name: np.array(values) for name, values in view["values"].items()}
    close(at["x_end"], rows().groupby("school")["x"].max()[view["labels"]], 1e-5)
    slopes = (at["pooled_end"] - at["pooled_start"]) / (at["x_end"] - at["x_start"])
    close(slopes, fit.groups().set_index("school")["estimate"][view["labels"]], 0, 1e-4)


def test_a_relative_table_opens_the_page_with_what_was_observed_and_expected(written):
    fit = fit_of("proportions adjusted")
    text, [view, usual] = written(fit, relative=True)
    wanted = fit.groups(relative=True).set_index("school").loc[view["labels"]]
    close(view["values"]["expected"], wanted["expected"], 1e-5)
    assert set(view["values"]["reference"]) == {1} and usual["title"].startswith("Proportion")
    assert f"{(wanted['lower'] > 1).sum()}</b> clearly above" in text


def test_over_time_the_page_leads_with_the_latest_period_and_ranks_within_each(written):
    fit = pp.means(rows().query("time < 4"), "y", by="school", over="time")
    text, [view] = written(fit)
    at = pd.DataFrame(view["values"]).assign(school=view["labels"])
    assert "18 groups in 3" in text and view["rivals"] == [18] * 4
    assert set(at["period"][view["named"]["groups"]]) == {3} and at["rank_upper"].max() == 18
    path = at.query("school == 's03'").sort_values("period")
    close(path["estimate"], fit.groups().query("school == 's03'")["estimate"], 1e-5)
    close(path["next_estimate"][:-1], path["estimate"][1:], 1e-5)
