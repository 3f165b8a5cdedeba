"""The metrics, checked against plain formulas, the manual and a published table."""

import pickle
import re
from dataclasses import replace
from pathlib import Path

import laspy
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scanned_trees import returns_of
from scipy import stats

from standwise.errors import InputError
from standwise.lidar.metrics import (
    METRICS,
    MetricOptions,
    compute,
    compute_metrics,
    fields_for,
    is_metric,
    metric_names,
)

OPTIONS = MetricOptions(dark_intensity=80)
ALL = metric_names("all", OPTIONS)
FIELDS = {"first", "intensity", "x", "y", "ground"}


def random_unit(rng, size):
    x, y = rng.uniform(-10, 10, (2, size))
    return {
        "height": (rng.gamma(2, 6, size) * (rng.random(size) < 0.8) - 0.02).round(2),
        "first": rng.random(size) < 0.7,
        "intensity": rng.integers(0, 255, size),
        "x": x,
        "y": y,
        "ground": 900 + 0.3 * x - 0.1 * y + rng.normal(0, 0.2, size),
    }


def metric_frame(units, names=ALL, options=OPTIONS):
    return pd.DataFrame(compute_metrics(returns_of(units), names, options), columns=names)


def reference_statistics(x):
    """Return the statistics of one sample, computed directly with numpy and SciPy."""
    n, mean, sd = len(x), x.mean(), x.std(ddof=1)
    fullest = np.bincount(np.floor(63 * (x - x.min()) / np.ptp(x)).astype(int)).argmax()
    mode = x.min() + fullest * np.ptp(x) / 63
    l1, l2, l3, l4 = stats.lmoment(x, standardize=False)
    return {
        **{"min": x.min(), "max": x.max(), "mean": mean, "mode": mode, "sd": sd},
        **{"variance": sd**2, "cv": sd / mean, "iq": stats.iqr(x), "aad": abs(x - mean).mean()},
        "skewness": ((x - mean) ** 3).sum() / ((n - 1) * sd**3),
        "kurtosis": ((x - mean) ** 4).sum() / ((n - 1) * sd**4),
        **{"l1": l1, "l2": l2, "l3": l3, "l4": l4},
        **{"l_cv": l2 / l1, "l_skewness": l3 / l2, "l_kurtosis": l4 / l2},
        "mad_median": stats.median_abs_deviation(x),
        "mad_mode": np.median(abs(x - mode)),
        **{"quadratic_mean": stats.pmean(x, 2), "cubic_mean": stats.pmean(x, 3)},
    }


def reference_metrics(unit):
    """Return one unit's metrics, other than those of crowns, computed directly."""
    z, first = unit["height"].astype(np.float32).astype(float), unit["first"]
    canopy = z > 1.5
    height, intensity = z[canopy], unit["intensity"][canopy].astype(float)
    result = {f"height_{name}": value for name, value in reference_statistics(height).items()}
    result |= {
        f"intensity_{name}": value for name, value in reference_statistics(intensity).items()
    }
    for percent in range(100):
        result[f"p{percent}"] = np.percentile(height, percent)
        result[f"intensity_p{percent}"] = np.percentile(intensity, percent)
    levels = {"": 1.5, "_above_mean": height.mean(), "_above_mode": result["height_mode"]}
    for ending, level in levels.items():
        above = z > np.float32(level)
        result[f"cover{ending}"] = 100 * above[first].mean()
        result[f"cover_all{ending}"] = 100 * above.mean()
        result[f"cover_all_per_first{ending}"] = 100 * above.sum() / first.sum()
    shares = np.histogram(z, np.float32([-99, 0.15, 1.37, 5, 10, 20, 30, 999]))[0] / len(z)
    result |= zip([name for name in ALL if name.startswith("share_")], shares, strict=True)
    design = np.column_stack([np.ones(len(z)), unit["x"], unit["y"]])
    elevation, east, north = np.linalg.lstsq(design, unit["ground"])[0]
    slope, aspect = np.arctan(np.hypot(east, north)), np.arctan2(-east, -north)
    return result | {
        **{"returns": len(z), "canopy_returns": len(height), "first_returns": first.sum()},
        **{"return_density": len(z) / 400, "pulse_density": first.sum() / 400},
        "relief_ratio": (height.mean() - height.min()) / np.ptp(height),
        "no_foliage": (unit["intensity"][canopy & first] < 80).mean(),
        **{"elevation": elevation, "slope": np.degrees(slope), "aspect": np.degrees(aspect) % 360},
        **{"northness": np.sin(slope) * np.cos(aspect), "eastness": np.sin(slope) * np.sin(aspect)},
    }


