"""The ``[[covariates]]`` sections."""

from standwise.project.section import ProjectPath, Section


class CovariateSettings(Section):
    """A raster that is used as a predictor beside the lidar."""

    file: ProjectPath
    """A further raster [to predict from](covariates.md)."""
    bands: list[str] = []
    """Names for all its bands, or a choice of its own names."""
    categorical: bool = False
    """Whether its values are classes, such as soil types."""
