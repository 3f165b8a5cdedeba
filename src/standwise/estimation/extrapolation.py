"""Cells of which the plots say little, and what that adds to the error of an area.

A cell can be *beyond the plots* in four ways:

- It is *unlike* them: its predictors lie outside theirs, or its canopy is lower than any of theirs.
- It is partly taken for open ground, so the little that is mapped there may not exist.
- Its lidar has a much higher or lower pulse density.
- It is far from every plot. This is reported, but adds nothing to the error.

An *amount* is a per-hectare attribute, and a *tree mean* is a height or a diameter. ``weights`` is
always a matrix of areas by cells whose rows sum to one, so ``weights @ values`` gives areas' means.

No plot can show how wrong a model is beyond the plots, so these rules are judgements. They were
set on simulated forests, and ``benchmarks/interval_coverage.py --trouble`` measures them.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial import KDTree

from standwise.inventory.model import PULSE_DENSITY, Inventory
from standwise.models.frame import Floats, positions
from standwise.models.gaussian_process.kernel import spatial_ranges_m

ORDINARY_UNLIKE_SHARE = 0.03
"""This share of an area may be unlike the plots without adding error. Some of any forest lies
beyond a sample of it, and the model's own errors allow for that."""
ORDINARY_LOW_SHARE = 0.015
"""This share of an area may be both unlike the plots and low without adding error."""
MIN_REPORTED_UNLIKENESS = 0.15
"""A cell counts in ``unlike_pct`` if its unlikeness is above this."""
UNLIKE_ERROR_SDS = 0.5
"""The error of a wholly unlike area, in standard deviations of the plots."""
WHOLLY_UNLIKE_SHORTFALL = 0.25
"""A canopy is wholly unlike the plots when it is lower than their lowest by this share."""
LOW_CANOPY_QUANTILE = 0.25
"""A canopy is *low* if it is below this quantile of the forested plots' heights."""
MAX_COUNTED_DENSITY = 12.0
"""Pulses per square metre, above which metrics hardly change."""
DENSITY_QUANTILES = (0.05, 0.95)
"""The plots' usual pulse densities lie between these quantiles."""
MAX_HARMLESS_DENSITY_FACTOR = 1.5
"""Errors grow once a cell's pulse density is this many times outside the plots' usual ones."""
MIN_REPORTED_DENSITY_FACTOR = 2.0
"""A cell counts in ``other_density_pct`` if its density is over this many times outside them."""
AMOUNT_ERROR_PER_DOUBLING = 0.12
TREE_MEAN_ERROR_PER_DOUBLING = 0.03
"""The relative errors that each doubling of the density factor adds, beyond the harmless factor."""
FAR_RANGES = 2
"""A cell is far if no plot is within this many of the default model's long spatial range."""


