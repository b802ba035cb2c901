"""A population's shape as a density with its band, and in words."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from partialpool.base.arrays import Array
from partialpool.posterior.mixture import NormalMixture, normal_rule
from partialpool.posterior.query import Posterior
from partialpool.shape.effect import Effect
from partialpool.shape.mixtures import Shapes
from partialpool.shape.posterior import ShapedPosterior

_ONE_SD = 0.8413447460685429
_FAR = 3.0  # SDs of the bulk
_BEYOND_FAR = 0.00135  # a normal population's share on each side
_DIP = 0.6  # two peaks are distinct if the density between them falls to this share of the lower
_KIND = 0.15  # the least share that makes a kind of group, and not a few exceptions
_LEAN = 0.25  # the log of the ratio of the upper half's spread to the lower half's
_NUMBERS = {2: "two", 3: "three", 4: "four", 5: "five"}


def stated_shapes(posterior: Posterior, effect: Effect, components: int) -> Shapes:
    """The model's own population at each node, crossed with the doubt about its centre.

    It has so many `components` about one centre, as a Student t does.
    """
    new = posterior.marginal(effect.query(np.array([-1]))).mixture
    masses, variances = (a.reshape(components, -1).T for a in (new.weights, new.variances))
    sds = np.sqrt(np.maximum(variances, 1e-12 * effect.sd**2))
    weights = masses.sum(axis=1)
    nodes = Shapes(weights, masses / weights[:, None], 0 * sds, sds, np.ones(len(sds))).thinned(200)
    points, shares = normal_rule(15)
    doubt = effect.sd / np.sqrt(max(effect.reliability.sum(), 1e-12))
    crossed = nodes[np.arange(len(nodes.weights)).repeat(len(points))]
    # A shape narrower than the gaps between the centres would show each as a spike. It takes over
    # some of their spread, which leaves the average of the shapes as it was.
    sds = np.maximum(crossed.sds, doubt / 2)
    left = np.sqrt(doubt**2 + crossed.sds**2 - sds**2)
    return replace(
        crossed,
        weights=np.outer(nodes.weights, shares).ravel(),
        means=crossed.means + left * np.tile(points, len(nodes.weights))[:, None],
        sds=sds,
    )


def density_band(parts: list[tuple[float, Shapes]], points: Array, level: float) -> Array:
    """The mean density and its two limits, as `[3, points]`, over shapes with these chances."""
    weights = np.concatenate([chance * shapes.weights for chance, shapes in parts])
    densities = np.vstack([shapes.densities(points) for _, shapes in parts])
    tail = (1 - level) / 2
    limits = np.quantile(densities, [tail, 1 - tail], 0, weights=weights, method="inverted_cdf")
    mean = weights @ densities
    # Far out, a few wide shapes can carry the whole mean.
    return np.array([mean, np.minimum(limits[0], mean), np.maximum(limits[1], mean)])


def span(shapes: Shapes, tail: float, count: int = 200) -> Array:
    """Points that cover all but `tail` at each end, and are closest where there is most mass."""
    average = shapes.average
    low, high = _quantile(average, tail), _quantile(average, 1 - tail)
    fine = np.union1d(np.linspace(low, high, count), shapes.grid[::4].clip(low, high))
    detail = np.interp(fine, shapes.grid, np.linspace(0, 1, len(shapes.grid)))
    effort = shapes.weights @ shapes.below(fine) + detail + (fine - low) / (high - low)
    return np.interp(np.linspace(effort[0], effort[-1], count), effort, fine)


def in_words(shaped: ShapedPosterior, groups: str, show: Callable[[float], str]) -> str:
    """A clause that says only what most of the shapes agree on.

    `groups` names them, and `show` writes an effect as the value that it stands for.
    """
    shapes, effect = shaped.learned.shapes, shaped.effect
    kinds = _kinds(shapes)
    if len(kinds) > 1:
        places = [f"{_share(share)} near {show(peak)}" for share, peak in kinds]
        listed = f"{', '.join(places[:-1])} and {places[-1]}"
        return f"the {groups} fall into {_NUMBERS[len(kinds)]} kinds, with {listed}"
    average = shapes.average
    low, middle, high = (_quantile(average, p) for p in (1 - _ONE_SD, 0.5, _ONE_SD))
    # Nothing is far that a typical group's error would cover.
    precision = effect.evidence.precision
    reach = max(_FAR * (high - low) / 2, np.median(precision[precision > 0]) ** -0.5)
    if side := _skew(shapes):
        return f"the {groups} are skewed, with a long tail {side} the typical {show(middle)}"
    # The chance that each group, or each of a sample, lies far below and far above.
    some = shaped.effects(shapes.thinned(16), np.arange(0, effect.size, 1 + effect.size // 20_000))
    count = some.means.shape[1]
    beyond = np.array(
        [
            some.cdf(np.full(count, middle - reach))[0],
            1 - some.cdf(np.full(count, middle + reach))[0],
        ]
    )
    shares = beyond.mean(axis=1)
    is_far = (beyond.max(axis=1) > 0.9) & (shares > max(2 * _BEYOND_FAR, shares.max() / 4))
    if is_far.any():
        share, side = shares @ is_far, "above" if is_far[1] else "below"
        few = "one or two" if share * effect.size < 2.5 else _share(share)
        where = "from them, on both sides" if is_far.all() else f"{side} them"
        return f"most {groups} are alike, and {few} stand far {where}"
    outer = np.array([_quantile(average, p) for p in (0.5 / effect.size, 1 - 0.5 / effect.size)])
    is_long = abs(outer - middle) > 0.55 * reach * np.sqrt(np.log(effect.size))
    if is_long.any():
        is_long |= beyond.max(axis=1) > 0.5  # one far group hardly lengthens its tail
        side = "from" if is_long.all() else "above" if is_long[1] else "below"
        return f"the {groups} are close to normal, but a very few stand far {side} the rest"
    if _quantile(average, 0.99) - _quantile(average, 0.01) < 2.15 * (high - low):
        return f"the {groups} are spread more evenly than a normal population, with short tails"
    return f"the {groups} depart a little from a normal population"


def without_exceptions(shapes: Shapes) -> Shapes:
    """The ordinary groups' shape. A skew or a second kind is ordinary; a few far off are not.

    Without those, it is the normal that fits the middle two thirds.
    """
    if _skew(shapes) or len(_kinds(shapes)) > 1:
        return shapes
    low, middle, high = (_quantile(shapes.average, p) for p in (1 - _ONE_SD, 0.5, _ONE_SD))
    one = np.ones((1, 1))
    return Shapes(one[0], one, middle * one, (high - low) / 2 * one, one[0])


def _skew(shapes: Shapes) -> str | None:
    """The side on which the middle two thirds of the groups clearly spread further."""
    each = NormalMixture(shapes.shares.T, shapes.means.T, shapes.sds.T**2)
    low, middle, high = (each.quantile(p) for p in (1 - _ONE_SD, 0.5, _ONE_SD))
    leans = np.log((high - middle) / (middle - low))
    for side, lean in (("above", leans), ("below", -leans)):
        if shapes.weights @ (lean > _LEAN) > 0.9:
            return side
    return None


def _kinds(shapes: Shapes) -> list[tuple[float, float]]:
    """The share and the peak of each large part that a clear dip sets apart."""
    points = span(shapes, 1e-3)
    densities = shapes.densities(points)
    density = shapes.weights @ densities
    is_peak = (density[1:-1] > density[:-2]) & (density[1:-1] >= density[2:])
    peaks: list[int] = []
    dips = []
    for peak in (1 + np.flatnonzero(is_peak)).tolist():
        if peaks:
            dip = peaks[-1] + density[peaks[-1] : peak].argmin()
            sides = densities[:, :dip].max(axis=1), densities[:, dip:].max(axis=1)
            is_deep = density[dip] < _DIP * density[[peaks[-1], peak]].min()
            agreed = shapes.weights @ (densities[:, dip] < _DIP * np.minimum(*sides))
            if not is_deep or agreed < 0.9:
                peaks[-1] = max(peaks[-1], peak, key=lambda at: density[at])
                continue
            dips.append(dip)
        peaks.append(peak)
    shares = np.diff([0, *shapes.weights @ shapes.below(points[dips]), 1])
    pairs = zip(shares, peaks, strict=False)
    return [(share, points[peak]) for share, peak in pairs if share >= _KIND]


def _quantile(mixture: NormalMixture, probability: float) -> float:
    return float(mixture.quantile(probability)[0])


def _share(share: float) -> str:
    return f"about {share:.0%}" if share >= 0.0095 else f"about {share:.1%}"
