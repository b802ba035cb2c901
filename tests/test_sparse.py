"""Counts with little information in each group, against sums over even grids."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, gammaln, log_expit, logit, logsumexp

import partialpool as pp


def even_rule(points):
    nodes = np.linspace(-6, 6, points)
    return nodes, -(nodes**2) / 2 - logsumexp(-(nodes**2) / 2)


def binary(seed, groups, size, sd=2.0, slope_sd=0.0, outer=0.0):
    """Groups lie four to a `block`, and three raters cross them."""
    rng = np.random.default_rng(seed)
    g, x = np.arange(groups).repeat(size), rng.normal(size=groups * size)
    x, rater = x - x.mean(), rng.permutation(len(g)) % 3
    eta = rng.normal(-0.7, sd, groups)[g] + rng.normal(0.7, slope_sd, groups)[g] * x
    eta += outer * (rng.normal(size=groups)[g // 4] + rater - 1)
    y = (rng.random(len(g)) < expit(eta)).astype(int)
    return pd.DataFrame({"y": y, "x": x, "g": g, "block": g // 4, "rater": rater})


def by_group(rows, beta, effects):
    """Each group's log-likelihood, where `effects` is `[rows or 1, ...]`."""
    shape = (-1,) + (1,) * (effects.ndim - 1)
    sign, x = (rows[name].to_numpy().reshape(shape) for name in "yx")
    terms = log_expit((2 * sign - 1) * (beta[0] + beta[1] * x + effects))
    return terms.reshape(rows["g"].nunique(), -1, *terms.shape[1:]).sum(axis=1)


def parameters(fit):
    return np.concatenate([fit.fixed["estimate"], fit.variances["sd"].dropna()])


def assert_is_the_peak(fit, loglik, within=0.02):
    """The likelihood is right, and no parameter is more than 0.03 standard errors from its best."""
    at = parameters(fit)
    here = loglik(at)
    assert fit.loglik == pytest.approx(here, abs=within)
    for step in 0.02 * np.diag(np.maximum(abs(at), 1)):
        up, down = loglik(at + step), loglik(at - step)
        assert abs(up - down) / 2 < 0.03 * np.sqrt(2 * here - up - down)


def assert_limits(limits, values, masses, within):
    """On the link scale, in posterior SDs. Each group has a line of `masses` at the `values`."""
    for found, mass in zip(np.asarray(limits), masses, strict=True):
        order, mass = np.argsort(values), mass / mass.sum()
        below = np.cumsum(mass[order]) - mass[order] / 2
        sd = np.sqrt(mass @ values**2 - (mass @ values) ** 2)
        assert found == pytest.approx(
            np.interp([0.025, 0.975], below, values[order]), abs=within * sd
        )


def limits_of(fit, link, **options):
    table = fit.groups("g", term="Intercept", **options).sort_values("g")
    return link(table[["lower", "upper"]].to_numpy())


def test_slopes_have_the_true_likelihood_and_posterior():
    rows = binary(1, 50, 5, slope_sd=1.5)
    fit = pp.fit("y ~ x + (x || g)", rows, "binomial")

    def joint(p, levels, slopes):
        (u, w), (v, z) = even_rule(levels), even_rule(slopes)
        effects = p[2] * u[:, None] + p[3] * v * rows["x"].to_numpy()[:, None, None]
        return by_group(rows, p, effects) + w[:, None] + z

    assert fit.method.integrator == "product_quadrature"
    assert_is_the_peak(fit, lambda p: logsumexp(joint(p, 31, 31), axis=(1, 2)).sum())
    p = parameters(fit)
    masses = np.exp(joint(p, 201, 31)).sum(axis=2)
    assert_limits(limits_of(fit, logit, given="all"), p[0] + p[2] * even_rule(201)[0], masses, 0.1)


