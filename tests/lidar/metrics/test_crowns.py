"""Tree tops and crowns, checked on surfaces and plantations whose trees are known."""

import numpy as np
import pandas as pd
import pytest
from scanned_trees import returns_of, scan_plantation
from scipy import ndimage

from standwise.errors import InputError
from standwise.lidar.metrics import compute_metrics, metric_names
from standwise.lidar.metrics.crowns import PROMINENCE_M, find_peaks
from standwise.lidar.metrics.surface import CanopySurfaces, grey_closing

NAMES = [name for name in metric_names("all") if name.startswith(("top_", "crown_", "surface_"))]


def crown_table(units):
    return pd.DataFrame(compute_metrics(returns_of(units), NAMES), columns=NAMES)


def plantations(count, density, seed=0, **shape):
    rng = np.random.default_rng(seed)
    return [scan_plantation(rng, density, **shape) for _ in range(count)]


def dense_scan(surface):
    """Return a 20 m square unit with a return every 10 cm on the height ``surface(x, y)``."""
    x, y = np.reshape(np.meshgrid(*[np.arange(-9.95, 10, 0.1)] * 2), (2, -1))
    return {"x": x, "y": y, "height": np.maximum(surface(x, y), 0)}


def test_peaks_and_their_prominence_equal_those_found_by_flooding():
    noise = np.random.default_rng(0).normal(10, 1, (30, 30))
    raster = np.pad(ndimage.gaussian_filter(noise, 1), 1, constant_values=-np.inf).astype("f4")
    peaks, basin = find_peaks(CanopySurfaces(32, *[raster.ravel()] * 3))

    maxima = np.flatnonzero((ndimage.maximum_filter(raster, 3) == raster) & (raster > 0))
    np.testing.assert_array_equal(peaks.pixel, maxima)
    assert (raster.flat[peaks.pixel[basin]] >= raster.ravel()).all()
    prominence = raster.flat[maxima].astype(float)
    for level in np.sort(raster[raster > 0]):
        islands = ndimage.label(raster >= level, np.ones((3, 3)))[0].flat[maxima]
        summits = raster.flat[maxima]
        overtopped = ((islands[:, None] == islands) & (summits[:, None] < summits)).any(axis=1)
        joined = overtopped & (islands > 0)
        prominence[joined] = summits[joined] - level
    np.testing.assert_allclose(
        peaks.strength, np.interp(prominence, PROMINENCE_M, (0, 1)), atol=1e-5
    )


@pytest.mark.parametrize("radius", [1, 2])
def test_pits_are_closed_as_scipy_closes_them(radius):
    raster = np.random.default_rng(1).random((30, 30), np.float32)
    closed = grey_closing(raster.ravel(), 30, radius).reshape(30, 30)
    inner = (slice(4, -4),) * 2
    np.testing.assert_array_equal(
        closed[inner], ndimage.grey_closing(raster, 2 * radius + 1)[inner]
    )


def test_two_lone_trees_are_measured():
    def two_domes(x, y):
        tall, short = np.hypot(x - 4, y - 4), np.hypot(x + 4, y + 4)
        return (tall < 3) * (25 - 0.5 * tall**2) + (short < 2) * (8 - 0.5 * short**2)

    row = crown_table([dense_scan(two_domes)]).iloc[0]
    one_tree = 1e4 / 18**2
    assert row["top_density"] == pytest.approx(2 * one_tree, rel=0.02)
    classes = row[["top_density_below_10", "top_density_above_20", "top_density_above_30"]]
    np.testing.assert_allclose(classes, [one_tree, one_tree, 0], rtol=0.02)
    np.testing.assert_allclose(row[["top_height_mean", "top_height_sd"]], [16.5, 8.5], atol=0.05)
    assert row["top_height_weighted"] == pytest.approx((9 * 25 + 4 * 8) / 13, abs=0.5)
    assert row["top_height_squares"] == pytest.approx((25**2 + 8**2) * one_tree, rel=0.02)
    # A pixel with any part of a crown in it is crown, which adds a fifth of a metre to the radius.
    assert row["crown_area"] == pytest.approx(np.pi * (3.2**2 + 2.2**2) / 2, rel=0.08)
    assert row["crown_cover"] == pytest.approx(100 * 2 * row["crown_area"] / 18**2, rel=0.02)
    assert row["crown_volume"] == pytest.approx(np.pi * (3.2**2 * 23 + 2.2**2 * 7) / 2, rel=0.08)


