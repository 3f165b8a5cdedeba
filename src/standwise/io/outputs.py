"""Write result tables as CSV files, and stands and plots as map layers."""

import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import NDArray

if TYPE_CHECKING:
    import geopandas as gpd
    import polars as pl

DIGITS = 10
"""The significant digits of numbers that are not estimates."""
ESTIMATE_DIGITS = 5
"""The significant digits of estimates, enough for sums across tables to agree within 0.01%."""
MAX_ID_LENGTH = 40
_ROWS_PER_BATCH = 250_000
_FORMULA = re.compile(r"\s*(?![+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\Z)[=+@-].", re.DOTALL)
"""Text that a spreadsheet would run: it starts with =, +, - or @, and is not a plain number."""


def write_tables(
    folder: Path,
    tables: Mapping[str, pd.DataFrame],
    estimated: Mapping[str, Collection[str]] | None = None,
) -> None:
    """Write ``NAME.csv`` for each table, without its index, in UTF-8 with decimal points.

    ``estimated`` names, by table, the columns whose further digits would mean nothing.
    """
    for name, table in tables.items():
        path = folder / f"{name}.csv"
        path.unlink(missing_ok=True)
        append_table(path, table, (estimated or {}).get(name, ()))


def append_table(path: Path, table: pd.DataFrame, estimated: Collection[str] = ()) -> None:
    """Add rows to a CSV file; a new file gets the header. Every batch has the same columns.

    Numbers keep a count of significant digits, and all those before the decimal point.
    """
    import polars as pl

    with path.open("ab") as file:
        if not file.tell():
            # Polars needs distinct names, so columns go by position and the header is a plain row.
            titles = {
                str(position): [escape_formula(str(title))]
                for position, title in enumerate(table.columns)
            }
            pl.DataFrame(titles).write_csv(file, include_header=False)
        for start in range(0, len(table), _ROWS_PER_BATCH):
            batch = table.iloc[start : start + _ROWS_PER_BATCH]
            columns = {
                str(position): _csv_column(column, ESTIMATE_DIGITS if name in estimated else DIGITS)
                for position, (name, column) in enumerate(batch.items())
            }
            pl.DataFrame(columns).write_csv(file, include_header=False)


def read_back(path: Path, texts: Collection[str]) -> pd.DataFrame:
    """Read a table that ``append_table`` wrote. All columns but ``texts`` must hold numbers."""
    names = pd.read_csv(path, nrows=0).columns
    na_values = {name: [""] for name in names if name not in texts}
    dtypes = {name: float if name in na_values else "category" for name in names}
    table = pd.read_csv(path, dtype=dtypes, keep_default_na=False, na_values=na_values)
    for name in names.difference(list(na_values)):
        table[name] = table[name].map(unescape_formula).astype("category")
    return table


def escape_formula(text: str) -> str:
    """Put an apostrophe in front of text that a spreadsheet would run as a formula.

    >>> [escape_formula(text) for text in ("=1+1", "-A1", "@home", "-12.5", "-", "a=b")]
    ["'=1+1", "'-A1", "'@home", '-12.5', '-', 'a=b']
    """
    return f"'{text}" if _FORMULA.match(text) else text


def unescape_formula(text: str) -> str:
    """Return the text without the apostrophe that ``escape_formula`` gave it.

    >>> [unescape_formula(text) for text in ("'=1+1", "'-A1", "'t Loo", "'-12.5")]
    ['=1+1', '-A1', "'t Loo", "'-12.5"]
    """
    return text[1:] if text.startswith("'") and _FORMULA.match(text, 1) else text


def _csv_column(column: pd.Series, digits: int) -> "pl.Series":
    """Return a column ready for Polars to write, with numbers rounded and text escaped."""
    import polars as pl

    if column.dtype.kind == "f":
        if column.dtype == np.float32:
            return pl.Series(column.to_numpy(), nan_to_null=True)
        values = round_to_digits(column.to_numpy(float, na_value=np.nan), digits)
        return pl.Series(values, nan_to_null=True)
    if column.dtype.kind in "iu" and not column.hasnans:
        return pl.Series(column.to_numpy())
    codes, distinct = pd.factorize(column)
    # A missing value has the code -1, and so picks the None at the end.
    texts = [*(escape_formula(str(value)) or None for value in distinct), None]
    return pl.Series(texts, dtype=pl.String).gather(codes)


