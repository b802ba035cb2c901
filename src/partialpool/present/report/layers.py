"""A picture as layers of numbers, which the page only has to place.

A layer has a `mark` (dots, rings, spans, segments, dashes, line, band or limits), a `tone`, an `x`
and a `y`, and perhaps an `x2` and a `y2`. Each of these is a list, or the name of a column with one
number for each row. A layer of named columns is drawn for the chart's `groups`, and for the one
that the reader has chosen. With the tone "chosen" it is drawn for that one alone. The last layer of
named columns carries the labels. Groups are counted by their place in the page's list.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from partialpool.base.arrays import Array
from partialpool.present.report.plain import plain

Chart = dict[str, Any]


@dataclass
class Charts:
    """One view's charts, and the columns that only they need."""

    charts: list[Chart] = field(default_factory=list)
    columns: dict[str, Array] = field(default_factory=dict)

    def add(
        self, section: str, title: str, caption: str, layers: list[Chart], **settings: Any
    ) -> None:
        """`settings` are the axes' labels `x` and `y`, the `groups` to draw, and any of these.

        `named`: groups to label. `log`: for the x axis. `ticks`: its values and their texts.
        `bare`: the y axis's numbers mean nothing. `paths`: to mark a group in all its periods.
        """
        settings["groups"] = np.asarray(settings["groups"], int).tolist()
        described = {"section": section, "title": title, "caption": caption, "layers": layers}
        self.charts.append(described | settings)


def layer(mark: str, tone: str, label: str, **places: Array | str) -> Chart:
    numbers = {axis: at if isinstance(at, str) else plain(at) for axis, at in places.items()}
    return {"mark": mark, "tone": tone, "label": label, **numbers}


def selection(drawn: int, count: int, what: str = "groups") -> str:
    """What a caption adds, if the picture leaves some out."""
    if drawn >= count:
        return ""
    return f" To stay legible it draws {drawn:,} of the {count:,} {what}, and any that you choose."
