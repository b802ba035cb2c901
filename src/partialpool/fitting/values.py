"""A model's parameters: as a fit estimated them, a refit found them, or a plan states them."""

from collections.abc import Mapping, Sequence
from dataclasses import field

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.design.design import Design


@frozen
class Parameter:
    """One entry of the named vector, in the user's units."""

    name: str
    values: Array
    bounds: tuple[float, float] = (-np.inf, np.inf)
    smooth_power: float = 1.0  # in which its profile is smooth up to a bound that it can reach
    needs: tuple[str, ...] = ()  # the SDs without which a correlation is undefined


@frozen(kw_only=True)
class Values:
    """In the standard basis, unless said otherwise. A leading axis on all makes a batch."""

    beta: Array
    roots: list[Array]  # [q, q] for each factor: a square root of its covariance
    scalars: Mapping[str, Array | float] = field(default_factory=dict)  # σ, ρ and the family's own
    sigma_ratios: Array | None = None  # each stratum's residual SD over σ; not batched

    @classmethod
    def joined(cls, batches: Sequence["Values"]) -> "Values":
        return Values(
            beta=np.concatenate([b.beta for b in batches]),
            roots=list(map(np.concatenate, zip(*(b.roots for b in batches), strict=True))),
            scalars={n: np.hstack([b.scalars[n] for b in batches]) for n in batches[0].scalars},
        )

    def as_batch(self, is_known: bool = True) -> "Values":
        """A batch of one. It is NaN for a refit that failed."""
        one = 1.0 if is_known else np.nan
        return Values(
            beta=one * self.beta[None],
            roots=[one * root[None] for root in self.roots],
            scalars={name: np.full(1, one * value) for name, value in self.scalars.items()},
        )

    def in_user_units(self, design: Design) -> "Values":
        """These carry over to another design with the same terms."""
        return Values(
            beta=design.coefficients(self.beta),
            roots=[design.effect_map(f) @ root for f, root in enumerate(self.roots)],
            scalars=self._with_sigma_times(design.scale),
            sigma_ratios=self.sigma_ratios,
        )

    def standardised(self, design: Design) -> "Values":
        """Undoes `in_user_units`."""
        origin = design.coefficients(np.zeros_like(self.beta))
        return Values(
            beta=np.linalg.solve(design.coefficient_map, self.beta - origin),
            roots=[np.linalg.solve(design.effect_map(f), r) for f, r in enumerate(self.roots)],
            scalars=self._with_sigma_times(1 / design.scale),
            sigma_ratios=self.sigma_ratios,
        )

    def _with_sigma_times(self, unit: float) -> dict[str, Array | float]:
        return {name: v * unit if name == "sigma" else v for name, v in self.scalars.items()}

    def named(self, design: Design) -> list[Parameter]:
        """Those that are not known: SDs and correlations, the scalars, and the coefficients."""
        own = self.in_user_units(design)
        coefficients = list(zip(design.terms, own.beta.T, strict=True))[design.spec.family.shown]
        return [
            *(p for f in range(len(self.roots)) for p in own._of_factor(design, f)),
            *own._scalars(design),
            *(Parameter(term, values) for term, values in coefficients),
        ]

    def _of_factor(self, design: Design, index: int) -> list[Parameter]:
        factor = design.factors[index]
        if factor.pattern.is_known:
            return []
        root = self.roots[index]
        sds = np.linalg.norm(root, axis=-1).T
        names = [f"sd:{factor.name}:{term}" for term in factor.terms]
        found = [Parameter(*pair, (0, np.inf), 2) for pair in zip(names, sds, strict=True)]
        for a, b in factor.pattern.correlated_pairs:
            covariance = np.vecdot(root[..., a, :], root[..., b, :])
            name = f"cor:{factor.name}:{factor.terms[a]}:{factor.terms[b]}"
            values = covariance / np.maximum(sds[a] * sds[b], 1e-300)
            found.append(Parameter(name, values, (-1, 1), needs=(names[a], names[b])))
        return found

    def _scalars(self, design: Design) -> list[Parameter]:
        values, found = {name: np.asarray(value) for name, value in self.scalars.items()}, []
        if "sigma" in values and design.held_sigma is None:
            found.append(Parameter("sigma", values["sigma"], (0, np.inf)))
        if "rho" in values:
            found.append(Parameter("rho", values["rho"], (-1, 1)))
        own = design.spec.family.with_values(values).reported(self.beta)
        return found + [Parameter(*line) for line in own]
