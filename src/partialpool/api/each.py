"""One model for each of many outcomes."""

import warnings
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal

from partialpool.base.documented import Option, documented
from partialpool.design import options as o

if TYPE_CHECKING:
    from partialpool.data.table import Table

_PLACEHOLDER = "(each response)"


@documented
def fit_each(
    formula: Annotated[
        str, Option("The right side of the model, such as '~ arm + (1 | subject)'.", "FORMULA")
    ],
    data: o.Data,
    responses: Annotated[
        Sequence[str],
        Option("The outcomes' columns. Each may have missing values.", "COLUMN", is_repeated=True),
    ],
    *,
    method: Annotated[
        Literal["reml", "ml"], Option("How the variances are estimated.", parse=str.lower)
    ] = "reml",
    weights: o.Weights = None,
    contrasts: o.Contrasts = None,
) -> Any:
    """Fits one Gaussian model to each of many columns, such as genes or metrics.

    Returns
    -------
    DataFrame
        `response`, the columns of `Fit.fixed`, `fdr` (Benjamini and Hochberg's, within each term),
        `sigma` and `loglik`. What a response's rows cannot estimate is missing. A warning gives
        the cause for a response that has no fit, and counts the rows that lack a predictor.

    Examples
    --------
    >>> table = pp.fit_each("~ floor + (1 | county)", "examples/radon.csv", ["log_radon"])
    >>> table[["response", "term", "estimate", "se", "sigma"]].round(2)
        response       term  estimate    se  sigma
    0  log_radon  Intercept      1.46  0.05   0.76
    1  log_radon      floor     -0.69  0.07   0.76
    """
    from partialpool.data.source import source_of

    source = source_of(data)
    options = o.Options(method=method, weights=weights, contrasts=contrasts)
    table, notes = table_of_each(formula, source, responses, options)
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return table.frame(source.library)


def table_of_each(
    formula: str, data: object, responses: Sequence[str], options: o.Options
) -> tuple["Table", list[str]]:
    """With its notes."""
    from partialpool.base import work
    from partialpool.base.errors import PartialPoolError, listing, require_choice
    from partialpool.data.source import source_of
    from partialpool.design.formula.syntax import Malformed
    from partialpool.design.specify import formula_spec
    from partialpool.inference import each

    if not isinstance(formula, str) or not formula.lstrip().startswith("~"):
        raise PartialPoolError(
            f"fit_each takes a formula with nothing before its ~, such as '~ x + (1 | g)', and not "
            f"{formula!r}. The outcomes go in responses=."
        )
    names = [responses] if isinstance(responses, str) else list(responses)
    if not names or not all(isinstance(name, str) for name in names):
        raise PartialPoolError("responses= must name one or more columns.")
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise PartialPoolError(f"responses= names {listing(twice)} twice.")
    left = f"`{_PLACEHOLDER}` "
    try:
        spec = formula_spec(left + formula, options)
    except Malformed as fault:
        if not fault.text.startswith(left):
            raise
        start, end = (max(place - len(left), 0) for place in (fault.start, fault.end))
        raise Malformed(fault.cause, formula, start, end) from None
    spec.require_independent("fit_each")
    require_choice("method", spec.method, ("reml", "ml"))
    if not spec.formula.fixed:
        raise PartialPoolError("fit_each reports fixed effects, and the formula has none.")
    source = source_of(data)
    with work.working("Fitting"):
        return each.fit_each(spec.reading(source), source, names)
