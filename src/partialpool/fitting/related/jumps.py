"""Related groups that stand apart from their relatives: a lone hot spot, or one odd year.

All the other groups say that a group's effect is about N(m, v). With a chance ε, the group also has
a jump of its own, and is then N(m, v + J), where J is one of a few wide variances. Each group's own
likelihood weighs those against each other, and all the groups together give the posterior of ε.
The rest of the model stays as it was fitted, without jumps.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.engine.covariance import Loading
from partialpool.fitting.fitted import Fitted
from partialpool.fitting.related.evidence import Evidence
from partialpool.fitting.related.posterior import RelatedPosterior, effects_in, posterior_of
from partialpool.posterior import rules
from partialpool.posterior.mixture import Mixture, NormalMixture
from partialpool.posterior.query import Marginal, Query, pieces
from partialpool.shape.screen import FEWEST_GROUPS

_PRIOR_ODDS = 1 / 3  # that there are jumps at all
_RATES, _HIGHEST_RATE = 12, 0.1  # ε is log-uniform, from half a group's share up to this
_SIZES = np.array([2.5, 6, 15, 40])  # the jumps' SDs, over that of a typical group's surprise
_SIZE_CHANCES = np.array([0.4, 0.3, 0.2, 0.1])
_LARGEST_ON_LINK = np.array([0.7, 1.0, 1.4, 2.0])
_SURPRISING = 2.0  # SDs from m, below which only a sample of very many groups is weighed
_SAMPLE = 10_000
_NEGLIGIBLE = 0.01  # a chance that hardly moves an interval


@frozen
class Jumps:
    """The groups that may have jumped, ascending, and what a jump would do to each."""

    groups: Array
    chances: Array
    shifts: Array  # of its mean
    widenings: Array  # added to its variance
    borrowed: Array


class _Placed(NamedTuple):
    """The groups with data, against what the others say of each."""

    groups: Array
    means: Array  # m
    variances: Array  # v
    sds: Array  # of the own value about m
    surprises: Array  # its distance from m, in those
    pulls: Array  # the mean, less m, of the posterior without jumps
    left: Array  # and its variance

    @classmethod
    def of(cls, fitted: Fitted) -> "_Placed":
        posterior, point = posterior_of(fitted, "normal"), posterior_of(fitted, "variances")
        weights = point.sums.weights[0]
        (groups,) = np.nonzero(weights > 0)
        centres = point.sums.by_group[0][:, groups] / weights[groups]
        own = Loading(0, groups, np.ones((1, 1, len(groups))))
        query = Query(centres[:-1], [own], np.zeros(len(groups)), 1.0)
        expected, borrowed, pooled, errors = lines = np.empty((4, len(groups)))
        for part in pieces(posterior, len(groups)):
            found = posterior.marginal(query[part], as_groups=True)
            lines[:, part] = np.array([found.population, found.borrowed, *found.mixture.moments()])
        means, variances = expected - fitted.estimates.beta @ centres[:-1], errors**2 / borrowed
        sds = np.sqrt(variances + point.variance[0] / weights[groups])
        surprises = abs(centres[-1] - expected) / sds
        return cls(groups, means, variances, sds, surprises, pooled - expected, errors**2)


def jumps_of(fitted: Fitted, evidence: Evidence) -> Jumps | None:
    """None if no group has more than a negligible chance of one."""
    every = _Placed.of(fitted)
    if len(every.groups) < FEWEST_GROUPS:
        return None
    chosen, counts = _weighed(every.surprises)
    some, sizes = _Placed(*(line[chosen] for line in every)), _SIZES * np.median(every.sds)
    if not fitted.family.is_linear:
        sizes = np.minimum(sizes, _LARGEST_ON_LINK)
    priors = some.variances + np.append(0, sizes**2)[:, None]
    logs, moved, left = evidence.under(fitted, some.groups, some.means, priors)
    logs = logs[1:] - logs[0] + np.log(_SIZE_CHANCES)[:, None]
    in_favour = np.logaddexp.reduce(logs)

    rates = np.geomspace(0.5 / len(every.groups), _HIGHEST_RATE, _RATES)[:, None]
    either = np.logaddexp(np.log1p(-rates), np.log(rates) + in_favour)
    masses = rules.normalised(np.append(0, either @ counts + np.log(_PRIOR_ODDS / _RATES)))
    chances = masses[1:] @ np.exp(np.log(rates) + in_favour - either)

    by_size = np.exp(logs - in_favour)
    mean = (by_size * moved[1:]).sum(axis=0)
    variance = (by_size * (left[1:] + (moved[1:] - mean) ** 2)).sum(axis=0)
    borrowed = (by_size * left[1:] / priors[1:]).sum(axis=0)
    found = some.groups, chances, mean - some.pulls, variance - some.left, borrowed
    kept = (chances > _NEGLIGIBLE) & (counts == 1)
    return Jumps(*(line[kept] for line in found)) if kept.any() else None


def _weighed(surprises: Array) -> tuple[Array, Array]:
    """The surprising groups and an even sample of the rest, with how many each stands for."""
    ranked, surprising = np.argsort(-surprises), np.count_nonzero(surprises > _SURPRISING)
    stride = 1 + (len(ranked) - surprising) // _SAMPLE
    chosen = np.sort(np.append(ranked[:surprising], ranked[surprising + stride // 2 :: stride]))
    return chosen, np.where(surprises[chosen] > _SURPRISING, 1, stride)


@frozen
class JumpedPosterior:
    """Each value has one more component, for a jump of its group."""

    normal: RelatedPosterior
    jumps: Jumps

    @property
    def weights(self) -> Array:
        return self.normal.weights

    def at_nodes(self, nodes: Array, weights: Array) -> "JumpedPosterior":
        return replace(self, normal=self.normal.at_nodes(nodes, weights))

    @property
    def piece(self) -> int:
        return self.normal.piece

    def _jumped(self, query: Query, normal: Mixture) -> tuple[Array, Array, Array, Array]:
        """Each value's place among the jumps, its chance of one, and its mean and variance then."""
        jumps, (groups, term), (mean, sd) = self.jumps, effects_in(query), normal.moments()
        places = np.searchsorted(jumps.groups, groups) % len(jumps.groups)
        held = query.scale * term * (jumps.groups[places] == groups)
        variances = (sd**2 + held**2 * jumps.widenings[places]).clip(0)
        chances = jumps.chances[places] * (held != 0)
        return places, chances, mean + held * jumps.shifts[places], variances

    def marginal(self, query: Query, as_groups: bool = False) -> Marginal:
        found = self.normal.marginal(query, as_groups)
        places, chances, means, variances = self._jumped(query, normal := found.mixture)
        mixture = NormalMixture(
            np.vstack([normal.weights * (1 - chances), chances]),
            np.vstack([normal.means, means]),
            np.vstack([normal.variances, variances]),
        )
        if found.borrowed is None:
            return Marginal(mixture)
        borrowed = found.borrowed + chances * (self.jumps.borrowed[places] - found.borrowed)
        return Marginal(mixture, found.population, borrowed)

    def draws(self, query: Query, count: int, rng: np.random.Generator) -> Iterator[Array]:
        """A group that jumps is drawn apart from the others."""
        (some,) = np.isin(effects_in(query)[0], self.jumps.groups).nonzero()
        if not len(some):
            yield from self.normal.draws(query, count, rng)
            return
        normal = self.normal.marginal(query[some]).mixture
        places, chances, means, variances = self._jumped(query[some], normal)
        for block in self.normal.draws(query, count, rng):
            shape = len(block), len(self.jumps.groups)
            is_jump = rng.random(shape)[:, places] < chances
            jumped = means + rng.standard_normal(shape)[:, places] * np.sqrt(variances)
            block[:, some] = np.where(is_jump, jumped, block[:, some])
            yield block
