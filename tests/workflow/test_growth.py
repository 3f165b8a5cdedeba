"""Plots are brought to one year by learned or stated growth, or else the user is told why not."""

import json
from datetime import date

import numpy as np
import pandas as pd
import pytest
from projects import no_report
from remeasured_plots import censuses, mean_basal_area, plot_sheet, tree_sheet, true_basal_area
from sheets import error_of, inputs_of, project_of

from standwise import check, estimate, run
from standwise.attributes import ATTRIBUTES
from standwise.dates import DateRange
from standwise.execution import Compute
from standwise.field.attributes import tree_basal_area_m2
from standwise.field.growth.errors import growth_loadings
from standwise.models.judgements import JUDGEMENTS
from standwise.simulate.forest import grow_forest
from standwise.simulate.growth import grow
from standwise.simulate.scan import Scan
from standwise.simulate.scenario import Scenario
from standwise.simulate.visits import Visit, survey_visits
from standwise.workflow.demo_change_files import write_change_demo

FOREST = censuses()
PLOTS, TREES, ONE_VISIT = plot_sheet(FOREST), tree_sheet(FOREST), tree_sheet(FOREST, [2018])
MIXED = TREES[(TREES["year"] == 2018) == (TREES["plot_id"] < "P015")]
"""Half of the plots are of 2012, and the others of 2018."""
AMOUNTS = [ATTRIBUTES[name] for name in ("stems", "basal_area", "volume")]
VOLUME = {"volume": {"per_tree": "0.00004 * dbh_cm^2 * height_m", "unit": "m3"}}


def with_heights(trees):
    random = np.random.default_rng(0)
    scatter = random.lognormal(0, 0.05, len(trees))
    height_m = 1.3 + 40 * trees["dbh_cm"] / (trees["dbh_cm"] + 20) * scatter
    return trees.assign(height_m=height_m.where(random.random(len(trees)) < 0.3).round(1))


def growth_se(survey, attributes=AMOUNTS[1:2]):
    loadings = growth_loadings(
        survey.projection, attributes, survey.plots.index, JUDGEMENTS.period_sds
    )
    return np.sqrt((loadings**2).sum())


@pytest.mark.parametrize(("years", "as_of"), [((2012, 2018), 2024), ((2018, 2024), 2012)])
def test_trees_are_grown_forwards_and_backwards(tmp_path, years, as_of):
    forest = censuses(plots=80)
    sheets = plot_sheet(forest), with_heights(tree_sheet(forest, years))
    survey = inputs_of(tmp_path, *sheets, as_of=as_of, attributes=VOLUME).survey
    true = tree_sheet(forest, [as_of])
    true_volume = (
        0.00004 * true["dbh_cm"] ** 2 * (1.3 + 40 * true["dbh_cm"] / (true["dbh_cm"] + 20))
    )
    per_ha = 1e4 / (np.pi * 15**2) / 80
    means = survey.observed(AMOUNTS).mean()
    assert means["basal_area"] == pytest.approx(true_basal_area(forest, as_of), rel=0.02)
    assert means["volume"] == pytest.approx(per_ha * true_volume.sum(), rel=0.025)
    assert means["stems"] == pytest.approx(per_ha * len(true), rel=0.05)
    assert survey.as_of == as_of and survey.trees["dbh_cm"].min() >= 10


@pytest.mark.parametrize("seed", [2000, 2001])
def test_old_plots_match_fresh_ones_in_a_simulated_forest(tmp_path, seed):
    earlier = grow_forest(Scenario(area_ha=15, stands=12, plots=150, seed=seed))
    later = Visit(grow(earlier, 6), date(2024, 7, 2))
    fresh, grown = (
        inputs_of(tmp_path, *survey_visits(visits)).survey.observed(AMOUNTS[1:]).mean()
        for visits in ([later], [Visit(earlier, date(2018, 7, 2)), later._replace(share=1 / 3)])
    )
    assert grown.tolist() == pytest.approx(fresh.tolist(), rel=0.02)


