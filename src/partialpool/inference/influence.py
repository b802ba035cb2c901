"""What leaving out each group does to the population's values.

Where it is affordable, each group's rows are taken out of the cross-products and the model is
solved again. Otherwise one Newton step removes the group's share of the score, which is right to
first order in 1 / groups.
"""

from functools import partial

import numpy as np

from partialpool.base import work
from partialpool.base.arrays import Array
from partialpool.data.table import Table
from partialpool.design.design import Sample
from partialpool.engine import newton, stacks
from partialpool.fitting.fitted import Fitted
from partialpool.fitting.leverage import residuals_of
from partialpool.fitting.linear import search
from partialpool.fitting.values import Values
from partialpool.inference.refit import (
    LEFT_OUT,
    batch_likelihood,
    batch_refits,
    is_batched,
    refit_rows,
)

_EXACT_UP_TO = 2e7  # groups times rows
_ALWAYS_EXACT = 30  # groups


def influence(fitted: Fitted, factor: int) -> Table:
    """Each parameter's value without the group, and Cook's distance for the fixed effects."""
    design = fitted.design
    sample = fitted.require_sample("influence()", real_rows=False)
    groups, estimates = sample.rowmap.factors[factor], fitted.estimates
    cost = groups.size * len(groups.codes) * (1 if is_batched(design) else 50)
    is_exact = (
        groups.size <= _ALWAYS_EXACT or cost < _EXACT_UP_TO or not design.spec.population.is_normal
    )
    refits = (
        _solved_again(fitted, sample, factor) if is_exact else _one_step(fitted, sample, factor)
    )
    change = refits.beta - estimates.beta
    distance = np.vecdot(change @ np.linalg.inv(estimates.beta_covariance), change) / max(
        change.shape[1], 1
    )
    parameters = refits.named(design)
    columns = {
        "tau" if design.is_scalar and p.name.startswith("sd:") else p.name: p.values
        for p in parameters
    }
    return Table.keyed(
        design.keys(factor), {"n": design.factors[factor].n, "cooks_distance": distance, **columns}
    )


def _solved_again(fitted: Fitted, sample: Sample, factor: int) -> Values:
    design, groups, parts = fitted.design, sample.rowmap.factors[factor], []
    size = max(len(groups.codes), fitted.point.products.cost) if is_batched(design) else np.inf
    for part in newton.chunks(groups.size, size):
        work.report(f"group {part.start + 1:,} of {groups.size:,}")
        is_out = groups.codes == np.arange(part.start, part.stop)[:, None]
        if is_batched(design):
            model = batch_likelihood(design, sample, shares=np.where(is_out, LEFT_OUT, 1.0))
            minimum, at = search.minimise_each(model, fitted.estimates.x)
            parts.append(batch_refits(design, at, minimum.converged))
        else:
            parts.append(refit_rows(fitted, sample, np.flatnonzero(~is_out[0])))
    return Values.joined(parts)


def _one_step(fitted: Fitted, sample: Sample, factor: int) -> Values:
    design = fitted.design
    estimates = fitted.estimates
    solution = fitted.point.solution
    groups = sample.rowmap.factors[factor]
    rows = fitted.independent_rows(sample)
    residuals = residuals_of(solution, sample.rowmap, rows)
    weighted = rows.weighted(residuals[None, None])
    scores = groups.cross(rows.columns[:, :-1], weighted)[0, :, 0].T
    beta = estimates.beta - scores @ solution.beta_covariance[0]

    by_logdet, by_rss, penalty = _shares_of_gradient(fitted, factor)
    variance, size = fitted.point.variance[0], design.patterns.size
    own = by_logdet + by_rss / variance
    inverse_hessian = newton.covariance_of(estimates.hessian)[:size, :size] / 2
    step = (own - own.mean(axis=0)) @ inverse_hessian
    variances = np.full(groups.size, variance)
    if (linear := fitted.integrator.linear_likelihood) and linear.is_profiled:  # σ moves too
        intercepts = np.bincount(groups.codes[sample.innermost.member]) * design.spec.absorbs
        df = linear.df - design.factors[factor].n + intercepts
        variances = (solution.rss - groups.sum(weighted[0, 0] * residuals) - penalty) / df
        directions = design.patterns.directions(estimates.x[None], fitted.point.roots)
        rss_slope = solution.rss_slopes(solution.gram_slopes(directions))
        step -= np.outer(1 / variances - 1 / variance, rss_slope) @ inverse_hessian
        variances += step @ rss_slope / df
    sigma = np.sqrt(variances)
    roots = design.patterns.roots(estimates.x[:size] + step, sigma)
    scalars = {name: np.full(groups.size, value) for name, value in estimates.scalars.items()}
    if "sigma" in scalars:
        scalars["sigma"] *= sigma / np.sqrt(variance)
    return Values(beta=beta, roots=[sigma[:, None, None] * r for r in roots], scalars=scalars)


def _shares_of_gradient(fitted: Fitted, factor: int) -> tuple[Array, Array, Array]:
    """What each group, with those nested in it, adds to ∂log|H|, to ∂rss and to ûᵀû."""
    design, solution = fitted.design, fitted.point.solution
    count = design.factors[factor].size
    by_logdet = []
    by_rss = []
    penalty = np.zeros(count)

    def by_group(values: Array, source: int) -> Array:
        if (source, factor) in design.nested:
            return np.moveaxis(design.nested[source, factor].sum(values[0]), -1, 0)
        return (
            np.moveaxis(values[0], -1, 0)
            if source == factor
            else np.zeros((count, *values.shape[1:-1]))
        )

    for f, (u, inverse) in enumerate(
        zip(solution.spherical, solution.elimination.inverse_roots, strict=True)
    ):
        unused = stacks.plus_identity(-solution.covariance.own[f])
        by_logdet.append(by_group(stacks.sandwiched(inverse, unused, inverse), f))
        by_rss.append(by_group(stacks.sandwiched(inverse, -u * stacks.transposed(u), inverse), f))
        penalty += by_group((u**2).sum(axis=(1, 2)), f)
    chained = partial(design.patterns.chained, fitted.estimates.x[None], fitted.point.roots)
    return chained(by_logdet), chained(by_rss), np.asarray(penalty)
