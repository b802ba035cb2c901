"""Chooses between a model's rows and its sums."""

from dataclasses import dataclass, replace
from typing import Any

from partialpool.base.errors import PartialPoolError
from partialpool.data.lazy_source import LazySource
from partialpool.data.request import Role
from partialpool.data.selection import Selection
from partialpool.data.source import Source, source_of
from partialpool.design.observations import Observations, observe
from partialpool.design.spec import Spec
from partialpool.sums.summary import Summary


@dataclass(frozen=True)
class Gathered:
    spec: Spec
    observations: Observations
    library: str
    source: Source | None = None


def gather(spec: Spec, data: Any) -> Gathered:
    if isinstance(data, Summary):
        _require_summable(spec)
        data.require_for(spec)
        return Gathered(replace(spec, weights=data.spec.weights), data.observations(), data.library)
    source, requests = source_of(data), spec.requests()
    if (
        isinstance(source, LazySource)
        and source.is_large(requests)
        and (summed := _summed(spec, source))
    ):
        return Gathered(spec, summed, source.library, source)
    return Gathered(spec, observe(spec, source.load(requests)), source.library, source)


def _summed(spec: Spec, source: LazySource) -> Observations | None:
    from partialpool.sums.scan import Scan, obstacle
    from partialpool.sums.tallies import tallied

    with source.reading():
        if not spec.is_gaussian:
            return tallied(spec, source.select(spec.requests()))
        if obstacle(spec, may_learn=True) or _looks_crossed(spec, source.select(spec.requests())):
            return None
        return Scan(spec, source.select(spec.requests())).summary().observations()


def _looks_crossed(spec: Spec, selection: Selection) -> bool:
    """Whether most rows would be a cell of their own, so that sums would outgrow the rows."""
    import narwhals as nw

    stated = [set(bar.keys) for bar in spec.formula.bars]
    if max(map(len, stated)) == len(spec.formula.keys):
        return False
    keys = [f"v{i}" for i, (_, role) in enumerate(spec.requests()) if role is Role.ID]
    head = nw.from_native(
        selection.collect(nw.from_native(selection.native).select(keys).head(200_000).to_native())
    )
    return len(head.unique()) > max(2 * max(head[key].n_unique() for key in keys), len(head) / 2)


def _require_summable(spec: Spec) -> None:
    from partialpool.sums.scan import obstacle

    if reason := obstacle(spec, may_learn=False):
        raise PartialPoolError(f"This model cannot use a Summary: {reason}.")


def summarise(spec: Spec, data: Any) -> Summary:
    from partialpool.sums.scan import Scan

    _require_summable(spec)
    source: Source = source_of(data)
    with source.reading():
        return replace(Scan(spec, source.select(spec.requests())).summary(), paths=source.paths())
