"""The one error that a refusal raises, and helpers that word it."""

import difflib
import math
import numbers
from collections.abc import Iterable, Sequence


class PartialPoolError(ValueError):
    """The input cannot give a trustworthy answer. The message says why, and what to do.

    Examples
    --------
    >>> issubclass(pp.PartialPoolError, ValueError)
    True
    """


def listing(items: Iterable[object], most: int = 6) -> str:
    """The first few items, quoted, with a count of the rest."""
    items = list(items)
    shown = ", ".join(repr(str(item)) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def unknown(kind: str, name: object, choices: Iterable[object]) -> PartialPoolError:
    """The refusal of a name that is not among `choices`, with the nearest ones."""
    names = [str(choice) for choice in choices]
    folded = {choice.casefold(): choice for choice in names[:20_000]}
    nearest = [folded[m] for m in difflib.get_close_matches(str(name).casefold(), folded, 3, 0.5)]
    hint = f"Did you mean {listing(nearest)}?" if nearest else f"Choose from {listing(names, 12)}."
    return PartialPoolError(f"There is no {kind} {str(name)!r}. {hint if names else ''}".strip())


def require_choice(option: str, value: object, choices: Sequence[object]) -> None:
    if value not in choices:
        raise PartialPoolError(
            f"{option} must be one of {', '.join(map(repr, choices))}, not {value!r}."
        )


def require_number(
    option: str,
    value: object,
    *,
    above: float = -math.inf,
    below: float = math.inf,
    at_least: float = -math.inf,
) -> float:
    """`value` as a float, if it is a finite number in the range."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        number = float(value)
        if above < number < below and number >= at_least:
            return number
    limits = [("above", above), ("of at least", at_least), ("below", below)]
    wanted = " and ".join(f"{word} {limit:g}" for word, limit in limits if math.isfinite(limit))
    raise PartialPoolError(f"{option} must be a finite number {wanted}".strip() + f", not {value}.")


def require_count(option: str, value: object, at_least: int = 1) -> int:
    number = require_number(option, value, at_least=at_least)
    if not number.is_integer():
        raise PartialPoolError(f"{option} must be a whole number, not {value}.")
    return int(number)
