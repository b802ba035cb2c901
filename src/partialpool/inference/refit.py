"""Fitting the same design again, to other responses or with some rows left out."""

from dataclasses import dataclass, replace

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError
from partialpool.design.design import Design, Sample
from partialpool.engine.grouping import Grouping
from partialpool.engine.layout import arrange, nesting
from partialpool.engine.products import Rows, cross_products
from partialpool.models.fitted import Fitted
from partialpool.models.fitting import fit_model
from partialpool.models.gaussian import likelihood_of
from partialpool.models.likelihood import Evaluation, Likelihood
from partialpool.models.whitening import Whitening

LEFT_OUT = 1e-10  # the weight of a row that is left out: it keeps every column estimable


@dataclass(frozen=True)
class Refits:
    """Standard estimates from K fits. Those that failed are NaN."""

    roots: list[Array]
    beta: Array
    others: dict[str, Array]  # σ, ρ and the dispersion, in the user's units

    @classmethod
    def joined(cls, parts: list["Refits"]) -> "Refits":
        roots = [np.concatenate(same) for same in zip(*(part.roots for part in parts), strict=True)]
        others = {
            name: np.concatenate([part.others[name] for part in parts]) for name in parts[0].others
        }
        return cls(roots, np.concatenate([part.beta for part in parts]), others)

    @classmethod
    def of(cls, fitted: Fitted, factor: float = 1.0) -> "Refits":
        design, estimates = fitted.design, fitted.estimates
        sigma = (
            estimates.sigma * design.scale
            if estimates.sigma and design.spec.sigma is None
            else None
        )
        others = {"sigma": sigma, "rho": estimates.rho, "dispersion": estimates.dispersion}
        known = {
            name: np.array([factor * value]) for name, value in others.items() if value is not None
        }
        return cls(
            [factor * root[None] for root in estimates.roots], factor * estimates.beta[None], known
        )


def is_batched(design: Design) -> bool:
    spec = design.spec
    return (
        spec.is_gaussian
        and spec.method in ("reml", "ml")
        and not (spec.robust or spec.ar1 or spec.variance_by)
    )


def batch_likelihood(
    design: Design, sample: Sample, responses: Array | None = None, shares: Array | None = None
) -> Likelihood:
    """One problem for each of the `[K, rows]` standard responses, or multipliers of the weights."""
    rows, left_out = sample.rows, None
    if responses is not None:
        columns = np.repeat(rows.columns, len(responses), axis=0)
        columns[:, -1] = responses
        rows = replace(rows, columns=columns)
    if shares is not None:
        is_out, counts = shares <= LEFT_OUT, sample.observations.stands_for
        left_out = is_out.sum(axis=1) if counts is None else is_out @ counts
        left_out = left_out - design.spec.absorbs * (sample.innermost.sum(1.0 * ~is_out) == 0).sum(
            axis=1
        )
    if shares is not None or design.spec.absorbs:
        rows = (
            Whitening(sample.rowmap, rows, design.spec.absorbs, multipliers=shares)
            .whitened(np.zeros((1, 0)))
            .rows
        )
    return replace(likelihood_of(design, cross_products(sample.rowmap, rows)), left_out=left_out)


def batch_refits(design: Design, at: Evaluation, converged: Array) -> Refits:
    sigma = np.where(converged, np.sqrt(at.variance), np.nan)
    others = {"sigma": design.scale * sigma} if design.spec.sigma is None else {}
    return Refits(
        [sigma[:, None, None] * root for root in at.roots],
        at.solution.beta + 0 * sigma[:, None],
        others,
    )


def with_response(design: Design, sample: Sample, response: Array) -> Sample:
    """`response` is standard for a Gaussian model, and a count otherwise."""
    if not design.spec.is_gaussian:
        return sample.with_observations(response=response)
    columns = sample.rows.columns.copy()
    columns[0, -1] = response
    return replace(sample, rows=replace(sample.rows, columns=columns))


def refit_rows(fitted: Fitted, sample: Sample, kept: Array) -> Refits:
    """On some of the rows, in the same basis."""
    design = fitted.design
    rows = sample.rows
    seen = sample.observations.take(kept)
    groupings, present = zip(
        *(Grouping.of_keys(g.codes[kept], g.size) for g in sample.rowmap.factors), strict=True
    )
    nested = nesting(groupings)
    if any(pair[::-1] in nested for pair in nested) or min(g.size for g in groupings) < 2:
        return Refits.of(fitted, np.nan)
    weights = None if rows.weights is None else rows.weights[:, kept]
    rows = Rows(rows.columns[..., kept], tuple(z[..., kept] for z in rows.terms), weights)
    factors = tuple(
        replace(f, n=f.n[groups]) for f, groups in zip(design.factors, present, strict=True)
    )
    absorbed = (
        None if design.group_weights is None else design.group_weights[present[design.finest]]
    )
    design = replace(
        design, factors=factors, nested=nested, n_obs=seen.count, group_weights=absorbed
    )
    return single_refit(
        fitted, Sample(seen, arrange(groupings, sample.rowmap.layout.widths, nested), rows), design
    )


def single_refit(fitted: Fitted, sample: Sample, design: Design | None = None) -> Refits:
    design = design or fitted.design
    if fitted.estimates.quadrature:
        design = replace(design, spec=replace(design.spec, quadrature=fitted.estimates.quadrature))
    try:
        return Refits.of(fit_model(design, sample))
    except (PartialPoolError, np.linalg.LinAlgError):
        return Refits.of(fitted, np.nan)
