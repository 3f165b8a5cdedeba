"""Cells of which the plots say little, and what that adds to the error of an area.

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

ORDINARY, ORDINARY_LOW = 0.03, 0.015
"""So much of any forest lies beyond a sample of it, and the model's own errors allow for that."""
NOTABLE = 0.15
UNLIKE_SDS = 0.5
LOWER = 0.25
"""A canopy is wholly beyond the plots when it is lower than their lowest by this share."""
LOW_QUANTILE = 0.25
DENSE_ENOUGH = 12.0
"""Pulses per square metre, above which metrics hardly change."""
DENSITY_QUANTILES = (0.05, 0.95)
SAME_DENSITY, OTHER_DENSITY = 1.5, 2.0
"""Errors grow from the first factor outside the plots' densities; the second is flagged."""
AMOUNT_PER_DOUBLING, SIZE_PER_DOUBLING = 0.12, 0.03
FAR_RANGES = 2


@dataclass(frozen=True)
class Extrapolation:
    """Each field has a value for each cell."""

    model: Inventory
    unlike: Floats
    """From 0 within the plots' range of predictors to 1 well outside it."""
    is_low: np.ndarray
    openness: Floats
    """The share that is taken for open ground. What little is mapped there may not exist."""
    density_factor: Floats
    """How many times sparser or denser the pulses are than on the plots."""
    is_far: np.ndarray

    @classmethod
    def of(cls, model: Inventory, cells: pd.DataFrame) -> Self:
        ground, plots = model.open_ground_, model.plots_
        unlike, is_low = model.dissimilarity(cells) - 1, np.zeros(len(cells), bool)
        if ground.height_column in ground.trusted_from:
            height = cells[ground.height_column].to_numpy()
            forested = plots[ground.height_column][ground.forest_share(plots) > 0]
            unlike = np.maximum(unlike, (1 - height / forested.min()) / LOWER)
            is_low = height < forested.quantile(LOW_QUANTILE)
        has_canopy = (share := ground.forest_share(cells)) > 0
        # A few bushes in a clearcut are no young forest.
        unlike = (
            np.clip(unlike, 0, 1) * has_canopy * ground.share_of_trusted(cells, ground.cover_column)
        )
        factor = np.where(has_canopy, _density_factor(plots, cells), 1)
        return cls(model, unlike, is_low, 1 - share, factor, _is_far(positions(plots), cells))

    def shares(self, weights: sparse.csr_array) -> dict[str, Floats]:
        """The percentage of each area that is beyond the plots, in each way."""
        kinds = {
            "unlike_pct": self.unlike > NOTABLE,
            "other_density_pct": self.density_factor > OTHER_DENSITY,
            "far_pct": self.is_far,
        }
        return {name: 100 * (weights @ is_so.astype(float)) for name, is_so in kinds.items()}

    def variances(self, weights: sparse.csr_array, mapped: pd.DataFrame) -> pd.DataFrame:
        """Of each area's mean. Such cells err together, so nothing averages out."""
        doublings = np.log2(np.maximum(self.density_factor / SAME_DENSITY, 1))
        unlike = np.maximum(weights @ self.unlike - ORDINARY, 0)
        low = np.maximum(weights @ (self.unlike * self.is_low) - ORDINARY_LOW, 0)
        variances = {}
        for one in self.model.attributes:
            observed, values = self.model.observed_[one.name], mapped[one.name].fillna(0).abs()
            error = UNLIKE_SDS * observed.std() * unlike
            if one.unit.startswith("per ") and not (one.is_timber or one.is_stock):
                # A low canopy bounds every amount but the number of its trees.
                error = np.fmax(error, observed.max() * low)
            rate = SIZE_PER_DOUBLING if one.is_size else AMOUNT_PER_DOUBLING
            of_density = rate * (weights @ (doublings * values.to_numpy()))
            of_openness = weights @ (self.openness * values.to_numpy()) * (not one.is_size)
            variances[one.name] = np.nan_to_num(error) ** 2 + of_density**2 + of_openness**2
        stems_of = {"qmd": "stems"} | {
            trio.qmd: trio.stems for trio in self.model.reconciliation_.trios
        }
        for size, count in stems_of.items():
            if not {size, count} <= set(variances):
                continue
            # QMD goes with the inverse root of the stems.
            stems, qmd = (weights @ mapped[name].fillna(0).to_numpy() for name in (count, size))
            more = self.model.observed_[count].max() * low / np.where(stems > 0, stems, np.inf)
            variances[size] += np.nan_to_num(qmd * (1 - (1 + more) ** -0.5)) ** 2
        return pd.DataFrame(variances)


def _density_factor(plots: pd.DataFrame, cells: pd.DataFrame) -> Floats:
    if PULSE_DENSITY not in plots or PULSE_DENSITY not in cells:
        return np.ones(len(cells))
    known, own = (
        it[PULSE_DENSITY].where(it[PULSE_DENSITY] > 0).clip(0, DENSE_ENOUGH)
        for it in (plots, cells)
    )
    least, most = known.quantile(DENSITY_QUANTILES)
    return np.fmax(np.maximum(least / own, own / most).to_numpy(float), 1)


def _is_far(plots_m: Floats | None, cells: pd.DataFrame) -> np.ndarray:
    cells_m, is_far = positions(cells), np.zeros(len(cells), bool)
    if plots_m is not None and cells_m is not None and (ranges := spatial_ranges_m(plots_m)):
        known, sites = np.isfinite(cells_m).all(axis=1), plots_m[np.isfinite(plots_m).all(axis=1)]
        is_far[known] = KDTree(sites).query(cells_m[known])[0] > FAR_RANGES * ranges["long_range"]
    return is_far
