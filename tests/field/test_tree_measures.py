"""Designs, heights, volumes and the attributes that follow from them."""

import numpy as np
import pandas as pd
import pytest
from sheets import error_of, inputs_of

from standwise.field.attributes import plot_attributes
from standwise.field.heights import fill_heights
from standwise.field.screening import height_disagreements
from standwise.simulate import fieldwork
from standwise.simulate.forest import grow_forest
from standwise.simulate.scenario import Scenario

TWO_TREES = "plot_id,dbh_in,count\na,2.5,3\na,10,\n"


def test_attributes_by_hand():
    trees = pd.DataFrame(
        {
            "plot_id": ["a", "a", "a", "b"],
            "dbh_cm": [20.0, 40.0, 90.0, 30.0],
            "live": [True, True, False, True],
            "trees_per_ha": [100.0, 25.0, 25.0, 10.0],
            "height_m": [10.0, 30.0, np.nan, np.nan],
            "volume_m3": [0.2, 1.6, np.nan, np.nan],
        }
    )
    table = plot_attributes(trees, ["empty", "a", "b"])
    assert table.loc["a"].tolist() == pytest.approx([125, 2 * np.pi, 640**0.5, 20, 15, 60])
    assert table.loc["empty"].tolist() == pytest.approx([0, 0, *[np.nan] * 3, 0], nan_ok=True)
    assert table.loc["b", ["lorey_height", "volume"]].isna().all()


@pytest.mark.parametrize(
    ("plots", "trees", "sections", "per_acre"),
    [
        ("plot_id,acres\na,0.1\n", TWO_TREES, {}, [30, 10]),
        ("plot_id\na\n", TWO_TREES, {"plots": {"area_acres": 0.2}}, [15, 5]),
        (
            "plot_id,acres\na,0.1\n",
            TWO_TREES,
            {
                "trees": {
                    "subplots": [
                        {"below_in": 10, "area_acres": 0.05},
                        {"below_in": 3, "area_acres": 0.01},
                    ]
                }
            },
            [300, 10],
        ),
        # A 10-inch tree on a BAF 20 point stands for 36.67 trees per acre.
        ("plot_id,baf_ft2_ac\na,20\n", TWO_TREES, {}, [3 * 586.71, 36.67]),
        (
            "plot_id,radius_m\na,12\n",
            TWO_TREES,
            {
                "plots": {"baf_ft2_ac": 20},
                "trees": {"subplots": [{"below_in": 5, "radius_ft": 6.8}]},
            },
            [3 * 299.86, 36.67],
        ),
        ("plot_id,acres\na,0.1\n", "plot_id,dbh_in,tally,TPA\na,4,2,75\na,9,1,\n", {}, [150, 10]),
        ("plot_id\na\n", "plot_id,dbh_in,plot_area_acres\na,4,0.02\na,9,0.25\n", {}, [50, 4]),
    ],
    ids=["fixed", "setting", "nested", "prism", "prism and subplot", "given", "own subplot"],
)
def test_designs(tmp_path, plots, trees, sections, per_acre):
    factors = inputs_of(tmp_path, plots, trees, **sections).survey.trees["trees_per_ha"]
    assert (factors / 2.4710538).tolist() == pytest.approx(per_acre, rel=1e-4)


def test_each_prism_tree_adds_the_factor_to_basal_area(tmp_path):
    survey = inputs_of(tmp_path, "plot_id\na\n", TWO_TREES, plots={"baf_m2_ha": 2}).survey
    assert plot_attributes(survey.trees, ["a"]).loc["a", "basal_area"] == pytest.approx(8)


def test_a_design_is_never_assumed(tmp_path):
    assert "or a prism factor" in error_of(tmp_path, "plot_id\na\n", TWO_TREES)
    assert "'BAF' does not state" in error_of(tmp_path, "plot_id,acres,BAF\na,1,20\n", TWO_TREES)


def even_aged_plots(seed=0):
    """Older plots have thicker trees, and are also taller at any one diameter."""
    rng = np.random.default_rng(seed)
    plot = np.repeat(np.arange(40), 30)
    typical, site = rng.uniform(12, 40, 40)[plot], rng.normal(0, 0.12, 40)[plot]
    dbh = typical * rng.lognormal(0, 0.25, len(plot))
    species = rng.choice(["tall", "short", "rare"], len(plot), p=[0.5, 0.49, 0.01])
    height = 1.3 + 0.8 * typical * (dbh / typical) ** 0.35 * np.where(species == "short", 0.75, 1)
    height *= np.exp(site + rng.normal(0, 0.04, len(plot)))
    columns = {"plot_id": plot, "species": species, "dbh_cm": dbh, "height_m": height}
    return pd.DataFrame(columns).assign(live=True)


