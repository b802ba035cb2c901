"""New rows of a fit over time. Each is one more group of the timeline, with no data."""

from dataclasses import replace
from typing import cast

import numpy as np

from partialpool.base.errors import PartialPoolError
from partialpool.data.labels import Labels
from partialpool.data.request import Loaded, Role
from partialpool.design.design import Factor
from partialpool.design.new_rows import NewRows
from partialpool.design.related import require_room
from partialpool.fitting.fitted import Fitted
from partialpool.fitting.related.posterior import posterior_of
from partialpool.populations.drift import Timeline
from partialpool.posterior.given import Given


def timeline_of(fitted: Fitted, what: str) -> Timeline:
    if not fitted.design.spec.over:
        raise PartialPoolError(f"{what} needs groups that are followed over time, as with over=.")
    return cast(Timeline, fitted.design.relation)


def series_factor(fitted: Fitted) -> Factor:
    """The groups themselves, without their periods: for their labels."""
    (factor,) = fitted.design.factors
    first = np.unique(timeline_of(fitted, "A path").series, return_index=True)[1]
    keys = {name: key[first] for name, key in list(factor.keys.items())[:-1]}
    return replace(factor, keys=keys, n=factor.n[first], constants={})


def widened(fitted: Fitted, timeline: Timeline, given: Given) -> Fitted:
    """The same fit, with posteriors that also cover the timeline's further groups."""
    require_room(*timeline.shape, str(fitted.design.spec.over))
    needed: set[Given] = {given or "normal", "variances"}
    posteriors = dict(fitted.posteriors)
    for kind in needed:
        posterior = posterior_of(fitted, kind)
        is_same = timeline.size == posterior.relation.size
        posteriors[kind] = posterior if is_same else posterior.widened(timeline)
    return replace(fitted, posteriors=posteriors)


def placed_in_time(
    fitted: Fitted, rows: NewRows, loaded: Loaded | None, given: Given
) -> tuple[Fitted, NewRows]:
    """`loaded` is None for the population's own line. A row was seen if its series was."""
    design, timeline = fitted.design, timeline_of(fitted, "A forecast")
    if loaded is None:
        if timeline.has_levels:
            raise PartialPoolError(
                "Under over= the population's level moves from period to period, so effects=False "
                "has no one line to give. Predict for a label that the fit never saw."
            )
        return fitted, rows
    (factor,), calendar = design.factors, design.calendar
    assert calendar is not None
    *keys, periods = (cast(Labels, loaded.columns[key, Role.ID]) for key in factor.keys)
    times = calendar.times(periods, loaded.columns[calendar.column, Role.EITHER])
    if not np.isfinite(times[rows.complete]).all():
        row = int((~np.isfinite(times) & rows.complete).argmax())
        raise PartialPoolError(f"Row {row + 1:,} has no {calendar.column!r}, so it has no period.")

    series = series_factor(fitted).locate(keys)
    wider, groups = timeline.including(series[rows.complete], times[rows.complete])
    query = replace(rows.query, loadings=[replace(rows.query.loadings[0], groups=groups)])
    return widened(fitted, wider, given), replace(rows, query=query, groups=[series])
