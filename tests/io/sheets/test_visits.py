"""The plot table decides the visit, and a plot that was not visited is not empty ground."""

import pandas as pd
import pytest
from sheets import advised, basal_areas, basal_areas_read, cruise, error_of, inputs_of

PLOTS, TREES = cruise()
EARLIER = TREES.assign(dbh_cm=TREES["dbh_cm"] - 1)
STANDING = TREES[TREES["plot_id"] < "P07"]
"""The last two plots were cleared between the visits."""


def approx_basal_areas(trees):
    return pytest.approx(basal_areas(trees).tolist())


def visited_twice(header, first, second, earlier=PLOTS, later=PLOTS):
    return pd.concat([later.assign(**{header: second}), earlier.assign(**{header: first})])


def latest(header):
    return {"where": {header: "latest"}}


@pytest.mark.parametrize("trees_say_so", [True, False])
@pytest.mark.parametrize(
    ("of_plots", "of_trees"),
    [
        (("year", 2016, 2021), ("year", 2016, 2021)),
        (("Datum", "14.06.2016", "28.12.2021"), ("Datum", "15.06.2016", "04.01.2022")),
        (("survey_date", "2020-09-14", "2021-06-01"), ("Jahr", 2020, 2021)),
        (("année", 2016, 2021), ("date", "2016-05-20", "2021-05-20")),
        (("omdrev", 1, 2), ("omdrev", 1, 2)),
        (("campaign", "IFN2", "IFN3"), ("visit", 2, 3)),
    ],
)
def test_a_cleared_plot_has_no_trees_at_its_latest_visit(
    tmp_path, of_plots, of_trees, trees_say_so
):
    sheets = visited_twice(*of_plots), visited_twice(*of_trees, EARLIER, STANDING)
    settings = {"plots": latest(of_plots[0]), "trees": latest(of_trees[0]) if trees_say_so else {}}
    assert basal_areas_read(tmp_path, *sheets, **settings) == approx_basal_areas(STANDING)
    assert len(inputs_of(tmp_path, *sheets, **settings).survey.plots) == 8


@pytest.mark.parametrize(
    ("plots", "plot_settings", "tree_settings"),
    [
        (visited_twice("year", 2016, 2021), {"where": {"year": 2021}}, {"where": {"year": 2021}}),
        (visited_twice("year", 2016, 2021), {"where": {"year": 2021}}, latest("year")),
        (visited_twice("year", 2016, 2021), {"where": {"year": 2021}}, {}),
        (PLOTS.assign(date="2021-07-01"), {}, latest("year")),
    ],
)
def test_other_ways_to_give_the_visit(tmp_path, plots, plot_settings, tree_settings):
    trees = visited_twice("year", 2016, 2021, EARLIER, STANDING)
    read = basal_areas_read(tmp_path, plots, trees, plots=plot_settings, trees=tree_settings)
    assert read == approx_basal_areas(STANDING)


def test_a_plot_that_was_not_revisited_keeps_its_trees(tmp_path):
    plots = visited_twice("year", 2016, 2021, later=PLOTS[:7])
    trees = visited_twice("year", 2016, 2021, EARLIER, STANDING)
    survey = inputs_of(tmp_path, plots, trees, plots=latest("year"), trees=latest("year")).survey
    read = basal_areas(survey.measured_trees).tolist()
    assert read == approx_basal_areas(pd.concat([STANDING, EARLIER[-24:]]))


@pytest.mark.parametrize("year", [2016, 2023])
def test_the_year_of_establishment_or_of_the_flight_decides_nothing(tmp_path, year):
    trees = visited_twice("year", 2016, 2021, EARLIER, TREES)
    read = basal_areas_read(tmp_path, PLOTS.assign(year=year), trees, trees=latest("year"))
    assert read == approx_basal_areas(TREES)


@pytest.mark.parametrize("year", [2020, 2022])
def test_trees_of_a_visit_that_the_plot_table_lacks_are_asked_about(tmp_path, year):
    trees = TREES.assign(year=[2021] * 168 + [year] * 24)
    message = error_of(tmp_path, PLOTS.assign(year=2021), trees, plots=latest("year"))
    assert "a visit that plots.csv does not have" in message and f"170 ('{year}')" in message


def test_visits_that_cannot_be_matched_are_asked_about(tmp_path):
    sheets = visited_twice("year", 2016, 2021), visited_twice("visit", 1, 2, EARLIER, STANDING)
    message = error_of(tmp_path, *sheets, plots=latest("year"), trees=latest("visit"))
    assert "fewer visits to P07, P08" in message


