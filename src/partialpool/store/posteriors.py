"""The schema of the per-group evidence, and of the posterior's nodes.

A posterior is of one of these kinds:

    joint    jointly normal at each node, from the groups' sums
    bent     the same, with each group's skew put back
    totals   one scalar effect, from each group's one tallied row
    curves   one scalar effect, from each group's density, tabulated at each node
"""

from dataclasses import replace

import numpy as np

from partialpool.design.design import Design
from partialpool.engine.grouping import Grouping
from partialpool.engine.layout import Layout, Pairs, arrange
from partialpool.engine.products import Products
from partialpool.families.tally import Tally
from partialpool.fitting.generalised.curves import ExactGroups, TabulatedGroups
from partialpool.fitting.generalised.merged import Coordinates, MergedRows
from partialpool.posterior.anchored import AnchoredPosterior, Anchors, Bends
from partialpool.posterior.curves import Curves
from partialpool.posterior.independent import IndependentPosterior
from partialpool.posterior.joint import JointPosterior
from partialpool.posterior.query import Posterior
from partialpool.store.schema import ARRAY, ARRAYS, WHOLE, Json, listed, named, optional, record

_PAIRS = listed(record(Pairs, factor=WHOLE, other=WHOLE, groups=ARRAY, other_groups=ARRAY))
_RUNS = record(
    dict,
    run=("chain", listed(WHOLE)),
    crossed_runs=("lineages", listed(listed(WHOLE))),
    run_pairs=("chain_pairs", _PAIRS),
    crossed_pairs=_PAIRS,
)
_SUMS = record(
    dict,
    run=("chain", ARRAY),
    crossed_runs=("lineages", listed(ARRAY)),
    run_pairs=("links", listed(ARRAY)),
    crossed_pairs=("crossed", listed(ARRAY)),
    with_columns=("data", listed(ARRAY)),
    own=ARRAY,
    within=ARRAY,
)
_JOINT = record(
    dict,
    weights=ARRAY,
    roots=ARRAYS,
    variance=ARRAY,
    tilt=optional(ARRAY),
    coefficient_covariance=("beta_covariance", optional(ARRAY)),
)
_BENDS = listed(
    record(
        Bends,
        anchors=record(Anchors, fixed=ARRAY, factors=listed(WHOLE), groups=ARRAYS, terms=ARRAYS),
        table=ARRAY,
        entries=ARRAY,
    ),
    list,
)
_NODES = record(dict, weights=ARRAY, roots=ARRAYS, family=named(ARRAY), coefficients=ARRAY)
_TOTALS = record(
    dict,
    y=ARRAY,
    size=ARRAY,
    detail=optional(ARRAY),
    columns=ARRAY,
    offset=ARRAY,
    term=ARRAY,
    modes=ARRAY,
)
_CURVES = record(
    Curves,
    mode=ARRAY,
    width=ARRAY,
    first=ARRAY,
    step=ARRAY,
    masses=ARRAY,
    log_evidence=ARRAY,
    prior_variance=ARRAY,
)


def write_layout(layout: Layout) -> Json:
    return _RUNS.write(vars(layout) | {"lineages": [run.chain for run in layout.lineages]})


def read_layout(found: Json, design: Design) -> Layout:
    sizes = tuple(factor.size for factor in design.factors)
    widths = tuple(len(factor.columns) for factor in design.factors)

    def run_of(chain: tuple[int, ...]) -> Layout:
        parents = tuple(design.nested[step] for step in zip(chain, chain[1:], strict=False))
        return Layout(sizes, widths, chain, parents, (), (), ())

    runs = _RUNS.read(found)
    return replace(
        run_of(runs["chain"]), **runs | {"lineages": tuple(map(run_of, runs["lineages"]))}
    )


def write_posterior(posterior: Posterior, design: Design, shared: Products | None) -> Json:
    """Sums that are the `shared` ones are not written again."""
    if isinstance(posterior, AnchoredPosterior):
        normal = write_posterior(posterior.normal, design, shared)
        return normal | {"kind": "bent", "bends": _BENDS.write(posterior.bends)}
    if isinstance(posterior, JointPosterior):
        sums = None if posterior.products is shared else _SUMS.write(posterior.products)
        return {"kind": "joint", "nodes": _JOINT.write(posterior), "sums": sums}
    assert isinstance(posterior, IndependentPosterior)
    values = Coordinates(design.patterns, design.spec.family).values(posterior.x)
    nodes = {"weights": posterior.weights, "roots": values.roots, "coefficients": values.beta}
    found = {"nodes": _NODES.write(nodes | {"family": values.scalars})}

    groups = posterior.groups
    if isinstance(groups, ExactGroups) and len(merged := groups.merged) == len(groups.modes):
        totals = {"columns": merged.fixed, "offset": merged.offset, "term": merged.terms[0]}
        totals |= {"modes": groups.modes, **vars(merged.tally)}
        return {"kind": "totals", **found, "totals": _TOTALS.write(totals)}
    groups = groups.tabulated(posterior.x) if isinstance(groups, ExactGroups) else groups
    assert isinstance(groups, TabulatedGroups)
    return {"kind": "curves", **found, "curves": _CURVES.write(groups.curves)}


def read_joint(found: Json, layout: Layout, shared: Products | None) -> JointPosterior:
    sums = shared if found["sums"] is None else Products(layout, **_SUMS.read(found["sums"]))
    if sums is None:
        raise ValueError("it has no sums")
    return JointPosterior(sums, **_JOINT.read(found["nodes"]))


def read_posterior(found: Json, design: Design, shared: Products) -> Posterior:
    if found["kind"] == "joint":
        return read_joint(found, shared.layout, shared)
    if found["kind"] == "bent":
        normal = read_joint(found, shared.layout, shared)
        return AnchoredPosterior(normal, _BENDS.read(found["bends"]))
    nodes, coordinates = (
        _NODES.read(found["nodes"]),
        Coordinates(design.patterns, design.spec.family),
    )
    free = coordinates.unbound.with_values(nodes["family"]).free()
    x = np.column_stack([design.patterns.of_roots(nodes["roots"]), *free, nodes["coefficients"]])
    if found["kind"] == "curves":
        curves = TabulatedGroups(_CURVES.read(found["curves"]))
        return IndependentPosterior(curves, x, nodes["weights"])
    totals, size = _TOTALS.read(found["totals"]), design.factors[0].size
    merged = MergedRows(
        coordinates=coordinates,
        rowmap=arrange([Grouping(np.arange(size), size)], [1], {}),
        fixed=totals["columns"],
        offset=totals["offset"],
        terms=(totals["term"],),
        tally=Tally(totals["y"], totals["size"], totals["detail"]),
        totals=np.empty(0),  # the constant has no part in a posterior
    )
    return IndependentPosterior(ExactGroups(merged, totals["modes"]), x, nodes["weights"])
