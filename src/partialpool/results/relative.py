"""Each group against what an average group would have had with the same rows.

With h the inverse link and η⁰ each row's predictor without the group's effect b, the group has
V = Σ w h(η⁰ + zᵀb) where E = Σ w h(η⁰) is expected. The value is V / E, or V − E for an outcome
whose zero means nothing. As in averages.py, it is written as a function of one linear combination:

    ℓ is the value's tangent at the estimates, in b and in all that η⁰ rests on, scaled so that it
      moves one for one with the group's intercept;
    ℓ + s(ℓ) is log V / E, or V − E, when every row of the group moves by as much as ℓ does.
"""

from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError
from partialpool.base.frozen import frozen
from partialpool.design.case_mix import CaseMix
from partialpool.design.design import Design, Sample
from partialpool.design.place import Place
from partialpool.engine.covariance import Loading
from partialpool.engine.newton import chunks
from partialpool.fitting.fitted import Fitted
from partialpool.fitting.related.posterior import posterior_of
from partialpool.posterior.query import Query
from partialpool.results.meaning import Meaning, columns_of
from partialpool.results.quantity import Quantity, without_effects
from partialpool.results.rows import unexplained
from partialpool.results.units import Bend, Units
from partialpool.results.wording import amount, joined, number, size_in_words

_KNOTS = 65  # of s: a ratio is then right to 0.1%
_TINY = 1e-300
_known: WeakKeyDictionary[Fitted, dict[int, CaseMix]] = WeakKeyDictionary()


