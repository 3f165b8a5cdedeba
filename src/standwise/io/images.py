"""Read the header and the pixels of any raster that GDAL reads, such as a satellite image."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from standwise.errors import InputError
from standwise.io.image_gaps import ImageGaps, is_alpha
from standwise.io.metric_rasters import MAX_VALUE, SURE_FILLS, opened_raster


@dataclass(frozen=True)
class ImageHeader:
    """What a raster's header says about its CRS and bands. Bands are numbered from 1."""

    path: Path
    crs: str | None
    names: dict[int, str]
    """The name of each band of data, by its number. It is empty for a band that has none."""
    has_palette: bool
    """Whether the file has a colour table, as maps of classes often do."""
    alpha_bands: tuple[int, ...]
    """The bands that say which pixels are transparent."""
    false_alpha_bands: tuple[int, ...]
    """The bands of data that are wrongly labelled alpha, as near infrared often is."""

    @property
    def names_without_false_alpha(self) -> dict[int, str]:
        """The bands as a GIS shows them, which a project may have named or a model counted."""
        return {
            band: name for band, name in self.names.items() if band not in self.false_alpha_bands
        }

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read the header of a raster, which must have bands and a place on the ground."""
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
    """Read a window of an open raster as an array of pixels, row after row, by bands.

    The file's scale and offset are applied, and NaN stands for no data.
    """
    from rasterio.enums import MaskFlags

    rows, columns = window
    spans = ((rows.start, rows.stop), (columns.start, columns.stop))
    values = np.empty(((rows.stop - rows.start) * (columns.stop - columns.start), len(bands)))
    # A blank pixel has no data in any band. If zeros in all bands mark one, every pixel starts as
    # blank, and stays so only while each band is zero there.
    is_blank = np.full(len(values), gaps.zero_in_all_bands)
    # Bands are read one at a time, as those of a VRT may differ in type.
    for column, band in enumerate(bands):
        # GDAL would mask by any band that it has labelled alpha, even by near infrared.
        is_masked = MaskFlags.alpha not in raster.mask_flag_enums[band - 1]
        read = raster.read(band, window=spans, masked=is_masked)
        stored = np.ma.getdata(read).ravel()
        is_gap = np.ma.getmaskarray(read).ravel() | np.isin(stored, SURE_FILLS)
        if band in gaps.zero_bands:
            is_gap |= stored == 0
        scaled = stored * np.float64(raster.scales[band - 1]) + raster.offsets[band - 1]
        values[:, column] = np.where(is_gap | ~(np.abs(scaled) < MAX_VALUE), np.nan, scaled)
        is_blank &= stored == 0
    for band in gaps.alpha_bands:
        is_blank |= raster.read(band, window=spans).ravel() == 0
    values[is_blank] = np.nan
    return values
