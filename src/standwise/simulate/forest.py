"""A simulated forest of individual trees, in which every stand's true values are known.

Heights and crowns, which lidar sees, are drawn first. Diameters then get errors that it cannot
see: one for each tree, one for each stand, and one that varies smoothly over the ground.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from standwise.simulate.disturbance import (
    Structure,
    build_structures,
    fell_to_seed_trees,
    in_the_way,
)
from standwise.simulate.landscape import (
    MARGIN_M,
    Surface,
    draw_stands,
    random_surface,
    shape_terrain,
)
from standwise.simulate.scenario import Scenario
from standwise.simulate.species import (
    CLEARCUT,
    FOREST_TYPES,
    SPECIES,
    UNDERSTOREY_MIX,
    UNEVEN_AGED,
)
from standwise.simulate.timber import true_amounts, true_top_height

MIN_TALLIED_DBH_CM = 7.5
"""Thinner trees stand in the forest and in the scan, but count in no plot and no truth."""
_FEWEST_STANDS_FOR_CLEARCUT = 4
_OWNERS = np.array(["State", "Commune", "Private"])


@dataclass(frozen=True)
class Forest:
    """Coordinates are metres from the south-west corner of a scan ``width_m`` by ``height_m``.

    ``stands`` is indexed by ``stand_id`` and has ``forest_type``, ``age``, ``owner``,
    ``top_height_m``, ``stocking``, ``understorey`` and ``outline``. ``trees`` has ``stand`` (a
    position among the stands, or -1 on the neighbours' land), ``x``, ``y``, ``species``, ``layer``,
    ``live``, ``dbh_cm``, ``height_m``, ``crown_radius_m``, ``crown_length_m`` and ``volume_m3``.
    They are the trees at the time of the flight; ``felled`` has those that were cut just before.
    """

    scenario: Scenario
    width_m: float
    height_m: float
    terrain: Surface
    stands: pd.DataFrame
    trees: pd.DataFrame
    felled: pd.DataFrame
    structures: tuple[Structure, ...]


def grow_forest(scenario: Scenario) -> Forest:
    """Lay out terrain and stands, and fill them and the land around them with trees."""
    random = scenario.random("forest")
    outlines = draw_stands(random, scenario.area_ha, scenario.stands)
    width, height = (shapely.total_bounds(outlines)[2:] + MARGIN_M).tolist()
    side = max(width, height)
    terrain = shape_terrain(random, side)
    surroundings = shapely.box(0, 0, width, height).difference(shapely.union_all(outlines))
    land = _describe_stands(random, np.append(outlines, surroundings), terrain, scenario)
    cohorts = [
        {"stand": np.full(len(cohort["x"]), position), **cohort}
        for position, stand in enumerate(land.itertuples())
        for cohort in _cohorts(random, stand)
    ]
    trees = pd.DataFrame({key: np.concatenate([c[key] for c in cohorts]) for key in cohorts[0]})
    trees = _shape_trees(random, _open_gaps(random, trees, side), side)
    trees["dbh_cm"] *= _unseen_factor(scenario, trees, side)
    form = SPECIES["form"].to_numpy()[trees["species"].cat.codes]
    trees["volume_m3"] = form * np.pi * (trees["dbh_cm"] / 200) ** 2 * trees["height_m"]
    trees["stand"] = trees["stand"].replace(len(outlines), -1)
    stands = land.iloc[:-1]
    structures = build_structures(scenario, stands)
    trees = trees[~in_the_way(structures, trees)]
    cut = fell_to_seed_trees(scenario, stands, trees)
    return Forest(scenario, width, height, terrain, stands, trees[~cut], trees[cut], structures)


def true_values(forest: Forest, areas: pd.Series | None = None) -> pd.DataFrame:
    """Area and attributes of each stand, or of the areas that ``areas`` puts the stands in."""
    trees = forest.trees.query(f"live and stand >= 0 and dbh_cm >= {MIN_TALLIED_DBH_CM}")
    timber = true_amounts(trees)
    basal_area = np.pi * (trees["dbh_cm"] / 200) ** 2
    amounts = {
        "stems": np.ones(len(trees)),
        "basal_area": basal_area,
        "height": basal_area * trees["height_m"],
        "volume": trees["volume_m3"],
        **timber,
    }
    sums = pd.DataFrame(
        {key: np.bincount(trees["stand"], a, len(forest.stands)) for key, a in amounts.items()},
        index=forest.stands.index,
    ).assign(area_ha=shapely.area(forest.stands["outline"]) / 1e4)
    top = true_top_height(trees, forest.stands["outline"], np.pi * forest.scenario.plot_radius_m**2)
    sums = sums.assign(top=sums["area_ha"] * top, topped_ha=sums["area_ha"] * (top > 0))
    if areas is not None:
        sums = sums.groupby(areas).sum()
    return pd.DataFrame(
        {
            "area_ha": sums["area_ha"],
            "stems": sums["stems"] / sums["area_ha"],
            "basal_area": sums["basal_area"] / sums["area_ha"],
            "qmd": 200 * np.sqrt(sums["basal_area"] / sums["stems"] / np.pi),
            "lorey_height": sums["height"] / sums["basal_area"],
            "top_height": sums["top"] / sums["topped_ha"],
            **{name: sums[name] / sums["area_ha"] for name in ("volume", *timber)},
        }
    )


def _describe_stands(
    random: np.random.Generator, outlines: NDArray[np.object_], terrain: Surface, scenario: Scenario
) -> pd.DataFrame:
    """Type, age and growth of each stand. The last outline is the neighbours' land."""
    count = len(outlines)
    frequency = [kind.frequency for kind in FOREST_TYPES.values()]
    kind = random.choice(np.array(list(FOREST_TYPES), dtype=object), count, p=frequency)
    # One age from each equal slice of the rotation, so that even a few stands span it.
    age = np.round(18 + 112 * (random.permutation(count) + random.random(count)) / count)
    age = np.where(kind == UNEVEN_AGED, np.maximum(age, 100), age)
    if count > _FEWEST_STANDS_FOR_CLEARCUT:
        felled = random.choice(count - 1, max(1, count // 40), replace=False)
        kind[felled], age[felled] = CLEARCUT, 1
    x, y = shapely.get_coordinates(shapely.centroid(outlines)).T
    site = (1 - (terrain.at(x, y) - 750) / 600) * random.lognormal(0, 0.09, count)
    top_height = 38 * site * (1 - np.exp(-0.021 * age)) ** 1.35  # a Chapman-Richards curve
    can_shelter = (top_height > 20) & (kind != UNEVEN_AGED)
    bearing = np.arctan2(y - y.mean(), x - x.mean()) / (2 * np.pi) + random.random()
    return pd.DataFrame(
        {
            "forest_type": kind,
            "age": age.astype(int),
            "owner": _OWNERS[np.digitize(bearing % 1, [0.45, 0.78])],
            "top_height_m": top_height,
            "stocking": random.uniform(0.6, 1.05, count),
            "understorey": can_shelter & (random.random(count) < scenario.understorey_share),
            "outline": outlines,
        },
        index=pd.Index(
            [f"S{number:0{len(str(count))}}" for number in range(1, count + 1)], name="stand_id"
        ),
    )


def _cohorts(random: np.random.Generator, stand: Any) -> list[dict[str, NDArray]]:
    """The stand's trees, as one cohort for each age class."""
    if stand.forest_type == CLEARCUT:
        return []
    kind, top = FOREST_TYPES[stand.forest_type], stand.top_height_m
    if stand.forest_type == UNEVEN_AGED:
        classes = [(top, 0.5), (0.68 * top, 0.25), (0.4 * top, 0.15)]
    else:
        classes = [(top, 0.85 if stand.understorey else 1.0)]
    cohorts = [
        _cohort(
            random, stand.outline, height, share * stand.stocking * kind.density_index, kind.mix
        )
        for height, share in classes
    ]
    if stand.understorey:
        height = top * random.uniform(0.25, 0.4)
        index = random.uniform(90, 190)
        cohorts.append(_cohort(random, stand.outline, height, index, UNDERSTOREY_MIX, below=True))
    return cohorts


def _cohort(
    random: np.random.Generator,
    outline: shapely.Geometry,
    top_height_m: float,
    density_index: float,
    mix: dict[str, float],
    below: bool = False,
) -> dict[str, NDArray]:
    """Trees of one age: Weibull diameters, as many as Reineke's rule allows, on Näslund's curve."""
    mean_dbh = 0.62 * top_height_m**1.17 * random.lognormal(0, 0.06)
    per_ha = min(density_index * (mean_dbh / 25) ** -1.605, 2600)
    x, y = _scatter(random, outline, per_ha)
    size = 0.25 + 0.81 * random.weibull(random.uniform(2.6, 4.2), len(x))
    shares = random.dirichlet(12 * np.array(list(mix.values())))
    return {
        "x": x,
        "y": y,
        "species": random.choice(SPECIES.index.get_indexer(list(mix)), len(x), p=shares),
        "layer": np.full(len(x), int(below)),
        "dbh_cm": mean_dbh * size,
        "height_m": 1.3 + (top_height_m - 1.3) * (size / (0.3 + 0.785 * size)) ** 2,
    }


def _scatter(
    random: np.random.Generator, outline: shapely.Geometry, per_ha: float
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """A shaken lattice: more even than chance, as competition leaves trees."""
    spacing = 100 / np.sqrt(per_ha)
    west, south, east, north = outline.bounds
    lattice = np.mgrid[
        west - spacing : east + spacing : spacing, south - spacing : north + spacing : spacing
    ]
    x, y = random.normal(lattice, 0.35 * spacing).reshape(2, -1) + spacing * random.random((2, 1))
    inside = shapely.contains_xy(outline, x, y)
    return x[inside], y[inside]


def _open_gaps(random: np.random.Generator, trees: pd.DataFrame, side_m: float) -> pd.DataFrame:
    """Thin the canopy in patches. The understorey grows thickest where that lets in light."""
    shade = random_surface(random, side_m, 18, smoothness=1.5).at(trees["x"], trees["y"])
    shade = np.where(trees["layer"] == 1, -shade, shade)
    stays = random.random(len(trees)) < 1 / (1 + np.exp(-3.2 - 1.6 * shade))
    return trees[stays].reset_index(drop=True)


def _shape_trees(random: np.random.Generator, trees: pd.DataFrame, side_m: float) -> pd.DataFrame:
    """Give each tree its species' build, the vigour of its spot, a crown and its luck."""
    count = len(trees)
    traits = {name: column.to_numpy()[trees["species"]] for name, column in SPECIES.items()}
    soil = random_surface(random, side_m, 50, smoothness=1.5).at(trees["x"], trees["y"])
    vigour = np.exp(0.07 * soil) * traits["stature"]
    height = 1.3 + (trees["height_m"] - 1.3) * vigour * random.lognormal(0, 0.05, count)
    dbh = trees["dbh_cm"] * vigour * traits["girth"]
    crown_ratio = traits["crown_ratio"] * random.lognormal(0, 0.15, count) + 0.2 * trees["layer"]
    return trees.assign(
        species=pd.Categorical.from_codes(trees["species"], SPECIES.index),
        layer=pd.Categorical.from_codes(trees["layer"], ["overstorey", "understorey"]),
        live=random.random(count) > 0.025,
        dbh_cm=dbh,
        height_m=height,
        crown_radius_m=(0.8 + traits["crown_spread"] * dbh) * random.lognormal(0, 0.12, count),
        crown_length_m=height * np.minimum(crown_ratio, 0.9),
    )


def _unseen_factor(scenario: Scenario, trees: pd.DataFrame, side_m: float) -> NDArray[np.float64]:
    """What multiplies each diameter and leaves no trace in heights or crowns."""
    random = scenario.random("unseen")
    of_tree = random.normal(0, 0.16, len(trees))
    of_stand = random.standard_normal(scenario.stands + 1)[trees["stand"]]
    of_place = random_surface(random, side_m, scenario.spatial_range_m).at(trees["x"], trees["y"])
    # The effects are on basal area, which goes as the square of the diameter.
    return np.exp((of_tree + scenario.stand_sd * of_stand + scenario.spatial_sd * of_place) / 2)
