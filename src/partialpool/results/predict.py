"""Predictions for new rows, in groups that were seen or are new."""

import ast
from dataclasses import replace
from typing import cast

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError, listing, require_choice, require_number
from partialpool.data.labels import Labels
from partialpool.data.request import Loaded, Request, Role, folded
from partialpool.data.source import Source
from partialpool.data.table import Table
from partialpool.design.cleaning import Cleaner
from partialpool.design.new_rows import NewRows, new_rows, prediction_requests
from partialpool.design.outcomes import whole_counts
from partialpool.design.spec import Spec
from partialpool.families.family import Family
from partialpool.fitting.fitted import Fitted
from partialpool.posterior.given import Given
from partialpool.posterior.mixture import Mixture
from partialpool.posterior.query import Query, pieces
from partialpool.posterior.thinning import thinned
from partialpool.results.extra_zeros import of_new_rows
from partialpool.results.new_groups import Asked, summary
from partialpool.results.units import Units, require_finite, stacked


def predict(
    fitted: Fitted, source: Source, interval: str, level: float, given: Given, effects: bool = True
) -> tuple[Table, dict[str, Labels]]:
    """The predictions, and each row's groups. Without `effects`, the population's own line."""
    require_choice("interval", interval, ("mean", "observation"))
    design = fitted.design
    spec = fitted.design.spec
    spec.require_outcomes("predict()")
    is_observation = interval == "observation"
    if is_observation and not effects:
        raise PartialPoolError(
            'Every observation is in some group, so interval="observation" needs the effects. For '
            "one in a new group, give it a label that the fit never saw."
        )
    predictors, keys = prediction_requests(design), spec.formula.keys
    present = set(map(folded, source.names([name for name, _ in predictors] + keys)))
    has_keys = effects and (not spec.numbered or "row" in present)
    extras = _observation_requests(fitted, present) if is_observation else []
    requests = [*predictors, *((key, Role.ID) for key in keys if has_keys), *extras]
    requests += [(spec.over, Role.EITHER)] if spec.over and has_keys else []
    loaded = source.load(list(dict.fromkeys(requests)) or [(source.names()[0], Role.ID)])
    unseen = Labels(np.full(loaded.size, -1), np.empty(0, object))
    ids = {key: cast(Labels, loaded.columns[key, Role.ID]) if has_keys else unseen for key in keys}
    only = Loaded({request: loaded.columns[request] for request in predictors})
    rows = new_rows(design, only, ids, loaded.size)
    if spec.over:
        from partialpool.results.over_time import placed_in_time

        fitted, rows = placed_in_time(fitted, rows, loaded if effects else None, given)
    seen = np.all([groups >= 0 for groups in rows.groups], axis=0)

    (query, units), sizes = of_new_rows(fitted, rows), None
    if not effects:  # a shape belongs to the groups' effects, so none is learned
        loadings = [replace(loading, terms=0 * loading.terms) for loading in query.loadings]
        query, given = replace(query, loadings=loadings), given or "normal"
    if spec.family.is_linear:
        noise = _noise(fitted, loaded, rows) if is_observation else None
        query = _with_intercepts(fitted, replace(query, noise=noise), rows, effects)
    elif is_observation:
        sizes = _sizes(fitted, loaded, rows)
    posterior, parts = fitted.posterior(given), []
    is_plain = sizes is None and units.doubt is None
    query, which = _distinct(query) if is_plain else (query, slice(None))
    is_new = _first_of(~seen[rows.complete], which, len(query))
    posterior = thinned(
        posterior, query, (1 - require_number("level", level, above=0, below=1)) / 2
    )
    for part in pieces(posterior, len(query)):
        mixture = posterior.marginal(query[part]).mixture
        asked = Asked(query[part], units[part], is_new[part])
        found = summary(fitted, asked, mixture, level, given)
        if sizes is not None:
            covariates = None if rows.covariates is None else rows.covariates[:, part]
            family = fitted.family.for_rows(covariates)
            found = _new_outcomes(family, units, mixture, found, sizes[part], level)
        parts.append(found)
    columns = {name: np.full(loaded.size, np.nan) for name in ("estimate", "se", "lower", "upper")}
    for name, values in require_finite(stacked(parts), "a new row").items() if parts else ():
        columns[name][rows.complete] = values[which]
    return Table({**columns, "seen": seen}), ids if has_keys else {}


