"""What the rows say about related groups: the deviance at any settings, and a normal model's sums.

A normal outcome has both in closed form. Any other is taken to the joint mode of β and the effects
by Newton's method, where Laplace's approximation is

    deviance = −2·loglik + bᵀΣ⁻¹b + log|I + ΣW|

The last term moves with η, by w′·v for each row, where v is its group's variance. That *skew*
tilts β's optimum, and it carries the effects from their modes to their means.
"""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError
from partialpool.design.design import Design, Sample
from partialpool.engine.grouping import Grouping
from partialpool.engine.layout import arrange
from partialpool.engine.newton import chunks
from partialpool.families.family import Family
from partialpool.families.tally import Predicted
from partialpool.fitting.fitted import Fitted
from partialpool.fitting.generalised.blocks import blocks_of
from partialpool.fitting.generalised.curves import curves_of
from partialpool.fitting.generalised.merged import merged_rows
from partialpool.fitting.generalised.separation import require_events
from partialpool.fitting.generalised.starts import plain_regression, roughly
from partialpool.fitting.related.space import Axis, OfFamily, Space, Spread, axis_of
from partialpool.fitting.related.sums import Solved, Sums
from partialpool.populations.relation import Relation, Settings
from partialpool.posterior.joint import Own

_LONGEST_STEP = 1.5  # in η
_GENEROUS = 2.0  # an SD's prior mean, over the spread of the groups' own values


class Found(NamedTuple):
    deviance: Array  # [K]
    restriction: Array  # what integrating over β adds to it
    beta: Array
    beta_covariance: Array


class Evidence(ABC):
    relation: Relation
    space: Space
    cost: float
    points: int | None = None  # of its quadrature
    tolerance = 1e-6  # in the deviance, at the likelihood's peak
    patience = 60  # steps toward it

    @abstractmethod
    def solved(self, settings: Settings, tolerance: float) -> tuple[Solved, Array]:
        """At the modes, with the deviance. They are sought until η moves by under `tolerance`."""

    def at(self, angles: Array, tolerance: float) -> Found:
        solved, deviance = self.solved(self.space.settings(angles), tolerance)
        restriction = np.linalg.slogdet(solved.beta_precision)[1]
        return Found(deviance, restriction, solved.beta, solved.beta_covariance)

    def chunks(self, count: int) -> list[slice]:
        """Of a batch. A loop over the periods of few series gains more by width than by cache."""
        return chunks(count, self.cost * np.clip(self.relation.breadth / 1500, 1 / 15, 1))

    def variance(self, settings: Settings) -> Array:
        """σ², for each of the settings."""
        return np.ones(len(settings["sd"]))

    @abstractmethod
    def start_from(self, angles: Array) -> None:
        """Later searches for the modes begin at those for this `[1, axes]` point."""

    @abstractmethod
    def retilt(self, angles: Array | None) -> float:
        """Moves β to its optimum near this point, or with None to its joint mode with the effects.

        Gives the deviance that this is worth.
        """

    @abstractmethod
    def sums(self, settings: Settings) -> Sums:
        """Of the normal model that has the posterior's means and variances, at σ = 1."""

    @abstractmethod
    def own(self, settings: Settings, solved: Solved) -> Own: ...

    @abstractmethod
    def under(self, fit: Fitted, groups: Array, means: Array, variances: Array) -> Array:
        """Some groups alone, each under `[K, groups]` normal priors for its effect.

        Gives three such arrays: the log evidence, and the posterior's mean, less the prior's, and
        variance. The groups are ascending, and all have data.
        """


def _axes(relation: Relation, sums: Sums, beta: Array, most: float) -> dict[str, Axis]:
    """The groups' own values, noise and all, set the scale of the SDs' priors."""
    weights = sums.weights[0]
    totals = (np.append(-beta, 1) @ sums.by_group[0])[weights > 0]
    squares = max((totals**2 / weights[weights > 0]).sum(), len(totals))
    spread = min(np.sqrt(squares / weights.sum()), most)
    return {
        name: axis_of(kind, _GENEROUS * spread, spread * (0.7 if name == "sd" else 0.2))
        for name, kind in relation.parameters.items()
    }


