"""The algebra of a formula's terms: +, -, *, /, :, %in% and powers.

From the loosest to the tightest, the operators are + and -, then * and /, then : and %in%, then ^.
As in R, the last 0 or 1 decides the intercept, though it stand in brackets.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from partialpool.base.errors import PartialPoolError
from partialpool.design.formula.expression import Part
from partialpool.design.formula.syntax import Malformed

Term = tuple[Part, ...]  # a product of parts; the empty one is the intercept
_Terms = dict[frozenset[Part], Term]  # in order, each under the set of its parts

OPERATORS = (*"+-*/:^()", "**", "%in%")
MOST_TERMS = 4096
_MOST_PRODUCTS = 300_000  # of two terms, whether or not they are new


class Token(NamedTuple):
    text: str
    start: int


def expand(text: str, tokens: Sequence[Token], part_of: Callable[[str], Part]) -> tuple[Term, ...]:
    """The intercept, if there is one, and then the terms by their number of parts."""
    expansion = _Expansion(text, tokens, part_of)
    terms = expansion.sum(is_added=True) if tokens else {}
    if expansion.next:
        raise expansion.fault("an operator is missing before it")
    ordered = sorted(filter(None, terms.values()), key=len)
    return ((), *ordered) if expansion.has_intercept else tuple(ordered)


class _Expansion:
    """A recursive descent. `is_added` is false within something that is being taken away."""

    def __init__(self, text: str, tokens: Sequence[Token], part_of: Callable[[str], Part]) -> None:
        self._text, self._part_of = text, part_of
        self._left = [Token("", len(text)), *reversed(tokens)]
        self._products = 0
        self.has_intercept = True

    @property
    def next(self) -> str:
        return self._left[-1].text

    def fault(self, cause: str) -> Malformed:
        """At the next token."""
        start = self._left[-1].start
        return Malformed(cause, self._text, start, start + len(self.next))

    def _take(self, *tokens: str) -> str | None:
        return self._left.pop().text if self.next in tokens else None

    def sum(self, is_added: bool) -> _Terms:
        terms: _Terms = {}
        while True:
            is_plus = True
            while sign := self._take("+", "-"):
                is_plus = is_plus == (sign == "+")
            found = self._product(is_added == is_plus)
            if is_plus:
                _add(terms, found.values())
            else:
                for key in found:
                    terms.pop(key, None)
            if self.next not in ("+", "-"):
                return terms

    def _product(self, is_added: bool) -> _Terms:
        terms = self._interaction(is_added)
        while operator := self._take("*", "/"):
            right = self._interaction(is_added)
            if operator == "*":
                _add(terms, [*right.values(), *self._crossed(terms, right).values()])
            else:
                _add(terms, self._crossed(_joined(terms), right).values())
        return terms

    def _interaction(self, is_added: bool) -> _Terms:
        terms = self._power(is_added)
        while operator := self._take(":", "%in%"):
            right = self._power(is_added)
            terms = self._crossed(terms, right if operator == ":" else _joined(right))
        return terms

    def _power(self, is_added: bool) -> _Terms:
        terms = base = self._operand(is_added)
        if self._take("^", "**"):
            if not self.next.isdecimal() or float(self.next) < 1:
                raise self.fault("a power must be a whole number of at least 1")
            for _ in range(1, int(min(float(self._left.pop().text), len(base)))):
                terms = self._crossed(terms, base)
        return terms

    def _operand(self, is_added: bool) -> _Terms:
        if self._take("("):
            terms = self.sum(is_added)
            if not self._take(")"):
                raise self.fault("an operator is missing before it")
            return terms
        if number := self._take("0", "1"):
            self.has_intercept = (number == "1") == is_added
            return {frozenset(): ()} if number == "1" else {}
        if self.next in ("", *OPERATORS):
            raise self.fault("a term is missing")
        return _add({}, [(self._part_of(self._left.pop().text),)])

    def _crossed(self, left: _Terms, right: _Terms) -> _Terms:
        self._products += len(left) * len(right)
        if self._products > _MOST_PRODUCTS:
            raise _too_many_terms()
        pairs = (a + b for a in left.values() for b in right.values())
        return _add({}, (tuple(dict.fromkeys(parts)) for parts in pairs))


def _joined(terms: _Terms) -> _Terms:
    """The one term that has all of their parts."""
    return _add({}, [tuple(dict.fromkeys(part for term in terms.values() for part in term))])


def _add(terms: _Terms, more: Iterable[Term]) -> _Terms:
    for term in more:
        terms.setdefault(frozenset(term), term)
        if len(terms) > MOST_TERMS:
            raise _too_many_terms()
    return terms


def _too_many_terms() -> PartialPoolError:
    return PartialPoolError(f"The formula expands to over {MOST_TERMS:,} terms.")
