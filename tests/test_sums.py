"""Summaries, and data that stays in its engine."""

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
from kinds import rows
from support import close, same_tables

import partialpool as pp
from partialpool.base import memory
from partialpool.data import files

FORMULA = "y ~ x * arm + log(w) + x:u + I(time > 3) + offset(w / 2) + (1 | district) + (x | district:school)"
CALLS = {
    "fit": lambda d: pp.fit(FORMULA, d, weights="w"),
    "scaled": lambda d: pp.fit("y ~ scale(x) + C(rater) + day + (1 | school)", d),
    "means": lambda d: pp.means(
        d, "y", by=["district", "school"], toward="~ u", adjust="~ arm + x"
    ),
    "slopes": lambda d: pp.slopes(d, "y", x="x", by="school", adjust="~ arm"),
    "robust": lambda d: pp.means(d, "y", by="school", robust=True),
}


def messy():
    frame = rows().assign(
        y=rows()["y"] + 1e9,
        day=np.datetime64("1999-12-20") + rows()["time"].to_numpy() * np.timedelta64(50, "D"),
    )
    frame.loc[3, "y"], frame.loc[50, "school"], frame.loc[90, "arm"] = np.nan, None, None
    return frame


@pytest.fixture(params=["files", "lazy frame", "relation", "spark"])
def in_engine(request, tmp_path, monkeypatch):
    def source(frame):
        for i, part in enumerate((frame[:70], frame[70:])):
            part.to_parquet(tmp_path / f"{i}.parquet", index=False, coerce_timestamps="us")
        pattern = str(tmp_path / "*.parquet")
        monkeypatch.setattr(files, "LARGE_FROM", 0)
        if request.param == "spark":
            return request.getfixturevalue("spark").read.parquet(pattern)
        return {"files": str, "lazy frame": pl.scan_parquet, "relation": duckdb.read_parquet}[
            request.param
        ](pattern)

    return source


@pytest.mark.parametrize("call", CALLS)
def test_every_engine_gives_the_fit_of_the_rows(call, in_engine):
    got, want = CALLS[call](in_engine(messy())), CALLS[call](messy())
    assert (got._fitted.has_rows, got.n_obs, set(got.notes)) == (
        call == "robust",
        want.n_obs,
        set(want.notes),
    )
    close(got.loglik, want.loglik, 0, 1e-4)
    same_tables(got.groups(), want.groups(), 0, 2e-4)
    close(np.sort(got.fitted), np.sort(want.fitted), 0, 1e-4)


def test_engines_keep_fractions_of_a_second_on_both_sides_of_1970(in_engine):
    ticks = (rows()["x"].to_numpy() - rows()["x"].mean()) * 1e6
    frame = rows().assign(at=ticks.astype(np.int64).astype("datetime64[us]"))
    got, want = (pp.fit("y ~ at + (1 | school)", data) for data in (in_engine(frame), frame))
    close(got.fixed["estimate"], want.fixed["estimate"], 1e-5)


def test_rows_are_read_again_beside_an_offset():
    formula = "y ~ x + offset(w) + (1 | school)"
    close(
        pp.fit(formula, pl.from_pandas(rows()).lazy()).fitted, pp.fit(formula, rows()).fitted, 1e-4
    )


def test_counts_collapse_in_the_engine(in_engine):
    frame = pd.concat([rows()] * 40, ignore_index=True)
    rng = np.random.default_rng(0)
    frame["years"] *= rng.uniform(0.8, 1.2, len(frame))
    frame.loc[7, "years"], frame.loc[9, ["years", "events"]] = np.nan, 0
    source = in_engine(frame)
    for call in (
        lambda d: pp.rates(d, "events", "years", by="school", adjust="~ arm"),
        lambda d: pp.fit(
            "events ~ arm + offset(log(years)) + (1 | school) + (1 | rater)", d, "poisson"
        ),
        lambda d: pp.proportions(d, "passed", by="school", adjust="~ arm"),
    ):
        got, want = call(source), call(frame)
        assert not got._fitted.has_rows and (got.n_obs, got.notes) == (want.n_obs, want.notes)
        close(got.loglik, want.loglik, 0, 1e-4)
        same_tables(got.groups(), want.groups(), 1e-3)


