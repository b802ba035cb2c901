"""Puts each category's levels in the order that the formula states, and checks `contrasts=`."""

from collections.abc import Mapping
from dataclasses import replace

from partialpool.base.errors import PartialPoolError, unknown
from partialpool.data.labels import Labels
from partialpool.design.observations import Observations
from partialpool.design.spec import Spec


def with_levels_arranged(spec: Spec, seen: Observations) -> Observations:
    arranged: dict[str, Labels] = {}
    names: list[str] = []
    for part in spec.formula.predictors:
        if isinstance(values := seen.parts.get(part.name), Labels):
            arranged[part.name] = part.category.arranged(values, part.name)
            names += part.aliases
    for name in spec.contrasts if isinstance(spec.contrasts, Mapping) else ():
        if name in names:
            continue
        if name in seen.parts:
            raise PartialPoolError(
                f"contrasts= names {name!r}, which holds numbers. To make them categories, write "
                f"factor({name}) in the formula."
            )
        raise unknown("category for contrasts= named", name, names)
    return replace(seen, parts=seen.parts | arranged) if arranged else seen
