"""The dissimilarity index flags cells that are unlike the plots, and few others."""

import numpy as np
import pandas as pd
import pytest

from standwise.models.dissimilarity import DissimilarityIndex


def metrics(n, seed, height=0.0, cover=0.0):
    """Return 55 noisy measures of one height and five of one cover, which may be shifted."""
    random = np.random.default_rng(seed)
    factors = random.normal(size=(n, 2)) + np.array([height, cover])
    values = factors[:, [0] * 55 + [1] * 5] + random.normal(0, 0.2, (n, 60))
    return pd.DataFrame(values * np.arange(1, 61)).add_prefix("m")


@pytest.mark.parametrize("plots", [20, 200])
def test_cells_like_the_plots_pass_and_unlike_ones_do_not(plots):
    fitted = [DissimilarityIndex.fit(metrics(plots, seed)) for seed in range(1, 4)]

    def flagged(**shift):
        return np.mean([model.score(metrics(500, 0, **shift)) > 1 for model in fitted])

    assert 0 < flagged() < 0.15
    assert flagged(height=6) > 0.9
    assert flagged(cover=-6) > 0.9


def test_the_threshold_comes_from_other_groups():
    plots = metrics(30, 1).take(np.repeat(np.arange(30), 2))
    jittered = plots.reset_index(drop=True) + metrics(60, 2) / 100
    groups = np.repeat(np.arange(30), 2).astype(object)
    alone, grouped = (
        DissimilarityIndex.fit(jittered.assign(group=group)) for group in (None, groups)
    )
    assert grouped.threshold > 10 * alone.threshold


def test_repeated_and_constant_values_leave_a_usable_threshold():
    plots = pd.DataFrame({"age": [10.0, 10, 20, 20, 30, 30], "cover": 100.0})
    cells = pd.DataFrame({"cover": 100.0, "age": [20.0, 25, 80]})
    same, between, extrapolated = DissimilarityIndex.fit(plots).score(cells)
    assert same == 0 and 0 < between < 1 < extrapolated
