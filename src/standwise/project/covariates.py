"""The ``[[covariates]]`` sections."""

from standwise.project.section import ProjectPath, Section


class CovariateSettings(Section):
    file: ProjectPath
    """A further raster [to predict from](covariates.md), in any CRS and resolution."""
    bands: list[str] = []
    """A name for each band, in order; or of the file's own names, those to use."""
    categorical: bool = False
    """The values are codes of classes, as in a map of soils or species."""