def test_scbi_in_2018_follows_from_2008_and_2013(tmp_path, shared):
    stems = pd.read_csv(shared / "data/scbi/stems.csv").query("0 <= x < 400 and 0 <= y < 640")
    stems["plot_id"] = (stems.pop("y") // 40 * 10 + stems.pop("x") // 40).astype(int)
    diameters = stems.filter(like="dbh_cm")
    stems[diameters.columns] = diameters.where(diameters >= 10)
    true = tree_basal_area_m2(stems.pop("dbh_cm_2018")).sum() / 25.6
    plots = pd.DataFrame({"plot_id": range(160), "area_m2": 1600})
    survey = inputs_of(tmp_path, plots, stems, as_of=2018).survey
    assert mean_basal_area(survey) == pytest.approx(true, rel=0.015)


def test_fias_previous_diameters_give_the_basal_area_that_fia_had_then(tmp_path, shared):
    folder = shared / "data/programmes/fia"
    visits = pd.read_csv(folder / "RI_PLOT.csv", dtype=str).query("INVYR >= '2014'")
    trees = pd.read_csv(folder / "RI_TREE.csv", dtype=str).query("PLT_CN in @visits.CN")
    conditions = pd.read_csv(folder / "RI_COND.csv", dtype={"PLT_CN": str})
    conditions.to_csv(tmp_path / "COND.csv", index=False)
    measured = inputs_of(
        tmp_path, visits, trees, plots={"columns": {"plot_id": "CN"}}
    ).survey.other_visits
    sums = measured.visits.join(measured.sums(AMOUNTS[1:2]))
    recalled = sums[sums.duplicated("plot_id", keep="last")].set_index("plot_id")["basal_area"]
    whole = conditions.query("COND_STATUS_CD == 1 and CONDPROP_UNADJ == 1").set_index("PLT_CN")
    previous = visits.set_index("CN")["PREV_PLT_CN"].reindex(whole.index)
    theirs = (0.229568 * previous.map(whole["BALIVE"])).reindex(recalled.index).dropna()
    assert len(theirs) > 30
    assert recalled[theirs.index].mean() == pytest.approx(theirs.mean(), rel=0.005)


def test_a_fold_owes_nothing_to_the_growth_of_its_test_plots(tmp_path):
    trees, held_out = with_heights(TREES), ["P000", "P001", "P002"]
    is_changed = trees["plot_id"].isin(held_out) & (trees["year"] == 2018)
    faster = trees.assign(
        dbh_cm=trees["dbh_cm"] + is_changed, height_m=trees["height_m"] + is_changed
    )
    surveys = [
        inputs_of(tmp_path, PLOTS, sheet, as_of=2024, attributes=VOLUME).survey
        for sheet in (trees, faster)
    ]
    whole = [survey.observed(AMOUNTS).drop(held_out) for survey in surveys]
    folds = [survey.without(held_out) for survey in surveys]
    first, second = (fold.observed(AMOUNTS).drop(held_out) for fold in folds)
    assert not np.allclose(*whole, rtol=1e-3)
    assert np.allclose(first, second, rtol=1e-6)
    assert (
        folds[0].observed(AMOUNTS).loc[held_out].equals(surveys[0].observed(AMOUNTS).loc[held_out])
    )
    assert folds[0].live_trees["plot_id"].equals(surveys[0].live_trees["plot_id"])


def test_the_error_of_growth_is_larger_with_few_plots_and_for_years_not_watched(tmp_path):
    def se_of(years, plot_count):
        trees = tree_sheet(FOREST, years)
        trees = trees[
            (trees["year"] == 2018) | trees["plot_id"].isin(PLOTS["plot_id"][:plot_count])
        ]
        return growth_se(inputs_of(tmp_path, PLOTS, trees, as_of=2024).survey)["basal_area"]

    watched, few, unwatched = (
        se_of((2018, 2024), 20),
        se_of((2018, 2024), 6),
        se_of((2012, 2018), 20),
    )
    assert 0 < 2 * watched < min(few, unwatched) and max(few, unwatched) < 0.08


def test_a_stated_rate_is_the_net_growth_of_basal_area(tmp_path):
    growth = {"percent_per_year": 2.5, "percent_se": 0.5}
    sheets = PLOTS, with_heights(ONE_VISIT)
    before = inputs_of(tmp_path, *sheets, attributes=VOLUME).survey
    after = inputs_of(tmp_path, *sheets, attributes=VOLUME, as_of=2024, growth=growth).survey
    gains = after.observed(AMOUNTS) / before.observed(AMOUNTS)
    assert np.allclose(gains[["stems", "basal_area"]], [1, 1.025**6])
    assert gains["volume"].between(1.025**6 * 1.01, 1.025**6 * 1.06).all()
    assert growth_se(after)["basal_area"] == pytest.approx((1.03 / 1.025) ** 6 - 1)


@pytest.mark.parametrize(
    "rates", [{"oak": -1, "Pine": 3}, {"softwood": 3, "other": -1}, {"oak": -1, "all_trees": 3}]
)
def test_rates_by_species_or_group(tmp_path, rates):
    groups = {"groups": {"softwood": ["pine"], "all_trees": ["oak", "pine"]}}
    settings = {"as_of": 2020, "growth": {"percent_per_year": rates}, "trees": groups}
    survey = inputs_of(tmp_path, PLOTS, ONE_VISIT, **settings).survey
    before, after = (
        (trees["trees_per_ha"] * trees["dbh_cm"] ** 2).groupby(trees["species"]).sum()
        for trees in (survey.measured_trees, survey.trees)
    )
    assert (after / before).to_dict() == pytest.approx({"oak": 0.99**2, "pine": 1.03**2})


def test_remeasured_trees_overrule_a_stated_rate(tmp_path):
    learned, stated = (
        inputs_of(tmp_path, PLOTS, TREES, as_of=2024, growth=growth).survey.trees
        for growth in (None, {"percent_per_year": 9})
    )
    assert stated.equals(learned)


STATED = {"growth": {"percent_per_year": 2}}
SITE_INDEX = STATED | {"model": {"attributes": ["site index"]}}
COLUMNS = PLOTS.assign(year=2018, volume_m3_ha=200.0, stems_per_ha=500.0, lorey_height_m=20.0)


@pytest.mark.parametrize(
    ("plots", "trees", "settings", "words"),
    [
        (PLOTS, ONE_VISIT, {}, "no trees were measured at two dated visits"),
        (PLOTS, TREES[(TREES["year"] == 2018) | (TREES["plot_id"] < "P004")], {}, "on 5 plots"),
        (PLOTS, ONE_VISIT.drop(columns="year"), STATED, "not known when the plots were"),
        (PLOTS.assign(year=[None, *[2018] * 29]), ONE_VISIT.drop(columns="year"), STATED, "P000"),
        (PLOTS, TREES, {"as_of": 2034}, "projected for at most 15"),
        (PLOTS, ONE_VISIT, {"growth": {"percent_per_year": {"oak": 2}}}, "no rate for pine"),
        (PLOTS, ONE_VISIT, {"growth": {"percent_per_year": {"oka": 2}}}, "'oka' is neither"),
        (COLUMNS, None, STATED, "lorey_height is read from the plot sheet"),
        (PLOTS.assign(**{"site index": 20}), ONE_VISIT, SITE_INDEX, 'attributes."site index"'),
        (PLOTS.assign(cones=3), TREES, {"model": {"attributes": ["cones"]}}, "cannot grow with"),
    ],
)
def test_what_cannot_be_grown_is_refused(tmp_path, plots, trees, settings, words):
    assert words in error_of(tmp_path, plots, trees, **{"as_of": 2024} | settings)


def test_plot_columns_grow_at_the_stated_rate(tmp_path):
    inputs = inputs_of(tmp_path, COLUMNS.drop(columns="lorey_height_m"), None, as_of=2024, **STATED)
    means = inputs.survey.observed(inputs.attributes).mean()
    assert means.to_dict() == pytest.approx({"stems": 500, "volume": 200 * 1.02**6})
    errors = growth_se(inputs.survey, inputs.attributes)
    assert errors["stems"] == 0 and errors["volume"] == pytest.approx(0.04, abs=0.001)


@pytest.mark.parametrize(("trees", "settings"), [(TREES, {"as_of": 2024}), (MIXED, STATED)])
def test_a_plot_without_trees_needs_no_date(tmp_path, trees, settings):
    with_open_plot = pd.concat([PLOTS, PLOTS[:1].assign(plot_id="open")])
    stocked, with_open = (
        inputs_of(tmp_path, plots, trees, **settings).survey.observed(AMOUNTS[1:2])["basal_area"]
        for plots in (PLOTS, with_open_plot)
    )
    assert with_open.pop("open") == 0
    assert with_open.tolist() == pytest.approx(stocked.tolist())


@pytest.mark.parametrize(("percent", "is_asked"), [(0.025, True), (0, False), (0.5, False)])
def test_a_rate_that_looks_like_a_fraction_gets_a_caution(tmp_path, percent, is_asked):
    inputs = inputs_of(tmp_path, PLOTS, ONE_VISIT, as_of=2024, growth={"percent_per_year": percent})
    assert any("If 2.5% is meant" in str(note) for note in inputs.notes) == is_asked


def test_the_field_works_own_year_needs_no_growth(tmp_path):
    survey = inputs_of(tmp_path, PLOTS, ONE_VISIT, as_of=2018).survey
    assert survey.trees.equals(inputs_of(tmp_path, PLOTS, ONE_VISIT).survey.trees)


def test_plots_of_several_years_are_grown_to_the_latest_or_get_a_caution(tmp_path):
    audit = check(
        project_of(tmp_path, PLOTS.assign(p90=range(30)), MIXED, model={"predictors": ["p90"]})
    )
    assert (
        "measured from 2012 to 2018" in audit.cautions[0] and "growth" not in audit.facts["dates"]
    )
    survey = inputs_of(tmp_path, PLOTS, MIXED, **STATED).survey
    gains = survey.trees["dbh_cm"] / survey.measured_trees["dbh_cm"]
    assert survey.as_of == 2018
    assert np.allclose(gains, np.where(survey.trees["plot_id"] < "P015", 1, 1.02**3))


def test_the_lidar_is_compared_with_the_trees_of_its_own_year(tmp_path):
    survey = inputs_of(tmp_path, PLOTS, TREES, as_of=2030).survey
    assert survey.at_flight(None).trees.equals(survey.measured_trees)
    scanned = survey.at_flight(DateRange.of_year(2024))
    assert scanned.trees.equals(inputs_of(tmp_path, PLOTS, TREES, as_of=2024).survey.trees)


def test_a_run_reports_growth_and_its_error(tmp_path):
    files = write_change_demo(
        tmp_path,
        harvest=None,
        earlier_scan=None,
        later_scan=Scan(pulse_density=2),
        plots_at="both",
        remeasured_share=1 / 3,
        **{"area_ha": 4, "stands": 4, "plots": 24, "mapped_stems": True, "seed": 3},
    )
    settings = '[model]\nfolds = 2\nattributes = ["basal_area"]\n'
    files.project.write_text(f"as_of = 2030\n{files.project.read_text()}\n{settings}")
    with no_report():
        results = run(files.project, Compute(workers=1))
    record = json.loads((results.folder / "run.json").read_text())["growth"]
    assert record["plots_moved"] == 24 and record["remeasured"]["plots"] >= 7
    assert record["years_moved"]["max"] == pytest.approx(12, abs=0.2)
    total = results.totals.query("area == 'all'").iloc[0]
    assert total["as_of"] == 2030 and total["mean"] > 1.05 * files.totals.at["all", "basal_area"]
    assert (
        results.tables["error_sources"].set_index("attribute").at["basal_area", "growth_pct"] > 10
    )
    again = estimate(results.folder, tmp_path / "stands.gpkg")
    assert again.dates.growth == record
    assert again.totals["mean_se"].iloc[0] == pytest.approx(total["mean_se"], rel=0.02)
