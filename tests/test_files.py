"""Files as people save them give the clean file's result, or a message that names the cause."""

import datetime
import gzip
import re

import numpy as np
import pandas as pd
import pytest
import xlsxwriter
from support import close, same_tables

import partialpool as pp
from partialpool.data import delimited, fields, files, text_source

IDS = ["007", "7", "NA", "São João", "École, Müller"]
VALUES = np.random.default_rng(0).normal(np.repeat([1010, 1400, 900, 1200, -1100], 6), 90).round(2)
FRAME = pd.DataFrame({"site": np.repeat(IDS, 6), "score": VALUES})
CLEAN = FRAME.to_csv(index=False, lineterminator="\n")
LINES = CLEAN.splitlines()


def spelled(separator, number):
    lines = [
        f'"{site}"{separator}"{number(score)}"' for site, score in FRAME.itertuples(index=False)
    ]
    return "\n".join([f"site{separator}score", *lines]).encode()


SAME = {
    "BOM and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old Mac line ends": CLEAN.replace("\n", "\r").encode(),
    "cp1252": CLEAN.encode("cp1252"),
    "UTF-16 with tabs": FRAME.to_csv(index=False, sep="\t").encode("utf-16"),
    "decimal commas": FRAME.to_csv(index=False, sep=";", decimal=",").encode(),
    "bars": FRAME.to_csv(index=False, sep="|").encode(),
    "spaces": FRAME.to_csv(index=False, sep=" ").encode(),
    "thousands": spelled(",", "{:,.2f}".format),
    "European thousands": spelled(";", lambda v: f"{v:,.2f}".translate(str.maketrans(",.", ".,"))),
    "spaced thousands": spelled(
        ";", lambda v: f"{v:,.2f}".translate(str.maketrans(",.-", "\u202f,−"))
    ),
    "accounting": spelled(",", lambda v: f"${v:,.2f}" if v > 0 else f"(${-v:,.2f})"),
    "percentages": spelled(",", lambda v: f"{100 * v:.0f} %"),
    "titles": ('Scores by site, score; 2026\n\n"two\nlines",\n,\n' + CLEAN).encode(),
    "Excel's separator line": b"sep=;\n" + FRAME.to_csv(index=False, sep=";").encode(),
    "empty rows": "\n".join([*LINES[:9], "", ",", "  ", *LINES[9:], "", ""]).encode(),
    "trailing separators": "\n".join([LINES[0], *(f"{line}," for line in LINES[1:])]).encode(),
    "stray spaces": spelled(", ", " {}\u00a0".format),
    "accents as separate marks": CLEAN.replace("ã", "a\u0303", 1).encode(),
    "UTF-8 that is valid cp1252 too": CLEAN.replace("-", "−").encode(),
    "padding with NUL": CLEAN.replace("007,", "007\0,", 1).encode(),
    "capitals": CLEAN.replace("site,score", " Site,SCORE ").encode(),
    "missing values": (CLEAN + "7,NA\n7,\n7,#N/A\n7,.\n7,nan\n,3\n").encode(),
    "an index column": FRAME.to_csv().encode(),
}
REFUSED = {
    "'score' must hold numbers, but row 31 has 'absent'": CLEAN + "7,absent\n",
    "row 31 has '1_000'": CLEAN + "7,1_000\n",
    "row 31 has '12%'": CLEAN + "7,12%\n",
    "'score' is inf in row 31": CLEAN + "7,inf\n",
    "Line 32 is ragged: it has 3 cells": CLEAN + "7,1,5\n",
    "Line 32 is ragged: it has 1 cells": CLEAN + "Source: our survey\n",
    "header is duplicated": "site,score,score\na,1,2\n",
    "Did you mean 'scores'": CLEAN.replace("score", "scores"),
    "'São João', 'SÃO JOÃO.', which differ only in case": CLEAN + "SÃO JOÃO.,1\n",
    "'São João', 'Ｓão Ｊoão', which differ only in": CLEAN + "Ｓão Ｊoão,1\n",
    "one row called 'Total'": CLEAN + "Total,1\n",
    "no rows": "site,score\n",
    "is empty": "",
    "'1,234', in which the mark could be": "site\tscore\na\t1,234\na\t2,500\n",
    "'1.234', in which the mark could be": "site;score\na;1.234\na;2.500\n",
}


def pooled(data):
    return pp.means(data, "score", by="site").groups()


def written(tmp_path, content, name="table.csv"):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return tmp_path / name


@pytest.mark.parametrize("variant", SAME)
def test_the_same_result(variant, tmp_path):
    same_tables(pooled(written(tmp_path, SAME[variant])), pooled(FRAME), 1e-5)


