"""Tests of the fixed effects: one at a time, in linear combinations, and by term (type III)."""

from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError, require_choice, require_number, unknown
from partialpool.data.table import Table
from partialpool.design.design import Design
from partialpool.design.queries import piece_products
from partialpool.formula.parse import Term
from partialpool.inference.joint import joint_of
from partialpool.inference.kenward_roger import kenward_roger
from partialpool.inference.sandwich import sandwich
from partialpool.models.fitted import Fitted
from partialpool.results.population import fixed_table, satterthwaite_df

Weights = str | Mapping[str, float]
METHODS = ("satterthwaite", "kenward-roger", "cr2", "wald", "lr")
_TEST_COLUMNS = dict.fromkeys(["f", "num_df", "den_df", "p"], float)


class Tester:
    """Tests `[rank, p]` contrasts of the standard β against a target, by one method."""

    def __init__(self, fitted: Fitted, method: str) -> None:
        require_choice("df", method, METHODS)
        self._fitted, self._method = fitted, method
        self.covariance = fitted.estimates.beta_covariance
        if method == "kenward-roger":
            self._adjusted = kenward_roger(fitted)
            self.covariance = self._adjusted.adjusted
        elif method == "cr2":
            self._sandwich = sandwich(fitted)
            self.covariance = self._sandwich.covariance
        elif method == "lr":
            self._joint = joint_of(fitted, "A likelihood-ratio test")

    def df(self, contrasts: Array) -> Array:
        """For each contrast by itself."""
        if self._method == "kenward-roger":
            return np.array([self._adjusted.test(line[None])[0] for line in contrasts])
        if self._method == "cr2":
            return np.array([self._sandwich.df(line) for line in contrasts])
        if self._method == "satterthwaite":
            return satterthwaite_df(self._fitted.estimates, contrasts)
        return np.full(len(contrasts), np.inf)

    def test(self, contrasts: Array, target: Array) -> tuple[float, float, float, float]:
        """F, its two df, and p. With an infinite denominator df, F is χ² over its df."""
        from scipy.special import chdtrc, fdtrc

        variance = contrasts @ self.covariance @ contrasts.T
        unit = np.sqrt(np.diag(variance))
        independent = _independent_rows(
            contrasts / np.linalg.norm(contrasts, axis=1, keepdims=True)
        )
        contrasts = contrasts[independent]
        target = target[independent]
        unit = unit[independent]
        variance, rank = variance[independent][:, independent], len(independent)
        if np.linalg.cond(variance / np.outer(unit, unit)) > 1e13:
            raise PartialPoolError(
                "There are too few clusters to test so many coefficients at once."
            )
        miss = (contrasts @ self._fitted.estimates.beta - target) / unit
        f = float(miss @ np.linalg.solve(variance / np.outer(unit, unit), miss)) / rank
        if self._method == "kenward-roger":
            df, shrink = self._adjusted.test(contrasts)
            f *= shrink
        else:
            # Fai and Cornelius: match the mean of F to that of a sum of squared t's.
            each = self.df(np.linalg.eigh(variance)[1].T @ contrasts)
            excess = np.sum(2 / (each - 2)) if rank > 1 and each.min() > 2 else 0.0
            df = (
                2 + 2 * rank / excess
                if excess
                else float(each.min() if np.ptp(np.minimum(each, 1e9)) < 1e-8 else 2)
            )
        if (
            self._method == "cr2" and rank > 1
        ):  # Hotelling's correction, since the covariance is estimated
            f, df = f * max(df - rank + 1, 1) / df, max(df - rank + 1, 1)
        if self._method == "lr":
            f = self._likelihood_ratio(contrasts, target) / rank
        return f, rank, df, float(fdtrc(rank, df, f) if np.isfinite(df) else chdtrc(rank, f * rank))

    def _likelihood_ratio(self, contrasts: Array, target: Array) -> float:
        joint, fixed = self._joint, contrasts.shape[1]
        centre, hessian = joint.minimum.x[0], joint.minimum.hessian[0]
        rule = np.hstack([np.zeros((len(contrasts), len(centre) - fixed)), contrasts])
        free = np.eye(len(centre))[:, : len(centre) - len(rule)]
        free[len(centre) - fixed :, len(centre) - fixed :] = np.linalg.svd(contrasts)[2][
            len(rule) :
        ].T
        pull = self.covariance @ contrasts.T
        origin = centre.copy()
        origin[-fixed:] += pull @ np.linalg.solve(contrasts @ pull, target - rule @ centre)

        def objective(x: Array, problems: Array) -> tuple[Array, Array]:
            value, gradient = joint.objective(origin + x @ free.T, problems)
            return value, gradient @ free

        start = np.zeros((1, free.shape[1]))
        if not start.size:
            return float(objective(start, np.zeros(1, int))[0][0] - joint.minimum.value[0])
        held = joint.minimise(objective, start, lambda x, _: (free.T @ hessian @ free)[None]).best()
        return max(float(held.value[0] - joint.minimum.value[0]), 0.0)


