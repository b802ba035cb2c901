"""One table gives one fit, the same predictions and the same keys, however it arrives."""

import datetime
from decimal import Decimal
from functools import cache

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import parquet
from support import close

import partialpool as pp
from partialpool.data import files

SIZE, ARMS = 160, ["placebo", "low", "high"]
FORMULA = (
    "y ~ x + I(u > 0) + I(k % 3) + I(other == 'b') + word + arm + flag + price"
    " + zoned + plain + day + wait + clock + (1 | id)"
)


@cache
def table(seed=0):
    """Every type, with gaps. The zoned times span a change of the clocks."""
    rng = np.random.default_rng(seed)

    def gappy(values, dtype=None):
        return pa.array(values, dtype, mask=rng.random(SIZE) < 0.02)

    def ticks(days):
        return rng.integers(days * 86400 * 10**6, size=SIZE)

    group = rng.integers(8, size=SIZE)
    spring = np.datetime64("2024-03-29", "us").astype(int)
    arm = gappy(rng.integers(3, size=SIZE), pa.int8())
    return pa.table(
        {
            "id": pa.array(10**18 + group),
            "y": gappy(rng.normal(size=8)[group] + rng.normal(size=SIZE)),
            "x": gappy(rng.normal(size=SIZE).astype("float32")),
            "u": gappy(np.where(rng.random(SIZE) < 0.03, np.nan, rng.normal(size=SIZE))),
            "k": gappy(rng.integers(-9, 9, SIZE)),
            "word": gappy(rng.choice(["é", "a", "B"], SIZE)),
            "other": gappy(rng.choice(["a", "b"], SIZE)),
            "arm": pa.DictionaryArray.from_arrays(arm, ARMS, ordered=True),
            "flag": gappy(rng.random(SIZE) < 0.4),
            "price": gappy([Decimal(int(c)) / 100 for c in rng.integers(999, size=SIZE)], pa.decimal128(9, 2)),
            "zoned": gappy(spring + ticks(4), pa.timestamp("us", "Europe/Berlin")),
            "plain": gappy(ticks(4) - 2 * 86400 * 10**6, pa.timestamp("us")),
            "day": gappy(rng.integers(-5, 5, SIZE).astype("int32"), pa.date32()),
            "wait": gappy(ticks(3) - 86400 * 10**6, pa.duration("us")),
            "clock": gappy(ticks(1), pa.time64("us")),
        }
    )  # fmt: skip


def by_hand(rows):
    """Plain numbers and text, worked out with Python's own arithmetic."""
    day, epoch = datetime.timedelta(1), datetime.datetime(1970, 1, 1)
    plain = {
        "zoned": lambda t: t.timestamp() / 86400,
        "plain": lambda t: (t - epoch) / day,
        "day": lambda t: (t - epoch.date()) / day,
        "wait": lambda t: t / day,
        "clock": lambda t: (datetime.datetime.combine(epoch, t) - epoch) / day,
        "price": float,
        "flag": str,
        "arm": lambda arm: "abc"[ARMS.index(arm)],
    }
    return {
        name: [None if v is None else plain.get(name, lambda v: v)(v) for v in column]
        for name, column in rows.to_pydict().items()
    }


def saved(rows, folder):
    for i, part in enumerate((rows[:70], rows[70:])):
        parquet.write_table(part, folder / f"{i}.parquet")
    return str(folder / "*.parquet")


def as_polars(rows):
    return pl.from_arrow(rows).with_columns(pl.col("arm").cast(pl.String).cast(pl.Enum(ARMS)))


def as_relation(rows):
    relation = duckdb.connect().execute("set timezone = 'Asia/Tokyo'").from_arrow(rows)
    return relation.project("* replace (arm::enum('placebo', 'low', 'high') as arm)")


ROUTES = {
    "arrow": lambda rows, _: rows,
    "pandas": lambda rows, _: rows.to_pandas(),
    "pandas on arrow": lambda rows, _: rows.to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda rows, _: as_polars(rows),
    "lazy frame": lambda rows, _: as_polars(rows).lazy(),
    "relation": lambda rows, _: as_relation(rows),
    "parquet": saved,
    "large parquet": saved,
}


@pytest.fixture(params=ROUTES)
def route(request, tmp_path, monkeypatch):
    if request.param.startswith("large"):
        monkeypatch.setattr(files, "LARGE_FROM", 0)
    return lambda rows: ROUTES[request.param](rows, tmp_path)


