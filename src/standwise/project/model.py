"""The ``[model]`` and ``[diameters]`` sections."""

from pydantic import Field, PositiveFloat, PositiveInt, ValidationInfo, field_validator

from standwise.project.section import Code, Section, one_of


def choices() -> dict[str, list[str]]:
    """The values of the settings that name a row in one of the models' tables."""
    from standwise.models.methods import METHODS
    from standwise.models.neighbours import DISTANCES, WEIGHTINGS
    from standwise.models.spatial import COVARIANCES

    return {
        "method": list(METHODS),
        "distance": list(DISTANCES),
        "weights": list(WEIGHTINGS),
        "covariance": list(COVARIANCES),
    }


class ModelSettings(Section):
    method: str = "auto"
    """The model that makes the maps: `auto`, `knn`, `spatial` or `ridge`."""
    attributes: list[str] | None = Field(default=None, min_length=1)
    """What to predict. By default all that the trees give; any numeric plot column may be named."""
    per_hectare: list[str] = []
    """Plot columns that are amounts per hectare, and so have totals, though not named `..._ha`."""
    predictors: list[str] | None = Field(default=None, min_length=1)
    """Metrics, or plot or stand columns such as age. Each method has its own default."""
    responses: list[str] | None = Field(default=None, min_length=1)
    """For `knn` distances that need responses. By default the attributes; of the default sums
    over trees, only stems, basal area, QMD, Lorey's height and volume."""
    distance: str = "mahalanobis"
    """For `knn`: how likeness is measured."""
    k: PositiveInt = 3
    """For `knn`: the number of donors."""
    weights: str = "1/(1+d)"
    """For `knn`: how a donor's weight falls with its distance."""
    axes: PositiveInt | None = None
    """For `msn` and `msn2`: the number of axes to keep, instead of testing them."""
    radius: PositiveFloat | None = None
    """For `knn`: take donors only from within this many metres."""
    strata: str | None = None
    """For `knn`: a plot or stand column; donors come from the target's own stratum."""
    covariance: str = "exponential"
    """For `spatial`: how errors are correlated over distance."""
    canopy_height: str | None = None
    """With rasters: the band of canopy height that shows open ground, if its name does not tell."""
    canopy_cover: str | None = None
    """The same for canopy cover."""
    exclude_plots: list[Code] = []
    """Ids of plots to leave out, such as those whose place is in doubt."""
    include_plots: list[Code] = []
    """Ids of plots to keep, although their trees contradict their lidar."""
    folds: int | None = Field(default=None, ge=2)
    """Folds of the validation. By default one per plot or group, and ten above 300 plots."""
    seed: int = Field(default=0, ge=0)
    """Seeds folds, forests and resampling."""

    @field_validator("method", "distance", "weights", "covariance")
    @classmethod
    def _is_known(cls, value: str, info: ValidationInfo) -> str:
        return one_of(value, choices()[str(info.field_name)])


class DiameterSettings(Section):
    bin_cm: float = Field(default=2.54, ge=0.1)
    """Bin width of the densities that H and I score."""
    smoothing: PositiveInt = 3
    """Bins in their centred moving mean; 1 is no smoothing."""
    class_width: float | None = Field(default=None, ge=0.1)
    """Width of the classes in stand tables: 5 cm, or 2 inches with `units = "us"`."""
