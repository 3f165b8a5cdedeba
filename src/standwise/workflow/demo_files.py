"""Write a simulated forest as the files that an analyst would be given."""

import io
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import geopandas as gpd
import laspy
import pandas as pd
import pyproj

from standwise.io.staging import staged
from standwise.simulate.fieldwork import survey_forest
from standwise.simulate.forest import Forest, grow_forest, true_values
from standwise.simulate.scan import Cloud, scan_forest
from standwise.simulate.scenario import Scenario
from standwise.simulate.timber import BIOMASS_T, PRODUCTS, WEIGHTS

CRS = "EPSG:25832"
ORIGIN = (440_000, 5_300_000)
"""Where the forest's own coordinates start in that CRS."""

_FILES = (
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
_PROJECT = f"""\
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
    """Indexed by ``stand_id``."""
    totals: pd.DataFrame
    """Indexed by ``area``: ``all``, then each owner."""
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
    with staged(folder, "demo", replaces=_FILES) as staging:
        forest = grow_forest(scenario)
        stands = true_values(forest)
        of_whole = true_values(forest, pd.Series("all", forest.stands.index))
        of_owners = true_values(forest, forest.stands["owner"])
        totals = pd.concat([of_whole, of_owners]).rename_axis("area")
        stands.to_csv(staging / "true_stands.csv", float_format="%.4f")
        totals.to_csv(staging / "true_totals.csv", float_format="%.4f")
        (staging / "project.toml").write_text(_PROJECT, encoding="utf-8")
        _write_field_data(staging, forest)
        write_tiles(staging / "tiles", forest)
    return DemoFiles(folder / "project.toml", stands, totals, forest)


def _write_field_data(folder: Path, forest: Forest) -> None:
    """Write the plot and tree sheets, the table of wood properties, and the stand polygons."""
    plots, trees = survey_forest(forest)
    plots[["x", "y"]] = (plots[["x", "y"]] + list(ORIGIN)).round(2)
    plots.to_csv(folder / "plots.csv", index=False)
    trees.to_csv(folder / "trees.csv", index=False)
    WEIGHTS.to_csv(folder / "wood.csv")
    outlines = gpd.GeoSeries(forest.stands["outline"], crs=CRS).translate(*ORIGIN)
    stands = gpd.GeoDataFrame(forest.stands[["forest_type", "age", "owner"]], geometry=outlines)
    # Through memory, so that a full disk is an OSError and not an error of GDAL or the LAZ codec.
    buffer = io.BytesIO()
    stands.reset_index().to_file(buffer, driver="GPKG", layer="stands")
    (folder / "stands.gpkg").write_bytes(buffer.getvalue())


def write_tiles(folder: Path, forest: Forest) -> None:
    """Scan the forest, and write a LAZ file for each tile."""
    folder.mkdir()
    for (west, south), cloud in scan_forest(forest):
        (folder / f"{ORIGIN[0] + west}_{ORIGIN[1] + south}.laz").write_bytes(_as_laz(cloud))


def _as_laz(cloud: Cloud) -> bytes:
    """Return the bytes of a LAZ file that holds the cloud, to the centimetre."""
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
    buffer = io.BytesIO()
    tile.write(buffer, do_compress=True)
    return buffer.getvalue()
