"""Ranks, contrasts, explanations, and the tests that refit."""

import re

import numpy as np
import pytest
from kinds import fit_of, rows, schools
from scipy import stats
from support import close, same_tables, table

import partialpool as pp
from partialpool.inference import influence

KINDS = ["means", "means nested", "lines", "estimates robust", "proportions", "poisson crossed"]


@pytest.mark.parametrize("kind", KINDS)
def test_draws_match_the_table_and_are_repeatable(kind):
    fit = fit_of(kind)
    draws, groups = fit.draws(10_000, seed=3), fit.groups()
    close((draws.mean(axis=0) - groups["estimate"]) / groups["se"], np.zeros(18), 0, 0.05)
    close((draws < groups["lower"].to_numpy()).mean(axis=0), [0.025] * 18, 0, 0.007)
    assert (fit.draws(50, seed=3) == fit.draws(50, seed=3)).all()
    assert (fit.draws(50, seed=3) != fit.draws(50, seed=4)).all()
    threshold = groups["estimate"].median()
    close(fit.exceeds(threshold)["p_above"], (draws > threshold).mean(axis=0), 0, 0.02)


@pytest.mark.parametrize("kind", KINDS)
def test_ranks_are_those_of_the_draws(kind):
    places = stats.rankdata(-fit_of(kind).draws(4000, seed=0), axis=1)
    ranks, ordered = fit_of(kind).ranks(top=3), np.sort(places, axis=0)
    close(ranks[["rank", "p_top"]].T, [places.mean(axis=0), (places <= 3).mean(axis=0)])
    close(ranks[["lower", "upper"]].T, ordered[[99, -100]])  # 100 / 4,001 is 2.5%


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_few_pinned_draws_rank_many_groups_as_well_as_many_plain_ones(family, monkeypatch):
    rng = np.random.default_rng(0)
    truth, size = rng.normal(size=600), rng.uniform(1, 4, 600)
    if family == "gaussian":
        fit = pp.estimates({"y": rng.normal(truth, 1 / size), "se": 1 / size}, "y", se="se")
    else:
        counts = {"k": rng.poisson(size * np.exp(truth)), "years": size, "g": np.arange(600)}
        fit = pp.rates(counts, "k", "years", by="g")
    places = stats.rankdata(-fit.draws(4000, seed=0), axis=1)
    monkeypatch.setattr("partialpool.results.ranks._VALUES", 0)
    found, sd = fit.ranks(top=10), places.std(axis=0)
    # Unpinned, 200 draws would miss by 0.07 SD in the mean and by 0.19 SD at the ends.
    assert np.std((found["rank"] - places.mean(axis=0)) / sd) < 0.035
    assert np.std((found["lower"] - np.quantile(places, 0.025, axis=0)) / sd) < 0.11
    close(found["p_top"], (places <= 10).mean(axis=0))


def test_a_contrast_of_independent_normals():
    fit = fit_of("means, all known")
    a, b = fit.groups().iloc[[2, 5]].itertuples()
    gap, se = a.estimate - b.estimate, np.hypot(a.se, b.se)
    found = fit.contrast("s02", "s05").iloc[0]
    close(found[["estimate", "se", "upper"]], [gap, se, gap + 1.96 * se], 0, 0.03 * se)
    close(found["p_greater"], stats.norm.cdf(gap / se), 0, 0.01)


def test_flagging_by_fdr_keeps_its_rate():
    rng = np.random.default_rng(0)
    truth = rng.normal(size=20_000)
    found = pp.estimates({"y": rng.normal(truth), "se": np.ones(20_000)}, "y", se="se").exceeds(0.5)
    close(np.mean(truth[found["fdr"] <= 0.1] <= 0.5), 0.1, 0, 0.015)


@pytest.mark.parametrize(
    "kind, group, words",
    [
        ("means", "s03", ["from the population", "rows"]),
        ("slopes", "s03", ["spread of x", "Σ(x − x̄)²", "times the span", "expected from its u"]),
        ("proportions", "s03", ["It observed", "trials"]),
        ("means nested", (3, "s03"), ["its parent, district 3"]),
        ("means nested", "s03", ["its parent, district 3"]),
        ("estimates", "s03", ["standard error of about"]),
    ],
)
def test_explain_gives_the_reason_that_applies(kind, group, words):
    text, row = fit_of(kind).explain(group), fit_of(kind).groups().query("school == 's03'").iloc[0]
    assert all(word in text for word in [f"borrowed {row['borrowed']:.0%}", "halve", *words])


def test_the_rows_that_explain_names_do_halve_the_borrowing():
    def fit(n):
        return pp.means({"y": np.arange(n), "g": [0] * n}, "y", by="g", mean=0, tau=1, sigma=2)

    needed = int(re.search(r"about (\d+) rows", fit(5).explain(0))[1])
    assert (
        fit(needed).groups()["borrowed"][0]
        <= 4 / 9 / 2 + 1e-9
        < fit(needed - 2).groups()["borrowed"][0]
    )


def test_explain_says_when_another_term_pulled_past_the_population():
    fit = pp.fit("Reaction ~ Days + (Days | Subject)", table("sleepstudy"))
    past = fit.groups(term="Intercept").query("(estimate - population) * (own - population) < -10")[
        "Subject"
    ]
    assert len(past) and all(
        "past the population" in fit.explain(subject, term="Intercept") for subject in past
    )


