"""Frozen dataclasses and arrays to plain JSON and back. Only listed classes are ever built.

The document is a list of objects, each of which may refer to earlier ones by position. So an array
that several objects share is written once.
"""

import base64
import dataclasses
import datetime
import json
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from partialpool.base.errors import PartialPoolError
from partialpool.base.writing import replacing

FORMAT, VERSION = "partialpool", 1


def write(value: object, path: str | os.PathLike[str], inputs: Sequence[str] = ()) -> None:
    encoder = _Encoder()
    document = {
        "format": FORMAT,
        "version": VERSION,
        "root": encoder.encode(value),
        "objects": encoder.objects,
    }
    with replacing(path, inputs) as draft, draft.open("w", encoding="utf-8") as file:
        file.write(json.dumps(document, allow_nan=False))


def read(path: str | os.PathLike[str], classes: Sequence[type]) -> Any:
    name = os.fspath(path)
    try:
        with open(os.path.expanduser(name), encoding="utf-8-sig") as file:
            document = json.load(file)
    except OSError as error:
        raise PartialPoolError(f"Could not read {name!r}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise PartialPoolError(
            f"{name!r} is truncated, or is not a saved fit: it is not valid JSON."
        ) from error
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise PartialPoolError(f"{name!r} is not a fit or a summary that partialpool saved.")
    if document.get("version") != VERSION:
        raise PartialPoolError(
            f"{name!r} has format version {document.get('version')}, which is newer than this "
            f"release reads ({VERSION}). Upgrade partialpool."
        )
    decoder = _Decoder({kind.__name__: kind for kind in classes})
    try:
        for entry in document["objects"]:
            decoder.objects.append(decoder.build(entry))
        return decoder.decode(document["root"])
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise PartialPoolError(f"{name!r} is damaged: {error}") from error


class _Encoder:
    def __init__(self) -> None:
        self.objects: list[dict[str, Any]] = []
        self._seen: dict[
            int, tuple[int, object]
        ] = {}  # holds each object, so that its id stays its own

    def encode(self, value: Any) -> Any:
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": repr(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list | tuple):
            items = list(map(self.encode, value))
            return items if isinstance(value, tuple) else {"list": items}
        if isinstance(value, Mapping):
            return {"dict": [[self.encode(key), self.encode(item)] for key, item in value.items()]}
        if not (isinstance(value, np.ndarray) or dataclasses.is_dataclass(value)):
            return {"date": str(value)} if type(value) is datetime.date else str(value)
        if id(value) not in self._seen:
            self.objects.append(
                self._array(value) if isinstance(value, np.ndarray) else self._fields(value)
            )
            self._seen[id(value)] = len(self.objects) - 1, value
        return {"ref": self._seen[id(value)][0]}

    def _array(self, array: Any) -> dict[str, Any]:
        if array.dtype == object:
            return {"labels": list(map(self.encode, array))}
        return {
            "dtype": array.dtype.str,
            "shape": array.shape,
            "base64": base64.b64encode(array.tobytes()).decode(),
        }

    def _fields(self, value: Any) -> dict[str, Any]:
        names = [
            field.name for field in dataclasses.fields(value) if field.metadata.get("saved", True)
        ]
        return {
            "class": type(value).__name__,
            "fields": {name: self.encode(getattr(value, name)) for name in names},
        }


class _Decoder:
    def __init__(self, classes: dict[str, type]) -> None:
        self.objects: list[Any] = []
        self._classes = classes

    def decode(self, value: Any) -> Any:
        match value:
            case list():
                return tuple(map(self.decode, value))
            case {"ref": int(position)}:
                return self.objects[position]
            case {"list": items}:
                return list(map(self.decode, items))
            case {"dict": pairs}:
                return {self.decode(key): self.decode(item) for key, item in pairs}
            case {"float": text}:
                return float(text)
            case {"date": text}:
                return datetime.date.fromisoformat(text)
        return value

    def build(self, entry: dict[str, Any]) -> Any:
        if "labels" in entry:
            return np.fromiter(map(self.decode, entry["labels"]), object)
        if "base64" in entry:  # frombuffer refuses Python objects
            return (
                np.frombuffer(base64.b64decode(entry["base64"]), entry["dtype"])
                .reshape(entry["shape"])
                .copy()
            )
        kind = self._classes[entry["class"]]
        unsaved = {
            field.name: None
            for field in dataclasses.fields(kind)
            if not field.metadata.get("saved", True)
        }
        return kind(
            **unsaved, **{name: self.decode(item) for name, item in entry["fields"].items()}
        )
