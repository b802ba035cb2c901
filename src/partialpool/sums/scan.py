"""The one definition of a model's sums, as a narwhals query that any engine can run.

A *cell* is a combination of groups and categories. Within a cell every design column is one of a
few *monomials*, which are products of numeric parts, or is zero. So each cell's count, and the
weighted means and scatter of the monomials and the response, are all that a Gaussian model needs.
Values are shifted by a rough centre before they are multiplied.
"""

import ast
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from itertools import combinations_with_replacement
from operator import add, mul, or_
from typing import Any

import narwhals as nw
import numpy as np

from partialpool.base import memory
from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError
from partialpool.data.columns import column_of
from partialpool.data.labels import Labels
from partialpool.data.request import Request, Role, date_note
from partialpool.data.selection import Selection
from partialpool.design.cleaning import missing_note, weightless_note
from partialpool.design.spec import LOG_SIZE, Spec
from partialpool.formula.evaluate import Memory
from partialpool.formula.expression import Interpreter, Part
from partialpool.sums.summary import Summary

_HEAD = 2000  # rows that set the centres
_FUNCTIONS: dict[str, Callable[[nw.Expr], nw.Expr]] = {
    "log": lambda x: x.log(), "log2": lambda x: x.log(2), "log10": lambda x: x.log(10),
    "log1p": lambda x: (x + 1).log(), "exp": lambda x: x.exp(), "sqrt": lambda x: x.sqrt(),
    "abs": lambda x: x.abs(), "sin": lambda x: x.sin(), "cos": lambda x: x.cos(),
}  # fmt: skip


@dataclass(frozen=True)
class _Term:
    """An expression for an engine, with the name by which a user knows it."""

    name: str
    value: nw.Expr


def obstacle(spec: Spec, may_learn: bool) -> str | None:
    """Why the model cannot be fitted from sums, if it cannot."""
    if not spec.is_gaussian or spec.robust or spec.ar1 or spec.variance_by or spec.n or spec.se:
        return "only Gaussian models with plain residuals are fitted from sums"
    formula = spec.formula
    allowed = {"I", "C", "factor", *_FUNCTIONS, *(("center", "scale") if may_learn else ())}
    for part in (*formula.response, *formula.predictors, *formula.offsets):
        if found := part.functions() - allowed:
            return (
                f"{min(found)}() in {part.name} depends on all the rows; write it with fixed "
                "numbers, as in I((x - 10) / 2)"
            )
    return None


