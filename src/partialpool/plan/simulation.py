"""Three estimators against a known truth, with every run in one batch of the fitting engine.

An interval covers the truth when the posterior's distribution function there lies between its
tails, so no quantile is ever found.
"""

import numpy as np

from partialpool.base import work
from partialpool.base.errors import PartialPoolError
from partialpool.data.table import Table
from partialpool.engine.newton import chunks
from partialpool.inference.validation import ESTIMATORS
from partialpool.plan.assumptions import Assumptions
from partialpool.plan.binomial_runs import binomial_runs
from partialpool.plan.normal_runs import normal_runs


def simulate(given: Assumptions, runs: int, seed: int, known: bool) -> Table:
    if len(given.n) < 2 and not known:
        raise PartialPoolError(
            "Estimating τ needs two or more groups: give groups=, or use known=True."
        )
    rng, scores = np.random.default_rng(seed), []
    for part in chunks(runs, len(given.n) * (1 if known else 4)):
        work.report(f"run {part.start + 1:,} of {runs:,}")
        found = (normal_runs if given.mean is None else binomial_runs)(
            given, part.stop - part.start, rng, known
        )
        each = [
            *((estimate - found.truth) ** 2 for estimate in found.estimates),
            *found.covered,
            found.plug_in_covered,
        ]
        scores.append(
            np.array(
                [*(np.broadcast_to(s, found.truth.shape).mean(axis=1) for s in each), found.is_zero]
            )
        )
    mean = np.hstack(scores).mean(axis=1)
    se = np.hstack(scores).std(axis=1, ddof=1) / np.sqrt(runs)
    columns = {
        "squared_error": mean[:3],
        "squared_error_se": se[:3],
        "coverage": mean[3:6],
        "coverage_se": se[3:6],
    }
    if not known:
        columns |= {
            name: np.array([np.nan, np.nan, mean[i]])
            for name, i in (("tau_zero", 7), ("plug_in_coverage", 6))
        }
    return Table({"estimator": np.array(ESTIMATORS, object), **columns})
