"""The spatial linear model against plain matrix algebra, simulated truth and scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats
from scipy.spatial.distance import cdist
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.utils.estimator_checks import check_estimator

from standwise.errors import InputError
from standwise.models.limits import MAX_SPATIAL_PLOTS
from standwise.models.spatial import COVARIANCES, Parameters, SpatialRegressor
from standwise.models.spatial.covariance import Sites
from standwise.models.spatial.likelihood import Likelihood
from standwise.report.spatial_figures import variogram_figure

TRUE = Parameters("exponential", partial_sill=9.0, nugget=2.0, range=150.0)


def simulate(seed=0, plots=60, parameters=TRUE):
    """Return plots, and a response that is linear in height with spatially correlated errors."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.uniform(0, 1000, (plots, 2)), columns=["x", "y"])
    table["height"] = random.uniform(10, 30, plots)
    root = np.linalg.cholesky(parameters.among(sites_of(table)))
    return table, 5 + 1.5 * table["height"].to_numpy() + root @ random.normal(size=plots)


def sites_of(table):
    design = np.column_stack([np.ones(len(table)), table["height"]])
    return Sites(table[["x", "y"]].to_numpy(), design, np.ones(len(table)), np.full(len(table), -1))


def plain_deviance(sites, response, parameters, restricted):
    """Return minus twice the log likelihood, by the textbook formula with full matrices."""
    matrix, design = parameters.among(sites), sites.design
    information = design.T @ np.linalg.solve(matrix, design)
    mean = design @ np.linalg.solve(information, design.T @ np.linalg.solve(matrix, response))
    deviance = -2 * stats.multivariate_normal(mean, matrix).logpdf(response)
    return deviance + restricted * np.linalg.slogdet(information / (2 * np.pi))[1]


@pytest.mark.parametrize("name", COVARIANCES)
def test_every_covariance_is_valid_and_falls_with_distance(name):
    parameters = Parameters(name, 1.0, 0.0, 300.0, smoothness=0.8)
    falling = parameters.correlation(np.array([0, 1e-3, 10, 100, 1e3, 1e9]))
    assert falling[0] == (name != "none") and falling[-1] == pytest.approx(0, abs=1e-20)
    assert (np.diff(falling) <= 0).all()
    assert np.linalg.eigvalsh(parameters.among(sites_of(simulate()[0]))).min() > -1e-9


@pytest.mark.parametrize("smoothness", [0.2, 0.5, 1.5, 3.3])
def test_matern_follows_its_bessel_function(smoothness):
    h = np.geomspace(1e-6, 30, 200)
    u = np.sqrt(2 * smoothness) * h
    expected = (
        2 ** (1 - smoothness)
        / special.gamma(smoothness)
        * u**smoothness
        * special.kv(smoothness, u)
    )
    np.testing.assert_allclose(
        COVARIANCES["matern"].correlation(h, smoothness), expected, atol=1e-9
    )


@pytest.mark.parametrize("restricted", [True, False])
def test_likelihood_with_stands_and_unequal_plots_equals_the_plain_formula(restricted):
    table, response = simulate()
    random = np.random.default_rng(1)
    sites = sites_of(table)
    sites = Sites(sites.xy, sites.design, random.uniform(0.5, 2, 60), random.integers(-1, 9, 60))
    shape = Parameters("spherical", 0.75, 0.0, 400.0, stand_variance=0.25)
    ours = Likelihood(sites, response, restricted).profile(shape)(np.array([0.2, 0.6])).deviance(10)
    parameters = [
        Parameters("spherical", 6, 2, 400, 1, 2),
        Parameters("spherical", 3, 6, 400, 1, 1),
    ]
    expected = [plain_deviance(sites, response, each, restricted) for each in parameters]
    np.testing.assert_allclose(ours, expected)


