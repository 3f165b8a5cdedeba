"""Find the files that paths, folders and patterns stand for, and take their fingerprints."""

import glob
import hashlib
import os
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from standwise.errors import InputError
from standwise.io.manifests import read_manifests
from standwise.io.remote.address import Location, as_location, refuse_address
from standwise.notes import listing

Paths = str | os.PathLike[str] | Location | Iterable[str | os.PathLike[str] | Location]
CLOUD_SUFFIXES = (".las", ".laz")
RASTER_SUFFIXES = (".asc", ".img", ".vrt", ".tiff", ".tif")


def as_paths(given: Paths) -> list[Path]:
    """Return one path, or several, as a list. An address is refused."""
    locations = as_locations(given)
    for location in locations:
        refuse_address(location)
    return [location for location in locations if isinstance(location, Path)]


def as_locations(given: Paths) -> list[Location]:
    """Return one path or address, or several, as a list."""
    is_single = isinstance(given, str | os.PathLike) or not isinstance(given, Iterable)
    return list(map(as_location, [given] if is_single else given))  # type: ignore[arg-type]


def find_files(
    sources: Paths, suffixes: Sequence[str], kind: str, nested: bool = False
) -> list[Path]:
    """Return the files with these suffixes that some files, folders or patterns stand for.

    Each file comes once, in an order that does not depend on how they were listed. ``kind`` names
    the files in errors, as in "lidar". With ``nested``, a folder includes its sub-folders, except
    for hidden ones and Standwise's own results.
    """
    if not (listed := as_paths(sources)):
        raise InputError(f"No {kind} files were given. Give files, folders or patterns.")
    by_resolved_path: dict[Path, Path] = {}
    for source in listed:
        files = _expand(source.expanduser(), suffixes)
        if nested and source.expanduser().is_dir():
            files += _in_sub_folders(source.expanduser(), suffixes)
        if not files and not source.exists() and not _is_pattern(source):
            raise InputError(f"The {kind} file or folder {source} does not exist. Check the path.")
        if not files:
            hint = f"; for sub-folders, use a pattern such as 'folder/**/*{suffixes[-1]}'"
            raise InputError(
                f"There is no {' or '.join(suffixes)} file in {source}. Check the path"
                f"{'' if nested and source.is_dir() else hint}."
            )
        by_resolved_path |= {path.resolve(): path.absolute() for path in files}
    return sorted(by_resolved_path.values())


def _is_pattern(path: Path) -> bool:
    return any(sign in str(path) for sign in "*?[")


def _expand(source: Path, suffixes: Sequence[str]) -> list[Path]:
    """Return the files that one file, folder or pattern stands for."""
    if source.is_file():
        return [source]
    if source.is_dir():
        pattern = Path(glob.escape(str(source)), "*")
    else:
        # Folders that exist are taken literally, so that brackets in their names do no harm.
        base = next((folder for folder in source.parents if folder.is_dir()), Path())
        pattern = Path(glob.escape(str(base)), source.relative_to(base))
        # A delivery may mix .laz and .LAZ, and *.laz must not lose half of it.
        if source.suffix.lower() in suffixes and _is_pattern(source):
            any_case = "".join(
                f"[{letter.lower()}{letter.upper()}]" for letter in source.suffix[1:]
            )
            pattern = pattern.with_suffix(f".{any_case}")
    matches = map(Path, glob.glob(str(pattern), recursive=True))  # noqa: PTH207
    return [path for path in matches if path.suffix.lower() in suffixes and not path.is_dir()]


def _in_sub_folders(folder: Path, suffixes: Sequence[str]) -> list[Path]:
    """Return the files in a folder's sub-folders, except those that a command wrote."""
    files = _expand(folder / "*" / "**" / "*", suffixes)
    parents = {parent for path in files for parent in path.parents} - {folder, *folder.parents}
    # Only what a command wrote is left out: people also send results to the folder of their tiles.
    results = {
        parent / name
        for parent in parents
        for manifest in read_manifests(parent, "*")
        for name in manifest
    }
    return [path for path in files if path not in results]


def file_names(paths: Iterable[Location]) -> str:
    """Return the names of the first few files, for a message."""
    return listing((path.name for path in dict.fromkeys(paths)), limit=5)


def raster_files(path: Path) -> list[Path]:
    """Return the files that GDAL reads for a raster: side files, and all behind nested VRTs.

    Rasters that cannot be opened are listed too; whatever reads them reports that.
    """
    import rasterio

    files, waiting = {path.resolve()}, [path]
    while waiting:
        with (
            suppress(rasterio.errors.RasterioError),
            warnings.catch_warnings(action="ignore"),
            rasterio.open(waiting.pop()) as raster,
        ):
            new = {Path(name).resolve() for name in raster.files} - files
            files |= new
            # Only a VRT has rasters behind it, and opening a grid of text would scan it all.
            if raster.driver == "VRT":
                waiting += [file for file in new if file.suffix != ".xyz" and file.is_file()]
    return sorted(files)


def fingerprint(path: Path) -> str:
    """Return the SHA-256 of a file. That of a shapefile, a VRT or a folder covers all its parts."""
    parts = [path]
    if path.is_dir():
        parts = list(path.rglob("*"))
    elif path.suffix.lower() == ".shp":
        parts = [part for part in path.parent.iterdir() if part.stem == path.stem]
    elif path.suffix.lower() == ".vrt":
        parts = raster_files(path)
    digest = hashlib.sha256()
    for part in sorted(filter(Path.is_file, parts)):
        with part.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()
