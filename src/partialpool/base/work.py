"""The setting that long computations run in: one BLAS thread, and a progress line on a terminal."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache
from typing import Any

import numpy as np

from partialpool.base.errors import PartialPoolError

QUIET_SECONDS = 2.0

_outermost = threading.Lock()
_status = {"text": ""}

# glibc sizes its pool by the largest block freed so far. Until one is freed, every working array
# of a middling fit comes fresh from the system, which costs a fifth of the time.
np.empty(1 << 20)


@cache
def _libraries() -> list[tuple[Any, int]]:
    """Each BLAS that is loaded, and the threads that the user's settings give it."""
    from threadpoolctl import ThreadpoolController

    found = ThreadpoolController().select(user_api="blas").lib_controllers
    return [(library, library.num_threads) for library in found]


def thread_count() -> int:
    return max((count for _, count in _libraries()), default=1)


@contextmanager
def blas_threads(most: float) -> Iterator[None]:
    before = [library.num_threads for library, _ in _libraries()]
    for library, count in _libraries():
        library.set_num_threads(min(count, most))
    try:
        yield
    finally:
        for (library, _), count in zip(_libraries(), before, strict=True):
            library.set_num_threads(count)


def threads_for(multiplications: float) -> AbstractContextManager[None]:
    """Lifts the one-thread limit, if a dense computation is large enough to gain."""
    return blas_threads(np.inf) if multiplications > 2e7 else nullcontext()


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
            stack.enter_context(blas_threads(1))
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
