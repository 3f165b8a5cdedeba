"""Statistics of many samples at once, one sample per unit, by FUSION's definitions."""

from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

FEWEST_VALUES = 4
MODE_BINS = 64

Floats = NDArray[np.float64]


def unit_sums(values: NDArray, starts: NDArray[np.int64]) -> Floats:
    """The sum of ``values[starts[i]:starts[i + 1]]`` for each unit, which is zero when empty."""
    sums = np.zeros(len(starts) - 1)
    filled = starts[1:] > starts[:-1]
    dtype = np.int32 if values.dtype == np.bool_ else np.float64
    sums[filled] = np.add.reduceat(values, starts[:-1][filled], dtype=dtype)
    return sums


def starts_of(counts: NDArray) -> NDArray[np.int64]:
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)


def sort_units(values: NDArray, starts: NDArray[np.int64]) -> NDArray[np.float32]:
    """A copy that rises within each unit."""
    values = values.astype(np.float32)
    # numpy's vectorised sort, even called once per unit, is far faster than a compiled loop's.
    for start, stop in zip(starts[:-1].tolist(), starts[1:].tolist(), strict=True):
        if stop - start > 1:
            values[start:stop].sort()
    return values


class Samples:
    """Values that rise within each unit. Work that statistics share is done once, on demand.

    Every statistic is NaN for a unit with fewer than four values.
    """

    def __init__(self, rising: NDArray[np.float32], starts: NDArray[np.int64]) -> None:
        self.values = rising
        self.starts = starts
        self.counts = np.diff(starts)
        self._enough = self.counts >= FEWEST_VALUES
        self._n = np.where(self._enough, self.counts, np.nan)

    @classmethod
    def of(cls, values: NDArray, starts: NDArray[np.int64]) -> Self:
        return cls(sort_units(values, starts), starts)

    def percentile(self, percent: float) -> Floats:
        """Linear interpolation at rank p(n - 1)."""
        last = self.counts[self._enough] - 1
        rank = last * percent / 100
        below = rank.astype(np.int64)
        first = self.starts[:-1][self._enough]
        lower = self.values[first + below].astype(np.float64)
        upper = self.values[first + np.minimum(below + 1, last)]
        result = np.full(len(self.counts), np.nan)
        result[self._enough] = lower + (rank - below) * (upper - lower)
        return result

    @cached_property
    def minimum(self) -> Floats:
        return self.percentile(0)

    @cached_property
    def maximum(self) -> Floats:
        return self.percentile(100)

    @cached_property
    def mean(self) -> Floats:
        return self._average(self.values)

    @cached_property
    def variance(self) -> Floats:
        return self._average(self._squares) * self._n / (self._n - 1)

    @property
    def sd(self) -> Floats:
        return np.sqrt(self.variance)

    @property
    def skewness(self) -> Floats:
        return self._third_moment * self._n / (self._n - 1) / self.sd**3

    @property
    def kurtosis(self) -> Floats:
        return self._average(self._squares**2) * self._n / (self._n - 1) / self.variance**2

    @property
    def mean_deviation(self) -> Floats:
        return self._average(np.abs(self._deviations))

    @property
    def quadratic_mean(self) -> Floats:
        return np.sqrt(self.mean**2 + self._average(self._squares))

    @property
    def cubic_mean(self) -> Floats:
        spread = self._average(self._squares)
        return np.cbrt(self.mean**3 + 3 * self.mean * spread + self._third_moment)

    @cached_property
    def mode(self) -> Floats:
        """The lower edge of the fullest of 64 bins, the last of which holds only the maximum."""
        low = np.nan_to_num(self.minimum)
        span = np.where(self.maximum > low, self.maximum - low, np.inf)
        scaled = (self.values - self._each(low)) * (MODE_BINS - 1) / self._each(span)
        bins = scaled.astype(np.int64) + self._each(np.arange(len(low)) * MODE_BINS)
        fullest = np.bincount(bins, minlength=len(low) * MODE_BINS).reshape(-1, MODE_BINS).argmax(1)
        return self.minimum + fullest * (self.maximum - self.minimum) / (MODE_BINS - 1)

    def median_deviation(self, centre: Floats) -> Floats:
        return self.of(np.abs(self.values - self._each(centre)), self.starts).percentile(50)

    @cached_property
    def l_moments(self) -> tuple[Floats, Floats, Floats]:
        """L2, L3 and L4, from unbiased probability-weighted moments (Hosking 1990).

        They do not depend on the location, so the deviations stand in for the values, and b0 is 0.
        """
        rank = np.arange(len(self.values), dtype=np.float64) - self._each(self.starts[:-1])
        weighted, divisor, moments = self._deviations, 1.0, []
        for order in (1, 2, 3):
            weighted, divisor = weighted * rank, divisor * (self._n - order)
            moments.append(self._average(weighted) / divisor)
            rank -= 1
        b1, b2, b3 = moments
        return 2 * b1, 6 * b2 - 6 * b1, 20 * b3 - 30 * b2 + 12 * b1

    @cached_property
    def _deviations(self) -> Floats:
        return self.values - self._each(self.mean)

    @cached_property
    def _squares(self) -> Floats:
        return self._deviations**2

    @cached_property
    def _third_moment(self) -> Floats:
        return self._average(self._squares * self._deviations)

    def _each(self, per_unit: NDArray) -> NDArray:
        return np.repeat(per_unit, self.counts)

    def _average(self, values: NDArray) -> Floats:
        return unit_sums(values, self.starts) / self._n