def test_heights_follow_species_and_plot():
    truth = even_aged_plots()
    measured = (truth.index % 30 < 7) & (truth["plot_id"] < 30)
    filled = fill_heights(truth.assign(height_m=truth["height_m"].where(measured)))
    assert filled.height_m[measured].equals(truth["height_m"][measured])
    errors = (filled.height_m / truth["height_m"] - 1)[~measured]
    on_sampled_plots = errors[truth["plot_id"] < 30]
    assert abs(on_sampled_plots.mean()) < 0.01 and on_sampled_plots.std() < 0.07
    assert errors[truth["plot_id"] >= 30].abs().mean() < 0.2


def test_heights_of_small_trees_when_only_the_largest_were_measured():
    truth = even_aged_plots()
    measured = truth.groupby("plot_id")["dbh_cm"].rank(ascending=False) <= 5
    filled = fill_heights(truth.assign(height_m=truth["height_m"].where(measured)))
    assert abs((filled.height_m / truth["height_m"] - 1)[~measured].mean()) < 0.04


def test_a_few_heights_a_plot_do_not_pull_plots_toward_the_average():
    truth = grow_forest(Scenario(area_ha=25, stands=20)).trees.query("live")
    truth = truth.assign(plot_id=truth["x"] // 20 * 1000 + truth["y"] // 20, trees_per_ha=25.0)
    truth = truth[truth["plot_id"] % 5 == 0].reset_index(drop=True)
    sampled = truth.assign(height_m=truth["height_m"].where(truth.index % 3 == 0))
    filled = sampled.assign(height_m=fill_heights(sampled).height_m)
    plots = truth["plot_id"].unique()
    true, ours = (plot_attributes(trees, plots)["lorey_height"] for trees in (truth, filled))
    assert np.polyfit(true, ours, 1)[0] == pytest.approx(1, abs=0.06)


def test_heights_from_poor_samples():
    trees = pd.DataFrame({"plot_id": "a", "species": "x", "dbh_cm": [20.0] * 12 + [2.0, 150.0]})
    trees = trees.assign(live=True, height_m=[15.0] * 12 + [np.nan] * 2)
    small, large = fill_heights(trees).height_m.iloc[-2:]
    assert 1.3 < small < 6 and 15 < large < 35
    assert fill_heights(trees.iloc[5:]).height_m.isna().sum() == 2


def test_a_harvest_between_visit_and_flight_is_flagged():
    names = ["same", "stray return", "cut later", "cut before", "edge", "bare", "unmeasured"]
    metrics = pd.DataFrame(
        {
            "height_max": [27, 57, np.nan, 31, 25, np.nan, 1.9],
            "p95": [22, 24, np.nan, 28, 24, np.nan, 1.8],
            "cover": [90, 90, 0, 90, 4, 0, 1],
        },
        index=names,
    )
    trees = pd.DataFrame({"plot_id": [*names[:3], names[-1]], "height_m": [28, 28, 28, np.nan]})
    trees = trees.assign(dbh_cm=40.0, live=True, height_measured=trees["height_m"].notna())
    flagged = height_disagreements(trees, metrics)["reason"]
    assert flagged.index.tolist() == ["cut later", "cut before", "unmeasured"]
    assert "lower" in flagged["cut later"] and "higher" in flagged["cut before"]


def test_filled_heights_give_the_true_lorey_height_of_a_varied_forest(monkeypatch):
    forests = [grow_forest(Scenario(50, 20, 60, seed=seed)) for seed in range(6)]
    sheets = [fieldwork.survey_forest(forest)[1] for forest in forests]
    monkeypatch.setattr(fieldwork, "_HEIGHT_SHARE", 1)
    errors = []
    for forest, sheet in zip(forests, sheets, strict=True):
        truth = fieldwork.survey_forest(forest)[1].dropna()
        filled = fill_heights(sheet.loc[truth.index].assign(live=True)).height_m
        errors.append(np.average(filled - truth.height_m, weights=truth.dbh_cm**2))
    assert abs(np.mean(errors)) < 0.25
