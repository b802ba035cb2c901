"""The pieces from which the file's schema is written. Each says how to write and read a value.

Reading checks every type, builds only what the schema names, and runs nothing.
"""

import base64
import datetime
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen

Json = Any


@frozen
class Schema:
    write: Callable[[Any], Json]
    read: Callable[[Json], Any]


def _typed(value: Json, kind: type) -> Any:
    if type(value) is not kind:
        raise TypeError(f"{kind.__name__} was expected, and not {str(value)[:40]!r}")
    return value


def _plain(kind: type) -> Schema:
    return Schema(kind, lambda value: _typed(value, kind))


def _write_number(value: float) -> float | str:
    """JSON has no infinity and no NaN, so those are text."""
    return float(value) if math.isfinite(value) else str(float(value))


TEXT, WHOLE, FLAG = _plain(str), _plain(int), _plain(bool)
NUMBER = Schema(_write_number, float)


def optional(schema: Schema) -> Schema:
    return Schema(
        lambda value: None if value is None else schema.write(value),
        lambda value: None if value is None else schema.read(value),
    )


def listed(schema: Schema, kind: Callable[[Any], Any] = tuple) -> Schema:
    return Schema(
        lambda items: list(map(schema.write, items)),
        lambda items: kind(map(schema.read, _typed(items, list))),
    )


def named(schema: Schema) -> Schema:
    return Schema(
        lambda items: {name: schema.write(item) for name, item in items.items()},
        lambda items: {name: schema.read(item) for name, item in _typed(items, dict).items()},
    )


def keyed(key: Schema, value: Schema) -> Schema:
    """A map whose keys are not text, as a list of pairs."""
    return Schema(
        lambda items: [[key.write(k), value.write(v)] for k, v in items.items()],
        lambda pairs: {key.read(k): value.read(v) for k, v in _typed(pairs, list)},
    )


def record(build: Callable[..., Any], **fields: Schema | tuple[str, Schema]) -> Schema:
    """Each keyword is a name in the file. It is the attribute's too, unless another is given.

    A field that is absent is null, so an optional one can be added within a version.
    """
    pairs = {key: (key, f) if isinstance(f, Schema) else f for key, f in fields.items()}

    def write(value: Any) -> Json:
        get = value.__getitem__ if isinstance(value, Mapping) else value.__getattribute__
        return {key: schema.write(get(name)) for key, (name, schema) in pairs.items()}

    def read(found: Json) -> Any:
        if unknown := _typed(found, dict).keys() - pairs.keys():
            raise ValueError(f"it has the unknown field {min(unknown)!r}")
        return build(**{name: schema.read(found.get(key)) for key, (name, schema) in pairs.items()})

    return Schema(write, read)


def _write_label(label: object) -> Json:
    label = label.item() if isinstance(label, np.generic) else label
    if type(label) is datetime.date:
        return {"date": str(label)}
    if isinstance(label, float):
        return _write_number(label)
    return label if label is None or isinstance(label, bool | int | str) else str(label)


def _read_label(label: Json) -> object:
    return datetime.date.fromisoformat(label["date"]) if isinstance(label, dict) else label


def _write_array(values: Array | float) -> Json:
    array = np.asarray(values)
    if array.dtype == object:
        return {"labels": list(map(_write_label, array))}
    content = base64.b64encode(array.tobytes()).decode()
    return {"type": array.dtype.str, "shape": list(array.shape), "base64": content}


def _read_array(found: Json) -> Array:
    if "labels" in found:
        return np.fromiter(map(_read_label, found["labels"]), object)
    # `frombuffer` refuses Python objects.
    content = base64.b64decode(found["base64"], validate=True)
    return np.frombuffer(content, found["type"]).reshape(found["shape"]).copy()


ARRAY = Schema(_write_array, _read_array)
ARRAYS = listed(ARRAY, list)


def _write_setting(value: object) -> Json:
    if isinstance(value, np.ndarray):
        return {"array": _write_array(value)}
    if isinstance(value, Mapping):
        return {"pairs": [[_write_setting(key), _write_setting(v)] for key, v in value.items()]}
    if isinstance(value, list | tuple):
        return list(map(_write_setting, value))
    return _write_label(value)


def _read_setting(found: Json) -> object:
    match found:
        case {"array": array}:
            return _read_array(array)
        case {"pairs": pairs}:
            return {_read_setting(key): _read_setting(value) for key, value in pairs}
        case list():
            return list(map(_read_setting, found))
    return _read_label(found)


SETTING = Schema(_write_setting, _read_setting)  # numbers, text, arrays, lists and maps of them
