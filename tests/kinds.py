"""One small fit of every kind, on simulated rows."""

from functools import cache

import numpy as np
import pandas as pd

import partialpool as pp


@cache
def rows(seed=0):
    """18 schools in 5 districts, crossed with 6 raters."""
    rng = np.random.default_rng(seed)
    school = np.repeat(np.arange(18), rng.integers(6, 16, 18))
    n, district = len(school), school % 5
    rater, x = rng.integers(6, size=n), rng.normal(size=n)
    u = rng.normal(size=18)[school]
    level = rng.normal(0, 0.8, 18)[school] + rng.normal(0, 0.7, 5)[district] + 0.3 * u
    eta = level + (0.5 + rng.normal(0, 0.4, 18)[school]) * x + rng.normal(0, 0.5, 6)[rater]
    trials, years = rng.integers(1, 12, n), rng.uniform(0.5, 3, n)
    chance = 1 / (1 + np.exp(0.5 - eta))
    return pd.DataFrame(
        {
            "school": [f"s{s:02}" for s in school],
            "district": district,
            "rater": rater,
            "arm": rng.choice(["a", "b", "c"], n),
            "x": x,
            "u": u,
            "time": np.arange(n) - np.searchsorted(school, school),
            "w": rng.uniform(0.5, 2, n),
            "y": 10 + eta + rng.normal(size=n),
            "trials": trials,
            "k": rng.binomial(trials, chance),
            "passed": np.where(rng.random(n) < chance, "yes", "no"),
            "years": years,
            "events": rng.poisson(years * np.exp(eta / 2) * rng.gamma(4, 0.25, n)),
            "cost": rng.gamma(3, 40 * np.exp(eta / 2)),
            "stars": 1 + np.searchsorted([-2, -0.5, 0.5, 2], eta + rng.logistic(size=n)),
        }
    )


def schools():
    by = rows().groupby("school")
    table = by.agg(y=("y", "mean"), sd=("y", "std"), n=("y", "size"), u=("u", "first"))
    table = table.join(by[["k", "trials", "events", "years"]].sum()).join(by["district"].first())
    return table.assign(se=table["sd"] / np.sqrt(table["n"])).reset_index()


def standing_out():
    """Twice as many schools, of which two stand far out."""
    both = pd.concat(
        [rows(), rows(1).assign(school=lambda d: "t" + d["school"])], ignore_index=True
    )
    return both.assign(y=both["y"] + 9 * both["school"].str.endswith("03"))


ROAD = [(f"s{s:02}", f"s{s + 1:02}") for s in range(2, 18)]  # two islands, and s18 has no rows
NESTED = ["district", "school"]
KINDS = {
    "means": lambda: pp.means(rows(), "y", by="school"),
    "means adjusted": lambda: pp.means(
        rows(), "y", by="school", toward="~ u", adjust="~ x + arm", weights="w"
    ),
    "means of summaries": lambda: pp.means(schools(), "y", by="school", n="n", sd="sd"),
    "means, tau known": lambda: pp.means(rows(), "y", by="school", tau=1),
    "means, all known": lambda: pp.means(rows(), "y", by="school", mean=10, tau=1, sigma=1),
    "means by moments": lambda: pp.means(rows(), "y", by="school", method="moments"),
    "means toward size": lambda: pp.means(rows(), "y", by="school", toward_size=True),
    "means nested": lambda: pp.means(rows(), "y", by=NESTED),
    "means at the boundary": lambda: pp.means(rows(), "w", by="arm"),
    "means, not normal": lambda: pp.means(standing_out(), "y", by="school"),
    "slopes": lambda: pp.slopes(rows(), "y", x="x", by="school", toward="~ u"),
    "slopes nested": lambda: pp.slopes(rows(), "y", x="x", by=NESTED),
    "slopes robust": lambda: pp.slopes(rows(), "y", x="x", by="school", robust=True),
    "slopes ar1": lambda: pp.slopes(rows(), "y", x="x", by="school", ar1="time"),
    "variance by arm": lambda: pp.means(rows(), "y", by="school", variance_by="arm"),
    "variance by group": lambda: pp.means(rows(), "y", by="school", variance_by="school"),
    "estimates": lambda: pp.estimates(schools(), "y", se="se", by="school"),
    "estimates nested": lambda: pp.estimates(schools(), "y", se="se", by=NESTED),
    "estimates robust": lambda: pp.estimates(schools(), "y", se="se", toward="~ u", robust=True),
    "lines": lambda: pp.fit("y ~ x + arm + (1 + x | school)", rows()),
    "crossed": lambda: pp.fit("y ~ x * arm + (x || school) + (1 | rater)", rows(), method="ml"),
    "from a summary": lambda: pp.fit(
        "y ~ x + arm + (1 | school)", pp.summarize("y ~ x + arm + (1 | school)", rows())
    ),
    "proportions": lambda: pp.proportions(schools(), "k", out_of="trials", by="school"),
    "proportions adjusted": lambda: pp.proportions(rows(), "passed", by="school", adjust="~ x"),
    "proportions nested": lambda: pp.proportions(rows(), "k", out_of="trials", by=NESTED),
    "rates": lambda: pp.rates(schools(), "events", exposure="years", by="school", toward="~ u"),
    "rates, all known": lambda: pp.rates(rows(), "events", "years", by="school", mean=1, tau=0.5),
    "probit lines": lambda: pp.fit(
        "cbind(k, trials - k) ~ x + arm + (x | school)", rows(), "binomial", link="probit"
    ),
    "negative binomial": lambda: pp.fit(
        "events ~ x + arm + offset(log(years)) + (1 | school)", rows(), "negative_binomial"
    ),
    "survey": lambda: pp.means(
        rows(), "y", by="school", survey_weights="w", psu=["school", "rater"]
    ),
    "survey of proportions": lambda: pp.proportions(
        rows(), "passed", by="school", adjust="~ x + arm", survey_weights="w"
    ),
    "differences": lambda: pp.differences(rows(), "y", between="passed", by="school"),
    "differences in counts": lambda: pp.differences(
        rows().query("arm != 'c'"), "k", between="arm", by=NESTED, out_of="trials"
    ),
    "gamma": lambda: pp.fit("cost ~ x + arm + (1 | school)", rows(), "gamma"),
    "gamma lines": lambda: pp.fit("cost ~ x + offset(log(years)) + (x | school)", rows(), "gamma"),
    "ratings": lambda: pp.ratings(rows(), "stars", by="school", adjust="~ x + arm"),
    "extra zeros": lambda: pp.rates(
        rows().assign(k=lambda d: d["k"] * (d["w"] < 1.6)), "k", by="school", zero_inflated=True
    ),
    "means over time": lambda: pp.means(rows(), "y", by="school", over="time", adjust="~ x + arm"),
    "rates on a map": lambda: pp.rates(rows(), "events", "years", by="school", neighbours=ROAD),
    "poisson crossed": lambda: pp.fit("events ~ x + (1 | school) + (1 | rater)", rows(), "poisson"),
}


@cache
def fit_of(kind):
    return KINDS[kind]()
