"""Estimated marginal means, their differences, and marginal slopes, as R's emmeans has them.

Each is a linear function of the fixed effects, averaged over the reference grid. One that is not
estimable is missing, with its error and df.
"""

import ast
import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Literal, get_args

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError, require_choice, unknown
from partialpool.base.frozen import frozen
from partialpool.data.labels import Labels, text_of
from partialpool.data.table import Table
from partialpool.design.design import Design
from partialpool.design.imprinting import unmarked_imprint_of
from partialpool.design.queries import make_query
from partialpool.engine.newton import chunks
from partialpool.families.family import Family
from partialpool.fitting.fitted import Fitted
from partialpool.inference.estimable import is_estimable, require_null_space
from partialpool.inference.grid import Averages, Grid
from partialpool.inference.hypotheses import Tester
from partialpool.inference.multiplicity import Adjustment, adjusted, tukey
from partialpool.results.outcomes import Shift, shifted
from partialpool.results.population import t_columns
from partialpool.results.units import Units

By = str | Sequence[str] | None
MeansMethod = Literal["satterthwaite", "kenward-roger", "cr2", "wald"]
Scale = Literal["response", "link"]
_LOG_BASES = {"log": math.e, "log1p": math.e, "log2": 2.0, "log10": 10.0}


@frozen
class Pairing:
    """Which means to compare, and how to report them."""

    within: By
    against: object
    adjust: Adjustment
    ratios: bool


@frozen
class _Logarithm:
    """A response written as log(y + added), to some base."""

    unit: float  # the natural logarithm of the base
    added: float

    @classmethod
    def of(cls, design: Design) -> "_Logarithm | None":
        match design.spec.formula.response[0].tree:
            case ast.Call(ast.Name(name), [inside]) if name in _LOG_BASES:
                added = 1.0 if name == "log1p" else 0.0
                match inside:
                    case ast.BinOp(_, ast.Add(), ast.Constant(int() | float() as constant)):
                        added += constant
                    case ast.BinOp(ast.Constant(int() | float() as constant), ast.Add(), _):
                        added += constant
                return cls(math.log(_LOG_BASES[name]), added)
        return None

    def natural(self, values: Array) -> Array:
        return np.exp(self.unit * values) - self.added

    def slope(self, values: Array) -> Array:
        return self.unit * np.exp(self.unit * values)


class Margins:
    """A fit's marginal means, slopes and pairs, with the columns in `at` held at given values."""

    def __init__(
        self, fitted: Fitted, at: Mapping[str, Any] | None, method: MeansMethod, level: float
    ) -> None:
        require_choice("df", method, get_args(MeansMethod))
        self._fitted, self._design, self._at, self._level = fitted, fitted.design, at, level
        self._imprint = unmarked_imprint_of(fitted.design, fitted.sample)
        self._tester = Tester(fitted, method)

    def means(self, by: By, scale: Scale) -> Table:
        require_choice("scale", scale, get_args(Scale))
        grid = self._grid_of_means(_listed(by))
        averages = grid.averages()
        columns = self._estimated(averages, shift=self._shift_of_means(averages, scale))
        del columns["p"]
        if scale == "response":
            columns = _converted(columns, _Logarithm.of(self._design) or Units.of(self._design))
        return Table.keyed(grid.keys, columns)

    def slopes(self, x: str, by: By) -> Table:
        grid = Grid(self._design, self._imprint, _listed(by), self._at)
        columns = self._estimated(grid.slopes(x))
        del columns["p"]
        return Table.keyed(grid.keys, columns)

    def pairs(self, by: By, pairing: Pairing) -> Table:
        require_choice("adjust", pairing.adjust, get_args(Adjustment))
        within, by = _listed(pairing.within), _listed(by)
        grid = self._grid_of_means([*within, *by])
        size = math.prod(len(np.unique(grid.keys[name].codes)) for name in by)
        if size < 2:
            raise PartialPoolError(
                "pairwise needs two or more levels of `by` to compare. For a number, list its "
                "values in at=."
            )
        labels = _joined([grid.keys[name] for name in by])
        first, second = _pairs_of(labels[:size], pairing.against)
        starts = np.arange(0, grid.size, size)[:, None]
        first, second = starts + first, starts + second  # [families, pairs]
        columns = self._differences(grid.averages(), first.ravel(), second.ravel())
        families = {name: values.reshape(first.shape) for name, values in columns.items()}
        p_adjusted = [
            _family_p({name: values[i] for name, values in families.items()}, pairing)
            for i in range(len(starts))
        ]
        if pairing.ratios:
            columns = _converted(columns, _Logarithm(self._unit_of_ratios(), 0.0))
        return Table.keyed(
            {name: grid.keys[name][first.ravel()] for name in within},
            {"a": labels[first.ravel()], "b": labels[second.ravel()], **columns}
            | {"p_adjusted": np.concatenate(p_adjusted)},
        )

    def _grid_of_means(self, by: list[str]) -> Grid:
        if self._design.spec.absorbs:
            raise PartialPoolError(
                "Marginal means need a population intercept, and `slopes` has none. Use pp.fit."
            )
        return Grid(self._design, self._imprint, by, self._at)

    def _differences(self, means: Averages, first: Array, second: Array) -> dict[str, Array]:
        found = []
        for part in chunks(len(first), len(means.columns)):
            a, b = first[part], second[part]
            gaps = Averages(
                means.columns[:, a] - means.columns[:, b],
                means.offset[a] - means.offset[b],
                means.exists[a] & means.exists[b],
            )
            sizes = abs(means.columns[:, a]) + abs(means.columns[:, b])
            shift = None if means.zeros is None else partial(_log_ratio, means.zeros, a, b)
            found.append(self._estimated(gaps, sizes, shift))
        return {name: np.concatenate([piece[name] for piece in found]) for name in found[0]}

    def _shift_of_means(self, means: Averages, scale: Scale) -> Shift | None:
        """On the link scale, an ordinal's origin is the mean of its thresholds, as in emmeans."""
        fitted = self._fitted.family

        def of_zeros(family: Family, eta: Array) -> Array:
            share = family.for_rows(means.zeros).counted_share
            return np.log(share / (fitted.counted_share if scale == "response" else 1.0)) + 0 * eta

        def of_levels(family: Family, eta: Array) -> Array:
            assert family.levels
            if scale == "link":
                return 0 * eta - family.levels.cuts.mean()
            return fitted.predictor(Units.of(self._design).inside(family.mean(eta))) - eta

        return of_zeros if fitted.has_extra_zeros else of_levels if fitted.has_levels else None

    def _estimated(
        self, functions: Averages, sizes: Array | None = None, shift: Shift | None = None
    ) -> dict[str, Array]:
        """On the link scale. `sizes` are those of the numbers that were subtracted, if any were."""
        null_space = require_null_space(self._imprint.null_space, "A marginal mean")
        sizes = abs(functions.columns) if sizes is None else sizes
        is_known = functions.exists & is_estimable(functions.columns, sizes, null_space)
        raw = np.vstack([functions.columns, np.zeros(len(is_known))])
        query = make_query(self._design, raw, [], functions.offset)
        estimate, contrasts = query.at(self._fitted.estimates.beta, []), query.scale * query.fixed.T
        further = np.zeros(len(estimate))
        if shift:
            estimate, further = shifted(self._fitted, shift, estimate, contrasts)
        is_fixed = is_known & ~contrasts.any(axis=1) & (further == 0)  # as offsets' differences are
        is_tested = is_known & ~is_fixed
        se, df = self._tester.se(contrasts[is_tested]), self._tester.df(contrasts[is_tested])
        se = np.sqrt(se**2 + further[is_tested]) if shift else se
        columns = {}
        for name, values in t_columns(estimate[is_tested], se, df, self._level).items():
            columns[name] = np.full(len(estimate), np.nan)
            columns[name][is_tested] = values
        for name in ("estimate", "lower", "upper"):
            columns[name][is_fixed] = estimate[is_fixed]
        columns["se"][is_fixed] = 0.0
        return columns

    def _unit_of_ratios(self) -> float:
        """The log ratio that a difference of 1 stands for: of means, rates or odds."""
        logarithm = _Logarithm.of(self._design)
        if logarithm and not logarithm.added:
            return logarithm.unit
        low, high = self._design.spec.family.link.mean(np.array([-2.0, -1.0]))
        if np.isclose([high / low, high * (1 - low) / (low * (1 - high))], math.e).any():
            return 1.0
        raise PartialPoolError(
            "ratios=True needs a log or logit link, or a response such as log(y). Here a "
            "difference is not the logarithm of a ratio."
        )


