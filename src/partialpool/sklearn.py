"""A scikit-learn transformer that encodes categories by partial pooling.

It needs the extra `sklearn`.
"""

import numbers
from typing import Any

import narwhals as nw
import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_is_fitted, validate_data

from partialpool.api import calls
from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError, require_choice
from partialpool.data.columns import column_of
from partialpool.data.labels import Labels
from partialpool.posterior.given import Given

Encoding = tuple[
    Labels, Array
]  # the levels, and `[levels + 2, targets]` values: then missing, then unseen


class PoolingEncoder(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Replaces each category by its pooled mean of the target, or its pooled share of each class.

    A missing value is a category, and an unseen one gets the population's value.

    Parameters
    ----------
    target_type
        "auto", "continuous", "binary" or "multiclass".
    cv
        The folds of `fit_transform`: their number, or a splitter.
    random_state
        The seed that shuffles the rows into folds.

    Examples
    --------
    >>> from partialpool.sklearn import PoolingEncoder
    >>> X, y = [["a"], ["a"], ["b"], ["b"]] * 5, [1.5, 2.5, 6.0, 7.0] * 5
    >>> PoolingEncoder().fit(X, y).transform([["a"], ["new"]]).round(2).tolist()
    [[2.01], [4.25]]
    """

    def __init__(self, target_type: str = "auto", cv: Any = 5, random_state: Any = 0) -> None:
        self.target_type = target_type
        self.cv = cv
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> "PoolingEncoder":
        """Learns each category's code from all the rows.

        Parameters
        ----------
        X
            Rows by categorical columns.
        y
            The target: numbers or classes.

        Returns
        -------
        PoolingEncoder
            Itself.

        Examples
        --------
        >>> from partialpool.sklearn import PoolingEncoder
        >>> X, y = [["a"], ["a"], ["b"], ["b"]] * 5, [1.5, 2.5, 6.0, 7.0] * 5
        >>> PoolingEncoder().fit(X, y).n_features_in_
        1
        """
        self._fit(X, y)
        return self

    def fit_transform(self, X: Any, y: Any) -> Array:
        """Learns the codes, and gives these rows codes that have not seen their own target.

        So it differs from `fit` and then `transform`, which is for new rows.

        Parameters
        ----------
        X
            Rows by categorical columns.
        y
            The target: numbers or classes.

        Returns
        -------
        ndarray
            Rows by columns, with one column for each class if there are more than two.

        Examples
        --------
        >>> from partialpool.sklearn import PoolingEncoder
        >>> X, y = [["a"], ["a"], ["b"], ["b"]] * 5, [1.5, 2.5, 6.0, 7.0] * 5
        >>> PoolingEncoder().fit_transform(X, y).shape
        (20, 1)
        """
        columns, targets, y = self._fit(X, y)
        folds = self.cv
        if isinstance(folds, numbers.Integral):
            is_even = (
                self.classes_ is not None and np.unique(y, return_counts=True)[1].min() >= folds
            )
            folds = (StratifiedKFold if is_even else KFold)(
                folds, shuffle=True, random_state=self.random_state
            )
        encoded = np.full((len(y), len(columns) * targets.shape[1]), np.nan)
        for train, test in folds.split(encoded, y) if hasattr(folds, "split") else folds:
            encoded[test] = np.hstack(
                [_encoded(c[test], self._pooled(c[train], targets[train])) for c in columns]
            )
        if np.isnan(encoded).any():
            raise PartialPoolError("The test folds of cv must cover every row.")
        return encoded

    def transform(self, X: Any) -> Array:
        """Encodes new rows.

        Parameters
        ----------
        X
            Rows by categorical columns.

        Returns
        -------
        ndarray
            Rows by columns, with one column for each class if there are more than two.

        Examples
        --------
        >>> from partialpool.sklearn import PoolingEncoder
        >>> X, y = [["a"], ["a"], ["b"], ["b"]] * 5, [1.5, 2.5, 6.0, 7.0] * 5
        >>> PoolingEncoder().fit(X, y).transform([["b"]]).round(1).tolist()
        [[6.5]]
        """
        check_is_fitted(self)
        checked = validate_data(self, X, dtype=None, ensure_all_finite=False, reset=False)
        return np.hstack(list(map(_encoded, _columns(X, checked), self.encodings_)))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Names the encoded columns.

        Parameters
        ----------
        input_features
            The names of the input's columns, if it had none.

        Returns
        -------
        ndarray
            One name for each.

        Examples
        --------
        >>> from partialpool.sklearn import PoolingEncoder
        >>> X, y = [["a"], ["a"], ["b"], ["b"]] * 5, [1.5, 2.5, 6.0, 7.0] * 5
        >>> PoolingEncoder().fit(X, y).get_feature_names_out(["shop"]).tolist()
        ['shop']
        """
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        if self.classes_ is not None and len(self.classes_) > 2:
            names = [f"{name}_{label}" for name in names for label in self.classes_]
        return np.asarray(names, object)

    def _fit(self, X: Any, y: Any) -> tuple[list[Labels], Array, Array]:
        require_choice(
            "target_type", self.target_type, ("auto", "continuous", "binary", "multiclass")
        )
        checked, y = validate_data(self, X, y, dtype=None, ensure_all_finite=False)
        kind = (
            type_of_target(y, "y", raise_unknown=True)
            if self.target_type == "auto"
            else self.target_type
        )
        # Whole-number targets with many values are amounts, not classes.
        if (
            self.target_type == "auto"
            and kind == "multiclass"
            and y.dtype.kind in "iuf"
            and len(np.unique(y)) > 20
        ):
            kind = "continuous"
        self.classes_ = None if kind == "continuous" else np.unique(y)
        if self.classes_ is None:
            targets = y.astype(float)[:, None]
        else:
            targets = 1.0 * (
                y[:, None] == (self.classes_ if len(self.classes_) > 2 else self.classes_[-1:])
            )
        columns = _columns(X, checked)
        self.encodings_ = [self._pooled(column, targets) for column in columns]
        return columns, targets, y

    def _pooled(self, column: Labels, targets: Array) -> Encoding:
        groups = np.where(column.codes < 0, len(column.levels), column.codes)
        sizes = np.bincount(groups, minlength=len(column.levels) + 2)
        seen = np.flatnonzero(sizes)
        values = np.empty((len(sizes), targets.shape[1]))
        for line, target in zip(values.T, targets.T, strict=True):
            sums = np.bincount(groups, target)[seen]
            try:
                if self.classes_ is None:
                    fit = calls.means({"y": target, "g": groups}, "y", by="g")
                else:
                    fit = calls.proportions(
                        {"k": sums, "n": sizes[seen], "g": seen}, "k", "n", by="g"
                    )
                # Under a normal population, the uncertainty in τ would barely move a mean.
                given: Given = "all" if fit.shape().p_normal == 1 else None
                pooled = fit.predict({"g": np.append(seen, -1)}, given=given)["estimate"].to_numpy()
                line[:], line[seen] = pooled[-1], pooled[:-1]
            except PartialPoolError:
                # With no noise inside categories there is nothing to pool; otherwise, nothing to
                # learn.
                line[:] = target.mean()
                if len(seen) < len(target) and np.allclose(
                    (sums / sizes[seen])[np.searchsorted(seen, groups)], target, 1e-9, 0
                ):
                    line[seen] = sums / sizes[seen]
        return column[:0], values

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.categorical = tags.input_tags.string = tags.input_tags.allow_nan = True
        return tags


def _columns(X: Any, checked: Array) -> list[Labels]:
    """A frame's own columns: as one array they share a type, which can round long ids."""
    if nw.dependencies.is_into_dataframe(X):
        columns = [column.to_native() for column in nw.from_native(X).iter_columns()]
    else:
        columns = list((np.array(X, object) if isinstance(X, list) else checked).T)
    return [column_of(column).labels() for column in columns]


def _encoded(column: Labels, encoding: Encoding) -> Array:
    known, values = encoding
    return np.asarray(values[np.where(column.codes < 0, -2, column.recoded(known))])
