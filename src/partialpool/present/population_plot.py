"""The picture of the population's shape."""

from dataclasses import replace
from typing import Any

import numpy as np

from partialpool.base.arrays import Array
from partialpool.present import style
from partialpool.present.group_plots import View
from partialpool.present.style import OWN, POOLED, POPULATION
from partialpool.results.groups import expected, group_columns, own_values
from partialpool.results.shape import Distribution, description, distribution_of
from partialpool.shape.describe import density_band, span


def population(view: View, ax: Any) -> Any:
    """It is drawn on the link scale, where a normal population is a bell."""
    if (pooled_as := view.quantity.as_pooled) is not view.quantity:
        table = group_columns(view.fitted, pooled_as, view.level, view.given)
        view = replace(view, quantity=pooled_as, table=table)
    fitted, quantity = view.fitted, view.quantity
    found = distribution_of(fitted, quantity)
    own = own_values(fitted, quantity)[0] - expected(fitted, quantity)[1]
    finite = own[np.isfinite(own)]
    pooled = quantity.units.link(view.table["estimate"]) if not quantity.units.bend else np.nan
    deviations = pooled - expected(fitted, quantity)[1]
    low, high = _range(found, finite, deviations[np.isfinite(deviations)])
    points = np.union1d(found.points.clip(low, high), np.linspace(low, high, 200))
    x, ax = found.centre + points, style.axes(ax)

    edges = np.linspace(low, high, int(np.clip(2 * np.sqrt(len(finite)), 8, 60)) + 1)
    heights = np.histogram(finite, edges)[0] / (len(own) * np.diff(edges))
    noisy = "own values, with their noise"
    ax.stairs(heights, found.centre + edges, fill=True, color=OWN, alpha=0.25, label=noisy)
    shown = finite[style.evenly(np.argsort(finite), 1000)]
    rug = {"transform": ax.get_xaxis_transform(), "color": OWN, "linewidth": 0.6}
    ax.vlines(found.centre + shown, 0, 0.02, **rug)

    density, lower, upper = density_band(found.parts, points, view.level)
    ax.plot(x, density, color=POOLED, label="true values")
    band = f"{100 * view.level:g}% band"
    ax.fill_between(x, lower, upper, color=POOLED, alpha=0.2, linewidth=0, label=band)
    if len(found.parts) > 1:
        normal = found.stated.weights @ found.stated.densities(points)
        ax.plot(x, normal, color=POPULATION, linewidth=1, linestyle="--", label="if normal")
    top = 1.3 * max(density.max(), heights.max())
    ax.set(xlim=x[[0, -1]], ylim=(0, top), yticks=[])
    if found.units.to_natural:
        _natural_ticks(ax, found, points)
    off = len(own) - np.count_nonzero((finite >= low) & (finite <= high))
    across = view.name + ("" if view.has_one_population else ", at the average expectation")
    across += f" ({off:,} of {len(own):,} own values are off the scale)" if off else ""
    return style.label(ax, description(fitted, quantity), across, "Share of groups")


def _range(found: Distribution, own: Array, pooled: Array) -> tuple[float, float]:
    """The bulk of the population and of the own values, and every pooled value."""
    bulk = np.quantile(own, [0.01, 0.99]) if len(own) else own
    ends = np.concatenate([span(found.parts[-1][1], 0.02)[[0, -1]], bulk, pooled])
    margin = 0.08 * np.ptp(ends)
    return ends.min() - margin, ends.max() + margin


def _natural_ticks(ax: Any, found: Distribution, points: Array) -> None:
    """Round values of a proportion or a rate, at their places on the link scale."""
    natural = found.natural(points)
    even = found.natural(np.linspace(points[0], points[-1], 9)[1:-1])
    for digits in range(1, 7):
        ticks = np.unique([float(f"{value:.{digits}g}") for value in even])
        ticks = ticks[(ticks > natural[0]) & (ticks < natural[-1])]
        if len(ticks) >= 6:
            break
    ax.set_xticks(found.centre + np.interp(ticks, natural, points), [f"{t:g}" for t in ticks])
