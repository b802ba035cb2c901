import numpy as np
import pandas as pd
import pytest

pytest.importorskip("sklearn")
from sklearn.preprocessing import TargetEncoder
from sklearn.utils.estimator_checks import parametrize_with_checks

from partialpool.sklearn import PoolingEncoder


@parametrize_with_checks([PoolingEncoder()])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_the_target_does_not_leak():
    rng = np.random.default_rng(0)
    x = rng.integers(2000, size=(4000, 1))
    truth, noise = rng.normal(size=2000)[x[:, 0]], rng.normal(size=4000)
    encoder = PoolingEncoder()
    assert abs(np.corrcoef(encoder.fit_transform(x, truth + noise)[:, 0], noise)[0, 1]) < 0.05
    assert np.corrcoef(encoder.transform(x)[:, 0], noise)[0, 1] > 0.3


@pytest.mark.parametrize("is_binary", [False, True])
def test_held_out_error_is_below_target_encoders(is_binary):
    rng = np.random.default_rng(0)
    x = rng.zipf(1.2, (12_000, 1)) % 3000
    truth = rng.normal(-1, 0.6, 3000)[x[:, 0]]
    y = rng.binomial(1, 1 / (1 + np.exp(-truth))) if is_binary else rng.normal(truth, 1.5)
    ours, theirs = (
        np.mean((encoder.fit(x[:6000], y[:6000]).transform(x[6000:])[:, 0] - y[6000:]) ** 2)
        for encoder in (PoolingEncoder(), TargetEncoder())
    )
    assert ours < theirs


def test_long_ids_keep_their_codes_beside_floats_and_folds_may_be_numpy_integers():
    rng = np.random.default_rng(0)
    ids = rng.integers(6, size=60)
    X, y = (
        pd.DataFrame({"id": ids, "floor": rng.choice([1, np.nan], 60)}),
        ids + rng.normal(size=60),
    )
    got = PoolingEncoder(cv=np.int64(3)).fit_transform(X.assign(id=ids + 10**17), y)
    np.testing.assert_allclose(got, PoolingEncoder(cv=3).fit_transform(X, y))
