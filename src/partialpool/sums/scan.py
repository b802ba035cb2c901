"""The one definition of a model's sums, as a narwhals query that any engine can run.

A *cell* is a combination of groups and categories. Within a cell every design column is one of a
few *monomials*, which are products of numeric parts, or is zero. So each cell's count, and the
weighted means and scatter of the monomials and the response, are all that a Gaussian model needs.
Values are shifted by a rough centre before they are multiplied.
"""

import ast
from dataclasses import dataclass
from functools import reduce
from itertools import combinations_with_replacement
from operator import add, and_, mul, or_
from typing import Any, NoReturn, cast

import narwhals as nw
import numpy as np

from partialpool.base import memory
from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError
from partialpool.data.columns import column_of
from partialpool.data.conversion import from_labels
from partialpool.data.labels import Labels
from partialpool.data.request import Request, Role
from partialpool.data.selection import Selection
from partialpool.design.cleaning import missing_note, weightless_note
from partialpool.design.formula.category import Category
from partialpool.design.formula.evaluate import Memory
from partialpool.design.formula.expression import Interpreter, Part
from partialpool.design.formula.learned import applied, remembered
from partialpool.design.formula.vocabulary import LEARNED
from partialpool.design.observations import observe
from partialpool.design.spec import LOG_SIZE, Spec
from partialpool.sums.functions import FUNCTIONS, as_number, is_finite
from partialpool.sums.summary import OFFSET, Summary

_HEAD = 2000  # rows that set the centres
_FROM_MOMENTS = ("center", "scale", "mean", "sd", "min", "max")
_TOO_LARGE = "The data's sums are not finite: rescale its largest columns."


@dataclass(frozen=True)
class _Key:
    """A group column or a category."""

    name: str
    value: nw.Expr
    request: Request | None  # unless it is computed
    category: Category = Category()


def obstacle(spec: Spec, may_learn: bool) -> str | None:
    """Why the model cannot be fitted from sums, if it cannot."""
    if not spec.is_plain or spec.n or spec.se:
        return "only Gaussian models with plain residuals are fitted from sums"
    formula = spec.formula
    allowed = {"I", "C", *FUNCTIONS, *(_FROM_MOMENTS if may_learn else ())}
    for part in (*formula.response, *formula.predictors, *formula.offsets):
        if found := part.functions() - allowed:
            if min(found) not in LEARNED:
                return f"engines lack the {min(found)}() in {part.name}; compute the column first"
            return (
                f"{min(found)}() in {part.name} depends on all the rows; write it with fixed "
                "numbers, as in I((x - 10) / 2)"
            )
    return None


def _without_nan(value: nw.Expr) -> nw.Expr:
    """Not by is_nan, which DuckDB answers from a Parquet file's statistics. Those omit NaN."""
    return nw.when(value.is_finite() | (value.abs() == np.inf)).then(value)


