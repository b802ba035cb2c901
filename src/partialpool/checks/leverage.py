"""How much of each group's slope rests on one point. It depends on x alone, before any pooling."""

import numpy as np
from scipy import special

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError
from partialpool.checks.finding import ALPHA, MOST_LISTED, Finding, Offer, overflow
from partialpool.data.table import Table
from partialpool.design.design import Sample
from partialpool.design.place import Place
from partialpool.fitting.fitted import Fitted
from partialpool.fitting.leverage import residuals_of
from partialpool.results.population import user_root
from partialpool.results.wording import group_name


def slope_terms(fitted: Fitted, factor: int) -> list[int]:
    columns = fitted.design.factors[factor].columns
    return [
        t
        for t, column in enumerate(columns)
        if column.pieces and not column.parts & set(fitted.design.levels)
    ]


class Spread:
    """Σw(x − x̄)² in each group, with and without the point that adds most to it."""

    def __init__(self, fitted: Fitted, sample: Sample, factor: int, term: int) -> None:
        design, self.groups = fitted.design, sample.rowmap.factors[factor]
        self.rows = sample.rows if design.spec.family.is_linear else fitted.independent_rows(sample)
        weights = None if self.rows.weights is None else self.rows.weights[0]
        self.unit = float(
            design.factors[factor].basis.matrix[term, term]
        )  # standard x for one of the user's
        self.x = self.rows.terms[factor][0, term]
        if not (design.spec.absorbs and factor == design.finest and design.spec.is_plain):
            self.x = self.groups.centre(self.x, weights)[0]
        self.weights = np.broadcast_to(1.0, len(self.x)) if weights is None else weights
        self.squares = self.x**2 if weights is None else weights * self.x**2
        self.total = self.groups.sum(self.squares)
        largest = np.zeros(self.groups.size)
        np.maximum.at(largest, self.groups.codes, self.squares)
        ties = np.flatnonzero(self.squares == self.groups.spread(largest))
        self.top = np.empty(self.groups.size, int)
        self.top[self.groups.codes[ties]] = ties
        self.share = largest / np.where(self.total > 0, self.total, np.nan)
        whole = self.groups.counts if weights is None else self.groups.sum(weights)
        self.lift = whole / np.maximum(
            whole - self.weights[self.top], 1e-300
        )  # removing a point moves the mean
        self.without = np.where(
            self.share * self.lift < 1 - 1e-9, self.total - largest * self.lift, 0
        )
        tau = np.linalg.norm(user_root(fitted, factor)[term]) / design.scale / self.unit
        self.borrowed, self.borrowed_without = (
            1 / (1 + s * tau**2 / fitted.point.variance[0]) for s in (self.total, self.without)
        )


def leverage_table(fitted: Fitted, factor: int, term: int | None) -> Table:
    design = fitted.design
    sample = fitted.require_sample("leverage()")
    slopes = slope_terms(fitted, factor)
    if not slopes or term not in (None, *slopes):
        raise PartialPoolError(
            "leverage() is for a slope on a number that varies by group, as in pp.slopes."
        )
    term = slopes[0] if term is None else term
    spread = Spread(fitted, sample, factor, term)
    groups, top = spread.groups, spread.top
    left = groups.centre(
        residuals_of(fitted.point.solution, sample.rowmap, spread.rows), spread.weights
    )[0]
    place = Place.of(design, factor, term)
    rest = place.at_zero if design.spec.kind == "fit" else place.at_mean
    pooled = place.query(rest).at(fitted.estimates.beta, fitted.modes)
    products = spread.weights * spread.x * left

    def slope(sums: Array, squares: Array) -> Array:
        return pooled + design.scale * spread.unit * sums / np.where(squares > 0, squares, np.nan)

    positions = sample.observations.positions
    columns = {
        "n": design.factors[factor].n,
        "top_share": spread.share,
        "effective_points": spread.total**2 / np.maximum(groups.sum(spread.squares**2), 1e-300),
        "top_row": (top if positions is None else positions[top]) + 1,
        "own": slope(groups.sum(products), spread.total),
        "borrowed": spread.borrowed,
        "own_without": slope(groups.sum(products) - products[top] * spread.lift, spread.without),
        "borrowed_without": spread.borrowed_without,
    }
    return Table.keyed(design.keys(factor), columns)


def leverage_findings(
    fitted: Fitted, sample: Sample, factor: int, term: int, offer: Offer
) -> list[Finding]:
    """A point counts if it lies further out than normal scatter in x would put any of the rows."""
    design, spread = fitted.design, Spread(fitted, sample, factor, term)
    counts = spread.groups.counts
    change = spread.borrowed_without - spread.borrowed
    suspects = np.flatnonzero(
        (spread.share > 0.5) & (counts >= 4) & ((change > 0.1) | (spread.borrowed > 0.8))
    )
    left = (spread.without / np.maximum(spread.total, 1e-300))[suspects]
    flagged = suspects[special.betainc(counts[suspects] / 2 - 1, 0.5, left) * counts.sum() < ALPHA]
    findings = []
    for group in flagged[np.argsort(-change[flagged], kind="stable")][:MOST_LISTED]:
        message = (
            f"In {group_name(design, factor, group)}, row "
            f"{sample.observations.position(spread.top[group]):,} alone supplies "
            f"{spread.share[group]:.0%} of the spread in {design.factors[factor].terms[term]}, so "
            "its slope rests on one point. Without it the group would borrow "
            f"{spread.borrowed_without[group]:.0%}, not {spread.borrowed[group]:.0%}."
        )
        findings.append(
            Finding(
                "leverage",
                design.factors[factor].label(group),
                spread.share[group],
                message,
                offer(),
            )
        )
    return overflow(findings, len(flagged), "groups' slopes rest on one point")
