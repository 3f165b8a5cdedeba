"""Starting values for a mixture fit, and the coarse height profile on which they are tried.

A mixture's likelihood can have several maxima, so the fit starts from several places. The starts
are not random, and so the same returns always give the same fit. ``points`` is laid out as
``optimiser`` describes.
"""

from math import log, sqrt

import numpy as np
from numba import njit

from standwise.lidar.layers.densities import Array
from standwise.lidar.layers.optimiser import HEIGHT, LOG_HEIGHT, SHARE

QUANTILE_RANGES = np.array([[0, 0.03], [0, 0.15], [0, 0.45], [0, 0.9], [0.7, 0.9], [0.03, 0.97]])
"""In each start, one component takes the returns between two quantiles of height, and the other
component takes the rest. The last two ranges find a narrow layer within a broad one."""

COARSE_BINS = 48
"""A coarse profile has roughly this many bins."""
MIN_START_VARIANCE_M2 = 0.1
"""A start's variance has this floor, as all its returns may lie in one bin."""
MAX_MEAN_SHARES = 1.5
"""A coarse bin holds at most this many times an equal share of the returns."""


@njit(cache=True)
def split_moments(points: Array, quantile_ranges: Array) -> Array:
    """Return the moments of the returns inside and outside each range of quantiles.

    The result has a row per range, with five columns: the log odds of lying inside the range, the
    mean and log standard deviation of the heights inside, and the same two for those outside.
    """
    moments = np.empty((len(quantile_ranges), 5))
    for row in range(len(quantile_ranges)):
        low, high = quantile_ranges[row, 0], quantile_ranges[row, 1]
        cumulative = weight = part_sum = part_squares = total_sum = total_squares = 0.0
        for i in range(points.shape[1]):
            height, share = points[HEIGHT, i], points[SHARE, i]
            # The bin spans the quantiles from ``cumulative`` to ``cumulative + share``.
            share_inside = max(min(cumulative + share, high) - max(cumulative, low), 0.0)
            cumulative += share
            weight += share_inside
            part_sum += share_inside * height
            part_squares += share_inside * height * height
            total_sum += share * height
            total_squares += share * height * height
        moments[row, 0] = log(weight / (1 - weight))
        for column in (1, 3):  # first the part inside the range, and then the rest
            mean = part_sum / weight
            variance = max(part_squares / weight - mean * mean, MIN_START_VARIANCE_M2)
            moments[row, column] = mean
            moments[row, column + 1] = log(sqrt(variance))
            weight = 1 - weight
            part_sum, part_squares = total_sum - part_sum, total_squares - part_squares
    return moments


@njit(cache=True)
def coarsen(points: Array, coarse_bins: int) -> Array:
    """Return ``points`` with neighbouring bins merged, each group at its mean height.

    A group is closed before it would hold more than 1.5 / ``coarse_bins`` of the returns, or span
    more than 1 / ``coarse_bins`` of the range of heights.
    """
    size = points.shape[1]
    max_span_m = (points[HEIGHT, size - 1] - points[HEIGHT, 0]) / coarse_bins
    merged = np.empty((3, size))
    count, group_start, share, weighted_height = 0, 0, 0.0, 0.0
    for i in range(size):
        share += points[SHARE, i]
        weighted_height += points[SHARE, i] * points[HEIGHT, i]
        if (
            i == size - 1
            or share + points[SHARE, i + 1] > MAX_MEAN_SHARES / coarse_bins
            or points[HEIGHT, i + 1] - points[HEIGHT, group_start] > max_span_m
        ):
            merged[HEIGHT, count] = weighted_height / share
            merged[LOG_HEIGHT, count] = log(weighted_height / share)
            merged[SHARE, count] = share
            count, group_start, share, weighted_height = count + 1, i + 1, 0.0, 0.0
    return merged[:, :count]
