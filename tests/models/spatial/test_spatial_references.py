"""The spatial linear model against the answers of spmodel and sptotal."""

import numpy as np
import pandas as pd
import pytest

from standwise.models.spatial import SpatialRegressor

COLUMNS = ["X", "Y", "zq30", "zq90", "p_1st_hmin"]
TERMS = ["intercept", *COLUMNS[2:]]
FAMILIES = ["exponential", "spherical", "gaussian", "none"]


@pytest.fixture(scope="module")
def plots(shared):
    """Return the training plots and the test plots, which are every sixth."""
    table = pd.read_csv(shared / "data/quatre_montagnes/published.csv", index_col="plot_id")
    is_test = np.arange(1, len(table) + 1) % 6 == 0
    return table[~is_test], table[is_test]


def reference(shared, name, covariance):
    table = pd.read_csv(shared / f"reference/spmodel_quatre_montagnes_{name}.csv")
    return table[table["covariance"] == covariance]


def at_their_parameters(shared, plots, covariance):
    fit = reference(shared, "fits", covariance).iloc[0]
    names = ["nugget"] if covariance == "none" else ["nugget", "partial_sill", "range"]
    model = SpatialRegressor(covariance, **fit[names])
    return model.fit(plots[0][COLUMNS], plots[0]["G_m2_ha"]), fit


@pytest.mark.parametrize("covariance", FAMILIES)
def test_objective_and_coefficients_match_spmodel(shared, plots, covariance):
    model, fit = at_their_parameters(shared, plots, covariance)
    table = model.summary().coefficients
    assert model.deviance_ == pytest.approx(fit["minus2_reml"], abs=1e-6)
    assert list(table.index) == TERMS
    for ours, theirs in (("estimate", "beta"), ("se", "se")):
        expected = [fit[f"{theirs}_{term}"] for term in TERMS]
        np.testing.assert_allclose(table[ours], expected, atol=1e-6)


@pytest.mark.parametrize("covariance", FAMILIES)
def test_predictions_and_leave_one_out_match_spmodel(shared, plots, covariance):
    model, _ = at_their_parameters(shared, plots, covariance)
    held_out, se = model.leave_one_out()
    if covariance == "none":
        # Here spmodel gives v (1 + h), with the plot's leverage h in the fit that includes it.
        # The variance of the held-out error, which we give, is v / (1 - h).
        variance = model.parameters_.nugget
        se = np.sqrt(variance * (2 - variance / se**2))
    answers = {
        "predictions": model.predict(plots[1][COLUMNS], return_std=True),
        "loo": (held_out, se),
    }
    for name, ours in answers.items():
        theirs = reference(shared, name, covariance)[["prediction", "se"]]
        np.testing.assert_allclose(np.transpose(ours), theirs, rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("covariance", "lowest"),
    [
        ("exponential", 556.43765),
        ("spherical", 556.1755),
        ("gaussian", 555.8915),
        ("none", 564.28434),
    ],
)
def test_search_reaches_the_lowest_known_optimum(plots, covariance, lowest):
    model = SpatialRegressor(covariance).fit(plots[0][COLUMNS], plots[0]["G_m2_ha"])
    assert lowest - 0.5 < model.deviance_ <= lowest


def test_totals_match_sptotal(shared):
    grid = pd.read_csv(shared / "reference/sptotal_grid.csv")
    sample, columns = grid.dropna(subset="volume"), ["x", "y", "height"]
    model = SpatialRegressor(nugget=225, partial_sill=900, range=120)
    model.fit(sample[columns], sample["volume"])
    for stand, *expected in pd.read_csv(shared / "reference/sptotal_totals.csv").to_numpy():
        inside = (grid["stand"] == stand) | (stand == "all")
        np.testing.assert_allclose(model.predict_total(grid[columns], inside), expected, rtol=1e-6)
