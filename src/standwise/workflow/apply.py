"""``standwise apply``: a saved model on other lidar."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from geopandas import GeoDataFrame
from numpy.typing import NDArray

from standwise.errors import InputError
from standwise.io.sheets.columns import find_name
from standwise.io.sheets.sheet import SheetFile
from standwise.io.sheets.stands import StandSheet, read_mask, read_stands
from standwise.io.staging import protect_inputs, staged
from standwise.notes import Findings, Note, listing
from standwise.units import UNIT_SYSTEMS
from standwise.workflow.delivery.deliver import Context, deliver
from standwise.workflow.delivery.mapping import Site, move_points
from standwise.workflow.delivery.sites import (
    site_of_clouds,
    site_of_rasters,
    stand_in_terrain,
    write_metrics,
)
from standwise.workflow.inputs.names import stands_at
from standwise.workflow.inputs.reading import target_of
from standwise.workflow.measure import (
    Catalog,
    Compute,
    MetricRasters,
    measure_cells,
    open_lidar,
    open_rasters,
)
from standwise.workflow.modelling.fitting import FittedModel
from standwise.workflow.modelling.predictors import lidar_cache, measured_metrics
from standwise.workflow.modelling.saving import load_model
from standwise.workflow.results import Results, Stopwatch, input_fingerprints, write_record

ELSEWHERE = (
    "This is a saved model applied to other lidar. Its accuracy and errors were measured on its "
    "own plots and flight, and do not cover any difference in forest, sensor or season."
)
NO_TERRAIN = (
    "This lidar has heights above the ground and shows no terrain, so every cell is given the "
    "typical elevation and slope of the plots. The errors do not allow for that."
)


def apply(
    model: str | Path,
    lidar: Sequence[str | Path],
    out: str | Path,
    *,
    stands: str | Path | None = None,
    stand_id: str = "stand_id",
    stand_group: str | None = None,
    mask: str | Path | None = None,
    crs: str | None = None,
    heights: str = "elevation",
    units: str | None = None,
    compute: Compute | None = None,
) -> Results:
    """Make the maps, tables and report of a ``model.json`` for point clouds or metric rasters."""
    watch, findings, out = Stopwatch(), Findings(), Path(out)
    fitted = _in_units(load_model(model), units)
    lidar = [lidar] if isinstance(lidar, str | Path) else lidar
    catalog, rasters = _open(lidar, crs, heights, fitted.ceiling_m)
    source, target = catalog or rasters, target_of(catalog, rasters, crs)
    assert source is not None
    sheet = None
    if stands:
        sheet = read_stands(SheetFile(Path(stands)), stand_id, stand_group, target, findings)
    outline = read_mask(SheetFile(Path(mask)), target, findings) if mask else None
    of_stands = _of_stands(fitted, sheet, findings)
    watch.lap("check")
    files = [Path(path) for path in (model, stands, mask) if path]
    files += [file.path for file in (rasters.files if rasters else ())]
    protect_inputs(out, ["stands.gpkg", "stands.csv"] if stands else [], files)
    with staged(out, "run", files) as folder:
        site, notes = _measure(folder, source, fitted, out, compute or Compute())
        site = replace(site, mask=outline, **of_stands)
        watch.lap("measure_cells")
        noted = [*map(Note, [ELSEWHERE, *source.notes]), *findings.notes, *map(Note, notes)]
        results = deliver(folder, fitted, site, Context(noted), watch)
        settings = {"model": model, "lidar": list(lidar), "stands": stands, "stand_id": stand_id}
        settings |= {"stand_group": stand_group, "mask": mask, "crs": crs, "heights": heights}
        settings["units"] = fitted.presentation.units
        fingerprints = input_fingerprints(files, catalog)
        write_record(folder / "run.json", settings, fingerprints, watch, results.notes)
    return replace(results, folder=out)


def _open(
    lidar: Sequence[str | Path], crs: str | None, heights: str, ceiling_m: float
) -> tuple[Catalog | None, MetricRasters | None]:
    if all(Path(path).suffix.lower() in (".tif", ".tiff") for path in lidar):
        return None, open_rasters(lidar, crs)
    return open_lidar(lidar, crs, heights, ceiling_m), None


def _of_stands(fitted: FittedModel, sheet: StandSheet | None, findings: Findings) -> dict[str, Any]:
    """The fields of a ``Site`` that come from its stands. Raises all the problems found so far."""
    values = {name: _stand_column(sheet, name, findings, True) for name in fitted.stand_columns}
    strata = _stand_column(sheet, fitted.strata, findings, False) if fitted.strata else None
    findings.raise_errors()
    if sheet is None:
        return {}
    return {
        "stands": sheet.stands,
        "stand_values": values,
        "stand_strata": strata,
        "stand_numbers": _stand_numbers(fitted, sheet.stands),
    }


def _measure(
    folder: Path, source: Catalog | MetricRasters, fitted: FittedModel, out: Path, compute: Compute
) -> tuple[Site, list[str]]:
    if not isinstance(source, Catalog):
        cell_m = source.grid.cell_m
        other_size = (
            f"The cells are {cell_m:g} m and the model's were {fitted.cell_m:g} m. Metrics depend "
            "on the size of a cell, so the predictions may be biased."
        )
        is_same = np.isclose(cell_m, fitted.cell_m, rtol=0.05)
        return site_of_rasters(source, fitted), [] if is_same else [other_size]
    if (options := fitted.options) is None:
        raise InputError(
            "The model was fitted on metrics made elsewhere, which ours may not match. Give it "
            f"rasters made in the same way, with the bands {listing(fitted.metrics, 40)}."
        )
    notes = [NO_TERRAIN] if len(stand_in_terrain(source, fitted)) else []
    names = measured_metrics(options)
    measured = measure_cells(source, fitted.cell_m, names, options, lidar_cache(out), compute)
    write_metrics(folder, measured, fitted)
    return site_of_clouds(source, measured, fitted), [*notes, *measured.notes]


def _in_units(fitted: FittedModel, units: str | None) -> FittedModel:
    if units in (None, fitted.presentation.units):
        return fitted
    if units not in UNIT_SYSTEMS:
        raise InputError(f"The units are '{units}', but must be {' or '.join(UNIT_SYSTEMS)}.")
    shown = replace(fitted.presentation, units=units, given_class_width=None)
    return replace(fitted, presentation=shown)


def _stand_column(
    stands: StandSheet | None, name: str, findings: Findings, is_numeric: bool
) -> np.ndarray:
    header = stands and find_name(name, stands.sheet.cells.columns)
    if stands is None or not header:
        raise InputError(
            f"The model takes '{name}' from each cell's stand. Give stands with that column."
        )
    if is_numeric:
        return stands.by_stand(stands.sheet.own_numbers(header, findings)).to_numpy()
    return stands.by_stand(stands.sheet.cells[header]).to_numpy(object)


def _stand_numbers(fitted: FittedModel, stands: GeoDataFrame) -> NDArray[np.int64]:
    """A stand that holds just the plots of one of the model's takes its number; others are new."""
    plots = fitted.validation.plots.loc[list(fitted.plot_stands)]
    x, y = move_points(
        plots["x"].to_numpy(float), plots["y"].to_numpy(float), fitted.crs, stands.crs
    )
    here = stands_at(stands, plots.assign(x=x, y=y))
    pairs = pd.DataFrame({"then": fitted.plot_stands, "now": here}).drop_duplicates()
    is_one_to_one = ~pairs["then"].duplicated(keep=False) & ~pairs["now"].duplicated(keep=False)
    same = pairs[is_one_to_one & (pairs >= 0).all(axis=1)]
    numbers = pairs["then"].max() + 1 + np.arange(len(stands))
    numbers[same["now"]] = same["then"]
    return numbers
