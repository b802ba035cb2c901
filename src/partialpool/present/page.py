"""HTML: the notebook's display, and the report as one page that makes no request."""

import os
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import Any

from partialpool.base.terminal import printable
from partialpool.base.version import __version__
from partialpool.base.writing import replacing
from partialpool.present.overview import Overview
from partialpool.present.text_tables import by_estimate, group_text_table, text_table
from partialpool.results.wording import decimals

_MOST_ROWS = 20  # in a table that has no script to turn its pages
_STYLES = "page", "table", "pictures", "print"
_SCRIPTS = "base", "scales", "rows", "chart", "table", "card", "main"


@cache
def _template(name: str) -> Any:
    import jinja2

    return jinja2.Environment(
        loader=jinja2.PackageLoader("partialpool.present"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_spelled_out,
    ).get_template(name)


def _spelled_out(value: object) -> object:
    """A label's control codes could reverse the sentence around it. Markup is a subclass of str."""
    return printable(value) if type(value) is str else value


def _inlined(folder: str, names: Sequence[str], suffix: str) -> str:
    place = files("partialpool.present") / "templates" / folder
    return "\n".join((place / f"{name}.{suffix}").read_text("utf-8") for name in names)


def _short_table(view: Overview) -> dict[str, Any]:
    shown, left_out = by_estimate(view.groups, _MOST_ROWS)
    groups = group_text_table(shown, view.level, decimals(view.groups["se"]))
    return {"groups": groups, "left_out": left_out}


def notebook_html(view: Overview) -> str:
    details = {heading: text_table(table) for heading, table in view.details.items()}
    return _template("notebook.html").render(
        _short_table(view), view=view, spec=view.fitted.design.spec, details=details
    )


def write_report(
    view: Overview, call: str, path: str | os.PathLike[str], inputs: Sequence[str] = ()
) -> None:
    from partialpool.present.report.data import report_data

    with replacing(path, inputs) as draft:
        page = _template("report.html").render(
            report_data(view) | _short_table(view),
            styles=_inlined("styles", _STYLES, "css"),
            scripts=_inlined("scripts", _SCRIPTS, "js"),
            call=call,
            version=__version__,
        )
        draft.write_text(page, "utf-8")
