"""The calls that fit a model. Each one only says what was asked for."""

from typing import TYPE_CHECKING

from partialpool.base.documented import documented
from partialpool.design import options as o
from partialpool.design.options import Options
from partialpool.families import FamilyName

if TYPE_CHECKING:
    from partialpool.api.fit import Fit
    from partialpool.sums.summary import Summary


@documented
def fit(
    formula: o.FormulaText,
    data: o.Data,
    family: o.Family = "gaussian",
    *,
    link: o.Link = None,
    method: o.Method = None,
    weights: o.Weights = None,
    survey_weights: o.SurveyWeights = None,
    psu: o.Psu = None,
    quadrature: o.Quadrature = None,
    success: o.Success = None,
    levels: o.Levels = None,
    zero_inflated: o.ZeroInflated = False,
    robust: o.Robust = False,
    variance_by: o.VarianceBy = None,
    ar1: o.Ar1 = None,
    toward_size: o.TowardSize = False,
    contrasts: o.Contrasts = None,
    neighbours: o.Neighbours = None,
) -> "Fit":
    """Fits any mixed model, written as an lme4 formula.

    Returns
    -------
    Fit
        The fitted model.

    Examples
    --------
    >>> fit = pp.fit("Reaction ~ Days + (Days | Subject)", "examples/sleepstudy.csv")
    >>> fit.fixed[["term", "estimate", "se"]].round(2)
            term  estimate    se
    0  Intercept    251.41  6.82
    1       Days     10.47  1.55
    """
    from partialpool.api.fitting import fit_formula

    options = Options(
        family=family, link=link, method=method, weights=weights, quadrature=quadrature,
        success=success, robust=robust, variance_by=variance_by, ar1=ar1, toward_size=toward_size,
        contrasts=contrasts, levels=levels, zero_inflated=zero_inflated,
        survey_weights=survey_weights, psu=psu,
        neighbours=neighbours,
    )  # fmt: skip
    return fit_formula(formula, data, options)


@documented
def means(
    data: o.Data,
    y: o.Response,
    by: o.By,
    *,
    n: o.Counts = None,
    sd: o.Spreads = None,
    toward: o.Toward = None,
    adjust: o.Adjust = None,
    toward_size: o.TowardSize = False,
    mean: o.Mean = None,
    tau: o.Tau = None,
    sigma: o.Sigma = None,
    method: o.Method = None,
    weights: o.Weights = None,
    survey_weights: o.SurveyWeights = None,
    psu: o.Psu = None,
    robust: o.Robust = False,
    variance_by: o.VarianceBy = None,
    ar1: o.Ar1 = None,
    over: o.Over = None,
    neighbours: o.Neighbours = None,
) -> "Fit":
    """Pools the groups' means.

    Returns
    -------
    Fit
        The fitted model. Its `groups()` is the table of pooled means.

    Examples
    --------
    >>> fit = pp.means("examples/radon.csv", "log_radon", by="county")
    >>> fit.groups(given="variances")[["county", "n", "own", "estimate"]].head(2).round(2)
       county   n   own  estimate
    0  AITKIN   4  0.66      1.07
    1   ANOKA  52  0.83      0.89
    """
    options = Options(
        by=by, n=n, sd=sd, toward=toward, adjust=adjust, toward_size=toward_size, mean=mean,
        tau=tau, sigma=sigma, method=method, weights=weights, robust=robust,
        variance_by=variance_by, ar1=ar1,
        survey_weights=survey_weights, psu=psu,
        over=over, neighbours=neighbours,
    )  # fmt: skip
    return _pooled("means", "gaussian", data, y, options)


@documented
def slopes(
    data: o.Data,
    y: o.Response,
    x: o.Slope,
    by: o.By,
    *,
    toward: o.Toward = None,
    adjust: o.Adjust = None,
    toward_size: o.TowardSize = False,
    mean: o.Mean = None,
    tau: o.Tau = None,
    sigma: o.Sigma = None,
    method: o.Method = None,
    weights: o.Weights = None,
    robust: o.Robust = False,
    variance_by: o.VarianceBy = None,
    ar1: o.Ar1 = None,
) -> "Fit":
    """Pools the groups' slopes. Each group keeps its own intercept, unpooled.

    Returns
    -------
    Fit
        The fitted model. Its `groups()` is the table of pooled slopes.

    Examples
    --------
    >>> fit = pp.slopes("examples/sleepstudy.csv", "Reaction", x="Days", by="Subject")
    >>> round(fit.tau, 2)
    5.92
    """
    options = Options(
        x=x, by=by, toward=toward, adjust=adjust, toward_size=toward_size, mean=mean, tau=tau,
        sigma=sigma, method=method, weights=weights, robust=robust, variance_by=variance_by,
        ar1=ar1,
    )  # fmt: skip
    return _pooled("slopes", "gaussian", data, y, options)


