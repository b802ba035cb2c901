"""Format 1 to format 2, from JSON to JSON.

A file of format 1 is a list of objects that refer to earlier ones by position. Here each becomes a
namespace with the fields that it had, and each array stays encoded. The names in this file are
those of the old format, so they never change.
"""

from types import SimpleNamespace
from typing import Any

import numpy as np

from partialpool.design.spec import LOG_SIZE
from partialpool.store.schema import ARRAY, Json

Old = Any
_CLASSES = """
    SavedFit Summary Spec Formula Bar Part Design Factor Column Basis Labels Grouping Layout Pairs
    RowMap Parameters Shape Products Estimates Sensitivity Likelihood GaussianFit RepairedFit
    HeavyFit HeavyGroups CountFit Cells ExactGroups TabulatedGroups Curves IndependentPosterior
    JointPosterior Own DesignEffect RSquared
""".split()  # noqa: SIM905


class _Encoded(dict[str, Json]):
    """An array, as format 2 writes it."""


def converted(document: Json) -> Json:
    objects: list[Old] = []

    def resolved(value: Json) -> Old:
        match value:
            case {"ref": int(position)}:
                return objects[position]
            case {"list": items} | list(items):
                return list(map(resolved, items))
            case {"dict": pairs}:
                return {_hashable(resolved(key)): resolved(item) for key, item in pairs}
            case {"float": text}:
                return text
        return value

    for entry in document["objects"]:
        if "labels" in entry:
            objects.append(_Encoded(labels=resolved(entry["labels"])))
        elif "base64" in entry:
            objects.append(_Encoded(type=entry.pop("dtype"), **entry))
        elif entry["class"] in _CLASSES:
            fields = {name: resolved(value) for name, value in entry["fields"].items()}
            objects.append(SimpleNamespace(was=entry["class"], **fields))
        else:
            raise ValueError(f"format 1 has no {entry['class']!r}")
    root = resolved(document["root"])
    return {"summary": _summary(root)} if root.was == "Summary" else _fit(root)


def _hashable(key: Old) -> Old:
    return tuple(key) if isinstance(key, list) else key


def _fields(old: Old, same: str = "", **renamed: str) -> Json:
    """The fields that keep their names, and those that get new ones."""
    if old is None:
        return None
    names = {name: name for name in same.split()} | renamed
    return {new: getattr(old, name) for new, name in names.items()}


def _array(old: Old) -> Json:
    """NumPy's scalars were written as plain numbers."""
    return old if isinstance(old, _Encoded) else ARRAY.write(np.array(float(old)))


def _setting(old: Old) -> Json:
    if isinstance(old, _Encoded):
        return {"array": old}
    if isinstance(old, dict):
        return {"pairs": [[key, _setting(value)] for key, value in old.items()]}
    return list(map(_setting, old)) if isinstance(old, list) else old


def _model(spec: Old) -> Json:
    def parts(some: Old) -> Json:
        return [_fields(part, "is_column", text="name") | {"pi_is_a_column": True} for part in some]

    formula, is_student = spec.formula, spec.robust and spec.se is not None
    bars = [
        _fields(bar, "correlated", groups="keys") | {"terms": list(map(parts, bar.terms))}
        for bar in formula.bars
    ]
    return _fields(
        spec,
        "arguments family link success weights se n sd out_of exposure variance_by ar1",
        call="kind",
        estimator="method",
        group_level="toward",
        rows_are_groups="numbered",
        known_mean="mean",
        known_sigma="sigma",
        known_tau="tau",
    ) | {
        "terms": {
            "response": parts(formula.response),
            "fixed": list(map(parts, formula.fixed)),
            "random": bars,
            "offsets": parts(formula.offsets),
            "extra_zeros": [],
        },
        "family_settings": {},
        "quadrature": spec.quadrature and int(spec.quadrature),
        "population": "student" if is_student else "normal",
        "heavy_noise": bool(spec.robust) and not is_student,
    }


def _labels(old: Old) -> Json:
    return old if isinstance(old, _Encoded) else _fields(old, "codes levels")


def _each(convert: Any, old: Old) -> Json:
    return {name: convert(value) for name, value in old.items()}


def _summary(old: Old) -> Json:
    return _fields(
        old,
        "notes names monomials weight centre mean scatter",
        frames="library",
        spellings="spelled",
        log_precision="log_weight",
        rows="count",
    ) | {
        "model": _model(old.spec),
        "transforms": _setting(old.memory),
        "labels": list(map(_labels, old.labels)),
    }


def _coded(old: Old) -> Json:
    return {
        "columns": [_fields(column, "name pieces") for column in old.columns],
        "basis": _fields(old.basis, "matrix centre", intercept="anchor"),
    }


