"""Result tables as CSV, and stands as a GeoPackage."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import geopandas as gpd
import pandas as pd
from pyogrio.errors import DataLayerError, DataSourceError

LONG_TABLE_ROWS = 100_000


def write_tables(folder: Path, tables: Mapping[str, pd.DataFrame]) -> None:
    """UTF-8 with decimal points. Long tables keep seven digits, which halves their size."""
    for name, table in tables.items():
        if len(table) > LONG_TABLE_ROWS:
            table = table.astype(dict.fromkeys(table.select_dtypes("float64"), "float32"))
        table.to_csv(folder / f"{name}.csv", index=False, lineterminator="\n")


def write_stands(path: Path, stands: gpd.GeoDataFrame, units: Mapping[str, str]) -> None:
    """``units`` gives those of the columns, for the layer's description and metadata."""
    description = "; ".join(f"{name} in {unit}" for name, unit in units.items())
    # A column of the user's may have the name that GeoPackage gives its own.
    options = {"DESCRIPTION": description, "FID": _unused("fid", stands.columns)}
    try:
        stands.to_file(
            path,
            layer="stands",
            promote_to_multi=True,
            layer_options=options,
            layer_metadata={f"{file_stem(name)}_unit": unit for name, unit in units.items()},
            dataset_options={"VERSION": "1.3"},
        )
    except (DataLayerError, DataSourceError) as error:
        # GDAL's own message can be a page of SQL.
        raise OSError(None, "the GeoPackage could not be saved", str(path)) from error


def file_stem(name: str) -> str:
    """The name without the signs that a file name cannot hold.

    >>> file_stem("basal_area:softwood:>41"), file_stem("../G m²/ha")
    ('basal_area_softwood_over41', '___G_m²_ha')
    """
    return re.sub(r"[^\w-]", "_", name.replace(">", "over").replace("<", "under"))


def _unused(name: str, taken: Iterable[str]) -> str:
    folded = {other.casefold() for other in taken}
    while name in folded:
        name += "_"
    return name
