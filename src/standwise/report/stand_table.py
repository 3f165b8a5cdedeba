"""Prepare the columns of the report's table of stands.

Figures are rounded here, once. The page sorts by the ranks of the unrounded values.
"""

import re
from dataclasses import dataclass, replace

import pandas as pd

from standwise.estimation.diagnostics import without_tree_means_of_bare_stands
from standwise.report.content import Content
from standwise.report.numbers import MISSING, ShownAttribute, number, percent, with_margins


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
        texts = with_margins(
            stands[attribute.name], stands[f"{attribute.name}_se"], attribute.decimals
        )
        column = _number_column(attribute.label, attribute.unit, stands[attribute.name], texts)
        total = _total_column(content, attribute) if attribute.has_total else None
        columns[str(position)] = replace(column, is_extra=attribute not in leading, total=total)
    columns |= _word_column(stands, "group", "Group")
    for name, heading in (("mapped_pct", "Mapped"), ("extrapolated_pct", "Unlike the plots")):
        columns[name] = _number_column(heading, "", stands[name], list(map(percent, stands[name])))
    return columns


def stand_totals(content: Content, amount: ShownAttribute) -> pd.DataFrame:
    """Return each stand's ``mean`` of an amount, its mapped part's ``total``, and their ``_se``."""
    stands = content.stands
    assert stands is not None
    hectares = stands["area"] * stands["mapped_pct"] / 100 / content.measures["area"].factor
    mean, mean_se = stands[amount.name], stands[f"{amount.name}_se"]
    to_total = hectares * amount.measure.areas_per_ha
    return pd.DataFrame(
        {"mean": mean, "mean_se": mean_se, "total": mean * to_total, "total_se": mean_se * to_total}
    )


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
    figures = stand_totals(content, amount)
    texts = amount.total_texts(figures["total"], figures["total_se"])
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
