"""The posterior that averages over the population's shape, as the normal one does over τ.

With chance `p_normal` it is the normal population's posterior, whole. Otherwise each group's effect
u has its posterior under the learned shapes, and every other value follows u by regression.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.engine.alike import Likeness
from partialpool.engine.newton import chunks
from partialpool.posterior.mixture import Mixture, NormalMixture, Transform
from partialpool.posterior.query import Marginal, Posterior, Query, evenly_drawn
from partialpool.shape.curved import Curved, MovedLikelihood
from partialpool.shape.effect import Effect
from partialpool.shape.learn import CONDENSED_FROM, learn
from partialpool.shape.mixtures import Shapes
from partialpool.shape.rows import Scatter, are_skewed, student_likelihood
from partialpool.shape.screen import FEWEST_GROUPS, WhyNormal, screen
from partialpool.shape.tables import TabulatedEvidence

_PIECE = 4000
_KEPT_UP_TO = 50_000  # groups


@frozen
class Learned:
    """All that is known about a shape that may not be normal. It holds no rows."""

    p_normal: float
    shapes: Shapes
    tables: TabulatedEvidence | None  # None where each group's likelihood is normal


def learn_shape(
    effect: Effect,
    moved: MovedLikelihood | None,
    scatter: Callable[[], Scatter] | None,
    alike: Likeness,
) -> Learned | WhyNormal:
    """`moved` is None for a normal likelihood, and `scatter` if there is no σ to estimate."""
    curved = Curved.of(effect, moved, alike.chosen) if moved else None
    if reason := screen(effect, curved.roughly if curved else None, alike):
        return reason
    within, tables = scatter() if scatter else None, None
    if within and are_skewed(effect, within):
        return WhyNormal.SKEWED_ROWS
    if curved:
        tables = effect.tabulated(curved.unblurred, effect.moments()[0], alike, curved.blur)
    elif within and (student := student_likelihood(effect, within)):
        tables = effect.tabulated(student, effect.evidence.own, alike)
    # τ² plus its standard error, since a shape can hide behind an estimate near zero.
    spread = effect.sd * np.sqrt(1 + np.sqrt(2) / np.linalg.norm(effect.reliability))
    noise_df = max(within.df.sum(), FEWEST_GROUPS) if within else np.inf
    p_normal, shapes = learn((tables or effect.evidence).binned(), spread, noise_df)
    return Learned(p_normal, shapes, tables) if p_normal < 0.5 else WhyNormal.NO_EVIDENCE


@frozen
class _Regression:
    """Under the reference: each value's mean and SD, and how it follows its group's u."""

    groups: Array
    mean: Array
    sd: Array
    slope: Array
    intercept: Array
    left: Array  # the variance that u leaves
    give: Array  # how far the value moves for a unit of slope in the log-likelihood of u


@frozen
class ShapedPosterior:
    normal: Callable[[], Posterior]  # it is not worked out where it has no chance
    effect: Effect
    learned: Learned

    @property
    def weights(self) -> Array:
        """The shapes are merged for each group, so from outside there is one node."""
        return np.ones(1)

    def at_nodes(self, nodes: Array, weights: Array) -> "ShapedPosterior":
        return self

    @property
    def piece(self) -> int:
        return min(_PIECE, self.normal().piece) if self.learned.p_normal else _PIECE

    def effects(self, shapes: Shapes, groups: Array) -> NormalMixture:
        evidence = self.learned.tables or self.effect.evidence
        parts = [
            evidence.posteriors(shapes, groups[part])
            for part in chunks(len(groups), evidence.cost(shapes))
        ]
        names = ("weights", "means", "variances")
        return NormalMixture(
            *(np.hstack([getattr(part, name) for part in parts]) for name in names)
        )

    @cached_property
    def _for_groups(self) -> Shapes:
        """Very many groups leave only shapes that explain each of them equally well.

        A posterior under the average shape is then the average of the posteriors.
        """
        shapes = self.learned.shapes
        return shapes if self.effect.size < CONDENSED_FROM else shapes.condensed()

    @cached_property
    def _everyone(self) -> NormalMixture:
        """Every group's effect, and then a new group's."""
        return self.effects(self._for_groups, np.append(np.arange(self.effect.size), -1))

    def _regression(self, query: Query) -> _Regression:
        effect = self.effect
        (position,) = (i for i, x in enumerate(query.loadings) if x.factor == effect.factor)
        own = query.loadings[position]
        alone = effect.reference.marginal(query).mixture
        mean, variance = alone.means[0], alone.variances[0]
        groups = np.maximum(own.groups, -1)
        u_mean, u_variance = effect.moments(groups)
        # The covariance is read from the variance of a sum, so u is first brought to like units.
        step = np.sqrt(variance / u_variance)
        loadings = list(query.loadings)
        added = effect.direction[:, None] * (step / query.scale)
        loadings[position] = replace(own, terms=own.terms + added)
        with_u = effect.reference.marginal(replace(query, loadings=loadings)).mixture
        covariance = (with_u.variances[0] / 2 - variance) / np.maximum(step, 1e-300)
        slope = covariance / u_variance
        left = np.maximum(variance - slope * covariance, 0)
        precision = effect.evidence.precision[groups] * (groups >= 0)
        taken = query.scale * effect.slope(own.terms[0].T) - slope
        give = np.divide(taken, precision, out=np.zeros(len(groups)), where=precision > 0)
        intercept = mean - slope * u_mean
        return _Regression(groups, mean, np.sqrt(variance), slope, intercept, left, give)

    def _carried(self, line: _Regression, u: NormalMixture) -> NormalMixture:
        """The values' posterior, from that of their groups' effects.

        The rest of the model gives way to a group's rows as far as their log-likelihood slopes
        (Tweedie's formula). So where that is no quadratic, the regression on u bends.
        """
        means, slopes, left = line.intercept + line.slope * u.means, line.slope, line.left
        tables, evidence, groups = self.learned.tables, self.effect.evidence, line.groups
        own, precision = evidence.own[groups], evidence.precision[groups]
        if tables and (abs(line.give) * np.sqrt(precision) > 0.01 * line.sd).any():
            first, second = tables.bends(u.means, groups)
            eased = (second + precision).clip(-1 / u.variances.clip(1e-300), precision)
            means = means + line.give * (first - precision * (own - u.means))
            slopes = slopes + line.give * eased
            left = np.maximum(left + line.give**2 * eased, 0)
        return NormalMixture(u.weights, means, left + slopes**2 * u.variances)

    def marginal(self, query: Query, as_groups: bool = False) -> Marginal:
        chance, regression = self.learned.p_normal, self._regression(query)
        if self.effect.size <= _KEPT_UP_TO:
            whole, groups = self._everyone, regression.groups
            effects = NormalMixture(
                *(a[:, groups] for a in (whole.weights, whole.means, whole.variances))
            )
        else:
            effects = self.effects(self._for_groups, regression.groups)
        mixture = self._carried(regression, effects)
        shaped = Marginal(mixture, *(self._pulls(query, effects) if as_groups else ()))
        if not chance:
            return shaped
        normal = self.normal().marginal(query, as_groups)
        blend = Blend([normal.mixture, mixture], [chance, 1 - chance])
        if not as_groups:
            return Marginal(blend)
        pulls = np.array([[x.population, x.borrowed] for x in (normal, shaped)])
        return Marginal(blend, *(chance * pulls[0] + (1 - chance) * pulls[1]))

    def _pulls(self, query: Query, effects: NormalMixture) -> tuple[Array, Array]:
        """`population` and `borrowed`.

        A group borrows the share of the distance from its own value to the population's that it
        moves. Within a standard error of the population that ratio is unstable, and gives way to
        the weight on the prior in each of its components. Under one normal the two are equal.
        """
        effect, groups = self.effect, query.loadings[0].groups
        own, precision = effect.evidence.own[groups], effect.evidence.precision[groups]
        shapes = self._for_groups.thinned(16)
        shares, _, variances = effect.evidence.components(shapes, groups)
        weight = (shares * variances / shapes.sds[..., None] ** 2).sum(axis=(0, 1))
        moved = abs((own - effects.average(effects.means)) * own) * precision
        borrowed = np.minimum((moved + weight) / (own * own * precision + 1), 1)
        # The table's share is given the rest of the model, which changes the odds alike for both.
        normal = effect.reference.marginal(query, as_groups=True)
        assert normal.population is not None and normal.borrowed is not None
        shares_of_normal = np.clip(
            [normal.borrowed, 1 - effect.reliability[groups]], 1e-12, 1 - 1e-12
        )
        given_rest, integrated = shares_of_normal / (1 - shares_of_normal)
        scaled = borrowed * given_rest / integrated
        return normal.population, scaled / (scaled + 1 - borrowed)

    def draws(self, query: Query, count: int, rng: np.random.Generator) -> Iterator[Array]:
        """The reference's joint draws, each bent to its marginal under one of the shapes."""
        shapes, chance = self.learned.shapes, self.learned.p_normal
        weights = np.append(chance, (1 - chance) * shapes.weights)
        plain, *totals = np.bincount(
            evenly_drawn(weights, count, rng.random()), minlength=len(weights)
        )
        if plain:
            yield from self.normal().draws(query, plain, rng)
        regression = self._regression(query)
        # Values of one group share its effect, and so the noise that bends them.
        own = next(x for x in query.loadings if x.factor == self.effect.factor)
        distinct, which = np.unique(own.groups, return_inverse=True)
        signs = np.copysign(1, regression.slope)
        for node in np.flatnonzero(totals):
            bend = _Bend(
                self._carried(regression, self.effects(shapes[node : node + 1], regression.groups))
            )
            for block in self.effect.reference.draws(query, totals[node], rng):
                scores = (block - regression.mean) / np.maximum(regression.sd, 1e-300)
                fresh = rng.standard_normal((len(block), len(distinct))).take(which, axis=1)
                yield bend(scores, signs * fresh)


class _Bend:
    """Turns standard normal scores into draws from a mixture, and keeps their correlations.

    A score is split into two independent ones, in the proportion of the mixture's variance between
    and within its components. The first picks the component, and the second the place in it.
    """

    def __init__(self, mixture: NormalMixture) -> None:
        from scipy.special import ndtri

        order = np.argsort(mixture.means, axis=0)
        shares, self._means, variances = (
            np.take_along_axis(a, order, axis=0)
            for a in (mixture.weights, mixture.means, mixture.variances)
        )
        self._sds = np.sqrt(variances)
        self._cuts = ndtri(np.cumsum(shares[:-1], axis=0).clip(0, 1))
        within = mixture.average(mixture.variances) / np.maximum(mixture.moments()[1] ** 2, 1e-300)
        self._within, self._between = np.sqrt(within.clip(0, 1)), np.sqrt(1 - within.clip(0, 1))

    def __call__(self, scores: Array, fresh: Array) -> Array:
        """`fresh` is standard normal, and independent of the scores."""
        choice = self._between * scores + self._within * fresh
        component = np.zeros(scores.shape, np.uint8)
        for cut in self._cuts:
            component += choice > cut
        index = component.astype(np.intp) * scores.shape[1] + np.arange(scores.shape[1])
        place = self._within * scores - self._between * fresh
        return self._means.take(index) + self._sds.take(index) * place


class Blend(Mixture):
    """Several mixtures of the same items, each with its chance."""

    def __init__(self, parts: list[Mixture], chances: list[float]) -> None:
        self._parts = parts
        self.means = np.vstack([part.means for part in parts])
        self.variances = np.vstack([part.variances for part in parts])
        self.weights = np.vstack(
            [
                np.broadcast_to(chance * part.weights, part.means.shape)
                for part, chance in zip(parts, chances, strict=True)
            ]
        )

    def components(self, x: Array, items: Array) -> tuple[Array, Array]:
        below, density = zip(*(part.components(x, items) for part in self._parts), strict=True)
        return np.vstack(below), np.vstack(density)

    def _transformed(self, transform: Transform) -> tuple[Array, Array]:
        means, variances = zip(*(part._transformed(transform) for part in self._parts), strict=True)
        return np.vstack(means), np.vstack(variances)
