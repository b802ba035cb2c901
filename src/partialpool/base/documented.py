"""An option is declared once, as an annotated type. Docstrings and the command both read it."""

import inspect
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeVar, get_args, get_origin

_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Option:
    meaning: str
    placeholder: str | None = None  # for its value, in the command's help
    parse: Callable[[str], Any] = str  # from the command's text
    is_repeated: bool = False  # the command takes several values


@dataclass(frozen=True)
class Declared:
    """One parameter of a function."""

    option: Option
    kind: Any  # its type

    @classmethod
    def of(cls, annotation: Any) -> "Declared":
        return cls(annotation.__metadata__[0], annotation.__origin__)

    @property
    def choices(self) -> tuple[str, ...]:
        """Those of a `Literal`, which may be optional."""
        kinds = [self.kind] if get_origin(self.kind) is Literal else get_args(self.kind)
        if not all(get_origin(kind) is Literal or kind is type(None) for kind in kinds):
            return ()
        return tuple(choice for kind in kinds for choice in get_args(kind))

    @property
    def description(self) -> str:
        choices = ", ".join(f'"{choice}"' for choice in self.choices)
        return f"{self.option.meaning} One of {choices}." if choices else self.option.meaning


_DECLARED: dict[Callable[..., Any], dict[str, Declared]] = {}


def documented(function: _Function) -> _Function:
    """Writes the Parameters of a docstring, before its Returns, from the annotations."""
    declared = _DECLARED[function] = {
        name: Declared.of(annotation)
        for name, annotation in function.__annotations__.items()
        if name != "return"
    }
    # `help` then shows plain types.
    function.__annotations__ |= {name: found.kind for name, found in declared.items()}
    if function.__doc__:
        entries = [
            f"{name}\n{textwrap.fill(found.description, 88, **_INDENTED)}"
            for name, found in declared.items()
        ]
        section = "\n".join(["Parameters", "----------", *entries, "", "Returns\n"])
        function.__doc__ = inspect.cleandoc(function.__doc__).replace("Returns\n", section, 1)
    return function


_INDENTED: dict[str, Any] = {"initial_indent": "    ", "subsequent_indent": "    "}


def options_of(function: Callable[..., Any]) -> dict[str, Declared]:
    return _DECLARED[function]
