import numpy as np
import pytest

from standwise.io.checkpoints import is_intact, load_checkpoint, save_checkpoint

ARRAYS = {"flags": np.array([True, False, True]), "none": np.zeros((0, 2)), "map": np.eye(3)}


@pytest.fixture
def path(tmp_path):
    save_checkpoint(tmp_path / "block", ARRAYS, {"cells": 3})
    return tmp_path / "block"


def test_a_checkpoint_is_read_back(path):
    arrays, facts = load_checkpoint(path)
    np.testing.assert_equal(arrays, ARRAYS)
    assert facts == {"cells": 3}


def test_a_cut_a_change_or_zeros_at_any_byte_are_noticed(path):
    content = path.read_bytes()
    for place, byte in enumerate(content):
        changed = content[:place] + bytes([byte ^ 1]) + content[place + 1 :]
        for damaged in (content[:place], changed, content[:place].ljust(len(content), b"\0")):
            path.write_bytes(damaged)
            assert load_checkpoint(path) is None


def test_a_file_of_several_megabytes_is_checked_throughout(path):
    save_checkpoint(path, {"map": np.ones(400_000)})
    assert is_intact(path)
    with path.open("r+b") as stream:
        stream.seek(2_500_000)
        stream.write(bytes(4096))
    assert not is_intact(path)


def test_another_checkpoints_content_or_a_missing_file_is_not_taken(path):
    assert load_checkpoint(path.rename(path.with_name("other"))) is None
    assert load_checkpoint(path) is None
