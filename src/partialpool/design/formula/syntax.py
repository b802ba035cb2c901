"""The grammar inside a formula's calls, which is R's. The result is a tree of `ast` nodes.

From the loosest to the tightest, the operators are |, &, !, the comparisons, + and -, * and /, then
%%, %/% and %in%, then the range a:b, a sign, and ^. Python's **, % and //, and its lists, are read
too. Nothing is ever compiled: `vocabulary` says which trees have a meaning.
"""

import ast
import re
from typing import TypeVar

from partialpool.base.errors import PartialPoolError
from partialpool.base.frozen import frozen

_TOKEN = re.compile(
    r"""(?P<text>'[^']*'|"[^"]*")
    |(?P<quoted>`[^`]+`)
    |(?P<number>(\d[\d_]*\.?\d*|\.\d+)([eE][-+]?\d+)?L?)
    |(?P<name>[^\W\d][\w.]*(::[\w.]+)?)
    |(?P<sign>%%|%/%|%in%|%[*ox]%|\*\*|//|[<>=!]=|&&|\|\||\S)""",
    re.VERBOSE,
)
_NOT, _COMPARISON, _SIGN, _POWER = 3, 4, 9, 10
_OPERATORS: dict[str, tuple[int, type[ast.AST]]] = {
    "|": (1, ast.BitOr), "&": (2, ast.BitAnd),
    "<": (4, ast.Lt), "<=": (4, ast.LtE), ">": (4, ast.Gt), ">=": (4, ast.GtE),
    "==": (4, ast.Eq), "!=": (4, ast.NotEq),
    "+": (5, ast.Add), "-": (5, ast.Sub),
    "*": (6, ast.Mult), "/": (6, ast.Div), "%": (6, ast.Mod), "//": (6, ast.FloorDiv),
    "%%": (7, ast.Mod), "%/%": (7, ast.FloorDiv), "%in%": (7, ast.In), ":": (8, ast.Slice),
    "^": (10, ast.Pow), "**": (10, ast.Pow),
}  # fmt: skip
_PREFIXES = {"!": (_NOT, ast.Not), "-": (_SIGN, ast.USub), "+": (_SIGN, ast.UAdd)}
_TRUTHS = {"TRUE": True, "True": True, "FALSE": False, "False": False}
_ADVICE = {
    "$": "name the column alone, without its table and $",
    "=": "a comparison is written ==",
    "&&": "write & between conditions",
    "||": "write | between conditions",
    "[": "a formula cannot pick out rows; filter the data first",
    "'": "this quote is never closed",
    '"': "this quote is never closed",
}
_Node = TypeVar("_Node", bound=ast.expr | ast.keyword)
_SHOWN = 60  # characters on each side of a fault


class Malformed(PartialPoolError):
    """A refusal that marks the characters of `text` from `start` to `end`, or all of them."""

    def __init__(self, cause: str, text: str, start: int = 0, end: int | None = None) -> None:
        super().__init__(cause, text, start, end)
        self.cause, self.text, self.start = cause, text, start
        self.end = len(text) if end is None else end

    def __str__(self) -> str:
        line = re.sub(r"\s", " ", self.text)
        token = line[self.start : self.end].strip()[: 2 * _SHOWN]
        start = line.find(token, self.start)
        before = line[max(start - _SHOWN, 0) : start].lstrip()
        shown = before + line[start : start + len(token) + _SHOWN].rstrip()
        marks = " " * len(before) + "^" * max(len(token), 1)
        where = f" at {token!r}" if token else ""
        return f"The formula is malformed{where}: {self.cause}.\n    {shown}\n    {marks}"

    def within(self, whole: str) -> "Malformed":
        """The same fault, shown in the text that holds this one."""
        found = re.search(rf"(?<![\w.]){re.escape(self.text)}|$", whole)
        shift = found.start() if found and found[0] else whole.find(self.text)
        if shift < 0:
            return self
        return Malformed(self.cause, whole, self.start + shift, self.end + shift)


@frozen
class _Token:
    kind: str
    text: str
    start: int

    def marking(self, node: _Node) -> _Node:
        node.col_offset, node.end_col_offset = self.start, self.start + len(self.text)
        return node


def _tokens(text: str) -> list[_Token]:
    return [
        _Token(str(found.lastgroup), found[0], found.start()) for found in _TOKEN.finditer(text)
    ]


def read(text: str) -> ast.expr:
    """Each node's columns are those of its own token: its operator, name or value."""
    reader = _Reader(text)
    try:
        tree = reader.expression()
    except RecursionError:
        raise Malformed("its brackets are nested too deeply", text) from None
    reader.expect("")
    return tree


