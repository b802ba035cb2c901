"""Residuals that differ in size or follow each other in time, turned into independent ones.

A stratum's rows are divided by its SD ratio. Under AR(1), with r = ρ^gap to the group's previous
row, each row v becomes (v − r·v_previous) / √(1 − r²). A group's own intercept is projected out
afterwards. The parameters are the log ratios to the first stratum, and then one for ρ.

Once intercepts are projected out, a random walk is the limit ρ → 1, σ → ∞, and the likelihood may
be highest there. So ρ stops where the longest series cannot be told from a walk.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError
from partialpool.base.frozen import frozen
from partialpool.design.design import Design, Sample
from partialpool.engine.grouping import Grouping
from partialpool.engine.layout import RowMap
from partialpool.engine.products import Products, Rows, cross_products

_BATCHED_UP_TO = 500_000  # numbers in the whitened rows of a whole batch
_WALK = 0.01  # what the correlation loses over the longest series, at the limit of ρ


@frozen
class Series:
    """Each row's predecessor in its group."""

    previous: Array  # the row itself, where it is the first
    gaps: Array  # the distinct gaps, in units; the last is infinite
    gap_of: Array
    unit: float
    is_regular: bool  # gaps are small whole numbers of units, so ρ may be negative
    highest: float = 1.0  # the limit of ρ

    def rho(self, x: Array) -> Array:
        share = np.tanh(x) if self.is_regular else (1 + np.tanh(x)) / 2
        return np.asarray(self.highest * share)

    def per_unit_time(self, x: Array) -> Array:
        """ρ for rows that are one of the user's units apart."""
        return np.sign(self.rho(x)) * abs(self.rho(x)) ** (1 / self.unit)

    def per_step(self, rho: float) -> float:
        """From ρ for one of the user's units."""
        return float(np.sign(rho) * abs(rho) ** self.unit)

    def accumulated(self, values: Array, carried: Array) -> Array:
        """s = values + carried · s_previous along each series, by pointer doubling."""
        previous = self.previous
        while carried.any():
            values = values + carried * values.take(previous, axis=-1)
            carried, previous = carried * carried[previous], previous[previous]
        return values

    def carried(self, rho: Array) -> Array:
        """r for each row, from `[K, 1]` values of ρ."""
        powers = np.column_stack([rho.clip(-1 + 1e-12, 1 - 1e-12) ** self.gaps[:-1], 0 * rho])
        return powers.take(self.gap_of, axis=1)


def series_of(design: Design, sample: Sample, time: Array, name: str) -> Series:
    factor = sample.rowmap.layout.chain[0]
    groups = sample.rowmap.factors[factor]
    order = np.lexsort((time, groups.codes))
    follows = np.diff(groups.codes[order]) == 0
    later, earlier = order[1:][follows], order[:-1][follows]
    steps = time[later] - time[earlier]
    if not steps.all() or not len(steps):
        if not len(steps):
            raise PartialPoolError(f"No group has two values of {name!r}, so rows have no order.")
        row, seen = later[steps.argmin()], sample.observations
        raise PartialPoolError(
            f"The time {name!r} is repeated within a group: {time[row]:g} occurs in rows "
            f"{seen.position(earlier[steps.argmin()]):,} and {seen.position(row):,}, both of "
            f"{design.factors[factor].name} {design.factors[factor].label(groups.codes[row])!r}."
        )
    units = steps / steps.min()
    is_regular = bool(abs(units - np.rint(units)).max() < 1e-6 and np.median(units) <= 4)
    unit = float(steps.min() if is_regular else np.median(steps))
    gaps, which = np.unique(np.rint(units) if is_regular else steps / unit, return_inverse=True)
    previous, gap_of = np.arange(len(time)), np.full(len(time), len(gaps))
    previous[later], gap_of[later] = earlier, which
    longest = np.bincount(groups.codes[later], steps).max() / unit
    highest = 1 - _WALK / longest if design.spec.absorbs else 1.0
    return Series(previous, np.append(gaps, np.inf), gap_of, unit, is_regular, highest)


@frozen
class Whitened:
    rows: Rows  # with no weights
    log_weight: Array  # the change in log|W|
    ones: Array  # `[K, rows]`: the column of ones, whitened
    precision: Array  # `[K, rows]`: the square root of each row's weight
    carried: Array | None


