"""One Gaussian model, fitted to each of many responses.

The design is coded once. Each response is reduced to its least-squares residuals over their own
scale, a missing value gets a weight of 0, and the responses go through the engine as one batch.
One whose gaps could change the model, or whose optimum is in doubt, is fitted alone instead.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from partialpool.base import memory, work
from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError, counted, listing
from partialpool.base.frozen import frozen
from partialpool.data.interface import Source
from partialpool.data.request import Loaded, Role
from partialpool.data.table import Table
from partialpool.design.build import build
from partialpool.design.cleaning import Cleaner
from partialpool.design.design import Design, Sample
from partialpool.design.imprinting import dropped_columns, null_space_of
from partialpool.design.observations import observe
from partialpool.design.spec import Spec
from partialpool.engine import newton
from partialpool.engine.products import cross_products
from partialpool.fitting.choice import fit_model
from partialpool.fitting.integrators.closed_form import checked_likelihood, likelihood_of
from partialpool.fitting.linear.likelihood import Likelihood
from partialpool.fitting.linear.many import minimise_many
from partialpool.inference.multiplicity import adjusted
from partialpool.results.population import fixed_table, satterthwaite, t_columns

_BATCHED_UP_TO = 20_000  # the cost of one evaluation, beyond which a batch saves nothing
_BATCH = 2_000_000  # numbers in a batch's rows
_STEP = 1e-4
_SEED = 0x9E3779B97F4A7C15  # of the placeholder response: no simulated predictor will share it


@frozen
class _Results:
    """Filled in as they are found. What could not be estimated stays NaN."""

    estimate: Array  # [responses, terms], as are the next two
    se: Array
    df: Array
    sigma: Array
    loglik: Array


def fit_each(spec: Spec, source: Source, names: Sequence[str]) -> tuple[Table, list[str]]:
    """The table, and notes on what was left out. The response in `spec` is a placeholder."""
    design, sample, responses = _read(spec, source, names)
    shape = len(names), len(design.kept)
    results = _Results(*np.full((3, *shape), np.nan), *np.full((2, len(names)), np.nan))
    is_done = np.zeros(len(names), bool)
    if checked_likelihood(design, sample).cost <= _BATCHED_UP_TO:
        size = max(_BATCH // sample.rows.columns.size, 1)
        for start in range(0, len(names), size):
            work.report(f"response {start + 1:,} of {len(names):,}")
            batch = np.arange(start, min(start + size, len(names)))
            is_done[_fit_together(design, sample, responses[batch], batch, results)] = True
    causes: dict[str, list[str]] = {}
    for index in np.flatnonzero(~is_done).tolist():
        work.report(f"response {index + 1:,} of {len(names):,}")
        try:
            _fit_alone(design, sample, responses[index], index, results)
        except PartialPoolError as error:
            cause = str(error).replace(f" {spec.response_name!r}", "")
            causes.setdefault(cause, []).append(names[index])
    notes = [
        f"No fit for {counted(len(failed), 'response')} ({listing(failed)}). {cause}"
        for cause, failed in list(causes.items())[:5]
    ]
    if rest := sum(map(len, list(causes.values())[5:])):
        notes.append(f"No fit for {counted(rest, 'other response')} either.")
    if np.isnan(results.loglik).all():
        raise PartialPoolError(" ".join(notes))
    return _table(design, names, results), [*design.notes, *notes]


def _read(spec: Spec, source: Source, names: Sequence[str]) -> tuple[Design, Sample, Array]:
    """The shared design, and the `[responses, rows]` values on its rows."""
    placeholder = spec.response_name, Role.NUMBER
    shared = [request for request in spec.requests() if request != placeholder]
    own = [(name, Role.NUMBER) for name in names]
    loaded = source.load(list(dict.fromkeys([*shared, *own])))
    memory.require(16 * loaded.size * len(names), f"{len(names):,} responses", "Fit fewer at once.")
    responses = np.array([loaded.columns[request] for request in own], float)
    for index in np.flatnonzero(np.isinf(responses).any(axis=1)):
        Cleaner(Loaded({own[index]: responses[index]})).missing()  # words the refusal
    columns = {request: loaded.columns[request] for request in shared}
    columns[placeholder] = np.random.default_rng(_SEED).normal(size=loaded.size)
    design, sample = build(spec, observe(spec, replace(loaded, columns=columns)))
    positions = sample.observations.positions
    return design, sample, responses if positions is None else responses[:, positions]


def _fit_together(
    design: Design, sample: Sample, responses: Array, batch: Array, results: _Results
) -> Array:
    """Gives the members of `batch` that it fitted."""
    seen, fixed = sample.observations, sample.rows.columns[0, :-1]
    is_present = ~np.isnan(responses)
    precision = np.ones(fixed.shape[1]) if seen.precision is None else seen.precision
    weights = precision[None] if is_present.all() else is_present * precision
    y = np.where(is_present, responses - (0.0 if seen.offset is None else seen.offset), 0.0)

    gram = (weights[:, None] * fixed) @ fixed.T
    is_regular = np.broadcast_to(_keeps_the_model(sample, weights > 0, gram), len(batch))
    least_squares = np.matvec(np.linalg.pinv(gram, hermitian=True), (weights * y) @ fixed.T)
    left = (y - least_squares @ fixed) * is_present
    scale = np.sqrt(np.vecdot(weights * left, left) / is_present.sum(axis=1).clip(1))
    (kept,) = np.nonzero(is_regular & (scale > 1e-9 * np.sqrt(np.mean(weights * y**2, axis=1))))
    if not len(kept):
        return kept
    columns = np.repeat(sample.rows.columns, len(kept), axis=0)
    columns[:, -1] = left[kept] / scale[kept, None]
    rows = replace(sample.rows, columns=columns)
    if not is_present.all():
        rows = replace(rows, weights=weights[kept])
    left_out = (~is_present[kept]).sum(axis=1)
    model = replace(likelihood_of(design, cross_products(sample.rowmap, rows)), left_out=left_out)

    with np.errstate(all="ignore"):  # a response that misbehaves is not trusted
        found, is_trusted = minimise_many(model)
    (problems,) = np.nonzero(is_trusted)
    done, mapping = kept[problems], design.coefficient_map / design.scale
    if not len(done):
        return done
    x, scale, rows_used = found.x[problems], scale[done], model.df - left_out[problems]
    beta, variance, sigma, deviance = _at(model, mapping, x, problems)
    slopes = [
        _at(model, mapping, x + step, problems)[1] - _at(model, mapping, x - step, problems)[1]
        for step in _STEP * np.eye(x.shape[1])
    ]
    deviance += 2 * rows_used * np.log(scale) + ~is_present[done] @ np.log(precision)
    if model.restricted:
        deviance -= 2 * np.log(abs(design.basis.matrix[design.kept].diagonal())).sum()
    index = batch[done]
    results.estimate[index] = (least_squares[done] + scale[:, None] * beta) @ mapping.T
    results.se[index] = scale[:, None] * np.sqrt(variance)
    results.df[index] = satterthwaite(
        np.stack(slopes, axis=1) / (2 * _STEP * variance[:, None]),
        newton.covariance_of(found.hessian[problems]),
        rows_used[:, None] if model.is_profiled else np.inf,
    )
    results.sigma[index], results.loglik[index] = scale * sigma, -deviance / 2
    return index


def _keeps_the_model(sample: Sample, is_present: Array, gram: Array) -> Array:
    """Whether each response's rows still fix every coefficient, with groups and rows to spare."""
    sizes = np.linalg.eigvalsh(gram)
    is_regular = sizes.min(axis=1, initial=np.inf) > 1e-6 * sizes.max(axis=1, initial=0)
    for groups, terms in zip(sample.rowmap.factors, sample.rows.terms, strict=True):
        count = (groups.sum(1.0 * is_present) > 0).sum(axis=1)
        is_regular &= count > max(gram.shape[1], 1)
        is_regular &= is_present.sum(axis=1) > count * terms.shape[1] + gram.shape[1]
    return np.asarray(is_regular | is_present.all(axis=1))


