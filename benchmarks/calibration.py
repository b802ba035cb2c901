"""How often the default 95% intervals hold the truth, and how often the checks cry wolf.

python benchmarks/calibration.py [--runs 400] [--seed N]
"""

import argparse
import secrets
from functools import partial

import numpy as np
from scipy import special, stats

import partialpool as pp

FAULTS = {
    "robust=True": ({"robust": True}, "5% of rows 8 times as noisy"),
    'variance_by="half"': ({"variance_by": "half"}, "half the groups 2.5 times as noisy"),
    'variance_by="g"': ({"variance_by": "g"}, "log-normal SDs by group"),
    'ar1="t"': ({"ar1": "t"}, "ρ = 0.6"),
    "toward_size=True": ({"toward_size": True}, "values that rise with log size"),
}


def layout(groups, smallest=4, largest=20):
    sizes = np.geomspace(smallest, largest, groups).round().astype(int)
    g = np.repeat(np.arange(groups), sizes)
    t = np.arange(len(g)) - np.searchsorted(g, g)
    return sizes, {"g": g, "t": t, "x": t / 4, "half": g % 2, "outer": g // 3, "h": (t + g) % 6}


def linear(rng, groups, is_slope=False, options=None, fault=None):
    sizes, data = layout(groups)
    g = data["g"]
    truth, noise = rng.normal(0, 0.6, groups), rng.normal(size=len(g))
    if fault == "robust=True":
        noise *= np.where(rng.random(len(g)) < 0.05, 8, 1)
    elif fault == 'variance_by="half"':
        noise *= 1 + 1.5 * data["half"]
    elif fault == 'variance_by="g"':
        noise *= rng.lognormal(0, 0.5, groups)[g]
    elif fault == 'ar1="t"':
        for row in np.flatnonzero(data["t"]):
            noise[row] = 0.6 * noise[row - 1] + 0.8 * noise[row]
    elif fault:
        truth += np.log(sizes)
    data["y"] = noise + truth[g] * (data["x"] if is_slope else 1)
    call = partial(pp.slopes, x="x") if is_slope else pp.means
    return truth, call(data, "y", by="g", **(options or {}))


def estimates(rng, groups, is_wild=False, **options):
    truth, se = rng.normal(0, 0.6, groups), np.linspace(0.37, 1.86, groups)
    truth[0] += 8 * is_wild
    return truth, pp.estimates({"y": rng.normal(truth, se), "se": se}, "y", se="se", **options)


def structured(rng, groups, random, family="gaussian"):
    data = layout(groups)[1]
    data["x"] -= data["x"].mean()  # the table stands at the average x, so the truth must too
    g, truth = data["g"], rng.normal(0, 0.6, groups)
    if "outer" in random:
        truth += rng.normal(0, 0.6, groups)[np.arange(groups) // 3]
    eta = truth[g] + ("h)" in random) * rng.normal(0, 0.6, 6)[data["h"]]
    eta += ("x" in random) * rng.normal(0, 0.4, groups)[g] * data["x"]
    if family == "gaussian":
        return truth, pp.fit(f"y ~ x + {random}", data | {"y": rng.normal(eta)})
    data["y"] = rng.binomial(4, special.expit(eta - 1.5))
    return special.expit(truth - 1.5), pp.fit(f"cbind(y, 4 - y) ~ x + {random}", data, family)


def counts(rng, groups, is_rate=False):
    n, eta = layout(groups, 5, 200)[0], rng.normal(-2.3, 0.6, groups)
    truth = np.exp(eta) if is_rate else special.expit(eta)
    k = rng.poisson(n * truth) if is_rate else rng.binomial(n, truth)
    return truth, (pp.rates if is_rate else pp.proportions)(
        {"k": k, "n": n, "g": range(groups)}, "k", "n", by="g"
    )


MODELS = {
    "`estimates`, 6 groups": partial(estimates, groups=6),
    "`estimates`, 20 groups": partial(estimates, groups=20),
    "`means`, 6 groups": partial(linear, groups=6),
    "`slopes`, 6 groups": partial(linear, groups=6, is_slope=True),
    "Correlated lines, 8 groups": partial(structured, groups=8, random="(x | g)"),
    "Nested, 15 in 5": partial(structured, groups=15, random="(1 | outer/g)"),
    "Crossed, 8 by 6": partial(structured, groups=8, random="(1 | g) + (1 | h)"),
    "`proportions`, 12 groups": partial(counts, groups=12),
    "`rates`, 12 groups": partial(counts, groups=12, is_rate=True),
    "Nested binomial, 15 in 5": partial(
        structured, groups=15, random="(1 | outer/g)", family="binomial"
    ),
}


def inside(table, truth):
    return np.mean((table["lower"] <= truth) & (truth <= table["upper"]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10_000))
    options = parser.parse_args()
    rng = np.random.default_rng(options.seed)

    def shares(scenario, *measures):
        studies = (scenario(rng) for _ in range(options.runs))
        found = np.mean([[measure(*study) for measure in measures] for study in studies], axis=0)
        return " | ".join(f"{share:.1%}" for share in found)

    def default(truth, fit):
        return inside(fit.groups(), truth)

    measures = (
        default,
        lambda truth, fit: inside(fit.groups(given="all"), truth),
        lambda truth, fit: inside(fit.ranks(), stats.rankdata(-truth)),
        lambda _, fit: bool(set(fit.check()["check"]) - {"boundary"}),
    )
    print(f"Seed {options.seed}, {options.runs} runs.\n")
    print(
        '| Model | Default | `given="all"` | Rank intervals | False alarms |\n'
        "| --- | ---: | ---: | ---: | ---: |"
    )
    for name, scenario in MODELS.items():
        print(f"| {name} | {shares(scenario, *measures)} |", flush=True)
    print("\n| Repair | Fault | Means, clean | Means, faulty | Slopes, clean | Slopes, faulty |")
    print("| --- | --- | ---: | ---: | ---: | ---: |")
    for name, (repair, fault) in FAULTS.items():
        scenarios = [
            partial(linear, groups=12, is_slope=s, options=repair, fault=f)
            for s in (False, True)
            for f in (None, name)
        ]
        print(
            f"| `{name}` | {fault} |",
            " | ".join(shares(s, default) for s in scenarios),
            "|",
            flush=True,
        )
    heavy = [
        partial(estimates, groups=12, is_wild=is_wild, robust=True) for is_wild in (False, True)
    ]
    print(
        "| `robust=True` in `estimates` | one group 13 SDs out |",
        " | ".join(shares(s, default) for s in heavy),
        "| | |",
    )


if __name__ == "__main__":
    main()
