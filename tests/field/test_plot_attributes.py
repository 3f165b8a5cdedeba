import numpy as np
import pandas as pd
import pytest
from sheets import error_of

from standwise.attributes import ATTRIBUTES, part_named, root_of
from standwise.field.attributes import sum_trees

TREES = pd.DataFrame(
    [
        ("PIAB", 26.0, 20.0, 0.5, True),
        ("ABAL", 36.0, 30.0, 1.5, True),
        ("FASY", 10.0, 10.0, 0.1, True),
        ("PIAB", 30.0, 25.0, 9.0, False),
    ],
    columns=["species", "dbh_cm", "height_m", "volume_m3", "live"],
).assign(plot_id="a", trees_per_ha=10.0)
GROUPS = {"softwood": ["PIAB", "abal"], "exotic": ["PSME"]}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("stems", 30),
        ("stems:all:<26", 10),
        ("stems:>26", 20),
        ("stems:fasy", 10),
        ("stems:exotic", 0),
        ("volume:snags", 90),
        ("basal_area:softwood:26-36", 10 * np.pi * 0.13**2),
        ("lorey_height:softwood", (20 * 26**2 + 30 * 36**2) / (26**2 + 36**2)),
        ("qmd:softwood", np.sqrt((26**2 + 36**2) / 2)),
        ("volume:softwood", 20),
    ],
)
def test_responses_worked_by_hand(name, expected):
    part = part_named(name, root_of(name, ATTRIBUTES), set(TREES["species"]), GROUPS)
    table = sum_trees(TREES, ["a", "empty"], [part])
    absent = np.nan if name.startswith(("qmd", "lorey")) else 0
    np.testing.assert_allclose(table[name], [expected, absent])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("girth", "is not known"),
        ("stems:softwood:>10:<20", "not understood"),
        ("stems:softwod", "The plots have: all, softwood"),
        ("stems:36-26", "smaller diameter first"),
        ("volume", "needs tree volumes"),
    ],
)
def test_bad_names_are_explained(tmp_path, name, message):
    model = {"attributes": [name], "predictors": ["x"]}
    assert message in error_of(tmp_path, trees={"groups": GROUPS}, model=model)
