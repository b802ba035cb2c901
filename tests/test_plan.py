import re

import numpy as np
import pandas as pd
import pytest
from kinds import fit_of
from scipy import stats
from support import close

import partialpool as pp
from partialpool.fitting.linear import search
from partialpool.plan import normal_runs

plan = pp.plan


def test_half_weights_and_the_design_curve():
    close(plan.means(n=[4], tau=1.5, sigma=3).half_weight, 4)
    close(plan.proportions(n=[20, 400], mean=0.05, tau=0.5).half_weight, 1 / (0.25 * 0.05 * 0.95))
    narrow = plan.slopes(n=10, span=0.8, groups=6, tau=0.6, sigma=1.5)
    close(narrow.half_weight, 2.48, 0.003)
    close(
        plan.slopes(n=10, span=[0.8, 4], tau=0.6, sigma=1.5).groups()["borrowed"],
        [0.91, 0.28],
        0,
        0.005,
    )
    close(
        plan.slopes(n=10, span=narrow.span_needed(borrowed=0.2), tau=0.6, sigma=1.5).groups()[
            "borrowed"
        ],
        [0.2],
    )


@pytest.mark.parametrize("own_se", [0.05, 0.37, 1.5, 2.5, 2.6, 9])
def test_rows_needed_is_the_smallest_that_will_do(own_se):
    needed = plan.slopes(n=10, span=0.8, tau=0.6, sigma=1.5).rows_needed(own_se=own_se)
    errors = [1.5 / np.sqrt(n * np.linspace(0, 0.8, n).var()) for n in (needed, max(needed - 1, 2))]
    assert errors[0] <= own_se and (needed == 2 or own_se < errors[1])


def test_explicit_x_warns_where_one_point_carries_the_spread():
    found = plan.slopes(x=[np.linspace(0, 4, 10), [0, 0.1, 0.2, 0.1, 5]], tau=1, sigma=1)
    close(found.groups().iloc[0], plan.slopes(n=10, span=4, tau=1, sigma=1).groups().iloc[0])
    assert len(found.notes) == 1 and "group 2, one point (x = 5)" in found.notes[0]


def test_balanced_power_is_the_noncentral_t():
    found = plan.means(n=8, groups=6, tau=1, sigma=2)
    power = 1 - np.diff(stats.nct.cdf(stats.t.interval(0.95, 5), 5, 1.2 / np.sqrt(1.5 / 6)))
    close(found.power(1.2), power[0])
    needed = found.groups_needed(1.2)
    assert (
        plan.means(8, 1, 2, needed - 1).power(1.2) < 0.8 <= plan.means(8, 1, 2, needed).power(1.2)
    )


@pytest.mark.parametrize("kind", ["means", "slopes", "proportions"])
def test_analytic_power_agrees_with_simulated_power(kind):
    n = np.tile([4, 8, 20], 10 if kind == "proportions" else 4)
    g = np.repeat(np.arange(len(n)), n)
    design = {"g": g, "x": np.concatenate([np.linspace(0, 3, k) for k in n])}
    if kind == "means":
        analytic = plan.means(n, tau=1, sigma=1.5).power(0.8)
        model = plan.model("y ~ 1 + (1 | g)", design, sd=1, sigma=1.5, mean=0.8)
    elif kind == "slopes":
        analytic = plan.slopes(n, span=3, tau=1, sigma=1.5).power(0.8)
        model = plan.model(
            "y ~ 0 + C(g) + x + (0 + x | g)", design, sd=1, sigma=1.5, effects={"x": 0.8}
        )
    else:
        analytic = plan.proportions(5 * n, mean=0.5, tau=0.6).power(0.065)
        model = plan.model(
            "cbind(k, n - k) ~ 1 + (1 | g)",
            {"g": range(30), "n": 5 * n},
            "binomial",
            sd=0.6,
            mean=0.565,
        )
    simulated = model.power(runs=600).iloc[-1]
    assert 0.3 < analytic < 0.7
    close(simulated["power"], analytic, 0, 3 * simulated["power_se"])


def test_three_estimators_against_their_closed_forms():
    found = plan.means(n=4, groups=6, tau=1, sigma=2).simulate(20_000, seed=1, known=True)
    close(found["squared_error"], [1, 5 / 6 + 1 / 6, 0.5 + 0.5 / 6], 0.015)
    close(found["coverage"][[0, 2]], [0.95, 0.95], 0, 0.004)


def test_with_tau_estimated_it_is_often_zero_and_plug_in_intervals_fall_short():
    partial = plan.means(n=4, groups=6, tau=1, sigma=2).simulate(10_000).iloc[2]
    close(partial["tau_zero"], stats.f.cdf(0.5, 5, 18), 0, 0.012)
    assert partial["plug_in_coverage"] < 0.75 and 0.93 < partial["coverage"] < 0.98


