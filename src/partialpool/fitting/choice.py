"""The one choice of method. It rests on the data alone, so the same data gives the same table."""

from dataclasses import replace

from partialpool.base import memory
from partialpool.design.design import Design, Sample
from partialpool.fitting.design_based import design_based
from partialpool.fitting.estimates import Method
from partialpool.fitting.fitted import Fitted, Integrator
from partialpool.fitting.integrators import integrators

BUDGET = 240_000  # numbers handled over all the posterior's nodes, where accuracy asks for no more
_DENSE_COPIES = 5  # of the crossed block, at a fit's peak


def choose(design: Design, sample: Sample) -> tuple[Integrator, Method]:
    name, kind = next(pair for pair in integrators() if pair[1].suits(design, sample))
    integrator = kind.of(design, sample)
    return integrator, Method(
        integrator=name,
        solver="iterative" if sample.rowmap.layout.is_iterative else "exact",
        budget=BUDGET / integrator.cost,
        points=design.spec.quadrature,
    )


def fit_model(design: Design, sample: Sample) -> Fitted:
    fitted = _by_likelihood(design, sample)
    return design_based(fitted, sample) if design.spec.is_survey else fitted


def _by_likelihood(design: Design, sample: Sample) -> Fitted:
    integrator, method = choose(design, sample)
    crossed = sample.rowmap.layout.crossed_size
    if method.solver == "iterative":
        return _with_error_noted(integrator.fit(design, sample, method), crossed)
    memory.require(
        _DENSE_COPIES * 8 * crossed**2,
        f"Factoring {crossed:,} crossed effects",
        "Free some memory, or leave out a crossed term.",
    )
    return integrator.fit(design, sample, method)


def _with_error_noted(fitted: Fitted, crossed: int) -> Fitted:
    from partialpool.engine.iterative import IterativeBlock

    block = fitted.point.solution.elimination.crossed
    assert isinstance(block, IterativeBlock)
    loglik, se = block.errors()
    note = (
        f"{crossed:,} crossed effects are too many to factor exactly, so they were solved "
        f"iteratively, with seeded probes. The approximation error is about {loglik:.2g} in the "
        f"log-likelihood, and {se:.1%} in a group's standard error."
    )
    estimates = replace(fitted.estimates, notes=(*fitted.estimates.notes, note))
    return replace(fitted, estimates=estimates)
