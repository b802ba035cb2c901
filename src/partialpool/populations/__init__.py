"""How a factor's groups resemble each other. No other package knows a population by its name.

A population is a module here that defines `POPULATION`, and its name in `PopulationName`.
"""

from importlib import import_module
from typing import Literal, get_args

from partialpool.base.errors import require_choice
from partialpool.populations.population import Population

PopulationName = Literal[
    "normal",
    "student",
    "drift",
    "neighbours",
]


def population_named(name: str) -> Population:
    require_choice("population", name, get_args(PopulationName))
    return import_module(f"{__name__}.{name}").POPULATION
