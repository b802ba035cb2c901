"""Simulated studies of proportions."""

from dataclasses import fields

import numpy as np

from partialpool.base.arrays import Array
from partialpool.engine.grouping import Grouping
from partialpool.engine.layout import arrange
from partialpool.engine.patterns import Pattern, Patterns
from partialpool.families import family_named
from partialpool.families.tally import Tally
from partialpool.fitting.generalised.curves import ExactGroups
from partialpool.fitting.generalised.merged import Coordinates, MergedRows
from partialpool.plan.assumptions import Assumptions
from partialpool.plan.outcomes import NODES, Outcomes, covers
from partialpool.posterior.curves import Curves
from partialpool.posterior.rules import midpoints, normalised
from partialpool.posterior.variances import sd_nodes


def binomial_runs(given: Assumptions, runs: int, rng: np.random.Generator, known: bool) -> Outcomes:
    """Runs share one grid over the mean and τ, and groups with equal counts share their curves."""
    assert given.mean is not None
    family, groups = family_named("binomial"), len(given.n)
    centre = float(family.link.predictor(np.array(given.mean)))
    truth = family.mean(rng.normal(centre, given.tau, (runs, groups)))
    events = rng.binomial(given.n, truth)
    pairs, which = np.unique(
        np.array([events.ravel(), np.tile(given.n, runs)], float), axis=1, return_inverse=True
    )
    which, count = which.reshape(runs, groups), pairs.shape[1]
    t, taus, betas, volumes = _binomial_grid(given, centre, known)
    patterns, ones = Patterns((Pattern((1,), np.eye(1)),)), np.ones((1, count))
    merged = MergedRows(
        coordinates=Coordinates(patterns, family),
        rowmap=arrange([Grouping(np.arange(count), count)], [1], {}),
        fixed=ones,
        offset=np.zeros(count),
        terms=(ones[None],),
        tally=Tally(*pairs),
        totals=np.zeros(1),
    )
    nodes = np.column_stack([patterns.of_entries(taus), betas])
    curves = ExactGroups(merged, np.zeros(count)).conditionals(nodes, np.arange(count))
    tallies = np.bincount(
        (which + count * np.arange(runs)[:, None]).ravel(), minlength=runs * count
    ).reshape(runs, count)
    logs = tallies @ curves.log_evidence.T
    # As in a fit, the prior on τ gains a tail when under three groups have both outcomes.
    short = np.clip(3 - ((events > 0) & (events < given.n)).sum(axis=1), 0, 3)[:, None]
    typical = np.median(given.information) ** -0.5
    log_prior = 0.0 if known else sd_nodes(t, _finest(given), typical, short)[1]
    weights = normalised(logs + volumes + log_prior)
    pooled = np.take_along_axis(
        weights @ curves.moments(lambda b: family.mean(betas[:, None] + b))[0], which, axis=1
    )
    flat = Curves(
        *(
            getattr(curves, f.name).reshape(*[-1] * (f.name == "masses"), 1, len(taus) * count)
            for f in fields(curves)
        )
    )

    def below(nodes: Array) -> Array:
        effects = family.link.predictor(truth) - betas[nodes, None]
        return flat.cdf(effects.reshape(1, -1), (nodes[:, None] * count + which).ravel())[
            0
        ].reshape(runs, groups)

    edges = np.cumsum(weights, axis=1)
    picks = [np.minimum((edges < (i + 0.5) / 48).sum(axis=1), len(taus) - 1) for i in range(48)]
    best, totals = logs.argmax(axis=1), events.sum(axis=1, keepdims=True)
    covered = [
        _wilson(events, given.n, truth),
        _wilson(totals, given.n.sum(), truth),
        covers(np.mean(list(map(below, picks)), axis=0)),
    ]
    return Outcomes(
        truth,
        [events / given.n, totals / given.n.sum(), pooled],
        covered,
        taus[best] < 1e-5,
        covers(below(best)),
    )


def _wilson(events: Array, trials: Array, truth: Array) -> Array:
    return (events - trials * truth) ** 2 <= 1.959964**2 * trials * truth * (1 - truth)


def _finest(given: Assumptions) -> float:
    return float(given.information.max() ** -0.5)


def _binomial_grid(
    given: Assumptions, centre: float, known: bool
) -> tuple[Array, Array, Array, Array]:
    """The rule's t, τ, the mean and the log volume of nodes that cover any likely run."""
    finest = _finest(given)
    t, widths = np.arcsinh([given.tau / finest]), np.ones(1)
    if not known:
        span = 12 / np.sqrt(2 * len(given.n)) / max(1 - given.borrowed.mean(), 0.3)
        low, high = max(t[0] - span, 0), min(t[0] + span, np.arcsinh(30 / finest))
        # τ = 0 has no volume, but is where the likelihood may peak.
        t = np.append(1e-6 / finest, midpoints(low, high, NODES))
        widths = np.append(1e-300, np.ones(NODES))
    taus = finest * np.sinh(t)
    errors = np.array([(1 / (given.errors + tau**2)).sum() ** -0.5 for tau in (*taus, given.tau)])
    reach = 4.5 * errors[-1] + 5 * errors[:-1]
    betas = centre + reach[:, None] * np.linspace(-1, 1, 41)
    return t.repeat(41), taus.repeat(41), betas.ravel(), np.log(widths * reach).repeat(41)
