"""The schema of what was asked for, and of how the data was coded."""

from dataclasses import fields
from typing import Any

from partialpool.data.labels import Labels
from partialpool.design.arms import Arms
from partialpool.design.basis import Basis
from partialpool.design.case_mix import CaseMix
from partialpool.design.design import Design, Factor
from partialpool.design.formula.coding import Column
from partialpool.design.formula.contrasts import Contrast
from partialpool.design.formula.expression import Part
from partialpool.design.formula.parse import Bar, Formula, Term
from partialpool.design.imprint import Imprint
from partialpool.design.profile import Profile
from partialpool.design.spec import Spec
from partialpool.engine.grouping import Grouping
from partialpool.engine.patterns import Pattern
from partialpool.families import family_named
from partialpool.populations import population_named
from partialpool.store.related import CALENDAR, RELATION
from partialpool.store.schema import (
    ARRAY,
    FLAG,
    NUMBER,
    SETTING,
    TEXT,
    WHOLE,
    Json,
    Schema,
    keyed,
    listed,
    named,
    optional,
    record,
)  # fmt: skip

TEXTS = listed(TEXT)
_PART = record(Part, text=("name", TEXT), is_column=FLAG, pi_is_a_column=("has_pi", FLAG))
_TERMS = listed(listed(_PART))
_FORMULA = record(
    Formula,
    response=listed(_PART),
    fixed=_TERMS,
    random=("bars", listed(record(Bar, terms=_TERMS, groups=("keys", TEXTS), correlated=FLAG))),
    offsets=listed(_PART),
    extra_zeros=("zeros", _TERMS),
)
_COLUMN_NAMES = "weights", "se", "n", "sd", "out_of", "exposure", "variance_by", "ar1", "over"
_MODEL = record(
    dict,
    call=("kind", TEXT),
    arguments=TEXTS,
    formula=("text", optional(TEXT)),
    terms=("formula", _FORMULA),
    family=TEXT,
    link=TEXT,
    family_settings=named(SETTING),
    levels=optional(TEXTS),
    population=TEXT,
    heavy_noise=("robust", FLAG),
    estimator=("method", TEXT),
    contrasts=SETTING,
    quadrature=optional(WHOLE),
    success=optional(TEXT),
    group_level=("toward", TEXTS),
    rows_are_groups=("numbered", FLAG),
    known_mean=("mean", optional(NUMBER)),
    known_sigma=("sigma", optional(NUMBER)),
    known_tau=("tau", listed(optional(NUMBER))),
    survey_weights=optional(TEXT),
    psu=Schema(TEXTS.write, lambda names: TEXTS.read(names or [])),
    between=optional(TEXT),
    has_lasting=Schema(FLAG.write, lambda flag: FLAG.read(flag or False)),
    **dict.fromkeys(_COLUMN_NAMES, optional(TEXT)),
)


def formula_text(formula: Formula) -> str:
    """In lme4's notation, with every term written out."""

    def name(text: str) -> str:
        return text if text.isidentifier() else f"`{text}`"

    def part(one: Part) -> str:
        return name(one.name) if one.is_column else one.name

    def terms(some: tuple[Term, ...]) -> list[str]:
        return ["1" if () in some else "0", *(":".join(map(part, term)) for term in some if term)]

    response = ", ".join(map(part, formula.response))
    right = [*terms(formula.fixed), *(f"offset({part(one)})" for one in formula.offsets)]
    for bar in formula.bars:
        groups, mark = ":".join(map(name, bar.keys)), "|" if bar.correlated else "||"
        right.append(f"({' + '.join(terms(bar.terms))} {mark} {groups})")
    left = f"cbind({response})" if len(formula.response) == 2 else response
    return f"{left} ~ {' + '.join(right)}"


def _write_model(spec: Spec) -> Json:
    names = {"family": spec.family.name, "link": spec.family.link.name}
    settings = {name: getattr(spec.family, name) for name in spec.family.settings}
    names |= {"population": spec.population.name, "text": formula_text(spec.formula)}
    return _MODEL.write(
        {field.name: getattr(spec, field.name) for field in fields(spec)}
        | names
        | {"family_settings": settings}
    )


def _read_model(found: Json) -> Spec:
    given: dict[str, Any] = _MODEL.read(found)
    del given["text"]  # it is for people: the terms say the same
    family = family_named(given.pop("family"), given.pop("link"))
    family = family.with_settings(given.pop("family_settings"))
    spec = Spec(family=family, population=population_named(given.pop("population")), **given)
    spec.requests()  # refuses a formula that is outside the allow-list
    return spec


