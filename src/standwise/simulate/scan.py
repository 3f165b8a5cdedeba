"""Simulate an airborne laser scan of a simulated forest.

Pulses fall straight down. Each crown that a pulse enters may intercept part of its energy, at a
depth that follows the Beer-Lambert law. What is left reaches the *floor*: the ground, a herb or a
structure. Each interception is a *hit*. A hit is recorded as a return when its echo is strong
enough, and far enough below the previous return.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from standwise.simulate.forest import Forest
from standwise.simulate.species import BROADLEAVED, SPECIES

UNCLASSIFIED, GROUND, LOW_NOISE, HIGH_NOISE = 1, 2, 7, 18  # ASPRS classes
_MAX_RETURNS = 4
_DEAD_ZONE_M = 1.5
"""The sensor cannot record two returns that are closer together than this."""
_MIN_ECHO_ENERGY = 0.14
"""The weakest echo that is recorded, as a share of the pulse's energy."""
_GROUND_REFLECTANCE = 0.5
_HERB_SHARE = 0.45
"""The share of the ground that low herbs hide."""
_NOISE_SHARE = 5e-5
"""The share of the returns that are moved far above or below the ground."""
_RANGE_ERROR_M = 0.03
"""The standard deviation of a return's elevation."""

_MIN_HERB_M, _MEAN_EXTRA_HERB_M = 0.05, 0.15
"""A herb has this height, plus an exponential amount with this mean."""
_FULL_INTENSITY, _INTENSITY_FACTORS = 4000, (0.8, 1.2)
"""The intensity of a whole pulse that is wholly reflected, and the range of its random factor."""
_EDGE_DEPTH_SHARE = 0.8
"""At its edge, a crown's surface lies this share of the crown's length below the top."""
_DEAD_FOLIAGE, _DEAD_REFLECTANCE = 0.12, 0.5
"""A dead tree's foliage and reflectance, relative to those of a live one."""
_LEAFLESS_FOLIAGE = 0.25
"""What a broadleaved crown intercepts without its leaves, relative to one in leaf."""
_INTERCEPTED_SHARES = (0.2, 0.9)
"""The range of the share of a pulse's remaining energy that a hit on a crown takes."""
_HIGH_NOISE_M, _LOW_NOISE_M = 120, -12
"""The typical heights of the two kinds of noise."""


@dataclass(frozen=True)
class Scan:
    """The settings of one flight over a simulated forest."""

    pulse_density: float | None = None
    """Laser pulses per square metre. The default is the scenario's."""
    pattern: int = 0
    """Scans with different numbers have independent pulses."""
    offset_m: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """The error that is added to every return's x, y and z."""
    leaf_off: bool = False
    day: date | None = None
    """The date that the tiles' GPS times give. Without one, they have no times."""


@dataclass(frozen=True)
class Cloud:
    """The returns of one tile, pulse by pulse, with ASPRS classes and elevations in ``z``."""

    x: NDArray[np.float64]
    y: NDArray[np.float64]
    z: NDArray[np.float64]
    intensity: NDArray[np.uint16]
    return_number: NDArray[np.uint8]
    number_of_returns: NDArray[np.uint8]
    classification: NDArray[np.uint8]


@dataclass(frozen=True)
class _Pulses:
    """The pulses of one tile, each at a random place within one cell of a lattice.

    ``corner``, ``spacing`` and ``shape`` describe the lattice, each as a pair for x and y. The
    pulses' ``x`` and ``y`` run through it row by row.
    """

    corner: NDArray[np.float64]
    spacing: NDArray[np.float64]
    shape: NDArray[np.int64]
    x: NDArray[np.float64]
    y: NDArray[np.float64]


def scan_forest(
    forest: Forest, scan: Scan | None = None
) -> Iterator[tuple[tuple[int, int], Cloud]]:
    """Yield the south-west corner and the returns of each tile."""
    scan = scan or Scan()
    if scan.pulse_density is not None:
        scenario = replace(forest.scenario, pulse_density=scan.pulse_density)
        forest = replace(forest, scenario=scenario)
    step = forest.scenario.tile_m
    for south in range(0, math.ceil(forest.height_m), step):
        for west in range(0, math.ceil(forest.width_m), step):
            yield (west, south), _scan_tile(forest, scan, west, south)


