"""The report: one HTML file that needs no network and prints well."""

from datetime import date
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from standwise.estimation.diagnostics import STAND_EXTRAPOLATED_PCT
from standwise.notes import counted
from standwise.report import charts, remarks, stand_sheets, stock_table, tables, terms
from standwise.report.content import Content
from standwise.report.maps import draw_cell_maps, draw_stand_map
from standwise.report.numbers import (
    ShownAttribute,
    attributes_of,
    leading_attributes,
    number,
    percent,
    size_in_words,
)
from standwise.report.species_labels import with_species_labels
from standwise.report.stand_table import (
    StandColumn,
    column_texts,
    hide_tree_means_of_bare_stands,
    stand_columns,
)

_ZOOM_LEVELS = 8
_MOST_ROWS_WITHOUT_SCRIPTS = 200


def write_report(path: str | Path, content: Content) -> None:
    """Write the report of an inventory."""
    page = render(
        "page.html", _context(with_species_labels(hide_tree_means_of_bare_stands(content)))
    )
    Path(path).write_text(page, encoding="utf-8")


def render(template: str, context: dict[str, Any]) -> str:
    environment = Environment(
        loader=PackageLoader("standwise.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(number=number, percent=percent, counted=counted, size=size_in_words)
    environment.policies["json.dumps_kwargs"] = {
        "separators": (",", ":"),
        "allow_nan": False,
        "ensure_ascii": False,
        "default": vars,
    }
    return environment.get_template(template).render(context)


def _context(content: Content) -> dict[str, Any]:
    attributes = attributes_of(content)
    leading = leading_attributes(content, attributes)
    layout = stock_table.stock_layout(content, attributes)
    feet = content.measures["height"].unit == "ft"
    return {
        "content": content,
        "attributes": attributes,
        "today": date.today(),
        "feet": feet,
        "model_names": remarks.MODEL_NAMES,
        "fewest_plots": tables.FEWEST_PLOTS,
        "most_sheets": stand_sheets.MOST_SHEETS,
        "much_unlike_pct": STAND_EXTRAPOLATED_PCT,
        "model_cautions": remarks.model_cautions(content, attributes),
        "cautions": remarks.total_cautions(content, attributes),
        "small_area_summary": remarks.small_area_summary(content, attributes[0]),
        "headlines": tables.headlines(content, leading),
        "tree_sizes": tables.headlines(content, [one for one in attributes if not one.has_total]),
        "layout": layout,
        "stock_cells": stock_table.forest_stock(content, layout),
        "species_shares": stock_table.species_shares(content, layout),
        "group_table": tables.group_table(content, leading),
        "counted_trees": terms.counted_trees(content),
        "meanings": terms.meanings(content, attributes),
        "design_table": tables.design_table(content, attributes),
        "cell_maps": draw_cell_maps(content, attributes),
        **_stand_context(content, attributes, leading, layout, feet),
        "accuracy": [_accuracy(content, attribute) for attribute in attributes],
        "validation_table": tables.validation_table(content, attributes),
        "stock_remarks": remarks.stock_remarks(content),
        "stock_scores": tables.stock_score_table(content),
        "diameter_remark": remarks.diameter_remark(content),
        "diameter_tables": tables.diameter_tables(content),
        "density_charts": charts.density_charts(content),
        "example_charts": charts.example_charts(content),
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
    stands = content.stands
    if stands is None or stands.empty:
        return {"stand_data": None, "stand_map": None}
    has_sheets = len(stands) <= stand_sheets.MOST_SHEETS
    columns = stand_columns(content, attributes if has_sheets else leading, leading)
    names = stands["stand_id"].astype(str).tolist()
    data = {
        "names": names,
        "keys": list(columns),
        "columns": columns,
        "doubtful": np.flatnonzero(stand_sheets.has_cautions(stands)).tolist(),
    }
    context = {"stand_data": data, "plain_stands": _plain_table(names, columns), "stand_map": None}
    if not has_sheets:
        return context
    stand_map = draw_stand_map(content, attributes)
    data["map"] = {
        "circles": stand_map.circles,
        "classes": stand_map.classes,
        "colours": [legend.colours for legend in stand_map.legends],
        "scaleBars": [stand_map.sheet.scale_bar(feet, 2**n) for n in range(_ZOOM_LEVELS)],
    }
    data["sheets"] = {
        "stocks": stock_table.stand_stocks(content, layout),
        "cautions": stand_sheets.stand_cautions(stands),
        "distributions": stand_sheets.distributions_of(content),
        "units": {name: content.measures[name].unit for name in ("stems", "dbh")},
    }
    return context | {"stand_map": stand_map}


def _plain_table(names: list[str], columns: dict[str, StandColumn]) -> tables.Table:
    """The first stands, for the previews of mail programs, which run no scripts."""
    shown = sorted((it for it in columns.values() if not it.is_extra), key=lambda it: not it.names)
    rows = islice(zip(names, *map(column_texts, shown), strict=True), _MOST_ROWS_WITHOUT_SCRIPTS)
    header = ["Stand", *(f"{it.heading} ({it.unit})" if it.unit else it.heading for it in shown)]
    return tables.Table(header, list(map(list, rows)), 1 + sum(bool(it.names) for it in shown))


def _accuracy(content: Content, attribute: ShownAttribute) -> dict[str, Any]:
    scores = remarks.ordered_scores(content, attribute)
    sentences = remarks.accuracy_remarks(content, attribute)
    return {
        "attribute": attribute,
        "image": charts.scatter_chart(content.plot_predictions, attribute),
        "remarks": sentences,
        "has_warning": any(remark.is_warning for remark in sentences),
        "errors": scores["rmse"].to_dict(),
    }
