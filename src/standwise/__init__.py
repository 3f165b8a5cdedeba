"""Forest inventory from airborne lidar and field plots, with honest errors.

The names below are the public interface. Each is imported when it is first used, so that the
command and its worker processes start quickly.
"""

from importlib import import_module
from typing import Any

from standwise.kernel_cache import provide_kernel_cache

__version__ = "0.3.0"

provide_kernel_cache()

_PUBLIC = {
    "errors": ("InputError", "StandwiseError"),
    "progress": ("show_progress",),
    "execution": ("Compute",),
    "project": ("Project", "load_project"),
    "workflow.demo": ("demo", "write_demo"),
    "workflow.init": ("init",),
    "workflow.check": ("check",),
    "workflow.run": ("run",),
    "workflow.validate": ("validate",),
    "workflow.compare": ("compare",),
    "workflow.apply": ("apply",),
    "workflow.estimate": ("estimate",),
    "workflow.model_file": ("load_model",),
    "workflow.plan": ("plan",),
    "workflow.delineate": ("delineate",),
    "workflow.trees.command": ("find_trees",),
    "workflow.results": ("Results",),
    "workflow.measure": ("measure_lidar", "Surfaces"),
    "workflow.layers": ("map_layers",),
    "workflow.layers_plots": ("plot_layers",),
    "workflow.study_indices": ("study_indices",),
    "workflow.study_spatial": ("study_spatial",),
    "lidar.metrics": ("MetricOptions",),
    "lidar.layers": ("fit_mixture", "rank_pairs"),
    "models.gaussian_process": ("AutoRegressor",),
    "models.neighbours": ("NeighbourImputer",),
    "models.spatial": ("SpatialRegressor",),
    "models.ridge": ("ScreenedRidge",),
    "models.scores": ("score",),
    "field.attributes": ("plot_attributes",),
    "field.diameters": (
        "diameter_densities",
        "index_h",
        "index_i",
        "largest_bin_difference",
        "reynolds_index",
        "permutation_p_value",
    ),
}
"""The public names, by the module that defines them."""
_MODULES = {name: module for module, names in _PUBLIC.items() for name in names}

__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    """Import a public name on its first use."""
    if name not in _MODULES:
        raise AttributeError(f"module 'standwise' has no attribute '{name}'")
    return getattr(import_module(f"standwise.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
