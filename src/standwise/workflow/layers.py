"""The ``layers`` command for cells: map the canopy layer indices as a raster."""

from collections.abc import Sequence
from pathlib import Path

from standwise.execution import Compute
from standwise.io.files import Paths
from standwise.io.las.catalog import CEILING_M
from standwise.io.las.classes import Classes
from standwise.io.las.opening import open_lidar
from standwise.io.staging import cache_folder, staged
from standwise.lidar.layers import DEFAULT_PAIR, LAYER_INDICES, find_pair
from standwise.lidar.metrics import MetricOptions
from standwise.progress import announce, tell_notes
from standwise.sources.clouds.cells import MeasuredCells, measure_cells


def map_layers(
    lidar: Paths,
    out: str | Path,
    *,
    cell_m: float = 20,
    families: Sequence[str] | None = None,
    cutoff_m: float = 1.5,
    crs: str | None = None,
    heights: str = "elevation",
    ground: Paths = "auto",
    classes: Classes | None = None,
    ceiling_m: float = CEILING_M,
    within: str | Path | None = None,
    compute: Compute | None = None,
) -> MeasuredCells:
    """Map the canopy layers, and write ``layers.tif`` with a band for each layer index.

    Parameters
    ----------
    lidar
        Point clouds: files, folders, patterns or addresses.
    out
        The folder to write to.
    cell_m
        The side of a cell, in metres.
    families
        The names of the two distribution families to mix. None means the default pair.
    cutoff_m
        Returns above this height are canopy returns.
    crs, heights, ground, classes, ceiling_m
        How the lidar is read, as in ``measure_lidar``.
    within
        A polygon file, to whose land the cells are limited.
    compute
        Where the work runs.

    Returns
    -------
    MeasuredCells
        The indices of the cells, with any notes on the lidar.
    """
    pair = find_pair(families or DEFAULT_PAIR, compiled=True)
    options, out = MetricOptions(cutoff_m, families=pair.names), Path(out)
    catalog = open_lidar(
        lidar, crs, heights, ceiling_m, ground=ground, classes=classes, within=within
    )
    tell_notes(catalog.notes)
    with staged(out, "layers", replaces=["layers.tif"]) as folder:
        cache = cache_folder(out) / "layers"
        names = tuple(LAYER_INDICES)
        cells = measure_cells(catalog, cell_m, names, options, cache, compute or Compute())
        cells.write(folder / "layers.tif")
    tell_notes(cells.notes)
    announce(f"Wrote {out / 'layers.tif'}")
    return cells
