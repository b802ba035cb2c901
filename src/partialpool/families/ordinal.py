"""Ordered answers: P(y ≤ k) = F(c_k − η). The mean is the expected rating.

η keeps an intercept β₀, which the posterior treats as any other, and users read the thresholds
θ_k = c_k − β₀. The family's own parameters are the gaps between the cuts c. The cuts are placed so
that their mean, weighted by how much each is confounded with η, is 0. The gaps then say almost
nothing about β₀, and a group's expected rating rests on its η alone.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.families.bands import Band, band_of
from partialpool.families.binomial import Binomial
from partialpool.families.family import Family, Levels, Outcome, OutcomeReader, Tallied
from partialpool.families.links import LOGIT, PROBIT, ChanceLink
from partialpool.families.parameters import FamilyParameter, Reported
from partialpool.families.tally import Predicted, Tally

_FAR = 1e4  # the cut beyond the last level
_ROUNDING = 1e-12


@frozen
class Ordinal(Family):
    name, label, quantity = "ordinal", "ordinal", "expected rating"
    links = LOGIT, PROBIT
    settings = "labels", "numbers", "chosen"
    is_discrete = has_levels = True
    fits_totals = False
    lacking = "answers above the lowest", "answers below the highest"

    link: ChanceLink
    labels: Sequence[str] = ("1", "2")  # every level, in order
    numbers: Sequence[float] = (1.0, 2.0)
    chosen: Sequence[float] = (1.0, 1.0)  # how often; a level that nobody chose has no threshold

    @cached_property
    def _used(self) -> Array:
        return np.flatnonzero(self.chosen)

    @cached_property
    def _scores(self) -> Array:
        return np.asarray(self.numbers, float)[self._used]

    @cached_property
    def _overall(self) -> tuple[Array, Array]:
        """The cuts of all the answers together, and each cut's weight in their mean."""
        shares = np.asarray(self.chosen)[self._used] / sum(self.chosen)
        cuts = self.link.predictor(np.cumsum(shares)[:-1])
        weights = self.link.slope(cuts) * (shares[:-1] + shares[1:])
        return cuts, weights / weights.sum()

    @cached_property
    def _from_gaps(self) -> Array:
        """The `[gaps, cuts]` map."""
        weights = self._overall[1]
        rising = np.triu(np.ones((len(weights) - 1, len(weights))), 1)
        return rising - (rising @ weights)[:, None]

    @cached_property
    def cuts(self) -> Array:
        """`[cuts]`, or `[K, cuts]` for a batch."""
        return self.stacked_values(self.parameters) @ self._from_gaps

    @cached_property
    def _edges(self) -> Array:
        far = np.full((*self.cuts.shape[:-1], 1), _FAR)
        return np.concatenate([-far, self.cuts, far], axis=-1)

    @cached_property
    def parameters(self) -> tuple[FamilyParameter, ...]:
        inner = (self.labels[level] for level in self._used[1:-1])
        return tuple(FamilyParameter(f"width of {label}", "", np.exp, np.log) for label in inner)

    def reported(self, coefficients: Array) -> list[Reported]:
        thresholds = self.cuts - coefficients[..., :1]
        names = ["|".join(pair) for pair in pairwise(self.labels[level] for level in self._used)]
        return [Reported(f"threshold:{name}", thresholds[..., k]) for k, name in enumerate(names)]

    def starting_values(self, y: Array, mean: Array, size: Array) -> dict[str, float]:
        gaps = np.diff(self._overall[0])
        return {own.name: gap for own, gap in zip(self.parameters, gaps, strict=True)}

    def read(self, response: OutcomeReader) -> Outcome:
        return response.ratings()

    def tallied(self, y: Array, size: Array, offset: Array | None, frequency: Array) -> Tallied:
        tally = Tally(y * size, size, self._level(y)[None])
        return Tallied(tally, 0.0 if offset is None else offset, np.zeros(1))

    def _level(self, y: Array) -> Array:
        return np.searchsorted(self._scores, y).clip(max=len(self._scores) - 1)

    def _band(self, rows: Predicted) -> Band:
        assert rows.tally.detail is not None
        return band_of(self.link, self._edges, rows.tally.detail[0], rows)

    def derivatives(self, rows: Predicted, orders: range) -> list[Array]:
        band = self._band(rows)
        return rows.totalled([rows.tally.size * band.along_eta(k) for k in orders], orders)

    def along_own(self, rows: Predicted, weights: Mapping[int, Array | float]) -> Array:
        """Moving both of a row's cuts is moving its η back, which gives the lower cut's part."""
        band = self._band(rows)
        upper = sum(weight * band.along_upper(order) for order, weight in weights.items())
        both = sum(weight * band.along_eta(order + 1) for order, weight in weights.items())
        members = (band.levels[:, None] == np.arange(len(self._scores))) * rows.tally.size[:, None]
        upper, both = upper @ members, both @ members
        along_cuts = upper[..., :-1] - (both + upper)[..., 1:]
        return along_cuts @ self._from_gaps.T * self.stacked_values(self.parameters)

    def is_lowest(self, tally: Tally) -> Array:
        return tally.y <= tally.size * (self.bounds[0] + _ROUNDING * abs(self._scores).max())

    def is_highest(self, tally: Tally) -> Array:
        return tally.y >= tally.size * (self.bounds[1] - _ROUNDING * abs(self._scores).max())

    @property
    def bounds(self) -> tuple[float, float]:
        return float(self._scores[0]), float(self._scores[-1])

    @property
    def additive(self) -> Family:
        """For ratings as shares of their range."""
        return Binomial(LOGIT)

    @property
    def step(self) -> float:
        return float(np.diff(self._scores).min())

    def _over_cuts(self, function: Callable[[Array], Array], eta: Array, steps: Array) -> Array:
        pairs = zip(steps, self.cuts, strict=True)
        return np.asarray(sum(step * function(eta - cut) for step, cut in pairs))

    def mean(self, eta: Array) -> Array:
        rise = self._over_cuts(self.link.mean, eta, np.diff(self._scores))
        return np.minimum(self._scores[0] + rise, self._scores[-1])

    def slope(self, eta: Array) -> Array:
        return self._over_cuts(self.link.slope, eta, np.diff(self._scores))

    def predictor(self, mean: Array) -> Array:
        """From a table, on the scale of log odds between the ends, and then one Newton step."""
        (low, high), steps = self.bounds, np.diff(self._scores)
        reach = -float(self.link.predictor(np.array(1e-17)))
        grid = np.linspace(self.cuts[0] - reach, self.cuts[-1] + reach, 4001)
        above = self._over_cuts(self.link.mean, grid, steps)
        below = self._over_cuts(lambda gap: self.link.mean(-gap), grid, steps)
        with np.errstate(divide="ignore", invalid="ignore"):
            odds = np.log(np.maximum(mean - low, 0) / np.maximum(high - mean, 0))
            eta = np.interp(odds, np.log(above / below), grid)
            step = (mean - self.mean(eta)) / self.slope(eta)
        return np.where(np.isinf(odds), odds, eta + np.where(abs(step) < 1e-3, step, 0))

    @property
    def levels(self) -> Levels:
        numbers = np.array(self.numbers)
        numbers = numbers if (numbers % 1).any() else numbers.astype(np.int64)
        are_numbers = [f"{number:g}" for number in numbers] == list(self.labels)
        as_given = numbers if are_numbers else np.array(self.labels, object)
        return Levels(self.labels, as_given, self._used, sum(self.chosen), self.cuts)

    def variance(self, mean: Array, size: Array) -> Array:
        heights = (self._scores - self._scores[0]) ** 2
        square = self._over_cuts(self.link.mean, self.predictor(mean), np.diff(heights))
        return size * np.maximum(square - (mean - self._scores[0]) ** 2, 0)

    def _up_to(self, levels: Array, mean: Array) -> Array:
        eta = self.predictor(mean).clip(-_FAR / 2, _FAR / 2)
        return self.link.mean(self._edges[levels] - eta)

    def cdf(self, y: Array, mean: Array, size: Array) -> Array:
        return self._up_to(np.searchsorted(self._scores, y, side="right"), mean)

    def below(self, y: Array, mean: Array, size: Array) -> Array:
        return self._up_to(np.searchsorted(self._scores, y), mean)

    def quantiles(self, chances: Array, shares: Array, means: Array, size: Array) -> Array:
        eta = self.predictor(means)
        at_most = np.array([shares @ self.link.mean(cut - eta) for cut in self.cuts])
        return self._scores[(at_most < chances[:, None, None]).sum(axis=1)]

    def sample(self, mean: Array, size: Array, rng: np.random.Generator) -> Array:
        chances = np.maximum(rng.random(mean.shape), 1e-17)
        latent = self.predictor(mean) + self.link.predictor(chances)
        return self._scores[np.searchsorted(self.cuts, latent)]

    def latent_variance(self, typical: float) -> float:
        return self.link.latent_variance


FAMILY = Ordinal
