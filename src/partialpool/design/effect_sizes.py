"""Studies' results as estimates with standard errors, by the large-sample formulas of metafor."""

from collections.abc import Callable, Mapping

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError, listing, require_choice
from partialpool.base.frozen import frozen
from partialpool.data.request import Role
from partialpool.data.source import Source
from partialpool.design.cleaning import Cleaner

Sized = tuple[Array, Array]  # estimates and their variances


@frozen
class _Studies:
    """The user's columns, by keyword. A missing value stays missing."""

    cleaner: Cleaner
    names: Mapping[str, str]

    def number(self, keyword: str) -> Array:
        return self.cleaner.number(self.names[keyword]).astype(float)

    def require(self, keyword: str, is_bad: Callable[[Array], Array], rule: str) -> Array:
        values = self.number(keyword)
        self.cleaner.refuse(is_bad(values), self.names[keyword], values, rule)
        return values

    def size(self, keyword: str, least: int) -> Array:
        return self.require(keyword, lambda n: n < least, f"a size must be at least {least}")

    def risks(self) -> tuple[Array, Array]:
        """`[2, studies]` risks and sizes. A table with an empty cell gets ½ added to all four."""
        sizes = np.array([self.size("n1", 1), self.size("n2", 1)])
        events = np.array([self.number("events1"), self.number("events2")])
        for arm, (k, n) in enumerate(zip(events, sizes, strict=True), 1):
            rule = f"events must lie between 0 and the arm's size ({self.names[f'n{arm}']})"
            self.cleaner.refuse((k < 0) | (k > n), self.names[f"events{arm}"], k, rule)
        has_empty = ((events == 0) | (events == sizes)).any(axis=0)
        sizes = np.where(has_empty, sizes + 1, sizes)
        return np.where(has_empty, events + 0.5, events) / sizes, sizes

    def means(self) -> tuple[Array, Array, Array]:
        """The differences, and the arms' `[2, studies]` variances and sizes."""
        sds = [
            self.require(f"sd{arm}", lambda sd: sd < 0, "an SD cannot be negative") for arm in "12"
        ]
        self.require("sd1", lambda sd: sd + sds[1] == 0, "both arms' SDs cannot be 0")
        sizes = np.array([self.size("n1", 2), self.size("n2", 2)])
        return self.number("mean1") - self.number("mean2"), np.square(sds), sizes


def _log_odds_ratio(studies: _Studies) -> Sized:
    p, n = studies.risks()
    log_odds = np.log(p / (1 - p))
    return log_odds[0] - log_odds[1], (1 / (n * p * (1 - p))).sum(axis=0)


def _log_risk_ratio(studies: _Studies) -> Sized:
    p, n = studies.risks()
    return np.log(p[0] / p[1]), ((1 - p) / (n * p)).sum(axis=0)


def _risk_difference(studies: _Studies) -> Sized:
    p, n = studies.risks()
    return p[0] - p[1], (p * (1 - p) / n).sum(axis=0)


def _mean_difference(studies: _Studies) -> Sized:
    difference, variances, n = studies.means()
    return difference, (variances / n).sum(axis=0)


def _hedges_g(studies: _Studies) -> Sized:
    from scipy.special import poch

    difference, variances, n = studies.means()
    df = n.sum(axis=0) - 2
    unbiasing = poch((df - 1) / 2, 0.5) / np.sqrt(df / 2)
    g = unbiasing * difference / np.sqrt(((n - 1) * variances).sum(axis=0) / df)
    return g, (1 / n).sum(axis=0) + g**2 / (2 * n.sum(axis=0))


def _fisher_z(studies: _Studies) -> Sized:
    r = studies.require("r", lambda r: abs(r) >= 1, "a correlation must lie between -1 and 1")
    return np.arctanh(r), 1 / (studies.size("n", 4) - 3)


_COUNTS = "events1", "n1", "events2", "n2"
_MEANS = "mean1", "sd1", "n1", "mean2", "sd2", "n2"
_MEASURES = {
    "log_odds_ratio": (_log_odds_ratio, _COUNTS),
    "log_risk_ratio": (_log_risk_ratio, _COUNTS),
    "risk_difference": (_risk_difference, _COUNTS),
    "mean_difference": (_mean_difference, _MEANS),
    "hedges_g": (_hedges_g, _MEANS),
    "fisher_z": (_fisher_z, ("r", "n")),
}


def effect_sizes(source: Source, measure: str, names: Mapping[str, str]) -> dict[str, Array]:
    require_choice("measure", measure, list(_MEASURES))
    compute, keywords = _MEASURES[measure]
    if set(names) != set(keywords):
        raise PartialPoolError(
            f"{measure} takes a column for each of {listing(keywords)}, and was given "
            f"{listing(names) or 'none'}."
        )
    cleaner = Cleaner(source.load([(name, Role.NUMBER) for name in dict.fromkeys(names.values())]))
    cleaner.missing()  # refuses infinities
    estimate, variance = compute(_Studies(cleaner, names))
    is_missing = np.isnan(estimate + variance)
    found = {"estimate": estimate, "se": np.sqrt(variance)}
    return {name: np.where(is_missing, np.nan, values) for name, values in found.items()}
