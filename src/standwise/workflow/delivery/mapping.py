"""A fitted model on every cell."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import shapely
from geopandas import GeoDataFrame
from numpy.typing import NDArray
from pyproj import CRS, Transformer

from standwise.errors import InputError
from standwise.grid import Cells
from standwise.models.areas import Areas, cut_areas
from standwise.models.method import Prediction, Units
from standwise.models.methods.neighbours import NeighbourMethod
from standwise.models.spatial.threads import one_blas_thread
from standwise.models.validation import stack_predictions
from standwise.notes import counted, listing
from standwise.progress import track
from standwise.workflow.modelling.fitting import FittedModel

CELLS_AT_ONCE = 50_000


@dataclass(frozen=True)
class Site:
    """The land to map, all in the CRS of its cells."""

    cells: Cells
    metrics: pd.DataFrame
    """A row per cell, ready as predictors."""
    stands: GeoDataFrame | None = None
    mask: shapely.Geometry | None = None
    stand_values: dict[str, NDArray] = field(default_factory=dict)
    """For each stand column among the predictors, its value in each stand."""
    stand_strata: NDArray[np.object_] | None = None
    in_clips: NDArray[np.bool_] | None = None
    stand_numbers: NDArray[np.int64] | None = None
    """The number by which the model knows each stand, where that is not its position."""


@dataclass(frozen=True)
class Maps:
    cells: Cells
    units: Units
    areas: Areas
    stand_numbers: NDArray[np.int64] | None
    prediction: Prediction
    applicability: NDArray[np.float64]
    notes: list[str]

    def area_se(self, fitted: FittedModel) -> pd.DataFrame:
        areas = self.areas
        stand = _renumbered(areas.parcels.stand, self.stand_numbers)
        areas = replace(areas, parcels=replace(areas.parcels, stand=stand))
        return fitted.area_se(areas, self.cells, self.units, self.prediction.mean)


@one_blas_thread()
def make_maps(fitted: FittedModel, site: Site) -> Maps:
    """Predict each cell that has all the predictors, and find which cells make up each area."""
    cells, notes = site.cells, []
    areas = cut_areas(cells, site.stands, site.mask, site.in_clips)
    predictors = site.metrics.assign(
        **{
            name: np.append(values, np.nan)[areas.stand]
            for name, values in site.stand_values.items()
        }
    )
    complete = predictors.notna().all(axis=1).to_numpy()
    if not complete.all() or not len(cells):
        is_wanted = areas.in_mask & ((areas.stand >= 0) | (site.stands is None))
        notes += _explain_gaps(predictors, complete, is_wanted)
        cells, predictors = cells.take(complete), predictors[complete].reset_index(drop=True)
        in_clips = None if site.in_clips is None else site.in_clips[complete]
        areas = cut_areas(cells, site.stands, site.mask, in_clips)
    strata = site.stand_strata
    units = Units(
        predictors,
        _centres_m(cells, fitted),
        np.full(len(cells), cells.grid.cell_area_m2),
        None if site.stands is None else _renumbered(areas.stand, site.stand_numbers),
        None if strata is None else np.append(strata, np.array([None]))[areas.stand],
    )
    if isinstance(fitted.model.method, NeighbourMethod):
        notes += fitted.model.method.notes(units)
    return Maps(cells, units, areas, site.stand_numbers, *_predict(fitted, units), notes)


def _renumbered(stand: NDArray[np.int64], numbers: NDArray[np.int64] | None) -> NDArray[np.int64]:
    return stand if numbers is None else np.append(numbers, -1)[stand]


def _predict(fitted: FittedModel, units: Units) -> tuple[Prediction, NDArray[np.float64]]:
    predictions, applicability = [], []
    for start in track(range(0, len(units), CELLS_AT_ONCE), "Mapping"):
        some = units.take(slice(start, start + CELLS_AT_ONCE))
        predictions.append(fitted.model.predict(some))
        # Ground with no canopy is not predicted from the plots, so it extrapolates nothing.
        is_forest = fitted.model.open_ground.forest_share(some.predictors) > 0
        applicability.append(fitted.applicability.score(some) * is_forest)
    return stack_predictions(predictions), np.concatenate(applicability)


def _explain_gaps(
    predictors: pd.DataFrame, complete: NDArray[np.bool_], is_wanted: NDArray[np.bool_]
) -> list[str]:
    if not len(predictors):
        raise InputError(
            "No cell is scanned over at least half its area, so there is nothing to map. Add the "
            "lidar of the forest or choose a smaller 'cell'; `standwise validate` needs neither."
        )
    lacking = listing(predictors.columns[predictors.isna().any()])
    if not complete.any():
        raise InputError(
            f"No cell can be mapped, as each lacks a value of {lacking}. Give lidar and stands "
            "that have them, or fit a model with other predictors."
        )
    gaps = int((is_wanted & ~complete).sum())
    return [f"Left unmapped for want of {lacking}: {counted(gaps, 'cell')}."] if gaps else []


def move_points(x: NDArray, y: NDArray, source: str | None, goal: str | None) -> NDArray:
    """The x and y in another CRS, as two rows."""
    if source is None or goal is None or CRS(source).equals(goal):
        return np.array([x, y])
    return np.array(Transformer.from_crs(source, goal, always_xy=True).transform(x, y))


def _centres_m(cells: Cells, fitted: FittedModel) -> NDArray[np.float64]:
    """Where the cells lie among the plots, whose CRS may be another."""
    grid = cells.grid
    unit_m = fitted.unit_m if grid.crs and fitted.crs else grid.unit_m
    xy_m = move_points(*grid.centres(cells.row, cells.column), grid.crs, fitted.crs).T * unit_m
    # Beyond the reach of their projection, all that matters is that the plots are far away.
    return np.ascontiguousarray(xy_m) if np.isfinite(xy_m).all() else cells.centres_m() + 1e8
