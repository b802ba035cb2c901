"""Three estimators against a known truth, with every run in one batch of the fitting engine.

A Gaussian run needs only each group's own value and the within-group sum of squares, so those are
drawn directly. An interval covers the truth when the posterior's distribution function there lies
between its tails, so no quantile is ever found.
"""

from dataclasses import dataclass, fields

import numpy as np
from scipy import special

from partialpool.base import work
from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError
from partialpool.data.table import Table
from partialpool.engine.covariance import Loading
from partialpool.engine.grouping import Grouping
from partialpool.engine.layout import arrange
from partialpool.engine.newton import chunks
from partialpool.engine.parameters import Parameters, Shape
from partialpool.engine.products import Products
from partialpool.engine.solution import Solution
from partialpool.inference.validation import ESTIMATORS
from partialpool.models.cells import Cells
from partialpool.models.exact import ExactGroups
from partialpool.models.families import Logit
from partialpool.models.gaussian import log_marginal, posterior_df
from partialpool.models.likelihood import Likelihood
from partialpool.models.prior import prior_for
from partialpool.plan.assumptions import Assumptions
from partialpool.posterior.curves import Curves
from partialpool.posterior.mixture import NormalMixture
from partialpool.posterior.rules import normalised
from partialpool.posterior.variances import chi_square_nodes

_NODES = 20


@dataclass(frozen=True)
class Outcomes:
    """Arrays are `[runs, groups]`, with one for each estimator in the lists."""

    truth: Array
    estimates: list[Array]
    covered: list[Array]
    is_zero: Array  # `[runs]`: whether τ was estimated at zero
    plug_in_covered: Array  # by the textbook interval, which treats the estimates as known


def simulate(given: Assumptions, runs: int, seed: int, known: bool) -> Table:
    if len(given.n) < 2 and not known:
        raise PartialPoolError(
            "Estimating τ needs two or more groups: give groups=, or use known=True."
        )
    rng, scores = np.random.default_rng(seed), []
    for part in chunks(runs, len(given.n) * (1 if known else 4)):
        work.report(f"run {part.start + 1:,} of {runs:,}")
        found = (_normal_runs if given.mean is None else _binomial_runs)(
            given, part.stop - part.start, rng, known
        )
        each = [
            *((estimate - found.truth) ** 2 for estimate in found.estimates),
            *found.covered,
            found.plug_in_covered,
        ]
        scores.append(
            np.array(
                [*(np.broadcast_to(s, found.truth.shape).mean(axis=1) for s in each), found.is_zero]
            )
        )
    mean, se = np.hstack(scores).mean(axis=1), np.hstack(scores).std(axis=1, ddof=1) / np.sqrt(runs)
    columns = {
        "squared_error": mean[:3],
        "squared_error_se": se[:3],
        "coverage": mean[3:6],
        "coverage_se": se[3:6],
    }
    if not known:
        columns |= {
            name: np.array([np.nan, np.nan, mean[i]])
            for name, i in (("tau_zero", 7), ("plug_in_coverage", 6))
        }
    return Table({"estimator": np.array(ESTIMATORS, object), **columns})


def _covers(below: Array) -> Array:
    return abs(below - 0.5) <= 0.475


def normal_likelihood(given: Assumptions, own: Array, within: Array, known: bool) -> Likelihood:
    """From `[runs, groups]` own values and `[runs]` within-group sums of squares, both over σ."""
    runs, groups = own.shape
    layout = arrange([Grouping(np.arange(groups), groups)], [1], {}).layout
    columns, gram = np.stack([np.ones_like(own), own], axis=1)[:, None], np.zeros((runs, 2, 2))
    gram[:, 1, 1] = within
    products = Products(
        layout,
        given.information[None, None, None],
        (),
        (),
        (),
        (columns * given.information,),
        columns,
        gram,
    )
    shape = Shape(
        (1,),
        np.eye(1) / np.sqrt(given.information.mean()),
        given.tau / given.sigma * np.sqrt(given.information.mean()) if known else None,
    )
    return Likelihood(
        products,
        Parameters((shape,)),
        groups + given.within_df.sum(),
        0.0,
        True,
        1.0 if known else None,
    )


