"""The rows of a generalised model, sorted by group, with equal ones added together."""

from collections.abc import Callable, Mapping
from dataclasses import field, replace
from functools import cached_property

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.data.labels import Labels
from partialpool.design.design import Design, Sample
from partialpool.engine.grouping import Grouping, is_ones
from partialpool.engine.layout import RowMap, arrange
from partialpool.engine.newton import chunks
from partialpool.engine.patterns import Patterns
from partialpool.engine.products import Products, Rows, cross_products
from partialpool.families.family import Family
from partialpool.families.tally import Predicted, Tally
from partialpool.fitting.values import Values


@frozen
class Coordinates:
    """The parts of the search's `[K, size]` points: the covariances, the family's own, and β."""

    patterns: Patterns
    unbound: Family

    @property
    def beta_start(self) -> int:
        return self.patterns.size + len(self.unbound.parameters)

    @property
    def of_family(self) -> slice:
        return slice(self.patterns.size, self.beta_start)

    def family(self, x: Array) -> Family:
        return self.unbound.at(x[:, self.of_family])

    def beta(self, x: Array) -> Array:
        return x[:, self.beta_start :]

    def values(self, x: Array) -> Values:
        scalars = {name: np.ravel(value) for name, value in self.family(x).values.items()}
        return Values(beta=self.beta(x), roots=self.patterns.roots(x), scalars=scalars)


@frozen(kw_only=True)
class MergedRows:
    coordinates: Coordinates
    rowmap: RowMap
    fixed: Array  # [p, rows]
    offset: Array
    terms: tuple[Array, ...]  # [1, q, rows] for each factor
    tally: Tally
    totals: Array  # for the family's constant
    nested: Mapping[tuple[int, int], Grouping] = field(default_factory=dict)  # as in `Design`
    shift: float = 0.0  # what stand-in rows leave out of the log-likelihood

    def __len__(self) -> int:
        return len(self.offset)

    @property
    def patterns(self) -> Patterns:
        return self.coordinates.patterns

    def base(self, x: Array) -> Array:
        """Xβ plus the offset."""
        eta = self.coordinates.beta(x) @ self.fixed
        eta += self.offset
        return eta

    def at(self, eta: Array) -> Predicted:
        return Predicted(self.tally, eta)

    def constant(self, family: Family) -> Array | float:
        return family.constant(self.totals) + self.shift

    def steadied(self, weight: Array) -> Array:
        """Weights of 0 or more that keep each innermost group's total, unless that is slight."""
        groups, positive = self.rowmap.factors[self.rowmap.layout.chain[0]], np.maximum(weight, 0)
        kept = groups.sum(weight) / np.maximum(groups.sum(positive), 1e-300)
        return positive * groups.spread(np.maximum(kept, 0.05))

    def working(self, family: Family, rows: Predicted) -> Products:
        """The Gaussian model that has the same score and curvature."""
        if family.is_log_concave:
            return self.linearised(rows.eta, lambda part: family.slopes(rows[part]))
        score, weight = family.slopes(rows)
        weight = self.steadied(weight)
        return self.linearised(rows.eta, lambda part: (score[:, part], weight[:, part]))

    def linearised(self, eta: Array, slopes: Callable[[slice], tuple[Array, Array]]) -> Products:
        """`slopes` gives a stretch of rows' scores and weights: stretches stay in the cache."""
        weights, columns = np.empty(eta.shape), np.empty((len(eta), len(self.fixed) + 1, len(self)))
        columns[:, :-1] = self.fixed
        for part in chunks(len(self), 6 * len(eta)):
            score, weight = slopes(part)
            weights[:, part] = weight = np.maximum(weight, 1e-12 * self.tally.size[part])
            columns[:, -1, part] = (
                eta[:, part] - self.offset[part] + score / np.maximum(weight, 1e-300)
            )
        return cross_products(self.rowmap, Rows(columns, self.terms, weights))

    @cached_property
    def one_sided(self) -> list[Array]:
        """For each factor, the groups with no events or nothing else: no effect is too extreme."""
        family = self.coordinates.unbound
        totals = (self.tally.merged(grouping) for grouping in self.rowmap.factors)
        return [(family.is_lowest(t) | family.is_highest(t)) & (t.size > 0) for t in totals]


def merged_rows(design: Design, sample: Sample) -> MergedRows:
    seen, rows, family = sample.observations, sample.rows, design.spec.family
    frequency = np.ones(len(seen.response)) if seen.frequency is None else seen.frequency
    tally, offset, totals = family.for_rows(seen.covariates).tallied(
        seen.response, seen.sizes, seen.offset, frequency
    )
    if seen.frequency is not None:
        tally = tally.times(frequency)
    if tally.size.min() == tally.size.max():  # then it needs no memory
        tally = replace(tally, size=np.broadcast_to(tally.size[0], len(tally)))
    # A known mean is a further offset.
    minus_known = rows.columns[0, -1] if seen.offset is None else rows.columns[0, -1] + seen.offset
    offset = offset - (minus_known[0] if np.ptp(minus_known) < 1e-9 else minus_known)
    lines = [offset] if np.ndim(offset) else []

    factors = sample.rowmap.factors
    same = _equal_rows(sample, [*lines, *(() if tally.detail is None else tally.detail)])
    finest = (*sample.rowmap.chain_pairs, factors[sample.rowmap.layout.chain[0]])[0]
    keep = finest.order if same is None else same.member
    groupings = [Grouping(factor.codes[keep], factor.size) for factor in factors]
    return MergedRows(
        coordinates=Coordinates(design.patterns, family),
        rowmap=arrange(groupings, sample.rowmap.layout.widths, design.nested),
        fixed=rows.columns[0, :-1].take(keep, axis=1),
        offset=offset[keep] if lines else np.broadcast_to(offset, len(keep)),
        terms=tuple(z[..., : len(keep)] if is_ones(z) else z.take(keep, 2) for z in rows.terms),
        tally=tally[keep] if same is None else tally.merged(same),
        totals=totals,
        nested=design.nested,
        shift=seen.loglik_shift,
    )


def _equal_rows(sample: Sample, lines: list[Array]) -> Grouping | None:
    """Rows with the same groups, predictors and `lines`, unless one has too many values."""
    others = list(sample.rowmap.factors)
    same = others.pop(sample.rowmap.layout.chain[0])
    if same.size == len(same.codes):
        return None
    for values in (*sample.observations.parts.values(), *lines):
        for line in [values.codes] if isinstance(values, Labels) else np.atleast_2d(values):
            if len(line) > 2000 and len(np.unique(line[:2000])) > 1000:
                return None
            if np.ptp(line.astype(float)) > 0:
                distinct, codes = np.unique(line, return_inverse=True)
                others.append(Grouping(codes, len(distinct)))
    for other in others:
        same = same.crossed_with(other)[0]
    return same
