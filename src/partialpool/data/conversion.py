"""Columns of any library, as the arrays and labels that their roles call for."""

from collections.abc import Sequence

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError
from partialpool.data.columns import Column
from partialpool.data.labels import Labels
from partialpool.data.request import Loaded, Request, Role, date_note, not_a_number


def converted(
    requests: Sequence[Request],
    columns: Sequence[Column],
    spelled: dict[str, str],
    notes: Sequence[str] = (),
) -> Loaded:
    loaded = Loaded({}, spelled, list(notes))
    for (name, role), column in zip(requests, columns, strict=True):
        if role in (Role.ID, Role.CATEGORY):
            loaded.columns[name, role] = column.labels()
        elif (kind := column.kind()) in ("number", "date"):
            numbers = column.numbers()
            is_category = role is Role.EITHER and numbers.dtype == bool
            loaded.columns[name, role] = column.labels() if is_category else numbers
            loaded.notes += [date_note(name)] if kind == "date" else []
        elif role is Role.EITHER and kind == "category":
            loaded.columns[name, role] = column.labels()
        else:
            loaded.columns[name, role] = _from_text(column.labels(), name, role)
    lengths = {name: len(column) for (name, _), column in loaded.columns.items()}
    if len(set(lengths.values())) > 1:
        found = ", ".join(f"{name!r} has {length:,}" for name, length in lengths.items())
        raise PartialPoolError(f"The columns must have the same length, but {found}.")
    return loaded


def _from_text(labels: Labels, name: str, role: Role) -> Array | Labels:
    parsed = [_number_in(text) for text in labels.texts]
    is_text = np.array([number is None for number in parsed] + [False])[labels.codes]
    # Text that is all digits may be codes. A few words among numbers are mistakes.
    if role is Role.EITHER and not 0 < is_text.sum() < (labels.codes >= 0).sum() / 2:
        return labels
    if is_text.any():
        row = int(is_text.argmax())
        raise not_a_number(name, labels.texts[labels.codes[row]], row, role)
    return np.asarray(np.array([*parsed, None], float)[labels.codes])


def _number_in(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None