def _normal_runs(given: Assumptions, runs: int, rng: np.random.Generator, known: bool) -> Outcomes:
    groups, information, df = len(given.n), given.information, given.within_df.sum()
    if not (df or known):
        raise PartialPoolError(
            "With so few rows in every group, σ cannot be estimated. Add rows, or use known=True."
        )
    truth = rng.normal(0, given.tau / given.sigma, (runs, groups))
    own, within = (
        rng.normal(truth, information**-0.5),
        rng.chisquare(df, runs) if df else np.zeros(runs),
    )
    model = normal_likelihood(given, own, within, known)
    minimum, at = model.minimise_each()
    common = (own @ information / information.sum())[:, None]
    squares = within + (own - common) ** 2 @ information
    reach = [1.959964] * 2 if known else [
        special.stdtrit(d, 0.975) * np.sqrt(s / d)[:, None] for s, d in ((within, df), (squares, df + groups - 1))
    ]  # fmt: skip
    covered = [
        abs(own - truth) <= reach[0] / np.sqrt(information),
        abs(common - truth) <= reach[1] / np.sqrt(information.sum()),
    ]
    mean, alone, shared = _moments(at.solution)
    plug_in = abs(mean - truth) <= 1.959964 * np.sqrt(alone * at.variance[:, None])
    mixture = (
        NormalMixture(np.ones((1, 1)), mean.reshape(1, -1), (alone + shared).reshape(1, -1))
        if known
        else integrated(model, minimum.x, minimum.hessian)
    )
    estimates = own, common, mixture.average(mixture.means).reshape(runs, groups)
    covered.append(_covers(mixture.cdf(truth.ravel())[0]).reshape(runs, groups))
    return Outcomes(
        truth * given.sigma,
        [e * given.sigma for e in estimates],
        covered,
        ~minimum.x.any(axis=1),
        plug_in,
    )


def _moments(solution: Solution) -> tuple[Array, Array, Array]:
    """Each group's mean, and its variances over σ²: with the population known, and from the population."""
    groups = solution.products.layout.sizes[0]
    loadings = [Loading(0, np.arange(groups), np.ones((1, 1, groups)))]
    mean, slopes = solution.predicted(np.ones((1, groups)), loadings)
    return (
        mean,
        solution.covariance.variance(loadings),
        solution.beta_covariance[:, 0] * slopes[:, 0] ** 2,
    )


def integrated(model: Likelihood, x: Array, hessian: Array) -> NormalMixture:
    """The default posterior of every run, by the midpoint rule on a range of each run's own."""
    runs, groups = len(x), model.products.layout.sizes[0]
    prior = prior_for(model.parameters, model.products.select(slice(1)))
    finest = model.finest * np.sqrt(model.products.chain.mean())
    middle = np.arcsinh(np.sinh(x[:, 0]) / finest)
    spread = np.minimum(
        np.sqrt(2 / np.maximum(hessian[:, 0, 0], 2))
        * np.cosh(x[:, 0])
        / (finest * np.cosh(middle)),
        0.5,
    )
    low, high = (
        np.maximum(middle - 7 * spread - 6 / groups, 0),
        middle + 5 * spread + 8 / max(groups - 2, 1),
    )
    t = low + (high - low) * (np.arange(_NODES)[:, None] + 0.5) / _NODES
    ratios, found = (finest * np.sinh(t)).reshape(-1, 1), []
    for part in chunks(len(ratios), 3 * groups):
        at = model.evaluate(np.arcsinh(ratios[part]), np.arange(part.start, part.stop) % runs)
        mean, alone, shared = _moments(at.solution)
        tail = prior.log_tail(ratios[part] / np.sqrt(model.products.chain.mean()))
        found.append(
            (
                log_marginal(model, prior, at) + tail,
                mean,
                (alone + shared) * at.solution.rss[:, None],
            )
        )
    logs, means, variances = (
        np.concatenate(same).reshape(_NODES, -1) for same in zip(*found, strict=True)
    )
    weights = normalised((logs + np.log(np.cosh(t))).T).T.repeat(groups, axis=1)
    node, chi_square, share = chi_square_nodes(posterior_df(model, prior), _NODES, 1)
    return NormalMixture(
        weights[node] * share[:, None], means[node], variances[node] / chi_square[:, None]
    )


