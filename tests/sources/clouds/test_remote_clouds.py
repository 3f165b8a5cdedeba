"""Clouds on a web server give the metrics of their local files, or else no number at all."""

import os
import re
import shutil
from collections import Counter

import laspy
import pandas as pd
import pytest
import shapely
from clouds import CORE, by_centre, cells_of, circles, forest, measure, write, write_land
from octrees import FORMS, write_copc, write_ept, write_forms
from servers import serving

from standwise.errors import InputError
from standwise.io.las import chunks, selection
from standwise.io.remote import stores
from standwise.lidar.metrics import MetricOptions
from standwise.workflow.measure import measure_cells, measure_plots, open_lidar

POINTS = forest(width=200, depth=120, density=1).assign(gps_time=lambda rows: rows.index + 3e8)


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(stores, "FIRST_PAUSE_S", 0.001)
    monkeypatch.setattr(stores, "LONGEST_PAUSE_S", 0.002)


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    return write_forms(tmp_path_factory.mktemp("survey"), POINTS, (100,), (60,))


@pytest.fixture(scope="module")
def expected(survey, tmp_path_factory):
    return cells_of(survey / "whole.laz", tmp_path_factory.mktemp("local"))


def assert_same(table, expected):
    pd.testing.assert_frame_equal(table, expected, rtol=1e-6)


def measure_opened(catalog, cache):
    return by_centre(measure_cells(catalog, 20, CORE, MetricOptions(), cache))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "server", [{}, {"fails_every": 5}, {"fails_every": 5, "has_tags": False, "has_times": False}]
)
def test_every_form_gives_the_local_metrics(survey, expected, tmp_path, form, server):
    with serving(survey, **server) as site:
        assert_same(cells_of(f"{site.url}/{form}", tmp_path), expected)
    assert bool(site.failed) == bool(server)


@pytest.mark.parametrize("form", ["cloud.copc.laz", "tree/", "tiles.vpc"])
def test_plots_and_dates_are_the_local_ones(survey, form):
    plots, local = circles((20, 20), (100, 60)), open_lidar(survey / "whole.laz")
    with serving(survey) as site:
        remote = open_lidar(f"{site.url}/{form}")
        assert_same(measure_plots(remote, plots, CORE), measure_plots(local, plots, CORE))
    assert remote.files[0].provenance.flight.dates == local.files[0].provenance.flight.dates


def test_a_server_that_ignores_ranges_serves_a_tree_but_no_other_form(survey, expected, tmp_path):
    with serving(survey, serves_ranges=False) as site:
        assert_same(cells_of(f"{site.url}/tree/ept.json", tmp_path), expected)
        for form in ("whole.laz", "cloud.copc.laz", "tiles.vpc"):
            with pytest.raises(InputError, match="sends whole files only"):
                open_lidar(f"{site.url}/{form}")
        site.serves_ranges = True
        catalog = open_lidar(f"{site.url}/plain.las")
        site.serves_ranges = False
        with pytest.raises(InputError, match="sends whole files only"):
            measure_opened(catalog, tmp_path / "cache")


