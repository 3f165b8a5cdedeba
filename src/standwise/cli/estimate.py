"""``standwise estimate``."""

from pathlib import Path

from standwise.cli import options


def estimate(
    results: Path,
    areas: Path,
    /,
    *,
    out: options.Out,
    id: options.Repeated = None,
    group: str | None = None,
    where: options.Repeated = None,
    layer: str | None = None,
    crs: str | None = None,
    name: str | None = None,
    workers: int | None = None,
) -> None:
    """Estimate any polygons, such as a sale area, from the results of a run.

    Parameters
    ----------
    results
        The folder that run or apply wrote. It is only read.
    areas
        The polygons, in any format and CRS that stands may have.
    id
        The column that names each area. Default: the run's, or stand_id, name or id, or else the
        features are numbered.
    group
        A column that groups areas for totals.
    where
        The features to use, as year=2027. Repeat it for further values or columns.
    layer
        The layer of the file, if it has several.
    crs
        The CRS of polygons that carry none or a wrong one, as EPSG:2154.
    name
        The title of the report. Default: that of the run.
    workers
        Processes to use for a large part of a forest. Default: the cores that memory allows.
    """
    from standwise.execution import Compute
    from standwise.workflow.estimate import estimate as estimate_polygons
    from standwise.workflow.summary import summary

    estimated = estimate_polygons(
        results,
        areas,
        out,
        id=id,
        group=group,
        where=options.assignments(where, "year=2027"),
        layer=layer,
        crs=crs,
        name=name,
        compute=Compute(workers),
    )
    print(summary(estimated))