@frozen
class Relative(Quantity):
    design: Design
    mix: CaseMix

    @property
    def neutral(self) -> float:
        return 1.0 if _is_ratio(self.design) else 0.0

    @property
    def typical(self) -> int:
        """The group of which a middling value is expected."""
        return int(np.argsort(self.mix.expected)[len(self.mix.expected) // 2])

    @property
    def overall_units(self) -> Units:
        return self.units[self.typical : self.typical + 1]

    def direct_columns(self, own: Array, own_se: Array) -> dict[str, Array]:
        observed, expected, natural = self.mix.observed, self.mix.expected, self.units.natural
        slope = (natural(own + 1e-4) - natural(own - 1e-4)) / 2e-4 if self.units.bend else None
        columns = {
            "observed": observed,
            "expected": expected,
            "own": observed / expected if _is_ratio(self.design) else observed - expected,
            "own_se": own_se * (self.units.slope(own) if slope is None else slope),
        }
        if self.design.relation:  # a group is then pulled toward its relatives
            return columns
        return columns | {"population": np.full(len(own), self.neutral)}

    def evidence(self, group: int) -> str:
        mix, design = self.mix, self.design
        observed, expected, size = mix.observed[group], mix.expected[group], mix.sizes[group]
        if _is_ratio(design) and design.spec.family.is_discrete and not design.spec.is_survey:
            return (
                f"It observed {amount(round(observed * size, 6))} where "
                f"{number(expected * size)} were expected."
            )
        return (
            f"It observed {number(observed, 4)} where {number(expected, 4)} was expected, in "
            f"{size_in_words(design, design.factors[self.factor].n[group])}."
        )


def relative_value(fitted: Fitted, factor: int) -> Relative:
    design, mix = fitted.design, _case_mix_for(fitted, factor)
    place = Place.of(design, factor, None)
    loadings = [
        Loading(f, groups, terms[None])
        for (f, groups), terms in zip(place.lineage.items(), mix.terms, strict=True)
    ]
    fixed = np.zeros((len(fitted.estimates.beta), place.size)) if mix.fixed is None else mix.fixed
    bend = None if mix.shifts is None else Bend(np.zeros(place.size), mix.shifts)
    if _is_ratio(design):
        units = Units(np.exp, np.log, is_unbounded=True, bend=bend)
    else:
        units = (
            Units(np.asarray, np.asarray, bend=bend, ends=(-np.inf, np.inf)) if bend else Units()
        )
    query = Query(fixed, loadings, mix.offset, design.scale)
    return Relative(factor, 0, query, units, False, _meaning(design, factor), design, mix)


def case_mixes_of(fitted: Fitted) -> tuple[CaseMix, ...]:
    """Every factor's, for a saved fit to keep as `Design.case_mixes`."""
    design = fitted.design
    if _obstacle(design) or design.repeated is not None:
        return ()
    return tuple(_case_mix_for(fitted, factor) for factor in range(len(design.factors)))


def _is_ratio(design: Design) -> bool:
    family = design.spec.family
    return not (family.is_linear or family.has_levels)


def _obstacle(design: Design) -> str | None:
    if design.spec.absorbs:
        return "`slopes` gives each group its own level, so none is expected of it"
    if design.arms:
        return "`differences` already sets each group's arms against each other"
    return None


def _case_mix_for(fitted: Fitted, factor: int) -> CaseMix:
    if reason := _obstacle(fitted.design):
        raise PartialPoolError(f"relative= has no meaning here: {reason}.")
    if fitted.design.case_mixes:
        return fitted.design.case_mixes[factor]
    known = _known.setdefault(fitted, {})
    if factor not in known:
        sample = fitted.require_sample("relative=", False)
        is_related = fitted.design.relation
        known[factor] = (
            _of_related(fitted, sample)
            if is_related
            else _case_mix(fitted, sample, factor, without_effects(fitted, [factor]))
        )
    return known[factor]


def _of_related(fitted: Fitted, sample: Sample) -> CaseMix:
    """What is expected includes the period's level, at its estimate.

    An area with no rows is given the mix of the one of which a middling value is expected.
    """
    common, has_rows = posterior_of(fitted, "variances").common(), sample.innermost.counts > 0
    with np.errstate(invalid="ignore", divide="ignore"):
        mix = _case_mix(fitted, sample, 0, [common[None]])
    middling = np.flatnonzero(has_rows)[np.argsort(mix.expected[has_rows])[has_rows.sum() // 2]]
    like = np.where(has_rows, np.arange(len(has_rows)), middling)

    def filled(values: Array | None) -> Array | None:
        return None if values is None else values[..., like]

    terms = mix.terms[0][:, like]
    return replace(
        mix,
        expected=mix.expected[like],
        noise=filled(mix.noise),
        fixed=filled(mix.fixed),
        terms=[terms],
        offset=mix.offset[like] - fitted.design.scale * terms[0] * common,
        shifts=filled(mix.shifts),
    )


def _predictor(fitted: Fitted, sample: Sample, effects: list[Array]) -> Array:
    left = fitted.design.scale * unexplained(fitted, sample, effects)
    return sample.observations.response - left if fitted.family.is_linear else -left


def _case_mix(fitted: Fitted, sample: Sample, factor: int, without: list[Array]) -> CaseMix:
    """`without` are the effects that an average group would have had."""
    design, seen, rows = fitted.design, sample.observations, sample.rows
    groups, units = sample.rowmap.factors[factor], Units.of(design)
    family = fitted.family.for_rows(seen.covariates)
    masses = np.ones(len(seen.response)) if seen.importance is None else seen.importance
    counted = masses / np.maximum(seen.sizes, _TINY)  # each row's own weight
    log_exposure = seen.offset if units.is_multiplicative else None
    sizes = groups.sum(masses if log_exposure is None else masses * np.exp(log_exposure))
    totals = groups.sum(masses)
    # A group with no trials or exposure is taken to have as much in each of its rows.
    weights = np.where(groups.spread(totals > 0), masses, 1.0)
    weights = weights / groups.spread(np.where(totals > 0, sizes, groups.counts))

    bare = _predictor(fitted, sample, without)
    whole = _predictor(fitted, sample, fitted.modes)
    expected, value = (groups.sum(weights * family.mean(eta)) for eta in (bare, whole))
    pull, bare_pull = (weights * family.slope(eta) + _TINY for eta in (whole, bare))
    if _is_ratio(design):
        bare_pull = bare_pull * groups.spread(value / expected)
    own, shared = (p / groups.spread(groups.sum(pull)) for p in (pull, pull - bare_pull))
    is_free = abs(shared).max() < 1e-8 * own.max()  # of η⁰, as under an identity or a log link
    lineage = Place.of(design, factor, None).lineage
    terms = [groups.sum(rows.terms[f][0] * (own if f == factor else shared)) for f in lineage]
    fixed = None if is_free else groups.sum(rows.columns[0, :-1] * shared)

    middle = groups.sum(own * (whole - bare))
    offset = np.zeros(groups.size) if fixed is None else -fitted.estimates.beta @ fixed
    for (f, parents), loads in list(zip(lineage.items(), terms, strict=True))[1:]:
        offset -= (loads * fitted.modes[f][:, parents]).sum(axis=0)
    with np.errstate(invalid="ignore"):
        observed = groups.sum(counted * seen.response * (seen.sizes > 0)) / sizes
    mix = CaseMix(observed, expected, sizes, None, fixed, terms, offset * design.scale, None)
    if fitted.family.is_linear:
        return mix
    variances = family.variance(family.mean(bare), np.maximum(seen.sizes, _TINY))
    mix = replace(mix, noise=_noise(sample, factor, variances, sizes))
    if units.is_multiplicative:
        return replace(mix, offset=mix.offset + np.log(value / expected) - middle)
    knots, start = Bend.knots(_KNOTS), whole - groups.spread(middle)
    moved = np.vstack(
        [
            groups.sum(weights * family.mean(start + knots[part, None]))
            for part in chunks(_KNOTS, len(start))
        ]
    )
    against = np.log(moved.clip(_TINY) / expected) if _is_ratio(design) else moved - expected
    return replace(mix, shifts=against - knots[:, None])


def _noise(sample: Sample, factor: int, variances: Array, sizes: Array) -> Array:
    """A row counts as often as its frequency says, which for a survey is what it is worth."""
    seen, groups = sample.observations, sample.rowmap.factors[factor]
    if seen.frequency is None:
        return groups.sum(variances) / np.maximum(sizes**2, _TINY)
    assert seen.importance is not None
    worth = groups.sum(seen.frequency * seen.sizes) / groups.sum(seen.importance).clip(_TINY)
    return groups.sum(seen.frequency * variances) / np.maximum((worth * sizes) ** 2, _TINY)


def _meaning(design: Design, factor: int) -> Meaning:
    y = design.spec.response_name
    columns = columns_of(
        design, dict.fromkeys(name for c in design.columns for name, _ in c.pieces)
    )
    columns += [other.name for f, other in enumerate(design.factors) if f != factor]
    same = f"the same {joined(columns)}" if columns else "the same rows"
    if _is_ratio(design):
        name = f"ratio of observed to expected {y}"
        reading = "1 is as expected, and 1.2 is 20% more"
    else:
        name, reading = f"value added in {y}", "0 is as expected"
    sentence = (
        f"Each value sets the group against what an average group would have had with {same}: "
        f"{reading}. Groups with unlike rows are each judged on their own rows."
    )
    return Meaning(name, (f"allowing for {joined(columns)}",) if columns else (), (sentence,))
