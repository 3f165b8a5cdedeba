"""The scores of predictions, checked against their definitions."""

import numpy as np
import pandas as pd
import pytest

from standwise.errors import InputError
from standwise.models.scores import score


def test_scores_follow_their_definitions_on_complete_pairs():
    scores = score([10, 20, 30, np.nan, 5], [12, 20, 34, 1, np.nan], [2, 0, 2, 1, 1])
    rmse = np.sqrt(20 / 3)
    assert scores == pytest.approx(
        {
            "n": 3,
            "rmse": rmse,
            "rmse_pct": 5 * rmse,
            "bias": 2,
            "r2": 0.9,
            "srb": 2 / np.sqrt(rmse**2 - 4),
            "pic90": 2 / 3,
        }
    )


def test_values_that_do_not_pair_are_refused():
    observed = pd.Series([10, 20, 30], list("abc"))
    with pytest.raises(InputError, match="another order"):
        score(observed, observed[::-1])
    with pytest.raises(InputError, match=r"shape \(3, 1\)"):
        score(observed, observed.to_frame())
    assert score(observed, 20, se=1)["pic90"] == pytest.approx(1 / 3)


@pytest.mark.filterwarnings("error")
def test_undefined_scores_are_missing():
    scores = score([0, 0], [1, 1])
    assert [name for name in scores if np.isnan(scores[name])] == ["rmse_pct", "r2", "srb", "pic90"]
    assert score([np.nan], [1])["n"] == 0
