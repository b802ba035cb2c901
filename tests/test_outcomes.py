"""Ratings, amounts and extra zeros: against R, plain arithmetic, and what must not matter."""

import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats
from scipy.special import expit, logsumexp

import partialpool as pp
from partialpool.command.main import main
from partialpool.families import family_named
from partialpool.families.tally import Predicted

WINE, FRUITS = pd.read_csv("examples/wine.csv"), pd.read_csv("examples/arabidopsis.csv")
NEWTS = pd.read_csv("tests/data/tables/salamanders.csv")
LABELS = ["awful", "bad", "fair", "good", "great"]
VALUES = ["own", "estimate", "lower", "upper"]


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    g, x = np.arange(240) // 20, rng.normal(size=240)
    eta = rng.normal(0, 0.7, 12)[g]
    stars = 1 + np.searchsorted([-2, -1, 0, 1], eta + x + rng.logistic(size=240))
    cost, count = rng.gamma(1, np.exp(eta)), rng.poisson(np.exp(eta + 1.5))
    columns = {"stars": stars, "label": np.take(LABELS, stars - 1), "cost": cost, "count": count}
    return pd.DataFrame({"g": g, "x": x, **columns, "some": count * (rng.random(240) > 0.35)})


def same(first, second, tolerance=1e-4):
    assert np.allclose(first[VALUES], second[VALUES], rtol=tolerance)


def test_an_ordinal_fit_is_clmms():
    fit = pp.fit("rating ~ temp + contact + (1 | judge)", WINE, "ordinal", quadrature=1)
    assert np.isclose(fit.loglik, -81.565409, atol=1e-5)
    assert np.allclose(fit.thresholds["estimate"], [-1.6237, 1.5134, 4.2285, 6.0888], atol=1e-3)
    assert np.allclose(fit.thresholds["se"], [0.6824, 0.6038, 0.8090, 0.9725], atol=2e-3)
    assert np.allclose(fit.fixed["estimate"], [3.0630, 1.8349], atol=1e-3)
    assert fit.vcov.shape == (2, 2) and list(fit.tests()["term"]) == list(fit.fixed["term"])


def test_a_tweedie_fit_is_glmmtmbs():
    fit = pp.fit("fruits ~ nutrient + amd + (1 | popu)", FRUITS, "tweedie", quadrature=1)
    assert np.isclose(fit.loglik, -2507.505857, atol=1e-4)
    assert np.allclose([fit.dispersion, fit.power], [5.576785, 1.534775], rtol=1e-4)


@pytest.fixture(scope="module")
def newts():
    formula = "count ~ mined + (1 | site) + (1 | spp)"
    return pp.fit(formula, NEWTS, "poisson", zero_inflated="~ mined", quadrature=1)


def test_a_zero_inflated_fit_is_glmmtmbs(newts):
    assert np.isclose(newts.loglik, -901.626538, atol=1e-4)
    assert np.allclose(newts.zero_inflation["estimate"], [-1.02091, 1.79826], atol=1e-3)
    assert np.allclose(newts.zero_inflation["se"], [0.16439, 0.31767], rtol=5e-3)


@pytest.mark.parametrize("power", [1.02, 1.5, 1.98])
@pytest.mark.parametrize("phi", [0.003, 20])
def test_the_tweedie_density_is_a_poisson_sum_of_gammas(power, phi):
    family = family_named("tweedie").with_values({"dispersion": phi, "power": power})
    y, one, claims = np.array([0.4, 1.0, 7.0]), np.ones(3), np.arange(1, 40_000)[:, None]
    logs = stats.poisson.logpmf(claims, 1 / (phi * (2 - power)))
    logs = logs + stats.gamma.logpdf(y, claims * (2 - power) / (power - 1), scale=phi * (power - 1))
    tally, _, totals = family.tallied(y, one, None, one)
    got = family.loglik(Predicted(tally, 0 * one)).sum() + family.constant(totals)
    assert np.isclose(got, logsumexp(logs, axis=0).sum(), rtol=1e-7)


@pytest.mark.parametrize("trials, phi", [(40, 3), (5000, 0.5), (5000, 300), (5000, 1e5)])
def test_the_beta_binomials_distribution_is_scipys(trials, phi):
    family = family_named("beta_binomial").with_values({"dispersion": phi})
    y = np.rint(np.array([0, 0.1, 0.29, 0.6, 0.99]) * trials)
    got = family.cdf(y, np.array(0.3), np.array(1.0 * trials))
    assert np.allclose(got, stats.betabinom.cdf(y, trials, 0.3 * phi, 0.7 * phi), atol=1e-5)


