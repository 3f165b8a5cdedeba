"""Read the raw rows of text files, workbooks, databases and map layers.

Nothing is interpreted here: titles, headers and totals are all still among the rows.
"""

import csv
import io
import re
import sqlite3
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import shapely
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from standwise.errors import InputError
from standwise.io.sheets.names import as_list, find_name
from standwise.io.sheets.sheet import SheetFile
from standwise.io.sheets.suffixes import DATABASES, MAPS, OTHER_SHEETS, SHEETS, WORKBOOKS
from standwise.notes import listing

if TYPE_CHECKING:
    from geopandas import GeoSeries
    from pandas import DataFrame

MAX_SHEET_MB = 100
"""The largest text file or workbook that is read."""
MAX_UNPACKED_MB = 1000
"""The largest size to which a workbook may unpack."""
MAX_CELLS = 30_000_000
"""The most cells, empty or not, that a worksheet may span."""
MAX_MAP_MB = 2000
"""The largest map file, zip or database that is read."""

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
"""The encodings that are detected. Only the Western code page of Windows is among them, because a
few accents among numbers are too little to tell one code page from another."""
_SEPARATORS = (",", ";", "\t", "|")
_QUOTES = "\"'~`"
"""The characters that are detected as quotation marks."""
_KML_DISPLAY_FIELDS = (
    "timestamp", "begin", "end", "altitudeMode", "tessellate", "extrude", "visibility",
    "drawOrder", "icon", "snippet",
)  # fmt: skip

_ZIPPED_FOR_GDAL = {*MAPS, ".csv"} - {".zip", ".json"}
"""GDAL reads these kinds of file inside a zip. The other readable kinds are unpacked."""
_UNPACKED = {*SHEETS, *DATABASES, ".zip"} - _ZIPPED_FOR_GDAL
MAX_ZIP_DEPTH = 3
"""How many zip files may lie one within another."""

PreferredTables = Sequence[Sequence[str]]
"""Sets of table names, in order of preference. Each set starts with its main table. If a file has
records in a main table, only that set is read, and not the programme's whole database."""
SAMPLED_LINES, SAMPLED_CHARACTERS = 200, 50_000
"""The separator of a text file is detected from at most this much of its start."""


@dataclass(frozen=True)
class RawTable:
    """A text file, worksheet or layer. A layer's first row is its field names."""

    part: str | None
    """The name of the worksheet, database table or layer."""
    rows: Sequence[Sequence[Any]]
    separator: str | None = None
    geometry: "GeoSeries | None" = None
    is_layer: bool = False
    """Whether the table has fields, as map layers and database tables do, and so no titles."""

    @property
    def has_polygons(self) -> bool:
        """Whether any row has a polygon as its geometry."""
        return self.geometry is not None and (shapely.get_dimensions(self.geometry) == 2).any()


def read_tables(
    source: SheetFile, max_rows: int, preferred: PreferredTables = (), zip_depth: int = 0
) -> list[RawTable]:
    """Read the tables that the source names, or else the preferred ones, or else all.

    ``zip_depth`` is the number of zip files from which the source was unpacked.
    """
    if source.frame is not None:
        return [
            _layer_table(
                None, source.frame.drop(columns=source.frame.geometry.name), source.frame.geometry
            )
        ]
    suffix = source.path.suffix.lower()
    _require_file(source.path, MAX_MAP_MB if suffix in MAPS + DATABASES else MAX_SHEET_MB)
    try:
        if suffix in MAPS:
            return _read_layers(source, max_rows, preferred, zip_depth)
        if suffix in DATABASES:
            return _read_database(source, max_rows, preferred)
        if suffix in WORKBOOKS:
            return _read_workbook(source, preferred)
        return [_read_text(source, max_rows)]
    except OSError as error:
        raise InputError(
            f"Cannot read {source.path}: {error.strerror or error}. Check that it is a file that "
            "you may read, and that no other program has locked it."
        ) from error