def _scan_tile(forest: Forest, scan: Scan, west: int, south: int) -> Cloud:
    """Return the point cloud of the tile that has this south-west corner."""
    pattern = [scan.pattern] if scan.pattern else []
    random = forest.scenario.random("scan", west, south, *pattern)
    pulses = _fire_pulses(random, forest, west, south)
    crown_pulse, crown_elevation, crown_share, crown_reflectance = _crown_hits(
        random, pulses, forest, leaf_off=scan.leaf_off
    )
    ground = forest.terrain.at(pulses.x, pulses.y)
    count = len(ground)
    has_herb = random.random(count) < _HERB_SHARE
    herb = np.where(has_herb, _MIN_HERB_M + random.exponential(_MEAN_EXTRA_HERB_M, count), 0)
    floor_height, floor_class = _floor_surface(herb, ground, pulses, forest)

    # List the hits on crowns, and then each pulse's hit on the floor, which takes all that is left.
    pulse = np.concatenate([crown_pulse, np.arange(count)])
    height = np.concatenate([crown_elevation - ground[crown_pulse], floor_height])
    share = np.concatenate([crown_share, np.ones(count)])
    reflectance = np.concatenate([crown_reflectance, np.full(count, _GROUND_REFLECTANCE)])
    # On a slope, the uphill side of a low crown would lie under the ground.
    share[height < 0] = 0

    # Keep the hits that the sensor records, and number them within each pulse.
    echoes, energy = _detect_echoes(pulse, height, share)
    pulse, height = pulse[echoes], height[echoes]
    is_floor = echoes >= len(crown_pulse)  # The hits on the floor were listed last.
    classification = np.where(is_floor, floor_class[pulse], UNCLASSIFIED).astype(np.uint8)
    returns_per_pulse = np.bincount(pulse, minlength=count)
    pulse_starts = np.cumsum(returns_per_pulse) - returns_per_pulse
    return_number = np.arange(len(pulse)) - pulse_starts[pulse] + 1

    z = ground[pulse] + height + random.normal(0, _RANGE_ERROR_M, len(pulse))
    _add_noise(random, z, classification, height)
    intensity = _FULL_INTENSITY * energy * reflectance[echoes]
    intensity *= random.uniform(*_INTENSITY_FACTORS, len(pulse))
    east_m, north_m, up_m = scan.offset_m
    return Cloud(
        x=pulses.x[pulse] + east_m,
        y=pulses.y[pulse] + north_m,
        z=z + up_m,
        intensity=intensity.astype(np.uint16),
        return_number=return_number.astype(np.uint8),
        number_of_returns=returns_per_pulse[pulse].astype(np.uint8),
        classification=classification,
    )


def _floor_surface(
    herb: NDArray, ground: NDArray, pulses: _Pulses, forest: Forest
) -> tuple[NDArray, NDArray]:
    """Return the height and class of what stops each pulse: ground, a herb, a roof or a deck."""
    height, classification = herb.copy(), np.where(herb == 0, GROUND, UNCLASSIFIED)
    for outline, height_m, structure_class in forest.structures:
        top = forest.terrain.at(*shapely.get_coordinates(outline.centroid).T) + height_m
        on_top = shapely.contains_xy(outline, pulses.x, pulses.y) & (top > ground)
        height[on_top], classification[on_top] = top - ground[on_top], structure_class
    return height, classification


def _fire_pulses(random: np.random.Generator, forest: Forest, west: int, south: int) -> _Pulses:
    """Spread pulses over a tile at the scenario's density."""
    corner = np.array([west, south], dtype=float)
    size = np.minimum(np.ceil([forest.width_m, forest.height_m]) - corner, forest.scenario.tile_m)
    shape = np.ceil(size * np.sqrt(forest.scenario.pulse_density)).astype(np.int64)
    spacing = size / shape
    row, column = np.divmod(np.arange(shape.prod()), shape[0])
    x = west + (column + random.random(len(row))) * spacing[0]
    y = south + (row + random.random(len(row))) * spacing[1]
    return _Pulses(corner, spacing, shape, x, y)


def _crown_hits(
    random: np.random.Generator, pulses: _Pulses, forest: Forest, leaf_off: bool
) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """Return the pulse, elevation, intercepted share and reflectance of every hit on a crown."""
    trees = forest.trees
    # These arrays have a value for each crossing: a pulse that passes through a tree's crown.
    tree, pulse, relative_radius = _pulses_through_crowns(pulses, trees)
    species, live = trees["species"].cat.codes.to_numpy()[tree], trees["live"].to_numpy()[tree]
    crown_length = trees["crown_length_m"].to_numpy()[tree]
    crown_shape = SPECIES["crown_shape"].to_numpy()[species]
    entry_depth = _EDGE_DEPTH_SHARE * crown_length * relative_radius**crown_shape
    leaves = np.where(leaf_off & SPECIES.index.isin(BROADLEAVED), _LEAFLESS_FOLIAGE, 1)[species]
    foliage = SPECIES["foliage"].to_numpy()[species] * np.where(live, leaves, _DEAD_FOLIAGE)

    # A pulse gets two chances in each crown, so that one tree can give several returns. The second
    # free path (the distance to the next hit) is twice as long on average. Depths are measured
    # down from the tree's top.
    free_paths = random.standard_exponential((2, len(tree))) * [[1], [2]]
    depth = entry_depth + np.cumsum(free_paths, axis=0) / foliage
    chance, crossing = np.nonzero(depth < crown_length)

    hit_tree_rows, tree_of_hit = np.unique(tree[crossing], return_inverse=True)
    hit_trees = trees.iloc[hit_tree_rows]
    top = forest.terrain.at(hit_trees["x"], hit_trees["y"]) + hit_trees["height_m"].to_numpy()
    live_reflectance = SPECIES["reflectance"].to_numpy()[species[crossing]]
    reflectance = live_reflectance * np.where(live[crossing], 1, _DEAD_REFLECTANCE)
    share = random.uniform(*_INTERCEPTED_SHARES, len(crossing))
    return pulse[crossing], top[tree_of_hit] - depth[chance, crossing], share, reflectance


