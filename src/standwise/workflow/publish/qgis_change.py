"""The maps of change and the disturbances as styled layers for QGIS."""

from collections.abc import Mapping
from pathlib import Path

import geopandas as gpd

from standwise.estimation.change.cells import change_map
from standwise.io.outputs import file_stem, write_stands
from standwise.io.qgis.layers import RasterLayer, SymbolRule, VectorLayer, column_is, fill
from standwise.io.qgis.styles import write_style
from standwise.report.change.map import KINDS, change_legend
from standwise.report.content import Content
from standwise.report.numbers import attributes_of
from standwise.units import Measure
from standwise.workflow.publish.qgis_legends import colour_classes, column_headings

DISTURBANCES_FILE = "disturbances.gpkg"
_REMOVAL_HEADINGS = {"_removed": "removed", "_removed_se": "removed, standard error"}
"""The words for each ending of an amount's column."""


def change_maps(content: Content) -> list[RasterLayer]:
    """Return a layer of each amount's change, with the classes of the report's map."""
    assert content.change is not None
    layers = []
    for amount in attributes_of(content):
        if amount.name in content.change.maps:
            legend = change_legend(content.change, amount)
            classes = colour_classes(legend.breaks, legend.colours, amount.unit)
            file = f"maps/{file_stem(change_map(amount.name))}.tif"
            layers.append(RasterLayer(legend.title, file, classes))
    return layers


def disturbance_layer(table: gpd.GeoDataFrame, measures: Mapping[str, Measure]) -> VectorLayer:
    """Return the layer of the disturbances, which are outlined so that the map shows through."""
    rules = [
        SymbolRule(
            kind.label,
            fill(kind.colour, kind.colour, width_mm=0.6, pattern="no", is_dashed=kind.is_dashed),
            column_is("kind", name),
        )
        for name, kind in KINDS.items()
    ]
    aliases = {"disturbance_id": "Disturbance", "kind": "Kind"} | column_headings(table.columns, {})
    for name, measure in measures.items():
        unit = f" ({measure.total_unit})" if measure.total_unit else ""
        for ending, words in _REMOVAL_HEADINGS.items():
            if name + ending in table:
                aliases[name + ending] = f"{measure.label} {words}{unit}"
    return VectorLayer(
        "Disturbances", DISTURBANCES_FILE, "disturbances", rules, "disturbance_id", aliases=aliases
    )


def write_styled_disturbances(
    folder: Path, table: gpd.GeoDataFrame, measures: Mapping[str, Measure], tags: Mapping[str, str]
) -> None:
    """Write ``disturbances.gpkg`` with the units of these amounts, the dates and its style."""
    layer = disturbance_layer(table, measures)
    units = {
        name + ending: measure.total_unit
        for name, measure in measures.items()
        for ending in _REMOVAL_HEADINGS
        if measure.total_unit
    }
    write_stands(folder / layer.file, table, units, tags, layer=layer.table)
    write_style(folder, layer)
