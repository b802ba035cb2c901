import io
import json
import os
import signal
import subprocess
import sys

import pandas as pd
import pytest
from kinds import fit_of, rows, schools
from python_calamine import CalamineWorkbook
from support import close, same_tables

import partialpool as pp
from partialpool.present import export

PROGRAM = [sys.executable, "-m", "partialpool"]
LABELS = ["=1+1", "<script>", "$x^{", "[red]", "@a", "-2", "\x1b[2J"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows().to_csv("rows.csv", index=False)
    schools().to_csv("schools.csv", index=False)
    odd = rows().assign(school=[LABELS[i % len(LABELS)] for i in range(len(rows()))])
    odd.to_csv("odd.csv", index=False)
    return tmp_path


@pytest.mark.parametrize(
    "kind, words",
    [
        ("means adjusted", "means rows.csv y --by school --toward ~u --adjust ~x+arm --weights w"),
        ("means of summaries", "means schools.csv y --by school --n n --sd sd"),
        ("means nested", "means rows.csv y --by district school"),
        ("means nested", "means rows.csv y --by district --by school"),
        ("means nested", "means rows.csv y --by district,school"),
        ("slopes ar1", "slopes rows.csv y --x x --by school --ar1 time"),
        ("estimates", "estimates schools.csv y --se se --by school"),
        ("proportions", "proportions schools.csv k --out-of trials --by school"),
        ("rates", "rates schools.csv events --exposure years --by school --toward ~u"),
        ("poisson crossed", "fit rows.csv events~x+(1|school)+(1|rater) --family poisson"),
    ],
)
def test_the_command_gives_the_librarys_table(kind, words, folder, command):
    status, output, _ = command(*words.split(), "--format", "csv")
    assert status == 0
    same_tables(pd.read_csv(io.StringIO(output)), fit_of(kind).groups(), 1e-4)


@pytest.mark.parametrize("suffix", ["csv", "json", "parquet", "xlsx"])
def test_out(suffix, folder, command):
    command("means", "rows.csv", "y", "--by", "school", "--out", f"out.{suffix}")
    read = getattr(pd, f"read_{suffix}", lambda path: pd.read_excel(path, engine="calamine"))
    same_tables(read(f"out.{suffix}"), fit_of("means").groups())


def test_decisions_and_tests(folder, command):
    words = "fit", "rows.csv", "y ~ x + arm + (1 + x | school)"
    _, output, error = command(
        *words, "--ranks", "--above", 10, "--explain", "s03", "--format", "json"
    )
    table, fit = pd.DataFrame(json.loads(output)), fit_of("lines")
    close(table[["rank", "p_above"]].T, [fit.ranks()["rank"], fit.exceeds(10)["p_above"]], 1e-3)
    assert "School s03 borrowed" in error
    assert "Type III tests" in command(*words, "--anova")[1]


def test_save_then_predict_and_summarize_then_fit(folder, command):
    formula = "y ~ x + arm + (1 + x | school)"
    for i, part in enumerate((rows()[:70], rows()[70:])):
        part.to_parquet(f"{i}.parquet")
        assert command("summarize", f"{i}.parquet", formula, "--save", f"{i}.json")[0] == 0
    status, _, error = command("fit", "0.json", "1.json", formula, "--save", "fit.json")
    assert status == 0 and "could not run" in error
    output = command("predict", "fit.json", "rows.csv", "--format", "csv")[1]
    same_tables(pd.read_csv(io.StringIO(output)).iloc[:, 1:], fit_of("lines").predict(rows()), 1e-4)
    assert "differ" in command("fit", "0.json", "y ~ x + (1 | school)")[2]


def test_plan(folder, command):
    words = (
        "plan slopes --n 10 --span 2 --groups 6 --tau 0.6 --sigma 1.5 --effect 0.5 --plot curve.png"
    )
    assert "31 groups give 80% power" in command(*words.split())[1]
    assert (folder / "curve.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("option", ["--out", "--save", "--report"])
def test_the_input_is_never_replaced(option, folder, command):
    before = (folder / "rows.csv").read_bytes()
    os.link("rows.csv", "same.csv")
    status, _, error = command("means", "rows.csv", "y", "--by", "school", option, "./same.csv")
    assert status == 2 and "is the input" in error
    with pytest.raises(pp.PartialPoolError, match="is the input"):
        pp.means("rows.csv", "y", by="school").save("rows.csv")
    assert (folder / "rows.csv").read_bytes() == before


def test_a_failed_write_leaves_the_old_file(folder, command, monkeypatch):
    def fail(table, path):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    (folder / "out.xlsx").write_text("old")
    before = set(folder.iterdir())
    monkeypatch.setattr(export, "_write_workbook", fail)
    assert command("means", "rows.csv", "y", "--by", "school", "--out", "out.xlsx")[0] == 2
    assert (folder / "out.xlsx").read_text() == "old" and set(folder.iterdir()) == before


def test_labels_stay_text(folder, command):
    words = "means", "odd.csv", "y", "--by", "school"
    shown = command(*words, "--out", "out.xlsx")[1]
    assert all(label in shown for label in LABELS[:-1]) and "\x1b" not in shown
    cells = {
        row[0] for row in CalamineWorkbook.from_path("out.xlsx").get_sheet_by_index(0).to_python()
    }
    assert set(LABELS[:-1]) <= cells
    firsts = {line.split(",")[0] for line in command(*words, "--format", "csv")[1].splitlines()}
    assert {"'=1+1", "'@a", "-2"} <= firsts


def test_standard_input_and_a_refusal_in_a_real_process(folder):
    def run(column):
        words = [*PROGRAM, "means", "-", column, "--by", "school", "--format", "csv"]
        return subprocess.run(
            words, input=(folder / "rows.csv").read_text(), capture_output=True, text=True
        )

    assert len(run("y").stdout.splitlines()) == 19
    refused = run("yy")
    assert (refused.returncode, refused.stdout, len(refused.stderr.splitlines())) == (2, "", 1)


@pytest.mark.parametrize(
    "code, unwanted",
    [
        ("import partialpool.command.main", "numpy"),
        ("from partialpool.command.main import main; main('means rows.csv y --by school --out out.csv'.split())", "numba matplotlib formulaic scipy.stats pandas narwhals duckdb"),
        ("import partialpool as pp; pp.means({'y': [1, 2, 4, 5], 'g': [1, 1, 2, 2]}, 'y', by='g')", "scipy pandas pyarrow"),
    ],
)  # fmt: skip
def test_start_up_imports_only_what_it_needs(code, unwanted, folder):
    script = f"{code}; import sys; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert not set(unwanted.split()) & set(loaded.split())


def test_progress_shows_on_a_terminal_and_ctrl_c_stops_cleanly():
    ours, theirs = pytest.importorskip("pty").openpty()
    script = (
        "import signal, sys; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "from partialpool.base import work; work.QUIET_SECONDS = 0.3;"
        "from partialpool.command.main import main; sys.exit(main(sys.argv[1:]))"
    )
    words = [
        "plan",
        "means",
        "--n",
        "5",
        "--groups",
        "500",
        "--tau",
        "1",
        "--sigma",
        "1",
        "--simulate",
        "10000000",
    ]
    process = subprocess.Popen([sys.executable, "-c", script, *words], stderr=theirs)
    os.close(theirs)
    seen = b""
    while b"run " not in seen:
        seen += os.read(ours, 1000)
    process.send_signal(signal.SIGINT)
    while b"stopped" not in seen:
        seen += os.read(ours, 1000)
    assert process.wait(30) == 130 and b"Simulating" in seen and b"Traceback" not in seen


def test_at_sets_where_the_table_stands_and_says_so(folder, command):
    words = ["fit", "rows.csv", "y ~ x + arm + (1 + x | school)", "--format", "csv"]
    for options, at in (["mean"], "mean"), (["x=1.5", "--at", "arm=b"], {"x": 1.5, "arm": "b"}):
        _, out, err = command(*words, "--at", *options)
        same_tables(pd.read_csv(io.StringIO(out)), fit_of("lines").groups(at=at))
    assert "mean of y, at x = 1.5 and arm = b" in err
    for wrong, cause in ("x", "COLUMN=VALUE"), ("x=high", "high"), ("age=3", "no predictor"):
        code, _, err = command(*words, "--at", wrong)
        assert code and cause in err
