"""The command's arguments. Each model option has the name of its keyword in Python."""

import argparse
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from partialpool.api import calls
from partialpool.api.each import fit_each
from partialpool.api.studies import effect_sizes
from partialpool.base.documented import Declared, options_of
from partialpool.base.version import __version__
from partialpool.results import options as asked


def _numbers(text: str) -> list[float]:
    return [float(part) for part in text.split(",")]


_numbers.__name__ = "list of numbers"  # argparse names the type in its message

_FLAG: dict[str, Any] = {"action": "store_true"}
_LIST: dict[str, Any] = {"type": _numbers, "action": "extend", "metavar": "A[,B...]"}
_COLUMN: dict[str, Any] = {"metavar": "COLUMN"}
_NUMBER: dict[str, Any] = {"type": float, "metavar": "X"}
_COUNT: dict[str, Any] = {"type": int, "metavar": "K"}

MODELS: dict[str, Callable[..., Any]] = {
    call.__name__: call
    for call in (
        calls.means,
        calls.slopes,
        calls.estimates,
        calls.proportions,
        calls.rates,
        calls.ratings,
        calls.amounts,
        calls.differences,
        calls.fit,
    )
}
_FILE = "CSV, TSV, xlsx, Parquet, Stata, SPSS or SAS; a quoted glob; or - for standard input"


def parser(words: Sequence[str]) -> argparse.ArgumentParser:
    """It leaves out the options of the models that the `words` to parse do not name."""
    root = argparse.ArgumentParser(
        prog="partialpool",
        description="Partial pooling: a trustworthy value for each group, with honest intervals.",
    )
    root.add_argument("--version", action="version", version=f"partialpool {__version__}")
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(name: str, description: str) -> argparse.ArgumentParser:
        return commands.add_parser(
            name, help=description, description=description, allow_abbrev=False
        )

    for name, call in MODELS.items():
        command = add(name, (call.__doc__ or "").partition("\n")[0])
        if name not in words:
            continue
        if name == "fit":
            command.add_argument(
                "files", nargs="+", metavar="FILE", help=f"{_FILE}; or one or more saved summaries"
            )
            command.add_argument("formula", metavar="FORMULA", help="such as 'y ~ x + (1 + x | g)'")
        else:
            command.add_argument("files", nargs=1, metavar="FILE", help=_FILE)
            command.add_argument("column", metavar="COLUMN", help="the outcome")
        _add_model(command, call)
        _add_results(command)
        _add_reading(command)

    command = add("fit-each", "fit one model to many columns, which may be named as in 'gene*'")
    command.add_argument("files", nargs=1, metavar="FILE", help=_FILE)
    command.add_argument("formula", metavar="FORMULA", help="such as '~ arm + (1 | subject)'")
    _add_model(command, fit_each)
    _add_output(command)
    _add_reading(command)

    command = add("predict", "predict new rows from a saved fit")
    command.add_argument("saved", metavar="FIT.json")
    command.add_argument("files", nargs=1, metavar="FILE", help=_FILE)
    command.add_argument("--interval", choices=["mean", "observation"], default="mean")
    command.add_argument(
        "--no-effects",
        dest="effects",
        action="store_false",
        help="the population's own line, with every group's effect at 0",
    )
    _add_uncertainty(command)
    _add_output(command)
    _add_reading(command)

    command = add("poststratify", "average a population's cells, from a saved fit")
    command.add_argument("saved", metavar="FIT.json")
    command.add_argument("files", nargs=1, metavar="CELLS", help=_FILE)
    command.add_argument("--size", required=True, help="how many are in each cell", **_COLUMN)
    command.add_argument(
        "--by", action="extend", nargs="+", default=[], help="one average for each level", **_COLUMN
    )
    _add_uncertainty(command)
    _add_output(command)
    _add_reading(command)

    command = add("effect-sizes", "add each study's estimate and standard error, for `estimates`")
    command.add_argument("files", nargs=1, metavar="FILE", help=_FILE)
    command.add_argument("measure", choices=options_of(effect_sizes)["measure"].choices)
    _add_model(command, effect_sizes)
    _add_output(command)
    _add_reading(command)

    command = add("summarize", "save per-group sums, which `fit` takes in place of rows")
    command.add_argument("files", nargs=1, metavar="FILE", help=_FILE)
    command.add_argument("formula", metavar="FORMULA")
    command.add_argument("--save", "--out", required=True, metavar="SUMMARY.json")
    command.add_argument("--weights", **_COLUMN)
    _add_reading(command)

    _add_plans(add("plan", "plan a study before any outcome exists"))
    return root


def _add_model(command: argparse.ArgumentParser, call: Callable[..., Any]) -> None:
    model = command.add_argument_group("the model")
    parameters = inspect.signature(call).parameters
    for keyword, declared in keywords_of(call).items():
        is_required = parameters[keyword].default is inspect.Parameter.empty
        model.add_argument(flag(keyword), required=is_required, **_settings(declared))


def keywords_of(call: Callable[..., Any]) -> dict[str, Declared]:
    """All but its first two parameters, which the command takes by position."""
    return dict(list(options_of(call).items())[2:])


