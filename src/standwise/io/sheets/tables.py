"""The raw rows of text files, workbooks, databases and map layers."""

import csv
import io
import sqlite3
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

import shapely
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from standwise.errors import InputError
from standwise.io.sheets.names import as_list, find_name
from standwise.io.sheets.sheet import SheetFile
from standwise.io.sheets.suffixes import DATABASES, MAPS, WORKBOOKS
from standwise.notes import listing

if TYPE_CHECKING:
    from geopandas import GeoSeries

MAX_SHEET_MB = 100
MAX_UNPACKED_MB = 1000
MAX_CELLS = 30_000_000
MAX_MAP_MB = 2000

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
"""A few accents among numbers cannot tell one Windows code page from another, so there is one."""
_KML_DISPLAY = (
    "timestamp", "begin", "end", "altitudeMode", "tessellate", "extrude", "visibility",
    "drawOrder", "icon", "snippet",
)  # fmt: skip

Preferred = Sequence[Sequence[str]]
"""Sets of tables, of which the first that a file has is all that need be read."""


@dataclass(frozen=True)
class RawTable:
    """A text file, worksheet or layer. A layer's first row is its field names."""

    part: str | None
    rows: Sequence[Sequence[Any]]
    separator: str | None = None
    geometry: "GeoSeries | None" = None
    is_layer: bool = False

    @property
    def has_polygons(self) -> bool:
        return self.geometry is not None and (shapely.get_dimensions(self.geometry) == 2).any()


def read_tables(source: SheetFile, max_rows: int, preferred: Preferred = ()) -> list[RawTable]:
    """Every table in the file, or those that the source names."""
    suffix = source.path.suffix.lower()
    _require_file(source.path, MAX_MAP_MB if suffix in MAPS + DATABASES else MAX_SHEET_MB)
    try:
        if suffix in MAPS:
            return _layers(source, max_rows)
        if suffix in DATABASES:
            return _database(source, max_rows, preferred)
        return _worksheets(source, preferred) if suffix in WORKBOOKS else [_text(source, max_rows)]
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


