"""Every type of value comes back from strict JSON exactly as it was."""

import json
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from standwise.workflow.model_file.values import (
    MATRIX,
    NUMBER,
    POSITIONS,
    TABLE,
    TEXT,
    VECTOR,
    Key,
    KeyGroup,
    OneOf,
    Record,
    by_name,
    list_of,
    optional,
)

MIXED = pd.DataFrame(
    {
        "species": pd.Series(["NA", None, "Épicéa"], dtype=str),
        "nan": [np.nan, -np.inf, 0.1 + 0.2],
        "live": [True, False, True],
        7: np.array([1, 2, 2**62 + 1]),
        "stand": ["007", 7, None],
        "no_text": pd.Series([None] * 3, dtype=str),
        "layers": pd.array([2, None, 0], "Int64"),
        "converged": pd.array([True, None, False], "boolean"),
    }
).set_axis(pd.Index(["007", "7", "nan"], name="plot_id"))


def round_trip(value_type, value):
    return value_type.read(json.loads(json.dumps(value_type.write(value), allow_nan=False)))


@given(st.dictionaries(st.text(), st.lists(st.none() | st.floats())))
def test_numbers_by_name_come_back_exactly(value):
    assert repr(round_trip(by_name(list_of(optional(NUMBER))), value)) == repr(value)


@pytest.mark.parametrize(
    ("value_type", "array"),
    [
        (MATRIX, np.array([[0.1, np.nan], [np.inf, -0.0]]).T),
        (MATRIX, np.zeros((0, 3))),
        (MATRIX, np.zeros((3, 0))),
        (VECTOR, np.array([0.1, np.nan])),
        (POSITIONS, np.array([2**62 + 1, -1])),
        (POSITIONS, np.zeros(0, np.int64)),
    ],
)
def test_arrays_keep_their_type_shape_and_values(value_type, array):
    np.testing.assert_array_equal(round_trip(value_type, array), array, strict=True)


@pytest.mark.parametrize(
    "table",
    [MIXED, MIXED[["species", "nan", "live"]][:0], MIXED[["live", "live"]], MIXED.iloc[[1, 1]]],
    ids=["mixed", "no rows", "a column twice", "a row twice"],
)
def test_tables_come_back_exactly(table):
    pd.testing.assert_frame_equal(
        round_trip(TABLE, table), table, check_exact=True, check_column_type=False
    )


def test_a_table_without_columns_keeps_its_rows():
    assert round_trip(TABLE, MIXED[[]]).index.equals(MIXED.index)
    assert round_trip(TABLE, MIXED[[]].reset_index(drop=True)).shape == (3, 0)


@dataclass(frozen=True)
class Tree:
    code: str
    dbh: float = 10.0


TREE = Record(
    "Tree",
    "",
    Tree,
    [Key("species", "code", TEXT, ""), KeyGroup("sizes", [Key("dbh_cm", "dbh", NUMBER, "")])],
)


def test_a_record_is_stored_under_its_keys_and_a_key_that_is_absent_takes_its_default():
    assert TREE.write(Tree("fir", 20)) == {"species": "fir", "sizes": {"dbh_cm": 20}}
    assert TREE.read({"species": "fir", "sizes": {}}) == Tree("fir", 10)


def test_other_classes_are_neither_saved_nor_restored():
    plant = OneOf({"tree": (Tree, TREE)})
    assert round_trip(plant, Tree("fir")) == Tree("fir")
    with pytest.raises(KeyError):
        plant.write({1})
    with pytest.raises(KeyError, match="shrub"):
        plant.read({"kind": "shrub"})
