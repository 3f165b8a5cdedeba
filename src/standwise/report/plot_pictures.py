"""Prepare what a plot's pictures show: its returns, its trees and its diameter distribution.

The page's script draws them when a sheet is opened. That takes less room than images would, and
almost no time in a run. Lengths are in the report's unit of height, from the plot's centre.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import shapely

from standwise.report.charts import diameter_axis_end
from standwise.report.content import Content, PlotEvidence, ReturnSample
from standwise.report.packing import pack
from standwise.report.style import GREY, PALETTE
from standwise.returns import Returns

MAX_DRAWN_RETURNS = 2500
_HIGHEST_RETURNS = 10
"""So many of a plot's highest returns are always drawn, as one stray return can explain much."""
_POSITION_STEPS = 255
"""A return's position is one of so many steps across the picture, and so takes a byte each way."""
_HEIGHT_STEPS_PER_UNIT = 10


@dataclass(frozen=True)
class DrawnReturns:
    """A plot's returns, from the lowest up."""

    count: int
    """The number of returns that the plot has, drawn or not."""
    packed: str
    """All the eastings, then the northings, and then the heights, as whole numbers of steps."""
    position_step: float
    """The length of a step east or north. They are counted from the picture's south-west corner."""
    height_step: float = 1 / _HEIGHT_STEPS_PER_UNIT


@dataclass(frozen=True)
class PlotPicture:
    """All that the pictures of one plot show."""

    reach: float
    """The distance from the centre to each side of the view from above."""
    outline: str
    """SVG path data, in which y grows northwards. It is empty if the outline is not known."""
    returns: DrawnReturns | None
    trees: list[list[Any]]
    """For each tree, from the thinnest up: its position in ``species``, diameter, height, east,
    north, whether it lives, and whether its height was measured. What is not known is None."""
    diameters: list[list[float]]
    """The middles of the diameter bins, and the observed and predicted percentage of the stems in
    each. It is empty if no diameters were predicted."""


@dataclass(frozen=True)
class PlotPictures:
    """The pictures of some plots, and what they share."""

    plots: dict[int, PlotPicture]
    """The picture of each plot that has one, by its position among all plots."""
    species: list[str]
    colours: list[str]
    units: dict[str, str]


def sample_returns(returns: Returns, plot: int) -> ReturnSample | None:
    """Return a random sample of the returns of the plot at this position, with its highest.

    The result is None if the plot has no returns, or their positions are not known.
    """
    rows = slice(*returns.starts[plot : plot + 2])
    if returns.x is None or returns.y is None or rows.start == rows.stop:
        return None
    points = np.column_stack([returns.x[rows], returns.y[rows], returns.height[rows]])
    points = points[np.lexsort(points.T)]  # By height, whatever the order of the files.
    priorities = np.random.default_rng(0).random(len(points))
    priorities[-_HIGHEST_RETURNS:] = -1
    drawn = np.sort(np.argsort(priorities)[:MAX_DRAWN_RETURNS])
    return ReturnSample(points[drawn], count=len(points))


def plot_pictures(content: Content, evidence: PlotEvidence, plot_ids: pd.Index) -> PlotPictures:
    """Return the pictures of these plots."""
    species: list[str] = []
    trees_by_plot = {}
    if evidence.trees is not None:
        species, trees = _drawn_trees(content, evidence.trees)
        is_pictured = evidence.trees["plot_id"].isin(plot_ids)
        trees_by_plot = dict(list(trees[is_pictured].groupby(evidence.trees["plot_id"])))
    pictures = {
        content.plots.index.get_loc(plot): _picture(
            content, evidence, plot, trees_by_plot.get(plot, pd.DataFrame())
        )
        for plot in plot_ids
    }
    return PlotPictures(
        plots=pictures,
        species=[content.species_labels.get(code, code) or "Trees" for code in species],
        colours=[*PALETTE, *[GREY] * len(species)][: len(species)],
        units={name: content.measures[name].unit for name in ("height", "dbh")},
    )


def _drawn_trees(content: Content, trees: pd.DataFrame) -> tuple[list[str], pd.DataFrame]:
    """Return the species from the most basal area down, and the trees as the pictures list them."""
    squares = trees["trees_per_ha"] * trees["dbh_cm"] ** 2
    species = squares.groupby(trees["species"]).sum().sort_values(ascending=False).index
    lengths = trees[["height_m", "east_m", "north_m"]].astype(float)
    lengths *= content.measures["height"].factor
    table = pd.DataFrame(
        {
            "species": species.get_indexer(trees["species"]),
            "dbh": (trees["dbh_cm"] * content.measures["dbh"].factor).round(1),
            **lengths.round(1).set_axis(["height", "east", "north"], axis=1),
            **trees[["live", "height_measured"]].astype(int),
        }
    )
    return list(species), table


def _picture(
    content: Content, evidence: PlotEvidence, plot: str, trees: pd.DataFrame
) -> PlotPicture:
    """Return the picture of a plot, in a view that holds its outline, returns and stems."""
    factor = content.measures["height"].factor
    outline, sample = evidence.outlines_m.get(plot), evidence.returns.get(plot)
    places = [shapely.get_coordinates(outline) * factor]
    if sample is not None:
        places.append(sample.points_m[:, :2] * factor)
    if len(trees):
        trees = trees.dropna(subset="dbh").sort_values("dbh")
        places.append(trees[["east", "north"]].dropna().to_numpy())
    reach = float(np.ceil(np.abs(np.vstack(places)).max(initial=1)))
    return PlotPicture(
        reach=reach,
        outline=_outline_path(outline, factor),
        returns=None if sample is None else _drawn_returns(sample, factor, reach),
        trees=trees.astype(object).where(trees.notna(), None).to_numpy().tolist(),
        diameters=_diameters(content, plot),
    )


def _outline_path(outline_m: shapely.Geometry | None, factor: float) -> str:
    """Return an outline as SVG path data."""
    rings = shapely.get_rings(shapely.get_parts(outline_m))
    corners = (shapely.get_coordinates(ring)[:-1] * factor for ring in rings)
    return "".join(f"M{' '.join(f'{value:.1f}' for value in ring.ravel())}z" for ring in corners)


def _drawn_returns(sample: ReturnSample, factor: float, reach: float) -> DrawnReturns:
    """Return a plot's returns as whole numbers of steps."""
    east, north, height = sample.points_m.T.astype(float) * factor
    step = 2 * reach / _POSITION_STEPS
    steps = [(east + reach) / step, (north + reach) / step, height * _HEIGHT_STEPS_PER_UNIT]
    return DrawnReturns(sample.count, pack(np.rint(np.concatenate(steps))), step)


def _diameters(content: Content, plot: str) -> list[list[float]]:
    """Return a plot's diameter bins, and its observed and predicted percentages of the stems."""
    densities = content.densities.get("all")
    if densities is None or plot not in densities.observed.index:
        return []
    shares = np.nan_to_num([densities.observed.loc[plot], densities.predicted.loc[plot]])
    is_drawn = densities.centres <= diameter_axis_end(densities.centres, shares.sum(axis=0))
    return np.vstack([densities.centres, 100 * shares])[:, is_drawn].round(2).tolist()