@frozen
class Whitening:
    rowmap: RowMap
    rows: Rows
    absorbs: bool
    strata: Grouping | None = None  # whose SD ratios are parameters
    series: Series | None = None
    multipliers: Array | None = None  # `[K, rows]`: further weights, held fixed

    @property
    def start(self) -> Array:
        ratios = np.zeros(self.strata.size - 1 if self.strata else 0)
        return np.append(ratios, [0.2] if self.series else [])

    def log_prior(self, x: Array) -> Array | float:
        """Uniform on ρ, and on the log of each ratio."""
        return np.log1p(-(np.tanh(x[:, -1].clip(-15, 15)) ** 2)) if self.series else 0.0

    def scalars(self, x: Array) -> dict[str, Array]:
        return {"rho": self.series.per_unit_time(x[:, -1])} if self.series else {}

    def ratios(self, x: Array) -> Array:
        assert self.strata
        return np.exp(np.column_stack([np.zeros(len(x)), x[:, : self.strata.size - 1]]))

    def whitened(self, x: Array) -> Whitened:
        return self._by_multipliers if x.shape == (1, 0) else self._whitened(x)

    @cached_property
    def _by_multipliers(self) -> Whitened:
        return self._whitened(np.zeros((1, 0)))

    def _whitened(self, x: Array) -> Whitened:
        groups = self.rowmap.factors[self.rowmap.layout.chain[0]]
        count = self.rows.columns.shape[2]
        weights = np.ones((len(x), count)) if self.multipliers is None else self.multipliers
        if self.strata:
            weights = weights * self.strata.spread(self.ratios(x) ** -2)
        log_weight = (
            np.log(weights[:, weights[0] > 0]).sum(axis=1)
            if self.strata or self.multipliers is not None
            else np.zeros(len(x))
        )
        plain = np.ones((1, count)) if self.rows.weights is None else self.rows.weights
        precision, carried = np.sqrt(weights * plain), None
        if self.series:
            carried = self.series.carried(self.series.rho(x[:, -1:]))
            fresh = np.sqrt((1 - carried) * (1 + carried))
            log_weight = log_weight - 2 * np.log(fresh).sum(axis=1)

        def whiten(values: Array) -> Array:
            values = values * precision[:, None]
            if self.series and carried is not None:
                before = values.take(self.series.previous, axis=2)
                values = (values - carried[:, None] * before) / fresh[:, None]
            return values

        ones = whiten(np.ones((1, 1, count)))
        blocks = [whiten(block) for block in (self.rows.columns, *self.rows.terms)]
        if self.absorbs:
            total = np.maximum(groups.sum(ones**2), 1e-300)
            blocks = [b - ones * groups.spread(groups.sum(ones * b) / total) for b in blocks]
            log_weight = log_weight - np.log(total[:, 0] / groups.sum(plain)).sum(axis=1)
        return Whitened(
            Rows(blocks[0], tuple(blocks[1:]), None), log_weight, ones[:, 0], precision, carried
        )

    def products(self, x: Array) -> tuple[Products, Array]:
        # Most points of a batch of differences share their residual parameters.
        distinct, which = np.unique(x, axis=0, return_inverse=True) if x.size else (x, slice(None))
        if len(distinct) * self.rows.columns.size < _BATCHED_UP_TO:
            whitened = self.whitened(distinct)
            products = cross_products(self.rowmap, whitened.rows)
            change = whitened.log_weight
        else:
            each = (self.whitened(point[None]) for point in distinct)
            parts, changes = zip(
                *((cross_products(self.rowmap, w.rows), w.log_weight) for w in each), strict=True
            )
            products, change = Products.joined(list(parts)), np.concatenate(changes)
        if len(distinct) == 1:
            return products, change
        return products.select(which), change[which]

    def shares(self, x: Array) -> Array:
        """Each row's weight in its group's generalised mean: W times the column of ones."""
        whitened = self.whitened(x)
        shares = whitened.ones[0]
        if self.series and whitened.carried is not None:
            shares = shares / np.sqrt(1 - whitened.carried[0] ** 2)
            shares = shares - np.bincount(
                self.series.previous, whitened.carried[0] * shares, len(shares)
            )
        return shares * whitened.precision[0]

    def times(self, multipliers: Array) -> "Whitening":
        return replace(self, multipliers=multipliers)