@pytest.mark.parametrize(
    "column, value, cause", [("y", np.inf, "'y' is inf"), ("w", -1.0, "'w' is -1")]
)
def test_bad_values_are_refused_in_the_engine(column, value, cause, in_engine):
    frame = pd.concat([rows()] * 15, ignore_index=True)
    frame.loc[2500, column] = value
    with pytest.raises(pp.PartialPoolError, match=cause):
        pp.means(in_engine(frame), "y", by="school", weights="w")


def test_the_log_of_a_negative_number_is_refused_in_the_engine(in_engine):
    frame = pd.concat([rows()] * 15, ignore_index=True)
    frame.loc[2500, "w"] = -1.0
    with pytest.raises(pp.PartialPoolError, match=r"'w' is -1 in some rows, but log\(w\) has no"):
        pp.fit("y ~ log(w) + (1 | school)", in_engine(frame))


def test_summaries_merge_whatever_their_groups_levels_and_centres(tmp_path):
    frame = messy()
    parts = [
        part
        for _, part in frame.groupby(
            [frame["arm"].fillna("a") == "a", frame["x"] > 0.5, frame.index > 60]
        )
    ]
    pp.summarize(FORMULA, parts[0], weights="w").save(tmp_path / "yesterday.json")
    today = sum(pp.summarize(FORMULA, pl.from_pandas(part), weights="w") for part in parts[1:])
    got, want = pp.fit(FORMULA, pp.load(tmp_path / "yesterday.json") + today), CALLS["fit"](frame)
    close(got.loglik, want.loglik, 0, 1e-4)
    same_tables(got.groups(), want.groups(), 0, 2e-4)
    same_tables(got.fixed[1:], want.fixed[1:], 1e-3)
    close(got.design_effect().icc["district"], want.design_effect().icc["district"], 0.2)


def test_ids_that_are_numbers_in_one_part_and_text_in_another():
    formula, first, second = "y ~ x + (1 | rater)", rows()[:80], rows()[80:].astype({"rater": str})
    close(
        pp.fit(formula, pp.summarize(formula, first) + pp.summarize(formula, second)).loglik,
        pp.fit(formula, rows()).loglik,
    )


def test_summaries_that_cannot_merge_or_be_made():
    with pytest.raises(pp.PartialPoolError, match=r"y ~ x \+ \(1 \| school\).*y ~ \(1 \| school\)"):
        pp.summarize("y ~ x + (1 | school)", rows()) + pp.summarize("y ~ (1 | school)", rows())
    with pytest.raises(
        pp.PartialPoolError, match=r"scale\(\) in scale\(x\) depends on all the rows"
    ):
        pp.summarize("y ~ scale(x) + (1 | school)", rows())


def test_a_model_that_needs_too_many_rows_is_refused_before_reading(monkeypatch):
    monkeypatch.setattr(memory, "available", lambda: 1e9)
    relation = duckdb.sql("select i % 9 as g, i * 0.5 as y from range(200000000) t(i)")
    with pytest.raises(pp.PartialPoolError, match="200,000,000 rows would take about 32.0 GB"):
        pp.means(relation, "y", by="g", robust=True)


@pytest.mark.parametrize("in_engine", ["files", "lazy frame"], indirect=True)
def test_the_checks_of_many_summed_rows_read_only_some(in_engine, monkeypatch):
    rng = np.random.default_rng(0)
    group, time = np.tile(np.arange(600), 12), np.repeat(np.arange(12), 600)
    noise = rng.normal(size=(13, 600))
    y = rng.normal(size=600)[group] + (noise[1:] + 0.8 * noise[:-1]).ravel()
    y[5], y[4320] = np.nan, 40
    frame = pd.DataFrame({"g": [f"g{g}" for g in group], "time": time, "y": y})
    want = pp.means(frame, "y", by="g").check(time="time").set_index("check")
    fit = pp.means(in_engine(frame), "y", by="g")
    monkeypatch.setattr("partialpool.sums.sampling.MOST_ROWS", 1400)
    monkeypatch.setattr(type(fit), "_with_rows", None)
    for times in ("time", time):
        found = pd.DataFrame(dict(fit.check(time=times).to_dict())).set_index("check")
        assert found.loc[["outlier"], "message"].iloc[0].startswith("Row 4,321 (y = 40, in g g120)")
        close(found.loc["dependence", "statistic"], want.loc["dependence", "statistic"], 0, 0.1)
