"""Cells of which the plots say little, and what that adds to the error of a stand.

A cell can be *beyond the plots* in three ways:

- It is *unlike* them: its predictors lie outside theirs, or its canopy is lower than any of theirs.
- Its lidar has a much higher or lower pulse density.
- It is far from every plot. This is reported, but adds nothing to the error.

An *amount* is a per-hectare attribute, and a *tree mean* is a height or a diameter. ``weights`` is
always a matrix of stands by cells whose rows sum to one, so ``weights @ values`` gives their means.

No plot can show how wrong a model is beyond the plots, so the sizes of these errors are judgements
(``models.judgements``). ``benchmarks/interval_coverage.py --trouble`` measures them.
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
from standwise.models.judgements import JUDGEMENTS

MIN_REPORTED_UNLIKENESS = 0.15
"""A cell counts in ``unlike_pct`` if its unlikeness is above this."""
DENSITY_QUANTILES = (0.05, 0.95)
"""The plots' usual pulse densities lie between these quantiles."""
MIN_REPORTED_DENSITY_FACTOR = 2.0
"""A cell counts in ``other_density_pct`` if its density is over this many times outside them."""
FAR_RANGES = 2
"""A cell is far if no plot is within this many of the default model's long spatial range."""


@dataclass(frozen=True)
class Extrapolation:
    """How far some cells are beyond a model's plots. Each array has a value for each cell."""

    model: Inventory
    unlikeness: Floats
    """How unlike the plots a cell is: from 0 within the plots' range of predictors to 1 well
    outside it."""
    lowness: Floats
    """How low a cell's canopy is: from 0 at the canopy height of the lowest forested plot to 1 well
    below it."""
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
        lowness = np.zeros(len(cells))
        knows_canopy_height = ground.height_column in ground.trusted_from
        if knows_canopy_height:
            cell_heights = cells[ground.height_column].to_numpy()
            forested_heights = plots[ground.height_column][ground.forest_share(plots) > 0]
            shortfall = 1 - cell_heights / forested_heights.min()
            lowness = shortfall / JUDGEMENTS.wholly_unlike_shortfall

        # Open ground is known to have no trees, and a few bushes in a clearcut are no young forest.
        # So the unlikeness fades with the cover.
        has_canopy = ground.forest_share(cells) > 0
        relative_cover = ground.share_of_trusted(cells, ground.cover_column)
        return cls(
            model,
            unlikeness=np.maximum(unlikeness, lowness).clip(0, 1) * has_canopy * relative_cover,
            lowness=lowness.clip(0, 1) * has_canopy * relative_cover,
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

    def errors(self, weights: sparse.csr_array, mapped: pd.DataFrame) -> dict[str, Floats]:
        """Return stands by attributes: the size of each error that cells beyond the plots add.

        ``mapped`` has the map's values in the cells. Such cells err together, so the error of a
        stand is the mean of its cells' errors. ``unlike`` and ``density`` are standard errors.
        ``hidden`` is the most trees that a low canopy may hide, which is as many as any plot has.
        """
        attributes, observed = self.model.attributes, self.model.observed_[mapped.columns]
        is_amount = [not attribute.is_size for attribute in attributes]
        # A low canopy limits basal area and volume, but not the number of small trees.
        counts_trees = [
            attribute.unit.startswith("per ")  # "per ha", as against "m³/ha"
            and attribute.trees.live
            and not (attribute.needs_tall_trees or attribute.is_stock)
            for attribute in attributes
        ]
        unlike_errors = JUDGEMENTS.unlike_error_sds * observed.std().fillna(0)
        doublings = np.log2(self.density_factor)
        amounts = mapped.fillna(0).abs().to_numpy() * is_amount
        density_errors = JUDGEMENTS.error_per_density_doubling * doublings[:, None] * amounts
        return {
            "unlike": np.outer(weights @ self.unlikeness, unlike_errors),
            "hidden": np.outer(weights @ self.lowness, observed.max().fillna(0) * counts_trees),
            "density": weights @ density_errors,
        }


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
    return known_densities.clip(0, JUDGEMENTS.max_counted_density)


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
