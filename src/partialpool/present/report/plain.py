"""Arrays as short, plain numbers."""

import numpy as np

from partialpool.base.arrays import Array

_DIGITS = 6


def rounded(values: Array) -> Array:
    """To six digits of each value, or of the column's spread where that is smaller."""
    if values.dtype.kind != "f" or not np.isfinite(values).any():
        return values
    spread = np.ptp(values[np.isfinite(values)]) or np.inf
    sizes = np.nan_to_num(np.minimum(abs(values), spread), nan=1, posinf=1).clip(1e-15)
    scale = 10.0 ** (_DIGITS - 1 - np.floor(np.log10(sizes))).clip(0)
    return np.round(values * scale) / scale


def plain(values: Array) -> list[float | None]:
    """As JSON takes them: None stands for all that is not finite."""
    return np.where(np.isfinite(values), rounded(values), np.array(None)).tolist()
