"""LAS and LAZ files as people bring them. Each gives the right result or a clear message."""

import io

import laspy
import lazrs
import numpy as np
import pyproj
import pytest
from clouds import (
    CRS,
    SOUTH,
    WEST,
    by_centre,
    cells_of,
    circles,
    forest,
    geo_keys,
    measure,
    patch,
    write,
)
from pandas.testing import assert_frame_equal

from standwise.cloud import GROUND, RETURN_NUMBER, TICKS
from standwise.errors import InputError
from standwise.io.las.points import read_piece
from standwise.io.staging import staged
from standwise.workflow.measure import measure_plots, open_lidar

FOOT, US_FOOT = 0.3048, 1200 / 3937
POINTS = forest(width=40, depth=40)

FEET = ',UNIT["Foot_US",0.3048006096012192]'
ESRI_VERTICAL = f'VERTCS["NAVD_1988",VDATUM["NAVD_1988"],PARAMETER["Direction",1.0]{FEET}]'
VERTICAL = 'VERT_CS["NAVD88",VERT_DATUM["NAVD88",2005,AUTHORITY["EPSG","5103"]]%s]'


def wkt(template, code, vertical, version="WKT1_GDAL"):
    """Return a WKT record, from a projected CRS without its last bracket and a vertical CRS."""
    text = template.format(pyproj.CRS(code).to_wkt(version)[:-1], vertical)
    return {"vlrs": [laspy.VLR("LASF_Projection", 2112, record_data=text.encode())]}


def decode(file):
    """Return the columns of all the pieces of a file."""
    pieces = [
        read_piece(file, piece, ["intensity"]).columns for piece in range(file.header.piece_count)
    ]
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}


def assert_decodes_like_laspy(path, crs=None):
    (file,) = open_lidar(path, crs).files
    ours, las = decode(file), laspy.read(path)
    las = las[~np.isin(las.classification, [7, 18]) & ~np.array(las.withheld, bool)]
    for axis, factor in zip("xyz", (file.unit_m, -file.unit_m, file.z_unit_m), strict=True):
        np.testing.assert_allclose(ours[axis] / TICKS, np.array(las[axis]) * factor, 0, 6e-5)
    np.testing.assert_array_equal(ours["kind"] & RETURN_NUMBER, las.return_number)
    np.testing.assert_array_equal(ours["kind"] & GROUND > 0, np.isin(las.classification, [2, 9]))
    np.testing.assert_array_equal(ours["intensity"], las.intensity)
    return file


@pytest.mark.parametrize("suffix", ["las", "LAZ"])
@pytest.mark.parametrize("point_format", range(11))
def test_every_point_format(tmp_path, point_format, suffix):
    points = POINTS.assign(x=POINTS["x"] - WEST - 20, withheld=POINTS.index % 7 == 0)
    las = laspy.read(write(tmp_path / "plain.las", points, point_format))
    las.add_extra_dim(laspy.ExtraBytesParams("amplitude", "3u1"))
    las.write(tmp_path / f"a.{suffix}")
    assert_decodes_like_laspy(tmp_path / f"a.{suffix}")


@pytest.mark.parametrize(
    ("name", "crs", "unit_m", "z_unit_m"),
    [
        ("PDAL__autzen-bmx-2010.las", None, 1, US_FOOT),
        ("PDAL__autzen-thin-srs.las", None, FOOT, FOOT),
        ("PDAL__mvk-thin.las", None, US_FOOT, US_FOOT),
        ("laspy__1_4_w_evlr.laz", None, US_FOOT, US_FOOT),
        ("laspy__autzen_trim.laz", None, FOOT, FOOT),
        ("laspy__file_with_both_wkt_and_geotiff_vlrs.las", None, US_FOOT, US_FOOT),
        ("laspy__simple.copc.laz", None, 1, US_FOOT),
        ("laspy__simple1_1.las", "EPSG:2992", FOOT, FOOT),
        ("rlas__example.copc.laz", None, 1, 1),
        ("rlas__example.las", None, 1, 1),
        ("rlas__extra_byte.laz", None, 1, 1),
        ("rlas__las14_prf6.laz", "EPSG:32610", 1, 1),
    ],
)
def test_real_files_and_their_units(shared, name, crs, unit_m, z_unit_m):
    file = assert_decodes_like_laspy(shared / "data/las_variety" / name, crs)
    assert (file.unit_m, file.z_unit_m) == pytest.approx((unit_m, z_unit_m), rel=1e-9)


