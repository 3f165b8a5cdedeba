"""Maps, tables, the workbook, the FVS database and the report, from a fitted model and a site."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import geopandas as gpd
import pandas as pd

from standwise.errors import InputError
from standwise.io.fvs import write_fvs
from standwise.io.outputs import file_stem, write_stands, write_tables
from standwise.io.raster import write_cells
from standwise.io.workbook import MAX_ROWS, write_workbook
from standwise.notes import Note, counted, listing
from standwise.progress import announce, track
from standwise.report.content import Profile
from standwise.report.page import write_report
from standwise.workflow.delivery.estimates import Estimates, estimate_areas
from standwise.workflow.delivery.mapping import Maps, Site, make_maps
from standwise.workflow.delivery.report_content import report_content, with_profiles
from standwise.workflow.delivery.tables import Tables, area_tables, design_check, plot_tables
from standwise.workflow.modelling.fitting import FittedModel
from standwise.workflow.results import Results, Stopwatch


@dataclass(frozen=True)
class Context:
    """What the deliverables say of the inputs, beyond what the model knows."""

    notes: list[Note] = field(default_factory=list)
    facts: dict[str, str] = field(default_factory=dict)
    profiles: list[Profile] = field(default_factory=list)
    random_sample: pd.Series | None = None
    """The group of each plot that is part of a random sample of this site, by id."""


def deliver(
    folder: Path, fitted: FittedModel, site: Site, context: Context, watch: Stopwatch
) -> Results:
    """Write everything that follows from finished metrics into the folder."""
    shown = fitted.presentation
    maps = make_maps(fitted, site)
    watch.lap("map")
    estimates = estimate_areas(fitted, maps, shown.class_width_cm)
    assisted = None
    if context.random_sample is not None:
        assisted = design_check(estimates, fitted.validation, context.random_sample, shown)
    tables = area_tables(estimates, assisted, shown) | plot_tables(fitted.validation, shown)
    notes = [*context.notes, *map(Note, maps.notes), *_area_notes(fitted, site, estimates)]
    watch.lap("estimate")
    bands = _write_maps(folder / "maps", fitted, maps)
    announce("Writing the tables and the report")
    write_tables(folder, tables)
    stands = _write_stands(folder / "stands.gpkg", fitted, site, tables)
    notes += [Note(advice=it) for it in _write_fvs(folder / "fvs.db", fitted, estimates)]
    facts = [note.fact for note in notes if note.fact]
    notes += map(Note, _write_workbook(folder / "inventory.xlsx", fitted, tables, facts))
    content = report_content(fitted, maps, bands, estimates, stands, tables)
    content = replace(content, notes=facts, facts=content.facts | context.facts)
    write_report(folder / "report.html", with_profiles(content, context.profiles))
    watch.lap("write")
    return Results(folder, tables, tuple(map(str, notes)))


def check_output_names(attributes: list[str]) -> None:
    """Each attribute names a map and two columns of the stands, so no two may be confused."""
    fixed = ["applicability", "stand_id", "area_ha", "area_acres", "mapped_pct"]
    fixed += ["extrapolated_pct", "flag", "geometry", "geom"]
    names = pd.Series([*fixed, *attributes, *(f"{name}_se" for name in attributes)])
    clashes = names[names.map(file_stem).str.casefold().duplicated()]
    if len(clashes):
        raise InputError(
            f"The attribute {listing(clashes)} would share its name with another map or column "
            "of the results. Rename that column of the plot sheet."
        )


def _area_notes(fitted: FittedModel, site: Site, estimates: Estimates) -> list[Note]:
    areas, notes = estimates.areas, []
    if areas["moved"].any():
        notes.append(
            "No mix of the plots' trees adds up to the predicted stems, basal area and volume of "
            f"{listing(areas.loc[areas['moved'], 'name'])}. The tables show the nearest values "
            "that one does reach; the maps are unchanged."
        )
    clipped = 0 if site.stands is not None or site.in_clips is None else site.in_clips.sum()
    if not areas["mapped_ha"].iloc[-1] > 0:
        covered = "only the plots" if clipped else "none of the area to inventory"
        notes.append(f"The lidar covers {covered}, so there are no totals.")
    elif clipped:
        notes.append(f"Left out of the totals as clips around plots: {counted(clipped, 'cell')}.")
    noted = list(map(Note, notes))
    if not fitted.model.open_ground.lowest:
        fact = "Open ground cannot be told from these metrics, and is predicted as forest."
        advice = "Name canopy_height and canopy_cover in [model], or give a mask."
        noted.append(Note(fact, advice))
    return noted


def _write_maps(folder: Path, fitted: FittedModel, maps: Maps) -> pd.DataFrame:
    """The maps as they are written: a row per cell in the mask."""
    shown, inside, prediction = fitted.presentation, maps.areas.in_mask, maps.prediction
    mean, se = (shown.convert(it[fitted.attributes]) for it in (prediction.mean, prediction.se))
    bands = mean.join(se.add_suffix("_se")).assign(applicability=maps.applicability)
    bands = bands[inside].astype("float32").reset_index(drop=True)
    units, cells = _units(fitted), maps.cells.take(inside)
    folder.mkdir()
    for name in track(list(bands), "Writing the maps"):
        write_cells(folder / f"{file_stem(name)}.tif", cells, bands[[name]], [units.get(name, "")])
    return bands


def _write_stands(
    path: Path, fitted: FittedModel, site: Site, tables: Tables
) -> gpd.GeoDataFrame | None:
    if site.stands is None:
        return None
    outlines = site.stands.geometry
    stands = gpd.GeoDataFrame(tables["stands"], geometry=outlines.to_numpy(), crs=outlines.crs)
    write_stands(path, stands, _units(fitted))
    return stands


def _write_fvs(path: Path, fitted: FittedModel, estimates: Estimates) -> list[str]:
    if estimates.tree_lists is None:
        return []
    shown, names = fitted.presentation, estimates.areas.loc[estimates.listed, "name"]
    return write_fvs(
        path, estimates.tree_lists, names, shown.fvs_variant, shown.fvs_year, shown.fvs_species
    )


def _write_workbook(path: Path, fitted: FittedModel, tables: Tables, notes: list[str]) -> list[str]:
    too_long = [
        f"{name}.csv is not in the workbook, as no worksheet holds {len(table):,} rows."
        for name, table in tables.items()
        if len(table) > MAX_ROWS
    ]
    shown = fitted.presentation
    units = {name: shown.measure(name).unit or "as in the plot sheet" for name in fitted.attributes}
    units["dbh_class"] = (
        f"{shown.measures['dbh'].unit}, the middle of a class {shown.class_width:g} wide"
    )
    sheets = {name: table for name, table in tables.items() if len(table) <= MAX_ROWS}
    sheets["units"] = pd.DataFrame(units.items(), columns=["column", "unit"])
    sheets["notes"] = pd.DataFrame({"note": [*notes, *too_long]}, dtype=str)
    write_workbook(path, sheets)
    return too_long


def _units(fitted: FittedModel) -> dict[str, str]:
    units = {name: fitted.presentation.measure(name).unit for name in fitted.attributes}
    return {f"{name}{end}": unit for name, unit in units.items() for end in ("", "_se") if unit}
