"""Rows that were not in the fit, as a query."""

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.data.labels import Labels
from partialpool.data.request import Loaded, Role
from partialpool.design.design import Design
from partialpool.design.formula.coding import Column, column_values
from partialpool.design.queries import as_fitted, cleaner_for, known_levels, make_query
from partialpool.design.spec import LOG_SIZE
from partialpool.posterior.query import Query


@frozen
class NewRows:
    query: Query  # for the complete rows
    complete: Array  # which rows have every predictor
    groups: list[Array]  # for each factor and every row; −1 where the group is new
    covariates: Array | None = None  # the complete rows' columns of the extra zeros' logit


def prediction_requests(design: Design) -> list[tuple[str, Role]]:
    return list(dict.fromkeys(as_fitted(design, r) for r in design.spec.predictor_requests()))


def new_rows(design: Design, predictors: Loaded, keys: dict[str, Labels], size: int) -> NewRows:
    cleaner, complete = cleaner_for(design, predictors), np.ones(size, bool)
    if missing := cleaner.missing():
        complete = ~np.any(list(missing.values()), axis=0)
        cleaner.drop(~complete)
    parts, offset = cleaner.predictors(design.spec)
    parts = {name: known_levels(design, name, values) for name, values in parts.items()}
    groups = [factor.locate([keys[name] for name in factor.keys]) for factor in design.factors]
    found = [codes[complete] for codes in groups]
    finest = design.finest
    if LOG_SIZE.name in design.part_means:
        sizes = np.asarray(design.factors[finest].constants[LOG_SIZE.name])
        parts[LOG_SIZE.name] = np.append(sizes, sizes.mean())[found[finest]]

    def matrix(columns: tuple[Column, ...], spare: int = 0) -> Array:
        lines = [column_values(column, parts, {}) for column in columns] + [0.0] * spare
        return np.array([np.broadcast_to(line, len(found[0])) for line in lines], float)

    raw = matrix(design.columns, spare=1)
    terms = [matrix(f.columns) for f in design.factors]
    if design.group_means is not None:
        # A line passes through its group's means. A new group's are those of a typical group.
        means = np.column_stack([design.group_means, design.group_means.mean(axis=1)])
        raw -= means[:, found[finest]]
        terms = [raw[1:2]] * len(terms)
    random = list(zip(range(len(terms)), found, terms, strict=True))
    query = make_query(design, raw, random, 0.0 if offset is None else offset)
    zeros = matrix(design.zero_columns) if design.zero_columns else None
    return NewRows(query, complete, groups, zeros)
