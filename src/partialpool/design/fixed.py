"""The fixed part: its columns, and the basis that makes them orthonormal."""

import numpy as np

from partialpool.base import memory, work
from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError, counted, listing
from partialpool.design.basis import Basis, triangular_factor
from partialpool.design.formula.coding import Column, code_terms, count_columns
from partialpool.design.matrices import scale_count
from partialpool.design.observations import Observations
from partialpool.design.spec import Spec

MOST_FIXED_COLUMNS = 5000


def fixed_columns(spec: Spec, seen: Observations) -> tuple[Column, ...]:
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
    return tuple(code_terms(spec.formula.fixed, seen.parts, spec.schemes))


def fixed_basis(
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
        centre[1 : last + spec.family.is_linear] = means[1 : last + spec.family.is_linear]
    pinned = int(spec.absorbs)  # the column whose coefficient a known mean is
    if anchor is not None:
        centre[last] = anchor
    if has_intercept:
        work.in_stretches(
            lambda k: np.subtract(raw[1:, k], centre[1:, None], raw[1:, k]), raw.shape[1]
        )
    elif anchor is not None:
        raw[last] -= anchor * raw[pinned]
    weights = (
        seen.weights
        if spec.family.is_linear
        else (None if seen.size is None or seen.size.all() else np.sign(seen.size))
    )
    free = np.array([j for j in range(last + 1) if anchor is None or j != pinned])
    factor, kept = triangular_factor(
        raw if anchor is None else raw[free], centre[free], weights, scale_count(spec, seen)
    )
    kept = free[kept]
    fixed = kept[kept < last]
    matrix, scale = np.zeros((last + 1, len(fixed) + 1)), 1.0
    if spec.family.is_linear and len(fixed) < len(kept):
        matrix[kept], scale = np.linalg.inv(factor), float(abs(factor[-1, -1]))
        matrix[:, -1] *= np.sign(matrix[last, -1])
    elif spec.family.is_linear and spec.sigma is None:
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


def aliased_note(
    spec: Spec, columns: tuple[Column, ...], kept: Array, anchor: float | None
) -> list[str]:
    expected = {*kept.tolist(), *range(spec.absorbs + (anchor is not None))}
    dropped = [column.name for j, column in enumerate(columns) if j not in expected]
    note = f"Dropped {counted(len(dropped), 'column')} that earlier ones already determine: "
    return [f"{note}{listing(dropped, 50)}."] if dropped else []