@pytest.mark.parametrize("groups", [3, 6, 60])
def test_the_batched_estimator_is_the_one_that_fits_use(groups):
    rng, n = np.random.default_rng(0), np.resize([2, 5, 18], groups)
    data = pd.DataFrame({"g": np.repeat(np.arange(groups), n)})
    data["y"] = rng.normal(rng.normal(size=groups)[data["g"]])
    by, want = data.groupby("g")["y"], pp.means(data, "y", by="g").groups()
    within = np.array([((data["y"] - by.transform("mean")) ** 2).sum()])
    model = normal_runs.normal_likelihood(
        plan.means(n, 1, 1).assumptions, by.mean().to_numpy()[None], within, False
    )
    minimum = search.minimise_each(model)[0]
    mixture = normal_runs.integrated(model, minimum.x, minimum.hessian)
    close([mixture.moments()[0], mixture.quantile(0.975)], want[["estimate", "upper"]].T, 0, 0.003)


@pytest.mark.parametrize("known", [True, False])
def test_simulated_proportions(known):
    found = plan.proportions(n=[20, 50, 400] * 4, mean=0.1, tau=0.5).simulate(1000, known=known)
    assert found["squared_error"].idxmin() == 2 and 0.93 < found["coverage"][2] < 0.97


def test_the_wide_design_is_never_worse():
    designs = {
        name: plan.slopes(n=10, span=span, groups=6, tau=0.6, sigma=1.5)
        for name, span in (("narrow", 0.8), ("wide", 4))
    }
    se = plan.compare(**designs).pivot(index="tau", columns="design", values="se")
    assert (se["wide"] < se["narrow"]).all()
    close(
        se.loc[0.6, "wide"] ** 2,
        designs["wide"].simulate(20_000, known=True)["squared_error"][2],
        0.02,
    )


def test_allocation_follows_the_square_root_rule():
    found = plan.allocate(1_000_000, group_cost=100, row_cost=4, tau=1, sigma=3)
    assert (found.n, found.groups) == (15, 6250) and found.cost <= 1_000_000
    assert (
        plan.allocate(10_000, 100, 4, tau=1, sigma=3, most_borrowed=0.2).plan.groups()["borrowed"][
            0
        ]
        <= 0.2
    )


def test_levels_and_series_have_one_design_effect():
    close(plan.design_effect(20, 0.1).value, 1 + 19 * 0.1)
    close(plan.design_effect([5, 20], [0.05, 0.1]).value, 1 + 99 * 0.05 + 19 * 0.1)
    lags = abs(np.subtract.outer(np.arange(30), np.arange(30)))
    series = plan.design_effect(30, rho=0.6)
    close(series.value, (0.6**lags).sum() / 30)
    close(plan.design_effect(30, (0.6**lags)[lags > 0].mean()).value, series.value)


@pytest.mark.parametrize("kind", ["means", "slopes"])
def test_a_pilot_gives_its_own_borrowing_back(kind):
    close(fit_of(kind).plan().groups()["borrowed"], fit_of(kind).groups(given="all")["borrowed"])
    assert len(fit_of(kind).plan(groups=40, n=25).groups()) == 40


def test_a_general_pilot_gains_precision_with_groups():
    fit = fit_of("lines")
    close(fit.plan(groups=72).power(runs=30)["se"], fit.fixed["se"] / 2, 0.1)


REFUSALS = {
    "tau must be a finite number above 0": lambda: plan.means(4, tau=0, sigma=1),
    "n must be a finite number above 0": lambda: plan.means([4, -1], tau=1, sigma=1),
    "n must be a whole number": lambda: plan.means([4, 4.5], tau=1, sigma=1),
    "span must be": lambda: plan.slopes(4, 0, tau=1, sigma=1),
    "n gives 2, span gives 3": lambda: plan.slopes([4, 5], [1, 2, 3], tau=1, sigma=1),
    "borrowed=0 cannot be reached": lambda: plan.means(4, 1, 1).rows_needed(borrowed=0),
    "cannot be reached for an effect of 0": lambda: plan.means(4, 1, 1).groups_needed(0),
    "two or more groups": lambda: plan.means(4, 1, 1).power(1),
    "cannot buy two groups": lambda: plan.allocate(100, 60, 1, tau=1, sigma=1),
    "no value for the term 'x'": lambda: plan.model("y ~ (x | g)", {"x": [0, 1, 2] * 2, "g": [0] * 3 + [1] * 3}, sd=1, sigma=1),
}  # fmt: skip


@pytest.mark.parametrize("cause", REFUSALS)
def test_refused(cause):
    with pytest.raises(pp.PartialPoolError, match=re.escape(cause)):
        REFUSALS[cause]()