def _binomial_runs(
    given: Assumptions, runs: int, rng: np.random.Generator, known: bool
) -> Outcomes:
    """Runs share one grid over the mean and τ, and groups with the same counts share their curves."""
    assert given.mean is not None
    family, groups = Logit(), len(given.n)
    centre = float(family.link(np.array(given.mean)))
    truth = family.mean(rng.normal(centre, given.tau, (runs, groups)))
    events = rng.binomial(given.n, truth)
    pairs, which = np.unique(
        np.array([events.ravel(), np.tile(given.n, runs)], float), axis=1, return_inverse=True
    )
    which, count = which.reshape(runs, groups), pairs.shape[1]
    taus, betas, volumes = _binomial_grid(given, centre, known)
    rowmap, ones = arrange([Grouping(np.arange(count), count)], [1], {}), np.ones((1, count))
    cells = Cells(
        "binomial",
        "logit",
        rowmap,
        ones,
        0 * ones[0],
        (ones[None],),
        pairs[0],
        pairs[1],
        0.0,
        np.empty((2, 0)),
    )
    exact = ExactGroups(cells, Parameters((Shape((1,), np.eye(1)),)), np.zeros(count))
    curves = exact.conditionals(np.column_stack([np.arcsinh(taus), betas]), np.arange(count))
    tallies = np.bincount(
        (which + count * np.arange(runs)[:, None]).ravel(), minlength=runs * count
    ).reshape(runs, count)
    logs = tallies @ curves.log_evidence.T
    # As in a fit, the prior on τ gains a tail when under three groups have both outcomes.
    short = np.clip(3 - ((events > 0) & (events < given.n)).sum(axis=1), 0, 3)[:, None] * (
        not known
    )
    weights = normalised(
        logs + volumes - short / 2 * np.log1p(taus**2 * np.median(given.information))
    )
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
        effects = family.link(truth) - betas[nodes, None]
        return flat.cdf(effects.reshape(1, -1), (nodes[:, None] * count + which).ravel())[
            0
        ].reshape(runs, groups)

    edges = np.cumsum(weights, axis=1)
    picks = [np.minimum((edges < (i + 0.5) / 48).sum(axis=1), len(taus) - 1) for i in range(48)]
    best, totals = logs.argmax(axis=1), events.sum(axis=1, keepdims=True)
    covered = [
        _wilson(events, given.n, truth),
        _wilson(totals, given.n.sum(), truth),
        _covers(np.mean(list(map(below, picks)), axis=0)),
    ]
    return Outcomes(
        truth,
        [events / given.n, totals / given.n.sum(), pooled],
        covered,
        taus[best] < 1e-5,
        _covers(below(best)),
    )


def _wilson(events: Array, trials: Array, truth: Array) -> Array:
    return (events - trials * truth) ** 2 <= 1.959964**2 * trials * truth * (1 - truth)


def _binomial_grid(given: Assumptions, centre: float, known: bool) -> tuple[Array, Array, Array]:
    """τ, the mean and the log volume of nodes that cover the posterior of any likely run."""
    finest, taus, widths = given.information.max() ** -0.5, np.array([given.tau]), np.ones(1)
    if not known:
        middle, reach = (
            np.arcsinh(given.tau / finest),
            12 / np.sqrt(2 * len(given.n)) / max(1 - given.borrowed.mean(), 0.3),
        )
        low, high = max(middle - reach, 0), min(middle + reach, np.arcsinh(30 / finest))
        t = low + (high - low) * (np.arange(_NODES) + 0.5) / _NODES
        # τ = 0 has no volume, but is where the likelihood may peak.
        taus, widths = np.append(1e-6, finest * np.sinh(t)), np.append(1e-300, np.cosh(t))
    errors = np.array([(1 / (given.errors + tau**2)).sum() ** -0.5 for tau in (*taus, given.tau)])
    reach = 4.5 * errors[-1] + 5 * errors[:-1]
    betas = centre + reach[:, None] * np.linspace(-1, 1, 41)
    return taus.repeat(41), betas.ravel(), np.log(widths * reach).repeat(41)
