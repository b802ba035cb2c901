"""The setting that long computations run in: one BLAS thread, and a progress line on a terminal."""

import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import copy_context
from functools import cache
from typing import Any, TypeVar

import numpy as np

from partialpool.base.errors import PartialPoolError

QUIET_SECONDS = 2.0
THREADED_ROWS = 250_000  # from which a pass over them is worth sharing out
_STRETCH = 65_536
_MOST_AHEAD = 8  # parts, each of which holds its memory
_BRING_A_BLAS = ("scipy.linalg", "scipy.special")

Part = TypeVar("Part")
Result = TypeVar("Result")

_outermost = threading.Lock()
_status = {"text": ""}


@cache
def _libraries(loaded: tuple[bool, ...]) -> list[Any]:
    """Each BLAS in the process. The search is slow, so it is repeated only if one may have come."""
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def _blas() -> list[Any]:
    return _libraries(tuple(name in sys.modules for name in _BRING_A_BLAS))


class _Threads:
    """BLAS threads, which the whole process shares.

    While any call runs there is one, except in large products, which get as many as the caller
    allowed. The last call to end puts the caller's numbers back.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open = {"call": 0, "large product": 0}
        self.allowed: dict[str, int] = {}  # by each library's file

    @contextmanager
    def during(self, what: str) -> Iterator[None]:
        self._count(what, 1)
        try:
            yield
        finally:
            self._count(what, -1)

    def _count(self, what: str, change: int) -> None:
        with self._lock:
            self._open[what] += change
            is_limited = self._open["call"] and not self._open["large product"]
            for library in _blas():
                if library.filepath not in self.allowed:
                    self.allowed[library.filepath] = library.num_threads
                library.set_num_threads(1 if is_limited else self.allowed[library.filepath])
            if not any(self._open.values()):
                self.allowed = {}


_threads = _Threads()


def thread_count() -> int:
    """As many as the caller allows BLAS."""
    counts = list(_threads.allowed.values()) or [library.num_threads for library in _blas()]
    return max(counts, default=1)


def threads_for(multiplications: float) -> AbstractContextManager[None]:
    """Lifts the one-thread limit, if a dense computation is large enough to gain."""
    return _threads.during("large product") if multiplications > 2e7 else nullcontext()


def side_by_side(
    task: Callable[[Part], Result], parts: Sequence[Part], is_worth_it: bool = True
) -> list[Result]:
    """Maps on several threads. It pays where each part takes NumPy a millisecond or more."""
    if len(parts) < 2 or not is_worth_it or (threads := thread_count()) < 2:
        return list(map(task, parts))
    # A helper needs this thread's context, which holds NumPy's handling of overflow.
    helpers = _helpers(os.getpid(), threads - 1, "beside")
    offered = [helpers.submit(copy_context().run, task, part) for part in parts[:0:-1]][::-1]
    try:
        own = {0: task(parts[0])}
        for index, future in enumerate(offered, 1):
            if future.cancel():  # no helper has reached it
                own[index] = task(parts[index])
        return [own[i] if i in own else offered[i - 1].result() for i in range(len(parts))]
    finally:
        for future in offered:
            future.cancel()


def ahead(task: Callable[[Part], Result], parts: Iterable[Part]) -> Iterator[Result]:
    """Maps lazily. Helpers work on the next parts while the caller uses one."""
    if (threads := min(thread_count(), _MOST_AHEAD)) < 2:
        yield from map(task, parts)
        return
    helpers, offered = _helpers(os.getpid(), threads, "ahead"), deque[Any]()
    for part in parts:
        offered.append(helpers.submit(task, part))
        if len(offered) > threads:
            yield offered.popleft().result()
    while offered:
        yield offered.popleft().result()


def stretches(count: int, size: int | None = None) -> list[slice]:
    """By default, long enough to spread the cost of a call, and short enough for the cache."""
    size = size or _STRETCH
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def in_stretches(task: Callable[[slice], Result], count: int) -> list[Result]:
    return side_by_side(task, stretches(count), is_worth_it=count > THREADED_ROWS)


@cache
def _helpers(process: int, count: int, use: str) -> Any:
    """They are kept, since new threads are slow to reach another core. A fork needs its own."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(count, f"partialpool-{use}")


def report(text: str) -> None:
    """Says where the running computation has got to."""
    _status["text"] = text


@cache
def _keep_freed_memory() -> None:
    """glibc hands freed memory back to the system, and faulting it in again took a fifth of some
    fits. It keeps twice the largest block that it has seen freed, if that was under 32 MB.
    """
    np.empty(31 << 20, np.uint8)


@contextmanager
def working(label: str) -> Iterator[None]:
    """Wraps a public call. Thin matrix products are slower with threads, so they get one."""
    _keep_freed_memory()
    # Trial steps may overflow. Searches reject them, and results are checked where they are made.
    with ExitStack() as stack, np.errstate(all="ignore"), _threads.during("call"):
        if _outermost.acquire(blocking=False):
            stack.callback(_outermost.release)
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
