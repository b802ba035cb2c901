"""A formula's functions as narwhals expressions. Some engines give null where NumPy gives NaN."""

from collections.abc import Callable
from functools import reduce
from operator import and_

import narwhals as nw


def is_finite(value: nw.Expr) -> nw.Expr:
    return value.is_finite().fill_null(False)


def as_number(truth: nw.Expr, sides: list[nw.Expr]) -> nw.Expr:
    number = truth.cast(nw.Float64)
    return nw.when(reduce(and_, map(is_finite, sides))).then(number) if sides else number


def _ifelse(test: nw.Expr, yes: nw.Expr, no: nw.Expr) -> nw.Expr:
    return nw.when(is_finite(test)).then(nw.when(test != 0).then(yes).otherwise(no))


def _unless_missing(value: nw.Expr, columns: tuple[nw.Expr, ...]) -> nw.Expr:
    """An engine's least and greatest pass over what is missing."""
    known = (is_finite(x) | (x.abs() == float("inf")).fill_null(False) for x in columns)
    return nw.when(reduce(and_, known)).then(value)


def _round(x: nw.Expr) -> nw.Expr:
    """Halves go to the even neighbour, as in R. Engines differ on that."""
    low = x.floor()
    is_odd = low - (low / 2).floor() * 2 == 1
    return low + ((x - low > 0.5) | ((x - low == 0.5) & is_odd)).cast(nw.Float64)


def _sign(x: nw.Expr) -> nw.Expr:
    return as_number(x > 0, [x]) - (x < 0).cast(nw.Float64)


FUNCTIONS: dict[str, Callable[..., nw.Expr]] = {
    "log": lambda x: x.log(),
    "log2": lambda x: x.log(2),
    "log10": lambda x: x.log(10),
    "log1p": lambda x: (x + 1).log(),
    "exp": lambda x: x.exp(),
    "sqrt": lambda x: x.sqrt(),
    "abs": lambda x: x.abs(),
    "sign": _sign,
    "floor": lambda x: x.floor(),
    "ceiling": lambda x: x.ceil(),
    "trunc": lambda x: _sign(x) * x.abs().floor(),
    "round": _round,
    "sin": lambda x: x.sin(),
    "cos": lambda x: x.cos(),
    "tan": lambda x: x.sin() / x.cos(),
    "qlogis": lambda p: (p / (1 - p)).log(),
    "plogis": lambda x: 1 / (1 + (x * -1.0).exp()),
    "ifelse": _ifelse,
    "pmin": lambda *columns: _unless_missing(nw.min_horizontal(*columns), columns),
    "pmax": lambda *columns: _unless_missing(nw.max_horizontal(*columns), columns),
}
