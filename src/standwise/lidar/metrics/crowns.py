"""Metrics of tree tops and crowns, found by watershed segmentation of the canopy height model.

A *peak* is a local maximum of the canopy surface, and its *basin* is the set of pixels from which
the way uphill leads to it. A *saddle* is a pass between two basins. A peak's *prominence* is its
height above the highest saddle that leads to a higher peak.

A plain count of peaks jumps when one height changes by a centimetre. Here each peak counts as a
fraction of a tree top that grows with its prominence, which changes only gradually with the heights
(this is Edelsbrunner and Harer's persistence). Every other threshold is gradual too.

A unit is a plot or a cell. Its *inner area* is its area weighted as ``surface`` describes, which
discounts the rim.

A *stack* is the rasters of several units, flattened into one array so that they are filtered
together. In it, the pixel to the right is at the offset 1, and the next row at ``columns``.
"""

from dataclasses import dataclass

import numpy as np
from numba import njit
from numpy.typing import NDArray

from standwise.errors import InputError
from standwise.lidar.metrics.samples import Floats
from standwise.lidar.metrics.surface import (
    FRAME_PIXELS,
    PIXEL_M,
    CanopySurfaces,
    canopy_surfaces,
    filter_3x3,
    ramp,
)

PROMINENCE_M = (0.0, 0.25)
"""A peak counts as no tree top at the first prominence, and as a whole one from the second."""
CROWN_BASE = (0.3, 0.5)
"""A pixel counts gradually as crown as it rises between these fractions of the top's height."""
CLASS_RAMP_M = 1.0
"""The distance over which a threshold of height takes effect."""
TOP_CLASSES_M = (10, 20, 30)
"""The tops above each of these heights have a density of their own."""
RIM_TOP_WEIGHT = 0.01
"""With this small weight, tops on the rim affect the mean height only if there are few others."""
MAX_UNIT_WIDTH_M = 2000
PIXELS_PER_STACK = 2**17

M2_PER_HECTARE = 1e4

MAX_LINKS_TO_TOP = 3
"""A bump on a crown finds its tree's top through at most this many other peaks."""


@dataclass(frozen=True)
class Peaks:
    """The local maxima of a stack of canopy surfaces. Each array has a value per peak."""

    pixel: NDArray[np.intp]
    """The peak's position in the flattened stack."""
    strength: Floats
    """The fraction of a tree top that the peak counts as, from 0 to 1."""
    height: Floats
    crown_height: Floats
    """The peak's own height if it is a tree top, or the top's height if it is a bump on a crown."""


