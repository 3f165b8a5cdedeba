"""Options that several commands share.

Cyclopts makes each field of the dataclasses an option, with the field's docstring as its help.
"""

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
    list[str], Parameter(help="Lidar files, folders, quoted patterns or addresses.", negative="")
]
"""These are text, because a ``Path`` would spoil an address."""
Out = Annotated[Path, Parameter(help="The folder for the results.")]
Plots = Annotated[
    Path | None, Parameter(help="Measure the plots of this sheet or layer instead of cells.")
]
Cell = Annotated[float, Parameter(help="Cell size in metres.")]
Repeated = Annotated[list[str] | None, Parameter(negative="")]
"""An option that may be given several times. ``negative=""`` leaves out Cyclopts' --empty-NAME."""
Cutoff = Annotated[float, Parameter(help="Canopy returns are those above this height, in metres.")]
Ceiling = Annotated[float, Parameter(help="Returns higher than this many metres are noise.")]


def listed(text: str | None) -> list[str]:
    """Return the names in a list with commas between. None gives an empty list."""
    return [name.strip() for name in (text or "").split(",") if name.strip()]


def assignments(given: list[str] | None, example: str) -> dict[str, list[str]]:
    """Parse repeated options of the form NAME=VALUE, and return the values of each name.

    ``example`` is shown in the error for an option without an equals sign.
    """
    values: dict[str, list[str]] = {}
    for text in given or ():
        name, sign, value = text.partition("=")
        if not sign:
            raise InputError(f"Write '{text}' with an equals sign, as in {example}.")
        values.setdefault(name.strip(), []).append(value.strip())
    return values


def class_numbers(given: list[str] | None) -> dict[str, list[Any]]:
    """Parse ``--classes`` options such as ground=2,8, and return the classes of each role.

    Anything that is not a number stays text, for the check of the settings to judge.
    """
    return {
        role: [int(text) if text.isdecimal() else text for text in listed(",".join(values))]
        for role, values in assignments(given, "ground=2,8").items()
    }


@Parameter(name="*", group="Reading the lidar")
@dataclass(frozen=True, kw_only=True)
class LidarOptions:
    """The options that say how point clouds are read."""

    crs: str | None = None
    """The CRS of inputs that carry none, and for clouds in degrees or Web Mercator: EPSG:2154."""
    heights: Literal["elevation", "above-ground"] = "elevation"
    """What Z holds; above-ground takes it as it is."""
    ground: str = "auto"
    """auto (classifies where it must), delivered, classify, or a path of terrain rasters."""
    classes: Repeated = None
    """Class numbers in place of the usual ones, as ground=2,8. Repeat it for open or ignore."""
    within: str | None = None
    """Read only the land of this polygon file. Or all, or stands if the command is given any."""

    def arguments(self) -> dict[str, Any]:
        """Return the options as keyword arguments for the public functions."""
        return vars(self) | {"classes": class_numbers(self.classes)}


@Parameter(name="*", group="Reading the lidar")
@dataclass(frozen=True, kw_only=True)
class CanopyOptions:
    """The options that say that the lidar is rasters of canopy height."""

    canopy: Annotated[bool, Parameter(negative="", show_default=False)] = False
    """The files are canopy height rasters, or with --ground, rasters of the surface's elevation."""
    canopy_unit: Literal["m", "dm", "cm", "mm", "ft"] | None = None
    """The unit of those rasters' values, if they record none or a wrong one."""

    def arguments(self) -> dict[str, Any]:
        """Return the options as keyword arguments for the public functions."""
        return dict(vars(self))


@Parameter(name="*", group="Computing")
@dataclass(frozen=True, kw_only=True)
class ComputeOptions:
    """The options that say where the work runs."""

    workers: int | None = None
    """Processes to use. Default: the cores that memory allows."""
    scheduler: str | None = None
    """The address of a Dask cluster with shared storage."""
    memory: float | None = None
    """Memory budget in GB. Default: 80% of what is free."""

    def compute(self) -> "Compute":
        """Return the options as a ``Compute``."""
        from standwise.execution import Compute

        return Compute(self.workers, self.scheduler, self.memory)

    @contextmanager
    def started(self, module: str = "standwise.workflow.run") -> Iterator["Compute"]:
        """Yield the ``Compute``, with a worker process already starting.

        The worker imports the ``module`` while this process does, and so is ready for work.
        """
        from standwise.execution import shared_pool

        compute = self.compute()
        with shared_pool(compute, head_start=module):
            yield compute


DEFAULT_LIDAR_OPTIONS = LidarOptions()
DEFAULT_CANOPY_OPTIONS = CanopyOptions()
DEFAULT_COMPUTE_OPTIONS = ComputeOptions()