@pytest.mark.parametrize("cause", REFUSED)
def test_refused(cause, tmp_path):
    with pytest.raises(pp.PartialPoolError, match=re.escape(cause)):
        pooled(written(tmp_path, REFUSED[cause]))


def test_near_twin_labels_are_merged_or_kept_when_asked(tmp_path):
    path = written(tmp_path, CLEAN.replace("São João", "são  joão", 1))
    same_tables(pooled(pp.read(path, labels="merge")), pooled(FRAME))
    assert len(pooled(pp.read(path, labels="exact"))) == 6
    assert len(pooled(written(tmp_path, "site,score\naB3,1\naB3,2\nAb3,2\nAb3,5\na,1\nA,4\n"))) == 4


def test_na_is_a_label_and_the_notes_say_so(tmp_path):
    assert (
        "'NA' in site is read as a group's name"
        in pp.means(written(tmp_path, CLEAN), "score", by="site").notes[0]
    )


@pytest.mark.parametrize("mark, scale", [(",", 1), (".", 1000)])
def test_an_ambiguous_mark_is_settled_by_the_option_or_another_column(mark, scale, tmp_path):
    lines = ["a;1,234", "a;2,500", "b;3,000", "b;5,100"]
    bare = written(tmp_path, "\n".join(["site;score", *lines]))
    close(pooled(pp.read(bare, decimal=mark))["own"], np.array([1.867, 4.05]) * scale)
    helped = written(
        tmp_path, "\n".join(["site;score;other", *(f"{line};0{mark}5" for line in lines)])
    )
    close(pooled(helped)["own"], np.array([1.867, 4.05]) * scale)


@pytest.mark.parametrize(
    "spelling",
    ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d %b %Y", "%Y-%m-%dT%H:%M:%S", "%B %d, %Y"],
)
def test_dates(spelling, tmp_path):
    days = np.arange(30) * 11
    dates = [
        (datetime.datetime(2025, 1, 3) + datetime.timedelta(int(d))).strftime(spelling)
        for d in days
    ]
    fit = pp.slopes(
        written(tmp_path, FRAME.assign(day=dates).to_csv()), "score", x="day", by="site"
    )
    same_tables(
        fit.groups(), pp.slopes(FRAME.assign(day=days), "score", x="day", by="site").groups(), 1e-5
    )


def test_ambiguous_dates_name_the_option(tmp_path):
    path = written(
        tmp_path, FRAME.assign(day=[f"0{i % 6 + 1}/04/2026" for i in range(30)]).to_csv()
    )
    with pytest.raises(pp.PartialPoolError, match="--dates dmy"):
        pp.slopes(path, "score", x="day", by="site")
    got = pp.slopes(pp.read(path, dates="dmy"), "score", x="day", by="site").groups()
    close(got["own"], [np.polyfit(range(6), line, 1)[0] for line in VALUES.reshape(5, 6)])


def test_a_late_decimal_is_kept_and_rows_stay_in_order(tmp_path):
    y = np.append(np.arange(300_000) % 97, 1.5)
    lines = [f"g{i % 7},{'ab'[i % 2]},{value:g}" for i, value in enumerate(y)]
    fit = pp.fit("y ~ arm + (1 | g)", written(tmp_path, "\n".join(["g,arm,y", *lines])))
    close(fit.fitted + fit.residuals, y, 0, 1e-9)


def test_gzip_parquet_and_globs(tmp_path):
    written(tmp_path, gzip.compress(CLEAN.encode()), "it's [a].csv.gz")
    FRAME.to_parquet(tmp_path / "it's [a].parquet")
    FRAME[:13].to_csv(tmp_path / "part1.csv", index=False)
    FRAME[13:][["score", "site"]].to_csv(tmp_path / "part2.csv", index=False)
    for name in ("it's [a].csv.gz", "it's [a].parquet", "part*.csv"):
        same_tables(pooled(tmp_path / name), pooled(FRAME))
    FRAME.assign(extra=1).to_csv(tmp_path / "part3.csv", index=False)
    with pytest.raises(pp.PartialPoolError, match="part3.csv' have different columns.*'extra'"):
        pooled(tmp_path / "part*.csv")


@pytest.mark.parametrize("variant", ["cp1252", "UTF-16 with tabs", "titles", "empty rows"])
@pytest.mark.parametrize("held", [0, 200, 1e6])
def test_size_changes_nothing(variant, held, tmp_path, monkeypatch):
    monkeypatch.setattr(fields, "HELD_BYTES", held)
    monkeypatch.setattr(files, "LARGE_FROM", 0)
    monkeypatch.setattr(delimited, "BLOCK", 100)
    same_tables(pooled(written(tmp_path, SAME[variant])), pooled(FRAME), 1e-5)
    with pytest.raises(pp.PartialPoolError, match="Line 32 is ragged"):
        pooled(written(tmp_path, CLEAN + "7,1,5\n"))


