"""Write all the deliverables of an inventory. Every figure in them is already estimated.

A table is *streamed* if it is too long to hold in memory, and is written in batches (see
``long_tables.py``). The *client's columns* are those of the stand file, which are handed back.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import geopandas as gpd
import pandas as pd

from standwise.estimation.estimates import Estimates
from standwise.estimation.selection import Selectable
from standwise.execution import Compute, one_blas_thread, run_all
from standwise.inventory.maps import CellMaps
from standwise.inventory.validation import Validation
from standwise.io.outputs import write_tables
from standwise.io.workbook import MAX_ROWS, write_workbook
from standwise.notes import Note
from standwise.report.content import Profile
from standwise.report.page import write_report
from standwise.report.stand_sheets import MAX_SHEETS
from standwise.sources.source import Lidar
from standwise.workflow.change.record import Change
from standwise.workflow.inputs.reading import Boundaries
from standwise.workflow.layers_tables import plot_layer_fits
from standwise.workflow.model import SavedModel
from standwise.workflow.model_file import save_model
from standwise.workflow.presentation import Presentation
from standwise.workflow.publish.cells import cell_writers, lasting_notes
from standwise.workflow.publish.change import (
    change_column_units,
    change_content,
    change_table,
    change_writers,
)
from standwise.workflow.publish.fvs import fvs_writer, has_measured_terrain
from standwise.workflow.publish.long_tables import Batches, long_tables, write_batches
from standwise.workflow.publish.maps import map_files, map_writers
from standwise.workflow.publish.plot_estimates import split_cruise, tables_from_plots
from standwise.workflow.publish.plot_evidence import with_plot_evidence
from standwise.workflow.publish.qgis_project import gis_writers
from standwise.workflow.publish.report_content import input_files, report_content
from standwise.workflow.publish.tables import Tables, area_tables, plot_tables
from standwise.workflow.results import Results, TableFile
from standwise.workflow.stages import Job
from standwise.workflow.training import Training

Writer = Callable[[], list[Note] | None]
"""Writes one or more files, and may return advice on them. It can be sent to a worker."""

ESTIMATED_TABLES = ("totals", "error_sources", "stock", "stand_tables", "tree_lists", "change")
"""The tables in which every column is written with few digits."""
ENDING_LABELS = {
    "…_se": "Standard error",
    "…_low": "Lower limit of the 90% interval",
    "…_high": "Upper limit of the 90% interval",
}
"""What the workbook's sheet of units says of the endings of columns."""


@dataclass(frozen=True)
class Destination:
    """Where results are written, and where they will be once all of them are complete."""

    staging: Path
    output: Path


def publish_model(model: SavedModel, training: Training, destination: Destination) -> Path:
    """Write ``model.json`` and any shifts of the plots, and return the model's file."""
    path = destination.staging / "model.json"
    save_model(model, path)
    publish_shifts(training, destination)
    return path


def publish_shifts(training: Training, destination: Destination) -> None:
    """Write the table and pictures of the plots that were moved to match the lidar, if any."""
    if training.inputs.shifts:
        training.inputs.shifts.write(destination.staging)


def publish_validation(
    validation: Validation, presentation: Presentation, training: Training, destination: Destination
) -> Results:
    """Write only the tables of the plots, for a job that makes no maps."""
    tables = plot_tables(validation, presentation)
    write_tables(destination.staging, tables)
    return Results.of(destination.output, tables, training.notes, training.dates)