def runaway() -> PartialPoolError:
    return PartialPoolError(
        "The fit did not converge: the groups' effects grow without limit, as they can when "
        "nearly every group has only one kind of outcome. Use coarser groups or periods."
    )


def _own(effects: Array, information: Array, is_known: Array) -> Own:
    variance = np.divide(1, information, out=np.full_like(effects, np.nan), where=information > 0)
    return Own(effects[None], variance[None, None], is_known[None, None].astype(float))


class NormalEvidence(Evidence):
    def __init__(self, design: Design, sample: Sample, relation: Relation) -> None:
        rows, groups = sample.rows, sample.innermost
        columns, term = rows.columns[0], rows.terms[0][0, 0]
        weights = np.ones(len(term)) if rows.weights is None else rows.weights[0]
        weighted = columns * weights
        self._sums = Sums(
            groups.sum(weights * term**2)[None],
            groups.sum(weighted * term)[None],
            (weighted @ columns.T)[None],
        )
        self.relation, self.cost = relation, relation.cost * len(columns)
        self._count = design.independent_count or design.n_obs
        self._constant = self._count * np.log(2 * np.pi * design.scale**2) - design.log_weight
        self._known_sigma = design.held_sigma
        gram = self._sums.gram[0]
        beta = np.linalg.solve(gram[:-1, :-1], gram[:-1, -1])
        axes = _axes(relation, self._sums, beta, np.inf)
        self.space = Space(axes if self._known_sigma else axes | {"sigma": self._sigma_axis(beta)})

    def _sigma_axis(self, beta: Array) -> Axis:
        """With one row a group σ may be zero. A floor keeps the weights finite."""
        line, sums = np.append(-beta, 1), self._sums
        is_seen = sums.weights[0] > 0
        total = line @ sums.gram[0] @ line
        between = ((line @ sums.by_group[0])[is_seen] ** 2 / sums.weights[0, is_seen]).sum()
        overall, spare = np.sqrt(total / self._count), self._count - is_seen.sum()
        start = overall / 3
        if spare:
            if total - between < 1e-12 * total:
                raise PartialPoolError(
                    "The rows of each group are all alike, so they look like copies. Keep one row "
                    "for each, or give sigma=."
                )
            start = np.sqrt((total - between) / spare)
        return Spread(_GENEROUS * overall, start, floor=start / 1000)

    def variance(self, settings: Settings) -> Array:
        if self._known_sigma is None:
            return settings["sigma"] ** 2
        return np.full(len(settings["sd"]), self._known_sigma**2)

    def solved(self, settings: Settings, tolerance: float) -> tuple[Solved, Array]:
        variance = self.variance(settings)
        solved = Solved(self.relation, settings, self._sums.over(variance))
        of_noise = self._count * np.log(variance) + self._constant
        return solved, solved.squares + solved.conditioned.log_determinant + of_noise

    def start_from(self, angles: Array) -> None:
        """There is no search."""

    def retilt(self, angles: Array | None) -> float:
        return 0.0

    def sums(self, settings: Settings) -> Sums:
        return self._sums

    def own(self, settings: Settings, solved: Solved) -> Own:
        information = solved.sums.weights[0]
        effects = solved.effects[0] + solved.scores[0] / np.where(information, information, np.nan)
        return _own(effects, information, information > 0)

    def under(self, fit: Fitted, groups: Array, means: Array, variances: Array) -> Array:
        line, weights = np.append(-fit.estimates.beta, 1), self._sums.weights[0, groups]
        gaps = line @ self._sums.by_group[0][:, groups] / weights - means
        noise = self._cautious_variances(fit, line)[groups] / weights
        kept = variances / (variances + noise)
        logs = -(np.log1p(variances / noise) + gaps**2 / (variances + noise)) / 2
        return np.array([logs, kept * gaps, variances * (1 - kept)])

    def _cautious_variances(self, fit: Fitted, line: Array) -> Array:
        """Of each group's rows. One wild row is noise, and says nothing of its group."""
        variance, sample = float(fit.estimates.scalars["sigma"]) ** 2, fit.sample
        if self._known_sigma or sample is None:
            return np.full(self.relation.size, variance)
        rows, groups = sample.rows, sample.innermost
        weights = np.ones(len(groups.codes)) if rows.weights is None else rows.weights[0]
        residuals = line @ rows.columns[0]
        residuals -= groups.spread(groups.sum(weights * residuals) / groups.sum(weights))
        df = fit.design.factors[0].n - 1
        return np.where(
            df > 0, np.maximum(groups.sum(weights * residuals**2) / df, variance), np.inf
        )


