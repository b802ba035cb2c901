"""The options of the questions that are put to a fit, each declared once.

Nothing heavy is imported here, so that the command's help is instant.
"""

import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from partialpool.base.documented import Option
from partialpool.posterior import given

Factor = Annotated[
    str | None,
    Option("Whose groups to report. By default the first factor, or the innermost one in it."),
]
Term = Annotated[
    str | None,
    Option("A random term, whose coefficient is then reported in place of the groups' averages."),
]
At = Annotated[
    Mapping[str, Any] | Literal["mean"] | None,
    Option("Where the values stand: at these columns' values, or 'mean' for the average row. "
           "By default they are averages over all the rows."),
]  # fmt: skip
Relative = Annotated[
    bool,
    Option("Sets each group against what an average group would have had with the same rows: as a "
           "ratio, or for a Gaussian or ordinal outcome as a difference."),
]  # fmt: skip
Level = Annotated[float, Option("The chance that each interval holds its value.", "P", float)]
Given = Annotated[
    given.Given,
    Option(
        "What to treat as known: that the population is normal, its variances too, or everything. "
        "By default all the uncertainty is carried."
    ),
]
Seed = Annotated[int, Option("Of the random draws. The same seed gives the same result.", "K", int)]
Group = Annotated[
    object,
    Option("A group's label. A nested one is a tuple, 'outer:inner', or a unique inner label."),
]
Draws = Annotated[int, Option("How many to draw.")]
Destination = Annotated[
    str | os.PathLike[str], Option("The file to write. It is never one that the data came from.")
]
Followed = Annotated[
    object, Option("The groups to name. By default the highest, a middling one and the lowest.")
]
Axes = Annotated[Any, Option("The Matplotlib axes to draw on. By default, those of a new figure.")]
