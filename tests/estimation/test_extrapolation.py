"""Stands of which the plots say little are flagged, named, and less certain."""

from dataclasses import replace

import numpy as np
import pytest
from landscapes import landscape
from shapely import box

from standwise import AutoRegressor, NeighbourImputer
from standwise.estimation.notes import extrapolation_cautions


@pytest.fixture(scope="module")
def land():
    """Stems fall with height, and the pulse density varies as it does between flight lines."""
    land = landscape(0)
    pulses = np.random.default_rng(0).uniform(6, 12, len(land.units))
    units = land.units.assign(pulse_density=pulses)
    plots = units.loc[land.plots.index]
    observed = land.observed.assign(stems=1500 - 30 * plots["height"] + 10 * pulses[: len(plots)])
    return replace(land, units=units, plots=plots, observed=observed)


def changed(land, column, value, stands):
    values = land.units[column].mask(land.units["stand"].isin(stands), value)
    return replace(land, units=land.units.assign(**{column: values}))


def flagged(found, flag):
    return found.areas.loc[found.areas[flag], "name"].tolist()


def test_an_ordinary_forest_has_no_flag_or_caution(land):
    assert (
        extrapolation_cautions(land.estimates(land.fitted(AutoRegressor()), land.stands).areas)
        == []
    )


@pytest.mark.parametrize("estimator", [AutoRegressor(), NeighbourImputer()], ids=["auto", "knn"])
def test_a_young_stand_may_have_many_more_stems_and_a_clearcut_none(land, estimator):
    model = land.fitted(estimator, canopy=("height", None))
    other = changed(changed(land, "height", 3.0, ["s5", "s6"]), "height", 0.0, ["s0"])
    usual, found = (it.estimates(model, land.stands) for it in (land, other))
    assert flagged(found, "unlike") == ["s5", "s6"]
    assert found.mean["stems"][5] + 1.645 * found.se["stems"][5] > 2000
    assert found.se["stems"].iloc[-1] > 0.8 * found.se["stems"][5] * 2 / 16
    assert found.se["stems"][0] < 5 and found.se["stems"][9] == usual.se["stems"][9]


def test_a_young_stand_is_not_thought_to_be_worth_as_much_as_the_best_plot(land):
    priced = replace(land, observed=land.observed.assign(value=500 * land.observed["basal_area"]))
    model = priced.fitted(AutoRegressor(), canopy=("height", None))
    se = changed(priced, "height", 7.0, ["s5"]).estimates(model, land.stands).se
    assert se["value"][5] == pytest.approx(500 * se["basal_area"][5], rel=0.05)


def test_a_tiny_stand_unlike_the_plots_is_named_in_a_caution(land):
    stands = land.stands.copy()
    stands.loc[0, "geometry"] = box(0, 0, 15, 15)
    found = changed(land, "height", 60.0, ["s0"]).estimates(land.fitted(AutoRegressor()), stands)
    (note,) = extrapolation_cautions(found.areas)
    assert note.is_caution and "1 stand (s0)" in note.fact


def test_sparse_pulses_widen_the_errors_of_their_stands_and_of_the_total(land):
    model, half = land.fitted(AutoRegressor()), [f"s{number}" for number in range(8)]
    usual = land.estimates(model, land.stands)
    found = changed(land, "pulse_density", 1.0, half).estimates(model, land.stands)
    assert flagged(found, "other_density")[:8] == half and "s8" not in flagged(
        found, "other_density"
    )
    assert (found.se / found.mean)["basal_area"][:8].min() > 0.2
    assert found.se["basal_area"].iloc[-1] > 0.1 * found.mean["basal_area"].iloc[-1]
    np.testing.assert_allclose(found.se[8:16], usual.se[8:16])
    assert "pulse density" in extrapolation_cautions(found.areas)[0].fact


def test_plots_in_one_corner_draw_a_caution(land):
    near = (land.units["x"] < 240) & (land.units["y"] < 240)
    model = replace(land, plots=land.units[near][::3], observed=land.truth[near][::3])
    notes = extrapolation_cautions(land.estimates(model.fitted(AutoRegressor()), land.stands).areas)
    assert "far from any plot" in notes[-1].fact
