"""Which blocks of cells are taken from the cache, and which are measured again."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from clouds import CORE, by_centre, cells_of, forest, measure, write, write_tiles
from pandas.testing import assert_frame_equal

from standwise.errors import StandwiseError
from standwise.lidar.metrics import MetricOptions
from standwise.sources.clouds import cache_keys, tasks


@pytest.fixture
def tiles(tmp_path):
    """A strip through four blocks."""
    points = forest(width=1500, depth=40, density=0.3)
    return write_tiles(tmp_path / "in", points, range(150, 1500, 150))


@pytest.fixture
def cache(tiles, tmp_path):
    assert measure(tiles, tmp_path / "cache").measured_blocks >= 4
    return tmp_path / "cache"


def file_count(cache):
    return sum(path.is_file() for path in cache.rglob("*"))


def test_the_same_or_fewer_metrics_are_not_measured_again(tiles, cache, tmp_path):
    again = measure(tiles, cache, names=["p90", "returns"])
    assert again.measured_blocks == 0
    assert_frame_equal(by_centre(again), cells_of(tiles, tmp_path)[["p90", "returns"]])
    assert again.notes == measure(tiles, tmp_path / "fresh").notes
    assert measure(tiles, cache).measured_blocks == 0


@pytest.mark.parametrize(
    "change",
    [
        {"cell_m": 10},
        {"options": MetricOptions(cutoff_m=5)},
        {"ceiling_m": 20},
        {"names": (*CORE, "intensity_mean")},
    ],
)
def test_other_settings_are_measured_and_replace_the_old(tiles, cache, tmp_path, change):
    before = file_count(cache)
    assert_frame_equal(
        by_centre(measure(tiles, cache, **change)), cells_of(tiles, tmp_path, **change)
    )
    assert file_count(cache) == before


def test_another_version_reuses_nothing(tiles, cache, monkeypatch):
    monkeypatch.setattr(cache_keys, "code_version", lambda: "another")
    again = measure(tiles, cache)
    assert again.measured_blocks == len(again.entries)


def test_a_changed_file_is_noticed_under_its_old_size_and_date(tmp_path):
    points, path = forest(), tmp_path / "a.las"
    before = write(path, points).stat()
    old = by_centre(measure(path, tmp_path / "cache"))
    points.loc[9000:9100, "return_number"] = 3 - points["return_number"]
    os.utime(write(path, points), ns=(before.st_atime_ns, before.st_mtime_ns))
    new = by_centre(measure(path, tmp_path / "cache"))
    assert_frame_equal(new, cells_of(path, tmp_path))
    assert not new.equals(old)


def test_a_changed_or_removed_file_recomputes_only_what_it_touches(tiles, cache, tmp_path):
    changed = forest(seed=1, width=1500, depth=40, density=0.3)
    write(tiles / "tile_9_0.laz", changed[changed["x"] >= changed["x"].min() + 1351])
    for _ in range(2):
        again = measure(tiles, cache)
        assert 0 < again.measured_blocks <= len(again.entries) / 4
        assert_frame_equal(by_centre(again), cells_of(tiles, tmp_path))
        (tiles / "tile_9_0.laz").unlink(missing_ok=True)


def test_a_block_follows_the_ground_of_a_neighbour_outside_it(tmp_path):
    points = forest(ground_share=0.01)
    tiles = write_tiles(tmp_path / "in", points, [60])
    old = by_centre(measure(tiles, tmp_path / "cache"))
    east = points[points["x"] >= points["x"].min().round() + 60]
    write(tiles / "tile_1_0.laz", east.assign(z=east["z"] + 5))
    new = by_centre(measure(tiles, tmp_path / "cache"))
    assert_frame_equal(new, cells_of(tiles, tmp_path))
    assert not new.loc[50].equals(old.loc[50])


def test_a_failed_run_names_its_block_and_the_next_goes_on(tiles, tmp_path, monkeypatch):
    calls, measure_block = [], tasks.measure_block

    def fail_third(*arguments):
        calls.append(arguments)
        if len(calls) == 3:
            raise OSError("the disk is full")
        return measure_block(*arguments)

    monkeypatch.setattr(tasks, "measure_block", fail_third)
    with pytest.raises(StandwiseError, match=r"block at X 50\d+ to 50\d+, Y .*the disk is full"):
        measure(tiles, tmp_path / "cache")
    resumed = measure(tiles, tmp_path / "cache")
    assert resumed.measured_blocks == len(resumed.entries) - 2
    assert_frame_equal(by_centre(resumed), cells_of(tiles, tmp_path))


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[:-9],
        lambda content: content[:-8] + b"oops" + content[-4:],
        lambda content: content.replace(b"<f4", b"<i4"),
        lambda content: content.replace(b'"names"', b'"nomes"'),
    ],
)
def test_damaged_checkpoints_are_made_again(tiles, cache, tmp_path, damage):
    for path in (cache / "cells").iterdir():
        path.write_bytes(damage(path.read_bytes()))
    assert_frame_equal(by_centre(measure(tiles, cache)), cells_of(tiles, tmp_path))


def test_decoded_pieces_are_deleted_along_the_way(tiles, tmp_path, monkeypatch):
    on_disk, decode_piece = [], tasks.decode_piece

    def count(job, file, piece, target):
        on_disk.append(len(list(target.parent.iterdir())))
        return decode_piece(job, file, piece, target)

    monkeypatch.setattr(tasks, "decode_piece", count)
    measure(tiles, tmp_path / "cache")
    assert len(on_disk) == 10
    assert max(on_disk) <= 7
    assert [path.name for path in (tmp_path / "cache").iterdir() if path.is_dir()] == ["cells"]


@pytest.mark.parametrize("differs_in", ["lidar", "link"])
def test_projects_that_share_a_cache_keep_each_others_blocks(tiles, cache, tmp_path, differs_in):
    if differs_in == "lidar":
        other = write_tiles(tmp_path / "other", forest(seed=1), [60]), cache
    else:
        if os.name == "nt":
            pytest.skip("a link needs a privilege on Windows")
        (tmp_path / "link").symlink_to(cache)
        other = tiles, tmp_path / "link"
    first = measure(tiles, cache)
    assert measure(*other, cell_m=10).measured_blocks > 0
    assert_frame_equal(by_centre(first), cells_of(tiles, tmp_path))
    assert measure(tiles, cache).measured_blocks == 0
    assert measure(*other, cell_m=10).measured_blocks == 0


def test_a_stopped_project_keeps_its_blocks_in_a_shared_cache(tiles, tmp_path, monkeypatch):
    calls, measure_block = [], tasks.measure_block

    def stop_at_third(*arguments):
        calls.append(arguments)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return measure_block(*arguments)

    monkeypatch.setattr(tasks, "measure_block", stop_at_third)
    with pytest.raises(KeyboardInterrupt):
        measure(tiles, tmp_path / "cache")
    measure(write_tiles(tmp_path / "other", forest(seed=1), [60]), tmp_path / "cache")
    resumed = measure(tiles, tmp_path / "cache")
    assert resumed.measured_blocks == len(resumed.entries) - 2


def test_projects_that_share_a_cache_can_run_at_the_same_time(tiles, tmp_path):
    copy = shutil.copytree(tiles, tmp_path / "copy")
    with ThreadPoolExecutor(2) as threads:
        both = list(threads.map(measure, [tiles, copy], [tmp_path / "cache"] * 2))
    for measured in both:
        assert_frame_equal(by_centre(measured), cells_of(tiles, tmp_path))


def test_the_blocks_of_lidar_that_is_gone_are_removed(tiles, cache, tmp_path):
    before = file_count(cache)
    measure(tiles.rename(tmp_path / "moved"), cache)
    assert file_count(cache) == before
