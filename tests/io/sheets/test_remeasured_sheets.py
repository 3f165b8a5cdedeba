"""Remeasured trees give the same growth in whatever form they come, and despite their faults."""

import numpy as np
import pandas as pd
import pytest
from remeasured_plots import (
    LIMIT_CM,
    censuses,
    mean_basal_area,
    plot_sheet,
    tree_sheet,
    true_basal_area,
)
from sheets import error_of, inputs_of

from standwise.attributes import ATTRIBUTES

FOREST = censuses()
PLOTS, TREES = plot_sheet(FOREST), tree_sheet(FOREST)
IS_LATER = TREES["year"] == 2018
KEYS = ["plot_id", "tree", "species"]
WIDE = TREES.pivot(index=KEYS, columns="year", values="dbh_cm").reset_index()
BASAL_AREA = [ATTRIBUTES["basal_area"]]


def gain_of(folder, trees, plots=PLOTS, **sections):
    """Return the basal area in 2024, over the true one of 2018."""
    survey = inputs_of(folder, plots, trees, as_of=2024, **sections).survey
    return mean_basal_area(survey) / true_basal_area(FOREST, 2018)


@pytest.fixture(scope="module")
def clean_gain(tmp_path_factory):
    return gain_of(tmp_path_factory.mktemp("clean"), TREES)


def with_previous_diameters():
    trees = WIDE.rename(columns={2012: "prev_dbh_cm", 2018: "dbh_cm"})
    return trees.assign(year=2018, status=np.where(trees["dbh_cm"].isna(), "dead", "live"))


def visits_of_plots(**columns):
    return pd.concat(PLOTS.assign(year=year, **columns.get(str(year), {})) for year in (2012, 2018))


