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


def has_measured_terrain(model: SavedModel, lidar: Lidar) -> bool:
    """Return whether Standwise measured the cells' terrain, which only then is fit for FVS.

    Another tool's slope may be in per cent and its elevation in feet, and assumed terrain is only
    that of the plots.
    """
    return model.options is not None and not lidar.info.assumed_metrics


def fvs_writer(
    path: Path,
    model: SavedModel,
    stands: GeoDataFrame | None,
    estimates: Estimates,
    with_terrain: bool,
) -> Callable[[], list[Note]]:
    """Return a function that writes the database, and advises a project that has ``[fvs]``."""
    assert estimates.lists is not None
    settings = model.presentation.fvs
    has_tree_list = estimates.areas["listed"]
    areas = estimates.areas[has_tree_list]
    terrain_columns = list(AVERAGED_TERRAIN) if with_terrain else []
    sites = _terrain(areas.set_index("name").filter(terrain_columns))
    if stands is not None:
        sites = sites.join(_sites_of_stands(stands, settings))
    return partial(
        _write_database,
        path,
        estimates.lists,
        names=areas["name"],
        settings=settings,
        as_of=model.presentation.dates.as_of,
        sites=sites,
        with_advice=model.presentation.is_for_fvs,
    )


def _terrain(means: pd.DataFrame) -> pd.DataFrame:
    """Return each area's elevation, slope and aspect, which are missing where they are unknown."""
    means = means.reindex(columns=list(AVERAGED_TERRAIN))
    # Directions cannot be averaged as angles, so their eastward and northward parts were.
    aspect = np.degrees(np.arctan2(means["eastness"], means["northness"])) % 360
    return pd.DataFrame(
        {"elevation_m": means["elevation"], "slope_deg": means["slope"], "aspect_deg": aspect}
    )


def _sites_of_stands(stands: GeoDataFrame, settings: Mapping[str, Any]) -> pd.DataFrame:
    """Return each stand's site index, site species and location code, and its position."""
    given = {}
    for key in ("site_index", "site_species", "location"):
        value = settings.get(key)
        # Text names a column. The stands that a saved model is applied to may not have it.
        is_missing_column = isinstance(value, str) and not find_name(value, stands)
        if not is_missing_column:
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
    as_of: int | None,
    sites: pd.DataFrame,
    with_advice: bool,
) -> list[Note]:
    """Write the tree lists a batch of stands at a time, and return any advice on the database."""
    variant, year, species = settings["variant"], settings["year"] or as_of, settings["species"]
    with open_fvs(path, names, variant, year, species, sites) as database:
        for trees in lists.batches("tree_lists"):
            database.add(trees)
    advice = list(database.notes) if with_advice else []
    if as_of and year != as_of:
        advice.append(
            f"fvs.db has the year {year}, as [fvs] says, but its trees are those of {as_of}. "
            "Without that setting, FVS grows them from their own year."
        )
    return [Note(advice=text) for text in advice]
