"""Guessing which rasters of a folder show the canopy, so that ``init`` can draft a project.

A raster's *role* is told by the words in its name, or else in the names of its folders: it holds
the canopy's ``height``, the elevation of its ``surface``, or the ``terrain``.
"""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from standwise.io.files import RASTER_SUFFIXES
from standwise.sources.canopy.tiles import as_canopy_tile, describe_tile
from standwise.workflow.inputs.folder import FoundRaster

_WORDS_FOR_ROLE = {
    "other": "mask masque intensity slope aspect hillshade ortho ndvi cover density",
    "terrain": "dtm dem mnt dgm mdt terrain ground",
    "surface": "dsm mns dom mds surface",
    "height": "chm ndsm ndom mnh mnc vhm mdc canopy height heights",
}
"""The usual words for each role, in several languages. The first role that matches counts."""


@dataclass(frozen=True)
class FoundCanopy:
    """The rasters that seem to show the canopy."""

    files: list[FoundRaster]
    are_elevations: bool
    terrain: list[Path]


def find_canopy(folder: Path, files: list[Path], metrics: list[FoundRaster]) -> FoundCanopy | None:
    """Return a folder's canopy rasters, unless it has none, or has ``metrics`` that are others.

    Heights are preferred to a surface, and either to fine rasters whose names tell nothing.
    """
    by_role: dict[str | None, list[Path]] = defaultdict(list)
    for path in files:
        role = (
            _role(path.relative_to(folder)) if path.suffix.lower() in RASTER_SUFFIXES else "other"
        )
        if role == "terrain" or (role != "other" and as_canopy_tile(path)):
            by_role[role].append(path)
    named = {*by_role["height"], *by_role["surface"], *by_role["terrain"]}
    chosen = by_role["height"] or by_role["surface"] or by_role[None]
    if not chosen or any(raster.path not in named for raster in metrics):
        return None
    # A virtual raster stands for the tiles beside it.
    chosen = [path for path in chosen if path.suffix.lower() == ".vrt"] or chosen
    rasters = [FoundRaster(path, (None,), describe_tile(path)[1] is not None) for path in chosen]
    return FoundCanopy(rasters, chosen[0] in by_role["surface"], by_role["terrain"])


def shortest_listing(paths: list[Path], files: list[Path]) -> list[Path]:
    """Return the paths, with a pattern in place of several that are all of their kind in a folder.

    >>> tiles = [Path("chm/a.tif"), Path("chm/b.tif")]
    >>> [path.as_posix() for path in shortest_listing(tiles, [*tiles, Path("chm/notes.txt")])]
    ['chm/*.tif']
    """
    listed, kept = [], set(paths)
    for pattern in dict.fromkeys(map(_pattern, paths)):
        matching = [path for path in files if _pattern(path) == pattern]
        is_whole = len(matching) > 1 and kept.issuperset(matching)
        listed += [pattern] if is_whole else [path for path in matching if path in kept]
    return listed


def _pattern(path: Path) -> Path:
    return path.with_name(f"*{path.suffix.lower()}")


def _role(relative: Path) -> str | None:
    """Return the role that a raster's name tells, or else that of its nearest folder that does."""
    for name in (relative.stem, *reversed(relative.parent.parts)):
        words = set(re.findall(r"[a-z]+", name.lower()))
        for role, known in _WORDS_FOR_ROLE.items():
            if words.intersection(known.split()):
                return role
    return None
