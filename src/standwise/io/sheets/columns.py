"""The columns that sheets are expected to have, and the ways to spell them and their units."""

import math
from collections.abc import Mapping

from standwise.io.sheets.conventions import PLOT_CONVENTIONS, TREE_CONVENTIONS
from standwise.io.sheets.layout import SheetLayout, Spellings
from standwise.units import ACRE_HA, FOOT_M, INCH_CM


def _words(words: str, factor: float = 1.0) -> Spellings:
    return dict.fromkeys(words.split(), factor)


def _with_units(words: str, units: Mapping[str, float], factor: float = 1.0) -> Spellings:
    return {f"{word}_{unit}": factor * units[unit] for word in words.split() for unit in units}


def _measured(words: str, units: Mapping[str, float], factor: float = 1.0) -> Spellings:
    """Each word with each unit, and then alone. A lone letter could mean anything."""
    alone = [word for word in words.split() if len(word) > 1]
    return _with_units(words, units, factor) | dict.fromkeys(alone)


def _per_area(amounts: Mapping[str, float], us_amounts: Mapping[str, float]) -> dict[str, float]:
    return {
        f"{amount}_{per}{area}".strip("_"): factor / hectares
        for units, areas, hectares in (
            (amounts, ("ha", "hectare"), 1.0),
            (us_amounts, ("ac", "acre"), ACRE_HA),
        )
        for amount, factor in units.items()
        for area in areas
        for per in (("", "per_") if amount else ("per_", ""))
    }


DIAMETER_UNITS = {
    "cm": 1.0,
    "in": INCH_CM,
    "mm": 0.1,
    "m": 100.0,
    "inch": INCH_CM,
    "inches": INCH_CM,
}
_M = {"m": 1.0, "ft": FOOT_M, "dm": 0.1, "cm": 0.01, "feet": FOOT_M, "metres": 1.0, "meters": 1.0}
_DEGREES = {"deg": 1.0, "degrees": 1.0} | dict.fromkeys(("grad", "grads", "gr", "gon"), 0.9)
_M2 = {"m2": 1.0, "ha": 1e4, "ft2": FOOT_M**2, "sqm": 1.0, "sqft": FOOT_M**2}
_M2 |= dict.fromkeys(("acres", "acre", "ac"), ACRE_HA * 1e4)
_FT3 = dict.fromkeys(("ft3", "cuft"), FOOT_M**3)
_PER_HA = _per_area({"": 1.0}, {"": 1.0})
_M2_HA = _per_area({"m2": 1.0}, dict.fromkeys(("ft2", "sqft"), FOOT_M**2))
_M3_HA = _per_area({"m3": 1.0}, _FT3)

_PLOT_ID = _words("plot_id plot plot_no plot_number plot_name")
_BAF = _measured("baf basal_area_factor prism_factor", _M2_HA)
_DENSITY = _with_units("trees stems n", _PER_HA) | _words("tph sph") | _words("tpa", 1 / ACRE_HA)


PLOTS = SheetLayout(
    "plots",
    {
        "plot_id": _PLOT_ID | _words("id"),
        "x": _words("x easting x_coord coord_x utm_x x_utm utm_e x_m easting_m"),
        "y": _words("y northing y_coord coord_y utm_y y_utm utm_n y_m northing_m"),
        "longitude": _words("longitude lon long lng decimal_longitude longitude_dd lon_dd"),
        "latitude": _words("latitude lat decimal_latitude latitude_dd lat_dd"),
        "radius_m": _measured("radius plot_radius", _M),
        "area_m2": _measured("area plot_area plot_size", _M2) | _words("acres", ACRE_HA * 1e4),
        "baf_m2_ha": _BAF,
        "stems": _DENSITY | {"stems": None},
        "basal_area": _with_units("basal_area ba g", _M2_HA) | {"basal_area": None},
        "qmd": _measured("qmd", DIAMETER_UNITS),
        "lorey_height": _measured("lorey_height loreys_height", _M),
        "volume": _with_units("volume vol v", _M3_HA) | {"volume": None},
    },
    required=("plot_id",),
    max_rows=100_000,
    conventions=PLOT_CONVENTIONS,
)

TREES = SheetLayout(
    "trees",
    {
        "plot_id": _PLOT_ID,
        "dbh_cm": _measured("dbh diameter diam dia", DIAMETER_UNITS)
        | _measured("girth gbh circumference cbh", DIAMETER_UNITS, 1 / math.pi),
        "species": _words("species species_code spp sp spcd taxon_id"),
        "height_m": _measured("height total_height tree_height ht h", _M),
        "status": _words("status tree_status statuscd"),
        "live": _words("live alive is_live is_alive"),
        "dead": _words("dead is_dead snag"),
        "count": _words("count tally tree_count"),
        "trees_per_ha": _DENSITY
        | _words("tpa_unadj", 1 / ACRE_HA)
        | _measured("expansion_factor expansion", _PER_HA),
        "plot_radius_m": _measured("plot_radius subplot_radius", _M),
        "plot_area_m2": _measured("plot_area subplot_area plot_size", _M2),
        "baf_m2_ha": _BAF,
        "volume_m3": _measured("volume vol v", {"m3": 1.0, **_FT3, "dm3": 1e-3}),
        "layer": _words("layer storey story"),
        "tree_id": _words("tree_id tree tree_no tree_number tag tree_tag tag_no individual_id"),
        "azimuth_deg": _measured("azimuth azimut bearing azi az", _DEGREES),
        "distance_m": _measured("distance dist horizontal_distance", _M),
        "x": _measured("easting stem_x tree_x x", _M) | {"x": None},
        "y": _measured("northing stem_y tree_y y", _M) | {"y": None},
        "visit": _words("visit year inventory_year measurement_year invyr measyear"),
    },
    required=("plot_id", "dbh_cm"),
    max_rows=1_000_000,
    conventions=TREE_CONVENTIONS,
)