def test_the_flank_of_a_tree_outside_is_not_a_top():
    row = crown_table([dense_scan(lambda x, y: 30 - 2 * np.hypot(x - 12, y))]).iloc[0]
    assert row["top_density"] == 0
    assert row["crown_cover"] > 10
    assert row["top_height_mean"] == pytest.approx(26, abs=0.3)


@pytest.mark.parametrize(("density", "tolerance"), [(1, 0.2), (3, 0.15), (10, 0.06), (50, 0.06)])
@pytest.mark.parametrize(("spacing_m", "cone"), [(5, 2.5), (8, 1.0)])
def test_trees_are_counted_at_any_density_of_returns(density, tolerance, spacing_m, cone):
    means = crown_table(plantations(16, density, spacing_m=spacing_m, cone=cone)).mean()
    assert means["top_density"] == pytest.approx(1e4 / spacing_m**2, rel=tolerance)
    assert means["top_height_mean"] == pytest.approx(22, abs=0.4 + 2 / density**0.5)


@pytest.mark.parametrize("density", [2, 10])
def test_a_circle_and_a_square_mean_the_same(density):
    square, circle = (
        crown_table(plantations(40, density, outline=o)) for o in ("square", "circle")
    )
    names = ["top_density", "top_height_mean", "crown_area", "crown_volume", "surface_mean"]
    np.testing.assert_allclose(circle[names].mean(), square[names].mean(), rtol=0.03)


def test_a_partly_scanned_cell_keeps_its_density():
    halves = [
        {name: values[unit["x"] + unit["y"] < 4] for name, values in unit.items()}
        for unit in plantations(30, 10)
    ]
    assert crown_table(halves)["top_density"].mean() == pytest.approx(400, rel=0.05)


@pytest.mark.parametrize("density", [2, 20])
def test_one_high_outlier_changes_little(density):
    units = plantations(20, density)
    with_outlier = [unit | {"height": np.append(57, unit["height"][1:])} for unit in units]
    before, after = crown_table(units), crown_table(with_outlier)
    assert (after["top_density_above_30"] == 0).all()
    np.testing.assert_allclose(after["top_density"], before["top_density"], atol=35)
    np.testing.assert_allclose(after["top_height_mean"], before["top_height_mean"], atol=0.3)


def test_a_centimetre_of_height_changes_little():
    rng = np.random.default_rng(2)
    units = plantations(30, 8)
    moved = [u | {"height": u["height"] + rng.uniform(-0.01, 0.01, len(u["x"]))} for u in units]
    before, after = crown_table(units), crown_table(moved)
    np.testing.assert_allclose(after["top_density"], before["top_density"], rtol=0.03)
    np.testing.assert_allclose(after["top_height_mean"], before["top_height_mean"], atol=0.05)
    np.testing.assert_allclose(after["surface_mean"], before["surface_mean"], atol=0.01)


def test_open_ground_has_no_trees_and_a_sliver_no_data():
    ground = plantations(1, 5)[0]
    ground["height"] = np.random.default_rng(3).normal(0.1, 0.1, len(ground["x"]))
    sliver = {"x": np.linspace(-9, 9, 50), "y": np.zeros(50), "height": np.full(50, 20)}
    bare, thin = crown_table([ground, sliver]).drop(columns=["surface_mean", "surface_sd"]).iloc
    assert (bare == 0).all()
    assert thin.isna().all()


def test_a_vast_unit_is_refused():
    with pytest.raises(InputError, match="50000 m from its centre"):
        crown_table([{"x": [-5e4, 5e4], "y": [0, 0], "height": [5, 5]}])
