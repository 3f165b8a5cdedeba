"""The maps and the lidar's rasters as styled layers for QGIS."""

import math
from collections.abc import Sequence
from pathlib import Path

import rasterio

from standwise.inventory.maps import APPLICABILITY
from standwise.io.qgis.layers import ColourClass, Hillshade, LayerGroup, RasterLayer
from standwise.report.content import Content
from standwise.report.numbers import attributes_of
from standwise.workflow.publish.maps import MapFile
from standwise.workflow.publish.qgis_legends import classes_at_breaks, classes_of_values, heading

_SHARE_BREAKS_PCT = (5, 10, 20, 30, 40, 50, 60, 80)
"""All species have the same classes, so that their maps can be compared."""
_HEIGHT_BREAKS_M = (2, 5, 10, 15, 20, 25, 30, 40)
_APPLICABILITY_CLASSES = (
    ColourClass(-math.inf, 1, "#d5e5d0", "≤ 1: like the plots"),
    ColourClass(1, 2, "#eaa85c", "1 – 2: unlike the plots"),
    ColourClass(2, math.inf, "#a8382c", "> 2: wholly unlike the plots"),
)
_LAYER_COUNT_CLASSES = (
    ColourClass(-math.inf, 0, "#f3efe2", "No canopy"),
    ColourClass(0, 1, "#9cc98f", "One layer"),
    ColourClass(1, math.inf, "#2f6b4f", "Two layers"),
)


def cell_maps(content: Content, files: Sequence[MapFile]) -> list[LayerGroup]:
    """Return the groups of the means, their standard errors, the species and the applicability."""
    paths = {file.name: f"maps/{file.file_name}" for file in files}
    counted = content.counted
    # Cells outside the stands, such as fields and lakes, should not decide the classes.
    rows = counted if counted is not None and counted.any() else slice(None)

    def attribute_maps(ending: str, colormap: str) -> list[RasterLayer]:
        layers = []
        for attribute in attributes_of(content):
            name = attribute.name + ending
            values = content.maps[name].to_numpy()[rows]
            classes = classes_of_values(values, attribute.unit, colormap)
            layers.append(RasterLayer(heading(attribute.measure, ending), paths[name], classes))
        return layers

    share_classes = classes_at_breaks(_SHARE_BREAKS_PCT, "%", "YlOrBr")
    shares = [
        RasterLayer(
            f"{content.species_labels.get(file.species, file.species)} (% of basal area)",
            paths[file.name],
            share_classes,
        )
        for file in files
        if file.species is not None
    ]
    unlike = RasterLayer("Distance from the plots", paths[APPLICABILITY], _APPLICABILITY_CLASSES)
    groups = {
        "Cell means": attribute_maps("", "YlGn"),
        "Cell standard errors": attribute_maps("_se", "BuPu"),
        "Species": shares,
        "Applicability": [unlike],
    }
    return [LayerGroup(name, layers, is_exclusive=True) for name, layers in groups.items()]


def lidar_maps(folder: Path, unit_m: float) -> list[RasterLayer]:
    """Return a layer for each of the lidar's rasters in a folder. Their heights are in metres."""
    heights = classes_at_breaks(_HEIGHT_BREAKS_M, "m", "viridis")
    choices: list[tuple[str, str, str, Sequence[ColourClass] | Hillshade]] = [
        ("Canopy height (m)", "canopy_height.tif", "canopy_height", heights),
        ("Height of the 95th percentile (m)", "metrics.tif", "p95", heights),
        ("Canopy layers", "layers.tif", "layers", _LAYER_COUNT_CLASSES),
        ("Terrain", "terrain.tif", "terrain", Hillshade(z_factor=1 / unit_m)),
    ]
    layers = []
    for name, file, band_name, look in choices:
        if (folder / file).is_file():
            with rasterio.open(folder / file) as raster:
                bands = raster.descriptions
            if band_name in bands:
                layers.append(RasterLayer(name, file, look, band=bands.index(band_name) + 1))
    return layers
