"""lme4's formula language. The terms' own algebra is in `algebra`."""

import ast
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import product

from partialpool.base.errors import PartialPoolError
from partialpool.design.formula.algebra import OPERATORS, Token, expand
from partialpool.design.formula.algebra import Term as Term
from partialpool.design.formula.expression import Part
from partialpool.design.formula.syntax import Malformed, read, tidied
from partialpool.design.formula.vocabulary import OPTIONS, function_of

_NAME = re.compile(r"`([^`]+)`|([^\W\d][\w.]*)")
_PIECE = re.compile(r"""`[^`]*`|'[^']*'|"[^"]*"|\|\||%[\w/*]*%|\*\*|::|.""", re.DOTALL)
_CALL = re.compile(r"[^\W\d][\w.:]*(?=\s*\()")
_CONDITIONS = tuple("<>=!&")
_LONGEST = 20_000


@dataclass(frozen=True)
class Bar:
    terms: tuple[Term, ...]
    keys: tuple[str, ...]  # the columns whose combinations are the groups
    correlated: bool = True
    over: str | None = None  # in ar1(0 + time | g): the column over which the effect drifts


@dataclass(frozen=True)
class Formula:
    response: tuple[Part, ...]  # two for cbind(successes, failures)
    fixed: tuple[Term, ...]
    bars: tuple[Bar, ...]
    offsets: tuple[Part, ...] = ()
    zeros: tuple[Term, ...] = ()  # of the extra zeros' logit, beside its intercept

    @cached_property
    def predictors(self) -> list[Part]:
        terms = [*self.fixed, *(term for bar in self.bars for term in bar.terms), *self.zeros]
        return list(dict.fromkeys(part for term in terms for part in term))

    @cached_property
    def keys(self) -> list[str]:
        return list(dict.fromkeys(key for bar in self.bars for key in bar.keys))

    @cached_property
    def has_pi(self) -> bool:
        parts = (*self.response, *self.predictors, *self.offsets)
        return any(not part.is_column and re.search(r"\bpi\b", part.name) for part in parts)

    def with_pi_column(self) -> "Formula":
        """For data that has a column named pi. As in R, that hides the number."""

        def parts(some: tuple[Part, ...]) -> tuple[Part, ...]:
            return tuple(replace(part, has_pi=True) for part in some)

        bars = tuple(replace(bar, terms=tuple(map(parts, bar.terms))) for bar in self.bars)
        fixed, zeros = tuple(map(parts, self.fixed)), tuple(map(parts, self.zeros))
        return Formula(parts(self.response), fixed, bars, parts(self.offsets), zeros)


@contextmanager
def _shown_in(text: str) -> Iterator[None]:
    try:
        yield
    except Malformed as fault:
        raise fault.within(text) from None
    except RecursionError:
        raise Malformed("its brackets are nested too deeply", text) from None


@lru_cache(maxsize=256)
def parse_formula(text: str) -> Formula:
    with _shown_in(text):
        return _formula(text)


def _formula(text: str) -> Formula:
    sides = _split(text, "~")
    if len(sides) != 2 or not sides[0].strip():
        raise _malformed(text, "it needs a response and one ~, as in 'y ~ x + (1 | g)'")
    response = sides[0].strip()
    paired = _argument_of("cbind", response)
    parts = [_part(piece) for piece in (_split(paired, ",") if paired else [response])]
    if paired and len(parts) != 2:
        raise _malformed(response, "cbind takes the successes and the failures")
    fixed, bars, offsets = _right_side(sides[1])
    if not bars:
        raise PartialPoolError(
            f"The formula {text!r} has no groups to pool. Add a term such as (1 | group)."
        )
    return Formula(tuple(parts), fixed, bars, offsets)


