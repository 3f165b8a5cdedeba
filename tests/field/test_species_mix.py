"""The composition of a stand in words."""

import pandas as pd
import pytest

from standwise.field.stand_tables import species_mix


@pytest.mark.parametrize(
    ("birch", "words"),
    [(44, "pine 96%"), (45, "pine 96%, birch 5%"), (125, "pine 88%, birch 13%")],
)
def test_a_share_is_printed_as_it_was_rounded(birch, words):
    rows = pd.DataFrame(
        {"stand_id": "a", "species": ["pine", "birch"], "basal_area": [1000 - birch, birch]}
    )
    assert species_mix(rows).at["a", "composition"] == words
