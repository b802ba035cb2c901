"""From a specification and its data to the right kind of fitted model."""

import numpy as np

from partialpool.design.build import build
from partialpool.design.design import Design, Sample
from partialpool.design.observations import Observations
from partialpool.design.spec import Spec
from partialpool.models.fitted import Fitted
from partialpool.models.gaussian import fit_gaussian


def prepare(spec: Spec, observations: Observations) -> tuple[Design, Sample]:
    anchor = spec.mean
    if anchor is not None and not spec.is_gaussian:
        from partialpool.models.families import family_for

        anchor = float(family_for(spec.family, spec.link).link(np.array(anchor)))
    return build(spec, observations, anchor)


def fit_model(design: Design, sample: Sample) -> Fitted:
    spec = design.spec
    # Trial steps may overflow. The search rejects them, and the optimum itself is checked.
    with np.errstate(all="ignore"):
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
