"""The rows of a study that has not been run: from a table, or from a pilot's groups."""

from dataclasses import replace

import numpy as np

from partialpool.base import memory
from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError, require_count
from partialpool.data.labels import Labels
from partialpool.data.request import Request, Role, folded
from partialpool.data.source import Source, source_of
from partialpool.design.design import Design, Sample
from partialpool.design.matrices import design_matrix
from partialpool.design.observations import Observations, observe
from partialpool.design.queries import as_fitted
from partialpool.design.spec import Spec
from partialpool.plan.assumptions import representative


def outcome_free(spec: Spec, data: object, pilot: Design | None = None) -> tuple[Observations, str]:
    """A design's rows, with a placeholder where the response will be, and its frame's library.

    With a `pilot`, each column is read, scaled and coded as it was there.
    """
    source = source_of(data)
    spec = spec.reading(source) if pilot is None else spec
    (response, *_) = spec.formula.response[0].requests(spec.response_role)
    is_read = _trials_need_the_response(spec, source, response)
    wanted = {
        request: request if pilot is None else as_fitted(pilot, request)
        for request in spec.requests()
        if is_read or request[0] != response[0]
    }
    loaded = source.load(list(dict.fromkeys(wanted.values())))
    loaded.columns = {request: loaded.columns[read] for request, read in wanted.items()}
    if not is_read:
        placeholder = np.random.default_rng(0).uniform(0.2, 0.8, loaded.size)
        if spec.family.is_discrete:
            placeholder = np.arange(loaded.size) % 2.0 * spec.family.has_levels
        loaded.columns |= {response: placeholder, (response[0], Role.NUMBER): placeholder}
        loaded.columns[response[0], Role.EITHER] = placeholder
    plain = replace(spec, success=None, levels=None)
    seen = observe(plain, loaded, None if pilot is None else pilot.memory)
    seen = replace(seen, settings={})  # a family takes nothing from a placeholder
    if pilot is None:
        return seen, source.library
    ordered = {
        name: _in_order_of(pilot.levels[name], values)
        for name, values in seen.parts.items()
        if isinstance(values, Labels)
    }
    return replace(seen, parts=seen.parts | ordered), source.library


def _trials_need_the_response(spec: Spec, source: Source, response: Request) -> bool:
    """They do in cbind(successes, failures), where they are the sum of the two columns."""
    if len(spec.formula.response) != 2:
        return False
    names = [name for name, _ in spec.formula.response[1].requests()]
    is_sum = response[0] not in names
    needed = [*names, response[0]] if is_sum else [n for n in names if n != response[0]]
    if not set(map(folded, needed)) <= set(map(folded, source.names(needed))):
        raise PartialPoolError(
            "The design needs the trials in a column: write cbind(k, n - k), with n in the design."
        )
    return is_sum


def _in_order_of(known: Labels, values: Labels) -> Labels:
    """The levels that `known` has come first, in its order and spelling, so the baseline stays."""
    distinct = np.arange(len(values.levels))
    places = Labels(distinct, values.levels).recoded(known)
    levels = np.where(places < 0, values.levels.astype(object), known.levels.astype(object)[places])
    order = np.argsort(np.where(places < 0, len(known.levels) + distinct, places))
    return Labels(np.argsort(order)[values.codes], levels[order])


def with_groups(design: Design, sample: Sample, count: int) -> Observations:
    """The rows of `count` outermost groups: whole copies of all, and then a balanced part."""
    chain, seen = sample.rowmap.layout.chain, sample.observations
    outer = sample.rowmap.factors[chain[-1]]
    copies, rest = divmod(require_count("groups", count, 2), outer.size)
    memory.require(
        64 * (len(design.columns) + 4) * len(outer.codes) * count / outer.size,
        f"A study of {count:,} groups",
        "Plan for fewer.",
    )
    chosen = representative(_traits(design, sample), rest)
    everything, part = np.arange(len(outer.codes)), np.flatnonzero(np.isin(outer.codes, chosen))
    taken = seen.take(np.append(np.tile(everything, copies), part))
    copy = np.arange(len(taken.response)) // len(everything)
    renamed = {key for factor in chain for key in design.factors[factor].keys}
    keys = {
        name: Labels.of(key.codes + copy * len(key.levels)) if name in renamed else key.compacted()
        for name, key in taken.keys.items()
    }
    parts = {name: v.compacted() if isinstance(v, Labels) else v for name, v in taken.parts.items()}
    return replace(taken, keys=keys, parts=parts)


def _traits(design: Design, sample: Sample) -> list[Array]:
    """What tells the outermost groups apart, with arms first and continuous columns last."""
    seen, outer = sample.observations, sample.rowmap.factors[sample.rowmap.layout.chain[-1]]
    means = outer.sum(design_matrix(design.columns, seen)) / outer.counts
    largest = abs(means).max(axis=1, keepdims=True)
    traits = list(np.round(means / np.where(largest > 0, largest, 1), 11))
    sizes = outer.counts if seen.importance is None else outer.sum(seen.importance)
    return [*sorted(traits, key=lambda trait: len(np.unique(trait))), sizes]


def unweighted(spec: Spec, seen: Observations) -> Observations:
    """A count's whole weight stands for that many rows, and each needs an outcome of its own."""
    if seen.frequency is None or (seen.frequency % 1).any():
        return seen
    copies, plain = seen.frequency.astype(np.int64), replace(seen, frequency=None, stands_for=None)
    memory.require(
        64 * (len(seen.parts) + 4) * copies.sum(),
        f"The {copies.sum():,} rows that {spec.weights} stands for",
        "Give each row's trials or exposure instead of a weight.",
    )
    return plain.take(np.arange(len(copies)).repeat(copies))
