"""``standwise plan`` and ``delineate``."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from standwise.cli import options

Lidar = Annotated[
    list[str],  # A Path would spoil an address.
    Parameter(help="Point clouds or rasters: files, folders, patterns or addresses.", negative=""),
]
Mask = Annotated[Path | None, Parameter(help="Polygons of the land to use.")]
Metrics = Annotated[
    str | None,
    Parameter(help="The metrics to go by, with commas. Default: those of height and cover."),
]
Bands = Annotated[
    str | None,
    Parameter(help="Names for the bands of rasters that have none, in order, with commas between."),
]
StandsWhere = Annotated[
    list[str] | None,
    Parameter(help="The stands to use, as OWNER=1. Repeat it for further values.", negative=""),
]
MaskWhere = Annotated[
    list[str] | None,
    Parameter(
        help="The same for the mask, as POLYTYPE=FOR. Without --mask, it is made of those stands.",
        negative="",
    ),
]
Cell = Annotated[float, Parameter(help="Cell size in metres. Rasters of metrics keep theirs.")]


def plan(
    lidar: Lidar,
    /,
    *,
    plots: int,
    out: options.Out,
    stands: Path | None = None,
    stands_where: StandsWhere = None,
    mask: Mask = None,
    mask_where: MaskWhere = None,
    existing: Path | None = None,
    roads: Path | None = None,
    reach: float | None = None,
    radius: float | None = None,
    spacing: float | None = None,
    seed: int = 0,
    metrics: Metrics = None,
    bands: Bands = None,
    cell: Cell = 20,
    reading: options.LidarOptions = options.DEFAULT_LIDAR_OPTIONS,
    rasters: options.CanopyOptions = options.DEFAULT_CANOPY_OPTIONS,
    computing: options.ComputeOptions = options.DEFAULT_COMPUTE_OPTIONS,
) -> None:
    """Place field plots: a probability sample spread over the forest's structure and extent.

    Parameters
    ----------
    plots
        How many new plots to place.
    stands
        Place plots wholly within these polygons.
    existing
        A sheet or layer of plots that you have. The new ones fill the gaps that they leave.
    roads
        Place plots within reach of these lines, but not on them.
    reach
        The farthest that a plot may be from a road, in metres. Default: 200.
    radius
        The plots' radius in metres. Default: that of the existing plots, or 11.28 (400 m²).
    spacing
        The least distance between plot centres, in metres. Default: twice the radius.
    seed
        The same seed gives the same plan.
    """
    from standwise.progress import tell_notes
    from standwise.workflow.plan import plan as plan_plots

    results = plan_plots(
        lidar,
        out,
        plots,
        stands=stands,
        stands_where=options.assignments(stands_where, "OWNER=1"),
        mask=mask,
        mask_where=options.assignments(mask_where, "POLYTYPE=FOR"),
        existing=existing,
        roads=roads,
        reach_m=reach,
        radius_m=radius,
        spacing_m=spacing,
        seed=seed,
        metrics=options.listed(metrics),
        bands=options.listed(bands),
        cell_m=cell,
        **reading.arguments(),
        **rasters.arguments(),
        compute=computing.compute(),
    )
    tell_notes(results.notes)
    share = results.tables["represented"].set_index("plots").loc[plots, "represented_pct"]
    print(f"The plots represent {share:.0f}% of the forest. Open {out / 'plan.html'}.")


def delineate(
    lidar: Lidar,
    /,
    *,
    out: options.Out,
    mean_ha: float = 5,
    min_ha: float | None = None,
    stands: Path | None = None,
    stands_where: StandsWhere = None,
    mask: Mask = None,
    mask_where: MaskWhere = None,
    lines: Annotated[list[Path] | None, Parameter(negative="")] = None,
    metrics: Metrics = None,
    bands: Bands = None,
    cell: Cell = 20,
    reading: options.LidarOptions = options.DEFAULT_LIDAR_OPTIONS,
    rasters: options.CanopyOptions = options.DEFAULT_CANOPY_OPTIONS,
    computing: options.ComputeOptions = options.DEFAULT_COMPUTE_OPTIONS,
) -> None:
    """Draw stands: compact polygons of even height, cover and roughness.

    Parameters
    ----------
    mean_ha
        The mean size of a stand, in hectares.
    min_ha
        The least size. Default: 0.5, or a fifth of the mean if that is less.
    stands
        Existing stands, whose land is to be divided anew.
    lines
        Roads, ownership or other lines or polygons that no stand may cross. May be repeated.
    """
    from standwise.notes import counted
    from standwise.progress import tell_notes
    from standwise.workflow.delineate import delineate as draw

    results = draw(
        lidar,
        out,
        mean_ha=mean_ha,
        min_ha=min_ha,
        stands=stands,
        stands_where=options.assignments(stands_where, "OWNER=1"),
        mask=mask,
        mask_where=options.assignments(mask_where, "POLYTYPE=FOR"),
        lines=lines or (),
        metrics=options.listed(metrics),
        bands=options.listed(bands),
        cell_m=cell,
        **reading.arguments(),
        **rasters.arguments(),
        compute=computing.compute(),
    )
    tell_notes(results.notes)
    area = results.stands["area_ha"]
    print(
        f"Wrote {out / 'stands.gpkg'}: {counted(len(area), 'stand')} of {area.min():,.2f} to "
        f"{area.max():,.2f} ha, with a mean of {area.mean():,.2f}."
    )
