"""From a log odds ratio or log rate ratio θ to a difference or a ratio, at each group's level.

The level is the two arms' joint proportion or rate. With θ it fixes both arms' values. Its
posterior is Jeffreys', apart from θ's and from every other group's, and is carried into the result.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.design.arms import Arms
from partialpool.engine.newton import chunks
from partialpool.families.links import LOG, LOGIT, Link
from partialpool.posterior.mixture import Mixture
from partialpool.results.units import Units, summary_of_draws

_SCORES = np.linspace(-3.6, 3.6, 13)  # where quantiles are found; they are nearly straight between
_POINTS, _STRIDE = 987, 610  # a Fibonacci lattice, over θ and the level
_LEVELS = 48  # in the chance of lying under a threshold
_LARGEST = 25.0  # θ


def _even_scores(count: int) -> Array:
    from scipy.special import ndtri

    return np.asarray(ndtri((np.arange(count) + 0.5) / count))


def _between(knots: Array, scores: Array) -> Array:
    """`[_SCORES, G]` quantiles at `[n, 1 or G]` other normal scores."""
    places = (scores - _SCORES[0]) / (_SCORES[1] - _SCORES[0])
    steps = places.astype(np.intp).clip(0, len(_SCORES) - 2)
    low, high = (np.take_along_axis(knots, steps + side, axis=0) for side in (0, 1))
    return low + (places - steps) * (high - low)


@frozen(kw_only=True)
class ArmUnits(Units):
    arms: Arms

    def __getitem__(self, groups: Array | slice) -> "ArmUnits":
        return replace(self, arms=self.arms[groups])

    @property
    def _link(self) -> Link:
        return LOGIT if self.arms.has_trials else LOG

    @property
    def _is_odds_or_rates(self) -> bool:
        """Whether the value is exp θ, whatever the level."""
        return self.arms.scale == ("odds_ratio" if self.arms.has_trials else "ratio")

    @property
    def keeps_order(self) -> bool:
        return self._is_odds_or_rates

    @property
    def bounds(self) -> tuple[float, float]:
        return (-np.inf, np.inf) if self.arms.scale == "difference" else (0, np.inf)

    @cached_property
    def _shares(self) -> Array:
        sizes = self.arms.sizes + 1e-300
        return sizes / sizes.sum(axis=0)

    @cached_property
    def _level_knots(self) -> Array:
        """The levels' quantiles, on the link scale."""
        from scipy.special import betaincinv, gammaincinv, ndtr

        events, sizes = self.arms.totals.sum(axis=0), self.arms.sizes.sum(axis=0)
        chances = ndtr(_SCORES)[:, None]
        if self.arms.has_trials:
            return LOGIT.predictor(betaincinv(events + 0.5, sizes - events + 0.5, chances))
        return np.log(gammaincinv(events + 0.5, chances) / np.where(sizes > 0, sizes, 1))

    def _levels(self, scores: Array) -> Array:
        return self._link.mean(_between(self._level_knots, scores))

    def _value(self, theta: Array, level: Array) -> Array:
        ratio, (old, new) = np.exp(np.clip(theta, -_LARGEST, _LARGEST)), self._shares
        if self._is_odds_or_rates:
            return ratio
        if self.arms.has_trials:  # the root of a quadratic
            linear = old + new * ratio - level * (ratio - 1)
            root = np.sqrt((linear**2 + 4 * old * (ratio - 1) * level).clip(0))
            baseline = (2 * level / (linear + root).clip(1e-300)).clip(0, 1)
            ratio = ratio / (1 + (ratio - 1) * baseline)
        else:
            baseline = level / (old + new * ratio)
        return baseline * (ratio - 1) if self.arms.scale == "difference" else ratio

    def _theta(self, value: float, level: Array) -> Array:
        """The inverse of `_value`. Beyond what the level allows, it is as far as θ goes."""
        old, new = self._shares
        if self.arms.scale == "difference":
            pair = np.array([level - new * value, level + old * value])
        else:
            pair = np.array([level, level * value]) / (old + new * value)
        pair = pair.clip(1e-300, 1 - 1e-16 if self.arms.has_trials else None)
        return np.diff(self._link.predictor(pair), axis=0)[0].clip(-_LARGEST, _LARGEST)

    def natural(self, values: Array) -> Array:
        """At the levels' medians."""
        return self._value(values, self._link.mean(self._level_knots[len(_SCORES) // 2]))

    def drawn(self, values: Array, rng: np.random.Generator) -> Array:
        if self._is_odds_or_rates:
            return np.exp(values)
        return self._value(values, self._levels(rng.normal(size=np.shape(values) or 1)))

    def below(self, mixture: Mixture, threshold: float) -> Array:
        count = mixture.means.shape[1]
        if self._is_odds_or_rates:
            return mixture.cdf(np.full(count, np.log(threshold)))[0]
        is_neutral = threshold == (0 if self.arms.scale == "difference" else 1)
        scores = _even_scores(1 if is_neutral else _LEVELS)[:, None]
        cuts = self._theta(threshold, self._levels(scores))
        return np.mean([mixture.cdf(cut)[0] for cut in cuts], axis=0)

    def summary(
        self, mixture: Mixture, level: float, by_median: Array | bool = False
    ) -> dict[str, Array]:
        from scipy.special import ndtr

        if self._is_odds_or_rates:
            return Units(np.exp, np.log, is_unbounded=True).summary(mixture, level, True)
        thetas = np.array([mixture.quantile(chance) for chance in ndtr(_SCORES).tolist()])
        scores = _even_scores(_POINTS)[:, None]
        others = scores[(np.arange(_POINTS) * _STRIDE + _POINTS // 2) % _POINTS]
        parts = []
        for part in chunks(thetas.shape[1], _POINTS):
            some = self[part]
            values = some._value(_between(thetas[:, part], scores), some._levels(others))
            parts.append(summary_of_draws(values, level, self.arms.scale == "ratio"))
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
