"""One attribute's errors over the land: a spatial effect, a stand effect and a nugget."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np

from standwise.grid import Cells
from standwise.models.areas.spread import Spread
from standwise.models.areas.variance import Blocks, boundary_variances, mean_squared_errors
from standwise.models.areas.weights import Areas
from standwise.models.method import Units
from standwise.models.spatial.covariance import Array, Parameters, Sites
from standwise.models.spatial.design import Design
from standwise.models.spatial.posterior import plausible_parameters
from standwise.models.spatial.threads import one_blas_thread

_PLOTS_FOR_SPREAD = 10
"""With fewer plots than this beyond the coefficients, all errors are taken to be of one size."""


@dataclass(frozen=True)
class ErrorField:
    """The plots of a spatial linear model, with everything divided by the spread of its errors."""

    sites: Sites
    response: Array
    spread: Spread
    covariance: str
    plot_area_m2: float | None
    """The area whose nugget is the model's."""

    @classmethod
    def of(
        cls,
        plots: Units,
        values: Array,
        design: Array,
        trend: Array,
        spread: Spread,
        covariance: str,
    ) -> Self:
        """Model the values by the design's columns, with errors as large as the trend implies.

        An error that all plots share is in proportion to the spread, so the design must span the
        spread: it spans the trend, and gains the spread's bend. Otherwise a very long range would
        stand in for that column, and leave a bias far from the plots.
        """
        if len(plots) < _PLOTS_FOR_SPREAD + design.shape[1]:
            spread = replace(spread, share=0.0)
        bent = np.column_stack([design, spread.bend(trend)])
        if design.shape[1] in Design.fit(bent).kept:
            design = bent
        sizes = np.array([]) if plots.area_m2 is None else plots.area_m2[plots.area_m2 > 0]
        area_m2 = float(np.median(sizes)) if len(sizes) else None
        scale = spread.scale(trend)
        sites = _sites(plots, design / scale[:, None], area_m2)
        return cls(sites, values / scale, spread, covariance, area_m2)

    @property
    def freedom(self) -> int:
        return len(self.sites) - self.sites.design.shape[1]

    def targets(self, units: Units, design: Array, trend: Array) -> tuple[Sites, Array]:
        """Other units on the model's scale, and what they were divided by."""
        scale = self.spread.scale(trend)
        scaled = np.empty((len(units), self.sites.design.shape[1]))
        scaled[:, -1] = self.spread.bend(trend)
        scaled[:, : design.shape[1]] = design  # over the bend, if the model has none
        scaled /= scale[:, None]
        return _sites(units, scaled, self.plot_area_m2), scale

    def area_se(
        self,
        areas: Areas,
        cells: Cells,
        units: Units,
        predicted: Array,
        design: Array,
        trend: Array,
        mapped: Parameters | Array,
        forest_share: Array | None,
    ) -> Array:
        """The standard error of each area's mean of the map ``predicted``; NaN where it has none.

        ``mapped`` is what the map takes the modelled values to be: kriged with these parameters,
        or these values in the cells.
        """
        targets, scale = self.targets(units, design, np.nan_to_num(trend))
        plot_area_m2 = self.plot_area_m2 or cells.grid.cell_area_m2
        blocks = Blocks.of(
            areas,
            cells,
            cells.centres_m() if units.xy_m is None else units.xy_m,
            np.nan_to_num(targets.design, copy=False),
            np.where(
                np.isnan(predicted), np.nan, scale * self.spread.taper(predicted, forest_share)
            ),
            plot_area_m2 / cells.grid.cell_area_m2,
            np.full(len(self.sites), -1) if units.stand is None else self.sites.stand,
        )
        if not blocks.weights.nnz:
            return np.full(len(areas.table), np.nan)
        if not isinstance(mapped, Parameters):
            mapped = blocks.weights @ np.nan_to_num(mapped / scale)
        # A map with no spatial term has correlated errors all the same.
        covariance = "exponential" if self.covariance == "none" else self.covariance
        with one_blas_thread():
            plausible = plausible_parameters(
                self.sites, self.response, covariance, plot_area_m2**0.5
            )
            errors = mean_squared_errors(blocks, self.sites, self.response, plausible, mapped)
        errors += boundary_variances(areas, predicted)
        return np.where(np.diff(blocks.weights.indptr) > 0, np.sqrt(errors), np.nan)

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {
            "sites": {name: values.tolist() for name, values in vars(self.sites).items()},
            "response": self.response.tolist(),
            "spread": asdict(self.spread),
        }

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> Self:
        return cls(
            Sites(**{name: np.array(values) for name, values in state["sites"].items()}),
            np.array(state["response"]),
            Spread(**state["spread"]),
            state["covariance"],
            state["plot_area_m2"],
        )


def _sites(units: Units, design: Array, plot_area_m2: float | None) -> Sites:
    """The nugget is a matter of which trees fall in a unit, so it shrinks as the unit grows."""
    xy = np.zeros((len(units), 2)) if units.xy_m is None else np.asarray(units.xy_m, np.float64)
    stand = np.full(len(units), -1) if units.stand is None else units.stand
    noise = np.ones(len(units))
    if plot_area_m2 and units.area_m2 is not None:
        np.divide(plot_area_m2, units.area_m2, out=noise, where=units.area_m2 > 0)
    return Sites(xy, design, noise, stand)
