"""Tell the folders of two flights over the same land apart by their dates, for ``init``."""

from datetime import timedelta

import shapely

from standwise.cloud import MAX_ACQUISITION_GAP_DAYS
from standwise.sources.clouds.flight_dates import MIN_REPLACED_SHARE
from standwise.workflow.inputs.folder import LidarFolder, choose_lidar

MIN_COMMON_SHARE = 0.5
"""Two flights are of the same land if this share of the smaller one lies on the larger."""


def split_flights(folders: list[LidarFolder]) -> tuple[list[LidarFolder], list[LidarFolder]]:
    """Return the folders from which to make the inventory, and those of the flight before it.

    An older folder is among the first too if the newest flight leaves much of its land uncovered.
    Folders that have no date, or that lie beside the newest flight, are only among the first.
    """
    dates = {folder.path: flown for folder in folders if (flown := folder.dates)}
    dated = [folder for folder in folders if folder.path in dates]

    def last_flight(candidates: list[LidarFolder]) -> list[LidarFolder]:
        """Return the newest folders, and all that follow each other closely back from those."""
        flight: list[LidarFolder] = []
        gap = timedelta(days=MAX_ACQUISITION_GAP_DAYS)
        for folder in sorted(candidates, key=lambda folder: dates[folder.path].last, reverse=True):
            if flight and dates[folder.path].last + gap < dates[flight[-1].path].first:
                break
            flight.append(folder)
        return [folder for folder in candidates if folder in flight]

    newest = last_flight(dated)
    covered = shapely.union_all([folder.footprint for folder in newest])
    older, replaced = [], []
    for folder in (folder for folder in dated if folder not in newest):
        footprint = folder.footprint
        common_area = footprint.intersection(covered).area
        if common_area > MIN_COMMON_SHARE * min(footprint.area, covered.area):
            older.append(folder)
        if common_area > MIN_REPLACED_SHARE * footprint.area:
            replaced.append(folder)
    kept = [folder for folder in folders if folder not in replaced]
    return kept, choose_lidar(last_flight(older))
