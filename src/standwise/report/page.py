"""Write the report: one HTML file that needs no network and prints well.

The other modules of this package make its tables, charts, maps and sentences. This one hands them
to the Jinja template ``templates/page.html``, which includes the other templates and the scripts.
"""

from datetime import date
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from standwise.estimation.diagnostics import STAND_EXTRAPOLATED_PCT
from standwise.notes import counted
from standwise.report import (
    charts,
    plot_estimates,
    plot_sheets,
    remarks,
    stand_sheets,
    stock_table,
    tables,
    terms,
)
from standwise.report.annex import annex
from standwise.report.cell_readings import cell_readings
from standwise.report.change import change_section, stand_changes
from standwise.report.content import Content
from standwise.report.error_sources import error_tables
from standwise.report.maps import draw_cell_maps, draw_stand_map
from standwise.report.numbers import (
    ShownAttribute,
    attributes_of,
    leading_attributes,
    number,
    percent,
    size_in_words,
)
from standwise.report.selection import selection_page
from standwise.report.species_labels import with_species_labels
from standwise.report.stand_table import (
    StandColumn,
    column_texts,
    hide_tree_means_of_bare_stands,
    species_stands,
    stand_columns,
)
from standwise.report.verdict import limit_of_check, verdict

_ZOOM_LEVELS = 8
"""Each level of the stand map doubles its scale."""
_MAX_ROWS_WITHOUT_SCRIPTS = 200


def write_report(path: str | Path, content: Content) -> None:
    """Write the report of an inventory."""
    content = with_species_labels(hide_tree_means_of_bare_stands(content))
    Path(path).write_text(render("page.html", _context(content)), encoding="utf-8")


