"""What held-out residuals say about the errors of any model's stand means and totals."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from standwise.grid import Cells
from standwise.models.areas.field import ErrorField
from standwise.models.areas.spread import Spread
from standwise.models.areas.weights import Areas
from standwise.models.method import Units
from standwise.models.spatial.covariance import Array
from standwise.models.spatial.design import Design
from standwise.models.spatial.thinning import patches

_MOST_RESIDUALS = 2000
"""More are thinned, which lengthens the intervals a little."""
_MOST_AXES = 3
_PLOTS_PER_TERM = 7


@dataclass(frozen=True)
class ResidualErrors:
    """Stand errors for a model with no spatial term, such as k-NN.

    Its held-out residuals follow a spatial linear model. A model errs alike on alike units, so
    their regression is on the prediction and the first principal axes of the predictors.
    """

    plots: Units
    observed: pd.DataFrame
    held_out: pd.DataFrame

    @classmethod
    def fit(cls, plots: Units, observed: pd.DataFrame, held_out: pd.DataFrame) -> Self:
        """Both tables have a row per plot, in the plots' order."""
        return cls(plots, observed.astype(float), held_out[observed.columns].astype(float))

    def area_se(
        self,
        areas: Areas,
        cells: Cells,
        units: Units,
        predicted: pd.DataFrame,
        forest_share: Array | None = None,
    ) -> pd.DataFrame:
        """The standard error of each area's mean (rows) of each attribute's map (columns).

        ``forest_share`` is below one in cells that are tapered toward open ground. An attribute
        with fewer than two residuals has no errors.
        """
        plot_axes, cell_axes = _principal_axes(self.plots.predictors, units.predictors)
        errors = pd.DataFrame(np.nan, areas.table.index, predicted.columns)
        for name in predicted.columns.intersection(self.observed.columns):
            observed, held_out = self.observed[name].to_numpy(), self.held_out[name].to_numpy()
            rows = self._thinned(np.flatnonzero(np.isfinite(observed - held_out)))
            if len(rows) < 2:
                continue
            observed, held_out = observed[rows], held_out[rows]
            terms = np.column_stack([held_out, plot_axes[rows]])
            design = Design.fit(terms, most=len(rows) // _PLOTS_PER_TERM)
            field = ErrorField.of(
                self.plots.take(rows),
                observed - held_out,
                design.matrix(terms),
                held_out,
                Spread.fit(observed, held_out),
                "exponential",
            )
            values = predicted[name].to_numpy(np.float64)
            matrix = design.matrix(np.column_stack([values, cell_axes]))
            uncorrected = np.zeros(len(cells))
            errors[name] = field.area_se(
                areas, cells, units, values, matrix, values, uncorrected, forest_share
            )
        return errors

    def to_dict(self) -> dict[str, Any]:
        arrays = {name: getattr(self.plots, name) for name in ("xy_m", "area_m2", "stand")}
        tables = {
            "predictors": self.plots.predictors,
            "observed": self.observed,
            "held_out": self.held_out,
        }
        return {
            "plots": {name: part.tolist() for name, part in arrays.items() if part is not None},
            "tables": {
                name: table.astype(object).where(table.notna(), None).to_dict("list")
                for name, table in tables.items()
            },
        }

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> Self:
        tables = {name: pd.DataFrame(table, dtype=float) for name, table in state["tables"].items()}
        arrays = {name: np.array(values) for name, values in state["plots"].items()}
        predictors = tables.pop("predictors").reindex(tables["observed"].index)
        return cls(Units(predictors, **arrays), **tables)

    def _thinned(self, rows: NDArray[np.intp]) -> NDArray[np.intp]:
        places = np.zeros((len(rows), 2)) if self.plots.xy_m is None else self.plots.xy_m[rows]
        return rows[patches(places, _MOST_RESIDUALS)]


def _principal_axes(plots: pd.DataFrame, cells: pd.DataFrame) -> tuple[Array, Array]:
    """Both tables on the plots' leading axes of the standardised predictors that they share."""
    names = [name for name in cells if name in plots and plots[name].nunique() > 1]
    known = plots[names].to_numpy(np.float64)
    _, lengths, axes = np.linalg.svd((known - known.mean(0)) / known.std(0), full_matrices=False)
    axes = axes[lengths > 1e-4 * lengths.max(initial=0)][:_MOST_AXES] / known.std(0)
    # Column by column, so that a large table of cells is never copied.
    scores = np.zeros((len(cells), len(axes)))
    for name, loadings in zip(names, axes.T, strict=True):
        scores += np.outer(cells[name].to_numpy(), loadings)
    return known @ axes.T, scores


def model_assisted(
    map_mean: float, observed: ArrayLike, held_out: ArrayLike, group: ArrayLike | None = None
) -> tuple[float, float]:
    """The mean of an area whose plots are a random sample of it, and its standard error.

    It is the map's mean plus the mean held-out residual: the difference estimator of Särndal,
    Swensson and Wretman (1992). Groups are the sampling units, and may differ in size.

    >>> model_assisted(30.0, observed=[21, 33], held_out=[20, 30])
    (32.0, 1.0)
    """
    residuals = np.asarray(observed, np.float64) - np.asarray(held_out, np.float64)
    cluster = np.arange(len(residuals))
    if group is not None:
        numbers, _ = pd.factorize(np.asarray(group))
        cluster = np.where(numbers < 0, cluster + len(cluster), numbers)
    known = np.isfinite(residuals)
    if not known.any():
        return np.nan, np.nan
    mean = residuals[known].mean()
    sums = np.bincount(pd.factorize(cluster[known])[0], residuals[known] - mean)
    variance = len(sums) / (len(sums) - 1) * (sums @ sums) if len(sums) > 1 else np.nan
    return float(map_mean + mean), float(np.sqrt(variance) / known.sum())
