"""Among very many groups of one row each, those whose likelihoods are alike.

Counts repeat, so a million proportions hold only some thousands of different likelihoods. Exposures
do not repeat, but a likelihood is smooth in their log, so a narrow band of them makes one kind.
"""

from dataclasses import replace

import numpy as np

from partialpool.base.arrays import Array
from partialpool.data.labels import Labels
from partialpool.engine.alike import UNLIKE, Alike, Likeness
from partialpool.engine.grouping import Grouping
from partialpool.engine.layout import arrange
from partialpool.families.tally import Tally
from partialpool.fitting.generalised.merged import MergedRows

WORTH_IT_FROM = 20_000  # groups
# In log exposure, for a group with no events, and narrower as its likelihood is. Interpolating
# over it is right to about 0.001 of a posterior SD.
_BAND = 0.04


def alike_groups(merged: MergedRows) -> Likeness:
    tally, family = merged.tally, merged.coordinates.unbound
    count = merged.rowmap.factors[0].size
    if count < WORTH_IT_FROM or len(merged) > count or tally.detail is not None:
        return UNLIKE
    places, sizes = None, tally.size
    if family.adds_exposures and sizes.min() > 0:
        places = np.log(sizes)
        sizes = np.floor(places * (1 + tally.y) ** 0.25 / _BAND)
    kinds = Grouping(np.zeros(count, np.intp), 1)
    for line in (tally.y, sizes, merged.offset, *merged.fixed, merged.terms[0][0, 0]):
        if np.ptp(line) > 0:
            is_whole = abs(line).max() < 2**53 and (line == line.round()).all()
            values = Labels.of(line.astype(np.int64) if is_whole else line)
            kinds = kinds.crossed_with(values.grouping)[0]
        if kinds.size > count / (2 if places is None else 4):
            return UNLIKE
    return Alike(kinds, places)


def rows_of(merged: MergedRows, groups: Array) -> MergedRows:
    """Those of some groups, where each has one."""
    own = Grouping(np.arange(len(groups)), len(groups))
    return replace(
        merged,
        rowmap=arrange([own], merged.rowmap.layout.widths, {}),
        fixed=merged.fixed[:, groups],
        offset=merged.offset[groups],
        terms=tuple(z[..., groups] for z in merged.terms),
        tally=merged.tally[groups],
    )


def stand_ins(merged: MergedRows, alike: Alike) -> tuple[MergedRows, Array]:
    """Groups with the same total log-likelihood, and how many each counts for.

    Two at the mean of a kind's places plus and minus their SD sum any quadratic exactly.
    """
    rows, kinds = rows_of(merged, alike.chosen), alike.kinds
    if alike.places is None:
        return rows, kinds.counts
    gaps, mean = kinds.centre(alike.places, None)
    sd = np.sqrt(kinds.sum(gaps**2) / kinds.counts)
    tally = Tally(rows.tally.y, np.exp(np.append(mean - sd, mean + sd)))
    return replace(rows, tally=tally), np.tile(kinds.counts / 2, 2)
