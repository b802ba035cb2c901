"""HTML: the notebook's display, and the report as one page that makes no request."""

import base64
import os
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from partialpool.base.version import __version__
from partialpool.base.writing import replacing
from partialpool.checks.leverage import slope_terms
from partialpool.posterior.given import knows_variances
from partialpool.present import group_plots, model_plots, style
from partialpool.present.group_plots import View
from partialpool.present.overview import Overview
from partialpool.present.plots import Plots
from partialpool.present.text_tables import by_estimate, group_text_table, text_table
from partialpool.results.wording import decimals

MOST_LISTED = 10_000  # groups in the report's table
_MOST_TEXT = 1_200_000  # characters in it
_RANKED_UP_TO = 5000


@cache
def _template(name: str) -> Any:
    import jinja2

    loader = jinja2.PackageLoader("partialpool.present")
    return jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True
    ).get_template(name)


def _context(view: Overview, most: int) -> dict[str, Any]:
    shown, left_out = by_estimate(view.groups, most)
    groups = group_text_table(shown, view.level, decimals(view.groups["se"]))
    if (
        most > 100
        and (size := sum(len(str(row).encode("unicode_escape")) for row in groups.rows))
        > _MOST_TEXT
    ):
        return _context(view, int(0.9 * len(shown) * _MOST_TEXT / size))
    return {
        "view": view,
        "spec": view.fitted.design.spec,
        "groups": groups,
        "left_out": left_out,
        "details": {heading: text_table(table) for heading, table in view.details.items()},
    }


def notebook_html(view: Overview) -> str:
    return str(_template("notebook.html").render(_context(view, 20)))


def write_report(
    view: Overview,
    plots: Plots,
    call: str,
    path: str | os.PathLike[str],
    inputs: Sequence[str] = (),
) -> None:
    with replacing(path, inputs) as draft:
        pictures = [
            (_picture(view, plots, name), caption) for name, caption in _captions(view).items()
        ]
        page = _template("report.html").render(
            _context(view, MOST_LISTED), pictures=pictures, call=call, version=__version__
        )
        draft.write_text(page, "utf-8")


def _captions(view: Overview) -> dict[str, str]:
    fitted, factor = view.fitted, view.quantity.factor
    is_shown = {
        "lines": fitted.has_rows and bool(slope_terms(fitted, factor)),
        "ranks": len(view.groups) <= _RANKED_UP_TO
        and not fitted.point.products.layout.is_iterative,
        "tau": not fitted.design.factors[factor].pattern.is_known,
        "residuals": fitted.has_rows and not fitted.design.spec.se,
    }
    captions = {
        "shrinkage": "Each arrow runs from a group's own value to its pooled one. "
        "The less a group's data know, the more it borrows.",
        "groups": "The pooled values. Where two intervals overlap much, "
        "the data do not show which group is higher.",
        "lines": "Each group's own line, its pooled line, and the population's.",
        "ranks": "The ranks that each group could plausibly hold.",
        "funnel": "Own values scatter more where they are less precise. "
        "A group outside the outer limits is unusual.",
        "tau": "How much groups differ is itself uncertain. The intervals above "
        + ("leave that out." if knows_variances(view.given) else "allow for that."),
        "residuals": "The residuals should form an even band. "
        "Points far outside it are worth checking.",
    }
    return {name: caption for name, caption in captions.items() if is_shown.get(name, True)}


def _picture(view: Overview, plots: Plots, name: str) -> str:
    """An SVG as a data URL, in which no label can become part of the page."""
    from partialpool.present.svg import new_figure, svg_text

    factor = view.fitted.design.factors[view.quantity.factor]
    has_rows = name in ("shrinkage", "groups", "ranks")
    figure = new_figure(style.figure_size(factor.size if has_rows else 0))
    ax = figure.subplots()
    if name == "residuals":
        plots.residuals(ax=ax)
    elif name == "lines":
        plots.lines(factor.name, ax=ax)
    else:
        table = {column: view.groups[column] for column in view.groups.columns}
        picture = model_plots.tau if name == "tau" else getattr(group_plots, name)
        picture(View(view.fitted, view.quantity, table, view.level, view.given), ax)
    for marks in ax.collections:
        marks.set_rasterized(np.shape(marks.get_offsets())[0] > 500)
    return "data:image/svg+xml;base64," + base64.b64encode(svg_text(figure).encode()).decode()
