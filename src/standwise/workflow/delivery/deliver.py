"""Maps, tables, the workbook, the FVS database and the report, from a model and an estate."""

import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd

from standwise import __version__
from standwise.errors import InputError
from standwise.execution import Compute, one_blas_thread, run_all, shared_pool
from standwise.inventory.batches import AVERAGED_TERRAIN
from standwise.inventory.blocks import predict_blocks
from standwise.inventory.drawn import Drawn
from standwise.inventory.estimates import Estimates, estimate_areas
from standwise.inventory.model import DENSITY
from standwise.inventory.validation import Validation
from standwise.io.checkpoints import digest
from standwise.io.crs import LONGITUDE_LATITUDE, move_points
from standwise.io.files import fingerprint
from standwise.io.fvs import open_fvs
from standwise.io.fvs_sites import stand_sites
from standwise.io.manifests import WORK_FOLDER
from standwise.io.outputs import write_stands, write_tables
from standwise.io.sheets.names import find_name
from standwise.io.workbook import MAX_ROWS, write_workbook
from standwise.models.areas import Land
from standwise.notes import Note, listing
from standwise.report.content import Profile
from standwise.report.page import write_report
from standwise.sources.columns import plots_in
from standwise.workflow.covariate_faults import flag_faulty_land, without_faulty_land
from standwise.workflow.delivery.cautions import beyond_the_plots
from standwise.workflow.delivery.long_tables import long_tables, write_batches
from standwise.workflow.delivery.maps import map_jobs, overview
from standwise.workflow.delivery.report_content import report_content
from standwise.workflow.delivery.tables import (
    Tables,
    area_tables,
    design_check,
    design_notes,
    plot_tables,
)
from standwise.workflow.inputs.reading import Estate
from standwise.workflow.layers_tables import plot_layer_fits
from standwise.workflow.model import SavedModel
from standwise.workflow.presentation import Presentation
from standwise.workflow.results import Results, Stopwatch, TableFile
from standwise.workflow.training import Training

Job = Callable[[], list[Note] | None]
"""Writes a file, and may have advice on it."""

ESTIMATED = ("totals", "stock", "stand_tables", "tree_lists")
TOO_LONG = f"{{}}.csv is not in the workbook, as it has more than {MAX_ROWS:,} rows."


def deliver_plots(
    folder: Path, validation: Validation, shown: Presentation, notes: Iterable[Note]
) -> Results:
    tables = plot_tables(validation, shown)
    write_tables(folder, tables)
    return Results.of(folder, tables, notes)


