import formulaic
import numpy as np
import pytest
from kinds import rows
from support import close, same_tables

import partialpool as pp


@pytest.mark.parametrize(
    "terms",
    [
        "x * arm", "0 + arm + x:arm", "arm:C(district)", "0 + arm:C(district)", "arm * passed * x",
        "arm/x + log(w)", "(x + u + arm)**2", "poly(x, 3) + I(w > 1)", "bs(x, df=5) + scale(u)",
        "x + np.sqrt(w) + center(u):passed - 1",
    ],
)  # fmt: skip
def test_columns_are_those_of_formulaic(terms):
    matrix = formulaic.model_matrix(terms, rows())
    named = matrix.set_axis([f"c{i}" for i in range(matrix.shape[1])], axis=1)
    want = pp.fit(f"y ~ 0 + {' + '.join(named)} + (1 | rater)", rows().join(named))
    fit = pp.fit(f"y ~ {terms} + (1 | rater)", rows())
    assert list(fit.fixed["term"]) == list(matrix)
    close(fit.fixed[["estimate", "se"]], want.fixed[["estimate", "se"]], 1e-5)
    close(fit.predict(rows()[5:8], given="all")["estimate"], fit.fitted[5:8])


def test_names_and_powers_as_r_users_write_them():
    frame = rows().rename(columns={"y": "yield", "x": "Sepal.Length", "w": "dose (mg)"})
    fit = pp.fit(
        "log(yield) ~ I(Sepal.Length^2) + log(`dose (mg)`) + factor(district) + (1 | rater)", frame
    )
    want = pp.fit("log(y) ~ I(x * x) + log(w) + C(district) + (1 | rater)", rows())
    close(fit.fixed["estimate"], want.fixed["estimate"])


def test_uncorrelated_terms_two_ways():
    fit = pp.fit("y ~ x + (1 | school) + (0 + x | school)", rows())
    same_tables(fit.variances, pp.fit("y ~ x + (x || school)", rows()).variances)
    assert fit.correlations.empty


def test_a_groups_value_takes_group_level_columns_and_at():
    fit = pp.fit("y ~ x * u + arm + (x | school)", rows())
    beta, u = fit.fixed.set_index("term")["estimate"], rows().groupby("school")["u"].first()
    close(fit.groups(term="x", given="all")["population"], beta["x"] + beta["x:u"] * u)
    new = u.reset_index().assign(x=2, arm="c")
    columns = ["estimate", "se", "lower"]
    same_tables(fit.groups(at={"x": 2, "arm": "c"})[columns], fit.predict(new)[columns])


def test_a_categorical_random_term_is_a_level_or_a_difference():
    levels, steps = (pp.fit(f"y ~ passed + ({one} + passed | school)", rows()) for one in "01")
    no, yes = (
        levels.groups(term=f"passed[{label}]", given="all")["estimate"] for label in ("no", "yes")
    )
    close(steps.groups(term="Intercept", given="all")["estimate"], no, 1e-4)
    close(steps.groups(term="passed[T.yes]", given="all")["estimate"], yes - no, 0, 1e-3)


@pytest.mark.parametrize(
    "code",
    [
        "I(open('{}', 'w'))", "__import__('os').mkdir('{}')", "{{open('{}', 'w')}}", "I(x.tofile('{}'))",
        "poly(x, open('{}', 'w'))", "I([open('{}', 'w') for _ in x])", "I((lambda: open('{}', 'w'))())",
        "np.savetxt('{}', x)", "offset(open('{}', 'w'))", "(open('{}', 'w') | rater)",
    ],
)  # fmt: skip
def test_a_formula_cannot_run_code(code, tmp_path):
    with pytest.raises(pp.PartialPoolError):
        pp.fit(f"y ~ {code.format((tmp_path / 'ran').as_posix())} + (1 | school)", rows())
    assert not list(tmp_path.iterdir())


def test_a_huge_power_is_refused_at_once():
    with pytest.raises(pp.PartialPoolError, match="no finite value"):
        pp.fit("y ~ I(x * 9**9**9**9) + (1 | school)", rows())


def test_dates_count_in_days():
    days = np.datetime64("2020-01-01") + rows()["time"].to_numpy() * np.timedelta64(7, "D")
    fit = pp.slopes(rows().assign(day=days), "y", x="day", by="school")
    assert "counted in days" in fit.notes[0]
    close(
        7 * fit.groups()["estimate"],
        pp.slopes(rows(), "y", x="time", by="school").groups()["estimate"],
        1e-4,
    )


@pytest.mark.parametrize(
    "typed, meant",
    [
        ("(x - 1)", "0 + x"), ("u + (0 + x)", "0 + u + x"), ("(x - 1) + 1", "x"), ("u * (x - 1)", "0 + u * x"),
        ("0 + x - (u - 1)", "x"), ("I(x - 1) + log(w + 0)", "x + log(w)"), ("x %in% arm", "x:arm"),
        ("arm + (x + u) %in% arm", "arm / (x + u)"), ("x %in% arm * u", "x:arm * u"),
    ],
)  # fmt: skip
def test_brackets_and_nesting_mean_what_they_do_in_r(typed, meant):
    fit, want = (pp.fit(f"y ~ {terms} + (1 | school)", rows()) for terms in (typed, meant))
    assert len(fit.fixed) == len(want.fixed)
    close(fit.fitted, want.fitted)


def test_a_power_costs_no_more_than_its_terms():
    fit, want = (pp.fit(f"y ~ {t} + (1 | school)", rows()) for t in ("(x + u + w)^99", "x * u * w"))
    assert sorted(fit.fixed["term"]) == sorted(want.fixed["term"])
    with pytest.raises(pp.PartialPoolError, match="over 4,096 terms"):
        pp.fit(f"y ~ ({' + '.join(f'v{i}' for i in range(30))})^5 + (1 | school)", rows())
