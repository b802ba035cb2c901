"""Partial pooling: a trustworthy value for each of many groups, with honest intervals."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from partialpool.base.version import __version__ as __version__

if TYPE_CHECKING:
    from partialpool import plan
    from partialpool.api.calls import (
        amounts,
        differences,
        estimates,
        fit,
        means,
        proportions,
        rates,
        ratings,
        slopes,
        summarize,
    )
    from partialpool.api.each import fit_each
    from partialpool.api.fit import Fit, compare, load
    from partialpool.api.studies import effect_sizes
    from partialpool.base.errors import PartialPoolError
    from partialpool.data.source import read
    from partialpool.sums.summary import Summary

__all__ = [
    "Fit", "PartialPoolError", "Summary", "amounts", "compare", "differences", "effect_sizes",
    "estimates", "fit", "fit_each", "load", "means", "plan", "proportions", "rates", "ratings",
    "read", "slopes", "summarize",
]  # fmt: skip

_HOMES = {
    "PartialPoolError": "base.errors",
    "fit_each": "api.each",
    "effect_sizes": "api.studies",
    "read": "data.source",
    "Summary": "sums.summary",
    **dict.fromkeys(["Fit", "compare", "load"], "api.fit"),
}


def __getattr__(name: str) -> Any:
    """Imports each name when it is first used, so that `import partialpool` costs nothing."""
    if name not in __all__:
        raise AttributeError(f"module 'partialpool' has no attribute {name!r}")
    if name == "plan":
        return import_module("partialpool.plan")
    globals()[name] = getattr(import_module(f"partialpool.{_HOMES.get(name, 'api.calls')}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