def crown_metrics(
    x: NDArray, y: NDArray, height: NDArray, starts: NDArray[np.int64], cutoff_m: float
) -> dict[str, Floats]:
    """Return the metrics of tree tops and crowns by name, each with a value per unit.

    ``x`` and ``y`` are metres from the unit's centre. Unit i has the returns from ``starts[i]`` up
    to ``starts[i + 1]``.
    """
    farthest = max(np.abs(x).max(initial=0), np.abs(y).max(initial=0))
    if farthest > MAX_UNIT_WIDTH_M / 2:
        raise InputError(
            f"A plot or cell has returns {farthest:.0f} m from its centre, but tree tops are "
            f"found only in units up to {MAX_UNIT_WIDTH_M} m across. Use smaller ones."
        )
    reach_pixels = int(farthest / PIXEL_M) + 1
    units_per_stack = max(1, PIXELS_PER_STACK // (2 * (reach_pixels + FRAME_PIXELS)) ** 2)
    parts = []
    for first_unit in range(0, len(starts) - 1, units_per_stack):
        stack_starts = starts[first_unit : first_unit + units_per_stack + 1]
        rows = slice(stack_starts[0], stack_starts[-1])
        surfaces = canopy_surfaces(
            x[rows], y[rows], height[rows], np.diff(stack_starts), reach_pixels
        )
        parts.append(stack_metrics(surfaces, cutoff_m))
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def find_peaks(surfaces: CanopySurfaces) -> tuple[Peaks, NDArray[np.int32]]:
    """Return the peaks, and the number of each pixel's peak (-1 on bare or unscanned ground).

    For example, a peak of 20.1 m is joined to a higher one by a saddle at 20 m. Its prominence is
    0.1 m, and so its strength is 0.1 / 0.25 = 0.4 of a tree top.
    """
    smooth, columns = surfaces.smooth, surfaces.columns
    basin, peak_pixel = _find_basins(smooth, columns)

    first_basin, second_basin, saddle = _find_saddles(smooth, basin, columns)
    order = _descending_order(saddle)
    summit = smooth[peak_pixel]
    prominence, parent = _merge_basins(summit, first_basin, second_basin, saddle, order)

    strength = ramp(prominence, *PROMINENCE_M)
    # Smoothing lowers a top, so its height is the highest unsmoothed pixel about it.
    unsmoothed = filter_3x3(surfaces.highest, columns)[peak_pixel]
    height = np.maximum(unsmoothed, summit).astype(np.float64)
    # A weak peak takes the height of the peak that it joins, in proportion to its weakness.
    crown_height = height
    for _ in range(MAX_LINKS_TO_TOP):
        crown_height = strength * height + (1 - strength) * crown_height[parent]
    return Peaks(peak_pixel, strength, height, crown_height), basin


def _descending_order(heights: NDArray[np.float32]) -> NDArray[np.int64]:
    """Return the stable order of positive heights from the highest down.

    Positive floats sort as their bit patterns do. Each key packs the negated bits above the
    position, and sorting those keys is several times faster than a stable ``argsort``.
    """
    negated_bits = -heights.view(np.int32).astype(np.int64)
    keys = (negated_bits << 32) | np.arange(len(heights))
    return np.sort(keys) & 0xFFFFFFFF


def stack_metrics(surfaces: CanopySurfaces, cutoff_m: float) -> dict[str, Floats]:
    """Return the metrics of tops, crowns and the surface for each unit of one stack."""
    peaks, basin = find_peaks(surfaces)
    inner_m2 = surfaces.integral(np.ones(1, np.float32))
    tops = _top_metrics(peaks, surfaces, inner_m2, cutoff_m)
    # The height of each pixel's tree. The appended 1 serves the pixels whose basin is -1.
    top_height = np.append(peaks.crown_height, 1).astype(np.float32)[basin]
    # Crowns of trees outside the unit may cover it though it holds no top.
    tree_count = np.maximum(tops["top_density"] * inner_m2 / M2_PER_HECTARE, 1)

    surface = np.maximum(surfaces.smooth, 0)
    crown_share = ramp(surface / top_height, *CROWN_BASE)
    crown_share *= ramp(surface, cutoff_m, cutoff_m + CLASS_RAMP_M)
    covered_m2 = surfaces.integral(crown_share)
    mean = surfaces.integral(surface) / inner_m2
    mean_square = surfaces.integral(surface**2) / inner_m2
    metrics = tops | {
        "top_height_weighted": _ratio(surfaces.integral(crown_share * top_height), covered_m2),
        "crown_cover": 100 * covered_m2 / inner_m2,
        "crown_area": covered_m2 / tree_count,
        "crown_volume": surfaces.integral(crown_share * surface) / tree_count,
        "surface_mean": mean,
        "surface_sd": np.sqrt(np.maximum(mean_square - mean**2, 0)),
    }
    return {name: np.where(inner_m2 > 0, values, np.nan) for name, values in metrics.items()}


def _top_metrics(
    peaks: Peaks, surfaces: CanopySurfaces, inner_m2: Floats, cutoff_m: float
) -> dict[str, Floats]:
    """Return the densities and heights of each unit's tree tops."""

    def unit_total(values: Floats) -> NDArray:
        """Return the sum of the peaks' values in each unit."""
        unit_of_peak = peaks.pixel // surfaces.columns**2
        return np.bincount(unit_of_peak, values, len(inner_m2))

    hectares = inner_m2 / M2_PER_HECTARE
    tree_fraction = peaks.strength * ramp(peaks.height, cutoff_m, cutoff_m + CLASS_RAMP_M)
    top_count = tree_fraction * surfaces.weight[peaks.pixel]
    height_weight = top_count + RIM_TOP_WEIGHT * tree_fraction
    total_weight = unit_total(height_weight)
    mean = _ratio(unit_total(height_weight * peaks.height), total_weight)
    mean_square = _ratio(unit_total(height_weight * peaks.height**2), total_weight)
    metrics = {
        "top_density": unit_total(top_count) / hectares,
        "top_height_mean": mean,
        "top_height_sd": np.sqrt(np.maximum(mean_square - mean**2, 0)),
        "top_height_squares": unit_total(top_count * peaks.height**2) / hectares,
    }
    for limit in TOP_CLASSES_M:
        taller = ramp(peaks.height, limit - CLASS_RAMP_M, limit + CLASS_RAMP_M)
        metrics[f"top_density_above_{limit}"] = unit_total(top_count * taller) / hectares
    metrics["top_density_below_10"] = metrics["top_density"] - metrics["top_density_above_10"]
    return metrics


def _ratio(total: Floats, weight: Floats) -> Floats:
    """Return the total divided by the weight, or zero where there is no weight."""
    return np.divide(total, weight, out=np.zeros(len(total)), where=weight > 0)


@njit(cache=True)
def _find_basins(surface: NDArray[np.float32], columns: int) -> tuple[NDArray, NDArray]:
    """Follow each pixel uphill, by its highest neighbour, to a peak.

    Returns the number of each pixel's peak, or -1 for a pixel with no height above the ground, and
    the pixel of each peak.
    """
    uphill = np.arange(len(surface), dtype=np.uint32)
    # First point each pixel at its highest neighbour. The stack's empty frames keep every neighbour
    # of a canopy pixel within the array. The loops have no branches, so that they are fast.
    inner = slice(columns + 1, len(surface) - columns - 1)
    inner_uphill = uphill[inner]
    highest = np.where(surface[inner] > 0, surface[inner], np.float32(np.inf))
    for row in (-columns, 0, columns):
        for step in (row - 1, row, row + 1):
            neighbours, first = surface[inner.start + step :], np.uint32(inner.start + step)
            for pixel in range(len(highest)):
                is_higher = neighbours[pixel] > highest[pixel]
                inner_uphill[pixel] = np.uint32(first + pixel) if is_higher else inner_uphill[pixel]
                highest[pixel] = neighbours[pixel] if is_higher else highest[pixel]
    # A pixel with none higher is a peak. Bare ground points at itself too.
    basin = np.empty(len(surface), np.int32)
    peaks = np.empty(len(surface), np.intp)
    count = 0
    for pixel in range(len(surface)):
        is_peak = (uphill[pixel] == pixel) & (surface[pixel] > 0)
        basin[pixel], peaks[count] = count if is_peak else -1, pixel
        count += is_peak
    # Each pass at least doubles the way that a pixel points, until all point at their peaks.
    is_moving = True
    while is_moving:
        is_moving = False
        for pixel in range(len(surface)):
            further = uphill[uphill[pixel]]
            is_moving |= uphill[further] != further
            uphill[pixel] = uphill[further]
    for pixel in range(len(surface)):
        basin[pixel] = basin[uphill[pixel]]
    return basin, peaks[:count]


@njit(cache=True)
def _find_saddles(
    surface: NDArray[np.float32], basin: NDArray[np.int32], columns: int
) -> tuple[NDArray, NDArray, NDArray]:
    """Return the basins on the two sides of each saddle, and its height.

    Every pair of neighbouring pixels in different basins is a saddle, at the lower one's height.
    """
    steps = (1, columns, columns + 1, columns - 1)  # along a row, a column and both diagonals
    sides = np.empty((2, len(steps) * len(basin)), np.int32)
    saddle = np.empty(len(steps) * len(basin), np.float32)
    count = np.uint64(0)
    for step in steps:
        next_basin, next_surface = basin[step:], surface[step:]
        for pixel in range(len(next_basin)):
            first, second = basin[pixel], next_basin[pixel]
            sides[0, count], sides[1, count] = first, second
            saddle[count] = min(surface[pixel], next_surface[pixel])
            count += np.uint64((first != second) & (min(first, second) >= 0))
    return sides[0, :count], sides[1, :count], saddle[:count]


@njit(cache=True)
def _merge_basins(
    summit: NDArray[np.float32],
    first_basin: NDArray,
    second_basin: NDArray,
    saddle: NDArray[np.float32],
    order: NDArray[np.int64],
) -> tuple[NDArray, NDArray]:
    """Join the basins across their saddles, and return each peak's prominence and parent.

    Saddle i lies between ``first_basin[i]`` and ``second_basin[i]``, and ``order`` has the highest
    first. When two groups of basins meet, the higher group's peak becomes the parent of the lower
    group's. A peak that joins no higher one is its own parent, and its prominence is its height.
    """
    prominence = np.empty(len(summit))
    parent = np.empty(len(summit), np.intp)
    for peak in range(len(summit)):
        prominence[peak], parent[peak] = summit[peak], peak
    # This is the highest peak of each group, as far as it has been looked up.
    leader = np.arange(len(summit), dtype=np.uint32)
    for edge in order:
        high, low = np.uint32(first_basin[edge]), np.uint32(second_basin[edge])
        if leader[high] == leader[low]:
            continue
        while leader[high] != high:
            high = leader[high]
        while leader[low] != low:
            low = leader[low]
        if high != low:
            if summit[low] > summit[high]:
                high, low = low, high
            prominence[low], parent[low], leader[low] = summit[low] - saddle[edge], high, high
        leader[first_basin[edge]] = leader[second_basin[edge]] = high
    return prominence, parent
