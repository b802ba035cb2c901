"""A family's own parameters, as a plan states them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from partialpool.base.errors import PartialPoolError, require_number
from partialpool.design.spec import Spec


def with_shares(spec: Spec, shares: Sequence[float] | None) -> tuple[Spec, dict[str, float]]:
    """Gives an ordinal family the levels 1, 2, ..., and the intercept at which they have shares."""
    if (shares is not None) != spec.family.has_levels:
        raise PartialPoolError(
            "An ordinal plan, and no other, needs shares=: each answer's share at the baseline."
        )
    if shares is None:
        return spec, {}
    chosen = [require_number("Each share", share, above=0) for share in shares]
    if len(chosen) < 2 or not np.isclose(sum(chosen), 1, atol=0.011):
        raise PartialPoolError(f"shares= must be two or more that add up to 1, not {shares!r}.")
    numbers = list(range(1, len(chosen) + 1))
    settings = {"labels": list(map(str, numbers)), "numbers": numbers, "chosen": chosen}
    family, unused = spec.family.with_settings(settings), np.ones(1)
    family = family.with_values(family.starting_values(unused, unused, unused))  # they fit exactly
    assert family.levels
    first = family.link.predictor(np.array(chosen[0] / sum(chosen)))
    return replace(spec, family=family), {"Intercept": float(family.levels.cuts[0] - first)}


def stated_scalars(
    spec: Spec, given: Mapping[str, float | None], extra_zeros: float | None
) -> dict[str, float]:
    family = spec.family
    scalars = {name: require_number(name, v, above=0) for name, v in given.items() if v is not None}
    named = [own for own in family.parameters if own.description]
    needed = ["sigma"] if family.is_linear else [own.name for own in named]
    if scalars.keys() != set(needed):
        wanted = " and ".join(f"{name}=" for name in needed)
        raise PartialPoolError(
            f"A plan for the {family.label} family "
            + (
                f"needs {wanted}, and no other scale."
                if needed
                else "takes no sigma= or dispersion=."
            )
        )
    for own in named:
        require_number(own.name, scalars[own.name], at_least=own.bounds[0], below=own.bounds[1])
    if family.has_extra_zeros:
        chance = require_number("zero_inflated", extra_zeros, above=0, below=1)
        scalars[family.parameters[-1].name] = float(np.log(chance / (1 - chance)))
    return {name: float(value) for name, value in family.values.items()} | scalars
