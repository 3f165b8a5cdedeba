import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from standwise.errors import InputError
from standwise.inventory.model import Inventory
from standwise.inventory.validation import cross_validate
from standwise.models.folds import describe_folds, make_folds, spread_folds
from standwise.models.mean import PlotMean
from standwise.survey import Survey
from standwise.workflow.inputs.column_meanings import plot_column


@given(st.lists(st.sampled_from("abcdefghijkl"), min_size=2), st.none() | st.integers(2, 5))
def test_a_group_is_never_split(groups, count):
    groups = [*groups, "y", "z"]
    folds = make_folds(len(groups), groups, count)
    assert pd.Series(folds).groupby(np.array(groups)).nunique().max() == 1
    assert len(set(folds)) == min(count or 99, len(set(groups)))


def test_plots_are_left_out_singly_up_to_300():
    assert describe_folds(make_folds(300)) == "one plot at a time"
    assert np.bincount(make_folds(301)).tolist() == [31] + [30] * 9
    assert [len(set(make_folds(plots))) for plots in (10_000, 10_001)] == [10, 4]


def test_spread_folds_never_hold_out_a_plot_with_its_cluster_or_its_like():
    random = np.random.default_rng(0)
    cluster, kind = random.permutation(100) // 4, random.permutation(100) // 2
    xy = 1000 * random.random((25, 2))[cluster] + random.random((100, 2))
    predictors = random.random((50, 6))[kind] + 1e-6 * random.random((100, 6))
    folds = spread_folds(predictors, xy)
    assert len(set(folds)) == 34 and np.bincount(folds).max() == 3
    for label in (cluster, kind):
        assert not pd.DataFrame({"fold": folds, "label": label}).duplicated().any()


def test_one_group_cannot_be_validated():
    with pytest.raises(InputError, match="two groups"):
        make_folds(3, ["a", "a", "a"])


def test_each_plot_is_predicted_from_the_other_folds_only():
    values = pd.DataFrame({"stems": [1.0, 10, 100, 1000, 10000]}, index=list("abcde"))
    models = {"mean": Inventory(PlotMean(), [plot_column("stems", "amount")], ())}
    held_out = cross_validate(models, values[[]], Survey(values), np.array([2, 0, 2, 1, 0]))["mean"]
    assert held_out.mean.index.tolist() == list("abcde")
    assert held_out.mean["stems"].tolist() == pytest.approx([3670, 367, 3670, 2527.75, 367])