@dataclass(frozen=True)
class Extrapolation:
    """How far some cells are beyond a model's plots. Each array has a value for each cell."""

    model: Inventory
    unlikeness: Floats
    """From 0 within the plots' range of predictors to 1 well outside it."""
    is_low: np.ndarray
    """Whether the canopy is lower than on most forested plots."""
    openness: Floats
    """The weight that open ground has in the cell's prediction, from 0 to 1."""
    density_factor: Floats
    """How many times sparser or denser the pulses are than is usual on the plots. At least 1."""
    is_far: np.ndarray
    """Whether the cell is far from every plot."""

    @classmethod
    def of(cls, model: Inventory, cells: pd.DataFrame) -> Self:
        """Compare the cells, given by their predictors, with the plots of a fitted model."""
        ground, plots = model.open_ground_, model.plots_
        # The dissimilarity index is 1 at the edge of the plots, so an index of 2 is wholly unlike.
        unlikeness = model.dissimilarity(cells) - 1
        is_low = np.zeros(len(cells), bool)
        knows_canopy_height = ground.height_column in ground.trusted_from
        if knows_canopy_height:
            cell_heights = cells[ground.height_column].to_numpy()
            forested_heights = plots[ground.height_column][ground.forest_share(plots) > 0]
            shortfall = 1 - cell_heights / forested_heights.min()
            unlikeness = np.maximum(unlikeness, shortfall / WHOLLY_UNLIKE_SHORTFALL)
            is_low = cell_heights < forested_heights.quantile(LOW_CANOPY_QUANTILE)

        # Open ground is known to have no trees, and a few bushes in a clearcut are no young forest.
        # So the unlikeness fades with the cover.
        forest_share = ground.forest_share(cells)
        has_canopy = forest_share > 0
        relative_cover = ground.share_of_trusted(cells, ground.cover_column)
        return cls(
            model,
            unlikeness=np.clip(unlikeness, 0, 1) * has_canopy * relative_cover,
            is_low=is_low,
            openness=1 - forest_share,
            density_factor=np.where(has_canopy, _density_factor(plots, cells), 1),
            is_far=_is_far(positions(plots), cells),
        )

    def shares(self, weights: sparse.csr_array) -> dict[str, Floats]:
        """Return the percentage of each area that is unlike, of another density, and far."""
        flags = {
            "unlike_pct": self.unlikeness > MIN_REPORTED_UNLIKENESS,
            "other_density_pct": self.density_factor > MIN_REPORTED_DENSITY_FACTOR,
            "far_pct": self.is_far,
        }
        return {name: 100 * (weights @ flag.astype(float)) for name, flag in flags.items()}

    def variances(self, weights: sparse.csr_array, mapped: pd.DataFrame) -> pd.DataFrame:
        """Return areas by attributes: the variance that cells beyond the plots add to each mean.

        ``mapped`` has the map's values in the cells. Such cells err together, so their errors are
        averaged first and squared afterwards.
        """
        unlike_share = np.maximum(weights @ self.unlikeness - ORDINARY_UNLIKE_SHARE, 0)
        low_share = np.maximum(weights @ (self.unlikeness * self.is_low) - ORDINARY_LOW_SHARE, 0)
        doublings = np.log2(np.maximum(self.density_factor / MAX_HARMLESS_DENSITY_FACTOR, 1))
        variances = {}
        for attribute in self.model.attributes:
            observed = self.model.observed_[attribute.name]
            values = mapped[attribute.name].fillna(0).abs().to_numpy()

            unlike_error = UNLIKE_ERROR_SDS * observed.std() * unlike_share
            is_count = attribute.unit.startswith("per ")  # "per ha", as against "m³/ha"
            if is_count and not (attribute.is_timber or attribute.is_stock):
                # A low canopy limits basal area and volume, but may hide any number of small trees.
                unlike_error = np.fmax(unlike_error, observed.max() * low_share)

            if attribute.is_size:
                error_per_doubling, open_error = TREE_MEAN_ERROR_PER_DOUBLING, 0.0
            else:
                error_per_doubling = AMOUNT_ERROR_PER_DOUBLING
                open_error = weights @ (self.openness * values)
            density_error = error_per_doubling * (weights @ (doublings * values))
            variances[attribute.name] = (
                np.nan_to_num(unlike_error) ** 2 + density_error**2 + open_error**2
            )

        # Hidden small trees also affect the QMD, of the whole stand and of each part of it that has
        # its own stems. A *trio* names the stems, basal area and QMD of one such part.
        stems_by_qmd = {"qmd": "stems"}
        stems_by_qmd |= {trio.qmd: trio.stems for trio in self.model.reconciliation_.trios}
        for qmd_name, stems_name in stems_by_qmd.items():
            if qmd_name not in variances or stems_name not in variances:
                continue
            stems = weights @ mapped[stems_name].fillna(0).to_numpy()
            qmd = weights @ mapped[qmd_name].fillna(0).to_numpy()
            hidden_stems = self.model.observed_[stems_name].max() * low_share
            variances[qmd_name] += _qmd_error(qmd, stems, hidden_stems) ** 2
        return pd.DataFrame(variances)


def _qmd_error(qmd: Floats, stems: Floats, hidden_stems: Floats) -> Floats:
    """Return how far each area's QMD would fall if it had the hidden stems too.

    At a fixed basal area, QMD is proportional to one over the square root of the stems.
    """
    relative_rise = hidden_stems / np.where(stems > 0, stems, np.inf)  # 0 with no stems
    return np.nan_to_num(qmd * (1 - (1 + relative_rise) ** -0.5))


def _density_factor(plots: pd.DataFrame, cells: pd.DataFrame) -> Floats:
    """Return how many times each cell's pulse density is outside the plots' usual range.

    If that range is 4 to 8 pulses per m², a cell with 1 gets 4, and a cell with 12 gets 1.5. A cell
    gets 1 if it is within the range, or if either density is unknown.
    """
    if PULSE_DENSITY not in plots or PULSE_DENSITY not in cells:
        return np.ones(len(cells))
    lowest, highest = _counted_densities(plots).quantile(DENSITY_QUANTILES)
    densities = _counted_densities(cells)
    factors = np.maximum(lowest / densities, densities / highest)
    return np.fmax(factors.to_numpy(float), 1)  # fmax also turns NaN into 1


def _counted_densities(table: pd.DataFrame) -> pd.Series:
    """Return the pulse densities of plots or cells, capped, and with zero taken as unknown."""
    densities = table[PULSE_DENSITY]
    known_densities = densities.where(densities > 0)
    return known_densities.clip(0, MAX_COUNTED_DENSITY)


def _is_far(plot_xy: Floats | None, cells: pd.DataFrame) -> np.ndarray:
    """Return whether each cell is far from every plot. Without positions, no cell is."""
    cell_xy, is_far = positions(cells), np.zeros(len(cells), bool)
    if plot_xy is None or cell_xy is None:
        return is_far
    ranges_m = spatial_ranges_m(plot_xy)
    if not ranges_m:  # the plots' positions give the model no spatial component
        return is_far
    is_cell_placed = np.isfinite(cell_xy).all(axis=1)
    is_plot_placed = np.isfinite(plot_xy).all(axis=1)
    distances_m, _ = KDTree(plot_xy[is_plot_placed]).query(cell_xy[is_cell_placed])
    is_far[is_cell_placed] = distances_m > FAR_RANGES * ranges_m["long_range"]
    return is_far
