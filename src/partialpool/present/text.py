"""Plain text for a terminal."""

import textwrap
import unicodedata
from collections.abc import Callable

from partialpool.base.terminal import printable
from partialpool.checks.finding import Remedy
from partialpool.present.overview import Overview
from partialpool.present.related_text import latest
from partialpool.present.text_tables import TextTable, by_estimate, group_text_table, text_table
from partialpool.results.wording import decimals

_WIDTH = 100


def paragraph(text: str, first: str = "", rest: str = "") -> str:
    return textwrap.fill(
        printable(text),
        _WIDTH,
        initial_indent=first,
        subsequent_indent=rest,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(
        0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF")
        for c in text
    )


def aligned(table: TextTable) -> list[str]:
    rows = [[printable(entry) for entry in row] for row in (table.headings, *table.rows)]
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]

    def padded(entry: str, width: int, is_text: bool) -> str:
        space = " " * (width - _width(entry))
        return entry + space if is_text else space + entry

    return ["  ".join(map(padded, row, widths, table.is_text)).rstrip() for row in rows]


def results_text(view: Overview, most: int = 20) -> str:
    is_followed = view.fitted.design.spec.over
    table = view.groups.take(latest(view.fitted)) if is_followed else view.groups
    shown, left_out = by_estimate(table, most)
    lines = aligned(group_text_table(shown, view.level, decimals(view.groups["se"])))
    if left_out:
        lines.insert(1 + len(shown) // 2, f"... {left_out:,} more ...")
    if is_followed:
        lines.append("This is the latest period. groups(), or the command's --out, gives them all.")
    blocks = [
        f"{paragraph(view.title)}\n{paragraph(' '.join(view.headline + view.standouts))}",
        "\n".join(lines),
        paragraph(" ".join([*view.sentences, *view.statistics])),
    ]
    blocks += [
        "\n".join([heading, *aligned(text_table(table))]) for heading, table in view.details.items()
    ]
    return "\n\n".join(blocks)


def remarks_text(view: Overview, remedy: Callable[[Remedy], str]) -> str:
    """The findings, with each remedy given once, and the notes."""
    lines = []
    for finding, following in zip(view.findings, [*view.findings[1:], None], strict=False):
        lines.append(paragraph(finding.message, f"Check ({finding.check}): ", "  "))
        if following is None or following.remedy != finding.remedy:
            said = remedy(finding.remedy)
            if finding.remedy.option:  # on one line, to be copied
                lines.append(f"  Remedy: {printable(said)}")
            else:
                lines.append(paragraph(said, "  Remedy: ", "    "))
    return "\n".join(lines + [paragraph(note, "Note: ", "  ") for note in view.notes])


def printout(view: Overview) -> str:
    spec = view.fitted.design.spec
    return (
        f"{results_text(view)}\n\n{remarks_text(view, lambda remedy: remedy.text(spec))}".rstrip()
    )
