"""How a text column spells its numbers or dates, and the SQL that reads it.

Every cell is first read as text, and each column's type is decided from all of its cells. Columns
are called c0, c1, ... in SQL, so no name from a file or a user reaches a query.
"""

from dataclasses import dataclass
from typing import Any

from partialpool.base.errors import PartialPoolError
from partialpool.data.request import Role, not_a_number

_MISSING = r"(?i)|na|#?n/a|nan|null|<na>|\\n|[.–—-]"
_SPACES = "' ' || chr(9) || chr(160) || chr(8239)"
_NUMBER = (
    r"[+-]?([1-9]\d{{0,2}}(({group}\d{{2}})*{group}\d{{3}})+|\d*)({mark}\d*)?([eE][+-]?\d+)?%?"
)
_STYLES = {
    ".": _NUMBER.format(group="[, '’]", mark=r"\."),
    ",": _NUMBER.format(group="[. '’]", mark=","),
}
_TIMES = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]
_WORDED = [
    "%d %b %Y",
    "%d %B %Y",
    "%b %d, %Y",
    "%B %d, %Y",
    "%d-%b-%y",
    "%d-%b-%Y",
    "%b %Y",
    "%Y-%m",
]
_DATE_ORDERS = {
    order: [f"{a}{mark}{b}{mark}{year}" for mark in "/.-" for year in ("%y", "%Y")]
    for order, (a, b) in {"dmy": ("%d", "%m"), "mdy": ("%m", "%d")}.items()
}


@dataclass(frozen=True)
class Typed:
    sql: str
    note: str | None = None


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def trimmed(column: str) -> str:
    return f"trim({column}, {_SPACES})"


