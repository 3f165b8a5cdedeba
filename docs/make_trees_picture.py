"""Draw docs/images/single_trees.png from a simulated forest: python docs/make_trees_picture.py"""

import tempfile
from pathlib import Path

import laspy
import numpy as np
import rasterio
from matplotlib.figure import Figure

import standwise
from standwise.simulate.forest import grow_forest
from standwise.simulate.scenario import Scenario
from standwise.workflow.demo_files import ORIGIN

SETTINGS = {"area_ha": 3, "stands": 4, "pulse_density": 14, "understorey_share": 1, "seed": 3}
SIDE_M, STRIP_M = 50, 6
ORANGE = "#d55e00"

forest = grow_forest(Scenario(**SETTINGS))
stand = forest.stands.query("understorey").nlargest(1, "top_height_m").iloc[0]
corner = np.round(stand["outline"].centroid.coords[0]) - SIDE_M / 2
west, south = corner + ORIGIN
with tempfile.TemporaryDirectory() as scratch:
    tiles = standwise.write_demo(Path(scratch, "demo"), **SETTINGS).project.parent / "tiles"
    found = standwise.find_trees(tiles, scratch, crowns=True)
    tops, crowns = found.read_tops(), found.read_crowns()
    surfaces = standwise.Surfaces(canopy_height=True, pixel_m=0.5)
    standwise.measure_lidar(tiles, scratch, surfaces=surfaces)
    with rasterio.open(Path(scratch, "canopy_height.tif")) as raster:
        window = raster.window(west, south, west + SIDE_M, south + SIDE_M)
        canopy = raster.read(1, window=window)
    cloud = laspy.read(next(tiles.iterdir()))

x, y = np.asarray(cloud.x) - west, np.asarray(cloud.y) - south
height = np.asarray(cloud.z) - forest.terrain.at(x + corner[0], y + corner[1])
tops = tops.assign(x=tops.geometry.x - west, y=tops.geometry.y - south)
stems = forest.trees.query("dbh_cm >= 7.5")
stems = stems.assign(x=stems["x"] - corner[0], y=stems["y"] - corner[1])
strip = (SIDE_M - STRIP_M) / 2, (SIDE_M + STRIP_M) / 2

figure = Figure(figsize=(11, 5.6), layout="constrained")
above, side = figure.subplots(1, 2, width_ratios=[1.12, 1])
image = above.imshow(canopy, extent=(0, SIDE_M, 0, SIDE_M), cmap="YlGn", vmin=0)
figure.colorbar(image, label="Canopy height (m)", shrink=0.8)
outlines = crowns[~crowns["overtopped"]].translate(-west, -south).boundary
outlines.plot(ax=above, color="white", linewidth=0.7)
above.scatter(
    stems["x"], stems["y"], s=16, c="black", marker="+", lw=0.8, zorder=4, label="True stem"
)
above.hlines(strip, 0, SIDE_M, colors="black", linestyles="dashed", lw=0.8)
in_strip = (strip[0] < y) & (y < strip[1])
side.scatter(x[in_strip], height[in_strip], s=1, c="#6a9a74", lw=0)
for stem in stems[stems["y"].between(*strip)].itertuples():
    side.plot([stem.x] * 2, [0, stem.height_m], c="black", lw=0.6)
for is_overtopped, label, colour in [(False, "Top", "white"), (True, "Overtopped top", ORANGE)]:
    chosen = tops[tops["overtopped"] == is_overtopped]
    style = {"s": 42, "c": colour, "edgecolors": "black", "linewidths": 0.6, "zorder": 3}
    above.scatter(chosen["x"], chosen["y"], label=label, **style)
    chosen = chosen[chosen["y"].between(*strip)]
    side.scatter(chosen["x"], chosen["height_m"], **style)
above.set(xlim=(0, SIDE_M), ylim=(0, SIDE_M), xlabel="East (m)", ylabel="North (m)")
above.set_title("From above, with the crowns")
side.set(xlim=(0, SIDE_M), ylim=(0, 1.15 * canopy.max()), xlabel="East (m)", ylabel="Height (m)")
side.set(aspect="equal", title="From the side, between the dashed lines")
figure.legend(loc="outside lower center", ncols=3, frameon=False)
figure.savefig(Path(__file__).parent / "images" / "single_trees.png", dpi=100, bbox_inches="tight")
