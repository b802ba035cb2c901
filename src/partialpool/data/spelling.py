"""How a text column spells its numbers or dates, and the SQL that reads it.

Every field is first read as text, and each column's type is decided from all of its fields. Columns
are called c0, c1, ... in SQL, so no name from a file or a user reaches a query.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from string import ascii_letters
from typing import Any

from partialpool.base.errors import PartialPoolError, listing
from partialpool.base.frozen import frozen
from partialpool.data.request import Role, not_a_number

SAMPLE_ROWS = 10_000  # that may show a file's decimal mark
_EXACT_DIGITS = 15
_WHOLE_WITH_POINT = r"^(-?\d+)\.0+$"
MISSING = r"(?i)|na|#?n/a|nan|null|<na>|\\n|[.–—-]"
_WIDE = 30  # columns
_TOTAL = r"(?i)(grand |sub)?totals?:?"
# Three letters in a row as words have them, which random codes seldom do in two spellings.
_WORD = r"(^|\PL)(\pL\p{Ll}{2,}|\p{Lu}{3,})($|\PL)"
_WIDE_LETTERS = "".join(chr(ord(letter) + 0xFEE0) for letter in ascii_letters)
_SPACES = "' ' || chr(0) || chr(9) || chr(160) || chr(8239)"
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


@frozen
class Typed:
    sql: str
    note: str | None = None


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def trimmed(column: str) -> str:
    return f"trim({column}, {_SPACES})"


@dataclass(frozen=True)
class Conventions:
    """What a user says of a file, to settle what is ambiguous in it."""

    decimal: str | None = None
    dates: str | None = None
    labels: str | None = None


def are_plain_labels(fields: Any) -> bool:
    """Whether an Arrow column is sure to stay as written, so that no `Speller` need look at it."""
    import pyarrow.compute as pc

    if pc.all(pc.ascii_is_decimal(fields)).as_py():
        return True
    labels = pc.ascii_lower(fields.unique())
    is_tidy = pc.match_substring_regex(labels, r"^[\w-]+( [\w-]+)*$")
    is_special = pc.match_substring_regex(labels, f"^(?:(?:{MISSING})|(?:{_TOTAL}))$")
    return bool(pc.all(pc.and_not(is_tidy, is_special)).as_py()) and len(labels.unique()) == len(
        labels
    )


def _odd(column: str) -> str:
    is_odd = f"try_cast({column} as double) is null or contains({column}, '_')"
    return f"case when {is_odd} then {_present(column)} end"


def _ask(relation: Any, *aggregates: str) -> tuple[Any, ...]:
    return tuple(relation.aggregate(", ".join(aggregates)).fetchall()[0])


def _rows_where(condition: str) -> str:
    return f"coalesce(sum(n) filter ({condition}), 0)"


class Speller:
    """Types the text columns of one DuckDB relation."""

    def __init__(
        self,
        connection: Any,
        relation: Any,
        given: Conventions,
        *,
        sample: Callable[[], list[Any]],
        usually_point: bool,
    ) -> None:
        """`sample` gives Arrow arrays of the first fields in all of the file's columns."""
        self._sample = sample
        self._connection = connection
        self._relation = relation
        types = zip(relation.columns, relation.types, strict=True)
        self._texts = [column for column, kind in types if kind == "varchar"]
        self._given = given
        self._tallies: dict[str, Any] = {}
        self._usually_point = usually_point and given.decimal != ","

    def _tally(self, column: str) -> Any:
        """The column's distinct fields, each with its count n."""
        if column not in self._tallies:
            counts = self._relation.aggregate(f"{column}, count(*) as n", column)
            self._tallies[column] = self._connection.from_arrow(counts.to_arrow_table())
        return self._tallies[column]

    def typed(self, column: str, name: str, role: Role) -> Typed:
        if role is Role.ID:
            return self._labels(column, f"nullif({trimmed(column)}, '')", name)
        if role is Role.TEXT:
            return self._labels(column, _present(column), name)
        if self._usually_point and role is not Role.CATEGORY and self._is_plain(column):
            return Typed(f"try_cast({column} as double)")
        return self._unusual(column, name, role)

    def _is_plain(self, column: str) -> bool:
        """Whether every field is missing, or a number as a program would write it."""
        if len(self._texts) > _WIDE:
            return column not in self._odd_columns
        rows = self._relation.limit(100), self._relation
        return not any(_ask(some, f"count({_odd(column)})")[0] for some in rows)

    @cached_property
    def _odd_columns(self) -> set[str]:
        """In one query, since planning any query on a wide table takes long."""
        fields = f"(unpivot wide on {', '.join(self._texts)} into name source value field)"
        query = f"select distinct source from {fields} where {_odd('field')} is not null"
        return {name for (name,) in self._relation.query("wide", query).fetchall()}

    def _labels(self, column: str, text: str, name: str) -> Typed:
        """Labels stay as written. Words that differ only as typing errors do are not guessed at."""
        tally, text = self._tally(column), f"nfc_normalize(replace({text}, chr(160), ' '))"
        as_written = f"nullif({column}, '')"
        if _ask(tally, f"bool_and({text} is not distinct from {as_written})")[0]:
            text = as_written  # so that no row is cleaned for nothing
        narrow = f"translate(label, {literal(_WIDE_LETTERS)}, {literal(ascii_letters)})"
        plain = f"lower(case when regexp_matches(label, '[Ａ-ｚ]') then {narrow} else label end)"
        alike = rf"regexp_replace(rtrim({plain}, '. '), '\s+', ' ', 'g')"
        labels = tally.aggregate(f"{text} as label, sum(n) as n", text)
        has_na, has_point, total = _ask(
            labels,
            "bool_or(label = 'NA')",
            "bool_or(contains(label, '.0'))",
            f"min(label) filter (n = 1 and regexp_full_match(label, {literal(_TOTAL)}))",
        )
        note = (
            f"'NA' in {name} is read as a group's name. Leave the cell empty if it is missing."
            if has_na
            else None
        )
        if self._given.labels == "exact":
            return Typed(text, note)
        whole = rf"regexp_replace({{}}, {literal(_WHOLE_WITH_POINT)}, '\1')"
        if has_point and _ask(labels, f"count(distinct {whole.format('label')}) < count(label)")[0]:
            text, note = whole.format(text), f"Labels such as 1 and 1.0 in {name} are read as one."
            labels = tally.aggregate(f"{text} as label, sum(n) as n", text)
        option = "(in Python, pp.read(path, labels=...))"
        if total:
            raise PartialPoolError(
                f"Column {name!r} has one row called {total!r}, which looks like a total of the "
                f"others. Delete it, or keep it with --labels exact {option}."
            )
        words = labels.filter(f"regexp_matches(label, {literal(_WORD)})")
        if not (
            twins := words.aggregate("list(label order by n desc, label) as same", alike)
            .filter("len(same) > 1")
            .order("same")
            .fetchall()
        ):
            return Typed(text, note)
        if self._given.labels is None:
            raise PartialPoolError(
                f"Column {name!r} has {listing(twins[0][0])}, which differ only in case, spaces "
                "or a full stop. Say whether they are one: --labels merge or --labels exact "
                f"{option}."
            )
        cases = " ".join(
            f"when {literal(rare)} then {literal(same[0])}"
            for (same,) in twins
            for rare in same[1:]
        )
        return Typed(
            f"(case {text} {cases} else {text} end)",
            f"Merged the spellings of {listing(same[0] for (same,) in twins)} in {name}.",
        )

    def _unusual(self, column: str, name: str, role: Role) -> Typed:
        text, bare, tally = _present(column), _bare(column), self._tally(column)
        present, flags, percents, marked, *readable = _ask(
            tally,
            _rows_where(f"{text} is not null"),
            _rows_where(f"lower({text}) in ('true', 'false')"),
            _rows_where(f"ends_with({bare}, '%')"),
            f"min({text}) filter (regexp_matches({bare}, '[.,]'))",
            *(_rows_where(f"{_number(column, mark)} is not null") for mark in _STYLES),
        )
        if present and flags == present:
            return Typed(f"cast({text} as boolean)")
        counts = dict(zip(_STYLES, readable, strict=True))
        mark = self._given.decimal or max(counts, key=lambda style: counts[style])
        is_numeric = counts[mark] == present and percents in (0, present)
        if is_numeric and role is Role.CATEGORY:  # 1.1 and 1.10, or long codes, would run together
            is_numeric = not present or all(
                _ask(
                    tally,
                    f"count(distinct {text}) = count(distinct {_number(column, mark)})",
                    f"bool_and(length({text}) <= {_EXACT_DIGITS} or {text} similar to '.*[.,].*')",
                )
            )
        if is_numeric:
            if marked and not self._given.decimal and counts["."] == counts[","]:
                mark = self._settle(name, marked)
            if percents:
                return Typed(
                    f"{_number(column, mark)} / 100",
                    f"{name} holds percentages: 12% is read as 0.12.",
                )
            is_code = role is Role.CATEGORY and not marked
            return Typed(f"cast({_number(column, mark)} as {'bigint' if is_code else 'double'})")
        if role is not Role.CATEGORY and (date := self._date(tally, text, name, present)):
            return date
        if role is Role.CATEGORY or (role is Role.EITHER and 2 * counts[mark] <= present):
            return self._labels(column, text, name)
        faulty = f"{_number(column, mark)} is null"
        if counts[mark] == present:
            faulty = f"ends_with({bare}, '%') = {2 * percents <= present}"
        raise self._refusal(text, faulty, name, role)

    def _refusal(self, text: str, faulty: str, name: str, role: Role) -> PartialPoolError:
        fields = f"{text} as value, {faulty} as faulty, row_number() over () - 1 as position"
        found = self._relation.project(fields).filter("faulty and value is not null")
        value, _, row = found.limit(1).fetchall()[0]
        return not_a_number(name, value, row, role)

    @cached_property
    def _marks_seen(self) -> tuple[Any, ...]:
        """Whether any field needs a decimal point, and whether any needs a decimal comma."""
        import pyarrow as pa

        fields = pa.table({"c": pa.chunked_array(self._sample(), pa.string()).unique()})
        marked = self._connection.from_arrow(fields).filter(r"regexp_matches(c, '[.,]\d')")
        return _ask(
            marked,
            *(
                f"count(*) filter ({_number('c', mark)} is not null "
                f"and {_number('c', other)} is null) > 0"
                for mark, other in (".,", ",.")
            ),
        )

    def _settle(self, name: str, example: str) -> str:
        """The decimal mark of a column such as 1,234, from the rest of the file."""
        point, comma = self._marks_seen
        if point != comma:
            return "." if point else ","
        if self._usually_point and "," not in example:
            return "."
        raise PartialPoolError(
            f"Column {name!r} has {example!r}, in which the mark could be a decimal or a thousands "
            "separator. Name the decimal mark: --decimal , or --decimal . "
            "(in Python, pp.read(path, decimal=...))."
        )

    def _date(self, tally: Any, text: str, name: str, present: int) -> Typed | None:
        def read(formats: list[str]) -> str:
            spelled = ", ".join(literal(day + time) for time in _TIMES for day in formats)
            return f"try_strptime({text}, [{spelled}])"

        # The connection's zone is UTC, so a time with an offset is converted, and others stay.
        instant = f"try_cast({text} as timestamptz)::timestamp"
        iso = rf"case when regexp_matches({text}, '^\d{{4}}') then {instant} end"
        orders = [self._given.dates] if self._given.dates else list(_DATE_ORDERS)
        ways = [f"coalesce({iso}, {read(_DATE_ORDERS[order] + _WORDED)})" for order in orders]
        head = tally.filter(rf"regexp_matches({text}, '\d\d')").limit(20)
        if not any(_ask(head, *(f"count({way})" for way in ways))):
            return None
        differing = f"min({text}) filter ({ways[0]} != {ways[-1]})"
        *counts, example = _ask(
            tally, *(_rows_where(f"{way} is not null") for way in ways), differing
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
    is_missing = f"regexp_full_match({trimmed(column)}, {literal(MISSING)})"
    return f"(case when not {is_missing} then {trimmed(column)} end)"


def _bare(column: str) -> str:
    """The field without currency signs, and with plain spaces and minus signs."""
    text = f"translate({_present(column)}, chr(160) || chr(8239) || '−$€£¥', '  -')"
    return rf"regexp_replace(replace(trim({text}), ' %', '%'), '^\((.*)\)$', '-\1')"


def _number(column: str, mark: str) -> str:
    bare, other = _bare(column), "," if mark == "." else "."
    digits = f"translate({bare}, {literal(f'{mark}{other} ’%' + chr(39))}, '.')"
    matches = f"regexp_full_match({bare}, {literal(_STYLES[mark] + '|[+-]?(?i:inf(inity)?)')})"
    return f"(case when {matches} then try_cast({digits} as double) end)"
