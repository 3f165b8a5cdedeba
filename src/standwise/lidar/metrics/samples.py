"""Descriptive statistics of many samples at once, following FUSION's definitions.

There is one sample for each unit (a plot or a cell). All samples lie end to end in one array, and
unit i has ``values[starts[i]:starts[i + 1]]``.
"""

from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

MIN_VALUES = 4
"""As in FUSION, a smaller sample has no statistics."""
MODE_BINS = 64

Floats = NDArray[np.float64]


def unit_sums(values: NDArray, starts: NDArray[np.int64]) -> Floats:
    """Return the sum of each unit's values, which is zero for an empty unit."""
    sums = np.zeros(len(starts) - 1)
    filled = starts[1:] > starts[:-1]
    dtype = np.int32 if values.dtype == np.bool_ else np.float64
    sums[filled] = np.add.reduceat(values, starts[:-1][filled], dtype=dtype)
    return sums


def starts_from_counts(counts: NDArray) -> NDArray[np.int64]:
    """Return where each unit's values start, followed by the total number of values."""
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)


def sort_units(values: NDArray, starts: NDArray[np.int64]) -> NDArray[np.float32]:
    """Return a single-precision copy of the values, sorted within each unit."""
    values = values.astype(np.float32)
    counts = np.diff(starts)
    if len(values) and (counts * len(counts) == len(values)).all():  # as the cells of a raster are
        values.reshape(len(counts), -1).sort(axis=1)
        return values
    # numpy's vectorised sort, even called once per unit, is far faster than a compiled loop's.
    for start, stop in zip(starts[:-1].tolist(), starts[1:].tolist(), strict=True):
        if stop - start > 1:
            values[start:stop].sort()
    return values


class LMoments(NamedTuple):
    """Each unit's L-moments of orders 2 to 4. That of order 1 is the mean."""

    l2: Floats
    l3: Floats
    l4: Floats


class Samples:
    """The statistics of each unit's values, which must be sorted within each unit.

    Every statistic is an array with a value per unit, and is NaN for a unit with fewer than four
    values. Work that several statistics share is done once, when it is first needed.
    """

    def __init__(self, sorted_values: NDArray[np.float32], starts: NDArray[np.int64]) -> None:
        self.values = sorted_values
        self.starts = starts
        self.counts = np.diff(starts)
        self._has_enough = self.counts >= MIN_VALUES
        self._n = np.where(self._has_enough, self.counts, np.nan)

    @classmethod
    def of(cls, values: NDArray, starts: NDArray[np.int64]) -> Self:
        """Return the samples of values that are not yet sorted."""
        return cls(sort_units(values, starts), starts)

    def percentile(self, percent: float) -> Floats:
        """Return a percentile, interpolated linearly at rank p(n - 1)."""
        last = self.counts[self._has_enough] - 1
        rank = last * percent / 100
        below = rank.astype(np.int64)
        first = self.starts[:-1][self._has_enough]
        lower = self.values[first + below].astype(np.float64)
        upper = self.values[first + np.minimum(below + 1, last)]
        result = np.full(len(self.counts), np.nan)
        result[self._has_enough] = lower + (rank - below) * (upper - lower)
        return result

    @cached_property
    def minimum(self) -> Floats:
        """The lowest value of each unit."""
        return self.percentile(0)

    @cached_property
    def maximum(self) -> Floats:
        """The highest value of each unit."""
        return self.percentile(100)

    @cached_property
    def mean(self) -> Floats:
        """The mean value of each unit."""
        return self._unit_mean(self.values)

    @cached_property
    def variance(self) -> Floats:
        """The sample variance, with the divisor n - 1."""
        return self._unit_mean(self._squares) * self._n / (self._n - 1)

    @property
    def sd(self) -> Floats:
        """The sample standard deviation of each unit."""
        return np.sqrt(self.variance)

    @property
    def skewness(self) -> Floats:
        """The sum of cubed deviations, divided by (n - 1) sd³."""
        return self._third_moment * self._n / (self._n - 1) / self.sd**3

    @property
    def kurtosis(self) -> Floats:
        """The sum of the deviations' fourth powers, divided by (n - 1) sd⁴."""
        return self._unit_mean(self._squares**2) * self._n / (self._n - 1) / self.variance**2

    @property
    def mean_deviation(self) -> Floats:
        """The mean absolute deviation from the mean."""
        return self._unit_mean(np.abs(self._deviations))

    @property
    def quadratic_mean(self) -> Floats:
        """The square root of the mean square, found from the central moments."""
        return np.sqrt(self.mean**2 + self._unit_mean(self._squares))

    @property
    def cubic_mean(self) -> Floats:
        """The cube root of the mean cube, found from the central moments."""
        second_moment = self._unit_mean(self._squares)
        return np.cbrt(self.mean**3 + 3 * self.mean * second_moment + self._third_moment)

    @cached_property
    def mode(self) -> Floats:
        """The lower edge of the fullest of 64 bins, the last of which holds only the maximum."""
        low = np.nan_to_num(self.minimum)
        # An infinite span puts all values in the first bin, where they are all equal or too few.
        span = np.where(self.maximum > low, self.maximum - low, np.inf)
        scaled = (self.values - self._per_value(low)) * (MODE_BINS - 1) / self._per_value(span)
        # Each unit has its own run of bin numbers, so that one bincount serves all units.
        bins = scaled.astype(np.int64) + self._per_value(np.arange(len(low)) * MODE_BINS)
        histograms = np.bincount(bins, minlength=len(low) * MODE_BINS).reshape(-1, MODE_BINS)
        fullest = histograms.argmax(axis=1)
        return self.minimum + fullest * (self.maximum - self.minimum) / (MODE_BINS - 1)

    def median_deviation(self, centre: Floats) -> Floats:
        """Return the median absolute deviation from each unit's ``centre``."""
        return self.of(np.abs(self.values - self._per_value(centre)), self.starts).percentile(50)

    @cached_property
    def l_moments(self) -> LMoments:
        """The L-moments, from the unbiased probability-weighted moments b0 to b3 (Hosking 1990).

        L2, L3 and L4 do not depend on the location. The deviations from the mean therefore stand in
        for the values, which makes b0 zero.
        """
        rank = np.arange(len(self.values), dtype=np.float64) - self._per_value(self.starts[:-1])
        # With ranks i from 0, b_r is the mean of
        #   x · i (i - 1) ... (i - r + 1) / ((n - 1) ... (n - r)).
        weighted, divisor, moments = self._deviations, 1.0, []
        for order in (1, 2, 3):
            weighted, divisor = weighted * rank, divisor * (self._n - order)
            moments.append(self._unit_mean(weighted) / divisor)
            rank -= 1
        b1, b2, b3 = moments
        return LMoments(l2=2 * b1, l3=6 * b2 - 6 * b1, l4=20 * b3 - 30 * b2 + 12 * b1)

    @cached_property
    def _deviations(self) -> Floats:
        return self.values - self._per_value(self.mean)

    @cached_property
    def _squares(self) -> Floats:
        return self._deviations**2

    @cached_property
    def _third_moment(self) -> Floats:
        return self._unit_mean(self._squares * self._deviations)

    def _per_value(self, per_unit: NDArray) -> NDArray:
        """Repeat each unit's number once for each of the unit's values."""
        return np.repeat(per_unit, self.counts)

    def _unit_mean(self, values: NDArray) -> Floats:
        """Return the mean within each unit, or NaN where the unit has too few values."""
        return unit_sums(values, self.starts) / self._n
