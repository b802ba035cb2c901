"""The rows of a count model, collapsed in the engine to distinct ones and how often each occurs.

Exposures are averaged over rows that agree in all else, which leaves a Poisson likelihood as it
was but for a constant.
"""

import ast
from dataclasses import replace

import narwhals as nw
import numpy as np

from partialpool.base import memory
from partialpool.data.columns import column_of
from partialpool.data.request import Role
from partialpool.data.selection import Selection
from partialpool.design.formula.vocabulary import LEARNED
from partialpool.design.observations import Observations, observe
from partialpool.design.spec import Spec

_HEAD = 5000


def _exposure(spec: Spec) -> str | None:
    """The column that only multiplies a Poisson mean."""
    name = spec.exposure
    if len(spec.formula.offsets) == 1:
        match spec.formula.offsets[0].tree:
            case ast.Call(ast.Name("log"), [ast.Name(column)]):
                name = column
    others = [*spec.formula.response, *spec.formula.predictors]
    is_elsewhere = name == spec.weights or any(
        name == n for part in others for n, _ in part.requests()
    )
    return name if spec.family.adds_exposures and not is_elsewhere else None


def tallied(spec: Spec, selection: Selection) -> Observations | None:
    """None if a predictor is too nearly continuous for rows to repeat."""
    if any(
        part.functions() & set(LEARNED)
        for part in (*spec.formula.predictors, *spec.formula.offsets)
    ):
        return None
    requests = spec.requests()
    frame = selection.frame
    exposure = _exposure(spec)
    averaged = f"v{requests.index((exposure, Role.NUMBER))}" if exposure else None
    keys = [f"v{i}" for i in range(len(requests)) if f"v{i}" != averaged]
    head = nw.from_native(selection.collect(frame.head(_HEAD)))
    measured = [
        f"v{i}" for i, (_, role) in enumerate(requests) if role is not Role.ID and f"v{i}" in keys
    ]
    if len(head) < _HEAD or any(head[name].n_unique() > _HEAD / 2 for name in measured):
        return None
    sums = [nw.len().alias("frequency")]
    if averaged:
        amount = nw.col(averaged).cast(nw.Float64)
        is_plain = ((amount > 0) & amount.is_finite()).fill_null(False)
        # Any other exposure stays apart, to be dropped or refused as it would be in memory.
        odd = nw.when(is_plain).then(1.0).otherwise(amount)
        frame = frame.with_columns(
            amount, odd=odd, logs=nw.when(is_plain).then(amount).otherwise(1.0).log()
        )
        keys = [*keys, "odd"]
        sums = [*sums, nw.col(averaged).mean(), nw.col("logs").mean()]
    limit = int(memory.available() / (100 * (len(requests) + 2)))
    table = selection.collect(frame.group_by(keys, drop_null_keys=False).agg(*sums).head(limit))
    if len(table) == limit:
        return None
    frequency = column_of(table["frequency"]).numbers().astype(float)
    observations = observe(spec, selection.loaded(table, frequency))
    if not averaged:
        return observations
    kept = slice(None) if observations.positions is None else observations.positions
    logs, mean = (column_of(table[name]).numbers()[kept] for name in ("logs", averaged))
    lost = observations.response * (logs - np.log(np.where(mean > 0, mean, 1)))
    return replace(observations, loglik_shift=float(lost @ observations.frequency))
