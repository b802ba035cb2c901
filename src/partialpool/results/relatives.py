"""Whom a related group borrowed from, and what it is to be set against."""

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.fitting.fitted import Fitted
from partialpool.fitting.integrators.related_groups import jumps_in
from partialpool.fitting.related.posterior import posterior_of
from partialpool.posterior.given import Given
from partialpool.results.groups import expected
from partialpool.results.quantity import Quantity


def typical_values(fitted: Fitted, quantity: Quantity) -> Array:
    """For each group, the value of one with no effect of its own, in the same period."""
    typical, centres = expected(fitted, quantity)
    common = quantity.direction[0] * posterior_of(fitted, "variances").common()
    return typical.units.natural(centres + quantity.query.scale * common)


def standing_apart(fitted: Fitted, given: Given) -> Array:
    """The groups that have more likely than not jumped, the furthest first."""
    jumps = jumps_in(fitted) if given is None else None
    if jumps is None:
        return np.zeros(0, np.intp)
    order = np.argsort(-jumps.chances * abs(jumps.shifts), kind="stable")
    return jumps.groups[order[jumps.chances[order] > 0.5]]


def relatives_of(fitted: Fitted) -> str:
    return "neighbouring periods" if fitted.design.spec.over else "neighbours"


@frozen
class Lenders:
    names: list[str]  # of each group's relatives; empty if it has none
    shares: list[float]  # of its estimate, that came from them

    @classmethod
    def of(cls, fitted: Fitted, given: Given) -> "Lenders":
        posterior = posterior_of(fitted, given)
        names = posterior.relation.lenders()
        return cls(names.tolist(), np.where(names == "", 0, posterior.from_relatives()).tolist())

    def sentence(self, group: int, name: str, borrowed: float, value: str) -> str:
        whole, part = round(100 * borrowed), round(100 * min(self.shares[group], borrowed))
        if not self.names[group]:
            return f"{name} borrowed {whole}%, all of it from the population ({value})."
        return (
            f"{name} borrowed {whole}%: {part}% from {self.names[group]}, and {whole - part}% from "
            f"everyone else. Together they point to {value}."
        )
