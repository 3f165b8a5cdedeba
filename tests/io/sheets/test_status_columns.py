"""Dead and removed trees under other names, and a status for each year."""

import numpy as np
import pytest
from sheets import advised, basal_areas, basal_areas_read, cruise, error_of

PLOTS, TREES = cruise()
RNG = np.random.default_rng(2)
DIED_EARLY = RNG.random(len(TREES)) < 0.1
IS_DEAD = DIED_EARLY | (RNG.random(len(TREES)) < 0.2)
LIVE_BASAL_AREAS = pytest.approx(basal_areas(TREES[~IS_DEAD]).tolist())


def advised_settings(message):
    """Return the settings for the status column that an error message suggests."""
    return advised(message, "columns") | advised(message, "live") | advised(message, "dead")


@pytest.mark.parametrize(
    "header",
    [
        *("tree_health", "Vigor", "vitalité", "Gesundheitszustand", "estado_fitosanitario"),
        *("removal", "Entnahme", "abattage", "fate", "poistuma", "survival_2021", "cond21"),
        *("VIT_CD", "Schadstufe", "TreeClass", "VEGET", "puuluokka", "Zust.", "decay", "Aushieb"),
        *("mort", "MORT_CD", "dead_class", "snag_class", "LiveCode", "life_code", "LD_code"),
    ],
)
def test_codes_of_health_and_removal_are_asked_about(tmp_path, header):
    trees = TREES.assign(**{header: np.where(IS_DEAD, 6, 1)})
    settings = advised(error_of(tmp_path, PLOTS, trees), "columns")
    assert (
        basal_areas_read(tmp_path, PLOTS, trees, trees=settings | {"live": [1], "dead": [6]})
        == LIVE_BASAL_AREAS
    )


@pytest.mark.parametrize(("standing", "gone"), [("", "x"), ("no", "yes"), ("0", "1"), ("", "2019")])
def test_the_advice_on_removed_trees_can_be_followed(tmp_path, standing, gone):
    trees = TREES.assign(harvested=np.where(IS_DEAD, gone, standing))
    settings = advised_settings(error_of(tmp_path, PLOTS, trees))
    assert basal_areas_read(tmp_path, PLOTS, trees, trees=settings) == LIVE_BASAL_AREAS


def test_the_removal_of_whole_plots_is_asked_about(tmp_path):
    trees = TREES.assign(removed=(TREES["plot_id"] == "P03").astype(int))
    assert "'removed' seems to tell dead trees" in error_of(tmp_path, PLOTS, trees)


def test_removals_beside_a_status(tmp_path):
    trees = TREES.assign(
        status=np.where(DIED_EARLY, "dead", "live"), removal=np.where(IS_DEAD, 11, 0)
    )
    settings = advised(error_of(tmp_path, PLOTS, trees), "where")
    assert basal_areas_read(tmp_path, PLOTS, trees, trees=settings) == LIVE_BASAL_AREAS


def test_columns_that_mark_no_dead_trees_are_not_asked_about(tmp_path):
    codes = RNG.integers(1, 4, len(TREES))
    trees = TREES.assign(
        health=RNG.choice(["good", "poor"], len(TREES)),
        crown_vigor=codes,
        marked_for_removal=codes,
        harvestable=codes,
        crown_class=codes,
        dead_branches=codes,
        quality=codes,
        removed="no",
    )
    assert basal_areas_read(tmp_path, PLOTS, trees) == pytest.approx(basal_areas(TREES).tolist())
    trees = trees.assign(status=np.where(IS_DEAD, "dead", "live"), vigour=codes)
    assert basal_areas_read(tmp_path, PLOTS, trees) == LIVE_BASAL_AREAS


def trees_with_two_statuses(diameters, old, new, live, dead):
    statuses = {old: np.where(DIED_EARLY, dead, live), new: np.where(IS_DEAD, dead, live)}
    return TREES.assign(**statuses).rename(columns={"dbh_cm": diameters})


# Each row names the diameters, an older status, and the status of the diameters' year.
HEADERS_BY_YEAR = [
    ("DBH_2023", "Status_2018", "Status_2023"),
    ("bhd23", "Zustand 2018", "Zustand 2023"),
    ("d1.3_2003", "etat98", "etat03"),
    ("dbh_t2", "cond_t1", "cond_t2"),
    ("diam", "previous_status", "current_status"),
]


@pytest.mark.parametrize("headers", HEADERS_BY_YEAR)
def test_the_status_is_that_of_the_diameters_year(tmp_path, headers):
    columns = {"dbh_cm": headers[0]}
    trees = trees_with_two_statuses(*headers, "alive", "dead")
    assert basal_areas_read(tmp_path, PLOTS, trees, trees={"columns": columns}) == LIVE_BASAL_AREAS
    trees = trees_with_two_statuses(*headers, "LI", "DS")
    settings = advised_settings(error_of(tmp_path, PLOTS, trees, trees={"columns": columns}))
    settings["columns"] |= columns
    assert basal_areas_read(tmp_path, PLOTS, trees, trees=settings) == LIVE_BASAL_AREAS


@pytest.mark.parametrize("diameters", ["dbh", "dbh_2024"])
def test_statuses_of_no_matching_year_are_asked_about(tmp_path, diameters):
    trees = trees_with_two_statuses(diameters, "status_2018", "status_2023", "alive", "dead")
    message = error_of(tmp_path, PLOTS, trees, trees={"columns": {"dbh_cm": diameters}})
    assert f"of the year in which '{diameters}' was measured" in message
    assert advised(message, "columns") == {"columns": {"status": "status_2023"}}


def test_a_named_status_that_is_older_than_the_diameters_is_refused(tmp_path):
    columns = {"dbh_cm": "DBH_2023", "status": "Status_2018"}
    trees = trees_with_two_statuses(*HEADERS_BY_YEAR[0], "alive", "dead")
    assert 'status = "Status_2023"' in error_of(tmp_path, PLOTS, trees, trees={"columns": columns})
