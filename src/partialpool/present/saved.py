"""A fit as a file with no rows in it.

It keeps the design, the optimum and the posterior's nodes. A Gaussian posterior holds per-group
cross-products. A count model's holds each group's totals or, where rows differ, its tabulated
curves. The classes and fields named here are the file format: to rename one is a new version.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from partialpool.base import codec
from partialpool.base.errors import PartialPoolError
from partialpool.data.labels import Labels
from partialpool.design.basis import Basis
from partialpool.design.design import Design, Factor
from partialpool.design.imprint import Imprint
from partialpool.design.imprinting import imprint_of
from partialpool.design.profile import Profile
from partialpool.design.spec import Spec
from partialpool.engine.grouping import Grouping
from partialpool.engine.layout import Layout, Pairs, RowMap
from partialpool.engine.parameters import Parameters, Shape
from partialpool.engine.products import Products
from partialpool.formula.coding import Column
from partialpool.formula.expression import Part
from partialpool.formula.parse import Bar, Formula
from partialpool.models.cells import Cells
from partialpool.models.count_fit import CountFit
from partialpool.models.exact import ExactGroups, TabulatedGroups
from partialpool.models.fitted import Estimates, Fitted, Sensitivity
from partialpool.models.gaussian import GaussianFit
from partialpool.models.heavy import HeavyFit, HeavyGroups
from partialpool.models.likelihood import Likelihood
from partialpool.models.repaired import RepairedFit
from partialpool.posterior.curves import Curves
from partialpool.posterior.independent import IndependentPosterior
from partialpool.posterior.joint import JointPosterior, Own
from partialpool.results.design_effect import DesignEffect, RSquared, design_effect, r_squared
from partialpool.results.profiles import profiles_of
from partialpool.sums.summary import Summary


@dataclass(frozen=True)
class SavedFit:
    fitted: Fitted
    library: str
    computed: dict[str, Any]  # the fitted model's cached properties that would need its rows
    results: dict[str, Any]  # and the methods' results that would


_CLASSES = (
    SavedFit, Summary, Spec, Formula, Bar, Part, Design, Factor, Column, Basis, Labels, Grouping,
    Layout, Pairs, RowMap, Parameters, Shape, Products, Estimates, Sensitivity, Likelihood,
    GaussianFit, RepairedFit, HeavyFit, HeavyGroups, CountFit, Cells, ExactGroups, TabulatedGroups,
    Curves, IndependentPosterior, JointPosterior, Own, DesignEffect, RSquared, Imprint, Profile,
)  # fmt: skip


def save(
    fitted: Fitted,
    library: str,
    results: dict[str, Any],
    path: str | os.PathLike[str],
    inputs: Sequence[str],
) -> None:
    names = [
        "integrated",
        *(["given_variances", "given_all", "owns"] * isinstance(fitted, CountFit)),
    ]
    computed = {name: _without_rows(getattr(fitted, name)) for name in names}
    if fitted.sample is not None:
        results = {"design_effect": design_effect(fitted), "r_squared": r_squared(fitted)}
        imprint = imprint_of(fitted.design, fitted.sample)
        design = replace(fitted.design, imprint=imprint, profiles=profiles_of(fitted))
        fitted = replace(fitted, design=design)
    codec.write(SavedFit(fitted, library, computed, results), path, inputs)


def _without_rows(value: Any) -> Any:
    exact = value.groups if isinstance(value, IndependentPosterior) else None
    if isinstance(exact, ExactGroups) and len(exact.cells.y) > len(exact.modes):
        return replace(value, groups=exact.tabulated(value.x))
    return value


def load(path: str | os.PathLike[str]) -> SavedFit | Summary:
    saved = codec.read(path, _CLASSES)
    if isinstance(saved, Summary):
        return saved
    if not isinstance(saved, SavedFit) or saved.computed.keys() - {
        "integrated",
        "given_variances",
        "given_all",
        "owns",
    }:
        raise PartialPoolError(
            f"{os.fspath(path)!r} is damaged: it holds neither a fit nor a summary."
        )
    saved.fitted.design.spec.requests()  # refuses a formula that is outside the allow-list
    vars(saved.fitted).update(saved.computed)
    return saved
