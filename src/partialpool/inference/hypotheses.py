"""Tests of the fixed effects: one at a time, in linear combinations, and by term (type III)."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, get_args

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError, require_choice, require_number, unknown
from partialpool.data.table import Table
from partialpool.design.design import Design
from partialpool.design.imprinting import null_space_of
from partialpool.fitting.fitted import Fitted
from partialpool.inference.estimable import orthonormalising, type_three
from partialpool.inference.kenward_roger import kenward_roger
from partialpool.inference.likelihood_ratio import likelihood_ratio
from partialpool.inference.sandwich import sandwich
from partialpool.results.population import satterthwaite_df, t_columns

Weights = str | Mapping[str, float]
Method = Literal["satterthwaite", "kenward-roger", "cr2", "wald", "lr"]


class FTest(NamedTuple):
    """With an infinite denominator df, F is χ² over its df."""

    f: float
    num_df: float
    den_df: float
    p: float


_TEST_COLUMNS: dict[str, type] = dict.fromkeys(FTest._fields, float)


class Tester:
    """Tests `[rank, p]` contrasts of the standard β against a target, by one method."""

    def __init__(self, fitted: Fitted, method: Method) -> None:
        require_choice("df", method, get_args(Method))
        self._fitted, self._method = fitted, method
        self._covariance = fitted.estimates.beta_covariance
        if method == "kenward-roger":
            self._adjusted = kenward_roger(fitted)
            self._covariance = self._adjusted.adjusted
        elif method == "cr2":
            self._sandwich = sandwich(fitted)
        elif method == "lr":
            self._likelihood_ratio = likelihood_ratio(fitted)

    def se(self, contrasts: Array) -> Array:
        if self._method == "cr2":
            return np.sqrt([self._covariance_of(line[None]).item() for line in contrasts])
        return np.sqrt(np.vecdot(contrasts @ self._covariance, contrasts))

    def df(self, contrasts: Array) -> Array:
        """For each contrast by itself."""
        if self._method == "kenward-roger":
            return np.array([self._adjusted.test(line[None])[0] for line in contrasts])
        if self._method == "cr2":
            return np.array([self._sandwich.df(line[None]) for line in contrasts])
        if self._method == "satterthwaite":
            return satterthwaite_df(self._fitted.estimates, contrasts)
        return np.full(len(contrasts), np.inf)

    def test(self, contrasts: Array, target: Array) -> FTest:
        from scipy.special import chdtrc, fdtrc

        independent = _independent_rows(contrasts)
        contrasts, target, rank = contrasts[independent], target[independent], len(independent)
        if self._method == "lr":
            statistic = self._likelihood_ratio(contrasts, target)
            return FTest(statistic / rank, rank, np.inf, float(chdtrc(rank, statistic)))
        f = self._wald(contrasts, target) / rank
        if self._method == "kenward-roger":
            df, shrink = self._adjusted.test(contrasts)
            f *= shrink
        elif self._method == "cr2":  # Hotelling's T², since the covariance is estimated
            wishart_df = self._sandwich.df(contrasts)
            df = max(wishart_df - rank + 1, 1)
            f *= df / max(wishart_df, rank)
        else:
            axes = np.linalg.eigh(self._covariance_of(contrasts))[1]
            df = _pooled_df(self.df(axes.T @ contrasts))
        p = fdtrc(rank, df, f) if np.isfinite(df) else chdtrc(rank, f * rank)
        return FTest(f, rank, df, float(p))

    def _wald(self, contrasts: Array, target: Array) -> float:
        axes, triangle = np.linalg.qr(contrasts.T)
        miss = self._fitted.estimates.beta @ axes - np.linalg.solve(triangle.T, target)
        return float(miss @ np.linalg.solve(self._covariance_of(axes.T), miss))

    def _covariance_of(self, contrasts: Array) -> Array:
        if self._method == "cr2":
            return self._sandwich.covariance(contrasts)
        return contrasts @ self._covariance @ contrasts.T


def _pooled_df(each: Array) -> float:
    """Fai and Cornelius: match the mean of F to that of a sum of squared, independent t's."""
    if each.min() <= 2:  # F has no mean
        return float(each.min() if np.ptp(each.clip(max=1e9)) < 1e-8 else 2)
    excess = np.mean(1 / (each - 2))
    return float(2 + 1 / excess) if excess else np.inf


