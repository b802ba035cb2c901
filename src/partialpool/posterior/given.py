"""What a posterior treats as known. None is nothing."""

from typing import Literal

Given = Literal["variances", "all"] | None
GIVEN: tuple[Given, ...] = None, "variances", "all"