FORMS = {
    "wide": (WIDE.rename(columns={2012: "dbh_cm_2012", 2018: "DBH 2018 (cm)"}), PLOTS, {}),
    "wide, without numbers": (
        WIDE.rename(columns={2012: "dbh_cm_2012", 2018: "dbh_cm_2018"}).drop(columns="tree"),
        PLOTS,
        {},
    ),
    "wide, with words": (
        WIDE.assign(
            dbh_cm_2012=WIDE[2012], dbh_cm_2018=WIDE[2018].astype(object).fillna("dead")
        ).drop(columns=[2012, 2018]),
        PLOTS,
        {},
    ),
    "wide, with a unit to be given": (
        WIDE.rename(columns={2012: "dbh2012", 2018: "dbh2018"}),
        PLOTS,
        {"columns": {"dbh_cm": "dbh"}},
    ),
    "wide, with one status": (
        WIDE.rename(columns={2012: "dbh_cm_2012", 2018: "dbh_cm_2018"}).assign(
            status=np.where(WIDE[2018].isna(), 2, 1)
        ),
        PLOTS,
        {"live": [1], "dead": [2]},
    ),
    "wide, with the dead copied on to a year without visits": (
        WIDE.rename(columns={2012: "dbh_cm_2012", 2018: "dbh_cm_2018"}).assign(
            dbh_cm_2023="",
            **dict.fromkeys(
                ["status_2018", "status_2023"], np.where(WIDE[2018].isna(), "dead", "")
            ),
        ),
        PLOTS,
        {},
    ),
    "wide, with one year named": (
        WIDE.rename(columns={2012: "dbh_cm_2012", 2018: "dbh_cm_2018"}).assign(
            status=np.where(WIDE[2018].isna(), "dead", "live")
        ),
        PLOTS,
        {"columns": {"dbh_cm": "dbh_cm_2018"}},
    ),
    "previous": (with_previous_diameters().assign(prev_year=2012), PLOTS, {}),
    "previous in mm, by interval": (
        with_previous_diameters().assign(
            previous_dbh_mm=lambda trees: 10 * trees.pop("prev_dbh_cm")
        ),
        PLOTS.assign(interval_years=6),
        {},
    ),
    "latest": (TREES, PLOTS, {"where": {"year": "latest"}}),
    "chosen, of live trees": (TREES, PLOTS, {"where": {"year": 2018, "status": "live"}}),
    "visits in both tables": (TREES, visits_of_plots(), {}),
    "numbered visits": (
        TREES.assign(visit=1 + IS_LATER).drop(columns="year"),
        visits_of_plots(**{"2012": {"visit": 1}, "2018": {"visit": 2}}),
        {},
    ),
    "days": (
        TREES.assign(year=TREES["year"].map("2.7.{}".format)).rename(columns={"year": "Datum"}),
        PLOTS,
        {},
    ),
    "shuffled": (TREES.sample(frac=1, random_state=0), PLOTS, {}),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_growth(tmp_path, clean_gain, form):
    trees, plots, settings = FORMS[form]
    survey = inputs_of(tmp_path, plots, trees, as_of=2024, trees=settings).survey
    gain = mean_basal_area(survey) / true_basal_area(FOREST, 2018)
    assert gain == pytest.approx(clean_gain, abs=5e-4)


def renumbered(trees):
    shuffled = trees.sample(frac=1, random_state=1)
    return trees.assign(tree=shuffled.groupby(["plot_id", "year"]).cumcount() + 1)


def with_reused_numbers(trees):
    """New trees get the numbers of the trees of their plot that have died."""
    dead, new = (WIDE[WIDE[year].isna()][["plot_id", "tree"]] for year in (2018, 2012))
    dead, new = (rows.assign(rank=rows.groupby("plot_id").cumcount()) for rows in (dead, new))
    numbers = new.merge(dead, on=["plot_id", "rank"], suffixes=("", "_reused"))
    reused = trees.merge(numbers, how="left")["tree_reused"]
    return trees.assign(tree=reused.fillna(trees["tree"]).astype(int))


def with_errors(trees):
    """The earlier diameters have errors of half a centimetre, and some have slipped by a digit."""
    random = np.random.default_rng(2)
    dbh_cm = (trees["dbh_cm"] + random.normal(0, 0.5, len(trees))).clip(lower=LIMIT_CM)
    dbh_cm = dbh_cm.mask(random.random(len(trees)) < 0.01, dbh_cm * 10)
    return trees.assign(dbh_cm=trees["dbh_cm"].where(IS_LATER, dbh_cm.round(1)))


def tallied(trees):
    """Only the earlier visit has the trees from 7 cm."""
    small = FOREST[FOREST[2012].between(7, LIMIT_CM - 0.1)]
    return pd.concat(
        [trees, small[KEYS].assign(year=2012, dbh_cm=small[2012].round(1), status="live")]
    )


FAULTS = {
    "no numbers": lambda trees: trees.drop(columns="tree"),
    "some numbers": lambda trees: trees.assign(tree=trees["tree"].mask(trees.index % 5 == 0)),
    "numbered anew": renumbered,
    "new tags": lambda trees: trees.assign(tree=trees["tree"] + 100 * IS_LATER),
    "reused numbers": with_reused_numbers,
    "errors": with_errors,
}


@pytest.mark.parametrize("fault", FAULTS)
def test_faults_of_numbers_and_diameters_leave_net_growth(tmp_path, clean_gain, fault):
    trees = FAULTS[fault](TREES)
    assert gain_of(tmp_path, trees) == pytest.approx(clean_gain, abs=0.01)


def test_unnumbered_trees_are_remeasured_though_some_plots_were_cut_from_above(tmp_path):
    is_thick = TREES["dbh_cm"] > TREES.groupby("plot_id")["dbh_cm"].transform("median")
    trees = TREES[~(IS_LATER & is_thick & (TREES["plot_id"] < "P005"))]
    numbered, unnumbered = (
        mean_basal_area(inputs_of(tmp_path, PLOTS, sheet).survey)
        for sheet in (trees, trees.drop(columns="tree"))
    )
    assert unnumbered == pytest.approx(numbered)


def test_a_lone_seed_tree_is_no_slip_in_a_year_when_all_plots_were_visited(tmp_path):
    is_felled = IS_LATER & (TREES["plot_id"] == "P000") & TREES.duplicated(["plot_id", "year"])
    survey = inputs_of(tmp_path, PLOTS, TREES[~is_felled].drop(columns="tree")).survey
    assert (survey.trees["plot_id"] == "P000").sum() == 1


def test_a_raised_least_diameter_is_not_death(tmp_path, clean_gain):
    assert gain_of(tmp_path, tallied(TREES)) == pytest.approx(clean_gain, abs=0.01)


def test_overlooked_trees_are_not_dead(tmp_path):
    forest = censuses(plots=200)
    trees, gains = tree_sheet(forest), []
    for sheet in (trees, trees[np.random.default_rng(3).random(len(trees)) > 0.05]):
        survey = inputs_of(tmp_path, plot_sheet(forest), sheet, as_of=2024).survey
        gains.append(mean_basal_area(survey) / mean_basal_area(survey.at_flight(None)))
    assert gains[1] == pytest.approx(gains[0], abs=0.015)  # As deaths, they would take 0.05.


IS_THINNED = IS_LATER & (TREES["plot_id"] < "P010") & (TREES["tree"] % 2 == 0)


@pytest.mark.parametrize("status", ["cut", "3", None])
def test_cutting_is_not_projected_on_to_other_plots(tmp_path, status):
    stumps = TREES[IS_THINNED].assign(status=status, dbh_cm=np.nan)
    trees = pd.concat([TREES[~IS_THINNED], stumps[: len(stumps) * bool(status)]])
    uncut = []
    for sheet in (TREES, trees):
        survey = inputs_of(tmp_path, PLOTS, sheet, as_of=2024, trees={"cut": ["3"]}).survey
        uncut.append(survey.observed(BASAL_AREA)["basal_area"][10:].mean())
    assert uncut[1] == pytest.approx(uncut[0], rel=0.015)  # As deaths, they would take 0.15.
    visits = survey.other_visits
    removed = (
        visits.sums(BASAL_AREA, of_cut=True)["basal_area"].groupby(visits.visits["plot_id"]).sum()
    )
    assert (removed[:10] > 0).all() and not removed[10:].any()


@pytest.mark.parametrize("design", ["nested", "prism"])
def test_trees_that_enter_the_sample_by_growing_are_not_ingrowth(tmp_path, design):
    forest = censuses(seed=1, plots=150)
    sheet = tree_sheet(forest)
    distance = sheet.merge(forest[["plot_id", "tree", "distance"]])["distance"]
    if design == "nested":
        is_tallied = (sheet["dbh_cm"] >= 20) | (distance < 7)
        settings = {"trees": {"subplots": [{"below_cm": 20, "radius_m": 7}]}}
    else:
        is_tallied = distance < sheet["dbh_cm"] / 6
        settings = {"plots": {"baf_m2_ha": 9}}
    survey = inputs_of(
        tmp_path, plot_sheet(forest), sheet[is_tallied], as_of=2024, **settings
    ).survey
    visits = survey.other_visits
    measured = visits.sums(BASAL_AREA)["basal_area"][visits.visits["year"] > 2018].sum() / 150
    true_gain = true_basal_area(forest, 2024) / true_basal_area(forest, 2018)
    assert mean_basal_area(survey) / measured == pytest.approx(true_gain, abs=0.025)


@pytest.mark.parametrize("plots", [PLOTS, PLOTS.assign(year=2018), visits_of_plots()])
@pytest.mark.parametrize(("as_of", "year"), [(None, 2018), (2018, 2018), (2012, 2012)])
def test_a_plot_takes_its_visit_nearest_to_the_year(tmp_path, plots, as_of, year):
    survey = inputs_of(tmp_path, plots, TREES, as_of=as_of).survey
    assert survey.projection is None and survey.as_of == year
    assert mean_basal_area(survey) == pytest.approx(true_basal_area(FOREST, year), rel=1e-3)


@pytest.mark.parametrize("plots", [PLOTS.assign(year=2018), visits_of_plots()])
def test_a_cleared_plot_has_a_visit_without_trees(tmp_path, plots):
    survey = inputs_of(tmp_path, plots, TREES[~(IS_LATER & (TREES["plot_id"] == "P000"))]).survey
    visits = survey.other_visits
    of_plot = visits.visits.query("plot_id == 'P000'")
    standing, cut = (
        visits.sums(BASAL_AREA, of_cut)["basal_area"][of_plot.index] for of_cut in (False, True)
    )
    assert of_plot["year"].tolist() == [2012.5, 2018.5]
    assert standing.iloc[0] > 5 and standing.iloc[1] == 0
    assert cut.tolist() == pytest.approx([0, standing.iloc[0]])


ONE_VISIT = TREES[IS_LATER].reset_index(drop=True)


@pytest.mark.parametrize(
    "trees",
    [
        ONE_VISIT.assign(year=2018 + (ONE_VISIT["tree"] > 35)),
        pd.concat([TREES[~IS_LATER], TREES[IS_LATER][::5]]),
        TREES.assign(
            year=TREES["year"].mask(TREES.index == TREES.index[-1], 2021),
            tree=TREES["tree"].mask(TREES.index == TREES.index[-1], 99),
        ),
    ],
    ids=["finished a year later", "a subsample", "a slip"],
)
def test_dates_that_may_not_be_visits_are_asked_about(tmp_path, trees):
    assert "differs within a plot" in error_of(tmp_path, PLOTS, trees)


def test_a_fault_in_another_visit_matters_only_if_growth_is_needed(tmp_path):
    trees = TREES.assign(dbh_cm=TREES["dbh_cm"].astype(object).mask(TREES.index == 3, "3o.5"))
    assert inputs_of(tmp_path, PLOTS, trees).survey.other_visits is None
    assert "row 5 ('3o.5'): dbh_cm is not a number" in error_of(tmp_path, PLOTS, trees, as_of=2024)


def test_survivors_alone_teach_no_growth(tmp_path):
    trees = with_previous_diameters().dropna().assign(prev_year=2012)
    assert "not known how many died" in error_of(tmp_path, PLOTS, trees, as_of=2024)


def test_a_tree_keeps_its_stature_from_visit_to_visit(tmp_path):
    """Each visit has its own height trees, yet every modelled tree that thickens gets taller."""
    random = np.random.default_rng(4)
    height_m = 1.3 + 40 * TREES["dbh_cm"] / (TREES["dbh_cm"] + 20) * random.lognormal(
        0, 0.1, len(TREES)
    )
    trees = TREES.assign(height_m=height_m.where(random.random(len(TREES)) < 0.1).round(1))
    trees = trees[trees["plot_id"] < "P015"]
    visits = inputs_of(tmp_path, PLOTS[:15], trees).survey.other_visits
    heights = visits.trees.assign(tree=trees["tree"].to_numpy()).pivot(
        index=["plot_id", "tree"], columns="year"
    )
    is_modelled = (heights["height_measured"].sum(axis=1) < 2) & heights["dbh_cm"].notna().all(
        axis=1
    )
    gains = heights["height_m"][is_modelled].diff(axis=1).iloc[:, 1]
    assert len(gains) > 400 and gains.between(0, 5).all()


def test_neon_visits(tmp_path):
    event = "vst_SITE_" + TREES["year"].astype(str)
    trees = pd.DataFrame(
        {
            "date": TREES["year"].map("{}-07-02".format),
            "eventID": event,
            "plotID": TREES["plot_id"],
            "individualID": "NEON.PLA." + TREES["plot_id"] + "." + TREES["tree"].astype(str),
            "taxonID": TREES["species"],
            "growthForm": "single bole tree",
            "plantStatus": np.where(IS_THINNED, "Removed", "Live"),
            "stemDiameter": TREES["dbh_cm"].mask(IS_THINNED),
        }
    )
    plots = trees[["date", "eventID", "plotID"]].drop_duplicates().assign(totalSampledAreaTrees=800)
    # A visit that read only the dendrometer bands is no census.
    banded = trees[IS_LATER][::20].assign(date="2020-07-02", eventID="vst_SITE_2020")
    partial = banded[list(plots)[:3]].drop_duplicates().assign(dataCollected="dendrometerOnly")
    survey = inputs_of(
        tmp_path, pd.concat([plots, partial]), pd.concat([trees, banded]), as_of=2024
    ).survey
    fates = survey.projection.remeasured.trees["fate"].value_counts()
    assert survey.other_visits.visits["year"].round().nunique() == 2
    assert fates["cut"] == TREES[IS_THINNED].merge(TREES[~IS_LATER], on=KEYS).shape[0]
    assert fates["lost"] == pytest.approx(WIDE[2018].isna().sum(), abs=3)  # Some seem retagged.