def _independent_rows(rows: Array) -> list[int]:
    rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    if len(rows) <= rows.shape[1] and np.linalg.matrix_rank(rows, 1e-10) == len(rows):
        return list(range(len(rows)))
    kept: list[int] = []
    for i in range(len(rows)):
        if np.linalg.matrix_rank(rows[[*kept, i]], 1e-10) > len(kept):
            kept.append(i)
    return kept


def _standard(design: Design, weights: Array, value: Array | float = 0.0) -> tuple[Array, Array]:
    """The hypothesis weights · coefficients = value, in terms of the standard β."""
    origin = design.coefficients(np.zeros(len(design.kept)))
    return weights @ design.coefficient_map, value - weights @ origin


def tests(fitted: Fitted, method: Method, level: float) -> Table:
    design, tester = fitted.design, Tester(fitted, method)
    shown = fitted.family.shown
    estimate = design.coefficients(fitted.estimates.beta)[shown]
    contrasts = design.coefficient_map[shown]
    columns = t_columns(estimate, tester.se(contrasts), tester.df(contrasts), level)
    table = Table({"term": np.array(design.terms[shown], object), **columns})
    if method == "lr":
        lines = np.eye(len(design.terms))[shown]
        found = [tester.test(*_standard(design, line[None])) for line in lines]
        table.columns["p"] = np.array([test.p for test in found])
        table.columns["chi2"] = np.array([test.f for test in found])
    return table


def hypothesis(
    fitted: Fitted,
    combinations: Weights | Sequence[Weights],
    equals: float | Sequence[float],
    method: Method,
) -> Table:
    design = fitted.design
    listed = [combinations] if isinstance(combinations, str | Mapping) else list(combinations)
    weights = np.zeros((len(listed), len(design.terms)))
    for line, combination in zip(weights, listed, strict=True):
        for term, weight in (
            {combination: 1.0} if isinstance(combination, str) else combination
        ).items():
            if term not in (terms := design.terms[fitted.family.shown]):
                raise unknown("fixed term", term, terms)
            line[design.terms.index(term)] = require_number(f"The weight of {term}", weight)
    if not listed or not weights.any(axis=1).all() or np.size(equals) not in (1, len(listed)):
        raise PartialPoolError(
            "Each combination needs a weight that is not 0, and one value to equal."
        )
    tester, independent = Tester(fitted, method), _independent_rows(weights)
    weights = weights[independent]
    values = np.broadcast_to(np.asarray(equals, float), len(listed))[independent]
    estimate = se = np.nan
    if len(listed) == 1:
        estimate = weights[0] @ design.coefficients(fitted.estimates.beta)
        (se,) = tester.se(weights @ design.coefficient_map)
    else:
        mixing = orthonormalising(design, null_space_of(design, fitted.sample), weights)
        weights, values = mixing @ weights, mixing @ values
    row = estimate, se, *tester.test(*_standard(design, weights, values))
    return _with_chi2(
        Table.of_rows({"estimate": float, "se": float, **_TEST_COLUMNS}, [row]), method
    )


def anova(fitted: Fitted, method: Method) -> Table:
    design, tester, rows = fitted.design, Tester(fitted, method), []
    untestable = FTest(np.nan, 0, np.nan, np.nan)
    for term, weights in type_three(design, null_space_of(design, fitted.sample)).items():
        weights = weights[weights.any(axis=1)]
        test = tester.test(*_standard(design, weights)) if len(weights) else untestable
        rows.append((":".join(term), *test))
    return _with_chi2(Table.of_rows({"term": str, **_TEST_COLUMNS}, rows), method)


def _with_chi2(table: Table, method: Method) -> Table:
    if method != "lr":
        return table
    return Table({**table.columns, "chi2": table["f"] * table["num_df"]})
