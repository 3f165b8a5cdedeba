"""Write the deliverables of ``estimate``: those of a run that describe its stands and totals."""

from collections.abc import Sequence
from functools import partial

import pandas as pd

from standwise.estimation.estimates import Estimates
from standwise.execution import one_blas_thread
from standwise.inventory.maps import CellMaps
from standwise.notes import Note
from standwise.report.area_sheets import write_area_report
from standwise.workflow.area_coverage import AreaCoverage
from standwise.workflow.inputs.reading import Boundaries
from standwise.workflow.model import SavedModel
from standwise.workflow.publish.deliverables import (
    Destination,
    Writer,
    run_writers,
    stands_with_outlines,
    table_files,
    table_writers,
    workbook_notes,
)
from standwise.workflow.publish.fvs import fvs_writer
from standwise.workflow.publish.long_tables import long_tables
from standwise.workflow.publish.qgis_vectors import stands_alone, write_styled_stands
from standwise.workflow.publish.report_content import report_content
from standwise.workflow.publish.tables import area_tables, plot_tables
from standwise.workflow.results import Results
from standwise.workflow.saved_cells.reading import SavedResults
from standwise.workflow.stages import Job


def unpublished_results(
    model: SavedModel, boundaries: Boundaries, estimates: Estimates, input_notes: Sequence[Note]
) -> Results:
    """Return all the tables in memory, however long they are, and write nothing."""
    in_memory, streamed = long_tables(estimates, model.presentation)
    tables = area_tables(estimates, boundaries.client_columns, model.presentation) | in_memory
    tables |= {name: pd.concat(batches(), ignore_index=True) for name, batches in streamed.items()}
    return Results.of(None, tables, [*input_notes, *estimates.notes], model.presentation.dates)


@one_blas_thread()
def publish_areas(
    saved: SavedResults,
    boundaries: Boundaries,
    coverage: AreaCoverage,
    maps: CellMaps,
    estimates: Estimates,
    input_notes: Sequence[Note],
    destination: Destination,
    job: Job,
) -> Results:
    """Write the tables, the workbook, the FVS database, the layer of the areas and their sheets."""
    folder, model, presentation = destination.staging, saved.model, saved.model.presentation
    in_memory, streamed = long_tables(estimates, presentation)
    tables = area_tables(estimates, boundaries.client_columns, presentation) | in_memory
    notes = [*input_notes, *estimates.notes, *workbook_notes(tables, streamed)]
    stands = stands_with_outlines(boundaries, tables)
    assert stands is not None
    # The first batch of a streamed stock table has that of all areas, which the report needs.
    first_stock = {"stock": next(streamed["stock"]())} if "stock" in streamed else {}
    shown = tables | first_stock | plot_tables(model.validation, presentation)
    credit = saved.index.lidar_credit
    content = report_content(model, credit, boundaries, maps, estimates, stands, shown, notes)

    style = stands_alone(content)
    of_land = coverage.notes(presentation)
    notes += of_land
    of_all, of_each = [note.fact for note in of_land], coverage.sentences_by_area(presentation)
    report = partial(write_area_report, folder / "report.html", content, of_all, of_each)
    writers: list[Writer] = [report]
    if estimates.lists is not None:
        with_terrain = saved.index.has_measured_terrain
        path = folder / "fvs.db"
        writers.append(fvs_writer(path, model, boundaries.stands, estimates, with_terrain))
    writers += table_writers(folder, tables, streamed, presentation, notes)
    writers.append(partial(write_styled_stands, folder, stands, presentation, style))
    notes += run_writers(writers, job)
    files = table_files(destination, streamed)
    return Results.of(destination.output, tables | files, notes, presentation.dates)
