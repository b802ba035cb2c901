"""A plan from a pilot keeps the pilot's arms, scales and coefficients."""

import numpy as np
import pandas as pd
import pytest
from support import close

import partialpool as pp


def trial(arms=("control", "treated"), groups=24):
    """Sorted by arm, as ids that were given out arm by arm are."""
    rng = np.random.default_rng(0)
    g, x = np.repeat(np.arange(groups), 8), np.tile(np.linspace(0, 10, 8), groups)
    arm = g * len(arms) // groups
    y = rng.normal(rng.normal(size=groups)[g] + 1.2 * arm + 0.3 * x - 0.02 * x**2)
    return pd.DataFrame({"g": g, "x": x, "arm": np.array(list(arms))[arm], "dose": arm, "y": y})


def planned_means(plan):
    """Each row's mean under the plan, on the link scale."""
    design, columns = plan.design, plan.sample.rows.columns[0]
    standard = plan.stated.standardised(design).beta @ columns[:-1] - columns[-1]
    if not design.spec.family.is_linear:
        return standard
    return plan.sample.observations.response + design.scale * standard


def new_group_means(fit, design):
    return fit.predict(design.assign(g=-1), given="all")["estimate"]


@pytest.mark.parametrize("groups", [6, 14, 34])
@pytest.mark.parametrize("term", ["arm", "dose"])
def test_resizing_keeps_equal_arms_equal(term, groups):
    plan = pp.fit(f"y ~ x + {term} + (1 | g)", trial()).plan(groups=groups)
    assert plan.design.factors[0].size == groups
    close(plan.design.column_means[plan.design.terms.index("x")], 5)
    close(sorted(plan.design.column_means), [0.5, 1, 5])


def test_a_resized_trial_has_the_error_of_a_balanced_one():
    fit = pp.fit("y ~ arm + (1 | g)", trial())
    want = np.sqrt(4 * (fit.tau**2 + fit.sigma**2 / 8) / 14)
    close(fit.plan(groups=14).power(runs=150)["se"][1], want, 0.1)


def test_too_few_groups_for_the_arms_are_refused():
    with pytest.raises(pp.PartialPoolError, match="leave none with arm"):
        pp.fit("y ~ arm + (1 | g)", trial("abcd")).plan(groups=3)


def test_resizing_keeps_the_mix_of_sizes():
    g = np.repeat(np.arange(20), [4] * 10 + [40] * 10)
    rng = np.random.default_rng(0)
    plan = pp.means({"y": rng.normal(rng.normal(size=20)[g]), "g": g}, "y", by="g").plan(groups=10)
    assert sorted(plan.groups()["n"]) == [4] * 5 + [40] * 5
    needed = [pp.plan.means(n, 1, 3).groups_needed(1) for n in ([2] * 30 + [50] * 30, [50, 2] * 30)]
    assert needed[0] == needed[1]


@pytest.mark.parametrize(
    "term", ["scale(x)", "center(x)", "poly(x, 2)", "bs(x, df=4)", "cr(x, df=3)"]
)
def test_a_new_design_keeps_the_pilots_curve(term):
    fit = pp.fit(f"y ~ {term} + (1 | g)", trial())
    design = trial()[["g", "x"]].eval("x = 1 + 0.6 * x")
    close(planned_means(fit.plan(design=design)), new_group_means(fit, design))


DESIGNS = {
    "another order": lambda d: d.assign(arm=pd.Categorical(d["arm"], list("cab"))),
    "no baseline": lambda d: d[d["arm"] != "a"],
    "no last level": lambda d: d[d["arm"] != "c"],
    "two values of x": lambda d: d.assign(x=np.where(d["x"] < 5, 2, 9)),
}


@pytest.mark.parametrize("change", DESIGNS)
def test_each_row_keeps_its_mean_whatever_the_design_lacks(change):
    fit = pp.fit("y ~ arm * poly(x, 2) + (1 | g)", trial("abc"))
    design = DESIGNS[change](trial("abc").drop(columns="y"))
    close(planned_means(fit.plan(design=design)), new_group_means(fit, design))


def test_a_new_arm_needs_an_effect_and_does_not_become_the_baseline():
    fit, design = pp.fit("y ~ arm + (1 | g)", trial("bc")), trial("abc")
    with pytest.raises(pp.PartialPoolError, match=r"no estimate for .?arm\[T.a\]"):
        fit.plan(design=design)
    found = fit.plan(design=design, effects={"arm[T.a]": 2}).power(runs=2)
    assert list(found["term"]) == ["Intercept", "arm[T.c]", "arm[T.a]"]
    close(found["effect"], [*fit.fixed["estimate"], 2])


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
def test_counts_keep_their_rates_under_a_new_exposure(family):
    rng, data = np.random.default_rng(0), trial().assign(time=2.0)
    data["k"] = rng.poisson(np.exp(data["y"] / 3) * rng.gamma(3, 1, len(data)))
    fit = pp.fit("k ~ arm + scale(x) + offset(log(time)) + (1 | g)", data, family)
    design = data[["g", "arm"]].assign(x=data["x"] / 5, time=7.0)
    scaled = (design["x"] - data["x"].mean()) / data["x"].std()
    want = fit.fixed["estimate"] @ np.array([np.ones(len(data)), data["dose"], scaled]) + np.log(7)
    plan = fit.plan(design=design)
    close(planned_means(plan), want)
    assert plan.stated.scalars.get("dispersion") == fit.dispersion


def test_trials_are_the_same_however_they_are_written():
    rng, data = np.random.default_rng(0), trial().drop_duplicates("g")
    data["yes"] = rng.binomial(30, 1 / (1 + np.exp(-data["y"] / 2)))
    data["no"] = 30 - data["yes"]
    fit = pp.fit("cbind(yes, no) ~ arm + (1 | g)", data, "binomial")
    long = data.melt(["g", "arm"], ["yes", "no"], value_name="w").eval("won = variable == 'yes'")
    weighted = pp.fit("won ~ arm + (1 | g)", long, "binomial", weights="w")
    for plan in fit.plan(design=data), weighted.plan():
        close(plan.power(runs=25)["se"], fit.fixed["se"], 0.15)
    with pytest.raises(pp.PartialPoolError, match="needs the trials"):
        fit.plan(design=data.drop(columns="yes"))


def test_each_arm_keeps_its_noise():
    data = trial().eval("y = y * (1 + 2 * dose)")
    fit = pp.fit("y ~ arm + (1 | g)", data, variance_by="arm")
    plan = fit.plan(design=data.assign(arm=pd.Categorical(data["arm"], ["treated", "control"])))
    strata = plan.sample.observations.strata
    sigma = plan.stated.scalars["sigma"] * plan.stated.sigma_ratios[strata.codes]
    close(sigma, data["arm"].map(fit.sigma_by))
