"""Type III tests, marginal means, slopes and pairs, against lmerTest and emmeans."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import studentized_range
from support import DATA, EXAMPLES, close, same_tables

import partialpool as pp
from partialpool.inference.multiplicity import tukey

R = json.loads((DATA / "r_inference_margins.json").read_text("utf-8"))
ROWS = pd.DataFrame(R["rows"])
NUMBERS = ["estimate", "se", "df", "p_adjusted"]


def fit_of(terms, rows=ROWS, **options):
    return pp.fit(f"y ~ {terms} + (1 | g)", rows, **options)


def reordered(rows):
    """Other baselines, and the rows in another order."""
    names = ["a", "b", "c", "gap", "reused"]
    levels = {name: pd.Categorical(rows[name], sorted(set(rows[name]))[::-1]) for name in names}
    return rows.assign(**levels).sample(frac=1, random_state=0)


def without_imprint(fit):
    """As a file of format 1 opens."""
    return pp.Fit(replace(fit._fitted, sample=None), "pandas")


@pytest.mark.parametrize("case", R["anova"], ids=lambda case: case["formula"])
def test_type_three(case):
    found, den_df = pp.fit(case["formula"], ROWS).anova(), np.array(case["den_df"], float)
    close(found[["f", "num_df"]].T, [case["f"], case["num_df"]], 1e-3)
    close(found["den_df"][np.isfinite(den_df)], den_df[np.isfinite(den_df)], 1e-3)
    same_tables(pp.fit(case["formula"], reordered(ROWS)).anova(), found, 1e-5)


@pytest.mark.parametrize("df", ["kenward-roger", "cr2", "wald", "lr"])
def test_no_method_depends_on_the_order_of_levels(df):
    same_tables(*(fit_of("a * gap + x", rows).anova(df) for rows in (ROWS, reordered(ROWS))), 1e-4)


def test_a_term_that_another_hides_has_no_test():
    found = fit_of("a + c + x + I(2 * x)").anova()
    assert list(found["term"]) == ["a", "c", "x"] and list(found["num_df"]) == [0, 4, 1]
    close(found["f"], [np.nan, *fit_of("a / c + x").anova()["f"][[2, 1]]])


@pytest.mark.parametrize("case", R["margins"], ids=lambda c: f"{c['method']} {c['formula']}")
def test_margins(case):
    fit, want = pp.fit(case["formula"], ROWS, **(case["fit"] or {})), np.array(case["want"], float)
    found = getattr(fit, case["method"])(**case["options"])
    close(found[NUMBERS[: want.shape[1]]], want, 1e-3, 1e-7)


def test_a_difference_can_be_estimable_where_the_means_are_not():
    fit = fit_of("a * gap + C(week)")
    assert fit.marginal_means("week")[["estimate", "se", "df", "lower"]].isna().all(axis=None)
    close(fit.pairwise("week", against=2)[["estimate", "se"]], fit.fixed[["estimate", "se"]][5:7])


def test_at_sets_an_offset_and_link_leaves_the_scale_alone():
    fit = pp.fit("k ~ a + offset(log(e)) + (1 | g)", ROWS, "poisson")
    rates = fit.marginal_means("a", at={"e": 1})["estimate"]
    close(fit.marginal_means("a", at={"e": 100})["estimate"], 100 * rates)
    close(fit.marginal_means("a", at={"e": 1}, scale="link")["estimate"], np.log(rates))
    close(fit.pairwise("a", against="A", ratios=True)["estimate"], rates[1:] / rates[0])


@pytest.mark.parametrize("terms", ["a * gap + t", "a / c + x", "a * t + I((x - 3) / 2)"])
def test_sums_give_the_same_margins(terms):
    fit = fit_of(terms)
    summed = fit_of(terms, pp.summarize(f"y ~ {terms} + (1 | g)", ROWS))
    same_tables(summed.marginal_means("a"), fit.marginal_means("a"), 1e-5)
    same_tables(summed.anova(), fit.anova(), 1e-5)


def test_a_fit_that_knows_too_little_says_so():
    summed = fit_of("a + log(x)", pp.summarize("y ~ a + log(x) + (1 | g)", ROWS))
    with pytest.raises(pp.PartialPoolError, match="at={'x'"):
        summed.marginal_means("a")
    at = {"x": 3}
    same_tables(summed.marginal_means("a", at=at), fit_of("a + log(x)").marginal_means("a", at=at))
    with pytest.raises(pp.PartialPoolError, match="format 1"):
        without_imprint(fit_of("a * gap")).anova()
    with pytest.raises(pp.PartialPoolError, match="at={'x'"):
        without_imprint(fit_of("a + x", weights="w")).marginal_means("a")
    fit = fit_of("a * b + x + log(year)")
    same_tables(without_imprint(fit).pairwise("a"), fit.pairwise("a"))
    same_tables(without_imprint(fit).anova(), fit.anova())


@pytest.mark.parametrize(
    "call, cause",
    [
        (lambda fit: fit.marginal_means("g"), "no fixed category or number 'g'"),
        (lambda fit: fit.marginal_means("a", at={"z": 1}), "no predictor 'z'"),
        (lambda fit: fit.marginal_means("a", at={"x": []}), "no values"),
        (lambda fit: fit.marginal_means("a", at={"x": [1, None]}), "missing value"),
        (lambda fit: fit.marginal_means("a", at={"x": -1}), "no finite value"),
        (lambda fit: fit.marginal_means("a", at={"a": "D"}), "never saw"),
        (lambda fit: fit.marginal_slopes("a"), "is a category"),
        (lambda fit: fit.pairwise("x"), "two or more levels"),
        (lambda fit: fit.pairwise("a", within="a"), "named twice"),
        (lambda fit: fit.pairwise("a", against="D"), "no level 'D'"),
        (lambda fit: fit.pairwise("a", adjust="scheffe"), "adjust must be"),
        (lambda fit: fit.pairwise("a", ratios=True), "log or logit"),
    ],
)
def test_refusals(call, cause):
    with pytest.raises(pp.PartialPoolError, match=cause):
        call(fit_of("a + log(x)"))


@pytest.mark.parametrize("means, df", [(3, 1), (5, 2.5), (24, 46), (300, 8), (2000, 900)])
def test_the_studentized_range(means, df):
    t = np.array([0.5, 3, 5.5])
    close(tukey(t, np.full(3, df), means), studentized_range.sf(2**0.5 * t, means, df), 2e-4)


@pytest.mark.parametrize("terms", ["x + (1 | g)", "x + a + (x | g)"])
def test_a_likelihood_ratio_is_that_of_two_fits_wherever_the_response_lies(terms):
    def loglik(terms, rows=ROWS):
        return pp.fit(f"y ~ {terms}", rows, method="ml").loglik

    rise = 2 * (loglik(terms) - loglik(terms.removeprefix("x + ")))
    for shift in (0, 1e5, 1e7):
        fit = pp.fit(f"y ~ {terms}", ROWS.assign(y=ROWS["y"] + shift))
        close(
            [fit.anova("lr")["chi2"][0], fit.tests("lr").set_index("term")["chi2"]["x"]], rise, 1e-4
        )


def test_the_summary_has_lme4s_and_metafors_figures():
    sleep = pp.fit("Reaction ~ Days + (Days | Subject)", EXAMPLES / "sleepstudy.csv", method="ml")
    shown = "-875.97 1,763.94 1,783.10 565.5 23.78 5.717 0.08 654.9 251.41 6.968"
    assert set(shown.split()) <= set(sleep.summary().split())
    trials = pp.estimates(EXAMPLES / "bcg.csv", "yi", se="sei").summary()
    assert "Q = 152.23 on 12 df" in trials and "92.22%" in trials and "-3.974" in trials
