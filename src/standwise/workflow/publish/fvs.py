"""Write the stands' tree lists and sites as a database for the Forest Vegetation Simulator."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from geopandas import GeoDataFrame

from standwise.estimation.batches import AVERAGED_TERRAIN
from standwise.estimation.estimates import Estimates
from standwise.estimation.stand_lists import StandLists
from standwise.io.crs import LONGITUDE_LATITUDE, move_points
from standwise.io.fvs import open_fvs
from standwise.io.fvs_sites import stand_sites
from standwise.io.sheets.names import find_name
from standwise.notes import Note
from standwise.sources.source import Lidar
from standwise.workflow.model import SavedModel


def fvs_writer(
    path: Path, model: SavedModel, lidar: Lidar, stands: GeoDataFrame | None, estimates: Estimates
) -> Callable[[], list[Note]]:
    """Return a function that writes the database, and returns advice on it."""
    assert estimates.lists is not None
    settings, areas = model.presentation.fvs, estimates.areas[estimates.areas["listed"]]
    # Another tool's slope may be in percent, and its elevation in feet.
    is_measured = model.options is not None and not lidar.info.assumed_metrics
    sites = _terrain(areas.set_index("name").filter(AVERAGED_TERRAIN if is_measured else []))
    if stands is not None:
        sites = sites.join(_sites_of_stands(stands, settings))
    return partial(_write_database, path, estimates.lists, areas["name"], settings, sites)


def _terrain(means: pd.DataFrame) -> pd.DataFrame:
    """Return each area's elevation, slope and aspect, which are missing where they are unknown."""
    means = means.reindex(columns=list(AVERAGED_TERRAIN))
    aspect = np.degrees(np.arctan2(means["eastness"], means["northness"])) % 360
    return pd.DataFrame(
        {"elevation_m": means["elevation"], "slope_deg": means["slope"], "aspect_deg": aspect}
    )


def _sites_of_stands(stands: GeoDataFrame, settings: Mapping[str, Any]) -> pd.DataFrame:
    """Return each stand's site index, site species and location code, and its position."""
    given = {}
    for key in ("site_index", "site_species", "location"):
        value = settings.get(key)
        # Text names a column, which the stands of a saved model's other land need not have.
        if not isinstance(value, str) or find_name(value, stands):
            given[key] = value
    sites = stand_sites(stands, **given)
    if stands.crs and stands.crs.geodetic_crs:
        inside = stands.representative_point()
        degrees = move_points(inside.x, inside.y, stands.crs, LONGITUDE_LATITUDE)
        sites["longitude"], sites["latitude"] = degrees
    return sites


def _write_database(
    path: Path,
    lists: StandLists,
    names: pd.Series,
    settings: Mapping[str, Any],
    sites: pd.DataFrame,
) -> list[Note]:
    variant, year, species = settings["variant"], settings["year"], settings["species"]
    with open_fvs(path, names, variant, year, species, sites) as database:
        for trees in lists.batches("tree_lists"):
            database.add(trees)
    return [Note(advice=advice) for advice in database.notes]
