import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of real data and other tools' answers, which the project may not redistribute."""
    folder = Path(os.environ.get("STANDWISE_DATA", Path(__file__).parents[2] / "shared"))
    if not (folder / "reference").is_dir():
        pytest.skip("the real data are absent; set STANDWISE_DATA to their folder")
    return folder


@pytest.fixture(scope="session")
def forest(tmp_path_factory):
    """A small simulated forest as input files, with its truth. Tests must not change it."""
    from standwise import write_demo

    folder = tmp_path_factory.mktemp("forest")
    return write_demo(folder, area_ha=12, stands=8, plots=32, pulse_density=1, tile_m=200, seed=3)
