"""Observations to a design and its standardised rows."""

import numpy as np

from partialpool.base import work
from partialpool.base.arrays import Array
from partialpool.data.labels import Labels
from partialpool.design.categories import with_levels_arranged
from partialpool.design.design import Design, Sample
from partialpool.design.factors import factor_of, groups_of, with_log_size
from partialpool.design.fixed import aliased_note, fixed_basis, fixed_columns
from partialpool.design.formula.evaluate import Values
from partialpool.design.matrices import design_matrix, weighted_mean, within
from partialpool.design.observations import Observations
from partialpool.design.repeated import with_repeated_measures
from partialpool.design.settling import settled
from partialpool.design.spec import LOG_SIZE, Spec
from partialpool.design.survey import discounted
from partialpool.engine.layout import arrange, widest_chain
from partialpool.engine.newton import chunks
from partialpool.engine.products import Rows


def build(spec: Spec, seen: Observations) -> tuple[Design, Sample]:
    anchor = None if spec.mean is None else float(spec.family.link.predictor(np.array(spec.mean)))
    seen = with_levels_arranged(spec, seen)
    spec, seen, zero_columns = settled(spec, seen)
    grouped, nested = groups_of(spec, seen)
    finest = max(grouped, key=lambda groups: groups.rows.size)
    if spec.is_survey:
        reported = grouped[widest_chain([g.rows.size for g in grouped], nested, top=0)[0]]
        seen = discounted(spec, seen, reported.rows, reported.name)
    if LOG_SIZE in spec.formula.predictors:
        seen = with_log_size(spec, seen, finest)
    weights = seen.precision
    importance = None if spec.se else seen.importance

    columns = fixed_columns(spec, seen)
    raw = design_matrix(columns, seen, spare=1)
    raw[-1] = seen.response if spec.family.is_linear else 0.0
    if seen.offset is not None:
        raw[-1] -= seen.offset
    column_means = weighted_mean(raw, importance)
    plain = {c.name: j for j, c in enumerate(columns) if c.pieces == ((c.name, None),)}
    group_means = group_weights = None
    if spec.absorbs:
        raw, group_means = within(finest.rows, raw, seen)
        group_weights = finest.n if weights is None else finest.rows.sum(weights)
    basis, kept, scale = fixed_basis(spec, seen, columns, raw, column_means, anchor)

    known = [None if tau is None else tau / scale for tau in spec.tau or [None] * len(grouped)]
    factors, terms = zip(
        *(factor_of(spec, seen, g, finest, tau) for g, tau in zip(grouped, known, strict=True)),
        strict=True,
    )
    design = Design(
        spec, factors, nested, columns, kept, basis, scale, column_means[:-1],
        part_means={
            name: column_means[plain[name]] if name in plain else _part_mean(values, importance)
            for name, values in seen.parts.items()
        },
        transformed=seen.transformed,
        fingerprint=_fingerprint(seen),
        levels={name: v[:0] for name, v in seen.parts.items() if isinstance(v, Labels)},
        memory=seen.memory,
        n_obs=seen.count,
        log_weight=seen.log_weight,
        independent_count=seen.independent_count,
        group_means=group_means,
        group_weights=group_weights,
        strata=None if seen.strata is None else seen.strata[:0],
        spelled=seen.spelled,
        zero_columns=zero_columns,
        notes=(*seen.notes, *aliased_note(spec, columns, kept, anchor)),
    )  # fmt: skip
    rowmap = arrange([g.rows for g in grouped], [len(f.columns) for f in factors], nested)
    standard = _transformed(raw, basis.matrix)
    rows = Rows(standard[None], terms, None if weights is None else weights[None])
    if spec.relating:
        from partialpool.design.related import related

        return related(design, Sample(seen, rowmap, rows))
    return with_repeated_measures(design, Sample(seen, rowmap, rows))


def _transformed(raw: Array, matrix: Array) -> Array:
    """matrixᵀ · raw, written over `raw`: fresh memory costs more than the product does."""
    width = matrix.shape[1]

    def transform(part: slice) -> None:
        raw[:width, part] = matrix.T @ raw[:, part]

    with work.threads_for(raw.size * width * (width > 30)):  # BLAS shares out only wide products
        is_long = width <= 30 and raw.shape[1] > work.THREADED_ROWS
        work.side_by_side(transform, chunks(raw.shape[1], width if is_long else 20), is_long)
    return raw[:width]


def _fingerprint(seen: Observations) -> Array:
    mean = weighted_mean(seen.response, seen.weights)
    gaps = seen.response - mean
    if seen.weights is None:
        return np.array([mean, np.sqrt(gaps @ gaps / len(gaps))])
    return np.array([mean, np.sqrt(weighted_mean(gaps * gaps, seen.weights))])


def _part_mean(values: Values, weights: Array | None) -> Array:
    if isinstance(values, Labels):
        counts = np.bincount(values.codes, weights)
        return counts / counts.sum()
    return weighted_mean(values, weights)