def deliver(
    folder: Path,
    model: SavedModel,
    model_file: Path,
    estate: Estate,
    notes: Iterable[Note],
    output: Path,
    compute: Compute,
    watch: Stopwatch,
    training: Training | None = None,
) -> Results:
    """Write all that follows from measured lidar. ``training`` is given if the plots are here."""
    shown, lidar = model.presentation, estate.lidar
    assert lidar is not None
    lidar.write(folder, model.metrics)
    watch.lap("write_metrics")
    plots = plots_in(lidar.grid.crs, model.validation.plots, model.crs)
    land = Land.of(estate.stands, estate.mask, lidar.grid)
    clips = lidar.clips(plots) if estate.stands is None else None
    metrics = list(
        dict.fromkeys([*model.metrics, *filter(lidar.offers, (*AVERAGED_TERRAIN, DENSITY))])
    )
    with shared_pool(compute), one_blas_thread(), _scratch(output, model_file) as scratch:
        rasters = without_faulty_land(
            model.inventory, model.metrics, lidar, estate.covariates, compute
        )
        others = replace(estate, covariates=rasters).sources
        mapped = predict_blocks(
            model.inventory, lidar, metrics, others, land, clips, scratch, compute
        )
        watch.lap("map")
        estimates = estimate_areas(model.inventory, mapped, others, shown.class_width_cm, compute)
        areas, faults = flag_faulty_land(estimates.areas, estate.stands, rasters)
        estimates, notes = replace(estimates, areas=areas), [*notes, *faults]
        watch.lap("estimate")
        assisted = training and design_check(estimates, model.validation, training)
        held, streamed = long_tables(estimates, shown)
        tables = area_tables(estimates, assisted, estate.client_columns, shown) | held
        tables |= plot_tables(model.validation, shown)
        notes = [*notes, *mapped.notes, *_area_notes(model, estimates, clips is not None)]
        if training and assisted is not None:
            notes += design_notes(assisted, training.survey.plots)
        too_long = [*(name for name, it in tables.items() if len(it) > MAX_ROWS), *streamed]
        notes += [Note(TOO_LONG.format(name)) for name in too_long]
        stands = _with_outlines(estate, tables)
        # The first batch of a streamed stock table has the whole forest's.
        seen = tables | {name: next(it()) for name, it in streamed.items() if name == "stock"}
        profiles = _plot_profiles(folder, model, plots, training)
        content = report_content(
            model, plots, overview(mapped, shown), estimates, stands, estate, seen, notes, profiles
        )
        content = replace(content, facts=content.facts | lidar.credits())
        paths = {name: folder / f"{name}.csv" for name in streamed}
        species = [one for one in model.inventory.attributes if one.split == "species"]
        jobs: list[Job] = [
            partial(write_report, folder / "report.html", content),
            *_fvs_jobs(folder / "fvs.db", model, estate, estimates),
            *(partial(write_batches, paths[name], streamed[name]) for name in reversed(streamed)),
            partial(write_tables, folder, tables, _estimated_columns(tables, shown)),
            _workbook_job(folder / "inventory.xlsx", shown, tables, notes),
            *map_jobs(folder / "maps", mapped, shown, species),
        ]
        if stands is not None:
            jobs.append(partial(write_stands, folder / "stands.gpkg", stands, shown.column_units))
        here = Compute() if compute.scheduler else compute
        calls = [(job,) for job in jobs]
        for advice in run_all(_do, calls, here, "Writing the results", alike=False):
            notes.extend(advice or [])
    watch.lap("write")
    files = {
        name: TableFile(output.absolute() / path.name, path.stat().st_mtime_ns)
        for name, path in paths.items()
    }
    return Results.of(folder, tables | files, notes)


@contextmanager
def _scratch(output: Path, model_file: Path) -> Iterator[Path]:
    """Beside the results, so that a cluster's workers see it too. It outlasts a stopped run."""
    root = output.absolute() / WORK_FOLDER / "blocks"
    folder = root / digest(__version__, fingerprint(model_file))
    for other in set(root.glob("*")) - {folder}:
        shutil.rmtree(other, ignore_errors=True)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield folder
    except InputError:
        shutil.rmtree(root, ignore_errors=True)
        raise
    shutil.rmtree(root, ignore_errors=True)


def _do(job: Job) -> list[Note] | None:
    return job()


def _plot_profiles(
    folder: Path, model: SavedModel, plots: pd.DataFrame, training: Training | None
) -> list[Profile]:
    """Also writes their fits."""
    if not (training and training.returns is not None and model.options):
        return []
    how = model.options.cutoff_m, model.options.families, plots["status"]
    fits, profiles = plot_layer_fits(training.returns, plots.index, *how)
    write_tables(folder, {"plot_fits": fits.reset_index()})
    return [one for one in profiles if one.plot_id in training.X.index]


def _estimated_columns(tables: Tables, shown: Presentation) -> dict[str, list[str]]:
    """Those that are known to a few digits at best. The client's own columns are not ours."""
    ours = [name + end for name in shown.attributes for end in ("", "_se", "_total")]
    columns = {name: list(tables.get(name, ())) for name in ESTIMATED}
    return columns | {"stands": [*ours, "mapped_pct", "extrapolated_pct"]}


