"""What FVS is told of each stand's site: terrain, position, site index and location.

FVS is the Forest Vegetation Simulator, and a *variant* is its model for one region. A *site index*
is the height of the dominant trees at a reference age. A *location* is FVS's code for a national
forest, from which it takes its defaults.
"""

import re

import numpy as np
import pandas as pd

from standwise.errors import InputError
from standwise.io.sheets.names import did_you_mean, find_name
from standwise.notes import listing
from standwise.units import FOOT_M

_UNITS = ("_m", "_ft", "")
USUAL_NAMES = {
    "site_index": [name + unit for name in ("site_index", "site_idx", "si") for unit in _UNITS],
    "site_species": ("site_species", "site_spp", "site_sp", "si_species"),
    "location": ("fvs_location", "fvs_loc", "location", "location_code", "loc_code"),
}
"""The names under which each of these columns of the stands is found without a setting."""
SITE_INDEX_UNIT_LIMIT = 45
"""Site indices in metres are hardly ever above this, and those in feet hardly ever all below."""
MAX_SITE_CLASS = 7
"""FVS takes a site index up to this for the number of a site class."""

_SITE_COLUMNS = [
    "location",
    "site_species",
    "site_index",
    "site_index_m",
    "elevation_m",
    "slope_deg",
    "aspect_deg",
    "longitude",
    "latitude",
]
TYPICAL_SITE_QUANTILE = 0.9
"""The unit of the site indices is judged by a good site, since poor ones are low in any unit."""


def stand_sites(
    stands: pd.DataFrame,
    site_index: str | None = None,
    site_species: str | None = None,
    location: str | int | None = None,
) -> pd.DataFrame:
    """Return the ``sites`` for ``write_fvs`` from the stands' own columns, by ``stand_id``.

    The arguments are the keys of ``[fvs]``. A column that is not named is found by its usual
    names, and a number as ``location`` holds for every stand.
    """
    stands = stands.set_index("stand_id")
    sites = pd.DataFrame(index=stands.index)
    if column := _find_column(stands, "site_index", site_index):
        heights = _positive_numbers(stands[column], refuse_text=site_index is not None)
        if unit := re.search(r"[\W_](m|ft)\W*$", column.casefold()):
            sites["site_index_m"] = heights * (FOOT_M if unit[1] == "ft" else 1)
        else:
            sites["site_index"] = heights
    if column := _find_column(stands, "site_species", site_species):
        sites["site_species"] = stands[column].map(str, na_action="ignore").replace("", None)
    if isinstance(location, int):
        sites["location"] = location
    elif column := _find_column(stands, "location", location):
        sites["location"] = _positive_numbers(stands[column], refuse_text=location is not None)
    return sites


def site_columns(sites: pd.DataFrame, is_metric: bool) -> pd.DataFrame:
    """Return the sites as columns of ``FVS_StandInit``, in the variant's units."""
    sites = sites.reindex(columns=_SITE_COLUMNS)
    numbers = sites.drop(columns="site_species").astype(float)
    length_m = 1 if is_metric else FOOT_M
    return pd.DataFrame(
        {
            "Location": numbers["location"],
            "Site_Species": sites["site_species"],
            "Site_Index": (numbers["site_index_m"] / length_m).fillna(numbers["site_index"]),
            "Elevation" if is_metric else "ElevFt": (numbers["elevation_m"] / length_m).round(),
            "Slope": (100 * np.tan(np.radians(numbers["slope_deg"]))).round(1),
            # North is 360, since 0 stands for level ground.
            "Aspect": (numbers["aspect_deg"].round() - 1) % 360 + 1,
            "Longitude": numbers["longitude"],
            "Latitude": numbers["latitude"],
        }
    )


def site_notes(columns: pd.DataFrame, is_metric: bool) -> list[str]:
    """Return notes on what the result of ``site_columns`` lacks, or has in the wrong unit."""
    names = {"Location": "location", "Site_Index": "site index", "ElevFt": "elevation"}
    names |= {"Elevation": "elevation", "Slope": "slope", "Aspect": "aspect"}
    gaps = {names[name]: columns[name].isna().sum() for name in columns if name in names}
    missing = [
        name if count == len(columns) else f"{name} (for {count:,} of {len(columns):,} stands)"
        for name, count in gaps.items()
        if count
    ]
    note = f"FVS will use its variant's defaults for {listing([*missing, 'habitat type'])}."
    if gaps["location"] or gaps["site index"]:
        note += " site_index and location in [fvs] name the stands' columns that give them."
    notes = [note]
    typical = columns["Site_Index"].dropna().quantile(TYPICAL_SITE_QUANTILE)
    looks_like_feet = typical > SITE_INDEX_UNIT_LIMIT
    looks_like_metres = MAX_SITE_CLASS < typical < SITE_INDEX_UNIT_LIMIT
    seems_in_wrong_unit = looks_like_feet if is_metric else looks_like_metres
    if seems_in_wrong_unit:
        unit, other, end = ("metres", "feet", "_ft") if is_metric else ("feet", "metres", "_m")
        notes.append(
            f"FVS will read the stands' site indices, such as {typical:.0f}, in {unit}. If they "
            f"are in {other}, end the name of their column in {end}."
        )
    return notes


def _find_column(stands: pd.DataFrame, key: str, given: str | None) -> str | None:
    """Return the stands' column for a key of ``[fvs]``: the given one, or one of a usual name."""
    if given is None:
        return next(filter(None, (find_name(name, stands) for name in USUAL_NAMES[key])), None)
    if (column := find_name(given, stands)) is None:
        raise InputError(
            f"The stands have no column '{given}'.{did_you_mean(given, stands)} Set {key} in "
            f"[fvs] to one of their columns: {listing(stands, 40)}."
        )
    return column


def _positive_numbers(column: pd.Series, refuse_text: bool) -> pd.Series:
    """Return a column as numbers, with NaN for text unless ``refuse_text`` makes that an error.

    Map layers often hold 0 or -9999 for a missing value, so these become NaN too.
    """
    numbers = pd.to_numeric(column, errors="coerce").astype(float)
    words = column[numbers.isna() & column.notna() & (column != "")]
    if refuse_text and len(words):
        raise InputError(
            f"FVS needs numbers in the stands' column '{column.name}', which has "
            f"{listing(words.unique(), 5)}. Correct them, or name another column in [fvs]."
        )
    return numbers.where(numbers > 0)