def require_same(data, rows, formula=FORMULA, new=None):
    got, want = pp.fit(formula, data), pp.fit(formula, by_hand(rows))
    assert got.n_obs == want.n_obs < SIZE
    if not isinstance(data, pp.Summary):  # whose parts each have their own note
        assert next(note for note in want.notes if note.startswith("Dropped")) in got.notes
    close(got.loglik, want.loglik, 0, 1e-5)
    close(got.fixed["estimate"][1:], want.fixed["estimate"][1:], 1e-4, 1e-5)
    keys = got.groups(given="all")["id"]
    assert [int(key) for key in keys] == list(want.groups(given="all")["id"])
    predicted = got.predict(data if new is None else new, given="all")["estimate"].to_numpy()
    close(predicted, want.predict(by_hand(rows), given="all")["estimate"], 0, 1e-4)
    return got


def test_every_route(route):
    fit = require_same(route(table()), table())
    assert {"arm[T.low]", "arm[T.high]", "flag[T.True]"} <= set(fit.fixed["term"])


@pytest.mark.parametrize("library", ["arrow", "pandas", "lazy frame"])
def test_summaries_of_parts_that_each_lack_a_level(library):
    rows = table(seed=1)
    is_low = np.array([arm == "low" for arm in rows["arm"].to_pylist()])
    parts = [ROUTES[library](rows.filter(part), None) for part in (is_low, ~is_low)]
    require_same(sum(pp.summarize(FORMULA, part) for part in parts), rows, new=rows)


@pytest.mark.parametrize("large_from", [0, 1e6])
def test_text(large_from, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "LARGE_FROM", large_from)
    table().to_pandas().to_csv(tmp_path / "rows.csv")
    formula = FORMULA.replace(" + wait + clock", "").replace(" + arm", "")
    require_same(tmp_path / "rows.csv", table(), formula)


def test_spark(spark):
    formula = FORMULA.replace(" + clock", "").replace(" + arm", "")  # which it has no types for
    rows = table().drop_columns(["clock", "arm"])
    schema = (
        "id long, y double, x float, u double, k long, word string, other string, flag boolean, "
        "price decimal(9, 2), zoned timestamp, plain timestamp_ntz, day date, wait interval day to second"
    )
    require_same(spark.createDataFrame(rows, schema), rows, formula)


@pytest.mark.parametrize("key", ["zoned", "plain", "day", "clock", "price", "flag", "arm"])
@pytest.mark.parametrize("route", ["pandas", "polars", "relation", "large parquet"], indirect=True)
def test_keys_of_every_type_come_back_and_are_found_again(key, route):
    rows = table().drop_null()
    first = pa.array(np.unique(rows["id"], return_inverse=True)[1])
    rows = rows.set_column(rows.column_names.index(key), key, rows[key].take(first))
    fit = pp.means(route(rows), "y", by=key)
    want = pd.Series(rows["y"]).groupby(rows[key].to_pandas(), observed=True).mean()
    groups = fit.groups(given="all")
    close(groups["own"], want)
    keys = [k.date() if key == "day" and hasattr(k, "date") else k for k in groups[key]]
    assert keys == list(want.index)
    assert fit.predict(rows.to_pandas(), given="all")["seen"].all()


@pytest.mark.parametrize(
    "formula, value, cause",
    [
        ("y ~ I(k > 0)", np.inf, "'k' is inf"),
        ("y ~ I(log(k) > 0)", -1.0, "has no finite value"),
        ("y ~ C(log(k) > 0)", -1.0, "has no finite value"),
        ("y ~ k", "n.d.", "'k' must hold numbers"),
        ("y ~ log(k)", "n.d.", "'k' must hold numbers"),
    ],
)
@pytest.mark.parametrize("route", ["pandas", "lazy frame", "relation"], indirect=True)
def test_one_bad_value_is_refused_by_every_route(formula, value, cause, route):
    column = [type(value)(1 + i % 5) for i in range(SIZE - 1)] + [value]
    rows = (
        table()
        .set_column(4, "k", pa.array(column))
        .set_column(1, "y", pa.array(np.arange(SIZE) % 7))
    )
    with pytest.raises(pp.PartialPoolError, match=cause):
        pp.fit(f"{formula} + (1 | id)", route(rows))


@pytest.mark.parametrize("route", ["lazy frame", "relation"], indirect=True)
def test_numbers_compare_with_text_as_they_are_typed(route):
    got, want = (pp.fit(f"y ~ I(k == {one}) + (1 | id)", route(table())) for one in ("'1'", 1))
    close(got.loglik, want.loglik)
