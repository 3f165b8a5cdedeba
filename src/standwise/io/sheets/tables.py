"""The raw rows of text files, workbooks and map layers."""

import csv
import io
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any

import shapely
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from standwise.errors import InputError
from standwise.io.sheets.columns import find_name
from standwise.io.sheets.sheet import SheetFile, require_file
from standwise.notes import listing

if TYPE_CHECKING:
    from geopandas import GeoSeries

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
MAPS = (".gpkg", ".shp", ".geojson", ".json", ".fgb", ".gdb", ".kml", ".zip")
TEXTS = (".csv", ".tsv", ".txt")

MAX_SHEET_MB = 100
MAX_UNPACKED_MB = 1000
MAX_CELLS = 30_000_000
MAX_MAP_MB = 2000

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
"""A few accents among numbers cannot tell one Windows code page from another, so there is one."""


@dataclass(frozen=True)
class Table:
    """A text file, worksheet or layer. A layer's first row is its field names."""

    part: str | None
    rows: Sequence[Sequence[Any]]
    separator: str | None = None
    geometry: "GeoSeries | None" = None
    is_layer: bool = False

    @property
    def has_polygons(self) -> bool:
        return self.geometry is not None and (shapely.get_dimensions(self.geometry) == 2).any()


def read_tables(source: SheetFile, max_rows: int) -> list[Table]:
    """Every table in the file, or the one that the source names."""
    suffix = source.path.suffix.lower()
    require_file(source.path, MAX_MAP_MB if suffix in MAPS else MAX_SHEET_MB)
    try:
        if suffix in MAPS:
            return _layers(source, max_rows)
        return _worksheets(source) if suffix in WORKBOOKS else [_text(source, max_rows)]
    except OSError as error:
        raise InputError(
            f"Cannot read {source.path}: {error.strerror or error}. Check that it is a file that "
            "you may read, and that no other program has locked it."
        ) from error


def too_many_rows(source: SheetFile, max_rows: int) -> InputError:
    return InputError(
        f"{source.path} has more than {max_rows:,} rows, which is the limit for this kind of "
        "file. Keep only the rows of this inventory."
    )


def _text(source: SheetFile, max_rows: int) -> Table:
    import chardet
    import clevercsv

    raw = source.path.read_bytes()
    if raw.count(b"\n") > 2 * max_rows:
        raise too_many_rows(source, max_rows)
    encoding = source.encoding or chardet.detect(
        raw, max_bytes=len(raw) + 1, include_encodings=_ENCODINGS
    ).get("encoding")
    try:
        text = raw.decode(encoding or "utf-8").lstrip("\ufeff").replace("\0", "")
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{source.path} is not text in {encoding or 'a known encoding'}. Save it as CSV in "
            "UTF-8, or name its `encoding` in the project file. A workbook must be named .xlsx."
        ) from error
    lines = io.StringIO(text, newline=None)
    sample = "".join(islice(filter(str.strip, lines), 200))[:50_000]
    delimiters = source.separator or ",;\t|"
    dialect = clevercsv.Detector().detect(sample, delimiters=delimiters) if sample else None
    separator = source.separator or (dialect and dialect.delimiter) or ","
    # Apostrophes in remarks can pass for quotation marks, so real ones come first.
    quote = (dialect.quotechar if dialect and '"' not in text else "") or '"'
    lines.seek(0)
    rows: list[list[str]] = []
    try:
        rows.extend(
            csv.reader(
                lines, delimiter=separator, quotechar=quote, skipinitialspace=True, strict=True
            )
        )
    except csv.Error as error:
        raise InputError(
            f"{source.path}, row {len(rows) + 1}: a quotation mark is not closed, or text follows "
            f"it ({error}). Remove the mark, or save the sheet again from a spreadsheet."
        ) from error
    return Table(None, rows, separator)


def _worksheets(source: SheetFile) -> list[Table]:
    try:
        _refuse_huge_workbook(source)
        with CalamineWorkbook.from_path(source.path) as workbook:
            sheets = workbook.sheets_metadata
            names = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
            if source.part:
                names = [_named_part(source, workbook.sheet_names, "worksheet")]
            return [Table(name, _worksheet_rows(source, workbook, name)) for name in names]
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{source.path} cannot be read as a workbook ({error}). Save it again as xlsx, "
            "without a password or stray cells far from the table."
        ) from error


def _worksheet_rows(source: SheetFile, workbook: CalamineWorkbook, name: str) -> list[list[Any]]:
    """The cells from A1 on. A value that is merged down over several rows is given to each."""
    knows_merges = source.path.suffix.lower() != ".ods"
    worksheet = workbook.get_sheet_by_name(name, load_merged_cells=knows_merges)
    last_row, last_column = worksheet.end or (0, 0)
    if (last_row + 1) * (last_column + 1) > MAX_CELLS:
        raise InputError(
            f"{source.path} ({name}) spans {last_row + 1:,} rows and {last_column + 1:,} columns, "
            f"and the limit is {MAX_CELLS:,} cells. Delete any stray cells far from the table."
        )
    rows: list[list[Any]] = worksheet.to_python(skip_empty_area=False, preserve_errors=True)
    for (top, left), (bottom, _) in worksheet.merged_cell_ranges if knows_merges else []:
        for row in rows[top + 1 : bottom + 1] if left <= last_column else []:
            row[left] = rows[top][left]
    return rows


def _refuse_huge_workbook(source: SheetFile) -> None:
    if not zipfile.is_zipfile(source.path):
        return
    with zipfile.ZipFile(source.path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_MB * 10**6:
            raise InputError(
                f"{source.path} unpacks to more than {MAX_UNPACKED_MB:,} MB, which is the limit. "
                "Save the one worksheet that is needed as CSV."
            )


def _layers(source: SheetFile, max_rows: int) -> list[Table]:
    import pyogrio

    tables = []
    with _reading_map(source):
        names = pyogrio.list_layers(source.path)[:, 0].tolist()
        for name in [_named_part(source, names, "layer")] if source.part else names:
            info = pyogrio.read_info(source.path, layer=name)
            if info["features"] > max_rows:
                raise too_many_rows(source, max_rows)
            frame = pyogrio.read_dataframe(
                source.path, layer=name, encoding=source.encoding, force_2d=True,
                fid_as_index=True, on_invalid="fix",
            )  # fmt: skip
            geometry = frame.pop("geometry") if info["geometry_type"] else None
            if info["fid_column"] and info["fid_column"] not in frame:
                frame[info["fid_column"]] = frame.index
            cells = frame.astype(object).where(frame.notna(), "").to_numpy().tolist()
            tables.append(Table(name, [list(frame.columns), *cells], None, geometry, is_layer=True))
    return tables


@contextmanager
def _reading_map(source: SheetFile) -> Iterator[None]:
    from pyogrio.errors import DataLayerError, DataSourceError

    try:
        with warnings.catch_warnings():
            # GDAL remarks on ring order and measured coordinates, neither of which matters here.
            warnings.simplefilter("ignore")
            yield
    except (DataSourceError, DataLayerError, UnicodeError) as error:
        raise InputError(
            f"{source.path} cannot be read as a map layer ({error}). A shapefile needs its .shx "
            "and .dbf beside it. Otherwise export it again as a GeoPackage."
        ) from error


def _named_part(source: SheetFile, names: list[str], kind: str) -> str:
    name = find_name(source.part or "", names)
    if name is None:
        raise InputError(f"{source.path} has no {kind} '{source.part}'. It has {listing(names)}.")
    return name
