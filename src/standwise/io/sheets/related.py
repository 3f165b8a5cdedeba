"""Find a programme's further tables, such as FIA's ``COND``, in or beside a project's files."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from standwise.errors import InputError
from standwise.io.sheets.cells import sheet_below_header
from standwise.io.sheets.columns import TREES
from standwise.io.sheets.headers import find_header
from standwise.io.sheets.layout import SheetLayout
from standwise.io.sheets.names import name_key
from standwise.io.sheets.sheet import Sheet, SheetFile
from standwise.io.sheets.suffixes import DATABASES, TEXTS, WORKBOOKS
from standwise.io.sheets.tables import RawTable, read_tables
from standwise.notes import Findings

_ANY_TABLE = SheetLayout("plots", {}, required=(), max_rows=TREES.max_rows)


def related_tables(
    sheets: Iterable[Sheet],
    table_name: str,
    headers: Iterable[str],
    accepts_stem: Callable[[str], bool],
) -> list[Sheet]:
    """Read the tables with these headers that came with the sheets.

    They are sought under ``table_name`` in the sheets' own databases and workbooks, and then in
    the files of the same folders whose stem passes ``accepts_stem``.
    """
    sources = {
        path: sheet.source
        for sheet in sheets
        for path in (sheet.source.path, *sheet.source.further)
    }
    needed_keys = set(map(name_key, headers))
    for candidates in (
        _tables_in_same_files(sources, table_name),
        _tables_in_same_folders(sources, accepts_stem),
    ):
        tables = [_as_sheet(source, table) for source, table in candidates]
        matching = [table for table in tables if needed_keys <= set(map(name_key, table.cells))]
        if matching:
            return matching
    return []


def _tables_in_same_files(
    sources: dict[Path, SheetFile], name: str
) -> Iterator[tuple[SheetFile, RawTable]]:
    """Yield the table of this name from each database, workbook or zip that has one."""
    for path in sources:
        if path.suffix.lower() in (*DATABASES, *WORKBOOKS, ".zip"):
            source = SheetFile(path, part=name)
            # The file itself has been read, so an error means that it has no such table.
            with suppress(InputError):
                yield source, read_tables(source, _ANY_TABLE.max_rows)[0]


def _tables_in_same_folders(
    sources: dict[Path, SheetFile], accepts_stem: Callable[[str], bool]
) -> Iterator[tuple[SheetFile, RawTable]]:
    """Yield the tables of those text files and workbooks nearby whose stem is accepted."""
    # A further table is read with the encoding and decimal mark of a sheet in its folder.
    source_by_folder = {path.parent: source for path, source in sources.items()}
    for folder, neighbour in source_by_folder.items():
        for path in sorted(folder.iterdir()):
            is_sheet = path.suffix.lower() in TEXTS + WORKBOOKS and path.name[0] not in ".~"
            if is_sheet and accepts_stem(path.stem):
                source = SheetFile(path, encoding=neighbour.encoding, decimal=neighbour.decimal)
                for table in read_tables(source, _ANY_TABLE.max_rows):
                    yield source, table


def _as_sheet(source: SheetFile, table: RawTable) -> Sheet:
    """Turn a raw table into a sheet, without expecting any particular columns."""
    header = find_header(table, _ANY_TABLE, source)
    name = source.path.name + (f" ({table.part})" if table.part else "")
    return sheet_below_header(
        header, name, replace(source, part=table.part), _ANY_TABLE, Findings()
    )
