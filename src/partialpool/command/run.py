"""What each command does. Results go to standard output, and all else to standard error."""

import fnmatch
import shlex
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial, reduce
from operator import add
from pathlib import Path
from typing import Any

import numpy as np

from partialpool.api import calls, studies
from partialpool.api.each import table_of_each
from partialpool.api.fit import Fit, load
from partialpool.base import work
from partialpool.base.errors import PartialPoolError
from partialpool.base.terminal import printable
from partialpool.base.writing import replacing, require_writable
from partialpool.checks.finding import Remedy
from partialpool.command.arguments import MODELS, flag, keywords_of
from partialpool.data.source import read, source_of
from partialpool.data.table import Table
from partialpool.design.design import Design
from partialpool.design.options import Options
from partialpool.present import export, text
from partialpool.present.overview import Overview, overview
from partialpool.present.text_tables import text_table
from partialpool.results import decisions, population, predict
from partialpool.results.explain import explain
from partialpool.results.groups import quantity_of
from partialpool.results.quantity import At
from partialpool.results.ranks import rank_table
from partialpool.results.wording import number
from partialpool.sums.summary import Summary

_MOST_PRINTED = 500  # rows of a table for people


def run(arguments: Namespace) -> None:
    inputs = [path for name in getattr(arguments, "files", ()) for path in read(name).paths()]
    if pairs := getattr(arguments, "neighbours", None):
        inputs += read(pairs).paths()
    _require_outputs(arguments, inputs + [arguments.saved] if "saved" in arguments else inputs)
    action = {
        "fit-each": _fit_each,
        "predict": _predict,
        "poststratify": _poststratify,
        "effect-sizes": _effect_sizes,
        "summarize": _summarize,
        "plan": _plan,
    }.get(arguments.command, _pool)
    action(arguments)


def _require_outputs(arguments: Namespace, inputs: list[str]) -> None:
    """Before any work is done, so that none is lost."""
    names = [
        name
        for option in ("out", "report", "save", "plot", "forest")
        if (name := getattr(arguments, option, None))
    ]
    if len({require_writable(name, inputs) for name in names}) < len(names):
        raise PartialPoolError("Two outputs have the same name, so one would be lost.")
    if getattr(arguments, "out", None):
        export.require_suffix(arguments.out)


def _data(arguments: Namespace) -> Any:
    names = arguments.files
    if arguments.command == "fit" and all(name.lower().endswith(".json") for name in names):
        paths = [path for name in names for path in read(name).paths()]
        if len({Path(path).resolve() for path in paths}) < len(paths):
            raise PartialPoolError("A summary is named twice, so its rows would count twice.")
        return reduce(add, (_loaded(path, Summary) for path in paths))
    if len(names) > 1:
        raise PartialPoolError(
            "Give one FILE, or a pattern in quotes such as 'data/*.csv', and one quoted FORMULA."
        )
    return read(
        names[0],
        **{
            name: getattr(arguments, name)
            for name in ("sheet", "separator", "decimal", "dates", "labels")
        },
    )


def _loaded(path: str, kind: type) -> Any:
    found = load(path)
    if not isinstance(found, kind):
        raise PartialPoolError(
            f"{path!r} holds a {type(found).__name__.lower()}, and a {kind.__name__.lower()} is "
            "needed."
        )
    return found


def _emit(arguments: Namespace, table: Table, for_people: str, asides: Sequence[str] = ()) -> None:
    """`asides` are results too, but stay out of a table that a program will read."""
    if arguments.out:
        export.write_table(table, arguments.out)
    if arguments.format == "table":
        print("\n\n".join([for_people, *asides]))
    else:
        sys.stdout.write(
            (export.csv_text if arguments.format == "csv" else export.json_text)(table)
        )
        _remark(*asides)


def _remark(*blocks: str) -> None:
    sys.stdout.flush()
    for block in filter(None, blocks):
        print(block, file=sys.stderr)


def _listed(table: Table) -> str:
    lines = text.aligned(text_table(table.take(slice(_MOST_PRINTED))))
    return "\n".join(
        lines
        + [f"... {len(table) - _MOST_PRINTED:,} more: use --out or --format csv ..."]
        * (len(table) > _MOST_PRINTED)
    )