def too_many_rows(source: SheetFile, max_rows: int) -> InputError:
    """Return the error for a file that has more rows than its kind may have."""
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


def _read_text(source: SheetFile, max_rows: int) -> RawTable:
    """Read a delimited text file, detecting its encoding and separator unless they are given."""
    raw = source.path.read_bytes()
    # Many lines may turn out to be empty, so the exact limit is applied later.
    if raw.count(b"\n") > 2 * max_rows:
        raise too_many_rows(source, max_rows)
    text = _decode(source, raw)
    lines = io.StringIO(text, newline=None)
    sample = "".join(islice(filter(str.strip, lines), SAMPLED_LINES))[:SAMPLED_CHARACTERS]
    separator, quote = _detect_dialect(source, sample)
    if quote not in text and (grid := _as_grid(text, separator)) is not None:
        return RawTable(None, grid, separator)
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


def _as_grid(text: str, separator: str) -> Any:
    """Return unquoted text as an array of rows by cells, or None if its rows differ in length.

    This is several times as quick as a list for each row, and equal cells share their memory.
    """
    import pandas as pd

    if separator not in _SEPARATORS:
        return None
    try:
        grid = pd.read_csv(
            io.StringIO(text, newline=None),
            sep=separator,
            header=None,
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            quoting=csv.QUOTE_NONE,
        ).to_numpy()
    except ValueError:  # A row is longer than the first, or that is empty.
        return None
    # A shorter row has been padded, and so leaves too few separators.
    return grid if text.count(separator) == grid.size - len(grid) else None


def _decode(source: SheetFile, raw: bytes) -> str:
    """Return the bytes of a file as text, without a byte order mark or null characters."""
    encoding = source.encoding or _detect_encoding(raw)
    try:
        return raw.decode(encoding or "").lstrip("\ufeff").replace("\0", "")
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{source.path} is not text in {encoding or 'a known encoding'}. Save it as CSV in "
            "UTF-8, or name its `encoding` in the project file. A workbook must be named .xlsx."
        ) from error


def _detect_encoding(raw: bytes) -> str | None:
    """Return the encoding of a text file, or None if it has none of the known ones."""
    # Text in any other of the encodings is hardly ever valid UTF-8 without null characters.
    with suppress(UnicodeError):
        if "\0" not in raw.decode("utf-8"):
            return "utf-8"
    from chardet import detect

    return detect(raw, max_bytes=len(raw) + 1, include_encodings=_ENCODINGS)["encoding"]


def _plain_separator(sample: str, candidates: str) -> str | None:
    """Return the separator of a text that leaves no doubt, or else None.

    Such a text has no quotation marks and only one of the candidates, equally often in every line.
    """
    signs = [sign for sign in {*candidates, *_QUOTES} if sign in sample]
    if len(signs) != 1 or signs[0] in _QUOTES:
        return None
    counts = {line.count(signs[0]) for line in sample.rstrip("\n").split("\n")}
    return signs[0] if len(counts) == 1 else None


def _detect_dialect(source: SheetFile, sample: str) -> tuple[str, str]:
    """Return the character that separates the cells of a text, and the one that quotes them."""
    if not sample:
        raise InputError(f"{source.path} is empty. Export it again with its names and records.")
    candidates = source.separator or "".join(_SEPARATORS)
    if separator := _plain_separator(sample, candidates):
        return source.separator or separator, '"'
    from clevercsv import Detector

    dialect = Detector().detect(sample, delimiters=candidates)
    if dialect is None and not source.separator:
        raise InputError(
            f"It is not clear what separates the cells of {source.path}. Say so in the project "
            'file, as in separator = ";".'
        )
    # The library gives empty text for a character that the sample does not use. A file of one
    # column then gets the null character as its separator, since no cell can hold that.
    delimiter, quote = (dialect.delimiter, dialect.quotechar) if dialect else ("", "")
    return source.separator or delimiter or "\0", quote or '"'


