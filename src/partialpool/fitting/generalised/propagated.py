"""Sweeps of expectation propagation: at known β for the likelihood, and over β for a posterior."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.engine.covariance import Covariance, Loading
from partialpool.engine.elimination import Elimination
from partialpool.engine.products import (
    Products,
    Rows,
    cross_products,
    row_effects,
    term_products,
    term_sums,
)
from partialpool.engine.solution import Solution
from partialpool.fitting.generalised.merged import MergedRows
from partialpool.fitting.generalised.sites import Sites, Tilter

_MOST_SWEEPS = 100
_MOST_RETREATS = 6
_SMALLEST_SHARE = 0.1
_LEAST_WEIGHT = 1e-12  # for each unit of a row's size


@frozen
class Normal:
    """The effects under some sites."""

    covariance: Covariance
    elimination: Elimination
    spherical: list[Array]
    mean: Array  # [K, rows], of η
    variance: Array
    logdet: Array


Normals = Callable[[Array, Sites], Normal]  # at `[K, size]` points


def row_loadings(merged: MergedRows, rows: Array | slice = slice(None)) -> list[Loading]:
    pairs = enumerate(zip(merged.rowmap.factors, merged.terms, strict=True))
    return [Loading(f, grouping.codes[rows], z[..., rows]) for f, (grouping, z) in pairs]


def site_products(merged: MergedRows, sites: Sites) -> Products:
    """The sums of the normal model whose rows are the sites."""
    columns = np.empty((len(sites.weight), len(merged.fixed) + 1, len(merged)))
    columns[:, :-1] = merged.fixed
    response = np.divide(
        sites.pull, sites.weight, out=np.zeros(sites.pull.shape), where=sites.weight != 0
    )
    columns[:, -1] = response - merged.offset
    return cross_products(merged.rowmap, Rows(columns, merged.terms, sites.weight))


def _proper(normals: Normals, x: Array, sites: Sites) -> tuple[Sites, Normal]:
    """Sites of negative weight are weakened until the effects' precision is positive."""
    for left in reversed(range(_MOST_RETREATS)):
        is_improper = np.ones(len(x), bool)
        with suppress(np.linalg.LinAlgError), np.errstate(invalid="ignore", divide="ignore"):
            normal = normals(x, sites)
            is_improper = ~(np.isfinite(normal.logdet) & (normal.variance >= 0).all(axis=1))
            if not is_improper.any():
                return sites, normal
        kept = np.where(is_improper[:, None] & (sites.weight < 0), 0.5 if left else 0.0, 1.0)
        sites = Sites(kept * sites.weight, kept * sites.pull)
    return sites, normals(x, sites)


@frozen
class Settled:
    sites: Sites
    loglik: Array
    normal: Normal  # at the last sweep, for the points that it still moved
    score: Array  # likewise: the sites' slopes at the means


@frozen
class Propagator:
    merged: MergedRows
    tilter: Tilter

    def given_beta(self, x: Array, sites: Sites) -> Normal:
        merged, base = self.merged, self.merged.base(x)
        rowmap, terms = merged.rowmap, merged.terms
        weighted = [z * sites.weight[:, None] for z in terms]
        elimination = Elimination(term_products(rowmap, terms, weighted), merged.patterns.roots(x))
        spherical = elimination.solve(
            elimination.spherical(term_sums(rowmap, terms, sites.score(base)))
        )
        effects = [b[:, :, 0] for b in elimination.effects(spherical)]
        covariance = Covariance(elimination)
        mean = base + row_effects(rowmap, terms, effects)
        variance = covariance.variance(row_loadings(merged))
        return Normal(covariance, elimination, spherical, mean, variance, elimination.logdet)

    def over_beta(self, x: Array, sites: Sites) -> Normal:
        """With a flat prior on β."""
        merged, loadings = self.merged, row_loadings(self.merged)
        solution = Solution(site_products(merged, sites), merged.patterns.roots(x))
        mean, slopes = solution.predicted(merged.fixed, loadings)
        shared = np.einsum("kpn,kpn->kn", solution.beta_covariance @ slopes, slopes)
        return Normal(
            solution.covariance,
            solution.elimination,
            solution.spherical,
            mean + merged.offset,
            solution.covariance.variance(loadings) + shared,
            solution.logdet(restricted=True),
        )

    def settle(
        self, normals: Normals, x: Array, start: Sites, tolerance: float, in_step: bool = True
    ) -> Settled:
        """Sweeps until no site moves its η by `tolerance` times σ.

        Points that are `in_step` all take the same sweeps, so that their differences are smooth.
        """
        merged, shape = self.merged, (len(x), len(self.merged))
        weight, pull = (np.broadcast_to(a, shape).copy() for a in (start.weight, start.pull))
        loglik, share, last = np.empty(len(x)), np.ones((len(x), 1)), np.zeros(shape)
        widest, moving = np.zeros(len(merged)), np.arange(len(x))
        is_concave = merged.coordinates.unbound.is_log_concave
        least = _LEAST_WEIGHT * merged.tally.size if is_concave else np.array(-np.inf)
        for _ in range(_MOST_SWEEPS if in_step else 30):
            sites, family = (
                Sites(weight[moving], pull[moving]),
                merged.coordinates.family(x[moving]),
            )
            sites, normal = (
                (sites, normals(x[moving], sites))
                if is_concave
                else _proper(normals, x[moving], sites)
            )
            sd = np.sqrt(normal.variance.clip(0))
            widest = np.maximum(widest, sd.max(axis=0))
            tilted = self.tilter.tilted(family, sites, normal.mean, sd, widest)
            penalty = sum((u**2).sum(axis=(1, 2, 3)) for u in normal.spherical)
            loglik[moving] = (
                tilted.log_mass.sum(axis=1) - (penalty + normal.logdet) / 2
            ) + merged.constant(family)

            # Sites that are moved together can overshoot, which shows as a reversal.
            before = last[moving]
            onward = np.vecdot(tilted.shift, before) / (np.vecdot(before, before) + 1e-300)
            share[moving] = (share[moving] / (1 - onward[:, None].clip(-3, 0.3))).clip(
                _SMALLEST_SHARE, 1
            )
            last[moving] = tilted.shift
            moved = tilted.moved(sites, normal.mean, sd, share[moving], least)
            weight[moving], pull[moving] = moved.weight, moved.pull
            change = np.maximum(abs(tilted.shift), abs(moved.weight - sites.weight) * sd**2)
            is_moving = change.max(axis=1) > tolerance
            if not is_moving.any():
                break
            if not in_step:
                moving, sites = moving[is_moving], sites[is_moving]
        else:  # the last move is unchecked
            weight[moving], pull[moving] = sites.weight, sites.pull
        return Settled(Sites(weight, pull), loglik, normal, sites.score(normal.mean))
