"""The cells of the land to map, with the metrics that a fitted model needs."""

from pathlib import Path

import numpy as np
import pandas as pd

from standwise.errors import InputError
from standwise.lidar.metrics import metric_names
from standwise.lidar.metrics.table import TERRAIN
from standwise.notes import listing
from standwise.workflow.delivery.clips import find_clips, only_in_clips
from standwise.workflow.delivery.mapping import Site, move_points
from standwise.workflow.measure import Catalog, MeasuredCells, MetricRasters
from standwise.workflow.modelling.fitting import FittedModel
from standwise.workflow.modelling.predictors import COVER_NAMES, as_predictors, first_of


def site_of_rasters(rasters: MetricRasters, fitted: FittedModel) -> Site:
    """A site as yet without stands, from finished metrics."""
    if absent := [name for name in fitted.metrics if name not in rasters.names]:
        raise InputError(
            f"The model needs {listing(absent)}, and the rasters have only "
            f"{listing(rasters.names, 40)}. Give rasters with those bands."
        )
    # Cover tells open ground from gaps in the lidar, even if the model has no use for it.
    cover = fitted.model.open_ground.cover or first_of(COVER_NAMES, rasters.names)
    cells, metrics = rasters.table(list(dict.fromkeys(filter(None, [*fitted.metrics, cover]))))
    return Site(cells, as_predictors(metrics, fitted.options is not None, cover)[fitted.metrics])


def site_of_clouds(catalog: Catalog, measured: MeasuredCells, fitted: FittedModel) -> Site:
    """A site as yet without stands, from measured point clouds."""
    cells, metrics = measured.table(fitted.metrics)
    metrics = metrics.assign(**stand_in_terrain(catalog, fitted))
    bounds, plots = np.array([file.bounds for file in catalog.files]), fitted.validation.plots
    x, y = move_points(plots["x"].to_numpy(), plots["y"].to_numpy(), fitted.crs, catalog.crs)
    is_clip = find_clips(bounds, plots.assign(x=x, y=y), catalog.unit_m)
    in_clips = only_in_clips(cells, bounds, is_clip)
    return Site(cells, as_predictors(metrics, are_ours=True), in_clips=in_clips)


def stand_in_terrain(catalog: Catalog, fitted: FittedModel) -> pd.Series:
    """The plots' typical terrain, for lidar whose heights above the ground no longer show any.

    Only the default model takes terrain unasked, so only it may do without.
    """
    is_flattened = catalog.heights == "above-ground"
    names = [name for name in fitted.metrics if is_flattened and name in TERRAIN]
    if names and fitted.method != "auto":
        raise InputError(
            f"The model needs {listing(names)}, which heights above the ground cannot give. Give "
            "lidar with elevations, or fit a model with other predictors."
        )
    return fitted.validation.plots[names].median()


def write_metrics(
    folder: Path, measured: MeasuredCells, fitted: FittedModel, metric_set: str = "core"
) -> None:
    """``metrics.tif`` holds all that the model needs, so that it can be applied to that alone."""
    options = measured.job.options
    shown = dict.fromkeys([*metric_names(metric_set, options), *fitted.metrics])
    measured.write(folder / "metrics.tif", list(shown))
    measured.write(folder / "layers.tif", metric_names("layers", options))
    measured.write_surfaces(folder)
