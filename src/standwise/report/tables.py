"""The report's small tables, as text ready to print."""

import math
from dataclasses import dataclass

import pandas as pd

from standwise.estimation.diagnostics import is_much_extrapolated, margin_90_pct
from standwise.report.content import Content
from standwise.report.numbers import (
    MISSING,
    ShownAttribute,
    decimals_for,
    number,
    percent,
    with_margins,
)
from standwise.report.remarks import MODEL_NAMES, ordered_scores, stock_part_names
from standwise.report.stand_table import area_decimals_of

FEWEST_PLOTS = 5
"""The scores of a species on fewer plots are noise, and are not printed."""
_SPREAD = ["Minimum", "Median", "Mean", "Maximum", "Standard deviation"]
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
    """The first ``labels`` columns are words and the rest numbers."""

    header: list[str]
    rows: list[list[str]]
    labels: int = 1


@dataclass(frozen=True)
class Headline:
    """An attribute's mean and total over the whole area; the total is empty if it has none."""

    attribute: ShownAttribute
    mean: str
    total: str
    margin: str
    """In percent of either."""


def stock_score_table(content: Content) -> Table:
    if (scores := content.validation_stock) is None:
        return Table([], [])
    unit, columns = content.measures["basal_area"].unit, ["mean", "rmse", "plain_mix_rmse"]
    header = ["Basal area of", f"Plots' mean ({unit})", "RMSE", "RMSE of the average mix"]
    values = zip(stock_part_names(content), scores[columns].to_numpy(), strict=True)
    return Table(header, [[name, *(number(it, 1) for it in row)] for name, row in values])


def headlines(content: Content, attributes: list[ShownAttribute]) -> list[Headline]:
    overall, found = content.overall, []
    for attribute in attributes:
        row = overall.loc[attribute.name, ["mean", "mean_se", "total", "total_se"]]
        mean, mean_se, total, total_se = row.astype(float)
        if math.isfinite(mean):
            found.append(
                Headline(
                    attribute,
                    with_margins(mean, mean_se, attribute.decimals)[0],
                    attribute.total_texts(total, total_se)[0] if attribute.has_total else "",
                    percent(margin_90_pct(mean, mean_se), 1) if mean else MISSING,
                )
            )
    return found


def group_table(content: Content, attributes: list[ShownAttribute]) -> Table:
    """For each group of stands, the total of attributes that have one, and else the mean."""
    totals = content.totals[content.totals["area"] != "all"]
    areas = totals.groupby("area", sort=False)["mapped_area"].max()
    header = ["Group", f"Mapped area ({content.measures['area'].unit})"]
    decimals = decimals_for(areas)
    columns = [list(map(str, areas.index)), [number(area, decimals) for area in areas]]
    for one in attributes:
        own = totals[totals["attribute"] == one.name].set_index("area").reindex(areas.index)
        if one.has_total:
            header.append(f"{one.label} ({one.measure.total_unit or 'total'})")
            columns.append(one.total_texts(own["total"], own["total_se"]))
        else:
            header.append(one.heading)
            columns.append(with_margins(own["mean"], own["mean_se"], one.decimals))
    return Table(header, [list(row) for row in zip(*columns, strict=True)])


def design_table(content: Content, attributes: list[ShownAttribute]) -> Table:
    header = ["Attribute", "Map's mean", "Corrected mean", "Its 90% interval", "Corrected total"]
    if content.design_check is None:
        return Table(header, [])
    check = content.design_check.dropna(subset="mean").set_index("attribute")
    rows = [
        [
            attribute.heading,
            attribute.text(content.overall["mean"][attribute.name]),
            attribute.text(row["mean"]),
            attribute.interval(row["mean"], row["mean_se"]),
            *attribute.total_texts(row["total"], row["total_se"]),
        ]
        for attribute in attributes
        if attribute.name in check.index
        for row in [check.loc[attribute.name]]
    ]
    return Table(header, rows)


def validation_table(content: Content, attributes: list[ShownAttribute]) -> Table:
    header = ["Attribute", "Model", "Plots", "RMSE", "RMSE %", "Bias", "R²", "Intervals held"]
    rows = [
        [
            "" if position else attribute.heading,
            MODEL_NAMES.get(row.Index, row.Index),
            number(row.n, 0),
            attribute.text(row.rmse),
            percent(row.rmse_pct, 1),
            attribute.text(row.bias),
            number(row.r2, 2),
            percent(100 * row.pic90),
        ]
        for attribute in attributes
        for position, row in enumerate(ordered_scores(content, attribute).itertuples())
    ]
    return Table(header, rows, labels=2)


def diameter_tables(content: Content) -> list[Table]:
    """A table of H and one of I, with a row for each set of trees and a column for each model."""
    scores = content.validation_diameters
    if scores is None or scores.empty:
        return []
    plots = {name: len(densities.observed) for name, densities in content.densities.items()}
    trees = [t for t in scores["trees"].unique() if t == "all" or plots.get(t, 0) >= FEWEST_PLOTS]
    models = scores["model"].unique()
    tables = []
    for index, decimals in (("H", 2), ("I", 3)):
        values = scores.pivot(index="trees", columns="model", values=index).loc[trees, models]
        rows = [
            ["All trees" if name == "all" else str(name), *(number(v, decimals) for v in row)]
            for name, *row in values.itertuples()
        ]
        tables.append(Table([f"Index {index}", *(MODEL_NAMES.get(m, m) for m in models)], rows))
    return tables


def plot_table(content: Content, attributes: list[ShownAttribute]) -> Table:
    """The field measurements, after Table 1 of Strunk et al. (2017)."""
    plots = content.used_plots
    rows = [_spread(a.heading, plots[a.name]) for a in attributes if a.name in plots]
    if content.trees is not None and len(content.trees):
        label = f"Diameter of the measured trees ({content.measures['dbh'].unit})"
        rows.append(_spread(label, content.trees["dbh"]))
    return Table(["Measured in the field", *_SPREAD], rows)


def metric_table(content: Content) -> Table:
    """The plots' lidar metrics, after Table 3 of Strunk et al. (2017)."""
    plots = content.used_plots
    rows = [_spread(label, plots[name]) for name, label in _METRICS.items() if name in plots]
    return Table(["Measured by lidar", *_SPREAD], rows)


def extrapolation_table(content: Content) -> Table:
    """Every stand that is much unlike the plots, the most so first."""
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
    unused = content.plots[content.plots["status"] != "ok"]
    rows = [
        [str(reason), ", ".join(map(str, plots.index)), f"{len(plots):,}"]
        for reason, plots in unused.groupby("status")
    ]
    return Table(["Reason", "Plots left out of the model", "Count"], rows, labels=2)


def _spread(label: str, values: pd.Series) -> list[str]:
    summary = values.dropna().astype(float).agg(["min", "median", "mean", "max", "std"])
    return [label, *(number(value, decimals_for(values)) for value in summary)]
