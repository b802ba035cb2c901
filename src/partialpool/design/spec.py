"""What the user asked for. Every public call becomes one `Spec`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal, get_args

from partialpool.base.errors import PartialPoolError, require_choice, require_count, require_number
from partialpool.base.frozen import frozen
from partialpool.data.interface import Source
from partialpool.data.labels import Labels
from partialpool.data.request import Request, Role
from partialpool.design.formula.contrasts import SCHEMES
from partialpool.design.formula.expression import Part
from partialpool.design.formula.parse import Formula
from partialpool.design.options import Classical, ShortCall
from partialpool.families.family import Family
from partialpool.populations import population_named
from partialpool.populations.population import Population

CLASSICAL = get_args(Classical)
LOG_SIZE = Part("log(group size)")  # made from the groups, not read from the data


@frozen(kw_only=True)
class Spec:
    kind: ShortCall | Literal["fit"]
    formula: Formula
    arguments: tuple[str, ...]  # as typed: the positional ones, and then keyword=value
    family: Family
    population: Population
    method: str
    contrasts: str | Mapping[str, str] | None = None  # for all categories, or by column
    toward: tuple[str, ...] = ()  # parts that must be group-level
    numbered: bool = False  # each row is its own group
    # Columns with a fixed meaning.
    weights: str | None = None
    survey_weights: str | None = None
    psu: tuple[str, ...] = ()
    between: str | None = None  # the arms, in a fit of their differences
    se: str | None = None
    n: str | None = None
    sd: str | None = None
    out_of: str | None = None
    exposure: str | None = None
    variance_by: str | None = None
    ar1: str | None = None
    # Groups that are related.
    over: str | None = None  # the periods, which are also the last key of the groups
    has_lasting: bool = False  # an effect, beside the drift
    pairs: Labels | None = None  # of neighbours: all first ends, then all second ones; not saved
    pair_files: tuple[str, ...] = ()  # which no write may replace
    # Known values.
    mean: float | None = None
    sigma: float | None = None
    tau: tuple[float | None, ...] = ()  # by factor
    success: str | None = None
    levels: tuple[str, ...] | None = None  # of ordered answers
    quadrature: int | None = None
    robust: bool = False  # the noise has heavy tails

    def __post_init__(self) -> None:
        family = self.family
        methods = ("reml", "ml", *CLASSICAL) if family.is_linear else ("ml",)
        require_choice(f"method for the {family.name} family", self.method, methods)
        if self.mean is not None:
            lowest, highest = family.link.bounds
            require_number("mean", self.mean, above=lowest, below=highest)
        if self.sigma is not None:
            require_number("sigma", self.sigma, above=0)
        for tau in self.tau:
            if tau is not None:
                require_number("tau", tau, at_least=0)
        if self.quadrature is not None and require_count("quadrature", self.quadrature) > 200:
            raise PartialPoolError(f"quadrature can be at most 200, not {self.quadrature}.")
        if len(self.formula.response) == 2 and not family.has_trials:
            raise PartialPoolError('A cbind() response needs family="binomial".')
        if (self.n is None) != (self.sd is None):
            raise PartialPoolError("Summaries need both n= and sd=.")
        by_column = self.contrasts if isinstance(self.contrasts, Mapping) else {}
        if self.contrasts is not by_column and self.contrasts is not None:
            require_choice("contrasts", self.contrasts, SCHEMES)
        for name, scheme in by_column.items():
            require_choice(f"The contrasts of {name!r}", scheme, SCHEMES)
        self._refuse_combinations()

    def _refuse_combinations(self) -> None:
        family = f"family={self.family.name!r}"
        used = {
            family: True,
            "a classical method=": self.method in CLASSICAL,
            "toward=": bool(self.toward),
            "tau=": any(tau is not None for tau in self.tau),
            "robust=": self.is_robust,
            "quadrature= above 1": (self.quadrature or 1) > 1,
            self.relating: bool(self.relating),
            "a survey's weights or clusters": self.is_survey,
        }
        names = "weights", "n", "variance_by", "ar1", "mean", "sigma", "quadrature", "success"
        used |= {f"{name}=": getattr(self, name) is not None for name in names}
        used |= {"levels=": bool(self.levels), "zero_inflated=": self.family.has_extra_zeros}
        repairs = "robust=", "variance_by=", "ar1="
        not_related = (*repairs, "a classical method=", "tau=", "quadrature= above 1")
        for option, others in {
            self.relating: (*not_related, "a survey's weights or clusters"),
            family: ("quadrature=",) if self.family.is_linear else (*repairs, "sigma="),
            "success=": () if self.family.has_trials else (family,),
            "levels=": () if self.family.has_levels else (family,),
            "zero_inflated=": ("mean=",),
            "a classical method=": (*repairs, "tau="),
            "n=": ("weights=", *repairs),
            "a survey's weights or clusters": ("weights=", "n=", *repairs),
            "mean=": ("toward=",),
            "robust=": ("variance_by=", "ar1=", "" if self.se else "sigma="),
            "variance_by=": ("sigma=",),
        }.items():
            for other in others:
                if used[option] and used.get(other):
                    raise PartialPoolError(
                        f"{other} cannot be combined with {option}. Leave one of them out."
                    )

    def require_outcomes(self, what: str) -> None:
        if self.between:
            raise PartialPoolError(
                f"{what} needs a model of the outcome itself, and `differences` models only how "
                "the arms differ. See groups() and overall(), or use pp.fit."
            )

    def require_likelihood(self, what: str) -> None:
        if self.is_survey:
            raise PartialPoolError(
                f"{what} takes the rows as independent draws from the model, which a survey's are "
                "not. Use the design-based `fixed`, anova() and hypothesis(), and the table's "
                "`effective_n`."
            )

    def require_independent(self, what: str) -> None:
        if self.relating:
            raise PartialPoolError(
                f"{what} takes independent groups, so it has no {self.relating}."
            )

    def call(self, **changes: object) -> str:
        """Python that repeats the fit."""
        kept = [text for text in self.arguments if text.partition("=")[0] not in changes]
        return f"pp.{self.kind}({', '.join([*kept, *(f'{k}={v!r}' for k, v in changes.items())])})"

    @property
    def noise(self) -> Population:
        """The distribution of a normal outcome's residuals, over σ."""
        return population_named("student" if self.robust else "normal")

    @property
    def is_robust(self) -> bool:
        """Whether the noise or the population has heavy tails."""
        return self.robust or not self.population.is_normal

    @property
    def relating(self) -> str:
        """What ties the groups to each other, as it is typed. Empty if they are independent."""
        return self.population.formula_option if self.kind == "fit" else self.population.option

    @property
    def is_survey(self) -> bool:
        return bool(self.survey_weights or self.psu)

    @property
    def is_plain(self) -> bool:
        """Whether outcome and effects are normal, and the residuals alike and independent."""
        unusual = self.is_robust or self.variance_by or self.ar1 or self.relating
        return self.family.is_linear and not unusual

    @property
    def absorbs(self) -> bool:
        """Whether each innermost group keeps an unpooled intercept."""
        return self.kind == "slopes"

    @property
    def response_name(self) -> str:
        return self.formula.response[0].name

    @property
    def response_role(self) -> Role:
        if self.family.has_levels:
            return Role.ID if self.levels and self.formula.response[0].is_column else Role.EITHER
        is_one_trial = self.family.has_trials and len(self.formula.response) == 1
        return Role.EITHER if is_one_trial and not self.out_of else Role.NUMBER

    @property
    def schemes(self) -> dict[str, str]:
        """The contrasts of each part, should it be a category. The more particular choice wins."""
        by_column = self.contrasts if isinstance(self.contrasts, Mapping) else {}
        for_all = self.contrasts if isinstance(self.contrasts, str) else "treatment"
        schemes = {}
        for part in self.formula.predictors:
            default = "poly" if part.category.is_ordered else for_all
            named = (by_column[name] for name in part.aliases if name in by_column)
            schemes[part.name] = part.category.scheme or next(named, default)
        return schemes

    def reading(self, source: Source) -> "Spec":
        """With `pi` as a column, if the data has one."""
        if self.formula.has_pi and "pi" in source.names([name for name, _ in self.requests()]):
            return replace(self, formula=self.formula.with_pi_column())
        return self

    def role_of(self, part: Part) -> Role:
        is_slope = self.absorbs and part in self.formula.bars[0].terms[0]
        return Role.NUMBER if is_slope else Role.EITHER

    def predictor_requests(self) -> list[Request]:
        """The columns that a prediction needs, apart from the groups."""
        parts = [part for part in self.formula.predictors if part != LOG_SIZE]
        found = [request for part in parts for request in part.requests(self.role_of(part))]
        found += [r for part in self.formula.offsets for r in part.requests(Role.NUMBER)]
        return list(dict.fromkeys(found))

    def requests(self) -> list[Request]:
        found = [r for part in self.formula.response for r in part.requests(self.response_role)]
        found += self.predictor_requests()
        numbers = self.weights, self.se, self.n, self.sd, self.out_of, self.exposure, self.ar1
        found += [(name, Role.NUMBER) for name in (*numbers, self.survey_weights) if name]
        ids = [*([] if self.numbered else self.formula.keys), self.variance_by, self.between]
        ids += self.psu
        found += [(self.over, Role.EITHER)] if self.over else []
        return list(dict.fromkeys(found + [(name, Role.ID) for name in ids if name is not None]))
