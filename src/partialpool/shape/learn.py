"""The posterior over shapes: mixtures of one normal, two, three and so on.

A mixture of K normals has 3K parameters: the logits of its shares, its means, and the logs of its
SDs. Each size is fitted by Newton's method, from every way of adding a component to the size
before. Laplace's method weighs the sizes, and importance sampling spreads nodes over each.

A normal's density obeys ∂/∂variance = ½ ∂²/∂mean², so the first four derivatives of a component's
marginal likelihood in its mean give the exact gradient and Hessian.
"""

from math import copysign, lgamma, log

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.engine import newton
from partialpool.posterior import rules
from partialpool.posterior.query import evenly_drawn
from partialpool.shape.evidence import Bins
from partialpool.shape.mixtures import Shapes

_PRIOR_CHANCES = (0.80, 0.08, 0.06, 0.04, 0.02)  # of one component, two, ...
_ROUNDS = (3, 6, 0.02), (1, 20, 0.02), (1, 100, 1e-9)  # the starts kept, the steps, the tolerance
_NEGLIGIBLE = 1e-3
_FEWEST_NODES, _MOST_NODES = 16, 128
_BUDGET = 300_000  # groups times nodes
CONDENSED_FROM = 37_500  # groups, from which their posteriors use the nodes' average

# Student-t priors on the logits, the means and the log SDs, in units of the normal fit's spread.
_CENTRES = np.array([0.0, 0.0, -0.3])[:, None]
_SCALES = np.array([1.5, 1.0, 0.9])[:, None]
_DFS = np.array([4.0, 4.0, 20.0])[:, None]
_CONSTANT = sum(
    lgamma((df + 1) / 2) - lgamma(df / 2) - log(np.pi * df * scale**2) / 2
    for df, scale in zip(_DFS[:, 0], _SCALES[:, 0], strict=True)
)


@frozen
class Target:
    """The log posterior of `[points, 3K]` parameters. A negative unit mirrors the means."""

    bins: Bins
    unit: float

    def mixtures(self, x: Array) -> tuple[Array, Array, Array]:
        """The `[points, K]` shares, means and SDs."""
        logits, means, logs = np.split(x, 3, axis=1)
        odds = np.exp(logits.clip(-40, 40))
        return (
            odds / odds.sum(axis=1, keepdims=True),
            self.unit * means,
            abs(self.unit) * np.exp(logs.clip(-20, 10)),
        )

    def _by_bin(self, x: Array, order: int) -> tuple[Array, Array, Array]:
        """The log-likelihood, each component's `[points, K, bins]` part in it, and derivatives."""
        shares, means, sds = self.mixtures(x)
        found = self.bins.marginals(means.ravel(), sds.ravel() ** 2, order)
        found = found.reshape(1 + order, *shares.shape, -1)
        logs = found[0] + np.log(shares)[..., None]
        top = logs.max(axis=1)
        parts = np.exp((logs - top[:, None]).clip(-100))
        total = parts.sum(axis=1)
        return (top + np.log(total)) @ self.bins.counts, parts / total[:, None], found[1:]

    def log_density(self, x: Array) -> Array:
        parts = newton.chunks(len(x), x.shape[1] * len(self.bins.counts))
        return np.concatenate([self._by_bin(x[part], 0)[0] for part in parts]) + _log_prior(x)[0]

    def probe(self, x: Array, problems: Array) -> tuple[Array, Array, Array]:
        """Minus twice the log density, with its gradient and Hessian."""
        counts, unit = self.bins.counts, self.unit
        shares, _, sds = self.mixtures(x)
        value, parts, slopes = self._by_bin(x, 4)
        variances, size = sds**2, shares.shape[1]
        # The shares are taken as not normalised, and the log of their sum is subtracted after.
        scores = np.hstack(
            [parts, unit * parts * slopes[0], variances[..., None] * parts * slopes[1]]
        )
        gradient = scores @ counts
        weighted = parts * counts
        second, third, fourth = np.vecdot(slopes[1:], weighted)
        by_logit, by_mean, by_sd = np.split(gradient, 3, axis=1)
        mixed = unit * variances * third
        within = np.array(
            [
                [by_logit, by_mean, by_sd],
                [by_mean, unit**2 * second, mixed],
                [by_sd, mixed, variances**2 * fourth + 2 * by_sd],
            ]
        )
        hessian = np.einsum("abpk,kl->pakbl", within, np.eye(size)).reshape(len(x), 3 * size, -1)
        hessian = hessian - (scores * counts) @ scores.mT
        gradient[:, :size] -= counts.sum() * shares
        hessian[:, :size, :size] -= (
            counts.sum() * shares[..., None] * (np.eye(size) - shares[:, None])
        )
        prior, pull, bend = _log_prior(x)
        hessian += bend[..., None] * np.eye(3 * size)
        return -2 * (value + prior), -2 * (gradient + pull), -2 * hessian


def _log_prior(x: Array) -> tuple[Array, Array, Array]:
    """With its first and second derivatives in each parameter."""
    gaps = x.reshape(len(x), 3, -1) - _CENTRES
    base = _DFS * _SCALES**2
    spread = base + gaps**2
    value = -((_DFS + 1) / 2 * np.log(spread / base)).sum(axis=(1, 2)) + gaps.shape[2] * _CONSTANT
    pull = -(_DFS + 1) * gaps / spread
    bend = -(_DFS + 1) * (base - gaps**2) / spread**2
    return value, pull.reshape(x.shape), bend.reshape(x.shape)


