"""Sampling weights and sampled clusters, as what each row is worth.

Each group's weights are scaled to sum to its effective size: the independent rows whose mean would
be as precise as its weighted mean. With m a row's size and W = Σwm, a cluster's total has variance

    κσ² [(1 − ρ) Σw²m + ρW²]

and the effective size is the group's W² over its clusters' sum of that, less the σ². Kish's formula
is κ = 1 and ρ = 0. A group has too few clusters to show its own κ and ρ, so all groups share them.
They come from matching three sums of squared residuals to their expectations: the rows' weighted by
w, which gives σ²; the rows' weighted by w²; and the clusters' totals.
"""

from dataclasses import replace

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError, counted
from partialpool.base.frozen import frozen
from partialpool.design.observations import Observations
from partialpool.design.spec import Spec
from partialpool.engine.grouping import Grouping

_TINY = 1e-300
_RHOS = np.linspace(0, 1, 2001) ** 2  # closest near 0, where large clusters make ρ matter most


@frozen
class _Sampled:
    """Rows whose weights are on Kish's scale. A part is one cluster's rows in one group."""

    groups: Grouping
    parts: Grouping
    owners: Grouping  # each part's group
    weights: Array
    sizes: Array

    @property
    def totals(self) -> Array:
        return np.maximum(self.groups.sum(self.weights * self.sizes), _TINY)

    def part_variances(self, rho: float) -> Array:
        """Of each part's weighted total, over κσ²."""
        masses = self.weights * self.sizes
        return (1 - rho) * self.parts.sum(self.weights * masses) + rho * self.parts.sum(masses) ** 2

    def expected_row_squares(self, rho: float) -> Array:
        """Of each row's residual from its group's mean, over σ²."""
        totals, spread = self.totals, self.groups.spread
        in_part = self.parts.spread(self.parts.sum(self.weights * self.sizes))
        with_mean = ((1 - rho) * self.weights + rho * in_part) / spread(totals)
        of_mean = spread(self.owners.sum(self.part_variances(rho)) / totals / totals)
        return (1 - rho) * self.sizes + self.sizes**2 * (rho - 2 * with_mean + of_mean)

    def expected_part_squares(self, rho: float) -> Array:
        variances = self.part_variances(rho)
        shares = self.parts.sum(self.weights * self.sizes) / self.owners.spread(self.totals)
        in_group = self.owners.spread(self.owners.sum(variances))
        return variances * (1 - 2 * shares) + in_group * shares**2

    def correlation(self, residuals: Array) -> float:
        """ρ's posterior mean, under a flat prior: a few clusters can agree by chance.

        The clusters' sum of squares is taken as a χ². Both expectations are straight lines in ρ.
        """
        by_rows = self.weights**2 @ residuals**2
        by_parts = (self.parts.sum(self.weights * residuals) ** 2).sum()
        if by_rows <= 0:
            return 0.0
        rows = [self.weights**2 @ self.expected_row_squares(rho) for rho in (0.0, 1.0)]
        parts = np.array([self.expected_part_squares(rho) for rho in (0.0, 1.0)])
        expected = np.interp(_RHOS, [0, 1], parts.sum(axis=1)) / np.interp(_RHOS, [0, 1], rows)
        df = min(self.parts.size - self.groups.size, parts[0].sum() ** 2 / (parts[0] @ parts[0]))
        log_density = -df / 2 * (np.log(expected) + by_parts / by_rows / expected)
        masses = np.exp(log_density - log_density.max()) * np.gradient(_RHOS)
        return float(_RHOS @ masses / masses.sum())

    def inflation(self, residuals: Array, rho: float) -> float:
        """κ, which is not 1 where the rows of large weight lie nearer to the mean, or further."""
        expected, squares = self.expected_row_squares(rho), residuals**2
        once, twice = self.weights, self.weights**2
        if once @ squares <= 0 or twice @ expected <= 0:
            return 1.0
        return float((twice @ squares) / (twice @ expected) * (once @ expected) / (once @ squares))


def discounted(spec: Spec, seen: Observations, groups: Grouping, name: str) -> Observations:
    """The rows of a survey, weighted by what they are worth within the `groups` called `name`."""
    assert seen.sampling is not None
    rows = Grouping(np.arange(len(seen.response)), len(seen.response))
    parts = rows if seen.clusters is None else groups.crossed_with(seen.clusters.grouping)[0]
    owners = Grouping(groups.codes[parts.member], groups.size)
    sizes, masses = seen.sizes, seen.sampling * seen.sizes
    to_kish = groups.sum(masses) / np.maximum(groups.sum(seen.sampling * masses), _TINY)
    sampled = _Sampled(groups, parts, owners, seen.sampling * groups.spread(to_kish), sizes)
    totals = sampled.totals
    means = groups.sum(sampled.weights * seen.response) / totals
    residuals = seen.response - sizes * groups.spread(means)

    rho, notes = 0.0, []
    if parts.size < rows.size:
        _require_several_clusters(spec, owners, name)
        rho = sampled.correlation(residuals)
    if seen.clusters is not None and parts.size > len(seen.clusters.levels):
        notes.append(_on_shared_clusters(spec, sampled, seen.clusters.codes, rho, name))
    variances = sampled.inflation(residuals, rho) * owners.sum(sampled.part_variances(rho))
    # A weighted mean is no noisier than one of its rows.
    lone = groups.sum(sampled.weights * sizes) / np.maximum(groups.sum(sampled.weights), _TINY)
    effective = np.maximum(totals**2 / np.maximum(variances, _TINY), lone)
    worth = sampled.weights * groups.spread(effective / totals)
    seen = replace(seen, notes=(*seen.notes, *notes))
    if spec.family.is_linear:
        return replace(seen, precision=worth, independent_count=float(worth.sum()))
    return replace(seen, frequency=worth)


def _require_several_clusters(spec: Spec, owners: Grouping, name: str) -> None:
    if owners.counts.max() == 1:
        raise PartialPoolError(
            f"Each group of {name!r} lies in one cluster of {':'.join(spec.psu)!r}, so chance in "
            "the choice of clusters cannot be told from real differences. If the clusters are the "
            "groups themselves, leave out psu=."
        )


def _on_shared_clusters(
    spec: Spec, sampled: _Sampled, clusters: Array, rho: float, name: str
) -> str:
    """Groups that share clusters err together, which pooling would take for agreement.

    That is allowed while it is small beside the uncertainty in τ², which is about √(2/G) of a
    group's variance and which the posterior carries.
    """
    parts, owners, count = sampled.parts, sampled.owners, sampled.groups.size
    sds = np.sqrt(np.maximum(owners.sum(sampled.part_variances(rho)), _TINY))
    loads = parts.sum(sampled.weights * sampled.sizes) / owners.spread(sds)
    of_part = clusters[parts.member]
    shared = rho * ((np.bincount(of_part, loads) ** 2).sum() - loads @ loads)
    found = (
        f"{counted((np.bincount(of_part) > 1).sum(), 'cluster')} of {':'.join(spec.psu)!r} "
        f"reached several groups of {name!r}"
    )
    if shared / (count * (count - 1)) > np.sqrt(0.5 / count):
        raise PartialPoolError(
            f"{found}, so those groups' errors are too alike to pool as independent. If the "
            "clusters' labels start again in each stratum or group, give psu= both columns. If "
            f"clusters do cut across groups, leave out psu= and add (1 | {':'.join(spec.psu)}) to "
            "a formula for pp.fit."
        )
    return f"{found}. If their labels start again in each stratum or group, give psu= both columns."
