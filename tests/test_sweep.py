"""Small, awkward data through every call and method.

Each seed makes one data set and one model. `PARTIALPOOL_SEEDS=100:2000 pytest tests/test_sweep.py`
tries other seeds, and a failure's seed belongs in `ONCE_FAILED`.
"""

import os

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import partialpool as pp

ONCE_FAILED = [69, 189, 191, 207, 297, 450]


def awkward_rows(rng):
    """3 to 25 groups of uneven size, with singletons, ties, years and groups with no events."""
    groups = rng.choice([3, 4, 5, 6, 8, 12, 25])
    sizes = rng.integers(2, rng.choice([5, 9, 20]), groups)
    sizes[3:] = np.where(rng.random(groups - 3) < 0.2, 1, sizes[3:])
    sizes[:2] += 4
    g = np.repeat(np.arange(groups), sizes)
    count, time = len(g), np.arange(len(g)) - np.searchsorted(g, g)
    tau = rng.choice([0, 0.3, 1, 2])
    z = rng.normal(size=count) if rng.random() < 0.5 else (time - time.mean()) / time.std()
    rater = rng.permutation(count) % rng.integers(3, 7)
    eta = rng.normal(0, tau, groups)[g] + (0.3 + rng.normal(0, tau / 3, groups)[g]) * z
    eta += rng.normal(0, rng.choice([0, 0.5]), 6)[rater]
    noise = rng.normal(size=count)
    if rng.random() < 0.3:  # a random walk, whose autocorrelation is near 1
        noise = pd.Series(noise).groupby(g).cumsum().to_numpy()
    y = (eta + noise) * rng.choice([1, 1, 10])
    trials, years = rng.integers(1, rng.choice([2, 10, 100]), count), rng.uniform(0.5, 3, count)
    level, is_heard = rng.choice([-1.5, 0, 1.5]), (g != groups - 1) | (rng.random() < 0.6)
    spread = rng.gamma(2, 0.5, count) if rng.random() < 0.5 else 1
    return pd.DataFrame(
        {
            "g": [f"g{code:02}" for code in g],
            "region": g % min(groups - 1, 4),
            "rater": rater,
            "arm": np.array(["a", "b"])[rng.permutation(count) % 2],
            "x": 2010 + np.round(3 * z) if rng.random() < 0.4 else z,
            "u": rng.normal(size=groups)[g],
            "time": time,
            "w": rng.uniform(0.5, 2, count),
            "y": (np.round(y) if rng.random() < 0.3 else y) + rng.choice([0, 0, 1e5]),
            "se": rng.lognormal(0, 0.7, count),
            "trials": trials,
            "k": rng.binomial(trials, 1 / (1 + np.exp(-level - eta))) * is_heard,
            "years": years,
            "events": rng.poisson(years * np.exp(level + eta.clip(max=5)) * spread) * is_heard,
        }
    )


def by_group(rows):
    """One row for each group, in the order in which the groups first appear."""
    means = {name: (name, "mean") for name in ("y", "se", "u")}
    sums = {name: (name, "sum") for name in ("k", "trials", "events", "years")}
    return rows.groupby("g", sort=False).agg(**means, **sums).reset_index()


SUCCESSES = "cbind(k, trials - k)"
MODELS = {
    "means": lambda d: pp.means(d, "y", by="g"),
    "means adjusted": lambda d: pp.means(d, "y", by="g", adjust="~ x + arm", weights="w"),
    "means nested": lambda d: pp.means(d, "y", by=["region", "g"]),
    "means by moments": lambda d: pp.means(d, "y", by="g", method="moments"),
    "means robust": lambda d: pp.means(d, "y", by="g", robust=True),
    "means ar1": lambda d: pp.means(d, "y", by="g", ar1="time"),
    "variance by arm": lambda d: pp.means(d, "y", by="g", variance_by="arm"),
    "variance by group": lambda d: pp.means(d, "y", by="g", variance_by="g"),
    "slopes": lambda d: pp.slopes(d, "y", x="x", by="g"),
    "slopes ar1": lambda d: pp.slopes(d, "y", x="x", by="g", ar1="time"),
    "estimates": lambda d: pp.estimates(by_group(d), "y", se="se", by="g", toward="~ u"),
    "estimates robust": lambda d: pp.estimates(by_group(d), "y", se="se", by="g", robust=True),
    "lines": lambda d: pp.fit("y ~ x + arm + (1 + x | g)", d),
    "uncorrelated lines": lambda d: pp.fit("y ~ x + (x || g)", d, method="ml"),
    "crossed": lambda d: pp.fit("y ~ x * arm + (1 | g) + (1 | rater)", d),
    "proportions": lambda d: pp.proportions(by_group(d), "k", "trials", by="g"),
    "proportions adjusted": lambda d: pp.proportions(d, "k", "trials", by="g", adjust="~ x"),
    "proportions nested": lambda d: pp.proportions(d, "k", "trials", by=["region", "g"]),
    "rates": lambda d: pp.rates(by_group(d), "events", "years", by="g"),
    "rates overdispersed": lambda d: pp.rates(d, "events", "years", by="g", overdispersed=True),
    "probit lines": lambda d: pp.fit(f"{SUCCESSES} ~ x + (x | g)", d, "binomial", link="probit"),
    "cloglog": lambda d: pp.fit(f"{SUCCESSES} ~ x + (1 | g)", d, "binomial", link="cloglog"),
    "poisson crossed": lambda d: pp.fit("events ~ x + (1 | g) + (1 | rater)", d, "poisson"),
    "negative binomial crossed": lambda d: pp.fit(
        "events ~ x + offset(log(years)) + (1 | g) + (1 | rater)", d, "negative_binomial"
    ),
}
# What such data may truly lack. Any other refusal of a fit is a failure.
CAUSES = (
    "separate", "no events", "no failures", "both successes and failures", "nothing is left to pool",
    "no noise", "cannot be told apart", "two values", "same value",
)  # fmt: skip
MAY_BE_MISSING = {"own", "own_se", "own_without", "top_share", "corr"}
MAY_BE_INFINITE = {"lower", "upper", "df", "den_df"}  # a profile's limits; a z test
PROPERTIES = "aic tau vcov fitted residuals fixed variances correlations heterogeneity"
METHODS = "design_effect r_squared effects ranks check leverage anova __str__"
PLOTS = "shrinkage groups lines funnel tau ranks residuals"


