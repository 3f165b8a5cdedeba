"""Any raster that GDAL reads, window by window, on its own pixels."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from standwise.errors import InputError
from standwise.io.metric_rasters import SURE_FILLS, opened_raster


@dataclass(frozen=True)
class ImageHeader:
    path: Path
    crs: str | None
    names: dict[int, str]
    """By the number of each band but an alpha band; empty for one that has none."""
    has_palette: bool

    @classmethod
    def read(cls, path: Path) -> Self:
        if not path.exists():
            raise InputError(
                f"The raster {path} does not exist. Give the path of one file; for a set of tiles, "
                "that of a VRT of them."
            )
        with opened_raster(path) as raster:
            if not raster.count or raster.transform.is_identity:
                raise InputError(
                    f"{path} has no bands with a place on the ground. Save it as a GeoTIFF with "
                    "its coordinates."
                )
            kinds = [kind.name for kind in raster.colorinterp]
            bands = zip(raster.indexes, raster.descriptions, kinds, strict=True)
            names = {band: (name or "").strip() for band, name, kind in bands if kind != "alpha"}
            crs = raster.crs.to_wkt() if raster.crs else None
        return cls(path.absolute(), crs, names, "palette" in kinds)


def read_pixels(raster: Any, bands: list[int], window: tuple[slice, slice]) -> NDArray[np.float64]:
    """Pixels, row after row, by bands, with the file's scale and offset. NaN is no data."""
    spans = tuple((span.start, span.stop) for span in window)
    values = np.empty(((spans[0][1] - spans[0][0]) * (spans[1][1] - spans[1][0]), len(bands)))
    # Sentinel-2 and Landsat fill with zero, and their files often do not say so.
    is_blank = np.full(len(values), len(bands) > 2 and set(raster.dtypes) == {"uint16"})
    for column, band in enumerate(bands):  # one at a time, as those of a VRT may differ in type
        read = raster.read(band, window=spans, masked=True)
        stored = read.data.ravel()
        is_gap = np.ma.getmaskarray(read).ravel() | np.isin(stored, SURE_FILLS)
        found = stored * np.float64(raster.scales[band - 1]) + raster.offsets[band - 1]
        values[:, column] = np.where(is_gap | ~(np.abs(found) < 1e30), np.nan, found)
        is_blank &= stored == 0
    values[is_blank] = np.nan
    return values
