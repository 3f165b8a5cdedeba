"""Write a QGIS project, which is a zip of one XML file. The same layers give the same bytes."""

import hashlib
import posixpath
import zipfile
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, fromstring

from pyproj import CRS

from standwise.grid import Bounds
from standwise.io.qgis.elements import QGIS_VERSION, add, caption, document
from standwise.io.qgis.layers import LayerGroup, LayerNode, MapLayer, RasterLayer
from standwise.io.qgis.styles import add_style

VIEW_MARGIN = 0.03
"""The first view has a margin of this share of its longer side."""
_RULER_UNITS = {"metric": ("meters", "ha"), "us": ("feet", "ac")}


def write_project(
    path: Path,
    nodes: Sequence[LayerNode],
    *,
    title: str,
    crs: str | None,
    bounds: Bounds,
    units: str = "metric",
) -> None:
    """Write a project of these layers and groups, from the top down, that opens on ``bounds``.

    All layers are in ``crs``. ``units`` is the system in which QGIS measures lengths and areas.
    """
    root = Element("qgis", version=QGIS_VERSION, projectname=caption(title))
    add(root, "title", caption(title))
    _add_crs(add(root, "projectCrs"), crs)
    add(root, "layer-tree-group")
    add(root, "projectlayers")
    _add_view(root, crs, bounds)
    _add_properties(root, units)
    for node in nodes:
        _add_node(root, _child(root, "layer-tree-group"), node)
    _save(root, path)


def add_to_project(
    source: Path, target: Path, node: LayerNode, source_folder: str = ".", crs: str | None = None
) -> None:
    """Write a copy of a project, with a further layer or group on top.

    ``source_folder`` leads from the folder where the copy will be opened to that of ``source``, as
    in ``../results``. The new layers' files are relative to the copy. They are in ``crs``, or
    by default in the project's CRS.
    """
    with zipfile.ZipFile(source) as archive:
        name = next(name for name in archive.namelist() if name.endswith(".qgs"))
        root = fromstring(archive.read(name))
    for element in root.iter("datasource"):
        if element.text and element.text.startswith(("./", "../")):
            element.text = _as_source(posixpath.join(source_folder, element.text))
    tree = _child(root, "layer-tree-group")
    layer_count = len(_child(root, "projectlayers"))
    entry = _add_node(root, tree, node)
    if crs is not None:
        for layer in _child(root, "projectlayers")[layer_count:]:
            _child(layer, "srs").clear()
            _add_crs(_child(layer, "srs"), crs)
    tree.remove(entry)
    tree.insert(0, entry)
    _save(root, target)


def _add_node(root: Element, parent: Element, node: LayerNode, is_on: bool = True) -> Element:
    """Add a layer or a group to the project, and return its entry in the tree of layers."""
    state = {
        "name": caption(node.name),
        "checked": "Qt::Checked" if is_on else "Qt::Unchecked",
        "expanded": int(is_on),
    }
    if not isinstance(node, LayerGroup):
        return add(parent, "layer-tree-layer", id=_add_layer(root, node), **state)
    group = add(parent, "layer-tree-group", **state)
    if node.is_exclusive:
        group.attrib |= {"mutually-exclusive": "1", "mutually-exclusive-child": "0"}
    for position, member in enumerate(node.members):
        _add_node(root, group, member, is_on=position == 0 or not node.is_exclusive)
    return group


def _add_layer(root: Element, layer: MapLayer) -> str:
    """Add a layer to the project's list of layers, and return its id."""
    layers = _child(root, "projectlayers")
    if isinstance(layer, RasterLayer):
        element = add(layers, "maplayer", type="raster")
        provider, source = "gdal", _as_source(layer.file)
    else:
        geometry = "Point" if layer.is_points else "Polygon"
        # An edit would part the figures from the report's, and make the next run refuse the file.
        element = add(layers, "maplayer", type="vector", geometry=geometry, readOnly=1)
        provider, source = "ogr", f"{_as_source(layer.file)}|layername={layer.table}"
    # Several layers may show one file, so the id also has the layer's position.
    layer_id = f"layer_{len(layers)}_{hashlib.sha256(source.encode()).hexdigest()[:16]}"
    add(element, "id", layer_id)
    add(element, "datasource", source)
    add(element, "layername", caption(layer.name))
    add(element, "srs").extend(_child(root, "projectCrs"))
    add(element, "provider", provider)
    add_style(element, layer)
    return layer_id


def _as_source(file: str) -> str:
    """Return a path as QGIS writes it. QGIS takes it as relative only if it starts with a dot.

    >>> [_as_source(file) for file in ("maps/a.tif", "../results/./a.tif", "D:/results/a.tif")]
    ['./maps/a.tif', '../results/a.tif', 'D:/results/a.tif']
    """
    file = posixpath.normpath(file)
    return file if file.startswith(("../", "/")) or file[1:3] == ":/" else f"./{file}"


def _add_crs(parent: Element, crs: str | None) -> None:
    """Add a CRS by its definition, and by its code if it has one."""
    element = add(parent, "spatialrefsys")
    if crs is not None:
        parsed = CRS.from_user_input(crs)
        add(element, "wkt", parsed.to_wkt())
        code = parsed.to_json_dict().get("id")
        add(element, "authid", f"{code['authority']}:{code['code']}" if code else "")


def _add_view(root: Element, crs: str | None, bounds: Bounds) -> None:
    """Add the extent that the project opens on."""
    west, south, east, north = bounds
    margin = VIEW_MARGIN * max(east - west, north - south)
    sides = {
        "xmin": west - margin,
        "ymin": south - margin,
        "xmax": east + margin,
        "ymax": north + margin,
    }
    canvas = add(root, "mapcanvas", name="theMapCanvas")
    extent = add(canvas, "extent")
    for side, value in sides.items():
        add(extent, side, value)
    _add_crs(add(canvas, "destinationsrs"), crs)
    _add_crs(add(add(root, "ProjectViewSettings"), "DefaultViewExtent", **sides), crs)


def _add_properties(root: Element, units: str) -> None:
    """Add the settings: relative paths, and measurements on the map's plane, as in the tables."""
    length_unit, area_unit = _RULER_UNITS[units]
    properties = add(root, "properties")
    add(add(properties, "Paths"), "Absolute", "false", type="bool")
    add(add(properties, "SpatialRefSys"), "ProjectionsEnabled", 1, type="int")
    add(add(properties, "Measure"), "Ellipsoid", "NONE", type="QString")
    measurement = add(properties, "Measurement")
    add(measurement, "DistanceUnits", length_unit, type="QString")
    add(measurement, "AreaUnits", area_unit, type="QString")


def _child(root: Element, tag: str) -> Element:
    """Return a child that every project has."""
    return next(root.iterfind(tag))


def _save(root: Element, path: Path) -> None:
    """Write the zip, with nothing in it of the time or the operating system."""
    entry = zipfile.ZipInfo(f"{path.stem}.qgs")
    entry.create_system, entry.external_attr = 3, 0o100644 << 16  # Unix: a file that all may read
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(entry, document(root), zipfile.ZIP_DEFLATED)
