"""The report's sentences, for a reader who has no statistics."""

from typing import Any

import numpy as np

from partialpool.base.errors import counted
from partialpool.checks.finding import Finding
from partialpool.posterior.given import knows_variances
from partialpool.present import comparisons, related_text
from partialpool.present.overview import Overview
from partialpool.present.report.listing import Listing
from partialpool.results.league import MIDDLE, League
from partialpool.results.wording import decimals, link_name

_FEW = 10  # groups, below which their spread is poorly known

# For each check: what it found, and what that means for the figures.
_CHECKS = {
    "outlier": (
        "Some values are far from the rest",
        "They may be mistakes, or real exceptions. Have them checked before you act on them.",
    ),
    "leverage": (
        "Some slopes rest on one row",
        "If that row is wrong, so is the group's slope.",
    ),
    "unequal_variance": (
        "Some of the data are noisier than the rest",
        "A noisy group can seem to stand out when it does not, and a quiet one can be missed.",
    ),
    "dependence": (
        "A group's rows echo one another",
        "They say less than their number suggests, so the intervals may be too short.",
    ),
    "informative_size": (
        "Large and small groups differ",
        "A small group may be pulled toward a value that suits large ones.",
    ),
    "non_normal": (
        "The data do not scatter as the method assumes",
        "The intervals of small groups can miss more often than they should.",
    ),
    "overdispersion": (
        "The counts vary more than the method allows for",
        "The intervals are too short, so too many groups seem to stand out.",
    ),
    "extra_zeros": (
        "There are more zeros than the method allows for",
        "The intervals may be too short, and a group with many zeros can seem lower than it is.",
    ),
    "boundary": (
        "The data say little about how much groups differ",
        "That does not show that they are the same.",
    ),
}


def sentence_case(text: str) -> str:
    return text[:1].upper() + text[1:]


def is_of_estimates(view: Overview) -> bool:
    """Whether each group came as a value with its standard error, and not as rows."""
    spec = view.fitted.design.spec
    return bool(spec.se) and not spec.between


def axis_name(view: Overview) -> str:
    """An estimate's name is a column's, whose case is kept."""
    label = view.quantity.meaning.label
    return label if is_of_estimates(view) else sentence_case(label)


def reference(view: Overview) -> str:
    """What a group is set against."""
    design = view.fitted.design
    if design.spec.over or (design.arms and view.overall):
        return "a typical group"
    return "the overall value" if view.overall else "the value expected of it"


def _ordinal(rank: int) -> str:
    ending = (
        "th" if rank % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}.get(rank % 10, "th")
    )
    return f"{rank:,}{ending}"


def view_words(listing: Listing, league: League) -> dict[str, Any]:
    view, size = listing.view, len(listing.current)
    design, meaning = view.fitted.design, view.quantity.meaning
    above, below = map(len, listing.standing_out())
    by = "group" if design.spec.numbered else design.factors[view.quantity.factor].name
    name = f"Estimates of {meaning.name}" if is_of_estimates(view) else sentence_case(meaning.name)
    arms = _between_arms(view)
    return {
        "title": f"{name}, by {by}" + (f" and {design.spec.over}" if listing.timeline else ""),
        "conditions": sentence_case(", ".join(meaning.conditions)),
        "extent": _extent(listing),
        "by": by,
        "lead": [*arms, _lead(listing)],
        "against": reference(view) if arms else "",  # or the counts would seem to be of the arms
        "counts": {"above": above, "unclear": size - above - below, "below": below},
        "headline": [sentence for sentence in view.headline if sentence not in arms],
        "standouts": view.standouts,
        "order": [*_ends(listing, league), *_ranking(listing, league)],
        "clearly": f"A group stands out when its whole {100 * view.level:g}% interval, the range "
        f"in which its true value very likely lies, is above or below {reference(view)}.",
        "left_out": _left_out(listing),
        "trust": [*_spread(listing, league), *_intervals(view)],
        "sentences": view.sentences,
        "statistics": view.statistics,
    }


def _extent(listing: Listing) -> str:
    design, timeline = listing.view.fitted.design, listing.timeline
    size = len(np.unique(timeline.series)) if timeline else len(listing.current)
    rows = "" if is_of_estimates(listing.view) else f", from {counted(design.n_obs, 'row')}"
    return counted(size, "group") + related_text.span(listing.view.fitted) + rows


def no_difference(view: Overview) -> float | None:
    """In a comparison of two arms, the value at which they are equal."""
    return view.quantity.neutral if view.fitted.design.arms else None


def _between_arms(view: Overview) -> list[str]:
    arms, neutral = view.fitted.design.arms, no_difference(view)
    if arms is None or neutral is None:
        return []
    return [comparisons.sides(arms.labels[1], neutral, view.groups)]


def in_latest(listing: Listing) -> str:
    return f" in {listing.period_names[-1]}" if listing.timeline else ""


def _lead(listing: Listing) -> str:
    groups = counted(len(listing.current), "group") + in_latest(listing)
    against = reference(listing.view).replace("the value expected of it", "expectation")
    above, below = map(len, listing.standing_out())
    if not above + below:
        return f"None of the {groups} is clearly above or below {against}."
    count, side = (above, "above") if above else (below, "below")
    lead = f"Of {groups}, {count:,} {'is' if count == 1 else 'are'} clearly {side} {against}"
    return lead + (f", and {below:,} clearly below." if above and below else ".")


