"""The library leaves files, threads and memory as it found them."""

import csv
import errno
import gc
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import threadpoolctl
from kinds import rows

import partialpool as pp
from partialpool.base import memory, work

FORMULA = "y ~ x + (1 | school)"


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    for name in ("work", "temporary"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    rows().to_csv("rows.csv")


def files_left():
    gc.collect()
    return {path.name for path in Path("..").glob("*/*")}


def threads():
    return {
        pool["num_threads"]
        for pool in threadpoolctl.threadpool_info()
        if pool["user_api"] == "blas"
    }


@pytest.mark.parametrize("limit", [2, 1])
def test_a_callers_thread_limit_holds(limit):
    pp.fit(FORMULA, rows()).groups()
    with threadpoolctl.threadpool_limits(limit):
        allowed = threads()
        with work.working("Fitting"):
            assert threads() == {1} and work.thread_count() == max(allowed)
            with work.threads_for(1e12):
                assert threads() == allowed
        assert threads() == allowed


def test_parts_come_back_in_order_with_the_callers_handling_of_overflow():
    def nested(first):
        return work.side_by_side(lambda k: (first + k, np.geterr()["over"]), range(3))

    with threadpoolctl.threadpool_limits(2), work.working("Testing"):
        found = work.side_by_side(nested, range(0, 60, 3))
    assert sum(found, []) == [(k, "ignore") for k in range(60)]


def test_a_parts_error_reaches_the_caller():
    with threadpoolctl.threadpool_limits(2), pytest.raises(ZeroDivisionError):
        work.side_by_side(lambda k: 1 / k, [3, 2, 1, 0])


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_threads_change_no_digit(library, monkeypatch):
    import polars as pl

    frame = pd.concat([rows()[["y", "x", "school"]].astype({"school": str})] * 100)
    frame = frame if library == "pandas" else pl.from_pandas(frame)
    monkeypatch.setattr(work, "THREADED_ROWS", 0)
    monkeypatch.setattr(work, "_STRETCH", 1000)
    tables = []
    for limit in (1, 2):
        with threadpoolctl.threadpool_limits(limit):
            tables.append(pp.fit("y ~ x + (x | school)", frame).groups())
    assert tables[0].equals(tables[1])


def test_calls_that_overlap_put_the_threads_back():
    with threadpoolctl.threadpool_limits(2):
        allowed, first, second = threads(), work.working("One"), work.threads_for(1e12)
        first.__enter__(), second.__enter__()
        first.__exit__(None, None, None), second.__exit__(None, None, None)
        assert threads() == allowed


@pytest.mark.skipif(sys.platform != "linux", reason="cgroups are Linux's")
@pytest.mark.parametrize(
    "own, folder, names",
    [
        ("0::/jobs/ours", "jobs", ("memory.max", "memory.current", "inactive_file")),
        (
            "4:memory:/host/path",
            "memory",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
        ),
    ],
)
def test_a_containers_limit_counts(own, folder, names, monkeypatch):
    monkeypatch.setattr(memory, "_OWN_GROUPS", Path("own"))
    monkeypatch.setattr(memory, "_GROUPS", Path())
    Path("own").write_text(f"3:cpu:/\n{own}\n")
    Path(folder).mkdir()
    Path(folder, names[0]).write_text("5000\n")
    Path(folder, names[1]).write_text("3000\n")
    Path(folder, "memory.stat").write_text(f"anon 1\n{names[2]} 400\n")
    assert memory.available() == 2400


def test_compiled_loops_run_where_no_cache_can_be_written(monkeypatch):
    from numba.core import caching

    from partialpool.engine import kernels

    monkeypatch.setattr(caching.CacheImpl, "_locator_classes", [])
    assert kernels._compiled(lambda x: x + 1)(1) == 2


def test_no_write_replaces_the_input(command, monkeypatch):
    before = Path("rows.csv").read_text()
    with pytest.raises(pp.PartialPoolError, match="is the input"):
        pp.fit(FORMULA, pp.summarize(FORMULA, "rows.csv")).save("rows.csv")
    with open("rows.csv") as piped:
        monkeypatch.setattr(sys, "stdin", piped)
        status, _, message = command("means", "-", "y", "--by", "school", "--out", "rows.csv")
    assert status == 2 and "is the input" in message
    assert Path("rows.csv").read_text() == before


def test_an_overlong_name(command):
    status, _, message = command(
        "means", "rows.csv", "y", "--by", "school", "--out", "a" * 300 + ".csv"
    )
    assert status == 2 and "too long" in message and files_left() == {"rows.csv"}


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_a_write_that_runs_out_of_room_leaves_the_old_file_and_no_other(tmp_path):
    script = """
import resource, sys
from partialpool.command.main import main
resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))
for name in sys.argv[1:]:
    assert main(["means", "rows.csv", "y", "--by", "school", "--out", name]) == 2
"""
    names = [f"old.{suffix}" for suffix in ("csv", "xlsx", "parquet")]
    for name in names:
        Path(name).write_text("kept")
    setup = f"import tempfile; tempfile.tempdir = {tempfile.tempdir!r}"
    done = subprocess.run(
        [sys.executable, "-B", "-c", setup + script, *names], capture_output=True, text=True
    )
    cause = os.strerror(errno.EFBIG)
    assert done.stderr.splitlines() == [
        f"partialpool: Could not write {n!r}: {cause}." for n in names
    ]
    assert files_left() == {"rows.csv", *names}
    assert {Path(name).read_text() for name in names} == {"kept"}


def test_labels_and_dates_are_written_as_they_are(command):
    days = pd.to_datetime(rows()["rater"] * 86400 * 10**9)
    rows().assign(day=days, name=rows()["arm"] + "\r=1+1").to_parquet("rows.parquet")
    for by, want in (("day", "1970-01-01"), ("name", "a\r=1+1")):
        command("means", "rows.parquet", "y", "--by", by, "--out", "out.csv")
        with open("out.csv", newline="") as file:
            assert list(csv.reader(file))[1][0] == want


@pytest.mark.parametrize("limit", [1, 2])
def test_work_ahead_keeps_its_order_and_reads_little_in_advance(limit):
    taken = []
    parts = (taken.append(number) or number for number in range(5, -1, -1))
    with threadpoolctl.threadpool_limits(limit):
        results = work.ahead(lambda number: 60 // number, parts)
        assert next(results) == 12 and len(taken) <= 3
        assert [next(results) for _ in range(4)] == [15, 20, 30, 60]
        with pytest.raises(ZeroDivisionError):
            next(results)
