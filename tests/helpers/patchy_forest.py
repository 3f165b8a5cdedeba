"""A forest of any number of stands on a raster, whose density and species lie in patches."""

from types import SimpleNamespace
from unittest.mock import patch

import geopandas as gpd
import numpy as np
import pandas as pd
import rasterio
import shapely
from projects import write_project
from rasterio.features import rasterize
from rasterio.transform import from_origin
from scipy.ndimage import gaussian_filter

from standwise import run
from standwise.estimation.estimates import estimate_areas
from standwise.execution import Compute
from standwise.io.workspace import IN_MEMORY
from standwise.models.areas import Land
from standwise.workflow.publish import deliverables

WEST, SOUTH, CELL_M, CRS = 500_000, 5_000_000, 20, "EPSG:25832"
CELLS_PER_STAND = 36
PRODUCTS = {
    "sawlog": {"min_dbh_cm": 25, "top_cm": 18, "min_length_m": 3, "price": 90},
    "pulp": {"min_dbh_cm": 10, "top_cm": 7, "min_length_m": 2, "price": 30},
}


def write_patchy_forest(
    folder, stands=24, plots=50, species=("Spruce", "Pine", "Birch"), more=None, seed=0, **changes
):
    """Write the inputs, and return the project file. ``more`` may change the table of stands.

    The stands are numbered from west to east. The second is bare, and the third far lower than any
    plot. Besides the trees, the plot sheet has the column ``fuel``.
    """
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(seed)
    side = round(np.sqrt(stands * CELLS_PER_STAND))
    width = side * CELL_M
    land = shapely.box(WEST, SOUTH, WEST + width, SOUTH + width)
    seeds = (WEST, SOUTH) + width * random.random((stands, 2))
    polygons = shapely.voronoi_polygons(shapely.multipoints(seeds), extend_to=land)
    outlines = shapely.intersection(shapely.get_parts(polygons), land)
    outlines = outlines[np.argsort(shapely.get_x(shapely.centroid(outlines)))]
    transform = from_origin(WEST, SOUTH + width, CELL_M, CELL_M)
    stand = rasterize(zip(outlines, range(stands), strict=True), (side, side), transform=transform)

    def patches():
        """A pattern as wide as the plots' spacing, plus an effect of each stand."""
        field = gaussian_filter(random.normal(size=(side, side)), side / np.sqrt(plots))
        return field / field.std() + 0.6 * random.normal(size=stands)[stand]

    height = random.uniform(12, 28, stands)[stand] + random.normal(0, 1, (side, side))
    cover = random.uniform(60, 100, (side, side))
    height[stand == 1], cover[stand == 1], height[stand == 2] = 0, 0, 6
    size = {"width": side, "height": side, "count": 2, "dtype": "float32"}
    with rasterio.open(folder / "lidar.tif", "w", crs=CRS, transform=transform, **size) as raster:
        raster.write(np.array([height, cover], np.float32))
        raster.descriptions = ["p95", "cover"]

    cells = np.divmod(random.choice(np.flatnonzero(height > 8), plots, replace=False), side)
    x, y = rasterio.transform.xy(transform, *cells)
    sheet = pd.DataFrame({"plot_id": range(plots), "x": x, "y": y, "radius_m": 11.28})
    sheet["fuel"] = height[cells] * np.exp(0.2 * patches()[cells] + random.normal(0, 0.2, plots))
    sheet.to_csv(folder / "plots.csv", index=False)
    counts = 1 + random.poisson(0.25 * cover[cells] * np.exp(0.25 * patches()[cells]))
    plot = np.arange(plots).repeat(counts)
    trees = pd.DataFrame({"plot_id": plot})
    trees["height_m"] = height[cells][plot] * random.uniform(0.6, 1.05, len(plot))
    trees["dbh_cm"] = trees["height_m"] * random.uniform(1.0, 1.7, len(plot))
    liking = np.array([1.5 * patches()[cells][plot] - 1.2 * rank for rank in range(len(species))])
    trees["species"] = np.array(species)[(liking + random.gumbel(size=liking.shape)).argmax(axis=0)]
    trees["volume_m3"] = 3.6e-5 * trees["dbh_cm"] ** 2 * trees["height_m"]
    trees.to_csv(folder / "trees.csv", index=False)

    columns = {"stand_id": [f"S{n}" for n in range(stands)], "owner": np.arange(stands) % 3}
    table = gpd.GeoDataFrame(columns, geometry=outlines, crs=CRS)
    (more(table) if more else table).to_file(folder / "stands.gpkg")
    sections = {
        "lidar": {"rasters": ["lidar.tif"]},
        "plots": {"file": "plots.csv"},
        "trees": {"file": "trees.csv", "separator": ","},
        "stands": {"file": "stands.gpkg", "group": "owner"},
        "products": PRODUCTS,
        "model": {"folds": 2},
    }
    return write_project(folder, **sections | changes)


def run_and_keep(project):
    """Run a project, and keep its maps so that its stands can be estimated in other groups."""
    with (
        patch("standwise.workflow.stages.Workspace", return_value=IN_MEMORY),
        patch("standwise.workflow.run.publish", wraps=deliverables.publish) as publish,
        patch.object(deliverables, "write_report", wraps=deliverables.write_report) as write,
    ):
        results = run(project, Compute(workers=1))
    model, _, boundaries, maps, estimates, *_ = publish.call_args.args

    def regrouped(groups):
        """Estimate the stands again, with a group for each list of their positions."""
        stands = boundaries.stands.reset_index(drop=True).assign(group=None)
        for name, members in groups.items():
            stands.loc[members, "group"] = name
        land = Land.of(stands, None, maps.grid)
        return estimate_areas(model.inventory, maps, land, model.presentation.class_width_cm)

    return SimpleNamespace(
        results=results,
        address=(results.folder / "report.html").as_uri(),
        content=write.call_args.args[1],
        model=model,
        stands=boundaries.stands,
        estimates=estimates,
        regrouped=regrouped,
    )
