"""What FVS is told of each stand's site: terrain, position, site index and location."""

import re

import numpy as np
import pandas as pd

from standwise.errors import InputError
from standwise.io.sheets.names import find_name, nearest
from standwise.notes import listing
from standwise.units import FOOT_M

_UNITS = ("_m", "_ft", "")
USUAL_NAMES = {
    "site_index": [name + unit for name in ("site_index", "site_idx", "si") for unit in _UNITS],
    "site_species": ("site_species", "site_spp", "site_sp", "si_species"),
    "location": ("fvs_location", "fvs_loc", "location", "location_code", "loc_code"),
}
SITE_INDEX_GAP = 45
"""Hardly any forest has a site index above this in metres, or only lower ones in feet."""

_FACTS = ["location", "site_species", "site_index", "site_index_m", "elevation_m", "slope_deg"]
_FACTS += ["aspect_deg", "longitude", "latitude"]


def stand_sites(
    stands: pd.DataFrame,
    site_index: str | None = None,
    site_species: str | None = None,
    location: str | int | None = None,
) -> pd.DataFrame:
    """The ``sites`` of ``write_fvs`` that the stands' own columns give, by ``stand_id``.

    The arguments are the keys of ``[fvs]``. A column that is not named is found by its usual
    names, and a number as ``location`` holds for every stand.
    """
    stands = stands.set_index("stand_id")
    sites = pd.DataFrame(index=stands.index)
    if column := _find(stands, "site_index", site_index):
        heights = _numbers(stands[column], must_be=site_index is not None)
        if unit := re.search(r"[\W_](m|ft)\W*$", column.casefold()):
            sites["site_index_m"] = heights * (FOOT_M if unit[1] == "ft" else 1)
        else:
            sites["site_index"] = heights
    if column := _find(stands, "site_species", site_species):
        sites["site_species"] = stands[column].map(str, na_action="ignore").replace("", None)
    if isinstance(location, int):
        sites["location"] = location
    elif column := _find(stands, "location", location):
        sites["location"] = _numbers(stands[column], must_be=location is not None)
    return sites


def site_columns(sites: pd.DataFrame, is_metric: bool) -> pd.DataFrame:
    """The columns of ``FVS_StandInit``, in the variant's units."""
    sites = sites.reindex(columns=_FACTS)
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
    """What is missing from the result of ``site_columns``, or looks to be in the wrong unit."""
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
    typical = columns["Site_Index"].dropna().quantile(0.9)
    # Up to 7, FVS takes the number for a site class.
    if typical > SITE_INDEX_GAP if is_metric else 7 < typical < SITE_INDEX_GAP:
        unit, other, end = ("metres", "feet", "_ft") if is_metric else ("feet", "metres", "_m")
        notes.append(
            f"FVS will read the stands' site indices, such as {typical:.0f}, in {unit}. If they "
            f"are in {other}, end the name of their column in {end}."
        )
    return notes


def _find(stands: pd.DataFrame, key: str, given: str | None) -> str | None:
    if given is None:
        return next(filter(None, (find_name(name, stands) for name in USUAL_NAMES[key])), None)
    if (column := find_name(given, stands)) is None:
        raise InputError(
            f"The stands have no column '{given}'.{nearest(given, stands)} Set {key} in [fvs] to "
            f"one of their columns: {listing(stands, 40)}."
        )
    return column


def _numbers(column: pd.Series, must_be: bool) -> pd.Series:
    """Map layers often hold 0 or -9999 for a missing value."""
    numbers = pd.to_numeric(column, errors="coerce").astype(float)
    words = column[numbers.isna() & column.notna() & (column != "")]
    if must_be and len(words):
        raise InputError(
            f"FVS needs numbers in the stands' column '{column.name}', which has "
            f"{listing(words.unique(), 5)}. Correct them, or name another column in [fvs]."
        )
    return numbers.where(numbers > 0)
