"""The command's arguments. Each model option has the name of its keyword in Python."""

import argparse
from typing import Any

from partialpool.base.version import __version__


def _numbers(text: str) -> list[float]:
    return [float(part) for part in text.split(",")]


_numbers.__name__ = "list of numbers"  # argparse names the type in its message

_FLAG: dict[str, Any] = {"action": "store_true"}
_LIST: dict[str, Any] = {"type": _numbers, "action": "extend", "metavar": "A[,B...]"}
_COLUMN: dict[str, Any] = {"metavar": "COLUMN"}
_NUMBER: dict[str, Any] = {"type": float, "metavar": "X"}
_COUNT: dict[str, Any] = {"type": int, "metavar": "K"}

_OPTIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "by": (
        "the groups; for nested ones, several columns, outermost first",
        {"action": "extend", "nargs": "+", **_COLUMN},
    ),
    "x": ("the column whose slope is pooled", {"required": True, **_COLUMN}),
    "se": ("the standard errors", {"required": True, **_COLUMN}),
    "n": ("each row is one group's summary, and this is its count", _COLUMN),
    "sd": ("each row is one group's summary, and this is its SD", _COLUMN),
    "out_of": ("the trials; without it, each row is one", _COLUMN),
    "success": ("the label that counts as a success", {"metavar": "LABEL"}),
    "exposure": ("the time or population at risk", _COLUMN),
    "overdispersed": ("use a negative binomial", _FLAG),
    "family": ("gaussian (default), binomial, poisson or negative_binomial", {}),
    "link": ("for a binomial: logit (default), probit or cloglog", {}),
    "toward": ("shrink toward a line in group-level columns, as in '~ u'", {"metavar": "TERMS"}),
    "adjust": ("adjust for row-level columns, as in '~ age + sex'", {"metavar": "TERMS"}),
    "toward_size": ("shrink toward a line in log group size", _FLAG),
    "mean": ("a known population value", _NUMBER),
    "tau": ("a known SD between groups", _NUMBER),
    "sigma": ("a known SD within groups", _NUMBER),
    "method": ("reml (default), ml, moments, paule-mandel or james-stein", {}),
    "weights": ("precision weights", _COLUMN),
    "quadrature": ("Gauss-Hermite points; 1 is Laplace", _COUNT),
    "robust": ("heavy tails, against outliers", _FLAG),
    "variance_by": ("a residual SD for each level of this column", _COLUMN),
    "ar1": ("autocorrelated residuals, with this column as the time", _COLUMN),
}
_SHORT = "by toward adjust toward_size mean tau"
_ROWS = "method weights robust variance_by ar1"
MODELS = {
    "means": ("pool group means", f"{_SHORT} sigma n sd {_ROWS}"),
    "slopes": ("pool group slopes", f"x {_SHORT} sigma {_ROWS}"),
    "estimates": ("pool estimates that have standard errors", f"se {_SHORT} method robust"),
    "proportions": ("pool proportions", f"out_of {_SHORT} success weights quadrature"),
    "rates": ("pool rates", f"exposure {_SHORT} overdispersed weights quadrature"),
    "fit": ("fit any lme4 formula", f"family link {_ROWS} toward_size quadrature success"),
}
_FILE = "CSV, TSV, xlsx, Parquet, Stata, SPSS or SAS; a quoted glob; or - for standard input"


def parser() -> argparse.ArgumentParser:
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

    for name, (description, options) in MODELS.items():
        command = add(name, description)
        if name == "fit":
            command.add_argument(
                "files", nargs="+", metavar="FILE", help=f"{_FILE}; or one or more saved summaries"
            )
            command.add_argument("formula", metavar="FORMULA", help="such as 'y ~ x + (1 + x | g)'")
        else:
            command.add_argument("files", nargs=1, metavar="FILE", help=_FILE)
            command.add_argument("column", metavar="COLUMN", help="the outcome")
        model = command.add_argument_group("the model")
        for option in options.split():
            text, settings = _OPTIONS[option]
            required: dict[str, Any] = {"required": name != "estimates"} if option == "by" else {}
            model.add_argument(flag(option), help=text, **settings, **required)
        _add_results(command)
        _add_reading(command)

    command = add("predict", "predict new rows from a saved fit")
    command.add_argument("saved", metavar="FIT.json")
    command.add_argument("files", nargs=1, metavar="FILE", help=_FILE)
    command.add_argument("--interval", choices=["mean", "observation"], default="mean")
    _add_uncertainty(command)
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


def flag(keyword: str) -> str:
    return "--" + keyword.replace("_", "-")


def _add_output(command: Any) -> None:
    command.add_argument(
        "--format", choices=["table", "csv", "json"], default="table", help="of standard output"
    )
    command.add_argument(
        "--out", metavar="TABLE", help="write the table: .csv, .parquet, .xlsx or .json"
    )


def _add_uncertainty(command: Any) -> None:
    command.add_argument("--level", default=0.95, help="of the intervals (default 0.95)", **_NUMBER)
    command.add_argument("--given", choices=["variances", "all"], help="treat these as known")


def _add_results(command: argparse.ArgumentParser) -> None:
    results = command.add_argument_group("the results")
    _add_output(results)
    results.add_argument("--report", metavar="PAGE.html", help="write a page with pictures")
    results.add_argument("--save", metavar="FIT.json", help="save the fit, for `predict`")
    results.add_argument("--factor", help="whose groups to show (default: the innermost)")
    results.add_argument("--term", help="show this random term's coefficient")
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
    for kind in ("means", "slopes", "proportions"):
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
        plan.add_argument(name, required=True, help=text, **_NUMBER)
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
