"""Columns as the arrays and labels that their roles call for."""

from collections.abc import Mapping, Sequence

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError
from partialpool.data.columns import Column
from partialpool.data.kinds import Kind, time_note
from partialpool.data.labels import Labels
from partialpool.data.request import Loaded, Request, Role, not_a_number


def converted(
    columns: Mapping[Request, Column],
    spelled: dict[str, str],
    notes: Sequence[str] = (),
    frequency: Array | None = None,
) -> Loaded:
    loaded = Loaded({}, spelled, list(notes), frequency)
    for (name, role), column in columns.items():
        if column.kind.gives_numbers(role):
            loaded.columns[name, role] = column.numbers()
            loaded.notes += [time_note(name)] if column.kind is Kind.TIME else []
        else:
            loaded.columns[name, role] = from_labels(column, (name, role), frequency)
    lengths = {name: len(column) for (name, _), column in loaded.columns.items()}
    if len(set(lengths.values())) > 1:
        found = ", ".join(f"{name!r} has {length:,}" for name, length in lengths.items())
        raise PartialPoolError(f"The columns must have the same length, but {found}.")
    return loaded


def from_labels(column: Column, request: Request, frequency: Array | None) -> Array | Labels:
    """Text that is all digits may be codes. A few words among numbers are mistakes."""
    name, role = request
    labels = column.labels()
    if role is not Role.NUMBER and not (role is Role.EITHER and column.kind is Kind.TEXT):
        return labels
    parsed = [_number_in(text) for text in labels.texts]
    is_word = np.array([number is None for number in parsed] + [False])[labels.codes]
    if role is Role.EITHER:
        rows = np.ones(len(labels)) if frequency is None else frequency
        if not 0 < rows[is_word].sum() < rows[labels.codes >= 0].sum() / 2:
            return labels
    if is_word.any():
        row = int(is_word.argmax())
        word = labels.texts[labels.codes[row]]
        raise not_a_number(name, word, row if frequency is None else None, role)
    return np.asarray(np.array([*parsed, None], float)[labels.codes])


def _number_in(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None