@one_blas_thread()
def publish(
    model: SavedModel,
    lidar: Lidar,
    boundaries: Boundaries,
    maps: CellMaps,
    estimates: Estimates,
    input_notes: Sequence[Note],
    destination: Destination,
    job: Job,
    training: Training | None = None,
    *,
    fingerprints: Mapping[Path, str],
    change: Change | None = None,
) -> Results:
    """Write the metrics, maps, tables, workbook, FVS database, report, QGIS project and cells.

    ``training`` is given if the plots' own lidar is at hand, so that their returns are shown.
    The report's annex lists the ``fingerprints`` of the input files. ``change`` is that since an
    earlier flight.
    """
    folder, presentation = destination.staging, model.presentation
    lidar.write(folder, model.metrics)
    job.watch.lap("write_metrics")

    in_memory, streamed = long_tables(estimates, presentation)
    tables = area_tables(estimates, boundaries.client_columns, presentation) | in_memory
    tables |= plot_tables(model.validation, presentation)
    map_totals = tables["totals"]
    tables |= tables_from_plots(estimates, map_totals, presentation)
    notes = [*input_notes, *estimates.notes]
    if change is not None:
        tables["change"] = change_table(change, presentation)
        notes += change.notes
    notes += workbook_notes(tables, streamed)
    stands = stands_with_outlines(boundaries, tables)
    # The first batch of a streamed stock table has the whole forest's, which the report needs.
    first_stock = {"stock": next(streamed["stock"]())} if "stock" in streamed else {}
    of_map, cruise = split_cruise(estimates, tables | first_stock, map_totals)
    credit = lidar.info.description.credit
    # The cautions on the change stand in its own section, as they do not bear on the totals.
    of_change = [note for note in change.notes if note.is_caution] if change else []
    shown = [note for note in notes if note not in of_change]
    content = report_content(model, credit, boundaries, maps, estimates, stands, of_map, shown)
    content = replace(
        content,
        input_files=input_files(fingerprints),
        cruise=cruise,
        change=change_content(change, tables["change"], presentation) if change else None,
        profiles=_publish_plot_layers(model, training, folder),
    )
    content = with_plot_evidence(content, model, training)
    if stands is not None and len(stands) <= MAX_SHEETS:
        amounts = [
            name for name, shown in content.attributes.items() if shown.total_unit is not None
        ]
        content = replace(content, selectable=Selectable.of(estimates, amounts))

    # The slowest files come first, so that the workers finish together.
    writers: list[Writer] = [partial(write_report, folder / "report.html", content)]
    if estimates.lists is not None:
        with_terrain = has_measured_terrain(model, lidar)
        writers.append(
            fvs_writer(folder / "fvs.db", model, boundaries.stands, estimates, with_terrain)
        )
    writers += table_writers(folder, tables, streamed, presentation, notes)
    rasters = map_files(presentation, model.inventory.attributes)
    writers += map_writers(folder / "maps", maps, rasters, presentation.dates.tags)
    if change is not None:
        writers += change_writers(folder, change, presentation)
    lasting = lasting_notes(input_notes, content)
    writers += cell_writers(folder, model, lidar, boundaries, maps, estimates, lasting)
    writers += gis_writers(folder, content, presentation, stands, rasters)
    notes += run_writers(writers, job)
    files = table_files(destination, streamed)
    return Results.of(destination.output, tables | files, notes, presentation.dates)


def workbook_notes(tables: Tables, streamed: Mapping[str, Batches]) -> list[Note]:
    """Return a note on each table that is too long for the workbook."""
    too_long = [*(name for name, table in tables.items() if len(table) > MAX_ROWS), *streamed]
    return [
        Note(f"{name}.csv is not in the workbook, as it has more than {MAX_ROWS:,} rows.")
        for name in too_long
    ]


def table_writers(
    folder: Path,
    tables: Tables,
    streamed: Mapping[str, Batches],
    presentation: Presentation,
    notes: list[Note],
) -> list[Writer]:
    """Return the writers of the CSV files and the workbook, from the slowest down."""
    # Of the streamed tables, the slowest is the last: the tree lists.
    writers: list[Writer] = [
        partial(write_batches, folder / f"{name}.csv", streamed[name]) for name in [*streamed][::-1]
    ]
    writers.append(partial(write_tables, folder, tables, _estimated_columns(tables, presentation)))
    writers.append(_workbook_writer(folder / "inventory.xlsx", presentation, tables, notes))
    return writers


