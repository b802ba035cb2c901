"""Whether two fits share their rows, and whether one model is a special case of another.

The smaller model's fixed columns, and the difference of the offsets, must lie in the span of the
larger's. Each of its blocks of random terms must lie in the span of one block over the same groups.

Spans are compared on made-up rows, which shows what follows from the formulas alone, and then on
the real rows where both fits have them in the same order. Both err only toward "not nested".
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError
from partialpool.base.frozen import frozen
from partialpool.data.labels import Labels, combined
from partialpool.design.basis import triangular_factor
from partialpool.design.design import Design, Factor
from partialpool.design.imprint import Imprint
from partialpool.design.imprinting import imprint_of, unmarked_imprint_of
from partialpool.design.matrices import design_matrix
from partialpool.design.observations import Observations
from partialpool.fitting.fitted import Fitted
from partialpool.inference.made_up_rows import made_up_rows


@frozen
class Candidate:
    """One of the fits that are being compared."""

    fitted: Fitted

    @property
    def design(self) -> Design:
        return self.fitted.design

    @cached_property
    def imprint(self) -> Imprint:
        return unmarked_imprint_of(self.design, self.fitted.sample)

    @cached_property
    def marks(self) -> dict[tuple[str, str], Array]:
        return imprint_of(self.design, self.fitted.sample).marks

    @cached_property
    def rows(self) -> Observations | None:
        """Its real rows, with any exposure in the offset."""
        if not self.fitted.has_rows:
            return None
        seen = self.fitted.require_sample("compare").observations
        offset = np.zeros(len(seen.response)) if seen.offset is None else seen.offset
        if self.design.spec.exposure and seen.size is not None:
            offset = offset + np.log(np.where(seen.size > 0, seen.size, 1))
        return replace(seen, offset=offset)


def require_same_rows(first: Candidate, other: Candidate) -> None:
    # Where the responses agree row by row, a column that differs was only computed anew.
    kinds = {"response", "groups"} if _is_aligned(first, other) else {"response", "groups", "part"}
    a, b = first.design, other.design
    if a.n_obs != b.n_obs or _disagreements(first, other) & kinds:
        raise PartialPoolError(
            f"The fits are on different rows, responses or weights ({a.n_obs:,} rows of "
            f"{a.spec.response_name!r} and {b.n_obs:,} of {b.spec.response_name!r}). "
            "Drop incomplete rows first, and fit both to the same table."
        )


def _is_aligned(first: Candidate, other: Candidate) -> bool:
    a, b = first.rows, other.rows
    return a is not None and b is not None and np.array_equal(a.response, b.response)


def _is_one_table(first: Observations, other: Observations) -> bool:
    """Whether all that both have is equal row by row, which is usual, and quick to see."""

    def arrays(seen: Observations) -> dict[tuple[str, str], Any]:
        found = {("", name): getattr(seen, name) for name in ("response", "weights", "size")}
        for kind, columns in (("key", seen.keys), ("part", {**seen.inner, **seen.parts})):
            found |= {
                (kind, n): v.codes if isinstance(v, Labels) else v for n, v in columns.items()
            }
        return found

    mine, theirs = arrays(first), arrays(other)
    return all(np.array_equal(mine[key], theirs[key]) for key in mine.keys() & theirs.keys())


def _disagreements(first: Candidate, other: Candidate) -> set[str]:
    """The kinds of mark that both fits have, and in which they differ."""
    if first.rows and other.rows and _is_one_table(first.rows, other.rows):
        return set()
    mine, theirs = first.marks, other.marks
    if not (mine and theirs):
        mine, theirs = _design_marks(first.design), _design_marks(other.design)
    shared = mine.keys() & theirs.keys()
    found = {
        key[0]
        for key in shared
        if mine[key].shape != theirs[key].shape
        or (abs(mine[key][0] - theirs[key][0]) > mine[key][1] + theirs[key][1]).any()
    }
    if not any(kind == "response" for kind, _ in shared):
        raise PartialPoolError(
            "Sums hold the response only with its offset taken off, so a fit from sums can be "
            "compared only with fits that have the same offset. Fit the rows in memory."
        )
    return found


def _design_marks(design: Design) -> dict[tuple[str, str], Array]:
    """The fewer marks that a file of format 1 has too."""
    spec = design.spec

    def mark(moments: Array, unit: float) -> Array:
        return np.array([moments, 1e-8 * unit + 1e-11 * abs(moments)])

    marks = {("response", ""): mark(design.fingerprint, design.fingerprint[1])}
    for factor in design.factors:  # an exposure changes the meaning of sizes and of means
        name = ":".join(sorted(factor.keys))
        marks["groups", f"{name} {spec.exposure}"] = mark(np.sort(factor.n), factor.n.max())
    for name, means in design.part_means.items():
        marks["part", f"{name} {spec.exposure}"] = mark(np.sort(means, axis=None), 1.0)
    return marks


def same_fixed_part(first: Candidate, other: Candidate) -> bool:
    return len(first.design.kept) == len(other.design.kept) and any(
        _fixed_within(first.design, a, other.design, b)
        and _fixed_within(other.design, b, first.design, a)
        for a, b in _evidence(first, other)
    )


def added_variances(small: Candidate, large: Candidate) -> int | None:
    """How many variances the small model holds at zero, or None if it is not nested."""
    if not _residuals_within(small.fitted, large.fitted):
        return None
    boundaries = small.fitted.family.widenings_to(large.fitted.family)
    if boundaries is None or not _zeros_within(small.design, large.design):
        return None
    for a, b in _evidence(small, large):
        if _fixed_within(small.design, a, large.design, b):
            added = _added_random_terms(small.design, a, large.design, b)
            if added is not None:
                return added + boundaries
    return None


def _zeros_within(small: Design, large: Design) -> bool:
    """With no extra zeros their other coefficients mean nothing, and then no χ² holds."""
    mine, theirs = ({column.name for column in d.zero_columns} for d in (small, large))
    return mine <= theirs and (small.spec.family.has_extra_zeros or not theirs)


def _evidence(first: Candidate, other: Candidate) -> Iterator[tuple[Observations, Observations]]:
    if not _disagreements(first, other):
        made = made_up_rows([first.design, other.design], [first.imprint, other.imprint])
        if made:
            yield made[0], made[1]
    if _is_aligned(first, other) and first.rows and other.rows:
        yield first.rows, other.rows


def _residuals_within(small: Fitted, large: Fitted) -> bool:
    a, b = small.design.spec, large.design.spec
    series = [set(fit.design.factors[fit.design.finest].keys) for fit in (small, large)]
    return (
        b.sigma in (None, a.sigma)
        and a.variance_by in (None, b.variance_by)
        and a.ar1 in (None, b.ar1)
        and (series[0] == series[1] or not (a.ar1 or a.absorbs))
    )


def _fixed_within(small: Design, a: Observations, large: Design, b: Observations) -> bool:
    assert a.offset is not None and b.offset is not None
    gap = np.zeros_like(a.offset) if np.allclose(a.offset, b.offset, 1e-12) else a.offset - b.offset
    inside = np.vstack([design_matrix(small.columns, a), gap])
    is_as_free = large.spec.mean in (None, small.spec.mean)
    return is_as_free and _spans(design_matrix(large.columns, b), inside)


def _added_random_terms(
    small: Design, a: Observations, large: Design, b: Observations
) -> int | None:
    used = dict.fromkeys(large.factors, 0)
    for factor in _varying(small):
        for home in _varying(large):
            copies = _copies(factor, a, home, b)
            if not copies or _known_sd(large, home) not in (None, _known_sd(small, factor)):
                continue
            needed = [np.vstack([block * copy for copy in copies]) for block in _blocks(factor, a)]
            if all(any(_spans(z, block) for z in _blocks(home, b)) for block in needed):
                used[home] += sum(map(len, needed))
                break
        else:
            return None
    if any(_known_sd(large, home) and not used[home] for home in used):
        return None
    return sum(max(len(home.columns) - used[home], 0) for home in _varying(large))


def _varying(design: Design) -> list[Factor]:
    return [factor for factor in design.factors if factor.pattern.known_sd != 0]


def _known_sd(design: Design, factor: Factor) -> float | None:
    return design.spec.tau[design.factors.index(factor)] if design.spec.tau else None


def _blocks(factor: Factor, seen: Observations) -> list[Array]:
    return np.split(design_matrix(factor.columns, seen), np.cumsum(factor.pattern.blocks)[:-1])


def _copies(factor: Factor, a: Observations, home: Factor, b: Observations) -> list[Array | float]:
    """How a factor's groups divide those of `home`: not at all, or by a category, or unknown.

    So (1 | g:c) is a special case of (0 + c | g).
    """
    extra = factor.keys.keys() - home.keys.keys()
    if factor.keys.keys() == home.keys.keys():
        return [1.0]
    if factor.size == home.size and a.keys:
        mine = combined([a.keys[key] for key in factor.keys])
        return [1.0] if all(mine.is_constant(b.keys[key].codes) for key in home.keys) else []
    if len(extra) == 1 and len(factor.keys) == len(home.keys) + 1:
        category = b.parts.get(extra.pop())
        if isinstance(category, Labels) and len(category.levels) <= len(home.columns):
            return [category.codes == code for code in range(len(category.levels))]
    return []


def _spans(large: Array, small: Array) -> bool:
    """Whether every line of `small` is a combination of the lines of `large`."""
    lines = np.vstack([large, small, np.zeros(small.shape[1])])  # the last stands for a response
    centre = np.zeros(len(lines))
    if any(line[0] and not np.ptp(line) for line in large):
        centre = lines.mean(axis=1)
    kept = triangular_factor(lines - centre[:, None], centre, None, lines.shape[1])[1]
    return bool((kept < len(large)).all())
