"""Grow a simulated forest year by year, with death, regeneration and harvest.

This is an individual-tree model, in which competition is the basal area of the larger trees nearby
(Wykoff 1990). Its coefficients are invented. Diameter growth is multiplied by random effects of the
tree, the stand and the year, which leave no trace in heights or crowns, so lidar cannot see them.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray
from scipy import ndimage

from standwise.errors import InputError
from standwise.simulate.disturbance import cleared_for_structures
from standwise.simulate.forest import (
    BREAST_HEIGHT_M,
    MAX_STEMS_PER_HA,
    MAX_TOP_HEIGHT_M,
    Cut,
    Forest,
    age_at_height_share,
    height_share_at_age,
    stem_volume,
)
from standwise.simulate.harvest import Harvest, marked_trees, plan_cuts
from standwise.simulate.species import CLEARCUT, FOREST_TYPES, SPECIES, UNDERSTOREY_MIX

MAX_YEARS = 100
_NEIGHBOURS_AGE = 80
"""The neighbours' land grows like a stand of this age on a site of quality 1."""
_CELL_M, _NEIGHBOURHOOD_M = 5, 10
"""Competition is summed in cells of this side, and smoothed by a Gaussian of this deviation."""
_DBH_CLASS_EDGES_CM = np.array([0, 4, 8, 12, 16, 20, 25, 30, 36, 43, 52, 65, 85, 400])
_OPEN_INCREMENT_CM = 0.66
"""The yearly diameter growth of a spruce of 20 cm without competitors, on a site of quality 1."""
_TREE_SD, _STAND_SD, _YEAR_SD = 0.3, 0.15, 0.2
"""The standard deviations of the log of diameter growth: lasting for each tree and each stand, and
anew for each tree in each year."""
_HEIGHT_GROWTH_SD = 0.25
"""The standard deviation of the log of a tree's height growth in one year."""
_FALL_CHANCE = 0.12
"""The chance that a standing dead tree falls in a year."""
_MAX_SAPLINGS_PER_HA = 700
"""This many saplings a year reach breast height on open land."""
_YEARS_TO_BREAST_HEIGHT = 4
"""No sapling appears on a clearcut until it is this old."""


def grow(forest: Forest, years: int, harvest: Harvest | None = None) -> Forest:
    """Return the same forest so many years later.

    Every tree keeps its id, which is the index of ``trees``. Growing in two steps gives the same
    forest as growing in one. With no years, the harvest is made at once and nothing grows.
    """
    if not 0 <= years <= MAX_YEARS:
        raise InputError(f"The simulation's years is {years}, but must be from 0 to {MAX_YEARS}.")
    cuts = plan_cuts(forest, years, harvest) if harvest else []
    for step in range(years + 1):
        if step:
            forest = _grow_one_year(forest)
        for cut in cuts:
            if cut.year == forest.years:
                forest = _make_cut(forest, cut)
    return forest


def _grow_one_year(forest: Forest) -> Forest:
    """Return the forest after one year of growth, death, falling and regeneration."""
    year = forest.years + 1
    random = forest.scenario.random("growth", year)
    trees, stands = forest.trees, forest.stands
    larger_basal_area = _basal_area_of_larger(forest)
    is_live, chance = trees["live"].to_numpy(), random.random(len(trees))
    falls = ~is_live & (chance < _FALL_CHANCE)
    survives = is_live & (chance >= _death_chance(trees, larger_basal_area))
    sizes = _grown_sizes(random, forest, larger_basal_area)
    trees = trees.assign(
        live=survives, **{name: trees[name].mask(survives, size) for name, size in sizes.items()}
    )
    trees = pd.concat([trees[~falls], _saplings(random, forest)])
    height_gain = height_share_at_age(stands["age"] + 1) / height_share_at_age(stands["age"])
    return replace(
        forest,
        years=year,
        stands=stands.assign(
            age=stands["age"] + 1, top_height_m=stands["top_height_m"] * height_gain
        ),
        trees=trees.assign(volume_m3=stem_volume(trees)),
        gone=_with_gone(forest, forest.trees[falls].assign(fate="fallen", year=year, cut=-1)),
    )


