"""One thing that a check found, and the thresholds that all the checks share."""

from dataclasses import dataclass

from partialpool.design.spec import Spec

ALPHA = (
    0.005  # for each test, so that all of them together raise a false alarm about one time in 25
)
MOST_LISTED = 10  # findings of one kind; the rest are counted


@dataclass(frozen=True)
class Finding:
    check: str
    group: str | None
    statistic: float
    message: str
    option: tuple[str, object] | None = None  # the keyword that repairs it
    advice: str = ""  # where no keyword does

    def remedy(self, spec: Spec) -> str:
        if self.option is None:
            return self.advice
        return spec.call(**dict([self.option]))


def overflow(findings: list[Finding], total: int, what: str) -> list[Finding]:
    """The listed findings, and one more that counts those left out."""
    if total <= len(findings):
        return findings
    last, rest = findings[-1], total - len(findings)
    return [
        *findings,
        Finding(last.check, None, rest, f"{rest:,} more {what}.", last.option, last.advice),
    ]