def test_compare_refits_and_uses_the_boundary_mixture():
    def fits(*formulas, **options):
        return [pp.fit(f"y ~ {formula}", rows(), **options) for formula in formulas]

    formulas = "x + arm + (1 | school)", "x + (1 | school)"
    found, (large, small) = pp.compare(*fits(*formulas)), fits(*formulas, method="ml")
    close(found[["loglik", "aic", "bic"]], [[f.loglik, f.aic, f.bic] for f in (small, large)])
    close(found["p"][1], stats.chi2.sf(2 * (large.loglik - small.loglik), 2))
    close(2 * large.anova("lr")["f"][1], found["statistic"][1], 1e-4)
    slope = pp.compare(*fits("x + (1 | school)", "x + (x | school)")).iloc[1]
    assert slope["method"] == "reml"
    close(slope["p"], stats.chi2.sf(slope["statistic"], [1, 2]).mean())
    assert np.isnan(pp.compare(*fits("x + (1 | school)", "arm + (1 | school)"))["p"][1])


def test_hypotheses_agree_with_the_tables():
    fit = fit_of("lines")
    same_tables(
        fit.hypothesis(["arm[T.b]", "arm[T.c]"]).iloc[:, 2:], fit.anova().iloc[1:, 1:], 1e-6
    )
    found, pair = fit.hypothesis({"arm[T.b]": 1, "arm[T.c]": -1}), fit.pairwise("arm").iloc[2]
    close(found[["estimate", "se", "den_df", "p"]], [pair[["estimate", "se", "df", "p"]]])
    close(fit.hypothesis("x", equals=fit.fixed["upper"][1])["p"], [0.05])


def test_r_squared():
    fit = pp.fit("y ~ x + arm + (1 | school)", rows())
    beta = fit.fixed["estimate"].to_numpy()
    fixed = np.var(beta[1] * rows()["x"] + rows()["arm"].map({"a": 0, "b": beta[2], "c": beta[3]}))
    total, found = fixed + fit.tau**2 + fit.sigma**2, fit.r_squared()
    close([found.marginal, found.conditional], [fixed / total, (fixed + fit.tau**2) / total])


def test_simulate_and_the_bootstrap_follow_the_exact_distributions():
    fit = pp.means(table("dyestuff"), "Yield", by="Batch")
    responses = fit.simulate(20_000, seed=1)
    close(np.cov(responses[:, [0, 1, 29]].T)[0], [fit.tau**2 + fit.sigma**2, fit.tau**2, 0], 0, 100)
    limits = fit.confint("bootstrap", runs=4000).set_index("parameter")
    mean, se = fit.fixed.loc[0, ["estimate", "se"]]
    close(limits.loc["Intercept"], stats.norm.interval(0.95, mean, se), 0, 0.1 * se)
    close(limits.loc["sigma"], fit.sigma * np.sqrt(stats.chi2.interval(0.95, 24)) / 24**0.5, 0.02)


@pytest.mark.parametrize(
    "call",
    [
        lambda d: pp.fit("y ~ x + (1 | school)", d),
        lambda d: pp.slopes(d, "y", x="x", by="school"),
        lambda d: pp.fit("y ~ x + (1 | school)", d, ar1="time"),
        lambda d: pp.fit("events ~ x + (1 | school)", d, "poisson", quadrature=5),
    ],
)
def test_influence_equals_a_fit_without_the_group(call):
    found, without = call(rows()).influence().iloc[4], call(rows().query("school != 's04'"))
    close([found["tau"], found["x"]], [without.tau, without.fixed["estimate"].iloc[-1]], 1e-4)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_one_step_influence_follows_the_exact_one(family, monkeypatch):
    rng, g = np.random.default_rng(0), np.repeat(np.arange(120), 8)
    x = rng.normal(size=len(g))
    eta = 1 + 0.3 * x + rng.normal(0, 0.7, 120)[g]
    y = rng.normal(eta) if family == "gaussian" else rng.poisson(np.exp(eta))
    fit = pp.fit("y ~ x + (1 | g)", {"y": y, "x": x, "g": g}, family)
    exact = fit.influence()
    monkeypatch.setattr(influence, "_EXACT_UP_TO", 0)
    for name in ("tau", "x", "Intercept"):
        assert np.std(fit.influence()[name] - exact[name]) < 0.2 * exact[name].std()


def test_cross_validation_ranks_the_estimators_as_theory_does():
    rng, g = np.random.default_rng(0), np.repeat(np.arange(1500), 5)
    found = pp.means(
        {"y": rng.normal(0, 0.5, 1500)[g] + rng.normal(size=len(g)), "g": g}, "y", by="g"
    ).cross_validate()
    close(found["squared_error"], [1.25, 1.25, 1.125], 0.04)
    n = np.full(1500, 15)
    counts = {
        "k": rng.binomial(n, 1 / (1 + np.exp(rng.normal(1, 0.6, 1500)))),
        "n": n,
        "g": range(1500),
    }
    for call in (pp.proportions, pp.rates):
        found = call(counts, "k", "n", by="g").cross_validate()
        assert (found["excess"][:2] > 0).all()


def test_known_tau_leaves_only_the_mean_uncertain():
    frame = schools()
    w = 1 / (frame["se"] ** 2 + 0.5**2)
    limits = pp.estimates(frame, "y", se="se", tau=0.5).confint()
    close(
        limits[["lower", "upper"]],
        [stats.norm.interval(0.95, w @ frame["y"] / w.sum(), w.sum() ** -0.5)],
        1e-4,
    )
