"""The 0.632+ bootstrap, checked against its formula and against errors on new plots."""

import numpy as np
import pandas as pd
import pytest

from standwise.models.bootstrap import bootstrap_632plus, error_632plus
from standwise.models.mean import PlotMean
from standwise.models.neighbours import NeighbourImputer
from standwise.models.ridge import ScreenedRidge


def plots_of(x):
    return pd.DataFrame(x, [f"p{i:03}" for i in range(len(x))]).add_prefix("x")


@pytest.mark.parametrize(
    ("apparent", "out_of_bag", "no_information", "expected"),
    [
        (2, 2, 9, 2),
        (3, 2, 9, 0.368 * 3 + 0.632 * 2),
        (1, 3, 5, 1 + 2 * 0.632 / (1 - 0.368 * 0.5)),
        (1, 7, 5, 0.632 * 7 + 0.368 * 5),
        (4, 5, 4, 0.368 * 4 + 0.632 * 5),
    ],
)
def test_the_estimate_follows_efron_and_tibshiranis_formula(
    apparent, out_of_bag, no_information, expected
):
    assert error_632plus(apparent, out_of_bag, no_information) == pytest.approx(expected)


def test_the_bootstrap_estimates_the_error_on_new_plots():
    random = np.random.default_rng(0)
    x = random.normal(size=(2200, 8))
    y = 30 + x[:, :3] @ [5, 3, 2] + random.normal(0, 2, 2200)
    plots = plots_of(x[:200])
    attributes = pd.DataFrame({"y": y[:200]}, plots.index)
    row = bootstrap_632plus(ScreenedRidge(), plots, attributes, resamples=30).loc["y"]
    fitted = ScreenedRidge().fit(plots, attributes["y"])
    errors = fitted.predict(plots_of(x[200:])) - y[200:]
    assert row["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=0.1)
    assert row["apparent_rmse"] < row["rmse"] < row["out_of_bag_rmse"]
    pairs = fitted.predict(plots) - y[:200, None]
    assert row["no_information_rmse"] == pytest.approx(np.sqrt(np.mean(pairs**2)))


@pytest.mark.parametrize("estimator", [ScreenedRidge(), NeighbourImputer("euclidean", k=1)])
def test_noise_gains_no_skill(estimator):
    random = np.random.default_rng(1)
    plots = plots_of(random.normal(size=(60, 150)))
    attributes = pd.DataFrame({"y": random.normal(size=60)}, plots.index)
    assert bootstrap_632plus(estimator, plots, attributes, resamples=30).at["y", "r2"] < 0.1


def test_whole_groups_are_drawn_and_missing_values_left_out():
    training_counts = []

    class Spy(PlotMean):
        def fit(self, plots, attributes, **tables):
            training_counts.append(plots["x0"].value_counts())
            return super().fit(plots, attributes)

    group = np.repeat(list("abc"), 4).astype(object)
    plots = plots_of(np.repeat([[0], [1], [2]], 4, axis=0)).assign(group=group)
    attributes = pd.DataFrame({"y": [np.nan, *range(11)]}, plots.index)
    table = bootstrap_632plus(Spy(), plots, attributes, resamples=12)
    assert len(training_counts) == 13
    assert all(len(counts) < 3 and (counts % 4 == 0).all() for counts in training_counts[1:])
    assert table.at["y", "n"] == 11
    assert table.notna().all(axis=None)
    pd.testing.assert_frame_equal(table, bootstrap_632plus(Spy(), plots, attributes, resamples=12))
