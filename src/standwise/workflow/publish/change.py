"""The table, the maps and the disturbances of the change between two flights."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd

from standwise.estimation.change.cells import change_map
from standwise.estimation.inventory_dates import as_tag
from standwise.report.content import ChangeContent
from standwise.workflow.change.record import Change
from standwise.workflow.presentation import Presentation
from standwise.workflow.publish.maps import MapFile, drawn_cells, map_writers
from standwise.workflow.publish.qgis_change import write_styled_disturbances
from standwise.workflow.publish.tables import area_columns, area_names

_MEANINGS = {
    "earlier": "the stock at the earlier flight",
    "later": "the stock at the later flight",
    "change": "the net change, which is growth less removed",
    "growth": "the growth, net of scattered deaths and of cuts too light to see",
    "removed": "what the clearcuts and partial cuts took, at its earlier size",
}
"""What the workbook says of the figures in the table of change."""


def change_table(change: Change, presentation: Presentation) -> pd.DataFrame:
    """Return a row for each amount of the whole area, of each group, and then of each stand."""
    areas, names = change.of_areas.areas, change.amounts
    areas = pd.concat([areas[areas["kind"] == kind] for kind in ("all", "group", "stand")])
    measures = [presentation.measure(name) for name in names]
    table = pd.DataFrame({"area": area_names(areas), "level": areas["kind"]})
    table = table.loc[areas.index.repeat(len(names))].assign(attribute=names * len(areas))
    means = {
        name: presentation.convert(figure.loc[areas.index, names]).to_numpy()
        for name, figure in change.of_areas.figures.items()
    }
    to_total = np.outer(areas["compared_ha"], [measure.areas_per_ha for measure in measures])
    columns = {name: values.ravel() for name, values in means.items()}
    columns |= {f"total_{name}": (values * to_total).ravel() for name, values in means.items()}
    # Without stands, the whole is all the mapped land, of which the earlier flight may lack some.
    mapped_ha = areas["compared_ha"] + change.uncompared_ha * (areas["kind"] == "all")
    whole_ha = np.maximum(areas["area_ha"], mapped_ha)
    return table.assign(
        **columns,
        **area_columns(areas["compared_ha"], presentation),
        compared_pct=100 * (areas["compared_ha"] / whole_ha).fillna(0.0),
        unit=[measure.unit for measure in measures] * len(areas),
        total_unit=[measure.total_unit or "" for measure in measures] * len(areas),
    ).reset_index(drop=True)


def disturbance_table(change: Change, presentation: Presentation) -> gpd.GeoDataFrame:
    """Return the disturbances, with what they lost in the delivered totals' units."""
    polygons = change.disturbances
    columns = area_columns(polygons["area_ha"], presentation)
    for name in change.amounts:
        measure = presentation.measure(name)
        for column in (f"{name}_removed", f"{name}_removed_se"):
            columns[column] = polygons[column] * measure.factor * measure.areas_per_ha
    table = polygons[["kind", "geometry"]].assign(**columns)
    table.insert(0, "disturbance_id", np.arange(len(table)) + 1)
    return table


def change_column_units(presentation: Presentation) -> list[tuple[str, str, str]]:
    """Return the workbook's rows on the table of change: each column, its unit and its meaning."""
    per_area = "that in the column unit"
    rows = [(name, per_area, f"In change: {meaning}") for name, meaning in _MEANINGS.items()]
    return [
        *rows,
        ("total_…", "that in the column total_unit", "In change: the same on all compared land"),
        *(
            (column, column.removeprefix("area_"), "In change: the land that both flights cover")
            for column in area_columns(pd.Series(dtype=float), presentation)
        ),
        ("compared_pct", "%", "In change: that land's share of the stand, group or whole"),
    ]


def change_content(
    change: Change, table: pd.DataFrame, presentation: Presentation
) -> ChangeContent:
    """Return what the report and the QGIS project show. ``table`` is that of ``change_table``."""
    area_factor, facts = presentation.measures["area"].factor, change.facts
    factors = {file.source: file.factor for file in change_map_files(change, presentation)}
    cells, maps = drawn_cells(change.maps, factors)
    disturbances = disturbance_table(change, presentation)
    return ChangeContent(
        table=table.assign(compared_area=table["area_ha"] * area_factor),
        disturbances=disturbances.assign(area=disturbances["area_ha"] * area_factor),
        cells=cells,
        maps=maps.set_axis(change.amounts, axis=1),
        earlier_dates=change.earlier_dates,
        later_dates=change.later_dates,
        seasons=change.seasons,
        uncompared_area=change.uncompared_ha * area_factor,
        offsets=change.offsets,
        plot_counts=facts["plots"],
        remeasured_plots=facts["remeasured_plots"],
        later_is_inventory=change.later_is_inventory,
        cautions=[note for note in dict.fromkeys(change.notes) if note.is_caution and note.fact],
    )


def change_map_files(change: Change, presentation: Presentation) -> list[MapFile]:
    """Return the map of each amount's change."""
    measures = {change_map(name): presentation.measure(name) for name in change.amounts}
    return [MapFile(name, name, measure.factor, measure.unit) for name, measure in measures.items()]


def change_writers(
    folder: Path, change: Change, presentation: Presentation
) -> list[Callable[[], None]]:
    """Return a function to write each map of change, and one for the disturbances."""
    dates = {"earlier_dates": change.earlier_dates, "lidar_dates": change.later_dates}
    tags = {name: as_tag(flown) for name, flown in dates.items()}
    maps = map_writers(folder / "maps", change.maps, change_map_files(change, presentation), tags)
    measures = {name: presentation.measure(name) for name in change.amounts}
    disturbances = disturbance_table(change, presentation)
    return [*maps, partial(write_styled_disturbances, folder, disturbances, measures, tags)]
