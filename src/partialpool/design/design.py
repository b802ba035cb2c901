"""A model's structure, which holds no rows, and the standardised rows that go with it."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError, unknown
from partialpool.base.frozen import frozen
from partialpool.data.labels import Labels
from partialpool.design.arms import Arms
from partialpool.design.basis import Basis
from partialpool.design.case_mix import CaseMix
from partialpool.design.formula.coding import Column
from partialpool.design.formula.evaluate import Memory, Values
from partialpool.design.imprint import Imprint
from partialpool.design.observations import Observations
from partialpool.design.periods import Calendar
from partialpool.design.profile import Profile
from partialpool.design.spec import Spec
from partialpool.engine.grouping import Grouping
from partialpool.engine.layout import RowMap, widest_chain
from partialpool.engine.patterns import Pattern, Patterns
from partialpool.engine.products import Rows
from partialpool.populations.relation import Relation


@frozen
class Factor:
    name: str
    keys: dict[str, Labels]  # one entry for each group
    columns: tuple[Column, ...]
    basis: Basis
    pattern: Pattern
    n: Array  # each group's rows, trials or exposure
    constants: dict[str, Values]  # the group-level parts
    effective_n: Array | None = None  # what a survey's `n` is worth

    @property
    def size(self) -> int:
        return len(self.n)

    @property
    def terms(self) -> list[str]:
        return [column.name for column in self.columns]

    def label(self, group: int) -> str:
        return ":".join(key.text(group) for key in self.keys.values())

    def locate(self, keys: list[Labels]) -> Array:
        """The group of each row with these keys, or −1."""
        mine = np.zeros(self.size, np.intp)
        theirs = np.zeros(len(keys[0]), np.intp)
        for known, key in zip(self.keys.values(), keys, strict=True):
            codes, span = key.recoded(known), len(known.levels)
            distinct, mine = np.unique(mine * span + known.codes, return_inverse=True)
            wanted = np.where((theirs < 0) | (codes < 0), -1, theirs * span + codes)
            has_gaps = distinct[-1] >= len(distinct)  # else each is at its own place
            found = (np.searchsorted(distinct, wanted) if has_gaps else wanted) % len(distinct)
            theirs = np.where(distinct[found] == wanted, found, -1)
        return theirs


@frozen
class Design:
    spec: Spec
    factors: tuple[Factor, ...]
    nested: dict[tuple[int, int], Grouping]  # (inner, outer) to each inner group's outer group
    columns: tuple[Column, ...]  # the fixed ones, before any is dropped
    kept: Array  # those that have a coefficient
    basis: Basis  # for the fixed columns and then the response
    scale: float  # of the response
    column_means: Array
    part_means: dict[str, Array]  # for a category, each level's share
    transformed: dict[str, float]  # the means of columns that are used inside calls
    fingerprint: Array  # the response's mean and SD, to tell whether two fits share their rows
    levels: dict[str, Labels]  # of each category, with no rows
    memory: Memory
    n_obs: int
    log_weight: float
    group_means: Array | None  # [columns + 1, groups], where groups keep their own intercepts
    group_weights: Array | None
    strata: Labels | None
    spelled: dict[str, str]
    notes: tuple[str, ...]
    repeated: int | None = None  # the factor whose effects are the residuals; see `repeated`
    independent_count: float | None = None  # see `Observations`
    arms: Arms | None = None  # in a fit of differences, those of the innermost groups
    zero_columns: tuple[Column, ...] = ()  # of the extra zeros' logit, unless it is constant
    relation: Relation | None = None  # among the groups of its one factor
    calendar: Calendar | None = None
    # These are filled in when the fit is saved. Format 1 has neither.
    imprint: Imprint | None = None
    profiles: tuple[Profile, ...] = ()  # one for each factor
    case_mixes: tuple[CaseMix, ...] = ()  # likewise

    @cached_property
    def patterns(self) -> Patterns:
        return Patterns(tuple(factor.pattern for factor in self.factors))

    @property
    def terms(self) -> list[str]:
        return [self.columns[j].name for j in self.kept]

    @property
    def held_sigma(self) -> float | None:
        """Over the response's scale, where σ is not estimated."""
        if self.repeated is not None:
            return 1e-4 if len(self.factors) == 1 else 5e-3  # other factors cost digits
        return None if self.spec.sigma is None else self.spec.sigma / self.scale

    @property
    def is_scalar(self) -> bool:
        return len(self.factors) == 1 and len(self.factors[0].columns) == 1

    @cached_property
    def innermost(self) -> int:
        """The first factor, or the innermost of those nested in it."""
        return widest_chain([factor.size for factor in self.factors], self.nested, top=0)[0]

    @cached_property
    def finest(self) -> int:
        """The factor with the most groups."""
        return max(range(len(self.factors)), key=lambda f: self.factors[f].size)

    def ancestors(self, factor: int) -> dict[int, Grouping]:
        return {outer: parent for (inner, outer), parent in self.nested.items() if inner == factor}

    def factor_index(self, name: str | None) -> int:
        if name is None:
            others = [f for f in range(len(self.factors)) if f != self.repeated]
            return others[0] if others and self.innermost == self.repeated else self.innermost
        for describe in (lambda f: f.name, lambda f: list(f.keys)[-1]):
            found = [i for i, factor in enumerate(self.factors) if describe(factor) == name]
            if len(found) == 1:
                return found[0]
        raise unknown("factor", name, [factor.name for factor in self.factors])

    def term_index(self, factor: int, name: str | None) -> int:
        terms = self.factors[factor].terms
        if name is not None and name not in terms:
            raise unknown(f"random term of {self.factors[factor].name}", name, terms)
        return 0 if name is None else terms.index(name)

    @property
    def has_pooled_groups(self) -> bool:
        return len(self.factors) > 1 or self.repeated is None

    def keys(self, factor: int) -> dict[str, Labels]:
        """A factor's key columns, spelled as in the user's frame."""
        return {self.spelled.get(n, n): key for n, key in self.factors[factor].keys.items()}

    def coefficients(self, beta: Array) -> Array:
        """Standard `[..., p]` fixed effects to the user's, for the columns kept."""
        full = self.basis.full[self.kept]
        return self.scale * (beta @ full[:, :-1].T - full[:, -1])

    @property
    def coefficient_map(self) -> Array:
        """The linear part of `coefficients`."""
        return self.scale * self.basis.full[self.kept, :-1]

    def effect_map(self, factor: int) -> Array:
        """Carries a factor's standard effects to the user's."""
        return self.scale * self.factors[factor].basis.full

    def related_refusal(self, what: str) -> PartialPoolError:
        option = self.spec.relating
        return PartialPoolError(
            f"{what} takes the groups to be independent, and {option} ties them to each other. "
            f"It needs a fit without {option}."
        )

    def require_independent(self, what: str) -> None:
        if self.relation:
            raise self.related_refusal(what)

    def require_scalar(self, what: str) -> None:
        if not self.is_scalar:
            raise PartialPoolError(
                f"{what} needs a model with one grouping factor and one random term, such as "
                "(1 | group)."
            )


@frozen
class Sample:
    """For count models the last column of `rows` is minus the offset, and not the response."""

    observations: Observations
    rowmap: RowMap
    rows: Rows

    @property
    def innermost(self) -> Grouping:
        return self.rowmap.factors[self.rowmap.layout.chain[0]]

    def with_observations(self, **changes: Array) -> "Sample":
        return replace(self, observations=replace(self.observations, **changes))  # type: ignore[arg-type]
