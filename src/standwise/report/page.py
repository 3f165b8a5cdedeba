"""The report: one HTML file that needs no network and prints well."""

from datetime import date
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from standwise.notes import counted
from standwise.report import charts, tables, verdicts
from standwise.report.content import Content
from standwise.report.maps import StandMap, draw_cell_maps, draw_stand_map
from standwise.report.numbers import ShownAttribute, attributes_of, number, percent
from standwise.report.stand_table import distributions_of, hide_sizes_of_bare_stands, stand_rows

_ZOOM_LEVELS = 6


def write_report(path: str | Path, content: Content) -> None:
    """Write the report of an inventory."""
    page = render("page.html", _context(hide_sizes_of_bare_stands(content)))
    Path(path).write_text(page, encoding="utf-8")


def render(template: str, context: dict[str, Any]) -> str:
    environment = Environment(
        loader=PackageLoader("standwise.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(number=number, percent=percent, counted=counted)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment.get_template(template).render(context)


def _context(content: Content) -> dict[str, Any]:
    attributes = attributes_of(content)
    feet = content.measures["height"].unit == "ft"
    return {
        "content": content,
        "attributes": attributes,
        "today": date.today(),
        "feet": feet,
        "model_names": verdicts.MODEL_NAMES,
        "fewest_plots": tables.FEWEST_PLOTS,
        "cautions": verdicts.cautions(content, attributes),
        "in_brief": verdicts.in_brief(content, attributes[0]),
        "headlines": tables.headlines(content, attributes),
        "group_table": tables.group_table(content, attributes),
        "design_table": tables.design_table(content, attributes),
        "cell_maps": draw_cell_maps(content, attributes),
        **_stand_context(content, attributes, draw_stand_map(content, attributes), feet),
        "accuracy": [_accuracy(content, attribute) for attribute in attributes],
        "validation_table": tables.validation_table(content, attributes),
        "stock_remarks": verdicts.stock_remarks(content),
        "stock_scores": tables.stock_score_table(content),
        "diameter_remark": verdicts.diameter_remark(content),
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
    content: Content, attributes: list[ShownAttribute], stand_map: StandMap | None, feet: bool
) -> dict[str, Any]:
    if stand_map is None:
        return {"stand_map": None}
    distributions = distributions_of(content)
    return {
        "stand_map": stand_map,
        "stand_rows": stand_rows(content.stands, attributes),
        "distributions": distributions,
        "script_data": {
            "classes": stand_map.classes,
            "colours": [legend.colours for legend in stand_map.legends],
            "scaleBars": [stand_map.sheet.scale_bar(feet, 2**n) for n in range(_ZOOM_LEVELS)],
            "units": {name: measure.unit for name, measure in content.measures.items()},
            "distributions": distributions and vars(distributions),
        },
    }


def _accuracy(content: Content, attribute: ShownAttribute) -> dict[str, Any]:
    scores = verdicts.scores_of(content, attribute)
    return {
        "attribute": attribute,
        "image": charts.scatter_chart(content.plot_predictions, attribute),
        "remarks": verdicts.accuracy_remarks(scores, attribute),
        "errors": scores["rmse"].to_dict(),
    }
