"""Time and peak memory at scale, each in a fresh process, and the first call's cost. Linux only.

python benchmarks/scale.py
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb

SCRIPT = """
import time, numpy as np
{setup}
start = time.perf_counter()
import partialpool as pp
{call}
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1]
print(f"{{time.perf_counter() - start:.2f}} s | {{int(peak) / 1024:,.0f}} MB")
"""
GROUPS = """
rng = np.random.default_rng(0)
n, se = rng.integers(1, 60, {0}), rng.uniform(0.3, 2, {0})
k = rng.binomial(n, 1 / (1 + np.exp(rng.normal(2, 0.5, {0}))))
data = dict(g=np.arange({0}), n=n, k=k, se=se, y=rng.normal(0, np.hypot(se, 0.5)))
"""
CROSSED = """
rng = np.random.default_rng(0)
g, h = rng.integers({1}, size={0}), rng.integers({2}, size={0})
eta = rng.normal(0, 0.7, {1})[g] + rng.normal(0, 0.5, {2})[h]
data = dict(g=g, h=h, y=rng.normal(eta), k=rng.poisson(np.exp(eta)))
"""


def measure(name, call, setup="", **environment):
    script = SCRIPT.format(setup=setup, call=call)
    done = subprocess.run(
        [sys.executable, "-c", script],
        capture_output=True,
        text=True,
        check=True,
        env=os.environ | environment,
    )
    print(f"| {name} | {done.stdout.strip()} |", flush=True)


def main():
    print("| Job | Time | Peak memory |\n| --- | ---: | ---: |")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.parquet")
        for rows in (1, 10, 100):
            duckdb.sql(f"""copy (
                select 'g' || g as g, x, z,
                    (hash(g, 1) % 99 + x * (hash(g, 2) % 99)) / 40 + z + random() as y
                from (select hash(i) % 100000 as g, random() as x, random() as z
                      from range({rows}000000) t(i))
            ) to '{path}'""")
            measure(
                f"{rows} million rows of Parquet",
                f"pp.fit('y ~ x + z + (1 + x | g)', '{path}').groups()",
            )
        start = time.perf_counter()
        sums = ", ".join(
            f"sum({term})" for term in ["x", "z", "y", "x*x", "x*z", "x*y", "z*z", "z*y", "y*y"]
        )
        duckdb.sql(f"select g, count(*), {sums} from '{path}' group by g").fetchnumpy()
        print(f"| DuckDB's bare `GROUP BY` on those | {time.perf_counter() - start:.2f} s | |")

        estimates = "pp.estimates(data, 'y', se='se')"
        measure("`estimates`, 1 million groups", f"{estimates}.groups()", GROUPS.format(10**6))
        measure("`estimates`, 10 million groups", f"{estimates}.groups()", GROUPS.format(10**7))
        measure(
            "`proportions`, 1 million groups",
            "pp.proportions(data, 'k', 'n', by='g').groups()",
            GROUPS.format(10**6),
        )
        measure("`ranks`, 100,000 groups", f"{estimates}.ranks()", GROUPS.format(10**5))
        call = "pp.fit('{} ~ 1 + (1 | g) + (1 | h)', data, '{}').groups()"
        small, wide = CROSSED.format(10**5, 3000, 1000), CROSSED.format(10**6, 50_000, 50_000)
        for shape, setup in (("3,000 × 1,000", small), ("50,000 × 50,000", wide)):
            for when in ("first call, which compiles", "a later process"):
                name = f"{shape} crossed: {when}"
                measure(name, call.format("y", "gaussian"), setup, NUMBA_CACHE_DIR=folder)
        measure(
            "50,000 × 50,000 crossed, Poisson",
            call.format("k", "poisson"),
            wide,
            NUMBA_CACHE_DIR=folder,
        )


if __name__ == "__main__":
    main()
