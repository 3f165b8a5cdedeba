"""Find where an image is on another scale than it is on the plots.

A mosaic may join scenes that were processed differently, so that part of it has an offset or
another scale. Such a part is called a fault. A ridge regression on the plots predicts the image's
bands from the lidar metrics, and cells with outlying residuals (by Hotelling's T²) are suspect.

A forest of other species differs from the plots by about as much as they differ from each other.
A fault, in contrast, moves every band at once, over a stretch of land with a sharp edge.

The *shift* of some cells is their median residual in each band. A *seed* is a patch of suspect
cells, from which a fault is grown. ``docs/covariates.md`` gives the rules in words.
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

MIN_PLOTS = 10
FOLDS = 10
LIMIT_COVERAGE = 0.999
"""This share of sound cells is within the limit, if their residuals are normal."""
ADDED_VARIANCE_SHARE = 0.1
"""This share of a band's variance is added to that of its residuals, for light and haze."""
WINDOW = 5
"""The side, in cells, of the square window in which suspect cells are counted."""
MIN_CELLS = 10
"""The fewest cells that count as evidence, for three purposes: the suspect cells in the window
around a cell of a seed, the cells that are tested for a faint offset, and the cells on each side of
an edge whose step is measured."""
MIN_EDGE_STEP = 0.3
"""At the edge of a fault the values jump by at least this share of it. Climate changes slowly."""
KNOWN_OFFSETS = (1000.0, 0.1)
"""The offset of Sentinel-2 since January 2022, in stored numbers and in reflectance."""
OFFSET_TOLERANCE = 0.25
"""A shift is taken for a known offset if it is within this share of it."""


