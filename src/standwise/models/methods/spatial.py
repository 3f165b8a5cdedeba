"""The spatial linear model, and plain regression, as methods of an inventory."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from standwise.errors import InputError
from standwise.grid import Cells
from standwise.models.areas import Areas
from standwise.models.areas.field import ErrorField
from standwise.models.areas.spread import Spread
from standwise.models.method import Prediction, Units
from standwise.models.pooling import pooling_shift, pooling_weights
from standwise.models.spatial.covariance import Array, Parameters
from standwise.models.spatial.design import Design
from standwise.models.spatial.kriging import Kriging
from standwise.models.spatial.search import Fixed, estimate
from standwise.units import is_size

DEFAULT_PREDICTORS = ("p30", "p90", "cover", "top_density")

_SPARE_PLOTS = 3
"""Plots kept beyond the number of coefficients, so that the error has a finite variance."""
_LEAST_REPEATS = 5
"""Plots that must share a stand with an earlier one before the map gets stand effects."""


@dataclass(frozen=True)
class _Fit:
    """The model of one attribute."""

    design: Design
    trend: list[float]
    """Least-squares coefficients, whose prediction sets the size of each unit's error."""
    field: ErrorField
    parameters: Parameters
    never_negative: bool

    @classmethod
    def of(cls, plots: Units, values: Array, weights: Array | None, covariance: str) -> Self:
        """``weights`` are those by which plots are pooled. Plain regression ignores them."""
        predictors = plots.predictors.to_numpy(np.float64)
        design = Design.fit(predictors, most=max(len(plots) - 1 - _SPARE_PLOTS, 0))
        matrix = design.matrix(predictors)
        coefficients = np.linalg.lstsq(matrix, values)[0]
        trend = matrix @ coefficients
        spread = Spread.fit(values, trend)
        if covariance == "none":
            plots, spread = replace(plots, area_m2=None), replace(spread, share=0.0)
        field = ErrorField.of(plots, values, matrix, trend, spread, covariance)
        stands = field.sites.stand[field.sites.stand >= 0]
        repeated = 2 < len(set(stands)) <= len(stands) - _LEAST_REPEATS
        optimum = estimate(
            field.sites, field.response, covariance, Fixed(smoothness=1.5), stand_effect=repeated
        )
        if weights is not None and covariance != "none":
            scale = field.spread.scale(trend)
            held_out, _ = Kriging(field.sites, field.response, optimum.parameters).leave_one_out()
            shift = pooling_shift(values - scale * held_out, weights)
            field = replace(field, response=(values + shift) / scale)
        return cls(
            design, coefficients.tolist(), field, optimum.parameters, bool(values.min() >= 0)
        )

    @cached_property
    def kriging(self) -> Kriging:
        return Kriging(self.field.sites, self.field.response, self.parameters)

    def predict(self, units: Units, predictors: Array) -> tuple[Array, Array]:
        matrix = self.design.matrix(predictors)
        targets, scale = self.field.targets(units, matrix, matrix @ self.trend)
        mean, variance = self.kriging.predict(targets)
        se = scale * np.sqrt(variance * self.inflation)
        return scale * (np.maximum(mean, 0) if self.never_negative else mean), se

    @property
    def inflation(self) -> float:
        """What estimating the covariance adds to the variance of a prediction.

        The sill makes the error Student's t. Each parameter of the shape costs about one degree of
        freedom in the prediction, and flatters the fitted variance by as much again.
        """
        freedom = self.field.freedom
        shapes = 0 if self.field.covariance == "none" else 2 + (self.parameters.stand_variance > 0)
        return (freedom + 2 * shapes) / max(freedom - 2, 0.5)

    def describe(self) -> str:
        parameters, parts = self.parameters, []
        if np.allclose(self.kriging.residuals, 0, atol=1e-9 * np.abs(self.field.response).max()):
            return "the regression fits every plot exactly, which leaves no error to model"
        if (share := parameters.partial_sill / parameters.sill) >= 0.005:
            parts.append(f"{share:.0%} is spatial, with a range of {parameters.range:,.0f} m")
        if (share := parameters.stand_variance / parameters.sill) >= 0.005:
            parts.append(f"{share:.0%} is shared within stands")
        text = "of the error variance, " + ", and ".join(parts)
        text = text if parts else "the errors show no spatial pattern"
        return text + ("; errors grow with the prediction" if self.field.spread.share else "")

    def to_dict(self) -> dict[str, Any]:
        # JSON has no infinity, which is the range when there is no spatial part.
        finite = replace(self.parameters, range=min(self.parameters.range, np.finfo(float).max))
        return {
            "design": asdict(self.design),
            "trend": self.trend,
            "field": self.field.to_dict(),
            "parameters": asdict(finite),
            "never_negative": self.never_negative,
        }

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> Self:
        design, field = Design(**state["design"]), ErrorField.from_dict(state["field"])
        parameters = Parameters(**state["parameters"])
        return cls(design, state["trend"], field, parameters, state["never_negative"])


