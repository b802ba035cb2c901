"""Numbers and names as they appear in sentences."""

import math

import numpy as np

from partialpool.design.design import Design
from partialpool.design.queries import Quantity


def number(value: float, digits: int = 3) -> str:
    """To a few significant digits, with no exponent in the everyday range."""
    if value == 0 or not math.isfinite(value):
        return f"{value:g}"
    places = digits - 1 - math.floor(math.log10(abs(value)))
    return f"{value:,.{max(places, 0)}f}" if -12 < places < 8 else f"{value:.{digits - 1}e}"


def amount(value: float) -> str:
    return f"{value:,.0f}" if float(value).is_integer() else number(value)


def decimals(errors: np.ndarray) -> int:
    """The places that show two digits of a typical standard error."""
    usable = errors[np.isfinite(errors) & (errors > 0)]
    return int(np.clip(1 - np.floor(np.log10(np.median(usable))), 0, 15)) if len(usable) else 3


def size_unit(design: Design) -> str:
    spec = design.spec
    return (
        "trials"
        if spec.family == "binomial"
        else f"units of {spec.exposure}"
        if spec.exposure
        else "rows"
    )


def quantity_name(design: Design, quantity: Quantity) -> str:
    """Such as "mean of score" or "slope of score on hours"."""
    spec = design.spec
    term = design.factors[quantity.factor].terms[quantity.term]
    y = spec.response_name
    if not quantity.is_level:
        return f"slope of {y} on {term}" + ("" if spec.is_gaussian else f" ({spec.link} scale)")
    if spec.is_gaussian:
        name = y if spec.se else f"{'mean' if spec.kind == 'means' else 'level'} of {y}"
    else:
        name = (
            f"proportion of {y}"
            if spec.family == "binomial"
            else f"rate of {y}" + (f" per {spec.exposure}" if spec.exposure else "")
        )
    return name if term == "Intercept" else f"{name} at {term}"


def group_name(design: Design, factor: int, group: int) -> str:
    own = design.factors[factor]
    return f"{own.name} {own.label(group)}"