@pytest.mark.parametrize(
    ("covariance", "estimation", "fixed"),
    [
        ("exponential", "ml", {}),
        ("spherical", "reml", {}),
        ("gaussian", "ml", {}),
        ("matern", "reml", {}),
        ("matern", "reml", {"range": 90.0}),
        ("exponential", "reml", {"nugget": 3.0}),
        ("exponential", "reml", {"nugget": 0.0}),
        ("exponential", "reml", {"partial_sill": 5.0}),
        ("exponential", "ml", {"partial_sill": 5.0, "nugget": 1.0}),
    ],
)
def test_a_general_optimiser_finds_nothing_better(covariance, estimation, fixed):
    table, response = simulate(2, plots=40)
    model = SpatialRegressor(covariance, estimation=estimation, **fixed).fit(table, response)
    bounds = {"partial_sill": (0.01, 100), "nugget": (1e-4, 100), "range": (20, 5000)}
    bounds |= {"smoothness": (0.2, 5)} if covariance == "matern" else {}
    free = {name: limits for name, limits in bounds.items() if name not in fixed}
    sites = sites_of(table)

    def deviance(parameters):
        return plain_deviance(sites, response, parameters, estimation == "reml")

    def deviance_at_logs(logs):
        return deviance(
            Parameters(covariance, **fixed, **dict(zip(free, np.exp(logs), strict=True)))
        )

    limits = np.log(list(free.values()))
    starts = np.random.default_rng(0).uniform(*limits.T, (3, len(free)))
    best = min(
        optimize.minimize(deviance_at_logs, start, bounds=limits, tol=1e-5).fun for start in starts
    )
    assert model.deviance_ == pytest.approx(deviance(model.parameters_))
    assert model.deviance_ < best + 1e-3
    assert {name: getattr(model.parameters_, name) for name in fixed} == pytest.approx(
        fixed, abs=1e-6
    )
    assert model.aic_ == pytest.approx(model.deviance_ + 2 * len(free) + 4 * (estimation == "ml"))


def test_a_grid_searched_on_some_plots_leads_to_the_optimum_of_all(monkeypatch):
    table, response = simulate(plots=200)
    whole = SpatialRegressor().fit(table, response)
    monkeypatch.setattr("standwise.models.spatial.search.MAX_GRID_PLOTS", 20)
    assert SpatialRegressor().fit(table, response).deviance_ == pytest.approx(whole.deviance_)


def test_the_simulated_truth_is_recovered_and_the_variogram_follows_it():
    model = SpatialRegressor().fit(*simulate(plots=400))
    assert model.coef_ == pytest.approx([0, 0, 1.5], abs=0.05)
    assert model.parameters_.nugget == pytest.approx(TRUE.nugget, rel=0.4)
    # One field cannot tell the sill from the range, but it does show their ratio.
    slope = model.parameters_.partial_sill / model.parameters_.range
    assert slope == pytest.approx(TRUE.partial_sill / TRUE.range, rel=0.35)
    variogram = model.variogram(bins=8, max_distance=200)
    np.testing.assert_allclose(variogram["semivariance"], variogram["fitted"], rtol=0.25)
    (curve,) = variogram_figure(variogram).axes[0].lines
    np.testing.assert_array_equal(curve.get_ydata(), variogram["fitted"])


@pytest.mark.parametrize("covariance", ["exponential", "none"])
def test_closed_form_leave_one_out_equals_refitting_at_fixed_parameters(covariance):
    model = SpatialRegressor(covariance, partial_sill=9, nugget=2, range=150)
    model.fit(*simulate(plots=25))
    np.testing.assert_allclose(model.leave_one_out(), model.refit_by_fold(np.arange(25)))


def test_refits_by_fold_equal_scikit_learns():
    table, response = simulate()
    table, folds = table[["height", "y", "x"]], np.arange(60) % 3
    expected = cross_val_predict(SpatialRegressor(), table, response, cv=PredefinedSplit(folds))
    mean, _ = SpatialRegressor().fit(table, response).refit_by_fold(np.array(list("abc"))[folds])
    np.testing.assert_allclose(mean, expected)


