"""Find the point clouds that paths, addresses, prefixes and catalogues stand for.

A *prefix* is a folder of a bucket. A *catalogue* is a virtual point cloud or a STAC item collection
(see ``stac``). An EPT tree counts as one cloud, and the LAZ files of its nodes are never listed.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from standwise.errors import InputError
from standwise.execution import in_waiting_threads
from standwise.io.files import CLOUD_SUFFIXES, RASTER_SUFFIXES, Paths, as_locations, find_files
from standwise.io.las.ept import EPT_NAME, read_ept_header
from standwise.io.las.header import FileHeader, read_header
from standwise.io.las.stac import ListedCloud, read_stac
from standwise.io.remote.address import Address, Location, refuse_address, resolved
from standwise.io.remote.fetching import FetchError, list_bucket, read_whole

CATALOGUE_SUFFIXES = (".vpc", ".json", ".geojson")
NODE_FOLDER = "ept-data"


def list_clouds(sources: Paths) -> list[ListedCloud]:
    """Return each cloud once, in an order that does not depend on how they were given."""
    paths, clouds = [], []
    given = as_locations(sources)
    for source in given:
        if isinstance(source, Address):
            clouds += _remote_clouds(source)
        elif source.suffix.lower() in CATALOGUE_SUFFIXES or (source / EPT_NAME).is_file():
            clouds += _local_catalogues(source)
        else:
            paths.append(source)
    if paths or not given:
        files = find_files(paths, CLOUD_SUFFIXES, "lidar", nested=True)
        trees = {
            file: tree
            for file in set(files) - {path.expanduser().absolute() for path in paths}
            if (tree := _tree_of(file)) and isinstance(tree, Path) and tree.is_file()
        }
        clouds += [ListedCloud(trees.get(file, file)) for file in files]
    by_identity = {resolved(cloud.location): cloud for cloud in clouds}
    return sorted(by_identity.values(), key=lambda cloud: cloud.location.parts)


def read_cloud_headers(locations: Sequence[Location], is_glance: bool = False) -> list[FileHeader]:
    """Read the headers of LAS files and EPT trees. ``is_glance`` is as in ``read_header``."""

    def read(location: Location) -> FileHeader:
        is_tree = location.name == EPT_NAME
        return read_ept_header(location) if is_tree else read_header(location, is_glance)

    if any(isinstance(location, Address) for location in locations):
        return in_waiting_threads(read, locations)
    return list(map(read, locations))


def _local_catalogues(source: Path) -> list[ListedCloud]:
    """Return the clouds of a tree's folder, or of a file or a pattern that names JSON files."""
    if source.is_dir():
        source /= EPT_NAME
    files = find_files(source, CATALOGUE_SUFFIXES, "lidar")
    return [cloud for file in files for cloud in _clouds_in(file)]


def _remote_clouds(address: Address) -> list[ListedCloud]:
    if address.suffix.lower() in RASTER_SUFFIXES:
        refuse_address(address)
    is_pattern = "*" in address.path
    if address.is_in_bucket:
        is_file = address.suffix.lower() in CLOUD_SUFFIXES + CATALOGUE_SUFFIXES and not is_pattern
        return _clouds_in(address) if is_file else _clouds_under(address)
    if is_pattern or not address.key or address.key.endswith("/"):
        return [_tree_in_web_folder(address)]
    return _clouds_in(address)


def _clouds_in(file: Location) -> list[ListedCloud]:
    """Return the clouds that a catalogue lists, or else the file itself."""
    is_catalogue = file.suffix.lower() in CATALOGUE_SUFFIXES and file.name != EPT_NAME
    is_search = isinstance(file, Address) and file.name in ("items", "search")
    return read_stac(file) if is_catalogue or is_search else [ListedCloud(file)]


def _tree_in_web_folder(folder: Address) -> ListedCloud:
    """Return the EPT tree in a folder of a web server, which is all that can be found there."""
    try:
        read_whole(folder / EPT_NAME)
    except FetchError as error:
        raise InputError(
            f"The files in {folder} cannot be listed, as it is on a web server. Give the address "
            f"of each file, of a virtual point cloud, or of a bucket. It may be an EPT tree, but: "
            f"{error}"
        ) from error
    return ListedCloud(folder / EPT_NAME)


def _clouds_under(prefix: Address) -> list[ListedCloud]:
    """Return the clouds under a prefix, with its sub-folders, or those that match a pattern."""
    if "*" in prefix.path:
        folder = replace(prefix, path=prefix.path.partition("*")[0].rpartition("/")[0])
        files = [file for file in list_bucket(folder) if _matches(file.key, prefix.key)]
    else:
        # A tree may have millions of nodes, which need not be listed.
        files = [file for file in list_bucket(prefix, nested=False) if file.name == EPT_NAME]
        files = files or list_bucket(prefix)
    trees = {file for file in files if file.name == EPT_NAME}
    clouds = [
        file
        for file in files
        if file.suffix.lower() in CLOUD_SUFFIXES
        and _tree_of(file) not in trees
        and not _is_hidden(file.parts[len(prefix.parts) - ("*" in prefix.path) :])
    ]
    if not (clouds or trees):
        raise InputError(f"There is no .las or .laz file in {prefix}. Check the address.")
    return [ListedCloud(location) for location in (*clouds, *trees)]


def _matches(key: str, pattern: str) -> bool:
    """Return whether a key matches a pattern, in which only ``**`` crosses folders.

    >>> [_matches(key, "a/*.laz") for key in ("a/1.LAZ", "a/b/1.laz")]
    [True, False]
    >>> [_matches(key, "a/**/*.laz") for key in ("a/1.laz", "a/b/1.laz")]
    [True, True]
    """
    key, pattern = (re.sub(r"\.\w+$", lambda end: end[0].lower(), text) for text in (key, pattern))
    if "**" in pattern:
        return fnmatchcase(key, pattern) or fnmatchcase(key, pattern.replace("**/", ""))
    return key.count("/") == pattern.count("/") and fnmatchcase(key, pattern)


def _is_hidden(names: Iterable[str]) -> bool:
    return any(name.startswith(".") for name in names)


def _tree_of(file: Location) -> Location | None:
    """Return the ``ept.json`` that a file would have if it were a node of a tree."""
    return file.parent.parent / EPT_NAME if file.parent.name == NODE_FOLDER else None
