"""The values of a formula's parts on rows in memory."""

import ast
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError
from partialpool.data.labels import Labels
from partialpool.data.request import Request, Role
from partialpool.design.formula.expression import Interpreter, Part
from partialpool.design.formula.learned import learned
from partialpool.design.formula.vocabulary import ELEMENTWISE

Values = Array | Labels  # numbers are `[rows]`, or `[columns, rows]` for a basis such as poly()
Memory = dict[str, dict[str, Any]]  # what each learned call remembers, by its text

_NOT_NUMPYS: dict[str, Callable[..., Array]] = {
    "ceiling": np.ceil,
    "qlogis": lambda p: np.log(p / (1 - p)),
    "plogis": lambda x: 1 / (1 + np.exp(-x)),
    "ifelse": lambda test, yes, no: np.where(np.isnan(test), np.nan, np.where(test, yes, no)),
    "pmin": lambda *columns: reduce(np.minimum, columns),
    "pmax": lambda *columns: reduce(np.maximum, columns),
}
_FUNCTIONS = {n: getattr(np, n) for n in ELEMENTWISE if n not in _NOT_NUMPYS} | _NOT_NUMPYS


def evaluate(
    part: Part, columns: dict[Request, Values], memory: Memory, role: Role = Role.EITHER
) -> Values:
    """Fills `memory` the first time, and follows it afterwards. No value may be missing."""
    if part.is_column:
        return columns[part.name, role]
    if part.is_categorical and role is Role.NUMBER:
        raise PartialPoolError(f"{part.name} is a category, and numbers are needed in its place.")
    requests = part.requests()
    if part.is_categorical and isinstance(part.tree.args[0], ast.Name):  # type: ignore[attr-defined]
        return columns[requests[0]]

    def learn(call: ast.Call, values: Array) -> Array:
        return learned(call, np.asarray(values), memory.setdefault(ast.unparse(call), {}))

    arrays = {
        request: np.array(c.texts, object)[c.codes] if isinstance(c, Labels) else c.astype(float)
        for request, c in ((request, columns[request]) for request in requests)
    }
    try:
        with np.errstate(all="ignore"):
            values = Interpreter(arrays, _FUNCTIONS, learn, _as_number).evaluate(part.tree)
    except (TypeError, ValueError, OverflowError, np.linalg.LinAlgError) as error:
        raise PartialPoolError(f"Could not compute {part.name}: {error}") from error
    values = np.asarray(values, float)
    return part.category.named(Labels.of(values)) if part.is_categorical else values


def _as_number(truth: Array, sides: list[Array]) -> Array:
    return np.where(np.isnan(sum(side * 0 for side in sides)), np.nan, truth)
