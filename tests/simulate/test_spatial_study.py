"""The study that compares k-NN, regression and the spatial model."""

import numpy as np
import pandas as pd
import pytest

from standwise.cli import main
from standwise.errors import InputError
from standwise.simulate.spatial_populations import Population, draw_sample, simulate_population
from standwise.simulate.spatial_study import METHODS, Trial, estimate_all
from standwise.workflow.study_spatial import read_population, study_spatial


@pytest.fixture
def census(tmp_path):
    population = simulate_population("gaussian", np.random.default_rng(0))
    columns = ["Easting", "Northing", "volume", "height", "cover"]
    values = np.column_stack([population.xy, population.response, population.predictors[:, -2:]])
    path = tmp_path / "census.csv"
    pd.DataFrame(values, columns=columns).to_csv(path, index=False, sep=";", decimal=",")
    return path


def test_the_published_pattern_appears():
    points = study_spatial(repetitions=12).set_index(["target", "method"]).loc["point"]
    assert points["rmspe"].idxmin() == "spatial"
    assert 0.35 < points["rmspe"]["spatial"] / points["rmspe"]["msn1"] < 0.6
    assert points["pic90"].between(0.85, 0.94).all()


def test_counts_binary_values_and_unbalanced_samples():
    random = np.random.default_rng(0)
    counts, binary = (simulate_population(data, random) for data in ("count", "binary"))
    assert counts.response.mean() == pytest.approx(np.exp(1 + 0.7**2 / 2), rel=0.15)
    assert set(binary.response) == {0, 1}
    sampled = draw_sample(1e5 + 300 * counts.xy, 100, "unbalanced", random)
    assert sampled.sum() == 100 and counts.xy[sampled, 0].mean() > 0.35
    trial = Trial("binary", "unbalanced", 100, seed=0)
    table = trial.summarise(trial.repeat(range(2)))
    assert table.loc[table["target"] == "total", "rmspe"].between(0, 0.2).all()


def test_no_method_sees_the_responses_outside_the_sample():
    random = np.random.default_rng(0)
    population = simulate_population("gaussian", random)
    sampled = draw_sample(population.xy, 40, "random", random)
    hidden = np.where(sampled, population.response, np.nan)
    estimates = estimate_all(Population(population.xy, population.predictors, hidden), sampled)
    for name in METHODS:
        expected = np.nansum(hidden) + estimates[name].points.sum()
        assert estimates[name].total == pytest.approx(expected)


def test_a_sample_may_miss_a_rare_response_but_a_constant_one_is_refused():
    grid, units = simulate_population("gaussian", np.random.default_rng(0)), np.arange(400)
    rare = Population(grid.xy, grid.predictors, (units == 0).astype(float))
    for estimate in estimate_all(rare, units % 20 == 1).values():
        assert estimate.total == pytest.approx(0)
    with pytest.raises(InputError, match="is 0 in every row"):
        study_spatial(data=Population(grid.xy, grid.predictors, np.zeros(400)))


def test_batches_do_not_change_the_numbers():
    trial = Trial("count", "random", 20, seed=3)
    np.testing.assert_array_equal(trial.repeat(range(2))[1:], trial.repeat(range(1, 2)))


def test_the_command_resamples_a_table(census, tmp_path, capsys):
    options = "--response volume --predictors height cover --plots 30 --repetitions 2 --sample all"
    main(
        [
            "study",
            "spatial",
            "--table",
            str(census),
            "--out",
            str(tmp_path / "out"),
            *options.split(),
        ]
    )
    written = pd.read_csv(tmp_path / "out/study_spatial.csv")
    population = read_population(census, "volume", ["height", "cover"])
    expected = study_spatial(None, population, ["unbalanced"], repetitions=2, plots=30)
    np.testing.assert_allclose(written["rmspe"][14:], expected["rmspe"], rtol=1e-5)
    assert (tmp_path / "out/study_spatial.png").read_bytes().startswith(b"\x89PNG")
    assert "unbalanced sample" in capsys.readouterr().out


def test_the_table_is_never_overwritten(census, tmp_path):
    table = census.rename(tmp_path / "study_spatial.csv")
    before, options = table.read_bytes(), "--response volume --predictors height --repetitions 2"
    with pytest.raises(SystemExit):
        main(["study", "spatial", "--table", str(table), "--out", str(tmp_path), *options.split()])
    assert table.read_bytes() == before


def test_unusable_tables_and_settings_are_named(census):
    with pytest.raises(InputError, match=r"no column 'hieght'\. Did you mean 'height'"):
        read_population(census, "volume", ["hieght"])
    with pytest.raises(InputError, match="not the response"):
        read_population(census, "volume", ["Volume"])
    with pytest.raises(InputError, match="Cannot sample 400 plots from 400 units"):
        study_spatial(plots=400)
    census.write_text(census.read_text() + "0;0;;1;1\n")
    with pytest.raises(InputError, match=r"row 402: volume is empty"):
        read_population(census, "volume", ["height"])
