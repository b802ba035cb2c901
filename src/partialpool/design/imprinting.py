"""A design's imprint, from its rows or from the stand-ins that have their sums."""

import ast
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from partialpool.base.arrays import Array
from partialpool.data.labels import Labels, combined
from partialpool.design.design import Design, Sample
from partialpool.design.formula.expression import Part
from partialpool.design.formula.vocabulary import STATISTICS, function_of
from partialpool.design.imprint import Imprint
from partialpool.design.matrices import design_matrix, weighted_mean, within
from partialpool.design.observations import Observations
from partialpool.engine.grouping import Grouping


def imprint_of(design: Design, sample: Sample | None) -> Imprint:
    imprint = unmarked_imprint_of(design, sample)
    return imprint if sample is None else replace(imprint, marks=_marks(design, sample))


def null_space_of(design: Design, sample: Sample | None) -> Array | None:
    return imprint_of(design, None).null_space if sample is None else _null_space(design, sample)


def unmarked_imprint_of(design: Design, sample: Sample | None) -> Imprint:
    """Without the marks, which cost the most and serve only to compare fits."""
    if sample is None:
        return design.imprint or _without_imprint(design)
    seen = sample.observations
    values, spreads = {}, {}
    for name, column in _numbers(design, seen):
        mean = float(weighted_mean(column, seen.stands_for))
        spreads[name] = float(weighted_mean((column - mean) ** 2, seen.stands_for) ** 0.5)
        is_group_level = any(name in factor.constants for factor in design.factors)
        if is_group_level or not seen.products:
            values[name] = _two_values(column) or (mean,)
        elif _is_indicator(column, seen.weights):
            values[name] = (0.0, 1.0)
        elif not design.spec.weights:  # weighted sums do not hold a plain mean
            values[name] = (mean,)
    return Imprint(_null_space(design, sample), values, spreads, _nests(design, seen), marks={})


def dropped_columns(design: Design) -> Array:
    """Those that earlier ones determine. One whose coefficient is known is not among them."""
    known = design.spec.absorbs + (design.spec.mean is not None)
    return np.setdiff1d(np.arange(known, len(design.columns)), design.kept)


def _numbers(design: Design, seen: Observations) -> Iterator[tuple[str, Array]]:
    """The numeric columns, and the parts that can stand in for columns that are not known."""
    yield from seen.inner.items()
    for part in design.spec.formula.predictors:
        values = seen.parts[part.name]
        if not isinstance(values, Labels) and part.name not in seen.inner and _stands_alone(part):
            yield part.name, values


def _stands_alone(part: Part) -> bool:
    """Whether it is a comparison of labels, or its mean is its value at its columns' means."""

    def has_column(node: ast.expr) -> bool:
        return any(isinstance(child, ast.Name) for child in ast.walk(node))

    def is_plain(node: ast.expr) -> bool:
        match node:
            case ast.Call(args=[first, *_]):
                name = function_of(node)
                return name in STATISTICS or (name in ("I", "center", "scale") and is_plain(first))
            case ast.BinOp(left, ast.Add() | ast.Sub(), right):
                return is_plain(left) and is_plain(right)
            case ast.BinOp(left, ast.Mult() | ast.Div(), right) if not has_column(right):
                return is_plain(left)
            case ast.BinOp(left, ast.Mult(), right) if not has_column(left):
                return is_plain(right)
            case ast.Compare(
                comparators=[ast.Constant(str()) | ast.List([ast.Constant(str()), *_])]
            ):
                return True
        return isinstance(node, ast.Name) or not has_column(node)

    return is_plain(part.tree)


def _two_values(column: Array) -> tuple[float, ...]:
    """Both values of a column that has just two, and otherwise nothing."""
    low, high = float(column.min()), float(column.max())
    rounding = 1e-9 * (high - low)
    is_either = (column - low <= rounding) | (high - column <= rounding)
    return (low, high) if low < high and is_either.all() else ()


def _is_indicator(column: Array, weights: Array | None) -> bool:
    """From sums, a column of 0 and 1 is known by being its own square."""
    mean = weighted_mean(column, weights)
    return bool(0 < mean < 1 and abs(weighted_mean(column**2, weights) - mean) < 1e-10 * mean)


def _null_space(design: Design, sample: Sample) -> Array:
    """Each dropped column, less its regression on the columns that were kept."""
    dropped, count = dropped_columns(design), len(design.columns)
    if not len(dropped):
        return np.zeros((count, 0))
    seen, basis = sample.observations, design.basis
    raw = design_matrix(design.columns, seen, spare=1)
    raw[-1] = 0.0
    if design.spec.absorbs:
        raw = within(sample.rowmap.factors[design.finest], raw, seen)[0]
    if seen.size is not None:
        raw = raw[:, seen.size > 0]
    centred = raw[dropped] - basis.centre[dropped, None] * raw[basis.anchor]
    slopes = np.linalg.lstsq(basis.apply(raw)[:-1].T, centred.T)[0]
    space = -basis.full[:-1, :-1] @ slopes
    space[basis.anchor] -= basis.centre[dropped]
    lengths = np.linalg.norm(raw[:-1], axis=1)
    space[abs(space) * lengths[:, None] <= 1e-9 * lengths[dropped]] = 0.0
    space[dropped, np.arange(len(dropped))] = 1.0
    return space


