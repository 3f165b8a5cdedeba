"""Find where the files of a survey lie, without opening all of them.

A file's *outline* is the polygon that its catalogue or its header gives. The outlines may be in any
CRS, and so may the land that ``within`` names.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import shapely
from numpy.typing import NDArray
from pyproj.exceptions import ProjError

from standwise.io.crs import move_points
from standwise.io.las.ept import EPT_NAME
from standwise.io.las.header import FileHeader
from standwise.io.las.listing import read_cloud_headers
from standwise.io.las.references import file_references
from standwise.io.las.stac import ListedCloud
from standwise.io.remote.address import Location
from standwise.io.within import Within

STEPS_PER_OUTLINE = 32
"""An outline gets about this many points before it is reprojected, because its edges bend."""


def with_outlines(
    clouds: list[ListedCloud], crs: str | None, headers: dict[Location, FileHeader]
) -> list[ListedCloud]:
    """Return the clouds with an outline each, from a glance at the header if they had none.

    A file without points gets none. Any header that is read in full is added to ``headers``.
    """
    lacking = [cloud.location for cloud in clouds if cloud.outline is None]
    is_glance = len(clouds) > 1
    glances = read_cloud_headers(lacking, is_glance)
    headers |= {
        header.path: header for header in glances if not is_glance or header.path.name == EPT_NAME
    }
    glances = [header for header in glances if header.count]
    references, _ = file_references(glances, crs)
    # Files with the same records share one object, whose text is slow to make.
    distinct = {id(reference.crs): reference.crs for reference in references}
    texts = {key: found.to_wkt() if found else None for key, found in distinct.items()}
    located = {
        header.path: (shapely.box(*header.bounds), texts[id(reference.crs)])
        for header, reference in zip(glances, references, strict=True)
    }
    return [
        replace(cloud, outline=found[0], crs=found[1])
        if (found := located.get(cloud.location))
        else cloud
        for cloud in clouds
    ]


def nearest_first(clouds: list[ListedCloud], limit: Within | None) -> list[ListedCloud]:
    """Return the clouds with those first that seem to lie on the land."""
    if limit is None or len(clouds) == 1:
        return clouds
    polygons, land_crs = limit.as_stored()
    is_on_land = np.zeros(len(clouds), np.bool_)
    for crs, (positions, outlines) in _by_crs(clouds).items():
        land = _moved(shapely.envelope(polygons), land_crs, crs)
        hits, _ = shapely.STRtree(land).query(outlines, "intersects")
        is_on_land[positions[hits]] = True
    return [clouds[position] for position in np.argsort(~is_on_land, kind="stable")]


def outlines_in(clouds: list[ListedCloud], crs: str, usual_crs: str) -> NDArray:
    """Return each cloud's outline in a CRS, or None if it has none or lies beyond that CRS.

    ``usual_crs`` is taken for the outlines whose own is unknown.
    """
    moved = np.full(len(clouds), None, object)
    for own_crs, (positions, outlines) in _by_crs(clouds).items():
        moved[positions] = _moved(outlines, own_crs or usual_crs, crs)
    return moved


def _by_crs(clouds: list[ListedCloud]) -> dict[str | None, tuple[NDArray[np.int64], NDArray]]:
    """Return the positions and the outlines of the clouds in each CRS."""
    positions: dict[str | None, list[int]] = {}
    for position, cloud in enumerate(clouds):
        if cloud.outline is not None:
            positions.setdefault(cloud.crs, []).append(position)
    outlines = np.array([cloud.outline for cloud in clouds], object)
    return {crs: (np.array(found), outlines[found]) for crs, found in positions.items()}


def _moved(shapes: NDArray, source: str | None, target: str | None) -> NDArray:
    """Return the convex hull of each shape in another CRS, or None where that has no place."""
    longest = np.nan_to_num(shapely.length(shapes)) / STEPS_PER_OUTLINE
    dense = shapely.segmentize(shapes, np.where(longest > 0, longest, 1))
    move = partial(move_points, source=source, target=target)
    points, owner = shapely.get_coordinates(dense, return_index=True)
    try:
        points = move(*points.T).T
    except ProjError:  # A local system cannot be converted, and can only be the same one.
        return shapes
    is_placed = ~np.isin(owner, owner[~np.isfinite(points).all(axis=1)])
    hulls = np.full(len(shapes), None, object)
    if is_placed.any():
        shapely.multipoints(points[is_placed], indices=owner[is_placed], out=hulls)
    return shapely.convex_hull(hulls)
