"""Simulated inputs. Rows are shuffled, group sizes are uneven, and ids are text unless stated."""

from dataclasses import dataclass

import numpy as np
import polars as pl

LEVELS = "y ~ x + (1 | g)"
LINES = "y ~ x + (1 + x | g)"
CROSSED = "y ~ x + (1 | g) + (1 | h)"


@dataclass(frozen=True)
class Workload:
    formula: str
    rows: int  # at the small size; the large one has ten times the rows and the groups
    family: str = "gaussian"
    group_size: int = 20
    terms: int = 1  # random terms of g
    columns: int = 0  # further fixed columns
    categories: int = 0
    others: str = ""  # further factors, by name
    is_nested: bool = False
    ids: str = "text"
    library: str = "polars"
    option: tuple[str, str] | None = None

    def data(self, scale, seed):
        rng, count = np.random.default_rng(seed), self.rows * scale
        groups = max(count // self.group_size, 2)

        def members(items, among):
            shares = rng.gamma(1.5, size=among)
            return rng.choice(among, items, p=shares / shares.sum())

        g, names = members(count, groups), ["x", *(f"x{i}" for i in range(1, self.columns + 1))]
        table = dict(zip(names, rng.normal(size=(len(names), count)), strict=True))
        level = rng.normal(0, rng.uniform(0.5, 0.9), groups)
        eta = level[g] - 0.4 + 0.3 * table["x"]
        for name in names[: self.terms - 1]:
            eta += (0.15 * level + rng.normal(0, 0.4, groups))[g] * table[name]
        factors = {"g": g}
        for place, name in enumerate(self.others):
            size = max(groups // (30 if self.is_nested else 3 + 7 * place), 5)
            factors[name] = members(groups, size)[g] if self.is_nested else members(count, size)
            eta += rng.normal(0, 0.5, size)[factors[name]]
        if self.categories:
            factors["c"] = rng.integers(self.categories, size=count)
            eta += rng.normal(0, 0.3, self.categories)[factors["c"]]
        y = {
            "gaussian": lambda: rng.normal(eta, 1.3),
            "binomial": lambda: rng.binomial(1, 1 / (1 + np.exp(-eta))),
            "poisson": lambda: rng.poisson(np.exp(eta)),
        }[self.family]()
        frame = pl.DataFrame({"y": y, **table, **factors}).with_columns(
            t=pl.int_range(pl.len()).over("g")
        )
        if self.ids != "integer":
            kind = pl.Categorical if self.ids == "categorical" else pl.String
            frame = frame.with_columns(
                (name + pl.col(name).cast(pl.String)).cast(kind).alias(name) for name in factors
            )
        return frame


def _sum(count):
    return " + ".join(["x", *(f"x{i}" for i in range(1, count))])


FITS = {
    "tiny levels": Workload(LEVELS, 200, group_size=10),
    "tiny lines": Workload(LINES, 200, group_size=10, terms=2),
    "levels": Workload(LEVELS, 100_000),
    "lines": Workload(LINES, 100_000, terms=2),
    "pandas input": Workload(LEVELS, 100_000, library="pandas"),
    "integer ids": Workload(LEVELS, 100_000, ids="integer"),
    "categorical ids": Workload(LEVELS, 100_000, ids="categorical"),
    "50 fixed columns": Workload(f"y ~ {_sum(50)} + (1 | g)", 20_000, columns=49),
    "500 categories": Workload("y ~ x + c + (1 | g)", 10_000, categories=500),
    "4 correlated terms": Workload(f"y ~ {_sum(3)} + ({_sum(3)} | g)", 10_000, terms=4, columns=2),
    "8 correlated terms": Workload(
        f"y ~ {_sum(7)} + ({_sum(7)} | g)", 5000, group_size=40, terms=8, columns=6
    ),
    "nested": Workload(CROSSED, 100_000, others="h", is_nested=True),
    "two crossed": Workload(CROSSED, 10_000, others="h"),
    "three crossed": Workload(f"{CROSSED} + (1 | k)", 10_000, others="hk"),
    "binomial": Workload(LEVELS, 20_000, "binomial"),
    "binomial lines": Workload(LINES, 10_000, "binomial", group_size=50, terms=2),
    "binomial crossed": Workload(CROSSED, 5000, "binomial", group_size=30, others="h"),
    "poisson": Workload(LEVELS, 20_000, "poisson"),
    "variance_by": Workload(LEVELS, 10_000, categories=3, option=("variance_by", "c")),
    "ar1": Workload(LEVELS, 10_000, option=("ar1", "t")),
}
INFERENCE = Workload(LINES, 2000, terms=2)
EVERYDAY = Workload(LINES, 100_000, terms=2, categories=3)