def test_ratings_are_the_same_however_they_are_given(rows):
    table = pp.ratings(rows, "stars", by="g").groups()
    assert np.allclose(table["own"], rows.groupby("g")["stars"].mean())
    ordered = rows.assign(label=pd.Categorical(rows["label"], LABELS, ordered=True))
    enum = pl.from_pandas(rows).with_columns(pl.col("label").cast(pl.Enum(LABELS)))
    counted = rows.value_counts(["g", "stars"]).reset_index()
    same(pp.ratings(rows, "label", by="g", levels=LABELS).groups(), table)
    same(pp.ratings(ordered, "label", by="g").groups(), table)
    same(pp.ratings(enum.lazy(), "label", by="g").groups().to_pandas(), table)
    same(pp.ratings(counted, "stars", by="g", weights="count").groups(), table)
    mirrored = pp.ratings(rows.assign(stars=3 - rows["stars"] / 2), "stars", by="g").groups()
    assert np.allclose(mirrored["lower"], 3 - table["upper"] / 2, atol=2e-3)


def test_shares_add_up_and_give_the_expected_rating(rows):
    data = rows.assign(stars=np.where(rows["g"] == 0, 5, rows["stars"].replace(2, 1)))
    fit = pp.ratings(data, "stars", by="g", adjust="~ x", levels=[1, 2, 3, 4, 5])
    table, shares = fit.groups(), fit.shares()
    estimate = shares["estimate"].to_numpy().reshape(12, 5)
    assert np.allclose(estimate.sum(axis=1), 1) and not estimate[:, 1].any()
    assert np.allclose(estimate @ np.arange(1, 6), table["estimate"], atol=2e-3)
    assert table["own"][0] == 5 and table["upper"].max() <= 5
    assert list(fit.thresholds["between"]) == ["1|3", "3|4", "4|5"]
    eta = fit.fixed["estimate"][0] * rows["x"].to_numpy()[:, None]
    at_most = expit(fit.thresholds["estimate"].to_numpy() - eta).mean(axis=0)
    assert np.isclose(table["population"][0], 5 - at_most @ [2, 1, 1], atol=2e-3)


def test_amounts_follow_their_units_and_exposures(rows):
    for cost, has_power in ((rows["cost"], False), (rows["cost"] * (rows["x"] > 0), True)):
        fit = pp.amounts(rows.assign(cost=cost), "cost", by="g")
        assert (fit.power is not None) == has_power
        assert np.allclose(fit.groups()["own"], cost.groupby(rows["g"]).mean())
        scaled = pp.amounts(rows.assign(cost=1e6 * cost, years=4), "cost", "g", exposure="years")
        same(scaled.groups()[VALUES] * 4e-6, fit.groups(), 0.02)


def test_values_include_each_rows_own_extra_zeros(newts, tmp_path):
    mined = np.array([[1, 0], [1, 1]])
    wanted = np.exp(mined @ newts.fixed["estimate"]) * expit(
        -mined @ newts.zero_inflation["estimate"]
    )
    assert np.allclose(newts.marginal_means("mined")["estimate"], wanted)
    assert np.isclose(newts.pairwise("mined", ratios=True)["estimate"][0], wanted[0] / wanted[1])
    assert np.allclose(np.unique(newts.groups()["population"].round(9)), sorted(wanted))
    newts.save(tmp_path / "fit.json")
    new = pp.load(tmp_path / "fit.json").predict(NEWTS[:3], given="all")
    assert np.allclose(new["estimate"], newts.fitted[:3], rtol=0.12)


def test_a_row_level_chance_of_extra_zeros_is_averaged_over():
    fit = pp.rates(
        FRUITS, "fruits", by="popu", adjust="~ nutrient", zero_inflated="~ nutrient + amd"
    )
    columns = np.array([np.ones(625), FRUITS["nutrient"] == "n8", FRUITS["amd"] == "unclipped"])
    counted = expit(-fit.zero_inflation["estimate"].to_numpy() @ columns)
    wanted = np.mean(counted * np.exp(fit.fixed["estimate"].to_numpy() @ columns[:2]))
    assert np.allclose(fit.groups()["population"], wanted, rtol=1e-3)


def test_the_doubt_about_extra_zeros_widens_the_intervals(rows):
    """With huge counts, a group's mean is known just as well as the share of zeros is."""
    fit = pp.rates(
        rows.assign(y=10**4 * (rows["g"] + 1) * (rows["some"] > 0)), "y", by="g", zero_inflated=True
    )
    table, share = fit.groups(), (rows["some"] > 0).mean()
    assert np.allclose(
        table["se"] / table["estimate"], np.sqrt((1 - share) / (240 * share)), rtol=0.02
    )
    assert np.isclose(fit.exceeds(table["upper"][0])["p_above"][0], 0.025, atol=1e-3)
    assert np.allclose(fit.draws(4000).std(axis=0), table["se"], rtol=0.05)


