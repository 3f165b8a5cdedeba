"""Screened ridge regression against scikit-learn, simulated truth and awkward data."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_predict
from sklearn.utils.estimator_checks import parametrize_with_checks

from standwise.errors import InputError
from standwise.models.columnwise import Columnwise
from standwise.models.ridge import ScreenedRidge
from standwise.models.scores import score


def forest(count, seed=0):
    """Return predictors, and a volume that rises with height and cover, as does its error."""
    random = np.random.default_rng(seed)
    x = pd.DataFrame(random.uniform(0, 30, (count, 6)), columns=["height", "cover", *"abcd"])
    mean = 20 + 12 * x["height"] + 6 * x["cover"]
    return x, mean + 2 * np.sqrt(mean) * random.standard_normal(count)


@parametrize_with_checks([ScreenedRidge(folds=3)])
def test_follows_scikit_learns_conventions(estimator, check):
    check(estimator)


def test_coefficients_are_scikit_learns_on_the_kept_predictors():
    x, y = forest(80)
    ridge = ScreenedRidge().fit(x, y)
    kept = x.loc[:, ridge.support_]
    reference = Ridge(alpha=ridge.penalty_ * len(x)).fit(kept / kept.std(ddof=0), y)
    np.testing.assert_allclose(ridge.coef_[ridge.support_] * kept.std(ddof=0), reference.coef_)
    np.testing.assert_allclose(ridge.predict(x), reference.predict(kept / kept.std(ddof=0)))


def test_screening_drops_noise_constants_and_copies():
    x, y = forest(300)
    x = x.assign(feet=x["height"] / 0.3048, constant=0.1)
    assert list(x.columns[ScreenedRidge(significance=0.001).fit(x, y).support_]) == [
        "height",
        "cover",
    ]


def test_screening_keeps_a_predictor_that_is_useful_only_with_another():
    signal, haze = np.random.default_rng(3).normal(size=(2, 100))
    haze -= signal * np.cov(signal, haze)[0, 1] / signal.var(ddof=1)
    x = np.column_stack([signal + haze, haze])
    assert ScreenedRidge().fit(x, signal).score(x, signal) > 0.99


def test_noise_gains_no_skill_and_no_confidence_from_many_predictors():
    random = np.random.default_rng(1)
    x, y = random.normal(size=(51, 300)), random.normal(size=50)
    assert score(y, cross_val_predict(ScreenedRidge(), x[:50], y, cv=10))["r2"] < 0.05
    assert ScreenedRidge().fit(x[:50], y).predict(x[50:], return_std=True)[1] > 0.9 * y.std()


def test_intervals_cover_for_small_and_large_predictions():
    new_x, new_y = forest(4000, seed=99)
    coverage = []
    for seed in range(10):
        mean, se = ScreenedRidge().fit(*forest(120, seed)).predict(new_x, return_std=True)
        coverage.append((np.abs(mean - new_y) < 1.645 * se).groupby(new_x["height"] > 15).mean())
    assert np.mean(coverage, axis=0) == pytest.approx([0.9, 0.9], abs=0.035)


def test_copies_in_one_group_are_held_out_together():
    random = np.random.default_rng(2)
    x, y = random.normal(size=(25, 200)), random.normal(size=25)
    groups = np.repeat(np.arange(25), 4)
    plots, y = pd.DataFrame(x[groups]).add_prefix("m"), y[groups]

    def error(plots, groups=None):
        return score(y, ScreenedRidge().fit(plots, y, groups).held_out_)["rmse"] / y.std()

    assert error(plots) < 0.3
    assert error(plots, groups) == error(plots.assign(group=groups)) > 0.8


def test_extrapolation_is_bounded_and_never_negative():
    x, y = forest(80)
    outliers = pd.DataFrame(1e6 * np.array([[-1] * 6, [1] * 6]), columns=x.columns)
    low, high = ScreenedRidge().fit(x, y).predict(outliers)
    assert low == 0
    assert y.max() < high <= y.max() + 0.25 * np.ptp(y)


@pytest.mark.parametrize("count", [3, 4, 60])
def test_awkward_attributes_fit_and_reserved_columns_are_no_predictors(count):
    x, y = forest(count)
    attributes = pd.DataFrame({"volume": y, "zero": 0.0, "patchy": y[::2], "absent": np.nan})
    model = Columnwise(ScreenedRidge()).fit(x.assign(x=y, stand="a"), attributes)
    mean = model.predict(forest(9, seed=5)[0])
    assert mean.notna().all().tolist() == [True, True, True, False]
    assert (mean["zero"] == 0).all()
    assert model.estimators_["volume"].support_.tolist()[6:] == [False, False]
    assert ("× height" in model.estimators_["volume"].describe()) == (count == 60)


def test_the_described_equation_gives_the_predictions():
    x, y = forest(60)
    x = x.assign(cover=-x["cover"]).rename(columns={"a": "x"})[["x", "b", "cover", "height"]]
    model = ScreenedRidge().fit(x, y)
    equation = model.describe().split("it is ")[1].removesuffix(".")
    written = x.eval(equation.replace("×", "*").replace("−", "-"))
    np.testing.assert_allclose(written, model.predict(x), rtol=1e-3)


def test_bad_settings_are_explained():
    with pytest.raises(InputError, match="'significance' is 5"):
        ScreenedRidge(significance=5).fit(*forest(10))
    with pytest.raises(InputError, match="3 values of 'groups' for 10 rows"):
        ScreenedRidge().fit(*forest(10), groups=[1, 2, 3])


def test_rows_may_come_in_any_order_but_the_same_one_throughout():
    random = np.random.default_rng(0)
    x = pd.DataFrame(random.normal(size=(40, 3)))
    y, order = x[0] + random.normal(size=40), random.permutation(40)
    expected = ScreenedRidge().fit(x, y).predict(x, return_std=True)
    shuffled = ScreenedRidge().fit(x.loc[order], y[order])
    np.testing.assert_allclose(shuffled.predict(x, return_std=True), expected)
    with pytest.raises(InputError, match="y has the plots of X in another order"):
        ScreenedRidge().fit(x, y[order])