def _independent_rows(rows: Array) -> list[int]:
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


def tests(fitted: Fitted, method: str, level: float) -> Table:
    design, tester = fitted.design, Tester(fitted, method)
    table = fixed_table(fitted, tester.covariance, tester.df(design.coefficient_map), level)
    if method == "lr":
        table.columns["p"] = np.array(
            [tester.test(*_standard(design, line[None]))[3] for line in np.eye(len(table))]
        )
    return table


def hypothesis(
    fitted: Fitted,
    combinations: Weights | Sequence[Weights],
    equals: float | Sequence[float],
    method: str,
) -> Table:
    design = fitted.design
    listed = [combinations] if isinstance(combinations, str | Mapping) else list(combinations)
    weights = np.zeros((len(listed), len(design.terms)))
    for line, combination in zip(weights, listed, strict=True):
        for term, weight in (
            {combination: 1.0} if isinstance(combination, str) else combination
        ).items():
            if term not in design.terms:
                raise unknown("fixed term", term, design.terms)
            line[design.terms.index(term)] = require_number(f"The weight of {term}", weight)
    if not listed or not weights.any(axis=1).all() or np.size(equals) not in (1, len(listed)):
        raise PartialPoolError(
            "Each combination needs a weight that is not 0, and one value to equal."
        )
    tester = Tester(fitted, method)
    contrasts, target = _standard(design, weights, np.asarray(equals, float))
    single = (
        weights[0] @ design.coefficients(fitted.estimates.beta),
        np.sqrt(contrasts[0] @ tester.covariance @ contrasts[0]),
    )
    row = *(single if len(listed) == 1 else (np.nan, np.nan)), *tester.test(contrasts, target)
    return Table.of_rows({"estimate": float, "se": float, **_TEST_COLUMNS}, [row])


def anova(fitted: Fitted, method: str) -> Table:
    design, tester, rows = fitted.design, Tester(fitted, method), []
    for term in filter(None, design.spec.formula.fixed):
        weights = _type_three(design, term)[:, design.kept]
        has_own_column = any(
            design.columns[j].parts == {part.name for part in term} for j in design.kept
        )
        if has_own_column and weights.any():
            result = tester.test(*_standard(design, weights[weights.any(axis=1)]))
            rows.append((":".join(part.name for part in term), *result))
    return Table.of_rows({"term": str, **_TEST_COLUMNS}, rows)


def _type_three(design: Design, term: Term) -> Array:
    """The term's effects, averaged evenly over other categories and with other numbers at 0."""
    names = [part.name for part in term]
    spans = [range(name in design.levels, design.part_means[name].size) for name in names]
    picks = dict(
        zip(names, np.array(list(product(*spans)), int).reshape(-1, len(names)).T, strict=True)
    )

    def piece(name: str, index: int | None) -> Array | float:
        is_category = name in design.levels
        if name in picks:
            return (picks[name] == (index or 0)) - float(is_category and index == 0)
        return 1 / design.part_means[name].size if is_category else 0.0

    return piece_products(design.columns, piece, set(names), len(picks[names[0]])).T