def _log_ratio(zeros: Array, a: Array, b: Array, family: Family, eta: Array) -> Array:
    """Of two cells' shares that are not extra zeros."""
    shares = np.asarray(family.for_rows(zeros).counted_share)
    return np.log(shares[a] / shares[b])


def _listed(names: By) -> list[str]:
    return list(names) if isinstance(names, list | tuple) else [] if names is None else [str(names)]


def _converted(columns: dict[str, Array], units: Units | _Logarithm) -> dict[str, Array]:
    """The limits are carried over exactly, and the error by the delta method."""
    with np.errstate(over="ignore"):
        moved = {name: units.natural(columns[name]) for name in ("estimate", "lower", "upper")}
        return columns | moved | {"se": columns["se"] * units.slope(columns["estimate"])}


def _joined(keys: list[Labels]) -> Array:
    texts = zip(*([key.texts[code] for code in key.codes] for key in keys), strict=True)
    return np.array([":".join(cell) for cell in texts], object)


def _pairs_of(labels: Array, against: object) -> tuple[Array, Array]:
    if against is None:
        first, second = np.triu_indices(len(labels), 1)
        return first, second
    wanted = ":".join(map(text_of, against if isinstance(against, list | tuple) else [against]))
    everyone = np.arange(len(labels))
    (baseline,) = Labels(everyone[:1], np.array([wanted], object)).recoded(Labels(everyone, labels))
    if baseline < 0:
        raise unknown("level", wanted, labels)
    return np.delete(everyone, baseline), np.full(len(labels) - 1, baseline)


def _family_p(pairs: dict[str, Array], pairing: Pairing) -> Array:
    """Only the pairs that could be tested count toward the family."""
    is_tested = ~np.isnan(pairs["p"])
    p, result = pairs["p"][is_tested], pairs["p"].copy()
    if pairing.adjust != "tukey":
        result[is_tested] = adjusted(p, pairing.adjust)
    elif pairing.against is not None:  # the range is the wrong reference for these
        result[is_tested] = adjusted(p, "sidak")
    elif len(p) > 1:
        means = (1 + math.sqrt(1 + 8 * len(p))) / 2
        t = pairs["estimate"][is_tested] / pairs["se"][is_tested]
        result[is_tested] = tukey(t, pairs["df"][is_tested], means).clip(p, len(p) * p)
    return result