def _pulses_through_crowns(
    pulses: _Pulses, trees: pd.DataFrame
) -> tuple[NDArray, NDArray, NDArray]:
    """Return the tree, the pulse and the relative radius of every crossing of a crown by a pulse.

    The relative radius runs from 0 at the stem to 1 at the edge of the crown.
    """
    stem, radius = trees[["x", "y"]].to_numpy(), trees["crown_radius_m"].to_numpy()

    # Find the box of lattice cells about each crown, as ranges of columns and rows.
    first_cell = (stem - radius[:, None] - pulses.corner) // pulses.spacing
    last_cell = (stem + radius[:, None] - pulses.corner) // pulses.spacing
    box_start = np.clip(first_cell, 0, pulses.shape).astype(int)
    box_stop = np.clip(last_cell + 1, 0, pulses.shape).astype(int)
    columns, rows = (box_stop - box_start).T
    cells = columns * rows

    # List every pulse of every box.
    tree = np.repeat(np.arange(len(trees)), cells)
    first_of_tree = np.cumsum(cells) - cells
    place_in_box = np.arange(len(tree)) - first_of_tree[tree]
    row, column = np.divmod(place_in_box, columns[tree])
    lattice_columns = pulses.shape[0]
    corner_pulse = box_start[:, 1] * lattice_columns + box_start[:, 0]
    pulse = corner_pulse[tree] + row * lattice_columns + column

    # Keep those within the crown's circle.
    squared = (pulses.x[pulse] - stem[:, 0][tree]) ** 2 + (pulses.y[pulse] - stem[:, 1][tree]) ** 2
    squared /= radius[tree] ** 2
    inside = np.flatnonzero(squared < 1)
    return tree[inside], pulse[inside], np.sqrt(squared[inside])


def _detect_echoes(pulse: NDArray, height: NDArray, share: NDArray) -> tuple[NDArray, NDArray]:
    """Return the positions of the hits that the sensor records, and the energy of each echo.

    ``share`` is the part of the pulse's remaining energy that each hit intercepts. The result is in
    order of pulse, and from the top down within a pulse.
    """
    # No two heights differ by 1,000 m, so this one key sorts by pulse and then from the top down.
    order = np.argsort(pulse * 1000.0 - height)
    pulse, height, share = pulse[order], height[order], share[order]
    energy = np.zeros(len(pulse))
    has_next = np.append(pulse[1:] == pulse[:-1], False)

    # Follow all pulses down together, one hit at a time, and drop each pulse when it is spent.
    hit = np.flatnonzero(np.diff(pulse, prepend=-1))  # each pulse's highest hit
    energy_left, returns = np.ones(len(hit)), np.zeros(len(hit))
    last_height = np.full(len(hit), np.inf)
    while len(hit):
        echo = energy_left * share[hit]
        is_recorded = (echo > _MIN_ECHO_ENERGY) & (last_height - height[hit] > _DEAD_ZONE_M)
        energy[hit[is_recorded]] = echo[is_recorded]
        energy_left = energy_left - echo
        last_height = np.where(is_recorded, height[hit], last_height)
        returns = returns + is_recorded
        continues = has_next[hit] & (energy_left > _MIN_ECHO_ENERGY) & (returns < _MAX_RETURNS)
        hit, returns = hit[continues] + 1, returns[continues]
        energy_left, last_height = energy_left[continues], last_height[continues]
    recorded = np.flatnonzero(energy)
    return order[recorded], energy[recorded]


def _add_noise(
    random: np.random.Generator, z: NDArray, classification: NDArray, height: NDArray
) -> None:
    """Move a few returns far above or below the ground, in place, and classify them as noise."""
    noise = random.choice(len(z), math.ceil(_NOISE_SHARE * len(z)), replace=False)
    is_high = random.random(len(noise)) < 0.5
    z[noise] += (
        np.where(is_high, _HIGH_NOISE_M, _LOW_NOISE_M) * random.uniform(0.5, 1.5, len(noise))
        - height[noise]
    )
    classification[noise] = np.where(is_high, HIGH_NOISE, LOW_NOISE)
