import json
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from standwise.io.model_file import decode, encode


@dataclass(frozen=True)
class Fitted:
    value: object

    @cached_property
    def kept_(self):
        return 2 * self.value

    @cached_property
    def _worked_out(self):
        return object()


TYPES = {"Fitted": Fitted}
LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.just("$tuple")
VALUES = st.recursive(
    LEAVES,
    lambda inner: (
        st.lists(inner)
        | st.tuples(inner, inner)
        | st.dictionaries(LEAVES | st.tuples(LEAVES), inner)
        | st.builds(Fitted, inner)
    ),
    max_leaves=8,
)
TABLE = pd.DataFrame(
    {
        "species": pd.Series(["NA", None, "Épicéa"], dtype=str),
        "$float": [np.nan, -np.inf, 0.1 + 0.2],
        "live": [True, False, True],
        7: np.array([1, 2, 2**62 + 1]),
        "stand": ["007", 7, None],
        "no_text": pd.Series([None] * 3, dtype=str),
        "layers": pd.array([2, None, 0], "Int64"),
        "converged": pd.array([True, None, False], "boolean"),
    }
).set_axis(pd.Index(["007", "7", "nan"], name="plot_id"))


def round_trip(value):
    text = json.dumps(encode(value, TYPES), allow_nan=False)
    return json.loads(text, object_hook=partial(decode, types=TYPES))


@given(VALUES)
def test_plain_values_come_back_exactly(value):
    assert repr(round_trip(value)) == repr(value)


@pytest.mark.parametrize(
    "array",
    [
        np.array([[0.1, np.nan], [np.inf, -0.0]]).T,
        np.array([0.1, np.nan], np.float32),
        np.array([2**64 - 1], np.uint64),
        np.zeros((0, 3), bool),
        np.array(2.5),
        np.array(["p90", ""]),
        np.array(["007", 7, None], object),
        pd.Series([("a", 1), ("b", 2)]).to_numpy(),
    ],
    ids=repr,
)
def test_arrays_keep_their_type_shape_and_values(array):
    np.testing.assert_array_equal(round_trip(array), array, strict=True)


@pytest.mark.parametrize(
    "table",
    [TABLE, TABLE[:0], TABLE[[]], TABLE[["live", "live"]], TABLE.iloc[[0, 0]], pd.DataFrame()],
    ids=["mixed", "no rows", "no columns", "a column twice", "a row twice", "nothing"],
)
def test_tables_come_back_exactly(table):
    pd.testing.assert_frame_equal(round_trip(table), table, check_exact=True)


@pytest.mark.parametrize("name", TABLE)
def test_columns_come_back_exactly(name):
    pd.testing.assert_series_equal(round_trip(TABLE[name]), TABLE[name], check_exact=True)


def test_only_private_caches_are_left_out():
    fitted = Fitted(np.float32(1.5))
    assert fitted.kept_ and fitted._worked_out
    assert vars(round_trip(fitted)) == {"value": 1.5, "kept_": 3.0}


def test_other_types_are_neither_saved_nor_restored():
    with pytest.raises(TypeError, match="a set cannot be saved"):
        encode([{1}], TYPES)
    with pytest.raises(KeyError, match="Unknown"):
        decode({"$object": ["Unknown", {}]}, TYPES)
