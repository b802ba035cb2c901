"""Averages of the cells of a population, weighted by their sizes.

A normal posterior gives a sum of linear values exactly. Otherwise the effects are drawn jointly,
and those of groups that had no data are drawn from the population, once for all their cells.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from partialpool.base import memory, work
from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError
from partialpool.base.frozen import frozen
from partialpool.data.labels import Labels, combined
from partialpool.data.request import Loaded, Role
from partialpool.data.source import Source
from partialpool.data.table import Table
from partialpool.design.cleaning import Cleaner
from partialpool.design.design import Design
from partialpool.design.new_rows import new_rows, prediction_requests
from partialpool.engine.covariance import Loading
from partialpool.engine.grouping import Grouping
from partialpool.engine.newton import chunks
from partialpool.fitting.fitted import Fitted
from partialpool.posterior.given import Given
from partialpool.posterior.joint import JointPosterior
from partialpool.posterior.query import Posterior, Query
from partialpool.results.extra_zeros import of_new_rows
from partialpool.results.units import Units, require_finite, summary_of_draws

_FEWEST_DRAWS, _MOST_DRAWS = 4000, 16_000
_BUDGET = 20_000_000  # draws times cells, or nodes times effects times totals
_SCORES = np.linspace(-4, 4, 33)  # where a new group's quantiles are found


@frozen
class _Cells:
    query: Query
    units: Units
    groups: list[Grouping]  # for each factor: the cells that share a group, whether seen or not
    totals: Grouping
    shares: Array  # of each cell in its total


def poststratify(
    fitted: Fitted, source: Source, size: str, by: Sequence[str], level: float, given: Given
) -> Table:
    design = _per_unit(fitted.design)
    predictors, keys = prediction_requests(design), design.spec.formula.keys
    labelled = [(name, Role.ID) for name in (*keys, *by)]
    loaded = source.load(list(dict.fromkeys([*predictors, *labelled, (size, Role.NUMBER)])))
    sizes = _checked_sizes(loaded, size)
    ids = {name: cast(Labels, loaded.columns[name, role]).compacted() for name, role in labelled}
    only = Loaded({request: loaded.columns[request] for request in predictors})
    rows = new_rows(design, only, ids, loaded.size)
    if design.spec.over and (rows.groups[0] < 0).any():
        raise PartialPoolError(
            f"Under {design.spec.relating} every cell needs data for its group in its period, and "
            f"row {rows.groups[0].argmin() + 1:,} has none. Use predict() for gaps and forecasts."
        )
    totals = combined([ids[name] for name in by]) if by else Grouping(np.zeros(len(sizes), int), 1)
    n = totals.sum(sizes)
    shares = sizes / totals.spread(np.where(n > 0, n, 1))
    groups = [combined([ids[key] for key in factor.keys]) for factor in design.factors]
    query, units = of_new_rows(fitted, rows)
    cells = _Cells(query, units, groups, totals, shares)

    posterior = fitted.posterior(given)
    cost = len(posterior.weights) * totals.size * sum(f.size for f in design.factors)
    if type(posterior) is JointPosterior and not units.to_natural and cost <= _BUDGET:
        found = units.summary(posterior.summed(cells.query, shares, totals, groups), level)
    else:
        found = summary_of_draws(_drawn_totals(fitted, posterior, cells), level)
    found["seen"] = totals.sum(shares * np.all([codes >= 0 for codes in rows.groups], axis=0))
    found = {
        name: np.where(n > 0, v, np.nan) for name, v in require_finite(found, "a total").items()
    }
    labels = {loaded.spelled.get(name, name): ids[name][totals.member] for name in by}
    return Table.keyed(labels, {"n": n, **found})


def _per_unit(design: Design) -> Design:
    """A cell's value is a rate, and its size stands in the place of an exposure."""
    spec = design.spec
    if spec.absorbs or design.arms:
        raise PartialPoolError(
            f"poststratify averages values of the outcome, and `{spec.kind}` does not model those. "
            "Use pp.fit."
        )
    if not Units.of(design).is_multiplicative:
        return design
    return replace(design, spec=replace(spec, formula=replace(spec.formula, offsets=())))


def _checked_sizes(loaded: Loaded, name: str) -> Array:
    """No cell is dropped, since the rest would be another population."""
    cleaner = Cleaner(loaded)
    for column, is_missing in cleaner.missing().items():
        raise PartialPoolError(
            f"The cells have no {column!r} in row {is_missing.argmax() + 1:,}. Every cell needs "
            "its size, its groups and each predictor."
        )
    sizes = cleaner.number(name).astype(float)
    cleaner.refuse(sizes < 0, name, sizes, "a size cannot be negative")
    if not sizes.any():
        raise PartialPoolError(f"The cells hold no one: {name!r} sums to 0.")
    return sizes


