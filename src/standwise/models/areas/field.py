"""One attribute's errors over the land: a spatial effect, a stand effect and a nugget."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from standwise.errors import InputError
from standwise.grid import Cells
from standwise.models.areas.spread import Spread
from standwise.models.areas.variance import Blocks, boundary_variances, mean_squared_errors
from standwise.models.areas.weights import Areas
from standwise.models.method import Units
from standwise.models.spatial.covariance import Array, Parameters, Sites
from standwise.models.spatial.kriging import Kriging
from standwise.models.spatial.posterior import patches, plausible_parameters
from standwise.models.spatial.search import Fixed, estimate

_LEAST_REPEATS = 5
"""Plots that must share a stand with an earlier one before the map gets stand effects."""
_MOST_RESIDUALS = 2000


@dataclass(frozen=True)
class ErrorField:
    """A spatial linear model of values divided by their spread.

    ``fit`` describes the residuals of any model. ``regress`` is a model in its own right.
    """

    sites: Sites
    response: Array
    spread: Spread
    covariance: str
    plot_area_m2: float | None
    """The area whose nugget is the model's."""
    known: Parameters | None = None
    """The parameters, once they have been estimated and saved."""

    @classmethod
    def fit(
        cls, plots: Units, observed: Array, trend: Array, covariance: str = "exponential"
    ) -> Self:
        """Describe ``observed - trend``, where ``trend`` is held out and has no spatial term."""
        observed, trend = np.asarray(observed, np.float64), np.asarray(trend, np.float64)
        rows = np.flatnonzero(np.isfinite(observed - trend))
        if len(rows) < 2:
            raise InputError(
                f"An attribute has a value and a held-out prediction on {len(rows)} plot(s), and "
                "its error needs at least two. Measure it on more plots, or leave it out."
            )
        if len(rows) > _MOST_RESIDUALS:
            places = np.zeros((len(rows), 2)) if plots.xy_m is None else plots.xy_m[rows]
            rows = rows[patches(places, _MOST_RESIDUALS)]
        plots, observed, trend = plots.take(rows), observed[rows], trend[rows]
        spread = Spread.fit(observed, trend, _noise(plots, _typical_area(plots)))
        covariance = "none" if plots.xy_m is None else covariance
        return cls.regress(
            plots, observed - trend, np.ones((len(rows), 1)), trend, spread, covariance
        )

    @classmethod
    def regress(
        cls,
        plots: Units,
        values: Array,
        design: Array,
        trend: Array,
        spread: Spread,
        covariance: str,
    ) -> Self:
        """Model the values by the design's columns, with errors as large as the trend implies."""
        scale, area_m2 = spread.scale(trend), _typical_area(plots)
        sites = _sites(plots, design / scale[:, None], area_m2)
        return cls(sites, values / scale, spread, covariance, area_m2)

    @cached_property
    def parameters(self) -> Parameters:
        """The REML estimates, which make the map."""
        if self.known:
            return self.known
        stands = self.sites.stand[self.sites.stand >= 0]
        distinct = len(set(stands))
        stand_effect = len(stands) - distinct >= _LEAST_REPEATS and distinct > 2
        fixed = Fixed(smoothness=1.5)
        return estimate(
            self.sites, self.response, self.covariance, fixed, stand_effect=stand_effect
        ).parameters

    @cached_property
    def kriging(self) -> Kriging:
        return Kriging(self.sites, self.response, self.parameters)

    def predict(
        self, units: Units, trend: Array, design: Array | None = None
    ) -> tuple[Array, Array]:
        """The kriged value at each unit, which for residuals is to be added, and its error."""
        scale = self.spread.scale(np.asarray(trend, np.float64))
        design = np.ones((len(units), 1)) if design is None else design
        mean, variance = self.kriging.predict(
            _sites(units, design / scale[:, None], self.plot_area_m2)
        )
        # The variance is itself an estimate, so the error has the variance of Student's t.
        freedom = len(self.sites) - design.shape[1]
        return scale * mean, scale * np.sqrt(variance * freedom / max(freedom - 2, 0.5))

    def area_se(
        self,
        areas: Areas,
        cells: Cells,
        units: Units,
        predicted: Array,
        corrected: bool = False,
        trend: Array | None = None,
        design: Array | None = None,
    ) -> Array:
        """The standard error of each area's mean of the map ``predicted``; NaN where it has none.

        ``corrected`` says that the map includes what ``predict`` gives.
        """
        predicted = np.asarray(predicted, np.float64)
        scale = self.spread.scale(predicted if trend is None else trend)
        design = np.ones((len(cells), 1)) if design is None else design
        shared = self.sites.stand if units.stand is not None else np.full(len(self.sites), -1)
        blocks = Blocks.of(
            areas,
            cells,
            np.nan_to_num(design / scale[:, None]),
            np.where(np.isnan(predicted), np.nan, scale * self.spread.taper(predicted)),
            (self.plot_area_m2 or cells.grid.cell_area_m2) / cells.grid.cell_area_m2,
            shared,
        )
        errors = mean_squared_errors(
            blocks,
            self.sites,
            self.response,
            self._plausible(cells),
            self.parameters if corrected else None,
        )
        errors += boundary_variances(areas, predicted)
        return np.where(np.diff(blocks.weights.indptr) > 0, np.sqrt(errors), np.nan)

    def _plausible(self, cells: Cells) -> dict[Parameters, float]:
        """Even a map with no spatial term has errors that are correlated."""
        covariance = "exponential" if self.covariance == "none" else self.covariance
        plot_side = np.sqrt(self.plot_area_m2 or cells.grid.cell_area_m2)
        return plausible_parameters(self.sites, self.response, covariance, plot_side)

    def describe(self) -> str:
        """How the error divides, as the end of a sentence about an attribute."""
        parameters = self.parameters
        spatial, stand = (
            np.array([parameters.partial_sill, parameters.stand_variance]) / parameters.sill
        )
        parts = []
        if spatial >= 0.005:
            parts.append(f"{spatial:.0%} is spatial, with a range of {parameters.range:,.0f} m")
        if stand >= 0.005:
            parts.append(f"{stand:.0%} is shared within stands")
        text = "of the error variance, " + ", and ".join(parts)
        text = text if parts else "the errors show no spatial pattern"
        return text + ("; errors grow with the prediction" if self.spread.share else "")

    def to_dict(self, estimated: bool = True) -> dict[str, Any]:
        """Plain JSON values, with the REML estimates unless no map needs them."""
        parameters = None
        if estimated:
            finite = replace(self.parameters, range=min(self.parameters.range, 1e300))
            parameters = asdict(finite)
        return {
            "sites": {name: values.tolist() for name, values in vars(self.sites).items()},
            "response": self.response.tolist(),
            "spread": asdict(self.spread),
            "covariance": self.covariance,
            "plot_area_m2": self.plot_area_m2,
            "parameters": parameters,
        }

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> Self:
        return cls(
            Sites(**{name: np.array(values) for name, values in state["sites"].items()}),
            np.array(state["response"]),
            Spread(**state["spread"]),
            state["covariance"],
            state["plot_area_m2"],
            state["parameters"] and Parameters(**state["parameters"]),
        )


def _typical_area(plots: Units) -> float | None:
    if plots.area_m2 is None or np.isnan(plots.area_m2).all():
        return None
    return float(np.nanmedian(plots.area_m2))


def _noise(units: Units, plot_area_m2: float | None) -> Array:
    """The nugget is a matter of which trees fall in a unit, so it shrinks as the unit grows."""
    if units.area_m2 is None or plot_area_m2 is None:
        return np.ones(len(units))
    return np.nan_to_num(plot_area_m2 / np.asarray(units.area_m2, np.float64), nan=1.0)


def _sites(units: Units, design: Array, plot_area_m2: float | None) -> Sites:
    xy = np.zeros((len(units), 2)) if units.xy_m is None else np.asarray(units.xy_m, np.float64)
    stand = np.full(len(units), -1) if units.stand is None else units.stand
    return Sites(xy, design, _noise(units, plot_area_m2), stand)