@documented
def estimates(
    data: o.Data,
    estimate: o.Response,
    se: o.StandardErrors,
    by: o.ByOrRow = None,
    *,
    toward: o.Toward = None,
    adjust: o.Adjust = None,
    toward_size: o.TowardSize = False,
    mean: o.Mean = None,
    tau: o.Tau = None,
    method: o.Method = None,
    robust: o.Robust = False,
    over: o.Over = None,
    neighbours: o.Neighbours = None,
) -> "Fit":
    """Pools estimates that have known standard errors, as a meta-analysis does.

    Returns
    -------
    Fit
        The fitted model. Its `fixed` is the pooled effect, and `groups()` each study's.

    Examples
    --------
    >>> fit = pp.estimates("examples/bcg.csv", "yi", se="sei")
    >>> fit.fixed[["estimate", "se"]].round(3)
       estimate    se
    0    -0.715  0.18
    """
    options = Options(
        se=se, by=by, toward=toward, adjust=adjust, toward_size=toward_size, mean=mean, tau=tau,
        method=method, robust=robust,
        over=over, neighbours=neighbours,
    )  # fmt: skip
    return _pooled("estimates", "gaussian", data, estimate, options)


@documented
def proportions(
    data: o.Data,
    successes: o.Response,
    out_of: o.Trials = None,
    *,
    by: o.By,
    success: o.Success = None,
    toward: o.Toward = None,
    adjust: o.Adjust = None,
    toward_size: o.TowardSize = False,
    mean: o.Mean = None,
    tau: o.Tau = None,
    weights: o.Weights = None,
    survey_weights: o.SurveyWeights = None,
    psu: o.Psu = None,
    quadrature: o.Quadrature = None,
    overdispersed: o.Overdispersed = False,
    over: o.Over = None,
    neighbours: o.Neighbours = None,
) -> "Fit":
    """Pools proportions: successes out of trials, or rows that are 0 and 1 or two labels.

    Returns
    -------
    Fit
        The fitted model, binomial or else beta-binomial. Its `groups()` is the pooled proportions.

    Examples
    --------
    >>> fit = pp.proportions("examples/cbpp.csv", "incidence", out_of="size", by="herd")
    >>> fit.n_groups
    {'herd': 15}
    """
    options = Options(
        out_of=out_of, by=by, success=success, toward=toward, adjust=adjust,
        toward_size=toward_size, mean=mean, tau=tau, weights=weights, quadrature=quadrature,
        survey_weights=survey_weights, psu=psu, overdispersed=overdispersed,
        over=over, neighbours=neighbours,
    )  # fmt: skip
    return _pooled("proportions", "binomial", data, successes, options)


@documented
def rates(
    data: o.Data,
    count: o.Response,
    exposure: o.Exposure = None,
    *,
    by: o.By,
    toward: o.Toward = None,
    adjust: o.Adjust = None,
    toward_size: o.TowardSize = False,
    mean: o.Mean = None,
    tau: o.Tau = None,
    weights: o.Weights = None,
    survey_weights: o.SurveyWeights = None,
    psu: o.Psu = None,
    quadrature: o.Quadrature = None,
    overdispersed: o.Overdispersed = False,
    zero_inflated: o.ZeroInflated = False,
    over: o.Over = None,
    neighbours: o.Neighbours = None,
) -> "Fit":
    """Pools rates of events for each unit of exposure.

    Returns
    -------
    Fit
        The fitted model, Poisson or else negative binomial. Its `groups()` is the table of rates.

    Examples
    --------
    >>> deaths = {"town": ["a", "b", "c", "d"], "deaths": [0, 7, 31, 9], "years": [2, 9, 20, 18]}
    >>> fit = pp.rates(deaths, "deaths", exposure="years", by="town")
    >>> fit.groups()["own"].round(2).tolist()
    [0.0, 0.78, 1.55, 0.5]
    """
    options = Options(
        exposure=exposure, by=by, toward=toward, adjust=adjust, toward_size=toward_size,
        mean=mean, tau=tau, weights=weights, quadrature=quadrature, overdispersed=overdispersed,
        survey_weights=survey_weights, psu=psu, zero_inflated=zero_inflated,
        over=over, neighbours=neighbours,
    )  # fmt: skip
    return _pooled("rates", "poisson", data, count, options)


