"""The allow-list: the functions that a formula may call, and their options.

A tree that passes is rewritten in the few forms that `Interpreter` knows, so that each of R's
spellings needs no code of its own for arrays or for engines. A category becomes `C(values)`.
"""

import ast
import math
from dataclasses import replace
from functools import reduce
from itertools import pairwise
from typing import Any

from partialpool.data.labels import text_of
from partialpool.design.formula.category import Category
from partialpool.design.formula.contrasts import R_NAMES
from partialpool.design.formula.syntax import Malformed, read

ELEMENTWISE = (
    "log", "log2", "log10", "log1p", "exp", "expm1", "sqrt", "abs", "sign", "floor", "ceiling",
    "trunc", "round", "sin", "cos", "tan", "asin", "acos", "atan", "tanh", "atanh", "qlogis",
    "plogis",
)  # fmt: skip
STATISTICS = ("mean", "sd", "median", "min", "max")
BASES = ("poly", "bs", "ns", "cr")
LEARNED = ("center", "scale", *STATISTICS, *BASES)  # these remember something of the fitted data
_CATEGORICAL = ("C", "factor", "ordered", "relevel", "cut")
_BOUNDS = "lower_bound", "upper_bound"
# What each function takes after its first argument.
OPTIONS: dict[str, tuple[str, ...]] = {
    "I": (),
    **dict.fromkeys(ELEMENTWISE, ()),
    "log": ("base",),
    "round": ("digits",),
    "ifelse": ("yes", "no"),
    "pmin": (),
    "pmax": (),
    "dummy": ("levelsToKeep",),
    "center": (),
    "scale": ("center", "scale"),
    **dict.fromkeys(STATISTICS, ("na.rm",)),
    "poly": ("degree", "raw"),
    "bs": (
        "df", "knots", "degree", "include_intercept", *_BOUNDS, "extrapolation", "intercept",
        "Boundary.knots",
    ),
    "ns": ("df", "knots", "intercept", "Boundary.knots"),
    "cr": ("df", "knots", *_BOUNDS, "constraints", "cyclic", "extrapolation"),
    "C": ("contr", "base"),
    "factor": ("levels", "ordered"),
    "ordered": ("levels",),
    "relevel": ("ref",),
    "cut": ("breaks", "labels", "include.lowest", "right"),
}  # fmt: skip
_SPELLINGS = {
    "as.factor": "factor", "as.character": "factor", "droplevels": "factor",
    "as.ordered": "ordered", "as.numeric": "I", "as.double": "I", "as.integer": "trunc",
    "if_else": "ifelse", "logit": "qlogis", "contr.diff": "contr.sdif",
}  # fmt: skip
_INSTEAD = {
    **dict.fromkeys(("s", "te", "ti", "t2"), "for a curve, write ns(x, df=4)"),
    **dict.fromkeys(("interaction", "paste", "paste0"), "for combinations, write a:b"),
    "Error": "write its strata as random terms, such as (1 | block/plot)",
    "is.na": "rows with a missing value are dropped, so compute the column first",
    "offset": "an offset is a term of its own, as in y ~ x + offset(log(n))",
    "cbind": "it can only be a binomial response, as in cbind(k, n - k) ~ x",
    "c": "a list can only be an option, or follow %in%",
}
_OPTION_NAMES = {"T": True, "F": False, "NULL": None, "None": None, "Inf": math.inf}
_DEEPEST, _LONGEST_LIST, _MOST_BREAKS = 200, 10_000, 100


def function_of(node: ast.AST) -> str | None:
    """Without its package, and in its usual spelling."""
    if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Name)):
        return None
    return _usual(node.func.id)


def _usual(name: str) -> str:
    name = name.rpartition("::")[2].removeprefix("np.")
    return _SPELLINGS.get(name, name)


def options(call: ast.Call) -> dict[str, Any]:
    """A checked call's arguments after the first, by name."""
    given = dict(zip(OPTIONS[str(function_of(call))], call.args[1:], strict=False))
    given |= {str(keyword.arg): keyword.value for keyword in call.keywords}
    values = {name: ast.literal_eval(node) for name, node in given.items()}
    return {name: value for name, value in values.items() if value is not None}