@pytest.mark.parametrize(
    "odd",
    [
        "007",
        "1.0",
        "LEEDS",
        "leeds.",
        " Leeds",
        "Le  eds",
        "",
        "NA",
        "n/a",
        "-",
        "Total",
        "a_b-c",
        "é",
    ],
)
def test_labels_that_skip_the_speller_come_out_the_same(odd, tmp_path, monkeypatch):
    sites = [odd, *["Leeds", "Le eds", "7", "1"] * 3]
    path = written(
        tmp_path, "site,score\n" + "".join(f"{s},{i * i}\n" for i, s in enumerate(sites))
    )

    def outcome():
        try:
            fit = pp.means(path, "score", by="site")
        except pp.PartialPoolError as error:
            return str(error)
        return fit.groups().to_csv(), fit.notes

    quick = outcome()
    monkeypatch.setattr(text_source, "are_plain_labels", lambda _: False)
    assert quick == outcome()


def test_a_refused_column_leaves_the_file_readable(tmp_path, monkeypatch):
    monkeypatch.setattr(fields, "HELD_BYTES", 0)
    FRAME.assign(time=range(len(FRAME))).to_csv(tmp_path / "timed.csv")
    fit = pp.means(tmp_path / "timed.csv", "score", by="site")
    with pytest.raises(pp.PartialPoolError, match="'site'"):
        fit.check(time="site")
    same_tables(fit.check(time="time"), fit.check(time=range(len(FRAME))))


def test_workbooks(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
        book.add_worksheet("About").write(0, 0, "Our scores")
        for name, shift in (("First", 0), ("Second", 5)):
            sheet = book.add_worksheet(name)
            sheet.write(0, 1, "Scores by site")
            for r, row in enumerate(
                [
                    ("site", "score"),
                    *zip(FRAME["site"].replace("7", 7), VALUES + shift, strict=True),
                ]
            ):
                sheet.write_row(r + 2, 1, row)
    with pytest.raises(pp.PartialPoolError, match="'First', 'Second' all have these columns"):
        pooled(tmp_path / "book.xlsx")
    same_tables(pooled(pp.read(tmp_path / "book.xlsx", sheet="first")), pooled(FRAME))
    close(pooled(pp.read(tmp_path / "book.xlsx", sheet=3))["own"], pooled(FRAME)["own"] + 5)


@pytest.mark.parametrize(
    "suffix, writer", [("dta", "write_dta"), ("sav", "write_sav"), ("xpt", "write_xport")]
)
def test_statistical_packages(suffix, writer, tmp_path):
    frame = FRAME.assign(site=np.repeat(list("abcde"), 6)).astype({"site": object})
    getattr(pytest.importorskip("pyreadstat"), writer)(frame, str(tmp_path / f"table.{suffix}"))
    same_tables(pooled(tmp_path / f"table.{suffix}"), pooled(frame))


@pytest.mark.parametrize("name", ["a.parquet", "a.xlsx", "a.csv.gz", "a.dta", "absent.csv"])
def test_a_damaged_or_absent_file_is_refused(name, tmp_path):
    written(tmp_path, b"\x00\xff\x81 not what it claims", name.replace("absent", "other"))
    with pytest.raises(pp.PartialPoolError):
        pooled(tmp_path / name)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_column_name_cannot_change_a_query(suffix, tmp_path):
    name = "x\"'); select 1/0; --"
    getattr(FRAME.rename(columns={"score": name}), f"to_{suffix}")(tmp_path / f"t.{suffix}")
    same_tables(pp.means(tmp_path / f"t.{suffix}", name, by="site").groups(), pooled(FRAME))


@pytest.mark.parametrize("last", ["", "NA", " 12.5", '"1,250.5"', '"1.250,5"'])
@pytest.mark.parametrize("held", [0, 1e6])
def test_a_field_in_the_last_block_counts_as_in_the_first(last, held, tmp_path, monkeypatch):
    """Plain numbers are stored as doubles until a field shows that they may mean something else."""
    lines = [f"{'ab'[row % 2]},{1 + row / 8:.3f}" for row in range(40)]
    path = written(tmp_path, "\n".join(["site,score", *lines, f"a,{last}"]))
    whole = pooled(path)
    monkeypatch.setattr(delimited, "BLOCK", 100)
    monkeypatch.setattr(fields, "HELD_BYTES", held)
    same_tables(pooled(path), whole)
    assert (whole["own"] > 1000).all() == (last == '"1.250,5"')