def test_ordinary_kriging_without_a_nugget_interpolates():
    table, response = simulate()
    xy = table[["x", "y"]].to_numpy()
    mean, se = SpatialRegressor(nugget=0).fit(xy, response).predict(xy, return_std=True)
    np.testing.assert_allclose(mean, response, atol=1e-3)
    assert se.max() < 0.01


@pytest.mark.parametrize("unit", [1e-30, 1.0, 1e30])
def test_a_large_map_equals_its_parts_in_any_unit(unit):
    table, response = simulate()
    model = SpatialRegressor("gaussian").fit(table, unit * response)
    cells = pd.DataFrame(
        np.random.default_rng(0).uniform(0, 1000, (10_000, 3)), columns=table.columns
    )
    cells["height"] = 20.0
    whole, part = (np.array(model.predict(rows, return_std=True)) for rows in (cells, cells[:500]))
    np.testing.assert_allclose(whole[:, :500], part, rtol=1e-5)


@pytest.mark.parametrize("covariance", COVARIANCES)
def test_awkward_plots_fit(covariance):
    table, response = simulate(plots=30)
    noise = np.random.default_rng(0).normal(size=30)
    model = SpatialRegressor(covariance, smoothness=2.5)
    cases = {
        "every plot twice": (pd.concat([table] * 2), np.tile(response, 2)),
        "all at one place": (table.assign(x=5.0, y=5.0), response),
        "on a line": (table.assign(y=0.0), response),
        "no pattern": (table, noise),
        "exact": (table, 2 * table["height"]),
        "all zero": (table, np.zeros(30)),
        "three plots": (table[:3], response[:3]),
    }
    for name, case in cases.items():
        assert np.isfinite(model.fit(*case).predict(table, return_std=True)).all(), name


def test_coincident_plots_that_differ_fit_without_a_nugget():
    table, response = simulate(plots=20)
    table.loc[1] = table.loc[0]
    model = SpatialRegressor(nugget=0).fit(table, response)
    assert model.predict(table[:1])[0] == pytest.approx(response[:2].mean(), abs=0.01)
    assert model.parameters_.partial_sill < 5 * TRUE.sill


def test_collinear_and_constant_predictors_change_nothing():
    table, response = simulate()
    padded = table.assign(feet=(table["height"] / 0.3048).astype(np.float32), one=0.1)
    model = SpatialRegressor().fit(padded, response)
    np.testing.assert_allclose(
        model.predict(padded), SpatialRegressor().fit(table, response).predict(table)
    )
    assert "collinear or too many for the plots: feet, one" in str(model.summary())


def test_totals_on_and_off_a_grid_equal_the_full_matrices():
    table, response = simulate()
    model = SpatialRegressor(partial_sill=9, nugget=2, range=150).fit(table, response)
    random = np.random.default_rng(0)
    grid = np.mgrid[0:1000:35, 0:1000:35].reshape(2, -1).T[random.permutation(841)[:600]] + 0.3
    for xy in (grid, grid + random.normal(size=grid.shape)):
        cells = pd.DataFrame(xy, columns=["x", "y"]).assign(height=random.uniform(10, 30, 600))
        b, plots, units = random.uniform(0.1, 1, 600), sites_of(table), sites_of(cells)
        c = 9 * np.exp(-cdist(plots.xy, xy) / 150) @ b
        system = np.block([[TRUE.among(plots), plots.design], [plots.design.T, np.zeros((2, 2))]])
        weights = np.linalg.solve(system, np.r_[c, b @ units.design])[:-2]
        variance = (
            b @ TRUE.among(units) @ b - 2 * weights @ c + weights @ TRUE.among(plots) @ weights
        )
        assert model.predict_total(cells, b) == pytest.approx((weights @ response, variance**0.5))


