"""Estimable functions of the fixed effects, and the type III hypothesis of each term.

A function lᵀβ is estimable if l is orthogonal to the design's null space. For type III, write the
model with a parameter θ for every cell of every term, so that β = Tθ and no level is a baseline. A
term's hypothesis is the estimable functions that involve only that term and those containing it,
and are orthogonal in θ to the ones that leave the term itself out (Goodnight's definition). With no
empty cell, that averages other categories evenly and puts other numbers at 0.
"""

from dataclasses import replace
from itertools import product

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError
from partialpool.design.design import Design
from partialpool.design.formula.coding import Piece, column_values
from partialpool.design.formula.evaluate import Values
from partialpool.design.imprinting import dropped_columns

Names = tuple[str, ...]  # a term's parts
_NEGLIGIBLE = 1e-7


def require_null_space(null_space: Array | None, what: str) -> Array:
    if null_space is None:
        raise PartialPoolError(
            f"{what} must know how the dropped columns depend on the others, and a file saved "
            "in format 1 does not say. Fit the rows again."
        )
    return null_space


def is_estimable(weights: Array, sizes: Array, null_space: Array) -> Array:
    """For `[columns, functions]` weights, which were computed from numbers of these sizes."""
    return (abs(null_space.T @ weights) <= _NEGLIGIBLE * (abs(null_space.T) @ sizes)).all(axis=0)


def type_three(design: Design, null_space: Array | None) -> dict[Names, Array]:
    """Each term's `[rank, kept columns]` weights, without the terms that were dropped whole."""
    terms = _terms(design)
    owners = [
        next(term for term in terms if _contains(design, term, tuple(column.parts)))
        for column in design.columns
    ]
    estimated = {owners[j] for j in design.kept}
    dropped = dropped_columns(design)
    present = {owners[j] for j in np.setdiff1d(range(len(owners)), dropped)}
    terms = [term for term in terms if any(_contains(design, other, term) for other in present)]
    is_used = np.array([owner in terms for owner in owners], bool)
    aliases = np.zeros((is_used.sum(), 0))
    if is_used[dropped].any():
        aliases = require_null_space(null_space, "anova")[np.ix_(is_used, is_used[dropped])]
    cells = [(term, cell) for term in terms for cell in _cells(design, term)]
    coding = _coding(design, is_used, [cell for _, cell in cells])

    hypotheses = {}
    for term in filter(estimated.__contains__, filter(None, terms)):
        containing = {other for other in terms if _contains(design, other, term)}
        allowed = _orthogonal_to(coding[:, [other not in containing for other, _ in cells]])
        allowed = allowed @ _orthogonal_to(_restricted(aliases, allowed))
        in_cells, triangle = np.linalg.qr(coding.T @ allowed)
        own = in_cells[[other == term for other, _ in cells]]
        _, lengths, axes = np.linalg.svd(own, full_matrices=False)
        found = allowed @ np.linalg.solve(triangle, axes[lengths > _NEGLIGIBLE].T)
        weights = np.zeros((found.shape[1], len(owners)))
        weights[:, is_used] = _without_rounding(found.T)
        hypotheses[term] = weights[:, design.kept]
    return hypotheses


def orthonormalising(design: Design, null_space: Array | None, weights: Array) -> Array:
    """The matrix that makes independent `[rank, kept columns]` weights orthonormal in θ.

    Satterthwaite's joint df depend on how a hypothesis is written. In this form they do not.
    """
    functions = np.zeros((len(design.columns), len(weights)))
    functions[design.kept] = weights.T
    if null_space is not None:
        functions[dropped_columns(design)] = -null_space.T @ functions
    cells = [cell for term in _terms(design) for cell in _cells(design, term)]
    coding = _coding(design, np.ones(len(functions), bool), cells)
    return np.linalg.inv(np.linalg.qr(coding.T @ functions)[1]).T


def _terms(design: Design) -> list[Names]:
    return [tuple(part.name for part in term) for term in design.spec.formula.fixed]


def _contains(design: Design, term: Names, other: Names) -> bool:
    """Whether `term` is `other`, or its interaction with further categories."""
    return set(other) <= set(term) and set(term) - set(other) <= design.levels.keys()


def _cells(design: Design, term: Names) -> list[tuple[Piece, ...]]:
    choices = [[(name, i) for i in range(np.size(design.part_means[name]))] for name in term]
    return list(product(*choices))


def _coding(design: Design, is_used: Array, cells: list[tuple[Piece, ...]]) -> Array:
    """T, from both sets of columns at one point in each cell."""
    picks = {name: np.full(len(cells), -1) for name in design.part_means}
    for point, cell in enumerate(cells):
        for name, index in cell:
            picks[name][point] = index
    parts: dict[str, Values] = {}
    for name, picked in picks.items():
        if name in design.levels:
            picks[name] = picked.clip(0)
            parts[name] = replace(design.levels[name], codes=picks[name])
        else:
            means = design.part_means[name]
            lines = np.equal.outer(np.arange(np.size(means)), picked).astype(float)
            parts[name] = lines if np.ndim(means) else lines[0]
    full = np.ones((len(cells), len(cells)))
    for line, cell in zip(full, cells, strict=True):
        for name, index in cell:
            line *= picks[name] == index
    coded = np.empty((is_used.sum(), len(cells)))
    for line, j in zip(coded, np.flatnonzero(is_used), strict=True):
        line[:] = column_values(design.columns[j], parts, {})
    axes, triangle = np.linalg.qr(coded.T)
    return _without_rounding(np.linalg.solve(triangle, axes.T @ full.T))


def _restricted(null_space: Array, allowed: Array) -> Array:
    """The null space in the coordinates of `allowed`, scaled so that no column's units matter."""
    touched = null_space * (abs(allowed).max(axis=1, keepdims=True, initial=0) > _NEGLIGIBLE)
    lengths = np.linalg.norm(touched, axis=0)
    return allowed.T @ (touched / np.where(lengths > 0, lengths, 1))


def _orthogonal_to(columns: Array) -> Array:
    axes, lengths, _ = np.linalg.svd(columns)
    return axes[:, (lengths > _NEGLIGIBLE).sum() :]


def _without_rounding(matrix: Array) -> Array:
    """Rounding error on a large coefficient, such as the intercept, would swamp a small one."""
    return np.where(abs(matrix) > 1e-11, matrix, 0.0)
