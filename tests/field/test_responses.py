import numpy as np
import pandas as pd
import pytest

from standwise.errors import InputError
from standwise.field.responses import response_table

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
        ("basal_area:softwood:26-36", 10 * np.pi * 0.13**2),
        ("lorey_height:softwood", (20 * 26**2 + 30 * 36**2) / (26**2 + 36**2)),
        ("qmd:softwood", np.sqrt((26**2 + 36**2) / 2)),
        ("volume:softwood", 20),
    ],
)
def test_responses_worked_by_hand(name, expected):
    table = response_table(TREES, ["a", "empty"], [name], GROUPS)
    absent = np.nan if name.startswith(("qmd", "lorey")) else 0
    np.testing.assert_allclose(table[name], [expected, absent])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("biomass", "not understood"),
        ("stems:softwod", "The plots have: all, softwood"),
        ("stems:36-26", "smaller diameter first"),
        ("volume", "needs the trees' volume_m3"),
    ],
)
def test_bad_names_are_explained(name, message):
    with pytest.raises(InputError, match=message):
        response_table(TREES.assign(volume_m3=np.nan), ["a"], [name], GROUPS)
