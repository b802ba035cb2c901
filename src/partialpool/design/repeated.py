"""Effects that can stand in for the noise, and the unstructured model that they sometimes are.

With A = ZᵀWZ for each group, a move E of the factor's Ψ changes the rows' weighted covariance by
a matrix V(E), and a move of σ² changes it by I. Their inner products are

    ⟨V(E), V(F)⟩ = Σ tr(EAFA),     ⟨V(E), I⟩ = Σ tr(EA),     ⟨I, I⟩ = n

If the projection of I on the free moves is all of I, then any σ fits as well as any other. With one
row for each level of a category, as in (0 + visit | subject), σ = 0 is the natural choice: the
effects are the residuals, and their covariance is unstructured. The engine divides by σ, so σ is
held at a value too slight to show, and the terms are magnified so that Ψ stays near 1.
"""

from dataclasses import replace

import numpy as np

from partialpool.base.arrays import Array
from partialpool.design.design import Design, Factor, Sample
from partialpool.engine.patterns import Pattern

_ROUNDING = 1e-9


def could_be_noise(factor: Factor, count: float) -> bool:
    """Whether it has as many free effects as there are rows, which is quick to see."""
    return not factor.pattern.is_known and count <= factor.size * len(factor.columns)


def imitates_noise(pattern: Pattern, blocks: Array, count: float) -> bool:
    """From `[q, q, G]` values of A."""
    rows, columns = pattern.free
    halves = pattern.basis.T[rows, :, None] * pattern.basis.T[columns, None]
    # Orthonormal moves keep their digits where the terms' origin is far from the data.
    moves = np.linalg.qr((halves + halves.mT).reshape(len(rows), -1).T)[0].T.reshape(halves.shape)
    moved = np.einsum("kab,bcg->kacg", moves, blocks)
    with_noise = np.einsum("kaag->k", moved)
    among = np.tensordot(moved, moved.swapaxes(1, 2), axes=([1, 2, 3], [1, 2, 3]))
    projected = with_noise @ np.linalg.lstsq(among, with_noise, rcond=1e-12)[0]
    return bool(projected > (1 - _ROUNDING) * count)


def with_repeated_measures(design: Design, sample: Sample) -> tuple[Design, Sample]:
    """Both as they were, unless one factor's effects are the residuals."""
    index = _repeated_factor(design, sample)
    if index is None:
        return design, sample
    design = replace(design, repeated=index)
    slight = design.held_sigma
    assert slight is not None
    factors = tuple(
        replace(factor, basis=replace(factor.basis, matrix=factor.basis.matrix / slight))
        for factor in design.factors
    )
    rows = replace(sample.rows, terms=tuple(z / slight for z in sample.rows.terms))
    note = (
        f"Each group of {factors[index].name} has at most one row for each of its random terms, so "
        "this is a repeated-measures model. Those terms' SDs and correlations are the residuals' "
        "own, and there is no separate sigma."
    )
    design = replace(design, factors=factors, notes=(*design.notes, note))
    return design, replace(sample, rows=rows)


def _repeated_factor(design: Design, sample: Sample) -> int | None:
    spec, rows = design.spec, sample.rows
    if spec.kind != "fit" or not spec.is_plain or spec.weights:
        return None
    for index, factor in enumerate(design.factors):
        is_categorical = all(column.parts <= design.levels.keys() for column in factor.columns)
        if is_categorical and could_be_noise(factor, design.n_obs):
            terms = rows.terms[index]
            blocks = sample.rowmap.factors[index].cross(rows.weighted(terms), terms)
            if imitates_noise(factor.pattern, blocks[0], design.n_obs):
                return index
    return None
