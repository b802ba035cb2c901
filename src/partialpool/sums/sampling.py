"""Some of the rows that a fit only summed, for checks that must not need them all in memory.

Whole groups are read, so that what is said of a group holds: those that the sums show to fit
worst, which is where any outlier lies, and others at random.
"""

from dataclasses import replace

import narwhals as nw
import numpy as np

from partialpool.base.arrays import Array
from partialpool.data.columns import column_of
from partialpool.data.labels import Labels
from partialpool.data.request import Role
from partialpool.data.source import Source
from partialpool.design.observations import Observations, observe
from partialpool.fitting.fitted import Fitted
from partialpool.fitting.leverage import residuals_of

MOST_ROWS = 180_000  # about so many are read
_WORST, _FEWEST_GROUPS, _MOST_GROUPS = 10, 100, 20_000
_RUN = 1000  # rows that stay together where even the fewest groups have too many


def sampled_rows(
    fitted: Fitted, source: Source, time: str | None
) -> tuple[Observations, Array | None] | None:
    """The rows, and their values of `time`. None if all the rows should be read."""
    spec, sample = fitted.design.spec, fitted.sample
    if sample is None or fitted.design.n_obs <= 5 * MOST_ROWS or fitted.design.arms:
        return None
    key, labels = max(sample.observations.keys.items(), key=lambda pair: len(pair[1].levels))
    is_text = all(isinstance(level, str) for level in labels.levels)
    requests = [*spec.requests(), *([(time, Role.NUMBER)] if time else [])]
    selection = source.in_engine(requests)
    if selection is None or not (is_text or labels.levels.dtype.kind in "iuf"):
        return None

    groups, rows = _chosen(fitted, labels)
    column = nw.col(selection.name_of((key, Role.ID)))
    is_chosen = (column.cast(nw.String) if is_text else column).is_in(
        labels.levels[groups].tolist()
    )
    is_in_run = nw.col("place") // _RUN % max(round(rows / MOST_ROWS), 1) == 0
    numbered = nw.from_native(selection.engine.numbered(selection.native, "place"))
    table = selection.collect(numbered.filter(is_chosen & is_in_run))
    loaded = selection.loaded(table)
    times = np.asarray(loaded.columns[time, Role.NUMBER]) if time else None
    loaded.columns = {request: loaded.columns[request] for request in spec.requests()}
    seen = observe(spec, loaded)
    source.release()
    kept = slice(None) if seen.positions is None else seen.positions
    places = column_of(table["place"]).numbers()[kept]
    return replace(seen, positions=places), None if times is None else times[kept]


def _chosen(fitted: Fitted, labels: Labels) -> tuple[Array, float]:
    """The groups, and how many rows they have."""
    sample = fitted.require_sample("check()", real_rows=False)
    rows, groups = fitted.independent_rows(sample), labels.grouping
    squares = residuals_of(fitted.point.solution, sample.rowmap, rows) ** 2
    squares *= 1.0 if rows.weights is None else rows.weights[0]
    assert sample.observations.stands_for is not None
    sizes = groups.sum(sample.observations.stands_for)
    excess = groups.sum(squares) / fitted.point.variance[0] - sizes
    worst = np.argsort(-excess / np.sqrt(sizes.clip(1)))[:_WORST]
    others = np.random.default_rng(0).permutation(groups.size)
    order = np.append(worst, others[~np.isin(others, worst)])
    affordable = np.searchsorted(np.cumsum(sizes[order]), MOST_ROWS)
    chosen = order[: np.clip(affordable, _FEWEST_GROUPS, _MOST_GROUPS)]
    return chosen, float(sizes[chosen].sum())