def render(template: str, context: dict[str, Any]) -> str:
    """Return a template filled with the variables in ``context``. All text is escaped as HTML."""
    environment = Environment(
        loader=PackageLoader("standwise.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(number=number, percent=percent, counted=counted, size=size_in_words)
    # Data for the scripts is written as compact JSON, in which a record becomes its fields.
    environment.policies["json.dumps_kwargs"] = {
        "separators": (",", ":"),
        "allow_nan": False,
        "ensure_ascii": False,
        "default": vars,
    }
    return environment.get_template(template).render(context)


def _context(content: Content) -> dict[str, Any]:
    """Return the variables that the report's templates use."""
    attributes = attributes_of(content)
    leading = leading_attributes(content, attributes)
    layout = stock_table.stock_layout(content, attributes)
    feet = content.measures["height"].unit == "ft"
    cell_maps = draw_cell_maps(content, attributes)
    return {
        "content": content,
        "attributes": attributes,
        "today": date.today(),
        "feet": feet,
        "model_names": remarks.MODEL_NAMES,
        "min_plots_per_species": remarks.MIN_PLOTS_PER_SPECIES,
        "max_sheets": stand_sheets.MAX_SHEETS,
        "stand_extrapolated_pct": STAND_EXTRAPOLATED_PCT,
        "model_cautions": remarks.model_cautions(content, attributes),
        "cautions": remarks.total_cautions(content, attributes),
        "small_area_summary": remarks.small_area_summary(content, attributes[0]),
        "headlines": tables.headlines(content, leading),
        "tree_means": tables.headlines(
            content, [attribute for attribute in attributes if not attribute.has_total]
        ),
        "layout": layout,
        "selection": selection_page(content, layout),
        "stock_cells": stock_table.forest_stock(content, layout),
        "species_shares": stock_table.species_shares(content, layout),
        "group_table": tables.group_table(content, leading),
        "counted_trees": terms.counted_trees(content),
        "height_remark": terms.height_remark(content),
        "meanings": terms.meanings(content, attributes),
        "from_plots": plot_estimates.tables_of(content, attributes, leading),
        "design_table": tables.design_table(content, attributes),
        "check_limit": limit_of_check(content.dates),
        "error_tables": error_tables(content, leading),
        "cell_maps": cell_maps,
        "cell_readings": cell_maps and cell_readings(content, attributes, cell_maps),
        **_stand_context(content, attributes, leading, layout, feet),
        "change": change_section(content, attributes, leading, cell_maps),
        "verdict": verdict(content, attributes, layout),
        "annex": annex(content, attributes, leading),
        "accuracy": [_accuracy_card(content, attribute) for attribute in attributes],
        "validation_table": tables.validation_table(content, attributes),
        "stock_remarks": remarks.stock_remarks(content),
        "stock_scores": tables.stock_score_table(content),
        "diameter_remarks": remarks.diameter_remarks(content),
        "diameter_tables": tables.diameter_tables(content),
        "density_charts": charts.density_charts(content),
        "example_charts": charts.example_charts(content),
        **_plot_context(content, attributes),
        "plot_table": tables.plot_table(content, attributes),
        "metric_table": tables.metric_table(content),
        "species_charts": charts.species_charts(content),
        "profile_charts": charts.profile_charts(content),
        "extrapolation_table": tables.extrapolation_table(content),
        "unused_plot_table": tables.unused_plot_table(content),
    }


def _stand_context(
    content: Content,
    attributes: list[ShownAttribute],
    leading: list[ShownAttribute],
    layout: stock_table.StockLayout,
    feet: bool,
) -> dict[str, Any]:
    """Return the variables for the stand table, the stand map and the stands' sheets.

    A stand's *sheet* is its one-page summary. ``stand_data`` goes into the page as JSON, from which
    the scripts draw all three. With too many stands, there is only a table of the leading
    attributes.
    """
    stands = content.stands
    if stands is None or stands.empty:
        return {"stand_data": None, "stand_map": None}
    has_sheets = len(stands) <= stand_sheets.MAX_SHEETS
    columns = stand_columns(content, attributes if has_sheets else leading, leading)
    names = stands["stand_id"].astype(str).tolist()
    data = {
        "names": names,
        "keys": list(columns),
        "columns": columns,
        "species": species_stands(content),
        "doubtful": np.flatnonzero(stand_sheets.has_cautions(stands)).tolist(),
    }
    context = {
        "stand_data": data,
        "plain_stands": _table_without_scripts(names, columns),
        "stand_map": None,
    }
    if not has_sheets:
        return context
    stand_map = draw_stand_map(content, attributes)
    data["map"] = {
        "circles": stand_map.circles,
        "classes": stand_map.classes,
        "colours": [legend.colours for legend in stand_map.legends],
        "scaleBars": [stand_map.sheet.scale_bar(feet, 2**level) for level in range(_ZOOM_LEVELS)],
    }
    data["sheets"] = {
        "stocks": stock_table.stand_stocks(content, layout),
        "cautions": stand_sheets.stand_cautions(stands),
        "changes": stand_changes(content, attributes, leading),
        "distributions": stand_sheets.distributions_of(content),
        "units": {name: content.measures[name].unit for name in ("stems", "dbh")},
    }
    return context | {"stand_map": stand_map}


def _plot_context(content: Content, attributes: list[ShownAttribute]) -> dict[str, Any]:
    """Return the variables for the list of plots and their sheets."""
    sheets = plot_sheets.plot_sheets(content, attributes)
    return {
        "plot_data": sheets,
        "worst_plots": sheets and plot_sheets.worst_plot_table(sheets),
        "listed_plots": plot_sheets.LISTED_PLOTS,
    }


def _table_without_scripts(names: list[str], columns: dict[str, StandColumn]) -> tables.Table:
    """Return a table of the first stands, for previews in mail programs, which run no scripts."""
    shown = [column for column in columns.values() if not column.is_extra]
    word_columns = [column for column in shown if column.names]
    number_columns = [column for column in shown if not column.names]
    shown = word_columns + number_columns
    headings = [
        f"{column.heading} ({column.unit})" if column.unit else column.heading for column in shown
    ]
    texts_by_column = [names, *map(column_texts, shown)]
    all_rows = zip(*texts_by_column, strict=True)
    rows = [list(row) for row in islice(all_rows, _MAX_ROWS_WITHOUT_SCRIPTS)]
    return tables.Table(["Stand", *headings], rows, word_columns=1 + len(word_columns))


def _accuracy_card(content: Content, attribute: ShownAttribute) -> dict[str, Any]:
    """Return what the Accuracy section shows of an attribute: a chart, remarks and the RMSEs."""
    scores = remarks.ordered_scores(content, attribute)
    sentences = remarks.accuracy_remarks(content, attribute)
    return {
        "attribute": attribute,
        "image": charts.scatter_chart(content.plot_predictions, attribute),
        "remarks": sentences,
        "has_warning": any(remark.is_warning for remark in sentences),
        "errors": scores["rmse"].to_dict(),
    }
