"""The options of the calls that fit a model, each declared once for the library and the command.

Nothing heavy is imported here, so that the command's help is instant.
"""

import os
from collections.abc import Mapping, Sequence
from typing import Annotated, Literal

from partialpool.base.documented import Option
from partialpool.base.frozen import frozen
from partialpool.families import FamilyName, LinkName

ShortCall = Literal[
    "means", "slopes", "estimates", "proportions", "rates", "ratings", "amounts", "differences"
]
Classical = Literal["moments", "paule-mandel", "james-stein"]
Scheme = Literal["treatment", "sum", "helmert", "poly", "successive"]
Estimator = Literal["reml", "ml", Classical]


def _column(meaning: str) -> Option:
    return Option(meaning, "COLUMN")


def _number(meaning: str) -> Option:
    return Option(meaning, "X", float)


def _schemes(text: str) -> str | dict[str, str]:
    pairs = (pair.partition("=") for pair in text.split(","))
    return {name.strip(): scheme.strip() for name, _, scheme in pairs} if "=" in text else text


Data = Annotated[
    object,
    Option(
        "A pandas, Polars or PyArrow table, a dict of columns, a path or glob, what `read` gives, "
        "a lazy Polars, DuckDB or Spark table, or a `Summary`."
    ),
]
FormulaText = Annotated[
    str, Option("The model in lme4's notation, such as 'y ~ x + (1 + x | g)'.", "FORMULA")
]
Response = Annotated[str, _column("The column that holds the outcome.")]
_GROUPS = "The column that names the groups. Several columns are nested, outermost first."
By = Annotated[str | Sequence[str], Option(_GROUPS, "COLUMN", is_repeated=True)]
ByOrRow = Annotated[
    str | Sequence[str] | None,
    Option(f"{_GROUPS} Without it, each row is a group.", "COLUMN", is_repeated=True),
]
Slope = Annotated[str, _column("The column whose slope is pooled.")]
StandardErrors = Annotated[str, _column("The column that holds the standard errors.")]
Counts = Annotated[
    str | None, _column("Each row is one group's summary, and this column holds its count.")
]
Spreads = Annotated[
    str | None, _column("Each row is one group's summary, and this column holds its SD.")
]
Trials = Annotated[
    str | None, _column("The column that holds the trials. Without it, each row is one trial.")
]
Exposure = Annotated[
    str | None, _column("The column that holds the time or population at risk. Without it, 1.")
]
Success = Annotated[
    object,
    Option("Which of an outcome's two labels is a success. By default, the later one.", "LABEL"),
]
Overdispersed = Annotated[
    bool, Option("Lets counts vary more within a group than chance alone would make them.")
]
ZeroInflated = Annotated[
    bool | str,
    Option(
        "Allows extra zeros among Poisson or negative binomial counts. Terms such as '~ a + b' let "
        "their chance vary.",
        "TERMS",
    ),
]
Levels = Annotated[
    Sequence[object] | None,
    Option(
        "Ordered answers, from lowest to highest. Numbers and an ordered categorical need none.",
        "LABEL",
        is_repeated=True,
    ),
]
Family = Annotated[FamilyName, Option("The distribution of the outcome.")]
Link = Annotated[
    LinkName | None, Option("The link. A binomial's is logit by default, and an amount's is log.")
]
Contrasts = Annotated[
    Scheme | Mapping[str, Scheme] | None,
    Option(
        'How categories are coded: "treatment", which is the default, "sum", "helmert", "poly" or '
        '"successive". A dict gives one for each column, as a=sum,b=poly does in the command.',
        "CODING",
        _schemes,
    ),
]
Toward = Annotated[
    str | None,
    Option("Pulls each group toward a line in these group-level columns, as in '~ u'.", "TERMS"),
]
Adjust = Annotated[
    str | None,
    Option("Compares groups as if each had everyone's mix of these, as in '~ age + sex'.", "TERMS"),
]
TowardSize = Annotated[bool, Option("Pulls each group toward a line in the log of its size.")]
Mean = Annotated[
    float | None, _number("The population's value, if it is known, in the outcome's own units.")
]
Tau = Annotated[
    float | Sequence[float | None] | None,
    _number(
        "The SD between the innermost groups, if it is known. For counts it is on the link scale. "
        "In Python, a list gives one for each level."
    ),
]
Sigma = Annotated[float | None, _number("The SD of rows within a group, if it is known.")]
Method = Annotated[
    Estimator | None,
    Option(
        "How a Gaussian model's variances are estimated: by REML unless another is named. The "
        "classical estimators need one scalar effect.",
        parse=str.lower,
    ),
]
Weights = Annotated[
    str | None,
    _column(
        "For a Gaussian outcome, each row's precision. For any other, how often the row occurred. "
        "A row of weight 0 is dropped."
    ),
]
Quadrature = Annotated[
    int | None,
    Option("Gauss-Hermite points; 1 is Laplace. By default, as many as accuracy needs.", "K", int),
]
Robust = Annotated[
    bool,
    Option("Allows heavy tails, against outliers: in the rows, or for estimates in the groups."),
]
VarianceBy = Annotated[str | None, _column("Gives each level of this column its own residual SD.")]
Ar1 = Annotated[
    str | None, _column("Lets a group's residuals correlate over time, which this column holds.")
]
Over = Annotated[
    str | None,
    _column(
        "Follows each group over the periods in this column, so that it also borrows from its own "
        "other periods. They are numbers, dates or ordered categories."
    ),
]
Neighbours = Annotated[
    object,
    Option(
        "Lets groups borrow from those that they touch: a table or file whose first two columns "
        "name such pairs.",
        "PAIRS",
    ),
]
SurveyWeights = Annotated[
    str | None,
    _column("The column that holds a survey's sampling weights. Their scale does not matter."),
]
Psu = Annotated[
    str | Sequence[str] | None,
    Option(
        "The column that names a survey's sampled clusters. If their labels start again in each "
        "stratum, give both columns.",
        "COLUMN",
        is_repeated=True,
    ),
]
Between = Annotated[str, _column("The column that names the two arms.")]
Baseline = Annotated[
    object, Option("The arm that the other is set against. By default, the first label.", "LABEL")
]
DifferenceScale = Literal["difference", "ratio", "odds_ratio"]
Scale = Annotated[DifferenceScale, Option("How the arms are compared. Ratios need counts.")]


