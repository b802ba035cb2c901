"""One thing that a check found, and the thresholds that all the checks share."""

from dataclasses import dataclass
from typing import Any

from partialpool.design.spec import Spec

ALPHA = (
    0.005  # for each test, so that all of them together raise a false alarm about one time in 25
)
MOST_LISTED = 10  # findings of one kind; the rest are counted


@dataclass(frozen=True)
class Remedy:
    option: tuple[str, Any] | None = None  # the keyword that repairs it
    advice: str = ""  # where no keyword does

    def text(self, spec: Spec) -> str:
        return self.advice if self.option is None else spec.call(**dict([self.option]))


ROBUST = Remedy(("robust", True))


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
