"""Columns keep their meaning in each kind of file and frame."""

import datetime
import io
import uuid

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xlsxwriter
from kinds import rows
from pyarrow import parquet
from support import close, same_tables

import partialpool as pp
from partialpool.data import delimited, files


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def same_fit(formula, data, frame, **options):
    got, want = (pp.fit(formula, source, **options) for source in (data, frame))
    assert got.n_obs == want.n_obs and list(got.fixed["term"]) == list(want.fixed["term"])
    close(got.fixed["estimate"], want.fixed["estimate"], 1e-4)
    return got


def own(data, **options):
    table = pp.means(pp.read(data, **options), "y", by="g").groups(given="all")
    return dict(zip(table["g"], table["own"], strict=True))


def workbook(*lines):
    with xlsxwriter.Workbook("rows.xlsx") as book:
        sheet = book.add_worksheet()
        for i, line in enumerate([("g", "y"), *lines]):
            sheet.write_row(i, 0, line)
    return "rows.xlsx"


def test_a_boolean_is_a_category_and_can_still_be_an_outcome():
    frame = rows().assign(high=rows()["x"] > 0)
    same_fit("y ~ high + (1 | school)", frame, frame.astype({"high": str}))
    same_fit("high ~ u + (1 | school)", frame, frame.astype({"high": int}), family="binomial")


def test_weights_on_counts_are_frequencies():
    formula, frame = "passed ~ x + (1 | school)", rows()
    got = pp.fit(formula, frame, "binomial", weights="trials")
    want = pp.fit(formula, frame.loc[frame.index.repeat(frame["trials"])], "binomial")
    same_tables(got.fixed[["estimate", "se"]], want.fixed[["estimate", "se"]], 1e-3)
    with pytest.raises(pp.PartialPoolError, match="survey_weights"):
        pp.fit(formula, frame, "binomial", weights="w")


def test_a_spline_goes_on_as_its_outer_polynomial():
    new = rows()[:3].assign(x=[-9, 0, 9])
    got, want = (
        pp.fit(f"y ~ {basis} + (1 | school)", rows()).predict(new, given="all")["estimate"]
        for basis in ("bs(x, df=3)", "poly(x, 3)")
    )
    close(got, want, 1e-4)


@pytest.mark.parametrize("ordered", [True, False])
def test_the_order_of_pandas_categories_decides_the_success(ordered):
    frame = rows().assign(passed=pd.Categorical(rows()["passed"], ["yes", "no"], ordered))
    frame.to_parquet("rows.parquet")
    for data in ("rows.parquet", pa.table(frame)):
        fit = same_fit("passed ~ x + (1 | school)", data, frame, family="binomial")
        assert fit.fixed["estimate"][1] < 0


@pytest.mark.parametrize("large_from", [0, 1e6])
def test_a_category_of_numbers_stays_one_in_parquet(large_from, monkeypatch):
    monkeypatch.setattr(files, "LARGE_FROM", large_from)
    frame = rows().astype({"rater": "category"})
    frame.to_parquet("rows.parquet")
    assert len(same_fit("y ~ rater + (1 | school)", "rows.parquet", frame).fixed) == 6


@pytest.mark.parametrize(
    "ids",
    [
        lambda i: uuid.UUID(int=i),
        lambda i: bytes([200, i]),
        lambda i: 10**30 + i,
        lambda i: i or "none",
        lambda i: pd.Period("2024-01") + i,
        lambda i: pd.Interval(i, i + 1),
        lambda i: datetime.timedelta(i),
    ],
)
def test_any_value_can_be_an_id(ids):
    frame = rows().assign(g=[ids(i) for i in rows()["rater"].tolist()])
    fit = pp.means(frame, "y", by="g")
    close(np.sort(fit.groups(given="all")["own"]), np.sort(frame.groupby("rater")["y"].mean()))
    assert fit.predict(frame, given="all")["seen"].all()


def test_a_column_of_lists_is_refused():
    with pytest.raises(pp.PartialPoolError, match="'g' has the type"):
        pp.means(pl.DataFrame({"g": [[1], [2]], "y": [1, 2]}), "y", by="g")


def test_parquet_names_keep_their_case_and_folders_only_add_columns(tmp_path):
    frame = rows().assign(t=rows()["w"], T=rows()["x"], part=rows().index % 2)
    for part in (0, 1):
        for key in ("T", "part"):
            (tmp_path / f"{key}={part}").mkdir()
            frame[part::2].drop(columns="part").to_parquet(f"{key}={part}/rows.parquet")
    same_fit("y ~ T + (1 | school)", "T=*/rows.parquet", frame)
    same_fit("y ~ T + part + (1 | school)", "part=*/rows.parquet", frame)


def test_parquet_files_may_differ_in_width_but_not_in_meaning():
    rows()[:80].to_parquet("a.parquet")
    rows()[80:].astype({"rater": float, "u": str}).to_parquet("b.parquet")
    assert same_fit("y ~ x + (1 | rater)", "*.parquet", rows()).n_groups == {"rater": 6}
    with pytest.raises(pp.PartialPoolError, match="'u' has one type in .*a.parquet"):
        pp.fit("y ~ u + (1 | rater)", "*.parquet")


