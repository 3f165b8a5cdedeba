"""Figures of the spatial linear model: its variogram, and the study that compares it."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from standwise.report.style import BLUE, GREEN, GREY, MUTED, ORANGE, new_figure, styled


@styled()
def variogram_figure(variogram: pd.DataFrame) -> Figure:
    """Draw the empirical and the fitted variogram of a spatial model's residuals.

    Parameters
    ----------
    variogram
        The table that ``SpatialRegressor.variogram`` returns.

    Returns
    -------
    matplotlib.figure.Figure
        A figure in which each distance bin's marker grows with its number of pairs of plots.
    """
    figure = new_figure(6, 3.6)
    axes = figure.subplots()
    sizes = 10 + 110 * variogram["pairs"] / variogram["pairs"].max()
    axes.scatter("distance", "semivariance", sizes, GREEN, data=variogram, label="Residuals")
    axes.plot("distance", "fitted", color=ORANGE, data=variogram, label="Fitted model")
    axes.set(xlabel="Distance", ylabel="Semivariance", title="Residual variogram")
    axes.set(xlim=(0, None), ylim=(0, None))
    axes.legend(loc="lower right")
    return figure


@styled()
def study_figure(table: pd.DataFrame) -> Figure:
    """Draw the spatial study's results, with a row of panels for each kind of data and sample.

    The panels show the errors of points, the errors of the total, and the intervals' coverage.
    """
    trials = table.groupby(["data", "sample"], sort=False)
    figure = new_figure(9.5, 2.5 * len(trials))
    rows = figure.subfigures(len(trials), squeeze=False)[:, 0]
    for row, ((data, sample), results) in zip(rows, trials, strict=True):
        row.suptitle(
            f"{data.capitalize()} data, {sample} sample", x=0.005, ha="left", weight="bold"
        )
        *error_axes, coverage_axes = row.subplots(1, 3, sharey=True)
        targets = results.groupby("target", sort=False)
        for axes, colour, (target, target_results) in zip(
            error_axes, (BLUE, ORANGE), targets, strict=True
        ):
            # For presence and absence, the study estimates the share of units in place of a sum.
            name = "proportion" if (data, target) == ("binary", "total") else target
            article = "a" if target == "point" else "the"
            _draw_errors(axes, target_results, f"RMSPE of {article} {name}")
            coverage_axes.scatter(
                target_results["pic90"],
                target_results["method"],
                s=22,
                c=colour,
                label=name,
                clip_on=False,
            )
        coverage_axes.axvline(0.9, color=MUTED, linewidth=0.8, linestyle="--", zorder=0)
        coverage_axes.set(title="Coverage of 90% intervals", xlim=(None, 1))
        coverage_axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), handletextpad=0)
        coverage_axes.invert_yaxis()
    return figure


def _draw_errors(axes: Axes, results: pd.DataFrame, title: str) -> None:
    """Draw a bar for each method's root mean squared prediction error, with the lowest in green."""
    errors = results["rmspe"]
    bars = axes.barh(results["method"], errors, color=np.where(errors == errors.min(), GREEN, GREY))
    axes.bar_label(bars, fmt=_format_error, padding=3, color=MUTED)
    axes.set(title=title, xticks=[])
    axes.margins(x=0.25)
    axes.spines["bottom"].set_visible(False)


def _format_error(error: float) -> str:
    return f"{error:,.0f}" if error >= 1000 else f"{error:.4g}"