def round_to_digits(values: NDArray, digits: int) -> NDArray:
    """Round to a number of significant digits, but keep all digits before the decimal point."""
    with np.errstate(all="ignore"):
        scale = 10 ** np.maximum(digits - 1 - np.floor(np.log10(np.abs(values))), 0)
        return np.where(np.isfinite(scale), np.rint(values * scale) / scale, values)


def write_stands(
    path: Path,
    stands: "gpd.GeoDataFrame",
    units: Mapping[str, str],
    tags: Mapping[str, str] | None = None,
    layer: str = "stands",
) -> None:
    """Write stands or other polygons as a GeoPackage, with ``units`` and ``tags`` as metadata."""
    description = "; ".join(f"{name} in {unit}" for name, unit in units.items())
    # A column of the user's may have the name that GeoPackage gives its own.
    options = {"DESCRIPTION": description, "FID": _unused_name("fid", stands.columns)}
    _save_layer(
        stands,
        path,
        layer=layer,
        promote_to_multi=True,
        geometry_type="MultiPolygon" if stands.empty else None,  # No row would tell the type.
        layer_options=options,
        layer_metadata={f"{file_stem(name)}_unit": unit for name, unit in units.items()}
        | dict(tags or {}),
        dataset_options={"VERSION": "1.3"},
    )


def write_layer(path: Path, table: "gpd.GeoDataFrame", layer: str) -> None:
    """Write a table with its geometries as a layer of a GeoPackage."""
    _save_layer(table, path, layer=layer, dataset_options={"VERSION": "1.3"})


def write_points(stem: Path, plots: pd.DataFrame, crs: str | None) -> None:
    """Write ``STEM.gpkg``, and ``STEM.gpx`` if the plots have a longitude and a latitude."""
    import geopandas as gpd

    points = gpd.GeoDataFrame(plots, geometry=gpd.points_from_xy(plots["x"], plots["y"]), crs=crs)
    _save_layer(points, stem.with_suffix(".gpkg"), dataset_options={"VERSION": "1.3"})
    if plots["longitude"].notna().all():
        places = gpd.points_from_xy(plots["longitude"], plots["latitude"], crs="EPSG:4326")
        waypoints = gpd.GeoDataFrame({"name": plots["plot_id"]}, geometry=places)
        _save_layer(waypoints, stem.with_suffix(".gpx"), driver="GPX", layer="waypoints")


def _save_layer(table: "gpd.GeoDataFrame", path: Path, **options: object) -> None:
    """Write a map layer. A failure becomes an ``OSError``, as it does for any other file."""
    from pyogrio.errors import DataLayerError, DataSourceError

    try:
        table.to_file(path, **options)
    except (DataLayerError, DataSourceError) as error:
        # GDAL's own message can be a page of SQL.
        raise OSError(None, "the map layer could not be saved", str(path)) from error


def file_stem(name: str) -> str:
    """Return the name with the signs replaced that a file name cannot hold.

    >>> file_stem("basal_area:softwood:>41"), file_stem("../G m²/ha")
    ('basal_area_softwood_over41', '___G_m²_ha')
    """
    return re.sub(r"[^\w-]", "_", name.replace(">", "over").replace("<", "under"))


def numbered_stems(ids: pd.Index) -> dict[str, str]:
    """Return a file name, without a suffix, for each id.

    It starts with the row number, which keeps apart ids that differ only in case or in signs that
    a file name cannot hold.

    >>> numbered_stems(pd.Index(["a/1.5", "A 1.5"]))
    {'a/1.5': '1_a_1.5', 'A 1.5': '2_A_1.5'}
    """
    digits = len(str(len(ids)))
    safe_names = (re.sub(r"[^\w.-]+", "_", name)[:MAX_ID_LENGTH] for name in ids)
    stems = (f"{row:0{digits}}_{name}" for row, name in enumerate(safe_names, 1))
    return dict(zip(ids, stems, strict=True))


def _unused_name(name: str, taken: Iterable[str]) -> str:
    """Return the name, with underscores added until it differs from the taken ones in any case."""
    folded = {other.casefold() for other in taken}
    while name in folded:
        name += "_"
    return name