def _settings(declared: Declared) -> dict[str, Any]:
    option = declared.option
    if declared.kind is bool:
        return {"help": option.meaning, **_FLAG}
    settings = {"help": declared.description, "type": option.parse, "metavar": option.placeholder}
    if declared.kind == bool | str:  # a flag that may be given a value
        return settings | {"nargs": "?", "const": True, "default": False}
    return settings | ({"action": "extend", "nargs": "+"} if option.is_repeated else {})


def flag(keyword: str) -> str:
    return "--" + keyword.replace("_", "-")


def _add_output(command: Any) -> None:
    command.add_argument(
        "--format", choices=["table", "csv", "json"], default="table", help="of standard output"
    )
    command.add_argument(
        "--out", metavar="TABLE", help="write the table: .csv, .parquet, .xlsx or .json"
    )


def _add_declared(command: Any, **options: Any) -> None:
    for keyword, annotation in options.items():
        command.add_argument(flag(keyword), **_settings(Declared.of(annotation)))


def _add_uncertainty(command: Any) -> None:
    _add_declared(command, level=asked.Level, given=asked.Given)
    command.set_defaults(level=0.95)


def _add_results(command: argparse.ArgumentParser) -> None:
    results = command.add_argument_group("the results")
    _add_output(results)
    results.add_argument("--report", metavar="PAGE.html", help="write a page with pictures")
    results.add_argument("--forest", metavar="PICTURE.png", help="draw a forest plot")
    results.add_argument("--transform", choices=["exp", "tanh"], help="of the forest plot's axis")
    results.add_argument("--save", metavar="FIT.json", help="save the fit, for `predict`")
    _add_declared(results, factor=asked.Factor, term=asked.Term, relative=asked.Relative)
    results.add_argument(
        "--at",
        action="append",
        default=[],
        metavar="COLUMN=VALUE",
        help="hold a predictor at a value (repeat for more), or `mean` for the average row "
        "(default: the average over all rows)",
    )
    _add_uncertainty(results)
    results.add_argument("--ranks", help="add each group's rank and its interval", **_FLAG)
    results.add_argument("--above", help="add each group's chance of lying above X", **_NUMBER)
    results.add_argument(
        "--explain", action="append", default=[], metavar="GROUP", help="say why it borrowed"
    )
    results.add_argument(
        "--anova", help="type III tests, which become the table for csv, json and --out", **_FLAG
    )


def _add_reading(command: argparse.ArgumentParser) -> None:
    reading = command.add_argument_group("reading the file, where it is ambiguous")
    reading.add_argument("--sheet", help="a name, or a number from 1")
    reading.add_argument("--separator", metavar="MARK", help="such as ';' or tab")
    reading.add_argument("--decimal", metavar="MARK", help=". or ,")
    reading.add_argument("--dates", choices=["dmy", "mdy"])
    reading.add_argument("--labels", choices=["merge", "exact"], help="for Leeds beside LEEDS")


def _add_plans(command: argparse.ArgumentParser) -> None:
    kinds = command.add_subparsers(dest="kind", required=True, metavar="KIND")
    for kind in ("means", "slopes", "proportions", "differences"):
        plan = kinds.add_parser(kind, help=f"a study of group {kind}", allow_abbrev=False)
        plan.add_argument(
            "--n", required=kind != "slopes", help="rows in every group, or in each", **_LIST
        )
        if kind == "slopes":
            plan.add_argument(
                "--span", help="largest x less smallest, in every group or in each", **_LIST
            )
            plan.add_argument(
                "--x",
                type=_numbers,
                action="append",
                metavar="A,B,...",
                help="one group's values; repeat for each",
            )
        plan.add_argument("--groups", help="how many groups", **_COUNT)
        plan.add_argument("--tau", required=True, help="the SD between groups", **_NUMBER)
        name, text = (
            ("--mean", "a typical proportion")
            if kind == "proportions"
            else ("--sigma", "the SD within groups")
        )
        plan.add_argument(name, required=kind != "differences", help=text, **_NUMBER)
        if kind == "differences":
            plan.add_argument("--mean", help="or the proportion over both arms", **_NUMBER)
            plan.add_argument("--share", help="of the rows in the new arm (default 0.5)", **_NUMBER)
        plan.add_argument(
            "--effect", help="give the power for this effect, and the groups needed", **_NUMBER
        )
        plan.add_argument(
            "--power", default=0.8, help="that the groups needed must give (default 0.8)", **_NUMBER
        )
        plan.add_argument(
            "--own-se", help="give the rows or span that buy this precision", **_NUMBER
        )
        plan.add_argument(
            "--borrowed",
            help="give the rows or span at which a group borrows this share",
            **_NUMBER,
        )
        plan.add_argument(
            "--simulate",
            type=int,
            metavar="RUNS",
            help="compare three estimators; this becomes the table",
        )
        plan.add_argument("--known", help="simulate with tau and sigma known", **_FLAG)
        plan.add_argument("--seed", default=0, **_COUNT)
        plan.add_argument(
            "--plot", metavar="PICTURE.png", help="draw the design curve: .png, .svg or .pdf"
        )
        _add_output(plan)
