"""`effect_sizes`: from what studies report to what `estimates` pools."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from partialpool.base.documented import Option, documented
from partialpool.base.errors import PartialPoolError, listing

if TYPE_CHECKING:
    from partialpool.api.core import Frame
    from partialpool.data.source import Source
    from partialpool.data.table import Table

Measure = Literal[
    "log_odds_ratio", "log_risk_ratio", "risk_difference", "mean_difference", "hedges_g", "fisher_z"
]
_Column = str | None


def _holds(what: str) -> Option:
    return Option(f"The column that holds {what}.", "COLUMN")


@documented
def effect_sizes(
    data: Annotated[object, Option("The studies: a table, a dict of columns or a file.")],
    measure: Annotated[Measure, Option("What to compute: the first arm against the second.")],
    *,
    events1: Annotated[_Column, _holds("the first arm's events, for odds and risks")] = None,
    events2: Annotated[_Column, _holds("the second arm's events")] = None,
    mean1: Annotated[_Column, _holds("the first arm's mean, for a difference of means")] = None,
    mean2: Annotated[_Column, _holds("the second arm's mean")] = None,
    sd1: Annotated[_Column, _holds("the first arm's SD")] = None,
    sd2: Annotated[_Column, _holds("the second arm's SD")] = None,
    n1: Annotated[_Column, _holds("the first arm's size")] = None,
    n2: Annotated[_Column, _holds("the second arm's size")] = None,
    r: Annotated[_Column, _holds("the correlation, for Fisher's z")] = None,
    n: Annotated[_Column, _holds("the correlation's sample size")] = None,
) -> "Frame":
    """Turns studies' counts, means or correlations into estimates with standard errors.

    Returns
    -------
    DataFrame
        The table with `estimate` and `se` added, as metafor's `escalc` gives them. They are
        missing where a study lacks a number.

    Examples
    --------
    >>> trials = {"a": [4, 6], "of_a": [123, 306], "b": [11, 29], "of_b": [139, 303]}
    >>> arms = {"events1": "a", "n1": "of_a", "events2": "b", "n2": "of_b"}
    >>> pp.effect_sizes(trials, "log_risk_ratio", **arms)[["estimate", "se"]].round(2)
       estimate    se
    0     -0.89  0.57
    1     -1.59  0.44
    """
    import narwhals as nw

    from partialpool.data.source import source_of

    names = {"events1": events1, "events2": events2, "mean1": mean1, "mean2": mean2, "sd1": sd1}
    names |= {"sd2": sd2, "n1": n1, "n2": n2, "r": r, "n": n}
    source = source_of(data)
    if nw.dependencies.is_pandas_dataframe(data):
        return data.assign(**_added(source, measure, names))
    if nw.dependencies.is_polars_dataframe(data):
        from partialpool.data.table import Table

        return data.hstack(Table(_added(source, measure, names)).frame("polars"))
    return sized_table(source, measure, names).frame(source.library)


def _added(source: "Source", measure: str, names: dict[str, _Column]) -> dict[str, Any]:
    from partialpool.data.request import folded
    from partialpool.design import effect_sizes

    given = {keyword: name for keyword, name in names.items() if name is not None}
    added = effect_sizes.effect_sizes(source, measure, given)
    if taken := [name for name in source.names(list(given.values())) if folded(name) in added]:
        raise PartialPoolError(f"The table already has {listing(taken)}. Rename or drop that.")
    return added


def sized_table(source: "Source", measure: str, names: dict[str, _Column]) -> "Table":
    """Every column of the source, and then the two that are added."""
    import numpy as np

    from partialpool.data.request import Role
    from partialpool.data.table import Table

    added = _added(source, measure, names)
    wanted = [name for name in names.values() if name]
    numbers = [(name, Role.NUMBER) for name in wanted]  # these also show which row is the header

    def column(name: str) -> Any:
        """Numbers, unless that would run two labels together, as it would 1.1 and 1.10."""
        labels: Any = source.load([(name, Role.ID), *numbers]).columns[name, Role.ID]
        try:
            values: Any = source.load([(name, Role.EITHER), *numbers]).columns[name, Role.EITHER]
        except PartialPoolError:  # numbers with some text among them
            return labels
        if not isinstance(values, np.ndarray):
            return labels
        if name not in wanted and len(np.unique(values[~np.isnan(values)])) < len(labels.levels):
            return labels
        is_whole = (values % 1 == 0).all() and abs(values).max(initial=0) < 2**53
        return values.astype(np.int64) if is_whole else values

    return Table({name: column(name) for name in source.names(wanted) if name} | added)