def test_quantile_residuals_are_standard_normal(rows):
    for fit in (
        pp.fit("stars ~ x + (1 | g)", rows, "ordinal"),
        pp.rates(rows, "some", by="g", zero_inflated=True),
    ):
        assert stats.kstest(fit.residuals, "norm").pvalue > 0.05


def test_the_checks_point_the_way(rows):
    def remedies(fit):
        return " ".join(fit.check()["remedy"])

    assert "`ratings`" in remedies(pp.means(rows, "stars", by="g"))
    assert "`amounts`" in remedies(pp.means(rows, "cost", by="g"))
    assert "zero_inflated=True" in remedies(pp.rates(rows, "some", by="g"))
    assert "zero_inflated" not in remedies(pp.rates(rows, "count", by="g"))
    either = pp.rates(NEWTS, "count", by="site").check()
    assert "zero_inflated=True" in either.query("check == 'overdispersion'")["message"].item()
    assert not remedies(pp.rates(rows, "some", by="g", zero_inflated=True))


def test_a_parameter_at_its_limit_is_none_found(rows):
    even = rows.assign(k=np.tile([4, 5], 120) + rows["g"], n=30)
    fit = pp.proportions(even, "k", "n", by="g", overdispersed=True)
    assert fit.dispersion == np.inf and "none found" in " ".join(str(fit).split())
    plain, inflated = (pp.rates(even, "k", by="g", zero_inflated=on) for on in (False, True))
    assert inflated.zero_inflation["estimate"][0] == -np.inf
    assert pp.compare(plain, inflated)["p"][1] == 1


def test_a_plan_draws_the_stated_outcomes():
    from partialpool.inference.simulation import draw_responses

    def drawn(family, **stated):
        plan = pp.plan.model("y ~ (1 | g)", {"g": np.arange(200) % 10}, family, sd=1e-6, **stated)
        truth, rng = plan.stated.standardised(plan.design), np.random.default_rng(0)
        return draw_responses(plan.design, plan.sample, truth, 200, rng)[0].ravel()

    answers = drawn("ordinal", shares=[0.1, 0.6, 0.3])
    assert np.allclose(np.bincount(answers.astype(int))[1:] / 40_000, [0.1, 0.6, 0.3], atol=0.01)
    counts = drawn("poisson", mean=14, zero_inflated=0.3)
    assert np.allclose([counts.mean(), (counts == 0).mean()], [14, 0.3], rtol=0.03)
    amounts = drawn("tweedie", mean=9, dispersion=2, power=1.5)
    assert np.allclose([amounts.mean(), amounts.var()], [9, 54], rtol=0.04)


def test_the_command_has_them(rows, tmp_path, capsys):
    path = str(tmp_path / "rows.csv")
    rows.to_csv(path, index=False)
    assert not main(["ratings", path, "label", "--by", "g", "--levels", *LABELS])
    assert not main(["amounts", path, "cost", "--by", "g"])
    assert not main(["rates", path, "some", "--by", "g", "--zero-inflated"])
    assert not main(["rates", path, "some", "--by", "g", "--zero-inflated", "~ x"])
    printed = " ".join(capsys.readouterr().out.split())
    assert all(words in printed for words in ("expected rating", "gamma's shape", "Extra zeros"))


REFUSALS = {
    "labels that have no order": lambda d: pp.ratings(d, "label", by="g"),
    "is 'awful' in row": lambda d: pp.ratings(d, "label", by="g", levels=LABELS[1:]),
    "each once": lambda d: pp.ratings(d, "label", by="g", levels=["a", "a"]),
    "is '3' in every row": lambda d: pp.ratings(d.assign(stars=3), "stars", by="g"),
    "at most 60 levels": lambda d: pp.ratings(d, "x", by="g"),
    "between the answers '2' and '3'": lambda d: pp.ratings(
        d.assign(high=d["stars"] > 2), "stars", by="g", adjust="~ high"
    ),
    "is -1 in row 1, but an amount": lambda d: pp.amounts(d.assign(y=d["g"] - 1), "y", by="g"),
    "does not vary within": lambda d: pp.amounts(d.assign(y=d["g"] + 1), "y", by="g"),
    "has one row": lambda d: pp.amounts(d.reset_index(), "cost", by="index"),
    "is 1 in row 1, but a beta": lambda d: pp.fit("y ~ (1 | g)", d.assign(y=1), "beta"),
    "one trial in each row": lambda d: pp.proportions(
        d.assign(y=d["x"] > 0), "y", by="g", overdispersed=True
    ),
    "not for the Gaussian": lambda d: pp.fit("cost ~ (1 | g)", d, zero_inflated=True),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_refused(rows, cause):
    with pytest.raises(pp.PartialPoolError, match=re.escape(cause)):
        REFUSALS[cause](rows)
