"""Open lidar files: read their headers, check that they fit together, and return their catalog.

A file's *step* is the smallest difference between two coordinates that it can store.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from standwise.cloud import REACH
from standwise.errors import InputError
from standwise.execution import in_waiting_threads
from standwise.io.files import Paths, file_names
from standwise.io.las.catalog import (
    CEILING_M,
    GROUNDS,
    HEIGHTS,
    Catalog,
    LidarFile,
    UnopenedFiles,
    check_ground,
)
from standwise.io.las.classes import ONCE_RESERVED, Classes, check_classes, class_roles
from standwise.io.las.deliveries import find_deliveries
from standwise.io.las.header import FileHeader
from standwise.io.las.hierarchy import sampled_from, upper_nodes
from standwise.io.las.listing import list_clouds, read_cloud_headers
from standwise.io.las.selection import (
    OPENING_REACH_M,
    has_too_many_files,
    land_boxes,
    nodes_meeting,
    too_much_error,
)
from standwise.io.las.stac import ListedCloud
from standwise.io.las.tree_classes import ScaledFile, tree_classes
from standwise.io.remote.address import Address, Location
from standwise.io.within import EVERYTHING, Within, WithinSetting, read_within
from standwise.notes import Note

MAX_ABUTTING_STEPS = 4
"""Files whose bounds overlap by only this many steps of their coordinates merely adjoin."""


def open_lidar(
    sources: Paths,
    crs: str | None = None,
    heights: str = "elevation",
    ceiling_m: float = CEILING_M,
    *,
    ground: Paths = "auto",
    classes: Classes | None = None,
    within: WithinSetting = None,
) -> Catalog:
    """Find LAS, LAZ and COPC files or EPT trees, check their headers, and return their catalog.

    Parameters
    ----------
    sources
        Files, folders, patterns or addresses, which may also name virtual point clouds or STAC item
        collections. Folders are searched with their sub-folders.
    crs
        The CRS of files that carry none, and that to which files in degrees or Web Mercator are
        reprojected. A compound CRS also sets the unit of Z for all files.
    heights
        What Z holds: ``elevation``, or ``above-ground`` if it is already a height.
    ceiling_m
        Returns that are higher than this above the ground are dropped as noise.
    ground
        Where the ground comes from. ``delivered`` takes the files' ground returns, ``classify``
        finds the ground anew, and ``auto`` classifies only where the delivered ground is lacking
        or wrong. Anything else is the path of terrain rasters, or several paths.
    classes
        Lists of class numbers that replace the usual ones, under ``ground``, ``open`` or
        ``ignore``.
    within
        A polygon file, to whose land the cells are limited. ``all`` lifts the limit on how much
        remote lidar is fetched without one.

    Returns
    -------
    Catalog
        The files and settings, as ``measure_cells`` and ``measure_plots`` take them.
    """
    if heights not in HEIGHTS:
        raise InputError(f"heights is '{heights}', but it must be {' or '.join(HEIGHTS)}.")
    if not 0 < ceiling_m < np.inf:
        raise InputError(f"The ceiling is {ceiling_m} m, but it must be a height above zero.")
    check_ground(ground, heights)
    check_classes(classes or {})

    clouds = list_clouds(sources)
    remote_count = sum(isinstance(cloud.location, Address) for cloud in clouds)
    limit = read_within(within, crs, is_remote=remote_count > 0)
    settings = Catalog((), "", 1.0, heights, float(ceiling_m))
    settings = replace(settings, has_size_limit=limit is None and within != EVERYTHING)
    opener = _CatalogOpener(crs, ground, classes or {})
    if settings.has_size_limit and has_too_many_files(remote_count):
        # Plots can still be measured, if a catalogue says which files they need.
        if any(cloud.outline is None for cloud in clouds):
            raise too_much_error(f"has {remote_count:,} files")
    elif limit is None:
        return opener.open_all(settings, [cloud.location for cloud in clouds])
    return opener.open_near(settings, clouds, limit)


@dataclass(frozen=True)
class _CatalogOpener:
    """Makes catalogs of some of a survey's files, and reads no header twice.

    Its methods take ``settings``, which is a catalog that has all but its files.
    """

    crs: str | None
    ground: Paths
    classes: Classes
    headers: dict[Location, FileHeader] = field(default_factory=dict)

    def open_all(self, settings: Catalog, locations: Sequence[Location]) -> Catalog:
        """Return the catalog of these files."""
        from standwise.io.las.references import files_in_one_crs, notes_on_units

        headers, notes = _headers_with_points(self._read(locations))
        unranked, shared_crs, crs_notes = files_in_one_crs(headers, self.crs, self.classes)
        unit_m = unranked[0].unit_m
        near_land = None if settings.land is None else land_boxes(settings.land, unit_m, REACH)
        if any(file.header.octree for file in unranked):
            unranked = in_waiting_threads(partial(_with_sample, area=near_land), unranked)
        unranked, class_notes = _with_tree_classes(unranked, self.classes)
        files = _rank_files(unranked)
        notes += [*notes_on_units(files), *class_notes, *crs_notes]
        catalog = replace(
            settings,
            files=files,
            crs=shared_crs.to_wkt(),
            unit_m=unit_m,
            notes=tuple(map(str, notes)),
        )
        if self.ground in GROUNDS:
            return _with_surface_checked(replace(catalog, ground=str(self.ground)))
        from standwise.io.las.terrain import open_terrain

        terrain = open_terrain(self.ground, shared_crs, catalog.boxes, files[0].z_unit_m)
        return _with_surface_checked(replace(catalog, ground=terrain))

    def open_near(
        self, settings: Catalog, clouds: list[ListedCloud], limit: Within | None
    ) -> Catalog:
        """Return a catalog in which only the files near the land are opened, or else just one.

        The CRS is that of a file on the land, since a national catalogue may have several.
        """
        import shapely

        from standwise.io.las.outlines import nearest_first, outlines_in, with_outlines
        from standwise.io.las.references import files_in_one_crs

        clouds = with_outlines(clouds, self.crs, self.headers)
        candidates = (self._read([cloud.location]) for cloud in nearest_first(clouds, limit))
        first = next((headers for headers in candidates if headers[0].count), None)
        headers, _ = _headers_with_points(first or list(self.headers.values()))
        [file], shared_crs, _ = files_in_one_crs(headers, self.crs, self.classes)
        crs = shared_crs.to_wkt()
        outlines = outlines_in(clouds, crs, file.reprojection.source if file.reprojection else crs)
        locations = [cloud.location for cloud in clouds]
        is_near = np.zeros(len(clouds), np.bool_)
        if limit is not None:
            land = limit.placed(crs, shapely.union_all(outlines))
            settings = replace(settings, land=land, land_name=limit.name)
            shapely.prepare(land)
            is_near = shapely.dwithin(land, outlines, OPENING_REACH_M / file.unit_m)
        is_near[locations.index(file.path)] |= not is_near.any()
        return self._open_marked(settings, locations, outlines, is_near)

    def _open_marked(
        self,
        settings: Catalog,
        locations: list[Location],
        outlines: NDArray,
        is_open: NDArray[np.bool_],
    ) -> Catalog:
        """Return the catalog of the marked files, from which the others can be opened later."""
        catalog = self.open_all(settings, list(compress(locations, is_open)))
        others = np.flatnonzero(~is_open & outlines.astype(bool))
        if not len(others):
            return catalog
        reopen = partial(self._open_further, settings, locations, outlines, is_open, others)
        return replace(catalog, unopened=UnopenedFiles(outlines[others], reopen))

    def _open_further(
        self,
        settings: Catalog,
        locations: list[Location],
        outlines: NDArray,
        is_open: NDArray[np.bool_],
        others: NDArray[np.int64],
        is_wanted: NDArray[np.bool_],
    ) -> Catalog:
        is_open = is_open.copy()
        is_open[others[is_wanted]] = True
        return self._open_marked(settings, locations, outlines, is_open)

    def _read(self, locations: Sequence[Location]) -> list[FileHeader]:
        unread = [location for location in locations if location not in self.headers]
        self.headers.update(zip(unread, read_cloud_headers(unread), strict=True))
        return [self.headers[location] for location in locations]


def _with_sample(file: LidarFile, area: NDArray[np.int64] | None) -> LidarFile:
    """Return an octree that will be read by its nodes with a sample of those in an area.

    A COPC file that is read whole is sampled like any other file.
    """
    octree = file.header.octree
    if octree is None or (area is None and not octree.is_ept):
        return file
    nodes = [] if area is None else nodes_meeting(file, area)
    nodes = nodes or upper_nodes(file.header)
    return replace(file, header=sampled_from(file.header, nodes))


def _with_surface_checked(catalog: Catalog) -> Catalog:
    """Mark a photogrammetric cloud as such, and refuse it if it has no ground to go by."""
    # Nearly all lidar has second returns, and needs no sample to be decoded.
    if all(file.header.has_later_returns for file in catalog.files):
        return catalog
    from standwise.io.las.photogrammetry import review_surface, surface_samples

    if not (samples := surface_samples(catalog.files)):
        return catalog
    paths = [file.path for file in catalog.files]
    note = review_surface(samples, paths, catalog.ground, catalog.heights)
    return replace(catalog, is_surface_only=True, notes=(*catalog.notes, note))


def _with_tree_classes(
    files: list[LidarFile], given: Classes
) -> tuple[list[LidarFile], list[Note]]:
    """Return the files with the classes that hold their trees as vegetation, and notes on those."""
    revised = list(files)
    boxes = np.array([file.box for file in files])
    for delivery in find_deliveries([file.header for file in files], boxes):
        members = [files[position] for position in delivery]
        found = tree_classes(
            [ScaledFile(file.header, file.stored_unit_m, file.z_unit_m) for file in members]
        )
        for position, file, with_trees in zip(delivery, members, found, strict=True):
            if with_trees:
                roles = class_roles(given, file.header.point_format, with_trees)
                revised[position] = replace(file, roles=roles)
    notes = []
    for number in ONCE_RESERVED:
        pairs = zip(files, revised, strict=True)
        if paths := [old.path for old, new in pairs if old.roles[number] != new.roles[number]]:
            notes.append(
                Note(
                    f"Class {number} holds trees rather than structures in {file_names(paths)}, "
                    "and was kept there like unclassified returns."
                )
            )
    return revised, notes


def _headers_with_points(headers: list[FileHeader]) -> tuple[list[FileHeader], list[Note]]:
    """Return the headers of the files that have points, and a note on any that have none."""
    empty = [header.path for header in headers if not header.count]
    if len(empty) == len(headers):
        raise InputError(
            f"There are no points in {file_names(empty)}. Give files that hold returns."
        )
    notes = [Note(f"Skipped for having no points: {file_names(empty)}.")] if empty else []
    return [header for header in headers if header.count], notes


def _rank_files(files: list[LidarFile]) -> tuple[LidarFile, ...]:
    """Return the files in order, each with its ``rank`` and whether it ``overlaps`` another.

    Files with finer coordinates come first, so that the best copy of a shared return is kept.
    """
    files = sorted(files, key=lambda file: file.header.scales)
    boxes = np.array([file.box for file in files])
    ranked = []
    for rank, file in enumerate(files):
        interior = file.box.padded(-round(MAX_ABUTTING_STEPS * file.horizontal_step))
        is_overlapped = interior.meets(boxes)
        is_overlapped[rank] = False
        ranked.append(replace(file, rank=rank, overlaps=bool(is_overlapped.any())))
    return tuple(ranked)
