"""``standwise apply``: a saved model on other lidar."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import shapely

from standwise.errors import InputError
from standwise.io.columns import find_name
from standwise.io.findings import Findings
from standwise.io.placement import Target
from standwise.io.sheet import Source
from standwise.io.staging import cache_folder, staged
from standwise.io.stands import StandSheet, read_mask, read_stands
from standwise.units import UNIT_SYSTEMS
from standwise.workflow.deliver import Context, deliver
from standwise.workflow.fitting import FittedModel
from standwise.workflow.inputs import footprint_of
from standwise.workflow.mapping import move_points
from standwise.workflow.measure import Catalog, Compute, open_lidar, open_rasters
from standwise.workflow.results import Results, Stopwatch, file_fingerprints, write_record
from standwise.workflow.saving import load_model
from standwise.workflow.sites import measure_site

ELSEWHERE = (
    "This is a saved model applied to other lidar. Its accuracy and errors were measured on its "
    "own plots and flight, and do not cover any difference in forest, sensor or season."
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
    are_rasters = all(Path(path).suffix.lower() in (".tif", ".tiff") for path in lidar)
    catalog = None if are_rasters else open_lidar(lidar, crs, heights, fitted.ceiling_m)
    rasters = open_rasters(lidar, crs) if are_rasters else None
    source = catalog or rasters
    assert source is not None
    target = Target(
        source.crs if isinstance(source, Catalog) else source.grid.crs,
        crs,
        footprint_of(catalog, rasters),
    )
    sheet = (
        read_stands(Source(Path(stands)), stand_id, stand_group, target, findings)
        if stands
        else None
    )
    outline = read_mask(Source(Path(mask)), target, findings) if mask else None
    values = {name: _stand_column(sheet, name, findings, True) for name in fitted.stand_columns}
    strata = _stand_column(sheet, fitted.strata, findings, False) if fitted.strata else None
    findings.raise_errors()
    watch.lap("check")
    with staged(out, "run") as folder:
        site, notes = measure_site(folder, source, fitted, cache_folder(out), compute or Compute())
        site = replace(site, mask=outline, stand_values=values, stand_strata=strata)
        if sheet is not None:
            site = replace(site, stands=sheet.stands, has_model_stands=_knows(fitted, sheet))
        watch.lap("measure_cells")
        notes = [ELSEWHERE, *source.notes, *findings.notes, *notes]
        results = deliver(folder, fitted, site, Context(notes), watch)
        settings = {"model": model, "lidar": list(lidar), "stands": stands, "stand_id": stand_id}
        settings |= {"stand_group": stand_group, "mask": mask, "crs": crs, "heights": heights}
        files = [Path(path) for path in (model, stands, mask) if path]
        fingerprints = file_fingerprints(
            [*files, *(it.path for it in (rasters.files if rasters else ()))]
        )
        fingerprints |= {str(it.path): it.fingerprint for it in (catalog.files if catalog else ())}
        write_record(folder / "run.json", settings, fingerprints, watch, results.notes)
    return replace(results, folder=out)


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


def _knows(fitted: FittedModel, sheet: StandSheet) -> bool:
    """Whether each plot lies in the stand at the position that the model remembers."""
    plots, stands = fitted.validation.plots.loc[list(fitted.plot_stands)], sheet.stands
    positions = np.array(list(fitted.plot_stands.values()))
    if positions.max() >= len(stands) or positions.max() < 0:
        return False
    x, y = move_points(plots["x"].to_numpy(), plots["y"].to_numpy(), fitted.crs, stands.crs)
    inside = shapely.intersects_xy(stands.geometry.to_numpy()[positions], x, y)
    return bool(inside[positions >= 0].all())