def _pool(arguments: Namespace) -> None:
    options = {name: getattr(arguments, name) for name in keywords_of(MODELS[arguments.command])}
    options = {name: value for name, value in options.items() if value is not None}
    data = _data(arguments)
    if "by" in options:
        options["by"] = _group_columns(options["by"], data, arguments.column)
    first = (arguments.formula, data) if arguments.command == "fit" else (data, arguments.column)
    with work.working("Fitting"):
        fit: Fit = MODELS[arguments.command](*first, **options)
        fitted = fit._fitted
        if not fitted.design.has_pooled_groups and not _asks_about_groups(arguments):
            _without_groups(arguments, fit)
            return
        at = _place(arguments.at, fitted.design)
        quantity = quantity_of(fitted, arguments.factor, arguments.term, at, arguments.relative)
        view = overview(fitted, quantity, arguments.level, arguments.given)
        view = _with_decisions(arguments, view)
        table = view.groups
        asides = [
            text.paragraph(explain(fitted, view.quantity, group, view.level, view.given))
            for group in arguments.explain
        ]
        if arguments.anova:
            from partialpool.inference.hypotheses import anova

            table = anova(fitted, "satterthwaite")
            view = replace(view, details=view.details | {"Type III tests": table})
        if arguments.report:
            from partialpool.present.page import write_report

            write_report(view, shlex.join(["partialpool", *arguments.words]), arguments.report)
        if arguments.forest:
            draw = partial(fit.plot.forest, arguments.transform, factor=arguments.factor)
            _draw(draw, arguments.forest, (8, 2.3 + 0.22 * len(view.groups)))
        if arguments.save:
            fit.save(arguments.save)
    _emit(arguments, table, text.results_text(view, 20 if arguments.out else _MOST_PRINTED), asides)
    is_adjusted = quantity.meaning.conditions or quantity.neutral is not None
    if arguments.format != "table" and not arguments.anova and is_adjusted:
        _remark(text.paragraph(f"The table holds the {view.quantity.meaning.label}.", "Note: "))
    _remark(text.remarks_text(view, _remedy))


def _asks_about_groups(arguments: Namespace) -> bool:
    chosen = arguments.factor, arguments.term, arguments.at, arguments.explain, arguments.report
    return (
        any(chosen)
        or arguments.relative
        or arguments.forest
        or arguments.ranks
        or arguments.above is not None
    )


def _without_groups(arguments: Namespace, fit: Fit) -> None:
    """Repeated measures pool nothing, so the table is that of the fixed effects, or their tests."""
    from partialpool.inference.hypotheses import anova

    table, shown = population.fixed_table(fit._fitted, level=arguments.level), str(fit)
    if arguments.anova:
        table = anova(fit._fitted, "satterthwaite")
        shown += f"\n\nType III tests\n{_listed(table)}"
    if arguments.save:
        fit.save(arguments.save)
    _emit(arguments, table, shown)
    if arguments.format != "table":
        _remark(*(text.paragraph(note, "Note: ", "  ") for note in fit.notes))


def _place(words: list[str], design: Design) -> At:
    """`--at` as `at=`. A category's label stays text."""
    if words in ([], ["mean"]):
        return words[0] if words else None
    at: dict[str, str | float] = {}
    for word in words:
        name, sign, value = (piece.strip() for piece in word.partition("="))
        if not sign or name in at:
            raise PartialPoolError(
                f"--at takes `mean` alone, or COLUMN=VALUE once for each column, and not {word!r}."
            )
        at[name] = value
        if name not in design.levels:
            with suppress(ValueError):
                at[name] = float(value)
    return at


def _group_columns(names: list[str], data: Any, outcome: str) -> str | list[str]:
    """`--by a,b` is two columns, unless one has that very name."""
    if (
        len(names) == 1
        and "," in names[0]
        and (data.path == "-" or names[0] not in source_of(data).names([outcome]))
    ):
        names = [name.strip() for name in names[0].split(",")]
    return names[0] if len(names) == 1 else names


def _with_decisions(arguments: Namespace, view: Overview) -> Overview:
    columns, sentences = dict(view.groups.columns), list(view.sentences)
    if arguments.ranks:
        places = rank_table(view.fitted, view.quantity, None, view.level, 0, view.given)
        columns |= {
            "rank": places["rank"],
            "rank_lower": places["lower"],
            "rank_upper": places["upper"],
        }
    if arguments.above is not None:
        above = decisions.exceeds(view.fitted, view.quantity, arguments.above, view.given)
        columns |= {name: above[name] for name in ("p_above", "fdr")}
        sentences.append(f"The table gives each group's chance of lying above {arguments.above:g}.")
    return replace(view, groups=Table(columns), sentences=sentences)


def _remedy(remedy: Remedy) -> str:
    if remedy.option is None:
        return remedy.advice
    name, value = remedy.option
    return f"add {flag(name)}" + ("" if value is True else f" {shlex.quote(str(value))}")


