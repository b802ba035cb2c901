"""Formulas as R's users type them, against lme4's coefficients, and contrasts."""

import duckdb
import numpy as np
import pandas as pd
import pytest
from kinds import rows
from support import EXAMPLES, close, same_tables

import partialpool as pp

SLEEP = pd.read_csv(EXAMPLES / "sleepstudy.csv")
FROM_LME4 = {
    "ns(Days, df = 3)": [255.525, 50.178, 100.651, 80.309],
    "ns(Days, knots = c(2, 5), Boundary.knots = c(1, 8))": [263.121, 36.152, 71.195, 67.356],
    "bs(Days, 4, degree = 2)": [257.827, 1.566, 43.791, 65.136, 93.692],
    "scale(Days, center = FALSE)": [251.405, 56.036],
    "I(Days^(1/3))": [233.572, 43.847],
    "I(2 * Days %% 3) + (Days > 4 & !Days %in% 7:8)": [282.894, 2.376, 37.786],
    "cut(Days, c(0, 3, 6, 9), include.lowest = TRUE)": [267.375, 35.74, 68.035],
    "ifelse(Days > 6, 'late', ifelse(Days < 2, 'new', 'mid'))": [335.41, -43.87, -74.837],
    "ordered(Days %/% 3)": [307.232, 66.004, -1.443, 0.287],
    "relevel(factor(Days %/% 4), ref = '2')": [343.74, -76.365, -36.716],
    "round(Days / 2) + pmin(Days, 6) + sin(pi * Days / 7)": [260.138, -0.323, 11.52, -18.469],
    "I((Days - mean(Days))^2) + log(Days + 1, base = 3)": [218.293, 1.551, 49.034],
}
SCHEMES = ["sum", "helmert", "poly", "successive"]


@pytest.mark.parametrize("terms", FROM_LME4)
def test_coefficients_in_memory_on_an_engine_and_from_a_file(terms, tmp_path):
    formula = f"Reaction ~ {terms} + (1 | factor(Subject))"
    fit = pp.fit(formula, SLEEP)
    for one in (fit, pp.fit(formula, duckdb.from_df(SLEEP))):
        close(one.fixed["estimate"], FROM_LME4[terms], 0, 1e-3)
    fit.save(tmp_path / "fit.json")
    close(
        pp.load(tmp_path / "fit.json").predict(SLEEP[3:5], given="all")["estimate"], fit.fitted[3:5]
    )


@pytest.mark.parametrize(
    ("terms", "token"),
    [
        ("x + s(w)", "s"), ("d$x", "$"), ("I(x && w)", "&&"), ("x + w > 3", ">"), ("x w", "w"),
        ("C(arm, contr.foo)", "contr.foo"), ("factor(arm, labels = 1:3)", "labels"), (".", "."),
        ("cs(arm | rater)", "cs"), ("(1 | log(w))", "log"), ("I(x %*% w)", "%*%"),
    ],
)  # fmt: skip
def test_a_refusal_marks_its_token(terms, token):
    with pytest.raises(pp.PartialPoolError) as refusal:
        pp.fit(f"y ~ {terms} + (1 | school)", rows())
    *_, line, marks = str(refusal.value).splitlines()
    assert line[marks.index("^") : len(marks)] == token


def test_a_column_named_pi_hides_the_number():
    fit = pp.fit("y ~ I(x * pi) + (1 | school)", rows().rename(columns={"w": "pi"}))
    close(fit.loglik, pp.fit("y ~ I(x * w) + (1 | school)", rows()).loglik)


def test_a_response_can_state_its_levels():
    plain = pp.fit("passed ~ x + (1 | school)", rows(), "binomial")
    turned = pp.fit("relevel(factor(passed), 'yes') ~ x + (1 | school)", rows(), "binomial")
    close(turned.fixed["estimate"], -plain.fixed["estimate"], 1e-4)
    stated = pp.fit("arm ~ x + (1 | school)", rows(), "ordinal", levels=["c", "a", "b"])
    typed = pp.fit("ordered(arm, c('c', 'a', 'b')) ~ x + (1 | school)", rows(), "ordinal")
    close(typed.loglik, stated.loglik)
    numbers = (pp.fit(f"{y} ~ x + (1 | school)", rows(), "ordinal") for y in ("k", "factor(k)"))
    close(*(fit.loglik for fit in numbers))


@pytest.mark.parametrize("scheme", SCHEMES)
def test_contrasts_change_only_the_coefficients(scheme, tmp_path):
    frame = rows().query("arm != 'c' or passed == 'yes'")  # with an empty cell
    formula = "y ~ arm * passed + arm * x + (1 | school)"
    plain, coded = pp.fit(formula, frame), pp.fit(formula, frame, contrasts=scheme)
    coded.save(tmp_path / "fit.json")
    for fit in (coded, pp.load(tmp_path / "fit.json")):
        same_tables(fit.anova(), plain.anova(), 1e-4)
        same_tables(fit.marginal_means("arm"), plain.marginal_means("arm"), 1e-4)
        same_tables(fit.groups(at={"arm": "b"}), plain.groups(at={"arm": "b"}), 1e-4)
    close(*pp.compare(plain, coded)["loglik"])


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_groups_term_is_its_coefficient_under_any_contrasts(scheme):
    fit = pp.fit("y ~ arm * x + (arm | school)", rows(), contrasts={"arm": scheme})
    beta = fit.fixed.set_index("term")["estimate"]
    for term, own in fit.effects().groupby("term"):
        found = fit.groups(term=term, given="all")["estimate"]
        close(found, beta[term] + own["mode"].to_numpy(), 0, 1e-6)


def test_a_plan_keeps_the_pilots_contrasts():
    pilot = pp.fit("y ~ C(arm, contr.sum) + (1 | school)", rows())
    a, b = pilot.fixed["estimate"][1:]
    power = pilot.plan(rows().query("arm != 'c'")).power(2)
    close(power["effect"][1], (a - b) / 2)
    with pytest.raises(pp.PartialPoolError, match="lacks the level 'd'"):
        pilot.plan(rows().replace({"arm": {"c": "d"}}))


def test_contrasts_for_a_number_are_refused():
    with pytest.raises(pp.PartialPoolError, match=r"factor\(rater\)"):
        pp.fit("y ~ rater + (1 | school)", rows(), contrasts={"rater": "sum"})


def test_the_intercept_beside_log_size_is_a_typical_groups():
    logs = np.log(rows().groupby("school")["y"].transform("size"))
    frame = rows().assign(size=logs - logs.groupby(rows()["school"]).first().mean())
    fit = pp.fit("y ~ x + (1 | school)", rows(), toward_size=True)
    close(fit.fixed["estimate"], pp.fit("y ~ x + size + (1 | school)", frame).fixed["estimate"])


def test_the_populations_line_needs_no_groups():
    fit = pp.fit("Reaction ~ Days + (Days | Subject)", SLEEP)
    line = fit.predict({"Days": [0, 12]}, effects=False, given="variances")
    x = np.array([[1, 0], [1, 12]])
    close(line["estimate"], x @ fit.fixed["estimate"])
    close(line["se"] ** 2, np.diag(x @ fit.vcov @ x.T))
