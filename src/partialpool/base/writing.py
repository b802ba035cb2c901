"""Writes that either happen whole or not at all, and never over the input."""

import os
import secrets
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from partialpool.base.errors import PartialPoolError


@contextmanager
def _writing(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise PartialPoolError(f"Could not write {os.fspath(path)!r}: {cause}.") from error


def _is_input(target: os.stat_result, path: str) -> bool:
    """`-` is whatever file standard input comes from."""
    try:
        return os.path.samestat(target, os.stat(sys.stdin.fileno() if path == "-" else path))
    except (OSError, ValueError):
        return False


def require_writable(path: str | os.PathLike[str], inputs: Sequence[str] = ()) -> Path:
    with _writing(path):
        target, found = Path(path).expanduser().resolve(), None
        with suppress(FileNotFoundError, NotADirectoryError):
            found = target.stat()
        if not target.parent.is_dir() or (found and not target.is_file()):
            raise PartialPoolError(
                f"Cannot write {os.fspath(path)!r}: it must name a file in a folder that exists."
            )
    if found and any(_is_input(found, other) for other in inputs):
        raise PartialPoolError(
            f"{os.fspath(path)!r} is the input, and would be lost. Choose another name."
        )
    return target


@contextmanager
def replacing(path: str | os.PathLike[str], inputs: Sequence[str] = ()) -> Iterator[Path]:
    """Gives a temporary file to write, which then takes the place of `path`."""
    target = require_writable(path, inputs)
    draft = target.with_name(f".{secrets.token_hex(6)}.tmp")
    with _writing(path):
        draft.touch()
        try:
            if target.exists():
                shutil.copymode(target, draft)
            yield draft
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
