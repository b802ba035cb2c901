"""The forest plot of a meta-analysis: each study, the pooled value, and the range for a new one."""

from collections.abc import Callable
from dataclasses import replace
from statistics import NormalDist
from typing import Any

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError, require_choice
from partialpool.present import style
from partialpool.present.group_plots import View
from partialpool.present.style import FAINT, OWN, POOLED, POPULATION
from partialpool.results.groups import own_values, spread_of
from partialpool.results.overall import overall_value
from partialpool.results.population import heterogeneity
from partialpool.results.wording import decimals

_MOST_STUDIES = 150
_TRANSFORMS: dict[str | None, Callable[[Array], Array]] = {
    None: np.asarray,
    "exp": np.exp,
    "tanh": np.tanh,
}


def forest(view: View, transform: str | None, ax: Any) -> Any:
    require_choice("transform", transform, list(_TRANSFORMS))
    factor = view.fitted.design.factors[view.quantity.factor]
    if view.quantity.units.to_natural:
        raise PartialPoolError(
            "plot.forest() is for estimates and means, whose own intervals are symmetric. Use "
            "plot.groups(), or pool the counts through pp.effect_sizes and pp.estimates."
        )
    if factor.size > _MOST_STUDIES:
        raise PartialPoolError(
            f"A forest plot names at most {_MOST_STUDIES} studies, and there are {factor.size:,}. "
            "Use plot.groups()."
        )
    own, errors = own_values(view.fitted, view.quantity)
    reach = NormalDist().inv_cdf((1 + view.level) / 2) * errors
    studies, summaries = np.array([own, own - reach, own + reach]), _summaries(view)
    weights, rows = _weights(view), np.arange(factor.size)
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(8, 2.3 + 0.22 * factor.size), layout="constrained")[1]
    ax = style.axes(ax)
    ax.hlines(rows, *studies[1:], color=OWN, linewidth=1)
    ax.scatter(own, rows, s=4 + 70 * weights / weights.max(), marker="s", color=OWN, zorder=3)
    if summaries:
        _draw_summaries(ax, summaries, factor.size + 1)
    else:
        view.population(ax, rows)

    lines = [*studies.T, np.full(3, np.nan), *summaries.values()]
    names = [*map(factor.label, range(factor.size)), "", *summaries]
    style.name_rows(ax, names, len(names))
    shares = [f"{weight:.1%}" for weight in weights] + [""] * (len(names) - len(weights))
    _write_figures(ax, _TRANSFORMS[transform](np.array(lines)), shares)
    _relabel(ax, transform)
    name = f"{transform}({view.name})" if transform else view.name
    return style.label(ax, _title(view), name, "", legend=not summaries)


def _weights(view: View) -> Array:
    """Each group's share in the pooled value, where groups may be nested in others."""
    fitted, quantity = view.fitted, view.quantity.as_pooled
    errors = own_values(fitted, quantity)[1]
    weights = np.nan_to_num(1 / (errors**2 + spread_of(fitted, quantity) ** 2))
    parents = fitted.design.ancestors(quantity.factor)
    for loading in sorted(
        quantity.query.loadings[1:], key=lambda x: -parents[x.factor].size
    ):  # from the innermost parent out
        sd = np.linalg.norm(fitted.estimates.roots[loading.factor].T @ loading.terms[0], axis=0)
        shared = parents[loading.factor].spread(parents[loading.factor].sum(weights))
        weights = weights / (1 + shared * (quantity.query.scale * sd) ** 2)
    return weights / weights.sum()


def _summaries(view: View) -> dict[str, Array]:
    """None where predictors give each study its own expectation."""
    overall = overall_value(view.fitted, view.quantity, view.level)
    if overall is None:
        return {}
    first = view.quantity.query[:1]
    unseen = replace(first, loadings=[replace(x, groups=np.array([-1])) for x in first.loadings])
    mixture = view.fitted.posterior(view.given, first).marginal(unseen).mixture
    ends = [mixture.quantile((1 + side * view.level) / 2).item() for side in (-1, 1)]
    return {
        "Pooled": np.array([overall.estimate, overall.lower, overall.upper]),
        "A new study": np.array([np.nan, *ends]),
    }


def _draw_summaries(ax: Any, summaries: dict[str, Array], row: int) -> None:
    (middle, lower, upper), new = summaries.values()
    ax.fill([lower, middle, upper, middle], row + np.array([0, -0.4, 0, 0.4]), color=POOLED)
    ax.hlines(row + 1, *new[1:], color=POOLED, linewidth=3, alpha=0.5)
    ax.axvline(middle, color=POPULATION, linewidth=1, linestyle="--", zorder=0)
    if ax.get_xlim()[0] < 0 < ax.get_xlim()[1]:
        ax.axvline(0, color=FAINT, linewidth=1, zorder=0)


def _write_figures(ax: Any, lines: Array, shares: list[str]) -> None:
    places = decimals((lines[:, 2] - lines[:, 1]) / 4)
    look = {"xycoords": ("axes fraction", "data"), "textcoords": "offset points", "size": "small"}
    for row, (values, share) in enumerate(zip(lines, shares, strict=True)):
        middle, lower, upper = (f"{value:,.{places}f}" for value in values)
        if np.isfinite(values[1]):
            text = f"{middle} ({lower} to {upper})".removeprefix("nan ")
            ax.annotate(share, (1, row), (36, 0), ha="right", va="center", **look)
            ax.annotate(text, (1, row), (46, 0), va="center", **look)
    ax.annotate("weight", (1, -0.5), (36, 2), ha="right", weight="bold", **look)


def _relabel(ax: Any, transform: str | None) -> None:
    """The marks stay where they are, and the ticks move to round transformed values."""
    from matplotlib import ticker

    low, high = _TRANSFORMS[transform](np.clip(ax.get_xlim(), -300, 300))
    if transform is None:
        return
    ticks = np.asarray(ticker.MaxNLocator(7).tick_values(low, high))
    if transform == "exp" and high > 5 * low:
        steps = (1, 2, 5) if high < 2000 * low else (1,)
        ticks = np.asarray(ticker.LogLocator(subs=steps, numticks=12).tick_values(low, high))
    ticks = ticks[(ticks > low) & (ticks < high)]
    places = np.log(ticks) if transform == "exp" else np.arctanh(ticks)
    ax.set_xticks(places, [f"{tick:.10g}" for tick in ticks.round(10)])


def _title(view: View) -> str:
    title = f"Own values with {100 * view.level:g}% intervals"
    try:
        return f"{title}; I² = {heterogeneity(view.fitted).i2:.0%}"
    except PartialPoolError:  # the model has no such figure
        return title