def _first_of(values: Array, which: Array | slice, count: int) -> Array:
    first = np.zeros(count, values.dtype)
    first[which] = values
    return first


def _distinct(query: Query) -> tuple[Query, Array | slice]:
    """Many rows often ask the same question. A hash finds them, and is then checked."""
    if len(query) < 2000:
        return query, slice(None)
    lines = [*query.fixed, query.offset, *([] if query.noise is None else [query.noise])]
    lines += [line for x in query.loadings for line in (x.groups.astype(float), *x.terms[0])]
    if any(len(np.unique(line[:2000])) > 1900 and (line % 1).any() for line in lines):
        return query, slice(None)
    multipliers = np.random.default_rng(0).integers(1, 2**63, len(lines), np.uint64) * 2 + 1
    key = np.zeros(len(query), np.uint64)
    for line, multiplier in zip(lines, multipliers, strict=True):
        key = (key ^ (key >> 29) ^ line.view(np.uint64)) * multiplier
    _, first, which = np.unique(key, return_index=True, return_inverse=True)
    if not all(np.array_equal(line[first][which], line) for line in lines):
        return query, slice(None)
    return query[first], which


def _observation_requests(fitted: Fitted, present: set[str]) -> list[Request]:
    """A new observation's precision. Weights and sizes default to one."""
    spec = fitted.design.spec
    optional = [
        name
        for name in (spec.weights, spec.out_of, spec.exposure)
        if name and folded(name) in present
    ]
    requests = [(name, Role.NUMBER) for name in (*optional, spec.se) if name]
    requests += _trial_requests(spec, present)
    return requests + [(spec.variance_by, Role.ID)] if spec.variance_by else requests


def _cancelled(spec: Spec) -> list[Request]:
    """In cbind(k, n - k) the trials do not depend on k, which a new row need not have."""
    successes, failures = spec.formula.response
    match failures.tree:
        case ast.BinOp(total, ast.Sub(), ast.Name(name)) if name == successes.name:
            names = {node.id for node in ast.walk(total) if isinstance(node, ast.Name)}
            return [] if name in names else [(name, Role.NUMBER)]
    return []


def _trial_requests(spec: Spec, present: set[str]) -> list[Request]:
    if len(spec.formula.response) == 1:
        return []
    requests = [request for part in spec.formula.response for request in part.requests(Role.NUMBER)]
    requests = [request for request in requests if request not in _cancelled(spec)]
    if absent := [name for name, _ in requests if folded(name) not in present]:
        raise PartialPoolError(
            f"A new observation's interval depends on its trials, so the new rows need "
            f'{listing(absent)}. interval="mean" does not.'
        )
    return requests


def _sizes(fitted: Fitted, loaded: Loaded, rows: NewRows) -> Array:
    """Each new count's trials or exposure."""
    design, spec = fitted.design, fitted.design.spec
    is_bounded = spec.family.has_trials
    name = spec.out_of or spec.exposure
    if len(spec.formula.response) == 2:
        zeros = dict.fromkeys(_cancelled(spec), np.zeros(loaded.size))
        cleaner = Cleaner(Loaded({**loaded.columns, **zeros}))
        counts = [np.asarray(cleaner.evaluate(p, Role.NUMBER)) for p in spec.formula.response]
        name = " + ".join(part.name for part in spec.formula.response)
        loaded = Loaded({(name, Role.NUMBER): counts[0] + counts[1]})
    elif is_bounded and not name and design.log_weight == 0:
        name = spec.weights  # they were the trials of a proportion, and so left no weights
    sizes = _positive(loaded, name, rows)
    return whole_counts(Cleaner(loaded), str(name), sizes) if is_bounded else sizes


