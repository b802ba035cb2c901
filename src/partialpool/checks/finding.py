"""One thing that a check found, and the thresholds that all the checks share."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from partialpool.base.errors import PartialPoolError
from partialpool.design.spec import Spec

# For each test, so that all of them together raise a false alarm about one time in 25.
ALPHA = 0.005
MOST_LISTED = 10  # findings of one kind; the rest are counted


@dataclass(frozen=True)
class Remedy:
    """A keyword is a promise: it runs, clears the finding, and estimates the same thing."""

    option: tuple[str, Any] | None = None  # the keyword that repairs it
    advice: str = ""  # where no keyword does

    @classmethod
    def if_allowed(cls, spec: Spec, name: str, value: Any, otherwise: str) -> "Remedy":
        """The keyword, unless the fit's other options rule it out."""
        try:
            if not spec.se:  # estimates take robust= whatever else they are given
                replace(spec, **{name: value})
        except PartialPoolError:
            return cls(advice=otherwise)
        return cls((name, value))

    def text(self, spec: Spec) -> str:
        return self.advice if self.option is None else spec.call(**dict([self.option]))


Offer = Callable[[], Remedy]  # choosing a remedy takes time, which clean data should not pay


@dataclass(frozen=True)
class Finding:
    check: str
    group: str | None
    statistic: float
    message: str
    remedy: Remedy


def overflow(findings: list[Finding], total: int, what: str) -> list[Finding]:
    """The listed findings, and one more that counts those left out."""
    if total <= len(findings):
        return findings
    last, rest = findings[-1], total - len(findings)
    return [
        *findings,
        Finding(last.check, None, rest, f"{rest:,} more {what}.", last.remedy),
    ]
