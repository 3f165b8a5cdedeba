"""The diagnostics, called on plain tables and without a report."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from standwise.estimation import diagnostics
from standwise.models.scores import score


def accuracy_of(observed, predicted, se):
    plot_average = score(observed, observed.mean())
    validation = pd.DataFrame([score(observed, predicted, se), plot_average])
    validation = validation.assign(model=["delivered", "mean"], attribute="volume")
    pairs = pd.DataFrame({"attribute": "volume", "observed": observed, "predicted": predicted})
    return diagnostics.attribute_accuracy(validation, pairs, "volume")


def test_the_interval_is_the_central_90_percent_of_a_normal_distribution():
    assert diagnostics.interval_90(300, 20) == pytest.approx(norm.interval(0.9, 300, 20), abs=0.01)


@pytest.mark.parametrize(
    ("bias", "se", "biased_rate", "too_seldom_rate"),
    [(0, 30, 0.05, 0.025), (0, 15, 0.05, 1), (20, 60, 1, 0)],
)
def test_faults_are_found_and_sound_models_are_seldom_accused(
    bias, se, biased_rate, too_seldom_rate
):
    random = np.random.default_rng(0)
    samples = [score(np.zeros(100), random.normal(bias, 30, 100), se) for _ in range(2000)]
    biased = [diagnostics.is_biased(scores["srb"], 100) for scores in samples]
    too_seldom = [diagnostics.covers_too_seldom(scores["pic90"], 100) for scores in samples]
    assert np.mean(biased) == pytest.approx(biased_rate, abs=0.025)
    assert np.mean(too_seldom) == pytest.approx(too_seldom_rate, abs=0.025)


def test_the_gain_is_the_share_by_which_the_rmse_is_below_the_baseline():
    observed = np.array([100.0, 300.0] * 20)
    good = accuracy_of(observed, observed + np.tile([25, -25], 20), se=25)
    poor = accuracy_of(observed, observed + np.tile([98, -98], 20), se=98)
    assert good.gains == pytest.approx({"mean": 0.75})
    assert (good.lidar_adds_little, poor.lidar_adds_little) == (False, True)
    assert not poor.loses_to("mean")


def test_the_mapped_share_is_by_area_and_ignores_stands_outside_the_mask():
    stands = pd.DataFrame({"area": [6, 2, 2, 0], "mapped_pct": [100, 50, np.nan, np.nan]})
    share = diagnostics.mapped_share(stands)
    assert (share.stands, share.partly_mapped, share.not_mapped) == (3, 1, 1)
    assert (share.mapped_pct, share.is_complete) == (70, False)
    assert diagnostics.mapped_share(stands.iloc[[0, 3]]).is_complete


def test_the_design_based_check_disagrees_beyond_the_99_percent_limit():
    totals = pd.DataFrame({"area": "all", "attribute": ["volume", "stems"], "mean": 300.0})
    check = pd.DataFrame({"attribute": ["stems", "volume"], "mean": [325, 274], "mean_se": 10.0})
    assert diagnostics.design_disagreements(totals, check) == ["volume"]


def test_the_median_margin_leaves_out_empty_stands():
    stands = pd.DataFrame({"volume": [0, 100, 200, 400]})
    stands = stands.assign(volume_low=stands.volume - 20, volume_high=stands.volume + 40)
    assert diagnostics.median_margin_pct(stands, "volume") == pytest.approx(15)
    assert np.isnan(diagnostics.median_margin_pct(stands[:2], "volume"))
