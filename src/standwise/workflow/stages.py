"""The three stages between reading a project and publishing its results: fit, predict, estimate.

Each takes the values of the stage before it. None reads an input file by name, or writes a result.

An *area* is anything that gets an estimate: a stand, a group of stands, or the whole forest. Tables
of areas have the whole forest in their last row. *Clips* are lidar files that cover only the plots,
which are no sample of the forest. If there is no other lidar, the totals come from the plots alone.

``Training`` (``training.py``) holds the measured plots. ``Land`` holds the areas to estimate, and
``CellMaps`` the predictions for all cells.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd
import shapely

from standwise import __version__
from standwise.errors import InputError
from standwise.estimation.batches import AVERAGED_TERRAIN
from standwise.estimation.estimates import Estimates, estimate_areas
from standwise.estimation.notes import extrapolation_cautions, tree_list_notes
from standwise.estimation.stand_errors import StandErrors
from standwise.execution import Compute, one_blas_thread
from standwise.inventory.maps import CellMaps, predict_cells
from standwise.inventory.model import PULSE_DENSITY
from standwise.inventory.validation import DELIVERED
from standwise.io.checkpoints import digest
from standwise.io.files import fingerprint
from standwise.io.manifests import WORK_FOLDER
from standwise.io.workspace import IN_MEMORY, Workspace
from standwise.models.areas import Land
from standwise.models.tree_lists.ceiling import GREATEST_HEIGHT
from standwise.notes import Note
from standwise.progress import announce
from standwise.sources.columns import plots_in
from standwise.sources.source import Lidar
from standwise.workflow.covariate_faults import flag_faulty_land, without_faulty_land
from standwise.workflow.fitting import ValidationPlan, delivered_model, validate_as_planned
from standwise.workflow.inputs.reading import Sources
from standwise.workflow.last_model import LastModel
from standwise.workflow.model import SavedModel
from standwise.workflow.plot_sample import estimates_from_plots
from standwise.workflow.results import Stopwatch
from standwise.workflow.training import Training


@dataclass(frozen=True)
class Job:
    """How the stages are run: their processes, their checkpoints and their stopwatch."""

    compute: Compute
    workspace: Workspace = IN_MEMORY
    watch: Stopwatch = field(default_factory=Stopwatch)

    @contextmanager
    def with_checkpoints(self, output: Path, model_file: Path) -> Iterator["Job"]:
        """Yield this job with a folder of checkpoints for one model, and remove that at the end.

        The folder is beside the results, so that a cluster's workers see it too. It outlasts a
        run that is stopped or fails, unless the inputs were at fault.
        """
        root = output.absolute() / WORK_FOLDER / "blocks"
        folder = root / digest(__version__, fingerprint(model_file))
        for of_other_model in set(root.glob("*")) - {folder}:
            shutil.rmtree(of_other_model, ignore_errors=True)
        folder.mkdir(parents=True, exist_ok=True)
        try:
            yield replace(self, workspace=Workspace(folder))
        except InputError:
            shutil.rmtree(root, ignore_errors=True)
            raise
        shutil.rmtree(root, ignore_errors=True)


def fit(training: Training, job: Job) -> tuple[SavedModel, LastModel]:
    """Validate the project's model on held-out plots, and then fit it to all of them.

    Either step is taken from the last run, if that gave it the same values. The second result is
    to be told of the model's file, so that the next run can do likewise.
    """
    plan = ValidationPlan.of(delivered_model(training), training)
    last = LastModel.of(training, plan)
    validation, inventory = last.reusable()
    if validation is None:
        validation = validate_as_planned(plan, job.compute)
    else:
        work = "validation" if inventory is None else "validation and fitted model"
        announce(f"The plots are as in the last run, so its {work} will serve again.")
        validation = replace(validation, plots=training.plots)
    job.watch.lap("validate")
    with one_blas_thread():
        inventory = inventory or plan.models[DELIVERED].fit(training.X, training.survey)
        model = SavedModel.of(inventory, training, validation)
    job.watch.lap("fit")
    return model, last


@one_blas_thread()
def predict(model: SavedModel, sources: Sources, land: Land, job: Job) -> CellMaps:
    """Map every attribute and its standard error, in all the cells of the lidar."""
    inventory, lidar = model.inventory, sources.lidar
    assert lidar is not None
    covariates = without_faulty_land(
        inventory, model.metrics, lidar, sources.covariates, job.compute
    )
    # Estimation reports the terrain of areas, widens the errors of another pulse density, and keeps
    # the trees of a list under the highest return.
    useful = (*AVERAGED_TERRAIN, PULSE_DENSITY, GREATEST_HEIGHT)
    further = [name for name in useful if lidar.info.offers(name)]
    plots = plots_in(lidar.grid.crs, model.validation.plots, model.crs)
    maps = predict_cells(
        inventory,
        lidar,
        metrics=list(dict.fromkeys([*model.metrics, *further])),
        sources=replace(sources, covariates=covariates).added,
        land=land,
        clips=_clips_to_leave_out(lidar, plots, land),
        workspace=job.workspace,
        compute=job.compute,
    )
    job.watch.lap("map")
    faulty_land = {
        raster.path.name: raster.left_out for raster in covariates if raster.left_out is not None
    }
    return replace(maps, faulty_land=faulty_land)


def _clips_to_leave_out(lidar: Lidar, plots: pd.DataFrame, land: Land) -> shapely.Geometry | None:
    """Return the land of the plot clips, unless they are needed to map stands.

    They are if there is other lidar too, or if the stands are so small that the clips cover them.
    """
    clips = lidar.info.find_clips(plots)
    if clips is None or not len(land.stand_outlines):
        return clips
    footprint, outlines = lidar.info.target.footprint, land.stand_outlines
    has_only_clips = footprint is not None and shapely.covers(clips, footprint)
    if not has_only_clips:
        return None
    covered = shapely.area(shapely.intersection(outlines, clips)).sum()
    return clips if covered < shapely.area(outlines).sum() / 2 else None


@one_blas_thread()
def estimate(
    model: SavedModel,
    maps: CellMaps,
    land: Land,
    job: Job,
    training: Training | None = None,
    errors: StandErrors | None = None,
) -> Estimates:
    """Estimate the means, errors and tree lists of any areas, and note what is odd about them.

    Given the ``training`` plots, it adds the estimates that they give by themselves. Without
    ``errors``, it fits the model of the errors.
    """
    estimates = estimate_areas(
        model.inventory,
        maps,
        land,
        model.presentation.class_width_cm,
        errors=errors,
        workspace=job.workspace,
        compute=job.compute,
    )
    areas, notes = flag_faulty_land(estimates.areas, land, maps.faulty_land, maps.grid.unit_m)
    notes += [*maps.notes, *extrapolation_cautions(areas), *tree_list_notes(areas)]
    whole_mapped_ha = areas["mapped_ha"].iloc[-1]
    from_plots = None
    if training is not None:
        from_plots, sample_notes = estimates_from_plots(model, training, land, estimates)
        notes += sample_notes
    if not whole_mapped_ha > 0 and not (from_plots and from_plots.is_cruise):
        covered = "only the plots" if maps.has_clips else "none of the area to inventory"
        notes.append(Note(f"The lidar covers {covered}, so there are no totals."))
    has_canopy_metrics = bool(model.inventory.open_ground_.trusted_from)
    if not has_canopy_metrics:
        fact = "Open ground cannot be told from these metrics, and is predicted as forest."
        notes.append(Note(fact, "Name canopy_height and canopy_cover in [model], or give a mask."))
    job.watch.lap("estimate")
    return replace(estimates, areas=areas, from_plots=from_plots, notes=notes)
