"""The spatial linear model, and plain regression, as methods of an inventory."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from standwise.errors import InputError
from standwise.grid import Cells
from standwise.models.areas import Areas, ErrorField
from standwise.models.areas.spread import Spread
from standwise.models.method import Prediction, Units
from standwise.models.spatial.covariance import Array
from standwise.models.spatial.design import Design

DEFAULT_PREDICTORS = ("height_mean", "p30", "p90", "cover")

_SPARE_PLOTS = 3
"""Plots kept beyond the number of coefficients, so that the error has a finite variance."""


@dataclass(frozen=True)
class _Fit:
    """The model of one attribute."""

    design: Design
    trend: list[float]
    """Least-squares coefficients, whose prediction sets the size of each unit's error."""
    field: ErrorField
    never_negative: bool

    @classmethod
    def of(cls, plots: Units, values: Array, covariance: str) -> Self:
        predictors = plots.predictors.to_numpy(np.float64)
        design = Design.fit(predictors, most=max(len(plots) - 1 - _SPARE_PLOTS, 0))
        matrix = design.matrix(predictors)
        coefficients = np.linalg.lstsq(matrix, values)[0]
        trend = matrix @ coefficients
        spread = Spread.fit(values, trend, np.ones(len(values)))
        if covariance == "none":
            plots, spread = Units(plots.predictors, plots.xy_m, stand=plots.stand), Spread()
        field = ErrorField.regress(plots, values, matrix, trend, spread, covariance)
        field = replace(field, known=field.parameters)
        return cls(design, coefficients.tolist(), field, bool(values.min() >= 0))

    def predict(self, units: Units, predictors: Array) -> tuple[Array, Array]:
        matrix = self.design.matrix(predictors)
        mean, se = self.field.predict(units, matrix @ self.trend, matrix)
        return np.maximum(mean, 0) if self.never_negative else mean, se


class SpatialMethod:
    """Universal kriging of each attribute on the predictors, on the attribute's own scale.

    Errors may grow with the prediction and be shared within stands. With the covariance "none"
    this is ordinary least squares, and needs no coordinates.
    """

    def __init__(self, covariance: str = "exponential") -> None:
        self.covariance = covariance
        self._predictors: list[str] = []
        self._fits: dict[str, _Fit] = {}

    def fit(self, plots: Units, attributes: pd.DataFrame) -> Self:
        self._check_coordinates(plots)
        self._predictors, self._fits = list(plots.predictors), {}
        for name in attributes:
            values = attributes[name].to_numpy(np.float64)
            known = np.flatnonzero(np.isfinite(values))
            if len(known) < 2:
                raise InputError(
                    f"{name} is known on {len(known)} of the plots that a model is fitted to, and "
                    "a regression needs at least two. Leave it out of `attributes`."
                )
            self._fits[name] = _Fit.of(plots.take(known), values[known], self.covariance)
        return self

    def predict(self, units: Units) -> Prediction:
        self._check_coordinates(units)
        predictors = units.predictors[self._predictors].to_numpy(np.float64)
        mean, se = {}, {}
        for name, fit in self._fits.items():
            mean[name], se[name] = fit.predict(units, predictors)
        index = units.predictors.index
        return Prediction(pd.DataFrame(mean, index), pd.DataFrame(se, index))

    def area_se(
        self, areas: Areas, cells: Cells, units: Units, predicted: pd.DataFrame
    ) -> pd.DataFrame:
        """The standard error of each area's mean (rows) of each attribute's map (columns)."""
        predictors = units.predictors[self._predictors].to_numpy(np.float64)
        errors = {}
        for name in predicted.columns.intersection(list(self._fits)):
            fit = self._fits[name]
            matrix = fit.design.matrix(predictors)
            errors[name] = fit.field.area_se(
                areas, cells, units, predicted[name].to_numpy(), True, matrix @ fit.trend, matrix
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
            sentences += [
                f"For {name}, {fit.field.describe()}." for name, fit in self._fits.items()
            ]
        for name, fit in self._fits.items():
            if unused := np.delete(self._predictors, fit.design.kept).tolist():
                sentences.append(
                    f"For {name}, the regression leaves out {', '.join(unused)}: constant, "
                    "collinear with earlier predictors, or more than the plots can support."
                )
        return sentences

    def to_dict(self) -> dict[str, Any]:
        fits = {
            name: vars(fit) | {"design": asdict(fit.design), "field": fit.field.to_dict()}
            for name, fit in self._fits.items()
        }
        return {"covariance": self.covariance, "predictors": self._predictors, "fits": fits}

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> Self:
        method = cls(state["covariance"])
        method._predictors = list(state["predictors"])
        for name, fit in state["fits"].items():
            design, field = Design(**fit["design"]), ErrorField.from_dict(fit["field"])
            method._fits[name] = _Fit(design, fit["trend"], field, fit["never_negative"])
        return method

    def _check_coordinates(self, units: Units) -> None:
        if self.covariance != "none" and (units.xy_m is None or np.isnan(units.xy_m).any()):
            raise InputError(
                f"The {self.covariance} covariance needs the x and y of every plot. Add them to "
                'the plot sheet, or set covariance = "none" for plain regression.'
            )
