"""The package's own data classes, which are quick to define and to make.

`dataclass(frozen=True)` compiles up to six methods for each class, which was a fifth of a small
command's time. Here only `__init__` is compiled, and it is mypy that forbids assignment. Instances
are equal only to themselves. A class that users get, or that is compared, is a usual dataclass.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any, TypeVar, dataclass_transform, overload

Class = TypeVar("Class", bound=type)


@overload
def frozen(cls: Class, /) -> Class: ...
@overload
def frozen(*, kw_only: bool) -> Callable[[Class], Class]: ...
@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(field,))
def frozen(cls: Any = None, /, *, kw_only: bool = False) -> Any:
    if cls is None:
        return partial(frozen, kw_only=kw_only)
    cls.__doc__ = cls.__doc__ or cls.__name__  # or one is made from the signature, slowly
    cls.__repr__ = vars(cls).get("__repr__", _shown)
    return dataclass(cls, repr=False, eq=False, kw_only=kw_only)


def _shown(self: Any) -> str:
    pairs = (f"{each.name}={getattr(self, each.name)!r}" for each in fields(self) if each.repr)
    return f"{type(self).__name__}({', '.join(pairs)})"
