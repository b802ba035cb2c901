"""Summaries that stay sensible for a group with no data of its own.

Under a flat prior on τ, a new group's rate has no mean, so it gets its median. With few groups or
rare events, τ's long tail can drag that median, or a proportion's mean, far from every real group.
The estimate is then the one at the estimated variances. The interval always keeps the whole tail.
"""

from dataclasses import replace

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.fitting.fitted import Fitted
from partialpool.posterior.given import Given, knows_variances
from partialpool.posterior.mixture import Mixture
from partialpool.posterior.query import Query
from partialpool.results.units import Units

_DRAGGED = 0.4  # on the link scale: half as much again, in a rate or in the odds


@frozen
class Asked:
    query: Query
    units: Units
    is_new: Array

    def __getitem__(self, index: Array | slice) -> "Asked":
        return Asked(self.query[index], self.units[index], self.is_new[index])


def summary(
    fitted: Fitted, asked: Asked, mixture: Mixture, level: float, given: Given
) -> dict[str, Array]:
    """`mixture` is the posterior of the query."""
    units, is_new = asked.units, asked.is_new
    units = replace(units, doubt=None) if given == "all" else units
    has_tail = not knows_variances(given) and fitted.design.patterns.size > 0
    if not (has_tail and units.to_natural and is_new.any()):
        return units.summary(mixture, level)
    found = units.summary(mixture, level, is_new & units.is_unbounded)
    if given is None and fitted.shaped(fitted.subject(None)):
        return found  # a shape is learned only from many groups, and moves the estimate by right
    held = fitted.posterior("variances").marginal(asked.query[is_new]).mixture
    steady = units[is_new].summary(held, level, units.is_unbounded)["estimate"]
    estimate = found["estimate"].copy()
    both = units.inside(np.array([estimate[is_new], steady]))
    is_dragged = np.ptp(Units.of(fitted.design).link(both), axis=0) > _DRAGGED
    inside = steady.clip(found["lower"][is_new], found["upper"][is_new])
    estimate[is_new] = np.where(is_dragged, inside, estimate[is_new])
    return found | {"estimate": estimate}
