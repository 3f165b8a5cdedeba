"""Bucking: the invariants for any tree and any rules, and the messages on faulty products."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError
from sheets import project_of
from timber_sheets import SAW_AND_PULP, notes_of, refusal, survey_of, trees_with

from standwise.field.timber.board_feet import board_feet
from standwise.field.timber.finland import FinnishEquations
from standwise.field.timber.products import Bucking, Product
from standwise.field.timber.quantities import Quantities
from standwise.field.timber.stems import generic_taper
from standwise.field.timber.us import UsEquations
from standwise.units import FOOT_M, INCH_CM
from standwise.workflow.inputs.timber.sets.us import us_coefficients

FINLAND = {"equations": "finland"}
TREES = {"species": ["pine", "birch", "spruce"], "dbh_cm": [40, 40, 15], "height_m": [25, 25, 14]}


@cache
def any_trees():
    """Return trees from saplings to giants, stout or slender, and some broken or rotten."""
    random, count = np.random.default_rng(0), 600
    kind = random.integers(0, 3, count)
    dbh, height = np.exp(random.uniform(np.log([0.5, 1.3]), np.log([400, 110]), (count, 2))).T
    height[:10] = 1.3
    broken = np.where(random.random(count) < 0.2, height * random.random(count), np.nan)
    return pd.DataFrame({"species": kind, "us_kind": kind, "dbh_cm": dbh}).assign(
        height_m=height,
        break_m=broken,
        cull=random.random(count),
        rough_cull=random.random(count) / 2,
        is_cull_tree=random.random(count) < 0.1,
        crown_ratio=np.nan,
        decay_class=0,
    )


@cache
def equations(name):
    """Return the volume equations and the taper model of a set, or of the generic taper."""
    finnish = FinnishEquations(np.arange(3))
    if name != "us":
        return finnish, finnish if name == "finland" else generic_taper(3)
    kinds = pd.DataFrame({"number": [202, 833, 221], "region": "230", "planted": False})
    return (UsEquations.of(kinds, us_coefficients()),) * 2


def cut(name, products, stump_m):
    """Return the quantities of all the test trees, bucked with the named set of equations."""
    volume, taper = equations(name)
    steps = volume, Bucking(tuple(products), taper, stump_m, has_cull=True)
    return Quantities(pd.RangeIndex(3), steps)(any_trees())


def by_species(values):
    return st.lists(values, min_size=3, max_size=3).map(np.array)


@st.composite
def rules(draw):
    """Draw a list of one to four products with random limits."""
    limits = [by_species(st.floats(0, maximum)) for maximum in (60, 50, 12, 200)]
    product_fields = st.tuples(by_species(st.booleans()), *limits, st.none(), st.booleans())
    drawn = draw(st.lists(product_fields, min_size=1, max_size=4))
    return [Product(f"p{position}", *fields) for position, fields in enumerate(drawn)]


SETS = st.sampled_from(["us", "finland", "generic"])


@settings(max_examples=60)
@given(SETS, rules(), st.floats(0, 2))
def test_nothing_is_negative_or_more_than_the_stem(name, products, stump_m):
    trees = cut(name, products, stump_m)
    assert (trees >= 0).all(axis=None) and np.isfinite(trees).all(axis=None)
    whole = trees["merchantable_volume_m3"]
    assert np.allclose(trees[[product.column for product in products]].sum(axis=1), whole)
    assert (whole <= trees["volume_m3"] * (1 + 1e-12)).all()
    assert (trees["net_volume_m3"] <= whole).all()
    for column in trees.filter(like="board_feet"):
        assert (trees[column] <= 12 * whole / FOOT_M**3).all()


@settings(max_examples=100)
@given(SETS, rules(), st.data())
def test_a_looser_rule_never_gives_less(name, products, data):
    position = data.draw(st.integers(0, len(products) - 1))
    limit = data.draw(st.sampled_from(["min_dbh_cm", "top_cm", "min_length_m", "takes"]))
    product, factor = products[position], data.draw(st.floats(0, 1))
    value = np.full(3, True) if limit == "takes" else getattr(product, limit) * factor
    looser = [*products[:position], replace(product, **{limit: value})]
    # A longer log may leave a top that is too short for the products after it.
    later = [
        replace(other, min_length_m=np.zeros(3), is_sawn=False)
        for other in products[position + 1 :]
    ]
    before, after = (
        cut(name, [*earlier, *later], 0.3) for earlier in (products[: position + 1], looser)
    )
    columns = [product.column, "merchantable_volume_m3", *before.filter(like="board_feet")]
    assert (after[columns] >= before[columns] * (1 - 1e-12) - 1e-12).all(axis=None)


def test_log_rules_match_their_published_tables():
    """Two 16 ft logs of 20 and 10 inches, then 7 ft that make no log."""

    def diameter_cm(rows, height_m):
        return INCH_CM * np.where(height_m < 17 * FOOT_M, 20, 10)

    feet = board_feet(np.zeros(1), np.array([39.6 * FOOT_M]), diameter_cm)
    assert feet["doyle"] == pytest.approx(256 + 36)
    assert feet["scribner"] == pytest.approx(272 + 55)
    assert feet["international"] == pytest.approx(290 + 65, abs=2)


def test_limits_and_prices_by_species(tmp_path):
    products = {
        "sawlog": SAW_AND_PULP["sawlog"] | {"species": ["softwood"], "price": 90},
        "pulp": SAW_AND_PULP["pulp"] | {"price": {"birch": 20, "other": 30}},
    }
    survey = survey_of(tmp_path, TREES | {"cull_pct": [10, 0, 0]}, trees=FINLAND, products=products)
    saw, pulp = survey.trees["sawlog_volume_m3"], survey.trees["pulp_volume_m3"]
    assert saw[0] > pulp[0] > 0 and saw[1] == saw[2] == 0
    expected = [0.9 * (90 * saw[0] + 30 * pulp[0]), 20 * pulp[1], 30 * pulp[2]]
    assert survey.trees["value"].tolist() == pytest.approx(expected)
    limits = "Sawlog: of softwood, from trees of 25 cm, to a top of 18 cm, in lengths from 3.1 m"
    assert f"{limits}, at 90 per m³." in survey.quantities.sources


def test_a_piece_that_is_too_short_or_broken_off_is_not_cut(tmp_path):
    columns = {"species": "pine", "dbh_cm": 40, "height_m": 25, "break_height_m": [None, 10, 3]}
    trees = trees_with(tmp_path, columns, trees=FINLAND, products=SAW_AND_PULP)
    assert (trees["sawlog_volume_m3"] > 0).tolist() == [True, True, False]
    assert (trees["pulp_volume_m3"] > 0).tolist() == [True, False, True]
    assert trees["merchantable_volume_m3"].is_monotonic_decreasing


def test_a_price_by_the_thousand_board_feet(tmp_path):
    sawlog = {"top_in": 8, "price": {"Pinus strobus": 300}, "price_per": "mbf_doyle"}
    settings, products = {"equations": "us", "region": "national"}, {"logs": sawlog}
    trees = trees_with(tmp_path, TREES | {"species": "129"}, trees=settings, products=products)
    assert trees["value"].tolist() == pytest.approx(0.3 * trees["board_feet_doyle"])
    assert trees.at[0, "value"] > 0


def test_the_generic_curve_cuts_a_users_volume_much_as_the_true_one(tmp_path):
    true = trees_with(tmp_path, TREES, trees=FINLAND, products=SAW_AND_PULP)
    # The Finnish volumes leave out the stump, so none is to be taken off them.
    columns = TREES | {"volume_m3": true["volume_m3"]}
    survey = survey_of(tmp_path, columns, trees={"stump_m": 0}, products=SAW_AND_PULP)
    for column in ("sawlog_volume_m3", "merchantable_volume_m3"):
        assert survey.trees[column].tolist() == pytest.approx(true[column].tolist(), rel=0.06)
    assert "generic taper curve" in " ".join(survey.quantities.sources)


@pytest.mark.parametrize(
    ("products", "words"),
    [
        (dict(reversed(SAW_AND_PULP.items())), "'sawlog' can get no wood: pulp is cut first"),
        ({"a": {"top_cm": 7}, "b": {"top_in": 4, "species": ["pine"]}}, "'b' can get no wood"),
        ({"a": {"top_cm": 7, "price": {"pine": 5}}}, "no price for birch, spruce"),
        ({"a": {"top_cm": 7, "price": 5, "price_per": "mbf_doyle"}}, "priced by the board foot"),
    ],
)
def test_impossible_products_get_one_message(tmp_path, products, words):
    assert words in refusal(tmp_path, TREES, trees=FINLAND, products=products)


def test_products_need_a_volume_and_known_woods(tmp_path):
    assert "there is none" in refusal(tmp_path, TREES, products=SAW_AND_PULP)
    columns = TREES | {"species": ["Abies alba", "12", "Fichte"], "volume_m3": [1.5, 1.5, 0.1]}
    products = {"logs": {"top_cm": {"softwood": 7, "hardwood": 60}}}
    assert "softwood or hardwood: 12, Fichte." in refusal(tmp_path, columns, products=products)
    for tree_settings in (
        {"species": {"Fichte": "Picea abies", "12": "Betula"}},
        {"groups": {"hardwood": [12]}},
    ):
        trees = trees_with(tmp_path, columns, products=products, trees=tree_settings)
        assert (trees["logs_volume_m3"] > 0).tolist() == [True, False, True]


def test_a_misspelt_species_is_noted(tmp_path):
    products = {"logs": {"top_cm": 15, "species": ["pine", "sprcue"]}}
    assert "names sprcue" in notes_of(survey_of(tmp_path, TREES, trees=FINLAND, products=products))


@pytest.mark.parametrize(
    ("sections", "words"),
    [
        ({"products": {"logs": {"price": 5}}}, "least top diameter"),
        ({"products": {"logs": {"top_cm": -1}}}, "greater than or equal to 0"),
        ({"products": {"logs": {"top_in": 8, "price": 300}}}, "what the price is for"),
        ({"products": {"merchantable": {"top_cm": 8}}}, "already has a meaning"),
        ({"trees": {"equations": "us", "region": "Oregon"}}, "is no ecodivision"),
        ({"trees": {"region": "220"}}, "no effect without"),
    ],
)
def test_contradictory_or_incomplete_settings_are_refused(tmp_path, sections, words):
    with pytest.raises(ValidationError, match=words):
        project_of(tmp_path, **sections)
