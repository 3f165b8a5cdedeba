"""Maps, tables, the workbook, the FVS database and the report, from a model and an estate."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd

from standwise.execution import Compute
from standwise.inventory.blocks import predict_blocks
from standwise.inventory.estimates import TERRAIN, Estimates, estimate_areas
from standwise.inventory.model import DENSITY
from standwise.inventory.validation import Validation
from standwise.io.fvs import write_fvs
from standwise.io.fvs_sites import stand_sites
from standwise.io.outputs import write_stands, write_tables
from standwise.io.sheets.columns import find_name
from standwise.io.staging import cache_folder
from standwise.io.workbook import MAX_ROWS, write_workbook
from standwise.models.areas import Land
from standwise.notes import Note, listing
from standwise.progress import announce
from standwise.report.content import Profile
from standwise.report.page import write_report
from standwise.sources.columns import move_points, plots_in
from standwise.workflow.delivery.cautions import beyond_the_plots
from standwise.workflow.delivery.maps import overview, write_maps
from standwise.workflow.delivery.report_content import report_content
from standwise.workflow.delivery.tables import Tables, area_tables, design_check, plot_tables
from standwise.workflow.inputs.reading import Estate
from standwise.workflow.layers_tables import plot_layer_fits
from standwise.workflow.model import SavedModel
from standwise.workflow.presentation import Presentation
from standwise.workflow.results import Results, Stopwatch
from standwise.workflow.training import Training

ESTIMATED = ("totals", "stock", "stand_tables", "tree_lists")


def deliver_plots(
    folder: Path, validation: Validation, shown: Presentation, notes: Iterable[Note]
) -> Results:
    tables = plot_tables(validation, shown)
    write_tables(folder, tables)
    return Results.of(folder, tables, notes)


def deliver(
    folder: Path,
    model: SavedModel,
    estate: Estate,
    notes: Iterable[Note],
    output: Path,
    compute: Compute,
    watch: Stopwatch,
    training: Training | None = None,
) -> Results:
    """Write all that follows from measured lidar. ``training`` is given if the plots are here."""
    shown, lidar, others = model.presentation, estate.lidar, estate.sources
    assert lidar is not None
    lidar.write(folder, model.metrics)
    watch.lap("write_metrics")
    plots = plots_in(lidar.grid.crs, model.validation.plots, model.crs)
    land = Land.of(estate.stands, estate.mask, lidar.grid)
    clips = lidar.clips(plots) if estate.stands is None else None
    metrics = list(dict.fromkeys([*model.metrics, *filter(lidar.offers, (*TERRAIN, DENSITY))]))
    with _scratch(cache_folder(output) / "blocks") as scratch:
        mapped = predict_blocks(
            model.inventory, lidar, metrics, others, land, clips, scratch, compute
        )
        watch.lap("map")
        estimates = estimate_areas(model.inventory, mapped, others, shown.class_width_cm, compute)
        watch.lap("estimate")
        species = [one for one in model.inventory.attributes if one.split == "species"]
        write_maps(folder / "maps", mapped, shown, species, compute)
        drawn = overview(mapped, shown)
    announce("Writing the tables and the report")
    assisted = training and design_check(estimates, model.validation, training)
    tables = area_tables(estimates, assisted, estate.client_columns, shown)
    tables |= plot_tables(model.validation, shown)
    write_tables(folder, tables, _estimated_columns(tables, shown))
    notes = [*notes, *mapped.notes, *_area_notes(model, estimates, clips is not None)]
    notes += _write_fvs(folder / "fvs.db", model, estate, estimates)
    notes += _write_workbook(folder / "inventory.xlsx", shown, tables, notes)
    stands = _write_stands(folder / "stands.gpkg", shown, estate, tables)
    profiles: list[Profile] = []
    if training and training.returns is not None and model.options:
        how = model.options.cutoff_m, model.options.families, plots["status"]
        fits, profiles = plot_layer_fits(training.returns, plots.index, *how)
        write_tables(folder, {"plot_fits": fits.reset_index()})
        profiles = [one for one in profiles if one.plot_id in training.X.index]
    content = report_content(
        model, plots, drawn, estimates, stands, estate, tables, notes, profiles
    )
    write_report(folder / "report.html", replace(content, facts=content.facts | lidar.credits()))
    watch.lap("write")
    return Results.of(folder, tables, notes)


@contextmanager
def _scratch(folder: Path) -> Iterator[Path]:
    """Beside the results, so that a cluster's workers see it too."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield folder.absolute()
    finally:
        shutil.rmtree(folder, ignore_errors=True)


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


def _write_stands(
    path: Path, shown: Presentation, estate: Estate, tables: Tables
) -> gpd.GeoDataFrame | None:
    if estate.stands is None:
        return None
    outlines = estate.stands.geometry
    stands = gpd.GeoDataFrame(tables["stands"], geometry=outlines.to_numpy(), crs=outlines.crs)
    write_stands(path, stands, shown.column_units)
    return stands


def _write_fvs(path: Path, model: SavedModel, estate: Estate, estimates: Estimates) -> list[Note]:
    if estimates.tree_lists is None:
        return []
    fvs, areas = model.presentation.fvs, estimates.areas[estimates.areas["listed"]]
    # Another tool's slope may be in percent, and its elevation in feet.
    is_measured = model.options is not None and not getattr(estate.lidar, "assumed", None)
    terrain = areas.set_index("name").filter(TERRAIN if is_measured else [])
    terrain = terrain.reindex(columns=list(TERRAIN))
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
            degrees = move_points(inside.x, inside.y, stands.crs, "EPSG:4326")
            own["longitude"], own["latitude"] = degrees
        table = table.join(own)
    how = fvs["variant"], fvs["year"], fvs["species"], table
    return [Note(advice=it) for it in write_fvs(path, estimates.tree_lists, areas["name"], *how)]


def _write_workbook(
    path: Path, shown: Presentation, tables: Tables, notes: list[Note]
) -> list[Note]:
    too_long = [
        Note(f"{name}.csv is not in the workbook, as it has {len(table):,} rows.")
        for name, table in tables.items()
        if len(table) > MAX_ROWS
    ]
    measures = {name: shown.measure(name) for name in shown.attributes}
    units = [(name, it.unit or "as in the plot sheet", it.label) for name, it in measures.items()]
    middle = f"{shown.measures['dbh'].unit}, the middle of a class {shown.class_width:g} wide"
    units.append(("dbh_class", middle, "Diameter class"))
    sheets = {name: table for name, table in tables.items() if len(table) <= MAX_ROWS}
    sheets["units"] = pd.DataFrame(units, columns=["column", "unit", "label"])
    facts = [note.fact for note in dict.fromkeys([*notes, *too_long]) if note.fact]
    write_workbook(path, sheets | {"notes": pd.DataFrame({"note": facts}, dtype=str)})
    return too_long
