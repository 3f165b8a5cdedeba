"""An airborne laser scan of a simulated forest.

Pulses fall straight down. Each crown that a pulse enters may intercept part of its energy, at a
depth that follows the Beer-Lambert law, and what is left reaches the ground. An echo is recorded
when it is strong enough and far enough below the one before.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from standwise.simulate.forest import Forest
from standwise.simulate.species import SPECIES

UNCLASSIFIED, GROUND, LOW_NOISE, HIGH_NOISE = 1, 2, 7, 18
_MOST_RETURNS = 4
_DEAD_ZONE_M = 1.5
_WEAKEST_ECHO = 0.14
_GROUND_REFLECTANCE = 0.5
_HERB_SHARE = 0.45
_NOISE_SHARE = 5e-5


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
    """One pulse somewhere in each cell of a lattice; ``x`` and ``y`` run row by row."""

    corner: NDArray[np.float64]
    spacing: NDArray[np.float64]
    shape: NDArray[np.int64]
    x: NDArray[np.float64]
    y: NDArray[np.float64]


def scan_forest(forest: Forest) -> Iterator[tuple[tuple[int, int], Cloud]]:
    """Each tile's south-west corner and returns."""
    step = forest.scenario.tile_m
    for south in range(0, math.ceil(forest.height_m), step):
        for west in range(0, math.ceil(forest.width_m), step):
            yield (west, south), _scan_tile(forest, west, south)


def _scan_tile(forest: Forest, west: int, south: int) -> Cloud:
    random = forest.scenario.random("scan", west, south)
    pulses = _fire(random, forest, west, south)
    crown_hits = _intercept(random, pulses, forest)
    ground = forest.terrain.at(pulses.x, pulses.y)
    count = len(ground)
    herb = np.where(random.random(count) < _HERB_SHARE, 0.05 + random.exponential(0.15, count), 0)
    floor, floor_class = _build_on(herb, ground, pulses, forest)
    floor_hits = (np.arange(count), floor, np.ones(count), np.full(count, _GROUND_REFLECTANCE))
    pulse, level, share, reflectance = map(np.concatenate, zip(crown_hits, floor_hits, strict=True))
    height = np.concatenate([level[:-count] - ground[pulse[:-count]], floor])
    # On a slope, the uphill side of a low crown would lie under the ground.
    share[height < 0] = 0
    echoes, energy = _detect(pulse, height, share)
    pulse, height = pulse[echoes], height[echoes]
    is_floor = echoes >= len(share) - count
    classification = np.where(is_floor, floor_class[pulse], UNCLASSIFIED).astype(np.uint8)
    returns = np.bincount(pulse, minlength=count)
    number = np.arange(len(pulse)) - (np.cumsum(returns) - returns)[pulse] + 1
    z = ground[pulse] + height + random.normal(0, 0.03, len(pulse))
    _add_noise(random, z, classification, height)
    intensity = 4000 * energy * reflectance[echoes] * random.uniform(0.8, 1.2, len(pulse))
    return Cloud(
        pulses.x[pulse],
        pulses.y[pulse],
        z,
        intensity.astype(np.uint16),
        number.astype(np.uint8),
        returns[pulse].astype(np.uint8),
        classification,
    )


def _build_on(
    herb: NDArray, ground: NDArray, pulses: _Pulses, forest: Forest
) -> tuple[NDArray, NDArray]:
    """The height and class of what stops each pulse: the ground, herbs, or a roof or deck."""
    height, classification = herb.copy(), np.where(herb == 0, GROUND, UNCLASSIFIED)
    for outline, height_m, kind in forest.structures:
        top = forest.terrain.at(*shapely.get_coordinates(outline.centroid).T) + height_m
        on = shapely.contains_xy(outline, pulses.x, pulses.y) & (top > ground)
        height[on], classification[on] = top - ground[on], kind
    return height, classification


def _fire(random: np.random.Generator, forest: Forest, west: int, south: int) -> _Pulses:
    corner = np.array([west, south], dtype=float)
    size = np.minimum(np.ceil([forest.width_m, forest.height_m]) - corner, forest.scenario.tile_m)
    shape = np.ceil(size * np.sqrt(forest.scenario.pulse_density)).astype(np.int64)
    spacing = size / shape
    row, column = np.divmod(np.arange(shape.prod()), shape[0])
    x = west + (column + random.random(len(row))) * spacing[0]
    y = south + (row + random.random(len(row))) * spacing[1]
    return _Pulses(corner, spacing, shape, x, y)


