"""The table of the methods that a project can choose with ``method`` in ``[model]``.

All that differs between methods is stated here, so that other code need not ask which one it has.
The estimators are imported when they are made, since they take half a second to load.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from standwise.lidar.layers import LAYER_INDICES
from standwise.lidar.metrics.table import TERRAIN
from standwise.models.limits import MAX_AUTO_PLOTS, MAX_SPATIAL_PLOTS
from standwise.units import LAYERS

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator


@dataclass(frozen=True)
class Method:
    """One method of prediction: its estimator, its default predictors and its limits."""

    estimator: Callable[[Any], "BaseEstimator"]
    """Makes an unfitted estimator from the settings in ``[model]``."""
    metrics: tuple[str, ...]
    """The method's default predictors. A name that ends in ``_`` stands for all that begin with
    it."""
    description: str
    """A sentence for the client's report on what the method does."""
    max_plots: Callable[[Any], int | None] = lambda settings: None
    """The greatest number of plots that it takes with these settings, if there is a limit."""
    min_training_plots: Callable[[Any], int] = lambda settings: 0
    """The number of plots that it needs in every fold, if that is more than any model does."""
    is_bootstrapped: bool = False
    """Whether validation adds the 0.632+ bootstrap."""
    has_spread_folds: bool = False
    """Whether validation holds out a few unlike plots at a time, in place of single ones."""

    def predictors(self, available: Iterable[str]) -> list[str]:
        """Return the method's default predictors among the available metrics.

        >>> METHODS["auto"].predictors(["returns", "height_max", "p90", "top_density", "aspect"])
        ['p90', 'top_density']
        """
        available = list(available)
        prefixes = tuple(name for name in self.metrics if name.endswith("_"))
        if not prefixes:  # keep the method's order, as the last predictors are dropped first
            return [name for name in self.metrics if name in available]
        return [name for name in available if name in self.metrics or name.startswith(prefixes)]


def _auto(settings: Any) -> "BaseEstimator":
    from standwise.models.gaussian_process import AutoRegressor

    return AutoRegressor(random_state=settings.seed)


def _knn(settings: Any) -> "BaseEstimator":
    from standwise.models.neighbours import NeighbourImputer

    search = settings.model_dump(include={"distance", "k", "weights", "axes", "radius"})
    return NeighbourImputer(**search, random_state=settings.seed)


def _spatial(settings: Any) -> "BaseEstimator":
    from standwise.models.spatial import SpatialRegressor

    return SpatialRegressor(settings.covariance, smoothness=1.5, amounts=True)


def _ridge(settings: Any) -> "BaseEstimator":
    from standwise.models.ridge import ScreenedRidge

    return ScreenedRidge(random_state=settings.seed)


_TREE_TOP_PREFIXES = ("top_", "crown_", "surface_")
_LAYER_METRICS = tuple(
    f"{layer}_{index}"
    for layer in LAYERS
    for index in ("top", "median", "base", "depth", "share", "closure")
)
_SPATIAL_CLAUSE = "and corrected by nearby plots as far as the plots show that this helps."

METHODS: dict[str, Method] = {
    # Counts, densities of returns and intensities describe the flight as much as the forest, and
    # one stray return decides the greatest height, so these are left out.
    "auto": Method(
        _auto,
        (
            *("p10", "p30", "p50", "p70", "p90", "p95", "height_mean", "height_sd", "height_cv"),
            *("cover", "cover_all", "cover_above_mean", "cover_all_above_mean", "no_foliage"),
            *(
                "share_",
                *_TREE_TOP_PREFIXES,
                *_LAYER_METRICS,
                *(name for name in TERRAIN if name != "aspect"),
            ),
        ),
        "Each attribute is predicted from the height, cover and structure of the canopy, "
        + _SPATIAL_CLAUSE,
        max_plots=lambda settings: MAX_AUTO_PLOTS,
        has_spread_folds=True,
    ),
    "knn": Method(
        _knn,
        ("p30", "p90", "cover"),  # those of Strunk et al. (2017)
        "Each cell takes the measurements of the plots whose lidar is most like its own.",
        min_training_plots=lambda settings: settings.k,
    ),
    "spatial": Method(
        _spatial,
        ("p30", "p90", "cover", "top_density"),
        f"Each attribute is predicted from a few lidar summaries, {_SPATIAL_CLAUSE}",
        # The limit is that of a covariance among the plots, which plain regression does not have.
        max_plots=lambda settings: None if settings.covariance == "none" else MAX_SPATIAL_PLOTS,
    ),
    "ridge": Method(
        _ridge,
        (
            *("height_mean", "height_sd", "cover", *_TREE_TOP_PREFIXES, *LAYER_INDICES),
            *(f"p{level}" for level in (10, 20, 30, 40, 50, 60, 70, 80, 90, 95)),
        ),
        "Each attribute is predicted from the lidar summaries that the plots show to matter, each "
        "with a cautious weight.",
        is_bootstrapped=True,
    ),
}
