"""Held-out error of PoolingEncoder and of scikit-learn's TargetEncoder.

python benchmarks/encoder.py
"""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import RepeatedKFold
from sklearn.preprocessing import TargetEncoder

from partialpool.sklearn import PoolingEncoder


def main():
    rng = np.random.default_rng(1)
    radon = pd.read_csv(Path(__file__).parents[1] / "examples" / "radon.csv")
    codes = rng.zipf(1.2, 20_000) % 5000
    truth = rng.normal(-1, 0.6, 5000)[codes]
    tasks = {
        "Radon by county": (radon["county"].to_numpy(object), radon["log_radon"].to_numpy()),
        "Simulated amounts": (codes, rng.normal(truth, 1.5)),
        "Simulated yes or no": (codes, rng.binomial(1, 1 / (1 + np.exp(-truth)))),
    }
    print("| Data | `PoolingEncoder` | `TargetEncoder` |\n| --- | ---: | ---: |")
    for name, (x, y) in tasks.items():
        errors = [
            [
                np.mean(
                    (encoder.fit(x[train, None], y[train]).transform(x[test, None])[:, 0] - y[test])
                    ** 2
                )
                for encoder in (PoolingEncoder(), TargetEncoder())
            ]
            for train, test in RepeatedKFold(n_repeats=2, random_state=0).split(x)
        ]
        print(f"| {name} |", " | ".join(f"{error:.4f}" for error in np.mean(errors, axis=0)), "|")


if __name__ == "__main__":
    main()
