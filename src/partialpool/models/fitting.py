"""From a specification and its data to the right kind of fitted model."""

from dataclasses import replace

import numpy as np

from partialpool.base import memory
from partialpool.design.build import build
from partialpool.design.design import Design, Sample
from partialpool.design.observations import Observations
from partialpool.design.spec import Spec
from partialpool.models.fitted import Fitted
from partialpool.models.gaussian import fit_gaussian

_DENSE_COPIES = 5  # of the crossed block, at a fit's peak


def prepare(spec: Spec, observations: Observations) -> tuple[Design, Sample]:
    anchor = spec.mean
    if anchor is not None and not spec.is_gaussian:
        from partialpool.models.families import family_for

        anchor = float(family_for(spec.family, spec.link).link(np.array(anchor)))
    return build(spec, observations, anchor)


def fit_model(design: Design, sample: Sample) -> Fitted:
    layout = sample.rowmap.layout
    if not layout.is_iterative:
        memory.require(
            _DENSE_COPIES * 8 * layout.crossed_size**2,
            f"Factoring {layout.crossed_size:,} crossed effects",
            "Free some memory, or leave out a crossed term.",
        )
        return _fit(design, sample)
    from partialpool.engine.iterative import IterativeBlock

    fitted = _fit(design, sample)
    block = fitted.point.solution.elimination.crossed
    assert isinstance(block, IterativeBlock)
    loglik, se = block.errors()
    note = (
        f"{layout.crossed_size:,} crossed effects are too many to factor exactly, "
        "so they were solved iteratively, with seeded probes. The approximation error is about "
        f"{loglik:.2g} in the log-likelihood, and {se:.1%} in a group's standard error."
    )
    return replace(
        fitted, estimates=replace(fitted.estimates, notes=(*fitted.estimates.notes, note))
    )


def _fit(design: Design, sample: Sample) -> Fitted:
    spec = design.spec
    if not spec.is_gaussian:
        from partialpool.models.count_fit import fit_counts

        return fit_counts(design, sample)
    if spec.robust and spec.kind == "estimates":
        from partialpool.models.heavy import fit_heavy

        return fit_heavy(design, sample)
    if spec.robust or spec.variance_by or spec.ar1:
        from partialpool.models.repairs import fit_repaired

        return fit_repaired(design, sample)
    return fit_gaussian(design, sample)
