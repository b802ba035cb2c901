"""Observations to a design and its standardised rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from partialpool.base import memory, work
from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError, counted, listing
from partialpool.data.labels import Labels
from partialpool.design.basis import Basis, triangular_factor
from partialpool.design.design import Design, Factor, Sample
from partialpool.design.observations import Observations
from partialpool.design.spec import LOG_SIZE, Spec
from partialpool.engine.grouping import Grouping
from partialpool.engine.layout import arrange, nesting
from partialpool.engine.newton import chunks
from partialpool.engine.parameters import Shape
from partialpool.engine.products import Rows
from partialpool.formula.coding import Column, code_terms, column_values, count_columns
from partialpool.formula.evaluate import Values
from partialpool.formula.parse import Bar

MOST_FIXED_COLUMNS = 5000
MOST_RANDOM_TERMS = 20


def build(spec: Spec, seen: Observations, anchor: float | None) -> tuple[Design, Sample]:
    """`anchor` is the known population value on the link scale, if there is one."""
    bars: dict[frozenset[str], list[Bar]] = {}
    for bar in spec.formula.bars:
        bars.setdefault(frozenset(bar.keys), []).append(bar)
    keys = [same[0].keys for same in bars.values()]
    groupings = [_grouping([seen.keys[key] for key in names]) for names in keys]
    nested = nesting(groupings)
    _check_groups(spec, seen, keys, groupings, nested)
    sizes = [_sizes(spec, seen, grouping) for grouping in groupings]
    finest = max(range(len(groupings)), key=lambda f: groupings[f].size)
    if LOG_SIZE in spec.formula.predictors:
        seen = replace(
            seen,
            parts={
                **seen.parts,
                LOG_SIZE.name: _log_size(spec, seen, groupings[finest], sizes[finest]),
            },
        )
    absorbed = groupings[finest] if spec.absorbs else None
    weights = seen.weights if spec.is_gaussian else None

    columns = _fixed_columns(spec, seen)
    raw = design_matrix(columns, seen, spare=1)
    raw[-1] = seen.response if spec.is_gaussian else 0.0
    if seen.offset is not None:
        raw[-1] -= seen.offset
    importance = None if spec.se else seen.importance
    column_means = _mean(raw, importance)
    group_means = None
    if absorbed:
        raw, group_means = _within(absorbed, raw, seen)
    basis, kept, scale = _fixed_basis(spec, seen, columns, raw, column_means, anchor)

    factors, terms = [], []
    known = spec.tau or (None,) * len(keys)
    for names, same, grouping, n, tau in zip(
        keys, bars.values(), groupings, sizes, known, strict=True
    ):
        name = ":".join(names)
        random, blocks = _random_columns(name, same, seen)
        values = design_matrix(random, seen)
        values = _within(absorbed, values, seen)[0] if absorbed else values
        term_basis, shape = _standardise_terms(
            name, random, blocks, values, weights, _scale_count(spec, seen)
        )
        if tau is not None:
            shape = replace(shape, known_sd=float(tau / scale / term_basis.matrix[0, 0]))
        by_group = {key: seen.keys[key][grouping.member] for key in names}
        constants = _constants(spec, seen, grouping, name, grouping is groupings[finest])
        factors.append(Factor(name, by_group, random, term_basis, shape, n, constants))
        terms.append(values[None])

    part_means = {name: _part_mean(values, importance) for name, values in seen.parts.items()}
    design = Design(
        spec, tuple(factors), nested, columns, kept, basis, scale, column_means[:-1], part_means,
        transformed=seen.transformed,
        fingerprint=_fingerprint(seen),
        levels={n: v[:0] for n, v in seen.parts.items() if isinstance(v, Labels)},
        memory=seen.memory,
        n_obs=seen.count,
        log_weight=seen.log_weight,
        group_means=group_means,
        group_weights=absorbed and (sizes[finest] if weights is None else absorbed.sum(weights)),
        strata=None if seen.strata is None else seen.strata[:0],
        spelled=seen.spelled,
        notes=(*seen.notes, *_aliased_note(spec, columns, kept, anchor)),
    )  # fmt: skip
    rowmap = arrange(groupings, [len(factor.columns) for factor in factors], nested)
    rows = Rows(
        _transformed(raw, basis.matrix)[None],
        tuple(terms),
        None if weights is None else weights[None],
    )
    return design, Sample(seen, rowmap, rows)


def design_matrix(columns: Sequence[Column], seen: Observations, spare: int = 0) -> Array:
    matrix = np.empty((len(columns) + spare, len(seen.response)))
    for line, column in zip(matrix, columns, strict=False):
        line[:] = column_values(column, seen.parts, seen.products)
    return matrix


def _transformed(raw: Array, matrix: Array) -> Array:
    """matrixᵀ · raw, written over `raw`: fresh memory costs more than the product does."""
    width = matrix.shape[1]
    with work.threads_for(raw.size * width * (width > 30)):
        for part in chunks(raw.shape[1], min(len(raw), 20)):
            raw[:width, part] = matrix.T @ raw[:, part]
    return raw[:width]


def _scale_count(spec: Spec, seen: Observations) -> int:
    """What columns' sums of squares are scaled to. A count model's intercept must stay 1."""
    return seen.count if spec.is_gaussian else len(seen.response)


def _within(groups: Grouping, values: Array, seen: Observations) -> tuple[Array, Array]:
    deviations, means = groups.centre(values, seen.weights)
    if seen.stands_for is not None:  # sums leave rounding error where rows had no spread
        deviations *= abs(deviations) > 1e-14 * abs(means).max(axis=1, keepdims=True)
    return deviations, means


def _grouping(keys: list[Labels]) -> Grouping:
    grouping = keys[0].grouping
    for key in keys[1:]:
        grouping = grouping.crossed_with(key.grouping)[0]
    return grouping


def _check_groups(
    spec: Spec,
    seen: Observations,
    keys: list[tuple[str, ...]],
    groupings: list[Grouping],
    nested: dict[tuple[int, int], Grouping],
) -> None:
    names = [":".join(key) for key in keys]
    for inner, outer in nested:
        if (outer, inner) in nested:
            raise PartialPoolError(
                f"{names[inner]!r} and {names[outer]!r} split the rows in the same way, so their "
                "variances cannot be told apart. Keep one of them."
            )
    for f, (name, grouping) in enumerate(zip(names, groupings, strict=True)):
        is_tau_known = bool(spec.tau) and spec.tau[f] is not None
        if grouping.size == 1 and not is_tau_known and spec.mean is None:
            raise PartialPoolError(
                f"{name!r} has a single group, so nothing shows how groups differ. Pooling needs "
                "two or more, or known values of mean= and tau=."
            )
        is_single = seen.count == grouping.size or (
            spec.absorbs
            and _sizes(spec, seen, grouping).max() <= 2
            and grouping.size == max(g.size for g in groupings)
        )
        if spec.is_gaussian and is_single and spec.sigma is None and not is_tau_known:
            rows = "at most two rows" if spec.absorbs else "one row"
            raise PartialPoolError(
                f"Every group of {name!r} has {rows}, so noise cannot be told from real "
                "differences. Give sigma=, or use `estimates` with standard errors."
            )
    if spec.kind == "estimates" and groupings[-1].size < seen.count:
        row = groupings[-1].member[groupings[-1].counts.argmax()]
        label = ":".join(seen.keys[key].texts[seen.keys[key].codes[row]] for key in keys[-1])
        raise PartialPoolError(
            f"`estimates` takes one row for each group, but {names[-1]} {label!r} has several. "
            "Leave out by=, or add an inner column that tells the rows apart."
        )


def _sizes(spec: Spec, seen: Observations, grouping: Grouping) -> Array:
    amounts = seen.stands_for if seen.size is None else seen.importance
    if amounts is None:
        return grouping.counts
    sums = grouping.sum(amounts)
    whole = np.rint(sums)
    return sums if spec.exposure or abs(sums - whole).max() > 1e-6 else whole.astype(np.int64)


def _log_size(spec: Spec, seen: Observations, grouping: Grouping, sizes: Array) -> Array:
    """For estimates, size is precision. An empty group counts as the smallest."""
    if spec.se and seen.weights is not None:
        sizes = grouping.sum(seen.weights)
    return grouping.spread(np.log(np.where(sizes > 0, sizes, sizes[sizes > 0].min())))


def _mean(values: Array, weights: Array | None) -> Array:
    if weights is None:
        return values.sum(axis=-1, dtype=float) / values.shape[-1]
    return values @ weights / weights.sum()


def _fingerprint(seen: Observations) -> Array:
    mean = _mean(seen.response, seen.weights)
    return np.array([mean, np.sqrt(_mean((seen.response - mean) ** 2, seen.weights))])


def _part_mean(values: Values, weights: Array | None) -> Array:
    if isinstance(values, Labels):
        counts = np.bincount(values.codes, weights)
        return counts / counts.sum()
    return _mean(values, weights)


def _fixed_columns(spec: Spec, seen: Observations) -> tuple[Column, ...]:
    bound = count_columns(spec.formula.fixed, seen.parts)
    widest = max(seen.parts, key=lambda n: len(getattr(seen.parts[n], "levels", ())), default="")
    remedy = f"If {widest!r} has many categories, pool them with a term such as (1 | {widest})."
    if bound > MOST_FIXED_COLUMNS:
        raise PartialPoolError(
            f"The fixed part has about {bound:,.0f} columns, and the limit is "
            f"{MOST_FIXED_COLUMNS:,}. {remedy}"
        )
    size = 3 * 8 * (bound + 1) * len(seen.response)
    memory.require(size, f"A design of {len(seen.response):,} rows by {bound:,.0f} columns", remedy)
    return tuple(code_terms(spec.formula.fixed, seen.parts))


def _fixed_basis(
    spec: Spec,
    seen: Observations,
    columns: tuple[Column, ...],
    raw: Array,
    means: Array,
    anchor: float | None,
) -> tuple[Basis, Array, float]:
    """Centres `raw` in place. Gives the basis, the fixed columns kept, and the response's scale."""
    centre, last = np.zeros(len(raw)), len(columns)
    has_intercept = bool(columns) and not columns[0].pieces and not spec.absorbs
    if has_intercept:
        centre[1 : last + spec.is_gaussian] = means[1 : last + spec.is_gaussian]
    pinned = int(spec.absorbs)  # the column whose coefficient a known mean is
    if anchor is not None:
        centre[last] = anchor
    if has_intercept:
        raw -= centre[:, None]
    elif anchor is not None:
        raw[last] -= anchor * raw[pinned]
    weights = (
        seen.weights
        if spec.is_gaussian
        else (None if seen.size is None or seen.size.all() else np.sign(seen.size))
    )
    free = np.array([j for j in range(last + 1) if anchor is None or j != pinned])
    factor, kept = triangular_factor(
        raw if anchor is None else raw[free], centre[free], weights, _scale_count(spec, seen)
    )
    kept = free[kept]
    fixed = kept[kept < last]
    matrix, scale = np.zeros((last + 1, len(fixed) + 1)), 1.0
    if spec.is_gaussian and len(fixed) < len(kept):
        matrix[kept], scale = np.linalg.inv(factor), float(abs(factor[-1, -1]))
        matrix[:, -1] *= np.sign(matrix[last, -1])
    elif spec.is_gaussian and spec.sigma is None:
        raise _no_variation(spec, seen, len(fixed))
    else:
        matrix[fixed, :-1] = np.linalg.inv(factor[: len(fixed), : len(fixed)])
        scale = spec.sigma or 1.0
        matrix[last, -1] = 1 / scale
    return Basis(matrix, centre, pinned), fixed, scale


