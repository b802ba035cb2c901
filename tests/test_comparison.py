"""`compare` tells the same rows, and nested models, from the data and not from names."""

import numpy as np
import pytest
from kinds import rows
from scipy.stats import chi2
from support import close, same_tables

import partialpool as pp


def table():
    return rows().assign(
        twice=2 * rows()["x"] + 1, dose=rows()["rater"] ** 2, copy=rows()["school"],
        area="d" + (rows()["district"] // 2).astype(str),
    )  # fmt: skip


def fit_of(terms, frame=None, **options):
    formula = f"y ~ {terms}" + ("" if "|" in terms else " + (1 | school)")
    return pp.fit(formula, table() if frame is None else frame, **options)


def summed(terms):
    return fit_of(terms, pp.summarize(f"y ~ {terms} + (1 | school)", table()))


@pytest.mark.parametrize(
    "small, large, df, boundaries",
    [
        ("x", "poly(x, 3)", 2, 0),
        ("scale(x)", "x * arm", 4, 0),
        ("x", "bs(x, df=5)", 4, 0),
        ("x", "twice + u", 1, 0),
        ("dose", "C(dose)", 4, 0),
        ("area", "C(district)", 2, 0),
        ("0 + arm", "arm + x", 1, 0),
        ("offset(x)", "x", 1, 0),
        ("x + (1 | copy)", "x + (twice | school)", 2, 1),
        ("x + (x || school)", "x + (twice | school)", 1, 0),
        ("arm + (1 | school/arm)", "arm + (0 + arm | school)", 4, 0),
    ],
)
def test_nested(small, large, df, boundaries):
    found = pp.compare(fit_of(large, method="ml"), fit_of(small, method="ml")).iloc[1]
    rise = 2 * (fit_of(large, method="ml").loglik - fit_of(small, method="ml").loglik)
    p = chi2.sf(rise, df - np.arange(boundaries + 1)).mean()
    close(found[["statistic", "df", "p"]], [rise, df, p])


@pytest.mark.parametrize(
    "small, large",
    [
        ("x", "u + w"),
        ("log(w)", "poly(w, 2)"),
        ("bs(x, df=4)", "bs(x, df=5)"),
        ("x", "x + u + offset(w)"),
        ("1", "0 + x + u"),
        ("arm:x", "x + C(rater)"),
        ("(1 | rater)", "x + (1 | school)"),
        ("(x | school)", "x + u + (x || school)"),
        ("(x || school)", "u + (twice || school)"),
    ],
)
def test_not_nested(small, large):
    assert pp.compare(fit_of(small), fit_of(large))["p"].isna().all()


def test_known_values_and_residuals():
    def p(small, large):
        fits = (pp.means(rows(), "y", by="school", **options) for options in (small, large))
        return pp.compare(*fits)["p"][1]

    assert p({"tau": 0}, {}) > 0 and p({"mean": 10}, {}) > 0 and p({}, {"ar1": "time"}) > 0
    assert np.isnan(p({"tau": 1}, {"tau": 2, "adjust": "~ x"}))
    assert np.isnan(p({"ar1": "time"}, {"variance_by": "arm"}))


def test_counts_are_nested_only_under_the_same_exposure():
    rates = pp.rates(rows(), "events", "years", by="school")
    terms = "x + offset(log(years))", "log(years)", "x"
    fits = [pp.fit(f"events ~ {term} + (1 | school)", rows(), "poisson") for term in terms]
    assert [pp.compare(rates, fit)["df"][1] == 1 for fit in fits] == [True, True, False]


def test_the_units_of_a_column_and_the_order_of_rows_change_nothing():
    want = pp.compare(fit_of("x"), fit_of("x + (x | school)"))
    assert set(want["method"]) == {"reml"}
    for other in (table().assign(x=1000 * rows()["x"]), table().sample(frac=1, random_state=0)):
        same_tables(pp.compare(fit_of("x"), fit_of("x + (x | school)", other)), want, 1e-5)


def test_sums_compare_as_their_rows_do():
    want = pp.compare(fit_of("I(x - 1)"), fit_of("x * arm"))[["loglik", "p"]]
    for small in (summed("I(x - 1)"), fit_of("I(x - 1)")):
        same_tables(pp.compare(small, summed("x * arm"))[["loglik", "p"]], want, 1e-5)
    assert pp.compare(summed("log(w)"), summed("w + x"))["p"].isna().all()


def test_other_rows_are_refused_though_their_totals_agree():
    passes = np.flatnonzero(rows()["passed"] == "yes")
    for one, other in [(passes[:4], passes[-4:]), (passes[:1], passes[2:3])]:
        small = pp.fit("passed ~ x + (1 | school)", rows().drop(one), "binomial")
        large = pp.fit("passed ~ x + u + (1 | school)", rows().drop(other), "binomial")
        with pytest.raises(pp.PartialPoolError, match="different rows"):
            pp.compare(small, large)
    with pytest.raises(pp.PartialPoolError, match="different rows"):
        pp.compare(fit_of("1"), fit_of("x", table().assign(y=rows()["y"].to_numpy()[::-1])))
