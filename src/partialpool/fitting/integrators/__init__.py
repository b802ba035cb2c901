"""The ways to integrate the groups' effects out of a likelihood.

An integrator is a module here that defines `INTEGRATOR`, and its name in `IntegratorName`. The
first one in that list that suits a model fits it.
"""

from collections.abc import Iterator
from importlib import import_module
from typing import Literal, get_args

from partialpool.fitting.fitted import Integrator

IntegratorName = Literal[
    "related_groups",
    "closed_form",
    "scale_mixture",
    "heavy_noise",
    "many_variances",
    "whitened",
    "quadrature",
    "product_quadrature",
    "propagation",
    "laplace",
]


def integrators() -> Iterator[tuple[str, type[Integrator]]]:
    """Each is imported only when it is reached."""
    for name in get_args(IntegratorName):
        yield name, import_module(f"{__name__}.{name}").INTEGRATOR
