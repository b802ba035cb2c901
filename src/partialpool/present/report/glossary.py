"""The words that a reader may not know. A page explains those that it uses."""

import re

from partialpool.present.overview import Overview
from partialpool.results.wording import link_name

# Each term, the pattern that shows that a page uses it, and its meaning.
_TERMS = (
    (
        "Standard error",
        "[Ss]tandard error",
        "How far a figure typically is from the truth, by chance alone.",
    ),
    (
        "Slope",
        "[Ss]lope",
        "How much the outcome changes for each one unit of something else. A group shows its slope "
        "well when its rows cover a wide span, which Σ(x − x̄)² measures.",
    ),
    (
        "Adjusted",
        "djusted for",
        "Worked out as if every group had had the same mix of cases, so that groups are compared "
        "fairly on what is named. Whatever is not named can still differ between them.",
    ),
    (
        "Residual",
        "[Rr]esidual",
        "What is left of a row's value after all that the method explains.",
    ),
    ("Skewness", "[Ss]kew", "How lopsided values are. It is 0 when both sides are alike."),
    ("Kurtosis", "kurtosis", "How common very far values are. An excess of 0 is the usual amount."),
)


def entries(view: Overview, text: str) -> dict[str, str]:
    """`text` is what the page says. The explanations of groups use the terms that always come."""
    level, family = f"{100 * view.level:g}%", view.fitted.design.spec.family
    found = {
        "True value": "What a group would show with endless data, once chance had evened out.",
        "Own value": "What a group's data say alone. With little data it is often far out.",
        "Pooled estimate": "The best guess at the true value. It weighs the group's own value "
        "against what the other groups show.",
        "Borrowed": "The share of a pooled estimate that rests on the other groups.",
        f"{level} interval": f"A range that has a {level} chance of holding the true value.",
        "Population": "All the groups together, and others like them.",
        "Row": "One line of the data, such as one measurement or one person.",
        "SD": "Standard deviation: the typical distance of values from their average.",
    }
    if view.fitted.design.arms:
        found["Arm"] = "One of the two things that are compared, such as a treatment and a control."
    if family.has_trials:
        found["Trial"] = "One chance for the counted thing to happen, such as one patient."
    if not family.is_linear:
        found[f"{link_name(view.fitted.design).capitalize()} scale"] = (
            "The scale on which the method works, so that no estimate is an impossible value. "
            "Figures on it can be compared with one another, but not with those in the table."
        )
    return found | {term: meaning for term, used, meaning in _TERMS if re.search(used, text)}