def questions(fit, rows, seed):
    keys = fit.groups().loc[:, :"n"].iloc[[0, -1], :-1].itertuples(index=False)
    first, last = map(tuple, keys)
    asked = {name: lambda name=name: getattr(fit, name) for name in PROPERTIES.split()}
    asked |= {name: getattr(fit, name) for name in METHODS.split()}
    asked |= {df: lambda df=df: fit.tests(df) for df in ("kenward-roger", "cr2", "wald")}
    asked |= {given: lambda given=given: fit.groups(given=given) for given in ("variances", "all")}
    asked |= {
        "draws": lambda: fit.draws(50),
        "simulate": fit.simulate,
        "joint CR2": lambda: fit.anova("cr2"),
        "marginal_means": lambda: fit.marginal_means("arm"),
        "pairwise": lambda: fit.pairwise("arm"),
        "explain": lambda: fit.explain(last),
        "contrast": lambda: fit.contrast(first, last),
        "exceeds": lambda: fit.exceeds(0.5),
        "predict": lambda: fit.predict(rows[:3].assign(g=["g00", "g01", "new"])),
    }
    plots = PLOTS.split()
    plot = getattr(fit.plot, plots[seed // 7 % len(plots)])
    slow = {
        "verify": fit.verify,
        "influence": fit.influence,
        "cross_validate": fit.cross_validate,
        "profile": fit.confint,
        "bootstrap": lambda: fit.confint("bootstrap", runs=20),
        "lr": lambda: fit.tests("lr"),
        "plot": lambda: plot(ax=Figure().subplots()),
    }
    turn = list(slow)[seed % len(slow)]  # these take turns
    return asked | {turn: slow[turn]}


def flaw_in(answer):
    if isinstance(answer, pd.DataFrame):
        if "cooks_distance" in answer:  # without some group there may be no model to fit
            answer = answer.dropna(subset="cooks_distance")
        numbers = answer.select_dtypes("number").drop(columns=MAY_BE_MISSING, errors="ignore")
        flawed = numbers.isna() | np.isinf(numbers) & ~numbers.columns.isin(MAY_BE_INFINITE)
        if flawed.any(axis=None):
            return f"{list(numbers.columns[flawed.any()])} are not finite"
        if {"estimate", "se", "lower", "upper"} <= set(numbers):
            if not numbers.eval("lower <= estimate <= upper").all():
                return "an estimate is outside its interval"
            if (numbers["se"] > numbers["upper"] - numbers["lower"]).any():
                return "a standard error is wider than its interval"
    elif isinstance(answer, np.ndarray | float) and not np.isfinite(answer).all():
        return "it is not finite"
    elif isinstance(answer, str) and "nan" in answer.lower().split():
        return "it says NaN"
    return None


def flaws_of(fit, rows, seed):
    for name, ask in questions(fit, rows, seed).items():
        try:
            flaw = flaw_in(ask())
        except pp.PartialPoolError as error:
            flaw = str(error) if "converge" in str(error) else None
        except Exception as error:
            error.add_note(f"It was raised by {name}.")
            raise
        if flaw:
            yield f"{name}: {flaw}"


def case_of(seed):
    rng = np.random.default_rng(seed)
    rows = awkward_rows(rng)
    return list(MODELS)[seed % len(MODELS)], rows, rows.sample(frac=1, random_state=rng)


def seeds():
    first, last = map(int, os.environ.get("PARTIALPOOL_SEEDS", "0:24").split(":"))
    return sorted({*range(first, last), *ONCE_FAILED})


@pytest.mark.parametrize("seed", seeds())
def test_awkward_data_gets_finite_answers_in_any_order(seed):
    model, rows, shuffled = case_of(seed)
    try:
        fit = MODELS[model](rows)
    except pp.PartialPoolError as error:
        assert any(cause in str(error) for cause in CAUSES), f"{model}: {error}"
        with pytest.raises(pp.PartialPoolError):
            MODELS[model](shuffled)
        return
    table = fit.groups()
    values = ["estimate", "se", "lower", "upper"]
    assert not flaw_in(table), f"{model}: {flaw_in(table)}"
    assert np.isfinite(table[values]).all(axis=None) and table["borrowed"].between(0, 1).all()

    again = MODELS[model](shuffled)
    assert abs(again.loglik - fit.loglik) < 1e-4, f"{model}: order moves the likelihood"
    first, second = (t.set_index("g")[values].sort_index() for t in (table, again.groups()))
    # A limit can lie thousands of standard errors out, so its distance from the estimate counts too.
    reach = abs(first.sub(first["estimate"], axis=0)).assign(se=0)
    is_still = abs(second - first) < 0.01 * first[["se"]].to_numpy() + 0.001 * reach
    assert is_still.all(axis=None), f"{model}: order moves the table"
    assert not list(flaws_of(fit, rows, seed)), model
