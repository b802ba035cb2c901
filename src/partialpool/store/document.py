"""The file: one JSON object with a header, and a digest of all the rest."""

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from partialpool.base.errors import PartialPoolError
from partialpool.base.version import __version__
from partialpool.base.writing import replacing
from partialpool.store.schema import Json

Path = str | os.PathLike[str]
FORMAT, VERSION = "partialpool", 2
_HEADER = ("format", "version", "written_by", "sha256")


def digest(document: Json) -> str:
    """It does not depend on the file's white space."""
    rest = {key: value for key, value in document.items() if key != "sha256"}
    return hashlib.sha256(json.dumps(rest, separators=(",", ":")).encode()).hexdigest()


def write(content: Json, path: Path, inputs: Sequence[str]) -> None:
    document = {"format": FORMAT, "version": VERSION, "written_by": __version__, **content}
    text = json.dumps(document | {"sha256": digest(document)}, allow_nan=False)
    with replacing(path, inputs) as draft:
        draft.write_text(text, "utf-8")


@contextmanager
def reading(path: Path) -> Iterator[Json]:
    """The file's content in today's format. Whatever fails while it is read is called damage."""
    name, document = os.fspath(path), _parsed(os.fspath(path))
    version = document.get("version")
    if isinstance(version, int) and version > VERSION:
        raise PartialPoolError(
            f"{name!r} has format version {version}, which is newer than this release reads "
            f"({VERSION}). Upgrade partialpool."
        )
    try:
        if version == 1:
            from partialpool.store.format_1 import converted

            yield converted(document)
            return
        if version != VERSION:
            raise ValueError(f"there is no format version {version!r}")
        if document.get("sha256") != digest(document):
            raise ValueError("it has changed since it was saved")
        yield {key: value for key, value in document.items() if key not in _HEADER}
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise PartialPoolError(f"{name!r} is damaged: {cause}. Save it again.") from error


def _parsed(name: str) -> Json:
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
    return document
