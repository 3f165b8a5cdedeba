"""Combine several tables into one sheet.

Tables of different plots or trees are *stacked*, one below the other. A table that has more columns
for the same plots or trees is *joined* by id, and is called a *side table* here. Either way, the
sheet remembers the table and row that each cell came from, so that messages can name them.
"""

from dataclasses import replace

import pandas as pd

from standwise.errors import InputError
from standwise.io.sheets.conventions import NEON_TREES
from standwise.io.sheets.diameters import has_diameters
from standwise.io.sheets.fvs_design import with_design_table
from standwise.io.sheets.fvs_keys import is_design_table, lists_points
from standwise.io.sheets.ids import as_spelled_in, with_plot_ids
from standwise.io.sheets.names import find_name, name_key
from standwise.io.sheets.selection import select_rows
from standwise.io.sheets.sheet import Sheet
from standwise.io.sheets.status import status_quantity
from standwise.notes import Findings, counted, listing


def stack_tables(parts: list[Sheet]) -> Sheet:
    """Stack tables of one kind. Each column keeps the header of the first table that has it."""
    first = parts[0]
    if len(parts) == 1:
        return first
    columns = dict(first.columns)
    header_by_key = {name_key(header): header for header in first.cells}
    frames = []
    for part in parts:
        # A header that matches an earlier one by name or by quantity is renamed to that one. So
        # "Species" and "spp" are both stacked under a first table's "species".
        new_headers = {
            header: header_by_key.setdefault(name_key(header) or header, header)
            for header in part.cells
        }
        for quantity, column in part.columns.items():
            common = columns.setdefault(
                quantity, replace(column, header=new_headers[column.header])
            )
            if common.factor != column.factor:
                raise InputError(
                    f"{part.name} has '{column.header}' where another table of the "
                    f"{first.layout.section} has '{common.header}'. Give all the same unit."
                )
            new_headers[column.header] = common.header
        cells = part.cells.rename(columns=new_headers)
        frames.append(cells.loc[:, ~cells.columns.duplicated()])
    file_names = list(dict.fromkeys(part.source.path.name for part in parts))
    return replace(
        first,
        name=listing(file_names, 3),
        cells=_concatenate(frames).fillna(""),
        columns=columns,
        geometry=_stack_geometry(parts),
        stored=frozenset().union(*(part.stored for part in parts)),
        origins={None: _concatenate([part.origin() for part in parts])},
    )


def _concatenate(frames: list[pd.DataFrame]) -> pd.DataFrame:
    """Put frames one below the other, and number their rows from 1."""
    frame = pd.concat(frames)
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))


def _stack_geometry(parts: list[Sheet]) -> pd.Series | None:
    """Return the shapes of all the tables, or None if none of them is a map layer."""
    layers = [part.geometry for part in parts if part.geometry is not None]
    if not layers:
        return None
    if len(layers) < len(parts) or any(layer.crs != layers[0].crs for layer in layers):
        raise InputError(
            f"{listing(part.name for part in parts)} must all be layers in one CRS to be read "
            "as one. Export them again."
        )
    return _concatenate(layers)


def has_other_columns(first: Sheet, second: Sheet) -> bool:
    """Return whether the second table describes other things, rather than more records.

    It does so if it has a new column, and the tables share at most half of all their columns.
    The id and the coordinates are not counted.
    """
    first_names, second_names = (
        {*sheet.columns, *map(name_key, sheet.unread)} - {"plot_id", "x", "y"}
        for sheet in (first, second)
    )
    shared, all_names = first_names & second_names, first_names | second_names
    return bool(second_names - first_names) and len(shared) <= len(all_names) / 2


def join_plot_tables(parts: list[Sheet], findings: Findings) -> Sheet:
    """Stack the tables of different plots, and join those of the same plots by id."""
    stacks: list[list[Sheet]] = []
    for part in parts:
        for stack in stacks:
            if _has_more_plots(stack[0], part):
                stack.append(part)
                break
        else:
            stacks.append([part])
    # A layer comes first, so that the plots keep their shapes.
    sheet, *sides = sorted(map(stack_tables, stacks), key=lambda table: table.geometry is None)
    for side in sides:
        sheet = _join_plot_columns(sheet, side, findings)
    return sheet


def _join_plot_columns(sheet: Sheet, side: Sheet, findings: Findings) -> Sheet:
    """Add the columns of a side table to the plots, after applying ``where`` to its rows."""
    for table in (sheet, side):
        if "plot_id" not in table.columns:
            raise InputError(f"{table.name} has no column plot_id, by which to join it. Add one.")
    where = {
        name: value for name, value in side.source.where.items() if find_name(name, side.cells)
    }
    side = with_plot_ids(replace(side, source=replace(side.source, where=where)), Findings())
    side = select_rows(side, Findings())
    ids = with_plot_ids(sheet, Findings()).text("plot_id")
    side_ids = as_spelled_in(side.text("plot_id"), ids).fillna(side.text("plot_id"))
    side = replace(side, cells=side.cells.drop(columns=side.columns["plot_id"].header))
    return _join_columns(sheet, ids, side, side_ids, "plot", findings)