def _coding(design: Old) -> Json:
    sizes = {LOG_SIZE.name: {"mean": 0.0}} if LOG_SIZE.name in design.part_means else {}
    factors = [
        _fields(factor, "name", sizes="n")
        | _coded(factor)
        | {
            "keys": _each(_labels, factor.keys),
            "group_level": _each(_labels, factor.constants),
            "pattern": _fields(factor.shape, "blocks known_sd", mixing="basis"),
        }
        for factor in design.factors
    ]
    return _fields(
        design,
        "notes kept scale group_means group_weights column_means",
        rows="n_obs",
        log_precision="log_weight",
        spellings="spelled",
        inner_means="transformed",
        response_moments="fingerprint",
    ) | {
        **_coded(design),
        "levels": _each(_labels, design.levels),
        "transforms": _setting(design.memory | sizes),
        "factors": factors,
        "parents": [[list(pair), _fields(g, "codes size")] for pair, g in design.nested.items()],
        "strata": _labels(design.strata),
        "part_means": _each(_array, design.part_means),
        "profiles": [],
        "zero_columns": [],
    }


def _layout(layout: Old) -> Json:
    def pairs(some: Old) -> Json:
        return [_fields(one, "factor other groups other_groups") for one in some]

    return {
        "run": layout.chain,
        "crossed_runs": [run.chain for run in layout.lineages],
        "run_pairs": pairs(layout.chain_pairs),
        "crossed_pairs": pairs(layout.crossed_pairs),
    }


def _posterior(old: Old, design: Old, shared: Old) -> Json:
    if old.was == "JointPosterior":
        nodes = _fields(
            old, "weights roots variance tilt", coefficient_covariance="beta_covariance"
        )
        sums = _fields(
            None if old.products is shared else old.products,
            "own within",
            run="chain",
            crossed_runs="lineages",
            run_pairs="links",
            crossed_pairs="crossed",
            with_columns="data",
        )
        return {"kind": "joint", "nodes": nodes, "sums": sums}

    # A node was the asinh of any free SD, then the asinh of 1/√θ, and then the coefficients.
    x, known = ARRAY.read(old.x), design.factors[0].shape.known_sd
    first = x.shape[1] - design.kept["shape"][0]
    sds = np.sinh(x[:, 0]) if known is None else np.full(len(x), known)
    is_dispersed = design.spec.family == "negative_binomial"
    family = {"dispersion": 1 / (np.sinh(x[:, first - 1]) ** 2 + 1e-6)} if is_dispersed else {}
    nodes = {
        "weights": old.weights,
        "roots": [ARRAY.write(sds[:, None, None])],
        "family": _each(ARRAY.write, family),
        "coefficients": ARRAY.write(x[:, first:]),
    }
    if old.groups.was == "TabulatedGroups":
        fields = "mode width first step masses log_evidence prior_variance"
        return {"kind": "curves", "nodes": nodes, "curves": _fields(old.groups.curves, fields)}
    rows = old.groups.cells
    totals = _fields(rows, "y size offset", columns="fixed")
    totals |= {"term": rows.terms[0], "modes": old.groups.modes}
    return {"kind": "totals", "nodes": nodes, "totals": totals}


def _method(fit: Old) -> Json:
    """Format 1 did not record it, but it follows from the model."""
    spec, factors = fit.design.spec, fit.design.factors
    name = {"GaussianFit": "closed_form", "HeavyFit": "scale_mixture"}.get(fit.was)
    if fit.was == "CountFit":
        name = "quadrature" if len(factors) == len(factors[0].columns) == 1 else "laplace"
    elif fit.was == "RepairedFit":
        name = "heavy_noise" if spec.robust else "many_variances" if fit.strata_df else "whitened"
    is_iterative = any("solved iteratively" in note for note in fit.estimates.notes)
    return {
        "integrator": name,
        "solver": "iterative" if is_iterative else "exact",
        "budget": 20_000 / factors[0].n["shape"][0],
        "points": fit.estimates.quadrature and int(fit.estimates.quadrature),
    }


def _fit(saved: Old) -> Json:
    fit, computed = saved.fitted, saved.computed
    design, estimates, sums = fit.design, fit.estimates, fit.point.products
    optimum = _fields(
        estimates,
        "loglik parameter_count notes roots sigma_ratios",
        coefficients="beta",
        coefficient_covariance="beta_covariance",
        search_point="x",
        search_curvature="hessian",
    )
    scalars = _fields(estimates, "sigma rho dispersion")
    optimum["scalars"] = {name: value for name, value in scalars.items() if value is not None}
    optimum["degrees_of_freedom"] = _fields(estimates.sensitivity, "slopes covariance residual_df")
    has_likelihood = fit.was != "CountFit" and fit.likelihood.products is sums
    owns = computed.pop("owns", None)
    return {
        "model": _model(design.spec),
        "method": _method(fit),
        "frames": saved.library,
        "results": {
            "design_effect": _fields(saved.results["design_effect"], "value effective_n icc"),
            "r_squared": _fields(saved.results["r_squared"], "marginal conditional"),
        },
        "coding": _coding(design),
        "optimum": optimum,
        "evidence": {
            "layout": _layout(sums.layout),
            "at_optimum": _posterior(fit.point, design, None),
            "log_precision": fit.likelihood.log_weight if has_likelihood else None,
            "own": owns and [_fields(own, "effects covariance projection") for own in owns],
        },
        # A Student population's posterior is found again from its sums.
        "posteriors": {
            name: _posterior(old, design, sums)
            for name, old in computed.items()
            if fit.was != "HeavyFit"
        },
    }
