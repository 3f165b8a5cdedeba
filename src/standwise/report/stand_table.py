"""Prepare the columns of the report's table of stands.

Figures are rounded here, once. The page sorts by the ranks of the unrounded values.
"""

import re
from dataclasses import dataclass, replace

import pandas as pd

from standwise.estimation.columns import limit_columns
from standwise.estimation.diagnostics import without_tree_means_of_bare_stands
from standwise.report.content import Content
from standwise.report.numbers import MISSING, ShownAttribute, number, percent


@dataclass(frozen=True)
class StandColumn:
    """A column of the stand table, as the page's script reads it. It has figures or names."""

    heading: str
    unit: str
    ranks: list[int]
    """Each stand's rank among the distinct values, from 0. It is -1 if the stand has no value."""
    figures: str | None = None
    """In a column of numbers, the text of each stand, joined by "|"."""
    names: list[str] | None = None
    """In a column of words, the word of each rank."""
    is_extra: bool = False
    """Whether the column is hidden until the reader asks for all attributes."""
    total: "StandColumn | None" = None
    """For an amount, the column that takes this one's place when the reader asks for totals."""


@dataclass(frozen=True)
class SpeciesStands:
    """The stands in which a species grows, by which the page's script searches for it."""

    label: str
    stands: list[int]
    """The position of each stand whose composition names the species."""
    percents: list[int]
    """The species' share of the basal area in each of those stands."""


def hide_tree_means_of_bare_stands(content: Content) -> Content:
    """Return the content with no tree means, such as QMD, in stands that have no stems."""
    if content.stands is None:
        return content
    stands = without_tree_means_of_bare_stands(content.stands, content.attributes)
    return replace(content, stands=stands)


def stand_columns(
    content: Content, attributes: list[ShownAttribute], leading: list[ShownAttribute]
) -> dict[str, StandColumn]:
    """Return the columns of the stand table, by key.

    An attribute's key is its position in ``attributes``, as its name might be that of another
    column.
    """
    stands = content.stands
    assert stands is not None
    columns = _word_column(stands, "leading_species", "Leading species")
    decimals = area_decimals_of(stands)
    areas = [number(area, decimals) for area in stands["area"].tolist()]
    columns["area"] = _number_column("Area", content.measures["area"].unit, stands["area"], areas)
    for position, attribute in enumerate(attributes):
        texts = attribute.mean_texts(stand_figures(content, attribute))
        column = _number_column(attribute.label, attribute.unit, stands[attribute.name], texts)
        total = _total_column(content, attribute) if attribute.has_total else None
        columns[str(position)] = replace(column, is_extra=attribute not in leading, total=total)
    columns |= _word_column(stands, "group", "Group")
    for name, heading in (("mapped_pct", "Mapped"), ("extrapolated_pct", "Unlike the plots")):
        columns[name] = _number_column(heading, "", stands[name], list(map(percent, stands[name])))
    return columns


def stand_figures(content: Content, attribute: ShownAttribute) -> pd.DataFrame:
    """Return each stand's ``mean`` and its mapped part's ``total``, with ``_low`` and ``_high``."""
    stands = content.stands
    assert stands is not None
    means = stands[[attribute.name, *limit_columns(attribute.name, content.attributes)]]
    means = means.set_axis(["mean", "mean_low", "mean_high"], axis=1)
    hectares = stands["area"] * stands["mapped_pct"] / 100 / content.measures["area"].factor
    totals = means.mul(hectares * attribute.measure.areas_per_ha, axis=0)
    return means.join(totals.set_axis(["total", "total_low", "total_high"], axis=1))


def species_stands(content: Content) -> list[SpeciesStands]:
    """Return the stands of each species, from their ``composition``, such as "y 68%, x 30%"."""
    assert content.stands is not None
    compositions = content.stands.get("composition", pd.Series(dtype=str)).fillna("")
    by_code: dict[str, SpeciesStands] = {}
    for stand, composition in enumerate(compositions.tolist()):
        for code, share in re.findall(r"(.*?) ?(\d+)%(?:, |$)", composition):
            if code not in by_code:
                by_code[code] = SpeciesStands(content.species_labels.get(code, code), [], [])
            by_code[code].stands.append(stand)
            by_code[code].percents.append(int(share))
    return list(by_code.values())


def area_decimals_of(stands: pd.DataFrame) -> int:
    """Return the decimals for the stands' areas: one if nine in ten are 10 or more, else two."""
    return 1 if stands["area"].quantile(0.1) >= 10 else 2


def column_texts(column: StandColumn) -> list[str]:
    """Return the text that a column shows for each stand."""
    if column.names is None:
        return (column.figures or "").split("|")
    return [column.names[rank] if rank >= 0 else MISSING for rank in column.ranks]


def _total_column(content: Content, amount: ShownAttribute) -> StandColumn:
    """Return the column of each stand's total of an amount."""
    figures = stand_figures(content, amount)
    texts = amount.total_texts(figures)
    unit = f"{amount.measure.total_unit} in all".strip()
    return _number_column(amount.label, unit, figures["total"], texts)


def _word_column(stands: pd.DataFrame, name: str, heading: str) -> dict[str, StandColumn]:
    """Return a column of words under its name, or an empty dictionary if no stand has a word."""
    words = stands.get(name, pd.Series()).replace("", None)
    ranks, names = pd.factorize(words, sort=True)  # a missing word gets the rank -1
    column = StandColumn(heading, "", ranks.tolist(), names=list(map(str, names)))
    return {name: column} if len(names) else {}


def _number_column(heading: str, unit: str, values: pd.Series, texts: list[str]) -> StandColumn:
    """Return a column that shows ``texts`` and is sorted by ``values``."""
    ranks, _ = pd.factorize(values, sort=True)
    return StandColumn(heading, unit, ranks.tolist(), figures="|".join(texts))
