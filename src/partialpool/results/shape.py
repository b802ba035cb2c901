"""The shape of the population, on a quantity's own scale: its density and a sentence."""

from dataclasses import replace

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError, require_number
from partialpool.base.frozen import frozen
from partialpool.data.table import Table
from partialpool.fitting.fitted import Fitted
from partialpool.fitting.integrators.related_groups import jumps_in
from partialpool.posterior.given import Given
from partialpool.results.groups import expected
from partialpool.results.quantity import Quantity
from partialpool.results.relatives import relatives_of, standing_apart
from partialpool.results.units import Units
from partialpool.results.wording import places_for
from partialpool.shape.describe import density_band, in_words, span, stated_shapes
from partialpool.shape.mixtures import Shapes
from partialpool.shape.screen import FEWEST_GROUPS, WhyNormal

_NORMAL = {
    WhyNormal.ASSUMED: "The population of {} is taken to be normal.",
    WhyNormal.FEW_GROUPS: (
        f"The population of {{}} is taken to be normal: under {FEWEST_GROUPS} are too few to tell."
    ),
    WhyNormal.NO_EVIDENCE: "The {} give no real evidence against a normal population.",
    WhyNormal.SKEWED_ROWS: (
        "The population of {} is taken to be normal. Their own values are not, but the rows within "
        "them are skewed, which could explain that."
    ),
    WhyNormal.FEW_ROWS: (
        "The population of {} is taken to be normal. Their arms have so few rows that one large "
        "row could pass for an outlying group."
    ),
}


@frozen
class Distribution:
    """A quantity's true values across groups: `units.natural(centre + deviation)`."""

    centre: float
    units: Units
    stated: Shapes  # the deviations under the model's own population
    parts: list[tuple[float, Shapes]]  # and under the posterior, with the chance of each
    points: Array  # deviations that cover them

    def natural(self, deviations: Array) -> Array:
        return self.units.natural(self.centre + deviations[:, None])[:, 0]


def p_normal(fitted: Fitted, quantity: Quantity) -> float:
    shape = fitted.shape(fitted.subject(quantity.query))
    if jumps := jumps_in(fitted):
        return float(np.prod(1 - jumps.chances))
    if isinstance(shape, WhyNormal):
        return 1.0 if fitted.design.spec.population.is_normal else 0.0
    return shape.p_normal


def learned_shapes(fitted: Fitted, quantity: Quantity) -> Shapes | None:
    """The quantity's deviations on the link scale, if the population is not normal."""
    shaped = fitted.shaped(fitted.subject(quantity.query))
    if not shaped:
        return None
    return shaped.effect.carried(shaped.learned.shapes, _line(quantity))


def _line(quantity: Quantity) -> Array:
    return quantity.query.scale * quantity.direction.mean(axis=1)


def _typical(fitted: Fitted, quantity: Quantity) -> tuple[float, Units]:
    typical, centres = expected(fitted, quantity)
    if quantity.neutral is not None:
        return float(centres.mean()), quantity.overall_units
    units = replace(typical.units, bend=None) if np.ptp(centres) else typical.units[:1]
    return float(centres.mean()), units


def distribution_of(fitted: Fitted, quantity: Quantity) -> Distribution:
    quantity = quantity.as_pooled
    design, subject = fitted.design, fitted.subject(quantity.query)
    if design.factors[quantity.factor].pattern.known_sd == 0:
        raise PartialPoolError("tau was given as 0, so the population has no spread and no shape.")
    effect, line = fitted.effect(subject), _line(quantity)
    components = len(design.spec.population.components.precisions)
    stated = effect.carried(stated_shapes(fitted.posterior("normal"), effect, components), line)
    parts = [(1.0, stated)]
    if shaped := fitted.shaped(subject):
        chance = shaped.learned.p_normal
        parts = [(chance, stated), (1 - chance, effect.carried(shaped.learned.shapes, line))]
    points = span(parts[-1][1], tail=min(0.002, 0.3 / effect.size))
    return Distribution(*_typical(fitted, quantity), stated, parts, points)


def density_table(fitted: Fitted, quantity: Quantity, level: float) -> Table:
    found = distribution_of(fitted, quantity)
    band = density_band(found.parts, found.points, require_number("level", level, above=0, below=1))
    step = 1e-6 * np.ptp(found.points)
    slopes = (found.natural(found.points + step) - found.natural(found.points - step)) / (2 * step)
    kept = slopes > 0  # a proportion can round to 1
    density, lower, upper = band[:, kept] / slopes[kept]
    values = found.natural(found.points[kept])
    return Table({"value": values, "density": density, "lower": lower, "upper": upper})


def description(fitted: Fitted, quantity: Quantity) -> str:
    quantity = quantity.as_pooled
    design, subject = fitted.design, fitted.subject(quantity.query)
    groups = "groups" if design.spec.numbered else f"groups of {design.factors[subject[0]].name}"
    if not design.spec.population.is_normal:
        return f"The population of {groups} is taken to have heavy tails."
    if len(standing_apart(fitted, None)):
        return f"Some {groups} stand far apart from their {relatives_of(fitted)}."
    shape = fitted.shape(subject)
    if isinstance(shape, WhyNormal):
        return _NORMAL[shape].format(groups)
    shaped, (centre, units) = fitted.shaped(subject), _typical(fitted, quantity)
    assert shaped is not None
    slope, sd = shaped.effect.slope(_line(quantity)), shaped.effect.sd

    def show(u: float) -> str:
        value, near = units.natural(centre + slope * np.array([[u], [u + sd / 2]]))[:, 0]
        return f"{value:,.{places_for(abs(near - value))}f}"

    clause = in_words(shaped, groups, show)
    if shape.p_normal > 0.05:
        return f"Probably {clause}."
    return f"{clause[0].upper()}{clause[1:]}."


def when_it_mattered(fitted: Fitted, quantity: Quantity, given: Given) -> list[str]:
    """Sentences for a table that the shape has changed."""
    if given is not None or learned_shapes(fitted, quantity) is None:
        return []
    return [
        description(fitted, quantity),
        "The table allows for that shape: each group borrows from those that resemble it.",
    ]