@pytest.mark.parametrize(
    ("name", "place"),
    [("laspy__autzen_trim.laz", (-123.07, 44.05)), ("PDAL__mvk-thin.las", (-91.14, 32.98))],
)
def test_crss_from_geotiff_keys_put_the_cloud_in_its_place(shared, name, place):
    catalog = open_lidar(shared / "data/las_variety" / name)
    to_degrees = pyproj.Transformer.from_crs(catalog.crs, 4326, always_xy=True)
    assert to_degrees.transform(*catalog.files[0].bounds[:2]) == pytest.approx(place, abs=0.02)


@pytest.mark.parametrize(
    ("unit_m", "z_unit_m", "saved", "given"),
    [
        (US_FOOT, US_FOOT, {"crs": "EPSG:2264"}, None),
        (FOOT, FOOT, {"crs": "EPSG:2992", "point_format": 6}, None),
        (1, US_FOOT, {"crs": "EPSG:26910+6360", "point_format": 6}, None),
        (FOOT, 1, {"crs": "EPSG:2992+5703", "point_format": 6}, None),
        (1, FOOT, {"vlrs": [geo_keys({3072: 26910, 4096: 5703, 4099: 9002})]}, None),
        (1, US_FOOT, {"vlrs": [geo_keys({3072: 26910, 4096: 6360})]}, None),
        (US_FOOT, US_FOOT, {"vlrs": [geo_keys({3072: 26910, 3076: 9003})]}, None),
        (1, US_FOOT, {}, "EPSG:26910+6360"),
        (1, US_FOOT, {"crs": "EPSG:26910+5703", "point_format": 6}, "EPSG:26910+6360"),
        (1, US_FOOT, wkt("{},{}]", 26910, ESRI_VERTICAL, "WKT1_ESRI"), None),
        (1, US_FOOT, wkt("{}],{}", 26910, ESRI_VERTICAL, "WKT1_ESRI"), None),
        (1, US_FOOT, wkt("{},{}]", 26910, VERTICAL % FEET), None),
        (US_FOOT, 1, wkt("{},{}]", 2264, VERTICAL % ',UNIT["metre",1]'), None),
        (US_FOOT, US_FOOT, wkt('COMPD_CS["both",{}],{}]', 2264, VERTICAL % ""), None),
        (US_FOOT, US_FOOT, {"vlrs": [geo_keys({3072: 2264, 4096: 5703})]}, None),
        (US_FOOT, 1, {"vlrs": [geo_keys({3072: 2264, 4096: 5703, 4099: 9001})]}, None),
        (1, 1, {"vlrs": [laspy.VLR("LASF_Projection", 2112, record_data=b"PROJCS[oops")]}, CRS),
        (1, 1, {"vlrs": [geo_keys({1024: 1, 2048: 4269, 3072: 32767})]}, CRS),
    ],
)
def test_heights_and_cells_are_metres_whatever_the_units(tmp_path, unit_m, z_unit_m, saved, given):
    metric = POINTS.assign(x=POINTS["x"] + 0.005, y=POINTS["y"] - 0.005, z=POINTS["z"])
    converted = metric.assign(
        x=metric["x"] / unit_m, y=metric["y"] / unit_m, z=metric["z"] / z_unit_m
    )
    paths = [
        write(tmp_path / "metres.laz", metric, scale=0.001),
        write(tmp_path / "other.laz", converted, **{"crs": None, "scale": 0.0001} | saved),
    ]
    names = ["returns", "height_max", "elevation"]
    actual = cells_of(paths[1], tmp_path, names=names, crs=given)
    assert_frame_equal(actual, cells_of(paths[0], tmp_path, names=names), atol=0.002, rtol=0)
    plot = circles((20, 20))
    expected = measure_plots(open_lidar(paths[0]), plot, names)
    plot[["x", "y"]] /= unit_m
    actual = measure_plots(open_lidar(paths[1], given), plot, names)
    assert_frame_equal(actual, expected, atol=0.002, rtol=0)


def test_one_crs_may_be_written_in_several_ways(tmp_path):
    write(tmp_path / "keys.laz", POINTS)
    write(tmp_path / "compound.laz", POINTS, 6, crs=f"{CRS}+5783")
    write(tmp_path / "unnamed.laz", POINTS, 6, crs="+proj=utm +zone=32 +ellps=GRS80")
    assert len(open_lidar(tmp_path).files) == 3


