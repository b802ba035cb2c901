"""The setting that long computations run in: one BLAS thread, and a progress line on a terminal."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import numpy as np

from partialpool.base.errors import PartialPoolError

QUIET_SECONDS = 2.0

_outermost = threading.Lock()
_status = {"text": ""}


@cache
def _blas() -> tuple[Any, int]:
    from threadpoolctl import ThreadpoolController

    controller = ThreadpoolController().select(user_api="blas")
    return controller, max((pool["num_threads"] for pool in controller.info()), default=1)


def thread_count() -> int:
    """The threads that the user's settings allow."""
    return _blas()[1]


def all_threads() -> Any:
    """Lifts the one-thread limit, for large dense factorisations."""
    controller, count = _blas()
    return controller.limit(limits=count)


def report(text: str) -> None:
    """Says where the running computation has got to."""
    _status["text"] = text


@contextmanager
def working(label: str) -> Iterator[None]:
    """Wraps a public call. Thin matrix products are slower with threads, so they get one."""
    # Trial steps may overflow. Searches reject them, and results are checked where they are made.
    with ExitStack() as stack, np.errstate(all="ignore"):
        if _outermost.acquire(blocking=False):
            stack.callback(_outermost.release)
            stack.enter_context(_blas()[0].limit(limits=1))
            if sys.stderr is not None and sys.stderr.isatty():
                stack.enter_context(_progress_line(label))
        try:
            yield
        except np.linalg.LinAlgError as error:
            raise PartialPoolError(
                "The model is numerically singular: the data cannot tell some of its parameters "
                "apart. Try fewer terms."
            ) from error


@contextmanager
def _progress_line(label: str) -> Iterator[None]:
    done, start = threading.Event(), time.monotonic()

    def show() -> None:
        if done.wait(QUIET_SECONDS):
            return
        while not done.is_set():
            parts = [label, f"{time.monotonic() - start:.0f} s", _status["text"]]
            print("\r\x1b[K" + ", ".join(filter(None, parts)), end="", file=sys.stderr, flush=True)
            done.wait(0.2)
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    report("")
    thread = threading.Thread(target=show, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
