"""The named sets of equations, checked against their authors' figures, and their messages."""

import locale
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import quad
from scipy.optimize import brentq
from timber_sheets import SAW_AND_PULP, notes_of, refusal, survey_of, trees_with

from standwise.field.timber.finland import FinnishEquations
from standwise.units import FOOT_M, POUND_T

US = {"equations": "us", "region": "220"}
FT3 = FOOT_M**3
TREE = {"dbh_cm": 40.0, "height_m": 25.0}


@pytest.fixture(scope="module")
def rhode_island(shared, tmp_path_factory):
    """Return FIA's table, and the trees that Standwise computes from its measurements."""
    fia = pd.read_csv(shared / "data/trees/fia_rhode_island.csv")
    measured = fia.loc[:, "DIVISION":"ROUGHCULL"].astype({"SPCD": int})
    settings = {"equations": "us", "columns": {"dbh_in": "DIA", "height_ft": "HT"}}
    settings |= {"live": ["1"], "dead": ["2"]}
    return fia, trees_with(tmp_path_factory.mktemp("fia"), measured, trees=settings)


@pytest.mark.parametrize(
    ("column", "theirs", "unit", "with_breaks"),
    [
        ("volume_m3", "VOLTSGRS", FT3, True),
        ("merchantable_volume_m3", "VOLCFGRS", FT3, False),
        ("net_volume_m3", "VOLCFNET", FT3, True),
        ("sawlog_volume_m3", "VOLCSGRS", FT3, False),
        ("biomass_t", "DRYBIO_AG", POUND_T, True),
        ("carbon_t", "CARBON_AG", POUND_T, True),
    ],
)
def test_quantities_match_fias_published_values(rhode_island, column, theirs, unit, with_breaks):
    fia, trees = rhode_island
    is_broken = fia["ACTUALHT"] < fia["HT"]
    ours, theirs = trees[column] / unit, fia[theirs].fillna(0)
    for rows in [~is_broken, is_broken][: 1 + with_breaks]:
        rows = rows & trees["live"] & (ours + theirs > 0)
        assert np.isclose(ours[rows], theirs[rows], rtol=1e-3, atol=0).mean() > 0.97
        assert ours[rows].sum() == pytest.approx(theirs[rows].sum(), rel=0.01)


@pytest.mark.parametrize("is_hardwood", [False, True])
def test_board_feet_are_fias_in_the_northeast(rhode_island, is_hardwood):
    fia, trees = rhode_island
    rows = trees["live"] & ~(fia["ACTUALHT"] < fia["HT"]) & ((fia["SPCD"] >= 300) == is_hardwood)
    rows &= fia["VOLBFGRS"] > 0
    ours, theirs = trees.loc[rows, "board_feet_international"], fia.loc[rows, "VOLBFGRS"]
    assert np.isclose(ours, theirs, rtol=1e-3, atol=0).mean() > 0.97
    assert ours.sum() == pytest.approx(theirs.sum(), rel=0.002)


def test_scotts_board_feet_are_shared_among_products_and_rules(tmp_path):
    pine = {"species": ["129"], "dbh_in": 18.0, "height_ft": 79}
    rules = [f"board_feet_{rule}" for rule in ("international", "scribner", "doyle")]
    whole = trees_with(tmp_path, pine, trees=US).loc[0, rules]
    # Scott's white pine, with the 7 inch top at 62.37 ft.
    assert whole.iloc[0] == pytest.approx(
        -12.25 - 0.02418 * 18**2.6865 + 0.0961 * 18**2.2281 * 62.37**0.4222, rel=1e-3
    )
    assert whole.is_monotonic_decreasing
    butt = trees_with(tmp_path, pine, trees=US, products={"sawlog": {"top_in": 12}}).loc[0, rules]
    assert (0.5 * whole < butt).all() and (butt < whole).all()


def test_logs_are_scaled_outside_the_northeast_or_on_request(tmp_path):
    def board_feet(**settings):
        pine = {"species": ["129"], "dbh_in": 18.0, "height_ft": 79}
        return trees_with(tmp_path, pine, trees=US | settings).at[0, "board_feet_international"]

    assert board_feet(board_feet="logs") > 1.1 * board_feet()
    assert board_feet(region="223") == board_feet(board_feet="logs")
    assert board_feet(region="223", board_feet="scott") == board_feet()


