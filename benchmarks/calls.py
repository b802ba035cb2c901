"""partialpool's side: each function prepares its input, and returns the call to time."""

import subprocess
import sys
from functools import partial

import numpy as np
import polars as pl
from matplotlib.figure import Figure
from workloads import EVERYDAY, LINES

import partialpool as pp


def fit(workload, frame, with_table=False):
    """`with_table` times what users wait for: the default method, and its table of groups."""
    data = frame.to_pandas() if workload.library == "pandas" else frame
    options = dict([workload.option]) if workload.option else {}
    if workload.family != "gaussian" and not with_table:
        options["quadrature"] = 1  # as the peers do

    def run():
        fitted = pp.fit(workload.formula, data, workload.family, **options)
        assert fitted.fixed["se"].min() > 0
        assert not with_table or len(fitted.groups("g"))
        return fitted.loglik

    return run


def inference(method, frame):
    fitted = pp.fit(LINES, frame)
    return {
        "profile": fitted.confint,
        "bootstrap": partial(fitted.confint, "bootstrap", runs=1000),
        "kenward-roger": partial(fitted.tests, "kenward-roger"),
        "predict": partial(fitted.predict, frame),
    }[method]


def everyday(frame, folder):
    """Every public call and command that has no peer.

    Methods get a fresh fit, outside the clock.
    """
    rng, count = np.random.default_rng(0), len(frame)
    n, se = rng.integers(1, 60, count), rng.uniform(0.3, 2, count)
    groups = pl.DataFrame(
        {"g": np.arange(count), "n": n, "se": se, "y": rng.normal(0, np.hypot(se, 0.5))}
    )
    groups = groups.with_columns(k=rng.binomial(n, 1 / (1 + np.exp(rng.normal(2, 0.5, count)))))
    formula, path = "y ~ x + c + (1 + x | g)", folder.joinpath
    frame.write_csv(path("rows.csv"))
    groups.write_parquet(path("groups.parquet"))
    first, second = frame["g"].unique()[:2]
    plan = pp.plan.slopes(n=10, span=list(np.linspace(0.8, 4, 6)), tau=0.6, sigma=1.5)
    runs, small = count // 50, frame[: count // 1000].with_columns(g=pl.int_range(pl.len()) // 10)

    def command(*words):
        words = [sys.executable, "-m", "partialpool", *map(str, words)]
        return lambda _: subprocess.run(words, check=True, capture_output=True, cwd=folder)

    plain = {
        "means, with its table": lambda _: pp.means(frame, "y", by="g").groups(),
        "slopes, with its table": lambda _: pp.slopes(frame, "y", x="x", by="g").groups(),
        "slopes, robust": lambda _: pp.slopes(frame, "y", x="x", by="g", robust=True).groups(),
        "means, variance by group": lambda _: pp.means(
            frame, "y", by="g", variance_by="g"
        ).groups(),
        "estimates, a group a row": lambda _: pp.estimates(groups, "y", se="se").groups(),
        "proportions, a group a row": lambda _: pp.proportions(groups, "k", "n", by="g").groups(),
        "rates, a group a row": lambda _: pp.rates(groups, "k", "n", by="g").groups(),
        "summarize": lambda _: pp.summarize(formula, frame),
        "plan.simulate, rows / 50 runs": lambda _: plan.simulate(runs),
        "plan.simulate, known": lambda _: plan.simulate(runs, known=True),
        "plan: closed forms": lambda _: (
            plan.groups_needed(0.5),
            pp.plan.compare(a=plan, b=plan),
            pp.plan.allocate(count, 20, 1, tau=1, sigma=3),
            pp.plan.design_effect([5, 20], [0.05, 0.1]),
        ),
        "plan.model, 100 runs": lambda _: pp.plan.model(
            EVERYDAY.formula, small, sd={"g": {"Intercept": 1, "x": 0.5}}, sigma=1
        ).power(100),
    }
    names = (
        "groups effects check leverage influence verify design_effect r_squared anova "
        "cross_validate ranks __str__"
    )
    methods = {
        name.strip("_"): lambda f, name=name: getattr(f, name)() for name in names.split()
    } | {
        "fitted and residuals": lambda f: (f.fitted, f.residuals),
        "explain": lambda f: f.explain(first),
        "contrast": lambda f: f.contrast(first, second),
        "exceeds": lambda f: f.exceeds(0),
        "draws(100)": lambda f: f.draws(100),
        "simulate(10)": lambda f: f.simulate(10),
        "tests(cr2)": lambda f: f.tests("cr2"),
        "pairwise": lambda f: f.pairwise("c"),
        "compare": lambda f: pp.compare(f, f),
        "report": lambda f: f.report(path("page.html")),
        "save": lambda f: f.save(path("fit.json")),
        "load, with its table": lambda _: pp.load(path("fit.json")).groups(),
    }
    for name in ["shrinkage", "groups", "lines", "funnel", "tau", "residuals"]:
        methods[f"plot.{name}"] = lambda f, name=name: getattr(f.plot, name)(
            ax=Figure().subplots()
        ).figure.savefig(path("plot.png"))
    commands = {
        "means": ["rows.csv", "y", "--by", "g"],
        "slopes": ["rows.csv", "y", "--x", "x", "--by", "g", "--out", "out.xlsx"],
        "estimates": ["groups.parquet", "y", "--se", "se", "--out", "out.parquet"],
        "proportions": ["groups.parquet", "k", "--out-of", "n", "--by", "g"],
        "rates": ["groups.parquet", "k", "--exposure", "n", "--by", "g"],
        "fit": ["rows.csv", formula, "--save", "fit.json"],
        "predict": ["fit.json", "rows.csv", "--out", "out.csv"],
        "summarize": ["rows.csv", formula, "--save", "sums.json"],
        "plan": [
            "means",
            "--n",
            "5",
            "--groups",
            "6",
            "--tau",
            "1",
            "--sigma",
            "2",
            "--effect",
            "1",
        ],
    }
    plain |= {f"command: {name}": command(name, *words) for name, words in commands.items()}
    fresh = partial(pp.fit, formula, frame)
    return {name: (fresh, call) for name, call in methods.items()} | {
        name: (tuple, call) for name, call in plain.items()
    }
