"""Accuracy of the classified terrain, against that of the delivered ground.

    python benchmarks/lidar_ground.py [--shifts N]

Each cloud loses its classes and goes through `measure_lidar` with default settings. The reference
is SciPy's linear interpolation of its delivered ground, on a 1 m grid from 5 m inside the edge.
`--shifts` repeats that with the cloud moved against the squares in which it is classified.
"""

import argparse
import tempfile
from pathlib import Path

import laspy
import numpy as np
import rasterio
from lidar_data import DATA
from scipy.interpolate import LinearNDInterpolator

from standwise import Compute, Surfaces, measure_lidar

LIDAR = DATA / "data/lidar"
LASR_RMSE_M = {
    DATA / "data/chablais/chablais3.laz": 0.09,
    LIDAR / "Topography.laz": 0.29,
    LIDAR / "bcts/bcts_1.laz": 0.22,
    LIDAR / "hj_andrews/RS07.laz": 0.38,
    LIDAR / "hj_andrews/RS08.laz": 0.50,
    LIDAR / "hj_andrews/RS16.laz": 0.38,
}
GROUPS = {
    "Forests, target 0.25": list(LASR_RMSE_M),
    "ISPRS samples, target 1.2": sorted(LIDAR.glob("isprs/*.laz")),
    "Other forests": [LIDAR / "Megaplot.laz", *sorted(LIDAR.glob("bcts/bcts_[234].laz"))],
}
RIM_M = 5


def terrain_errors(path: Path, shift: np.ndarray) -> np.ndarray:
    """NaN where no terrain was found."""
    las = laspy.convert(laspy.read(path), file_version="1.2")
    ground = las.xyz[np.isin(las.classification, [2, 9])] - las.header.mins * [1, 1, 0]
    las.classification[:] = 1
    las.header.offsets = las.points.offsets = las.header.offsets + np.append(shift, 0)
    with tempfile.TemporaryDirectory() as folder:
        las.write(raw := Path(folder, "raw.las"))
        surfaces = Surfaces(terrain=True)
        measure_lidar(raw, folder, crs="EPSG:32632", surfaces=surfaces, compute=Compute(1))
        with rasterio.open(Path(folder, "terrain.tif")) as raster:
            found = raster.read(1)
            x, y = np.reshape(raster.xy(*np.indices(found.shape)), (2, *found.shape))
    x, y = x - np.min(las.x), y - np.min(las.y)
    reference = LinearNDInterpolator(ground[:, :2], ground[:, 2])(x, y)
    inner = (np.minimum(x, np.ptp(las.x) - x) > RIM_M) & (np.minimum(y, np.ptp(las.y) - y) > RIM_M)
    return (found - reference)[inner & ~np.isnan(reference)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--shifts", type=int, default=0)
    shifts = np.random.default_rng(0).uniform(0, 100, (parser.parse_args().shifts, 2))
    for title, paths in GROUPS.items():
        rows = []
        for path in paths:
            errors = [terrain_errors(path, shift) for shift in [np.zeros(2), *shifts]]
            rows.append([np.sqrt(np.nanmean(error**2)) for error in errors])
            peer = f", lasR {LASR_RMSE_M[path]:.2f}" if path in LASR_RMSE_M else ""
            print(
                f"  {path.stem:<12} RMSE {np.round(rows[-1], 2)} m{peer}, bias "
                f"{np.nanmean(errors[0]):+.2f} m, no data {np.isnan(errors[0]).mean():.1%}"
            )
        print(f"{title}: mean RMSE {np.mean(rows, axis=0).round(2)} m", flush=True)


if __name__ == "__main__":
    main()