def checked(text: str, has_pi: bool) -> tuple[ast.expr, Category | None]:
    """`has_pi` says that the data has a column named pi, which then hides the number."""
    return _Checker(text, has_pi).part(read(text))


def _call(name: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(name), list(arguments), [])


def _compared(left: ast.expr, how: ast.cmpop, right: Any) -> ast.expr:
    return ast.Compare(left, [how], [ast.Constant(right)])


def _is_text(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def _outcomes(node: ast.expr) -> list[ast.expr]:
    """What a nest of ifelse() can give."""
    if isinstance(node, ast.Call) and function_of(node) == "ifelse":
        branches = [*node.args[1:], *(keyword.value for keyword in node.keywords)]
        return [outcome for branch in branches for outcome in _outcomes(branch)]
    return [node]


class _Checker:
    def __init__(self, text: str, has_pi: bool) -> None:
        self._text, self._has_pi = text, has_pi

    def _fault(self, node: ast.expr | ast.keyword, cause: str) -> Malformed:
        return Malformed(cause, self._text, node.col_offset, node.end_col_offset)

    def part(self, node: ast.expr) -> tuple[ast.expr, Category | None]:
        if function_of(node) in _CATEGORICAL or all(map(_is_text, _outcomes(node))):
            values, category = self._category(node)
            return _call("C", values), category
        return self._number(node, depth=0), None

    def _arguments(self, call: ast.Call, needed: int = 0) -> dict[str, ast.expr]:
        """Those after the first, by name. The first `needed` of them must be given."""
        name = str(function_of(call))
        if name not in OPTIONS:
            known = f"compute the column first, or use one of {', '.join(OPTIONS)}"
            raise self._fault(call, f"{name}() is not allowed; {_INSTEAD.get(name, known)}")
        takes = OPTIONS[name]
        usage = f"{name}() takes a column and {', '.join(takes) or 'nothing more'}"
        if not call.args:
            raise self._fault(call, usage)
        if len(call.args) > len(takes) + 1:
            raise self._fault(call.args[len(takes) + 1], usage)
        given = dict(zip(takes, call.args[1:], strict=False))
        for keyword in call.keywords:
            if keyword.arg not in takes or keyword.arg in given:
                raise self._fault(keyword, usage)
            given[keyword.arg] = keyword.value
        if not given.keys() >= set(takes[:needed]):
            raise self._fault(call, usage)
        return given

    def _number(self, node: ast.expr, depth: int) -> ast.expr:
        def inner(child: ast.expr) -> ast.expr:
            return self._number(child, depth + 1)

        if depth > _DEEPEST:
            raise self._fault(node, f"a call can be at most {_DEEPEST} operations deep")
        match node:
            case ast.Name("pi") if not self._has_pi and self._text[node.col_offset] != "`":
                return ast.Constant(math.pi)
            case ast.Name() | ast.Constant(int() | float()):
                return node
            case ast.BinOp(left, ast.BitAnd(), right):
                return _compared(ast.BinOp(inner(left), ast.Mult(), inner(right)), ast.NotEq(), 0)
            case ast.BinOp(left, ast.BitOr(), right):
                sizes = _call("abs", inner(left)), _call("abs", inner(right))
                return _compared(ast.BinOp(sizes[0], ast.Add(), sizes[1]), ast.NotEq(), 0)
            case ast.BinOp(left, operator, right):
                return ast.BinOp(inner(left), operator, inner(right))
            case ast.UnaryOp(ast.Not(), operand):
                return _compared(inner(operand), ast.Eq(), 0)
            case ast.UnaryOp(sign, operand):
                return ast.UnaryOp(sign, inner(operand))
            case ast.Compare(left, [ast.In()], [right]):
                return self._membership(left, right, depth)
            case ast.Compare(left, [how], [right]) if _is_text(right):
                return ast.Compare(self._column(left), [how], [right])
            case ast.Compare(left, [how], [right]) if _is_text(left):
                return ast.Compare(left, [how], [self._column(right)])
            case ast.Compare(left, [how], [right]):
                return ast.Compare(inner(left), [how], [inner(right)])
            case ast.Call():
                return self._numeric_call(node, depth)
        what = "text can only be compared with a column" if _is_text(node) else _INSTEAD["c"]
        raise self._fault(node, what)

    def _column(self, node: ast.expr) -> ast.expr:
        """One that is compared with text."""
        match node:
            case ast.Name():
                return node
            case ast.Call(args=[only], keywords=[]) if function_of(node) == "factor":
                return self._column(only)
        raise self._fault(node, "only a column can be compared with text")

    def _membership(self, left: ast.expr, right: ast.expr, depth: int) -> ast.expr:
        members = self._list(right)
        if any(isinstance(member, str) for member in members):
            left, members = self._column(left), list(map(text_of, members))
        else:
            left = self._number(left, depth + 1)
        return ast.Compare(left, [ast.In()], [ast.List(list(map(ast.Constant, members)))])

    def _numeric_call(self, call: ast.Call, depth: int) -> ast.expr:
        name = str(function_of(call))
        if name in _CATEGORICAL or (name in BASES and depth):
            raise self._fault(call, f"{name}() cannot stand inside another call")
        if name in ("pmin", "pmax") and len(call.args) > 1 and not call.keywords:
            return _call(name, *(self._number(argument, depth + 1) for argument in call.args))
        if name in ("min", "max", "pmin", "pmax") and len(call.args) != 1:
            raise self._fault(call, "min() and max() take one column, and pmin() and pmax() more")
        given = self._arguments(call, needed={"ifelse": 2, "dummy": 1}.get(name, 0))
        if name == "dummy":
            if len(self._list(given["levelsToKeep"])) > 1:
                raise self._fault(call, "dummy() takes one level; write a term for each")
            return self._membership(call.args[0], given["levelsToKeep"], depth)
        first = self._number(call.args[0], depth + 1)
        if name in LEARNED:  # its options stay as typed, since its text is the key to its memory
            keywords = [ast.keyword(k.arg, self._literal(k.value)) for k in call.keywords]
            return ast.Call(ast.Name(name), [first, *map(self._literal, call.args[1:])], keywords)
        rest = [self._number(given[key], depth + 1) for key in OPTIONS[name] if key in given]
        if name == "log" and rest:
            return ast.BinOp(_call("log", first), ast.Div(), _call("log", *rest))
        if name == "round" and rest:
            unit = ast.BinOp(ast.Constant(10), ast.Pow(), rest[0])
            return ast.BinOp(_call(name, ast.BinOp(first, ast.Mult(), unit)), ast.Div(), unit)
        return _call(name, first, *rest)

    def _literal(self, node: ast.expr) -> ast.expr:
        match node:
            case ast.Constant() | ast.UnaryOp(ast.USub(), ast.Constant(int() | float())):
                return node
            case ast.Name(name) if name in _OPTION_NAMES:
                return ast.Constant(_OPTION_NAMES[name])
            case ast.UnaryOp(ast.USub(), ast.Name("Inf")):
                return ast.Constant(-math.inf)
            case ast.List(items) | ast.Tuple(items):
                return type(node)(list(map(self._literal, items)))
            case ast.Call(args=items, keywords=[]) if function_of(node) == "c":
                return ast.List([ast.Constant(v) for item in items for v in self._list(item)])
            case ast.Slice(ast.expr() as lower, ast.expr() as upper):
                low, high = self._value(lower, int), self._value(upper, int)
                if abs(high - low) < _LONGEST_LIST:
                    step = 1 if high >= low else -1
                    return ast.List([ast.Constant(v) for v in range(low, high + step, step)])
        raise self._fault(node, "an option must be plain numbers or text, as in 3 or c(1, 2)")

    def _value(self, node: ast.expr, kind: Any = object) -> Any:
        value = ast.literal_eval(self._literal(node))
        if not isinstance(value, kind):
            raise self._fault(node, "this is not the kind of value that belongs there")
        return value

    def _list(self, node: ast.expr) -> list[Any]:
        value = self._value(node)
        values = list(value) if isinstance(value, list | tuple) else [value]
        if not values or not all(isinstance(item, int | float | str) for item in values):
            raise self._fault(node, "this must list numbers or text, as in c(1, 2)")
        return values

    def _category(self, node: ast.expr) -> tuple[ast.expr, Category]:
        name, outcomes = function_of(node), _outcomes(node)
        if all(map(_is_text, outcomes)):
            names = tuple(sorted({ast.literal_eval(outcome) for outcome in outcomes}))
            for outcome in outcomes:
                assert isinstance(outcome, ast.Constant)
                outcome.value = names.index(outcome.value)
            return self._number(node, depth=1), Category(names, order=names)
        if name not in _CATEGORICAL or not isinstance(node, ast.Call):
            return self._number(node, depth=1), Category()
        given = self._arguments(node, needed=1 if name in ("relevel", "cut") else 0)
        if name == "cut":
            return self._intervals(self._number(node.args[0], depth=1), given)
        values, category = self._category(node.args[0])
        if "levels" in given:
            order = tuple(map(text_of, self._list(given["levels"])))
            category = replace(category, order=order, baseline=None)
        if name == "ordered" or ("ordered" in given and self._value(given["ordered"], bool)):
            category = replace(category, is_ordered=True)
        if "contr" in given:
            category = self._with_contrasts(category, given["contr"])
        if baseline := given.get("ref") or given.get("base"):
            category = replace(category, baseline=self._value(baseline, str | int))
        return values, category

    def _with_contrasts(self, category: Category, node: ast.expr) -> Category:
        match node:
            case ast.Name(name) | ast.Constant(str() as name):
                name = _usual(name if "contr." in name else f"contr.{name}")
            case ast.Call(args=[] | [ast.Constant(int())], keywords=keywords):  # contr.sum(3)
                name = str(function_of(node))
                for keyword in keywords:
                    if (name, keyword.arg) != ("contr.treatment", "base"):
                        raise self._fault(keyword, "only contr.treatment has an option, base")
                    category = replace(category, baseline=self._value(keyword.value, str | int))
            case _:
                name = ""
        if name == "contr.SAS":
            return replace(category, scheme="treatment", baseline=-1)
        if name not in R_NAMES:
            raise self._fault(node, f"the contrasts are {', '.join(R_NAMES)} and contr.SAS")
        return replace(category, scheme=R_NAMES[name])

    def _intervals(self, x: ast.expr, given: dict[str, ast.expr]) -> tuple[ast.expr, Category]:
        """cut(), as the number of inner breaks that x has passed."""
        breaks = self._list(given["breaks"])
        is_numeric = not any(isinstance(point, str) for point in breaks)
        if not (is_numeric and 2 < len(set(breaks)) == len(breaks) <= _MOST_BREAKS):
            cause = f"cut() needs 3 to {_MOST_BREAKS} distinct breaks, as in c(0, 18, 65, Inf)"
            raise self._fault(given["breaks"], cause)
        breaks.sort()
        is_right = self._value(given.get("right", ast.Constant(True)), bool)
        is_closed = self._value(given.get("include.lowest", ast.Constant(False)), bool)
        falls_below_it = [is_right] * len(breaks)  # a value that is just on each break
        falls_below_it[0 if is_right else -1] ^= is_closed
        ends = list(zip(breaks, falls_below_it, strict=True))
        names = tuple(
            f"{'(' if low_is_open else '['}{low:g},{high:g}{']' if high_is_closed else ')'}"
            for (low, low_is_open), (high, high_is_closed) in pairwise(ends)
        )
        if "labels" in given:
            labels = tuple(map(text_of, self._list(given["labels"])))
            if not len(set(labels)) == len(labels) == len(names):
                raise self._fault(given["labels"], f"cut() needs {len(names)} distinct labels")
            names = labels
        first, *inner, last = (
            _compared(x, ast.Gt() if falls_below else ast.GtE(), point)
            for point, falls_below in ends
        )
        count = reduce(lambda total, one: ast.BinOp(total, ast.Add(), one), inner)
        is_inside = ast.BinOp(first, ast.Sub(), last)
        return _call("ifelse", is_inside, count, ast.Constant(math.nan)), Category(names, names)
