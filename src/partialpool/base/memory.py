"""Refusing work that cannot fit in memory, before anything is allocated."""

import sys

from partialpool.base.errors import PartialPoolError

_ALWAYS_FITS = 200e6


def available() -> float:
    """Bytes that this process may still take: free memory, or less under a process limit."""
    import psutil

    free = float(psutil.virtual_memory().available)
    if sys.platform == "linux":
        process = psutil.Process()
        used = process.memory_info()
        for limit, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            cap = process.rlimit(limit)[0]
            if cap != psutil.RLIM_INFINITY:
                free = min(free, cap - taken)
    return free


def fits(size: float) -> bool:
    return size < _ALWAYS_FITS or size < available()


def require(size: float, what: str, remedy: str) -> None:
    if not fits(size):
        raise PartialPoolError(
            f"{what} would take about {size / 1e9:,.1f} GB of memory, and "
            f"{available() / 1e9:,.1f} GB is free. {remedy}"
        )
