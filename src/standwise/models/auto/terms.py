"""The terms of the model. Each is a rule for how alike two units are, 1 for a typical unit itself.

A term's variance says how much of an attribute follows that likeness. With the linear terms alone
the model is ridge regression, and a spatial term makes it kriging.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist, pdist

from standwise.lidar.metrics.table import TERRAIN
from standwise.models import frame
from standwise.models.frame import Floats

PLOTS_FOR_ALL_TERMS = 30
PLOTS_PER_PREDICTOR = 4
"""Fewer plots can still show a curve, if there are this many for each predictor."""
MARGIN = 0.5
"""How far a predictor may pass the plots' range, as a share of it. Terrain may not pass it."""
FENCE = 2.0
"""A predictor is wild beyond the other plots' range, widened at each end by this many times it."""
FEWEST_TO_TAME = 10
FAR_SHARE = 0.25

TERMS = ("linear", "terrain", "matern", "short_range", "long_range", "stand", "noise")
"""Likenesses come in stacks, with a layer for each of these."""
ALL_TERMS = (*TERMS, "covariates", "interaction")
"""The layers where there are covariates."""
FILL_PENALTY = 1.0
MEAN_VARIANCE = 100.0
"""The mean is a term so wide that it is free, which makes the likelihood the restricted one."""


def covariance(variances: dict[str, float], likenesses: Floats) -> Floats:
    weights = np.array([variances.get(term, 0.0) for term in ALL_TERMS[: len(likenesses)]])
    total = weights @ likenesses.reshape(len(weights), -1)
    total += MEAN_VARIANCE
    return total.reshape(likenesses.shape[1:])


@dataclass(frozen=True)
class Places:
    """Units as the terms see them."""

    canopy: Floats
    terrain: Floats
    xy_m: Floats | None
    stand: NDArray[np.int64] | None
    noise: Floats
    """Each unit's share of the noise variance, which is in inverse proportion to its area."""
    covariates: Floats | None = None
    unknown: Floats | None = None
    """The squared length that gaps may hide of each unit's covariates."""

    def __len__(self) -> int:
        return len(self.noise)

    def take(self, rows: NDArray | slice) -> Self:
        return type(self)(*(None if part is None else part[rows] for part in vars(self).values()))  # type: ignore[arg-type]


@dataclass(frozen=True)
class CovariateScaling:
    """Covariates are scaled like predictors. A gap holds what the canopy leads one to expect."""

    scaling: dict[str, list[float]]
    slopes: Floats
    """Of the ridge regression of each on the canopy."""
    unexplained: Floats

    @classmethod
    def fit(cls, covariates: pd.DataFrame, canopy: Floats) -> Self | None:
        scaling: dict[str, list[float]] = {}
        for name, column in covariates.items():
            if column.count() > 1:
                scaling |= _scaling(column.dropna().to_frame(name))
        if not scaling:
            return None
        slopes, unexplained = [], []
        for column in _scaled(covariates, scaling, gaps=True).T:
            z, known = canopy[np.isfinite(column)], column[np.isfinite(column)]
            slopes.append(np.linalg.solve(z.T @ z + FILL_PENALTY * np.eye(len(z.T)), z.T @ known))
            unexplained.append(np.mean((known - z @ slopes[-1]) ** 2))
        return cls(scaling, np.transpose(slopes), np.array(unexplained))

    def added_to(self, places: Places, units: pd.DataFrame) -> Places:
        values = _scaled(units, self.scaling, gaps=True)
        filled = np.where(gaps := np.isnan(values), places.canopy @ self.slopes, values)
        return replace(places, covariates=filled, unknown=gaps @ self.unexplained)


