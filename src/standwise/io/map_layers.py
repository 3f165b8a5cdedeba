"""Write long layers to a GeoPackage in batches, so that they never have to fit in memory."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

_WKB_POINT = np.dtype([("is_little_endian", "u1"), ("kind", "<u4"), ("x", "<f8"), ("y", "<f8")])
"""A point in well-known binary, as in section 8.2 of the OGC's Simple Feature Access."""


def wkb_points(x: NDArray, y: NDArray) -> NDArray[np.object_]:
    """Return each point as well-known binary, many times faster than by way of geometries."""
    points = np.ones(len(x), _WKB_POINT)
    points["x"], points["y"] = x, y
    return points.view(f"V{_WKB_POINT.itemsize}").astype(object)


class LayerWriter:
    """Adds batches of features to one layer of a GeoPackage. The first batch creates the layer."""

    def __init__(self, path: Path, layer: str, geometry_type: str, crs: str | None) -> None:
        self._path, self._layer, self._geometry_type, self._crs = path, layer, geometry_type, crs
        self._exists = False

    def add(self, geometry: NDArray[np.object_], columns: Mapping[str, NDArray]) -> None:
        """Write features, given their well-known binary. A failure becomes an ``OSError``."""
        from pyogrio import raw
        from pyogrio.errors import DataLayerError, DataSourceError

        try:
            raw.write(
                self._path,
                geometry,
                field_data=list(columns.values()),
                fields=list(columns),
                layer=self._layer,
                driver="GPKG",
                geometry_type=self._geometry_type,
                crs=self._crs,
                append=self._exists,
                dataset_options=None if self._path.exists() else {"VERSION": "1.3"},
            )
        except (DataLayerError, DataSourceError) as error:
            # GDAL's own message can be a page of SQL.
            raise OSError(None, "the map layer could not be saved", str(self._path)) from error
        self._exists = True
