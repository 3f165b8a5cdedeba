"""What the names of lidR's and FUSION's metrics are taken to mean."""

import math

import pytest

from standwise.sources.peer_names import PeerName, read_peer_name


@pytest.mark.parametrize(
    ("name", "meaning"),
    [
        ("zq35", PeerName("height_percentile", 35)),
        ("Elev.P05", PeerName("height_percentile", 5)),
        ("Int P90", PeerName("intensity_percentile", 90)),
        ("Elev skewness", PeerName("height_skewness")),
        ("zskew", PeerName("height_moment_skewness")),
        ("Int L CV", PeerName("intensity_l_cv")),
        ("Elev MAD median", PeerName("height_mad_median")),
        ("Elev CURT mean CUBE", PeerName("height_cubic_mean")),
        ("Canopy relief ratio", PeerName("height_relief_ratio")),
        ("elev_LCV_1p37plus_30METERS", PeerName("height_l_cv", cutoff=1.37)),
        ("ALL_RETURNS_int_ave_2plus_20METERS", PeerName("intensity_mean", cutoff=2)),
        ("FIRST_RETURNS_elev_ave_6plus_66FEET", PeerName("height_mean", None, 6, first_only=True)),
        ("Percentage all returns above 1.37", PeerName("cover_all", 1.37)),
        ("Percentage first returns above mode", PeerName("cover", "mode")),
        ("1st_cover_above2_20METERS", PeerName("cover", 2)),
        ("all_1st_cover_above1p5_30METERS", PeerName("cover_all_per_first", 1.5)),
        (
            "(All returns above mean) / (Total first returns) * 100",
            PeerName("cover_all_per_first", "mean"),
        ),
        ("pzabove0.5", PeerName("cover_all", 0.5, is_lidr=True)),
        ("Elev strata (0.15 to 1.37) return proportion", PeerName("stratum", (0.15, 1.37))),
        ("Elev strata (above 30.00) return proportion", PeerName("stratum", (30, math.inf))),
    ],
)
def test_a_name_gives_the_statistic_and_all_else_that_it_states(name, meaning):
    assert read_peer_name(name) == meaning


@pytest.mark.parametrize(
    "name",
    [
        *("n", "itot", "pground", "p1th", "area", "d0", "age", "Profile area", "Return 1 count"),
        *("First returns above 2.00", "Elev strata (5.00 to 10.00) mean", "Tree_meanH"),
    ],
)
def test_counts_and_other_metrics_have_no_counterpart(name):
    assert read_peer_name(name) is None
