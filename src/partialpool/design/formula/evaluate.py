"""The values of a formula's parts on rows in memory."""

import ast
from typing import Any

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError
from partialpool.data.labels import Labels
from partialpool.data.request import Request, Role
from partialpool.design.formula.expression import ELEMENTWISE, Interpreter, Part, options

Values = Array | Labels  # numbers are `[rows]`, or `[columns, rows]` for a basis such as poly()
Memory = dict[str, dict[str, Any]]  # what each learned call remembers, by its text

_MOST_BASIS_COLUMNS = 100


def evaluate(
    part: Part, columns: dict[Request, Values], memory: Memory, role: Role = Role.EITHER
) -> Values:
    """Fills `memory` the first time, and follows it afterwards. No value may be missing."""
    if part.is_column:
        return columns[part.name, role]
    requests = part.requests()
    if part.is_categorical and isinstance(part.tree.args[0], ast.Name):  # type: ignore[attr-defined]
        return columns[requests[0]]

    def call(name: str, value: Array, node: ast.Call) -> Array:
        if name in ELEMENTWISE:
            return np.asarray(getattr(np, name)(value))
        return _learned(name, value, node, memory.setdefault(ast.unparse(node), {}))

    arrays = {
        request: np.array(c.texts, object)[c.codes] if isinstance(c, Labels) else c.astype(float)
        for request, c in ((request, columns[request]) for request in requests)
    }
    try:
        with np.errstate(all="ignore"):
            values = Interpreter(arrays, call, _as_number).evaluate(part.tree)
    except (TypeError, ValueError, OverflowError, np.linalg.LinAlgError) as error:
        raise PartialPoolError(f"Could not compute {part.name}: {error}") from error
    return Labels.of(values) if part.is_categorical else np.asarray(values, float)


def _as_number(truth: Array, sides: list[Array]) -> Array:
    return np.where(np.isnan(sum(side * 0 for side in sides)), np.nan, truth)


def moments_learned(name: str, mean: float, sd: float | None) -> dict[str, float]:
    """What center() or scale() remembers."""
    return {"mean": mean, "sd": sd if name == "scale" and sd else 1.0}


def _learned(name: str, values: Array, node: ast.Call, state: dict[str, Any]) -> Array:
    arguments, keywords = options(node)
    if name in ("center", "scale"):
        if arguments or keywords:
            raise ValueError(f"{name}() takes no options.")
        if not state:
            spread = float(values.std(ddof=1)) if len(values) > 1 else None
            state.update(moments_learned(name, float(values.mean()), spread))
        return np.asarray((values - state["mean"]) / state["sd"])
    if (
        max([*arguments[:1], keywords.get("df", 0), keywords.get("degree", 0)])
        > _MOST_BASIS_COLUMNS
    ):
        raise ValueError(f"{name}() can have at most {_MOST_BASIS_COLUMNS} columns.")
    from formulaic.transforms import TRANSFORMS

    if any(key.startswith("_") for key in keywords):
        raise ValueError(f"{name}() has no such option.")
    if name == "bs":  # beyond the fitted range the outer polynomials go on, as in R
        keywords = {"extrapolation": "extend", **keywords}
    basis = TRANSFORMS[name](values, *arguments, **keywords, _state=state)
    basis = getattr(basis, "__wrapped__", basis)
    if isinstance(basis, dict):
        first = int(name == "bs" and not keywords.get("include_intercept"))
        return np.array([column for key, column in basis.items() if key >= first], float)
    return np.asarray(basis, float).T
