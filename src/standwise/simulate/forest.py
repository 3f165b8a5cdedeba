"""Simulate a forest of individual trees, in which every stand's true values are known.

Heights and crowns, which lidar can see, are drawn first. The diameters are then multiplied by
random effects that lidar cannot see: one for each tree, one for each stand, and one that varies
smoothly over the ground. The coefficients are invented, to resemble a Central European upland
forest.

The order of the random draws fixes the forest that a seed gives, so do not reorder them.

A *cohort* is the trees of one age in one stand. Where a formula has bare coefficients, they are
such invented numbers, and a comment says what the formula does.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from standwise.simulate.disturbance import (
    Structure,
    build_structures,
    cleared_for_structures,
    fell_to_seed_trees,
)
from standwise.simulate.landscape import (
    MARGIN_M,
    MEAN_ELEVATION_M,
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
"""Thinner trees stand in the forest and appear in the scan, but the plots and the true values leave
them out."""
_MIN_STANDS_FOR_CLEARCUT = 4
_STANDS_PER_CLEARCUT = 40
_YOUNGEST_AGE, _AGE_SPAN = 18, 112
"""Stands other than clearcuts are from 18 to 130 years old."""
_MIN_HEIGHT_FOR_UNDERSTOREY_M = 20
MAX_STEMS_PER_HA = 2600
BREAST_HEIGHT_M = 1.3
_DEAD_SHARE = 0.025
_TREE_EFFECT_SD = 0.16
"""The standard deviation of each tree's own unseen effect on the log of its basal area."""
_OWNERS = np.array(["State", "Commune", "Private"])

_MIN_UNEVEN_AGE = 100
_SITE_FALL_M = 600
"""Site quality would fall from 1 to 0 over this rise in elevation."""
_SITE_SD = 0.09
"""The standard deviation of the log of site quality among stands at one elevation."""
MAX_TOP_HEIGHT_M, _GROWTH_RATE, _GROWTH_SHAPE = 38, 0.021, 1.35
"""The Chapman-Richards curve on a site of quality 1: max × (1 - exp(-rate × age)) ** shape."""
_OWNER_BOUNDARIES = (0.45, 0.78)
"""The bearings, in whole turns, at which one owner's sector gives way to the next."""
_STOCKING_RANGE = (0.6, 1.05)
"""The range of a stand's density, as a share of that of a fully stocked stand of its type."""

_UNEVEN_AGE_CLASSES = ((1.0, 0.5), (0.68, 0.25), (0.4, 0.15))
"""Each age class's shares of the top height and of the density of an uneven-aged stand."""
_DENSITY_OVER_UNDERSTOREY = 0.85
"""A stand with an understorey has this share of its usual density."""
_UNDERSTOREY_HEIGHT_SHARES, _UNDERSTOREY_DENSITY_INDICES = (0.25, 0.4), (90, 190)
"""The ranges of an understorey's share of the stand's top height, and of its density index."""
_REINEKE_DBH_CM, _REINEKE_EXPONENT = 25, -1.605
"""Reineke's rule: stems per hectare = density index × (mean diameter / 25 cm) ** -1.605."""
_MIX_CONCENTRATION = 12
"""The higher this is, the closer each cohort's shares of species lie to the expected ones."""
_STEM_JITTER = 0.35
"""The standard deviation of a stem's position about its grid point, as a share of the spacing."""
_GAP_RANGE_M, _SOIL_RANGE_M = 18, 50
"""The distances over which gaps, and the quality of the soil, are correlated."""


class Cut(NamedTuple):
    """A thinning or a clearcut."""

    stand: int
    """A position among the stands."""
    method: str
    """``clearcut``, or the kind of thinning."""
    share: float
    """The share of the basal area within the outline that is to be taken."""
    year: int
    """The forest's ``years`` when the cut is made."""
    outline: shapely.Geometry


