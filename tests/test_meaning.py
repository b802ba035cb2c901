"""Every number means what its label says."""

import re
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from support import DATA, close, same_tables, table

import partialpool as pp
from partialpool.results.funnel import funnel_of
from partialpool.results.groups import quantity_of

INVERSES = {
    "identity": lambda eta: eta,
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda eta: -np.expm1(-np.exp(eta)),
    "log": np.exp,
}
STUDIES = {
    "y": np.array([-1.7, -1.5, -1.1, -0.3, -1.4, -0.4, 0.05, 0.0]),
    "se": np.array([0.7, 0.6, 0.5, 0.3, 0.7, 0.15, 0.03, 0.1]),
}


@cache
def wards():
    """12 wards in 4 hospitals, crossed with 5 shifts, with a skewed risk and calendar years."""
    rng = np.random.default_rng(3)
    g = np.repeat(np.arange(12), 60)
    size = len(g)
    d = pd.DataFrame({"g": g, "h": g // 3, "shift": rng.integers(5, size=size)})
    d["u"], d["year"] = rng.normal(size=12)[g], rng.integers(2010, 2021, size)
    d["x"] = rng.gamma(2, 0.6, size) + rng.normal(0, 0.3, 12)[g]
    d["n"], d["o"] = rng.integers(5, 60, size), rng.normal(0.5, 0.5, size)
    eta = -3 + rng.normal(0, 0.4, 12)[g] + rng.normal(0, 0.5, 4)[d.h] + 0.1 * (d.year - 2015)
    eta += (0.8 + 0.2 * d.u + rng.normal(0, 0.2, 12)[g]) * d.x + rng.normal(0, 0.3, 5)[d["shift"]]
    d["y"], d["k"] = eta + rng.normal(0, 0.5, size), rng.binomial(d.n, special.expit(eta))
    return d


def by_brute_force(fit, link, rows, weights=None, offset=0.0, has_effects=True):
    """Gives each ward everyone's rows, and averages what the coefficients predict."""
    values = []
    for g, own in rows.groupby("g").first().iterrows():
        given = rows.assign(u=own.u, Intercept=1.0)
        terms = list(zip(fit.fixed.term, fit.fixed.estimate, strict=True))
        for factor in set(fit.n_groups) - {"shift"} if has_effects else ():
            effects = fit.effects(factor)
            effects = effects[effects.h == own.h] if factor == "h" else effects[effects.g == g]
            terms += zip(effects.term, effects["mode"], strict=True)
        eta = offset + sum(value * given[term.split(":")].prod(axis=1) for term, value in terms)
        values.append(np.average(INVERSES[link](eta), weights=weights))
    return np.array(values)


@pytest.mark.parametrize(
    "link, terms",
    [
        ("identity", "year + x * u + offset(o) + (1 + year | g)"),
        ("identity", "year * x * u + (1 | h/g)"),
        ("logit", "year + x + (1 | g)"),
        ("logit", "year + x * u + offset(o) + (1 | g) + (1 | shift)"),
        ("probit", "year + x + (1 + x | g)"),
        ("cloglog", "year + x + (1 | h/g)"),
        ("log", "year + x * u + offset(log(n)) + (1 | g)"),
    ],
)
def test_a_groups_value_is_its_average_over_all_the_rows(link, terms, tmp_path):
    d = wards()
    response, family = {"identity": ("y", "gaussian"), "log": ("k", "poisson")}.get(
        link, ("cbind(k, n - k)", "binomial")
    )
    fit = pp.fit(f"{response} ~ {terms}", d, family, link=link)
    weights, offset = None if link == "identity" else d.n, d.o if "offset(o)" in terms else 0.0
    got = fit.groups(given="all")
    # The reference stands at the modes, and a posterior mean lies a little off them.
    close((got.estimate - by_brute_force(fit, link, d, weights, offset)) / got.se, 0, 0, 0.12)
    if "h/g" not in terms:
        close(got.population, by_brute_force(fit, link, d, weights, offset, False), 2e-3)
    fit.save(tmp_path / "fit.json")
    same_tables(pp.load(tmp_path / "fit.json").groups(given="all"), got)


@pytest.mark.parametrize("link", ["logit", "log"])
def test_the_average_carries_the_uncertainty_in_each_groups_slope(link):
    d = wards()[::6]
    formula, family = ("k ~ offset(log(n)) +", "poisson")
    if link == "logit":
        formula, family = "cbind(k, n - k) ~", "binomial"
    fit = pp.fit(f"{formula} x + (1 + x | g)", d, family)
    # With one seed, the two coefficients come from the same joint draws.
    levels, slopes = (fit.draws(term=term, given="all") for term in ("Intercept", "x"))
    intercepts = special.logit(levels) if link == "logit" else np.log(levels)
    values = sum(n * INVERSES[link](intercepts + slopes * x) for n, x in zip(d.n, d.x, strict=True))
    values, got = values / d.n.sum(), fit.groups(given="all")
    close((got.estimate - values.mean(axis=0)) / got.se, 0, 0, 0.06)
    close(got.se, values.std(axis=0), 0.08)


def test_a_few_extreme_rows_keep_their_weight_in_an_average_rate():
    d = wards().assign(x=lambda d: np.exp(d.x) / 20)
    d["k"] = np.random.default_rng(0).poisson(np.exp(d.x / d.x.max() * 8 + d.u / 3))
    fit = pp.rates(d, "k", by="g", adjust="~ x")
    close(fit.groups().population, by_brute_force(fit, "log", d, has_effects=False), 1e-9)


@cache
def adjusted():
    return pp.proportions(wards(), "k", "n", by="g", adjust="~ x + year")


def test_the_average_carries_the_uncertainty_in_coefficients_and_effects():
    d, fit = wards(), adjusted()
    x, rng = (
        np.column_stack([d.x**0, d.x, d.year - 2015, np.eye(12)[d.g]]),
        np.random.default_rng(0),
    )
    beta, modes = fit.fixed.estimate.to_numpy(), fit.effects()["mode"].to_numpy()
    mode = np.r_[beta[0] + 2015 * beta[2], beta[1:], modes]
    p = special.expit(x @ mode)
    precision = x.T * (d.n * p * (1 - p)).to_numpy() @ x + np.diag([0] * 3 + [fit.tau**-2] * 12)
    draws = rng.multivariate_normal(mode, np.linalg.inv(precision), 4000)
    values = special.expit(draws[:, :3] @ x[:, :3].T + draws[:, [3]]) @ (d.n / d.n.sum())
    got = fit.groups(given="variances").iloc[0]
    close(got.se, values.std(), 0.05)
    close([got.lower, got.upper], np.quantile(values, [0.025, 0.975]), 0, 0.15 * got.se)


def test_draws_ranks_and_thresholds_are_about_the_tables_values():
    fit = pp.fit("cbind(k, n - k) ~ x * u + (1 | g)", wards(), "binomial")
    got, draws = fit.groups(), fit.draws()
    close((draws.mean(axis=0) - got.estimate) / got.se, 0, 0, 0.06)
    close(fit.ranks()["rank"], stats.rankdata(-draws, axis=1).mean(axis=0), 0, 0.05)
    close(fit.exceeds(got.upper[4]).p_above[4], 0.025, 0.02)
    close(fit.contrast(1, 2).estimate, got.estimate[1] - got.estimate[2])
    assert fit.verify().max_difference < 0.01


def test_other_places_are_asked_for_by_name_and_say_where_they_are(tmp_path):
    d, fit = wards(), adjusted()
    a, b, c = fit.fixed.estimate
    mean_row = a + np.average(b * d.x + c * d.year, weights=d.n)
    close(fit.groups(at="mean").population, special.expit(mean_row))
    want = np.average(special.expit(a + b * d.x + c * 2020), weights=d.n)
    close(fit.groups(at={"year": 2020}).population, want, 1e-3)
    fit.save(tmp_path / "fit.json")
    saved, row = pp.load(tmp_path / "fit.json"), {"year": 2020, "x": 2}
    close(saved.groups(at=row).population, special.expit(a + 2 * b + 2020 * c))
    with pytest.raises(pp.PartialPoolError, match="a value for each"):
        saved.groups(at={"year": 2020})
    assert "proportion of k, adjusted for x and year," in str(fit)
    assert "adjusted for x, at year = 2020" in fit.describe(at={"year": 2020})
    assert "at the average x and year" in fit.explain(0, at="mean")

    lines = pp.fit("y ~ year + (year | g)", d)
    coefficients = lines.fixed.estimate[0] + lines.effects().query("term == 'Intercept'")["mode"]
    close(lines.groups(term="Intercept", given="all").estimate, coefficients)
    assert "mean of y, at year = 0" in lines.describe(term="Intercept")


def test_a_value_that_would_be_passed_over_is_refused():
    fit = pp.fit("y ~ I(x * year) + offset(o) + (1 | g)", wards())
    for at, cause in ({"x": 1}, "also give 'year'"), ({"o": 1}, "only an offset"), (3, "at must"):
        with pytest.raises(pp.PartialPoolError, match=cause):
            fit.groups(at=at)


def test_sums_and_the_order_of_rows_change_no_average():
    formula = "y ~ year * x * u + (1 + x | g)"
    summed = pp.fit(formula, pp.summarize(formula, wards()))
    same_tables(summed.groups(given="all"), pp.fit(formula, wards()).groups(given="all"), 1e-4)
    shuffled = wards().sample(frac=1, random_state=0).assign(year=lambda d: d.year - 2000)
    again = pp.proportions(shuffled, "k", "n", by="g", adjust="~ x + year")
    same_tables(again.groups(), adjusted().groups(), 1e-4)


def test_a_fit_saved_without_a_profile_says_where_its_table_stands():
    fitted = adjusted()._fitted
    bare = replace(fitted, sample=None)
    meaning = quantity_of(bare, None, None, None).meaning
    assert meaning.label == "proportion of k, at the average x and year"
    assert "fit it again" in meaning.sentences[-1]
    assert "adjusted for x" in str(pp.load(DATA / "format-1" / "lines.json"))


def test_only_the_crude_count_is_called_observed():
    first = wards().query("g == 0")
    counts = f"observed {first.k.sum():,} in {first.n.sum():,}"
    assert f"{counts} trials, a crude value of" in adjusted().explain(0)
    fit = pp.fit("k ~ x + offset(log(n)) + (1 | g)", wards(), "poisson")
    assert f"{counts} units of n" in fit.explain(0)


def test_a_meta_analysis_prints_its_pooled_effect_q_and_i_squared():
    fit = pp.estimates(table("bcg"), "yi", se="sei")
    text = " ".join(str(fit).split())
    pooled = fit.fixed.iloc[0]
    assert f"is -0.71 (95% interval {pooled.lower:.2f} to {pooled.upper:.2f})" in text
    assert re.search(r"Q is 152 on 12 df .* is 92%", text)  # as metafor gives them


@pytest.mark.parametrize("tau", [0, 0.3])
def test_a_known_tau_is_not_called_estimated_and_does_not_set_i_squared(tau):
    fit, weights = pp.estimates(STUDIES, "y", se="se", tau=tau), STUDIES["se"] ** -2
    q = weights @ (STUDIES["y"] - np.average(STUDIES["y"], weights=weights)) ** 2
    close([fit.heterogeneity.q, fit.heterogeneity.i2], [q, (q - 7) / q])
    assert "given as" in str(fit) and "is estimated" not in " ".join(str(fit).split())


def test_no_df_falls_below_one():
    studies = {"y": [0.3, -0.1, 0.8, 0.25, 0.5], "se": [0.01, 0.2, 0.3, 0.01, 0.1]}
    assert pp.estimates(studies, "y", se="se").fixed.df[0] == 1


@pytest.mark.parametrize("call", [pp.proportions, pp.rates])
@pytest.mark.parametrize("k", [[0, 2, 1], [0, 3, 0, 0, 1, 0, 2], [1, 0, 0, 0, 0, 4, 0, 1, 0, 0]])
def test_with_rare_events_every_summary_is_sensible_and_inside_its_interval(call, k):
    n = 100 + 30 * np.arange(len(k))
    fit = call({"g": range(len(k)), "k": k, "n": n}, "k", "n", by="g")
    groups, new = fit.groups(), fit.predict({"g": [99]})
    for found in groups, new, fit.contrast(0, 1):
        assert (found.lower <= found.estimate).all() and (found.estimate <= found.upper).all()
        assert (found.se <= found.upper - found.lower).all()
    ratios = np.array([groups.population[0], new.estimate[0]]) / (sum(k) / n.sum())
    assert (abs(np.log(ratios)) < np.log(4)).all()


def test_a_robust_centre_is_not_called_a_mean():
    costs = np.random.default_rng(0).lognormal(4, 1.3, 900)
    fit = pp.means({"g": np.arange(900) % 9, "cost": costs}, "cost", by="g", robust=True)
    text = " ".join(str(fit).split())
    assert text.startswith("Pooled robust centre of cost") and "It is not a mean" in text
    assert "large groups" not in text and "mean" not in fit.explain(0)


def test_a_new_observation_has_its_own_trials_however_they_were_written():
    d = wards().assign(f=lambda d: d.n - d.k, share=lambda d: d.k / d.n)
    new = {"g": [3, 99], "n": [500, 40]}
    want = pp.proportions(d, "k", "n", by="g").predict(new, "observation")
    for response, options, rows in [
        ("cbind(k, n - k)", {}, new),
        ("cbind(k, f)", {}, {"g": [3, 99], "k": [100, 0], "f": [400, 40]}),
        ("share", {"weights": "n"}, new),
    ]:
        fit = pp.fit(f"{response} ~ 1 + (1 | g)", d, "binomial", **options)
        same_tables(fit.predict(rows, "observation"), want, 1e-4)
    with pytest.raises(pp.PartialPoolError, match="need 'n'"):
        pp.fit("cbind(k, n - k) ~ (1 | g)", d, "binomial").predict({"g": [3]}, "observation")


@pytest.mark.parametrize("way", ["plain", "offset", "toward", "binomial", "binomial toward"])
def test_a_funnel_flags_the_groups_that_an_exact_test_does(way, monkeypatch):
    rng = np.random.default_rng(1)
    d = pd.DataFrame({"g": range(150), "n": np.geomspace(20, 3000, 150).astype(int)})
    d["u"] = rng.normal(size=150) * ("toward" in way)
    effects = rng.normal(0, 0.15, 150) + np.where(d.g % 25 == 24, rng.choice([-2, 1.5], 150), 0)
    d["k"] = rng.binomial(d.n, special.expit(-4 + 0.6 * d.u + effects))
    is_binomial, toward = "binomial" in way, "~ u" if "toward" in way else None
    if way == "offset":
        fit = pp.fit("k ~ offset(log(n)) + (1 | g)", d, "poisson")
    else:
        fit = (pp.proportions if is_binomial else pp.rates)(d, "k", "n", by="g", toward=toward)
    beta = [*fit.fixed.estimate, 0]
    scores = stats.norm.ppf((np.arange(4000) + 0.5) / 4000)[:, None]
    eta = beta[0] + beta[1] * d.u.to_numpy() + fit.tau * scores
    n = d.n.to_numpy()
    counts = stats.binom(n, special.expit(eta)) if is_binomial else stats.poisson(n * np.exp(eta))
    tail = np.minimum(counts.cdf(d.k).mean(axis=0), counts.sf(d.k - 1).mean(axis=0))
    quantity = quantity_of(fit._fitted, None, None, None)
    # The learned shape sets the planted groups apart, so it flags them and hardly any other.
    flagged = funnel_of(fit._fitted, quantity).is_outside
    assert flagged[tail < 0.0009].all() and flagged[d.g % 25 != 24].sum() <= 2
    monkeypatch.setattr("partialpool.results.funnel.learned_shapes", lambda *_: None)
    flagged = funnel_of(fit._fitted, quantity).is_outside
    assert flagged.any() and flagged[tail < 0.0009].all() and not flagged[tail > 0.0011].any()