def test_the_total_of_a_census_is_known():
    table, response = simulate()
    total, se = SpatialRegressor().fit(table, response).predict_total(table[::-1])
    assert (total, se) == pytest.approx((response.sum(), 0), abs=1e-4)


@pytest.mark.parametrize(
    ("settings", "plots", "message"),
    [
        ({"covariance": "cubic"}, 9, "Choose from exponential"),
        ({"range": -1}, 9, "range is -1"),
        ({"nugget": np.nan}, 9, "nugget is nan"),
        ({"nugget": 0, "partial_sill": 0}, 9, "no error"),
        ({"coordinates": ("east", "north")}, 9, "not two columns"),
        ({}, 2, "2 sample plots cannot fit"),
        ({}, MAX_SPATIAL_PLOTS + 1, f"takes at most {MAX_SPATIAL_PLOTS:,}"),
    ],
)
def test_refusals_name_their_cause(settings, plots, message):
    values = np.random.default_rng(0).random((plots, 4))
    with pytest.raises(InputError, match=message):
        SpatialRegressor(**settings).fit(values[:, :3], values[:, 3])


def test_labels_in_another_order_are_refused():
    table, response = simulate()
    response = pd.Series(response)
    model, shuffled = SpatialRegressor().fit(table, response), response.sort_values()
    for use in (SpatialRegressor().fit, model.score, model.predict_total):
        with pytest.raises(InputError, match="another order"):
            use(table, shuffled)
    with pytest.raises(InputError, match="another order"):
        model.refit_by_fold(shuffled > 35)


def test_a_named_predictor_never_passes_for_a_coordinate():
    table, response = simulate()
    expected = SpatialRegressor().fit(table, response).predict(table)
    renamed = table[["height", "x", "y"]].set_axis(["height", "Easting", "Northing"], axis=1)
    np.testing.assert_allclose(SpatialRegressor().fit(renamed, response).predict(renamed), expected)
    renamed.columns = ["height", "lon", "lat"]
    named, decoy = SpatialRegressor(coordinates=("lon", 2)), renamed.assign(x=response)
    np.testing.assert_allclose(named.fit(decoy, response).predict(decoy), expected)
    with pytest.raises(InputError, match="no columns x and y"):
        SpatialRegressor().fit(renamed, response)
    plain = SpatialRegressor("none").fit(table[["height"]], response)
    assert plain.coef_[0] == pytest.approx(np.polyfit(table["height"], response, 1)[0])