def test_a_plot_that_has_lost_the_chosen_trees_does_not_go_back_in_time(tmp_path):
    later = TREES[(TREES["plot_id"] != "P08") | (TREES["species"] == "pine")]
    trees = visited_twice("year", 2016, 2021, EARLIER, later)
    where = {"where": {"species": "oak", "year": "latest"}}
    oaks = later.query("species == 'oak'")
    assert basal_areas_read(tmp_path, PLOTS, trees, trees=where) == approx_basal_areas(oaks)


@pytest.mark.parametrize(
    ("header", "done", "missed"),
    [
        ("access", 1, 3),
        ("Zugänglichkeit", "A", "C"),
        ("accesibilidad", 1, 0),
        ("inaccessible", "", "x"),
        ("plot_status", 1, 3),
        ("NonSampled reason", "", "02"),
        ("visited_flag", "Y", "N"),
        ("koealan_tila", 1, 4),
        ("done", "yes", "no"),
        ("ACC", 1, 0),
        ("Grund", "", "7"),
    ],
)
def test_a_code_of_access_is_asked_about(tmp_path, header, done, missed):
    plots = PLOTS.assign(**{header: [done] * 6 + [missed, done]})
    settings = advised(error_of(tmp_path, plots, STANDING), "where")
    kept = inputs_of(tmp_path, plots, STANDING, plots=settings).survey.plots
    assert set(PLOTS["plot_id"]) - set(kept.index) == {"P07"}
    both = {"where": {header: [done, missed]}}
    assert len(inputs_of(tmp_path, plots, STANDING, plots=both).survey.plots) == 8


@pytest.mark.parametrize(
    ("header", "done", "missed"),
    [("obs", "", "Inaccesible (barranco)"), ("k", "", "kein Zugang"), ("date", "2021-05-03", "")],
)
def test_a_remark_or_the_lack_of_a_date_is_asked_about(tmp_path, header, done, missed):
    plots = PLOTS.assign(**{header: [done] * 6 + [missed, done]})
    model = advised(error_of(tmp_path, plots, STANDING), "exclude_plots")
    assert model == {"exclude_plots": ["P07"]}
    assert basal_areas_read(tmp_path, plots, STANDING, model=model) == approx_basal_areas(STANDING)


@pytest.mark.parametrize(
    "remark",
    ["too steep, not reached", "Cliff - couldn't reach", "refused by owner", "plot not found"],
)
def test_a_remark_is_understood_wherever_its_words_stand(tmp_path, remark):
    plots = PLOTS.assign(obs=[""] * 6 + [remark, ""])
    assert 'exclude_plots = ["P07"]' in error_of(tmp_path, plots, STANDING)


@pytest.mark.parametrize(
    ("header", "usual", "on_empty"),
    [
        ("obs", "", "no measurable trees"),
        ("obs", "", "landing, on access road"),
        ("obs", "", "clearcut, trees not found"),
        ("has_trees", 1, 0),
        ("land_use", 1, 2),
        ("clearcut", "N", "Y"),
        ("caliper_limit", 7, 0),
        ("crew", "A", ""),
    ],
)
def test_what_only_describes_an_empty_plot_is_not_asked_about(tmp_path, header, usual, on_empty):
    plots = PLOTS.assign(**{header: [usual] * 6 + [on_empty] * 2})
    assert len(inputs_of(tmp_path, plots, STANDING).survey.plots) == 8


def test_a_remark_in_the_tree_sheet_is_asked_about(tmp_path):
    trees = pd.concat([STANDING, pd.DataFrame({"plot_id": ["P08"], "note": "not visited"})])
    assert 'exclude_plots = ["P08"]' in error_of(tmp_path, PLOTS, trees)


def test_access_is_asked_about_without_a_tree_sheet(tmp_path):
    plots = PLOTS.assign(volume_m3_ha=[*range(200, 207), 0], access=[1] * 7 + [2])
    assert advised(error_of(tmp_path, plots, None), "where") == {"where": {"access": ["1"]}}


def test_plots_that_were_found_empty_are_not_asked_about(tmp_path):
    plots = PLOTS.assign(
        access=[1, 2, 1, 1, 2, 1, 2, 1],
        access_distance=[10, 10, 20, 20, 30, 30, 40, 50],
        status=["forest"] * 6 + ["clearcut"] * 2,
        treatment=[1] * 6 + [4] * 2,
        visited="yes",
        date=[f"2021-05-0{day}" for day in range(1, 9)],
    )
    assert len(inputs_of(tmp_path, plots, STANDING).survey.plots) == 8