class Scan:
    def __init__(self, spec: Spec, selection: Selection) -> None:
        self._spec, self._selection = spec, selection
        self._frame = selection.frame
        self._notes = list(selection.notes)
        self._memory = Memory()
        self._numbers: dict[Request, nw.Expr] = {}
        self._labels: dict[Request, nw.Expr] = {}
        schema = self._frame.collect_schema()
        for request, kind in selection.kinds.items():
            name = selection.name_of(request)
            if kind.gives_numbers(request[1]):
                self._numbers[request] = nw.col(name).cast(nw.Float64)
            elif request[1] is Role.TEXT:
                self._labels[request] = nw.col(name).cast(nw.String)
            else:
                is_float = schema[name].is_float()
                self._labels[request] = _without_nan(nw.col(name)) if is_float else nw.col(name)
        self._weight = self._numbers[spec.weights, Role.NUMBER] if spec.weights else None

    def summary(self) -> Summary:
        """One pass if the rows are clean. Otherwise they are counted, checked and summed again."""
        is_learned = obstacle(self._spec, may_learn=False) is not None
        found = None if is_learned else self._aggregate()
        if found is None:
            self._drop_incomplete()
            found = self._aggregate()
        if found is None:
            values = self._values()[1] + [k.value for k in self._keys() if k.request is None]
            self._refuse(~reduce(and_, map(is_finite, values)))
        return found

    def _one_row(self, frame: Any, *aggregates: nw.Expr) -> tuple[Any, ...]:
        named = frame.select(aggregate.alias(f"a{i}") for i, aggregate in enumerate(aggregates))
        return tuple(nw.from_native(self._selection.collect(named)).rows()[0])

    def _evaluate(self, part: Part, role: Role) -> nw.Expr:
        def learn(call: ast.Call, value: nw.Expr) -> nw.Expr:
            if ast.unparse(call) not in self._memory:
                self._memory[ast.unparse(call)] = self._learned(part, call, value)
            return cast(nw.Expr, applied(self._memory[ast.unparse(call)], value))

        columns = self._numbers | self._labels
        interpreter = Interpreter(
            columns, FUNCTIONS, learn, as_number, lambda x: nw.lit(x, nw.Float64)
        )
        value: nw.Expr = interpreter.evaluate(part.tree, role if part.is_column else Role.NUMBER)
        return value

    def _learned(self, part: Part, call: ast.Call, value: nw.Expr) -> dict[str, Any]:
        x = nw.col("x")
        asked = {
            "mean": x.mean(),
            "sd": x.std(),
            "count": x.count(),
            "min": x.min(),
            "max": x.max(),
        }
        answers = self._one_row(self._frame.select(x=value), *asked.values())
        found = {name: float(answer or 0) for name, answer in zip(asked, answers, strict=True)}
        try:
            return remembered(call, found)
        except ValueError as error:
            raise PartialPoolError(f"Could not compute {part.name}: {error}") from error

    def _is_category(self, part: Part) -> bool:
        return part.is_categorical or (
            part.is_column and (part.name, self._spec.role_of(part)) in self._labels
        )

    def _keys(self) -> list[_Key]:
        """The groups, and then the categories."""
        formula = self._spec.formula
        keys = [_Key(name, self._labels[name, Role.ID], (name, Role.ID)) for name in formula.keys]
        for part in formula.predictors:
            if part != LOG_SIZE and self._is_category(part):
                request = part.requests()[0]
                is_stored = request[1] in (Role.EITHER, Role.CATEGORY)
                value = self._evaluate(part, Role.EITHER)
                keys.append(_Key(part.name, value, request if is_stored else None, part.category))
        return keys

    def _values(self) -> tuple[list[tuple[str, ...]], list[nw.Expr]]:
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
        values = [reduce(mul, map(parts.__getitem__, names)) for names in monomials]
        response = self._evaluate(formula.response[0], Role.NUMBER)
        if not formula.offsets:
            return monomials, [*values, response]
        offset = reduce(add, (self._evaluate(part, Role.NUMBER) for part in formula.offsets))
        return [OFFSET, *monomials], [offset, *values, response - offset]

    def _drop_incomplete(self) -> None:
        """Drops and counts the rows that `complete_rows` would."""
        gaps = {}
        for request in self._selection.kinds:
            number = self._numbers.get(request)
            column = self._labels[request] if number is None else _without_nan(number)
            gaps[request[0]] = column.is_null()
        is_missing, weight = reduce(or_, gaps.values()), self._weight
        infinite = [(x.abs() == np.inf).fill_null(False) for x in self._numbers.values()]
        is_bad, is_weightless = reduce(or_, infinite), is_missing & ~is_missing
        if weight is not None:
            is_bad = is_bad | (~is_missing & (weight < 0).fill_null(False))
            is_weightless = ~is_missing & (weight == 0).fill_null(False)
        flags = [is_bad, is_missing, is_weightless, *gaps.values()]
        marked = self._frame.select(f.cast(nw.Int64).alias(f"f{i}") for i, f in enumerate(flags))
        sums = [nw.col(f"f{i}").sum() for i in range(len(flags))]
        total, *counts = self._one_row(marked, nw.len(), *sums)
        if not total:
            raise PartialPoolError("The data has no rows.")
        bad, dropped, weightless, *missing = map(int, counts)
        if bad:
            self._refuse(is_bad)
        if dropped:
            by_column = {name: count for name, count in zip(gaps, missing, strict=True) if count}
            self._notes.append(missing_note(dropped, total, by_column))
        if weightless:
            name = str(self._spec.weights)
            self._notes.append(weightless_note(weightless, total - dropped, name))
        self._frame = self._frame.filter(~is_missing & ~is_weightless)

    def _refuse(self, is_bad: nw.Expr) -> NoReturn:
        """Reads one bad row as if it were in memory, which words the refusal."""
        row = self._selection.collect(self._frame.filter(is_bad).head(1))
        if len(row):
            observe(self._spec, self._selection.loaded(row, frequency=np.ones(1)))
        raise PartialPoolError(_TOO_LARGE)

    def _aggregate(self) -> Summary | None:
        """None if any row turns out to be incomplete or invalid."""
        keys, (monomials, values) = self._keys(), self._values()
        columns = {f"k{i}": key.value for i, key in enumerate(keys)}
        columns |= {f"m{i}": value for i, value in enumerate(values)}
        columns |= {} if self._weight is None else {"w": self._weight}
        frame = self._frame.select(**columns)
        head = self._selection.collect(frame.head(_HEAD))
        sample = np.array([column_of(head[f"m{i}"]).numbers() for i in range(len(values))], float)
        if not sample.size or not np.isfinite(sample).all():
            return None
        centre = np.median(sample, axis=1)
        centre = np.where(abs(centre) > 3 * sample.std(axis=1), centre, 0)
        table, sums = self._cell_sums(frame, len(keys), centre)
        if (sums["whole"] != sums["count"]).any() or not np.isfinite([*sums.values()]).all():
            return None
        labels = [self._decoded(table[f"k{i}"], key, sums["count"]) for i, key in enumerate(keys)]
        if any(column.codes.min() < 0 for column in labels):
            return None
        weight = sums.get("w", sums["count"])
        mean, scatter = _moments(sums, weight, len(values))
        return Summary(
            self._spec,
            names=tuple(key.name for key in keys),
            labels=tuple(labels),
            monomials=tuple(monomials),
            count=sums["count"],
            weight=weight,
            centre=centre,
            mean=mean,
            scatter=scatter,
            log_weight=float(np.sum(sums.get("log_w", 0.0))),
            memory=self._memory,
            spelled=self._selection.spelled,
            notes=tuple(dict.fromkeys(self._notes)),
        ).in_order()

    def _cell_sums(self, frame: Any, key_count: int, centre: Array) -> tuple[Any, dict[str, Array]]:
        """The engine's table of cells, and its sums by name."""
        shifted = [
            nw.col(f"m{i}") - nw.lit(float(c), nw.Float64) if c else nw.col(f"m{i}")
            for i, c in enumerate(centre)
        ]
        weighted, terms = shifted, {}
        whole = reduce(add, shifted)  # null in any row that needs a closer look
        if self._weight is not None:
            weighted = [nw.col("w") * value for value in shifted]
            terms = {"w": nw.col("w"), "log_w": nw.col("w").log()}
            whole = nw.when(nw.col("w") > 0).then(whole)
        terms |= {f"s{i}": value for i, value in enumerate(weighted)}
        for i, j in combinations_with_replacement(range(len(centre)), 2):
            terms[f"p{i}_{j}"] = weighted[i] * shifted[j]
        keys = [f"k{i}" for i in range(key_count)]
        cells = frame.select(*keys, **terms, whole=whole).group_by(keys, drop_null_keys=False)
        counts = nw.len().alias("count"), nw.col("whole").count()
        grouped = cells.agg(*counts, *(nw.col(name).sum() for name in terms))
        limit = int(memory.available() / (100 * (len(centre) + 2) ** 2))
        table = self._selection.collect(grouped.head(limit))
        if len(table) == limit:
            raise PartialPoolError(
                f"The groups and categories make over {limit:,} combinations, whose sums would "
                f"take more than the {memory.available() / 1e9:,.1f} GB of memory that is free."
            )
        names = "count", "whole", *terms
        return table, {name: column_of(table[name]).numbers().astype(float) for name in names}

    def _decoded(self, values: Any, key: _Key, count: Array) -> Labels:
        if key.request is None:
            return key.category.named(Labels.of(column_of(values).numbers()))
        column = self._selection.column(values, key.request)
        return cast(Labels, from_labels(column, key.request, count))


def _moments(sums: dict[str, Array], weight: Array, size: int) -> tuple[Array, Array]:
    """Each cell's means and scatter. A scatter that is only rounding error is zero."""
    mean = np.array([sums[f"s{i}"] for i in range(size)]) / weight
    scatter = np.empty((size, size, len(weight)))
    for i, j in combinations_with_replacement(range(size), 2):
        scatter[i, j] = scatter[j, i] = sums[f"p{i}_{j}"] - weight * mean[i] * mean[j]
    rounding = 4e-16 * (sums["count"] + 100)
    varies = np.array([scatter[i, i] > rounding * sums[f"p{i}_{i}"] for i in range(size)])
    return mean, np.where(varies & varies[:, None], scatter, 0.0)
