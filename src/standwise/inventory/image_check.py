"""Where an image is on another scale than on the plots, judged by what the lidar predicts of it.

A forest of other species differs from the plots by about as much as they differ from each other.
An offset or another scale moves every band at once, over a stretch of land with a sharp edge.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import ndimage, stats
from scipy.spatial import KDTree
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

FEWEST_PLOTS = 10
ORDINARY = 0.999
"""This share of sound cells is within the limit, if their residuals are normal."""
LEAST_VARIANCE = 0.1
"""This share of a band's variance is added to that of its residuals, for light and haze."""
WINDOW = 5
FEWEST_CELLS = 10
"""A fault must show in most of a window of cells, and in at least so many of them."""
LEAST_STEP = 0.3
"""At the edge of a fault the values jump by at least this share of it. Climate changes slowly."""
KNOWN_OFFSETS = (1000.0, 0.1)
"""That of Sentinel-2 since January 2022, in stored numbers and in reflectance."""


@dataclass(frozen=True)
class ExpectedImage:
    """An image's bands as the lidar predicts them, and how far the plots stray from that."""

    bands: list[str]
    lowest: pd.Series
    highest: pd.Series
    """The range of each lidar metric on the plots."""
    regression: Pipeline
    whitening: NDArray
    """Turns residuals into uncorrelated ones with a variance of 1."""
    limit: float
    of_plots: NDArray
    """The plots' whitened residuals, each from a fit without that plot."""

    @classmethod
    def fit(cls, metrics: pd.DataFrame, bands: pd.DataFrame) -> Self | None:
        """Learn from the plots; return None if too few have values, or no band varies."""
        bands = bands.dropna()
        bands = bands.loc[:, bands.std() > 0]
        if len(bands) < FEWEST_PLOTS or bands.empty:
            return None
        metrics = metrics.loc[bands.index]
        X, Y = metrics.to_numpy(float), bands.to_numpy(float)
        ridge = RidgeCV(np.logspace(0, 4, 9), alpha_per_target=True)
        regression = make_pipeline(StandardScaler(), ridge)
        folds = KFold(FEWEST_PLOTS, shuffle=True, random_state=0)
        residuals = Y - cross_val_predict(regression, X, Y, cv=folds).reshape(Y.shape)
        covariance = residuals.T @ residuals / len(Y) + LEAST_VARIANCE * np.diag(Y.var(axis=0))
        whitening = np.linalg.inv(np.linalg.cholesky(covariance)).T
        of_plots = residuals @ whitening
        # Hotelling's limit for a new observation widens as the bands near the plots in number.
        count, free = Y.shape[1], max(len(Y) - Y.shape[1], FEWEST_PLOTS)
        limit = np.sqrt(count * stats.f.ppf(ORDINARY, count, free))
        fitted = regression.fit(X, Y)
        return cls(list(bands), metrics.min(), metrics.max(), fitted, whitening, limit, of_plots)

    def residuals(self, cells: pd.DataFrame) -> NDArray:
        """Return each cell's bands less those expected, which are never extrapolated."""
        metrics = cells[self.lowest.index].fillna(self.lowest)
        metrics = np.clip(metrics.to_numpy(float), self.lowest.to_numpy(), self.highest.to_numpy())
        expected = self.regression.predict(metrics).reshape(len(cells), -1)
        return cells[self.bands].to_numpy(float) - expected

    def is_beyond(self, residuals: NDArray) -> NDArray[np.bool_]:
        """Return whether each residual is over the limit, and also unlike that of any odd plot."""
        white = residuals @ self.whitening
        beyond = np.linalg.norm(white, axis=1) > self.limit
        beyond[beyond] = KDTree(self.of_plots).query(white[beyond])[0] > self.limit / 2
        return beyond

    def has_faint_offset(self, residuals: NDArray) -> bool:
        """Return whether the typical cell has a known offset, too small to show in patches."""
        if len(residuals) < FEWEST_CELLS:
            return False
        shift = np.median(residuals, axis=0)
        size = np.linalg.norm(shift @ self.whitening)
        usual = np.quantile(np.linalg.norm(self.of_plots, axis=1), 0.9)
        offsets = (sign * offset for offset in KNOWN_OFFSETS for sign in (1, -1))
        is_known = any(np.allclose(shift, offset, rtol=0.25, atol=0) for offset in offsets)
        return is_known and bool(usual < size < 2 * self.limit)

    def faulty(self, residuals: NDArray, is_judged: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Return the cells of a block where the image is on another scale.

        ``residuals`` are rows by columns by bands, with NaN for gaps. Only cells that are
        ``is_judged`` can show a fault, which then reaches as far as the same shift does.
        """
        has_value = ~np.isnan(residuals).any(axis=2)
        beyond, white = np.zeros_like(has_value), residuals @ self.whitening
        beyond[is_judged] = self.is_beyond(residuals[is_judged])
        votes = _counts(beyond, WINDOW)
        seeds = beyond & (votes >= FEWEST_CELLS) & (2 * votes > _counts(is_judged, WINDOW))
        patches, count = ndimage.label(seeds, np.ones((3, 3)))
        faulty = np.zeros_like(has_value)
        for seed in (patches == number for number in range(1, count + 1)):
            if faulty[seed].all():
                continue
            shift = np.median(residuals[seed], axis=0)
            direction = shift @ self.whitening
            moves_all_bands = (shift > 0).all() or (shift < 0).all()
            if not moves_all_bands and np.linalg.norm(direction) < 2 * self.limit:
                continue
            share = white @ direction / (direction @ direction)
            region = _region_around(seed, share > 0.5, has_value)
            if _has_sharp_edge(region, share, is_judged):
                faulty |= region
        # Cells on the edge hold pixels of both sides.
        return ndimage.binary_dilation(faulty, np.ones((3, 3))) & has_value


def _counts(cells: NDArray[np.bool_], side: int) -> NDArray:
    """Count the true cells in the square around each cell."""
    return ndimage.convolve(cells.astype(np.int32), np.ones((side, side), int), mode="constant")


def _region_around(seed: NDArray, is_shifted: NDArray, has_value: NDArray) -> NDArray[np.bool_]:
    """Return the connected land around a seed where most cells are shifted, with its holes."""
    mostly = has_value & (2 * _counts(is_shifted, 3) > _counts(has_value, 3))
    # Clouds and lakes may cut a scene into pieces, so gaps amid the land connect.
    gaps = ndimage.binary_fill_holes(ndimage.binary_closing(has_value, iterations=3)) & ~has_value
    region = ndimage.binary_propagation(seed, np.ones((3, 3)), mostly | seed | gaps)
    return ndimage.binary_fill_holes(region & has_value) & has_value


def _has_sharp_edge(region: NDArray, share: NDArray, is_judged: NDArray) -> bool:
    """Return whether the shift ends in a step. A region that borders no sound forest counts."""
    rest = is_judged & ~region
    outside = rest & ndimage.binary_dilation(region, iterations=2)
    inside = region & is_judged & ndimage.binary_dilation(rest, iterations=2)
    if min(outside.sum(), inside.sum()) < FEWEST_CELLS:
        return True
    return bool(np.median(share[inside]) - np.median(share[outside]) > LEAST_STEP)


def shifted_plots(bands: pd.DataFrame) -> pd.Index:
    """Return the smaller group of plots, if a wide gap parts two groups whose bands differ alike.

    All bands must differ by one amount, or all more than tenfold. Species differ band by band.
    """
    bands = bands.dropna()
    for name in bands:
        ordered = bands.sort_values(name)
        steps = np.diff(ordered[name])
        if not len(steps) or not steps.max() > 0:
            continue
        low, high = ordered.iloc[: steps.argmax() + 1], ordered.iloc[steps.argmax() + 1 :]
        smaller, larger = sorted((low, high), key=len)
        spread = larger.std()
        if len(larger) < FEWEST_PLOTS or not steps.max() > 3 * spread[name] > 0:
            continue
        shift = high.mean() - low.mean()
        # Stands of other species move a band by up to about two of its standard deviations.
        slack = 0.1 * shift[name] + spread * max(2.5 / np.sqrt(len(smaller)), 1.5)
        is_offset = (shift > 0).all() and ((shift - shift[name]).abs() < slack).all()
        is_scaled = (low > 0).all(axis=None) and (high.min() > 10 * low.max()).all()
        is_known = any(np.isclose(shift[name], it, rtol=0.25, atol=0) for it in KNOWN_OFFSETS)
        if is_scaled or (is_offset and is_known):
            return smaller.index
    return bands.index[:0]
