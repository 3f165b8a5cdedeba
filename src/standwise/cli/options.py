"""Options that every command that reads lidar shares."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

COMPUTING = "Computing"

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
Workers = Annotated[
    int | None,
    Parameter(help="Processes to use. Default: the cores that memory allows.", group=COMPUTING),
]
Scheduler = Annotated[
    str | None,
    Parameter(help="The address of a Dask cluster with shared storage.", group=COMPUTING),
]
Memory = Annotated[
    float | None,
    Parameter(help="Memory budget in GB. Default: 80% of what is free.", group=COMPUTING),
]
