"""The methods that compare two canopies, on arrays whose differences are known."""

import numpy as np
import pytest
from canopy_rasters import cone_forest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from standwise.lidar.change.disturbances import CLEARCUT, PARTIAL, UNDISTURBED, classify
from standwise.lidar.change.growth import bulk, uncut_canopy
from standwise.lidar.change.pairing import pair_pulses
from standwise.lidar.change.registration import correlations, ground_relief, peak_shift
from standwise.lidar.change.tops import FollowedTops


def cones(heights_m, spacing=5):
    """A plantation of pointed trees with these heights, on pixels of 1 m."""
    tips = np.zeros(np.multiply(heights_m.shape, spacing), np.float32)
    tips[spacing // 2 :: spacing, spacing // 2 :: spacing] = heights_m
    flanks = -3 * np.hypot(*(np.indices((spacing, spacing)) - spacing // 2))
    return ndimage.grey_dilation(tips, structure=flanks).clip(0)


def per_square(pulses):
    return (~np.isnan(pulses)).reshape(len(pulses) // 4, 4, -1, 4).sum(axis=(1, 3))


@given(st.integers(0, 1000), st.floats(0.02, 1), st.floats(0.02, 1))
def test_pairing_keeps_the_sparser_flights_count_in_each_square(seed, first_share, second_share):
    random = np.random.default_rng(seed)
    flights = random.permutation(2 * 16 * 24).reshape(2, 16, 24).astype(np.float32)
    flights[random.random(flights.shape) > np.array([first_share, second_share])[:, None, None]] = (
        np.nan
    )
    paired = pair_pulses(*flights)
    assert (np.isnan(paired[0]) == np.isnan(paired[1])).all()
    assert (per_square(paired[0]) == np.minimum(*map(per_square, flights))).all()
    for kept, flight in zip(paired, flights, strict=True):
        heights = kept[~np.isnan(kept)]
        assert len(set(heights)) == len(heights) and np.isin(heights, flight).all()


@pytest.mark.parametrize(("east", "north"), [(0, 0), (1.4, -0.6), (-7.3, 11.2)])
def test_a_shift_is_found_to_a_fifth_of_a_pixel_despite_growth(east, north):
    later = cone_forest(200, 200, trees_per_ha=150)
    earlier = 0.9 * ndimage.shift(later, (-north, east), order=1)
    assert peak_shift(correlations(earlier, later, 20)) == pytest.approx((east, north), abs=0.2)


def test_unrelated_canopies_give_no_shift():
    first, second = (cone_forest(160, 160, seed=seed, trees_per_ha=150) for seed in (1, 2))
    assert peak_shift(correlations(first, second, 20)) is None
    assert peak_shift(correlations(0 * first, 0 * second, 20)) is None


def test_only_the_relief_of_the_ground_is_taken_over_and_not_a_tilted_offset():
    differences = np.tile(0.3 + 0.01 * np.arange(100, dtype=np.float32), (100, 1))
    differences[50, 50] += 1
    differences[:3] = np.nan
    relief = ground_relief(differences, 25)
    assert relief[50, 50] == pytest.approx(1, abs=0.01)
    assert np.abs(relief[:30, 20:80]).max() < 0.001


@pytest.fixture(scope="module")
def plantation():
    """Tree heights before and after: 60 m uncut, 100 m thinned, 60 m uncut and 80 m cleared."""
    random = np.random.default_rng(0)
    before = random.normal(20, 1, (30, 60))
    after = before * 1.12
    after[:, 12:32] *= random.random((30, 20)) > 0.3
    after[:, 44:] = 0
    return before, after


def test_a_thinning_and_a_clearcut_are_outlined_and_the_rest_is_not(plantation):
    earlier, later = map(cones, plantation)
    kinds = classify(earlier, later, FollowedTops.follow(earlier, later, 1), 1, years=6)
    assert (kinds[:, :40] == UNDISTURBED).all() and (kinds[:, 180:215] == UNDISTURBED).all()
    assert (kinds[:, 65:155] == PARTIAL).mean() > 0.95
    assert (kinds[:, 222:] == CLEARCUT).all() and (kinds[:, :218] != CLEARCUT).all()


def test_the_same_loss_over_twenty_years_is_natural(plantation):
    earlier, later = (cones(heights[:, :44]) for heights in plantation)
    kinds = classify(earlier, later, FollowedTops.follow(earlier, later, 1), 1, years=25)
    assert (kinds == UNDISTURBED).all()


def test_the_lost_weight_is_that_of_the_felled_trees(plantation):
    before, after = plantation
    tops = FollowedTops.follow(cones(before), cones(after), 1)
    felled_share = (before[after == 0] ** 2).sum() / (before**2).sum()
    assert tops.lost_weight.sum() / tops.weight.sum() == pytest.approx(felled_share, abs=0.005)


def test_tops_that_either_scan_missed_are_no_loss():
    random = np.random.default_rng(1)
    earlier, later = (cones(20 - 3.0 * (random.random((60, 60)) < 0.1)) for _ in range(2))
    tops = FollowedTops.follow(earlier, later, 1)
    assert (tops.weight * tops.is_gone).sum() / tops.weight.sum() > 0.08
    assert abs(tops.lost_weight.sum()) / tops.weight.sum() < 0.02


def test_a_thinned_stand_grows_as_its_standing_trees_did(plantation):
    earlier, later = (cones(heights[:, 12:32]) for heights in plantation)
    tops = FollowedTops.follow(earlier, later, 1)
    uncut = uncut_canopy(earlier, later, tops, np.ones(earlier.shape, bool), 1)
    grown = cones(1.12 * plantation[0][:, 12:32])
    expected, drawn = (bulk(heights, 1, of_envelope=False).sum() for heights in (grown, uncut))
    assert drawn == pytest.approx(expected, rel=0.01)