def _area_notes(model: SavedModel, estimates: Estimates, has_clips: bool) -> list[Note]:
    areas, notes = estimates.areas, beyond_the_plots(estimates.areas)
    if areas["moved"].any():
        fact = (
            "No mix of the plots' trees adds up to the predicted stems, basal area and volume of "
            f"{listing(areas.loc[areas['moved'], 'name'])}. The tables show the nearest values "
            "that one does reach; the maps are unchanged."
        )
        notes.append(Note(fact))
    if not areas["mapped_ha"].iloc[-1] > 0:
        covered = "only the plots" if has_clips else "none of the area to inventory"
        notes.append(Note(f"The lidar covers {covered}, so there are no totals."))
    if not model.inventory.open_ground_.lowest:
        fact = "Open ground cannot be told from these metrics, and is predicted as forest."
        notes.append(Note(fact, "Name canopy_height and canopy_cover in [model], or give a mask."))
    return notes


def _with_outlines(estate: Estate, tables: Tables) -> gpd.GeoDataFrame | None:
    if estate.stands is None:
        return None
    outlines = estate.stands.geometry
    return gpd.GeoDataFrame(tables["stands"], geometry=outlines.to_numpy(), crs=outlines.crs)


def _fvs_jobs(path: Path, model: SavedModel, estate: Estate, estimates: Estimates) -> list[Job]:
    if estimates.lists is None:
        return []
    fvs, areas = model.presentation.fvs, estimates.areas[estimates.areas["listed"]]
    # Another tool's slope may be in percent, and its elevation in feet.
    is_measured = model.options is not None and not getattr(estate.lidar, "assumed", None)
    terrain = areas.set_index("name").filter(AVERAGED_TERRAIN if is_measured else [])
    terrain = terrain.reindex(columns=list(AVERAGED_TERRAIN))
    aspect = np.degrees(np.arctan2(terrain["eastness"], terrain["northness"])) % 360
    sites = {
        "elevation_m": terrain["elevation"],
        "slope_deg": terrain["slope"],
        "aspect_deg": aspect,
    }
    table = pd.DataFrame(sites)
    if (stands := estate.stands) is not None:
        keys = {key: fvs.get(key) for key in ("site_index", "site_species", "location")}
        # The stands of a saved model's other land need not have the columns that its own had.
        keys = {k: v for k, v in keys.items() if not isinstance(v, str) or find_name(v, stands)}
        own, inside = stand_sites(stands, **keys), stands.representative_point()
        if stands.crs and stands.crs.geodetic_crs:
            degrees = move_points(inside.x, inside.y, stands.crs, LONGITUDE_LATITUDE)
            own["longitude"], own["latitude"] = degrees
        table = table.join(own)
    how = fvs["variant"], fvs["year"], fvs["species"], table
    return [partial(_write_fvs, path, estimates.lists, areas["name"], *how)]


def _write_fvs(path: Path, lists: Drawn, *settings: Any) -> list[Note]:
    with open_fvs(path, *settings) as database:
        for trees in lists.batches("tree_lists"):
            database.add(trees)
    return [Note(advice=it) for it in database.notes]


def _workbook_job(path: Path, shown: Presentation, tables: Tables, notes: list[Note]) -> Job:
    measures = {name: shown.measure(name) for name in shown.attributes}
    units = [(name, it.unit or "as in the plot sheet", it.label) for name, it in measures.items()]
    middle = f"{shown.measures['dbh'].unit}, the middle of a class {shown.class_width:g} wide"
    units.append(("dbh_class", middle, "Diameter class"))
    sheets = {name: table for name, table in tables.items() if len(table) <= MAX_ROWS}
    sheets["units"] = pd.DataFrame(units, columns=["column", "unit", "label"])
    facts = [note.fact for note in dict.fromkeys(notes) if note.fact]
    sheets["notes"] = pd.DataFrame({"note": facts}, dtype=str)
    return partial(write_workbook, path, sheets)