def _no_variation(spec: Spec, seen: Observations, columns: int) -> PartialPoolError:
    if seen.response.min() == seen.response.max():
        cause = f"is constant ({seen.response[0]:g} in every row)"
    else:
        cause = f"is fitted exactly by the {counted(columns, 'fixed column')}"
        cause += " and the groups' own intercepts" * spec.absorbs
    return PartialPoolError(
        f"The response {spec.response_name!r} {cause}, so there is no variance to estimate."
    )


def _aliased_note(
    spec: Spec, columns: tuple[Column, ...], kept: Array, anchor: float | None
) -> list[str]:
    expected = {*kept.tolist(), *range(spec.absorbs + (anchor is not None))}
    dropped = [column.name for j, column in enumerate(columns) if j not in expected]
    note = f"Dropped {counted(len(dropped), 'column')} that earlier ones already determine: "
    return [f"{note}{listing(dropped, 50)}."] if dropped else []


def _random_columns(
    name: str, bars: list[Bar], seen: Observations
) -> tuple[tuple[Column, ...], tuple[int, ...]]:
    columns: list[Column] = []
    blocks: list[int] = []
    for bar in bars:
        too_wide = count_columns(bar.terms, seen.parts) > 10 * MOST_RANDOM_TERMS
        coded = [] if too_wide else code_terms(bar.terms, seen.parts)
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
) -> tuple[Basis, Shape]:
    """Centres and scales `values` in place."""
    intercept = next((j for j, column in enumerate(columns) if not column.pieces), None)
    centre, mixing = np.zeros(len(columns)), np.eye(len(columns))
    if intercept is not None and len(columns) > 1:
        centre = _mean(values, weights) * (np.arange(len(columns)) != intercept)
        values -= centre[:, None]
    lengths = np.sqrt(np.vecdot(values if weights is None else values * weights, values) / count)
    typical = lengths[intercept or 0]
    for column, length, middle in zip(columns, lengths, centre, strict=True):
        if length <= 1e-13 * abs(middle) * typical:
            raise PartialPoolError(
                f"{column.name!r} does not vary within any group of {name!r}, so it can have no "
                "slope there."
            )
    if (lengths != 1).any():
        values /= lengths[:, None]
    if intercept is not None:
        # A term that is uncorrelated with the intercept is so at x = 0, not at the centre.
        block = np.repeat(np.arange(len(blocks)), blocks)
        mixing[intercept] += (block != block[intercept]) * centre * typical / lengths
    return Basis(np.diag(1 / lengths), centre, intercept or 0), Shape(blocks, mixing)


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