@dataclass(frozen=True)
class Forest:
    """A simulated forest: its terrain, stands and trees.

    Coordinates are metres from the south-west corner of the scanned rectangle, which measures
    ``width_m`` from west to east and ``height_m`` from south to north.

    ``stands`` is indexed by ``stand_id``, and has the columns ``forest_type``, ``age``, ``owner``,
    ``top_height_m``, ``stocking``, ``understorey`` and ``outline``.

    ``trees`` holds the trees that stand at the time of the flight, and ``felled`` those that were
    cut just before it. Both have the columns ``stand`` (a position among the stands, or -1 on the
    neighbours' land), ``x``, ``y``, ``species``, ``layer``, ``live``, ``dbh_cm``, ``height_m``,
    ``crown_radius_m``, ``crown_length_m`` and ``volume_m3``. The index is the tree's id.

    A forest that has been grown on for some ``years`` also lists its ``cuts``, and in ``gone`` the
    trees that no longer stand, at their last size. Those have the further columns ``fate`` (``cut``
    or ``fallen``), ``year`` and ``cut`` (a position among the cuts, or -1).
    """

    scenario: Scenario
    width_m: float
    height_m: float
    terrain: Surface
    stands: pd.DataFrame
    trees: pd.DataFrame
    felled: pd.DataFrame
    structures: tuple[Structure, ...]
    years: int = 0
    cuts: tuple[Cut, ...] = ()
    gone: pd.DataFrame = field(default_factory=pd.DataFrame)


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
        for cohort in _stand_cohorts(random, stand)
    ]
    trees = pd.DataFrame(
        {column: np.concatenate([cohort[column] for cohort in cohorts]) for column in cohorts[0]}
    )
    trees = _shape_trees(random, _open_gaps(random, trees, side), side)
    trees["dbh_cm"] *= _unseen_diameter_factor(scenario, trees, side)
    trees["volume_m3"] = stem_volume(trees)
    # The neighbours' land was grown as one more stand, the last.
    trees["stand"] = trees["stand"].replace(len(outlines), -1)
    stands = land.iloc[:-1]
    structures = build_structures(scenario, stands)
    trees = trees[~cleared_for_structures(structures, trees)]
    cut = fell_to_seed_trees(scenario, stands, trees)
    return Forest(
        scenario=scenario,
        width_m=width,
        height_m=height,
        terrain=terrain,
        stands=stands,
        trees=trees[~cut],
        felled=trees[cut],
        structures=structures,
    )


def stem_volume(trees: pd.DataFrame) -> pd.Series:
    """Return each tree's stem volume in m³."""
    form_factor = SPECIES["form"].to_numpy()[trees["species"].cat.codes]
    # A diameter in centimetres, divided by 200, is a radius in metres.
    return form_factor * np.pi * (trees["dbh_cm"] / 200) ** 2 * trees["height_m"]


def height_share_at_age(age: Any) -> Any:
    """Return the share of its final top height that a stand has reached at an age."""
    return (1 - np.exp(-_GROWTH_RATE * age)) ** _GROWTH_SHAPE


def age_at_height_share(share: NDArray) -> NDArray[np.float64]:
    """Return the age at which a stand reaches a share of its final top height."""
    return -np.log(1 - share ** (1 / _GROWTH_SHAPE)) / _GROWTH_RATE


def tallied_trees(trees: pd.DataFrame) -> pd.DataFrame:
    """Return the trees that the true values count: the live ones of tally size in the stands."""
    return trees.query(f"live and stand >= 0 and dbh_cm >= {MIN_TALLIED_DBH_CM}")


def tree_amounts(trees: pd.DataFrame) -> dict[str, Any]:
    """Return what each tree truly adds to each amount, by attribute."""
    return {
        "stems": np.ones(len(trees)),
        "basal_area": np.pi * (trees["dbh_cm"] / 200) ** 2,
        "volume": trees["volume_m3"],
        **true_amounts(trees),
    }


def true_values(forest: Forest, areas: pd.Series | None = None) -> pd.DataFrame:
    """Return the true area and attributes of each stand.

    With ``areas``, which gives each stand a label such as its owner, there is a row for each label
    instead. Amounts are per hectare.
    """
    trees = tallied_trees(forest.trees)
    amounts = tree_amounts(trees)
    timber = [name for name in amounts if name not in ("stems", "basal_area")]
    # Lorey's height is weighted by basal area.
    tree_values = amounts | {"height": amounts["basal_area"] * trees["height_m"]}
    sums = pd.DataFrame(
        {
            name: np.bincount(trees["stand"], values, len(forest.stands))
            for name, values in tree_values.items()
        },
        index=forest.stands.index,
    ).assign(area_ha=shapely.area(forest.stands["outline"]) / 1e4)
    top_height = true_top_height(
        trees, forest.stands["outline"], np.pi * forest.scenario.plot_radius_m**2
    )
    # Top height is averaged by area, over the stands that have one.
    sums = sums.assign(
        top=sums["area_ha"] * top_height, area_with_top_height=sums["area_ha"] * (top_height > 0)
    )
    if areas is not None:
        sums = sums.groupby(areas).sum()
    return pd.DataFrame(
        {
            "area_ha": sums["area_ha"],
            "stems": sums["stems"] / sums["area_ha"],
            "basal_area": sums["basal_area"] / sums["area_ha"],
            "qmd": 200 * np.sqrt(sums["basal_area"] / sums["stems"] / np.pi),
            "lorey_height": sums["height"] / sums["basal_area"],
            "top_height": sums["top"] / sums["area_with_top_height"],
            **{name: sums[name] / sums["area_ha"] for name in timber},
        }
    )


