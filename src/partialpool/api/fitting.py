"""From a call's options and its data to a `Fit`."""

from partialpool.api.fit import Fit
from partialpool.base import work
from partialpool.base.errors import PartialPoolError
from partialpool.data.source import source_of
from partialpool.design.build import build
from partialpool.design.options import Options, ShortCall
from partialpool.design.spec import Spec
from partialpool.design.specify import formula_spec, short_spec
from partialpool.families import FamilyName
from partialpool.fitting.choice import fit_model
from partialpool.sums.gather import gather, summarise
from partialpool.sums.summary import Summary


def fit_formula(formula: str, data: object, options: Options) -> Fit:
    return _fit(formula_spec(formula, options), data)


def fit_short(call: ShortCall, family: FamilyName, data: object, y: str, options: Options) -> Fit:
    return _fit(short_spec(call, family, y, options), data)


def fit_differences(data: object, y: str, options: Options) -> Fit:
    from partialpool.design.differences import compare_arms
    from partialpool.fitting.differences import fit_compared

    if isinstance(data, Summary):
        raise PartialPoolError("`differences` takes rows, or each arm's summary with n= and sd=.")
    with work.working("Fitting"):
        source = source_of(data)
        fit = Fit(fit_compared(compare_arms(y, source, options)), source.library, source)
    fit._source = None  # its rows say nothing more, so they are never read again
    return fit


def summary_of(formula: str, data: object, options: Options) -> Summary:
    with work.working("Summing"):
        return summarise(formula_spec(formula, options), data)


def _fit(spec: Spec, data: object) -> Fit:
    with work.working("Fitting"):
        gathered = gather(spec, data)
        fitted = fit_model(*build(gathered.spec, gathered.observations))
        return Fit(fitted, gathered.library, gathered.source)
