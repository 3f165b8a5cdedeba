"""A figure for each table of a comparison. Filled marks are within noise of the best."""

import textwrap
from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from standwise.models.comparison.candidates import Comparison, ScoreTable
from standwise.models.neighbours import DISTANCES
from standwise.report.compare_text import method_labels, row_labels
from standwise.report.style import GREY, INK, PALETTE, new_figure, styled

MOST_ROWS = 40
MOST_ATTRIBUTES = 5
COLOURS = dict(zip(DISTANCES, np.take(PALETTE, [0, 1, 2, 5, 3, 4]).tolist(), strict=True))
MARKERS = dict(zip(DISTANCES, "osDPv^", strict=True))
CRITERIA = {"H": "H", "mean_r2": "Mean R² of the attributes"}


def comparison_figures(comparison: Comparison) -> Iterator[tuple[str, Figure]]:
    """Each figure, with the last part of its file name."""
    for table, scores in comparison.scored_tables():
        name = f"table{table.name}" if table.name.isdigit() else table.name
        yield name, _figure(comparison, table, scores)


@styled()
def _figure(comparison: Comparison, table: ScoreTable, scores: pd.DataFrame) -> Figure:
    if not table.columns:
        figure = _panels(comparison, table, scores)
    elif table.rows == ("k",) and scores["k"].nunique() > 1:
        figure = _lines(comparison.criterion, scores)
    else:
        figure = _dots(comparison.criterion, table, scores)
    shown = scores["distance"].unique() if table.columns else []
    keys = [Line2D([], [], color=COLOURS[n], marker=MARKERS[n], ls="", label=n) for n in shown]
    if not scores["within_noise"].all():
        keys.append(
            Line2D(
                [],
                [],
                color=INK,
                marker="o",
                mfc="white",
                ls="",
                label="behind the best by more than noise",
            )
        )
    else:
        keys.append(Line2D([], [], ls="", label="all within noise of the best"))
    figure.legend(
        handles=keys,
        loc="outside lower center",
        ncols=min(len(keys), 5),
        columnspacing=1,
        handletextpad=0.2,
    )
    figure.suptitle(table.title)
    return figure


def _lines(criterion: str, scores: pd.DataFrame) -> Figure:
    figure = new_figure(7.5, 4)
    axes = figure.subplots()
    for distance, own in scores.groupby("distance", sort=False):
        k = own["k"].to_numpy(float)
        axes.plot(k, own[criterion], color=COLOURS[distance], linewidth=1.2)
        _marks(axes, k, own[criterion], own["within_noise"], distance)
    axes.set(xlabel="Donors (k)", ylabel=CRITERIA[criterion])
    if scores["k"].nunique() <= 12:
        axes.set_xticks(scores["k"].unique().astype(int))
    axes.grid(axis="y")
    return figure


def _dots(criterion: str, table: ScoreTable, scores: pd.DataFrame) -> Figure:
    by_row = scores.groupby(list(table.rows), sort=False, dropna=False)
    row, labels = by_row.ngroup(), row_labels(table, scores)
    if "k" in labels:
        labels["k"] = "k=" + labels["k"]
    if "strata" in labels:
        labels["strata"] = ("by " + labels["strata"]).replace("by none", "no strata")
    names = labels.agg("; ".join, axis=1).groupby(row).first()
    best = scores[criterion].groupby(row).max().fillna(-np.inf)
    shown = best.nlargest(MOST_ROWS).index.sort_values()
    wrapped = [textwrap.fill(name, 52, max_lines=3) for name in names[shown]]
    lines = max(name.count("\n") for name in wrapped) + 1
    figure = new_figure(8, 1.5 + len(shown) * (0.18 + 0.12 * lines))
    axes = figure.subplots()
    distances = list(scores["distance"].unique())
    for distance, own in scores[row.isin(shown)].groupby("distance", sort=False):
        nudge = 0.5 * ((distances.index(distance) + 0.5) / len(distances) - 0.5)
        place = shown.get_indexer(row[own.index]) + nudge
        _marks(axes, own[criterion], place, own["within_noise"], distance)
    _name_rows(axes, wrapped)
    cut = f" (the best {len(shown)} of {len(names)} rows)" if len(shown) < len(names) else ""
    axes.set_xlabel(CRITERIA[criterion] + cut)
    return figure


def _panels(comparison: Comparison, table: ScoreTable, scores: pd.DataFrame) -> Figure:
    """The criterion, and beside it each attribute's RMSE."""
    attributes = list(comparison.attributes.items())[:MOST_ATTRIBUTES]
    figure = new_figure(max(6, 2.6 + 1.6 * len(attributes)), 1.7 + 0.3 * len(scores))
    first, *others = figure.subplots(1, 1 + len(attributes), sharey=True)
    place = np.arange(len(scores))
    _marks(first, scores[comparison.criterion], place, scores["within_noise"], "")
    first.set_xlabel(CRITERIA[comparison.criterion])
    for axes, (name, measure) in zip(others, attributes, strict=True):
        axes.barh(place, scores[f"{name}_rmse"], height=0.55, color=GREY)
        axes.set_title(textwrap.fill(measure.label, 18), size=9)
        axes.set_xlabel(f"RMSE ({measure.unit})" if measure.unit else "RMSE")
        axes.xaxis.set_major_locator(MaxNLocator(3))
        axes.grid(axis="x")
    is_methods = table.rows == ("method",)
    _name_rows(first, method_labels(scores) if is_methods else list(scores[table.rows[0]]))
    first.margins(x=0.12)
    return figure


def _marks(
    axes: Axes,
    x: pd.Series | np.ndarray,
    y: pd.Series | np.ndarray,
    filled: pd.Series,
    distance: str,
) -> None:
    colour = COLOURS.get(distance, INK)
    faces = [colour if close else "white" for close in filled]
    axes.scatter(x, y, 26, faces, marker=MARKERS.get(distance, "o"), edgecolors=colour, zorder=3)


def _name_rows(axes: Axes, names: list[str]) -> None:
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.grid()
