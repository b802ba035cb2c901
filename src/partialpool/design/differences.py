"""Two arms' rows, reduced to what each group says about their difference and nothing else.

Numbers give each group's difference of means, with a standard error. Counts give the new arm's
share of the group's events, whose distribution is free of the group's level: see conditional.py.
"""

from dataclasses import replace

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError, counted, listing, require_choice, unknown
from partialpool.base.frozen import frozen
from partialpool.data.labels import Labels, combined, text_of
from partialpool.data.request import Loaded, Role
from partialpool.data.source import Source
from partialpool.design.arms import Arms
from partialpool.design.build import build
from partialpool.design.conditional import Shares, of_events, of_successes
from partialpool.design.design import Design, Sample
from partialpool.design.moderated import Noise
from partialpool.design.observations import Observations, observe
from partialpool.design.options import Options
from partialpool.design.spec import Spec
from partialpool.design.specify import short_spec
from partialpool.engine.grouping import Grouping
from partialpool.families import FamilyName, family_named

_ROUNDING = 1e-13  # the relative error of a mean, which leaves squares about rows that are alike


@frozen
class Compared:
    """What each group says about its difference."""

    spec: Spec
    seen: Observations
    arms: Arms
    noise: Noise | None  # of numbers

    def stretches(self, power: float) -> Array:
        """A power of each group's SD, over a typical group's."""
        assert self.noise is not None
        logs = self.noise.log_power(power)
        return np.exp(logs - logs[self.arms.sizes.all(axis=0)].mean())

    def built(self, stretches: Array | None = None) -> tuple[Design, Sample]:
        """The stretches of the groups with both arms multiply to 1, so log|W| stays as it is."""
        seen = self.seen
        if stretches is not None and seen.precision is not None:
            precision = seen.precision * stretches**2
            seen = replace(seen, response=seen.response / stretches, precision=precision)
        design, sample = build(self.spec, seen)
        return replace(design, arms=self.arms), sample


def compare_arms(y: str, source: Source, options: Options) -> Compared:
    scale = options.scale or "difference"
    require_choice("scale", scale, ("difference", "ratio", "odds_ratio"))
    spec, loaded = _read(y, source, options)
    seen = observe(spec, loaded)
    groups = combined([seen.keys[key] for key in spec.formula.keys])
    labels, is_new = _arms_of(spec, seen, options.baseline)
    _require_group_level(spec, seen, groups)
    cells = 2 * groups.codes + is_new

    def by_arm(values: Array) -> Array:
        return np.bincount(cells, values, 2 * groups.size).reshape(-1, 2).T

    weights = np.ones(len(cells)) if seen.precision is None else seen.precision
    sizes, totals = by_arm(weights * seen.sizes), by_arm(weights * seen.response)
    arms = Arms(labels, scale, spec.family.quantity, sizes, totals)
    _require_scale(spec, arms)
    notes, noise = (*seen.notes, *_on_lone_arms(spec, arms)), None
    if spec.family.is_linear:
        means = totals / np.maximum(sizes, 1e-300)
        squares = by_arm(weights * (seen.response - means.T.ravel()[cells]) ** 2)
        spec = replace(spec, se="standard error", sigma=1.0, n=None, sd=None)
        rounding, gaps = (_ROUNDING * means) ** 2, means[1] - means[0]
        noise = Noise.of(
            sizes, squares * (squares > sizes * rounding), gaps * (gaps**2 > rounding.sum(axis=0))
        )
        reduced = _of_means(seen.take(groups.member), sizes, means, noise.variances)
    else:
        shares = (of_successes if spec.family.has_trials else of_events)(arms.totals, arms.sizes)
        _require_events(spec, shares)
        spec = replace(spec, family=family_named("binomial"))
        reduced = _of_shares(seen, groups, shares, sizes.sum(axis=0))
    reduced = replace(reduced, count=seen.count, notes=notes, positions=None)
    return Compared(spec, reduced, arms, noise)