def _positive(loaded: Loaded, name: str | None, rows: NewRows) -> Array:
    if name is None or (name, Role.NUMBER) not in loaded.columns:
        return np.ones(int(rows.complete.sum()))
    cleaner = Cleaner(loaded)
    values = cleaner.number(name).astype(float)
    cleaner.refuse(
        ~((values > 0) & np.isfinite(values)) & rows.complete,
        name,
        values,
        "a new observation needs a positive value",
    )
    return values[rows.complete]


def _noise(fitted: Fitted, loaded: Loaded, rows: NewRows) -> Array:
    """Each new residual's variance, over σ²."""
    spec, ratios = fitted.design.spec, fitted.estimates.sigma_ratios
    noise = _positive(loaded, spec.se, rows) ** 2 / _positive(loaded, spec.weights, rows)
    if spec.robust:  # σ is then a scale, and the posterior's is that of a working model
        noise *= spec.noise.variance * (fitted.estimates.sigma or 0) ** 2 / fitted.point.variance[0]
    if spec.variance_by and ratios is not None and fitted.design.strata is not None:
        strata = loaded.columns[spec.variance_by, Role.ID]
        assert isinstance(strata, Labels)
        variances = np.append(ratios**2, np.mean(ratios**2))  # the last is for a new stratum
        noise *= variances[strata.recoded(fitted.design.strata)[rows.complete]]
    return np.asarray(noise)


def _with_intercepts(fitted: Fitted, query: Query, rows: NewRows, effects: bool) -> Query:
    """Adds the uncertainty of an unpooled intercept: its own error, or the groups' spread."""
    design = fitted.design
    if design.group_means is None or design.group_weights is None:
        return query
    finest = design.finest
    centred = design.group_means - design.group_means.mean(axis=1, keepdims=True)
    levels = np.append(-fitted.estimates.beta, 1) @ design.basis.apply(centred)
    spread = levels.var(ddof=1) / len(levels) if len(levels) > 1 else np.nan  # of their mean
    if effects:
        spread *= len(levels) + 1
    variances = np.append(1 / design.group_weights, spread / fitted.point.variance[0])
    own = variances[rows.groups[finest][rows.complete]]
    if np.isnan(own).any():
        raise PartialPoolError("One group's intercept says nothing about a new group's.")
    return replace(query, noise=own if query.noise is None else own + query.noise)


def _new_outcomes(
    family: Family,
    units: Units,
    mixture: Mixture,
    mean: dict[str, Array],
    sizes: Array,
    level: float,
) -> dict[str, Array]:
    """A new outcome over its size. Its distribution is averaged over quantiles of the predictor."""
    from scipy.special import ndtr

    scores = np.linspace(-3.6, 3.6, 13)
    knots = np.array([mixture.quantile(float(ndtr(z))) for z in scores])
    # Between two neighbouring means, an outcome's distribution must not move by a whole SD.
    ends = units.natural(knots[[3, -4]])
    noise = np.sqrt(np.maximum(family.variance(ends, sizes), 1e-300)).min(axis=0)
    count = int(np.clip(12 * ((ends[1] - ends[0]) * sizes / noise).max(), 25, 193))
    fine = np.linspace(-3.6, 3.6, count)
    between = np.array([np.interp(fine, scores, unit) for unit in np.eye(len(scores))]).T
    means, shares = units.natural(between @ knots), np.exp(-(fine**2) / 2)
    shares /= shares.sum()

    tail = (1 - level) / 2
    lower, upper = family.quantiles(np.array([tail, 1 - tail]), shares, means, sizes) / sizes
    variance = mean["se"] ** 2 + shares @ family.variance(means, sizes) / sizes**2
    return mean | {"se": np.sqrt(variance), "lower": lower, "upper": upper}
