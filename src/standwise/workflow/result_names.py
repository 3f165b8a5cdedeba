"""The files that an inventory is going to write, so that any in their way is found at the start.

Each function returns names or glob patterns within the output folder.
"""

from collections.abc import Sequence

from standwise.estimation.change.cells import change_map
from standwise.field.stock import OTHER, part_label
from standwise.inventory.maps import APPLICABILITY
from standwise.io.outputs import file_stem
from standwise.io.qgis.styles import style_file
from standwise.sources.source import Lidar
from standwise.workflow.inputs.reading import Boundaries, Inputs
from standwise.workflow.model import SavedModel
from standwise.workflow.saved_cells import CELL_FILES

TREE_FILES = ["stock.csv", "stand_tables.csv", "tree_lists.csv", "fvs.db"]


def validate_files(inputs: Inputs) -> list[str]:
    """Return the files of ``validate``."""
    names = _plot_files(has_trees=inputs.survey.trees is not None)
    lidar = inputs.sources.lidar
    if inputs.survey.trees is not None and lidar and lidar.info.read_surroundings:
        names += ["plot_shifts.csv", "plot_shifts/[0-9]*_*.png"]
    return names


def run_files(inputs: Inputs) -> list[str]:
    """Return the files of ``run``."""
    names = [*validate_files(inputs), "model.json", "run.json"]
    lidar, trees = inputs.sources.lidar, inputs.survey.trees
    if lidar is None:
        return names
    # Which species get a map of their own is not known until plots have been set aside.
    codes = [] if trees is None else [*trees["species"].unique(), OTHER]
    species = [*codes, *(inputs.project.stock.species or ())]
    if lidar.info.has_returns:
        names.append("plot_fits.csv")
    names += _map_files([attribute.name for attribute in inputs.attributes], species)
    if inputs.sources.earlier is not None:
        amounts = [attribute.name for attribute in inputs.attributes if not attribute.is_size]
        names += ["change.csv", "disturbances.gpkg"]
        names += _with_styles([f"maps/{file_stem(change_map(name))}.tif" for name in amounts])
    return names + _area_files(lidar, inputs.boundaries, has_trees=trees is not None)


def apply_files(model: SavedModel, lidar: Lidar, boundaries: Boundaries) -> list[str]:
    """Return the files of ``apply``."""
    has_trees = model.inventory.trees is not None
    species = [part_label(part) for part in model.inventory.attributes if part.split == "species"]
    maps = _map_files(model.attributes, species)
    return [*_plot_files(has_trees), *maps, *_area_files(lidar, boundaries, has_trees), "run.json"]


def estimate_files(model: SavedModel) -> list[str]:
    """Return the files of ``estimate``."""
    names = ["report.html", "inventory.xlsx", "totals.csv", "error_sources.csv", "run.json"]
    names += ["stands.csv", "stands.gpkg"]
    return names if model.inventory.trees is None else names + TREE_FILES


def _plot_files(has_trees: bool) -> list[str]:
    """Return the tables on the plots and the validation."""
    names = ["validation.csv", "plot_predictions.csv", "plot_attributes.csv", "plot_metrics.csv"]
    return names + (["validation_diameters.csv", "validation_stock.csv"] if has_trees else [])


def _map_files(attributes: list[str], species: list[str]) -> list[str]:
    """Return the maps of attributes, their errors, applicability and the species' shares."""
    names = [*attributes, *(f"{name}_se" for name in attributes), APPLICABILITY]
    names += [f"share_{name}" for name in species]
    return _with_styles([f"maps/{file_stem(name)}.tif" for name in names])


def _with_styles(files: Sequence[str]) -> list[str]:
    """Return the files, and the style that lies beside each raster among them."""
    return [*files, *(style_file(file) for file in files if file.endswith(".tif"))]


def _area_files(lidar: Lidar, boundaries: Boundaries, has_trees: bool) -> list[str]:
    """Return the report, the QGIS project, the rasters, the cells, and the files on areas."""
    names = ["report.html", "inventory.xlsx", "totals.csv", "error_sources.csv"]
    names += ["inventory.qgz", "plot_locations.gpkg", *CELL_FILES]
    names += _with_styles(lidar.info.result_names)
    if boundaries.stands is not None:
        names += ["stands.csv", "stands.gpkg"]
    if has_trees:
        names += TREE_FILES
    return names