def _read(y: str, source: Source, options: Options) -> tuple[Spec, Loaded]:
    """Where no sizes say what the outcome is, its values do: 0 and 1, or labels, are yes or no."""
    given = [name for name in ("out_of", "exposure", "n") if getattr(options, name)]
    if len(given) > 1:
        raise PartialPoolError(f"{given[0]}= cannot be combined with {given[1]}=. Give one.")
    family: FamilyName = "gaussian" if options.n or options.sd else "binomial"
    spec = short_spec("differences", "poisson" if options.exposure else family, y, options)
    if options.between in spec.formula.keys:
        raise PartialPoolError(f"by= names the groups alone: leave {options.between!r} out of it.")
    loaded = source.load(spec.requests())
    values = loaded.columns.get((y, Role.EITHER))
    if values is None or isinstance(values, Labels) or options.success is not None:
        return spec, loaded
    if ((values == 0) | (values == 1) | np.isnan(values)).all():
        return spec, loaded
    loaded.columns[y, Role.NUMBER] = loaded.columns.pop((y, Role.EITHER))
    return short_spec("differences", "gaussian", y, options), loaded


def _arms_of(spec: Spec, seen: Observations, baseline: object) -> tuple[tuple[str, ...], Array]:
    """The two labels with the baseline first, and which rows are in the other arm."""
    assert seen.arms is not None
    texts = seen.arms.texts
    if len(texts) != 2:
        raise PartialPoolError(
            f"between= needs exactly two arms, but {spec.between!r} has {len(texts):,}: "
            f"{listing(texts)}." + (" Keep the rows of two of them." if len(texts) > 2 else "")
        )
    first = 0
    if baseline is not None:
        first = int(Labels(np.zeros(1, int), np.array([baseline], object)).recoded(seen.arms)[0])
        if first < 0:
            raise unknown(f"arm of {spec.between} called", text_of(baseline), texts)
    return (texts[first], texts[1 - first]), seen.arms.codes != first


def _require_group_level(spec: Spec, seen: Observations, groups: Grouping) -> None:
    for name, values in seen.parts.items():
        if not groups.is_constant(values.codes if isinstance(values, Labels) else values):
            raise PartialPoolError(
                f"toward= takes group-level columns, but {name!r} varies within a group of "
                f"{':'.join(spec.formula.keys)!r}."
            )


def _require_scale(spec: Spec, arms: Arms) -> None:
    if spec.family.is_linear and arms.scale != "difference":
        raise PartialPoolError(
            f"scale={arms.scale!r} needs counts, and {spec.response_name!r} is read as numbers. "
            "If it holds counts, give out_of= or exposure=. If it is positive, compare its logs."
        )
    if arms.scale == "odds_ratio" and not spec.family.has_trials:
        raise PartialPoolError('Events in an exposure have no odds. Use scale="ratio".')


def _on_lone_arms(spec: Spec, arms: Arms) -> list[str]:
    has_both = (arms.sizes > 0).all(axis=0)
    if has_both.sum() < (2 if spec.tau[-1] is None else 1):
        raise PartialPoolError(
            f"{counted(has_both.sum(), 'group')} of {':'.join(spec.formula.keys)!r} had both arms "
            f"of {spec.between!r}, and pooling differences needs two or more. If whole groups were "
            f"assigned to arms, use pp.fit with {spec.between} as a predictor."
        )
    if has_both.all():
        return []
    return [
        f"{counted((~has_both).sum(), 'group')} had only one arm of {spec.between}. Such a group "
        "has no difference of its own, and borrows all of its estimate."
    ]


def _require_events(spec: Spec, shares: Shares) -> None:
    events = shares.events.sum()
    if events == 0 or np.isclose(events, shares.sizes.sum(), 1e-12, 0):
        raise PartialPoolError(
            f"The counts of {spec.response_name!r} set no limit on how far the arms differ: in "
            "every group the same arm has no events, or the other has nothing else."
        )


def _of_means(groups: Observations, sizes: Array, means: Array, of_rows: Array) -> Observations:
    has_both = (sizes > 0).all(axis=0)
    variances = (of_rows / np.maximum(sizes, 1)).sum(axis=0)
    return replace(
        groups,
        response=(means[1] - means[0]) * has_both,
        precision=has_both / variances,
        log_weight=-float(np.log(variances[has_both]).sum()),
        independent_count=float(has_both.sum()),
        stands_for=sizes.sum(axis=0),
    )


def _of_shares(seen: Observations, groups: Grouping, shares: Shares, sizes: Array) -> Observations:
    is_kept = shares.sizes > 0
    is_kept[0] = True  # a group that says nothing still has its row
    group, part = np.nonzero(is_kept.T)
    return replace(
        seen.take(groups.member[group]),
        response=shares.events[part, group],
        size=shares.sizes[part, group],
        offset=shares.offsets[part, group],
        stands_for=sizes[group] * (part == 0),
        loglik_shift=shares.loglik_shift,
    )
