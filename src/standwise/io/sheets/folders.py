"""The tables of a folder that are not read with its sheets."""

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


def ask_about_skipped(sheet: Sheet, read: Sequence[Path], skipped: Sequence[Path]) -> list[str]:
    """Ask about the files of a folder that are not read, but may hold more of a sheet's records.

    A file with the name of one that is read is taken to be its copy, or a part of its shapefile.
    """
    layers = [path for path in skipped if path.suffix.lower() not in OTHER_SHEETS]
    copied = {path.with_suffix("") for path in read}
    known = copied | {path.with_suffix("") for path in layers}
    doubtful = [path for path in skipped if path.with_suffix("") not in known]
    doubtful += [
        path for path in layers if path.with_suffix("") not in copied and _has_records(path, sheet)
    ]
    if not doubtful:
        return []
    section = sheet.layout.section
    return [
        f"{file_names(doubtful)} may hold {section} too, but only text files and workbooks are "
        f"read from a folder. Save them as CSV or xlsx; or in [{section}], set file to a list of "
        f'the files to read, or to a pattern such as "{read[0].parent.name}/*{read[0].suffix}".'
    ]


def _has_records(path: Path, sheet: Sheet) -> bool:
    """Return whether a layer or database has a table of the sheet's kind."""
    layout, source = sheet.layout, SheetFile(path, sheet.source.columns)
    with suppress(InputError):
        for table in read_tables(source, layout.max_rows):
            header = find_header(table, layout, source)
            # Stands and roads have a column "id" too.
            ids = [own for own in header.matches.get("plot_id", []) if name_key(own.header) != "id"]
            is_of_plots = layout.section == "plots" and ids and not holds_trees(header.names)
            if is_of_plots or "dbh_cm" in header.matches:
                return True
    return False
