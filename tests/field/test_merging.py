"""Merging tree records keeps each species' sums, and as much detail as the limit allows."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from standwise.errors import InputError
from standwise.field.attributes import plot_attributes
from standwise.field.merging import merge_records


def tree_lists(records, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "stand_id": rng.choice(["a", "b", "c"], records, p=[0.8, 0.15, 0.05]),
            "species": rng.choice(["x", "y", "z"], records),
            "dbh_cm": (5 + rng.gamma(3, 8, records)).round(1),
            "height_m": rng.uniform(5, 35, records),
            "trees_per_ha": rng.uniform(-1, 9, records).clip(0),
            "volume_m3": rng.uniform(0, 2, records),
        }
    )


def by_species(lists):
    lists = lists.assign(plot_id=lists["stand_id"] + lists["species"])
    table = plot_attributes(lists, [stand + species for stand in "abc" for species in "xyz"])
    return table.drop(columns="top_height")


@given(st.integers(20, 600), st.integers(3, 200), st.integers(0, 99))
def test_merging_keeps_every_sum_of_every_species(records, limit, seed):
    lists = tree_lists(records, seed)
    merged = merge_records(lists, limit)
    assert merged["stand_id"].value_counts().max() <= limit
    assert (merged["trees_per_ha"] > 0).all()
    pd.testing.assert_frame_equal(by_species(merged), by_species(lists), rtol=1e-9)


def test_merging_loses_no_more_detail_than_it_must():
    lists = tree_lists(2000).query("trees_per_ha > 0")
    merged = merge_records(lists, 300)
    assert 240 < (merged["stand_id"] == "a").sum() <= 300
    np.testing.assert_allclose(
        *(table.query("stand_id == 'c'")["dbh_cm"] for table in (merged, lists))
    )


def test_species_are_never_merged():
    with pytest.raises(InputError, match="3 species, which do not fit in 2"):
        merge_records(tree_lists(100), 2)