@pytest.mark.parametrize(
    ("crs", "message"),
    [
        (None, r"No readable CRS .* b\.laz.*--crs"),
        ("EPSG:25833", r"different CRSs.*a\.laz.*b\.laz.*Reproject"),
        ("EPSG:3857", r"b\.laz .* too large"),
    ],
)
def test_crss_that_cannot_be_used(tmp_path, crs, message):
    write(tmp_path / "a.laz", POINTS)
    write(tmp_path / "b.laz", POINTS, crs=crs)
    with pytest.raises(InputError, match=message):
        open_lidar(tmp_path)


def test_degrees_without_their_own_crs_are_refused_even_with_a_crs_given(tmp_path):
    degrees = POINTS.assign(x=9 + (POINTS["x"] - WEST) / 7e4, y=48 + (POINTS["y"] - SOUTH) / 1e5)
    with pytest.raises(InputError, match=r"a\.laz.* degrees.*Reproject"):
        open_lidar(write(tmp_path / "a.laz", degrees, crs=None, scale=1e-7), CRS)


@pytest.mark.parametrize("name", ["a.las", "a.laz"])
@pytest.mark.parametrize("point_format", [1, 6])
def test_a_file_cut_anywhere_is_refused_from_its_header(tmp_path, name, point_format):
    path = write(tmp_path / name, POINTS, point_format)
    content = path.read_bytes()
    record = laspy.PointFormat(point_format).size
    for length in (0, 3, 100, 240, 400, len(content) // 2, len(content) - record, len(content) - 5):
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match=f"{name} is (cut short|not a LAS)"):
            open_lidar(path)


@pytest.mark.parametrize("name", ["a.las", "a.laz"])
def test_a_file_cut_after_its_header_was_read(tmp_path, name):
    path = write(tmp_path / name, POINTS)
    (file,) = open_lidar(path).files
    path.write_bytes(path.read_bytes()[:-2800])
    with pytest.raises(InputError, match=f"{name} is cut short"):
        decode(file)


@pytest.mark.parametrize("point_format", [1, 6])
@pytest.mark.parametrize("filling", [b"\0", b"\x5a\xc3\x11"])
def test_garbled_points_are_not_taken_for_wrong_bounds(tmp_path, point_format, filling):
    path = write(tmp_path / "a.laz", POINTS, point_format)
    patch(path, 6000, "3000s", filling * 3000)
    with pytest.raises(InputError, match=r"a\.laz is cut short or damaged"):
        cells_of(path, tmp_path)


def test_an_unfinished_download_of_full_size(tmp_path):
    path = write(tmp_path / "a.las", POINTS)
    patch(path, 50_000, "9000s", b"")
    with pytest.raises(InputError, match=r"a\.las .* zeros"):
        cells_of(path, tmp_path)


@pytest.mark.parametrize("name", ["a.las", "a.laz"])
@pytest.mark.parametrize(
    ("position", "layout", "value"),
    [
        (107, "<I", 2**32 - 1),
        (107, "<I", 0),
        (107, "<I", len(POINTS) + 500),
        (107, "<I", len(POINTS) - 500),
        (179, "<d", 1e15),
        (187, "<d", np.nan),
        (100, "<I", 2**32 - 1),
        (96, "<I", 2**32 - 1),
        (131, "<d", 0),
        (139, "<d", 1e200),
        (104, "<B", 77),
        (105, "<H", 0),
    ],
)
def test_absurd_headers(tmp_path, name, position, layout, value):
    patch(write(tmp_path / name, POINTS), position, layout, value)
    with pytest.raises(InputError, match=name):
        cells_of(tmp_path / name, tmp_path)


def test_chunks_of_varying_size(tmp_path):
    path = write(tmp_path / "a.laz", POINTS, 6)
    expected, las = cells_of(path, tmp_path), laspy.read(path)
    fixed = lazrs.LazVlr.new_for_compression(6, 0).record_data()
    varying = lazrs.LazVlr.new_for_compression(6, 0, True)
    start = path.read_bytes()[: las.header.offset_to_point_data]
    stream = io.BytesIO()
    stream.write(start.replace(fixed, varying.record_data()))
    compressor = lazrs.LasZipCompressor(stream, varying)
    compressor.compress_chunks([part.tobytes() for part in np.split(las.points.array, [1, 700])])
    compressor.done()
    path.write_bytes(stream.getvalue())
    assert_frame_equal(cells_of(path, tmp_path), expected)