class Scan:
    def __init__(self, spec: Spec, selection: Selection) -> None:
        self._spec = spec
        self._selection = selection
        self._collect = selection.collect
        self._frame: Any = nw.from_native(selection.native)
        self._notes = list(selection.notes)
        self._memory = Memory()
        self._columns = {}
        self._numeric: set[Request] = set()
        schema = self._frame.collect_schema()
        for i, request in enumerate(spec.requests()):
            self._columns[request] = self._typed(nw.col(f"v{i}"), schema[f"v{i}"], request)

    def _typed(self, column: nw.Expr, dtype: Any, request: Request) -> nw.Expr:
        name, role = request
        is_number = dtype.is_numeric() or dtype == nw.Boolean
        if role in (Role.ID, Role.CATEGORY) or (
            role is Role.EITHER and not (dtype.is_numeric() or dtype.is_temporal())
        ):
            return column.fill_nan(None) if dtype.is_float() else column
        self._numeric.add(request)
        if dtype in (nw.Date, nw.Datetime):
            self._notes.append(date_note(name))
            return self._days(column, has_clock=dtype != nw.Date)
        if not is_number:
            raise PartialPoolError(
                f"Column {name!r} must hold numbers, but its type is {dtype}. Convert it first."
            )
        return column.cast(nw.Float64)

    def _days(self, column: nw.Expr, has_clock: bool) -> nw.Expr:
        """Days since 1970, by the calendar and the clock that the column shows."""
        years = (column.dt.year() - 1969).cast(nw.Int64)
        leaps = years // 4 - (years + 68) // 100 + (years + 368) // 400
        days = ((years - 1) * 365 + leaps + column.dt.ordinal_day() - 1).cast(nw.Float64)
        if not has_clock:
            return days
        clock = [(column.dt.hour(), 24.0), (column.dt.minute(), 1440.0)]
        if self._frame.implementation.is_spark_like():
            # There, microsecond() is negative before 1970, and may refuse a time with no zone.
            clock.append((column.cast(nw.String).str.slice(len("1970-01-01 00:00:")), 86400.0))
        else:
            clock += [(column.dt.second(), 86400.0), (column.dt.microsecond(), 86400e6)]
        return reduce(add, (part.cast(nw.Float64) / per_day for part, per_day in clock), days)

    def _one_row(self, frame: Any, *aggregates: nw.Expr) -> tuple[Any, ...]:
        named = frame.select(aggregate.alias(f"a{i}") for i, aggregate in enumerate(aggregates))
        return tuple(nw.from_native(self._collect(named.to_native())).rows()[0])

    def _evaluate(self, part: Part, role: Role) -> nw.Expr:
        def call(name: str, value: nw.Expr, node: ast.Call) -> nw.Expr:
            if name in _FUNCTIONS:
                return _FUNCTIONS[name](value)
            if ast.unparse(node) not in self._memory:
                column = nw.col("x")
                mean, sd = self._one_row(self._frame.select(x=value), column.mean(), column.std())
                self._memory[ast.unparse(node)] = {
                    "mean": mean,
                    "sd": (sd or 1.0) if name == "scale" else 1.0,
                }
            state = self._memory[ast.unparse(node)]
            return (value - state["mean"]) / state["sd"]

        interpreter = Interpreter(
            self._columns, call, lambda x: x.cast(nw.Float64), lambda x: nw.lit(x, nw.Float64)
        )
        value: nw.Expr = interpreter.evaluate(part.tree, role if part.is_column else Role.NUMBER)
        return value

    def _is_category(self, part: Part) -> bool:
        return part.is_categorical or (
            part.is_column and (part.name, self._spec.role_of(part)) not in self._numeric
        )

    def summary(self) -> Summary:
        """One pass if the rows are clean.

        Otherwise one more to count what is wrong, and a third.
        """
        is_learned = obstacle(self._spec, may_learn=False) is not None
        found = None if is_learned else self._aggregate(is_checked=False)
        if found is None:
            self._drop_and_refuse()
            found = self._aggregate(is_checked=True)
        if found is None:
            raise PartialPoolError("The data's sums are not finite: rescale its largest columns.")
        return found

    def _values(self) -> tuple[list[tuple[str, ...]], list[_Term]]:
        """The monomials, and their values followed by the response's."""
        spec, formula = self._spec, self._spec.formula
        parts = {
            p.name: self._evaluate(p, spec.role_of(p))
            for p in formula.predictors
            if p != LOG_SIZE and not self._is_category(p)
        }
        terms = [*formula.fixed, *(term for bar in formula.bars for term in bar.terms)]
        products = [tuple(sorted(p.name for p in term if p.name in parts)) for term in terms]
        monomials = sorted({*((name,) for name in parts), *filter(None, products)})
        values = [
            _Term(":".join(names), reduce(mul, map(parts.__getitem__, names)))
            for names in monomials
        ]
        response = self._evaluate(formula.response[0], Role.NUMBER)
        for offset in formula.offsets:
            response = response - self._evaluate(offset, Role.NUMBER)
        return monomials, [*values, _Term(spec.response_name, response)]

    def _drop_and_refuse(self) -> None:
        spec = self._spec
        gaps = {
            name: (c.is_null() | c.is_nan() if (name, role) in self._numeric else c.is_null())
            for (name, role), c in self._columns.items()
        }
        is_missing = reduce(or_, gaps.values())
        weight = self._columns[spec.weights, Role.NUMBER] if spec.weights else None
        flags = [is_missing, *gaps.values()] + (
            [] if weight is None else [(weight == 0) & ~is_missing]
        )
        marked = self._frame.select(
            flag.cast(nw.Int64).alias(f"f{i}") for i, flag in enumerate(flags)
        )
        total, *counts = self._one_row(
            marked, nw.len(), *(nw.col(f"f{i}").sum() for i in range(len(flags)))
        )
        if not total:
            raise PartialPoolError("The data has no rows.")
        dropped, *counts = map(int, counts)
        if dropped:
            self._notes.append(
                missing_note(
                    dropped, total, {n: c for n, c in zip(gaps, counts, strict=False) if c}
                )
            )
        self._frame = self._frame.filter(~is_missing)
        rules = []
        if weight is not None:
            if counts[-1]:
                self._notes.append(weightless_note(counts[-1], total - dropped, str(spec.weights)))
            self._frame = self._frame.filter(weight != 0)
            rules.append(
                (
                    _Term(str(spec.weights), weight),
                    (weight < 0) | ~weight.is_finite(),
                    "a weight must be finite and cannot be negative",
                )
            )
        rules += [  # some engines give null for the log of a negative number
            (term, ~term.value.is_finite().fill_null(False), "it must be finite")
            for term in self._values()[1]
        ]
        bad = self._frame.filter(reduce(or_, (rule for _, rule, _ in rules))).head(1)
        shown = bad.select(
            x.alias(f"{kind}{i}")
            for i, (term, rule, _) in enumerate(rules)
            for kind, x in (("r", rule), ("x", term.value))
        )
        for row in nw.from_native(self._collect(shown.to_native())).rows():
            for (term, _, reason), is_broken, value in zip(rules, row[::2], row[1::2], strict=True):
                if is_broken:
                    number = np.nan if value is None else value
                    raise PartialPoolError(
                        f"{term.name!r} is {number:g} in some rows, but {reason}."
                    )

    def _aggregate(self, is_checked: bool) -> Summary | None:
        """None if any row turns out to be incomplete or invalid."""
        spec, (monomials, values) = self._spec, self._values()
        categories = [
            part for part in spec.formula.predictors if part != LOG_SIZE and self._is_category(part)
        ]
        labels = [self._columns[key, Role.ID] for key in spec.formula.keys]
        labels += [self._evaluate(part, Role.EITHER) for part in categories]
        keys, size = [f"k{i}" for i in range(len(labels))], len(values)
        columns = dict(zip(keys, labels, strict=True)) | {
            f"m{i}": term.value for i, term in enumerate(values)
        }
        columns |= {"w": self._columns[spec.weights, Role.NUMBER]} if spec.weights else {}
        frame = self._frame.select(**columns)
        head = self._collect(frame.head(_HEAD).to_native())
        sample = np.array([column_of(head[f"m{i}"]).numbers() for i in range(size)], float)
        if not sample.size or not np.isfinite(sample).all():
            return None
        centre = np.median(sample, axis=1)
        shifted = [
            nw.col(f"m{i}") - nw.lit(float(c), nw.Float64)
            if abs(c) > 3 * sample[i].std()
            else nw.col(f"m{i}")
            for i, c in enumerate(centre)
        ]
        centre = np.where(abs(centre) > 3 * sample.std(axis=1), centre, 0)
        weighted = [nw.col("w") * d for d in shifted] if spec.weights else shifted
        pairs = list(combinations_with_replacement(range(size), 2))
        sums = {f"s{i}": d for i, d in enumerate(weighted)} | {
            f"p{i}_{j}": weighted[i] * shifted[j] for i, j in pairs
        }
        sums |= {"w": nw.col("w"), "log_w": nw.col("w").log()} if spec.weights else {}
        counts = [nw.len().alias("count")] + ([] if is_checked else [nw.col("whole").count()])
        whole = reduce(add, weighted)  # null in any row that needs a closer look
        whole = nw.when(nw.col("w") > 0).then(whole) if spec.weights else whole
        frame = frame.select(*keys, **sums, whole=whole)
        limit = int(memory.available() / (100 * (size + 2) ** 2))
        grouped = frame.group_by(keys, drop_null_keys=False).agg(
            *counts, *(nw.col(name).sum() for name in sums)
        )
        table = self._collect(grouped.head(limit).to_native())
        if len(table) == limit:
            raise PartialPoolError(
                f"The groups and categories make over {limit:,} combinations, whose sums would "
                f"take more than the {memory.available() / 1e9:,.1f} GB of memory that is free."
            )

        def numbers(name: str) -> Array:
            return np.asarray(column_of(table[name]).numbers(), float)

        found: list[Labels] = [column_of(table[key]).labels() for key in keys]
        count = numbers("count")
        is_finite = all(np.isfinite(numbers(name)).all() for name in sums)
        if not is_finite or (
            not is_checked
            and ((numbers("whole") != count).any() or any(k.codes.min() < 0 for k in found))
        ):
            return None
        weight = numbers("w") if spec.weights else count
        mean = np.array([numbers(f"s{i}") for i in range(size)]) / weight
        scatter = np.empty((size, size, len(count)))
        for i, j in pairs:
            scatter[i, j] = scatter[j, i] = numbers(f"p{i}_{j}") - weight * mean[i] * mean[j]
        varies = np.array(
            [scatter[i, i] > 4e-16 * (count + 100) * numbers(f"p{i}_{i}") for i in range(size)]
        )
        names = [*spec.formula.keys, *(part.name for part in categories)]
        return Summary(
            spec,
            tuple(names),
            tuple(found),
            tuple(monomials),
            count,
            weight,
            centre,
            mean,
            scatter * varies * varies[:, None],
            log_weight=float(numbers("log_w").sum()) if spec.weights else 0.0,
            memory=self._memory,
            spelled=self._selection.spelled,
            notes=tuple(dict.fromkeys(self._notes)),
            library=self._selection.library,
        ).in_order()
