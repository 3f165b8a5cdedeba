"""Virtual point clouds, STAC item collections, and the indexes of COPC and EPT."""

import json
import shutil
import struct

import laspy
import numpy as np
import pytest
import shapely
from clouds import SOUTH, WEST, forest, patch, write, write_land
from octrees import stac_item, write_copc, write_ept, write_forms, write_items
from servers import serving

from standwise.errors import InputError
from standwise.io.las.kind_of_z import kind_of_z
from standwise.io.las.listing import list_clouds
from standwise.io.las.points import read_piece
from standwise.io.las.selection import select
from standwise.io.remote.address import Address
from standwise.workflow.measure import open_lidar

POINTS = forest(width=200, depth=120, density=1)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = write_forms(tmp_path_factory.mktemp("survey"), POINTS, (100,), ())
    write_land(folder / "land.gpkg", shapely.box(0, 0, 200, 120))
    return folder


@pytest.fixture
def survey(original, tmp_path):
    return shutil.copytree(original, tmp_path / "survey")


def count_returns(source, **settings):
    files = select(open_lidar(source, **settings), None).files
    return sum(read_piece(file, 0).tally["kept"] for file in files)


def names(source):
    return [cloud.location.name for cloud in list_clouds(source)]


def test_the_copc_files_of_these_tests_are_read_by_laspy_too(survey):
    with laspy.CopcReader.open(survey / "cloud.copc.laz") as reader:
        box = laspy.Bounds(np.array([WEST, SOUTH]), np.array([WEST + 50, SOUTH + 50]))
        inside = (POINTS["x"] <= WEST + 50) & (POINTS["y"] <= SOUTH + 50)
        assert len(reader.query(box)) == inside.sum()


@pytest.mark.parametrize("name", ["laspy__simple.copc.laz", "rlas__example.copc.laz"])
def test_real_copc_files_are_read_by_their_nodes(shared, name):
    folder = shared / "data/las_variety"
    with serving(folder) as site:
        [part] = select(open_lidar(f"{site.url}/{name}", "EPSG:2992"), None).files
        x = read_piece(part, 0).columns["x"] / 1e4 / part.unit_m
    assert part.is_part
    np.testing.assert_allclose(np.sort(x), np.sort(laspy.read(folder / name).x), atol=1e-3, rtol=0)


def test_a_folder_with_a_tree_in_it_gives_the_tree_and_not_its_nodes(survey):
    tiles = ["tile_0_0.laz", "tile_1_0.laz"]
    assert names(survey) == ["cloud.copc.laz", "plain.las", *tiles, "ept.json", "whole.laz"]
    assert names([survey / "tiles", survey / "tiles.vpc", survey / "*.json"]) == tiles


@pytest.mark.parametrize("link", ["my tiles\\a b.laz", "my%20tiles/a%20b.laz", "absolute", "uri"])
def test_a_local_catalogue_names_files_as_programs_write_them(tmp_path, link):
    tile = write(tmp_path / "my tiles/a b.laz", POINTS)
    link = {"absolute": str(tile), "uri": tile.as_uri()}.get(link, link)
    catalogue = write_items(tmp_path / "a.vpc", [stac_item(tile, link)])
    catalogue.write_text(catalogue.read_text(), encoding="utf-8-sig")
    assert [file.path for file in open_lidar(catalogue).files] == [tile]


def test_a_remote_catalogue_cannot_name_local_files(survey, tmp_path):
    private = write(tmp_path / "private.laz", POINTS)
    links = {
        private.as_uri(): "names a file on this computer",
        f" FILE:{private}": "names a file on this computer",
        "C:/lidar/private.laz": "names a file on this computer",
        "..\\private.laz": "names a file on this computer",
        # These are paths on the server, which does not have the file.
        private.as_posix(): "does not exist|on this computer",
        "../private.laz": "does not exist",
    }
    with serving(survey) as site:
        for link, message in links.items():
            write_items(survey / "a.vpc", [stac_item(private, link)])
            with pytest.raises(InputError, match=message):
                open_lidar(f"{site.url}/a.vpc")
        write_items(survey / "a.vpc", [], links=[{"rel": "next", "href": private.as_uri()}])
        with pytest.raises(InputError, match="names a file on this computer"):
            open_lidar(f"{site.url}/a.vpc")


def test_only_relative_links_get_the_catalogues_secrets():
    page = Address.parse("https://ann:word@example.invalid/a/b.vpc?sig=1")
    assert page.follow("../c.laz") == Address("https", page.host, "/c.laz", "sig=1", "ann:word")
    assert page.follow("c.laz?sig=2").query == "sig=2"
    for link in ("https://other.invalid/c.laz", "//other.invalid/c.laz"):
        assert page.follow(link) == Address("https", "other.invalid", "/c.laz")
    assert str(Address.parse("s3://bucket/a/b.vpc").follow("./../c d.laz")) == "s3://bucket/c d.laz"


def test_a_local_collection_goes_on_over_pages_and_names_remote_files(survey):
    first, second = sorted((survey / "tiles").iterdir())
    with serving(survey) as site:
        items = [stac_item(tile, f"{site.url}/tiles/{tile.name}") for tile in (first, second)]
        items[0]["assets"] = {"thumbnail": {"href": "a.png"}, "cloud": items[0]["assets"]["data"]}
        write_items(survey / "2.json", items[1:], links=[{"rel": "next", "href": "1.json"}])
        write_items(survey / "1.json", items[:1], links=[{"rel": "next", "href": "2.json"}])
        assert count_returns(survey / "1.json") == len(POINTS)


