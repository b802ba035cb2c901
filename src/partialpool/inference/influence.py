"""What leaving out each group does to the population's values.

Where it is affordable, each group's rows are taken out of the cross-products and the model is
solved again. Otherwise one Newton step removes the group's share of the score, which is right to
first order in 1 / groups.
"""

import numpy as np

from partialpool.base import work
from partialpool.data.table import Table
from partialpool.design.design import Sample
from partialpool.engine import newton, stacks
from partialpool.engine.products import row_effects
from partialpool.inference.parameters import named_parameters
from partialpool.inference.refit import (
    LEFT_OUT,
    Refits,
    batch_likelihood,
    batch_refits,
    is_batched,
    refit_rows,
)
from partialpool.models.fitted import Fitted
from partialpool.models.gaussian import GaussianFit

_EXACT_UP_TO = 2e7  # groups times rows
_ALWAYS_EXACT = 30  # groups


def influence(fitted: Fitted, factor: int) -> Table:
    """Each parameter's value without the group, and Cook's distance for the fixed effects."""
    design, sample = fitted.design, fitted.require_sample("influence()", real_rows=False)
    groups, estimates = sample.rowmap.factors[factor], fitted.estimates
    cost = groups.size * len(groups.codes) * (1 if is_batched(design) else 50)
    is_exact = (
        groups.size <= _ALWAYS_EXACT
        or cost < _EXACT_UP_TO
        or (design.spec.robust and design.spec.se)
    )
    refits = (
        _solved_again(fitted, sample, factor) if is_exact else _one_step(fitted, sample, factor)
    )
    change = refits.beta - estimates.beta
    distance = np.vecdot(change @ np.linalg.inv(estimates.beta_covariance), change) / max(
        change.shape[1], 1
    )
    parameters = named_parameters(design, refits.roots, refits.beta, refits.others)
    columns = {
        "tau" if design.is_scalar and p.name.startswith("sd:") else p.name: p.values
        for p in parameters
    }
    return Table.keyed(
        design.keys(factor), {"n": design.factors[factor].n, "cooks_distance": distance, **columns}
    )


def _solved_again(fitted: Fitted, sample: Sample, factor: int) -> Refits:
    design, groups, parts = fitted.design, sample.rowmap.factors[factor], []
    size = max(len(groups.codes), fitted.point.products.cost) if is_batched(design) else np.inf
    for part in newton.chunks(groups.size, size):
        work.report(f"group {part.start + 1:,} of {groups.size:,}")
        is_out = groups.codes == np.arange(part.start, part.stop)[:, None]
        if is_batched(design):
            model = batch_likelihood(design, sample, shares=np.where(is_out, LEFT_OUT, 1.0))
            minimum, at = model.minimise_each(fitted.estimates.x)
            parts.append(batch_refits(design, at, minimum.converged))
        else:
            parts.append(refit_rows(fitted, sample, np.flatnonzero(~is_out[0])))
    return Refits.joined(parts)


def _one_step(fitted: Fitted, sample: Sample, factor: int) -> Refits:
    design, estimates, solution = fitted.design, fitted.estimates, fitted.point.solution
    parameters, groups, rows = (
        design.parameters,
        sample.rowmap.factors[factor],
        fitted.independent_rows(sample),
    )
    residuals = (
        np.append(-estimates.beta, 1) @ rows.columns[0]
        - row_effects(sample.rowmap, rows.terms, solution.effects)[0]
    )
    weighted = rows.weighted(residuals[None, None])
    beta = (
        estimates.beta
        - groups.cross(rows.columns[:, :-1], weighted)[0, :, 0].T @ solution.beta_covariance[0]
    )

    # The group takes with it its own effects and those of the groups nested in it.
    squares, variance = groups.sum(weighted[0, 0] * residuals), fitted.point.variance[0]
    by_logdet, by_rss = [], []
    for f, u in enumerate(solution.spherical):
        inverse, size = solution.elimination.inverse_roots[f], u.shape[1]
        owner = design.nested.get((f, factor))
        unused = np.eye(size)[:, :, None] - solution.covariance.own[f]
        parts = [
            stacks.sandwiched(inverse, s, inverse)[0] for s in (unused, -u * stacks.transposed(u))
        ]
        parts.append((u**2).sum(axis=(0, 1, 2)))
        if f != factor:
            parts = [
                owner.sum(s) if owner else np.zeros((*s.shape[:-1], groups.size)) for s in parts
            ]
        by_logdet.append(np.moveaxis(parts[0], 2, 0)), by_rss.append(np.moveaxis(parts[1], 2, 0))  # type: ignore[func-returns-value]
        squares = squares + parts[2]
    x, size = estimates.x[None], parameters.size
    logdet, rss = (
        parameters.chained(x, fitted.point.roots, slopes) for slopes in (by_logdet, by_rss)
    )
    variances, whole = np.full(groups.size, variance), np.zeros(size)
    if is_profiled := isinstance(fitted, GaussianFit) and fitted.likelihood.is_profiled:
        counts = design.factors[factor].n - design.spec.absorbs * (
            design.nested[design.finest, factor].counts
            if factor != design.finest and design.spec.absorbs
            else 1
        )
        df = fitted.likelihood.df - counts  # type: ignore[attr-defined]
        variances = (solution.rss - squares) / df
        whole = parameters.chained(
            x,
            fitted.point.roots,
            [-stacks.outer(s, s) for s in solution.elimination.scores(solution.spherical)],
        )[0]
    own = logdet + rss / variance
    gradient = own.mean(axis=0) - own + np.outer(1 / variances - 1 / variance, whole)
    step = (
        -gradient @ newton.covariance_of(estimates.hessian)[:size, :size] / 2 if size else gradient
    )
    if is_profiled:
        variances = variances + step @ whole / df
    sigma = np.sqrt(variances)
    roots = [sigma[:, None, None] * root for root in parameters.roots(x[:, :size] + step, sigma)]
    others = {
        name: value * sigma / np.sqrt(variance)
        for name, value in Refits.of(fitted).others.items()
        if name == "sigma"
    }
    return Refits(roots, beta, others)
