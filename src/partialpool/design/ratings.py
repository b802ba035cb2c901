"""Ordered answers: their levels, and the number that each stands for."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError, listing
from partialpool.data.labels import Labels, text_of
from partialpool.design.cleaning import Cleaner
from partialpool.design.formula.evaluate import Values
from partialpool.families.family import Outcome

MOST_LEVELS = 60


def stated_levels(levels: Sequence[Any] | None) -> tuple[str, ...] | None:
    if levels is None:
        return None
    if isinstance(levels, str | set | frozenset) or not hasattr(levels, "__iter__"):
        raise PartialPoolError(f"levels must be a list, from lowest to highest, not {levels!r}.")
    texts = tuple(map(text_of, levels))
    if len(set(texts)) < max(len(texts), 2):
        raise PartialPoolError(
            f"levels must name two or more different answers, each once, not {listing(texts)}."
        )
    return texts


def read_ratings(
    cleaner: Cleaner, name: str, values: Values, stated: Sequence[str] | None, counts: Array
) -> Outcome:
    """`counts` is how often each row occurred."""
    answers = values if isinstance(values, Labels) else Labels.of(values)
    if stated is None:
        answers = _in_their_own_order(name, answers)
        labels, codes = answers.texts, answers.codes
    else:
        labels, codes = list(stated), answers.recoded(Labels.stated(stated))
        if (codes < 0).any():
            texts = np.array(list(map(repr, answers.texts)))[answers.codes]
            cleaner.refuse(codes < 0, name, texts, f"levels= has only {listing(labels)}")
    chosen = np.bincount(codes, counts, len(labels))
    used = np.count_nonzero(chosen)
    if used == 1:
        raise PartialPoolError(
            f"{name!r} is {labels[codes[0]]!r} in every row, and ratings need two levels or more."
        )
    if used > MOST_LEVELS:
        raise PartialPoolError(
            f"{name!r} has {used:,} different values, and ratings can have at most {MOST_LEVELS} "
            "levels. Pool it with `means`, or round it to a coarser scale."
        )
    numbers = _as_numbers(labels)
    if numbers is None or (np.diff(numbers) <= 0).any():
        numbers = np.arange(1.0, len(labels) + 1)
        cleaner.notes.append(
            f"In {name}, the answers count as 1 to {len(labels)}, from {labels[0]!r} to "
            f"{labels[-1]!r}."
        )
    if used < len(labels):
        unused = [label for label, count in zip(labels, chosen, strict=True) if not count]
        cleaner.notes.append(f"In {name}, nobody chose {listing(unused)}.")
    settings = {"labels": labels, "numbers": numbers.tolist(), "chosen": chosen.tolist()}
    return Outcome(numbers[codes], np.ones(len(codes)), settings)


def _in_their_own_order(name: str, answers: Labels) -> Labels:
    if answers.is_ordered or answers.levels.dtype == bool:
        return answers
    answers = answers.compacted()
    numbers = _as_numbers(answers.texts)
    if numbers is not None:
        return Labels.of(numbers[answers.codes])
    if len(answers.levels) == 1:
        return answers
    raise PartialPoolError(
        f"{name!r} holds labels that have no order: {listing(answers.texts)}. List them from "
        "lowest to highest in levels= (--levels), or make the column an ordered categorical."
    )


def _as_numbers(texts: Sequence[str]) -> Array | None:
    try:
        numbers = np.array(texts, float)
    except ValueError:
        return None
    return numbers if np.isfinite(numbers).all() else None
