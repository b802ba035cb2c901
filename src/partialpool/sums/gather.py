"""Chooses between a model's rows and its sums."""

from dataclasses import replace
from typing import Any

from partialpool.base.errors import PartialPoolError
from partialpool.base.frozen import frozen
from partialpool.data.request import Role
from partialpool.data.selection import Selection
from partialpool.data.source import Source, source_of
from partialpool.design.observations import Observations, observe
from partialpool.design.spec import Spec
from partialpool.sums.summary import Summary


@frozen
class Gathered:
    spec: Spec
    observations: Observations
    library: str
    source: Source | Summary


def gather(spec: Spec, data: Any) -> Gathered:
    if isinstance(data, Summary):
        _require_summable(spec)
        data.require_for(spec)
        spec = replace(spec, formula=data.spec.formula, weights=data.spec.weights)
        return Gathered(spec, data.observations(), data.library, data)
    source = source_of(data)
    spec = spec.reading(source)
    requests = spec.requests()
    selection = None if spec.is_survey or spec.relating else source.in_engine(requests)
    summed = _summed(spec, selection) if selection else None
    if summed:
        source.release()
    return Gathered(spec, summed or observe(spec, source.load(requests)), source.library, source)


def _summed(spec: Spec, selection: Selection) -> Observations | None:
    from partialpool.sums.scan import Scan, obstacle
    from partialpool.sums.tallies import tallied

    if not spec.family.is_linear:
        return tallied(spec, selection)
    if obstacle(spec, may_learn=True) or _looks_crossed(spec, selection):
        return None
    return Scan(spec, selection).summary().observations()


def _looks_crossed(spec: Spec, selection: Selection) -> bool:
    """Whether most rows would be a cell of their own, so that sums would outgrow the rows."""
    import narwhals as nw

    stated = [set(bar.keys) for bar in spec.formula.bars]
    if max(map(len, stated)) == len(spec.formula.keys):
        return False
    keys = [selection.name_of((key, Role.ID)) for key in spec.formula.keys]
    head = nw.from_native(selection.collect(selection.frame.select(keys).head(200_000)))
    return len(head.unique()) > max(2 * max(head[key].n_unique() for key in keys), len(head) / 2)


def _require_summable(spec: Spec) -> None:
    from partialpool.sums.scan import obstacle

    of_survey = "a survey's weights and clusters need its rows" if spec.is_survey else None
    of_relation = f"{spec.relating} needs the rows" if spec.relating else None
    if reason := of_survey or of_relation or obstacle(spec, may_learn=False):
        raise PartialPoolError(f"This model cannot use a Summary: {reason}.")


def summarise(spec: Spec, data: Any) -> Summary:
    from partialpool.sums.scan import Scan

    _require_summable(spec)
    source = source_of(data)
    spec = spec.reading(source)
    requests = spec.requests()
    selection = source.in_engine(requests) or Selection.in_memory(source.load(requests))
    return replace(Scan(spec, selection).summary(), library=source.library, paths=source.paths())
