"""The rows of a count model, sorted by group, with equal ones added together."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError
from partialpool.data.labels import Labels
from partialpool.design.design import Design, Sample
from partialpool.engine.grouping import Grouping, is_ones
from partialpool.engine.layout import RowMap, arrange
from partialpool.engine.products import Products, Rows, cross_products
from partialpool.models.families import Family, family_for
from partialpool.models.separation import separating_terms

_STIFFEST = 1e6  # a negative binomial's θ, beyond which it is Poisson


@dataclass(frozen=True, eq=False)
class Cells:
    """The parameters are those of the covariances, then any dispersion, then β."""

    family_name: str
    link: str
    rowmap: RowMap
    fixed: Array  # [p, cells]
    offset: Array
    terms: tuple[Array, ...]  # [1, q, cells] for each factor
    y: Array
    size: Array
    constant: float  # the log-likelihood's terms that are free of the parameters
    tally: Array  # for a negative binomial: each count that occurs, and how often

    @property
    def has_dispersion(self) -> bool:
        return self.family_name == "negative_binomial"

    def dispersion(self, x: Array) -> Array:
        """θ, as `[K, 1]`.

        Its parameter is asinh(1/√θ), so the Poisson limit is an ordinary point.
        """
        return 1 / (np.sinh(x[:, -len(self.fixed) - 1, None]) ** 2 + 1 / _STIFFEST)

    def family(self, x: Array) -> Family:
        return family_for(
            self.family_name, self.link, self.dispersion(x) if self.has_dispersion else None
        )

    def beta(self, x: Array) -> Array:
        return x[:, x.shape[1] - len(self.fixed) :]

    def base(self, x: Array) -> Array:
        """Xβ plus the offset."""
        return self.beta(x) @ self.fixed + self.offset

    def constants(self, family: Family) -> Array | float:
        if not self.has_dispersion:
            return self.constant
        return family.constant(self.tally[0], self.tally[0]) @ self.tally[1]

    def working(self, family: Family, eta: Array) -> Products:
        """The Gaussian model that has the same score and curvature at `eta`."""
        score, weight = family.slopes(eta, self.y, self.size)
        weight = np.maximum(weight, 1e-12 * self.size)
        columns = np.empty((len(eta), len(self.fixed) + 1, len(self.y)))
        columns[:, :-1] = self.fixed
        columns[:, -1] = eta - self.offset + score / np.maximum(weight, 1e-300)
        return cross_products(self.rowmap, Rows(columns, self.terms, weight))

    def is_separated_by(self, eta: Array) -> bool:
        """Whether every success lies above every failure."""
        if self.family_name != "binomial":
            return False
        highest_failure = eta.max(where=self.y < self.size, initial=-np.inf)
        return bool(highest_failure < eta.min(where=self.y > 0, initial=np.inf))

    @cached_property
    def silent(self) -> list[Array]:
        """For each factor, the groups with no events or nothing else: no effect is too extreme."""
        found = []
        for grouping in self.rowmap.factors:
            events, size = grouping.sum(self.y), grouping.sum(self.size)
            is_full = (events >= size) & (self.family_name == "binomial")
            found.append(((events == 0) | is_full) & (size > 0))
        return found


def cells_of(design: Design, sample: Sample) -> Cells:
    spec, seen, rows = design.spec, sample.observations, sample.rows
    assert seen.size is not None
    y, size, offset = seen.response, seen.size, -rows.columns[0, -1]
    weights = seen.weights
    constant, tally = 0.0, np.empty((2, 0))
    if spec.family == "negative_binomial":
        offset = offset + np.log(np.where(size > 0, size, 1))
        size = np.sign(size)
        counts, which = np.unique(y, return_inverse=True)
        tally = np.array([counts, np.bincount(which, weights)])
    else:
        if spec.family == "poisson" and seen.offset is not None:
            # Into the size, so that rows which differ only in their exposure can merge.
            size, offset = size * np.exp(seen.offset), offset - seen.offset
            offset = np.full_like(offset, offset[0]) if np.ptp(offset) < 1e-9 else offset
        rest = family_for(spec.family, spec.link).constant(y, size)
        constant = float(rest.sum() if weights is None else rest @ weights) + seen.loglik_shift
    if weights is not None:
        y, size = y * weights, size * weights

    factors = sample.rowmap.factors
    merged = _equal_rows(sample, offset)
    keep = factors[sample.rowmap.layout.chain[0]].order if merged is None else merged.member
    y, size = (y[keep], size[keep]) if merged is None else (merged.sum(y), merged.sum(size))
    groupings = [Grouping(factor.codes[keep], factor.size) for factor in factors]
    rowmap = arrange(groupings, sample.rowmap.layout.widths, design.nested)
    terms = tuple(z[..., : len(keep)] if is_ones(z) else z.take(keep, axis=2) for z in rows.terms)
    fixed = rows.columns[0, :-1].take(keep, axis=1)
    return Cells(
        spec.family, spec.link, rowmap, fixed, offset[keep], terms, y, size, constant, tally
    )


def _equal_rows(sample: Sample, offset: Array) -> Grouping | None:
    """Rows with the same groups and predictors, unless a predictor has too many values."""
    first = sample.rowmap.layout.chain[0]
    cells = sample.rowmap.factors[first]
    others = list(sample.rowmap.factors)
    if cells.size == len(offset):
        return None
    for values in (*sample.observations.parts.values(), offset):
        for line in [values.codes] if isinstance(values, Labels) else np.atleast_2d(values):
            if len(line) > 2000 and len(np.unique(line[:2000])) > 1000:
                return None
            if np.ptp(line.astype(float)) > 0:
                distinct, codes = np.unique(line, return_inverse=True)
                others.append(Grouping(codes, len(distinct)))
    for other in others[:first] + others[first + 1 :]:
        cells = cells.crossed_with(other)[0]
    return cells


def require_events(design: Design, cells: Cells) -> None:
    """Refuses the outcomes from which a mean or an SD cannot be estimated."""
    spec, name = design.spec, design.spec.response_name
    is_known = spec.mean is not None and all(
        s.known_sd is not None for s in design.parameters.shapes
    )
    is_full = spec.family == "binomial" and (cells.y >= cells.size).all()
    if (not cells.y.any() or is_full) and not is_known:
        raise PartialPoolError(
            f"{name!r} has no {'failures' if cells.y.any() else 'events'} at all, so there is no "
            "rate to estimate. With mean= and tau= known, the groups can still be pooled."
        )
    for factor, silent in zip(design.factors, cells.silent, strict=True):
        if factor.shape.known_sd is None and silent.sum() == np.count_nonzero(factor.n):
            raise PartialPoolError(
                f"No group of {factor.name!r} has both successes and failures of {name!r}, so "
                "nothing limits how much groups could differ. Pool larger groups, or give tau=."
            )


def plain_regression(design: Design, cells: Cells) -> Array:
    """β with no random effects, by Newton's method. If it has no finite value, names the cause."""
    family = family_for("poisson" if cells.has_dispersion else cells.family_name, cells.link)
    fixed, y, size = cells.fixed, cells.y, cells.size
    if not len(fixed):
        return np.zeros(0)
    typical = np.average(cells.offset, weights=size)
    overall = family.link(np.array(y.sum() / size.sum())) - typical
    beta = np.linalg.solve(fixed * size @ fixed.T, fixed @ size * overall)
    eta = beta @ fixed + cells.offset
    for _ in range(200):
        score, weight = family.slopes(eta, y, size)
        gradient = fixed @ score
        step = np.linalg.lstsq(fixed * weight @ fixed.T, gradient, rcond=1e-15)[0]
        change = step @ fixed
        largest = abs(change[size > 0]).max()
        if largest < 0.02:
            return beta + step
        if gradient @ step < 1e-7:  # the predictor keeps moving, and the likelihood has stopped
            break
        length = min(1.0, 10 / largest)
        if largest > 1:  # over a shorter step the weights change too little for it to overshoot
            value = family.loglik(eta, y, size).sum()
            while family.loglik(eta + length * change, y, size).sum() < value and length > 1e-9:
                length /= 2
        beta, eta = beta + length * step, eta + length * change
    raise separating_terms(design, step)
