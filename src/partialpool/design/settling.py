"""Gives a family what it takes from the data: an ordinal's levels, and the extra zeros' columns."""

from dataclasses import replace

import numpy as np

from partialpool.base.errors import PartialPoolError, listing
from partialpool.design.basis import Basis, triangular_factor
from partialpool.design.formula.coding import Column, code_terms, count_columns
from partialpool.design.matrices import design_matrix
from partialpool.design.observations import Observations
from partialpool.design.spec import Spec
from partialpool.families import family_named

MOST_ZERO_COLUMNS = 100


def settled(spec: Spec, seen: Observations) -> tuple[Spec, Observations, tuple[Column, ...]]:
    """The last is the columns of the extra zeros' logit, if it has more than an intercept."""
    if seen.settings:
        spec = replace(spec, family=spec.family.with_settings(seen.settings))
    is_pilots = bool(spec.family.values)  # they hold only in the family and basis that gave them
    if spec.kind == "amounts" and not is_pilots and seen.response[seen.sizes > 0].all():
        spec = replace(spec, family=family_named(spec.family.without_zeros or spec.family.name))
    if not spec.formula.zeros:
        return spec, seen, ()
    terms = ((), *spec.formula.zeros)
    if (count := count_columns(terms, seen.parts)) > MOST_ZERO_COLUMNS:
        raise PartialPoolError(
            f"zero_inflated= has about {count:,.0f} columns, and the limit is {MOST_ZERO_COLUMNS}."
        )
    columns = tuple(code_terms(terms, seen.parts, spec.schemes))
    raw = design_matrix(columns, seen)
    names = [column.name for column in columns]
    if is_pilots:
        if names != list(spec.family.zero_terms):
            raise PartialPoolError(
                f"The pilot's extra zeros have the terms {listing(spec.family.zero_terms)}, and "
                f"the design's are {listing(names)}. Give it the same categories."
            )
        return spec, replace(seen, covariates=raw), columns
    centre = np.append(0, raw[1:].mean(axis=1))
    factor, kept = triangular_factor(raw - centre[:, None], centre, None, raw.shape[1])
    if aliased := [column.name for j, column in enumerate(columns) if j not in kept]:
        raise PartialPoolError(
            f"In zero_inflated=, earlier terms already determine {listing(aliased)}. Leave it out."
        )
    basis = Basis(np.linalg.inv(factor / factor[0, 0]), centre).full
    family = spec.family.with_settings({"terms": names, "basis": basis})
    return replace(spec, family=family), replace(seen, covariates=raw), columns
