"""Make the report's small tables, as text that is ready to print.

An *amount* is an attribute per area, which has a total. A *tree mean*, such as QMD, has none. A
*margin* is half the width of a 90% interval.
"""

from dataclasses import dataclass

import pandas as pd

from standwise.estimation.diagnostics import is_much_extrapolated
from standwise.report.content import Content
from standwise.report.intervals import relative_interval, sides_pct
from standwise.report.numbers import (
    ShownAttribute,
    decimals_for,
    number,
    percent,
)
from standwise.report.remarks import MODEL_NAMES, ordered_scores, scored_trees, stock_part_names
from standwise.report.stand_table import area_decimals_of

_SUMMARY_HEADINGS = ["Minimum", "Median", "Mean", "Maximum", "Standard deviation"]
_METRICS = {
    "height_max": "Highest return (m)",
    "p90": "90th height percentile (m)",
    "p50": "Median height (m)",
    "p30": "30th height percentile (m)",
    "height_sd": "Standard deviation of heights (m)",
    "cover": "Canopy cover (%)",
    "no_foliage": "Share of returns without foliage, a proxy",
}


@dataclass(frozen=True)
class Table:
    """A table of texts. Its first ``word_columns`` columns hold words, and the others numbers."""

    header: list[str]
    rows: list[list[str]]
    word_columns: int = 1


@dataclass(frozen=True)
class Headline:
    """An attribute's mean and total over the whole area; the total is empty if it has none."""

    attribute: ShownAttribute
    mean: str
    total: str
    margin: str
    """The 90% interval in percent, which is the same for the mean and the total."""


def stock_score_table(content: Content) -> Table:
    """Return the RMSE of each species and size class, beside that of the plots' average mix."""
    if (scores := content.validation_stock) is None:
        return Table([], [])
    unit, columns = content.measures["basal_area"].unit, ["mean", "rmse", "plain_mix_rmse"]
    header = ["Basal area of", f"Plots' mean ({unit})", "RMSE", "RMSE of the average mix"]
    values = zip(stock_part_names(content), scores[columns].to_numpy(), strict=True)
    return Table(header, [[name, *(number(value, 1) for value in row)] for name, row in values])


def headlines(content: Content, attributes: list[ShownAttribute]) -> list[Headline]:
    """Return a headline for each of these attributes that has an estimate."""
    overall, lines = content.overall, []
    sides = sides_pct(overall)
    for attribute in attributes:
        row = overall.loc[attribute.name]
        if pd.isna(row["mean"]):
            continue
        (mean,) = attribute.mean_texts(row)
        (total,) = attribute.total_texts(row) if attribute.has_total else [""]
        below, above = sides.loc[attribute.name]
        lines.append(Headline(attribute, mean, total, relative_interval(below, above, 1)))
    return lines


def group_table(content: Content, attributes: list[ShownAttribute]) -> Table:
    """Return a table of the groups of stands, with the totals of amounts and the tree means."""
    totals = content.totals[content.totals["area"] != "all"]
    areas = totals.groupby("area", sort=False)["mapped_area"].max()
    header = ["Group", f"Mapped area ({content.measures['area'].unit})"]
    decimals = decimals_for(areas)
    columns = [list(map(str, areas.index)), [number(area, decimals) for area in areas]]
    for attribute in attributes:
        figures = (
            totals[totals["attribute"] == attribute.name].set_index("area").reindex(areas.index)
        )
        if attribute.has_total:
            header.append(attribute.total_heading)
            columns.append(attribute.total_texts(figures))
        else:
            header.append(attribute.heading)
            columns.append(attribute.mean_texts(figures))
    return Table(header, [list(row) for row in zip(*columns, strict=True)])


def design_table(content: Content, attributes: list[ShownAttribute]) -> Table:
    """Return the design-based estimates beside the map's means. It has no rows without them."""
    header = ["Attribute", "Map's mean", "Corrected mean", "Its 90% interval", "They agree"]
    if content.design_check is None:
        return Table(header, [])
    check = content.design_check.dropna(subset="mean").set_index("attribute")
    rows = []
    for attribute in attributes:
        if attribute.name in check.index:
            estimate = check.loc[attribute.name]
            rows.append(
                [
                    attribute.heading,
                    attribute.text(content.overall["mean"][attribute.name]),
                    attribute.text(estimate["mean"]),
                    attribute.interval(estimate["mean"], estimate["mean_se"]),
                    "no" if attribute.name in content.diagnostics.design_disagreements else "yes",
                ]
            )
    return Table(header, rows)


