"""Random rows on which several designs can be compared, though their own rows are gone.

Columns of one name agree, and nothing else is tied together. So a column that lies in the span of
others here does so on any rows.
"""

import ast
from dataclasses import replace

import numpy as np

from partialpool.base.arrays import Array
from partialpool.data.labels import Labels
from partialpool.data.request import Request
from partialpool.design.design import Design
from partialpool.design.formula.evaluate import Values, evaluate
from partialpool.design.formula.expression import Part
from partialpool.design.formula.vocabulary import STATISTICS
from partialpool.design.imprint import Imprint
from partialpool.design.observations import Observations
from partialpool.inference.grid import columns_of, plain_category


def made_up_rows(designs: list[Design], imprints: list[Imprint]) -> list[Observations]:
    """The rows of each design, or none if the designs' categories have different levels."""
    count = 500 + 15 * max(len(design.columns) for design in designs)
    random = np.random.default_rng(0)
    columns: dict[str, Values] = {}
    for imprint in imprints:
        for name, values in imprint.values.items():
            columns[name] = random.normal(values[0], imprint.spreads.get(name) or 1.0, count)
    for design in designs:
        for part in design.spec.formula.predictors:
            if (known := design.levels.get(part.name)) is not None:
                codes = random.permutation(count) % len(known.levels)
                columns[plain_category(design, part) or part.name] = replace(known, codes=codes)

    def free(name: str, shape: tuple[int, ...] = ()) -> Array:
        return np.asarray(columns.setdefault(name, random.normal(size=(*shape, count))))

    def numbers(name: str) -> Array:
        column = columns[name]
        return column.values.astype(float) if isinstance(column, Labels) else column

    def values_of(design: Design, part: Part) -> Values:
        if (known := design.levels.get(part.name)) is not None:
            labels = columns[plain_category(design, part) or part.name]
            assert isinstance(labels, Labels)
            return replace(known, codes=labels.recoded(known))
        if _is_polynomial(part) and columns.keys() >= set(columns_of(part)):
            inputs: dict[Request, Values] = {r: numbers(r[0]) for r in part.requests()}
            return evaluate(part, inputs, design.memory)
        return free(part.name, np.shape(design.part_means.get(part.name, 0)))

    made = []
    for design in designs:
        spec = design.spec
        parts = {part.name: values_of(design, part) for part in spec.formula.predictors}
        if any(isinstance(v, Labels) and v.codes.min() < 0 for v in parts.values()):
            return []
        offsets = [np.asarray(values_of(design, part)) for part in spec.formula.offsets]
        offsets += [free(f"log({spec.exposure})")] if spec.exposure else []
        offset = np.sum([np.zeros(count), *offsets], axis=0)
        made.append(Observations({}, parts, np.zeros(count), count, offset))
    return made


def _is_polynomial(part: Part) -> bool:
    """Only such a part has the same form on made-up rows as over the whole of the real ones."""
    for node in ast.walk(part.tree):
        match node:
            case ast.BinOp(op=ast.Pow(), right=ast.Constant(int())):
                continue
            case ast.BinOp(op=ast.Add() | ast.Sub() | ast.Mult() | ast.Div()):
                continue
            case ast.BinOp() | ast.Compare() | ast.BoolOp():
                return False
    return part.functions() <= {"I", "center", "scale", "poly", *STATISTICS}