def _nests(design: Design, seen: Observations) -> dict[tuple[str, ...], Array]:
    """A category is in another if the formula never has it alone, or its levels each meet one."""
    terms = [{part.name for part in term} for term in design.spec.formula.fixed]
    categories = {
        name: labels
        for name, labels in seen.parts.items()
        if isinstance(labels, Labels) and any(name in term for term in terms)
    }
    by_size = sorted(categories, key=lambda name: len(categories[name].levels))

    def is_always_with(name: str, other: str) -> bool:
        return all(other in term for term in terms if name in term)

    def is_within(inner: str, outer: str) -> bool:
        is_finer = by_size.index(inner) > by_size.index(outer)
        return (is_always_with(inner, outer) and not is_always_with(outer, inner)) or (
            is_finer and categories[inner].grouping.is_constant(categories[outer].codes)
        )

    nests = {}
    for inner in categories:
        if outers := [outer for outer in categories if is_within(inner, outer)]:
            columns = [categories[name] for name in (*outers, inner)]
            rows = combined(columns).member
            nests[(*outers, inner)] = np.array([column.codes[rows] for column in columns])
    return nests


def _marks(design: Design, sample: Sample) -> dict[tuple[str, str], Array]:
    """Each is `[2, moments]`: the moments, and the differences that rounding could explain."""
    spec, seen = design.spec, sample.observations
    weights = np.ones(len(seen.response)) if seen.weights is None else seen.weights
    weights = weights / weights.sum()
    marks = {}

    def standardised(values: Array) -> tuple[Array, Array]:
        mean = values @ weights
        sd = np.sqrt((values - mean) ** 2 @ weights)
        rounding = 1e-8 * sd + 1e-13 * abs(mean)
        return (values - mean) / max(sd, rounding, 1e-300), np.array([[mean, sd], [rounding] * 2])

    # Sums hold a Gaussian response only with its offset taken off.
    has_offset = spec.family.is_linear and bool(spec.formula.offsets)
    form = "+".join(part.name for part in spec.formula.offsets) if has_offset else ""
    responses = {form if seen.offset is None else "": seen.response}
    if has_offset and seen.offset is not None:
        responses[form] = seen.response - seen.offset
    if seen.size is not None and (spec.out_of or len(spec.formula.response) == 2):
        marks["response", "trials"] = standardised(seen.size)[1]

    for form, response in responses.items():
        y, moments = standardised(response)
        marks["response", form] = moments
        slack = 1e-8 + moments[1, 0] / (moments[0, 1] or 1.0)
        for factor, groups in zip(design.factors, sample.rowmap.factors, strict=True):
            name = ":".join(sorted(factor.keys))
            marks["groups", f"{name} {form}"] = _partition_mark(groups, y, weights, slack)
        for name, values in {**seen.inner, **seen.parts}.items():
            if isinstance(values, Labels):
                marks["part", f"{name} {form}"] = _partition_mark(
                    values.grouping, y, weights, slack
                )
                continue
            x, own = standardised(np.atleast_2d(values)[0].astype(float))
            link = [[abs(x * y @ weights)], [slack + own[1, 0] / (own[0, 1] or 1.0)]]
            marks["part", f"{name} {form}"], marks["scale", name] = np.array(link), own
    return marks


def _partition_mark(groups: Grouping, y: Array, weights: Array, slack: float) -> Array:
    """No relabelling changes it, and it shows nothing of any one group."""
    shares, totals = groups.sum(weights), groups.sum(weights * y)
    means = totals / shares
    moments = [groups.size * shares @ shares, totals @ means, totals @ np.sin(3 * means)]
    return np.array([moments, [1e-8 * moments[0], 10 * slack, 10 * slack]])


def _without_imprint(design: Design) -> Imprint:
    """What a file of format 1 can still tell."""
    spec, dropped = design.spec, dropped_columns(design)
    indicators = [design.columns[j].parts <= design.levels.keys() for j in dropped]
    is_all_empty = all(indicators) and not design.column_means[dropped].any()
    is_weighted = bool(spec.weights) or not np.isclose(design.factors[0].n.sum(), design.n_obs)
    values: dict[str, tuple[float, ...]] = {
        part.name: (float(design.part_means[part.name]),)
        for part in spec.formula.predictors
        if part.name not in design.levels and _stands_alone(part) and not is_weighted
    }
    values |= {name: (mean,) for name, mean in design.transformed.items()}
    null_space = np.eye(len(design.columns))[:, dropped] if is_all_empty else None
    return Imprint(null_space, values, {}, {}, {})
