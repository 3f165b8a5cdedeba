"""The table, the maps and the disturbances of the change between two flights."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd

from standwise.estimation.change.cells import change_map
from standwise.estimation.inventory_dates import as_tag
from standwise.io.outputs import write_layer
from standwise.workflow.change.record import Change
from standwise.workflow.presentation import Presentation
from standwise.workflow.publish.maps import MapFile, map_writers
from standwise.workflow.publish.tables import area_columns, area_names

DISTURBANCES_FILE = "disturbances.gpkg"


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
    return table.assign(
        **columns,
        **area_columns(areas["compared_ha"], presentation),
        compared_pct=100 * (areas["compared_ha"] / areas["area_ha"]).fillna(0.0),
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
    return polygons[["kind", "geometry"]].assign(**columns)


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
    disturbances = disturbance_table(change, presentation)
    return [*maps, partial(write_layer, folder / DISTURBANCES_FILE, disturbances, "disturbances")]
