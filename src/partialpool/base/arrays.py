"""Array aliases. Shapes are given in comments and docstrings, as `[batch, terms, groups]`."""

from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
