"""The shape of the errors, and whether a robust fit of them would still estimate a mean.

A fit with t errors finds the c at which Σψ(e − c) = 0, for ψ(e) = e / (ν + e²/s²). That is the
mean only where the errors are symmetric. The gap between the two is tested with the sandwich
error of their difference. A few gross errors on one side give a z near the root of their number,
so they stay repairable, while a skewed outcome's z grows with the root of its rows.
"""

from functools import cached_property

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.checks.finding import Finding, Offer, Remedy
from partialpool.design.spec import Spec
from partialpool.fitting.integrators.heavy_noise import commonest_share
from partialpool.populations.student import T_DF

_LOPSIDED = 2.4  # the z beyond which the t centre is not the mean
_MOST_TIED = 0.5  # of the rows, at one value; beyond it the t centre is drawn to that value


@frozen
class Tails:
    values: Array  # standardised errors
    groups: Array | None = None  # each one's group, where they are residuals
    response: Array | None = None

    @cached_property
    def moments(self) -> tuple[float, float]:
        """Skewness and excess kurtosis, less the few extremes that the outlier check reports."""
        count, size = len(self.values), abs(self.values)
        if count < 20:
            return 0.0, 0.0
        rank = count - 1 - count // 2000
        values = self.values[size < np.partition(size, rank)[rank]]
        if len(values) < 10:
            return 0.0, 0.0
        values -= values.mean()
        square = values * values
        if not (variance := square.mean()):
            return 0.0, 0.0
        third, fourth = square @ values / len(values), square @ square / len(values)
        return third / variance**1.5, fourth / variance**2 - 3

    @property
    def is_heavy(self) -> bool:
        return self.moments[1] > max(1.5, 4.5 * (24 / max(len(self.values), 1)) ** 0.5)

    @property
    def is_skewed(self) -> bool:
        """Heavy tails give a large skewness by chance, so those must also move the centre."""
        limit = max(0.8, 3.2 * (6 / max(len(self.values), 1)) ** 0.5)
        return abs(self.moments[0]) > limit and (not self.is_heavy or self._is_lopsided)

    @cached_property
    def _is_lopsided(self) -> bool:
        """One gross error can hide the skew of the rest, so its group is also left out."""
        if len(self.values) < 10:
            return False
        groups = np.arange(len(self.values)) if self.groups is None else self.groups
        rest = self.values[groups != groups[abs(self.values).argmax()]]
        # A gap matters beside the error of the overall mean, or a part of a typical group's.
        harmless = min(1.5, 0.25 * np.sqrt(groups.max() + 1)) / np.sqrt(len(self.values))
        gaps = (_centre_gap(values) for values in (self.values, rest))
        return any(gap > max(_LOPSIDED * se, harmless) for gap, se in gaps)

    @cached_property
    def would_move_the_mean(self) -> bool:
        if self.is_skewed or self._is_lopsided:
            return True
        return self.response is not None and commonest_share(self.response) > _MOST_TIED

    def remedy(self, spec: Spec, otherwise: str) -> Remedy:
        if self.would_move_the_mean:
            return Remedy(advice=otherwise)
        return Remedy.if_allowed(spec, "robust", True, otherwise)

    def finding(self, what: str, offer: Offer) -> list[Finding]:
        skewness, kurtosis = self.moments
        if self.is_skewed:
            statistic, shape = skewness, f"skewed (skewness {skewness:.1f})"
        elif self.is_heavy:
            statistic, shape = kurtosis, f"heavy-tailed (excess kurtosis {kurtosis:.1f})"
        else:
            return []
        message = (
            f"The {what} are {shape}. A few values steer the estimates, and small groups' "
            "intervals can miss."
        )
        return [Finding("non_normal", None, statistic, message, offer())]


def two_valued_finding(spec: Spec, tails: Tails) -> list[Finding]:
    if not (tails.is_skewed or tails.is_heavy):
        return []
    message = (
        f"{spec.response_name} takes only two values, so its errors are far from normal. The "
        "estimates are still of means, but small groups' intervals can miss."
    )
    advice = (
        "Code it as 0 and 1, and pool it with `proportions`."
        if spec.kind == "means"
        else "Keep this fit for differences in proportions. For odds ratios, use `fit` with the "
        "binomial family."
    )
    return [Finding("non_normal", None, tails.moments[0], message, Remedy(advice=advice))]


def _centre_gap(values: Array) -> tuple[float, float]:
    """How far the t centre is from the mean, and that gap's standard error, both in SDs."""
    if len(values) < 10 or not np.ptp(values):
        return 0.0, 0.0
    some = values[:: 1 + len(values) // 20_000]  # enough to start one Newton step on them all
    centre = np.median(some)
    variance = (np.median(abs(some - centre)) / 0.74) ** 2 or values.var()
    for _ in range(12):
        weights = (T_DF + 1) / (T_DF + (some - centre) ** 2 / variance)
        centre = weights @ some / weights.sum()
        variance = weights @ (some - centre) ** 2 / weights.sum() or variance
    errors = values - centre
    weights = (T_DF + 1) / (T_DF + errors**2 / variance)
    scores = weights * errors
    slope = weights.mean() - 2 * (scores @ scores) / (len(values) * (T_DF + 1) * variance)
    gaps = (scores / slope - errors) / values.std()
    return abs(gaps.mean()), gaps.std() / np.sqrt(len(values))