class SpatialMethod:
    """Universal kriging of each attribute on the predictors, on the attribute's own scale.

    Errors may grow with the prediction and be shared within stands, so ``Units.stand`` must number
    the stands as it did in ``fit``, or be None. With the covariance "none" this is ordinary least
    squares, and needs no coordinates.
    """

    def __init__(self, covariance: str = "exponential") -> None:
        self.covariance = covariance
        self._predictors: list[str] = []
        self._attributes: list[str] = []
        self._fits: dict[str, _Fit] = {}

    def fit(self, plots: Units, attributes: pd.DataFrame) -> Self:
        self._require_coordinates(plots)
        self._predictors, self._attributes = list(plots.predictors), list(attributes)
        self._fits = {}
        for name in attributes:
            values = attributes[name].to_numpy(np.float64)
            known = np.flatnonzero(np.isfinite(values))
            if len(known) > 1:
                weights = pooling_weights(name, attributes.iloc[known])
                self._fits[name] = _Fit.of(
                    plots.take(known), values[known], weights, self.covariance
                )
        return self

    def predict(self, units: Units) -> Prediction:
        """An attribute that was known on fewer than two plots is missing."""
        self._require_coordinates(units)
        predictors = units.predictors[self._predictors].to_numpy(np.float64)
        mean = dict.fromkeys(self._attributes, np.full(len(units), np.nan))
        se = mean.copy()
        for name, fit in self._fits.items():
            mean[name], se[name] = fit.predict(units, predictors)
        index = units.predictors.index
        return Prediction(pd.DataFrame(mean, index), pd.DataFrame(se, index))

    def area_se(
        self,
        areas: Areas,
        cells: Cells,
        units: Units,
        predicted: pd.DataFrame,
        forest_share: Array | None = None,
    ) -> pd.DataFrame:
        """The standard error of each area's mean (rows) of each attribute's map (columns).

        ``forest_share`` is below one in cells that are tapered toward open ground.
        """
        predictors = units.predictors[self._predictors].to_numpy(np.float64)
        errors = {}
        for name in predicted.columns.intersection(list(self._fits)):
            fit, values = self._fits[name], predicted[name].to_numpy(np.float64)
            matrix = fit.design.matrix(predictors)
            # The final map of a size need not be our kriging: QMD follows from two other maps.
            mapped = values if is_size(name) else fit.parameters
            errors[name] = fit.field.area_se(
                areas, cells, units, values, matrix, matrix @ fit.trend, mapped, forest_share
            )
        return pd.DataFrame(errors, areas.table.index).reindex(columns=predicted.columns)

    def describe(self) -> list[str]:
        predictors = ", ".join(self._predictors)
        if self.covariance == "none":
            sentences = [f"Each attribute is a least-squares regression on {predictors}."]
        else:
            sentences = [
                f"Each attribute is kriged with a regression on {predictors} and the "
                f"{self.covariance} covariance, fitted by REML."
            ]
            sentences += [f"For {name}, {fit.describe()}." for name, fit in self._fits.items()]
        for name in self._attributes:
            if name not in self._fits:
                sentences.append(f"{name} is known on fewer than two plots, and is not predicted.")
            elif unused := np.delete(self._predictors, self._fits[name].design.kept).tolist():
                sentences.append(
                    f"For {name}, the regression leaves out {', '.join(unused)}: constant, "
                    "collinear with earlier predictors, or more than the plots can support."
                )
        return sentences

    def to_dict(self) -> dict[str, Any]:
        return {
            "covariance": self.covariance,
            "predictors": self._predictors,
            "attributes": self._attributes,
            "fits": {name: fit.to_dict() for name, fit in self._fits.items()},
        }

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> Self:
        method = cls(state["covariance"])
        method._predictors, method._attributes = state["predictors"], state["attributes"]
        method._fits = {name: _Fit.from_dict(fit) for name, fit in state["fits"].items()}
        return method

    def _require_coordinates(self, units: Units) -> None:
        if self.covariance != "none" and (units.xy_m is None or np.isnan(units.xy_m).any()):
            raise InputError(
                f"The {self.covariance} covariance needs the x and y of every plot. Add them to "
                'the plot sheet, or set covariance = "none" for plain regression.'
            )
