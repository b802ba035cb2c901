"""Fits whose population is not normal, against a known truth, through everything that reads them."""

import re
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from support import close, same_tables, table

import partialpool as pp
from partialpool.results.funnel import funnel_of
from partialpool.results.groups import quantity_of
from partialpool.sklearn import PoolingEncoder

GROUPS = 200
STANDS_OUT = np.arange(GROUPS) % 20 == 0
EFFECTS = np.random.default_rng(0).normal(0, 0.4, GROUPS) + 4.5 * STANDS_OUT


def rows(noise=lambda rng, size: rng.normal(0, 2, size), effects=EFFECTS):
    rng = np.random.default_rng(1)
    g = np.repeat(np.arange(GROUPS), rng.integers(2, 9, GROUPS))
    return pd.DataFrame(
        {"y": effects[g] + noise(rng, len(g)), "g": g, "x": rng.normal(size=len(g))}
    )


@cache
def case(name):
    """A fit, the arguments that name its table, and the true values."""
    rng, data = np.random.default_rng(2), rows()
    if name == "means":
        return pp.means(data, "y", by="g"), (), EFFECTS
    if name == "nested":
        parents = rng.normal(size=GROUPS // 8).repeat(8)
        data = data.assign(y=data.y + parents[data.g], outer=data.g // 8)
        return pp.means(data, "y", by=["outer", "g"]), (), EFFECTS + parents
    if name == "correlated":
        levels = 0.3 * EFFECTS + rng.normal(size=GROUPS)
        data["y"] = rng.normal(levels[data.g] + EFFECTS[data.g] * data.x, 1.5)
        return pp.fit("y ~ x + (1 + x | g)", data), ("g", "x"), EFFECTS
    trials, truth = rng.integers(3, 60, GROUPS), expit(-3 + 0.6 * EFFECTS)
    counts = pd.DataFrame({"k": rng.binomial(trials, truth), "n": trials, "g": np.arange(GROUPS)})
    return pp.proportions(counts, "k", "n", by="g"), (), truth


CASES = ["means", "nested", "correlated", "proportions"]


@pytest.mark.parametrize("name", CASES)
def test_the_default_is_nearer_the_truth_and_its_draws_agree(name):
    fit, named, truth = case(name)
    shaped, normal = fit.groups(*named), fit.groups(*named, given="normal")
    assert np.mean((shaped.estimate - truth) ** 2) < 0.8 * np.mean((normal.estimate - truth) ** 2)
    assert ((shaped.lower < truth) & (truth < shaped.upper)).mean() > 0.9
    assert shaped.borrowed.between(0, 1).all()
    assert shaped.borrowed[STANDS_OUT].median() < shaped.borrowed[~STANDS_OUT].median() / 2
    draws = fit.draws(1000, **dict(zip(["factor", "term"], named, strict=False)))
    close((draws.mean(axis=0) - shaped.estimate) / shaped.se, 0, absolute=0.15)
    close((draws > shaped.upper.to_numpy()).mean(), 0.025, absolute=0.003)


@pytest.mark.parametrize("name", ["means", "correlated", "proportions"])
def test_a_loaded_fit_has_the_same_shape(name, tmp_path):
    fit, named, _ = case(name)
    fit.save(tmp_path / "fit.json")
    loaded = pp.load(tmp_path / "fit.json")
    same_tables(loaded.groups(*named), fit.groups(*named))
    assert loaded.shape(*named) == fit.shape(*named)


def test_it_is_described_wherever_it_mattered():
    fit = case("means")[0]
    shape = fit.shape()
    sentence = shape.description
    assert shape.p_normal < 0.01
    assert re.fullmatch(
        "Most groups of g are alike, and about [456]% stand far above them.", sentence
    )
    assert sentence in " ".join(str(fit).split()) and sentence in fit.explain(0)
    density = shape.table
    close(np.trapezoid(density.density, density.value), 1, absolute=0.01)
    close(
        np.trapezoid(density.density * (density.value > 2.3), density.value), 0.05, absolute=0.015
    )
    assert (density.lower <= density.density).all() and (density.density <= density.upper).all()
    assert sentence[:30] in fit.plot.population().get_title("left")


@pytest.mark.parametrize(("name", "error"), [("means", 1e-4), ("proportions", 0.02)])
def test_the_second_route_and_the_funnel_use_the_shape(name, error):
    fit = case(name)[0]
    verified = fit.verify()
    assert verified.max_difference < error
    groups = fit.groups()
    assert np.median(abs(verified.table.grid_estimate - groups.estimate) / groups.se) < 0.02
    flagged = funnel_of(fit._fitted, quantity_of(fit._fitted, None, None, None)).is_outside
    assert flagged[STANDS_OUT].mean() > 0.6 and flagged[~STANDS_OUT].sum() <= 2


def test_the_funnel_of_a_skewed_population_leans_with_it():
    rng = np.random.default_rng(2)
    data = {"y": rng.lognormal(size=600) + rng.normal(0, 0.2, 600), "se": np.full(600, 0.2)}
    fitted = pp.estimates(data, "y", "se")._fitted
    funnel = funnel_of(fitted, quantity_of(fitted, None, None, None))
    assert funnel.is_outside.sum() <= 3 and np.sort(funnel.limits[:, 0])[1] > -0.5


def test_a_new_group_and_the_encoder_follow_the_shape():
    fit, data = case("means")[0], rows()
    new = fit.predict({"g": [-1]})
    assert new.upper[0] > 3.5 and new.lower[0] > -1.5
    encoded = (
        PoolingEncoder().fit(data[["g"]], data.y).transform(pd.DataFrame({"g": range(GROUPS)}))
    )
    close(np.ravel(encoded), fit.groups().estimate)


def test_order_units_sign_and_summaries_change_nothing():
    data, want = rows(), case("means")[0].groups()
    moved = data.assign(y=7 - 100 * data.y).sample(frac=1, random_state=0)
    got = pp.fit("y ~ 1 + (1 | g)", pp.summarize("y ~ 1 + (1 | g)", moved)).groups()
    close([(7 - got.estimate) / 100, got.se / 100], [want.estimate, want.se], absolute=1e-4)


@pytest.mark.parametrize("unit", [1e-18, 1e18])
def test_extreme_units_change_nothing(unit):
    rng = np.random.default_rng(0)
    se = rng.uniform(0.2, 1, 200)
    y = rng.normal(rng.lognormal(size=200), se)
    plain, scaled = (pp.estimates({"y": y * k, "se": se * k}, "y", "se") for k in (1, unit))
    assert plain.shape().p_normal < 0.01
    close(scaled.groups()[["estimate", "se"]] / unit, plain.groups()[["estimate", "se"]], 1e-6)


def test_one_wild_row_is_not_an_outlying_group():
    data = rows()
    data.loc[data.index[data.g == 3][0], "y"] += 40
    groups = pp.means(data, "y", by="g").groups()
    assert groups.own[3] > 3 and groups.estimate[3] < 1.5 < groups.estimate[STANDS_OUT].median()


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: pp.means(table("radon"), "log_radon", by="county"), "no real evidence"),
        (lambda: pp.means(rows().query("g < 19"), "y", by="g"), "too few"),
        (lambda: pp.means(rows(), "y", by="g", method="moments"), "taken to be normal."),
        (lambda: pp.means(rows(), "y", by="g", tau=1), "taken to be normal."),
        (
            lambda: pp.means(
                rows(lambda rng, n: rng.lognormal(1, 1, n), 0.1 * EFFECTS), "y", by="g"
            ),
            "skewed",
        ),
    ],
)
def test_otherwise_the_table_is_the_normal_one(make, reason):
    fit = make()
    assert fit.shape().p_normal == 1 and reason in fit.shape().description
    same_tables(fit.groups(), fit.groups(given="normal"), 0, 0)


def test_an_outlying_group_needs_no_remedy():
    y = np.append(np.random.default_rng(3).normal(size=39), 12)
    fit = pp.estimates({"y": y, "se": np.full(40, 0.8)}, "y", "se")
    found = fit.check()
    assert list(found.check) == ["outlier"] and "robust" not in found.remedy[0]
    assert "allows for them" in found.message[0] and fit.groups().estimate[39] > 11.5


def test_the_density_has_one_peak_where_the_sd_may_be_zero():
    data = {"y": [0.1, -0.2, 0.3, 0.0, -0.1, 0.2, -0.3, 0.05], "se": [1.0] * 8}
    density = pp.estimates(data, "y", "se").shape().table["density"].to_numpy()
    assert np.count_nonzero(np.diff(np.sign(np.diff(density)))) == 1