def _drawn_totals(fitted: Fitted, posterior: Posterior, cells: _Cells) -> Array:
    query, units, rng = cells.query, cells.units, np.random.default_rng(0)
    count = int(np.clip(_BUDGET // len(query), _FEWEST_DRAWS, _MOST_DRAWS))
    memory.require(
        16 * count * cells.totals.size, f"Draws of {cells.totals.size:,} totals", "Ask for fewer."
    )
    unseen = [_new_effects(fitted, posterior, loading.factor) for loading in query.loadings]
    found, done = np.empty((count, cells.totals.size)), 0
    for beta, effects in _drawn_parameters(fitted, posterior, cells, count, rng):
        work.report(f"draw {done:,} of {count:,}")
        eta = beta @ query.fixed
        for loading, groups, new in zip(query.loadings, cells.groups, unseen, strict=True):
            known = loading.groups[groups.member]
            drawn = effects[loading.factor].take(known, axis=2)
            drawn[:, :, known < 0] = new.drawn(len(beta), int((known < 0).sum()), rng)
            for term, line in enumerate(loading.terms[0]):
                eta += line * groups.spread(drawn[:, term])
        if units.doubt is not None:  # it comes from a few parameters that all the cells share
            eta += rng.standard_normal((len(beta), 1)) * units.doubt
        values = units.natural((query.offset + query.scale * eta).clip(max=_largest(units)))
        found[done : done + len(beta)] = cells.totals.sum(values * cells.shares)
        done += len(beta)
    return found


def _largest(units: Units) -> float:
    """τ's long tail can carry a new group's rate past what a float holds."""
    return 300.0 if units.is_multiplicative else np.inf


def _drawn_parameters(
    fitted: Fitted, posterior: Posterior, cells: _Cells, count: int, rng: np.random.Generator
) -> Iterator[tuple[Array, list[Array]]]:
    """Blocks of `[draws, p]` coefficients, and each factor's `[draws, q, G]` effects.

    The posterior is asked for each group's level, and not for its deviation from the population.
    The data pin levels down, so that is what a posterior which works group by group has exactly.
    """
    factors, width = fitted.design.factors, len(fitted.estimates.beta)
    shapes = [(len(factor.columns), factor.size) for factor in factors]
    ends = np.cumsum([width, *(terms * size for terms, size in shapes)])
    fixed = np.eye(width, ends[-1])
    groups = np.zeros((len(factors), ends[-1]), np.intp)
    terms = [np.zeros((1, shape[0], ends[-1])) for shape in shapes]
    for f, (count_of_terms, size) in enumerate(shapes):
        items = slice(ends[f], ends[f + 1])
        groups[f, items] = np.tile(np.arange(size), count_of_terms)
        terms[f][0, :, items] = np.eye(count_of_terms).repeat(size, axis=1)
        fixed[:, ends[f] : ends[f] + size] = _at_level(cells.query, f, size)
        for outer, parents in fitted.design.ancestors(f).items():
            groups[outer, items] = parents.codes[groups[f, items]]
    order = sorted(range(len(factors)), key=lambda f: f != fitted.design.innermost)
    asked = Query(fixed, [Loading(f, groups[f], terms[f]) for f in order], np.zeros(ends[-1]), 1.0)
    for block in posterior.draws(asked, count, rng):
        for part in chunks(len(block), len(cells.query)):
            beta = block[part, :width]
            deviations = np.split(block[part] - beta @ fixed, ends[:-1], axis=1)[1:]
            yield beta, [b.reshape(-1, *shape) for b, shape in zip(deviations, shapes, strict=True)]


def _at_level(query: Query, factor: int, size: int) -> Array:
    """`[p, G]`: the fixed columns of each group's cells, for one unit of its first term."""
    loading = query.loadings[factor]
    codes, first = loading.groups.clip(0), loading.terms[0, 0] * (loading.groups >= 0)
    sums = np.array([np.bincount(codes, line * first, size) for line in query.fixed])
    return sums.reshape(-1, size) / np.maximum(np.bincount(codes, first**2, size), 1e-300)


@frozen
class _NewEffects:
    """A new group's effects, as independent parts along the axes of their covariance."""

    axes: Array  # [q, q]
    quantiles: Array  # [_SCORES, q], with the uncertainty in the population's spread and shape

    def drawn(self, count: int, groups: int, rng: np.random.Generator) -> Array:
        scores = rng.standard_normal((len(self.axes), count, groups))
        parts = [np.interp(z, _SCORES, q) for z, q in zip(scores, self.quantiles.T, strict=True)]
        return np.einsum("ta,adg->dtg", self.axes, np.array(parts))


def _new_effects(fitted: Fitted, posterior: Posterior, factor: int) -> _NewEffects:
    from scipy.special import ndtr

    axes = np.linalg.svd(fitted.estimates.roots[factor])[0]
    count = len(axes)
    loadings = [
        Loading(
            f, np.full(count, -1), axes[None] if f == factor else np.zeros((1, len(root), count))
        )
        for f, root in enumerate(fitted.estimates.roots)
    ]
    query = Query(np.zeros((len(fitted.estimates.beta), count)), loadings, np.zeros(count), 1.0)
    mixture = posterior.marginal(query).mixture
    return _NewEffects(axes, np.array([mixture.quantile(p) for p in ndtr(_SCORES).tolist()]))
