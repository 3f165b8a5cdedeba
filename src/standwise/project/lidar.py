"""The ``[lidar]`` section."""

from typing import Literal, Self

from pydantic import PositiveFloat, model_validator

from standwise.project.section import ProjectPath, Section


class LidarSettings(Section):
    files: list[ProjectPath] = []
    """LAS or LAZ files, folders or patterns."""
    rasters: list[ProjectPath] = []
    """Instead of files: metrics made elsewhere, with bands named as columns of the plot sheet."""
    heights: Literal["elevation", "above-ground"] = "elevation"
    """What Z holds. `above-ground` takes it as it is."""
    cell: PositiveFloat | None = None
    """Cell size in metres. By default a cell has the median plot's area, to the half metre."""
    set: Literal["core", "all"] = "core"
    """The metrics to write, besides those that the model needs."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if bool(self.files) == bool(self.rasters):
            raise ValueError("Give either 'files' or 'rasters'.")
        return self
