"""Draw a figure for each table of a comparison.

A filled mark is a model that is within noise of the best, and a hollow mark one that is not.
``compare_text`` defines *within noise* and the *criterion*, which is the score that is drawn.

A ``ScoreTable`` names the settings that vary along its ``rows`` and its ``columns``. A *distance*
is a way in which k-NN measures how alike two plots are. The layout decides the kind of chart:

- A table without columns gets a panel chart, of the criterion and the attributes' RMSE.
- A table with distances as columns, and several values of k alone as rows, gets a line chart.
- Any other table gets a dot chart.
"""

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

MAX_ROWS = 40
"""A dot chart draws at most this many rows, those with the best scores."""
MAX_ATTRIBUTES = 5
"""A panel chart draws the RMSE of at most this many attributes, the first in the table."""
MAX_K_TICKS = 12
"""With up to this many values of k, each has its own tick."""
LABEL_CHARACTERS = 52
"""A row's label is wrapped at this width."""
COLOURS = dict(zip(DISTANCES, np.take(PALETTE, [0, 1, 2, 5, 3, 4]).tolist(), strict=True))
MARKERS = dict(zip(DISTANCES, "osDPv^", strict=True))
CRITERIA = {"H": "H", "mean_r2": "Mean R² of the attributes"}


def comparison_figures(comparison: Comparison) -> Iterator[tuple[str, Figure]]:
    """Yield the last part of each figure's file name, and the figure."""
    for table, scores in comparison.scored_tables():
        name = f"table{table.name}" if table.name.isdigit() else table.name
        yield name, _table_figure(comparison, table, scores)


