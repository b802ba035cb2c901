"""Numbers and names as they appear in sentences."""

import math
import re
from collections.abc import Sequence

import numpy as np

from partialpool.design.design import Design
from partialpool.results.units import Units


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
    return places_for(float(np.median(usable)) if len(usable) else 0)


def places_for(error: float) -> int:
    """The places that show two digits of one standard error."""
    return min(max(1 - math.floor(math.log10(error)), 0), 15) if 0 < error < math.inf else 3


def joined(names: Sequence[str], most: int = 6) -> str:
    """Such as "a, b and c"."""
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def exposure_name(design: Design) -> str | None:
    """What a rate is per, whether it came as `exposure=` or as an offset."""
    spec = design.spec
    if not (spec.formula.offsets and Units.of(design).is_multiplicative):
        return spec.exposure
    offset = " + ".join(part.name for part in spec.formula.offsets)
    logged = re.fullmatch(r"log\(([^()]*)\)", offset)
    return logged[1] if logged else f"exp({offset})"


def link_name(design: Design) -> str:
    """The scale on which a model of counts has its coefficients and SDs."""
    return design.arms.pooled_as if design.arms else design.spec.family.link.name


def size_unit(design: Design) -> str:
    """What the table's `n` counts."""
    if design.arms and design.spec.exposure:
        return f"units of {design.spec.exposure}"
    if design.spec.family.has_trials:
        return "trials"
    return f"units of {design.spec.exposure}" if design.spec.exposure else "rows"


def size_in_words(design: Design, size: float) -> str:
    """Such as "1 row" or "1,200 trials"."""
    return f"{amount(size)} {size_unit(design).removesuffix('s' if size == 1 else '')}"


def group_name(design: Design, factor: int, group: int) -> str:
    """Such as "county LAKE", but not "store store 12"."""
    own, when = design.factors[factor], ""
    labels = [key.text(group) for key in own.keys.values()]
    if design.spec.over:
        when = f" in {design.spec.over} {labels.pop()}"
    label = ":".join(labels)
    is_named = label.lower().startswith(f"{own.name.lower()} ")
    return (label if is_named else f"{own.name} {label}") + when
