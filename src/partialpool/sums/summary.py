"""Per-cell sums that merge exactly, and the stand-in rows that have the same sums.

Merging follows Chan, Golub and LeVeque: scatters add, plus the scatter of the parts' means. For a
fit, a cell's m monomials become m + 1 weighted rows at the corners of a simplex, which have just
its mean and scatter. Every later stage then treats them as it treats real rows.
"""

import os
from dataclasses import dataclass, field, replace

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError, listing
from partialpool.data.labels import Labels, combined, joined
from partialpool.design.formula.evaluate import Memory, Values
from partialpool.design.observations import Observations
from partialpool.design.spec import Spec

OFFSET = ("offset()",)  # the first monomial, where there is one. Format 1 did not keep it


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """All that a Gaussian model needs of its data, as `pp.summarize` returns it.

    `a + b` merges two, and `pp.fit` takes one in place of the rows.

    Examples
    --------
    >>> model, data = "Reaction ~ Days + (1 | Subject)", "examples/sleepstudy.csv"
    >>> (pp.summarize(model, data) + pp.summarize(model, data)).n_obs
    360
    """

    spec: Spec
    names: tuple[str, ...]  # the group columns, and then the categories
    labels: tuple[Labels, ...]  # for each of those, and each cell
    monomials: tuple[tuple[str, ...], ...]
    count: Array
    weight: Array
    centre: Array  # [m + 1]: the response, less its offset, is last
    mean: Array  # [m + 1, cells], from the centre
    scatter: Array  # [m + 1, m + 1, cells]
    log_weight: float = 0.0
    memory: Memory = field(default_factory=dict)
    spelled: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    library: str = "pandas"
    paths: tuple[str, ...] | None = None  # its files

    @property
    def n_obs(self) -> int:
        """How many rows were summed.

        Returns
        -------
        int
            Dropped rows are counted in `notes`.

        Examples
        --------
        >>> model, data = "Reaction ~ Days + (1 | Subject)", "examples/sleepstudy.csv"
        >>> pp.summarize(model, data).n_obs
        180
        """
        return int(self.count.sum())

    def __repr__(self) -> str:
        return (
            f"<Summary of {self.n_obs:,} rows in {len(self.count):,} cells, for "
            f"{self.spec.arguments[0]}>"
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the summary as JSON, which `pp.load` reads.

        Parameters
        ----------
        path
            The file to write. It is never one that the data came from.

        Returns
        -------
        None
            Take care in sharing the file: a tiny group's sums reveal its rows.

        Examples
        --------
        >>> model, data = "Reaction ~ Days + (1 | Subject)", "examples/sleepstudy.csv"
        >>> pp.summarize(model, data).save("sums.json")
        """
        from partialpool.store import document
        from partialpool.store.model import SUMMARY

        document.write({"summary": SUMMARY.write(self)}, path, self.paths or ())

    def require_for(self, spec: Spec) -> None:
        if (spec.formula, spec.weights or self.spec.weights) != (
            self.spec.formula,
            self.spec.weights,
        ):
            raise PartialPoolError(
                f"The summaries and formulas differ: one is for {_described(self.spec)}, and the "
                f"other for {_described(spec)}. Summarize each source with the same formula."
            )

    def __radd__(self, other: object) -> "Summary":
        return self if other == 0 else NotImplemented  # so that sum() works

    def __add__(self, other: "Summary") -> "Summary":
        if not isinstance(other, Summary):
            return NotImplemented
        self.require_for(other.spec)
        other.require_for(self.spec)
        if self.names != other.names:
            raise PartialPoolError(
                f"{listing(set(self.names) ^ set(other.names))} holds numbers in one summary and "
                "categories in the other. Write C(column) in the formula, or correct the data."
            )
        if (OFFSET in self.monomials) != (OFFSET in other.monomials):
            return self._without_offset() + other._without_offset()
        return replace(
            self,
            labels=tuple(map(joined, self.labels, other.labels)),
            count=np.append(self.count, other.count),
            weight=np.append(self.weight, other.weight),
            mean=np.hstack([self.mean, other.mean + (other.centre - self.centre)[:, None]]),
            scatter=np.concatenate([self.scatter, other.scatter], axis=2),
            paths=(*(self.paths or ()), *(other.paths or ())),
            log_weight=self.log_weight + other.log_weight,
            notes=self.notes
            + tuple(n for n in other.notes if n.startswith("Dropped") or n not in self.notes),
        ).in_order()

    def _without_offset(self) -> "Summary":
        if OFFSET not in self.monomials:
            return self
        return replace(
            self,
            monomials=self.monomials[1:],
            centre=self.centre[1:],
            mean=self.mean[1:],
            scatter=self.scatter[1:, 1:],
        )

    def in_order(self) -> "Summary":
        """With equal cells merged, and sorted, so that no engine's own order shows."""
        cells = combined([column.compacted() for column in self.labels])
        if cells.size == len(self.count):
            mean = self.mean[:, cells.member]
            scatter = self.scatter[:, :, cells.member]
        else:
            gaps, mean = cells.centre(self.mean, self.weight)
            scatter = cells.sum(self.scatter + self.weight * gaps[:, None] * gaps)
        count, weight = cells.sum(np.array([self.count, self.weight]))
        return replace(
            self,
            labels=tuple(c[cells.member] for c in self.labels),  # unused levels keep their place
            count=count,
            weight=weight,
            mean=mean,
            scatter=scatter,
        )

    def observations(self) -> Observations:
        size, corners = len(self.mean), len(self.mean) + 1
        simplex = np.linalg.qr(np.eye(corners, size) - 1 / corners)[0] * np.sqrt(corners)
        values = np.repeat(self.mean[:, :, None], corners, axis=2)
        left = self.scatter / self.weight
        for j in range(size):  # a Cholesky factor, a column at a time, that allows for zero pivots
            is_live = left[j, j] > 1e-14 * self.scatter[j, j] / self.weight
            column = left[j] * is_live / np.sqrt(np.where(is_live, left[j, j], 1))
            left = left - column[:, None] * column
            values += column[:, :, None] * simplex[:, j]
        *numbers, response = values.reshape(size, -1) + self.centre[:, None]
        cell = np.arange(len(self.count)).repeat(corners)
        groups = len(self.spec.formula.keys)
        labels = [
            (name, column.compacted()[cell])
            for name, column in zip(self.names, self.labels, strict=True)
        ]
        products = dict(zip(map(frozenset, self.monomials), numbers, strict=True))
        offset = products.pop(frozenset(OFFSET), None)
        response = response if offset is None else response + offset
        parts: dict[str, Values] = {
            min(names): v for names, v in products.items() if len(names) == 1
        }
        return Observations(
            dict(labels[:groups]), parts | dict(labels[groups:]), response, self.n_obs,
            offset=offset,
            precision=self.weight[cell] / corners,
            log_weight=self.log_weight,
            stands_for=self.count[cell] / corners,
            products=products,
            memory=self.memory, spelled=self.spelled, notes=self.notes,
        )  # fmt: skip


def _described(spec: Spec) -> str:
    formula = spec.arguments[0] if spec.kind == "fit" else spec.call()
    return formula + (f" with weights {spec.weights!r}" if spec.weights else "")
