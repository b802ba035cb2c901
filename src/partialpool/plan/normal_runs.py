"""Simulated studies of means or slopes.

A run needs only each group's own value and the within-group sum of squares, so those are drawn.
"""

import numpy as np
from scipy import special

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError
from partialpool.engine.covariance import Loading
from partialpool.engine.grouping import Grouping
from partialpool.engine.layout import arrange
from partialpool.engine.newton import chunks
from partialpool.engine.patterns import Pattern, Patterns
from partialpool.engine.products import Products
from partialpool.engine.solution import Solution
from partialpool.fitting.integrators.closed_form import log_marginal, posterior_df
from partialpool.fitting.linear import search
from partialpool.fitting.linear.likelihood import Likelihood
from partialpool.fitting.prior import prior_for
from partialpool.plan.assumptions import Assumptions
from partialpool.plan.outcomes import NODES, Outcomes, covers
from partialpool.posterior.mixture import NormalMixture
from partialpool.posterior.rules import midpoints, normalised
from partialpool.posterior.variances import chi_square_nodes, sd_nodes


def normal_runs(given: Assumptions, runs: int, rng: np.random.Generator, known: bool) -> Outcomes:
    groups = len(given.n)
    information = given.information
    df = given.within_df.sum()
    if not (df or known):
        raise PartialPoolError(
            "With so few rows in every group, σ cannot be estimated. Add rows, or use known=True."
        )
    truth = rng.normal(0, given.tau / given.sigma, (runs, groups))
    own = rng.normal(truth, information**-0.5)
    within = rng.chisquare(df, runs) if df else np.zeros(runs)
    model = normal_likelihood(given, own, within, known)
    minimum, at = search.minimise_each(model)
    common = (own @ information / information.sum())[:, None]
    squares = within + (own - common) ** 2 @ information
    reach = (
        [1.959964] * 2
        if known
        else [
            special.stdtrit(d, 0.975) * np.sqrt(s / d)[:, None]
            for s, d in ((within, df), (squares, df + groups - 1))
        ]
    )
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
    covered.append(covers(mixture.cdf(truth.ravel())[0]).reshape(runs, groups))
    return Outcomes(
        truth * given.sigma,
        [e * given.sigma for e in estimates],
        covered,
        minimum.x.sum(axis=1) == 0,
        plug_in,
    )


def normal_likelihood(given: Assumptions, own: Array, within: Array, known: bool) -> Likelihood:
    """From `[runs, groups]` own values and `[runs]` within-group sums of squares, both over σ."""
    runs, groups = own.shape
    layout = arrange([Grouping(np.arange(groups), groups)], [1], {}).layout
    columns = np.stack([np.ones_like(own), own], axis=1)[:, None]
    gram = np.zeros((runs, 2, 2))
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
    pattern = Pattern(
        (1,),
        np.eye(1) / np.sqrt(given.information.mean()),
        given.tau / given.sigma * np.sqrt(given.information.mean()) if known else None,
    )
    return Likelihood(
        products,
        Patterns((pattern,)),
        groups + given.within_df.sum(),
        0.0,
        True,
        1.0 if known else None,
    )


def _moments(solution: Solution) -> tuple[Array, Array, Array]:
    """Each group's mean, and its variances over σ²: with the population known, and from the
    population.
    """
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
    prior = prior_for(model.patterns, model.products.select(slice(1)))
    unit = np.sqrt(model.products.chain.mean())  # of the parameter, for an SD of 1
    finest = model.products.finest * unit
    middle = np.arcsinh(np.sinh(x[:, 0]) / finest)
    spread = np.minimum(
        np.sqrt(2 / np.maximum(hessian[:, 0, 0], 2))
        * np.cosh(x[:, 0])
        / (finest * np.cosh(middle)),
        0.5,
    )
    low = np.maximum(middle - 7 * spread - 6 / groups, 0)
    high = middle + 5 * spread + 8 / max(groups - 2, 1)
    t = midpoints(low, high, NODES)
    ratios, log_prior = sd_nodes(t, finest, unit * prior.tail_scales, prior.shortfalls)
    ratios, found = ratios.reshape(-1, 1), []
    for part in chunks(len(ratios), 3 * groups):
        at = model.evaluate(
            model.patterns.of_entries(ratios[part]), np.arange(part.start, part.stop) % runs
        )
        mean, alone, shared = _moments(at.solution)
        found.append(
            (
                log_marginal(model, prior, at),
                mean,
                (alone + shared) * at.solution.rss[:, None],
            )
        )
    logs, means, variances = (
        np.concatenate(same).reshape(NODES, -1) for same in zip(*found, strict=True)
    )
    weights = normalised((logs + log_prior).T).T.repeat(groups, axis=1)
    node, chi_square, share = chi_square_nodes(posterior_df(model, prior), NODES, 1)
    return NormalMixture(
        weights[node] * share[:, None], means[node], variances[node] / chi_square[:, None]
    )