def stands_of_amounts(plots, seed=0):
    """Return amounts whose errors grow with height, are shared in stands, and shrink with area."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.uniform(0, 1000, (plots, 2)), columns=["x", "y"])
    stand, area = random.integers(12, size=plots), random.choice([100.0, 400.0], plots)
    table = table.assign(height=random.uniform(3, 30, plots), area_m2=area, stand=stand)
    errors = np.linspace(-2, 2, 12)[stand] + random.normal(size=plots) * np.sqrt(200 / area)
    return table, (table["height"] * (10 + errors)).to_numpy()


def test_intervals_of_amounts_cover_for_low_and_tall_and_for_small_and_large_units():
    model = SpatialRegressor(amounts=True).fit(*stands_of_amounts(300))
    cells, truth = stands_of_amounts(4000, seed=1)
    mean, se = model.predict(cells, return_std=True)
    is_covered = pd.Series(np.abs(mean - truth) < 1.645 * se)
    assert (
        is_covered.groupby([cells["height"] > 15, cells["area_m2"]])
        .mean()
        .between(0.84, 0.97)
        .all()
    )
    assert (model.predict(cells.drop(columns="stand"), return_std=True)[1] > se).all()
    assert model.predict(cells.assign(height=-50.0)).tolist() == [0] * len(cells)
    assert "shared within stands; errors grow" in model.describe()


def test_stands_may_have_any_labels():
    table, response = stands_of_amounts(60)
    labels = np.array([None, 7, *"abcdefghij"], object)[table["stand"]]
    expected, *others = (
        SpatialRegressor().fit(plots, response).predict(plots[::-1])
        for stand in (table["stand"].where(table["stand"] > 0), labels, pd.Categorical(labels))
        for plots in [table.assign(stand=stand)]
    )
    np.testing.assert_allclose(others, [expected] * 2)


@pytest.mark.parametrize("nugget", [None, 0.0, 2.0])
def test_a_fixed_partial_sill_is_kept_beside_a_stand_effect(nugget):
    table, response = simulate(plots=40)
    stand = np.arange(40) % 8
    response = response + np.random.default_rng(1).normal(0, 6, 8)[stand]
    model = SpatialRegressor(partial_sill=9.0, nugget=nugget)
    fitted = model.fit(table.assign(stand=stand), response).parameters_
    assert fitted.partial_sill == pytest.approx(9.0)
    assert fitted.stand_variance > 0
    if nugget is not None:
        assert fitted.nugget == pytest.approx(nugget, abs=1e-6)
    plain = sites_of(table)
    sites = Sites(plain.xy, plain.design, plain.noise, stand)
    assert model.deviance_ == pytest.approx(plain_deviance(sites, response, fitted, True))


def test_a_total_over_stands_equals_the_full_matrices():
    (table, response), (cells, _) = stands_of_amounts(60), stands_of_amounts(90, seed=1)
    cells["stand"] = (cells["stand"] + 4).where(cells["stand"] > 1)
    model = SpatialRegressor().fit(table, response)
    fitted, both = model.parameters_, pd.concat([table, cells])
    stand, design = both["stand"].to_numpy(), sites_of(both).design
    matrix = fitted.partial_sill * np.exp(-cdist(*[both[["x", "y"]]] * 2) / fitted.range)
    matrix += fitted.stand_variance * ((stand[:, None] == stand) | np.eye(150, dtype=bool))
    matrix += np.diag(fitted.nugget * table["area_m2"].median() / both["area_m2"])
    system = np.block([[matrix[:60, :60], design[:60]], [design[:60].T, np.zeros((2, 2))]])
    weights = np.linalg.solve(system, np.r_[matrix[:60, 60:].sum(1), design[60:].sum(0)])[:-2]
    error = np.r_[weights, -np.ones(90)]
    assert fitted.stand_variance > 0
    assert model.predict_total(cells) == pytest.approx(
        (weights @ response, (error @ matrix @ error) ** 0.5)
    )


def test_amounts_on_few_plots_drop_the_last_predictors():
    table, response = stands_of_amounts(5)
    model = SpatialRegressor("none", amounts=True).fit(table.assign(cover=table["x"]), response)
    assert model.describe().endswith("too many for the plots: cover.")
    assert not model.needs_positions and SpatialRegressor().needs_positions


@pytest.mark.parametrize("amounts", [False, True])
def test_scikit_learns_conventions(amounts):
    results = check_estimator(SpatialRegressor(amounts=amounts), on_skip=None, on_fail=None)
    assert len(results) > 40
    assert not [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"]


def test_the_summary_gives_too_few_plots_as_a_reason_to_drop_predictors():
    rng = np.random.default_rng(0)
    plots = pd.DataFrame(rng.normal(size=(6, 5)), columns=["x", "y", "a", "b", "c"])
    model = SpatialRegressor("none", amounts=True).fit(plots, rng.uniform(1, 2, 6))
    assert str(model.summary()).endswith("too many for the plots: c")


def test_the_summary_prints_the_stand_variance():
    rng = np.random.default_rng(0)
    stand = np.arange(40) % 8
    plots = pd.DataFrame(rng.uniform(0, 1000, (40, 2)), columns=["x", "y"]).assign(stand=stand)
    model = SpatialRegressor().fit(plots, 5 * rng.normal(size=8)[stand] + rng.normal(size=40))
    assert f"stand variance {model.parameters_.stand_variance:.5g}" in str(model.summary())
