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
