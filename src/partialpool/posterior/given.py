"""What a posterior treats as known. None is nothing."""

from typing import Literal

Given = Literal["normal", "variances", "all"] | None
GIVEN: tuple[Given, ...] = None, "normal", "variances", "all"


def knows_variances(given: Given) -> bool:
    return given in ("variances", "all")
