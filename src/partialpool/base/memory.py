"""Refusing work that cannot fit in memory, before anything is allocated."""

import sys
from pathlib import Path

from partialpool.base.errors import PartialPoolError

_ALWAYS_FITS = 200e6
_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By controller, which cgroups v2 leaves blank: the limit, the use, and the cache that can be freed.
_GROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def available() -> float:
    """Bytes that this process may still take: free memory, or less under a limit."""
    import psutil

    free = float(psutil.virtual_memory().available)
    if sys.platform == "linux":
        process = psutil.Process()
        used = process.memory_info()
        for limit, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            cap = process.rlimit(limit)[0]
            if cap != psutil.RLIM_INFINITY:
                free = min(free, cap - taken)
        free = min([free, *_room_in_cgroups()])
    return max(free, 0.0)


def _room_in_cgroups() -> list[float]:
    """What is left under the limit of this process's container, and of each group above it."""
    rooms = []
    for line in _lines(_OWN_GROUPS):
        _, controller, group = line.split(":", 2)
        if controller not in _GROUP_FILES:
            continue
        limit_file, use_file, cache = _GROUP_FILES[controller]
        own = Path(group.lstrip("/"))
        for folder in (_GROUPS / controller / path for path in (own, *own.parents)):
            limit, use = _lines(folder / limit_file), _lines(folder / use_file)
            if limit and use and limit != ["max"]:
                counts = dict(entry.split() for entry in _lines(folder / "memory.stat"))
                rooms.append(float(limit[0]) - float(use[0]) + float(counts.get(cache, 0)))
    return rooms


def _lines(path: Path) -> list[str]:
    try:
        return path.read_text().splitlines()
    except OSError:
        return []


def fits(size: float) -> bool:
    return size < _ALWAYS_FITS or size < available()


def require(size: float, what: str, remedy: str) -> None:
    if not fits(size):
        raise PartialPoolError(
            f"{what} would take about {size / 1e9:,.1f} GB of memory, and "
            f"{available() / 1e9:,.1f} GB is free. {remedy}"
        )
