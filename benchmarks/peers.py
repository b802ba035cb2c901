"""The Python peers' side. Each gets the kind of frame that it takes, outside the clock."""

import re

BAR = re.compile(r" \+ \(([^|]*)\| (\w+)\)")


class Unsupported(Exception):
    pass


def _parts(workload):
    if workload.option:
        raise Unsupported
    return BAR.sub("", workload.formula), BAR.findall(workload.formula)


def _like_statsmodels(function, workload, frame):
    fixed, bars = _parts(workload)
    if workload.family != "gaussian" or len(bars) > 1:
        raise Unsupported
    data = frame.to_pandas()
    return lambda: function(fixed, data, groups="g", re_formula=bars[0][0]).fit().llf


def statsmodels(workload, frame):
    from statsmodels.formula.api import mixedlm

    return _like_statsmodels(mixedlm, workload, frame)


def mixedlm_rs(workload, frame):
    from mixedlm_rs import mixedlm

    return _like_statsmodels(mixedlm, workload, frame)


def mixedlm(workload, frame):
    import mixedlm as package

    _parts(workload)
    data = frame.to_pandas()

    def run():
        if workload.family == "gaussian":
            fitted = package.lmer(workload.formula, data)
        else:
            family = getattr(package.families, workload.family.title())()
            fitted = package.glmer(workload.formula, data, family=family)
        fitted.vcov()
        return float(fitted.logLik())

    return run


def lme_python(workload, frame):
    import lme_python as package
    import polars as pl

    _parts(workload)
    data = frame.to_pandas() if workload.library == "pandas" else frame

    def run():
        table = pl.from_pandas(data) if workload.library == "pandas" else data
        if workload.family == "gaussian":
            return package.lmer(workload.formula, table).log_likelihood
        return package.glmer(workload.formula, table, workload.family).log_likelihood

    return run


def gpboost(workload, frame):
    """It has no REML and no correlated terms, so its likelihood is not compared."""
    import gpboost as package
    import pandas as pd

    fixed, bars = _parts(workload)
    if workload.terms > 1:
        raise Unsupported
    data = frame.to_pandas()
    columns = pd.get_dummies(
        data[fixed.split(" ~ ")[1].split(" + ")], drop_first=True, dtype=float
    ).assign(one=1.0)
    likelihood = "bernoulli_logit" if workload.family == "binomial" else workload.family

    def run():
        model = package.GPModel(group_data=data[[name for _, name in bars]], likelihood=likelihood)
        model.fit(y=data["y"], X=columns)

    return run


def mixedlm_predict(workload, frame):
    """With standard errors, which there leave out the variances' uncertainty."""
    import mixedlm as package

    data = frame.to_pandas()
    fitted = package.lmer(workload.formula, data)
    return lambda: fitted.predict(data, se_fit=True, interval="confidence") and None


FITTERS = {f.__name__: f for f in (mixedlm, mixedlm_rs, lme_python, gpboost, statsmodels)}