def parse_terms(text: str, option: str) -> tuple[Term, ...]:
    """The terms of a one-sided formula, without the intercept."""
    *left, right = _split(text, "~")
    with _shown_in(text):
        fixed, bars, offsets = _right_side(right)
    if "".join(left).strip() or bars or offsets or () not in fixed:
        raise PartialPoolError(f"{option} takes plain terms such as '~ a + b', not {text!r}.")
    return fixed[1:]


def _right_side(text: str) -> tuple[tuple[Term, ...], tuple[Bar, ...], tuple[Part, ...]]:
    fixed, bars, offsets = [], [], []
    for summand in _split(text, "+"):
        first, *removed = _split(summand, "-")
        if found := _random_term(first.strip()):
            bars += found
        elif offset := _argument_of("offset", first.strip()):
            offsets.append(_part(offset))
        elif not summand.strip():
            raise _malformed(text, "a term is missing")
        else:
            fixed.append(f"+{summand}")
            continue
        fixed += [f"-{term}" for term in removed]
    return _terms("".join(fixed).removeprefix("+")), tuple(bars), tuple(offsets)


def _random_term(text: str) -> list[Bar]:
    """Empty unless it is (terms | group), or that under the name of a covariance, as in glmmTMB."""
    named = _CALL.match(text)
    structure = named[0] if named else ""
    inside = _argument_of(structure, text)
    if not inside or structure in OPTIONS:
        return []
    if len(_split(inside, "|", "||")) == 1:
        return [] if structure else _random_term(inside.strip())
    if structure == "ar1":
        return [_drifting(bar, text) for bar in _bars(inside)]
    if structure not in ("", "us", "diag"):
        allowed = "(x | g), us(x | g), diag(x | g) or ar1(0 + time | g)"
        cause = f"{structure}() is not allowed; a random term is {allowed}"
        raise Malformed(cause, text, 0, len(structure))
    return [replace(b, correlated=b.correlated and structure != "diag") for b in _bars(inside)]


def _drifting(bar: Bar, text: str) -> Bar:
    """glmmTMB needs its times as a factor, so factor(time) means time."""
    match bar.terms:
        case ((time,),) if time.is_column or time.name.startswith(("factor(", "C(", "as.factor(")):
            return Bar(((),), bar.keys, over=time.requests()[0][0])
    raise _malformed(text, "a drift is written ar1(0 + time | g), where time is a column")


def _bars(text: str) -> list[Bar]:
    sides = _split(text, "|", "||")
    if len(sides) != 2 or not all(side.strip() for side in sides):
        raise _malformed(f"({text})", "a random term is written (terms | group)")
    terms = _terms(sides[0])
    if not terms:
        raise _malformed(f"({text})", "it has no terms before the bar")
    is_correlated = len(_split(text, "||")) == 1
    groups = _groups(read(sides[1]), sides[1])
    return [Bar(terms, tuple(dict.fromkeys(keys)), is_correlated) for keys in groups]


def _groups(node: ast.expr, text: str) -> list[tuple[str, ...]]:
    """The columns of each factor that stands after a bar, outermost first."""
    match node:
        case ast.Name(name):
            return [(name,)]
        case ast.BinOp(left, ast.Div(), right):
            outer = _groups(left, text)
            return [*outer, *(outer[-1] + keys for keys in _groups(right, text))]
        case ast.Slice(ast.expr() as left, ast.expr() as right):
            first, second = _groups(left, text), _groups(right, text)
            if min(len(first), len(second)) == 1:
                return [a + b for a, b in product(first, second)]
        case ast.Call(args=[only], keywords=[]) if function_of(node) in ("factor", "ordered", "C"):
            return _groups(only, text)
        case ast.Call(args=[_, *_], keywords=[]) if function_of(node) == "interaction":
            return [tuple(key for column in node.args for key in _groups(column, text)[-1])]
    cause = "the groups must be columns, joined by : or /"
    raise Malformed(cause, text, node.col_offset, node.end_col_offset)


