"""A population's shape as a density with its band, and in words."""

from collections.abc import Callable

import numpy as np

from partialpool.base.arrays import Array
from partialpool.posterior.mixture import NormalMixture, normal_rule
from partialpool.posterior.query import Posterior
from partialpool.shape.effect import Effect
from partialpool.shape.mixtures import Shapes

_ONE_SD = 0.8413447460685429
_FAR = 3.0  # SDs of the bulk
_BEYOND_FAR = 0.00135  # a normal population's share on each side
_DIP = 0.6  # two peaks are distinct if the density between them falls to this share of the lower
_KIND = 0.15  # the least share that makes a kind of group, and not a few exceptions
_LEAN = 0.35  # the log of the ratio of the upper half's spread to the lower half's
_NUMBERS = {2: "two", 3: "three", 4: "four", 5: "five", 6: "six"}


def normal_shapes(normal: Posterior, effect: Effect) -> Shapes:
    """The normal population's τ at each node, crossed with the doubt about its centre."""
    new = normal.marginal(effect.query(np.array([-1]))).mixture
    points, shares = normal_rule(9)
    sds = np.sqrt(np.maximum(new.variances, 1e-12 * effect.sd**2)).repeat(len(points), axis=0)
    doubt = effect.sd / np.sqrt(max(effect.reliability.sum(), 1e-12))
    means = np.tile(doubt * points, len(new.means))[:, None]
    weights = np.outer(new.weights[:, 0], shares).ravel()
    return Shapes(weights, np.ones_like(sds), means, sds, np.ones(len(sds)))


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
    even = np.linspace(_quantile(average, tail), _quantile(average, 1 - tail), 4 * count)
    below = shapes.weights @ shapes.below(even)
    for _ in range(2):  # a narrow peak may lie between two of the first points
        effort = below + 2 * (even - even[0]) / np.ptp(even)
        even = np.interp(np.linspace(effort[0], effort[-1], count), effort, even)
        below = shapes.weights @ shapes.below(even)
    return even


def in_words(shapes: Shapes, effect: Effect, groups: str, show: Callable[[float], str]) -> str:
    """A clause that says only what most of the shapes agree on.

    `groups` names them, and `show` writes an effect as the value that it stands for.
    """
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
    beyond = abs(shapes.below(middle + np.array([-reach, reach])) - [0, 1])
    sure, typical = np.quantile(
        beyond, [0.15, 0.5], 0, weights=shapes.weights, method="inverted_cdf"
    )
    lean = np.log((high - middle) / (middle - low))
    if abs(lean) > _LEAN and typical.max() < _KIND:
        side = "above" if lean > 0 else "below"
        return f"the {groups} are skewed, with a long tail {side} the typical {show(middle)}"
    is_far = sure > max(1.5 * _BEYOND_FAR, sure.max() / 5)
    if is_far.any():
        share, side = typical @ is_far, "above" if is_far[1] else "below"
        few = "one or two" if share * effect.size < 2.5 else _share(share)
        where = "from them, on both sides" if is_far.all() else f"{side} them"
        return f"most {groups} are alike, and {few} stand far {where}"
    outer = np.array([_quantile(average, p) for p in (0.5 / effect.size, 1 - 0.5 / effect.size)])
    if abs(outer - middle).max() > 0.55 * reach * np.sqrt(np.log(effect.size)):
        side = "above" if outer.mean() > middle else "below"
        return f"the {groups} are close to normal, but a very few stand far {side} the rest"
    if _quantile(average, 0.99) - _quantile(average, 0.01) < 2.15 * (high - low):
        return f"the {groups} are spread more evenly than a normal population, with short tails"
    return f"the {groups} depart a little from a normal population"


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