def test_three_nested_levels_have_the_true_likelihood():
    rows = binary(3, 96, 2, sd=1.5, outer=1.2).assign(top=lambda d: d["block"] // 3)
    rows["y"] = np.where(rows["top"].isin([0, 3]) & (rows.index % 8 > 0), 1, rows["y"])
    fit = pp.fit("y ~ x + (1 | top) + (1 | block) + (1 | g)", rows, "binomial")
    order = [list(fit.variances["factor"]).index(name) for name in ("top", "block", "g")]
    u, w = even_rule(17)

    def loglik(p):
        top, block, own = p[2:][order]
        effects = top * u[:, None, None] + block * u[:, None] + own * u
        groups = logsumexp(by_group(rows, p, effects[None]) + w, axis=-1)
        blocks = logsumexp(groups.reshape(-1, 4, 17, 17).sum(axis=1) + w, axis=-1)
        return logsumexp(blocks.reshape(-1, 3, 17).sum(axis=1) + w, axis=-1).sum()

    assert_is_the_peak(fit, loglik)


def test_crossed_factors_have_nearly_the_true_likelihood_and_posterior():
    rows = binary(2, 40, 3, outer=1.0)
    fit = pp.fit("y ~ x + (1 | g) + (1 | rater)", rows, "binomial")
    points, weights = np.polynomial.hermite_e.hermegauss(7)
    raters = np.array(list(product(points, repeat=3))).T[rows["rater"]]
    prior = np.log(list(product(weights / weights.sum(), repeat=3))).sum(axis=1)

    def inner(p, count):
        u, w = even_rule(count)
        return by_group(rows, p, p[3] * raters[:, :, None] + p[2] * u) + w

    def loglik(p):
        return logsumexp(logsumexp(inner(p, 25), axis=2).sum(axis=0) + prior)

    assert fit.method.integrator == "propagation" and "propagation" in str(fit.summary())
    assert_is_the_peak(fit, loglik, within=0.1)
    p = parameters(fit)
    joint = inner(p, 101)
    groups = logsumexp(joint, axis=2, keepdims=True)
    masses = np.exp(joint - groups + groups.sum(axis=0) + prior[:, None]).sum(axis=1)
    assert_limits(limits_of(fit, logit, given="all"), p[0] + p[2] * even_rule(101)[0], masses, 0.1)


def test_a_vast_sd_is_found_although_the_fit_tells_every_outcome():
    rows = binary(0, 300, 3, sd=14.0)
    fit, (u, w) = pp.fit("y ~ x + (1 | g)", rows, "binomial"), even_rule(301)
    assert fit.tau > 10
    assert_is_the_peak(
        fit, lambda p: logsumexp(by_group(rows, p, p[2] * u[None]) + w, axis=1).sum()
    )


ETA = np.linspace(-30, 10, 401)


def sd_rule(count):
    """SDs up to 20, each with its kernel on `ETA` and its mass under a flat prior."""
    for t in (np.arange(count) + 0.5) / count * np.arcsinh(20 / 0.3):
        kernel = np.exp(-(((ETA[:, None] - ETA) / (0.3 * np.sinh(t))) ** 2) / 2)
        yield kernel / (2 * kernel[0].sum() - 1), np.cosh(t)


def test_the_default_table_of_nested_rates_is_the_true_posterior(tmp_path):
    events = np.array([0, 0, 2, 9, 4, 14, 1, 0, 5, 30, 11, 7, 3, 0, 1, 6, 2, 12, 0, 3, 1])
    rows = pd.DataFrame({"events": events, "g": range(21), "block": np.arange(21) // 3})
    fit = pp.fit("events ~ 1 + (1 | block) + (1 | g)", rows, "poisson")
    logs = events[:, None] * ETA - np.exp(ETA) - gammaln(events + 1)[:, None]
    likelihood, masses, rule = np.exp(logs), 0, list(sd_rule(14))
    for inner, inner_prior in rule:
        groups = likelihood @ inner + 1e-100
        blocks = groups.reshape(7, 3, -1).prod(axis=1)
        for outer, outer_prior in rule:
            upward = blocks @ outer + 1e-100
            downward = (upward.prod(axis=0) / upward) @ outer
            cavity = ((blocks * downward).repeat(3, axis=0) / groups) @ inner
            masses = masses + inner_prior * outer_prior * likelihood * cavity
    assert_limits(limits_of(fit, np.log, given="normal"), ETA, masses, 0.15)

    table = fit.groups()
    draws = np.asarray(fit.draws(20_000))
    assert (draws < table["upper"].to_numpy()).mean(axis=0) == pytest.approx(0.975, abs=0.005)
    assert (draws < table["lower"].to_numpy()).mean(axis=0) == pytest.approx(0.025, abs=0.005)
    fit.save(tmp_path / "fit.json")
    pd.testing.assert_frame_equal(pp.load(tmp_path / "fit.json").predict(rows), fit.predict(rows))


def test_a_group_with_no_events_among_three_has_a_low_upper_limit():
    events = [9, 12, 7, 8, 10, 9, 5, 7, 9, 0, 0, 0]
    rows = pd.DataFrame({"y": events, "g": [0] * 6 + [1] * 3 + [2] * 3, "rater": [0, 1, 2] * 4})
    for random in ("(1 | g) + (1 | rater)", "(1 + rater || g)"):
        upper = pp.fit(f"y ~ 1 + {random}", rows, "poisson").predict(rows)["upper"]
        assert upper[10] < 3.69 / 3  # the exact limit from its own three rows


def test_a_dispersion_is_integrated_over_with_one_effect():
    rng, g = np.random.default_rng(1), np.arange(8).repeat(3)
    y = rng.gamma(2, np.exp(rng.normal(1.5, 0.7, 8)[g]) / 2)
    ratios, shapes = y[:, None] / np.exp(ETA), np.exp(np.linspace(-2, 3, 26))[:, None, None]
    logs = shapes * (np.log(shapes * ratios) - ratios) - gammaln(shapes)
    likelihood, masses = np.exp(logs.reshape(26, 8, 3, -1).sum(axis=2)), 0
    for kernel, prior in sd_rule(20):
        groups = likelihood @ kernel + 1e-30
        cavity = (groups.prod(axis=1, keepdims=True) / groups) @ kernel
        masses = masses + prior * (likelihood * cavity).sum(axis=0)
    fit = pp.fit("y ~ 1 + (1 | g)", {"y": y, "g": g}, "gamma")
    assert_limits(limits_of(fit, np.log, given="normal"), ETA, masses, 0.08)


def test_large_groups_keep_to_laplace():
    rng = np.random.default_rng(0)
    g, h = np.indices((12, 9)).reshape(2, -1)
    rows = {"y": rng.poisson(np.exp(rng.normal(5, 0.5, 12)[g] + h / 9)), "g": g, "h": h}
    fits = [pp.fit("y ~ 1 + (1 | g) + (1 | h)", rows, "poisson", quadrature=q) for q in (None, 1)]
    assert [fit.method.integrator for fit in fits] == ["laplace", "laplace"]
    assert fits[0].loglik == pytest.approx(fits[1].loglik, abs=1e-6)


def test_compare_uses_one_method_for_all():
    """A factor with no variance adds nothing, whatever the methods' own errors."""
    rows = binary(1, 30, 5, slope_sd=1.5)
    first = rows.assign(rater=rows.index % 2)
    rows = pd.concat([first, first.assign(rater=1 - first["rater"], g=first["g"] + 30)])
    one = pp.fit("y ~ x + (x || g)", rows, "binomial")
    for quadrature in (None, 1):
        two = pp.fit("y ~ x + (x || g) + (1 | rater)", rows, "binomial", quadrature=quadrature)
        assert abs(two.loglik - one.loglik) > 0.02
        assert np.ptp(pp.compare(one, two)["loglik"]) < 0.005