def _at(model: Likelihood, mapping: Array, x: Array, problems: Array) -> tuple[Array, ...]:
    """Each problem's β, the variances of the user's coefficients, σ, and the deviance."""

    def one_chunk(x: Array, problems: Array) -> tuple[Array, ...]:
        at = model.evaluate(x, problems)
        relative = np.vecdot(mapping @ at.solution.beta_covariance, mapping)
        variance = at.variance[:, None] * relative
        return at.solution.beta, variance, np.sqrt(at.variance), model.deviance(at)

    return tuple(newton.in_chunks(one_chunk, x, model.cost, problems))


def _fit_alone(
    shared: Design, sample: Sample, response: Array, index: int, results: _Results
) -> None:
    """The levels stay those of the shared design, so that a term means one thing throughout."""
    (rows,) = np.nonzero(~np.isnan(response))
    if not len(rows):
        raise PartialPoolError("Every value is missing.")
    seen = replace(sample.observations, response=response).take(rows)
    seen = replace(
        seen,
        keys={name: key.compacted() for name, key in seen.keys.items()},
        log_weight=0.0 if seen.precision is None else float(np.log(seen.precision).sum()),
    )
    design, sample = build(shared.spec, seen)
    fitted = fit_model(design, sample)
    null_space = null_space_of(design, sample)
    assert null_space is not None
    is_tied = np.asarray(null_space[:, np.isin(dropped_columns(design), shared.kept)].any(axis=1))
    is_estimable = np.isin(design.kept, shared.kept) & ~is_tied[design.kept]
    table = fixed_table(fitted).take(is_estimable)
    terms = np.searchsorted(shared.kept, design.kept[is_estimable])
    for name in ("estimate", "se", "df"):
        getattr(results, name)[index, terms] = table[name]
    if design.repeated is None:
        results.sigma[index] = design.scale * fitted.estimates.scalars["sigma"]
    results.loglik[index] = fitted.estimates.loglik


def _table(design: Design, names: Sequence[str], results: _Results) -> Table:
    columns = t_columns(results.estimate, results.se, results.df)
    columns["fdr"] = np.full(results.se.shape, np.nan)
    for p, fdr in zip(columns["p"].T, columns["fdr"].T, strict=True):
        fdr[~np.isnan(p)] = adjusted(p[~np.isnan(p)], "fdr")
    count = len(design.kept)
    sigma = results.sigma if design.repeated is None else np.nan * results.sigma
    return Table(
        {
            "response": np.array(names, object).repeat(count),
            "term": np.tile(np.array(design.terms, object), len(names)),
            **{name: values.ravel() for name, values in columns.items()},
            "sigma": sigma.repeat(count),
            "loglik": results.loglik.repeat(count),
        }
    )
