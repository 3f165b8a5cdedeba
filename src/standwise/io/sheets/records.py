"""Read the files that a user names into one sheet, with a row for each record that is to be used.

This is the way into the package. ``read_sheet`` chooses the tables of each file
(``table_choice``), combines them (``joining``), settles the plot ids (``ids``), and keeps the rows
that the user (``selection``) and any inventory programme (``programmes``) ask for, of one visit to
each plot (``visit_choice``).
"""

from dataclasses import replace

from standwise.errors import InputError
from standwise.io.sheets.diameters import with_diameters
from standwise.io.sheets.fia import without_condition_tables
from standwise.io.sheets.fvs_keys import with_listed_plot_ids
from standwise.io.sheets.ids import with_plot_ids, with_tree_plot_ids, without_unused_plots
from standwise.io.sheets.joining import join_plot_tables, join_tree_tables, stack_tables
from standwise.io.sheets.layout import SheetLayout
from standwise.io.sheets.names import as_list, did_you_mean, find_name
from standwise.io.sheets.programmes import (
    published_plots,
    published_trees,
    sampled_plots,
    trees_of_visits,
)
from standwise.io.sheets.selection import select_rows
from standwise.io.sheets.sheet import Sheet, SheetFile
from standwise.io.sheets.table_choice import choose_tables
from standwise.io.sheets.tables import too_many_rows
from standwise.io.sheets.visit_choice import select_trees, with_one_visit_of_plots
from standwise.io.sheets.wide_visits import with_rows_by_year
from standwise.notes import Findings, listing


def read_sheet(
    source: SheetFile, layout: SheetLayout, findings: Findings, plots: Sheet | None = None
) -> Sheet:
    """Read the tables that have the layout's columns as one sheet, or raise an ``InputError``.

    When trees are read, ``plots`` helps to tell which tables, id columns and visits are meant.
    """
    parts = [
        part
        for path in (source.path, *source.further)
        for part in choose_tables(replace(source, path=path), layout, plots, findings)
    ]
    if layout.section == "trees":
        sheet = with_diameters(with_rows_by_year(join_tree_tables(parts, findings)), findings)
        sheet = _require_columns_and_rows(sheet)
        sheet = with_listed_plot_ids(sheet, plots) or with_tree_plot_ids(sheet, plots, findings)
        sheet = trees_of_visits(replace(sheet, unselected=sheet), plots, findings)
        sheet = without_unused_plots(sheet, plots, findings)
        return published_trees(select_trees(sheet, plots, findings), plots, findings)
    if layout.section == "plots":
        parts = without_condition_tables(parts)
        sheet = _require_columns_and_rows(join_plot_tables(parts, findings))
        sheet = with_plot_ids(sheet, findings)
        sheet = select_rows(sampled_plots(replace(sheet, unselected=sheet), findings), findings)
        return published_plots(with_one_visit_of_plots(sheet, findings), findings)
    return select_rows(_require_columns_and_rows(stack_tables(parts)), findings)


def _require_columns_and_rows(sheet: Sheet) -> Sheet:
    """Return the sheet as it is, or raise an error if it lacks a needed column or has no rows."""
    names, layout = list(sheet.cells.columns), sheet.layout
    if not names and sheet.geometry is None:
        raise InputError(f"{sheet.name} is empty. Export it again with its names and records.")
    problems = [
        f"has no column '{header}', which the project file names.{did_you_mean(header, names)}"
        for headers in sheet.source.columns.values()
        for header in as_list(headers)
        if find_name(header, names) is None
    ]
    missing = [quantity for quantity in layout.required if quantity not in sheet.columns]
    if missing and not problems:
        example = ", ".join(f'{quantity} = "..."' for quantity in missing)
        problems.append(
            f"has no column {' or '.join(missing)}. Rename the column that holds it, or name it "
            f"in [{layout.section}] with columns = {{ {example} }}."
        )
    if problems:
        raise InputError(
            f"{sheet.name} {' It '.join(problems)} Its columns are {listing(names, 40)}."
        )
    if len(sheet.cells) > layout.max_rows:
        raise too_many_rows(sheet.source, layout.max_rows)
    if not len(sheet.cells):
        raise InputError(
            f"{sheet.name} has column names but no rows. Export it again with its records."
        )
    return sheet