def _ends(listing: Listing, league: League) -> list[str]:
    """The highest and the lowest are named only if they stand out, and then with their ranks."""
    ends, sentences = listing.current[[0, -1]], []
    described = zip(("highest", "lowest"), ends, listing.names(ends), strict=True)
    for (end, group, name), clear in zip(described, listing.standing_out(), strict=True):
        if group not in clear:
            continue
        best, worst = int(league.best[group]), int(league.worst[group])
        if best == worst:
            sentences.append(f"The {end} is very likely {name}.")
        else:
            sentences.append(
                f"The {end} estimate is that of {name}, whose true rank could be anywhere from "
                f"{_ordinal(best)} to {_ordinal(worst)}."
            )
    return sentences


def _ranking(listing: Listing, league: League) -> list[str]:
    size, sentences = len(listing.current), []
    best, worst = league.best[listing.current], league.worst[listing.current]
    upper, lower = (worst <= size / 2).sum(), (best > (size + 1) / 2).sum()
    if listing.view.overall and upper + lower > 2 * sum(map(len, listing.standing_out())) + 1:
        sentences.append(
            "The ranks tell more than the intervals here: the table shows "
            f"{counted(upper, 'group')} clearly in the upper half, and {lower:,} in the lower."
        )
    span = np.median(worst - best + 1)
    if span > size / 2 and size > 3:
        some = f"any of {span:,.0f} of the" if span < size else "any of the"
        sentences.append(
            f"Do not read the order as a ranking: a typical group could hold {some} "
            f"{size:,} places."
        )
    return sentences


def _left_out(listing: Listing) -> str:
    listed, size = len(listing.listed), len(listing.view.groups)
    if size == listed:
        return ""
    if len(listing.current) > listed:
        what = f"the highest and the lowest, and leaves out the {size - listed:,} others"
    else:
        what = f"the latest periods, and leaves out the {size - listed:,} earliest rows"
    return (
        f"A page's table holds at most {listed:,} rows. This one has {what}. The analyst can give "
        "you the whole table."
    )


def _spread(listing: Listing, league: League) -> list[str]:
    table = listing.view.groups
    own = table["own"][listing.current]
    if len(own) < _FEW or not np.isfinite(own).all() or not listing.view.standing.sides.any():
        return []
    places = decimals(table["se"])
    true, seen = (
        " to ".join(f"{value:,.{places}f}" for value in ends)
        for ends in (league.middle, np.quantile(own, MIDDLE))
    )
    return [
        f"Leaving out the highest and the lowest tenth, the groups' own values{in_latest(listing)} "
        f"run from {seen}. With chance taken out, their true values run from about {true}."
    ]


def _intervals(view: Overview) -> list[str]:
    if knows_variances(view.given):
        return [
            "The intervals in this report treat the spread between groups as known. With few "
            "groups they are too short, and too many groups seem to stand out."
        ]
    sentences = [
        f"About {100 * view.level:g} in 100 of the intervals should hold the group's true value.",
        "They miss more often for a rare group that is truly unlike all the others.",
    ]
    if (
        len(view.groups) < _FEW
        and not view.fitted.design.factors[view.quantity.factor].pattern.is_known
    ):
        sentences.append(
            f"With only {len(view.groups)} groups it is hard to tell how much they really differ, "
            "and the intervals are wider for that."
        )
    return sentences


def checks(view: Overview) -> list[dict[str, Any]]:
    """The findings by kind. The remedies are for the analyst."""
    kinds: dict[str, list[Finding]] = {}
    for finding in view.findings:
        kinds.setdefault(finding.check, []).append(finding)
    described = []
    for kind, findings in kinds.items():
        title, meaning = _CHECKS.get(kind, (sentence_case(kind.replace("_", " ")), ""))
        remedies = {f.remedy.text(view.fitted.design.spec): f.remedy.option for f in findings}
        described.append(
            {
                "title": title,
                "meaning": meaning,
                "messages": [finding.message for finding in findings],
                "remedies": [{"text": t, "is_code": bool(o)} for t, o in remedies.items()],
            }
        )
    return described


def method(view: Overview) -> list[str]:
    spec = view.fitted.design.spec
    link = "" if spec.family.is_linear else f" with a {link_name(view.fitted.design)} link"
    how = {"reml": "restricted maximum likelihood", "ml": "maximum likelihood"}
    if knows_variances(view.given):
        known = "the population and τ" if view.given == "all" else "τ"
        intervals = f"The intervals treat {known} as known."
    else:
        intervals = "The intervals carry the uncertainty in the fixed effects and in each SD."
        if view.given is None:
            intervals += " With enough groups they also average over the population's shape."
    return [
        f"This is partial pooling by a mixed model of the {spec.family.label} family{link}, "
        f"fitted by {how.get(spec.method, f'the {spec.method} method')}.",
        "In the plainest case a group borrows the share se² / (se² + τ²), where se is the "
        "standard error of its own value and τ the SD between groups.",
        intervals,
    ]
