"""Held-out error of the default, which learns the population's shape, and of given="normal".

python benchmarks/shape.py

Each data set is split at random into halves, 20 times. One half is fitted and predicts the other.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import partialpool as pp

TABLES = Path(__file__).parents[1] / "tests" / "data" / "tables"
SPLITS = 20


def by_rows(name, formula, **options):
    data = pd.read_csv(TABLES / f"{name}.csv")

    def split(rng):
        is_fitted = rng.random(len(data)) < 0.5
        held = data[~is_fitted]
        return pp.fit(formula, data[is_fitted], **options), held, held[formula.split()[0]]

    return split


def melanoma(rng):
    """Each county has one count, so its deaths are what is split."""
    data = pd.read_csv(TABLES / "mmmec.csv").reset_index(names="county")
    fitted = rng.binomial(data["deaths"], 0.5)
    half = data.assign(deaths=fitted, expected=data["expected"] / 2)
    fit = pp.rates(half, "deaths", "expected", by="county")
    return fit, half, (data["deaths"] - fitted) / half["expected"]


TASKS = {
    "Children's mathematics scores": by_rows("egsingle", "math ~ year + (1 | child)"),
    "Toenail infections": by_rows("toenail", "severe ~ time + (1 | patient)", family="binomial"),
    "Melanoma deaths by county": melanoma,
    "Radon by county": by_rows("radon", "log_radon ~ 1 + (1 | county)"),
}


def main():
    print('| Data | Not normal in | `given="normal"` | Default | Change |')
    print("| --- | ---: | ---: | ---: | ---: |")
    for name, split in TASKS.items():
        rng, errors, shaped = np.random.default_rng(0), [], 0
        for _ in range(SPLITS):
            fit, held, truth = split(rng)
            shaped += fit.shape().p_normal < 0.5
            guesses = [fit.predict(held, given=given)["estimate"] for given in ("normal", None)]
            errors.append([np.mean((np.asarray(g) - np.asarray(truth)) ** 2) for g in guesses])
        normal, learned = np.mean(errors, axis=0)
        figures = f"{normal:.4f} | {learned:.4f} | {learned / normal - 1:+.1%}"
        print(f"| {name} | {shaped} of {SPLITS} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
