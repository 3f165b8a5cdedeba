"""Plots whose trees cannot be those that the lidar saw, and odd plots that are sound."""

import numpy as np
import pandas as pd
import pytest

from standwise.field.attributes import plot_attributes
from standwise.field.screening import contradictions, height_ratio

RANKS = [10, 20, 30, 40, 50, 60, 70, 80, 90, 95]
# Cohorts: stems on the plot, diameter and height; and layers of lidar: percent cover and height.
MATURE, SEED_TREE, POLES = (18, 32, 26), (1, 42, 28), (30, 9, 8)
CLOSED, SEED_CROWN, THICKET = (85, 26), (10, 28), (80, 6)


def lidar(layers):
    heights = [np.linspace(0.55 * top, top, 10 * cover) for cover, top in layers]
    percentiles = np.percentile(np.concatenate(heights), RANKS) if layers else [np.nan] * len(RANKS)
    cover = sum(cover for cover, _ in layers)
    return dict(zip([f"p{rank}" for rank in RANKS], percentiles, strict=True), cover=cover)


def survey(cohorts, layers, area_m2=400.0, live=True, others=CLOSED):
    """The plot 'x' among eight ordinary ones, whose thinnest trees show a limit of 7.5 cm."""
    ids = [*"abcdefgh", "x"]
    tallies = [[MATURE, (2, 7.5, 8)]] * 8 + [cohorts]
    trees = pd.DataFrame(
        [
            (plot, dbh, height, live or plot != "x", 1e4 / (area_m2 if plot == "x" else 400))
            for plot, tally in zip(ids, tallies, strict=True)
            for stems, dbh, height in tally
            for _ in range(stems)
        ],
        columns=["plot_id", "dbh_cm", "height_m", "live", "trees_per_ha"],
    ).assign(height_measured=True)
    plots = pd.DataFrame({"area_m2": [400.0] * 8 + [area_m2]}, ids)
    return trees, plots, pd.DataFrame([lidar([others])] * 8 + [lidar(layers)], ids)


def as_given(trees, plots, metrics):
    return trees, plots, metrics


def without_heights(trees, plots, metrics):
    return trees.assign(height_m=np.nan, height_measured=False), plots, metrics


def from_rasters(trees, plots, metrics):
    return trees, plots, metrics[["p95"]].assign(cover=metrics["cover"] / 100)


def basal_area_only(trees, plots, metrics):
    return None, plots.join(plot_attributes(trees, plots.index)["basal_area"]), metrics


def volume_only(trees, plots, metrics):
    sums = plot_attributes(trees, plots.index)
    volume = (0.45 * sums["basal_area"] * sums["lorey_height"]).fillna(0)
    return None, plots.assign(volume=volume), metrics


FORMS = [as_given, without_heights, from_rasters, basal_area_only, volume_only]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("cohorts", "layers", "reason"),
    [
        ([MATURE], [], "before the flight"),
        ([MATURE], [SEED_CROWN], "before the flight"),
        ([MATURE], [(18, 26)], "before the flight"),
        ([SEED_TREE], [CLOSED], "before the visit"),
        ([], [CLOSED], "not visited"),
    ],
)
def test_a_felled_or_unvisited_plot_is_set_aside(form, cohorts, layers, reason):
    reasons = contradictions(*form(*survey(cohorts, layers)))
    assert reasons.index.tolist() == ["x"]
    assert reason in reasons["x"]


@pytest.mark.parametrize("form", [as_given, without_heights])
def test_undergrowth_hides_no_felling(form):
    assert "flight" in contradictions(*form(*survey([MATURE, POLES], [SEED_CROWN, THICKET])))["x"]
    assert "visit" in contradictions(*form(*survey([SEED_TREE, POLES], [CLOSED])))["x"]


SOUND = {
    "clearcut": ([], []),
    "seed trees": ([SEED_TREE], [SEED_CROWN]),
    "below the caliper limit": ([], [(95, 8)]),
    "a few above it": ([(2, 8, 9)], [(95, 9)]),
    "neighbours' crowns": ([], [(25, 30)]),
    "leaf-off": ([MATURE], [(35, 26)]),
    "a small plot between big trees": ([], [CLOSED], 100.0),
    "giants": ([], [(80, 60)]),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("case", SOUND)
def test_a_sound_plot_is_kept(form, case):
    assert contradictions(*form(*survey(*SOUND[case]))).empty


def test_more_sound_plots_are_kept():
    assert contradictions(*survey([SEED_TREE], [SEED_CROWN, THICKET])).empty
    assert contradictions(*survey([], [(15, 28), THICKET])).empty
    for layers in ([CLOSED], [(8, 26)]):
        assert contradictions(*survey([MATURE], layers, live=False)).empty
    assert contradictions(*survey([MATURE], [(18, 26)], others=(30, 26))).empty


def test_less_evidence_is_enough_next_to_a_clear_felling():
    trees, plots, metrics = survey([MATURE], [(30, 26)])
    plots = plots.assign(x=[0, *[5000] * 7, 600], y=0)
    assert contradictions(trees, plots, metrics, unit_m=0.3048).empty
    metrics.loc["a"] = lidar([SEED_CROWN])
    assert contradictions(trees, plots, metrics).index.tolist() == ["a"]
    assert contradictions(trees, plots, metrics, unit_m=0.3048).index.tolist() == ["a", "x"]


def test_a_big_prism_may_tally_nothing_under_a_canopy():
    trees, plots, metrics = survey([], [CLOSED])
    trees = trees.groupby(["plot_id", "dbh_cm"]).head(4).query("dbh_cm > 10")
    assert contradictions(trees.assign(trees_per_ha=110.0), plots, metrics).empty
    counted = np.array([3, 4, 2, 5, 4, 6, 3, 4, 0])
    assert contradictions(None, plots.assign(basal_area=9.18 * counted), metrics).empty
    assert "x" in contradictions(
        None, plots.assign(basal_area=[28, 30, 36, 32, 40, 34, 26, 32, 0]), metrics
    )


def test_only_what_the_metrics_can_show_is_judged():
    trees, plots, metrics = survey([MATURE], [(30, 4)])
    assert contradictions(trees, plots, metrics[["p95"]]).index.tolist() == ["x"]
    assert contradictions(trees, plots, metrics[[]]).empty
    assert contradictions(trees, plots, metrics.drop("x")).empty
    assert contradictions(None, plots, metrics).empty
    trees, plots, metrics = survey([MATURE], [SEED_CROWN])
    assert contradictions(trees, plots, metrics[["cover"]]).index.tolist() == ["x"]
    trees, plots, metrics = survey([], [CLOSED])
    for only in ("p95", "cover"):
        assert contradictions(trees, plots, metrics[[only]]).empty


def test_lidar_in_feet_shows_in_the_height_ratio_despite_a_felled_plot():
    trees, plots, metrics = survey([MATURE], [THICKET])
    assert height_ratio(trees, metrics) == pytest.approx(1, abs=0.05)
    assert height_ratio(trees, metrics[["p95"]] / 0.3048) == pytest.approx(3.28, rel=0.05)
    assert height_ratio(trees, metrics[["cover"]]) is None
    assert height_ratio(trees, metrics[:3]) is None
    assert height_ratio(without_heights(trees, plots, metrics)[0], metrics) is None
    assert height_ratio(None, metrics) is None
