"""What expectation propagation leaves out of a likelihood.

It takes the rows' tilts ε as independent. In a wide group they all follow one effect, so it falls
short by log E[Π ε] − Σ log E[ε], and the more so as the SD grows. This is that shortfall.
"""

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.engine.products import Products
from partialpool.engine.solution import Solution
from partialpool.fitting.generalised.bends import Members, Shapes, anchors_of
from partialpool.fitting.generalised.laplace_error import plausible_variances
from partialpool.fitting.generalised.merged import MergedRows
from partialpool.fitting.generalised.sites import Sites
from partialpool.posterior.anchored import Anchors, Moments

_WIDE = 0.5  # the variance of a group's effect, above which two cumulants are not its shape


def wide_groups(root: Array, information: Array) -> Array:
    """At any plausible SDs. `root` is `[q, q]`, and `information` is the groups' `[q, G]`."""
    information = information.clip(0)
    variances = plausible_variances(root, information)
    return (information + 1 / variances[:, None]).min(axis=0) < 1 / _WIDE


@frozen
class Overlap:
    merged: MergedRows
    parts: list[tuple[Anchors, Members]]

    @classmethod
    def near(cls, merged: MergedRows, x: Array, sites: Sites) -> "Overlap":
        """Of the wide groups with several rows, in each factor that has no other within it."""
        outer, weight, parts = {outer for _, outer in merged.nested}, abs(sites.weight[0]), []
        for factor, root in enumerate(merged.patterns.roots(x)):
            grouping = merged.rowmap.factors[factor]
            information = grouping.sum(weight * merged.terms[factor][0] ** 2)
            is_chosen = wide_groups(root[0], information) & (grouping.counts > 1)
            if factor not in outer and is_chosen.any():
                parts.append((anchors_of(merged, factor, weight), Members.of(grouping, is_chosen)))
        return cls(merged, parts)

    def shortfall(self, x: Array, sites: Sites, products: Products, knows_beta: bool) -> Array:
        """At `[K, size]` points, whose sites have settled and have these sums."""
        total, coordinates = np.zeros(len(x)), self.merged.coordinates
        if not self.parts:
            return total
        solution = Solution(products, self.merged.patterns.roots(x))
        covariance = solution.beta_covariance
        if knows_beta:
            solution.hold(coordinates.beta(x))
            covariance = np.zeros_like(covariance)
        family, moments = coordinates.family(x), Moments(solution, covariance)
        for anchors, members in self.parts:
            own = sites.of_rows(members.rows)
            total += Shapes(self.merged, family, moments, own, anchors, members).log_excess()
        return total
