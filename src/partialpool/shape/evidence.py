"""What each group's rows say about its own effect u, and what follows under a shape.

Under a mixture with shares π, means μ and SDs s, a normal likelihood N(own; u, 1/precision) gives
a posterior that is again a mixture of normals, with shares in proportion to
π N(own; μ, s² + 1/precision). The shapes were weighted with every group's evidence already, so a
group's posterior is the plain weighted average of its posteriors under them.
"""

from typing import Protocol

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.posterior.mixture import NormalMixture
from partialpool.shape.mixtures import Shapes

UNBINNED_UP_TO = 400  # groups
_STEP = 0.2
_WIDEST = 0.5


class Bins(Protocol):
    """Groups with nearly the same likelihood, taken together."""

    @property
    def counts(self) -> Array: ...

    @property
    def own(self) -> Array:
        """About where each bin's likelihood lies."""

    @property
    def variance(self) -> Array:
        """About how wide it is."""

    def marginals(self, means: Array, variances: Array, order: int) -> Array:
        """Under each of C normal populations, as `[1 + order, C, bins]`: the log of the marginal
        likelihood, and then its derivatives in the mean, each over the likelihood itself.
        """


def normal_marginals(gap: Array, variance: Array, order: int) -> Array:
    """log N(gap; 0, variance), and the Hermite polynomials that give its derivatives."""
    found = np.empty((1 + order, *gap.shape))
    precision = 1 / variance
    pull = gap * precision
    found[0] = (np.log(precision) - gap * pull) / 2
    before: Array | float = 0.0
    now: Array | float = 1.0
    for degree in range(order):
        before, now = now, pull * now - degree * precision * before
        found[1 + degree] = now
    return found


def fine_step(count: int) -> float:
    """How far, relatively, the likelihoods of this many groups may differ and still be averaged.

    An average errs by the square of the step in every group, while chance grows only as the root
    of their number. At a fixed step, enough groups would take the error for a shape.
    """
    return float(_STEP * (UNBINNED_UP_TO / count) ** 0.25)


def bin_of(own: Array, sd: Array, *, width: float = _STEP, step: float = _STEP) -> Array:
    """Bins span `step` in log SD and `width` SDs in value, or more far from the bulk."""
    if len(own) <= UNBINNED_UP_TO:
        return np.arange(len(own))
    low, middle, high = np.quantile(own, [0.25, 0.5, 0.75])
    sd = np.maximum(sd, (high - low) / 50)
    typical = np.median(sd)
    level = np.rint(np.log(sd / typical) / step)
    bend = 20 * typical * np.exp(step * level)
    place = np.rint(20 / width * np.arcsinh((own - middle) / bend))
    level, place = level - level.min(), place - place.min()
    key = (level * (place.max() + 1) + place).astype(np.intp)
    return (np.cumsum(np.bincount(key) > 0) - 1)[key]


@frozen
class NormalBins:
    counts: Array
    own: Array
    variance: Array

    def marginals(self, means: Array, variances: Array, order: int) -> Array:
        return normal_marginals(
            self.own - means[:, None], self.variance + variances[:, None], order
        )


@frozen
class NormalEvidence:
    own: Array
    precision: Array  # 0 for a group whose rows say nothing

    def binned(self) -> NormalBins:
        is_heard = self.precision > 0
        own, variance = self.own[is_heard], 1 / self.precision[is_heard]
        # The spread in value is allowed for below, so bins widen in it as they narrow in SD.
        step = fine_step(len(own))
        bins = bin_of(own, np.sqrt(variance), width=min(_STEP**2 / step, _WIDEST), step=step)
        counts = np.bincount(bins)
        middle = np.bincount(bins, own) / counts
        # A bin hides its members' spread, so that much less noise is to be expected of it.
        hidden = np.bincount(bins, (own - middle[bins]) ** 2) / counts
        variance = np.bincount(bins, variance) / counts
        return NormalBins(counts, middle, np.maximum(variance - hidden, variance / 2))

    def components(self, shapes: Shapes, groups: Array) -> tuple[Array, Array, Array]:
        """As `[nodes, components, n]`: each one's posterior share, and its mean and variance."""
        precision = self.precision[groups] * (groups >= 0) / shapes.noise[:, None, None]
        own, means, prior = self.own[groups], shapes.means[..., None], shapes.sds[..., None] ** 2
        borrowed = 1 / (1 + prior * precision)
        gap = own - means
        with np.errstate(divide="ignore"):
            logs = np.log(shapes.shares)[..., None] - gap * gap * precision * borrowed / 2
        shares = np.exp((logs - logs.max(axis=1, keepdims=True)).clip(-200)) * np.sqrt(borrowed)
        shares *= shapes.weights[:, None, None] / shares.sum(axis=1, keepdims=True)
        return shares, own - borrowed * gap, prior * borrowed

    def cost(self, shapes: Shapes) -> int:
        """The numbers that `posteriors` handles for each group."""
        return 2 * shapes.shares.size

    def posteriors(self, shapes: Shapes, groups: Array) -> NormalMixture:
        """Of these groups' effects, averaged over the shapes. Group −1 is a new one."""
        is_used = shapes.shares > 0
        shares, means, variances = (a[is_used] for a in self.components(shapes, groups))
        return merged(shapes.kinds, shares, means, variances)


def merged(members: Array, shares: Array, means: Array, variances: Array) -> NormalMixture:
    """Many `[C, n]` normals as a few with the same moments. `members` is `[few, C]`."""
    if len(members) == len(shares):
        return NormalMixture(shares, means, variances)
    centre = (shares * means).sum(axis=0)
    gaps = means - centre
    total = members @ shares + 1e-300
    first = members @ (shares * gaps) / total
    second = members @ (shares * (gaps * gaps + variances)) / total
    return NormalMixture(total, centre + first, np.maximum(second - first * first, 0))
