"""Fitting the same design again, to other responses or with some rows left out."""

from dataclasses import replace

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError
from partialpool.design.design import Design, Sample
from partialpool.design.spec import CLASSICAL
from partialpool.engine.grouping import Grouping
from partialpool.engine.layout import arrange, nesting
from partialpool.engine.products import Rows, cross_products
from partialpool.fitting.choice import fit_model
from partialpool.fitting.fitted import Fitted
from partialpool.fitting.generalised.rules import MOST_HERMITE
from partialpool.fitting.integrators.closed_form import likelihood_of
from partialpool.fitting.linear.likelihood import Evaluation, Likelihood
from partialpool.fitting.linear.whitening import Whitening
from partialpool.fitting.values import Values

LEFT_OUT = 1e-10  # the weight of a row that is left out: it keeps every column estimable


def is_batched(design: Design) -> bool:
    return design.spec.is_plain and design.spec.method not in CLASSICAL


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
        if design.independent_count is not None and rows.weights is not None:
            counts = rows.weights[0] if design.spec.is_survey else 1.0 * (rows.weights[0] > 0)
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


def batch_refits(design: Design, at: Evaluation, converged: Array) -> Values:
    sigma = np.where(converged, np.sqrt(at.variance), np.nan)
    return Values(
        beta=at.solution.beta + 0 * sigma[:, None],
        roots=[sigma[:, None, None] * root for root in at.roots],
        scalars={"sigma": sigma},
    )


def with_response(design: Design, sample: Sample, response: Array) -> Sample:
    """`response` is standard for a Gaussian model, and the outcome itself otherwise."""
    if not design.spec.family.is_linear:
        return sample.with_observations(response=response)
    columns = sample.rows.columns.copy()
    columns[0, -1] = response
    return replace(sample, rows=replace(sample.rows, columns=columns))


def refit_rows(fitted: Fitted, sample: Sample, kept: Array) -> Values:
    """On some of the rows, in the same basis."""
    design = fitted.design
    rows = sample.rows
    seen = sample.observations.take(kept)
    groupings, present = zip(
        *(Grouping.of_keys(g.codes[kept], g.size) for g in sample.rowmap.factors), strict=True
    )
    nested = nesting(groupings)
    if any(pair[::-1] in nested for pair in nested) or min(g.size for g in groupings) < 2:
        return fitted.estimates.as_batch(is_known=False)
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


def single_refit(fitted: Fitted, sample: Sample, design: Design | None = None) -> Values:
    design = design or fitted.design
    points = fitted.method.points
    if points == 1 or (points and design.is_scalar and points <= MOST_HERMITE):
        design = replace(design, spec=replace(design.spec, quadrature=points))
    try:
        return fit_model(design, sample).estimates.as_batch()
    except (PartialPoolError, np.linalg.LinAlgError):
        return fitted.estimates.as_batch(is_known=False)
