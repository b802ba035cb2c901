"""The random part: its grouping factors and their terms."""

from dataclasses import replace

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError
from partialpool.base.frozen import frozen
from partialpool.data.labels import Labels, combined
from partialpool.design.basis import Basis
from partialpool.design.design import Factor
from partialpool.design.formula.coding import Column, code_terms, count_columns
from partialpool.design.formula.evaluate import Values
from partialpool.design.formula.parse import Bar
from partialpool.design.matrices import design_matrix, scale_count, weighted_mean, within
from partialpool.design.observations import Observations
from partialpool.design.spec import LOG_SIZE, Spec
from partialpool.engine.grouping import Grouping, is_ones
from partialpool.engine.layout import nesting
from partialpool.engine.patterns import Pattern

MOST_RANDOM_TERMS = 20


@frozen
class Groups:
    """One grouping factor, before its terms are coded."""

    bars: list[Bar]
    rows: Grouping
    n: Array

    @property
    def keys(self) -> tuple[str, ...]:
        return self.bars[0].keys

    @property
    def name(self) -> str:
        return ":".join(self.keys)


def groups_of(
    spec: Spec, seen: Observations
) -> tuple[list[Groups], dict[tuple[int, int], Grouping]]:
    """The factors, and which are nested in which."""
    bars: dict[frozenset[str], list[Bar]] = {}
    for bar in spec.formula.bars:
        bars.setdefault(frozenset(bar.keys), []).append(bar)
    groupings = [combined([seen.keys[key] for key in same[0].keys]) for same in bars.values()]
    grouped = [
        Groups(same, rows, _sizes(spec, seen, rows))
        for same, rows in zip(bars.values(), groupings, strict=True)
    ]
    nested = nesting(groupings)
    for inner, outer in nested:
        if (outer, inner) in nested:
            raise PartialPoolError(
                f"{grouped[inner].name!r} and {grouped[outer].name!r} split the rows in the same "
                "way, so their variances cannot be told apart. Keep one of them."
            )
    for groups, tau in zip(grouped, spec.tau or [None] * len(grouped), strict=True):
        if tau is None and not spec.over:  # over time, one row a period is enough
            _require_replication(spec, seen, groups, is_last=groups is grouped[-1])
    return grouped, nested


def _require_replication(spec: Spec, seen: Observations, groups: Groups, is_last: bool) -> None:
    if groups.rows.size == 1 and spec.mean is None:
        raise PartialPoolError(
            f"{groups.name!r} has a single group, so nothing shows how groups differ. Pooling "
            "needs two or more, or known values of mean= and tau=."
        )
    has_own_scale = spec.family.has_levels or not (spec.family.is_discrete or spec.family.is_linear)
    counts = groups.rows.counts if seen.frequency is None else groups.rows.sum(seen.frequency)
    if has_own_scale and counts.max() <= 1 and groups.rows.counts.max() == 1:
        raise PartialPoolError(
            f"Every group of {groups.name!r} has one row, so noise cannot be told from real "
            "differences. Give the rows behind each group's value, or use `estimates` with "
            "standard errors."
        )
    if (
        spec.family.is_linear
        and spec.sigma is None
        and groups.n.max() <= 1 + (spec.absorbs and is_last)
    ):
        raise PartialPoolError(
            f"Every group of {groups.name!r} has "
            f"{'at most two rows' if spec.absorbs else 'one row'}, so noise cannot be told from "
            "real differences. Give sigma=, or use `estimates` with standard errors."
        )


def _sizes(spec: Spec, seen: Observations, grouping: Grouping) -> Array:
    amounts = seen.stands_for if seen.size is None or spec.between else seen.importance
    amounts = seen.size if spec.is_survey else amounts
    if amounts is None:
        return grouping.counts
    sums = grouping.sum(amounts)
    whole = np.rint(sums)
    return sums if spec.exposure or abs(sums - whole).max() > 1e-6 else whole.astype(np.int64)


def with_log_size(spec: Spec, seen: Observations, groups: Groups) -> Observations:
    """For estimates, size is precision. An empty group counts as the smallest.

    The logs are centred, so that the intercept is still that of a typical group.
    """
    sizes = groups.rows.sum(seen.precision) if spec.se and seen.precision is not None else groups.n
    logs = np.log(np.where(sizes > 0, sizes, sizes[sizes > 0].min()))
    has_level = any(  # without one, centring would change the model
        all(isinstance(seen.parts.get(part.name), Labels) for part in term)
        for term in spec.formula.fixed
    )
    memory = {LOG_SIZE.name: {"mean": float(logs.mean()) if has_level else 0.0}} | seen.memory
    centred = groups.rows.spread(logs - memory[LOG_SIZE.name]["mean"])
    return replace(seen, parts=seen.parts | {LOG_SIZE.name: centred}, memory=memory)


def _of_each_group(key: Labels, groups: Grouping) -> Labels:
    if key.codes is groups.codes:  # it alone makes the groups, so no row need be looked up
        return replace(key, codes=np.arange(groups.size))
    return key[groups.member]


