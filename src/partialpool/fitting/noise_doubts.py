"""What a fit of differences misses by taking the rows' variances as known.

Each group's SD is an estimate. It adds B² (m² + τ²) times the stretch's relative mean squared
error, for a group that borrows B from the value m. And variances that are too large by a share e
hide about Σ w² e v / Σ w² of τ², where w = 1 / (v + τ²), so B² times that is added as well.

The ratio of the arms' variances is an estimate that all the weights share. With skewed rows its
error moves with that of the typical difference. The groups' influences on the two give the variance
that this adds to the intercept.

A difference of a few heavy-tailed rows is heavy-tailed too. Where that alone would give the groups'
own values a kurtosis of two standard errors, their population's shape is not learned, unless some
group stands out even for its own tails. Those are taken as a gamma's, whose cube root is normal.
"""

import numpy as np

from partialpool.base.arrays import Array
from partialpool.design.moderated import Noise
from partialpool.fitting.fitted import Fitted
from partialpool.fitting.leverage import residuals_of


class NoiseDoubts:
    def __init__(self, fit: Fitted, noise: Noise, power: float) -> None:
        design, sample = fit.design, fit.sample
        assert sample is not None and sample.observations.precision is not None
        self._noise, self._power = noise, power
        self._precisions, self._own = sample.observations.precision, sample.observations.response
        self._variance = fit.estimates.in_user_units(design).roots[design.innermost].item() ** 2
        self._borrowed = 1 / (1 + self._precisions * self._variance)
        self._weights = self._precisions * self._borrowed
        solution = fit.point.solution
        self._residuals = design.scale * residuals_of(solution, sample.rowmap, sample.rows)
        self._columns = design.scale * sample.rows.columns[0, :-1]

    def own(self) -> Array:
        """Each group's added error, before its stretch."""
        noise, borrowed, weights = self._noise, self._borrowed, self._weights
        from_others = borrowed * self._own - self._residuals
        hidden = (weights * borrowed) @ noise.overstated / (weights @ weights)
        spread = from_others**2 + borrowed**2 * (self._variance + hidden)
        return np.sqrt(noise.misfit(self._power) * spread + borrowed**2 * hidden)

    def common(self) -> Array:
        """What the error of the arms' ratio adds to the covariance of β."""
        direct = self._precisions * self._residuals / self._weights.sum()
        on_ratio, slopes = self._noise.through_ratio()
        slope = direct * (self._borrowed * (self._power - 1) - self._power / 2) @ slopes
        added = np.sum((direct + slope * on_ratio) ** 2 - direct**2)
        shift = np.linalg.lstsq(self._columns.T, np.ones(len(direct)))[0]  # raises every group by 1
        return max(added, 0) * np.outer(shift, shift)

    def would_pass_for_a_shape(self, sizes: Array) -> bool:
        has_both = sizes.all(axis=0)
        parts = 1 / sizes[:, has_both]
        kurtoses = self._noise.kurtosis * (parts**3).sum(axis=0) / parts.sum(axis=0) ** 2
        kurtoses *= self._borrowed[has_both] ** 2
        if kurtoses.sum() <= 2 * np.sqrt(24 * len(kurtoses)):
            return False
        scores = (abs(self._residuals) * np.sqrt(self._precisions / self._borrowed))[has_both]
        skews = np.sqrt(kurtoses / 1.5)
        as_normal = 6 / skews * (np.cbrt(1 + skews * scores / 2) - 1) + skews / 6
        return bool(as_normal.max() ** 2 < 2 * np.log(len(scores)))