def _fit_each(arguments: Namespace) -> None:
    source = source_of(_data(arguments))
    columns = dict.fromkeys(source.names([n for n in arguments.responses if "*" not in n]))
    names = []
    for name in arguments.responses:  # one that matches nothing is refused as a column's name
        is_pattern = "*" in name and name not in columns
        names += (fnmatch.filter(columns, name) if is_pattern else []) or [name]
    options = Options(
        method=arguments.method, weights=arguments.weights, contrasts=arguments.contrasts
    )
    table, notes = table_of_each(arguments.formula, source, list(dict.fromkeys(names)), options)
    _emit(arguments, table, _listed(table))
    _remark(*(text.paragraph(note, "Note: ", "  ") for note in notes))


def _predict(arguments: Namespace) -> None:
    fitted = _loaded(arguments.saved, Fit)._fitted
    source = source_of(_data(arguments))
    with work.working("Predicting"):
        table, keys = predict.predict(
            fitted, source, arguments.interval, arguments.level, arguments.given, arguments.effects
        )
    table = Table.keyed(keys, table.columns)
    _emit(arguments, table, _listed(table))
    new = (~table["seen"]).sum() if arguments.effects else 0
    counts = {
        "are in new groups, and get the population's value": new,
        "lack a predictor, and have no prediction": np.isnan(table["estimate"]).sum(),
    }
    _remark(
        *(
            f"Note: {count:,} of {len(table):,} rows {what}."
            for what, count in counts.items()
            if count
        )
    )


def _poststratify(arguments: Namespace) -> None:
    from partialpool.results.poststratify import poststratify

    fitted, cells = _loaded(arguments.saved, Fit)._fitted, source_of(_data(arguments))
    with work.working("Averaging"):
        table = poststratify(
            fitted, cells, arguments.size, arguments.by, arguments.level, arguments.given
        )
    _emit(arguments, table, _listed(table))


def _effect_sizes(arguments: Namespace) -> None:
    names = {name: getattr(arguments, name) for name in keywords_of(studies.effect_sizes)}
    table = studies.sized_table(source_of(_data(arguments)), arguments.measure, names)
    _emit(arguments, table, _listed(table))


def _summarize(arguments: Namespace) -> None:
    summary = calls.summarize(arguments.formula, _data(arguments), weights=arguments.weights)
    summary.save(arguments.save)
    _remark(
        printable(repr(summary).strip("<>")),
        *(text.paragraph(note, "Note: ", "  ") for note in summary.notes),
    )


def _plan(arguments: Namespace) -> None:
    from partialpool import plan as planning

    given = {
        name: getattr(arguments, name, None)
        for name in ("n", "span", "x", "groups", "tau", "sigma", "mean", "share")
    }
    given = {
        name: v[0] if isinstance(v, list) and len(v) == 1 else v
        for name, v in given.items()
        if v is not None
    }
    plan, asides = getattr(planning, arguments.kind)(**given), []
    if arguments.effect is not None:
        needed = plan.groups_needed(arguments.effect, arguments.power)
        now = (
            f"this design has {plan.power(arguments.effect):.1%} power, and "
            if len(plan.table()) > 1
            else ""
        )
        asides.append(
            f"For an effect of {arguments.effect:g}, {now}{needed:,} groups give "
            f"{arguments.power:.0%} power."
        )
    for name in ("own_se", "borrowed"):
        if (value := getattr(arguments, name)) is not None:
            rows = ", ".join(f"{n:,}" for n in np.ravel(plan.rows_needed(**{name: value})))
            spans = (
                ", ".join(map(number, np.ravel(plan.span_needed(**{name: value}))))
                if arguments.kind == "slopes"
                else ""
            )
            asides.append(
                f"For {name} = {value:g}, a group needs {rows} rows"
                + (f", or a span of {spans}." if spans else ".")
            )
    table, for_people = plan.table(), repr(plan)
    if arguments.simulate is not None:
        table = plan.simulation(arguments.simulate, arguments.seed, arguments.known)
        for_people += f"\n\n{_listed(table)}"
    if arguments.plot:
        _draw(plan.plot, arguments.plot, (7, 4.4))
    _emit(arguments, table, for_people, asides)
    _remark(*plan.notes * (arguments.format != "table"))


def _draw(picture: Callable[..., Any], path: str, size: tuple[float, float]) -> None:
    from matplotlib.figure import Figure

    kind = Path(path).suffix.lower().lstrip(".")
    if kind not in ("png", "svg", "pdf"):
        raise PartialPoolError(
            f"The picture's file must end in .png, .svg or .pdf, and {path!r} does not."
        )
    with replacing(path) as draft:
        picture(ax=Figure(size, layout="constrained").subplots()).figure.savefig(
            draft, format=kind, dpi=150
        )
