"""Write a simulated forest as the files that an analyst would be given."""

import io
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

import geopandas as gpd
import laspy
import numpy as np
import pandas as pd
import pyproj
from numpy.typing import NDArray

from standwise.cloud import DAY_S, STANDARD_TIME_ZERO
from standwise.io.staging import staged
from standwise.simulate.fieldwork import survey_forest
from standwise.simulate.forest import Forest, grow_forest, true_values
from standwise.simulate.scan import Cloud, Scan, scan_forest
from standwise.simulate.scenario import Scenario
from standwise.simulate.timber import BIOMASS_T, PRODUCTS, WEIGHTS

CRS = "EPSG:25832"
ORIGIN = (440_000, 5_300_000)
"""Where the forest's own coordinates start in that CRS."""
DEMO_DAY = date(2024, 7, 15)
"""The date of the flight and of the field work."""
_PULSES_PER_S = 200_000

DEMO_FILES = (
    "tiles/**/*.[lL][aA][sSzZ]",  # the project would read any cloud there as one of its tiles
    "project.toml",
    "plots.csv",
    "trees.csv",
    "wood.csv",
    "stands.gpkg",
    "true_stands.csv",
    "true_totals.csv",
)
"""The names and patterns of the files that a demo writes."""


def _product_line(name: str, limits: Mapping[str, float]) -> str:
    """Return a product's line of the project file, such as ``pulp = { top_cm = 7 }``."""
    settings = ", ".join(f"{key} = {number}" for key, number in limits.items())
    return f"{name} = {{ {settings} }}"


_PRODUCTS = "\n".join(_product_line(name, limits) for name, limits in PRODUCTS.items())
PROJECT = f"""\
# A simulated forest. To run it again: standwise run project.toml
name = "Demonstration forest"
crs = "{CRS}"
output = "results"
currency = "EUR"

[lidar]
files = ["tiles/*.laz"]

[plots]
file = "plots.csv"
sample = "random"

[trees]
file = "trees.csv"

[products]
{_PRODUCTS}

[attributes.biomass]
per_tree = "{BIOMASS_T}"
coefficients = "wood.csv"
unit = "t"

[stands]
file = "stands.gpkg"
id = "stand_id"
group = "owner"
"""


@dataclass(frozen=True)
class DemoFiles:
    """A written project and its truth: ``area_ha`` and the mean of each attribute, in SI units."""

    project: Path
    stands: pd.DataFrame
    """The stands' true values, indexed by ``stand_id``."""
    totals: pd.DataFrame
    """The true values of ``all`` and then of each owner, indexed by ``area``."""
    forest: Forest


def write_demo(folder: str | Path, **settings: Any) -> DemoFiles:
    """Simulate a forest, and write its tiles, sheets, stands, project file and truth.

    Parameters
    ----------
    folder
        Where to write the files. Only the unchanged files of an earlier demo are ever replaced.
    **settings
        The fields of ``Scenario``, such as ``area_ha``, ``stands``, ``plots``, ``pulse_density``
        and ``seed``.

    Returns
    -------
    DemoFiles
        The path of the ``project`` file, and the true values of the ``stands`` and ``totals``.
    """
    folder, scenario = Path(folder), Scenario(**settings)
    with staged(folder, "demo", replaces=DEMO_FILES) as staging:
        forest = grow_forest(scenario)
        stands, totals = write_forest(staging, forest)
        (staging / "project.toml").write_text(PROJECT, encoding="utf-8")
        plots, trees = survey_forest(forest)
        write_sheets(staging, plots.assign(date=DEMO_DAY), trees)
        write_tiles(staging / "tiles", forest, Scan(day=DEMO_DAY))
    return DemoFiles(folder / "project.toml", stands, totals, forest)


def write_forest(folder: Path, forest: Forest) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Write the stand polygons and the true values, and return the true stands and totals."""
    stands = true_values(forest)
    of_whole = true_values(forest, pd.Series("all", forest.stands.index))
    of_owners = true_values(forest, forest.stands["owner"])
    totals = pd.concat([of_whole, of_owners]).rename_axis("area")
    stands.to_csv(folder / "true_stands.csv", float_format="%.4f")
    totals.to_csv(folder / "true_totals.csv", float_format="%.4f")
    described = forest.stands[["forest_type", "age", "owner", "outline"]]
    write_polygons(folder / "stands.gpkg", described.reset_index())
    return stands, totals


def write_sheets(folder: Path, plots: pd.DataFrame, trees: pd.DataFrame) -> None:
    """Write the plot and tree sheets, and the table of wood properties."""
    positions = (plots[["x", "y"]] + list(ORIGIN)).round(2)
    plots.assign(**positions).to_csv(folder / "plots.csv", index=False)
    trees.to_csv(folder / "trees.csv", index=False)
    WEIGHTS.to_csv(folder / "wood.csv")


def write_polygons(path: Path, table: pd.DataFrame) -> None:
    """Write a table as a GeoPackage, with its ``outline`` moved from the forest's coordinates."""
    outlines = gpd.GeoSeries(table["outline"], crs=CRS).translate(*ORIGIN)
    polygons = gpd.GeoDataFrame(table.drop(columns="outline"), geometry=outlines)
    # Through memory, so that a full disk is an OSError and not an error of GDAL or the LAZ codec.
    buffer = io.BytesIO()
    polygons.to_file(buffer, driver="GPKG", layer=path.stem, index=False)
    path.write_bytes(buffer.getvalue())


def write_tiles(folder: Path, forest: Forest, scan: Scan | None = None) -> None:
    """Scan the forest, and write a LAZ file for each tile."""
    folder.mkdir()
    earlier_pulses = 0
    for (west, south), cloud in scan_forest(forest, scan):
        times = None
        if scan and scan.day:
            pulses = earlier_pulses + np.cumsum(cloud.return_number == 1)
            noon_s = ((scan.day - STANDARD_TIME_ZERO).days + 0.5) * DAY_S
            times, earlier_pulses = noon_s + pulses / _PULSES_PER_S, pulses[-1]
        (folder / f"{ORIGIN[0] + west}_{ORIGIN[1] + south}.laz").write_bytes(_as_laz(cloud, times))


def _as_laz(cloud: Cloud, times: NDArray | None) -> bytes:
    """Return the bytes of a LAZ file of the cloud, to the centimetre, with any standard times."""
    header = laspy.LasHeader(version="1.4", point_format=6)
    header.scales, header.offsets = [0.01] * 3, [*ORIGIN, 0]
    header.add_crs(pyproj.CRS(CRS))
    tile = laspy.LasData(header, laspy.ScaleAwarePointRecord.zeros(len(cloud.x), header=header))
    for name, values in vars(cloud).items():
        if name in ("x", "y", "z"):
            # X, Y and Z are the stored whole centimetres, counted from the header's offsets.
            # Rounding down keeps every return inside its own tile.
            tile[name.upper()] = (values * 100).astype("int32")
        else:
            tile[name] = values
    if times is not None:
        tile.header.global_encoding.gps_time_type = laspy.header.GpsTimeType.STANDARD
        tile.gps_time = times
    buffer = io.BytesIO()
    tile.write(buffer, do_compress=True)
    return buffer.getvalue()
