"""Values against expectation, against the rows' own arithmetic."""

import numpy as np
import pandas as pd
import pytest
from kinds import fit_of, rows
from scipy.special import expit, logit
from support import EXAMPLES

import partialpool as pp
from partialpool.results.funnel import funnel_of
from partialpool.results.groups import quantity_of


def test_a_standardised_ratio_is_that_of_the_groups_own_rows():
    data, fit = rows(), fit_of("proportions adjusted")
    effects = fit.draws(4000, relative=True)
    table, codes = fit.groups(relative=True), pd.factorize(data["school"])[0]
    intercept, coefficient = fit.fixed["estimate"]
    expected = pd.Series(expit(intercept + coefficient * data["x"])).groupby(codes).mean()
    assert np.allclose(table["expected"], expected)
    assert np.allclose(table["own"], (data["passed"] == "yes").groupby(codes).mean() / expected)
    assert np.allclose(effects.mean(axis=0), table["estimate"], atol=0.02)
    # With the parameters known, a group's level at x = 0 gives its ratio exactly.
    known = logit(fit.groups(at={"x": 0}, given="all")["upper"].to_numpy())
    upper = pd.Series(expit(known[codes] + coefficient * data["x"])).groupby(codes).mean()
    assert np.allclose(fit.groups(relative=True, given="all")["upper"], upper / expected, rtol=3e-3)


def test_value_added_is_the_effect_at_the_groups_own_mean():
    fit, x = fit_of("lines"), rows().groupby("school")["x"].mean().to_numpy()
    modes = fit.effects()["mode"].to_numpy().reshape(-1, 2)
    table = fit.groups(relative=True, given="variances")
    assert np.allclose(table["estimate"], modes[:, 0] + modes[:, 1] * x)
    assert np.allclose(table["own"], table["observed"] - table["expected"])
    assert np.allclose(fit.groups(relative=True)["population"], 0)


def test_an_offset_and_an_exposure_give_the_same_ratios():
    data = rows()
    short = pp.rates(data, "events", "years", by="school", adjust="~ x").groups(relative=True)
    fit = pp.fit("events ~ x + offset(log(years)) + (1 | school)", data, "poisson")
    columns = ["observed", "expected", "own", "estimate", "upper"]
    assert np.allclose(fit.groups(relative=True)[columns], short[columns], rtol=2e-3)


def test_a_rating_is_set_against_expectation_by_a_difference():
    table = pp.ratings(EXAMPLES / "wine.csv", "rating", by="judge").groups(relative=True)
    assert np.allclose(table["own"], table["observed"] - table["expected"])
    assert (
        (table["estimate"] / table["own"]).where(abs(table["own"]) > 0.3, 0.5).between(0, 1).all()
    )


def test_the_funnel_flags_a_bad_group_and_not_one_with_sick_patients():
    rng = np.random.default_rng(0)
    g = np.repeat(np.arange(40), 150)
    x = rng.normal(2.0 * (g == 0))
    data = {"g": g, "x": x, "y": rng.binomial(1, expit(-2 + x + 1.5 * (g == 1)))}
    fitted = pp.proportions(data, "y", by="g", adjust="~ x", tau=0.1)._fitted
    funnel = funnel_of(fitted, quantity_of(fitted, None, None, None, relative=True))
    assert np.flatnonzero(funnel.is_outside).tolist() == [1]


def test_a_saved_fit_still_has_them(tmp_path):
    fit = fit_of("proportions adjusted")
    fit.save(tmp_path / "fit.json")
    got, want = (f.groups(relative=True) for f in (pp.load(tmp_path / "fit.json"), fit))
    assert np.allclose(got.iloc[:, 1:], want.iloc[:, 1:], rtol=0.01, equal_nan=True)


def test_they_stand_at_no_other_place():
    with pytest.raises(pp.PartialPoolError, match="own rows"):
        fit_of("lines").groups(relative=True, at="mean")