@pytest.mark.skipif(locale.getencoding().upper() != "UTF-8", reason="nsvb's estimators need it")
def test_all_regions_and_conditions_agree_with_nsvbs_own_estimators(tmp_path):
    from nsvb import estimators, tables

    random = np.random.default_rng(0)
    fitted = sorted({key for name in ("s1a", "s3a", "s5a", "s8a") for key in tables.TABLES[name]})
    kinds = [*fitted, (5983, "220", ""), (64, "M260", ""), (131, "220", "1")]
    count = len(kinds)
    number = np.array([kind[0] for kind in kinds])
    division = np.array([kind[1] or "410" for kind in kinds])
    planted = np.array([int(kind[2] or 0) for kind in kinds])
    inches = random.uniform(5, 40, count).round(1)
    feet = (20 + inches * random.uniform(2, 4, count)).round()
    actual = np.where(random.random(count) < 0.3, (feet * random.uniform(0.3, 1, count)), np.nan)
    cull, decay = random.integers(0, 30, count), random.choice([0] * 9 + [1, 2, 3, 4, 5], count)
    columns = {"spcd": number, "division": division, "stdorgcd": planted, "dbh_in": inches}
    columns |= {"height_ft": feet, "actualht": actual, "cull": cull, "cr": 40, "decaycd": decay}
    columns["status"] = np.where(decay, "dead", "live")
    trees = trees_with(tmp_path, columns, trees={"equations": "us"})

    def by_nsvb(estimator, **options):
        return estimator(number, inches, feet, division, stdorgcd=planted, **options)

    weight = by_nsvb(estimators.agb_predicted_reduced, cull=cull, ah=actual, decaycd=decay, cr=0.4)
    net = by_nsvb(estimators.merchantable_inside_bark_volume_sound, cull=cull, ah=actual)
    sawlog = np.nan_to_num(by_nsvb(estimators.sawlog_inside_bark_volume_sound, ah=actual))
    whole = by_nsvb(estimators.total_inside_bark_wood_volume)
    carbon = by_nsvb(estimators.carbon_content, cull=cull, ah=actual, decaycd=decay, cr=0.4)
    assert trees["volume_m3"].to_numpy() == pytest.approx(whole * FT3)
    assert trees["net_volume_m3"].to_numpy() == pytest.approx(net * FT3, rel=1e-4)
    assert trees["sawlog_volume_m3"].to_numpy() == pytest.approx(sawlog * FT3, rel=1e-4)
    assert trees["biomass_t"].to_numpy() == pytest.approx(weight * POUND_T, rel=1e-4)
    # FIA rounds the paper's shares of carbon to three decimals.
    assert trees["carbon_t"].to_numpy() == pytest.approx(carbon * POUND_T, rel=2e-3)


def test_the_papers_douglas_fir_by_any_of_its_names(tmp_path):
    names = ["202", "psme", "Pseudotsuga menziesii (Mirb.) Franco", "Douglas fir", "DF"]
    settings = {"equations": "us", "region": "242", "species": {"df": 202}}
    survey = survey_of(tmp_path, {"species": names, "dbh_in": 20, "height_ft": 110}, trees=settings)
    assert survey.trees["biomass_t"].tolist() == pytest.approx([3154.55 * POUND_T] * 5, rel=1e-5)
    assert "DF as Douglas-fir" in notes_of(survey)


@pytest.mark.parametrize(
    ("settings", "species", "words"),
    [
        (US, "white pine", "129 eastern white pine"),
        (US, "Quercus imaginaria", "no species Quercus imaginaria"),
        (US, "", "no species unknown"),
        (US, "65", "Utah juniper, which they do not cover"),
        ({"equations": "us"}, "316", "need the ecodivision"),
        ({"equations": "finland"}, "aspen", 'species = { "aspen" = "birch" }'),
        ({"equations": "pantropical"}, "Ceiba", "Ceiba have no wood density"),
        ({"equations": "pantropical", "wood_density": 600}, "Ceiba", "from 0.05 to 1.5"),
    ],
)
def test_what_is_not_known_is_asked_about(tmp_path, settings, species, words):
    assert words in refusal(tmp_path, {"species": [species], **TREE}, trees=settings)


def test_a_dead_tree_of_unknown_species_is_no_error(tmp_path):
    columns = {"species": ["316", "?"], "status": ["live", "dead"], **TREE}
    trees = trees_with(tmp_path, columns, trees=US)
    assert trees[["volume_m3", "sawlog_volume_m3", "biomass_t"]].isna().sum(axis=1).tolist() == [
        0,
        3,
    ]


@pytest.mark.parametrize("settings", [US, {"equations": "finland"}])
def test_missing_heights_get_one_message(tmp_path, settings):
    columns = {"species": "pine", "dbh_cm": [30, 20], "height_m": [22, None]}
    assert "row 3: no height" in refusal(tmp_path, columns, trees=settings, products=SAW_AND_PULP)


def test_cull_that_may_be_a_fraction_is_asked_about(tmp_path):
    columns = {"species": "316", "Cull": [0.25, 0], **TREE}
    assert "cull_fraction" in refusal(tmp_path, columns, trees=US)
    trees = trees_with(tmp_path, columns, trees=US | {"columns": {"cull_fraction": "Cull"}})
    assert (trees["net_volume_m3"] / trees["merchantable_volume_m3"]).tolist() == pytest.approx(
        [0.75, 1]
    )


