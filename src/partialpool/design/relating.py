"""`over=`, `ar1()` and `neighbours=`, as changes to a `Spec`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from partialpool.base.errors import PartialPoolError
from partialpool.data.labels import Labels, joined
from partialpool.data.request import Role
from partialpool.data.source import Source, source_of
from partialpool.design.formula.parse import Bar
from partialpool.design.spec import Spec
from partialpool.populations import population_named

_INTERCEPT = ((),)


def relating(spec: Spec, over: str | None, neighbours: object) -> Spec:
    drifting = [bar for bar in spec.formula.bars if bar.over is not None]
    is_followed = over is not None or bool(drifting)
    if not is_followed and neighbours is None:
        return spec
    option = "neighbours=" if not is_followed else "ar1()" if drifting else "over="
    if is_followed and neighbours is not None:
        raise PartialPoolError(
            f"{option} cannot be combined with neighbours=: a group borrows from its own other "
            "periods or from next door, and not from both. Map one period at a time."
        )
    if spec.is_robust:  # which, for estimates, is a population of its own
        raise PartialPoolError(f"robust= cannot be combined with {option}. Leave one of them out.")
    keys = _only_groups(spec, drifting, option)
    if not is_followed:
        source, population = _as_table(_pairs_for(neighbours, keys)), population_named("neighbours")
        return replace(
            spec, population=population, pairs=_ends_of(source), pair_files=source.paths()
        )
    over = drifting[0].over if drifting else over
    if not isinstance(over, str) or over in keys:
        raise PartialPoolError(
            f"{option} must name the column of periods, which is not that of the groups, as in "
            f"over='year'. It was given {over!r}."
        )
    return replace(
        spec,
        formula=replace(spec.formula, bars=(Bar(_INTERCEPT, (*keys, over)),)),
        population=population_named("drift"),
        over=over,
        has_lasting=len(spec.formula.bars) > len(drifting),
    )


def _only_groups(spec: Spec, drifting: list[Bar], option: str) -> tuple[str, ...]:
    """The keys of the model's one factor."""
    bars = spec.formula.bars
    if spec.numbered:
        raise PartialPoolError(f"{option} needs by=, to name the groups.")
    is_alone = len({frozenset(bar.keys) for bar in bars}) == 1
    has_intercepts_only = all(bar.terms == _INTERCEPT for bar in bars)
    if is_alone and has_intercepts_only and max(len(drifting), len(bars) - len(drifting)) == 1:
        return bars[0].keys
    if spec.kind != "fit":
        outer, *_, inner = spec.formula.keys
        raise PartialPoolError(
            f"{option} takes one level of groups. Use by={inner!r}, with labels that are unique, "
            f"and toward='~ C({outer})'."
        )
    allowed = "ar1(0 + time | g), with or without (1 | g)" if drifting else "(1 | g)"
    raise PartialPoolError(
        f"With {option} the only random term can be {allowed}. Make the others fixed terms."
    )


def _pairs_for(neighbours: object, keys: tuple[str, ...]) -> object:
    """A formula's pairs may come in a dict, under the name of its groups."""
    if len(keys) > 1:
        raise PartialPoolError("neighbours= needs groups that are named by one column.")
    if not isinstance(neighbours, Mapping) or len(neighbours) != 1:
        return neighbours
    ((name, pairs),) = neighbours.items()
    if name != keys[0]:
        raise PartialPoolError(
            f"neighbours= has pairs for {name!r}, but the groups are {keys[0]!r}."
        )
    return pairs


def _as_table(pairs: Any) -> Source:
    """From a table, a list of pairs, or a dict of each area's neighbours."""
    if isinstance(pairs, Mapping) and len(pairs) > 2:
        listed = [(area, other) for area, others in pairs.items() for other in np.ravel(others)]
        pairs = listed if any(other in pairs for _, other in listed) else pairs
    if isinstance(pairs, list | tuple | np.ndarray) and all(np.shape(row) == (2,) for row in pairs):
        pairs = {"area": [row[0] for row in pairs], "touches": [row[1] for row in pairs]}
    try:
        return source_of(pairs)
    except PartialPoolError as error:
        raise PartialPoolError(f"neighbours= takes pairs of groups, as a table: {error}") from None


def _ends_of(source: Source) -> Labels:
    """The first end of every pair, and then the second of every pair."""
    names = source.names()[:2]
    if len(names) < 2:
        raise PartialPoolError("neighbours= needs two columns, which name groups that touch.")
    if source.paths() and names[0] == names[1]:
        raise _no_header(source)
    first, second = source.load([(name, Role.ID) for name in names]).columns.values()
    assert isinstance(first, Labels) and isinstance(second, Labels)
    is_pair = (first.codes >= 0) & (second.codes >= 0)  # a left join lists an island with a blank
    if not is_pair.any():
        raise PartialPoolError("neighbours= has no pairs.")
    ends = joined(first[is_pair].compacted(), second[is_pair].compacted())
    if source.paths() and not (all(names) and set(names).isdisjoint(ends.texts)):
        raise _no_header(source)
    return ends


def _no_header(source: Source) -> PartialPoolError:
    return PartialPoolError(
        f"The pairs in {source.paths()[0]!r} need a first row that names their two columns, such "
        "as area,touches, and no column of row numbers before them."
    )
