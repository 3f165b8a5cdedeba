"""Each distribution family, checked against SciPy or against its published formula."""

import numpy as np
import pytest
from scipy import integrate, stats

from standwise.errors import InputError
from standwise.lidar.layers import FAMILIES, find_family, find_pair, fit_mixture
from standwise.lidar.layers.optimiser import apply_kernel


def generalised_gamma(x, loc, scale, sigma, q):
    return stats.gengamma.logpdf(x, q**-2, q / sigma, loc, scale * abs(q) ** (2 * sigma / q))


def box_cox(x, loc, scale, sigma, nu):
    z = ((x / scale) ** nu - 1) / (nu * sigma)
    jacobian = np.log(x ** (nu - 1) / (scale**nu * sigma))
    return stats.norm.logpdf(z) + jacobian - stats.norm.logcdf(1 / (sigma * abs(nu)))


def sinh_arcsinh(x, loc, scale, epsilon, delta):
    w = (x - loc) / scale
    angle = delta * np.arcsinh(w) - epsilon
    jacobian = np.log(delta * np.cosh(angle) / (scale * np.hypot(1, w)))
    return stats.norm.logpdf(np.sinh(angle)) + jacobian


IN_SCIPY = {
    "normal": stats.norm,
    "logistic": stats.logistic,
    "gumbel_left": stats.gumbel_l,
    "gumbel_right": stats.gumbel_r,
    "lognormal": stats.lognorm,
    "gamma": stats.gamma,
    "weibull": stats.weibull_min,
    "inverse_gaussian": stats.invgauss,
    "exponential": stats.expon,
    "student_t": stats.t,
    "power_exponential": stats.gennorm,
    "skew_normal": stats.skewnorm,
    "ex_gaussian": stats.exponnorm,
    "johnson_su": stats.johnsonsu,
}
BY_FORMULA = {
    "generalised_gamma": generalised_gamma,
    "box_cox_cole_green": box_cox,
    "sinh_arcsinh": sinh_arcsinh,
}
HEIGHTS = np.linspace(2, 35, 34)


def reference_log_density(name, x, parameters):
    loc, scale, *shapes = parameters.values()
    if name in IN_SCIPY:
        return IN_SCIPY[name].logpdf(x, *shapes, loc, scale)
    return BY_FORMULA[name](x, loc, scale, *shapes)


def random_thetas(family):
    """Return six sets of parameters within the family's bounds, with realistic centres."""
    random = np.random.default_rng(0)
    thetas = random.uniform(*family.limits[1:], (6, family.size))
    thetas[:, 0] = random.uniform(8, 25, 6)
    thetas[:, 1:2] = np.log(random.uniform(2, 5, (6, 1)))
    return thetas


def quantile_sample(family, theta, count):
    """Return evenly spaced quantiles, which act as a sample without sampling noise."""
    grid = np.linspace(0.02, 80, 16_000)
    cumulative = integrate.cumulative_trapezoid(
        np.exp(reference_log_density(family.name, grid, family.parameters(theta))), grid, initial=0
    )
    return np.interp((np.arange(count) + 0.5) / count * cumulative[-1], cumulative, grid)


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
class TestEveryFamily:
    def test_density_is_scipys_at_the_reported_parameters(self, family):
        for theta in random_thetas(family):
            expected = reference_log_density(family.name, HEIGHTS, family.parameters(theta))
            is_representable = expected > -500
            assert is_representable.sum() > 5
            actual = family.log_density(theta, HEIGHTS)
            np.testing.assert_allclose(
                actual[is_representable], expected[is_representable], rtol=1e-7, atol=1e-7
            )

    def test_density_integrates_to_one(self, family):
        steps = np.linspace(-25, 25, 50_001)
        for theta in random_thetas(family):
            x = theta[0] * np.exp(steps) if family.positive else theta[0] + np.sinh(steps / 2)
            area = integrate.simpson(np.exp(family.log_density(theta, x)), x=x)
            assert area == pytest.approx(1, abs=1e-5)

    def test_scores_are_the_derivatives(self, family):
        out = np.empty((1 + family.size, len(HEIGHTS)))
        for theta in random_thetas(family):
            apply_kernel(family.wrapped_kernel(), theta, HEIGHTS, np.log(HEIGHTS), out)
            is_representable = out[0] > -100
            for score, step in zip(out[1:], 1e-6 * np.eye(family.size), strict=True):
                rise = np.subtract(*(family.log_density(theta + s, HEIGHTS) for s in (step, -step)))
                np.testing.assert_allclose(
                    score[is_representable], rise[is_representable] / 2e-6, rtol=1e-4, atol=1e-5
                )

    def test_a_mixture_recovers_its_parameters(self, family):
        start, _, highest = family.limits
        theta = start + 0.25 * (highest - start)
        theta[:2] = [10, np.log(1.5)] if family.has_spread else [4]
        lower = quantile_sample(family, theta, 3000)
        upper = stats.norm.ppf((np.arange(7000) + 0.5) / 7000, 32, 2)
        mixture = fit_mixture(np.append(lower, upper), ["normal", family.name], cutoff_m=0)
        assert mixture.converged
        assert mixture.understorey.family == family.name
        assert mixture.understorey.weight == pytest.approx(0.3, abs=0.005)
        assert mixture.understorey.parameters == pytest.approx(family.parameters(theta), rel=0.1)
        assert mixture.understorey.mean == pytest.approx(lower.mean(), rel=0.02)
        assert mixture.understorey.sd == pytest.approx(lower.std(), rel=0.05)
        assert mixture.understorey.median == pytest.approx(np.median(lower), rel=0.02)
        assert mixture.overstorey.parameters == pytest.approx({"loc": 32, "scale": 2}, rel=0.01)


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        ("Log-normal", "lognormal"),
        ("generalized gamma", "generalised_gamma"),
        ("GU", "gumbel_left"),
        ("fisk", "scipy.fisk"),
        ("scipy.stats.gamma", "scipy.gamma"),
    ],
)
def test_names_as_people_write_them(spelling, name):
    assert find_family(spelling).name == name


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["normal", "weibul"], "Did you mean 'weibull'"),
        (["normal", "gumbel"], "'gumbel_left' or 'gumbel_right'"),
        (["normal", "poisson"], "not a distribution family"),
        (["normal"], "needs two families"),
        ("NO", "needs two families"),
        (["normal", "fisk"], "'scipy.fisk' comes from SciPy"),
    ],
)
def test_unusable_pairs_are_explained(names, message):
    with pytest.raises(InputError, match=message):
        find_pair(names, compiled=True)