def _has_more_plots(first: Sheet, second: Sheet) -> bool:
    """Return whether the second table belongs below the first, rather than beside it."""
    if set(map(name_key, first.cells)) == set(map(name_key, second.cells)):
        return True
    shares_plots = as_spelled_in(second.text("plot_id"), first.text("plot_id")).notna().any()
    return not shares_plots and not has_other_columns(first, second)


def join_tree_tables(parts: list[Sheet], findings: Findings) -> Sheet:
    """Stack the tables that have diameters, and join any others to them by tree or by FVS stand."""
    designs = [part for part in parts if is_design_table(part)]
    if 0 < len(designs) < len(parts):
        # FVS's tables of the design are joined last: that of the stands, and then of the points.
        sheet = join_tree_tables([part for part in parts if not is_design_table(part)], findings)
        for is_of_points in (False, True):
            if tables := [table for table in designs if lists_points(table) == is_of_points]:
                sheet = with_design_table(sheet, stack_tables(tables), findings)
        return sheet
    tree_tables, sides = [], []
    for part in parts:
        if "dbh_cm" in part.columns or has_diameters(part.cells.columns):
            tree_tables.append(part)
        else:
            sides.append(part)
    if len({status_quantity(part) for part in tree_tables} - {None}) > 1:
        raise InputError(
            f"{listing(part.name for part in tree_tables)} tell dead trees in different ways. "
            "Give them all a column status."
        )
    if not (tree_tables and sides):
        return stack_tables(parts)
    sheet, side = stack_tables(tree_tables), stack_tables(sides)
    if not all({"plot_id", "tree_id"} <= table.columns.keys() for table in (sheet, side)):
        raise InputError(
            f"{listing(part.name for part in sides)} has no diameters, nor a plot_id and tree_id "
            "by which to add its columns to the trees. Name its columns as in the other tables "
            "of [trees], or leave it out."
        )
    if sheet.convention is NEON_TREES:
        # A tree is mapped again when it is identified anew, and the last record stands.
        rows_by_date = side.column_text("date").sort_values().index
        is_superseded = side.text("tree_id")[rows_by_date].duplicated(keep="last")
        side = side.keep_rows(~is_superseded.sort_index())
    ids, side_ids = (table.text("plot_id") + " " + table.text("tree_id") for table in (sheet, side))
    return _join_columns(sheet, ids, side, side_ids, "tree", findings)


def _join_columns(
    sheet: Sheet, ids: pd.Series, side: Sheet, side_ids: pd.Series, noun: str, findings: Findings
) -> Sheet:
    """Return the sheet with those columns of a side table that it does not have yet.

    ``noun`` says what the ids name, and is "plot" or "tree".
    """
    side_rows = _match_rows(sheet, ids, side, side_ids, noun, findings)
    new_headers = [header for header in side.cells if find_name(header, sheet.cells) is None]
    shared_headers = side.cells.columns.drop(new_headers)
    advice = f"{side.name} is joined to {sheet.name} by {noun}."
    if len(shared_headers):
        advice += f" {listing(shared_headers)}: read from the latter."
    findings.advise(advice)

    def aligned(frame: pd.DataFrame) -> pd.DataFrame:
        return frame.reindex(side_rows).set_axis(side_rows.index)

    cells = sheet.cells.join(aligned(side.cells[new_headers]).fillna(""))
    side_origin = aligned(side.origin()).fillna(sheet.origin()).astype({"row": int})
    # The key None stands for all columns that have no origin of their own.
    origins = {None: sheet.origin(), **sheet.origins} | dict.fromkeys(new_headers, side_origin)
    # A new column may supply a quantity, but does not replace one whose unit is known already.
    matches = sheet.layout.match(cells.columns, sheet.source.columns)
    columns = {quantity: candidates[0] for quantity, candidates in matches.items()}
    columns |= {quantity: column for quantity, column in sheet.columns.items() if column.factor}
    return replace(
        sheet, cells=cells, columns=columns, stored=sheet.stored | side.stored, origins=origins
    )


def _match_rows(
    sheet: Sheet, ids: pd.Series, side: Sheet, side_ids: pd.Series, noun: str, findings: Findings
) -> pd.Series:
    """Return the side table's row for each row of the sheet, and note the ids without a match."""
    side.refuse(
        side_ids.duplicated(keep=False) & side_ids.isin(ids),
        None,
        f"a {noun} comes again, so the table cannot be joined to {sheet.name}. Keep one row each.",
    )
    first_ids = side_ids.drop_duplicates()
    row_by_id = first_ids.index.to_series(index=first_ids)
    side_rows = ids.map(row_by_id)
    if side_rows.isna().all():
        raise InputError(
            f"No {noun} of {side.name} ({listing(side_ids, 3) or 'it has none'}) is in "
            f"{sheet.name} ({listing(ids.unique(), 3)}). Give both tables the same ids."
        )

    def note_absent(absent_ids: pd.Series, listed_in: Sheet, absent_from: Sheet) -> None:
        if len(absent_ids):
            count, names = counted(absent_ids.nunique(), noun), listing(absent_ids.unique(), 6)
            findings.note(f"{absent_from.name} lacks {count} of {listed_in.name}: {names}.")

    # A side table of trees often lists more than were measured, which is not worth a note.
    if noun == "plot":
        note_absent(side_ids[~side_ids.isin(ids)], listed_in=side, absent_from=sheet)
    note_absent(ids[side_rows.isna()], listed_in=sheet, absent_from=side)
    return side_rows