class Speller:
    """Types the text columns of one DuckDB relation."""

    def __init__(
        self, relation: Any, decimal: str | None, dates: str | None, *, usually_point: bool
    ) -> None:
        self._relation, self._decimal, self._dates = relation, decimal, dates
        self._usually_point = usually_point and decimal != ","

    def _ask(self, *aggregates: str) -> tuple[Any, ...]:
        return tuple(self._relation.aggregate(", ".join(aggregates)).fetchall()[0])

    def typed(self, column: str, name: str, role: Role) -> Typed:
        if role is Role.ID:
            text = f"nullif({trimmed(column)}, '')"
            (count,) = self._ask(f"count_if({text} = 'NA')")
            note = (
                f"'NA' in {name} is read as a group's name. Leave the cell empty if it is missing."
            )
            return Typed(text, note if count else None)
        text = _present(column)
        plain = f"try_cast({column} as double)"
        odd = f"({plain} is null or contains({column}, '_')) and {text} is not null"
        unread, whole = self._ask(f"count_if({odd})", f"bool_and({plain} = trunc({plain}))")
        if not unread and self._usually_point:
            is_code = whole and role is Role.CATEGORY
            return Typed(f"try_cast({column} as bigint)" if is_code else plain)
        return self._unusual(column, name, role)

    def _unusual(self, column: str, name: str, role: Role) -> Typed:
        text, bare = _present(column), _bare(column)
        present, flags, percents, marked, *readable = self._ask(
            f"count({text})",
            f"count_if(lower({text}) in ('true', 'false'))",
            f"count_if(ends_with({bare}, '%'))",
            f"min({text}) filter (regexp_matches({bare}, '[.,]'))",
            *(f"count({_number(column, mark)})" for mark in _STYLES),
        )
        if present and flags == present:
            return Typed(f"cast({text} as boolean)")
        counts = dict(zip(_STYLES, readable, strict=True))
        mark = self._decimal or max(counts, key=lambda style: counts[style])
        if counts[mark] == present and percents in (0, present, None):
            if marked and not self._decimal and counts["."] == counts[","]:
                mark = self._settle(name, marked)
            if percents:
                note = f"{name} holds percentages: 12% is read as 0.12."
                return Typed(f"{_number(column, mark)} / 100", note)
            is_code = role is Role.CATEGORY and not marked
            return Typed(f"cast({_number(column, mark)} as {'bigint' if is_code else 'double'})")
        if role is Role.CATEGORY:
            return Typed(text)
        if date := self._date(text, name, present):
            return date
        if role is Role.EITHER and 2 * counts[mark] <= present:
            return Typed(text)
        faulty = f"{_number(column, mark)} is null"
        if counts[mark] == present:
            faulty = f"ends_with({bare}, '%') = {2 * percents <= present}"
        raise self._refusal(text, faulty, name, role)

    def _refusal(self, text: str, faulty: str, name: str, role: Role) -> PartialPoolError:
        cells = f"{text} as value, {faulty} as faulty, row_number() over () - 1 as position"
        found = self._relation.project(cells).filter("faulty and value is not null")
        value, _, row = found.limit(1).fetchall()[0]
        return not_a_number(name, value, row, role)

    def _settle(self, name: str, example: str) -> str:
        """The decimal mark of a column such as 1,234, from the rest of the file."""
        head = self._relation.limit(10_000)
        only = [
            f"bool_or({_number(c, mark)} is not null and {_number(c, other)} is null)"
            for mark, other in (".,", ",.")
            for c in head.columns
        ]
        seen = head.aggregate(", ".join(only)).fetchall()[0]
        point, comma = any(seen[: len(seen) // 2]), any(seen[len(seen) // 2 :])
        if point != comma:
            return "." if point else ","
        if self._usually_point and "," not in example:
            return "."
        raise PartialPoolError(
            f"Column {name!r} has {example!r}, in which the mark could be a decimal or a thousands "
            "separator. Name the decimal mark: --decimal , or --decimal . "
            "(in Python, pp.read(path, decimal=...))."
        )

    def _date(self, text: str, name: str, present: int) -> Typed | None:
        def read(formats: list[str]) -> str:
            spelled = ", ".join(literal(day + time) for time in _TIMES for day in formats)
            return f"try_strptime({text}, [{spelled}])"

        iso = (
            f"case when regexp_matches({text}, '^\\d{{4}}') then try_cast({text} as timestamp) end"
        )
        orders = [self._dates] if self._dates else list(_DATE_ORDERS)
        ways = [f"coalesce({iso}, {read(_DATE_ORDERS[order] + _WORDED)})" for order in orders]
        head = self._relation.filter(f"{text} is not null").limit(20)
        if not any(head.aggregate(", ".join(f"count({way})" for way in ways)).fetchall()[0]):
            return None
        *counts, example = self._ask(
            *(f"count({way})" for way in ways), f"min({text}) filter ({ways[0]} != {ways[-1]})"
        )
        if min(counts) == present and example:
            raise PartialPoolError(
                f"Column {name!r} has {example!r}, which could be day/month or month/day. "
                "Say which: --dates dmy or --dates mdy (in Python, pp.read(path, dates=...))."
            )
        best = ways[counts.index(max(counts))]
        if present / 2 < max(counts) < present:
            raise self._refusal(text, f"{best} is null", name, Role.NUMBER)
        return Typed(best) if max(counts) == present else None


def _present(column: str) -> str:
    # Not a list: DuckDB turns that into a join, which does not keep the rows in order.
    is_missing = f"regexp_full_match({trimmed(column)}, {literal(_MISSING)})"
    return f"(case when not {is_missing} then {trimmed(column)} end)"


def _bare(column: str) -> str:
    """The cell without currency signs, and with plain spaces and minus signs."""
    text = f"translate({_present(column)}, chr(160) || chr(8239) || '−$€£¥', '  -')"
    return rf"regexp_replace(replace(trim({text}), ' %', '%'), '^\((.*)\)$', '-\1')"


def _number(column: str, mark: str) -> str:
    bare, other = _bare(column), "," if mark == "." else "."
    digits = f"translate({bare}, {literal(f'{mark}{other} ’%' + chr(39))}, '.')"
    matches = f"regexp_full_match({bare}, {literal(_STYLES[mark] + '|[+-]?(?i:inf(inity)?)')})"
    return f"(case when {matches} then try_cast({digits} as double) end)"
