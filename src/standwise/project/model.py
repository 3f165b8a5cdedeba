"""The ``[model]`` and ``[diameters]`` sections."""

from pydantic import Field, PositiveFloat, PositiveInt, ValidationInfo, field_validator

from standwise.project.section import Code, Section, one_of


def choices() -> dict[str, list[str]]:
    """Return the allowed values of ``method``, ``distance``, ``weights`` and ``covariance``."""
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
    """Which model predicts which attributes, from which plots, and how it is validated."""

    method: str = "auto"
    """[The model](choosing.md): `auto`, `knn`, `spatial` or `ridge`."""
    attributes: list[str] | None = Field(default=None, min_length=1)
    """What to predict, including plot columns. By default all that the trees give."""
    per_hectare: list[str] = []
    """Plot columns that are amounts per hectare."""
    predictors: list[str] | None = Field(default=None, min_length=1)
    """Metrics, or plot or stand columns such as age. Each method has its own default."""
    responses: list[str] | None = Field(default=None, min_length=1)
    """For `knn`: what [steers the distance](neighbours.md#response-sets)."""
    distance: str = "mahalanobis"
    """For `knn`: how the distance between a cell and a plot is measured."""
    k: PositiveInt = 3
    """For `knn`: the number of donors."""
    weights: str = "1/(1+d)"
    """For `knn`: how donors are weighted."""
    axes: PositiveInt | None = None
    """For `msn`, `msn2` and `gnn`: a fixed number of axes."""
    radius: PositiveFloat | None = None
    """For `knn`: take donors within so many metres."""
    strata: str | None = None
    """For `knn`: a plot or stand column that donors must match."""
    covariance: str = "exponential"
    """For `spatial`: how nearby errors correlate."""
    canopy_height: str | None = None
    """With rasters: the band of canopy height, if its name does not tell."""
    canopy_cover: str | None = None
    """The same for canopy cover."""
    exclude_plots: list[Code] = []
    """Ids of plots to leave out."""
    include_plots: list[Code] = []
    """Ids of plots to keep, although they contradict the lidar."""
    folds: int | None = Field(default=None, ge=2)
    """The validation's folds. By default, [their number](methods.md#validation) suits the plots."""
    seed: int = Field(default=0, ge=0)
    """The seed for the validation's folds, for random forests and for resampling."""

    @field_validator("method", "distance", "weights", "covariance")
    @classmethod
    def _check_known(cls, value: str, info: ValidationInfo) -> str:
        """Refuse a value that is not among the key's choices."""
        if value == cls.model_fields[str(info.field_name)].default:
            return value  # The tables of choices are slow to import.
        return one_of(value, choices()[str(info.field_name)])


class DiameterSettings(Section):
    """The classes in which diameter distributions are scored and tabulated."""

    bin_cm: float = Field(default=2.54, ge=0.1)
    """The bin width of the diameter distributions that the indices H and I score."""
    smoothing: PositiveInt = 3
    """The number of bins in the moving mean that smooths those distributions; 1 is none."""
    class_width: float | None = Field(default=None, ge=0.1)
    """Class width in stand tables. By default 5 cm, or 2 inches in US units."""
