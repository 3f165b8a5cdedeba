"""The report's section on the change since an earlier flight.

``account`` writes its sentences, ``tables`` makes its tables, and ``map`` draws its map. The *main*
amount, usually volume, is the one that the sentences, the map and the lists of stands describe.
"""

from dataclasses import dataclass

from standwise.report.change import account, tables
from standwise.report.change.map import ChangeMap, draw_change_map
from standwise.report.content import ChangeContent, Content
from standwise.report.maps import CellMapImages
from standwise.report.numbers import ShownAttribute
from standwise.report.tables import Table


@dataclass(frozen=True)
class ChangeSection:
    """All that the templates show of the change. What cannot be given is empty."""

    title: str
    main: ShownAttribute
    summary: str
    """The net change in a sentence, for the first screen."""
    extent: str
    """The dates of the flights, and the land that was compared."""
    figures: list[str]
    """A paragraph each on the net change, on growth and removals, and on the disturbances."""
    comparison: list[str]
    """How the flights were made comparable."""
    map: ChangeMap | None
    total_table: Table
    mean_table: Table
    group_table: Table
    losses: Table
    gains: Table
    disturbance_table: Table
    error_table: Table
    sheet_table: Table
    """The empty table that a stand's sheet fills."""


def change_section(
    content: Content,
    attributes: list[ShownAttribute],
    leading: list[ShownAttribute],
    cell_maps: CellMapImages | None,
) -> ChangeSection | None:
    """Return the section, or None if there is no earlier flight."""
    change = content.change
    if change is None:
        return None
    amounts = [attribute for attribute in attributes if attribute.name in change.maps]
    few = _leading_amounts(change, attributes, leading)
    main, unit = few[0], content.measures["area"].unit
    is_compared = change.overall["compared_area"].iloc[0] > 0
    if not is_compared:
        amounts = []
    return ChangeSection(
        title=account.title(change),
        main=main,
        summary=account.summary(change, main, unit) if is_compared else "",
        extent=account.extent(change, unit),
        figures=account.paragraphs(content, main) if is_compared else [],
        comparison=account.comparison(change, content.measures["height"]),
        map=draw_change_map(change, main, cell_maps) if cell_maps and is_compared else None,
        total_table=tables.total_table(change, amounts),
        mean_table=tables.mean_table(change, amounts),
        group_table=tables.group_table(change, few, unit),
        losses=tables.stand_ranking(change, main, unit, sign=-1),
        gains=tables.stand_ranking(change, main, unit, sign=1),
        disturbance_table=tables.disturbance_table(content, few),
        error_table=tables.error_table(change, amounts),
        sheet_table=tables.sheet_table(change, few),
    )


def stand_changes(
    content: Content, attributes: list[ShownAttribute], leading: list[ShownAttribute]
) -> list[str] | None:
    """Return what each stand's sheet shows of its change, or None without an earlier flight."""
    if content.change is None:
        return None
    return tables.sheet_cells(content, _leading_amounts(content.change, attributes, leading))


def _leading_amounts(
    change: ChangeContent, attributes: list[ShownAttribute], leading: list[ShownAttribute]
) -> list[ShownAttribute]:
    """Return the leading attributes that have a change and a total, or else the first with one."""
    changed = [attribute for attribute in attributes if attribute.name in change.maps]
    amounts = [attribute for attribute in changed if attribute.has_total]
    return [amount for amount in amounts if amount in leading] or (amounts or changed)[:1]
