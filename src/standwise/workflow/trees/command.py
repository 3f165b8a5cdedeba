"""``standwise trees``: find the single trees of point clouds or canopy rasters."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from standwise.execution import Compute
from standwise.io.checkpoints import Arrays
from standwise.io.files import Paths
from standwise.io.las.catalog import CEILING_M
from standwise.io.las.classes import Classes
from standwise.io.las.opening import open_lidar
from standwise.io.staging import cache_folder, staged
from standwise.io.within import land_on
from standwise.lidar.trees.search import DEFAULT_MIN_HEIGHT_M, TreeSearch
from standwise.notes import Findings, Note, counted
from standwise.progress import announce, tell_notes
from standwise.sources.found_trees import FoundTrees
from standwise.workflow.trees.layers import CROWNS_LAYER, TOPS_LAYER, TREES_FILE, write_layers
from standwise.workflow.trees.qgis import TREES_PROJECT, write_trees_project

if TYPE_CHECKING:
    import geopandas as gpd
    import pandas as pd
    import shapely

    from standwise.workflow.trees.inventory import FinishedInventory

SHARES_TABLE = "detected_shares"
NOT_AN_INVENTORY = Note(
    "Lidar misses many stems, most of all small ones under the canopy, so these trees are not an "
    "inventory."
)


@dataclass(frozen=True)
class SingleTrees:
    """What ``find_trees`` returns. The trees themselves stay in their file until they are read.

    Attributes
    ----------
    path
        The path of ``trees.gpkg``.
    count
        The number of trees.
    shares
        The table of ``detected_shares.csv``, or None without results that have stands.
    notes
        Sentences on what was left out, assumed or odd.
    """

    path: Path
    count: int
    shares: "pd.DataFrame | None" = field(repr=False)
    notes: tuple[str, ...]

    def read_tops(self) -> "gpd.GeoDataFrame":
        """Read all the tops, with their columns."""
        import geopandas as gpd

        return gpd.read_file(self.path, layer=TOPS_LAYER)

    def read_crowns(self) -> "gpd.GeoDataFrame":
        """Read all the crowns, if they were asked for."""
        import geopandas as gpd

        return gpd.read_file(self.path, layer=CROWNS_LAYER)


def find_trees(
    lidar: Paths,
    out: str | Path,
    *,
    crowns: bool = False,
    results: str | Path | None = None,
    min_height_m: float = DEFAULT_MIN_HEIGHT_M,
    crs: str | None = None,
    heights: str = "elevation",
    ground: Paths = "auto",
    classes: Classes | None = None,
    canopy: bool = False,
    canopy_unit: str | None = None,
    ceiling_m: float = CEILING_M,
    within: str | Path | None = None,
    compute: Compute | None = None,
) -> SingleTrees:
    """Find single trees, and write their tops, heights and crown areas to ``trees.gpkg``.

    Parameters
    ----------
    lidar
        LAS or LAZ files or canopy rasters: files, folders or patterns. Clouds may be at addresses.
    out
        The folder for the results.
    crowns
        Whether to add a layer with the outline of each crown.
    results
        The output folder of ``run`` or ``apply``. Each tree then gains its stand, a diameter and
        its amounts, and ``detected_shares.csv`` says how much of each stand was detected.
    min_height_m
        Lower trees are left out.
    crs
        The CRS of files that record none. Clouds in degrees or Web Mercator are reprojected to it.
    heights, ground, classes
        How point clouds are read, as in ``[lidar]``.
    canopy
        Whether ``lidar`` is rasters of canopy height, or with terrain rasters as ``ground``, of
        the surface's elevation.
    canopy_unit
        The unit of those rasters' values, such as ``cm`` or ``ft``, if they do not record it.
    ceiling_m
        Anything that is higher than this above the ground is dropped as noise.
    within
        A polygon file. Only the trees on its land are found.
    compute
        Where the work runs. By default, on all the cores of this machine.

    Returns
    -------
    SingleTrees
        The number of trees and the notes, with methods that read the tops and the crowns.
    """
    out, search = Path(out), TreeSearch(float(min_height_m), with_outlines=bool(crowns))
    find: Callable[[TreeSearch, Path, Compute], FoundTrees]
    if canopy:
        from standwise.sources.canopy.mosaic import open_canopy
        from standwise.sources.canopy.trees import find_raster_trees

        mosaic = open_canopy(lidar, crs, heights, ceiling_m, ground=ground, unit=canopy_unit)
        land = land_on(within, crs, mosaic.crs, mosaic.footprint)
        find, footprint = partial(find_raster_trees, mosaic, land=land), mosaic.footprint
        lidar_crs, opening_notes = mosaic.crs, list(mosaic.notes)
    else:
        from standwise.sources.clouds.trees import find_cloud_trees

        catalog = open_lidar(
            lidar, crs, heights, ceiling_m, ground=ground, classes=classes, within=within
        )
        find, footprint = partial(find_cloud_trees, catalog), catalog.footprint
        land = catalog.land
        lidar_crs, opening_notes = catalog.crs, list(map(Note, catalog.notes))
    footprint = footprint if land is None else footprint.intersection(land)
    tell_notes(opening_notes)
    inventory = None
    if results is not None:
        from standwise.workflow.trees.inventory import FinishedInventory

        inventory = FinishedInventory.read(Path(results), lidar_crs)

    replaces = [TREES_FILE, TREES_PROJECT, *([f"{SHARES_TABLE}.csv"] if inventory else [])]
    with staged(out, "trees", inventory.files if inventory else (), replaces) as folder:
        found = find(search, cache_folder(out) / "trees", compute or Compute())
        findings = Findings(notes=[*found.notes, NOT_AN_INVENTORY])
        if inventory is None:
            count, shares = write_layers(folder, found, crowns), None
        else:
            count, shares = _write_with_sizes(folder, found, crowns, inventory, footprint, findings)
        project = inventory.qgis_project if inventory else None
        write_trees_project(folder, out, found.crs, crowns, inventory_project=project)
    if not count:
        advice = "Check the heights of the lidar, or lower --min-height."
        findings.note(f"No tree of {min_height_m:g} m or more was found.", advice=advice)
    tell_notes(findings.notes)
    announce(f"Wrote {counted(count, 'tree')} to {out / TREES_FILE}")
    notes = tuple(map(str, [*opening_notes, *findings.notes]))
    return SingleTrees(out / TREES_FILE, count, shares, notes)


def _write_with_sizes(
    folder: Path,
    found: FoundTrees,
    with_crowns: bool,
    inventory: "FinishedInventory",
    footprint: "shapely.Geometry",
    findings: Findings,
) -> tuple[int, "pd.DataFrame | None"]:
    """Write the trees with their stands and sizes, and return their number and the shares."""
    import numpy as np

    from standwise.io.outputs import ESTIMATE_DIGITS, round_to_digits, write_tables
    from standwise.workflow.trees.stands import StandTally

    allometry, stands = inventory.learn_allometry(found, findings), inventory.stands
    tally = None if stands is None else StandTally(stands, inventory.model.presentation)

    def describe(trees: Arrays) -> Arrays:
        sizes = allometry.predict(trees) if allometry else {}
        stand_ids = np.full(len(trees["x_m"]), None)
        if tally is not None:
            x, y = trees["x_m"] / found.unit_m, trees["y_m"] / found.unit_m
            stand_ids = tally.add(x, y, sizes.get("volume_m3"))
        sizes |= inventory.in_delivered_units({"height_m": trees["height_m"]} | sizes)
        columns = {"stand_id": stand_ids}
        columns |= {
            name: round_to_digits(values, ESTIMATE_DIGITS) for name, values in sizes.items()
        }
        if allometry:
            columns["extrapolated"] = allometry.is_extrapolated(trees["height_m"])
        return columns

    count = write_layers(folder, found, with_crowns, describe)
    if tally is None:
        findings.note("The inventory has no stands, so no detected shares are given.")
        return count, None
    shares = tally.shares(footprint, found.unit_m, findings)
    write_tables(folder, {SHARES_TABLE: shares}, {SHARES_TABLE: list(shares.select_dtypes(float))})
    return count, shares
