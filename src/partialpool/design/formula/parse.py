"""lme4's formula language. The terms' own algebra is in `algebra`."""

import re
from dataclasses import dataclass
from functools import cached_property, lru_cache

from partialpool.base.errors import PartialPoolError
from partialpool.design.formula.algebra import OPERATORS, Malformed, expand
from partialpool.design.formula.algebra import Term as Term
from partialpool.design.formula.expression import Part

_NAME = re.compile(r"`([^`]+)`|([^\W\d][\w.]*)")
_PIECE = re.compile(r"""`[^`]*`|'[^']*'|"[^"]*"|\|\||%in%|\*\*|.""", re.DOTALL)
_LONGEST = 20_000


@dataclass(frozen=True)
class Bar:
    terms: tuple[Term, ...]
    keys: tuple[str, ...]  # the columns whose combinations are the groups
    correlated: bool = True


@dataclass(frozen=True)
class Formula:
    response: tuple[Part, ...]  # two for cbind(successes, failures)
    fixed: tuple[Term, ...]
    bars: tuple[Bar, ...]
    offsets: tuple[Part, ...] = ()

    @cached_property
    def predictors(self) -> list[Part]:
        terms = [*self.fixed, *(term for bar in self.bars for term in bar.terms)]
        return list(dict.fromkeys(part for term in terms for part in term))

    @cached_property
    def keys(self) -> list[str]:
        return list(dict.fromkeys(key for bar in self.bars for key in bar.keys))


@lru_cache(maxsize=256)
def parse_formula(text: str) -> Formula:
    sides = _split(text, "~")
    if len(sides) != 2 or not sides[0].strip():
        raise _malformed(text, "it needs a response and one ~, as in 'y ~ x + (1 | g)'")
    response = sides[0].strip()
    paired = _argument_of("cbind", response)
    parts = [_part(piece) for piece in (_split(paired, ",") if paired else [response])]
    if paired and len(parts) != 2:
        raise _malformed(text, "cbind takes the successes and the failures")
    fixed, bars, offsets = _right_side(sides[1])
    if not bars:
        raise PartialPoolError(
            f"The formula {text!r} has no groups to pool. Add a term such as (1 | group)."
        )
    return Formula(tuple(parts), fixed, bars, offsets)


def parse_terms(text: str, option: str) -> tuple[Term, ...]:
    """The terms of a one-sided formula, without the intercept."""
    *left, right = _split(text, "~")
    fixed, bars, offsets = _right_side(right)
    if "".join(left).strip() or bars or offsets or () not in fixed:
        raise PartialPoolError(f"{option} takes plain terms such as '~ a + b', not {text!r}.")
    return fixed[1:]


def _right_side(text: str) -> tuple[tuple[Term, ...], tuple[Bar, ...], tuple[Part, ...]]:
    fixed, bars, offsets = [], [], []
    for summand in _split(text, "+"):
        first, *removed = _split(summand, "-")
        inside = _argument_of("", first.strip())
        if inside and len(_split(inside, "|", "||")) > 1:
            bars += _bars(inside)
        elif offset := _argument_of("offset", first.strip()):
            offsets.append(_part(offset))
        elif not summand.strip():
            raise _malformed(text, "a term is missing")
        else:
            fixed.append(f"+{summand}")
            continue
        fixed += [f"-{term}" for term in removed]
    return _terms("".join(fixed).removeprefix("+")), tuple(bars), tuple(offsets)


def _bars(text: str) -> list[Bar]:
    sides = _split(text, "|", "||")
    if len(sides) != 2 or not all(side.strip() for side in sides):
        raise _malformed(f"({text})", "a random term is written (terms | group)")
    terms, keys, bars = _terms(sides[0]), [], []
    if not terms:
        raise _malformed(f"({text})", "it has no terms before the bar")
    for level in _split(sides[1], "/"):
        for key in _split(level, ":"):
            if not (name := _NAME.fullmatch(key.strip())):
                raise _malformed(f"({text})", "the groups must be columns, joined by : or /")
            keys.append(name[1] or name[2])
        bars.append(Bar(terms, tuple(dict.fromkeys(keys)), len(_split(text, "||")) == 1))
    return bars


def _terms(text: str) -> tuple[Term, ...]:
    if len(_split(text, "|", "||")) > 1:
        raise _malformed(text, "a random term needs its own parentheses, as in (1 | g)")
    try:
        return expand(_tokens(text), _operand)
    except Malformed as error:
        raise _malformed(text, str(error)) from None
    except RecursionError:
        raise _malformed(text, "its brackets are nested too deeply") from None


def _tokens(text: str) -> list[str]:
    """The operators, grouping brackets and operands. A call or a quoted name is one operand."""
    tokens: list[str] = []
    call_depth = 0
    for piece, depth in _depths(text):
        follows_operand = bool(tokens) and tokens[-1] not in OPERATORS
        if call_depth:
            tokens[-1] += piece
            call_depth = call_depth if depth >= call_depth else 0
        elif piece == "{" or (piece in "([" and follows_operand):
            tokens.append((tokens.pop() if follows_operand else "") + piece)
            call_depth = depth
        elif follows_operand and piece not in OPERATORS:
            tokens[-1] += piece
        elif not piece.isspace():
            tokens.append(piece)
    return [token.strip() for token in tokens]


def _operand(text: str) -> Part:
    """A column, or a call under the name that formulaic gives it."""
    if _NAME.fullmatch(text):  # spares the commonest case a slow import
        return _part(text)
    import formulaic

    try:
        factors = [factor for term in formulaic.Formula(f"0 + {text}") for factor in term.factors]
    except (formulaic.errors.FormulaicError, SyntaxError) as error:
        raise Malformed(str(error).splitlines()[0].rstrip(".")) from None
    if len(factors) != 1:
        raise Malformed(f"{text!r} is neither a column nor a call")
    return _checked(factors[0].expr, factors[0].eval_method.value == "lookup")


def _part(text: str) -> Part:
    name = _NAME.fullmatch(text.strip())
    return Part(name[1] or name[2]) if name else _checked(text.strip(), is_column=False)


def _checked(name: str, is_column: bool) -> Part:
    part = Part(name, is_column)
    part.requests()
    return part


def _argument_of(function: str, text: str) -> str | None:
    """What stands in the parentheses, if `text` is one call of `function` and nothing more."""
    if not (text.startswith(f"{function}(") and text.endswith(")")):
        return None
    inside = text[len(function) + 1 : -1]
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
    return PartialPoolError(f"The formula is malformed at {text.strip()!r}: {cause}.")