def _intercept(random: np.random.Generator, pulses: _Pulses, forest: Forest) -> tuple[NDArray, ...]:
    """The pulse, elevation, intercepted share and reflectance of every hit on a crown."""
    trees = forest.trees
    tree, pulse, radial = _under_crowns(pulses, trees)
    species, live = trees["species"].cat.codes.to_numpy()[tree], trees["live"].to_numpy()[tree]
    length = trees["crown_length_m"].to_numpy()[tree]
    surface = 0.8 * length * radial ** SPECIES["crown_shape"].to_numpy()[species]
    foliage = SPECIES["foliage"].to_numpy()[species] * np.where(live, 1, 0.12)
    # A pulse gets two chances in each crown, so that one tree can give several returns.
    depth = (
        surface + np.cumsum(random.standard_exponential((2, len(tree))) * [[1], [2]], 0) / foliage
    )
    chance, pair = np.nonzero(depth < length)
    near, tree = np.unique(tree[pair], return_inverse=True)
    stems = trees.iloc[near]
    top = forest.terrain.at(stems["x"], stems["y"]) + stems["height_m"].to_numpy()
    reflectance = SPECIES["reflectance"].to_numpy()[species[pair]] * np.where(live[pair], 1, 0.5)
    share = random.uniform(0.2, 0.9, len(pair))
    return pulse[pair], top[tree] - depth[chance, pair], share, reflectance


def _under_crowns(pulses: _Pulses, trees: pd.DataFrame) -> tuple[NDArray, NDArray, NDArray]:
    """Every tree and pulse that meet, and how far out in the crown, from 0 to 1."""
    stem, radius = trees[["x", "y"]].to_numpy(), trees["crown_radius_m"].to_numpy()
    first, last = (
        np.clip((stem + reach - pulses.corner) // pulses.spacing + end, 0, pulses.shape).astype(int)
        for reach, end in ((-radius[:, None], 0), (radius[:, None], 1))
    )
    columns, rows = (last - first).T
    cells = columns * rows
    tree = np.repeat(np.arange(len(trees)), cells)
    row, column = np.divmod(np.arange(len(tree)) - (np.cumsum(cells) - cells)[tree], columns[tree])
    pulse = (first[:, 1] * pulses.shape[0] + first[:, 0])[tree] + row * pulses.shape[0] + column
    squared = (pulses.x[pulse] - stem[:, 0][tree]) ** 2 + (pulses.y[pulse] - stem[:, 1][tree]) ** 2
    squared /= radius[tree] ** 2
    inside = np.flatnonzero(squared < 1)
    return tree[inside], pulse[inside], np.sqrt(squared[inside])


def _detect(pulse: NDArray, height: NDArray, share: NDArray) -> tuple[NDArray, NDArray]:
    """The hits that the sensor records, in order of pulse and time, and the energy of each."""
    order = np.argsort(pulse * 1000.0 - height)
    pulse, height, share = pulse[order], height[order], share[order]
    hit = np.flatnonzero(np.diff(pulse, prepend=-1))
    left, previous, returns = np.ones(len(hit)), np.full(len(hit), np.inf), np.zeros(len(hit))
    energy = np.zeros(len(pulse))
    has_next = np.append(pulse[1:] == pulse[:-1], False)
    while len(hit):
        echo = left * share[hit]
        heard = (echo > _WEAKEST_ECHO) & (previous - height[hit] > _DEAD_ZONE_M)
        energy[hit[heard]] = echo[heard]
        left, previous, returns = (
            left - echo,
            np.where(heard, height[hit], previous),
            returns + heard,
        )
        going = has_next[hit] & (left > _WEAKEST_ECHO) & (returns < _MOST_RETURNS)
        hit, left, previous, returns = hit[going] + 1, left[going], previous[going], returns[going]
    recorded = np.flatnonzero(energy)
    return order[recorded], energy[recorded]


def _add_noise(
    random: np.random.Generator, z: NDArray, classification: NDArray, height: NDArray
) -> None:
    """Turn a few returns into birds and echoes from under the ground, flagged as a vendor would."""
    stray = random.choice(len(z), math.ceil(_NOISE_SHARE * len(z)), replace=False)
    high = random.random(len(stray)) < 0.5
    z[stray] += np.where(high, 120, -12) * random.uniform(0.5, 1.5, len(stray)) - height[stray]
    classification[stray] = np.where(high, HIGH_NOISE, LOW_NOISE)
