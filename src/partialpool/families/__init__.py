"""The distributions of outcomes. No other package knows one by its name.

A family is a module here that defines `FAMILY`, and its name in `FamilyName`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Literal, get_args

from partialpool.base.errors import require_choice

if TYPE_CHECKING:
    from partialpool.families.family import Family

FamilyName = Literal[
    "gaussian",
    "binomial",
    "poisson",
    "negative_binomial",
    "gamma",
    "tweedie",
    "beta",
    "beta_binomial",
    "ordinal",
    "zero_inflated_poisson",
    "zero_inflated_negative_binomial",
]
LinkName = Literal["identity", "log", "logit", "probit", "cloglog"]


def family_named(name: str, link: str | None = None) -> "Family":
    """With its default link, unless another is named."""
    require_choice("family", name, get_args(FamilyName))
    kind: type[Family] = import_module(f"{__name__}.{name}").FAMILY
    links = {option.name: option for option in kind.links}
    chosen = link or kind.links[0].name
    require_choice(f"link for the {name} family", chosen, list(links))
    return kind(links[chosen])