def test_finnish_volumes_and_products(tmp_path):
    columns = {"species": ["Mänty", "Picea abies", "birch"], "dbh_cm": 25, "height_m": 20}
    trees = trees_with(tmp_path, columns, trees={"equations": "finland"}, products=SAW_AND_PULP)
    assert (1000 * trees["volume_m3"]).round(1).tolist() == [465.0, 465.0, 434.8]

    # The spruce's departures from the mean curve at 0.1, 0.4 and 0.7 of its height.
    mean, departures = np.array([1.0814409, 0.8409653, 0.4999158]), [-0.005645, 0.022383, 0.025193]
    widths = mean + departures
    cubic = np.polyfit([0, 0.9, 0.6, 0.3], [0, *(widths * mean[0] / widths[0] - mean)], 3)

    def spruce(z):
        terms, above = [2.3366, -3.2684, 3.6513, -2.2608, 0, 2.1501, -2.7412, 1.8876], 1 - z / 20
        powers = np.array([1, 2, 3, 5, 8, 13, 21, 34])
        return np.dot(terms, above**powers) + np.polyval(cubic, above)

    tops = [brentq(lambda z, top=top: 25 * spruce(z) / spruce(1.3) - top, 0, 20) for top in (18, 7)]
    stump = (0.5089 * 25 + 0.56 * 20) / 100
    below = [quad(lambda z: spruce(z) ** 2, stump, height)[0] for height in (stump, *tops, 20)]
    shares = trees.loc[1, ["sawlog_volume_m3", "pulp_volume_m3"]] / trees.at[1, "volume_m3"]
    assert shares.tolist() == pytest.approx(np.diff(below[:3]) / below[3], rel=1e-4)


@pytest.mark.parametrize("kind", range(3))
def test_the_finnish_taper_holds_the_volume_of_the_separate_volume_equation(kind):
    """The mean curve alone gives slender spruces 10% too little."""
    dbh, height = np.array([[18.0, 14], [18, 20], [22, 20], [25, 20], [24, 17], [12, 12]]).T
    trees = {"species": np.full(6, kind), "dbh_cm": dbh, "height_m": height}
    equations = FinnishEquations(np.arange(3))
    stems, diameters = equations.stems(trees), np.arange(0.05, 80, 0.1)
    # The stem as nested tubes, each of which reaches as high as the stem is that thick.
    lengths = [(stems.height_to(np.full(6, size)) - stems.stump_m).clip(0) for size in diameters]
    volume = np.pi * diameters * 0.05 / 1e4 @ lengths
    assert volume == pytest.approx(equations(trees)["volume_m3"], rel=0.03)


def test_finnish_saplings_shrink_with_their_height(tmp_path):
    heights = np.linspace(1.3, 6, 30)
    columns = {"species": "birch", "dbh_cm": 2, "height_m": heights}
    volume = trees_with(tmp_path, columns, trees={"equations": "finland"})["volume_m3"]
    assert volume.is_monotonic_increasing and (volume < np.pi * 0.01**2 * heights).all()


def test_pantropical_biomass_matches_weighed_trees(shared, tmp_path):
    weighed = pd.read_csv(shared / "data/trees/tropical_weighed.csv")
    measured = weighed.drop(columns="biomass_kg").query("height_m >= 1.3")
    trees = trees_with(tmp_path, measured, trees={"equations": "pantropical"})
    assert 1000 * trees["biomass_t"].sum() == pytest.approx(weighed["biomass_kg"].sum(), rel=0.01)
    assert trees["carbon_t"].sum() == pytest.approx(0.47 * trees["biomass_t"].sum())


def test_wood_density_from_a_column_and_then_a_table(tmp_path):
    (tmp_path / "woods.csv").write_text("Species;Wood density\nCeiba_pentandra;0,3\nother;0,6\n")
    columns = {"species": ["Ceiba pentandra"] * 2 + ["x"], "WD": [0.4, None, None], **TREE}
    expected = 0.0673 * (np.array([0.4, 0.3, 0.6]) * 40**2 * 25) ** 0.976 / 1000
    for table in (
        {"wood_density": {"ceiba pentandra": 0.3, "other": 0.6}},
        {"wood_density_file": tmp_path / "woods.csv"},
    ):
        trees = trees_with(tmp_path, columns, trees={"equations": "pantropical", **table})
        assert trees["biomass_t"].to_numpy() == pytest.approx(expected)


def test_pickled_equations_recompute_any_rows(tmp_path):
    columns = {"species": ["316", "129", "833"], "volume_m3": [None, 1.5, None], **TREE}
    survey = survey_of(tmp_path, columns | {"cull": [0, 5, 10]}, trees=US)
    quantities, rows = pickle.loads(pickle.dumps(survey.quantities)), survey.trees.iloc[[2, 1]]
    pd.testing.assert_frame_equal(quantities(rows), rows[quantities.columns])
    taller = quantities(rows.assign(height_m=30.0))
    assert (taller["biomass_t"] > rows["biomass_t"]).all()
    assert taller.at[1, "volume_m3"] == 1.5 and taller.at[2, "volume_m3"] > rows.at[2, "volume_m3"]
    assert quantities(rows.iloc[:0]).empty


def test_other_projects_do_not_load_the_us_equations():
    code = "import sys, standwise.workflow.inputs.reading; sys.exit('nsvb' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