def test_every_metric_but_the_crowns_equals_its_plain_formula():
    rng = np.random.default_rng(0)
    units = [random_unit(rng, size) for size in (12, 3000, 57, 400)]
    names = [name for name in ALL if not name.startswith(("top_", "crown_", "surface_"))]
    expected = pd.DataFrame(map(reference_metrics, units))[names]
    pd.testing.assert_frame_equal(
        metric_frame(units, names), expected, check_dtype=False, atol=1e-5
    )


@given(st.lists(st.sampled_from([0, 1, 3, 5, 40, 600]), min_size=1, max_size=6), st.integers(0, 99))
def test_a_unit_does_not_depend_on_its_neighbours_or_the_order_of_its_returns(sizes, seed):
    rng = np.random.default_rng(seed)
    units = [random_unit(rng, size) for size in sizes]
    together = metric_frame(units).to_numpy()
    for unit, row in zip(units, together, strict=True):
        order = rng.permutation(len(unit["height"]))
        alone = metric_frame([{name: values[order] for name, values in unit.items()}])
        np.testing.assert_allclose(alone.iloc[0], row, rtol=1e-5, atol=1e-6)


def test_the_batch_size_changes_no_value(monkeypatch):
    rng = np.random.default_rng(1)
    units = [random_unit(rng, size) for size in (0, 500, 20, 0, 0, 0, 90, 30, 250, 0)]
    whole = metric_frame(units)
    monkeypatch.setattr(compute, "RETURNS_PER_BATCH", 100)
    monkeypatch.setattr(compute, "UNITS_PER_BATCH", 2)
    pd.testing.assert_frame_equal(metric_frame(units), whole)
    assert whole.iloc[[0, 3, 9]].isna().all(axis=None)


def test_no_units_give_no_rows():
    no_units = replace(returns_of([{"height": []}]), starts=np.zeros(1, int), area_m2=np.zeros(0))
    assert compute_metrics(no_units, ALL, OPTIONS).shape == (0, len(ALL))


@pytest.mark.parametrize("name", ALL)
def test_a_metric_needs_only_the_fields_that_it_declares(name):
    returns = returns_of([random_unit(np.random.default_rng(2), 800)])
    bare = replace(returns, **dict.fromkeys(FIELDS - fields_for([name])))
    assert np.isfinite(compute_metrics(bare, [name], OPTIONS)).all()


def test_metrics_of_an_absent_field_are_no_data():
    row = metric_frame([{"height": np.arange(10.0)}]).iloc[0]
    assert set(row.index[row.isna()]) == {name for name in ALL if fields_for([name])}


def test_cut_offs_are_strict_and_strata_own_their_lower_edge():
    unit = {"height": [0, 1.37, 1.37, 2, 2, 5, 5, 5], "first": [True] * 8}
    options = MetricOptions(cutoff_m=1.37, cover_cutoff_m=2, strata_m=[1.37, 5])
    expected = {"canopy_returns": 5, "height_min": 2, "cover": 37.5, "share_below_1.37": 1 / 8}
    expected |= {"share_1.37_to_5": 4 / 8, "share_from_5": 3 / 8}
    assert metric_frame([unit], list(expected), options).iloc[0].to_dict() == expected


def test_under_four_canopy_returns_give_cover_but_no_statistics():
    three, four = metric_frame(
        [{"height": [0, *range(3, 3 + n)], "first": [1] * (n + 1)} for n in (3, 4)]
    ).iloc
    assert (three["canopy_returns"], three["cover"]) == (3, 75)
    assert three[["height_max", "height_mean", "p90", "height_mode"]].isna().all()
    assert four["height_mean"] == 4.5


def test_equal_heights_have_no_spread_and_no_shape():
    row = metric_frame([{"height": [7.3] * 9}]).iloc[0]
    assert (row[["height_sd", "height_l2", "height_mad_mode"]] == 0).all()
    assert row["height_mode"] == pytest.approx(7.3)
    assert row[["height_skewness", "height_l_kurtosis", "relief_ratio"]].isna().all()


