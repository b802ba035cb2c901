"""The parts of a formula, such as `x`, `log(x + 1)` or `C(year)`.

A part is parsed with Python's grammar and then interpreted node by node. Only the nodes and
functions listed here exist, so a formula, even one from a saved file, cannot run code.
"""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from partialpool.base.errors import PartialPoolError
from partialpool.data.request import Request, Role

# The remainder is spelled out because SQL's takes the sign of x.
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul,
    ast.Div: operator.truediv, ast.Pow: operator.pow, ast.Mod: lambda x, y: x - x // y * y,
    ast.FloorDiv: operator.floordiv, ast.USub: lambda x: x * -1.0, ast.UAdd: lambda x: x,
    ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge,
    ast.Eq: operator.eq, ast.NotEq: operator.ne,
}  # fmt: skip
ELEMENTWISE = ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "sin", "cos")
LEARNED = ("center", "scale", "poly", "bs", "cr")  # these remember something of the fitted data
CATEGORICAL = ("C", "factor")
ALLOWED = ("I", *ELEMENTWISE, *LEARNED, *CATEGORICAL)
_CONSTANTS = {"True": True, "TRUE": True, "False": False, "FALSE": False}
_TOKEN = re.compile(
    r"""'[^']*'|"[^"]*"|`(?P<quoted>[^`]*)`|\d[\w.]*|(?P<name>[^\W\d][\w.]*)(?P<use>\s*(\(|=(?!=)))?"""
)


@dataclass(frozen=True)
class Part:
    name: str  # as it appears in the names of terms
    is_column: bool = True

    @property
    def tree(self) -> ast.expr:
        return ast.Name(self.name) if self.is_column else _parse(self.name)

    @property
    def is_categorical(self) -> bool:
        return function_of(self.tree) in CATEGORICAL

    def requests(self, role: Role = Role.EITHER) -> list[Request]:
        """The columns that it reads. `role` applies to a bare column."""
        return [(self.name, role)] if self.is_column else _requests(self.tree, Role.NUMBER)

    def functions(self) -> set[str]:
        return {name for node in ast.walk(self.tree) if (name := function_of(node))}


def function_of(node: ast.AST) -> str | None:
    return node.func.id if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else None


@lru_cache(maxsize=512)
def _parse(text: str) -> ast.expr:
    names: list[str] = []

    def masked(token: re.Match[str]) -> str:
        name = token["quoted"] or token["name"]
        if name is None:
            return token[0]
        if token["use"]:
            return name.removeprefix("np.").removeprefix("as.") + token["use"]
        if name in _CONSTANTS and not token["quoted"]:
            return str(_CONSTANTS[name])
        names.append(name)
        return f"column_{len(names) - 1}"

    try:
        tree = ast.parse(_TOKEN.sub(masked, text).replace("^", "**").strip(), mode="eval").body
        _check(tree, text)
    except (SyntaxError, RecursionError, MemoryError):
        raise PartialPoolError(f"The formula is malformed at {text!r}.") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and node.id.startswith("column_"):
            node.id = names[int(node.id.removeprefix("column_"))]
    if not _requests(tree, Role.NUMBER):
        raise PartialPoolError(f"{text!r} in the formula uses no column.")
    return tree


def _check(node: ast.expr, text: str, nested: bool = False) -> None:
    match node:
        case ast.Name() | ast.Constant(value=int() | float() | str()):
            children = []
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            children = [left, right]
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            children = [operand]
        case ast.Compare(left, [op], [right]) if type(op) in _OPERATORS:
            children = [left, right]
        case ast.Call(ast.Name(name), [first, *_]) if name in ALLOWED:
            if name not in LEARNED and (len(node.args) > 1 or node.keywords):
                raise PartialPoolError(f"{name}() takes one argument, in {text!r}.")
            if nested and name in (*CATEGORICAL, "poly", "bs", "cr"):
                raise PartialPoolError(f"{name}() cannot stand inside another call, in {text!r}.")
            options(node)
            children = [first]
        case _:
            what = f"{ast.unparse(node.func)}()" if isinstance(node, ast.Call) else "it"
            raise PartialPoolError(
                f"{text!r} is not allowed in a formula: {what} is not arithmetic, a comparison or "
                f"one of {', '.join(ALLOWED)}. Compute the column first."
            )
    for child in children:
        _check(child, text, nested=True)


def options(call: ast.Call) -> tuple[list[Any], dict[str, Any]]:
    """A call's arguments after the first, which must be literal."""
    try:
        keywords = {str(k.arg): ast.literal_eval(k.value) for k in call.keywords}
        return [ast.literal_eval(argument) for argument in call.args[1:]], keywords
    except ValueError:
        raise PartialPoolError(
            f"The options of {function_of(call)}() in a formula must be plain numbers."
        ) from None


def _requests(node: ast.expr, role: Role) -> list[Request]:
    match node:
        case ast.Name(name):
            return [(name, role)]
        case ast.Call(ast.Name(name), [first, *_]):
            return _requests(first, Role.CATEGORY if name in CATEGORICAL else Role.NUMBER)
    children = [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]
    role = Role.TEXT if _compares_text(node) else Role.NUMBER
    return [request for child in children for request in _requests(child, role)]


def _compares_text(node: ast.expr) -> bool:
    sides = [node.left, *node.comparators] if isinstance(node, ast.Compare) else []
    return any(isinstance(side, ast.Constant) and isinstance(side.value, str) for side in sides)


@dataclass(frozen=True)
class Interpreter:
    """Evaluates parts on NumPy arrays, or builds the same arithmetic for a query engine."""

    columns: Mapping[Request, Any]
    call: Callable[[str, Any, ast.Call], Any]  # applies a function to its first argument
    # Turns a comparison into 0 and 1, or into no number if one of these sides is not finite.
    as_number: Callable[[Any, list[Any]], Any]
    constant: Callable[[float], Any] = np.float64  # which overflows to infinity at once

    def evaluate(self, node: ast.expr, role: Role = Role.NUMBER) -> Any:
        match node:
            case ast.Name(name):
                return self.columns[name, role]
            case ast.Constant(str() as text):
                return text
            case ast.Constant(int() | float() as number):
                return self.constant(float(number))
            case ast.BinOp(left, op, right):
                return _OPERATORS[type(op)](self.evaluate(left), self.evaluate(right))
            case ast.UnaryOp(op, operand):
                return _OPERATORS[type(op)](self.evaluate(operand))
            case ast.Compare(left, [op], [right]):
                role = Role.TEXT if _compares_text(node) else Role.NUMBER
                sides = self.evaluate(left, role), self.evaluate(right, role)
                numbers = list(sides) if role is Role.NUMBER else []
                return self.as_number(_OPERATORS[type(op)](*sides), numbers)
            case ast.Call(ast.Name(name), [first, *_]):
                value = self.evaluate(first, Role.CATEGORY if name in CATEGORICAL else Role.NUMBER)
                return value if name in ("I", *CATEGORICAL) else self.call(name, value, node)
        raise AssertionError(ast.dump(node))