def _read_database(source: SheetFile, max_rows: int, preferred: PreferredTables) -> list[RawTable]:
    """Read tables of an SQLite database."""

    def read_table(name: str) -> RawTable:
        quoted = name.replace('"', '""')
        cursor = database.execute(f'SELECT * FROM "{quoted}" LIMIT {max_rows + 1}')
        rows = [["" if cell is None else cell for cell in row] for row in cursor]
        return RawTable(name, [[field[0] for field in cursor.description], *rows], is_layer=True)

    try:
        with closing(sqlite3.connect(source.path)) as database:
            listed = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
            return _read_chosen(
                source, [name for (name,) in listed], "table", preferred, read_table
            )
    except sqlite3.Error as error:
        raise InputError(
            f"{source.path} cannot be read as an SQLite database ({error}). Export its tables."
        ) from error


def _read_chosen(
    source: SheetFile,
    names: list[str],
    kind: str,
    preferred: PreferredTables,
    read_table: Callable[[str], RawTable],
) -> list[RawTable]:
    """Read the tables that the user names, or else the first preferred set with records, or all.

    ``names`` lists the file's tables, and ``kind`` is what messages call one, such as "worksheet".
    """
    if source.part:
        chosen = []
        for part in as_list(source.part):
            name = find_name(part, names)
            if name is None:
                raise InputError(f"{source.path} has no {kind} '{part}'. It has {listing(names)}.")
            chosen.append(name)
        return [read_table(name) for name in chosen]
    for table_set in preferred:
        main_name, *other_names = (find_name(name, names) for name in table_set)
        if main_name:
            main = read_table(main_name)
            if any(any(row) for row in main.rows[1:]):
                return [main, *(read_table(name) for name in other_names if name)]
    return [read_table(name) for name in names]


def _read_workbook(source: SheetFile, preferred: PreferredTables) -> list[RawTable]:
    """Read worksheets of a workbook. A hidden worksheet is read only if the user names it."""

    def read_table(name: str) -> RawTable:
        return RawTable(name, _worksheet_rows(source, workbook, name))

    try:
        _refuse_huge_workbook(source)
        with CalamineWorkbook.from_path(source.path) as workbook:
            names = [
                worksheet.name
                for worksheet in workbook.sheets_metadata
                if source.part or worksheet.visible == SheetVisibleEnum.Visible
            ]
            # Only FVS's names are a programme's own; anyone may call a worksheet "Tree".
            fvs_tables = [table_set for table_set in preferred if table_set[0].startswith("FVS")]
            return _read_chosen(source, names, "worksheet", fvs_tables, read_table)
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{source.path} cannot be read as a workbook ({error}). Save it again as xlsx, "
            "without a password or stray cells far from the table."
        ) from error


def _worksheet_rows(source: SheetFile, workbook: CalamineWorkbook, name: str) -> list[list[Any]]:
    """Return the cells from A1 on. A value merged down over several rows is given to each."""
    knows_merges = source.path.suffix.lower() != ".ods"
    worksheet = workbook.get_sheet_by_name(name, load_merged_cells=knows_merges)
    last_row, last_column = worksheet.end or (0, 0)
    if (last_row + 1) * (last_column + 1) > MAX_CELLS:
        raise InputError(
            f"{source.path} ({name}) spans {last_row + 1:,} rows and {last_column + 1:,} columns, "
            f"and the limit is {MAX_CELLS:,} cells. Delete any stray cells far from the table."
        )
    rows: list[list[Any]] = worksheet.to_python(skip_empty_area=False, preserve_errors=True)
    merged_ranges = worksheet.merged_cell_ranges if knows_merges else []
    for (top, left), (bottom, _) in merged_ranges:
        if left <= last_column:
            for row in rows[top + 1 : bottom + 1]:
                row[left] = rows[top][left]
    return rows


