"""Paths, and a dense-matrix mixed model that shares no code with the package."""

from pathlib import Path

import numpy as np
import pandas as pd

DATA = Path(__file__).parent / "data"
EXAMPLES = Path(__file__).parents[1] / "examples"


def path_of(name):
    return DATA / "tables" / f"{name.removesuffix('.csv')}.csv"


def table(name):
    return pd.read_csv(path_of(name))


def close(got, want, relative=1e-6, absolute=0.0):
    np.testing.assert_allclose(np.asarray(got, float), np.asarray(want, float), relative, absolute)


def same_tables(got, want, relative=1e-6, absolute=1e-9):
    assert list(got.columns) == list(want.columns)
    for name in want.columns:
        if np.asarray(want[name]).dtype.kind == "f":
            close(got[name], want[name], relative, absolute)
        else:
            assert list(got[name]) == list(want[name])


def indicators(*keys):
    codes = pd.MultiIndex.from_arrays(keys).factorize(sort=True)[0]
    return np.eye(codes.max() + 1)[codes]


def covariance_of(fit, factor):
    sds = fit.variances.query("factor == @factor").set_index("term")["sd"]
    correlation = pd.DataFrame(np.eye(len(sds)), sds.index, sds.index)
    for row in fit.correlations.query("factor == @factor").fillna(0).itertuples():
        correlation.loc[row.term, row.term2] = correlation.loc[row.term2, row.term] = row.corr
    return correlation.to_numpy() * np.outer(sds, sds)


class Dense:
    """y ~ N(Xβ, ZGZᵀ + R), with β flat."""

    def __init__(self, y, x, z, g, r):
        self.x, self.z, self.g = x, z, g
        self.v = z @ g @ z.T + r
        self.inverse = np.linalg.inv(self.v)
        self.vcov = np.linalg.inv(x.T @ self.inverse @ x)
        self.beta = self.vcov @ x.T @ self.inverse @ y
        self.left = y - x @ self.beta
        self.effects = g @ z.T @ self.inverse @ self.left

    def loglik(self, restricted=True):
        n, p = self.x.shape
        deviance = np.linalg.slogdet(self.v)[1] + self.left @ self.inverse @ self.left
        deviance += (n - restricted * p) * np.log(2 * np.pi)
        return -(deviance - restricted * np.linalg.slogdet(self.vcov)[1]) / 2

    def predict(self, x, z, beta_known=False):
        """The means and the covariance of xβ + zb."""
        gain = z @ self.g @ self.z.T @ self.inverse
        covariance = z @ self.g @ z.T - gain @ self.z @ self.g @ z.T
        through = (x - gain @ self.x) * (not beta_known)
        return x @ self.beta + z @ self.effects, covariance + through @ self.vcov @ through.T
