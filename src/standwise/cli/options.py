"""Options that several commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from standwise.errors import InputError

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
Repeated = Annotated[list[str] | None, Parameter(negative="")]
Cutoff = Annotated[float, Parameter(help="Canopy returns are those above this height, in metres.")]
Ceiling = Annotated[float, Parameter(help="Returns higher than this many metres are noise.")]


def listed(text: str | None) -> list[str]:
    """The names between commas."""
    return [name.strip() for name in (text or "").split(",") if name.strip()]


def assignments(given: list[str] | None, example: str) -> dict[str, list[str]]:
    """The values that each name is given, by options that read NAME=VALUE."""
    values: dict[str, list[str]] = {}
    for text in given or ():
        name, sign, value = text.partition("=")
        if not sign:
            raise InputError(f"Write '{text}' with an equals sign, as in {example}.")
        values.setdefault(name.strip(), []).append(value.strip())
    return values


@Parameter(name="*", group="Reading the lidar")
@dataclass(frozen=True, kw_only=True)
class Reading:
    crs: str | None = None
    """The CRS of inputs that carry none, as EPSG:2154."""
    heights: Literal["elevation", "above-ground"] = "elevation"
    """What Z holds; above-ground takes it as it is."""
    ground: str = "auto"
    """auto (classifies where it must), delivered, classify, or a path of terrain rasters."""
    classes: Repeated = None
    """Class numbers in place of the usual ones, as ground=2,8. Repeat it for open or ignore."""

    def arguments(self) -> dict[str, Any]:
        classes = {
            role: [int(it) if it.isdecimal() else it for it in listed(",".join(numbers))]
            for role, numbers in assignments(self.classes, "ground=2,8").items()
        }
        return vars(self) | {"classes": classes}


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
        from standwise.execution import shared_pool

        with shared_pool(compute := self.compute(), head_start="standwise.workflow.run"):
            yield compute


AS_DELIVERED, HERE = Reading(), Computing()
