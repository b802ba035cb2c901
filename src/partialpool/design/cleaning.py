"""Dropping incomplete rows, and refusing bad values by their row."""

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError, counted
from partialpool.data.labels import Labels, text_of
from partialpool.data.request import Loaded, Request, Role
from partialpool.design.formula.evaluate import Memory, Values, evaluate
from partialpool.design.formula.expression import Part
from partialpool.design.spec import LOG_SIZE, Spec


class Cleaner:
    """Columns from which rows are being dropped. Refusals name the row in the user's data."""

    def __init__(self, loaded: Loaded) -> None:
        self.columns: dict[Request, Values] = dict(loaded.columns)
        self.positions: Array | None = None
        self.notes, self.frequency = list(loaded.notes), loaded.frequency
        self.memory: Memory = {}

    def number(self, name: str) -> Array:
        return np.asarray(self.columns[name, Role.NUMBER])

    def refuse(self, bad: Array, name: str, values: Array, rule: str) -> None:
        if bad.any():
            row = int(bad.argmax())
            position = row if self.positions is None else self.positions[row]
            where = f"row {position + 1:,}" if self.frequency is None else "some rows"
            raise PartialPoolError(f"{name!r} is {text_of(values[row])} in {where}, but {rule}.")

    def count(self, rows: Array | None = None) -> int:
        """The rows of the data that these, or all, stand for."""
        if self.frequency is not None:
            return int(self.frequency.sum() if rows is None else self.frequency @ rows)
        return len(next(iter(self.columns.values()))) if rows is None else int(rows.sum())

    def drop(self, dropped: Array) -> None:
        kept = np.flatnonzero(~dropped)
        self.positions = kept if self.positions is None else self.positions[kept]
        self.frequency = None if self.frequency is None else self.frequency[kept]
        self.columns = {request: column[kept] for request, column in self.columns.items()}

    def missing(self) -> dict[str, Array]:
        """The missing values of each column that has any. Infinities are refused."""
        found = {}
        for (name, _), column in self.columns.items():
            if isinstance(column, Labels):
                if column.codes.min(initial=0) < 0:
                    found[name] = column.codes < 0
            elif column.dtype.kind == "f" and not np.isfinite(column).all():
                rule = "it must be finite. Correct it, or leave the cell empty"
                self.refuse(np.isinf(column), name, column, rule)
                found[name] = np.isnan(column)
        return found

    def evaluate(self, part: Part, role: Role, zero_exposure: bool = False) -> Values:
        values = evaluate(part, self.columns, self.memory, role)
        if part.is_column:
            return values
        if isinstance(values, Labels):
            bad = values.codes < 0
        else:
            bad = ~(np.isfinite(values) | (zero_exposure & (values == -np.inf)))
        request = next((r for r in part.requests() if r[1] is Role.NUMBER), None)
        if request:
            rule = f"{part.name} has no finite value there"
            self.refuse(
                np.asarray(np.atleast_2d(bad).any(axis=0)),
                request[0],
                self.number(request[0]),
                rule,
            )
        return values

    def predictors(self, spec: Spec) -> tuple[dict[str, Values], Array | None]:
        """The parts, and the sum of the offsets."""
        parts = {
            part.name: self.evaluate(part, spec.role_of(part))
            for part in spec.formula.predictors
            if part != LOG_SIZE
        }
        offsets = [
            self.evaluate(p, Role.NUMBER, spec.family.link.is_multiplicative)
            for p in spec.formula.offsets
        ]
        return parts, np.sum(np.array(offsets, float), axis=0) if offsets else None


def missing_note(dropped: int, total: int, by_column: dict[str, int]) -> str:
    causes = ", ".join(f"{name}: {count:,}" for name, count in by_column.items())
    if dropped == total:
        raise PartialPoolError(f"No rows are left: all {total:,} have a missing value ({causes}).")
    return f"Dropped {counted(dropped, 'row')} of {total:,} with missing values ({causes})."


def weightless_note(dropped: int, total: int, name: str) -> str:
    if dropped == total:
        raise PartialPoolError(f"No rows are left: {name!r} is 0 in all of them.")
    return f"Dropped {counted(dropped, 'row')} where {name} is 0."


def complete_rows(spec: Spec, loaded: Loaded) -> Cleaner:
    cleaner = Cleaner(loaded)
    total = cleaner.count()
    if not total:
        raise PartialPoolError("The data has no rows.")
    if spec.n and spec.sd:
        spread = np.where(cleaner.number(spec.n) <= 1, 0, cleaner.number(spec.sd))
        cleaner.columns[spec.sd, Role.NUMBER] = spread
    if missing := cleaner.missing():
        dropped = np.any(list(missing.values()), axis=0)
        counts = {name: cleaner.count(rows) for name, rows in missing.items()}
        cleaner.notes.append(missing_note(cleaner.count(dropped), total, counts))
        cleaner.drop(dropped)
    if name := spec.weights or spec.survey_weights or spec.n:
        weights = cleaner.number(name)
        rule = "a count cannot be negative" if spec.n else "a weight cannot be negative"
        cleaner.refuse(weights < 0, name, weights, rule)
        if not weights.all():
            cleaner.notes.append(
                weightless_note(cleaner.count(weights == 0), cleaner.count(), name)
            )
            cleaner.drop(weights == 0)
    return cleaner
