"""Pictures of the model behind the table: its SD, its lines and its residuals."""

from dataclasses import replace
from typing import Any

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError
from partialpool.checks.residuals import Residuals
from partialpool.engine.newton import covariance_of
from partialpool.fitting.fitted import Fitted
from partialpool.posterior.anchored import AnchoredPosterior
from partialpool.posterior.independent import IndependentPosterior
from partialpool.posterior.joint import JointPosterior
from partialpool.posterior.rules import normal_points
from partialpool.present import style
from partialpool.present.group_plots import View
from partialpool.present.style import FAINT, OWN, POOLED, POPULATION
from partialpool.results.lines import lines_of
from partialpool.results.rows import fitted_values, quantile_residuals
from partialpool.results.wording import link_name

_MOST_LINES = 25


def tau(view: View, ax: Any) -> Any:
    fitted = view.fitted
    design = view.fitted.design
    view = replace(view, quantity=view.quantity.as_pooled)
    quantity = view.quantity
    factor = design.factors[quantity.factor]
    if factor.pattern.is_known:
        raise PartialPoolError("tau was given as known, so it has no posterior to plot.")
    line = quantity.query.scale * quantity.direction.mean(axis=1)
    ax = style.axes(ax)
    roots, weights = _sd_nodes(fitted, quantity.factor)
    grid, below = _smooth_distribution(np.linalg.norm(line @ roots, axis=1), weights)
    density = np.gradient(below, grid).clip(0)
    ax.plot(grid, density, color=POOLED)
    inside, interval = abs(below - 0.5) < view.level / 2, f"{100 * view.level:g}% interval"
    ax.fill_between(grid, density, where=inside, color=POOLED, alpha=0.2, label=interval)
    best = np.linalg.norm(line @ fitted.estimates.roots[quantity.factor])
    ax.axvline(best, color=OWN, linestyle="--", label="best single estimate")
    ax.set(ylim=(0, None), yticks=[])
    scale = f" ({link_name(design)} scale)" if quantity.units.to_natural else ""
    across = f"{view.name}: its SD between groups of {factor.name}{scale}"
    return style.label(ax, "How much groups really differ", across, "Plausibility")


def _sd_nodes(fitted: Fitted, factor: int) -> tuple[Array, Array]:
    """The `[K, q, q]` roots of a factor's covariance at each node, and the nodes' weights."""
    posterior, estimates = fitted.posterior("normal"), fitted.estimates
    if len(posterior.weights) == 1:  # so sharp that the table needed no nodes
        size = fitted.design.patterns.size
        spread = np.linalg.cholesky(covariance_of(estimates.hessian)[:size, :size])
        x = estimates.x[:size] + normal_points(64, size) @ spread.T
        sigma = estimates.sigma or 1.0
        return sigma * fitted.design.patterns.roots(x, sigma)[factor], np.full(64, 1 / 64)
    if isinstance(posterior, AnchoredPosterior):
        posterior = posterior.normal
    if isinstance(posterior, JointPosterior):
        return posterior.roots[factor] * np.sqrt(posterior.variance)[
            :, None, None
        ], posterior.weights
    assert isinstance(posterior, IndependentPosterior)
    roots = fitted.design.patterns.roots(posterior.x)[factor]
    return roots * (fitted.estimates.sigma or 1.0), posterior.weights


def _smooth_distribution(values: Array, weights: Array) -> tuple[Array, Array]:
    """A grid, and a smooth distribution function through weighted nodes."""
    from scipy.special import ndtr

    order = np.argsort(values)
    unit, far = np.interp(
        [0.5, 0.985], np.cumsum(weights[order]) - weights[order] / 2, values[order]
    )
    t = np.arcsinh(values / unit)
    mean = weights @ t
    sd = np.sqrt(weights @ (t - mean) ** 2) + 1e-9
    if sd < 0.12:  # narrow: the nodes are few, and a normal has their moments
        scores = np.linspace(-3.5, 3.5, 300)
        return unit * np.sinh(mean + sd * scores), ndtr(scores)
    # A fourth-order kernel, which adds no variance, mirrored at zero.
    grid = np.linspace(0, far, 300)
    u = (np.arcsinh(grid / unit)[:, None] - np.append(t, -t)) / (0.6 * sd)
    return grid, (ndtr(u) + u * np.exp(-u * u / 2) / np.sqrt(8 * np.pi)) @ np.tile(weights, 2) - 1


def lines(view: View, fitted: Fitted, ax: Any) -> Any:
    """`fitted` is the view's model, with its rows."""
    design = fitted.design
    sample = fitted.require_sample("plot.lines()")
    ax = style.axes(ax)
    factor = design.factors[view.quantity.factor]
    groups = sample.rowmap.factors[view.quantity.factor]
    table, found = view.table, lines_of(fitted, sample, view.quantity)
    own, pooled = found.own(table["own"]), found.pooled(table["estimate"])
    shown = style.evenly(np.argsort(table["estimate"]), _MOST_LINES)
    is_few, named = len(shown) <= len(style.GROUP_COLOURS), []
    for place, group in enumerate(shown):
        members = groups.codes == group
        colour = style.GROUP_COLOURS[place] if is_few else POOLED
        ends = found.ends[:, group]
        ax.plot(ends, own[:, group], ":", color=colour if is_few else OWN, linewidth=1.2)
        named += ax.plot(ends, pooled[:, group], color=colour, linewidth=1.6 if is_few else 1)
        if is_few and design.spec.family.is_linear and members.sum() <= 200:
            points = found.x[members], found.y[members]
            ax.scatter(*points, s=8, color=colour, alpha=0.4, linewidths=0)
    if is_few:
        names = [style.literal(style.shortened(factor.label(group))) for group in shown]
        ax.add_artist(ax.legend(named, names, fontsize="small", ncols=2))
    ends = np.array(ax.dataLim.intervalx)
    ax.plot([], [], ":", color=FAINT if is_few else OWN, label="own")
    ax.plot([], [], color=FAINT if is_few else POOLED, label="pooled")
    line = found.pooled_level.mean() + table["population"].mean() * (ends - found.middle.mean())
    ax.plot(ends, line, "--", color=POPULATION, linewidth=2.2, label="population")
    some = (
        f" ({len(shown)} of {factor.size:,}, evenly spaced by slope)"
        if len(shown) < factor.size
        else ""
    )
    return style.label(ax, f"Lines by {factor.name}{some}", found.across, found.upward)


def residuals(fitted: Fitted, ax: Any) -> Any:
    sample, ax = fitted.require_sample("plot.residuals()"), style.axes(ax)
    is_normal = fitted.family.is_linear
    left = (
        Residuals.of(fitted, sample).studentised
        if is_normal
        else quantile_residuals(fitted, sample)
    )
    order = np.argsort(-abs(left))
    shown = np.append(order[:20], style.evenly(order[20:], style.MOST_POINTS - 20))
    ax.scatter(
        fitted_values(fitted, sample)[shown],
        left[shown],
        color=POOLED,
        linewidths=0,
        **style.dots(len(shown)),
    )
    for height, line in ((0, "--"), (-3, ":"), (3, ":")):
        ax.axhline(height, color=POPULATION, linewidth=0.8, linestyle=line)
    some = f" ({len(shown):,} of {len(order):,} rows)" if len(shown) < len(order) else ""
    across = f"Fitted {fitted.design.spec.response_name}"
    upward = "Residual, in SDs" if is_normal else "Quantile residual, in SDs"
    return style.label(ax, f"What the model leaves unexplained{some}", across, upward, legend=False)