def test_nan_and_zoned_nanoseconds_in_summed_parquet(monkeypatch):
    monkeypatch.setattr(files, "LARGE_FROM", 0)
    frame = rows().assign(
        t=pd.to_datetime(rows()["time"] * 10**14, utc=True), g=rows()["rater"] / 1
    )
    frame.loc[5, "x"] = frame.loc[9, "g"] = np.nan
    columns = {name: pa.array(frame[name], from_pandas=False) for name in ("y", "x", "t", "g")}
    parquet.write_table(pa.table(columns), "rows.parquet")
    for data in ("rows.parquet", duckdb.read_parquet("rows.parquet")):
        assert same_fit("y ~ x + t + (1 | g)", data, frame).n_obs == len(frame) - 2


@pytest.mark.parametrize(
    "codes", [["1.1", "1.10", "1.2"], ["01", "1", "02"], ["5", "9" * 20, "9" * 19 + "8"]]
)
def test_codes_that_differ_as_text_are_different_categories(codes):
    frame = rows().assign(code=np.resize(codes, len(rows())))
    frame.to_csv("rows.csv")
    fit = same_fit("y ~ C(code) + (1 | school)", "rows.csv", frame)
    frame[1:2].to_csv("new.csv")
    same_tables(fit.predict("new.csv", given="all"), fit.predict(frame[1:2], given="all"))


def test_whole_ids_written_with_a_point_are_the_same_ids():
    formula = "y ~ x + (1 | rater)"
    rows()[:80].to_csv("a.csv")
    rows()[80:].astype({"rater": float}).to_csv("b.csv")
    for data in ("*.csv", pp.summarize(formula, rows()[:80]) + pp.summarize(formula, "b.csv")):
        assert same_fit(formula, data, rows()).n_groups == {"rater": 6}
    assert pp.fit(formula, pp.read("*.csv", labels="exact")).n_groups == {"rater": 12}


def test_times_in_text_keep_their_offsets():
    frame = rows().assign(t=pd.to_datetime(rows()["time"] * 3600, unit="s", utc=True))
    zones = np.resize(["Asia/Tokyo", "America/Lima"], len(frame))
    local = [t.tz_convert(zone).isoformat() for t, zone in zip(frame["t"], zones, strict=True)]
    frame.assign(t=local).to_csv("rows.csv")
    same_fit("y ~ t + (1 | school)", "rows.csv", frame)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16", "utf-16-be"])
def test_a_late_accent_and_cells_of_several_lines(encoding, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK", 41)
    lines = ["g,y,note", *['a,1,"charset=windows-1252\nand, ""more"""', "a,3,,"] * 9, "Århus,5,"]
    mark = "\ufeff" if encoding == "utf-16-be" else ""
    (tmp_path / "rows.csv").write_bytes((mark + "\n".join(lines)).encode(encoding))
    assert own("rows.csv") == pytest.approx({"a": 2, "Århus": 5})


@pytest.mark.parametrize("line", ['b,2,"5 inch', '"b,2,'])
def test_a_quote_that_never_closes_loses_no_rows_in_silence(line, tmp_path):
    (tmp_path / "rows.csv").write_text(f"g,y,note\na,1,\n{line}\nb,3,\nb,4,\n")
    with pytest.raises(pp.PartialPoolError, match="opens in line 3 never closes"):
        own("rows.csv")


def test_uneven_rows_keep_their_places(monkeypatch):
    lines = [f"{g},{y}{',' * (i % 3)}" for i, (g, y) in enumerate(rows()[["school", "y"]].values)]
    monkeypatch.setattr(
        "sys.stdin", io.TextIOWrapper(io.BytesIO("\n".join(["g,y,", *lines]).encode()))
    )
    fit = pp.means("-", "y", by="g")
    close(fit.fitted + fit.residuals, rows()["y"])


def test_a_workbooks_numbers_keep_their_values_beside_text():
    path = workbook(("a", 1.234), ("a", "1,5"), ("b", 3.375), ("b", -4e-7))
    assert own(path) == pytest.approx({"a": 1.367, "b": 1.6874998})
    path = workbook(("a", 933), ("a", "1.208"), ("b", 1), ("b", 4))
    with pytest.raises(pp.PartialPoolError, match="'1.208', in which the mark could be"):
        own(path)
    assert own(path, decimal=",") == pytest.approx({"a": 1070.5, "b": 2.5})


def test_a_merged_cell_holds_for_all_its_rows():
    with xlsxwriter.Workbook("rows.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(1, 2, ["g", "y"])
        sheet.merge_range(2, 2, 3, 2, "a")
        sheet.merge_range(4, 2, 5, 2, "b")
        sheet.write_column(2, 3, [1, 3, 10, 20])
    assert own("rows.xlsx") == pytest.approx({"a": 2, "b": 15})
    assert "2 merged cells" in pp.means("rows.xlsx", "y", by="g").notes[0]


def test_value_labels_are_categories_and_match_across_files():
    pytest.importorskip("pyreadstat")
    frame = rows()[["y", "school", "arm"]].astype({"arm": pd.CategoricalDtype(["c", "a", "b"])})
    frame[:80].astype({"school": "category"}).to_stata("a.dta")
    frame[80:].astype({"school": "category"}).rename(columns={"y": "Y"}).to_stata("b.dta")
    fit = same_fit("y ~ arm + (1 | school)", "*.dta", frame)
    assert list(fit.groups(given="all")["school"]) == sorted(set(frame["school"]))


def test_a_time_of_day_from_spss_is_a_fraction_of_a_day():
    hours = rows()["time"] % 24
    frame = rows()[["y", "rater"]].assign(t=[datetime.time(hour) for hour in hours])
    pytest.importorskip("pyreadstat").write_sav(frame, "rows.sav")
    same_fit("y ~ t + (1 | rater)", "rows.sav", frame.assign(t=hours / 24))
