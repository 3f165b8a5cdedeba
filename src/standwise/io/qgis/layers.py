"""The layers of a QGIS project: their files, their looks and their groups.

A *rule* draws the features that pass its filter, which is a QGIS expression. Build filters with
``column_is`` and its kin, which keep any name or text from being read as an expression.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class MapSymbol:
    """A symbol of one part, with the properties that QGIS gives that part. Sizes are in mm."""

    kind: Literal["fill", "marker"]
    properties: Mapping[str, str]


def fill(
    colour: str,
    outline: str,
    width_mm: float = 0.1,
    pattern: str = "solid",
    is_dashed: bool = False,
) -> MapSymbol:
    """Return a polygon's symbol. ``pattern`` may also be ``no``, or a hatch as ``b_diagonal``."""
    edge = {"outline_color": outline, "outline_width": f"{width_mm:g}"}
    if is_dashed:
        edge["outline_style"] = "dot"  # QGIS's dashes are too long for small polygons.
    return MapSymbol("fill", {"color": colour, "style": pattern, **edge})


def marker(colour: str, outline: str, size_mm: float, shape: str = "circle") -> MapSymbol:
    """Return a point's symbol. ``shape`` may also be ``triangle``, ``diamond`` and so on."""
    edge = {"outline_color": outline, "outline_width": "0.2"}
    return MapSymbol("marker", {"name": shape, "color": colour, "size": f"{size_mm:g}", **edge})


@dataclass(frozen=True)
class SymbolRule:
    """An entry in the legend of a vector layer. Without a filter, it draws every feature."""

    label: str
    symbol: MapSymbol
    filter: str = ""


@dataclass(frozen=True)
class ColourClass:
    """An entry in a legend of numbers: the values over ``lower``, and up to ``upper``."""

    lower: float
    upper: float
    colour: str
    label: str


@dataclass(frozen=True)
class Hillshade:
    """Shaded relief. ``z_factor`` takes the unit of the elevations to that of X and Y."""

    z_factor: float


@dataclass(frozen=True)
class RasterLayer:
    """One band of a GeoTIFF. ``file`` is relative to the project, with forward slashes."""

    name: str
    file: str
    look: Sequence[ColourClass] | Hillshade
    band: int = 1


@dataclass(frozen=True)
class VectorLayer:
    """One table of a GeoPackage. ``file`` is relative to the project, with forward slashes."""

    name: str
    file: str
    table: str
    rules: Sequence[SymbolRule]
    id_column: str
    """The column that names a feature."""
    is_labelled: bool = False
    aliases: Mapping[str, str] = field(default_factory=dict)
    """The heading that QGIS shows in place of each column's name."""
    hidden_beyond: int | None = None
    """The scale beyond which the layer is not drawn, such as 5000 for 1:5,000."""

    @property
    def is_points(self) -> bool:
        """Whether the features are points, and not polygons."""
        return self.rules[0].symbol.kind == "marker"


@dataclass(frozen=True)
class LayerGroup:
    """Layers or further groups, from the top down."""

    name: str
    members: Sequence["LayerNode"]
    is_exclusive: bool = False
    """Whether only one member is shown at a time. At first, that is the first one."""


MapLayer = RasterLayer | VectorLayer
LayerNode = MapLayer | LayerGroup


def column_is(column: str, text: str) -> str:
    r"""Return the filter for features that have this text in a column.

    >>> print(column_is('a"b', r"it's\n"))
    "a""b" = 'it''s\\n'
    """
    escaped = text.replace("\\", "\\\\").replace("'", "''")
    return f"{_quoted(column)} = '{escaped}'"


def column_is_missing(column: str) -> str:
    """Return the filter for features that have no value in a column."""
    return f"{_quoted(column)} IS NULL"


def column_in_class(column: str, colour_class: ColourClass) -> str:
    """Return the filter for features whose number lies in a class.

    >>> print(column_in_class("volume", ColourClass(-math.inf, 50, "#ffffff", "little")))
    "volume" <= 50
    """
    limits = {">": colour_class.lower, "<=": colour_class.upper}
    return " AND ".join(
        f"{_quoted(column)} {sign} {limit:.12g}"
        for sign, limit in limits.items()
        if math.isfinite(limit)
    )


def _quoted(column: str) -> str:
    return '"' + column.replace('"', '""') + '"'
