"""Any raster that GDAL reads, window by window, on its own pixels."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from rasterio.enums import MaskFlags

from standwise.errors import InputError
from standwise.io.image_gaps import ImageGaps, is_alpha
from standwise.io.metric_rasters import SURE_FILLS, opened_raster


@dataclass(frozen=True)
class ImageHeader:
    path: Path
    crs: str | None
    names: dict[int, str]
    """By the number of each band but an alpha band; empty for one that has none."""
    has_palette: bool
    alpha_bands: tuple[int, ...]
    false_alpha_bands: tuple[int, ...]
    """Bands of data that are labelled alpha."""

    @property
    def names_without_false_alpha(self) -> dict[int, str]:
        """The bands as a GIS shows them, which a project may have named or a model counted."""
        return {n: name for n, name in self.names.items() if n not in self.false_alpha_bands}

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
            alpha = tuple(band for band in raster.indexes if is_alpha(raster, band))
            bands = zip(raster.indexes, raster.descriptions, strict=True)
            names = {band: (name or "").strip() for band, name in bands if band not in alpha}
            false_alpha = tuple(band for band in names if kinds[band - 1] == "alpha")
            crs = raster.crs.to_wkt() if raster.crs else None
        return cls(path.absolute(), crs, names, "palette" in kinds, alpha, false_alpha)


def read_pixels(
    raster: Any, bands: list[int], window: tuple[slice, slice], gaps: ImageGaps
) -> NDArray[np.float64]:
    """Read pixels, row after row, by bands, with the file's scale and offset. NaN is no data."""
    spans = tuple((span.start, span.stop) for span in window)
    values = np.empty(((spans[0][1] - spans[0][0]) * (spans[1][1] - spans[1][0]), len(bands)))
    is_blank = np.full(len(values), gaps.zero_in_all_bands)
    for column, band in enumerate(bands):  # one at a time, as those of a VRT may differ in type
        # GDAL would mask by any band that it has labelled alpha, even by near infrared.
        is_masked = MaskFlags.alpha not in raster.mask_flag_enums[band - 1]
        read = raster.read(band, window=spans, masked=is_masked)
        stored = np.ma.getdata(read).ravel()
        is_gap = np.ma.getmaskarray(read).ravel() | np.isin(stored, SURE_FILLS)
        if band in gaps.zero_bands:
            is_gap |= stored == 0
        found = stored * np.float64(raster.scales[band - 1]) + raster.offsets[band - 1]
        values[:, column] = np.where(is_gap | ~(np.abs(found) < 1e30), np.nan, found)
        is_blank &= stored == 0
    for band in gaps.alpha_bands:
        is_blank |= raster.read(band, window=spans).ravel() == 0
    values[is_blank] = np.nan
    return values
