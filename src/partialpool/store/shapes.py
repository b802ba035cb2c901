"""The schema of the populations' shapes."""

import numpy as np

from partialpool.design.design import Design
from partialpool.fitting.fitted import Fitted, Subject
from partialpool.fitting.shapes import directions
from partialpool.shape.mixtures import Shapes
from partialpool.shape.posterior import Learned
from partialpool.shape.screen import WhyNormal
from partialpool.shape.tables import TabulatedEvidence
from partialpool.store.schema import ARRAY, NUMBER, TEXT, WHOLE, Json, listed, optional, record

_NODES = record(Shapes, weights=ARRAY, shares=ARRAY, means=ARRAY, sds=ARRAY, noise=ARRAY)
_TABLES = record(TabulatedEvidence, centre=ARRAY, width=ARRAY, ends=ARRAY, values=ARRAY)
_LEARNED = record(
    Learned, p_normal=NUMBER, nodes=("shapes", _NODES), likelihoods=("tables", optional(_TABLES))
)
_SHAPES = listed(
    record(
        dict,
        factor=WHOLE,
        direction=WHOLE,
        normal_because=optional(TEXT),
        learned=optional(_LEARNED),
    )
)


def write_shapes(fitted: Fitted) -> Json:
    """Every shape that a table could ask for, since a loaded fit can learn none."""
    entries = []
    for factor in range(len(fitted.design.factors)):
        for direction in range(len(directions(fitted.design, factor))):
            shape = fitted.shape((factor, direction))
            reason, learned = (shape.value, None) if isinstance(shape, WhyNormal) else (None, shape)
            entries.append(
                {
                    "factor": factor,
                    "direction": direction,
                    "normal_because": reason,
                    "learned": learned,
                }
            )
    return _SHAPES.write(entries)


def read_shapes(found: Json, design: Design) -> dict[Subject, Learned | WhyNormal]:
    shapes: dict[Subject, Learned | WhyNormal] = {}
    for entry in _SHAPES.read(found):
        factor, learned = entry["factor"], entry["learned"]
        if learned and not _is_sound(learned, design.factors[factor].size):
            raise ValueError("a population's shape is not a distribution")
        shapes[factor, entry["direction"]] = learned or WhyNormal(entry["normal_because"])
    return shapes


def _is_sound(learned: Learned, groups: int) -> bool:
    shapes, tables = learned.shapes, learned.tables
    totals = np.append(shapes.shares.sum(axis=1), shapes.weights.sum())
    is_whole = tables is None or all(a.shape[-1] == groups for a in vars(tables).values())
    is_spread = (shapes.sds > 0).all() and np.isfinite(shapes.means * shapes.noise[:, None]).all()
    return bool(0 <= learned.p_normal < 1 and np.allclose(totals, 1) and is_spread and is_whole)
