"""Estimated marginal means: other categories averaged evenly, and numbers at their means."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError, require_choice, unknown
from partialpool.data.labels import Labels
from partialpool.data.table import Table
from partialpool.design.queries import make_query, parts_at, piece_products
from partialpool.formula.coding import piece_values
from partialpool.inference.hypotheses import Tester
from partialpool.models.fitted import Fitted
from partialpool.posterior.query import Query
from partialpool.results.population import t_columns
from partialpool.results.units import Units

_MOST_CELLS = 2000


def _cells(
    fitted: Fitted, by: str | Sequence[str], at: Mapping[str, Any] | None
) -> tuple[dict[str, Labels], Query]:
    design = fitted.design
    if design.spec.absorbs:
        raise PartialPoolError(
            "Marginal means need a population intercept, and `slopes` has none. Use pp.fit."
        )
    categories = [
        name for name in design.levels if any(name in column.parts for column in design.columns)
    ]
    names = [
        f"C({name})" if f"C({name})" in categories else name
        for name in ([by] if isinstance(by, str) else by)
    ]
    for name in set(names) - set(categories):
        raise unknown("fixed category", name, categories)
    spans = [range(len(design.levels[name].levels)) for name in names]
    if not names or np.prod([len(span) for span in spans]) > _MOST_CELLS:
        raise PartialPoolError(
            f"by must name categories with at most {_MOST_CELLS:,} combinations."
        )
    codes = np.array(list(product(*spans))).T
    keys = {
        name: replace(design.levels[name], codes=line)
        for name, line in zip(names, codes, strict=True)
    }
    settings = {**parts_at(design, {**design.transformed, **(at or {})}), **keys}

    def piece(name: str, index: int | None) -> Array | float:
        if name in settings:
            return piece_values(settings[name], index)
        means = design.part_means[name]
        return 1 / means.size if name in design.levels else piece_values(means, index)

    raw = piece_products(design.columns, piece, set(), codes.shape[1], spare=1)
    query = make_query(design, raw, [])
    if len(design.kept) < len(design.columns) and design.spec.mean is None:
        # An empty cell's mean would be an artefact of which column was dropped.
        dropped = np.setdiff1d(np.arange(len(design.columns)), design.kept)
        is_empty = [
            bool(design.columns[j].parts) and design.columns[j].parts <= set(design.levels)
            for j in dropped
        ]
        query = replace(
            query, offset=np.where(raw[dropped[is_empty]].any(axis=0), np.nan, query.offset)
        )
    return keys, query


def _estimated(fitted: Fitted, query: Query, method: str, level: float) -> dict[str, Array]:
    require_choice("df", method, ("satterthwaite", "kenward-roger", "cr2", "wald"))
    tester, contrasts = Tester(fitted, method), query.scale * query.fixed.T
    se = np.sqrt(np.vecdot(contrasts @ tester.covariance, contrasts))
    return t_columns(query.at(fitted.estimates.beta, []), se, tester.df(contrasts), level)


def marginal_means(
    fitted: Fitted, by: str | Sequence[str], at: Mapping[str, Any] | None, method: str, level: float
) -> Table:
    keys, query = _cells(fitted, by, at)
    columns = _estimated(fitted, query, method, level)
    units = Units.of(fitted.design)
    del columns["p"]
    columns["se"] = columns["se"] * units.slope(columns["estimate"])
    return Table.keyed(
        keys,
        columns | {name: units.natural(columns[name]) for name in ("estimate", "lower", "upper")},
    )


def pairwise(
    fitted: Fitted, by: str | Sequence[str], at: Mapping[str, Any] | None, method: str, level: float
) -> Table:
    """Differences on the link scale. `p_adjusted` is Tukey's, or Šidák's for over 200 pairs."""
    keys, query = _cells(fitted, by, at)
    first, second = np.triu_indices(len(query), 1)
    gaps = replace(
        query,
        fixed=query.fixed[:, first] - query.fixed[:, second],
        offset=query.offset[first] - query.offset[second],
    )
    columns = _estimated(fitted, gaps, method, level)
    adjusted = 1 - (1 - columns["p"]) ** len(first)
    if 1 < len(first) <= 200:
        from scipy.stats import studentized_range

        ranges = np.sqrt(2) * abs(columns["estimate"]) / columns["se"]
        adjusted = studentized_range.sf(ranges, len(query), columns["df"]).clip(
            columns["p"], len(first) * columns["p"]
        )
    labels = np.array(
        [":".join(key.texts[key.codes[i]] for key in keys.values()) for i in range(len(query))],
        object,
    )
    return Table({"a": labels[first], "b": labels[second], **columns, "p_adjusted": adjusted})
