"""Tree tops and their crowns, found on the canopy surface.

A count of local maxima jumps when a height moves by a centimetre. Here a maximum counts by its
prominence, which cannot move by more than the heights do (Edelsbrunner and Harer's persistence),
and every other threshold is a ramp too.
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
    ramp,
    spread,
)

PROMINENCE_M = (0.0, 0.25)
"""A maximum counts for nothing at the first prominence, and as a whole top from the second."""
CROWN_BASE = (0.3, 0.5)
"""A pixel joins its crown between these fractions of the top's height."""
CLASS_RAMP_M = 1.0
TOP_CLASSES_M = (10, 20, 30)
RIM_TOP_WEIGHT = 0.01
"""Tops on the rim decide the mean heights only when there are hardly any others."""
WIDEST_UNIT_M = 2000
STACK_PIXELS = 2**17


@dataclass(frozen=True)
class Peaks:
    """The local maxima of a stack of surfaces."""

    pixel: NDArray[np.intp]
    strength: Floats
    """How much of a tree top each is, from 0 to 1."""
    height: Floats
    crown_height: Floats
    """The height of the top that each belongs to: its own, or that of the crown it is a bump on."""


def crown_metrics(
    x: NDArray, y: NDArray, height: NDArray, starts: NDArray[np.int64], cutoff_m: float
) -> dict[str, Floats]:
    farthest = max(np.abs(x).max(initial=0), np.abs(y).max(initial=0))
    if farthest > WIDEST_UNIT_M / 2:
        raise InputError(
            f"A plot or cell has returns {farthest:.0f} m from its centre, but tree tops are "
            f"found only in units up to {WIDEST_UNIT_M} m across. Use smaller ones."
        )
    reach = int(farthest / PIXEL_M) + 1
    per_stack = max(1, STACK_PIXELS // (2 * (reach + FRAME_PIXELS)) ** 2)
    parts = []
    for first in range(0, len(starts) - 1, per_stack):
        edges = starts[first : first + per_stack + 1]
        rows = slice(edges[0], edges[-1])
        surfaces = canopy_surfaces(x[rows], y[rows], height[rows], np.diff(edges), reach)
        parts.append(_summarise(surfaces, cutoff_m))
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def find_peaks(surfaces: CanopySurfaces) -> tuple[Peaks, NDArray[np.int32]]:
    """The peaks, and the one that each pixel climbs to, which is -1 on bare or unscanned ground."""
    smooth, columns = surfaces.smooth, surfaces.columns
    basin, pixel = _climb(smooth, columns)
    sides = []
    for step in (1, columns, columns + 1, columns - 1):
        one, other = basin[:-step], basin[step:]
        border = np.flatnonzero((one != other) & ((one | other) >= 0))
        sides.append([border, border + step])
    here, there = np.concatenate(sides, axis=1)
    saddle = np.minimum(smooth[here], smooth[there])
    order = _falling_order(saddle)
    summit = smooth[pixel]
    prominence, parent = _merge(summit, basin[here[order]], basin[there[order]], saddle[order])

    strength = ramp(prominence, *PROMINENCE_M)
    height = np.maximum(spread(surfaces.highest, columns)[pixel], summit).astype(np.float64)
    crown_height = height
    for _ in range(3):
        crown_height = strength * height + (1 - strength) * crown_height[parent]
    return Peaks(pixel, strength, height, crown_height), basin


def _falling_order(heights: NDArray[np.float32]) -> NDArray[np.int64]:
    """A stable order, several times sooner than by argsort: positive floats sort as their bits."""
    keys = -heights.view(np.int32).astype(np.int64) << 32 | np.arange(len(heights))
    return np.sort(keys) & 0xFFFFFFFF


def _summarise(surfaces: CanopySurfaces, cutoff_m: float) -> dict[str, Floats]:
    peaks, basin = find_peaks(surfaces)
    inner_m2 = surfaces.integral(np.ones(1, np.float32))
    tops = _top_metrics(peaks, surfaces, inner_m2, cutoff_m)
    top_height = np.append(peaks.crown_height, 1).astype(np.float32)[basin]
    # Crowns of trees outside the unit may cover it though it holds no top.
    count = np.maximum(tops["top_density"] * inner_m2 / 1e4, 1)

    surface = np.maximum(surfaces.smooth, 0)
    crown = ramp(surface / top_height, *CROWN_BASE)
    crown *= ramp(surface, cutoff_m, cutoff_m + CLASS_RAMP_M)
    covered_m2 = surfaces.integral(crown)
    mean, mean_square = (surfaces.integral(values) / inner_m2 for values in (surface, surface**2))
    metrics = tops | {
        "top_height_weighted": _ratio(surfaces.integral(crown * top_height), covered_m2),
        "crown_cover": 100 * covered_m2 / inner_m2,
        "crown_area": covered_m2 / count,
        "crown_volume": surfaces.integral(crown * surface) / count,
        "surface_mean": mean,
        "surface_sd": np.sqrt(np.maximum(mean_square - mean**2, 0)),
    }
    return {name: np.where(inner_m2 > 0, values, np.nan) for name, values in metrics.items()}


def _top_metrics(
    peaks: Peaks, surfaces: CanopySurfaces, inner_m2: Floats, cutoff_m: float
) -> dict[str, Floats]:
    def total(values: Floats) -> NDArray:
        return np.bincount(peaks.pixel // surfaces.columns**2, values, len(inner_m2))

    hectares = inner_m2 / 1e4
    tree = peaks.strength * ramp(peaks.height, cutoff_m, cutoff_m + CLASS_RAMP_M)
    top = tree * surfaces.weight[peaks.pixel]
    say = top + RIM_TOP_WEIGHT * tree
    mean, mean_square = (_ratio(total(say * peaks.height**power), total(say)) for power in (1, 2))
    metrics = {
        "top_density": total(top) / hectares,
        "top_height_mean": mean,
        "top_height_sd": np.sqrt(np.maximum(mean_square - mean**2, 0)),
        "top_height_squares": total(top * peaks.height**2) / hectares,
    }
    for limit in TOP_CLASSES_M:
        taller = ramp(peaks.height, limit - CLASS_RAMP_M, limit + CLASS_RAMP_M)
        metrics[f"top_density_above_{limit}"] = total(top * taller) / hectares
    metrics["top_density_below_10"] = metrics["top_density"] - metrics["top_density_above_10"]
    return metrics


def _ratio(total: Floats, weight: Floats) -> Floats:
    return np.divide(total, weight, out=np.zeros(len(total)), where=weight > 0)


@njit(cache=True)
def _climb(surface: NDArray[np.float32], columns: int) -> tuple[NDArray, NDArray]:
    """Step to the highest neighbour until none is higher: each pixel's peak, and the peaks."""
    uphill = np.empty(len(surface), np.int32)
    basin = np.empty(len(surface), np.int32)
    peaks = np.empty(len(surface), np.intp)
    count = 0
    for pixel in range(len(surface)):
        best, highest = pixel, surface[pixel]
        basin[pixel] = -1
        if highest > 0:
            for row in (pixel - columns, pixel, pixel + columns):
                for other in (row - 1, row, row + 1):
                    if surface[other] > highest:
                        best, highest = other, surface[other]
            if best == pixel:
                basin[pixel], peaks[count] = count, pixel
                count += 1
        uphill[pixel] = best
    for pixel in range(len(surface)):
        above = pixel
        while basin[above] < 0 and uphill[above] != above:
            above = uphill[above]
        basin[pixel] = basin[above]
    return basin, peaks[:count]


@njit(cache=True)
def _merge(
    summit: NDArray[np.float32], one: NDArray, other: NDArray, saddle: NDArray[np.float32]
) -> tuple[NDArray, NDArray]:
    """Join basins from the highest saddle down: each peak's prominence, and the peak it joins."""
    prominence = np.empty(len(summit))
    parent = np.empty(len(summit), np.intp)
    for peak in range(len(summit)):
        prominence[peak], parent[peak] = summit[peak], peak
    for edge in range(len(saddle)):
        high, low = np.intp(one[edge]), np.intp(other[edge])
        while parent[high] != high:
            high = parent[high]
        while parent[low] != low:
            low = parent[low]
        if high != low:
            if summit[low] > summit[high]:
                high, low = low, high
            prominence[low], parent[low] = summit[low] - saddle[edge], high
    return prominence, parent