def _refuse_huge_workbook(source: SheetFile) -> None:
    """Refuse a workbook that would unpack to more than the limit. Most kinds are zip files."""
    if not zipfile.is_zipfile(source.path):
        return
    with zipfile.ZipFile(source.path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_MB * 10**6:
            raise InputError(
                f"{source.path} unpacks to more than {MAX_UNPACKED_MB:,} MB, which is the limit. "
                "Save the one worksheet that is needed as CSV."
            )


def _read_layers(
    source: SheetFile, max_rows: int, preferred: PreferredTables, zip_depth: int
) -> list[RawTable]:
    """Read layers of a map file, or the layers, sheets and databases of a zipped folder.

    First every table is listed in ``readers``, by name, with a function that returns it. A layer
    that GDAL opens is read only if it is chosen. Any other file of a zip is unpacked and read at
    once, to learn the names of its tables. ``_read_chosen`` then picks among all the names.
    """
    import pyogrio

    readers: dict[str, Callable[[], RawTable]] = {}

    def add_reader(name: str, file: PurePosixPath, reader: Callable[[], RawTable]) -> None:
        """List a table under its own name or, if that is taken, with its folder or its file."""
        choices = (name, f"{file.parent.name}/{name}".lstrip("/"), f"{file}/{name}")
        readers[next(choice for choice in choices if choice not in readers)] = reader

    def read_table(name: str) -> RawTable:
        return replace(readers[name](), part=name)

    with _reading_map(source):
        members = _zip_members(source.path)
        has_polygons = False
        for file, dataset in _gdal_datasets(source.path, members).items():
            for layer, geometry_type in pyogrio.list_layers(dataset):
                add_reader(layer, file, partial(_read_layer, source, dataset, layer, max_rows))
                has_polygons |= "Polygon" in (geometry_type or "")
        for member in members:
            file = PurePosixPath(member)
            suffix = file.suffix.lower()
            if suffix not in _UNPACKED:
                continue
            try:
                for table in _read_zipped_file(source, member, max_rows, preferred, zip_depth):
                    # The table is read already, so its reader only returns a copy of it.
                    add_reader(table.part or file.stem, file, partial(replace, table))
                    has_polygons |= table.has_polygons
            except InputError:
                # A licence or a legend that comes with a map need not be a readable table.
                if not (has_polygons or suffix == ".txt" or source.part):
                    raise
        # A zip of polygons is a map, whose other tables are not records that could be lost.
        if not (has_polygons or source.part):
            _refuse_unreadable_members(source, members)
        # FIA's download has a file for each table, such as RI_TREE.csv.
        if state := _fia_state(list(readers)):
            if isinstance(source.part, str) and f"{state}_{source.part}" in readers:
                return [read_table(f"{state}_{source.part}")]
            state_tables = [[f"{state}_{name}" for name in table_set] for table_set in preferred]
            return _read_chosen(source, list(readers), "layer", state_tables, read_table)
        return _read_chosen(source, list(readers), "layer", (), read_table)


def _fia_state(names: list[str]) -> str | None:
    """Return the two letters of the state, if the tables are FIA's download for a single state."""
    states = [name[:2] for name in names if re.fullmatch("[A-Z]{2}_PLOT", name)]
    return states[0] if len(states) == 1 and f"{states[0]}_COND" in names else None


def _refuse_unreadable_members(source: SheetFile, members: list[str]) -> None:
    """Refuse a zip with tables of a kind that cannot be read, since they may hold more records.

    A file with the name of a readable one is taken to be its copy, or a part of its shapefile.
    """
    files = list(map(PurePosixPath, members))
    readable_suffixes = _UNPACKED | _ZIPPED_FOR_GDAL
    read_stems = {
        file.with_suffix("") for file in files if file.suffix.lower() in readable_suffixes
    }
    unreadable = [
        str(file)
        for file in files
        if file.suffix.lower() in OTHER_SHEETS and file.with_suffix("") not in read_stems
    ]
    if unreadable:
        raise InputError(
            f"{source.path} holds {listing(unreadable)}, which cannot be read but may have more "
            "records. Save them as CSV or xlsx, or name the tables to read with sheet in the "
            "project file."
        )


def _read_layer(source: SheetFile, dataset: str, layer: str, max_rows: int) -> RawTable:
    """Read one layer of a data set that GDAL can open."""
    import pyogrio

    info = pyogrio.read_info(dataset, layer=layer)
    if info["features"] > max_rows:
        raise too_many_rows(source, max_rows)
    frame = pyogrio.read_dataframe(
        dataset, layer=layer, encoding=source.encoding, force_2d=True, fid_as_index=True,
        on_invalid="fix",
    )  # fmt: skip
    geometry = frame.pop("geometry") if info["geometry_type"] else None
    # A GeoPackage keeps its column of feature ids apart, and that may be the user's stand id.
    if info["fid_column"] and info["fid_column"] not in frame:
        frame[info["fid_column"]] = frame.index
    if "KML" in info["driver"]:
        frame = frame.drop(columns=list(_KML_DISPLAY_FIELDS), errors="ignore")
    return _layer_table(layer, frame, geometry)


def _layer_table(layer: str | None, frame: "DataFrame", geometry: "GeoSeries | None") -> RawTable:
    """Return the fields and the geometry of a layer as a table."""
    cells = frame.astype(object).where(frame.notna(), "").to_numpy().tolist()
    return RawTable(layer, [list(frame.columns), *cells], geometry=geometry, is_layer=True)


def _zip_members(path: Path) -> list[str]:
    """Return the names of the files in a zipped folder, or none for any other kind of file.

    Hidden files, lock files and the thumbnails of Windows are left out.
    """
    if path.suffix.lower() != ".zip":
        return []
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if "__MACOSX" not in name]
    hidden_prefixes = (".", "~", "thumbs.db")
    return sorted(
        name for name in names if not PurePosixPath(name).name.lower().startswith(hidden_prefixes)
    )


