"""The parts of a formula, such as `x`, `log(x + 1)` or `C(year)`.

A part is read by `syntax`, held to the allow-list by `vocabulary`, and then interpreted node by
node. Nothing else exists, so a formula, even one from a saved file, cannot run code.
"""

import ast
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from partialpool.base.frozen import frozen
from partialpool.data.request import Request, Role
from partialpool.design.formula.category import Category
from partialpool.design.formula.syntax import Malformed
from partialpool.design.formula.vocabulary import LEARNED, checked, function_of

# The remainder is spelled out because SQL's takes the sign of x.
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul,
    ast.Div: operator.truediv, ast.Pow: operator.pow, ast.Mod: lambda x, y: x - x // y * y,
    ast.FloorDiv: operator.floordiv, ast.USub: lambda x: x * -1.0, ast.UAdd: lambda x: x,
    ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge,
    ast.Eq: operator.eq, ast.NotEq: operator.ne,
    ast.In: lambda x, members: reduce(operator.or_, (x == member for member in members)),
}  # fmt: skip


@dataclass(frozen=True)
class Part:
    name: str  # as it appears in the names of terms
    is_column: bool = True
    has_pi: bool = field(default=False, compare=False)  # a column named pi hides the number

    @property
    def tree(self) -> ast.expr:
        return ast.Name(self.name) if self.is_column else _parse(self.name, self.has_pi)[0]

    @property
    def category(self) -> Category:
        """What the formula says of its levels, should it have any."""
        return (None if self.is_column else _parse(self.name, self.has_pi)[1]) or Category()

    @property
    def is_categorical(self) -> bool:
        return function_of(self.tree) == "C"

    @property
    def aliases(self) -> list[str]:
        """What a user may call it: its own name, and for factor(a) the column's."""
        columns = [name for name, _ in self.requests()]
        return [self.name, *columns] if self.is_categorical and len(columns) == 1 else [self.name]

    def requests(self, role: Role = Role.EITHER) -> list[Request]:
        """The columns that it reads. `role` applies to a bare column."""
        return [(self.name, role)] if self.is_column else _requests(self.tree, Role.NUMBER)

    def functions(self) -> set[str]:
        return {name for node in ast.walk(self.tree) if (name := function_of(node))}


@lru_cache(maxsize=512)
def _parse(text: str, has_pi: bool) -> tuple[ast.expr, Category | None]:
    for is_pi_a_column in (has_pi, True):  # log(pi) can only mean a column
        tree, category = checked(text, is_pi_a_column)
        if _requests(tree, Role.NUMBER):
            return tree, category
    raise Malformed("it uses no column", text)


def _requests(node: ast.expr, role: Role) -> list[Request]:
    match node:
        case ast.Name(name):
            return [(name, role)]
        case ast.Call(args=children):
            role = Role.CATEGORY if function_of(node) == "C" else Role.NUMBER
        case _:
            children = [one for one in ast.iter_child_nodes(node) if isinstance(one, ast.expr)]
            role = Role.TEXT if _compares_text(node) else Role.NUMBER
    return list(dict.fromkeys(request for child in children for request in _requests(child, role)))


def _compares_text(node: ast.expr) -> bool:
    sides = [node.left, *node.comparators] if isinstance(node, ast.Compare) else []
    sides = [side.elts[0] if isinstance(side, ast.List) else side for side in sides]
    return any(isinstance(side, ast.Constant) and isinstance(side.value, str) for side in sides)


@frozen
class Interpreter:
    """Evaluates parts on NumPy arrays, or builds the same arithmetic for a query engine."""

    columns: Mapping[Request, Any]
    functions: Mapping[str, Callable[..., Any]]
    learn: Callable[[ast.Call, Any], Any]  # applies a call that remembers the fitted data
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
            case ast.List(members):
                return list(map(self.evaluate, members))
            case ast.BinOp(left, op, right):
                return _OPERATORS[type(op)](self.evaluate(left), self.evaluate(right))
            case ast.UnaryOp(op, operand):
                return _OPERATORS[type(op)](self.evaluate(operand))
            case ast.Compare(left, [op], [right]):
                role = Role.TEXT if _compares_text(node) else Role.NUMBER
                sides = self.evaluate(left, role), self.evaluate(right, role)
                computed = sides[:1] if isinstance(right, ast.Constant | ast.List) else sides
                numbers = list(computed) if role is Role.NUMBER else []
                return self.as_number(_OPERATORS[type(op)](*sides), numbers)
            case ast.Call(ast.Name("I" | "C" as name), [only]):
                return self.evaluate(only, Role.CATEGORY if name == "C" else Role.NUMBER)
            case ast.Call(ast.Name(name), [first, *_]) if name in LEARNED:
                return self.learn(node, self.evaluate(first))
            case ast.Call(ast.Name(name), arguments):
                return self.functions[name](*map(self.evaluate, arguments))
        raise AssertionError(ast.dump(node))
