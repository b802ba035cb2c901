"""Times every public call and command at two sizes, beside the peers that are installed.

    python benchmarks/run.py [NAME ...] [--seed N] [--python PEERS_PYTHON] [--rscript RSCRIPT]

It prints Markdown tables. Each tool runs in a process of its own, and a time is the best of
several runs. A peer counts only if it reaches the same log-likelihood, to 0.01.
"""

import argparse
import json
import secrets
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import peers
import polars as pl
from workloads import EVERYDAY, FITS, INFERENCE

HERE = Path(__file__).parent
SCALES = (1, 10)
TASKS = (
    FITS
    | dict.fromkeys(["profile", "bootstrap", "kenward-roger"], INFERENCE)
    | {"predict": EVERYDAY}
)


def best_time(call, prepare=None, budget=1.0):
    """The first run may compile or import, so one more follows unless it was long."""
    times = []
    while len(times) < 50 and (sum(times) < budget or (len(times) < 2 and times[0] < 3)):
        given = [prepare()] if prepare else []
        start = time.perf_counter()
        result = call(*given)
        times.append(time.perf_counter() - start)
    return min(times), result if isinstance(result, float) else None


def time_here(tool, name, path):
    warnings.simplefilter("ignore")
    workload, frame = TASKS[name], pl.read_parquet(path)
    if tool in ("partialpool", "partialpool+table"):
        import calls

        with_table = tool.endswith("table")
        call = (
            calls.fit(workload, frame, with_table) if name in FITS else calls.inference(name, frame)
        )
    else:
        call = (peers.FITTERS[tool] if name in FITS else peers.mixedlm_predict)(workload, frame)
    print(json.dumps(best_time(call)))


def time_apart(words, limit):
    """Seconds and log-likelihood; the limit for one that runs past it; None for one that fails."""
    try:
        done = subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=limit)
        return json.loads(done.stdout.splitlines()[-1]) if done.returncode == 0 else None
    except subprocess.TimeoutExpired:
        return limit, None
    except FileNotFoundError:
        return None


def against_peers(name, scale, options, folder):
    workload, data = TASKS[name], folder / "data.parquet"
    frame = workload.data(scale, options.seed)
    frame.write_parquet(data)
    ours, loglik = time_apart([sys.executable, __file__, "--one", "partialpool", name, data], 600)
    tabled = ""
    if name in FITS:
        words = [sys.executable, __file__, "--one", "partialpool+table", name, data]
        tabled = shown(time_apart(words, 600)[0])
    if workload.option or workload is INFERENCE:
        frame.write_csv(folder / "data.csv")
        words = [options.rscript, HERE / "peers.R", name, folder / "data.csv", workload.formula]
        tools = {"nlme" if workload.option else "pbkrtest" if "roger" in name else "lme4": words}
    else:
        names = peers.FITTERS if name in FITS else ["mixedlm"]
        tools = {tool: [options.python, __file__, "--one", tool, name, data] for tool in names}
    found, limit = {}, max(options.limit, 12 * ours)
    for tool, words in tools.items():
        # No use waiting for a peer that is already far behind another.
        wait = min([limit, *(3 + 3 * seconds for seconds in found.values())])
        if (result := time_apart(words, wait)) and (
            result[1] is None or abs(result[1] - loglik) < 0.01
        ):
            found[tool] = result[0]
    peer = min(found, key=found.get, default=None)
    over = "over " * (peer is not None and found[peer] == limit)
    return shown(ours), tabled, f"{over}{found[peer] / ours:.1f}× {peer}" if peer else "no peer"


def shown(seconds):
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def start_up(options):
    def wall(*words):
        return best_time(
            lambda: subprocess.run(list(map(str, words)), capture_output=True).returncode or None,
            budget=2,
        )[0]

    radon = HERE.parent / "examples" / "radon.csv"
    script = (
        "import pandas, statsmodels.formula.api as s; print(s.mixedlm('log_radon ~ 1', "
        f"pandas.read_csv({str(radon)!r}), groups='county').fit().summary())"
    )
    print("\n| Start-up | Time |\n| --- | ---: |")
    row("`import numpy`", shown(wall(sys.executable, "-c", "import numpy")))
    row("`import partialpool`", shown(wall(sys.executable, "-c", "import partialpool")))
    row("`partialpool --help`", shown(wall(sys.executable, "-m", "partialpool", "--help")))
    row(
        "the README's command",
        shown(
            wall(sys.executable, "-m", "partialpool", "means", radon, "log_radon", "--by", "county")
        ),
    )
    if time_apart([options.python, "-c", "import statsmodels; print(1)"], 60):
        row("the same fit in a statsmodels script", shown(wall(options.python, "-c", script)))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", help="run only those that start with one of these")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10_000))
    parser.add_argument(
        "--python", default=sys.executable, help="a Python that has the peers and Polars"
    )
    parser.add_argument("--rscript", default="Rscript")
    parser.add_argument("--limit", type=float, default=20, help="seconds that a peer may take")
    parser.add_argument("--one", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        return time_here(*options.one)
    import calls

    def chosen(names):
        return [name for name in names if name.startswith(tuple(options.names) or "")]

    print(
        f"Seed {options.seed}.\n\n| Workload | Rows | Time | With its table | Speed against the "
        "fastest peer | At 10× | With its table | Speed there |"
    )
    print("| --- | ---: | ---: | ---: | --- | ---: | ---: | --- |")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for name in chosen(TASKS):
            small, large = (against_peers(name, scale, options, folder) for scale in SCALES)
            row(name, f"{TASKS[name].rows:,}", *small, *large)
        print(f"\n| Call | {EVERYDAY.rows:,} rows | At 10× |\n| --- | ---: | ---: |")
        sizes = []
        for scale in SCALES:
            (folder / str(scale)).mkdir()
            sizes.append(calls.everyday(EVERYDAY.data(scale, options.seed), folder / str(scale)))
        for name in chosen(sizes[0]):
            row(name, *(shown(best_time(size[name][1], size[name][0], 0.1)[0]) for size in sizes))
    return start_up(options) if chosen(["start-up"]) else None


if __name__ == "__main__":
    main()
