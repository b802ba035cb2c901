"""Expectation propagation, for groups that each say little, such as one yes or no in each period.

Laplace's approximation then finds SDs that are far too small, or a false peak at vast ones. Here
each group's likelihood is stood in for by the normal one that gives its posterior the right mean
and variance, found by quadrature. With the group's posterior N(b, v), and δ a departure from b,

    deviance = bᵀΣ⁻¹b + log|I + ΣW| − 2 Σ log E[likelihood(b + δ) · exp(−score·δ + wδ²/2)]
"""

import numpy as np

from partialpool.base.arrays import Array
from partialpool.families.family import Family
from partialpool.fitting.related.evidence import GeneralEvidence
from partialpool.fitting.related.sums import Solved, Sums
from partialpool.populations.relation import Settings
from partialpool.posterior.mixture import normal_rule

_LITTLE = 1.5  # the median group's precision on the link scale, below which this is needed
_MANY = 0.15  # or the share of groups with no events, above which it is
_FEWEST_SWEEPS, _MOST_SWEEPS = 3, 60
_UNSETTLED = 0.05  # a mismatch of the moments, in SDs


def says_little(evidence: GeneralEvidence) -> bool:
    weights = evidence.first_sums.weights
    is_vague = float(np.median(weights[weights > 0])) < _LITTLE
    return evidence.is_log_concave and (is_vague or evidence.share_one_sided > _MANY)


class PropagatedEvidence(GeneralEvidence):
    points, tolerance, patience = 13, 5e-4, 8
    _sites: Sums | None = None

    def solved(self, settings: Settings, tolerance: float) -> tuple[Solved, Array]:
        family = self._family(settings)
        start = self._sites or super().solved(settings, 1e-2)[0].sums
        sums = start.over(np.ones(len(settings["sd"])))
        for sweep in range(1, _MOST_SWEEPS):
            solved = Solved(self.relation, settings, sums)
            matched, deviance, change = self._matched(family, solved)
            if sweep >= _FEWEST_SWEEPS and change.max() < tolerance:
                break
            sums = sums.toward(matched, 0.8 if sweep < 20 else 0.4)
        return solved, deviance + np.where(change < _UNSETTLED, 0, 1e6)  # a search then turns back

    def _matched(self, family: Family, solved: Solved) -> tuple[Sums, Array, Array]:
        """The next sums, the deviance at these, and how far the moments were from matching."""
        groups, weights = self._groups, solved.sums.weights
        points, shares = (line[:, None, None] for line in normal_rule(self.points))
        sd = np.sqrt(solved.conditioned.variances().clip(1e-7))
        linear, steps = self._linear(solved.beta, solved.effects), points * sd
        each = [
            family.derivatives(self._at(linear + groups.spread(step)), range(3)) for step in steps
        ]
        logliks, scores, curvatures = map(np.array, zip(*each, strict=True))
        logs = groups.sum(logliks) - steps * (solved.scores - weights * steps / 2)
        highest = logs.max(axis=0)
        masses = shares * np.exp(logs - highest)
        total = masses.sum(axis=0)
        masses /= total
        shift = (masses * points).sum(axis=0)
        ratio = (masses * (points - shift) ** 2).sum(axis=0).clip(0.05)

        # The rows keep their expected scores and weights, moved to the totals that match.
        row_masses = groups.spread(masses)
        score = (row_masses * scores).sum(axis=0)
        weight = np.maximum(-(row_masses * curvatures).sum(axis=0), 1e-12 * self._rows.tally.size)
        parts = weight / groups.spread(groups.sum(weight).clip(1e-300))
        precision = np.maximum(weights + (1 / ratio - 1) / sd**2, weights / 10)
        pull = solved.scores + shift * (1 / sd - weights * sd)
        score += parts * groups.spread(pull - groups.sum(score))
        centre = linear + groups.spread(shift * sd)
        matched = self._summed(centre, score, parts * groups.spread(precision))

        loglik = (highest + np.log(total)).sum(axis=1) + self._rows.constant(family)
        penalty = np.vecdot(solved.effects, solved.scores) + solved.conditioned.log_determinant
        change = np.sqrt((shift**2 + (ratio - 1) ** 2).mean(axis=1))
        return matched, penalty - 2 * loglik, change

    def start_from(self, angles: Array) -> None:
        self._sites = self.solved(self.space.settings(angles), 1e-4)[0].sums

    def retilt(self, angles: Array | None) -> float:
        """β is at its optimum already."""
        return 0.0

    def sums(self, settings: Settings) -> Sums:
        return self.solved(settings, 3e-3)[0].sums