@styled()
def _table_figure(comparison: Comparison, table: ScoreTable, scores: pd.DataFrame) -> Figure:
    """Draw one table as the kind of chart that suits its layout, with a legend and a title."""
    if not table.columns:
        figure = _panel_chart(comparison, table, scores)
    elif table.rows == ("k",) and scores["k"].nunique() > 1:
        figure = _line_chart(comparison.criterion, scores)
    else:
        figure = _dot_chart(comparison.criterion, table, scores)
    distances = scores["distance"].unique() if table.columns else []
    handles = [
        Line2D([], [], color=COLOURS[name], marker=MARKERS[name], ls="", label=name)
        for name in distances
    ]
    if not scores["within_noise"].all():
        handles.append(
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
        handles.append(Line2D([], [], ls="", label="all within noise of the best"))
    figure.legend(
        handles=handles,
        loc="outside lower center",
        ncols=min(len(handles), 5),
        columnspacing=1,
        handletextpad=0.2,
    )
    title, attribute_count = table.title, len(comparison.attributes)
    if not table.columns and attribute_count > MAX_ATTRIBUTES:
        title += f"\n(RMSE of the first {MAX_ATTRIBUTES} of {attribute_count} attributes)"
    figure.suptitle(title)
    return figure


def _line_chart(criterion: str, scores: pd.DataFrame) -> Figure:
    """Draw the criterion against k, with a line for each distance."""
    figure = new_figure(7.5, 4)
    axes = figure.subplots()
    for distance, distance_scores in scores.groupby("distance", sort=False):
        k = distance_scores["k"].to_numpy(float)
        axes.plot(k, distance_scores[criterion], color=COLOURS[distance], linewidth=1.2)
        _draw_marks(axes, k, distance_scores[criterion], distance_scores["within_noise"], distance)
    axes.set(xlabel="Donors (k)", ylabel=CRITERIA[criterion])
    if scores["k"].nunique() <= MAX_K_TICKS:
        axes.set_xticks(scores["k"].unique().astype(int))
    axes.grid(axis="y")
    return figure


def _dot_chart(criterion: str, table: ScoreTable, scores: pd.DataFrame) -> Figure:
    """Draw a row of marks for each row of the table, with a mark for each distance.

    Of a long table, only the rows with the best scores are drawn.
    """
    row_numbers = scores.groupby(list(table.rows), sort=False, dropna=False).ngroup()
    names = _row_name_of_each_model(table, scores).groupby(row_numbers).first()
    best_in_row = scores[criterion].groupby(row_numbers).max()
    best_rows = best_in_row.fillna(-np.inf).nlargest(MAX_ROWS).index  # unscored rows come last
    shown_rows = best_rows.sort_values()
    wrapped = [textwrap.fill(name, LABEL_CHARACTERS, max_lines=3) for name in names[shown_rows]]
    lines_per_label = max(name.count("\n") for name in wrapped) + 1
    row_inches = 0.18 + 0.12 * lines_per_label
    figure = new_figure(8, 1.5 + len(shown_rows) * row_inches)
    axes = figure.subplots()
    distances = list(scores["distance"].unique())
    shown_scores = scores[row_numbers.isin(shown_rows)]
    for distance, distance_scores in shown_scores.groupby("distance", sort=False):
        # Spread the distances over the middle half of a row, so that their marks do not overlap.
        offset = 0.5 * ((distances.index(distance) + 0.5) / len(distances) - 0.5)
        y = shown_rows.get_indexer(row_numbers[distance_scores.index]) + offset
        _draw_marks(axes, distance_scores[criterion], y, distance_scores["within_noise"], distance)
    _label_rows(axes, wrapped)
    axis_label = CRITERIA[criterion]
    if len(shown_rows) < len(names):
        axis_label += f" (the best {len(shown_rows)} of {len(names)} rows)"
    axes.set_xlabel(axis_label)
    return figure


def _row_name_of_each_model(table: ScoreTable, scores: pd.DataFrame) -> pd.Series:
    """Return the name of the row that each model is drawn in, such as ``k=5; no strata``."""
    labels = row_labels(table, scores)
    if "k" in labels:
        labels["k"] = "k=" + labels["k"]
    if "strata" in labels:
        labels["strata"] = ("by " + labels["strata"]).replace("by none", "no strata")
    return labels.agg("; ".join, axis=1)


def _panel_chart(comparison: Comparison, table: ScoreTable, scores: pd.DataFrame) -> Figure:
    """Draw a row for each model, with panels for the criterion and the first attributes' RMSE."""
    attributes = list(comparison.attributes.items())[:MAX_ATTRIBUTES]
    figure = new_figure(max(6, 2.6 + 1.6 * len(attributes)), 1.7 + 0.3 * len(scores))
    criterion_axes, *rmse_axes = figure.subplots(1, 1 + len(attributes), sharey=True)
    y = np.arange(len(scores))
    _draw_marks(criterion_axes, scores[comparison.criterion], y, scores["within_noise"], "")
    criterion_axes.set_xlabel(CRITERIA[comparison.criterion])
    for axes, (name, measure) in zip(rmse_axes, attributes, strict=True):
        axes.barh(y, scores[f"{name}_rmse"], height=0.55, color=GREY)
        axes.set_title(textwrap.fill(measure.label, 18), size=9)
        axes.set_xlabel(f"RMSE ({measure.unit})" if measure.unit else "RMSE")
        axes.xaxis.set_major_locator(MaxNLocator(3))
        axes.grid(axis="x")
    is_methods = table.rows == ("method",)
    row_names = method_labels(scores) if is_methods else list(scores[table.rows[0]])
    _label_rows(criterion_axes, row_names)
    criterion_axes.margins(x=0.12)
    return figure


def _draw_marks(
    axes: Axes,
    x: pd.Series | np.ndarray,
    y: pd.Series | np.ndarray,
    filled: pd.Series,
    distance: str,
) -> None:
    """Draw filled or hollow marks in the colour and shape of a distance."""
    colour = COLOURS.get(distance, INK)
    faces = [colour if is_filled else "white" for is_filled in filled]
    axes.scatter(
        x, y, s=26, c=faces, marker=MARKERS.get(distance, "o"), edgecolors=colour, zorder=3
    )


def _label_rows(axes: Axes, names: list[str]) -> None:
    """Label the rows of a chart from the top down."""
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.grid()
