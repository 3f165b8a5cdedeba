"""Prepare the columns of the report's table of stands.

Figures are rounded here, once. The page sorts by the ranks of the unrounded values.
"""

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
        columns[str(position)] = replace(column, is_extra=attribute not in leading)
    columns |= _word_column(stands, "group", "Group")
    for name, heading in (("mapped_pct", "Mapped"), ("extrapolated_pct", "Unlike the plots")):
        columns[name] = _number_column(heading, "", stands[name], list(map(percent, stands[name])))
    return columns


def area_decimals_of(stands: pd.DataFrame) -> int:
    """Return the decimals for the stands' areas: one if nine in ten are 10 or more, else two."""
    return 1 if stands["area"].quantile(0.1) >= 10 else 2


def column_texts(column: StandColumn) -> list[str]:
    """Return the text that a column shows for each stand."""
    if column.names is None:
        return (column.figures or "").split("|")
    return [column.names[rank] if rank >= 0 else MISSING for rank in column.ranks]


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
