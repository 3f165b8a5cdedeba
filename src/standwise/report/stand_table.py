"""The stand table's columns. Figures are rounded here, once, and sorted by unrounded ranks."""

from dataclasses import dataclass, replace

import pandas as pd

from standwise.estimation.diagnostics import without_tree_means_of_bare_stands
from standwise.report.content import Content
from standwise.report.numbers import MISSING, ShownAttribute, number, percent, with_margins


@dataclass(frozen=True)
class StandColumn:
    heading: str
    unit: str
    ranks: list[int]
    """Of each stand, from 0; -1 where it has no value."""
    figures: str | None = None
    """Of each stand, joined by bars."""
    names: list[str] | None = None
    """In a column of words, the word of each rank."""
    is_extra: bool = False
    """It is shown only on request."""


def hide_tree_means_of_bare_stands(content: Content) -> Content:
    """Return the content with no tree means, such as QMD, in stands that have no stems."""
    if content.stands is None:
        return content
    stands = without_tree_means_of_bare_stands(content.stands, content.attributes)
    return replace(content, stands=stands)


def stand_columns(
    content: Content, attributes: list[ShownAttribute], leading: list[ShownAttribute]
) -> dict[str, StandColumn]:
    """Under our own names, and the attributes under their positions, which cannot clash."""
    stands = content.stands
    assert stands is not None
    columns = _words(stands, "leading_species", "Leading species")
    decimals = area_decimals_of(stands)
    areas = [number(area, decimals) for area in stands["area"].tolist()]
    columns["area"] = _figures("Area", content.measures["area"].unit, stands["area"], areas)
    for position, one in enumerate(attributes):
        texts = with_margins(stands[one.name], stands[f"{one.name}_se"], one.decimals)
        column = _figures(one.label, one.unit, stands[one.name], texts)
        columns[str(position)] = replace(column, is_extra=one not in leading)
    columns |= _words(stands, "group", "Group")
    for name, heading in (("mapped_pct", "Mapped"), ("extrapolated_pct", "Unlike the plots")):
        columns[name] = _figures(heading, "", stands[name], list(map(percent, stands[name])))
    return columns


def area_decimals_of(stands: pd.DataFrame) -> int:
    return 1 if stands["area"].quantile(0.1) >= 10 else 2


def column_texts(column: StandColumn) -> list[str]:
    if column.names is None:
        return (column.figures or "").split("|")
    return [column.names[rank] if rank >= 0 else MISSING for rank in column.ranks]


def _words(stands: pd.DataFrame, name: str, heading: str) -> dict[str, StandColumn]:
    """Nothing, if no stand has a word there."""
    ranks, names = pd.factorize(stands.get(name, pd.Series()).replace("", None), sort=True)
    column = StandColumn(heading, "", ranks.tolist(), names=list(map(str, names)))
    return {name: column} if len(names) else {}


def _figures(heading: str, unit: str, values: pd.Series, texts: list[str]) -> StandColumn:
    return StandColumn(heading, unit, pd.factorize(values, sort=True)[0].tolist(), "|".join(texts))
