"""The cells of the land to map, with the metrics that a fitted model needs."""

from pathlib import Path

import numpy as np

from standwise.errors import InputError
from standwise.io.findings import listing
from standwise.lidar.metrics import metric_names
from standwise.workflow.clips import find_clips, only_in_clips
from standwise.workflow.fitting import FittedModel
from standwise.workflow.mapping import Site, move_points
from standwise.workflow.measure import Catalog, Compute, MetricRasters, Surfaces, measure_cells
from standwise.workflow.predictors import as_predictors, measured_metrics

NO_SURFACES = Surfaces()


def measure_site(
    folder: Path,
    source: Catalog | MetricRasters,
    fitted: FittedModel,
    cache: Path,
    compute: Compute,
    metric_set: str = "core",
    surfaces: Surfaces = NO_SURFACES,
) -> tuple[Site, list[str]]:
    """A site as yet without stands, and notes on it. Point clouds leave rasters in the folder."""
    if not isinstance(source, Catalog):
        if absent := [name for name in fitted.metrics if name not in source.names]:
            raise InputError(
                f"The model needs {listing(absent)}, and the rasters have only "
                f"{listing(source.names, 40)}. Give rasters with those bands."
            )
        cells, metrics = source.table(fitted.metrics)
        return Site(cells, as_predictors(metrics, are_ours=fitted.options is not None)), []
    options = fitted.options
    if options is None:
        raise InputError(
            "The model was fitted on metrics made elsewhere, which ours may not match. Give it "
            f"rasters made in the same way, with the bands {listing(fitted.metrics, 40)}."
        )
    names, cache = measured_metrics(options), cache / "cells"
    measured = measure_cells(
        source, fitted.cell_m, names, options, cache, compute, surfaces=surfaces
    )
    layers = metric_names("layers", options)
    others = [name for name in fitted.metrics if name not in layers]
    shown = list(dict.fromkeys([*metric_names(metric_set, options), *others]))
    measured.write(folder / "metrics.tif", shown)
    measured.write(folder / "layers.tif", layers)
    measured.write_surfaces(folder)
    cells, metrics = measured.table(fitted.metrics)
    bounds, plots = np.array([file.bounds for file in source.files]), fitted.validation.plots
    x, y = move_points(plots["x"].to_numpy(), plots["y"].to_numpy(), fitted.crs, source.crs)
    is_clip = find_clips(bounds, plots.assign(x=x, y=y), source.unit_m)
    in_clips = only_in_clips(cells, bounds, is_clip)
    return Site(cells, as_predictors(metrics, are_ours=True), in_clips=in_clips), [*measured.notes]
