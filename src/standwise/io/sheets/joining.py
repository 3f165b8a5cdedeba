"""Several tables as one sheet: more rows below, or more columns beside."""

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
    """Tables of one kind below each other, under the headers that the first to have them uses."""
    first = parts[0]
    if len(parts) == 1:
        return first
    columns, headers, frames = dict(first.columns), {name_key(own): own for own in first.cells}, []
    for part in parts:
        names = {own: headers.setdefault(name_key(own) or own, own) for own in part.cells}
        for quantity, column in part.columns.items():
            common = columns.setdefault(quantity, replace(column, header=names[column.header]))
            if common.factor != column.factor:
                raise InputError(
                    f"{part.name} has '{column.header}' where another table of the "
                    f"{first.layout.section} has '{common.header}'. Give all the same unit."
                )
            names[column.header] = common.header
        cells = part.cells.rename(columns=names)
        frames.append(cells.loc[:, ~cells.columns.duplicated()])
    paths = list(dict.fromkeys(part.source.path.name for part in parts))
    return replace(
        first,
        name=listing(paths, 3),
        cells=_below(frames).fillna(""),
        columns=columns,
        geometry=_stacked_shapes(parts),
        stored=frozenset().union(*(part.stored for part in parts)),
        origins={None: _below([part.origin() for part in parts])},
    )


def _below(frames: list[pd.DataFrame]) -> pd.DataFrame:
    frame = pd.concat(frames)
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))


def _stacked_shapes(parts: list[Sheet]) -> pd.Series | None:
    layers = [part.geometry for part in parts if part.geometry is not None]
    if not layers:
        return None
    if len(layers) < len(parts) or any(layer.crs != layers[0].crs for layer in layers):
        raise InputError(
            f"{listing(part.name for part in parts)} must all be layers in one CRS to be read "
            "as one. Export them again."
        )
    return _below(layers)


def has_other_columns(first: Sheet, second: Sheet) -> bool:
    """Whether two tables tell different things, rather than the same of different records."""
    ours, theirs = (
        {*sheet.columns, *map(name_key, sheet.unread)} - {"plot_id", "x", "y"}
        for sheet in (first, second)
    )
    return bool(theirs - ours) and len(ours & theirs) <= len(ours | theirs) / 2


def join_plot_tables(parts: list[Sheet], findings: Findings) -> Sheet:
    """Tables of different plots are stacked, and those of the same plots joined by id."""
    kinds: list[list[Sheet]] = []
    for part in parts:
        kind = next((kind for kind in kinds if _continues(kind[0], part)), None)
        kinds.append([part]) if kind is None else kind.append(part)
    # A layer comes first, so that the plots keep their shapes.
    sheet, *sides = sorted(map(stack_tables, kinds), key=lambda kind: kind.geometry is None)
    for side in sides:
        if lacking := [table.name for table in (sheet, side) if "plot_id" not in table.columns]:
            raise InputError(f"{lacking[0]} has no column plot_id, by which to join it. Add one.")
        where = {name: v for name, v in side.source.where.items() if find_name(name, side.cells)}
        side = with_plot_ids(replace(side, source=replace(side.source, where=where)), Findings())
        side = select_rows(side, Findings())
        ids = with_plot_ids(sheet, Findings()).text("plot_id")
        keys = as_spelled_in(side.text("plot_id"), ids).fillna(side.text("plot_id"))
        own = side.cells.columns.drop(side.columns["plot_id"].header)
        sheet = _beside(sheet, ids, replace(side, cells=side.cells[own]), keys, "plot", findings)
    return sheet


def _continues(first: Sheet, second: Sheet) -> bool:
    if set(map(name_key, first.cells)) == set(map(name_key, second.cells)):
        return True
    is_same_plots = as_spelled_in(second.text("plot_id"), first.text("plot_id")).notna().any()
    return not is_same_plots and not has_other_columns(first, second)