@frozen(kw_only=True)
class Options:
    """The keywords of one call, as they were given."""

    family: FamilyName | None = None
    link: LinkName | None = None
    x: str | None = None
    se: str | None = None
    out_of: str | None = None
    exposure: str | None = None
    between: str | None = None
    by: str | Sequence[str] | None = None
    baseline: object = None
    scale: DifferenceScale | None = None
    n: str | None = None
    sd: str | None = None
    success: object = None
    contrasts: Scheme | Mapping[str, Scheme] | None = None
    toward: str | None = None
    adjust: str | None = None
    toward_size: bool = False
    mean: float | None = None
    tau: float | Sequence[float | None] | None = None
    sigma: float | None = None
    method: Estimator | None = None
    weights: str | None = None
    survey_weights: str | None = None
    psu: str | Sequence[str] | None = None
    quadrature: int | None = None
    overdispersed: bool = False
    zero_inflated: bool | str = False
    levels: Sequence[object] | None = None
    robust: bool = False
    variance_by: str | None = None
    ar1: str | None = None
    over: str | None = None
    neighbours: object = None

    def as_typed(self) -> list[str]:
        """Those that were given, as keyword=value."""
        values = dict(vars(self))
        pairs = values.pop("neighbours")
        typed = [f"{k}={v!r}" for k, v in values.items() if v is not None and v is not False]
        if isinstance(pairs, str | os.PathLike):
            return [*typed, f"neighbours={os.fspath(pairs)!r}"]
        return typed if pairs is None else [*typed, "neighbours=pairs"]
