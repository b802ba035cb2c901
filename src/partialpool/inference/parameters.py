"""A model's parameters by name and in the user's units, for batches of estimates."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from partialpool.base.arrays import Array
from partialpool.design.design import Design


@dataclass(frozen=True)
class Parameter:
    name: str
    values: Array
    lowest: float = -np.inf
    highest: float = np.inf
    needs: tuple[str, ...] = ()  # the SDs without which a correlation is undefined


def named_parameters(
    design: Design, roots: list[Array], beta: Array, others: dict[str, Array]
) -> list[Parameter]:
    """`roots` are `[K, q, q]` square roots of the standard covariances.

    `others` are in user units.
    """
    found = []
    for f, (factor, root) in enumerate(zip(design.factors, roots, strict=True)):
        if factor.shape.known_sd is not None:
            continue
        root, blocks = design.effect_map(f) @ root, factor.shape.blocks
        sds = np.linalg.norm(root, axis=2)
        block = np.repeat(np.arange(len(blocks)), blocks)
        names = [f"sd:{factor.name}:{term}" for term in factor.terms]
        found += [Parameter(name, sd, 0) for name, sd in zip(names, sds.T, strict=True)]
        for a, b in combinations(range(len(block)), 2):
            if block[a] == block[b]:
                values = np.vecdot(root[:, a], root[:, b]) / np.maximum(
                    sds[:, a] * sds[:, b], 1e-300
                )
                name = f"cor:{factor.name}:{factor.terms[a]}:{factor.terms[b]}"
                found.append(Parameter(name, values, -1, 1, (names[a], names[b])))
    found += [
        Parameter(name, v, *((-1, 1) if name == "rho" else (0, np.inf)))
        for name, v in others.items()
    ]
    return found + [
        Parameter(*pair) for pair in zip(design.terms, design.coefficients(beta).T, strict=True)
    ]
