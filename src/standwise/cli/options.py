"""Options that every command that reads lidar shares."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

if TYPE_CHECKING:
    from standwise.execution import Compute

Lidar = Annotated[
    list[Path], Parameter(help="LAS or LAZ files, folders or quoted patterns.", negative="")
]
Out = Annotated[Path, Parameter(help="The folder for the results.")]
Plots = Annotated[
    Path | None, Parameter(help="Measure the plots of this sheet or layer instead of cells.")
]
Cell = Annotated[float, Parameter(help="Cell size in metres.")]
Crs = Annotated[str | None, Parameter(help="The CRS of inputs that carry none, as EPSG:2154.")]
Heights = Annotated[
    Literal["elevation", "above-ground"],
    Parameter(help="What Z holds; above-ground takes it as it is."),
]
Ground = Annotated[
    str,
    Parameter(
        help="auto classifies the ground where the files' is lacking or wrong. "
        "Or delivered, classify, or terrain rasters: a file, folder or quoted pattern."
    ),
]
Cutoff = Annotated[float, Parameter(help="Canopy returns are those above this height, in metres.")]
Ceiling = Annotated[float, Parameter(help="Returns higher than this many metres are noise.")]


@Parameter(name="*", group="Computing")
@dataclass(frozen=True, kw_only=True)
class Computing:
    workers: int | None = None
    """Processes to use. Default: the cores that memory allows."""
    scheduler: str | None = None
    """The address of a Dask cluster with shared storage."""
    memory: float | None = None
    """Memory budget in GB. Default: 80% of what is free."""

    def compute(self) -> "Compute":
        from standwise.execution import Compute

        return Compute(self.workers, self.scheduler, self.memory)

    @contextmanager
    def started(self) -> Iterator["Compute"]:
        """For a command that validates: a second process loads its libraries as this one does."""
        from standwise.execution import one_crew

        with one_crew(compute := self.compute(), head_start="standwise.workflow.run"):
            yield compute


HERE = Computing()
