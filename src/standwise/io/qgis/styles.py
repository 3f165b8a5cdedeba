"""Write the style of one layer, where QGIS finds it when the layer's file is opened alone.

A GeoPackage holds its styles in the table ``layer_styles``. A GeoTIFF cannot hold one, and so has
a ``.qml`` file beside it.
"""

import sqlite3
from contextlib import closing
from pathlib import Path
from xml.etree.ElementTree import Element

from standwise.io.qgis.elements import QGIS_VERSION, add, caption, document
from standwise.io.qgis.layers import Hillshade, MapLayer, MapSymbol, RasterLayer, VectorLayer

STYLE_TABLE = "layer_styles"
MIN_LABELLED_MM = 6
"""A polygon that is drawn smaller than this gets no label, which saves seeking a place for one."""

_CREATE_STYLE_TABLE = f"""CREATE TABLE IF NOT EXISTS {STYLE_TABLE} (
    id INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL, f_table_catalog TEXT(256),
    f_table_schema TEXT(256), f_table_name TEXT(256), f_geometry_column TEXT(256),
    styleName TEXT(30), styleQML TEXT, styleSLD TEXT, useAsDefault BOOLEAN, description TEXT,
    owner TEXT(30), ui TEXT(30), update_time DATETIME
)"""
_LIST_STYLE_TABLE = f"""INSERT OR IGNORE INTO gpkg_contents
    (table_name, data_type, identifier, last_change, srs_id)
    SELECT '{STYLE_TABLE}', 'attributes', '{STYLE_TABLE}', last_change, 0
    FROM gpkg_contents WHERE table_name = :table"""
_INSERT_STYLE = f"""INSERT INTO {STYLE_TABLE} (f_table_catalog, f_table_schema, f_table_name,
    f_geometry_column, styleName, styleQML, styleSLD, useAsDefault, description)
    SELECT '', '', table_name, column_name, 'Standwise', :style, '', 1, :name
    FROM gpkg_geometry_columns WHERE table_name = :table"""


def style_file(raster_file: str) -> str:
    """Return the name of the file in which QGIS looks for a raster's style.

    >>> style_file("maps/volume.tif")
    'maps/volume.qml'
    """
    return raster_file.removesuffix(".tif") + ".qml"


def write_style(folder: Path, layer: MapLayer) -> None:
    """Make a layer's look the default of its file in a folder. A GeoPackage must exist already."""
    root = Element("qgis", version=QGIS_VERSION)
    add_style(root, layer)
    if isinstance(layer, RasterLayer):
        path = folder / style_file(layer.file)
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(document(root).encode())
        return
    path = folder / layer.file
    values = {"table": layer.table, "name": layer.name, "style": document(root)}
    try:
        with closing(sqlite3.connect(path)) as database, database:
            database.execute(_CREATE_STYLE_TABLE)
            database.execute(_LIST_STYLE_TABLE, values)
            database.execute(_INSERT_STYLE, values)
    except sqlite3.OperationalError as error:
        raise OSError(None, str(error), str(path)) from error


def add_style(root: Element, layer: MapLayer) -> None:
    """Add a layer's look to the root of a style, or to the layer's element in a project."""
    if isinstance(layer, RasterLayer):
        _add_raster_renderer(add(root, "pipe"), layer)
        return
    _add_rules(root, layer)
    root.set("labelsEnabled", str(int(layer.is_labelled)))
    if layer.is_labelled:
        _add_labels(root, layer)
    if layer.hidden_beyond:
        root.attrib |= {"hasScaleBasedVisibilityFlag": "1", "minScale": str(layer.hidden_beyond)}
    aliases = add(root, "aliases")
    for column, alias in layer.aliases.items():
        add(aliases, "alias", field=column, name=caption(alias))
    add(root, "displayfield", layer.id_column)


def _add_raster_renderer(pipe: Element, layer: RasterLayer) -> None:
    """Add the renderer of a raster: shaded relief, or a colour for each class."""
    renderer = add(pipe, "rasterrenderer", band=layer.band, opacity=1, alphaBand=-1)
    if isinstance(layer.look, Hillshade):
        light = {"azimuth": "315", "angle": "45", "zfactor": f"{layer.look.z_factor:g}"}
        renderer.attrib |= {"type": "hillshade", **light}
        # Without resampling, the edges of the pixels are shaded as cliffs.
        add(pipe, "rasterresampler", zoomedInResampler="bilinear", zoomedOutResampler="bilinear")
        return
    low, high = f"{layer.look[0].upper:.12g}", f"{layer.look[-1].lower:.12g}"
    renderer.attrib |= {
        "type": "singlebandpseudocolor",
        "classificationMin": low,
        "classificationMax": high,
    }
    limits = {"minimumValue": low, "maximumValue": high}
    shader = add(add(renderer, "rastershader"), "colorrampshader", colorRampType="DISCRETE")
    shader.attrib |= limits
    for entry in layer.look:
        upper, label = f"{entry.upper:.12g}", caption(entry.label)
        add(shader, "item", value=upper, color=entry.colour, alpha=255, label=label)


def _add_rules(root: Element, layer: VectorLayer) -> None:
    """Add a rule-based renderer. Unlike a graduated one, it can draw features without a value."""
    renderer = add(root, "renderer-v2", type="RuleRenderer")
    rules, symbols = add(renderer, "rules"), add(renderer, "symbols")
    for position, rule in enumerate(layer.rules):
        add(rules, "rule", symbol=position, label=caption(rule.label), filter=rule.filter)
        _add_symbol(symbols, rule.symbol, name=str(position))


def _add_symbol(symbols: Element, symbol: MapSymbol, name: str) -> None:
    element = add(symbols, "symbol", name=name, type=symbol.kind, alpha=1)
    part = add(element, "layer", enabled=1)
    part.set("class", f"Simple{symbol.kind.capitalize()}")
    options = add(part, "Option", type="Map")
    for key, value in symbol.properties.items():
        add(options, "Option", name=key, type="QString", value=value)


def _add_labels(root: Element, layer: VectorLayer) -> None:
    """Label each feature with its id, as plain dark text in a white halo."""
    settings = add(add(root, "labeling", type="simple"), "settings")
    text = add(settings, "text-style", fieldName=layer.id_column, isExpression=0, allowHtml=0)
    # No font is named, since none is on every system and QGIS warns of one that it lacks.
    text.attrib |= {"fontSize": "9", "fontWeight": "50", "textColor": "31,42,36,255"}
    halo = {"bufferSize": 0.7, "bufferSizeUnits": "MM", "bufferColor": "255,255,255,255"}
    add(text, "text-buffer", bufferDraw=1, bufferOpacity=0.85, **halo)
    around_point = {"placement": 0, "dist": 1, "distUnits": "MM"}
    # A label that reached over a boundary could be taken for the neighbour's.
    level_and_inside = {"placement": 4, "fitInPolygonOnly": 1}
    placement = around_point if layer.is_points else level_and_inside
    add(settings, "placement", priority=5, **placement)
    add(settings, "rendering", drawLabels=1, minFeatureSize=MIN_LABELLED_MM)
