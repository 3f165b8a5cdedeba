"""``standwise run``, ``validate`` and ``apply``."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from standwise.cli import options


@Parameter(name="*", group="Reading the lidar (by default, as the model's project did)")
@dataclass(frozen=True, kw_only=True)
class ApplyLidarOptions:
    """The options of ``apply`` for reading point clouds. None keeps the model's own setting."""

    crs: str | None = None
    """The CRS of inputs that carry none, as EPSG:2154."""
    heights: Literal["elevation", "above-ground"] | None = None
    """What Z holds; above-ground takes it as it is."""
    ground: str | None = None
    """auto (classifies where it must), delivered, classify, or a path of terrain rasters."""
    classes: options.Repeated = None
    """Class numbers in place of the model's, as ground=2,8. Repeat it for open or ignore."""
    within: str | None = None
    """Read only the land of this polygon file. Or stands (the default if remote), or all."""


DEFAULT_APPLY_LIDAR_OPTIONS = ApplyLidarOptions()


def run(
    project: Path, /, *, computing: options.ComputeOptions = options.DEFAULT_COMPUTE_OPTIONS
) -> None:
    """Make the whole inventory: maps, stand tables, tree lists, totals and a report.

    Parameters
    ----------
    project
        The project file.
    """
    with computing.started() as compute:
        from standwise.workflow.run import run as run_project
        from standwise.workflow.summary import summary

        print(summary(run_project(project, compute)))


def validate(
    project: Path, /, *, computing: options.ComputeOptions = options.DEFAULT_COMPUTE_OPTIONS
) -> None:
    """Score the model on held-out plots, and map nothing.

    Parameters
    ----------
    project
        The project file.
    """
    with computing.started() as compute:
        from standwise.workflow.summary import summary
        from standwise.workflow.validate import validate as validate_project

        print(summary(validate_project(project, compute)))


def apply(
    model: Path,
    lidar: options.Lidar,
    /,
    *,
    out: options.Out,
    stands: Path | None = None,
    stand_id: str = "stand_id",
    stand_group: str | None = None,
    stands_where: options.Repeated = None,
    mask: Path | None = None,
    mask_where: options.Repeated = None,
    reading: ApplyLidarOptions = DEFAULT_APPLY_LIDAR_OPTIONS,
    rasters: options.CanopyOptions = options.DEFAULT_CANOPY_OPTIONS,
    bands: str | None = None,
    date: str | None = None,
    cutoff: str | None = None,
    covariates: Annotated[list[Path] | None, Parameter(consume_multiple=True, negative="")] = None,
    name: str | None = None,
    units: Literal["metric", "us"] | None = None,
    computing: options.ComputeOptions = options.DEFAULT_COMPUTE_OPTIONS,
) -> None:
    """Apply a saved model to other lidar, or to GeoTIFFs of its metrics.

    Parameters
    ----------
    model
        The model.json that run wrote.
    stands
        Stand polygons.
    stand_id
        The column that names each stand.
    stand_group
        A column that groups stands for totals.
    stands_where
        The stands to use, as OWNER=1. Repeat it for further values or columns.
    mask
        Forest polygons: predict only here.
    mask_where
        The same for the mask, as POLYTYPE=FOR. Without --mask, it is made of those stands.
    bands
        Names for the bands of rasters that have none, in order, with commas between.
    date
        When the lidar was flown, as 2024 or 2024-07-15. Default: from its GPS times.
    cutoff
        For a model of lidR's or FUSION's metrics: that tool's height cutoff in metres, or "all".
        Default: found at the plots.
    covariates
        A raster for each of the model's covariates, in the order of its project.
    name
        The title of the report. Default: that of the model's project.
    units
        The units of the deliverables. Default: those of the model's project.
    """
    with computing.started("standwise.workflow.apply") as compute:
        from standwise.workflow.apply import apply as apply_model
        from standwise.workflow.summary import summary

        results = apply_model(
            model,
            lidar,
            out,
            stands=stands,
            stand_id=stand_id,
            stand_group=stand_group,
            stands_where=options.assignments(stands_where, "OWNER=1"),
            mask=mask,
            mask_where=options.assignments(mask_where, "POLYTYPE=FOR"),
            crs=reading.crs,
            heights=reading.heights,
            ground=reading.ground,
            classes=options.class_numbers(reading.classes),
            within=reading.within,
            bands=options.listed(bands),
            date=date,
            cutoff=cutoff,
            **rasters.arguments(),
            covariates=covariates or (),
            name=name,
            units=units,
            compute=compute,
        )
        print(summary(results))