class GeneralEvidence(Evidence):
    points: int = 1

    def __init__(self, design: Design, sample: Sample, relation: Relation) -> None:
        with_rows, self._places = Grouping.of_keys(sample.innermost.codes, relation.size)
        self._rows = rows = merged_rows(
            design, replace(sample, rowmap=arrange([with_rows], [1], {}))
        )
        self._groups = replace(sample.innermost, codes=self._places[rows.rowmap.factors[0].codes])
        by_owner = Grouping.of_keys(relation.owners[self._groups.codes], relation.size)[0]
        by_series = replace(design.factors[0], n=np.bincount(relation.owners, design.factors[0].n))
        require_events(
            replace(design, factors=(by_series,)),
            replace(rows, rowmap=arrange([by_owner], [1], {})),
        )
        self._unbound, self.relation = rows.coordinates.unbound, relation
        self.is_log_concave = self._unbound.is_log_concave
        self.cost = max(relation.cost, len(rows)) * (len(rows.fixed) + self.points)
        self._tilt: Array | float = 0.0
        beta = plain_regression(design, sample, rows)
        self._start = beta[None], np.zeros((1, relation.size))

        seen = sample.observations
        family = roughly(design, sample)
        mean = family.mean(np.append(beta, -1) @ sample.rows.columns[0])
        family = family.with_values(family.starting_values(seen.response, mean, seen.sizes))
        self.first_sums = self._working(family, self._linear(*self._start))
        axes = _axes(relation, self.first_sums, beta, most=1.0)
        for index, free in enumerate(family.free()):
            axes[family.parameters[index].name] = OfFamily(family, index, float(free))
        self.space = Space(axes)

    def _family(self, settings: Settings) -> Family:
        return self._unbound.with_values({name: v[:, None] for name, v in settings.items()})

    def _linear(self, beta: Array, effects: Array) -> Array:
        """η without its offset."""
        return beta @ self._rows.fixed + self._groups.spread(effects)

    def _at(self, linear: Array) -> Predicted:
        return self._rows.at(linear + self._rows.offset)

    def _working(self, family: Family, linear: Array, skew: Array | float = 0.0) -> Sums:
        """The normal model that has the same score and curvature."""
        score, weight = family.slopes(self._at(linear))
        weight = weight if family.is_log_concave else self._rows.steadied(weight)
        weight = np.maximum(weight, 1e-12 * self._rows.tally.size)
        return self._summed(linear, score + skew, weight)

    def _summed(self, linear: Array, score: Array, weight: Array) -> Sums:
        fixed = self._rows.fixed
        weighted = np.empty((len(weight), len(fixed) + 1, len(self._rows)))
        np.multiply(weight[:, None], fixed, out=weighted[:, :-1])
        weighted[:, -1] = weight * linear + score
        gram = np.zeros((len(weight), len(fixed) + 1, len(fixed) + 1))
        gram[:, :-1] = fixed @ weighted.mT
        return Sums(self._groups.sum(weight), self._groups.sum(weighted), gram)

    def solved(self, settings: Settings, tolerance: float) -> tuple[Solved, Array]:
        family = self._family(settings)
        linear = self._linear(*self._start).repeat(len(settings["sd"]), axis=0)
        for count in range(200):
            solved = Solved(self.relation, settings, self._working(family, linear), self._tilt)
            proposed = self._linear(solved.beta, solved.effects)
            # The determinant is that of the weights before the step, so two steps are the least.
            if count and abs(proposed - linear).max() < tolerance:
                loglik = family.loglik(self._at(proposed)).sum(axis=1) + self._rows.constant(family)
                penalty = np.vecdot(solved.effects, solved.scores)
                return solved, penalty + solved.conditioned.log_determinant - 2 * loglik
            longest = _LONGEST_STEP / (1 + count // 20)
            linear = linear + (proposed - linear).clip(-longest, longest)
        raise runaway()

    def start_from(self, angles: Array) -> None:
        solved = self.solved(self.space.settings(angles), 1e-4)[0]
        self._start = solved.beta, solved.effects

    def _skew(self, family: Family, solved: Solved) -> Array:
        slope = family.weight_slope(self._at(self._linear(solved.beta, solved.effects)))
        return -slope * self._groups.spread(solved.conditioned.variances()) / 2

    def retilt(self, angles: Array | None) -> float:
        if angles is None:
            self._tilt = 0.0
            return 0.0
        settings = self.space.settings(angles)
        solved = self.solved(settings, 1e-4)[0]
        skew = self._skew(self._family(settings), solved)[0]
        tilt = self._rows.fixed @ skew - solved.slopes[0] @ self._groups.sum(skew)
        change, self._tilt = tilt - self._tilt, tilt
        return float(change @ solved.beta_covariance[0] @ change)

    def sums(self, settings: Settings) -> Sums:
        family, solved = self._family(settings), self.solved(settings, 1e-4)[0]
        linear = self._linear(solved.beta, solved.effects)
        return self._working(family, linear, self._skew(family, solved))

    @property
    def share_one_sided(self) -> float:
        """Of the groups: those with no events, or nothing else."""
        return float(self._rows.one_sided[0].mean())

    def own(self, settings: Settings, solved: Solved) -> Own:
        """Each group's optimum. With no events, or nothing else, that is infinite."""
        rows, groups, family = self._rows, self._groups, self._family(settings)
        totals = rows.tally.merged(groups)
        is_lowest = family.is_lowest(totals)
        is_finite = ~(is_lowest | family.is_highest(totals)) & (totals.size > 0)
        effects = solved.effects[0]
        for count in range(100):
            slopes = family.slopes(self._at(self._linear(solved.beta, effects)))
            score, information = (groups.sum(line)[0] * is_finite for line in slopes)
            step = score / np.maximum(information, 1e-12)
            longest = _LONGEST_STEP / (1 + count // 10)
            effects = effects + step.clip(-longest, longest)
            if abs(step).max() < 1e-7:
                break
        effects = np.where(is_finite, effects, np.where(is_lowest, -np.inf, np.inf))
        return _own(np.where(totals.size > 0, effects, np.nan), information, totals.size > 0)

    def under(self, fit: Fitted, groups: Array, means: Array, variances: Array) -> Array:
        centres = np.zeros(self.relation.size)
        centres[groups] = means
        rows = replace(self._rows, offset=self._rows.offset + self._groups.spread(centres))
        among_rows = np.searchsorted(self._places, groups)
        sds, beta, parts = np.sqrt(variances), fit.estimates.beta[None], []
        for block in blocks_of(rows, among_rows, len(sds)):
            some = sds[:, block.groups]
            curves = curves_of(block.at(fit.family, beta), some, 0 * some, points=25, depth=14.0)
            parts.append([curves.log_evidence, *curves.plain_moments])
        return np.concatenate(parts, axis=-1)
