"""The design-based estimates, against textbook formulas and repeated sampling."""

import numpy as np
import pandas as pd
import pytest

from standwise.estimation.design_check import with_limits
from standwise.models.areas.assisted import SampleDesign

VALUES = np.array([[10.0], [14], [9], [30], [42], [36], [28]])


def test_strata_give_the_stratified_mean_and_variance():
    stratum = np.array(list("aaabbbb"))
    probability = np.where(stratum == "a", 3 / 700, 4 / 300)
    means = SampleDesign.of(7, probability=probability, stratum=stratum).means(VALUES)
    a, b = pd.Series(VALUES[:3, 0]), pd.Series(VALUES[3:, 0])
    assert means.mean[0] == pytest.approx(0.7 * a.mean() + 0.3 * b.mean())
    assert means.se[0] == pytest.approx(np.hypot(0.7 * a.sem(), 0.3 * b.sem()))
    assert means.freedom[0] == 5


def test_a_stratum_of_one_plot_still_adds_to_the_error():
    lone = SampleDesign.of(7, stratum=list("aaaaaab")).means(np.vstack([np.ones((6, 1)), [8.0]]))
    assert lone.se[0] > 0.8


def test_a_weighted_mean_is_cochrans_ratio_estimator():
    weight = np.array([[5.0], [20], [0], [31], [12], [25], [9]])
    means = SampleDesign.of(7).means(VALUES, weight)
    used = weight[:, 0] > 0
    ratio = (VALUES * weight).sum() / weight.sum()
    residuals = pd.Series((weight * (VALUES - ratio))[used, 0])
    assert means.mean[0] == pytest.approx(ratio)
    assert means.se[0] == pytest.approx(residuals.sem() / weight[used].mean())


def test_a_missing_value_or_a_part_of_the_area_leaves_plots_out():
    design = SampleDesign.of(7, group=list("aabbccd"))
    expected = SampleDesign.of(5, group=list("bbccd")).means(VALUES[2:])
    is_inside = np.arange(7) >= 2
    np.testing.assert_allclose(design.within(is_inside).means(VALUES), expected)
    np.testing.assert_allclose(design.means(np.where(is_inside[:, None], VALUES, np.nan)), expected)


def test_intervals_cover_a_skewed_mean_from_clusters_of_unequal_probability():
    random = np.random.default_rng(0)
    population = random.gamma(2, 1, (2000, 1)) * random.gamma(4, 25, (2000, 3))
    chance = np.where(population.mean(axis=1) > 200, 3.0, 1.0)
    sides = []
    for _ in range(600):
        drawn = random.choice(2000, 25, p=chance / chance.sum())
        design = SampleDesign.of(75, np.arange(75) // 3, np.repeat(chance[drawn], 3))
        figures = with_limits(design.means(population[drawn].reshape(-1, 1)))
        sides.append(
            [population.mean() > figures["mean_high"], population.mean() < figures["mean_low"]]
        )
    assert np.mean(sides, axis=0).ravel() == pytest.approx([0.05, 0.05], abs=0.03)


def test_only_a_signed_variable_gets_a_negative_limit():
    means = SampleDesign.of(4).means(np.array([[0.0, -9], [0, 1], [0, 2], [8, 14]]))
    low = with_limits(means, is_signed=np.array([False, True]))["mean_low"]
    assert low[0] > 0 > low[1]