@pytest.mark.parametrize("name", ["empty.las", "empty.laz"])
def test_an_empty_file_is_skipped_and_named(tmp_path, name):
    empty = write(tmp_path / name, POINTS[:0], crs=None)
    catalog = open_lidar([empty, write(tmp_path / "a.laz", POINTS)])
    assert [file.path.name for file in catalog.files] == ["a.laz"]
    assert name in catalog.notes[0]
    with pytest.raises(InputError, match=f"no points in {name}"):
        open_lidar(empty)


@pytest.mark.parametrize("padding", [bytes(2), bytes(56), b"written by a scanner " * 3])
def test_padding_is_harmless_but_hides_no_stale_count(tmp_path, padding):
    path = write(tmp_path / "a.las", POINTS)
    path.write_bytes(path.read_bytes() + padding)
    assert open_lidar(path).files[0].count == len(POINTS)
    patch(path, 107, "<I", len(POINTS) // 2)
    with pytest.raises(InputError, match=r"a\.las .* claims"):
        open_lidar(path)


def test_a_tile_with_no_unit_of_z_among_tiles_in_feet_is_named(tmp_path):
    write(tmp_path / "feet.laz", POINTS, 6, crs="EPSG:26910+6360")
    write(tmp_path / "silent.laz", POINTS, 6, crs="EPSG:26910")
    assert "No unit of Z is recorded in silent.laz" in open_lidar(tmp_path).notes[0]
    with_crs = open_lidar(tmp_path, crs="EPSG:26910+6360")
    assert [file.z_unit_m for file in with_crs.files] == pytest.approx([1200 / 3937] * 2)


def test_files_folders_and_patterns(tmp_path):
    folder = tmp_path / "flight [2024]"
    paths = [write(folder / name, POINTS) for name in ("A.LAZ", "b.laz", "c.las", "deep/d.laz")]
    (folder / "b.lax").write_text("an index")
    (folder / "._b.laz").write_text("left by macOS")

    def paths_in(*sources):
        return [file.path for file in open_lidar(sources).files]

    assert paths_in(folder) == paths
    assert paths_in(folder / "*", paths[0]) == paths[:3]
    assert paths_in(folder / "*.laz") == paths[:2]
    assert paths_in(folder / "**/*.laz") == [*paths[:2], paths[3]]
    for missing in ("nothing.laz", "z*.laz"):
        with pytest.raises(InputError, match=missing.replace("*", r"\*")):
            paths_in(folder, folder / missing)


def test_sub_folders_are_read_apart_from_hidden_ones_and_our_results(tmp_path):
    wanted = [write(tmp_path / name, POINTS) for name in ("east/2024/a.laz", "out/theirs.laz")]
    write(tmp_path / ".trash/b.laz", POINTS)
    with staged(tmp_path / "out", "demo") as folder:
        write(folder / "tiles/ours.laz", POINTS)
    assert [file.path for file in open_lidar(tmp_path).files] == wanted
    assert len(open_lidar(tmp_path / "out").files) == 2


@pytest.mark.parametrize("name", ["a.las", "a.laz"])
def test_las_14_with_only_the_legacy_count(tmp_path, name):
    path = write(tmp_path / name, POINTS, 1, "1.4")
    expected = cells_of(path, tmp_path)
    patch(path, 107, "<6I", len(POINTS), *np.bincount(POINTS["return_number"], minlength=6)[1:])
    patch(path, 247, "128s", b"")
    assert_frame_equal(cells_of(path, tmp_path), expected)


def test_files_whose_unit_of_z_is_in_doubt_are_known(tmp_path):
    write(tmp_path / "said.laz", POINTS, 6, crs=f"{CRS}+5783")
    write(tmp_path / "silent.laz", POINTS, 6)
    is_assumed = {file.path.name: file.z_unit_is_assumed for file in open_lidar(tmp_path).files}
    assert is_assumed == {"said.laz": False, "silent.laz": True}
    assert not any(file.z_unit_is_assumed for file in open_lidar(tmp_path, f"{CRS}+5783").files)


def test_negative_coordinates(tmp_path):
    moved = POINTS.assign(
        x=POINTS["x"] - WEST - 20, y=POINTS["y"] - SOUTH - 20, z=POINTS["z"] - 310
    )
    actual = by_centre(measure(write(tmp_path / "b.laz", moved), tmp_path / "moved"))
    np.testing.assert_array_equal(actual, cells_of(write(tmp_path / "a.laz", POINTS), tmp_path))