@documented
def ratings(
    data: o.Data,
    y: o.Response,
    by: o.By,
    *,
    levels: o.Levels = None,
    toward: o.Toward = None,
    adjust: o.Adjust = None,
    toward_size: o.TowardSize = False,
    tau: o.Tau = None,
    weights: o.Weights = None,
    survey_weights: o.SurveyWeights = None,
    psu: o.Psu = None,
    quadrature: o.Quadrature = None,
    over: o.Over = None,
    neighbours: o.Neighbours = None,
) -> "Fit":
    """Pools ordered answers, such as stars, grades or a Likert scale.

    Returns
    -------
    Fit
        The fitted ordinal model. Its `groups()` is the table of expected ratings, on the answers'
        own numbers or on 1, 2, ... for labels. Its `shares()` has each answer's share.

    Examples
    --------
    >>> fit = pp.ratings("examples/wine.csv", "rating", by="judge")
    >>> fit.groups()[["judge", "n", "estimate"]].head(2).round(1)
      judge  n  estimate
    0    j1  8       3.3
    1    j2  8       2.8
    """
    options = Options(
        by=by, levels=levels, toward=toward, adjust=adjust, toward_size=toward_size, tau=tau,
        weights=weights, survey_weights=survey_weights, psu=psu, quadrature=quadrature,
        over=over, neighbours=neighbours,
    )  # fmt: skip
    return _pooled("ratings", "ordinal", data, y, options)


@documented
def amounts(
    data: o.Data,
    y: o.Response,
    by: o.By,
    *,
    exposure: o.Exposure = None,
    toward: o.Toward = None,
    adjust: o.Adjust = None,
    toward_size: o.TowardSize = False,
    mean: o.Mean = None,
    tau: o.Tau = None,
    weights: o.Weights = None,
    survey_weights: o.SurveyWeights = None,
    psu: o.Psu = None,
    quadrature: o.Quadrature = None,
    over: o.Over = None,
    neighbours: o.Neighbours = None,
) -> "Fit":
    """Pools skewed amounts that cannot be negative, such as claims, revenue or waits.

    Returns
    -------
    Fit
        The fitted model: gamma, or Tweedie if there are zeros. Its `groups()` is the table of means
        for one row, or for one unit of exposure.

    Examples
    --------
    >>> claims = {"region": list("aaabbbccc"), "cost": [0, 120, 30, 0, 0, 45, 800, 0, 310]}
    >>> pp.amounts(claims, "cost", by="region").groups()["own"].round().tolist()
    [50.0, 15.0, 370.0]
    """
    options = Options(
        by=by, exposure=exposure, toward=toward, adjust=adjust, toward_size=toward_size, mean=mean,
        tau=tau, weights=weights, survey_weights=survey_weights, psu=psu, quadrature=quadrature,
        over=over, neighbours=neighbours,
    )  # fmt: skip
    return _pooled("amounts", "tweedie", data, y, options)


@documented
def differences(
    data: o.Data,
    y: o.Response,
    *,
    between: o.Between,
    by: o.By,
    baseline: o.Baseline = None,
    scale: o.Scale = "difference",
    out_of: o.Trials = None,
    exposure: o.Exposure = None,
    success: o.Success = None,
    n: o.Counts = None,
    sd: o.Spreads = None,
    toward: o.Toward = None,
    toward_size: o.TowardSize = False,
    tau: o.Tau = None,
) -> "Fit":
    """Pools the difference between two arms in each group, as of an A/B test by segment.

    The outcome is numeric; or 0 and 1, two labels, or successes `out_of` trials; or a count in an
    `exposure`. With `n` and `sd`, each row is one arm's summary.

    Returns
    -------
    Fit
        The fitted model. Its `groups()` is the table of pooled differences or ratios, and its
        `overall()` the effect over all the groups.

    Examples
    --------
    >>> arms = {"between": "names", "baseline": "white", "by": "job", "scale": "ratio"}
    >>> fit = pp.differences("examples/resumes.csv", "called", out_of="sent", **arms)
    >>> fit.groups()[["job", "own", "estimate"]].head(2).round(2)
                  job   own  estimate
    0         manager  0.73      0.67
    1  office support  0.76      0.69
    """
    from partialpool.api.fitting import fit_differences

    options = Options(
        between=between, by=by, baseline=baseline, scale=scale, out_of=out_of, exposure=exposure,
        success=success, n=n, sd=sd, toward=toward, toward_size=toward_size, tau=tau,
    )  # fmt: skip
    return fit_differences(data, y, options)


@documented
def summarize(formula: o.FormulaText, data: o.Data, *, weights: o.Weights = None) -> "Summary":
    """Reduces the rows to the per-group sums that a Gaussian model needs.

    Returns
    -------
    Summary
        Sums that `fit` takes in place of the rows, with the same result. Summaries add up.

    Examples
    --------
    >>> formula = "Reaction ~ Days + (Days | Subject)"
    >>> summary = pp.summarize(formula, "examples/sleepstudy.csv")
    >>> round(pp.fit(formula, summary).loglik, 2)
    -871.81
    """
    from partialpool.api.fitting import summary_of

    return summary_of(formula, data, Options(weights=weights))


def _pooled(call: o.ShortCall, family: FamilyName, data: object, y: str, options: Options) -> "Fit":
    from partialpool.api.fitting import fit_short

    return fit_short(call, family, data, y, options)
