"""Each group's average over all the data's rows, where the link is not a straight line.

The value is V = Σ w_k h(η_k) over the profile's rows k, with h the inverse link. It is written as
h(ℓ + s(ℓ)), so that a posterior of linear combinations can answer for it:

    ℓ = Σ a_k η_k + a constant, with a_k ∝ w_k h′(η_k) at the estimates, is V's tangent;
    s is such that h(ℓ + s(ℓ)) is V when every η_k moves by as much as ℓ does.

So it is exact in the intercepts, and right to first order in all else. What the profile leaves out,
and the uncertainty in a group's own slopes, spread each η_k: that enters as two points, ± its SD.
"""

from dataclasses import replace

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.design.place import Place
from partialpool.design.profile import Profile
from partialpool.engine.newton import chunks
from partialpool.fitting.fitted import Fitted
from partialpool.posterior.query import Query
from partialpool.results.extra_zeros import Counted, zero_columns_at
from partialpool.results.profiles import row_coefficients
from partialpool.results.units import Bend, Units

_FINE, _COARSE = 1025, 25  # knots of s
_BUDGET = 4_000_000  # knots times made-up rows times curves
_SLIGHT = 1e-3  # a variance on the link scale that moves no average by 0.05%


@frozen
class _Rows:
    """The profile's rows, as each group would have had them."""

    profile: Profile
    gaps: Array  # the profile's values less their means
    shared: Array  # these three are from `row_coefficients`
    lines: Array
    varying: Array
    slopes: tuple[Array, Array] | None  # lines with uncertain coefficients, and their covariances

    @property
    def is_shared(self) -> bool:
        """Whether groups differ in their intercepts alone."""
        return len(self.lines) == 1 and self.slopes is None

    def steps(self, groups: slice) -> tuple[Array, Array]:
        """The `[1 or 2, rows, groups]` η less its mean, and the weights that go with them."""
        shared, lines, left = self.shared, self.lines, self.profile.leftover
        own = self.varying[:, slice(1) if self.is_shared else groups]
        steps = (shared @ self.gaps)[:, None] + self.gaps[lines].T @ own
        variance = shared @ left @ shared + 2 * shared @ left[:, lines] @ own
        variance += (left[np.ix_(lines, lines)] @ own * own).sum(axis=0)
        if self.slopes is not None:
            terms, covariance = self.gaps[self.slopes[0]], self.slopes[1][..., groups]
            variance = variance + np.tensordot((terms[:, None] * terms).T, covariance)
        weights = self.profile.weights[None, :, None]
        if variance.max() < _SLIGHT:
            return steps[None], weights
        sd = np.sqrt(variance.clip(0))
        return np.array([steps - sd, steps + sd]), weights / 2

    def tangent(self, units: Units, centres: Array) -> Array:
        """The `[lines, groups]` averages of the profile's values, with the weights a_k."""
        if self.is_shared and units.is_multiplicative:  # then they are the same for every group
            centres = centres[:1]
        tangent = np.empty((len(self.gaps), len(centres)))
        for part in chunks(len(centres), 2 * len(self.profile.weights)):
            steps, weights = self.steps(part)
            pull = (weights * (units.slope(centres[part] + steps) + 1e-300)).sum(axis=0)
            tangent[:, part] = self.profile.values @ (pull / pull.sum(axis=0))
        return tangent

    def middles(self, centres: Array) -> Array:
        return centres.mean(keepdims=True) if self.is_shared else centres

    def bend(self, units: Units, centres: Array) -> Bend:
        middles = self.middles(centres)
        count = np.clip(_BUDGET // (len(middles) * len(self.profile.weights)), _COARSE, _FINE)
        return Bend(middles, self.shifts(units, middles, Bend.knots(count)))

    def shifts(self, units: Units, middles: Array, knots: Array) -> Array:
        """s, at `[knots, curves]` distances from the middles."""
        shifts = np.empty((len(knots), len(middles)))
        for part in chunks(len(middles), 2 * len(self.profile.weights)):
            steps, weights = self.steps(part)
            for some in chunks(len(knots), steps.size):
                points = middles[part] + knots[some, None]
                averages = units.link_of_average(points[:, None, None] + steps, weights)
                shifts[some, part] = averages - points
        return shifts


@frozen
class RowAverage:
    fitted: Fitted
    place: Place
    profile: Profile

    @property
    def has_slopes(self) -> bool:
        """Whether any group's effect differs from row to row."""
        factors, place = self.fitted.design.factors, self.place
        return any(place.row_product(c) for f in place.lineage for c in factors[f].columns)

    def about(self, effects: list[Array], is_uncertain: bool) -> tuple[Query, Units]:
        """ℓ and its units, exact at these effects."""
        fitted, place, profile = self.fitted, self.place, self.profile
        units, (rows, centres) = Units.of(fitted.design), self._rows(effects, is_uncertain)
        tangent = rows.tangent(units, centres)
        query = place.query(lambda product: tangent[profile.products.index(product)])
        found = query.at(fitted.estimates.beta, effects)
        query = replace(query, offset=query.offset + centres - found)

        if not units.is_multiplicative:
            return query, replace(units, bend=rows.bend(units, centres))
        shifts = rows.shifts(units, rows.middles(centres), np.zeros(1))  # s is a constant
        query = replace(query, offset=query.offset + shifts[0])
        if fitted.family.has_extra_zeros:
            return self._counted(rows).included(fitted, query, units)
        return query, units

    def bends(self, others: list[Units]) -> list[Bend]:
        """s for other curves of η than the mean, with the same ℓ."""
        rows, centres = self._rows(self.fitted.modes, is_uncertain=True)
        return [rows.bend(units, centres) for units in others]

    def _rows(self, effects: list[Array], is_uncertain: bool) -> tuple[_Rows, Array]:
        """And each group's mean η."""
        profile = self.profile
        shared, lines, varying = row_coefficients(
            self.fitted, self.place, profile.products, effects
        )
        shared = shared - profile.absorbed
        mean = profile.values @ profile.weights
        slopes = self._slope_covariance() if is_uncertain and self.has_slopes else None
        rows = _Rows(profile, profile.values - mean[:, None], shared, lines, varying, slopes)
        return rows, shared @ mean + mean[lines] @ varying

    def _counted(self, rows: _Rows) -> Counted:
        """Each of the profile's rows has its own extra zeros, and counts by its expected count."""
        profile, parts = self.profile, []
        for part in chunks(self.place.size, 4 * len(profile.weights)):
            steps, weights = rows.steps(part)
            pull = (weights * np.exp(steps - steps.max(axis=(0, 1)))).sum(axis=0)
            columns = zero_columns_at(
                self.place, lambda p: profile.values[profile.products.index(p), :, None], part
            )
            parts.append(Counted.over(self.fitted, columns, pull / pull.sum(axis=0)))
        return Counted.joined(parts)

    def _slope_covariance(self) -> tuple[Array, Array]:
        """The profile's line for each of the factor's own terms, and their covariances."""
        place, design = self.place, self.fitted.design
        columns = design.factors[place.factor].columns
        lines = np.array([self.profile.products.index(place.row_product(c)) for c in columns])
        held = np.array([np.broadcast_to(place.group_value(c), place.size) for c in columns])
        mapping = design.effect_map(place.factor)
        standard = self.fitted.mode_covariance(place.factor)
        covariance = np.einsum("ta,abg,ub->tug", mapping, standard, mapping, optimize=True)
        return lines, covariance * held[:, None] * held