@dataclass(frozen=True)
class ExpectedImage:
    """An image's bands as the lidar predicts them, and how far the plots stray from that."""

    bands: list[str]
    lowest: pd.Series
    """The least value of each lidar metric on the plots."""
    highest: pd.Series
    """The greatest value of each lidar metric on the plots."""
    regression: Pipeline
    whitening: NDArray
    """The matrix that turns residuals into uncorrelated ones with a variance of 1."""
    limit: float
    """A whitened residual that is longer than this is an outlier."""
    plot_residuals: NDArray
    """The plots' whitened residuals, each from a fit without that plot."""

    @classmethod
    def fit(cls, metrics: pd.DataFrame, bands: pd.DataFrame) -> Self | None:
        """Fit the regression to the plots. Return None if too few have values or no band varies."""
        bands = bands.dropna()
        bands = bands.loc[:, bands.std() > 0]
        if len(bands) < MIN_PLOTS or bands.empty:
            return None
        metrics = metrics.loc[bands.index]
        X, Y = metrics.to_numpy(float), bands.to_numpy(float)
        ridge = RidgeCV(np.logspace(0, 4, 9), alpha_per_target=True)
        regression = make_pipeline(StandardScaler(), ridge)
        folds = KFold(FOLDS, shuffle=True, random_state=0)
        residuals = Y - cross_val_predict(regression, X, Y, cv=folds).reshape(Y.shape)
        covariance = residuals.T @ residuals / len(Y) + ADDED_VARIANCE_SHARE * np.diag(
            Y.var(axis=0)
        )
        whitening = np.linalg.inv(np.linalg.cholesky(covariance)).T
        plot_residuals = residuals @ whitening
        # For p bands and n plots, the squared limit is p times a quantile of F(p, n - p), where
        # n - p is raised to at least MIN_PLOTS. This leaves out Hotelling's factor for a new
        # observation, (n + 1)(n - 1) / (n (n - p)), and so is tighter than his limit.
        band_count = Y.shape[1]
        degrees_of_freedom = max(len(Y) - band_count, MIN_PLOTS)
        limit = np.sqrt(band_count * stats.f.ppf(LIMIT_COVERAGE, band_count, degrees_of_freedom))
        fitted = regression.fit(X, Y)
        return cls(
            list(bands), metrics.min(), metrics.max(), fitted, whitening, limit, plot_residuals
        )

    def residuals(self, cells: pd.DataFrame) -> NDArray:
        """Return the observed less the expected values, as an array of cells by bands.

        Metrics are clipped to their range on the plots, so that nothing is extrapolated.
        """
        metrics = cells[self.lowest.index].fillna(self.lowest)
        metrics = np.clip(metrics.to_numpy(float), self.lowest.to_numpy(), self.highest.to_numpy())
        expected = self.regression.predict(metrics).reshape(len(cells), -1)
        return cells[self.bands].to_numpy(float) - expected

    def is_suspect(self, residuals: NDArray) -> NDArray[np.bool_]:
        """Return whether each residual is over the limit, and also far from that of every plot."""
        whitened = residuals @ self.whitening
        suspect = np.linalg.norm(whitened, axis=1) > self.limit
        # A cell within half the limit of some plot's residual resembles that plot, and passes.
        suspect[suspect] = KDTree(self.plot_residuals).query(whitened[suspect])[0] > self.limit / 2
        return suspect

    def has_faint_offset(self, residuals: NDArray) -> bool:
        """Return whether the typical cell has a known offset, too small to show in patches."""
        if len(residuals) < MIN_CELLS:
            return False
        shift = np.median(residuals, axis=0)
        size = np.linalg.norm(shift @ self.whitening)
        usual = np.quantile(np.linalg.norm(self.plot_residuals, axis=1), 0.9)
        offsets = (sign * offset for offset in KNOWN_OFFSETS for sign in (1, -1))
        is_known = any(
            np.allclose(shift, offset, rtol=OFFSET_TOLERANCE, atol=0) for offset in offsets
        )
        # Above ``usual``, the shift is longer than the residuals of 90% of the plots. From twice
        # the limit it is not faint: single cells show it, and ``faulty_cells`` finds its extent.
        return is_known and bool(usual < size < 2 * self.limit)

    def faulty_cells(self, residuals: NDArray, is_judged: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Return the cells of a block where the image is on another scale.

        ``residuals`` are rows by columns by bands, with NaN for gaps. Only cells that are
        ``is_judged`` can show a fault, which then reaches as far as the same shift does. Those are
        the cells with a value in every band, and with a canopy at least as tall and dense as the
        10th percentile of the forested plots. Roads, water and clearings are thus not judged.
        """
        has_value = ~np.isnan(residuals).any(axis=2)
        suspect, whitened = np.zeros_like(has_value), residuals @ self.whitening
        suspect[is_judged] = self.is_suspect(residuals[is_judged])
        # A seed is a patch of suspect cells that are the majority in their windows.
        votes = _count_nearby(suspect, WINDOW)
        seeds = suspect & (votes >= MIN_CELLS) & (2 * votes > _count_nearby(is_judged, WINDOW))
        patches, count = ndimage.label(seeds, np.ones((3, 3)))
        faulty = np.zeros_like(has_value)
        for seed in (patches == number for number in range(1, count + 1)):
            if faulty[seed].all():
                continue
            shift = np.median(residuals[seed], axis=0)
            direction = shift @ self.whitening
            moves_all_bands = (shift > 0).all() or (shift < 0).all()
            # Other species may move some bands up and others down, so such a shift counts only if
            # it is at least twice the limit.
            if not moves_all_bands and np.linalg.norm(direction) < 2 * self.limit:
                continue
            # Each cell's residual along the seed's shift: 1 in the fault, and 0 on sound land.
            share = whitened @ direction / (direction @ direction)
            region = _region_around(seed, share > 0.5, has_value)
            if _has_sharp_edge(region, share, is_judged):
                faulty |= region
        # Cells on the edge hold pixels of both sides.
        return ndimage.binary_dilation(faulty, np.ones((3, 3))) & has_value


def _count_nearby(cells: NDArray[np.bool_], side: int) -> NDArray:
    """Count the true cells in the square around each cell."""
    return ndimage.convolve(cells.astype(np.int32), np.ones((side, side), int), mode="constant")


def _region_around(seed: NDArray, is_shifted: NDArray, has_value: NDArray) -> NDArray[np.bool_]:
    """Return the connected land around a seed where most cells are shifted, with its holes."""
    mostly = has_value & (2 * _count_nearby(is_shifted, 3) > _count_nearby(has_value, 3))
    # Clouds and lakes may cut a scene into pieces, so gaps amid the land connect.
    gaps = ndimage.binary_fill_holes(ndimage.binary_closing(has_value, iterations=3)) & ~has_value
    region = ndimage.binary_propagation(seed, np.ones((3, 3)), mostly | seed | gaps)
    return ndimage.binary_fill_holes(region & has_value) & has_value


def _has_sharp_edge(region: NDArray, share: NDArray, is_judged: NDArray) -> bool:
    """Return whether the shift ends in a step, or borders too little sound forest to tell.

    ``share`` is how much of the region's shift each cell has.
    """
    rest = is_judged & ~region
    outside = rest & ndimage.binary_dilation(region, iterations=2)
    inside = region & is_judged & ndimage.binary_dilation(rest, iterations=2)
    if min(outside.sum(), inside.sum()) < MIN_CELLS:
        return True
    return bool(np.median(share[inside]) - np.median(share[outside]) > MIN_EDGE_STEP)


def shifted_plots(bands: pd.DataFrame) -> pd.Index:
    """Return the plots whose bands are on another scale than those of most plots.

    The plots are split at the widest gap in each band in turn. The smaller group is returned if
    all bands differ between the groups by one known offset, or all more than tenfold. Groups of
    different species would differ band by band.
    """
    bands = bands.dropna()
    for name in bands:
        ordered = bands.sort_values(name)
        steps = np.diff(ordered[name])
        if not len(steps) or not steps.max() > 0:
            continue
        split = steps.argmax() + 1
        low, high = ordered.iloc[:split], ordered.iloc[split:]
        smaller, larger = sorted((low, high), key=len)
        spread = larger.std()
        # The gap must exceed three standard deviations of the larger group in this band.
        is_wide_gap = steps.max() > 3 * spread[name] > 0
        if len(larger) < MIN_PLOTS or not is_wide_gap:
            continue
        shift = high.mean() - low.mean()
        # Each band's shift may differ from this band's by a tenth of the latter, plus some of its
        # own standard deviations, since the groups may also differ in species. That is 2.5 of them
        # if the smaller group has one plot, 1.8 if it has two, and 1.5 if it has more.
        slack = 0.1 * shift[name] + spread * max(2.5 / np.sqrt(len(smaller)), 1.5)
        is_offset = (shift > 0).all() and ((shift - shift[name]).abs() < slack).all()
        is_scaled = (low > 0).all(axis=None) and (high.min() > 10 * low.max()).all()
        is_known = np.isclose(shift[name], KNOWN_OFFSETS, rtol=OFFSET_TOLERANCE, atol=0).any()
        if is_scaled or (is_offset and is_known):
            return smaller.index
    return bands.index[:0]