@pytest.mark.parametrize(
    "name", ["plain.las", "whole.laz", "cloud.copc.laz", "tree/ept-data/1-1-0-0.laz"]
)
@pytest.mark.parametrize("is_cut_later", [False, True])
def test_a_short_file_gives_no_number(survey, tmp_path, name, is_cut_later):
    path = shutil.copytree(survey, tmp_path / "site") / name
    with serving(tmp_path / "site") as site:
        address = f"{site.url}/{'tree/ept.json' if 'tree' in name else name}"
        catalog = open_lidar(address) if is_cut_later else None
        os.truncate(path, path.stat().st_size * 2 // 3)
        with pytest.raises(InputError, match=r"cut short|has changed"):
            measure_opened(catalog or open_lidar(address), tmp_path / "cache")


@pytest.mark.parametrize("server", [{}, {"has_tags": False, "has_times": False}])
def test_a_changed_file_stops_the_run_and_is_then_measured_anew(tmp_path, server):
    path, cache = write(tmp_path / "a.las", POINTS), tmp_path / "cache"
    with serving(tmp_path, **server) as site:
        before, catalog = (
            by_centre(measure(f"{site.url}/a.las", cache)),
            open_lidar(f"{site.url}/a.las"),
        )
        size = path.stat().st_size
        write(path, POINTS.assign(z=POINTS["z"] + POINTS["height"]))
        assert path.stat().st_size == size
        with pytest.raises(InputError, match=r"a\.las has changed since the run began"):
            measure_opened(catalog, tmp_path / "other")
        after = by_centre(measure(f"{site.url}/a.las", cache))
    assert after["p95"].mean() == pytest.approx(2 * before["p95"].mean(), rel=0.02)


@pytest.mark.parametrize("is_remote", [True, False])
def test_a_tree_that_is_rebuilt_during_a_run_gives_no_number(survey, tmp_path, is_remote):
    las = laspy.read(survey / "whole.laz")
    write_ept(tmp_path / "tree", las)
    with serving(tmp_path) as site:
        catalog = open_lidar(f"{site.url}/tree/ept.json" if is_remote else tmp_path / "tree")
        las.intensity += 1
        os.utime(write_ept(tmp_path / "tree", las), (1e9, 1e9))
        with pytest.raises(InputError, match=r"ept\.json has changed"):
            measure_opened(catalog, tmp_path / "cache")


@pytest.mark.parametrize("status", [404, 403, 500])
def test_a_node_that_cannot_be_fetched_is_never_passed_over(survey, tmp_path, status):
    with serving(survey) as site:
        catalog = open_lidar(f"{site.url}/tree/ept.json")
        site.before = lambda path: status if path.endswith("1-1-0-0.laz") else None
        with pytest.raises(InputError, match=r"Cannot fetch .*1-1-0-0\.laz"):
            measure_opened(catalog, tmp_path / "cache")
        with pytest.raises(InputError, match=r"Cannot fetch .*1-1-0-0\.laz"):
            measure_plots(catalog, circles((150, 50)), CORE)


@pytest.fixture(scope="module")
def strip(tmp_path_factory):
    """A tree that is five blocks long."""
    folder = tmp_path_factory.mktemp("strip")
    las = laspy.read(write(folder / "whole.laz", forest(width=2000, depth=40, density=0.8)))
    write_ept(folder / "tree", las)
    return folder


def test_a_stopped_run_goes_on_under_a_renewed_signature(strip, tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "PIECE_RETURNS", 8000)
    cache = tmp_path / "cache"
    with serving(strip, query="sig=first") as site:
        catalog = open_lidar(f"{site.url}/tree/ept.json?sig=first")
        site.served.clear()
        node_count = len(list((strip / "tree/ept-data").iterdir()))

        def nodes_served():
            return Counter(request.path for request in site.served if "ept-data" in request.path)

        site.before = lambda path: 403 if len(nodes_served()) > 0.8 * node_count else None
        with pytest.raises(InputError, match="renew the signature"):
            measure_opened(catalog, cache)
        assert set(nodes_served().values()) == {1}

        site.before, site.query = None, "sig=second"
        catalog = open_lidar(f"{site.url}/tree/ept.json?sig=second")
        site.served.clear()
        resumed = measure_opened(catalog, cache)
        # The blocks were finished as far as 1,060 m, and the next one looks 190 m back.
        # Nodes are fetched in parts, which are at most 250 m long here.
        keys = [map(int, re.findall(r"\d+", path)) for path in nodes_served()]
        east_edges = [(x + 1) * 2000 / 2**level for level, x, _, _ in keys if level > 2]
        assert min(east_edges) > 1060 - 190 - 250
        site.served.clear()
        measure_opened(catalog, cache)
        assert not nodes_served()
    assert_same(resumed, cells_of(strip / "whole.laz", tmp_path))


def test_one_stand_costs_at_most_three_times_its_own_bytes(tmp_path):
    """The octree's nodes are as wide here as in real lidar, which is fifteen times as dense."""
    points = forest(width=1100, depth=1100, density=0.5, ground_share=0.4)
    las = laspy.read(write(tmp_path / "whole.laz", points, point_format=6))
    copc = write_copc(tmp_path / "a.copc.laz", las, span=24, max_leaf=2500)
    write_ept(tmp_path / "tree", las, span=24, max_leaf=2500)
    stand = shapely.box(307, 333, 757, 783)
    land = write_land(tmp_path / "stand.gpkg", stand)
    sizes = {
        "a.copc.laz": copc.stat().st_size,
        "tree/ept.json": sum(
            node.stat().st_size for node in (tmp_path / "tree/ept-data").iterdir()
        ),
    }
    for name, size in sizes.items():
        with serving(tmp_path) as site:
            measure(f"{site.url}/{name}", tmp_path / "cache", ["p95"], within=land)
        assert 1 < site.bytes_sent / (size * stand.area / 1100**2) < 3


def test_too_much_is_refused_unless_the_user_says_what_to_read(survey, tmp_path, monkeypatch):
    land = write_land(tmp_path / "land.gpkg", shapely.box(0, 0, 40, 40))
    monkeypatch.setattr(selection, "MAX_REMOTE_GB", 1e-5)
    with serving(survey) as site:
        for form in ("whole.laz", "tree/ept.json"):
            with pytest.raises(InputError, match="nothing says which land to read"):
                measure(f"{site.url}/{form}", tmp_path / "cache")
        assert len(cells_of(f"{site.url}/whole.laz", tmp_path, within=land)) == 4
        assert len(cells_of(f"{site.url}/whole.laz", tmp_path, within="all")) == 60


def test_plots_need_no_land_in_a_catalogue_of_too_many_files(survey, tmp_path, monkeypatch):
    monkeypatch.setattr(selection, "MAX_REMOTE_FILES", 2)
    plots = circles((170, 90))
    with serving(survey) as site:
        catalog = open_lidar(f"{site.url}/tiles.vpc")
        assert len(catalog.files) == 1
        table = measure_plots(catalog, plots, CORE)
        with pytest.raises(InputError, match="has 4 files, and nothing says which land"):
            measure_opened(catalog, tmp_path)
    assert_same(table, measure_plots(open_lidar(survey / "whole.laz"), plots, CORE))


def test_trees_in_a_class_of_structures_are_found_in_remote_files_too(tmp_path):
    points = forest(width=100, depth=100, density=6).replace({"classification": {1: 15}})
    write_ept(tmp_path / "tree", laspy.read(write(tmp_path / "a.laz", points)), max_leaf=20_000)
    with serving(tmp_path) as site:
        for name in ("a.laz", "tree/ept.json"):
            assert "Class 15 holds trees" in open_lidar(f"{site.url}/{name}").notes[0]
