"""Ask about the files of a folder that are not read, but may hold more plots or trees."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from standwise.errors import InputError
from standwise.io.files import file_names
from standwise.io.sheets.diameters import holds_trees
from standwise.io.sheets.headers import find_header
from standwise.io.sheets.names import name_key
from standwise.io.sheets.sheet import Sheet, SheetFile
from standwise.io.sheets.suffixes import OTHER_SHEETS
from standwise.io.sheets.tables import read_tables
from standwise.notes import listing


def ask_about_skipped(sheet: Sheet, read: Sequence[Path], skipped: Sequence[Path]) -> list[str]:
    """Ask about the files of a folder that are not read, but may hold more of a sheet's records."""
    doubtful = _doubtful_files(sheet, read, skipped)
    if not doubtful:
        return []
    section, folder = sheet.layout.section, read[0].parent
    if nested := [path for path in doubtful if folder in path.parent.parents]:
        names = listing(path.relative_to(folder).as_posix() for path in nested)
        return [
            f"{names} may hold {section} too, but the sub-folders of {folder.name} are not read. "
            f'In [{section}], set file to the pattern "{folder.name}/**/*" to read them, or to '
            f'"{folder.name}/*" to leave them out.'
        ]
    return [
        f"{file_names(doubtful)} may hold {section} too, but only text files and workbooks are "
        f"read from a folder. Save them as CSV or xlsx; or in [{section}], set file to a list of "
        f'the files to read, or to a pattern such as "{read[0].parent.name}/*{read[0].suffix}".'
    ]


def _doubtful_files(sheet: Sheet, read: Sequence[Path], skipped: Sequence[Path]) -> list[Path]:
    """Return the skipped files that hold records like the sheet's, or cannot be opened to see.

    A file with the name of one that is read is taken to be its copy, or a part of its shapefile.

    If plots.csv is read, plots.dbf is ignored. more.gpkg is opened, and is returned only if it has
    records. more.mdb cannot be opened, and so is returned.
    """
    readable = [path for path in skipped if path.suffix.lower() not in OTHER_SHEETS]
    read_stems = {path.with_suffix("") for path in read}
    known_stems = read_stems | {path.with_suffix("") for path in readable}
    # A readable file can be opened to see what it holds. Any other table has to be asked about.
    doubtful = [path for path in skipped if path.with_suffix("") not in known_stems]
    doubtful += [
        path
        for path in readable
        if path.with_suffix("") not in read_stems and _has_records(path, sheet)
    ]
    return doubtful


def _has_records(path: Path, sheet: Sheet) -> bool:
    """Return whether a readable file has a table of the sheet's kind."""
    layout, source = sheet.layout, SheetFile(path, sheet.source.columns)
    with suppress(InputError):
        for table in read_tables(source, layout.max_rows):
            header = find_header(table, layout, source)
            # Stands and roads have a column "id" too.
            id_columns = header.matches.get("plot_id", [])
            has_plot_id = any(name_key(column.header) != "id" for column in id_columns)
            lists_plots = (
                layout.section == "plots" and has_plot_id and not holds_trees(header.names)
            )
            if lists_plots or "dbh_cm" in header.matches:
                return True
    return False
