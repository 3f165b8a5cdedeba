"""Write ``inventory.qgz``, with the GeoPackages that it shows and the styles of its rasters."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import geopandas as gpd

from standwise.grid import Bounds
from standwise.io.qgis.layers import LayerGroup, LayerNode, RasterLayer
from standwise.io.qgis.project import write_project
from standwise.io.qgis.styles import write_style
from standwise.report.content import Content
from standwise.workflow.presentation import Presentation
from standwise.workflow.publish import qgis_change, qgis_rasters, qgis_vectors
from standwise.workflow.publish.maps import MapFile

PROJECT_FILE = "inventory.qgz"


def gis_writers(
    folder: Path,
    content: Content,
    presentation: Presentation,
    stands: gpd.GeoDataFrame | None,
    map_files: Sequence[MapFile],
) -> list[Callable[[], None]]:
    """Return the writers of the stands, the plots' locations, the rasters' styles and the project.

    ``stands`` is the table of that name with its outlines. ``map_files`` is empty if no maps are
    written. The lidar's own rasters must be in the folder already.
    """
    grid = content.cells.grid
    writers: list[Callable[[], None]] = []
    overlays: list[LayerNode] = []
    groups = qgis_rasters.cell_maps(content, map_files) if map_files else []

    points = qgis_vectors.plot_points(content)
    if len(points):
        plots = qgis_vectors.plot_layer(content, points)
        overlays.append(plots)
        writers.append(partial(qgis_vectors.write_styled_plots, folder, points, plots))
    if stands is not None:
        overlays.append(qgis_vectors.stand_outlines(content))
        by_stand = LayerGroup("Stand means", qgis_vectors.stand_maps(content), is_exclusive=True)
        groups.insert(1, by_stand)
        style = qgis_vectors.stands_alone(content)
        writers.append(
            partial(qgis_vectors.write_styled_stands, folder, stands, presentation, style)
        )
    if content.change is not None:
        # Above the stands, since a cut's outline often follows theirs.
        disturbances = qgis_change.disturbance_layer(
            content.change.disturbances, content.attributes
        )
        overlays.insert(int(len(points) > 0), disturbances)
        groups.append(LayerGroup("Change", qgis_change.change_maps(content), is_exclusive=True))
    lidar = qgis_rasters.lidar_maps(folder, grid.unit_m)
    groups.append(LayerGroup("Lidar", lidar, is_exclusive=True))

    layers = [layer for group in groups for layer in group.members]
    rasters = [layer for layer in layers if isinstance(layer, RasterLayer)]
    writers.append(partial(_write_styles, folder, rasters))
    # Each map covers the others, so only one is on at a time, and it is the one in the legend.
    maps = LayerGroup("Maps", [group for group in groups if group.members], is_exclusive=True)
    project = partial(
        write_project,
        folder / PROJECT_FILE,
        [*overlays, maps],
        title=f"{content.title} ({content.dates.heading})",
        crs=grid.crs,
        bounds=_inventoried_bounds(content),
        units=presentation.units,
    )
    return [*writers, project]


def _write_styles(folder: Path, layers: Sequence[RasterLayer]) -> None:
    for layer in layers:
        write_style(folder, layer)


def _inventoried_bounds(content: Content) -> Bounds:
    """Return the bounds of the cells in the totals, since plots and other lidar may be far away."""
    cells = content.cells
    if content.counted is not None and content.counted.any():
        cells = cells.take(content.counted)
    if not len(cells):
        return cells.grid.bounds
    top, left = int(cells.row.min()), int(cells.column.min())
    rows, columns = int(cells.row.max()) - top + 1, int(cells.column.max()) - left + 1
    return cells.grid.window(top, left, rows, columns).bounds