class _Reader:
    """Precedence climbing."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._left = [_Token("end", "", len(text)), *reversed(_tokens(text))]

    @property
    def _next(self) -> str:
        return self._left[-1].text

    def _fault(self, token: _Token, cause: str) -> Malformed:
        if token.kind == "sign" and token.text not in {*_OPERATORS, *"!(),]"}:
            cause = _ADVICE.get(token.text, "a formula has no such operator")
        return Malformed(cause, self._text, token.start, token.start + len(token.text))

    def expect(self, text: str) -> None:
        token = self._left.pop()
        if token.text != text:
            is_value = token.kind not in ("sign", "end")
            cause = "an operator or a comma is missing before it" if is_value else "it is misplaced"
            raise self._fault(token, cause if token.text else f"a closing {text} is missing")

    def expression(self, tighter_than: int = 0) -> ast.expr:
        left = self._operand()
        while self._next in _OPERATORS and _OPERATORS[self._next][0] > tighter_than:
            token = self._left.pop()
            rank, kind = _OPERATORS[token.text]
            right = self.expression(rank - 1 if rank == _POWER else rank)
            match kind():
                case ast.cmpop() as comparison:
                    left = ast.Compare(left, [comparison], [right])
                case ast.operator() as operator:
                    left = ast.BinOp(left, operator, right)
                case _:
                    left = ast.Slice(left, right)
            token.marking(left)
            if rank == _COMPARISON == _OPERATORS.get(self._next, (0,))[0]:
                raise self._fault(
                    self._left[-1], "join two comparisons with &, as in 1 < x & x < 5"
                )
        return left

    def _operand(self) -> ast.expr:
        token = self._left.pop()
        node: ast.expr
        if token.text in _PREFIXES:
            rank, kind = _PREFIXES[token.text]
            node = ast.UnaryOp(kind(), self.expression(rank))
        elif token.text == "(":
            first = self.expression()
            if self._next != ",":
                self.expect(")")
                return first
            self._left.pop()
            node = ast.Tuple([first, *self._items(")")])
        elif token.text == "[":
            node = ast.List(self._items("]"))
        elif token.kind == "name" and self._next == "(":
            self._left.pop()
            keywords: list[ast.keyword] = []
            node = ast.Call(ast.Name(token.text), self._items(")", keywords), keywords)
        else:
            node = self._value(token)
        return token.marking(node)

    def _value(self, token: _Token) -> ast.expr:
        if token.text in _TRUTHS:
            return ast.Constant(_TRUTHS[token.text])
        match token.kind:
            case "text":
                return ast.Constant(token.text[1:-1])
            case "number":
                digits = token.text.removesuffix("L").replace("_", "")
                is_whole = digits.isdecimal() and len(digits) < 300
                return ast.Constant(int(digits) if is_whole else float(digits))
            case "name" | "quoted":
                return ast.Name(token.text.strip("`"))
        raise self._fault(token, "a column or a number is missing before it")

    def _items(self, closing: str, keywords: list[ast.keyword] | None = None) -> list[ast.expr]:
        items = []
        while self._next != closing:
            if (
                keywords is not None
                and self._left[-1].kind == "name"
                and self._left[-2].text == "="
            ):
                name, _ = self._left.pop(), self._left.pop()
                keywords.append(name.marking(ast.keyword(name.text, self.expression())))
            else:
                items.append(self.expression())
            if self._next != ",":
                break
            self._left.pop()
        self.expect(closing)
        return items


def tidied(text: str) -> str:
    """One spelling of a call, whatever its spaces and quotes, to name its terms.

    It is formulaic's, which is Python's, wherever that keeps the brackets that R's grammar needs.
    """
    tokens = _tokens(text)
    names = {t.text: f"n{i}" for i, t in enumerate(tokens) if t.kind in ("name", "quoted")}
    masked = " ".join(names.get(token.text, token.text) for token in tokens)
    try:
        spelled = _tokens(ast.unparse(ast.parse(masked.replace("\\", "\\\\"), mode="eval")))
        words = [tokens[int(t.text[1:])] if t.text in names.values() else t for t in spelled]
        if ast.dump(read(_spaced(words))) == ast.dump(read(text)):
            return _spaced(words)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        pass  # Python has no %% or !
    return _spaced(tokens)


def _spaced(tokens: list[_Token]) -> str:
    words, follows_value = [], False
    for token in tokens:
        if token.text in _OPERATORS and follows_value and token.text != ":":
            words.append(f" {token.text} ")
        elif token.kind == "text":
            words.append(token.text if "'" in token.text[1:-1] else f"'{token.text[1:-1]}'")
        else:
            words.append(", " if token.text == "," else token.text)
        follows_value = token.kind != "sign" or token.text in (")", "]")
    return "".join(words).replace(", )", ",)")