def _read_zipped_file(
    source: SheetFile, member: str, max_rows: int, preferred: PreferredTables, zip_depth: int
) -> list[RawTable]:
    """Unpack one sheet, database or further zip of a zipped folder, and read its tables.

    Of a programme's database, only the tables that are named or preferred are read.
    """
    shown_path = f"{source.path} ({member})"
    if zip_depth >= MAX_ZIP_DEPTH:
        raise InputError(f"{shown_path} lies within too many zip files. Unzip it yourself.")
    is_sheet = PurePosixPath(member).suffix.lower() in SHEETS
    limit_mb = MAX_SHEET_MB if is_sheet else MAX_MAP_MB
    if source.part:
        preferred = [as_list(source.part)]
    with zipfile.ZipFile(source.path) as archive, TemporaryDirectory() as folder:
        if archive.getinfo(member).file_size > limit_mb * 10**6:
            raise InputError(
                f"{shown_path} is larger than the limit of {limit_mb:,} MB. Keep only the rows "
                "and columns of this inventory."
            )
        try:
            path = Path(archive.extract(member, folder))
        except RuntimeError as error:  # It has a password, or an unsupported compression.
            raise InputError(f"{shown_path} cannot be unpacked. Unzip it yourself.") from error
        try:
            unpacked = replace(source, path=path, part=None)
            return read_tables(unpacked, max_rows, preferred, zip_depth + 1)
        except InputError as error:
            raise InputError(str(error).replace(str(path), shown_path)) from error


def _gdal_datasets(path: Path, members: list[str]) -> dict[PurePosixPath, str]:
    """Return GDAL's name for each map file among the members of a zip, or for the file itself."""
    if path.suffix.lower() != ".zip":
        return {PurePosixPath(path.name): str(path)}
    files = set(map(PurePosixPath, members))
    # A file geodatabase is a folder.
    places = files | {file.parent for file in files}
    return {
        place: f"/vsizip/{path.absolute().as_posix()}/{place}"
        for place in sorted(places)
        if place.suffix.lower() in _ZIPPED_FOR_GDAL
    }


@contextmanager
def _reading_map(source: SheetFile) -> Iterator[None]:
    """Turn GDAL's errors into an ``InputError``, and silence its warnings."""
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
