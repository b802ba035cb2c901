"""What the user asked for. Every public call becomes one `Spec`."""

from dataclasses import dataclass

from partialpool.base.errors import PartialPoolError, require_choice, require_count, require_number
from partialpool.data.request import Request, Role
from partialpool.formula.expression import Part
from partialpool.formula.parse import Formula

CLASSICAL = ("moments", "paule-mandel", "james-stein")
LINKS = {
    "gaussian": ("identity",),
    "binomial": ("logit", "probit", "cloglog"),
    "poisson": ("log",),
    "negative_binomial": ("log",),
}
LOG_SIZE = Part("log(group size)")  # made from the groups, not read from the data


@dataclass(frozen=True)
class Spec:
    kind: str  # the call: "fit", "means", "slopes", "estimates", "proportions" or "rates"
    formula: Formula
    arguments: tuple[str, ...]  # as typed: the positional ones, and then keyword=value
    family: str = "gaussian"
    link: str = "identity"
    method: str = "reml"
    toward: tuple[str, ...] = ()  # parts that must be group-level
    numbered: bool = False  # each row is its own group
    # Columns with a fixed meaning.
    weights: str | None = None
    se: str | None = None
    n: str | None = None
    sd: str | None = None
    out_of: str | None = None
    exposure: str | None = None
    variance_by: str | None = None
    ar1: str | None = None
    # Known values.
    mean: float | None = None
    sigma: float | None = None
    tau: tuple[float | None, ...] = ()  # by factor
    success: str | None = None
    quadrature: int | None = None
    robust: bool = False

    def __post_init__(self) -> None:
        require_choice("family", self.family, list(LINKS))
        require_choice(f"link for the {self.family} family", self.link, LINKS[self.family])
        methods = ("reml", "ml", *CLASSICAL) if self.is_gaussian else ("ml",)
        require_choice(f"method for the {self.family} family", self.method, methods)
        if self.mean is not None:
            top = 1 if self.family == "binomial" else float("inf")
            require_number("mean", self.mean, above=-top if self.is_gaussian else 0, below=top)
        if self.sigma is not None:
            require_number("sigma", self.sigma, above=0)
        for tau in self.tau:
            if tau is not None:
                require_number("tau", tau, at_least=0)
        if self.quadrature is not None and require_count("quadrature", self.quadrature) > 200:
            raise PartialPoolError(f"quadrature can be at most 200, not {self.quadrature}.")
        if len(self.formula.response) == 2 and self.family != "binomial":
            raise PartialPoolError('A cbind() response needs family="binomial".')
        if (self.n is None) != (self.sd is None):
            raise PartialPoolError("Summaries need both n= and sd=.")
        self._refuse_combinations()

    def _refuse_combinations(self) -> None:
        used = {
            f"family={self.family!r}": not self.is_gaussian,
            "family='gaussian'": self.is_gaussian,
            "a classical method=": self.method in CLASSICAL,
            "toward=": bool(self.toward),
            "tau=": any(tau is not None for tau in self.tau),
            "robust=": self.robust,
        }
        names = "weights", "n", "variance_by", "ar1", "mean", "sigma", "quadrature", "success"
        used |= {f"{name}=": getattr(self, name) is not None for name in names}
        repairs = "robust=", "variance_by=", "ar1="
        for option, others in {
            f"family={self.family!r}": () if self.is_gaussian else (*repairs, "sigma="),
            "family='gaussian'": ("quadrature=", "success="),
            "a classical method=": (*repairs, "tau="),
            "n=": ("weights=", *repairs),
            "mean=": ("toward=",),
            "robust=": ("variance_by=", "ar1=", "sigma=" if self.kind != "estimates" else ""),
            "variance_by=": ("sigma=",),
        }.items():
            for other in others:
                if used[option] and used.get(other):
                    raise PartialPoolError(
                        f"{other} cannot be combined with {option}. Leave one of them out."
                    )

    def call(self, **changes: object) -> str:
        """Python that repeats the fit."""
        kept = [text for text in self.arguments if text.partition("=")[0] not in changes]
        return f"pp.{self.kind}({', '.join([*kept, *(f'{k}={v!r}' for k, v in changes.items())])})"

    @property
    def is_gaussian(self) -> bool:
        return self.family == "gaussian"

    @property
    def absorbs(self) -> bool:
        """Whether each innermost group keeps an unpooled intercept."""
        return self.kind == "slopes"

    @property
    def response_name(self) -> str:
        return self.formula.response[0].name

    @property
    def response_role(self) -> Role:
        is_one_trial = self.family == "binomial" and len(self.formula.response) == 1
        return Role.EITHER if is_one_trial and not self.out_of else Role.NUMBER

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
        found += [(name, Role.NUMBER) for name in numbers if name is not None]
        ids = [*([] if self.numbered else self.formula.keys), self.variance_by]
        return list(dict.fromkeys(found + [(name, Role.ID) for name in ids if name is not None]))