def run_writers(writers: Sequence[Writer], job: Job) -> list[Note]:
    """Write all the files, and return the writers' advice on them."""
    # Even with a cluster, the files are written by the processes of this machine.
    local = Compute() if job.compute.scheduler else job.compute
    calls = [(writer,) for writer in writers]
    advice = list(run_all(_write, calls, local, "Writing the results", alike=False))
    job.watch.lap("write")
    return [note for notes in advice for note in notes or []]


def table_files(destination: Destination, names: Iterable[str]) -> dict[str, TableFile]:
    """Return the files of the streamed tables, as they will be once they are in place."""
    paths = {name: destination.staging / f"{name}.csv" for name in names}
    return {
        name: TableFile(destination.output.absolute() / path.name, path.stat().st_mtime_ns)
        for name, path in paths.items()
    }


def _write(writer: Writer) -> list[Note] | None:
    """Call a writer. This is the one function that the workers are given for all the writers."""
    return writer()


def _publish_plot_layers(
    model: SavedModel, training: Training | None, folder: Path
) -> list[Profile]:
    """Write ``plot_fits.csv``, and return the used plots' profiles in the report's units."""
    if training is None or training.returns is None or model.options is None:
        return []
    plots, options = training.plots, model.options
    fits, profiles = plot_layer_fits(
        training.returns, plots.index, options.cutoff_m, options.families, plots["status"]
    )
    write_tables(folder, {"plot_fits": fits.reset_index()})
    factor = model.presentation.measures["height"].factor
    return [
        Profile(
            profile.plot_id,
            heights=profile.heights * factor,
            density=profile.density / factor,
            layers={layer: density / factor for layer, density in profile.layers.items()},
        )
        for profile in profiles
        if profile.plot_id in training.X.index
    ]


def _estimated_columns(tables: Tables, presentation: Presentation) -> dict[str, list[str]]:
    """Return the columns that are written with few digits. A client's own columns keep theirs.

    The result lists the columns by the name of their table.
    """
    of_stands = [
        column
        for name in presentation.attributes
        for column in (*presentation.stand_columns(name), f"{name}_total")
    ]
    columns = {name: list(tables.get(name, ())) for name in ESTIMATED_TABLES}
    return columns | {"stands": [*of_stands, "mapped_pct", "extrapolated_pct"]}


def stands_with_outlines(boundaries: Boundaries, tables: Tables) -> gpd.GeoDataFrame | None:
    """Return the table of stands with their polygons, or None if there are no stands."""
    if boundaries.stands is None:
        return None
    outlines = boundaries.stands.geometry
    return gpd.GeoDataFrame(tables["stands"], geometry=outlines.to_numpy(), crs=outlines.crs)


def _workbook_writer(
    path: Path, presentation: Presentation, tables: Tables, notes: list[Note]
) -> Writer:
    """Return the writer of the tables that are short enough, with their units, dates and notes."""
    units = []
    for name in presentation.attributes:
        measure = presentation.measure(name)
        units.append((name, measure.unit or "as in the plot sheet", measure.label))
    dbh_unit, width = presentation.measures["dbh"].unit, presentation.class_width
    units.append(
        ("dbh_class", f"{dbh_unit}, the middle of a class {width:g} wide", "Diameter class")
    )
    units += [(ending, "that of its estimate", label) for ending, label in ENDING_LABELS.items()]
    if "change" in tables:
        units += change_column_units(presentation)
    sheets = {name: table for name, table in tables.items() if len(table) <= MAX_ROWS}
    sheets["units"] = pd.DataFrame(units, columns=["column", "unit", "label"])
    sheets["dates"] = pd.DataFrame(presentation.dates.labels.items(), columns=["subject", "date"])
    facts = [note.fact for note in dict.fromkeys(notes) if note.fact]
    sheets["notes"] = pd.DataFrame({"note": facts}, dtype=str)
    return partial(write_workbook, path, sheets)