@frozen
class _Peak:
    x: Array
    covariance: Array
    log_evidence: float  # with the size's prior chance


def _highest(target: Target, starts: Array) -> _Peak:
    for kept, steps, tolerance in _ROUNDS:
        found = newton.minimise(target.probe, starts, tolerance=tolerance, limit=steps, radius=0.7)
        starts = found.x[np.argsort(found.value)[:kept]]
    size = starts.shape[1] // 3
    x = found.x[0]
    order = (np.argsort(x[:size]) + size * np.arange(3)[:, None]).ravel()
    curvature, axes = np.linalg.eigh(found.hessian[0][np.ix_(order, order)] / 2)
    # Along a flat ridge the priors still confine the parameters.
    curvature = np.maximum(curvature, 0.2)
    volume = np.log(2 * np.pi / curvature).sum() / 2 + lgamma(size + 1)
    evidence = volume - found.value[0] / 2 + log(_PRIOR_CHANCES[size - 1])
    return _Peak(x[order], axes / curvature @ axes.T, float(evidence))


def _starts(target: Target, x: Array) -> Array:
    """Each component split in place and in spread, and a small one added in each far tail."""
    old, starts = x.reshape(3, -1), []
    for k, (_, _, log_sd) in enumerate(old.T):
        sd = np.exp(log_sd)
        for kept, added in [
            ([-0.7, -0.8 * sd, -0.6], [-0.7, 0.8 * sd, -0.6]),
            ([-0.2, 0, -0.7], [-1.8, 0, 0.6]),
        ]:
            start = np.column_stack([old, old[:, k] + added])
            start[:, k] += kept
            starts.append(start)
    bins = target.bins
    own = bins.own / target.unit
    surprise = own / np.sqrt(1 + bins.variance / target.unit**2)
    for extreme in (surprise.argmin(), surprise.argmax()):
        rare = old[0].max() - np.log(bins.counts.sum() / 3)
        starts.append(
            np.column_stack([old, [rare, 0.8 * own[extreme], np.log(0.5 + abs(own[extreme]) / 5)]])
        )
    return np.reshape(starts, (len(starts), -1))


def learn(bins: Bins, spread: float, noise_df: float) -> tuple[float, Shapes]:
    """The chance that the population is normal, and its shapes if it is not.

    `spread` is the normal fit's SD, and `noise_df` the degrees of freedom of its residual variance.
    """
    # Priors and starts face the longer tail, so that mirrored data gives the mirrored answer.
    skew = bins.counts @ (bins.own / np.sqrt(spread**2 + bins.variance)) ** 3
    target = Target(bins, copysign(spread, skew))
    peaks = [_highest(target, np.zeros((1, 3)))]
    while len(peaks) < len(_PRIOR_CHANCES):
        peaks.append(_highest(target, _starts(target, peaks[-1].x)))
        if len(peaks) > 2 and peaks[-1].log_evidence < peaks[-2].log_evidence - 0.5:
            break
    chances = rules.normalised(np.array([peak.log_evidence for peak in peaks]))
    count = int(np.clip(_BUDGET // bins.counts.sum(), _FEWEST_NODES, _MOST_NODES))
    mixed = rules.normalised(np.array([peak.log_evidence for peak in peaks[1:]]))
    p_normal = float(chances[0]) if chances[0] > _NEGLIGIBLE else 0.0
    return p_normal, _nodes(target, peaks[1:], mixed, count, noise_df)


def _nodes(
    target: Target, peaks: list[_Peak], chances: Array, count: int, noise_df: float
) -> Shapes:
    """About `count` nodes. However many the groups, weak ones leave narrow widths in doubt."""
    found = [
        _around(target, peak, chance, int(np.ceil(count * chance)))
        for peak, chance in zip(peaks, chances, strict=True)
        if chance > 0.01
    ]
    weights = np.concatenate([weights for _, weights in found])
    size = max(x.shape[1] for x, _ in found) // 3
    arrays = np.zeros((3, len(weights), size))
    arrays[2], row = 1.0, 0
    for x, _ in found:
        arrays[:, row : row + len(x), : x.shape[1] // 3] = target.mixtures(x)
        row += len(x)
    weights /= weights.sum()
    normal = np.resize(rules.normal_points(len(weights) + 3, 1)[:, 0], len(weights))
    noise = np.exp((normal - weights @ normal) * np.sqrt(2 / noise_df))
    return Shapes(weights, arrays[0], arrays[1], arrays[2], noise)


def _around(target: Target, peak: _Peak, chance: float, count: int) -> tuple[Array, Array]:
    # An average needs fewer trials than nodes that are each used.
    trials, rounds = (512, 2) if target.bins.counts.sum() < CONDENSED_FROM else (64, 0)
    x, weights = rules.importance_rule(target.log_density, peak.x, peak.covariance, trials, rounds)
    picked, times = np.unique(evenly_drawn(weights, count), return_counts=True)
    return x[picked], chance * times / count