def factor_of(
    spec: Spec, seen: Observations, groups: Groups, finest: Groups, tau: float | None
) -> tuple[Factor, Array]:
    """The factor, and its rows' `[1, q, rows]` standard terms.

    A known `tau` is over the response's scale.
    """
    columns, blocks = _random_columns(spec, groups.name, groups.bars, seen)
    is_intercept = len(columns) == 1 and not columns[0].pieces
    values = (
        np.broadcast_to(1.0, (1, len(seen.response)))
        if is_intercept
        else design_matrix(columns, seen)
    )
    if spec.absorbs:
        values = within(finest.rows, values, seen)[0]
    weights = seen.precision
    values, basis, pattern = _standardise_terms(
        groups.name, columns, blocks, values, weights, scale_count(spec, seen)
    )
    if tau is not None:
        pattern = replace(pattern, known_sd=float(tau / basis.matrix[0, 0]))
    keys = {key: _of_each_group(seen.keys[key], groups.rows) for key in groups.keys}
    constants = _constants(spec, seen, groups.rows, groups.name, groups is finest)
    effective = None
    if spec.is_survey and seen.weights is not None:
        effective = groups.rows.sum(seen.weights * seen.sizes)
    factor = Factor(groups.name, keys, columns, basis, pattern, groups.n, constants, effective)
    return factor, values[None]


def _random_columns(
    spec: Spec, name: str, bars: list[Bar], seen: Observations
) -> tuple[tuple[Column, ...], tuple[int, ...]]:
    columns: list[Column] = []
    blocks: list[int] = []
    for bar in bars:
        too_wide = count_columns(bar.terms, seen.parts) > 10 * MOST_RANDOM_TERMS
        coded = [] if too_wide else code_terms(bar.terms, seen.parts, spec.schemes)
        columns += coded
        blocks += [len(coded)] if bar.correlated else [1] * len(coded)
        if too_wide or len(columns) > MOST_RANDOM_TERMS:
            raise PartialPoolError(
                f"{name!r} has over {MOST_RANDOM_TERMS} random terms, which is the limit. For a "
                f"category c with many levels, write (1 | {name}) + (1 | {name}:c)."
            )
    names = [column.name for column in columns]
    if repeated := [term for term in names if names.count(term) > 1]:
        raise PartialPoolError(
            f"The random term {repeated[0]!r} appears twice for {name!r}. To leave an intercept "
            f"out of a second term, write (0 + x | {name})."
        )
    return tuple(columns), tuple(blocks)


def _standardise_terms(
    name: str,
    columns: tuple[Column, ...],
    blocks: tuple[int, ...],
    values: Array,
    weights: Array | None,
    count: int,
) -> tuple[Array, Basis, Pattern]:
    """Centres and scales `values`, in place if it can."""
    intercept = next((j for j, column in enumerate(columns) if not column.pieces), None)
    centre, mixing = np.zeros(len(columns)), np.eye(len(columns))
    if intercept is not None and len(columns) > 1:
        centre = weighted_mean(values, weights)
        centre[intercept] = 0
        values -= centre[:, None]
    if is_ones(values):
        lengths = np.sqrt([(values.size if weights is None else weights.sum()) / count])
    else:
        lengths = np.sqrt(
            np.vecdot(values if weights is None else values * weights, values) / count
        )
    typical = lengths[intercept or 0]
    for column, length, middle in zip(columns, lengths.tolist(), centre.tolist(), strict=True):
        if length <= 1e-13 * abs(middle) * typical:
            raise PartialPoolError(
                f"{column.name!r} does not vary within any group of {name!r}, so it can have no "
                "slope there."
            )
    if (lengths != 1).any():
        values = np.divide(values, lengths[:, None], out=values if values.flags.writeable else None)
    if intercept is not None and len(blocks) > 1:
        # A term that is uncorrelated with the intercept is so at x = 0, not at the centre.
        block = np.repeat(np.arange(len(blocks)), blocks)
        mixing[intercept] += (block != block[intercept]) * centre * typical / lengths
    return values, Basis(np.diag(1 / lengths), centre, intercept or 0), Pattern(blocks, mixing)


def _constants(
    spec: Spec, seen: Observations, grouping: Grouping, name: str, is_finest: bool
) -> dict[str, Values]:
    constants: dict[str, Values] = {}
    for part in seen.parts if spec.kind == "fit" else spec.toward:
        values = seen.parts[part]
        array = values.codes if isinstance(values, Labels) else values
        is_rounded = seen.stands_for is not None and array.dtype.kind == "f"
        rounding = 1e-9 * np.ptp(array) + 1e-14 * abs(array).max() if is_rounded else 0.0
        if grouping.is_constant(array, rounding):
            member = grouping.member
            constants[part] = values[member] if isinstance(values, Labels) else values[..., member]
        elif spec.kind != "fit" and is_finest:
            raise PartialPoolError(
                f"toward= takes group-level columns, but {part!r} varies within a group of "
                f"{name!r}. Use adjust= for row-level columns."
            )
    return constants
