"""The schema of related groups: how they are tied, and the sums and nodes of their posteriors."""

from typing import Any

import numpy as np

from partialpool.design.design import Design
from partialpool.design.periods import Calendar
from partialpool.fitting.fitted import Fitted, Integrator
from partialpool.fitting.integrators.related_groups import RelatedGroups, jumps_in
from partialpool.fitting.related.jumps import Jumps
from partialpool.fitting.related.model import Optimum
from partialpool.fitting.related.posterior import RelatedPosterior, posterior_of
from partialpool.fitting.related.sums import Sums
from partialpool.populations.drift import Timeline
from partialpool.populations.neighbours import Map
from partialpool.posterior.given import Given
from partialpool.posterior.joint import Own
from partialpool.posterior.query import Posterior
from partialpool.store.schema import (
    ARRAY,
    FLAG,
    NUMBER,
    TEXT,
    WHOLE,
    Json,
    Schema,
    listed,
    named,
    optional,
    record,
)  # fmt: skip

CALENDAR = record(Calendar, column=TEXT, is_dated=FLAG, order=listed(TEXT))
_TIMELINE = record(
    Timeline,
    series=ARRAY,
    periods=ARRAY,
    times=ARRAY,
    is_fitted=ARRAY,
    step=NUMBER,
    has_lasting=FLAG,
    has_levels=FLAG,
    may_alternate=FLAG,
)
_MAP = record(Map, areas=WHOLE, pairs=ARRAY)
RELATION = Schema(
    lambda relation: (_MAP if relation.rounds is None else _TIMELINE).write(relation),
    lambda found: (_TIMELINE if "times" in found else _MAP).read(found),
)
_POSTERIOR = record(
    dict,
    weights=ARRAY,
    settings=named(ARRAY),
    variance=ARRAY,
    sums=record(Sums, weights=ARRAY, by_group=ARRAY, gram=ARRAY),
)
_EVIDENCE = record(
    dict,
    modes=ARRAY,
    own=record(Own, effects=ARRAY, covariance=ARRAY, projection=ARRAY),
    jumps=optional(
        record(Jumps, groups=ARRAY, chances=ARRAY, shifts=ARRAY, widenings=ARRAY, borrowed=ARRAY)
    ),
)


def write_related(fitted: Fitted) -> Json:
    evidence = {"modes": fitted.modes[0], "own": fitted.own(0), "jumps": jumps_in(fitted)}
    return {
        "evidence": _EVIDENCE.write(evidence),
        "posteriors": {
            "integrated": _POSTERIOR.write(posterior_of(fitted, "normal")),
            "given_variances": _POSTERIOR.write(posterior_of(fitted, "variances")),
        },
    }


def read_related(content: Json, design: Design) -> tuple[Integrator, dict[Given, Posterior]]:
    relation = design.relation
    assert relation is not None
    if relation.size != design.factors[0].size or relation.group_count > relation.size:
        raise ValueError("its ties are not those of its groups")

    def posterior(name: str) -> RelatedPosterior:
        found: dict[str, Any] = _POSTERIOR.read(content["posteriors"][name])
        sums, count = found["sums"], len(found["weights"])
        nodes = [*found["settings"].values(), found["variance"]]
        fits = sums.by_group.shape[1:] == (len(design.kept) + 1, relation.size)
        if not fits or any(np.shape(values) != (count,) for values in nodes):
            raise ValueError("its posterior does not fit its groups")
        return RelatedPosterior(relation, **found)

    evidence = _EVIDENCE.read(content["evidence"])
    jumps = evidence.pop("jumps")
    if jumps and any(line.shape != (len(jumps.groups) or 1,) for line in vars(jumps).values()):
        raise ValueError("its jumps do not fit their groups")
    optimum = Optimum(posterior("given_variances"), **evidence)
    return RelatedGroups(None, optimum, [jumps]), {"normal": posterior("integrated")}