def _make_cut(forest: Forest, cut: Cut) -> Forest:
    """Return the forest without the trees that a cut takes, and with a record of them."""
    random = forest.scenario.random("marking", cut.year, cut.stand)
    taken = forest.trees.loc[marked_trees(random, forest.trees, cut)]
    stands = forest.stands.copy()
    stand = stands.iloc[cut.stand]
    if cut.method == "clearcut" and cut.outline.equals(stand["outline"]):
        # The stand starts again on the same site.
        height = stand["top_height_m"] * height_share_at_age(1) / height_share_at_age(stand["age"])
        stands.loc[stand.name, ["forest_type", "age", "top_height_m"]] = CLEARCUT, 1, height
    return replace(
        forest,
        stands=stands,
        trees=forest.trees.drop(taken.index),
        gone=_with_gone(forest, taken.assign(fate="cut", year=cut.year, cut=len(forest.cuts))),
        cuts=(*forest.cuts, cut),
    )


def _with_gone(forest: Forest, trees: pd.DataFrame) -> pd.DataFrame:
    """Return the forest's table of the trees that are gone, with these trees added."""
    return trees if forest.gone.empty else pd.concat([forest.gone, trees])


def _per_hectare_nearby(forest: Forest, amounts: NDArray) -> NDArray[np.float64]:
    """Return the live trees' amounts per hectare, smoothed, by x, y and diameter class."""
    trees = forest.trees
    x_edges, y_edges = (
        np.arange(0, side + _CELL_M, _CELL_M) for side in (forest.width_m, forest.height_m)
    )
    sums, _ = np.histogramdd(
        trees[["x", "y", "dbh_cm"]].to_numpy(),
        bins=[x_edges, y_edges, _DBH_CLASS_EDGES_CM],
        weights=amounts * trees["live"].to_numpy(),
    )
    deviation = _NEIGHBOURHOOD_M / _CELL_M
    return ndimage.gaussian_filter(sums, (deviation, deviation, 0)) * 1e4 / _CELL_M**2


def _basal_area_of_larger(forest: Forest) -> NDArray[np.float64]:
    """Return the basal area in m²/ha of the thicker live trees around each tree."""
    x, y, dbh = forest.trees[["x", "y", "dbh_cm"]].to_numpy().T
    by_class = _per_hectare_nearby(forest, np.pi * (dbh / 200) ** 2)
    above_lower_edge = np.cumsum(by_class[..., ::-1], axis=-1)[..., ::-1]
    dbh_class = np.interp(dbh, _DBH_CLASS_EDGES_CM, np.arange(len(_DBH_CLASS_EDGES_CM)))
    nodes = [x / _CELL_M - 0.5, y / _CELL_M - 0.5, dbh_class]
    return ndimage.map_coordinates(above_lower_edge, nodes, order=1, mode="nearest")


def _trait(trees: pd.DataFrame, name: str) -> NDArray[np.float64]:
    """Return a trait of each tree's species."""
    return SPECIES[name].to_numpy()[trees["species"].cat.codes]


def _death_chance(trees: pd.DataFrame, larger_basal_area: NDArray) -> NDArray[np.float64]:
    """Return each tree's chance of dying in a year: by accident, in the shade, or of great size."""
    # Species with dense foliage bear shade better.
    shade = 0.012 * (larger_basal_area / 35) ** 3 * 0.5 / _trait(trees, "foliage")
    return 0.003 + shade + 0.006 * (trees["dbh_cm"].to_numpy() / 70) ** 2