def _describe_stands(
    random: np.random.Generator, outlines: NDArray[np.object_], terrain: Surface, scenario: Scenario
) -> pd.DataFrame:
    """Draw each stand's type, age, owner and growth. The last outline is the neighbours' land."""
    count = len(outlines)
    frequency = [kind.frequency for kind in FOREST_TYPES.values()]
    forest_type = random.choice(np.array(list(FOREST_TYPES), dtype=object), count, p=frequency)
    # One age is drawn from each equal slice of the rotation, so that even a few stands span it.
    age_slice = random.permutation(count) + random.random(count)
    age = np.round(_YOUNGEST_AGE + _AGE_SPAN * age_slice / count)
    age = np.where(forest_type == UNEVEN_AGED, np.maximum(age, _MIN_UNEVEN_AGE), age)
    if count > _MIN_STANDS_FOR_CLEARCUT:
        felled = random.choice(count - 1, max(1, count // _STANDS_PER_CLEARCUT), replace=False)
        forest_type[felled], age[felled] = CLEARCUT, 1
    # Site quality is 1 at the mean elevation, and falls uphill.
    x, y = shapely.get_coordinates(shapely.centroid(outlines)).T
    site = 1 - (terrain.at(x, y) - MEAN_ELEVATION_M) / _SITE_FALL_M
    site *= random.lognormal(0, _SITE_SD, count)
    top_height = MAX_TOP_HEIGHT_M * site * height_share_at_age(age)
    can_shelter = (top_height > _MIN_HEIGHT_FOR_UNDERSTOREY_M) & (forest_type != UNEVEN_AGED)
    # The owners hold three sectors about the forest's centre. The bearing is in whole turns.
    bearing = np.arctan2(y - y.mean(), x - x.mean()) / (2 * np.pi) + random.random()
    digits = len(str(count))
    return pd.DataFrame(
        {
            "forest_type": forest_type,
            "age": age.astype(int),
            "owner": _OWNERS[np.digitize(bearing % 1, _OWNER_BOUNDARIES)],
            "top_height_m": top_height,
            "stocking": random.uniform(*_STOCKING_RANGE, count),
            "understorey": can_shelter & (random.random(count) < scenario.understorey_share),
            "outline": outlines,
        },
        index=pd.Index([f"S{number:0{digits}}" for number in range(1, count + 1)], name="stand_id"),
    )


def _stand_cohorts(random: np.random.Generator, stand: Any) -> list[dict[str, NDArray]]:
    """Draw a stand's trees, as one cohort for each age class and one for any understorey."""
    if stand.forest_type == CLEARCUT:
        return []
    forest_type, top_height = FOREST_TYPES[stand.forest_type], stand.top_height_m
    # Each age class has a top height, and a share of the stand's density.
    if stand.forest_type == UNEVEN_AGED:
        age_classes = [(ratio * top_height, share) for ratio, share in _UNEVEN_AGE_CLASSES]
    else:
        age_classes = [(top_height, _DENSITY_OVER_UNDERSTOREY if stand.understorey else 1.0)]
    cohorts = [
        _draw_cohort(
            random,
            stand.outline,
            height,
            share * stand.stocking * forest_type.density_index,
            forest_type.mix,
        )
        for height, share in age_classes
    ]
    if stand.understorey:
        height = top_height * random.uniform(*_UNDERSTOREY_HEIGHT_SHARES)
        density_index = random.uniform(*_UNDERSTOREY_DENSITY_INDICES)
        cohorts.append(
            _draw_cohort(
                random, stand.outline, height, density_index, UNDERSTOREY_MIX, is_understorey=True
            )
        )
    return cohorts


def _draw_cohort(
    random: np.random.Generator,
    outline: shapely.Geometry,
    top_height_m: float,
    density_index: float,
    mix: dict[str, float],
    is_understorey: bool = False,
) -> dict[str, NDArray]:
    """Draw the trees of one age, and return their columns by name.

    The number of stems follows Reineke's rule, the diameters a Weibull distribution, and the
    heights Näslund's curve. ``mix`` holds the expected share of each species.
    """
    # The mean diameter grows a little faster than height. A top height of 30 m gives about 33 cm.
    mean_dbh = 0.62 * top_height_m**1.17 * random.lognormal(0, 0.06)
    per_ha = min(
        density_index * (mean_dbh / _REINEKE_DBH_CM) ** _REINEKE_EXPONENT, MAX_STEMS_PER_HA
    )
    x, y = _scatter_stems(random, outline, per_ha)
    # Diameters relative to that mean average about 1. A lower Weibull shape spreads them more.
    relative_dbh = 0.25 + 0.81 * random.weibull(random.uniform(2.6, 4.2), len(x))
    species_shares = random.dirichlet(_MIX_CONCENTRATION * np.array(list(mix.values())))
    # Näslund's curve, scaled so that a tree 1.4 times as thick as the mean has the top height.
    relative_height = (relative_dbh / (0.3 + 0.785 * relative_dbh)) ** 2
    return {
        "x": x,
        "y": y,
        "species": random.choice(SPECIES.index.get_indexer(list(mix)), len(x), p=species_shares),
        "layer": np.full(len(x), int(is_understorey)),
        "dbh_cm": mean_dbh * relative_dbh,
        "height_m": BREAST_HEIGHT_M + (top_height_m - BREAST_HEIGHT_M) * relative_height,
    }


def _scatter_stems(
    random: np.random.Generator, outline: shapely.Geometry, per_ha: float
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the x and y of stems on a randomly jittered grid within the outline.

    Such stems are spaced more evenly than at random, as competition leaves real trees.
    """
    spacing = 100 / np.sqrt(per_ha)  # A hectare is 100 m square.
    west, south, east, north = outline.bounds
    lattice = np.mgrid[
        west - spacing : east + spacing : spacing, south - spacing : north + spacing : spacing
    ]
    jittered = random.normal(lattice, _STEM_JITTER * spacing).reshape(2, -1)
    x, y = jittered + spacing * random.random((2, 1))  # The whole grid is shifted at random too.
    inside = shapely.contains_xy(outline, x, y)
    return x[inside], y[inside]


def _open_gaps(random: np.random.Generator, trees: pd.DataFrame, side_m: float) -> pd.DataFrame:
    """Remove trees in patches, so that the understorey is densest where the overstorey is open."""
    shade = random_surface(random, side_m, _GAP_RANGE_M, smoothness=1.5).at(trees["x"], trees["y"])
    shade = np.where(trees["layer"] == 1, -shade, shade)  # Layer 1 is the understorey.
    # A logistic curve: 96% of the trees survive in average shade, and half at two deviations below.
    survival_chance = 1 / (1 + np.exp(-3.2 - 1.6 * shade))
    survives = random.random(len(trees)) < survival_chance
    return trees[survives].reset_index(drop=True)


def _shape_trees(random: np.random.Generator, trees: pd.DataFrame, side_m: float) -> pd.DataFrame:
    """Scale each tree by its species and the local soil, give it a crown, and let a few die."""
    count = len(trees)
    traits = {name: column.to_numpy()[trees["species"]] for name, column in SPECIES.items()}
    soil = random_surface(random, side_m, _SOIL_RANGE_M, smoothness=1.5).at(trees["x"], trees["y"])
    # One standard deviation of soil quality makes a tree about 7% larger.
    vigour = np.exp(0.07 * soil) * traits["stature"]
    above_breast_height = trees["height_m"] - BREAST_HEIGHT_M
    height = BREAST_HEIGHT_M + above_breast_height * vigour * random.lognormal(0, 0.05, count)
    dbh = trees["dbh_cm"] * vigour * traits["girth"]
    # Understorey trees (layer 1) have longer crowns, by a fifth of their height.
    crown_ratio = traits["crown_ratio"] * random.lognormal(0, 0.15, count) + 0.2 * trees["layer"]
    return trees.assign(
        species=pd.Categorical.from_codes(trees["species"], SPECIES.index),
        layer=pd.Categorical.from_codes(trees["layer"], ["overstorey", "understorey"]),
        live=random.random(count) > _DEAD_SHARE,
        dbh_cm=dbh,
        height_m=height,
        crown_radius_m=(0.8 + traits["crown_spread"] * dbh) * random.lognormal(0, 0.12, count),
        crown_length_m=height * np.minimum(crown_ratio, 0.9),
    )


def _unseen_diameter_factor(
    scenario: Scenario, trees: pd.DataFrame, side_m: float
) -> NDArray[np.float64]:
    """Return a random factor for each diameter, which leaves no trace in heights or crowns."""
    random = scenario.random("unseen")
    tree_effect = random.normal(0, _TREE_EFFECT_SD, len(trees))
    stand_effect = random.standard_normal(scenario.stands + 1)[trees["stand"]]
    spatial_effect = random_surface(random, side_m, scenario.spatial_range_m).at(
        trees["x"], trees["y"]
    )
    # The effects are on basal area, which goes as the square of the diameter.
    return np.exp(
        (tree_effect + scenario.stand_sd * stand_effect + scenario.spatial_sd * spatial_effect) / 2
    )