def validation_table(content: Content, attributes: list[ShownAttribute]) -> Table:
    """Return the validation's scores, with a row for each attribute and model."""
    header = ["Attribute", "Model", "Plots", "RMSE", "RMSE %", "Bias", "R²", "Intervals held"]
    rows = []
    for attribute in attributes:
        heading = attribute.heading
        for scores in ordered_scores(content, attribute).itertuples():
            rows.append(
                [
                    heading,
                    MODEL_NAMES.get(scores.Index, scores.Index),
                    number(scores.n, 0),
                    attribute.text(scores.rmse),
                    percent(scores.rmse_pct, 1),
                    attribute.text(scores.bias),
                    number(scores.r2, 2),
                    percent(100 * scores.pic90),
                ]
            )
            heading = ""  # only an attribute's first row names it
    return Table(header, rows, word_columns=2)


def diameter_tables(content: Content) -> list[Table]:
    """Return tables of the indices H and I, with a row for each set of trees, by model.

    Both indices score predicted diameter distributions. H is the share of their variation among
    the plots that is explained, so higher is better. I is an error, so lower is better.
    """
    scores = content.validation_diameters
    if scores is None or scores.empty:
        return []
    trees = scored_trees(content)
    models = scores["model"].unique()
    tables = []
    for index, decimals in (("H", 2), ("I", 3)):
        values = scores.pivot(index="trees", columns="model", values=index).loc[trees, models]
        rows = [
            [
                "All trees" if name == "all" else str(name),
                *(number(value, decimals) for value in row),
            ]
            for name, *row in values.itertuples()
        ]
        tables.append(
            Table([f"Index {index}", *(MODEL_NAMES.get(model, model) for model in models)], rows)
        )
    return tables


def plot_table(content: Content, attributes: list[ShownAttribute]) -> Table:
    """Return a summary of the field measurements, after Table 1 of Strunk et al. (2017)."""
    plots = content.used_plots
    rows = [
        _summary_row(attribute.heading, plots[attribute.name])
        for attribute in attributes
        if attribute.name in plots
    ]
    if content.trees is not None and len(content.trees):
        label = f"Diameter of the measured trees ({content.measures['dbh'].unit})"
        rows.append(_summary_row(label, content.trees["dbh"]))
    return Table(["Measured in the field", *_SUMMARY_HEADINGS], rows)


def metric_table(content: Content) -> Table:
    """Return a summary of the plots' lidar metrics, after Table 3 of Strunk et al. (2017)."""
    plots = content.used_plots
    rows = [_summary_row(label, plots[name]) for name, label in _METRICS.items() if name in plots]
    return Table(["Measured by lidar", *_SUMMARY_HEADINGS], rows)


def extrapolation_table(content: Content) -> Table:
    """Return the stands that are much unlike the plots, with the largest share first."""
    header = ["Stand", f"Area ({content.measures['area'].unit})", "Unlike the plots"]
    if content.stands is None:
        return Table(header, [])
    stands = content.stands[is_much_extrapolated(content.stands)]
    worst = stands.sort_values(["extrapolated_pct", "area"], ascending=False)
    area_decimals = area_decimals_of(content.stands)
    columns = worst["stand_id"], worst["area"], worst["extrapolated_pct"]
    rows = [
        [str(name), number(area, area_decimals), percent(pct)]
        for name, area, pct in zip(*columns, strict=True)
    ]
    return Table(header, rows)


def unused_plot_table(content: Content) -> Table:
    """Return the plots that were left out of the model, with a row for each reason."""
    unused = content.plots[content.plots["status"] != "ok"]
    rows = [
        [str(reason), ", ".join(map(str, plots.index)), f"{len(plots):,}"]
        for reason, plots in unused.groupby("status")
    ]
    return Table(["Reason", "Plots left out of the model", "Count"], rows, word_columns=2)


def _summary_row(label: str, values: pd.Series) -> list[str]:
    """Return a row with the label and the statistics in ``_SUMMARY_HEADINGS``."""
    summary = values.dropna().astype(float).agg(["min", "median", "mean", "max", "std"])
    return [label, *(number(value, decimals_for(values)) for value in summary)]
