"""Simulate a field survey of circular plots, with the measurement errors of a good crew.

To *tally* a tree is to record it in the tree sheet.
"""

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray
from scipy.spatial import KDTree

from standwise.simulate.forest import MIN_TALLIED_DBH_CM, Forest

_HEIGHT_SHARE = 0.3
"""The share of live trees whose height is measured."""
_DBH_ERROR_CM = 0.3
"""The standard deviation of a measured diameter."""
_HEIGHT_ERROR = 0.04
"""The standard deviation of a measured height, as a share of the true one."""
_STEM_ERROR_M = 0.4
"""The standard deviation of each coordinate of a mapped stem."""

_CANDIDATES_PER_PLOT, _EXTRA_CANDIDATES = 20, 200
"""Many more points are drawn than plots, as some fall outside the stands or near another plot."""


def survey_forest(forest: Forest) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the plot sheet and the tree sheet of a random sample of circular plots.

    Trees are tallied about each plot's true centre, while the plot sheet records the centre with a
    position error.
    """
    plots, trees = measure_plots(forest)
    return plots, trees[trees["dbh_cm"] >= MIN_TALLIED_DBH_CM].reset_index(drop=True)


def measure_plots(forest: Forest, repeat: int = 0) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the plot sheet, and the measurements of the plots' trees of any size, by ``tree_id``.

    A forest that has grown has the same plots as before, and new errors of measurement. So has
    each ``repeat`` of the visit to a forest that has not grown.
    """
    scenario = forest.scenario
    random = scenario.random("survey")
    centres = _place_plots(random, forest)
    digits = len(str(len(centres)))
    ids = np.array([f"P{number:0{digits}}" for number in range(1, len(centres) + 1)])
    x, y = random.normal(centres, scenario.position_error_m).round(2).T
    plots = pd.DataFrame({"plot_id": ids, "x": x, "y": y, "radius_m": scenario.plot_radius_m})
    trees = forest.trees
    visit = " again" * repeat + (f" in year {forest.years}" if forest.years else "")
    if visit:
        random = scenario.random(f"survey{visit}")
    elif scenario.visit_before_felling and len(forest.felled):
        trees = pd.concat([trees, forest.felled]).sort_index()
    stems = KDTree(trees[["x", "y"]].to_numpy(), balanced_tree=False)
    rows_by_plot = stems.query_ball_point(centres, scenario.plot_radius_m, return_sorted=True)
    plot_of_tree = np.repeat(np.arange(len(ids)), [len(rows) for rows in rows_by_plot])
    trees = trees.iloc[np.concatenate(rows_by_plot).astype(int)]
    sheet = _measure_trees(random, trees.assign(plot_id=ids[plot_of_tree]))
    if scenario.mapped_stems:
        offsets = trees[["x", "y"]].to_numpy() - centres[plot_of_tree]
        sheet = sheet.assign(**_map_stems(scenario.random(f"stem map{visit}"), offsets))
    unvisited_count = round(scenario.unvisited_share * len(ids))
    unvisited = scenario.random("visits").permutation(ids)[:unvisited_count]
    sheet = sheet.set_axis(trees.index.rename("tree_id"))
    return plots, sheet[~sheet["plot_id"].isin(unvisited)]


def _place_plots(random: np.random.Generator, forest: Forest) -> NDArray[np.float64]:
    """Return random plot centres in the stands, as rows of x and y from north to south.

    Plots overlap only if too few of the candidate points lie far enough apart.
    """
    scenario = forest.scenario
    candidate_count = _CANDIDATES_PER_PLOT * scenario.plots + _EXTRA_CANDIDATES
    points = random.random((candidate_count, 2)) * [forest.width_m, forest.height_m]
    points = points[shapely.contains_xy(shapely.union_all(forest.stands["outline"]), *points.T)]
    point_index = KDTree(points)
    taken, blocked = np.zeros((2, len(points)), dtype=bool)
    for position in range(len(points)):
        if not blocked[position]:
            taken[position] = True
            overlapping = point_index.query_ball_point(points[position], 2 * scenario.plot_radius_m)
            blocked[overlapping] = True
    # The points that lie apart come first, and the others are used only if those are too few.
    apart_first = np.argsort(~taken, kind="stable")
    chosen = points[apart_first[: scenario.plots]]
    return chosen[np.argsort(-chosen[:, 1])]


def _measure_trees(random: np.random.Generator, trees: pd.DataFrame) -> pd.DataFrame:
    """Return the tree sheet, with errors in the diameters and in a sample of the heights."""
    dbh = random.normal(trees["dbh_cm"], _DBH_ERROR_CM).round(1)
    height = trees["height_m"] * random.normal(1, _HEIGHT_ERROR, len(trees))
    is_height_tree = trees["live"] & (random.random(len(trees)) < _HEIGHT_SHARE)
    return pd.DataFrame(
        {
            "plot_id": trees["plot_id"].to_numpy(),
            "species": trees["species"].to_numpy(),
            "dbh_cm": dbh,
            "height_m": height.where(is_height_tree).round(1).to_numpy(),
            "status": np.where(trees["live"], "live", "dead"),
            # The crew's volume follows the measured diameter, and so shares its error.
            "volume_m3": (trees["volume_m3"] * (dbh / trees["dbh_cm"]) ** 2).round(4).to_numpy(),
        }
    )


def _map_stems(random: np.random.Generator, offsets: NDArray) -> dict[str, NDArray]:
    """Return each stem's measured azimuth and distance, given its true offset from the centre."""
    east, north = random.normal(offsets, _STEM_ERROR_M).T
    return {
        "azimuth_deg": np.degrees(np.arctan2(east, north)).round() % 360,
        "distance_m": np.hypot(east, north).round(1),
    }
