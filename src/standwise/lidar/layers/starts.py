"""Deterministic starting values, and the coarse profile on which they are tried."""

from math import log, sqrt

import numpy as np
from numba import njit

from standwise.lidar.layers.densities import Array

CUTS = np.array([[0, 0.03], [0, 0.15], [0, 0.45], [0, 0.9], [0.7, 0.9], [0.03, 0.97]])
"""One component starts as the returns between two quantiles, and the other as the rest. The last
two find a narrow layer within a broad one."""

GROUPS = 48


@njit(cache=True)
def split_moments(points: Array, cuts: Array) -> Array:
    """For each cut: the log odds of its returns, then the mean and log sd of them and the rest."""
    result = np.empty((len(cuts), 5))
    for cut in range(len(cuts)):
        reached = weight = inner = inner_square = whole = whole_square = 0.0
        for i in range(points.shape[1]):
            height, share = points[0, i], points[2, i]
            part = max(min(reached + share, cuts[cut, 1]) - max(reached, cuts[cut, 0]), 0.0)
            reached += share
            weight += part
            inner += part * height
            inner_square += part * height * height
            whole += share * height
            whole_square += share * height * height
        result[cut, 0] = log(weight / (1 - weight))
        for column in range(1, 5, 2):
            mean = inner / weight
            result[cut, column] = mean
            result[cut, column + 1] = log(sqrt(max(inner_square / weight - mean * mean, 0.1)))
            weight, inner, inner_square = 1 - weight, whole - inner, whole_square - inner_square
    return result


@njit(cache=True)
def coarsen(points: Array, groups: int) -> Array:
    """Merge neighbouring bins, until a group has its part of the returns or of the height range."""
    size = points.shape[1]
    reach = (points[0, size - 1] - points[0, 0]) / groups
    merged = np.empty((3, size))
    count, opened, share, moment = 0, 0, 0.0, 0.0
    for i in range(size):
        share += points[2, i]
        moment += points[2, i] * points[0, i]
        if (
            i == size - 1
            or share + points[2, i + 1] > 1.5 / groups
            or points[0, i + 1] - points[0, opened] > reach
        ):
            merged[0, count], merged[2, count] = moment / share, share
            merged[1, count] = log(moment / share)
            count, opened, share, moment = count + 1, i + 1, 0.0, 0.0
    return merged[:, :count]
