"""Times over= and neighbours=, and with --rscript glmmTMB's ar1 and mgcv's mrf on the same rows.

    python benchmarks/related.py --panels 1000x10 100000x10 --areas 400 30000 --rscript RSCRIPT

Times are by the clock. A peer is tried only up to --peer-rows and --peer-areas.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter
from scipy.special import expit

import partialpool as pp

DRIFT = "cbind(k, n - k) ~ 1 + (1 | g) + ar1(0 + t | g)"


def panel(groups, periods, rng):
    drift = rng.normal(size=(periods, groups))
    for t in range(1, periods):
        drift[t] = 0.7 * drift[t - 1] + np.sqrt(1 - 0.7**2) * drift[t]
    level = rng.normal(0, 0.1, (periods, 1)).cumsum(axis=0)
    eta = (level - 1 + 0.4 * drift + 0.4 * rng.normal(size=groups)).ravel()
    t, g = np.divmod(np.arange(eta.size), groups)
    n = rng.integers(10, 80, eta.size)
    return pd.DataFrame({"g": g, "t": t, "n": n, "k": rng.binomial(n, expit(eta))})


def region(areas, rng):
    """A lattice in which each area touches six, as counties do on average."""
    side = round(areas**0.5)
    ids = np.arange(side**2).reshape(side, side)
    steps = (ids[:-1], ids[1:]), (ids[:, :-1], ids[:, 1:]), (ids[:-1, :-1], ids[1:, 1:])
    pairs = np.vstack([np.column_stack([a.ravel(), b.ravel()]) for a, b in steps])
    field = gaussian_filter(rng.normal(size=ids.shape), 3).ravel()
    effect = 0.35 * field / field.std() + rng.normal(0, 0.15, ids.size)
    expected = 6 * rng.lognormal(0, 0.6, ids.size)
    rows = {"g": ids.ravel(), "expected": expected, "k": rng.poisson(expected * np.exp(effect))}
    return pd.DataFrame(rows), pd.DataFrame(pairs, columns=["a", "b"])


def timed(job):
    start = time.perf_counter()
    result = job()
    return time.perf_counter() - start, result


def in_r(rscript, peer, *tables):
    """The peer's seconds and its log-likelihood."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder) / f"{number}.csv" for number in range(len(tables))]
        for path, table in zip(paths, tables, strict=True):
            table.to_csv(path, index=False)
        script = Path(__file__).with_suffix(".R")
        output = subprocess.check_output([rscript, script, peer, *paths], text=True)
    return map(float, output.split())


def time_panel(rows, rscript):
    seconds, _ = timed(lambda: pp.proportions(rows, "k", "n", by="g", over="t").groups())
    line = f"over= and its table {seconds:.2f} s"
    if rscript:
        ours, fit = timed(lambda: pp.fit(DRIFT, rows, "binomial"))
        theirs, loglik = in_r(rscript, "glmmTMB", rows)
        line += f"; ar1 {ours:.2f} s, glmmTMB {theirs:.1f} s ({theirs / ours:.0f}x)"
        line += f", log-likelihoods {fit.loglik:.3f} and {loglik:.3f}"
    return line


def time_region(rows, pairs, rscript):
    ours, _ = timed(lambda: pp.rates(rows, "k", "expected", by="g", neighbours=pairs).groups())
    line = f"neighbours= and its table {ours:.2f} s"
    if rscript:
        theirs, _ = in_r(rscript, "mgcv", rows, pairs)
        line += f", mgcv {theirs:.1f} s ({theirs / ours:.0f}x)"
    return line


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--panels", nargs="*", default=["1000x10", "100x300", "100000x10"])
    parser.add_argument("--areas", nargs="*", type=int, default=[400, 900, 3000, 30_000])
    parser.add_argument("--rscript")
    parser.add_argument("--peer-rows", type=int, default=10_000)
    parser.add_argument("--peer-areas", type=int, default=1000)
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    time_region(*region(400, rng), None)  # loads the libraries
    for size in arguments.panels:
        rows = panel(*map(int, size.split("x")), rng)
        rscript = arguments.rscript if len(rows) <= arguments.peer_rows else None
        print(f"{size}: {time_panel(rows, rscript)}", flush=True)
    for areas in arguments.areas:
        rows, pairs = region(areas, rng)
        rscript = arguments.rscript if areas <= arguments.peer_areas else None
        print(f"{len(rows):,} areas: {time_region(rows, pairs, rscript)}", flush=True)


if __name__ == "__main__":
    main()
