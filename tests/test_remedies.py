"""A remedy is a promise, and a finding's sentence is true."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest
from support import close
from test_checks import TIME, G, far_point, grouped

import partialpool as pp
from partialpool.command.main import main


def planted(fault):
    return grouped(np.random.default_rng(0), fault)[1]


def counts():
    rng = np.random.default_rng(0)
    return {"y": rng.poisson(rng.lognormal(1, 0.5, 30)[G] * rng.gamma(2, 0.5, len(G))), "g": G}


def exceptional_study():
    """Among too few studies for the default table to learn their shape."""
    return {"y": np.append(np.random.default_rng(0).normal(0, 1.2, 17), 15), "se": np.ones(18)}


def remedies(fit, check=None, **options):
    found = fit.check(**options)
    return list(found["remedy"] if check is None else found["remedy"][found["check"] == check])


PROMISES = [
    ("outlier", planted("outlier"), "means FILE y --by g"),
    ("outlier", exceptional_study(), "estimates FILE y --se se"),
    ("leverage", far_point(0), "slopes FILE y --x x --by g"),
    ("non_normal", planted("non_normal"), "fit FILE 'y ~ (1 | g)'"),
    ("unequal_variance", planted("unequal_variance"), "means FILE y --by g"),
    ("informative_size", planted("informative_size"), "fit FILE 'y ~ (1 | g)'"),
    ("overdispersion", counts(), "rates FILE y --by g"),
    ("overdispersion", counts(), "fit FILE 'y ~ (1 | g)' --family poisson"),
]


@pytest.mark.parametrize(("check", "data", "line"), PROMISES, ids=[p[2] for p in PROMISES])
def test_the_commands_remedy_runs_and_clears_the_finding(check, data, line, tmp_path, capsys):
    pd.DataFrame(data).to_csv(path := tmp_path / "rows.csv", index=False)
    words = [str(path) if word == "FILE" else word for word in shlex.split(line)]
    main(words)
    added = re.search(rf"Check \({check}\).*?Remedy: add ([^\n]*)", capsys.readouterr().err, re.S)
    assert not main(words + shlex.split(added[1]))
    assert f"Check ({check})" not in capsys.readouterr().err


OPTIONS = [{}, {"mean": 0.0}, {"tau": 1.0}, {"sigma": 2.0}, {"method": "moments"}, {"ar1": "time"}]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("fault", ["outlier", "unequal_variance", "dependence", "informative_size"])
def test_whatever_the_other_options_a_call_runs_and_keeps_the_values(fault, options):
    data = planted(fault)
    fit = pp.means(data, "y", by="g", **options)
    before = fit.groups(given="variances")
    for found in fit.check(time="time").drop_duplicates("remedy").itertuples():
        if found.remedy.startswith("pp."):
            repaired = eval(found.remedy, {"pp": pp, "data": data})
            assert not remedies(repaired, found.check, time="time")
            moved = repaired.groups(given="variances")["estimate"] - before["estimate"]
            assert abs(np.average(moved, weights=before["n"])) < before["se"].mean() / 2


OUTCOMES = {
    "costs": lambda rng, n: rng.lognormal(4, 1.3, n),
    "costs and a slip": lambda rng, n: np.append(1e7, rng.lognormal(4, 1.3, n - 1)),
    "waits": lambda rng, n: rng.exponential(size=n),
    "near a ceiling": lambda rng, n: 100 - rng.gamma(2, size=n),
    "mostly zero": lambda rng, n: rng.binomial(1, 0.1, n) * rng.normal(50, 5, n),
    "gains and losses, mostly zero": lambda rng, n: rng.binomial(1, 0.3, n) * rng.normal(size=n),
    "yes or no": lambda rng, n: rng.binomial(1, 0.05, n),
    "rare large claims": lambda rng, n: rng.normal(size=n) + 9 * rng.binomial(1, 0.04, n),
}


@pytest.mark.parametrize("outcome", OUTCOMES)
def test_robust_is_not_offered_where_it_would_not_give_a_mean(outcome):
    fit = pp.means({"y": OUTCOMES[outcome](np.random.default_rng(0), len(G)), "g": G}, "y", by="g")
    assert remedies(fit) and not any("robust=True" in remedy for remedy in remedies(fit))


@pytest.mark.parametrize("slip", [20, 1e4])
def test_a_few_slips_on_one_side_are_still_repaired(slip):
    data = planted(None)
    clean = pp.means(data, "y", by="g").fixed
    data.loc[[2, 300], "y"] += slip
    (remedy,) = {r for r in remedies(pp.means(data, "y", by="g"), "outlier") if r[:3] == "pp."}
    repaired = eval(remedy, {"pp": pp, "data": data})
    close(repaired.fixed["estimate"], clean["estimate"], 0, clean["se"][0] / 2)


@pytest.mark.parametrize(
    ("values", "cause"),
    [([0, 1], "only two values"), ([3, 7.5, 3], "only two"), ([0] * 9 + [1, 2], "one value in 8")],
)
def test_robust_is_refused_where_there_is_no_scale(values, cause):
    with pytest.raises(pp.PartialPoolError, match=cause):
        pp.means({"y": np.resize(values, len(G)), "g": G}, "y", by="g", robust=True)


@pytest.mark.parametrize("ascending", [True, False])
@pytest.mark.parametrize("key", ["y", "x", "kind"])
def test_sorting_independent_rows_makes_no_dependence(key, ascending):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"g": G, "x": rng.normal(size=len(G)), "kind": rng.integers(2, size=len(G))}
    )
    data["y"] = rng.normal(rng.normal(size=30)[G] + 2 * data["x"] + 3 * data["kind"])
    data = data.assign(yes=data["y"] > 1, visit=TIME // 8).sort_values(key, ascending=ascending)
    fit = pp.means(data, "y", by="g")
    assert not remedies(fit, "dependence") and not remedies(fit, "dependence", time="visit")
    assert not remedies(pp.proportions(data, "yes", by="g"), "dependence")


def test_ar1_is_a_call_only_for_a_column_that_can_be_the_time():
    data = planted("dependence").assign(week=TIME // 3)
    fit = pp.means(data, "y", by="g")
    for time in None, TIME, "week":
        (remedy,) = remedies(fit, "dependence", time=time)
        assert not remedy.startswith("pp.") and "ar1='" not in remedy


def test_variance_by_names_the_column_that_accounts_for_the_noise():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": G, "arm": np.where(G % 2, "a", "b"), "outer": G // 3, "inner": G % 3})
    effect, noise = rng.normal(size=30)[G], rng.normal(size=len(G)) * np.where(G % 2, 3, 1)

    def offered(formula, errors):
        return remedies(pp.fit(formula, data.assign(y=effect + errors)), "unequal_variance")[0]

    assert offered("y ~ arm + (1 | g)", noise).endswith("variance_by='arm')")
    assert offered("y ~ arm + (1 | g)", noise * (1 + 0.8 * (G % 3))).endswith("variance_by='g')")
    assert "tells apart outer:inner" in offered("y ~ (1 | outer/inner)", noise)


@pytest.mark.parametrize("seed", [1, 2, 3, 6])
def test_an_sd_at_zero_is_not_called_a_correlation(seed):
    rng = np.random.default_rng(seed)
    g, x = np.repeat(np.arange(10), 8), np.tile(np.arange(1, 9), 10)
    y = x * rng.normal(1, 0.5, 10)[g] + rng.normal(size=80)
    found = pp.fit("y ~ x + (x || g)", {"y": y, "x": x, "g": g}).check()
    assert (
        "in Intercept is estimated at zero" in found.query("check == 'boundary'")["message"].item()
    )


def test_a_tail_beyond_the_fitted_dispersion_is_called_a_tail():
    rng = np.random.default_rng(0)
    data = {"y": rng.poisson(np.where(rng.random(len(G)) < 0.03, 150, 8)), "g": G}
    (remedy,) = remedies(pp.rates(data, "y", by="g"), "overdispersion")
    repaired = eval(remedy, {"pp": pp, "data": data})
    assert not remedies(repaired, "overdispersion")
    assert "group by g and row" in remedies(repaired, "non_normal")[0]
