"""The terms of the model. Each is a rule for how alike two units are, 1 for a typical unit itself.

A term's variance says how much of an attribute follows that likeness. With the linear terms alone
the model is ridge regression, and a spatial term makes it kriging.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist, pdist

from standwise.models.auto.predictors import TERRAIN
from standwise.models.method import Units

Floats = NDArray[np.float64]

PLOTS_FOR_ALL_TERMS = 30
MARGIN = 0.5
"""How far a predictor may pass the plots' range, as a share of it. Terrain may not pass it."""
CURVE_WIDTH = 2.0
FAR_SHARE = 0.25


@dataclass(frozen=True)
class Places:
    """Units as the terms see them."""

    canopy: Floats
    terrain: Floats
    xy_m: Floats | None
    stand: NDArray[np.int64] | None
    noise: Floats
    """Each unit's share of the noise variance, which is in inverse proportion to its area."""

    def __len__(self) -> int:
        return len(self.noise)

    def take(self, rows: NDArray | slice) -> Self:
        return type(self)(*(None if part is None else part[rows] for part in vars(self).values()))  # type: ignore[arg-type]

    def to_dict(self) -> dict[str, Any]:
        return {name: None if part is None else part.tolist() for name, part in vars(self).items()}

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> Self:
        parts: dict[str, Any] = {
            name: None if part is None else np.array(part) for name, part in state.items()
        }
        return cls(**parts)


@dataclass(frozen=True)
class Terms:
    """What is learned from the plots' predictors and positions, before any attribute is seen."""

    canopy: list[str]
    terrain: list[str]
    scaling: dict[str, list[float]]
    """The lower bound, upper bound, mean and standard deviation of each predictor."""
    ranges_m: dict[str, float]
    area_m2: float | None

    @classmethod
    def fit(cls, plots: Units) -> Self:
        values = plots.predictors.to_numpy(np.float64)
        low, high = values.min(axis=0), values.max(axis=0)
        names = plots.predictors.columns
        margin = np.where(names.isin(TERRAIN), 0, MARGIN * (high - low))
        table = np.column_stack([low - margin, high + margin, values.mean(0), values.std(0)])
        varies = high - low > 1e-6 * np.maximum(np.abs(low), np.abs(high))
        scaling = dict(zip(names[varies], table[varies].tolist(), strict=True))
        areas = np.array([]) if plots.area_m2 is None else plots.area_m2[plots.area_m2 > 0]
        return cls(
            [name for name in scaling if name not in TERRAIN],
            [name for name in scaling if name in TERRAIN],
            scaling,
            _ranges_m(plots.xy_m),
            float(np.median(areas)) if len(areas) else None,
        )

    def names(self, plots: Places) -> list[str]:
        """The terms that these plots can support."""
        enough = len(plots) >= PLOTS_FOR_ALL_TERMS
        possible = {
            "linear": bool(self.canopy),
            "terrain": bool(self.terrain) and (enough or not self.canopy),
            "curve": bool(self.canopy) and enough,
            **dict.fromkeys(self.ranges_m, True),
            "stand": plots.stand is not None and bool((plots.stand >= 0).any()),
        }
        return [name for name, chosen in possible.items() if chosen]

    def places(self, units: Units) -> Places:
        noise = np.ones(len(units))
        if self.area_m2 and units.area_m2 is not None:
            np.divide(self.area_m2, units.area_m2, out=noise, where=units.area_m2 > 0)
        canopy, terrain = (self._scaled(units, names) for names in (self.canopy, self.terrain))
        return Places(canopy, terrain, units.xy_m, units.stand, noise)

    def likeness(self, term: str, one: Places, other: Places) -> Floats:
        """One row for each of ``one``, and a column for each of ``other``."""
        if term == "linear":
            return one.canopy @ other.canopy.T
        if term == "terrain":
            return one.terrain @ other.terrain.T
        if term == "curve":
            half_squares = [(places.canopy**2).sum(axis=1) / 2 for places in (one, other)]
            exponent = one.canopy @ other.canopy.T - half_squares[0][:, None] - half_squares[1]
            return np.exp(exponent / CURVE_WIDTH)
        if term == "stand" and one.stand is not None and other.stand is not None:
            return ((one.stand[:, None] == other.stand) & (other.stand >= 0)).astype(np.float64)
        if term in self.ranges_m and one.xy_m is not None and other.xy_m is not None:
            # A unit without coordinates is near nothing, and fmax drops its NaN.
            return np.fmax(np.exp(cdist(one.xy_m, other.xy_m) / -self.ranges_m[term]), 0)
        return np.zeros((len(one), len(other)))

    def own_likeness(self, term: str, places: Places) -> Floats:
        if term in ("linear", "terrain"):
            return ((places.canopy if term == "linear" else places.terrain) ** 2).sum(axis=1)
        return places.noise if term == "noise" else np.ones(len(places))

    def among(self, term: str, places: Places) -> Floats:
        """The likeness of some units to each other."""
        matrix = self.likeness(term, places, places)
        np.fill_diagonal(matrix, self.own_likeness(term, places))
        return matrix

    def _scaled(self, units: Units, names: list[str]) -> Floats:
        """Bounded, and scaled so that the plots' rows have a mean squared length of 1."""
        low, high, mean, sd = np.reshape([self.scaling[name] for name in names], (-1, 4)).T
        values = units.predictors[names].to_numpy(np.float64)
        return (np.clip(values, low, high) - mean) / (sd * np.sqrt(len(names)))


def _ranges_m(xy_m: Floats | None) -> dict[str, float]:
    """The two scales at which the plots can show a pattern: their spacing, and their spread."""
    if xy_m is None:
        return {}
    sites = np.unique(xy_m[np.isfinite(xy_m).all(axis=1)], axis=0)
    if len(sites) < 3:
        return {}
    spacing = float(np.median(KDTree(sites).query(sites, 2)[0][:, 1]))
    spread = float(np.median(pdist(sites[:: 1 + len(sites) // 500])))
    return {"near": spacing, "far": max(FAR_SHARE * spread, 2 * spacing)}