MODEL = Schema(_write_model, _read_model)

_LABELS = record(Labels, codes=ARRAY, levels=ARRAY)
_NUMBERS_OR_LABELS = Schema(
    lambda values: (_LABELS if isinstance(values, Labels) else ARRAY).write(values),
    lambda found: (_LABELS if "levels" in found else ARRAY).read(found),
)
_CONTRAST = record(Contrast, scheme=TEXT, column=WHOLE)
_INDEX = Schema(
    lambda index: (_CONTRAST if isinstance(index, Contrast) else SETTING).write(index),
    lambda found: (_CONTRAST if isinstance(found, dict) else SETTING).read(found),
)
_PIECES = listed(listed(_INDEX))
_COLUMNS = listed(record(Column, name=TEXT, pieces=_PIECES))
_BASIS = record(Basis, matrix=ARRAY, centre=ARRAY, intercept=("anchor", WHOLE))
_FACTOR = record(
    Factor,
    name=TEXT,
    keys=named(_LABELS),
    sizes=("n", ARRAY),
    effective_sizes=("effective_n", optional(ARRAY)),
    group_level=("constants", named(_NUMBERS_OR_LABELS)),
    columns=_COLUMNS,
    basis=_BASIS,
    pattern=record(
        Pattern, blocks=listed(WHOLE), mixing=("basis", ARRAY), known_sd=optional(NUMBER)
    ),
)
_IMPRINT = record(
    Imprint,
    null_space=optional(ARRAY),
    grid=("values", named(listed(NUMBER))),
    spreads=named(NUMBER),
    nests=keyed(TEXTS, ARRAY),
    moments=("marks", keyed(TEXTS, ARRAY)),
)
_PROFILE = record(
    Profile,
    products=listed(_PIECES),
    means=ARRAY,
    values=ARRAY,
    weights=ARRAY,
    leftover=ARRAY,
    absorbed=ARRAY,
)
_CASE_MIXES = listed(
    record(
        CaseMix,
        observed=ARRAY,
        expected=ARRAY,
        sizes=ARRAY,
        noise=optional(ARRAY),
        fixed=optional(ARRAY),
        terms=listed(ARRAY, list),
        offset=ARRAY,
        shifts=optional(ARRAY),
    )
)
DESIGN = record(
    Design,
    model=("spec", MODEL),
    rows=("n_obs", WHOLE),
    independent_rows=("independent_count", optional(NUMBER)),
    arms=optional(
        record(
            Arms,
            labels=TEXTS,
            scale=TEXT,
            outcome=TEXT,
            sizes=ARRAY,
            totals=ARRAY,
            stretches=optional(ARRAY),
            doubts=optional(ARRAY),
        )
    ),
    log_precision=("log_weight", NUMBER),
    notes=TEXTS,
    spellings=("spelled", named(TEXT)),
    levels=named(_LABELS),
    transforms=("memory", SETTING),
    columns=_COLUMNS,
    kept=ARRAY,
    basis=_BASIS,
    scale=NUMBER,
    factors=listed(_FACTOR),
    parents=("nested", keyed(listed(WHOLE), record(Grouping, codes=ARRAY, size=WHOLE))),
    strata=optional(_LABELS),
    group_means=optional(ARRAY),
    group_weights=optional(ARRAY),
    column_means=ARRAY,
    part_means=named(ARRAY),
    inner_means=("transformed", named(NUMBER)),
    response_moments=("fingerprint", ARRAY),
    zero_columns=_COLUMNS,
    residual_factor=("repeated", optional(WHOLE)),
    imprint=optional(_IMPRINT),
    profiles=listed(_PROFILE),
    relation=optional(RELATION),
    calendar=optional(CALENDAR),
    case_mixes=Schema(_CASE_MIXES.write, lambda found: _CASE_MIXES.read(found or [])),
)
SUMMARY = record(
    dict,
    model=("spec", MODEL),
    frames=("library", TEXT),
    notes=TEXTS,
    spellings=("spelled", named(TEXT)),
    transforms=("memory", SETTING),
    log_precision=("log_weight", NUMBER),
    names=TEXTS,
    labels=listed(_LABELS),
    monomials=listed(TEXTS),
    rows=("count", ARRAY),
    weight=ARRAY,
    centre=ARRAY,
    mean=ARRAY,
    scatter=ARRAY,
)