def _grown_sizes(
    random: np.random.Generator, forest: Forest, larger_basal_area: NDArray
) -> dict[str, NDArray]:
    """Return the diameter, height and crown that each tree has a year later, if it survives."""
    trees, stands, scenario = forest.trees, forest.stands, forest.scenario
    stand, dbh, height = (trees[name].to_numpy() for name in ("stand", "dbh_cm", "height_m"))
    # The neighbours' land is stand -1, so its values come last.
    stand_share = height_share_at_age(np.append(stands["age"], _NEIGHBOURS_AGE))
    site = np.append(stands["top_height_m"] / stand_share[:-1] / MAX_TOP_HEIGHT_M, 1)[stand]

    # Diameter growth peaks at about 20 cm, and halves under 24 m²/ha of larger trees.
    relative_size = (dbh + 4) / 24
    expected = _OPEN_INCREMENT_CM * site * _trait(trees, "girth") * np.exp(-larger_basal_area / 35)
    expected *= (relative_size * np.exp(1 - relative_size)) ** 0.45
    ids = trees.index.to_numpy()
    unseen = (
        scenario.random("tree growth").normal(0, _TREE_SD, ids.max(initial=0) + 1)[ids]
        + scenario.random("stand growth").normal(0, _STAND_SD, len(stands) + 1)[stand]
        + random.normal(0, _YEAR_SD, len(trees))
    )

    # A tree moves along the site's height curve from the age that its height implies, more slowly
    # in the shade. One that is taller than the curve at the stand's age has a higher curve.
    final_height = np.maximum(
        MAX_TOP_HEIGHT_M * site * _trait(trees, "stature"),
        height / np.maximum(stand_share[stand], height_share_at_age(18)),
    )
    free_growth = final_height * height_share_at_age(age_at_height_share(height / final_height) + 1)
    height_growth = (free_growth - height) * np.exp(-((larger_basal_area / 32) ** 2))
    new_height = height + height_growth * random.lognormal(0, _HEIGHT_GROWTH_SD, len(trees))
    return {
        "dbh_cm": dbh + expected * np.exp(unseen),
        "height_m": new_height,
        "crown_radius_m": trees["crown_radius_m"].to_numpy()
        + _trait(trees, "crown_spread") * expected,
        "crown_length_m": trees["crown_length_m"].to_numpy() * new_height / height,
    }


def _saplings(random: np.random.Generator, forest: Forest) -> pd.DataFrame:
    """Return the trees that reach breast height in a year: many in the open, and few in shade."""
    trees = forest.trees
    count = random.poisson(_MAX_SAPLINGS_PER_HA * forest.width_m * forest.height_m / 1e4)
    x, y = (random.random((count, 2)) * [forest.width_m, forest.height_m]).T
    cell = (x // _CELL_M).astype(int), (y // _CELL_M).astype(int)
    basal_area, stems = (
        _per_hectare_nearby(forest, amounts).sum(axis=-1)[cell]
        for amounts in (np.pi * (trees["dbh_cm"].to_numpy() / 200) ** 2, np.ones(len(trees)))
    )
    chance = (0.01 + np.exp(-basal_area / 5)) * (1 - stems / MAX_STEMS_PER_HA)
    places = pd.DataFrame({"x": x, "y": y, "is_shaded": basal_area > 10})
    places = places[random.random(count) < chance]
    places = places[~cleared_for_structures(forest.structures, places)]
    places = places[~shapely.contains_xy(_fresh_clearcuts(forest), places["x"], places["y"])]

    count = len(places)
    stand = np.full(count, -1)
    points = shapely.STRtree(shapely.points(places[["x", "y"]].to_numpy()))
    positions, rows = points.query(forest.stands["outline"].to_numpy(), "contains")
    stand[rows] = positions
    shaded_species, open_species = (
        random.choice(list(mix), count, p=list(mix.values()))
        for mix in (UNDERSTOREY_MIX, FOREST_TYPES["mixed"].mix)
    )
    species = np.where(places["is_shaded"], shaded_species, open_species)
    height = BREAST_HEIGHT_M + random.uniform(0, 0.4, count)
    used_ids = (table.index for table in (trees, forest.felled, forest.gone))
    first_id = 1 + max(ids.to_numpy().max(initial=-1) for ids in used_ids)
    return pd.DataFrame(
        {
            "stand": stand,
            "x": places["x"].to_numpy(),
            "y": places["y"].to_numpy(),
            "species": pd.Categorical(species, dtype=trees["species"].dtype),
            "layer": pd.Categorical.from_codes(
                places["is_shaded"].to_numpy(int), dtype=trees["layer"].dtype
            ),
            "dbh_cm": random.uniform(0.3, 1, count),
            "height_m": height,
            "live": True,
            "crown_radius_m": random.uniform(0.4, 0.7, count),
            "crown_length_m": 0.7 * height,
        },
        index=first_id + np.arange(count),
    )


def _fresh_clearcuts(forest: Forest) -> shapely.Geometry:
    """Return the land that was cleared too recently for saplings to have reached breast height."""
    stands = forest.stands
    parts = [
        cut.outline
        for cut in forest.cuts
        if cut.method == "clearcut" and forest.years + 1 - cut.year < _YEARS_TO_BREAST_HEIGHT
    ]
    return shapely.union_all([*parts, *stands["outline"][stands["age"] < _YEARS_TO_BREAST_HEIGHT]])
