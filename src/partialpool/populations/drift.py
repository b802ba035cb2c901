"""Groups that are followed over time. Here a "group" is one series in one period.

    b[series, t] = level[t] + lasting[series] + drift[series, t]

The drift is a stationary AR(1) in real time: its correlation over a gap Δ is r^(Δ / step). The
level is a random walk, taken about its mean over the periods that were fitted. Time is counted in
steps, the typical gap, so that a prior means the same in days as in years.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.populations.normal import Normal
from partialpool.populations.relation import Conditioned, Part, Range, Relation, Settings
from partialpool.populations.smoothing import Chains, Walk, WithLasting, WithLevels


class Drift(Normal):
    name, option, formula_option = "drift", "over=", "ar1()"


POPULATION = Drift()


@frozen(kw_only=True)
class Timeline(Relation):
    series: Array  # [n]
    periods: Array  # [n]
    times: Array  # [periods], ascending
    is_fitted: Array  # [periods]; the others were added for a prediction
    step: float
    has_lasting: bool
    has_levels: bool
    may_alternate: bool  # whether r may be negative, which needs whole steps

    @property
    def size(self) -> int:
        return len(self.series)

    @cached_property
    def shape(self) -> tuple[int, int]:
        """Of the grid of periods and series, on which the work is done."""
        return len(self.times), int(self.series.max()) + 1

    @property
    def cost(self) -> int:
        periods, series = self.shape
        return periods * (series + (periods if self.has_levels else 0))

    @property
    def breadth(self) -> int:
        return self.shape[1]

    @property
    def rounds(self) -> Array:
        return self.periods

    @property
    def parameters(self) -> dict[str, Range]:
        found = {"sd": Range.SPREAD}
        found["step_correlation"] = Range.CORRELATION if self.may_alternate else Range.SHARE
        if self.has_lasting:
            found["drift_share"] = Range.SHARE
        if self.has_levels:
            found["level_sd"] = Range.SPREAD
        return found

    @cached_property
    def places(self) -> Array:
        """Each group's place in the flattened grid."""
        return self.periods * self.shape[1] + self.series

    @cached_property
    def _gaps(self) -> Array:
        return np.diff(self.times) / self.step

    @cached_property
    def _walk(self) -> Walk:
        return Walk(np.sqrt(self._gaps), self.is_fitted / self.is_fitted.sum())

    def on_grid(self, values: Array) -> Array:
        grid = np.zeros((*values.shape[:-1], self.shape[0] * self.shape[1]))
        for line in np.ndindex(values.shape[:-1]):
            grid[line][self.places] = values[line]
        return grid.reshape(*values.shape[:-1], *self.shape)

    def off_grid(self, grid: Array) -> Array:
        return grid.reshape(*grid.shape[:-2], -1).take(self.places, axis=-1)

    def given(self, settings: Settings, weights: Array) -> Conditioned:
        variance, share = settings["sd"] ** 2, settings.get("drift_share", 1.0)
        correlations = settings["step_correlation"][:, None] ** self._gaps
        chains = Chains(variance * share, correlations, self.on_grid(weights))
        series = WithLasting(chains, variance * (1 - share)) if self.has_lasting else chains
        if self.has_levels:
            return _OnGrid(self, series, WithLevels(series, self._walk, settings["level_sd"]))
        return _OnGrid(self, series, series)

    def sample(self, settings: Mapping[str, float], count: int, rng: np.random.Generator) -> Array:
        (periods, series), share = self.shape, settings.get("drift_share", 1.0)
        grid = rng.standard_normal((count, periods, series))
        for t, r in enumerate(settings["step_correlation"] ** self._gaps):
            grid[:, t + 1] = r * grid[:, t] + np.sqrt(1 - r**2) * grid[:, t + 1]
        grid *= settings["sd"] * np.sqrt(share)
        grid += settings["sd"] * np.sqrt(1 - share) * rng.standard_normal((count, 1, series))
        moves = settings.get("level_sd", 0.0) * rng.standard_normal((count, periods - 1))
        return self.off_grid(grid + self._walk.levels(moves)[:, :, None])

    def dense(self, settings: Mapping[str, float]) -> Array:
        apart = abs(self.times - self.times[:, None]) / self.step
        share = settings.get("drift_share", 1.0)
        within = settings["sd"] ** 2 * (1 - share + share * settings["step_correlation"] ** apart)
        centring = np.eye(len(apart)) - self.is_fitted / self.is_fitted.sum()
        level = -(settings.get("level_sd", 0.0) ** 2) / 2 * centring @ apart @ centring.T
        pairs = np.ix_(self.periods, self.periods)
        return level[pairs] + within[pairs] * (self.series == self.series[:, None])

    def parts(self, settings: Mapping[str, float]) -> list[Part]:
        sd, share = settings["sd"], settings.get("drift_share", 1.0)
        parts = [Part("Intercept", sd * (1 - share) ** 0.5)] if self.has_lasting else []
        parts.append(Part("drift", sd * share**0.5))
        if self.has_levels:
            parts.append(Part("level", settings["level_sd"] / self.step**0.5, is_of_periods=True))
        return parts

    def reported(self, settings: Mapping[str, float]) -> dict[str, float]:
        return {"persistence": settings["step_correlation"] ** (1 / self.step)}

    def lenders(self) -> Array:
        counts = self.on_grid(np.ones(self.size)).cumsum(axis=0)
        has_past, has_later = self.off_grid(counts > 1), self.off_grid(counts < counts[-1])
        cases = [has_past & has_later, has_past, has_later]
        words = ["its own past and later periods", "its own past", "its own later periods"]
        return np.select(cases, [np.array(text, object) for text in words], "")

    def common(self, settings: Mapping[str, float], scores: Array) -> Array:
        moves = self._walk.transposed(self.on_grid(scores).sum(axis=1))
        return self._walk.levels(settings.get("level_sd", 0.0) ** 2 * moves)[self.periods]

    @property
    def owners(self) -> Array:
        return self.series

    def including(self, series: Array, times: Array) -> tuple["Timeline", Array]:
        """With these groups too, after those that it has, and where each of them is.

        All new series, which are −1, share one place: nothing is known that tells them apart.
        """
        every = np.union1d(self.times, times)
        width = self.shape[1] + 1
        known = np.searchsorted(every, self.times)[self.periods] * width + self.series
        asked = np.searchsorted(every, times) * width + series % width
        places = np.concatenate([known, np.setdiff1d(asked, known)])
        order = np.argsort(places)
        wider = replace(
            self,
            series=places % width,
            periods=places // width,
            times=every,
            is_fitted=np.isin(every, self.times[self.is_fitted]),
        )
        return wider, order[np.searchsorted(places, asked, sorter=order)]


@frozen
class _OnGrid:
    timeline: Timeline
    series: Chains | WithLasting  # given the levels
    grid: Chains | WithLasting | WithLevels

    @property
    def log_determinant(self) -> Array:
        return self.grid.log_determinant

    def solve(self, lines: Array) -> Array:
        return self.timeline.off_grid(self.grid.solve(self.timeline.on_grid(lines)))

    def variances(self) -> Array:
        return self.timeline.off_grid(self.grid.variances())

    def from_relatives(self) -> Array:
        weights = self.series.weights
        of_all_periods = self.series.solve(weights[:, None])[:, 0]
        return self.timeline.off_grid(of_all_periods - weights * self.series.variances())