@dataclass(frozen=True)
class Terms:
    """What is learned from the plots' predictors and positions, before any attribute is seen."""

    canopy: list[str]
    terrain: list[str]
    scaling: dict[str, list[float]]
    """The lower bound, upper bound, mean and standard deviation of each predictor."""
    ranges_m: dict[str, float]
    area_m2: float | None
    stands: list | None
    """The labels of the plots' stands, if there are stands."""
    covariates: CovariateScaling | None = None

    @classmethod
    def fit(cls, plots: pd.DataFrame, covariates: Sequence[str] = ()) -> Self:
        predictors, covariates = frame.predictors_of(plots), list(covariates)
        scaling = _scaling(predictors.drop(columns=covariates) if covariates else predictors)
        terms = cls(
            [name for name in scaling if name not in TERRAIN],
            [name for name in scaling if name in TERRAIN],
            scaling,
            spatial_ranges_m(frame.positions(plots)),
            frame.typical_area_m2(plots),
            frame.labels_in(plots, "stand") if "stand" in plots else None,
        )
        if not covariates:
            return terms
        canopy = terms.places(plots).canopy
        return replace(terms, covariates=CovariateScaling.fit(plots[covariates], canopy))

    @property
    def layers(self) -> tuple[str, ...]:
        return ALL_TERMS if self.covariates else TERMS

    def names(self, plots: Places) -> list[str]:
        """The terms that these plots can support."""
        enough = len(plots) >= PLOTS_FOR_ALL_TERMS
        dense = len(plots) >= PLOTS_PER_PREDICTOR * len(self.canopy)
        possible = {
            "linear": bool(self.canopy),
            "terrain": bool(self.terrain) and (enough or not self.canopy),
            "matern": bool(self.canopy) and (enough or dense),
            **dict.fromkeys(self.ranges_m, True),
            "stand": plots.stand is not None,
            "noise": True,
            "covariates": self.covariates is not None,
            "interaction": self.covariates is not None and bool(self.canopy) and enough,
        }
        return [name for name, chosen in possible.items() if chosen]

    def places(self, units: pd.DataFrame) -> Places:
        canopy, terrain = (
            _scaled(units, {name: self.scaling[name] for name in names})
            for names in (self.canopy, self.terrain)
        )
        stand = None if self.stands is None else frame.label_codes(units, "stand", self.stands)
        noise = frame.relative_noise(units, self.area_m2)
        places = Places(canopy, terrain, frame.positions(units), stand, noise)
        return self.covariates.added_to(places, units) if self.covariates else places

    def between(self, one: Places, other: Places) -> Floats:
        """A layer for each term, a row for each of ``one``, and a column for each of ``other``."""
        stack = np.zeros((len(self.layers), len(one), len(other)))
        layers = dict(zip(self.layers, stack, strict=True))
        np.matmul(one.canopy, other.canopy.T, out=layers["linear"])
        np.matmul(one.terrain, other.terrain.T, out=layers["terrain"])
        # Matérn's 3/2 follows a step or a knee, where a Gaussian kernel would overshoot.
        apart = (other.canopy**2).sum(axis=1) - 2 * layers["linear"]
        apart += (one.canopy**2).sum(axis=1)[:, None]
        np.sqrt(np.abs(apart, out=apart), out=apart)
        np.multiply(1 + apart, np.exp(-apart), out=layers["matern"])
        if one.covariates is not None and other.covariates is not None:
            np.matmul(one.covariates, other.covariates.T, out=layers["covariates"])
            np.multiply(layers["covariates"], layers["matern"], out=layers["interaction"])
        if one.stand is not None and other.stand is not None:
            layers["stand"][:] = (one.stand[:, None] == other.stand) & (other.stand >= 0)
        if self.ranges_m and one.xy_m is not None and other.xy_m is not None:
            distance_m = cdist(one.xy_m, other.xy_m)
            for term, range_m in self.ranges_m.items():
                # The limit spares exp its slow underflow, and puts a NaN coordinate near nothing.
                np.exp(np.fmax(distance_m / -range_m, -50), out=layers[term])
        return stack

    def own(self, places: Places) -> Floats:
        """Each unit's likeness to itself."""
        unlike_one = {
            "linear": (places.canopy**2).sum(axis=1),
            "terrain": (places.terrain**2).sum(axis=1),
            "noise": places.noise,
        }
        if places.covariates is not None and places.unknown is not None:
            length = (places.covariates**2).sum(axis=1) + places.unknown
            unlike_one |= {"covariates": length, "interaction": length}
        return np.array([unlike_one.get(term, np.ones(len(places))) for term in self.layers])

    def among(self, places: Places) -> Floats:
        stack, diagonal = self.between(places, places), np.arange(len(places))
        stack[:, diagonal, diagonal] = self.own(places)
        return stack


def _scaling(predictors: pd.DataFrame) -> dict[str, list[float]]:
    """For those that vary."""
    values = _tamed(frame.predictor_values(predictors))
    low, high = values.min(axis=0), values.max(axis=0)
    names = predictors.columns
    margin = np.where(names.isin(list(TERRAIN)), 0, MARGIN * (high - low))
    table = np.column_stack([low - margin, high + margin, values.mean(0), values.std(0)])
    varies = high - low > 1e-6 * np.maximum(np.abs(low), np.abs(high))
    return dict(zip(names[varies], table[varies].tolist(), strict=True))


def _scaled(units: pd.DataFrame, scaling: dict[str, list[float]], gaps: bool = False) -> Floats:
    """Bounded, and scaled so that the plots' rows have a mean squared length of 1."""
    low, high, mean, sd = np.reshape(list(scaling.values()), (-1, 4)).T
    columns = units[list(scaling)]
    values = columns.to_numpy(float, na_value=np.nan) if gaps else frame.predictor_values(columns)
    return (np.clip(values, low, high) - mean) / (sd * np.sqrt(len(scaling)))


def _tamed(values: Floats) -> Floats:
    """One wild plot, such as a cloud's or a no-data code's, must not squeeze the rest together."""
    if len(values) < FEWEST_TO_TAME:
        return values
    ends = 1 + len(values) // 50
    low, high = np.sort(values, axis=0)[[ends, -1 - ends]]
    reach = np.where(high > low, FENCE * (high - low), np.inf)
    return np.clip(values, low - reach, high + reach)


def spatial_ranges_m(xy_m: Floats | None) -> dict[str, float]:
    """The two scales at which the plots can show a pattern: their spacing, and their spread."""
    if xy_m is None:
        return {}
    sites = np.unique(xy_m[np.isfinite(xy_m).all(axis=1)], axis=0)
    if len(sites) < 3:
        return {}
    spacing = float(np.median(KDTree(sites).query(sites, 2)[0][:, 1]))
    spread = float(np.median(pdist(sites[:: 1 + len(sites) // 500])))
    return {"short_range": spacing, "long_range": max(FAR_SHARE * spread, 2 * spacing)}
