"""What all the plots share.

The colours are Okabe and Ito's, which colour-blind readers can tell apart.
"""

import re
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.terminal import printable

POOLED, OWN, POPULATION, FAINT = "#0072B2", "#D55E00", "#333333", "#999999"
GROUP_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
MOST_POINTS = 5000
NAMED_UP_TO = 40  # groups whose names fit on an axis
_NOT_XML = re.compile(r"[\ud800-\udfff\ufffe\uffff]")


def axes(ax: Any, rows: int = 0) -> Any:
    """The user's axes, or new ones that are tall enough for `rows` named lines."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=figure_size(rows), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def figure_size(rows: int) -> tuple[float, float]:
    return 7, max(4.4, 1.8 + 0.17 * rows * (rows <= NAMED_UP_TO))


def literal(text: str, width: int = 0) -> str:
    """Matplotlib reads what lies between dollar signs as mathematics, and XML bars some codes."""
    text = _NOT_XML.sub("\ufffd", printable(text))
    return (textwrap.fill(text, width) if width else text).replace("$", r"\$")


def label(ax: Any, title: str, x: str, y: str, legend: bool = True) -> Any:
    ax.set_title(literal(title, 75), loc="left", fontsize="medium", pad=24 if legend else 8)
    ax.set_xlabel(literal(x, 80))
    ax.set_ylabel(literal(y, 50))
    if legend:
        ax.legend(
            loc="lower left",
            bbox_to_anchor=(0, 1),
            ncols=4,
            frameon=False,
            fontsize="small",
            borderaxespad=0,
            columnspacing=1.2,
        )
    return ax


def name_rows(ax: Any, names: Sequence[str] | None, count: int) -> None:
    ax.set_ylim(count - 0.5 + count / 80, -0.5 - count / 80)
    ticks = [literal(shortened(name)) for name in names or ()]
    ax.set_yticks(range(len(ticks)), ticks, fontsize="small")


def shortened(name: str) -> str:
    return name if len(name) <= 30 else name[:29] + "…"


def dot_size(count: int) -> float:
    return 30 if count <= NAMED_UP_TO else 9


def dots(count: int) -> dict[str, float]:
    return {"s": dot_size(count), "alpha": 1.0 if count < 200 else 0.4}


def log_axis(ax: Any) -> None:
    """With plain numbers on it."""
    from matplotlib import ticker

    ax.set_xscale("log")
    ax.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:,.10g}"))
    ax.xaxis.set_minor_formatter(lambda x, _: _between_decades(x, *ax.get_xlim()))


def _between_decades(x: float, low: float, high: float) -> str:
    """The shorter the axis, the more of the ticks between powers of ten are named."""
    digits = "23456789" if high < 8 * low else "25" if high < 500 * low else ""
    return f"{x:,.10g}" if f"{x:e}"[0] in digits else ""


def evenly(order: Array, most: int) -> Array:
    """At most `most` of the items, with the first and the last."""
    return (
        order
        if len(order) <= most
        else order[np.linspace(0, len(order) - 1, most).round().astype(int)]
    )