def join_tree_tables(parts: list[Sheet], findings: Findings) -> Sheet:
    """Tables with diameters are stacked. Any other adds columns, by tree or by FVS stand."""
    designs = [part for part in parts if is_design_table(part)]
    if 0 < len(designs) < len(parts):
        sheet = join_tree_tables([part for part in parts if not is_design_table(part)], findings)
        for is_of_points in (False, True):
            if tables := [table for table in designs if lists_points(table) == is_of_points]:
                sheet = with_design_table(sheet, stack_tables(tables), findings)
        return sheet
    is_main = ["dbh_cm" in part.columns or has_diameters(part.cells.columns) for part in parts]
    mains = [part for part, main in zip(parts, is_main, strict=True) if main]
    sides = [part for part, main in zip(parts, is_main, strict=True) if not main]
    if len({status_quantity(part) for part in mains} - {None}) > 1:
        raise InputError(
            f"{listing(part.name for part in mains)} tell dead trees in different ways. Give them "
            "all a column status."
        )
    if not (mains and sides):
        return stack_tables(parts)
    sheet, side = stack_tables(mains), stack_tables(sides)
    if not all({"plot_id", "tree_id"} <= table.columns.keys() for table in (sheet, side)):
        raise InputError(
            f"{listing(part.name for part in sides)} has no diameters, nor a plot_id and tree_id "
            "by which to add its columns to the trees. Name its columns as in the other tables "
            "of [trees], or leave it out."
        )
    if sheet.convention is NEON_TREES:
        # A tree is mapped again when it is identified anew, and the last record stands.
        last = side.text("tree_id")[side.column_text("date").sort_values().index].duplicated(
            keep="last"
        )
        side = side.keep_rows(~last.sort_index())
    ids, keys = (table.text("plot_id") + " " + table.text("tree_id") for table in (sheet, side))
    return _beside(sheet, ids, side, keys, "tree", findings)


def _beside(
    sheet: Sheet, ids: pd.Series, side: Sheet, keys: pd.Series, noun: str, findings: Findings
) -> Sheet:
    """The sheet with the further columns of another table, whose ``keys`` match its ``ids``."""
    side.refuse(
        keys.duplicated(keep=False) & keys.isin(ids),
        None,
        f"a {noun} comes again, so the table cannot be joined to {sheet.name}. Keep one row each.",
    )
    rows = ids.map(keys.index.to_series(index=keys)[~keys.duplicated().to_numpy()])
    if rows.isna().all():
        raise InputError(
            f"No {noun} of {side.name} ({listing(keys, 3) or 'it has none'}) is in {sheet.name} "
            f"({listing(ids.unique(), 3)}). Give both tables the same ids."
        )
    for table, other, absent in (
        (side, sheet, keys[~keys.isin(ids)]),
        (sheet, side, ids[rows.isna()]),
    ):
        if len(absent) and (noun == "plot" or table is sheet):
            count, names = counted(absent.nunique(), noun), listing(absent.unique(), 6)
            findings.note(f"{other.name} lacks {count} of {table.name}: {names}.")
    added = [own for own in side.cells if find_name(own, sheet.cells) is None]
    both = side.cells.columns.drop(added)
    findings.advise(
        f"{side.name} is joined to {sheet.name} by {noun}."
        + f" {listing(both)}: read from the latter." * bool(len(both))
    )
    cells = sheet.cells.join(side.cells[added].reindex(rows).set_axis(rows.index).fillna(""))
    origin = side.origin().reindex(rows).set_axis(rows.index).fillna(sheet.origin())
    origins = {None: sheet.origin(), **sheet.origins}
    origins |= dict.fromkeys(added, origin.astype({"row": int}))
    matches = sheet.layout.match(cells.columns, sheet.source.columns)
    known = {name: column for name, column in sheet.columns.items() if column.factor}
    columns = {name: found[0] for name, found in matches.items()} | known
    return replace(
        sheet, cells=cells, columns=columns, stored=sheet.stored | side.stored, origins=origins
    )
