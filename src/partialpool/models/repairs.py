"""Gaussian models whose residuals are unequal, autocorrelated or heavy-tailed.

A few SD ratios and ρ are parameters of the likelihood. Many SDs, and t weights, are reweighted.
"""

from dataclasses import replace

from partialpool.base.errors import PartialPoolError
from partialpool.design.design import Design, Sample
from partialpool.engine.products import cross_products
from partialpool.models import search
from partialpool.models.gaussian import likelihood_of, require_noise
from partialpool.models.repaired import RepairedFit, repaired_fit, whitened_likelihood
from partialpool.models.strata import fit_strata
from partialpool.models.student import fit_student
from partialpool.models.whitening import Whitening, series_of

_MOST_RATIO_PARAMETERS = 6


def fit_repaired(design: Design, sample: Sample) -> RepairedFit:
    spec, seen = design.spec, sample.observations
    whitening = Whitening(sample.rowmap, sample.rows, spec.absorbs)
    plain = likelihood_of(design, cross_products(sample.rowmap, sample.rows))
    require_noise(design, plain)
    if spec.ar1:
        assert seen.time is not None
        _require_nested(design, sample)
        whitening = replace(whitening, series=series_of(design, sample, seen.time, spec.ar1))
    if spec.robust:
        return fit_student(design, sample, plain, whitening)
    if seen.strata is not None:
        strata = seen.strata.grouping
        is_group = any(
            f.size == strata.size and f.is_constant(strata.codes) for f in sample.rowmap.factors
        )
        if is_group or strata.size > _MOST_RATIO_PARAMETERS or strata.counts.min() < 8:
            return fit_strata(design, sample, plain, whitening, is_group or strata.counts.min() < 8)
        whitening = replace(whitening, strata=strata)
    model = whitened_likelihood(plain, whitening)
    fit = repaired_fit(design, sample, model, whitening, *search.minimise(model))
    ratios = whitening.ratios(fit.residual_x)[0] if whitening.strata else None
    return replace(fit, estimates=replace(fit.estimates, sigma_ratios=ratios))


def _require_nested(design: Design, sample: Sample) -> None:
    if crossed := sample.rowmap.layout.crossed:
        raise PartialPoolError(
            f"ar1= cannot be combined with crossed factors ({design.factors[crossed[0]].name!r}): "
            "it needs one innermost group for each series."
        )
