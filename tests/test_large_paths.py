"""The paths that large data takes, forced on small data and held to the path that small data takes."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from kinds import rows
from scipy import special, stats
from support import close, same_tables

import partialpool as pp
from partialpool.data.columns import column_of
from partialpool.data.hashing import Slots
from partialpool.fitting import choice, hyper
from partialpool.fitting.generalised import curves, starts
from partialpool.fitting.generalised import search as generalised_search
from partialpool.fitting.linear import search, whitening
from partialpool.inference import influence
from partialpool.posterior import thinning, variances


def grouped(groups, size):
    rng = np.random.default_rng(0)
    g, x = np.repeat(np.arange(groups), size), rng.normal(size=groups * size)
    eta = 0.3 * x + rng.normal(0, 0.8, groups)[g]
    y = rng.normal(eta + rng.normal(0, 0.8, groups)[g] * x)
    return pd.DataFrame(
        {"g": g, "x": x, "y": y, "n": 30, "k": rng.binomial(30, special.expit(eta))}
    )


def hold_table(got, want, slack):
    """`slack` is in standard errors. The tables must differ, or no other path was taken."""
    columns = ["estimate", "se", "lower", "upper"]
    gaps = abs(got[columns] - want[columns]).div(want["se"], axis=0).max(axis=None)
    assert 0 < gaps < slack


def node_count(fit):
    return len(fit._fitted.posterior("normal").weights)


@pytest.mark.parametrize("groups", [150, 1000], ids=["reweighted", "taken as normal"])
def test_counts_in_many_groups_with_a_well_known_tau(groups, monkeypatch):
    frame = grouped(groups, 1)
    quick = pp.proportions(frame, "k", "n", by="g")
    assert node_count(quick) == 4
    monkeypatch.setattr(hyper, "_LARGE", 0)
    monkeypatch.setattr(hyper, "_VERY_LARGE", 0)
    hold_table(quick.groups(), pp.proportions(frame, "k", "n", by="g").groups(), 0.03)


@pytest.mark.parametrize(("groups", "most_nodes"), [(8, 24), (60, 16), (400, 7)])
def test_fewer_nodes_for_one_costly_sd(groups, most_nodes, monkeypatch):
    frame = grouped(groups, 30).assign(se=1.0).groupby("g").mean().assign(se=30**-0.5)
    want = pp.estimates(frame, "y", se="se").groups()
    monkeypatch.setattr(choice, "BUDGET", 1)
    quick = pp.estimates(frame, "y", se="se")
    assert node_count(quick) <= most_nodes
    hold_table(quick.groups(), want, 0.002)


@pytest.mark.parametrize(
    ("groups", "sharp", "nodes"), [(40, 0.02, 16), (300, 0.02, 6), (300, 0.15, 1)]
)
def test_fewer_nodes_for_several_costly_variances(groups, sharp, nodes, monkeypatch):
    frame = grouped(groups, 8)
    monkeypatch.setattr(choice, "BUDGET", 2e6)
    want = pp.fit("y ~ x + (x | g)", frame).groups(term="x")
    monkeypatch.setattr(choice, "BUDGET", 1)
    monkeypatch.setattr(variances, "_SHARP", sharp)
    quick = pp.fit("y ~ x + (x | g)", frame)
    assert node_count(quick) == nodes
    hold_table(quick.groups(term="x"), want, 0.08)


@pytest.mark.parametrize("random", ["(x | school)", "(1 | school) + (1 | rater)"])
def test_steps_without_differences_end_at_the_exact_optimum(random, monkeypatch):
    want = pp.fit(f"y ~ x + {random}", rows())
    monkeypatch.setattr(search, "_DIFFERENCED_UP_TO", 0)
    got = pp.fit(f"y ~ x + {random}", rows())
    close(got.loglik, want.loglik, 0, 1e-6)
    same_tables(got.fixed, want.fixed, 2e-3)


@pytest.mark.parametrize("method", ["reml", "ml"])
@pytest.mark.parametrize("sigma", [None, 0.7])
def test_one_factors_hessian_is_the_gradients_slope(method, sigma):
    fit = pp.fit("y ~ x + w + (x + w | school)", rows(), method=method)._fitted
    model, x = replace(fit.integrator.likelihood, sigma=sigma), fit.estimates.x[None] + 0.2
    steps = 1e-5 * np.eye(x.size)
    above, below = (model.objective(x + s, np.zeros(x.size, int))[1] for s in (steps, -steps))
    close(search._Guide(model).probe(x, None)[2][0], (above - below) / 2e-5, 1e-6, 1e-6)


@pytest.mark.parametrize("family", ["binomial", "poisson", "gamma"])
def test_a_start_from_some_rows_ends_at_the_same_fit(family, monkeypatch):
    frame = grouped(60, 20)
    frame["y"] = {"binomial": frame.k > 15, "poisson": frame.k, "gamma": np.exp(frame.y)}[family]
    want = pp.fit("y ~ x + (1 | g)", frame, family=family)
    monkeypatch.setattr(starts, "_ENOUGH_ROWS", 100)
    monkeypatch.setattr(starts, "_ENOUGH_GROUPS", 10)
    same_tables(pp.fit("y ~ x + (1 | g)", frame, family=family).fixed, want.fixed, 1e-3)


@pytest.mark.parametrize("rare", [[1, 2, 3], [0, 12, 24], list(range(300))])
def test_a_start_from_some_rows_still_finds_separation(rare, monkeypatch):
    frame = grouped(60, 20).assign(c="usual")
    frame.loc[rare, "c"] = "rare"
    frame["y"] = (frame.k > 15) & (frame.c == "usual")
    monkeypatch.setattr(starts, "_ENOUGH_ROWS", 100)
    with pytest.raises(pp.PartialPoolError, match="no events in 'rare'"):
        pp.fit("y ~ x + c + (1 | g)", frame, family="binomial")


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_the_hessian_holds_where_a_slope_does_not_vary(seed):
    """There Λ is singular, and its inverse magnifies what a search for the modes leaves."""
    rng = np.random.default_rng(seed)
    g, x = rng.integers(1000, size=20_000), rng.normal(size=20_000)
    y = rng.binomial(1, special.expit(0.4 * x + rng.normal(-0.5, 0.7, 1000)[g]))
    fit = pp.fit("y ~ x + (x | g)", {"g": g, "x": x, "y": y}, "binomial", quadrature=1)._fitted

    def gradient(x):
        deviance = fit.integrator.deviance(fit)
        deviance.approximation.tolerance = 1e-11
        return deviance.objective(x[None])[1][0]

    at = fit.estimates.x
    want = [(gradient(at + step) - gradient(at - step)) / 2e-3 for step in 1e-3 * np.eye(len(at))]
    close(fit.estimates.hessian, np.array(want), 0, 2e-3 * np.max(want))


@pytest.mark.parametrize("distinct", [1, 7, 5_000, 200_000])
def test_hashed_keys_are_coded_as_by_sorting(distinct):
    rng = np.random.default_rng(distinct)
    keys = rng.integers(0, 2**64, distinct, np.uint64)[rng.integers(0, distinct, 150_000)]
    slots = Slots(keys)
    order = keys[slots.members].argsort()
    assert np.array_equal(slots.codes(order), np.unique(keys, return_inverse=True)[1])


@pytest.mark.parametrize("distinct", [700, 12_000])
@pytest.mark.parametrize(
    "odd", [[], ["", " ", "G1", "eight ch"], ["a long name 2", "a long name 1"], ["é", "g1\0"]]
)
def test_polars_text_is_coded_in_sorted_order(distinct, odd):
    import polars as pl

    texts = [f"g{k}" for k in range(distinct)] * 2 + odd + [None]
    texts = [texts[k] for k in np.random.default_rng(0).permutation(len(texts))]
    labels = column_of(pl.Series(texts)).labels()
    assert labels.levels.tolist() == sorted(set(texts) - {None})
    assert labels.values.tolist() == texts


def test_a_long_polars_column_with_no_ids_is_refused():
    import polars as pl

    frame = pl.DataFrame({"g": pl.Series([None] * 2000, dtype=pl.String), "y": range(2000)})
    with pytest.raises(pp.PartialPoolError, match="No rows are left"):
        pp.means(frame, "y", by="g")


def test_a_restart_beyond_the_arithmetic_does_not_cost_the_fit(monkeypatch):
    formula = "y ~ x + (x | school) + (1 | rater)"
    want = pp.fit(formula, rows())
    monkeypatch.setattr(search, "restarts", lambda _, starts, found: starts + [[22], [25], [30]])
    close(pp.fit(formula, rows()).loglik, want.loglik, 0, 1e-6)


def test_refits_one_at_a_time_equal_a_batch(monkeypatch):
    fit = pp.fit("y ~ x + (1 | rater)", rows())
    want = fit.influence()
    monkeypatch.setattr(search, "_DIFFERENCED_UP_TO", 0)
    monkeypatch.setattr(
        influence.newton, "chunks", lambda n, _: [slice(i, i + 1) for i in range(n)]
    )
    same_tables(fit.influence(), want, 1e-3)


def test_influence_by_one_step_is_near_the_refits(monkeypatch):
    fit = pp.fit("y ~ x + (1 | g)", grouped(100, 6))
    want = fit.influence()
    monkeypatch.setattr(influence, "_EXACT_UP_TO", 0)
    got = fit.influence()
    for name in ("cooks_distance", "tau", "sigma", "x"):
        assert 0 < abs(got[name] - want[name]).max() < 0.15 * np.ptp(want[name])


def test_rows_whitened_for_one_point_at_a_time(monkeypatch):
    def fitted():
        return pp.means(rows(), "y", by="school", ar1="time", variance_by="arm")

    want = fitted()
    monkeypatch.setattr(whitening, "_BATCHED_UP_TO", 0)
    got = fitted()
    close([got.loglik, got.rho, got.tau], [want.loglik, want.rho, want.tau], 1e-6)


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
@pytest.mark.parametrize("random", ["(1 | school)", "(1 | school) + (1 | rater)"])
def test_guided_steps_for_counts_end_at_the_exact_optimum(random, family, monkeypatch):
    want = pp.fit(f"events ~ x + {random}", rows(), family)
    monkeypatch.setattr(generalised_search, "_DIFFERENCED_UP_TO", 0)
    got = pp.fit(f"events ~ x + {random}", rows(), family)
    close(got.loglik, want.loglik, 0, 1e-4)
    close(got.fixed[["estimate", "se"]], want.fixed[["estimate", "se"]], 5e-3)


def test_coarse_curves_for_large_groups(monkeypatch):
    frame = grouped(12, 120)
    monkeypatch.setattr(curves, "_FINE_UP_TO", np.inf)
    frame = frame.assign(x=frame["x"].round())
    want = pp.proportions(frame, "k", "n", by="g", adjust="~ x").groups()
    monkeypatch.setattr(curves, "_FINE_UP_TO", 0)
    hold_table(pp.proportions(frame, "k", "n", by="g", adjust="~ x").groups(), want, 0.01)


def test_long_predictions_from_a_few_reweighted_nodes(monkeypatch):
    fit = pp.fit("y ~ x + (x | school)", rows())
    want = fit.predict(rows())
    monkeypatch.setattr(thinning, "_WORTH_IT", 0)
    hold_table(fit.predict(rows()), want, 0.03)


@pytest.mark.parametrize(
    ("link", "chance"), [("probit", special.ndtr), ("cloglog", lambda eta: -np.expm1(-np.exp(eta)))]
)
def test_quadrature_under_other_links_finds_the_peak_of_the_integral(link, chance):
    frame = rows()
    fit = pp.fit("cbind(k, trials - k) ~ x + (1 | school)", frame, "binomial", link=link)
    u = np.linspace(-7, 7, 141)

    def loglik(intercept, slope, tau):
        eta = intercept + slope * frame[["x"]].to_numpy() + tau * u
        each = stats.binom.logpmf(frame[["k"]], frame[["trials"]], chance(eta).clip(0, 1 - 1e-16))
        by_school = pd.DataFrame(each).groupby(frame["school"]).sum().to_numpy()
        return special.logsumexp(by_school + stats.norm.logpdf(u), b=0.1, axis=1).sum()

    peak = np.append(fit.fixed["estimate"], fit.tau)
    close(fit.loglik, loglik(*peak), 0, 3e-3)
    for step in 0.003 * np.vstack([np.eye(3), -np.eye(3)]):
        assert loglik(*(peak + step)) < loglik(*peak)


@pytest.mark.parametrize("method", ["ml", "reml"])
@pytest.mark.parametrize("fixed", ["x", "0"])
def test_the_start_for_two_terms_is_the_optimum_that_the_search_finds_without_it(
    monkeypatch, method, fixed
):
    formula, data = f"y ~ {fixed} + (1 + x | g)", grouped(200, 5).iloc[4:]
    model = pp.fit(formula, data, method=method)._fitted.integrator.likelihood
    start = search.first_guess(model)
    monkeypatch.setattr(search, "two_term_start", lambda *_: None)
    want = search.minimise(model)[0].x
    assert abs(search.first_guess(model) - want).max() > 1e-3
    close(start, want, 0, 2e-5)
