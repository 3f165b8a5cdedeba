"""Mixture fits, checked against gamlss, scikit-learn and known distributions."""

import laspy
import numpy as np
import pandas as pd
import pytest
from canopies import returns_of, two_layers
from scipy import optimize, stats
from sklearn.mixture import GaussianMixture

from standwise.errors import InputError
from standwise.lidar.layers import fit_mixture, rank_pairs


def log_mixture(heights, mixture, lower, upper):
    """Return the mixture's log density, computed by SciPy from the reported parameters."""
    parts = []
    for component, family in ((mixture.understorey, lower), (mixture.overstorey, upper)):
        loc, scale, *shapes = component.parameters.values()
        parts.append(np.log(component.weight) + family.logpdf(heights, *shapes, loc, scale))
    return np.logaddexp(*parts)


def test_deviance_is_no_worse_than_gamlss_on_every_reference_row(shared):
    folder = shared / "data/quatre_montagnes"
    plots = pd.read_csv(folder / "plots.csv", index_col="plot_id")
    reference = pd.read_csv(shared / "reference/gamlss_quatre_montagnes_mixtures.csv")
    assert len(reference) == 18
    for plot_id, rows in reference.groupby("plot_id"):
        cloud = laspy.read(folder / f"plots_norm/{plot_id}.laz")
        distance = np.hypot(cloud.x - plots.at[plot_id, "x"], cloud.y - plots.at[plot_id, "y"])
        heights = np.array(cloud.z)[(distance <= 15) & (cloud.classification != 7)]
        for row in rows.itertuples():
            mixture = fit_mixture(heights, [row.first, row.second])
            assert (mixture.returns, mixture.converged) == (row.returns, True)
            assert mixture.deviance <= row.deviance + 1


def test_two_normals_agree_with_scikit_learn():
    random = np.random.default_rng(0)
    heights = np.append(random.normal(10, 2, 900), random.normal(17, 3, 2100)).astype(np.float32)
    reference_model = GaussianMixture(2, tol=1e-10, max_iter=5000, random_state=0)
    reference_model.fit(heights.astype(float)[:, None])
    mixture = fit_mixture(heights, ["normal", "normal"])
    assert mixture.aic == pytest.approx(
        reference_model.aic(heights.astype(float)[:, None]), abs=0.01
    )
    means = [mixture.understorey.mean, mixture.overstorey.mean]
    assert means == pytest.approx(sorted(reference_model.means_.ravel()), abs=0.01)


def test_either_family_may_be_the_understorey_and_the_deviance_is_on_the_raw_heights():
    random = np.random.default_rng(1)
    lower, upper = random.lognormal(1.8, 0.35, 1500), 26 * random.weibull(9, 2500)
    heights = np.concatenate([lower, upper, [0, 0.4, 1.5]]).astype(np.float32)
    mixture = fit_mixture(heights, ["weibull", "lognormal"])
    assert (mixture.understorey.family, mixture.overstorey.family) == ("lognormal", "weibull")
    canopy = heights[heights > 1.5].astype(float)
    expected = log_mixture(canopy, mixture, stats.lognorm, stats.weibull_min)
    assert mixture.returns == len(canopy)
    assert mixture.deviance == pytest.approx(-2 * expected.sum())
    assert mixture.aic == pytest.approx(mixture.deviance + 10)
    density = mixture.understorey.density(canopy) + mixture.overstorey.density(canopy)
    np.testing.assert_allclose(density, np.exp(expected), rtol=1e-8)
    assert fit_mixture(random.permutation(heights), ["weibull", "lognormal"]) == mixture


def test_a_scipy_family_fits_like_the_same_compiled_family():
    heights = two_layers(np.random.default_rng(2))
    compiled = fit_mixture(heights, ["normal", "gumbel_left"])
    slow = fit_mixture(heights, ["normal", "gumbel_l"])
    assert slow.converged
    assert slow.deviance == pytest.approx(compiled.deviance, abs=0.01)
    assert slow.overstorey.parameters == pytest.approx(compiled.overstorey.parameters, rel=1e-3)


def test_a_scipy_family_with_an_edge_reaches_it():
    random = np.random.default_rng(3)
    heights = np.append(2 + random.exponential(3, 800), random.normal(24, 3, 1200))
    heights = heights.astype(np.float32).astype(float)
    mixture = fit_mixture(heights, ["expon", "normal"])

    def deviance(p):
        lower = p[0] * stats.expon.pdf(heights, heights.min(), p[1])
        return -2 * np.log(lower + (1 - p[0]) * stats.norm.pdf(heights, p[2], p[3])).sum()

    best = optimize.minimize(deviance, [0.4, 3, 24, 3], method="Nelder-Mead").fun
    assert best <= mixture.deviance < best + 25
    expected = log_mixture(heights, mixture, stats.expon, stats.norm)
    assert mixture.deviance == pytest.approx(-2 * expected.sum())
    assert mixture.understorey.parameters == pytest.approx({"loc": 2, "scale": 3}, rel=0.1)


@pytest.mark.parametrize(
    "heights", [[], [0.0] * 50, [3, 9, 20], [12.1] * 500, [10.0] * 300 + [60], [np.nan] * 30]
)
def test_heights_that_cannot_support_a_mixture_have_none(heights):
    assert fit_mixture(heights) is None


@pytest.mark.parametrize("families", [("normal", "normal"), ("inverse_gaussian", "weibull")])
def test_a_high_outlier_is_counted_but_captures_no_component(families):
    heights = two_layers(np.random.default_rng(4), 100, 300)
    clean, with_outlier = (fit_mixture(h, families) for h in (heights, np.append(heights, 70)))
    assert (with_outlier.returns, with_outlier.strays) == (clean.returns + 1, 1)
    assert (with_outlier.understorey, with_outlier.overstorey) == (
        clean.understorey,
        clean.overstorey,
    )
    assert clean.deviance < with_outlier.deviance < np.inf


def test_tied_heights_make_no_spike():
    heights = np.append(np.random.default_rng(5).normal(15, 3, 500), np.full(200, 15.0))
    mixture = fit_mixture(heights, ["normal", "normal"])
    assert min(mixture.understorey.sd, mixture.overstorey.sd) == pytest.approx(0.2, rel=1e-3)


def test_the_elimination_finds_the_pair_that_made_the_plots():
    random = np.random.default_rng(6)
    plots = [
        np.append(random.lognormal(1.8, 0.3, 1500), 50 - random.gumbel(top, 2, 2500))
        for top in (20, 22, 24)
    ]
    pool = ["normal", "logistic", "gumbel_left", "gumbel_right", "lognormal", "exponential"]
    table = rank_pairs(returns_of([*plots, [0, 5]]), pool=pool, beside=["gamma", "weibull"])
    assert table.loc[0, ["understorey", "overstorey"]].tolist() == ["lognormal", "gumbel_left"]
    assert table["step"].value_counts().to_dict() == {0: 1, 1: 6, 2: 25}
    assert set(table.query("step == 1")["understorey"]) == {"normal"}
    assert "exponential" not in set(table.query("step == 2")["overstorey"])
    assert table["aic"].is_monotonic_increasing
    assert table.loc[0, ["rank", "delta_aic", "plots", "plots_converged"]].tolist() == [1, 0, 3, 3]
    alone = sum(fit_mixture(plot, ["lognormal", "gumbel_left"]).aic for plot in plots)
    assert table.at[0, "aic"] == pytest.approx(alone, abs=1)


def test_the_elimination_says_when_no_plot_has_a_canopy():
    with pytest.raises(InputError, match="No plot has the 20 returns"):
        rank_pairs(returns_of([[0] * 100, []]))
