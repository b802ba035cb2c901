"""Writes that either happen whole or not at all, and never over the input."""

import os
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from partialpool.base.errors import PartialPoolError


def require_writable(path: str | os.PathLike[str], inputs: Sequence[str] = ()) -> Path:
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir() or (target.exists() and not target.is_file()):
        raise PartialPoolError(
            f"Cannot write {os.fspath(path)!r}: it must name a file in a folder that exists."
        )
    if target.exists() and any(
        os.path.exists(other) and target.samefile(other) for other in inputs
    ):
        raise PartialPoolError(
            f"{os.fspath(path)!r} is the input, and would be lost. Choose another name."
        )
    return target


@contextmanager
def replacing(path: str | os.PathLike[str], inputs: Sequence[str] = ()) -> Iterator[Path]:
    """Gives a temporary file to write, which then takes the place of `path`."""
    target = require_writable(path, inputs)
    draft = target.with_name(f".{secrets.token_hex(6)}.tmp")
    try:
        draft.touch()
        if target.exists():
            shutil.copymode(target, draft)
        yield draft
        draft.replace(target)
    except OSError as error:
        raise PartialPoolError(
            f"Could not write {os.fspath(path)!r}: {error.strerror or error}."
        ) from error
    finally:
        draft.unlink(missing_ok=True)