def test_the_crs_is_that_of_the_files_on_the_land(survey):
    """A national catalogue has tiles in several zones, and some that cannot be had."""
    other_zone = write(survey / "a.laz", POINTS, crs="EPSG:25833")
    items = json.loads((survey / "tiles.vpc").read_text())["features"]
    write_items(survey / "all.vpc", [stac_item(other_zone, "a.laz"), *items])
    other_zone.unlink()
    assert count_returns(survey / "all.vpc", within=survey / "land.gpkg") == len(POINTS)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("<html>Sign in</html>", "is not a virtual point cloud"),
        ("[1, 2]", "is not a virtual point cloud"),
        ('{"type": "FeatureCollection", "features": []}', "lists no point clouds"),
        ('{"type": "Catalog", "links": []}', "only links to its items"),
        ('{"type": "Feature", "id": 7, "assets": {"a": {"href": "a.tif"}}}', "no LAS, LAZ or EPT"),
        (
            '{"type": "FeatureCollection", "features": [], '
            '"links": [{"rel": "next", "method": "POST", "href": "a"}]}',
            "only the first page",
        ),
    ],
)
def test_catalogues_that_cannot_be_used(tmp_path, content, message):
    (tmp_path / "a.json").write_text(content)
    with pytest.raises(InputError, match=message):
        open_lidar(tmp_path / "a.json")


def edit_json(path, change):
    path.write_text(json.dumps(change(json.loads(path.read_text()))))


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("ept.json", {"dataType": "zstandard"}, "only 'laszip' can be read"),
        ("ept.json", {"bounds": None}, "does not describe an EPT tree"),
        ("ept.json", {"points": 24_005}, "claims 24,005 points but its index lists 24,000"),
        ("ept.json", {"bounds": [0, 0, 0, 200, 200, 200]}, "not where its index says"),
        ("ept-hierarchy/0-0-0-0.json", {"1-5-0-0": 9}, "node that cannot exist"),
        ("ept-hierarchy/0-0-0-0.json", {"1-1-1-1": -1}, r"1-1-1-1\.json"),
        ("ept-hierarchy/0-0-0-0.json", {"0-0-0-0": -1}, "in a circle"),
    ],
)
def test_trees_that_cannot_be_used(survey, file, change, message):
    edit_json(survey / "tree" / file, lambda content: content | change)
    with pytest.raises(InputError, match=message):
        count_returns(survey / "tree")


def test_a_node_must_have_the_points_that_its_tree_lists(survey):
    node = survey / "tree/ept-data/1-1-0-0.laz"
    laspy.read(node)[:10].write(node)
    with pytest.raises(InputError, match="it has 10 points, but the tree's hierarchy lists"):
        count_returns(survey / "tree")


def test_nodes_may_have_their_own_scales_and_offsets(survey):
    def sorted_x():
        [part] = select(open_lidar(survey / "tree"), None).files
        return np.sort(read_piece(part, 0).columns["x"])

    before, node = sorted_x(), laspy.read(survey / "tree/ept-data/1-1-0-0.laz")
    node.change_scaling([0.001] * 3, node.header.offsets + 7)
    node.write(survey / "tree/ept-data/1-1-0-0.laz")
    np.testing.assert_array_equal(sorted_x(), before)


def test_a_copc_record_that_points_nowhere_leaves_a_plain_file(survey):
    patch(survey / "cloud.copc.laz", 375 + 54 + 40, "<Q", 17)
    assert count_returns(survey / "cloud.copc.laz", within=survey / "land.gpkg") == len(POINTS)


def test_a_copc_file_whose_cube_is_wrong_gives_no_number(survey):
    path = survey / "cloud.copc.laz"
    [centre_x] = struct.unpack_from("<d", path.read_bytes(), 375 + 54)
    patch(path, 375 + 54, "<d", centre_x + 30)
    with pytest.raises(InputError, match="not where its index says"):
        count_returns(path, within=survey / "land.gpkg")


@pytest.mark.parametrize("form", ["whole.laz", "tree/ept.json"])
@pytest.mark.parametrize(("lift_m", "kind"), [(0, "above-ground"), (3, "elevation")])
def test_heights_are_told_from_low_elevations_in_remote_files(tmp_path, form, lift_m, kind):
    las = laspy.read(write(tmp_path / "whole.laz", POINTS.assign(z=POINTS["height"] + lift_m)))
    write_ept(tmp_path / "tree", las)
    with serving(tmp_path) as site:
        assert kind_of_z([file.header for file in open_lidar(f"{site.url}/{form}").files]) == kind


def test_an_octree_is_dated_by_its_returns_on_the_land(tmp_path):
    points = forest(width=1200, depth=60, density=0.5)
    years_later = (points["x"] > WEST + 300) * 2 * 365 * 86_400
    las = laspy.read(write(tmp_path / "a.laz", points.assign(gps_time=3e8 + years_later), 6))
    path = write_copc(tmp_path / "a.copc.laz", las, span=8, max_leaf=200)
    for west, year in ((20, 2021), (1000, 2023)):
        land = write_land(tmp_path / f"{west}.gpkg", shapely.box(west, 0, west + 50, 50))
        dates = open_lidar(path, within=land).files[0].provenance.flight.dates
        assert (dates.first.year, dates.last.year) == (year, year)
