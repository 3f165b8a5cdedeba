"""The default model's baseline holds amounts to what the canopy can carry."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from standwise import AutoRegressor
from standwise.attributes import ATTRIBUTES, Attribute, TreeSet, timber
from standwise.inventory.model import Inventory
from standwise.models.power_law import Canopy, PowerLawSearch

PREDICTORS = ["p95", "cover", "other"]


def closed_forest(seed, count=70):
    """Plots that all have a closed canopy, from young stands to old ones."""
    random = np.random.default_rng(seed)
    columns = {"p95": (8, 35), "cover": (55, 95), "other": (0, 1)}
    plots = pd.DataFrame({name: random.uniform(*ends, count) for name, ends in columns.items()})
    return plots, truth(plots).mul(random.lognormal(-0.02, 0.2, count), axis=0)


def truth(units):
    volume = 0.025 * units["cover"] * units["p95"] ** 1.6
    sawlogs = 0.09 * units["cover"] * (units["p95"] - 14).clip(lower=0) ** 1.3
    return pd.DataFrame({"volume": volume, "sawlog_volume": sawlogs})


def fitted(plots, observed, attributes=None, canopy=("p95", "cover")):
    attributes = attributes or [ATTRIBUTES["volume"], timber("sawlog_volume", "Sawlogs")]
    return Inventory(AutoRegressor(), attributes, PREDICTORS, canopy).fit_values(plots, observed)


def units(height, cover):
    return pd.DataFrame({"p95": height, "cover": cover, "other": 0.5})


@pytest.mark.parametrize("seed", range(5))
def test_seed_trees_get_about_their_volume_and_young_stands_no_sawlogs(seed):
    model = fitted(*closed_forest(seed))
    seed_trees, young = units([30.0, 34.0], 12.0), units([7.0, 9.0, 11.0], 85.0)
    mean, se = model.predict(seed_trees, return_std=True)
    np.testing.assert_allclose(mean["volume"], truth(seed_trees)["volume"], rtol=0.35)
    assert ((mean - truth(seed_trees)).abs() < 2 * se).all(axis=None)
    assert model.predict(young)["sawlog_volume"].mean() < 1
    assert (model.predict(units([0.0], 0.0)) == 0).all(axis=None)


def test_ordinary_canopies_are_predicted_no_worse_for_it():
    errors = np.zeros(2)
    for seed in range(8):
        (plots, observed), (cells, _) = closed_forest(seed), closed_forest(100 + seed, 300)
        for column, canopy in enumerate([("p95", "cover"), None]):
            predicted = AutoRegressor(canopy=canopy).fit(plots, observed).predict(cells)
            errors[column] += ((predicted - truth(cells)) ** 2).sum().sum()
    assert errors[0] < errors[1]


@pytest.mark.parametrize(("height_unit", "cover_unit"), [(3.28, 1), (1, 0.01)])
def test_the_units_of_height_and_cover_do_not_matter(height_unit, cover_unit):
    (plots, observed), cells = closed_forest(1), units([9.0, 20, 30], [80.0, 30, 10])
    factors = [height_unit, cover_unit, 1]
    scaled = AutoRegressor(canopy=("p95", "cover")).fit(plots * factors, observed)
    plain = AutoRegressor(canopy=("p95", "cover")).fit(plots, observed)
    pd.testing.assert_frame_equal(scaled.predict(cells * factors), plain.predict(cells), rtol=1e-6)


def test_the_law_is_recovered_although_a_few_plots_are_wrong():
    random = np.random.default_rng(0)
    canopy = Canopy(random.uniform(5, 35, 200), random.uniform(20, 100, 200))
    values = 0.05 * canopy.cover * canopy.height**1.5 * random.lognormal(0, 0.1, 200)
    values[:4] = 900
    law = PowerLawSearch(canopy).fit(values)
    assert (law.threshold, law.exponent) == (0, 1.5)
    assert law.coefficient == pytest.approx(0.05, rel=0.04)


def test_without_evidence_of_a_threshold_young_stands_keep_some_volume():
    plots, observed = closed_forest(2, 200)
    is_old = plots["p95"] > 20
    law = fitted(plots[is_old], observed[is_old]).estimator_.baselines_["volume"].law
    assert law.threshold == 0


def test_snags_and_what_grows_in_the_open_are_not_held_to_the_canopy():
    plots, observed = closed_forest(3)
    plots.loc[:4, ["p95", "cover"]], observed.loc[:4] = 0.0, 0.0
    observed = observed[["volume"]].assign(
        snags=observed["volume"] / 9, seedlings=99 - plots["cover"]
    )
    snags = replace(ATTRIBUTES["volume"], name="snags", trees=TreeSet(live=False))
    attributes = [ATTRIBUTES["volume"], snags, Attribute("seedlings", "Seedlings", "amount")]
    model = fitted(plots, observed, attributes)
    assert list(model.estimator_.baselines_) == ["volume"]
    assert model.predict(units([0.0], 0.0))["seedlings"].item() == pytest.approx(99)


def test_the_gate_does_not_lose_a_scarce_amount():
    """Most thick trees stand under tall canopies, but a few are left over in low ones."""

    def forest(seed, count):
        plots, _ = closed_forest(seed, count)
        chance = np.where(plots["p95"] > 27, 0.9, 0.15)
        has_any = np.random.default_rng(seed + 1000).random(count) < chance
        return plots, pd.DataFrame({"thick": has_any * 0.005 * plots["cover"] * plots["p95"]})

    cells, true = forest(99, 3000)
    model = AutoRegressor(canopy=("p95", "cover"))
    predicted = sum(model.fit(*forest(seed, 100)).predict(cells) for seed in range(10)) / 10
    assert predicted["thick"].mean() == pytest.approx(true["thick"].mean(), rel=0.07)
    is_low = cells["p95"] < 24
    assert predicted["thick"][is_low].mean() == pytest.approx(true["thick"][is_low].mean(), rel=0.3)


def test_far_below_the_plots_cover_nothing_can_raise_a_unit_above_the_baseline():
    """A plot that was visited before the cut gives the seed-tree stand a large stand effect."""
    plots, observed = closed_forest(4)
    plots["stand"] = np.arange(len(plots)) // 4
    plots.loc[:3, ["p95", "cover"]], observed.loc[:3, "volume"] = [30.0, 45.0], 550.0
    seed_trees = units([30.0, 30.0], [15.0, 25.0]).assign(stand=0)
    model = AutoRegressor(canopy=("p95", "cover")).fit(plots, observed[["volume"]])
    assert (model.predict(seed_trees)["volume"] < 1.2 * truth(seed_trees)["volume"]).all()


def test_the_trend_carries_volume_to_canopies_taller_than_the_plots():
    """The predictors that mean nothing make the regression shrink."""
    errors = np.zeros(2)
    for seed in range(8):
        plots, observed = closed_forest(seed, 400)
        noise = np.random.default_rng(seed).normal(size=(len(plots), 20))
        plots = plots.join(pd.DataFrame(noise).add_prefix("noise"))
        known, tall = plots[plots["p95"] < 28][:25], plots[plots["p95"].between(28, 31)]
        model = AutoRegressor(canopy=("p95", "cover"))
        model.fit(known, observed.loc[known.index, ["volume"]])
        assert model.models_["volume"].trend.share > 0.7
        # Without a weight on its baseline, the model has only the trend to tell it of the law.
        model.baselines_ = {"volume": replace(model.baselines_["volume"], weight=0, bias_factor=1)}
        plain = AutoRegressor().fit(known, observed.loc[known.index, ["volume"]])
        for column, fit in enumerate([model, plain]):
            errors[column] += ((fit.predict(tall)["volume"] - truth(tall)["volume"]) ** 2).sum()
    assert errors[0] < errors[1] / 2


def test_stems_have_no_trend():
    plots, _ = closed_forest(5)
    stems = 300 * plots["cover"] / plots["p95"]
    model = AutoRegressor(canopy=("p95", "cover")).fit(plots, stems.to_frame("stems"))
    assert "stems" in model.baselines_
    assert model.models_["stems"].trend is None
