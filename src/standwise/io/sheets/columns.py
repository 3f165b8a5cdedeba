"""The columns that plot and tree sheets are expected to have, with their spellings and units.

Each spelling has a factor that converts its values to the metric unit of the quantity. The terms
are explained in ``layout``.
"""

import math
from collections.abc import Mapping

from standwise.io.sheets.conventions import PLOT_CONVENTIONS, TREE_CONVENTIONS
from standwise.io.sheets.layout import SheetLayout, Spellings
from standwise.units import ACRE_HA, FOOT_M, INCH_CM


def _spellings(words: str, factor: float = 1.0) -> Spellings:
    """Return each of the space-separated words as a spelling with this factor."""
    return dict.fromkeys(words.split(), factor)


def _with_units(words: str, units: Mapping[str, float], factor: float = 1.0) -> Spellings:
    """Return a spelling such as ``dbh_cm`` for each of the words with each of the units."""
    return {f"{word}_{unit}": factor * units[unit] for word in words.split() for unit in units}


def _with_and_without_units(
    words: str, units: Mapping[str, float], factor: float = 1.0
) -> Spellings:
    """Return each word with each unit, and then each word alone, with None as its factor.

    A single letter is not accepted alone, because it could mean anything.
    """
    bare_words = [word for word in words.split() if len(word) > 1]
    return _with_units(words, units, factor) | dict.fromkeys(bare_words)


def _per_area(metric: Mapping[str, float], us: Mapping[str, float]) -> dict[str, float]:
    """Return the factors of metric units per hectare and of US units per acre, such as ``m2_ha``.

    A count has empty text as its unit, which gives ``per_ha`` and ``ha``.
    """
    factors = {}
    systems = ((metric, ("ha", "hectare"), 1.0), (us, ("ac", "acre"), ACRE_HA))
    for units, areas, hectares in systems:
        for unit, factor in units.items():
            prefixes = (f"{unit}_", f"{unit}_per_") if unit else ("per_", "")
            for area in areas:
                for prefix in prefixes:
                    factors[prefix + area] = factor / hectares
    return factors


DIAMETER_UNITS = {
    "cm": 1.0,
    "in": INCH_CM,
    "mm": 0.1,
    "m": 100.0,
    "inch": INCH_CM,
    "inches": INCH_CM,
}
_LENGTH_UNITS = {
    "m": 1.0,
    "ft": FOOT_M,
    "dm": 0.1,
    "cm": 0.01,
    "feet": FOOT_M,
    "metres": 1.0,
    "meters": 1.0,
}
_ANGLE_UNITS = {"deg": 1.0, "degrees": 1.0} | dict.fromkeys(("grad", "grads", "gr", "gon"), 0.9)
_AREA_UNITS = {"m2": 1.0, "ha": 1e4, "ft2": FOOT_M**2, "sqm": 1.0, "sqft": FOOT_M**2}
_AREA_UNITS |= dict.fromkeys(("acres", "acre", "ac"), ACRE_HA * 1e4)
_CUBIC_FEET = dict.fromkeys(("ft3", "cuft"), FOOT_M**3)
_DENSITY_UNITS = _per_area({"": 1.0}, {"": 1.0})
_BASAL_AREA_UNITS = _per_area({"m2": 1.0}, dict.fromkeys(("ft2", "sqft"), FOOT_M**2))
_VOLUME_PER_AREA_UNITS = _per_area({"m3": 1.0}, _CUBIC_FEET)

_PLOT_ID = _spellings("plot_id plot plot_no plot_number plot_name")
_BAF = _with_and_without_units("baf basal_area_factor prism_factor", _BASAL_AREA_UNITS)
_DENSITY = (
    _with_units("trees stems n", _DENSITY_UNITS)
    | _spellings("tph sph")
    | _spellings("tpa", 1 / ACRE_HA)
)


PLOTS = SheetLayout(
    "plots",
    {
        "plot_id": _PLOT_ID | _spellings("id"),
        "x": _spellings("x easting x_coord coord_x utm_x x_utm utm_e x_m easting_m"),
        "y": _spellings("y northing y_coord coord_y utm_y y_utm utm_n y_m northing_m"),
        "longitude": _spellings("longitude lon long lng decimal_longitude longitude_dd lon_dd"),
        "latitude": _spellings("latitude lat decimal_latitude latitude_dd lat_dd"),
        "radius_m": _with_and_without_units("radius plot_radius", _LENGTH_UNITS),
        "area_m2": _with_and_without_units("area plot_area plot_size", _AREA_UNITS)
        | _spellings("acres", ACRE_HA * 1e4),
        "baf_m2_ha": _BAF,
        "stems": _DENSITY | {"stems": None},
        "basal_area": _with_units("basal_area ba g", _BASAL_AREA_UNITS) | {"basal_area": None},
        "qmd": _with_and_without_units("qmd", DIAMETER_UNITS),
        "lorey_height": _with_and_without_units("lorey_height loreys_height", _LENGTH_UNITS),
        "volume": _with_units("volume vol v", _VOLUME_PER_AREA_UNITS) | {"volume": None},
    },
    required=("plot_id",),
    max_rows=100_000,
    conventions=PLOT_CONVENTIONS,
)

TREES = SheetLayout(
    "trees",
    {
        "plot_id": _PLOT_ID,
        "dbh_cm": _with_and_without_units("dbh diameter diam dia", DIAMETER_UNITS)
        | _with_and_without_units("girth gbh circumference cbh", DIAMETER_UNITS, 1 / math.pi),
        "species": _spellings("species species_code spp sp spcd taxon_id"),
        "height_m": _with_and_without_units("height total_height tree_height ht h", _LENGTH_UNITS),
        "status": _spellings("status tree_status statuscd"),
        "live": _spellings("live alive is_live is_alive"),
        "dead": _spellings("dead is_dead snag"),
        "count": _spellings("count tally tree_count"),
        "trees_per_ha": _DENSITY
        | _spellings("tpa_unadj", 1 / ACRE_HA)
        | _with_and_without_units("expansion_factor expansion", _DENSITY_UNITS),
        "plot_radius_m": _with_and_without_units("plot_radius subplot_radius", _LENGTH_UNITS),
        "plot_area_m2": _with_and_without_units("plot_area subplot_area plot_size", _AREA_UNITS),
        "baf_m2_ha": _BAF,
        "volume_m3": _with_and_without_units(
            "volume vol v", {"m3": 1.0, **_CUBIC_FEET, "dm3": 1e-3}
        ),
        "layer": _spellings("layer storey story"),
        "tree_id": _spellings("tree_id tree tree_no tree_number tag tree_tag tag_no individual_id"),
        "azimuth_deg": _with_and_without_units("azimuth azimut bearing azi az", _ANGLE_UNITS),
        "distance_m": _with_and_without_units("distance dist horizontal_distance", _LENGTH_UNITS),
        "x": _with_and_without_units("easting stem_x tree_x x", _LENGTH_UNITS) | {"x": None},
        "y": _with_and_without_units("northing stem_y tree_y y", _LENGTH_UNITS) | {"y": None},
        "visit": _spellings("visit year inventory_year measurement_year invyr measyear"),
    },
    required=("plot_id", "dbh_cm"),
    max_rows=1_000_000,
    conventions=TREE_CONVENTIONS,
)
