"""Result tables as CSV, and stands and plots as map layers."""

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
ESTIMATE_DIGITS = 5
"""Enough for sums across tables to agree within 0.01%."""
FILE_NAME_LENGTH = 40
_BATCH_ROWS = 250_000
_FORMULA = re.compile(r"\s*(?![+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\Z)[=+@-].", re.DOTALL)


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
            titles = {str(n): [as_text(str(title))] for n, title in enumerate(table.columns)}
            pl.DataFrame(titles).write_csv(file, include_header=False)
        for start in range(0, len(table), _BATCH_ROWS):
            batch = table.iloc[start : start + _BATCH_ROWS]
            columns = {
                str(n): _column(it, ESTIMATE_DIGITS if name in estimated else DIGITS)
                for n, (name, it) in enumerate(batch.items())
            }
            pl.DataFrame(columns).write_csv(file, include_header=False)


def read_back(path: Path, texts: Collection[str]) -> pd.DataFrame:
    """A table as it was before it was written, if its columns are these ``texts`` and numbers."""
    names = pd.read_csv(path, nrows=0).columns
    numbers = {name: [""] for name in names if name not in texts}
    kinds = {name: float if name in numbers else "category" for name in names}
    table = pd.read_csv(path, dtype=kinds, keep_default_na=False, na_values=numbers)
    for name in names.difference(list(numbers)):
        table[name] = table[name].map(as_typed).astype("category")
    return table


def as_text(text: str) -> str:
    """An apostrophe in front of whatever a spreadsheet would run as a formula.

    >>> [as_text(text) for text in ("=1+1", "-A1", "@home", "-12.5", "-", "a=b")]
    ["'=1+1", "'-A1", "'@home", '-12.5', '-', 'a=b']
    """
    return f"'{text}" if _FORMULA.match(text) else text


def as_typed(text: str) -> str:
    """The text without the apostrophe that ``as_text`` gave it.

    >>> [as_typed(text) for text in ("'=1+1", "'-A1", "'t Loo", "'-12.5")]
    ['=1+1', '-A1', "'t Loo", "'-12.5"]
    """
    return text[1:] if text.startswith("'") and _FORMULA.match(text, 1) else text


def _column(column: pd.Series, digits: int) -> "pl.Series":
    import polars as pl

    if column.dtype.kind == "f":
        if column.dtype == np.float32:
            return pl.Series(column.to_numpy(), nan_to_null=True)
        values = _rounded(column.to_numpy(float, na_value=np.nan), digits)
        return pl.Series(values, nan_to_null=True)
    if column.dtype.kind in "iu" and not column.hasnans:
        return pl.Series(column.to_numpy())
    codes, distinct = pd.factorize(column)
    # A missing value has the code -1.
    texts = [*(as_text(str(value)) or None for value in distinct), None]
    return pl.Series(texts, dtype=pl.String).gather(codes)


def _rounded(values: NDArray, digits: int) -> NDArray:
    with np.errstate(all="ignore"):
        scale = 10 ** np.maximum(digits - 1 - np.floor(np.log10(np.abs(values))), 0)
        return np.where(np.isfinite(scale), np.rint(values * scale) / scale, values)


def write_stands(path: Path, stands: "gpd.GeoDataFrame", units: Mapping[str, str]) -> None:
    """``units`` gives those of the columns, for the layer's description and metadata."""
    description = "; ".join(f"{name} in {unit}" for name, unit in units.items())
    # A column of the user's may have the name that GeoPackage gives its own.
    options = {"DESCRIPTION": description, "FID": _unused("fid", stands.columns)}
    _save_layer(
        stands,
        path,
        layer="stands",
        promote_to_multi=True,
        layer_options=options,
        layer_metadata={f"{file_stem(name)}_unit": unit for name, unit in units.items()},
        dataset_options={"VERSION": "1.3"},
    )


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
    from pyogrio.errors import DataLayerError, DataSourceError

    try:
        table.to_file(path, **options)
    except (DataLayerError, DataSourceError) as error:
        # GDAL's own message can be a page of SQL.
        raise OSError(None, "the map layer could not be saved", str(path)) from error


def file_stem(name: str) -> str:
    """The name without the signs that a file name cannot hold.

    >>> file_stem("basal_area:softwood:>41"), file_stem("../G m²/ha")
    ('basal_area_softwood_over41', '___G_m²_ha')
    """
    return re.sub(r"[^\w-]", "_", name.replace(">", "over").replace("<", "under"))


def numbered_stems(ids: pd.Index) -> dict[str, str]:
    """A file name for each id. The row number keeps apart ids that differ in case or unfit signs.

    >>> numbered_stems(pd.Index(["a/1.5", "A 1.5"]))
    {'a/1.5': '1_a_1.5', 'A 1.5': '2_A_1.5'}
    """
    plain = (re.sub(r"[^\w.-]+", "_", name)[:FILE_NAME_LENGTH] for name in ids)
    stems = (f"{row:0{len(str(len(ids)))}}_{name}" for row, name in enumerate(plain, 1))
    return dict(zip(ids, stems, strict=True))


def _unused(name: str, taken: Iterable[str]) -> str:
    folded = {other.casefold() for other in taken}
    while name in folded:
        name += "_"
    return name
