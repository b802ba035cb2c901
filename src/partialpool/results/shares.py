"""Each group's share of each answer, in an ordinal model.

A share is the difference between two chances of lying above a cut. Its estimate is the posterior
mean at the estimated thresholds, so that the shares give the table's expected rating. Its interval
also lets the gaps between the thresholds vary, which a rare answer's share mostly rests on.
"""

from collections.abc import Callable
from dataclasses import replace
from statistics import NormalDist

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError, require_number
from partialpool.data.table import Table
from partialpool.engine.newton import chunks
from partialpool.families.family import Levels
from partialpool.fitting.fitted import Fitted
from partialpool.posterior import rules
from partialpool.posterior.given import Given
from partialpool.posterior.query import pieces
from partialpool.results.outcomes import own_and_beta
from partialpool.results.quantity import CurvedAverage, Quantity
from partialpool.results.units import Units

_SCORES = np.linspace(-3.5, 3.5, 15)  # at which each posterior's quantiles are found
_POINTS, _FEWER_POINTS, _MANY_GROUPS = 2048, 256, 2000


def share_table(fitted: Fitted, quantity: Quantity, level: float, given: Given) -> Table:
    levels = fitted.family.levels
    if levels is None or not quantity.is_level:
        raise PartialPoolError(
            'shares() is for the groups\' answers in a fit by `ratings`, or with family="ordinal".'
        )
    tail = (1 - require_number("level", level, above=0, below=1)) / 2
    query, aboves = quantity.query, _above_each_cut(fitted, quantity, levels)
    scores, moves = _points(fitted, _POINTS if len(query) <= _MANY_GROUPS else _FEWER_POINTS)
    moves = moves * (given != "all")
    between = np.array([np.interp(scores, _SCORES, unit) for unit in np.eye(len(_SCORES))]).T

    # An answer that nobody chose has no threshold. Its limit is the exact one for all the rows.
    found = np.zeros((3, len(query), len(levels.labels)))
    found[2] = 1 - tail ** (1 / levels.total)
    posterior = fitted.posterior(given, query)
    for part in pieces(posterior, len(query)):
        mixture = posterior.marginal(query[part]).mixture
        means = [mixture.moments(above[part].natural)[0] for above in aboves]
        found[0][part, levels.used] = _differences(means).T
        knots = np.array([mixture.quantile(NormalDist().cdf(score)) for score in _SCORES])
        for some in chunks(knots.shape[1], len(scores)):
            groups, values = slice(part.start + some.start, part.start + some.stop), knots[:, some]
            pairs = zip(aboves, moves.T[:, :, None], strict=True)
            drawn = _differences([u[groups].natural(between @ values - move) for u, move in pairs])
            found[1:, groups, levels.used] = np.quantile(drawn, [tail, 1 - tail], axis=1).mT
    estimate, lower, upper = (values.ravel() for values in found)
    group = np.arange(len(query)).repeat(len(levels.labels))
    keys = {name: key[group] for name, key in fitted.design.keys(quantity.factor).items()}
    columns = {
        "level": np.tile(levels.as_given, len(query)),
        "estimate": estimate,
        "lower": np.minimum(lower, estimate),
        "upper": np.maximum(upper, estimate),
    }
    return Table.keyed(keys, columns)


def _differences(above: list[Array]) -> Array:
    return np.maximum(-np.diff(above, axis=0, prepend=1, append=0), 0)


def _above_each_cut(fitted: Fitted, quantity: Quantity, levels: Levels) -> list[Units]:
    """The units that carry the quantity's query to each chance."""
    link = fitted.family.link

    def moved(
        function: Callable[[Array], Array], before: float, after: float
    ) -> Callable[[Array], Array]:
        return lambda values: function(values + before) + after

    found = [Units(moved(link.mean, -cut, 0), moved(link.predictor, 0, cut)) for cut in levels.cuts]
    if isinstance(quantity, CurvedAverage):
        bends = quantity.average.bends(found)
        return [replace(units, bend=bend) for units, bend in zip(found, bends, strict=True)]
    return found


def _points(fitted: Fitted, count: int) -> tuple[Array, Array]:
    """Even normal scores for a group's own value, and `[count, cuts]` moves of the cuts."""
    family, (centre, covariance) = fitted.family, own_and_beta(fitted)
    gaps = len(family.parameters)
    normal = rules.normal_points(count, gaps + 1)
    free = centre[:gaps] + normal[:, 1:] @ np.linalg.cholesky(covariance[:gaps, :gaps]).T
    drawn, fixed = family.at(free).levels, family.levels
    assert drawn and fixed
    return normal[:, 0], drawn.cuts - fixed.cuts + np.zeros((count, 1))