def test_level_ground_has_no_aspect_and_a_line_of_returns_no_slope():
    level = random_unit(np.random.default_rng(3), 200) | {"ground": np.full(200, 1234.56)}
    flat, line = metric_frame([level, level | {"y": 2 * level["x"]}]).iloc
    assert (flat["slope"], flat["northness"]) == (0, 0)
    assert np.isnan([flat["aspect"], line["slope"]]).all()
    assert line["elevation"] == pytest.approx(1234.56)


def test_the_layers_set_finds_two_layers():
    rng = np.random.default_rng(4)
    unit = {"height": np.concatenate([rng.normal(5, 1, 500), rng.normal(25, 2, 900)])}
    row = metric_frame([unit], metric_names("layers")).iloc[0]
    assert row["layers"] == 2
    assert 8 < row["dividing_height"] < 20


def test_options_are_values_that_can_key_a_cache():
    options = MetricOptions(cutoff_m=2, strata_m=[1, 2])
    same = MetricOptions(cutoff_m=2.0, cover_cutoff_m=2, strata_m=(1.0, 2.0))
    assert repr(pickle.loads(pickle.dumps(options))) == repr(same)
    assert is_metric("share_1_to_2", options)
    assert not is_metric("share_1_to_2")
    assert not is_metric("no_foliage")


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: MetricOptions(cutoff_m=-1), "cutoff_m holds -1"),
        (lambda: MetricOptions(cover_cutoff_m=float("nan")), "cover_cutoff_m holds nan"),
        (lambda: MetricOptions(strata_m=(5, 2)), "rising heights"),
        (lambda: MetricOptions(strata_m=()), "at least one height"),
        (lambda: metric_names("most"), "core, all, layers"),
        (lambda: metric_frame([{"height": [1]}], ["hieght_max"]), "'height_max'"),
        (
            lambda: metric_frame([{"height": [1]}], ["no_foliage"], MetricOptions()),
            "dark_intensity",
        ),
    ],
)
def test_mistakes_are_named(call, words):
    with pytest.raises(InputError, match=words):
        call()


def definitions_in(page, name):
    """Yield the unit and formula of each row of the page that names the metric.

    Capital letters that stand for a number in the row are replaced by the metric's number.
    """
    name, _, level = re.sub(r"_above_(mean|mode)$", r" \1", name).partition(" ")
    for names, unit, formula in re.findall(r"^\| (`.*?`) \|(.*?)\|(.*?)\|", page, re.MULTILINE):
        for pattern in re.findall(r"`(.*?)`", names):
            pattern = re.sub("[NAB]$|A(?=_)", r"(?P<\g<0>>[0-9.]+)", pattern)
            if match := re.fullmatch(pattern.replace("KIND", "(?:height|intensity)"), name):
                for letter, value in match.groupdict().items():
                    formula = re.sub(rf"\b{letter}\b", value, formula)
                formula = formula.replace("cutoff", level or "cutoff")
                yield "" if name.startswith("intensity") else unit.strip(), formula.strip()


def test_the_manual_defines_every_metric_and_no_other():
    page = (Path(__file__).parents[3] / "docs" / "metrics.md").read_text(encoding="utf-8")
    for name in ALL:
        assert list(definitions_in(page, name)) == [(METRICS[name].unit, METRICS[name].formula)]
    for row in re.findall(r"^\| `.*", page.partition("\n## ")[2], re.MULTILINE):
        assert any(any(definitions_in(row, name)) for name in ALL), row
    listed = re.findall(r"\d+", re.search("The percentiles are (.*), interpolated", page)[1])
    assert {f"p{percent}" for percent in listed} == {name for name in ALL if name[1:].isdigit()}


def test_plot_heights_agree_with_the_published_table(shared):
    folder = shared / "data" / "quatre_montagnes"
    published = pd.read_csv(folder / "published.csv")
    units = []
    for plot in published.itertuples():
        cloud = laspy.read(folder / "plots_norm" / f"{plot.plot_id}.laz")
        inside = np.hypot(np.array(cloud.x) - plot.X, np.array(cloud.y) - plot.Y) <= 15
        units.append({"height": np.array(cloud.z)[inside]})
    # The table is for returns of 2 m and more, which are stored to the centimetre.
    computed = metric_frame(
        units, ["height_max", "height_mean", "p95"], MetricOptions(cutoff_m=1.995)
    )
    np.testing.assert_allclose(computed, published[["zmax", "zmean", "zq95"]], atol=0.01)
