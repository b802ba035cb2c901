"""Values of the predictors, as linear combinations of the effects."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError, listing, unknown
from partialpool.data.labels import Labels
from partialpool.data.memory_source import MemorySource
from partialpool.data.request import Loaded, Role
from partialpool.design.cleaning import Cleaner
from partialpool.design.design import Design
from partialpool.design.formula.evaluate import Values
from partialpool.engine.covariance import Loading
from partialpool.posterior.query import Query


def make_query(
    design: Design, raw: Array, random: list[tuple[int, Array, Array]], offset: Array | float = 0.0
) -> Query:
    """`raw` is `[fixed columns + 1, n]`. `random` holds each factor's groups and raw terms."""
    standard = design.basis.apply(raw)
    loadings = [
        Loading(f, groups, design.factors[f].basis.apply(z)[None]) for f, groups, z in random
    ]
    return Query(standard[:-1], loadings, offset - design.scale * standard[-1], design.scale)


def parts_at(design: Design, at: Mapping[str, Any]) -> dict[str, Values]:
    """The parts that the given column values determine."""
    spec = design.spec
    names = {name for name, _ in spec.predictor_requests()}
    for name in at.keys() - names:
        raise unknown("predictor", name, sorted(names))
    source = MemorySource({name: [value] for name, value in at.items()})
    parts = {}
    for part in spec.formula.predictors:
        requests = [as_fitted(design, request) for request in part.requests(spec.role_of(part))]
        if all(name in at for name, _ in requests):
            cleaner = cleaner_for(design, source.load(requests))
            if cleaner.missing():
                raise PartialPoolError(f"at= has a missing value for {part.name!r}.")
            parts[part.name] = known_levels(
                design, part.name, cleaner.evaluate(part, spec.role_of(part))
            )
    return parts


def as_fitted(design: Design, request: tuple[str, Role]) -> tuple[str, Role]:
    """A column that could be either must now be what it was in the fit."""
    name, role = request
    if role is Role.EITHER:
        return name, Role.ID if name in design.levels else Role.NUMBER
    fitted = [design.levels[n] for n in (f"C({name})", f"factor({name})") if n in design.levels]
    if role is Role.CATEGORY and any(isinstance(known.levels[0], str) for known in fitted):
        return name, Role.TEXT  # or a file that has only the code 1.10 would give the number 1.1
    return request


def cleaner_for(design: Design, loaded: Loaded) -> Cleaner:
    cleaner = Cleaner(loaded)
    cleaner.memory = design.memory
    for request in design.spec.predictor_requests():
        if as_fitted(design, request) in loaded.columns:
            cleaner.columns[request] = loaded.columns[as_fitted(design, request)]
    return cleaner


def known_levels(design: Design, name: str, values: Values) -> Values:
    if not isinstance(values, Labels):
        return values
    known = design.levels[name]
    codes = values.recoded(known)
    if (codes < 0).any():
        raise PartialPoolError(
            f"{name!r} has the category {values.texts[values.codes[codes.argmin()]]!r}, which the "
            f"fit never saw. It knows {listing(known.texts)}."
        )
    return replace(known, codes=codes)