def _terms(text: str) -> tuple[Term, ...]:
    if len(_split(text, "|", "||")) > 1:
        raise _malformed(text, "a random term needs its own parentheses, as in (1 | g)")
    return expand(text, _tokens(text), _operand)


def _tokens(text: str) -> list[Token]:
    """The operators, grouping brackets and operands. A call or a quoted name is one operand."""
    tokens: list[Token] = []
    opened: list[int] = []  # the tokens that are grouping brackets, not yet closed
    call_depth = end = 0
    for piece, depth in _depths(text):
        start, end = end, end + len(piece)
        follows_operand = bool(tokens) and tokens[-1].text not in OPERATORS
        if call_depth:
            call_depth = call_depth if depth >= call_depth else 0
        elif piece in _CONDITIONS and opened:  # (x > 3) is one operand too
            del tokens[opened.pop() + 1 :]
            call_depth = depth
        elif piece in "([" and follows_operand:
            call_depth = depth
        elif piece in OPERATORS or not follows_operand:
            if piece == "(":
                opened.append(len(tokens))
            elif piece == ")" and opened:
                opened.pop()
            tokens += [] if piece.isspace() else [Token(piece, start)]
            call_depth = depth if piece == "{" else 0
            continue
        tokens[-1] = Token(text[tokens[-1].start : end], tokens[-1].start)
    return [Token(token.text.strip(), token.start) for token in tokens]


def _operand(text: str) -> Part:
    """A column, or a call under its tidied name."""
    if _NAME.fullmatch(text):
        return _part(text)
    if text == ".":
        raise Malformed("a dot cannot stand for the other columns; list them", text)
    if text[0] + text[-1] == "{}":
        return _checked(tidied(_checked(text[1:-1]).name))
    tree = read(text)
    if text[0] + text[-1] == "()":
        return _checked(tidied(f"I{_checked(text).name}"))
    if isinstance(tree, ast.Call) or text[tree.col_offset :].startswith(("%%", "%/%")):
        return _checked(tidied(_checked(text).name))
    cause = "a term is a column or a call, so put arithmetic and comparisons inside I()"
    raise Malformed(cause, text, tree.col_offset, tree.end_col_offset)


def _part(text: str) -> Part:
    name = _NAME.fullmatch(text.strip())
    return Part(name[1] or name[2]) if name else _checked(text.strip())


def _checked(call: str) -> Part:
    part = Part(call, is_column=False)
    part.requests()
    return part


def _argument_of(function: str, text: str) -> str | None:
    """What stands in the parentheses, if `text` is one call of `function` and nothing more."""
    bracketed = text.removeprefix(function).lstrip()
    if not (text.startswith(function) and bracketed[:1] + bracketed[-1:] == "()"):
        return None
    inside = bracketed[1:-1]
    return inside if _is_balanced(inside) else None


def _depths(text: str) -> list[tuple[str, int]]:
    depth, pieces = 0, []
    for piece in _PIECE.findall(text):
        depth += (piece in "([{") - (piece in ")]}")
        pieces.append((piece, depth))
    return pieces


def _is_balanced(text: str) -> bool:
    pieces = [("", 0), *_depths(text)]
    return not pieces[-1][1] and all(depth >= 0 and piece != "`" for piece, depth in pieces)


def _split(text: str, *marks: str) -> list[str]:
    """Splits at the marks that are outside all brackets and quotes."""
    if not isinstance(text, str) or len(text) > _LONGEST:
        raise PartialPoolError(f"A formula must be text of at most {_LONGEST:,} characters.")
    if not _is_balanced(text):
        raise _malformed(text, "its brackets or backticks do not match")
    pieces = [""]
    for piece, depth in _depths(text):
        if piece in marks and not depth:
            pieces.append("")
        else:
            pieces[-1] += piece
    return pieces


def _malformed(text: str, cause: str) -> PartialPoolError:
    return Malformed(cause, text.strip())
