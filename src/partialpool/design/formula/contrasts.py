"""The ways to code a category's k levels as k − 1 columns, which are R's.

A scheme is a `[k, k − 1]` matrix C, and a level's mean is [1 C]β. So row j of [1 C]⁻¹ says what
coefficient j measures, as weights on the levels' means.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from partialpool.base.arrays import Array

R_NAMES = {
    "contr.treatment": "treatment",
    "contr.sum": "sum",
    "contr.helmert": "helmert",
    "contr.poly": "poly",
    "contr.sdif": "successive",
}
SCHEMES = tuple(R_NAMES.values())


@dataclass(frozen=True)
class Contrast:
    """One column of a scheme. The treatment scheme needs none: its columns are indicators."""

    scheme: str
    column: int

    def codes(self, levels: int) -> Array:
        """The column's value at each level."""
        return _matrix(self.scheme, levels)[:, self.column]

    def measured(self, levels: int) -> Array:
        """The weights on the levels' means that give the column's coefficient."""
        return _inverse(self.scheme, levels)[self.column + 1]

    def label(self, texts: Sequence[str]) -> str:
        if self.scheme == "poly":
            return (".L", ".Q", ".C")[self.column] if self.column < 3 else f"^{self.column + 1}"
        if self.scheme == "sum":
            return f"S.{texts[self.column]}"
        return f"{'H' if self.scheme == 'helmert' else 'D'}.{texts[self.column + 1]}"


@lru_cache(maxsize=8)
def _matrix(scheme: str, levels: int) -> Array:
    level, column = np.arange(levels)[:, None], np.arange(levels - 1)
    match scheme:
        case "sum":
            return np.vstack([np.eye(levels - 1), -np.ones(levels - 1)])
        case "helmert":
            return np.where(level <= column, -1.0, np.where(level == column + 1, level, 0))
        case "successive":
            return (column + 1) / levels - np.where(level <= column, 1, 0)
        case "poly":
            return _orthogonal_polynomials(levels)
    raise ValueError(f"there are no contrasts named {scheme!r}")


@lru_cache(maxsize=8)
def _inverse(scheme: str, levels: int) -> Array:
    return np.linalg.inv(np.column_stack([np.ones(levels), _matrix(scheme, levels)]))


def _orthogonal_polynomials(levels: int) -> Array:
    """Each degree is x times the last, less its part along the lower ones. Powers lose digits."""
    x = np.arange(levels) - (levels - 1) / 2
    found = np.full((levels, 1), levels**-0.5)
    for _ in range(levels - 1):
        higher = x * found[:, -1]
        for _ in range(2):
            higher = higher - found @ (found.T @ higher)
        found = np.column_stack([found, higher / np.linalg.norm(higher)])
    return found[:, 1:]