def _require_file(path: Path, limit_mb: int) -> None:
    """Refuse a file that is absent or too large, before reading any of it."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Paths are relative to the project file.")
    if path.stat().st_size > limit_mb * 10**6:
        raise InputError(
            f"{path} has {path.stat().st_size / 1e6:,.0f} MB, and the limit is {limit_mb:,} MB. "
            "Keep only the rows and columns of this inventory."
        )


def _text(source: SheetFile, max_rows: int) -> RawTable:
    raw = source.path.read_bytes()
    if raw.count(b"\n") > 2 * max_rows:
        raise too_many_rows(source, max_rows)
    lines = io.StringIO(_decoded(source, raw), newline=None)
    sample = "".join(islice(filter(str.strip, lines), 200))[:50_000]
    separator, quote = _dialect(source, sample)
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
    return RawTable(None, rows, separator)


def _decoded(source: SheetFile, raw: bytes) -> str:
    from chardet import detect

    encoding = (
        source.encoding
        or detect(raw, max_bytes=len(raw) + 1, include_encodings=_ENCODINGS)["encoding"]
    )
    try:
        return raw.decode(encoding or "").lstrip("\ufeff").replace("\0", "")
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{source.path} is not text in {encoding or 'a known encoding'}. Save it as CSV in "
            "UTF-8, or name its `encoding` in the project file. A workbook must be named .xlsx."
        ) from error


def _dialect(source: SheetFile, sample: str) -> tuple[str, str]:
    """The characters between cells and around them."""
    from clevercsv import Detector

    if not sample:
        raise InputError(f"{source.path} is empty. Export it again with its names and records.")
    dialect = Detector().detect(sample, delimiters=source.separator or ",;\t|")
    if dialect is None and not source.separator:
        raise InputError(
            f"It is not clear what separates the cells of {source.path}. Say so in the project "
            'file, as in separator = ";".'
        )
    # The library gives empty text for what the sample does not use. No cell holds a null.
    delimiter, quote = (dialect.delimiter, dialect.quotechar) if dialect else ("", "")
    return source.separator or delimiter or "\0", quote or '"'


def _database(source: SheetFile, max_rows: int, preferred: Preferred) -> list[RawTable]:
    def table(name: str) -> RawTable:
        quoted = name.replace('"', '""')
        cursor = database.execute(f'SELECT * FROM "{quoted}" LIMIT {max_rows + 1}')
        rows = [["" if cell is None else cell for cell in row] for row in cursor]
        return RawTable(name, [[field[0] for field in cursor.description], *rows], is_layer=True)

    try:
        with closing(sqlite3.connect(source.path)) as database:
            listed = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
            return _chosen(source, [name for (name,) in listed], "table", preferred, table)
    except sqlite3.Error as error:
        raise InputError(
            f"{source.path} cannot be read as an SQLite database ({error}). Export its tables."
        ) from error


def _chosen(
    source: SheetFile,
    names: list[str],
    kind: str,
    preferred: Preferred,
    read: Callable[[str], RawTable],
) -> list[RawTable]:
    """The tables that the user names, or else the first preferred set with records, or all."""
    for part in as_list(source.part):
        if find_name(part, names) is None:
            raise InputError(f"{source.path} has no {kind} '{part}'. It has {listing(names)}.")
    for wanted in [as_list(source.part)] if source.part else preferred:
        found = [find_name(name, names) for name in wanted]
        tables = [read(name) for name in found if name] if found[0] else []
        if source.part or (tables and any(any(row) for row in tables[0].rows[1:])):
            return tables
    return [read(name) for name in names]


def _worksheets(source: SheetFile, preferred: Preferred) -> list[RawTable]:
    def table(name: str) -> RawTable:
        return RawTable(name, _worksheet_rows(source, workbook, name))

    try:
        _refuse_huge_workbook(source)
        with CalamineWorkbook.from_path(source.path) as workbook:
            sheets = workbook.sheets_metadata
            names = [s.name for s in sheets if source.part or s.visible == SheetVisibleEnum.Visible]
            # Only FVS's names are a programme's own; anyone may call a worksheet "Tree".
            of_fvs = [wanted for wanted in preferred if wanted[0].startswith("FVS")]
            return _chosen(source, names, "worksheet", of_fvs, table)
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


def _layers(source: SheetFile, max_rows: int) -> list[RawTable]:
    import pyogrio

    def table(name: str) -> RawTable:
        dataset, layer = places[name]
        info = pyogrio.read_info(dataset, layer=layer)
        if info["features"] > max_rows:
            raise too_many_rows(source, max_rows)
        frame = pyogrio.read_dataframe(
            dataset, layer=layer, encoding=source.encoding, force_2d=True, fid_as_index=True,
            on_invalid="fix",
        )  # fmt: skip
        geometry = frame.pop("geometry") if info["geometry_type"] else None
        if info["fid_column"] and info["fid_column"] not in frame:
            frame[info["fid_column"]] = frame.index
        if "KML" in info["driver"]:
            frame = frame.drop(columns=list(_KML_DISPLAY), errors="ignore")
        cells = frame.astype(object).where(frame.notna(), "").to_numpy().tolist()
        return RawTable(name, [list(frame.columns), *cells], None, geometry, is_layer=True)

    with _reading_map(source):
        places: dict[str, tuple[str, str]] = {}
        for dataset in _datasets(source.path):
            for layer in pyogrio.list_layers(dataset)[:, 0]:
                name = f"{Path(dataset).parent.name}/{layer}" if layer in places else layer
                places[name] = dataset, layer
        return _chosen(source, list(places), "layer", (), table)


def _datasets(path: Path) -> list[str]:
    """The map files at any depth of a zipped folder, as GDAL names them; or the file itself."""
    if path.suffix.lower() != ".zip":
        return [str(path)]
    with zipfile.ZipFile(path) as archive:
        members = [PurePosixPath(name) for name in archive.namelist() if "__MACOSX" not in name]
    # A file geodatabase is a folder.
    inside = {
        place for member in members for place in (member, member.parent)
        if place.suffix.lower() in {*MAPS, ".csv", ".xlsx"} - {".zip", ".json"}
    }  # fmt: skip
    return [f"/vsizip/{path.absolute().as_posix()}/{place}" for place in sorted(inside)]


@contextmanager
def _reading_map(source: SheetFile) -> Iterator[None]:
    from pyogrio.errors import DataLayerError, DataSourceError

    try:
        with warnings.catch_warnings():
            # GDAL remarks on ring order and measured coordinates, neither of which matters here.
            warnings.simplefilter("ignore")
            yield
    except (DataSourceError, DataLayerError, UnicodeError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{source.path} cannot be read as a map layer ({error}). A shapefile needs its .shx "
            "and .dbf beside it. Otherwise export it again as a GeoPackage."
        ) from error
