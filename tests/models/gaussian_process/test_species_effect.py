"""The species on the plots inform the default model's amounts."""

import numpy as np
import pandas as pd
import pytest

from standwise import AutoRegressor
from standwise.errors import InputError

SPECIES = ["spruce", "beech"]


def forest(seed, beech_factor=0.65, stands=30):
    """Return plots, their values, a cell of each stand, and its true volume.

    Each stand is mostly of one species, which the lidar cannot see.
    """
    random = np.random.default_rng(seed)
    stand_share = random.choice([0.1, 0.9], stands)
    stand = np.repeat(np.arange(stands), 2)
    plots = pd.DataFrame({"p95": random.uniform(15, 35, len(stand)), "stand": stand})
    share = (stand_share[stand] + random.normal(0, 0.05, len(stand))).clip(0, 1)

    def volume(height, spruce_share):
        return 3 * height**1.5 * (spruce_share + beech_factor * (1 - spruce_share))

    observed = volume(plots["p95"], share) * random.lognormal(-0.02, 0.2, len(stand))
    values = pd.DataFrame({"volume": observed, "spruce": 30 * share, "beech": 30 * (1 - share)})
    cells = pd.DataFrame({"p95": 25.0, "stand": np.arange(stands)})
    return plots, values, cells, volume(25.0, stand_share)


def rmse_of_stands(species, **settings):
    errors = []
    for seed in range(8):
        plots, values, cells, true = forest(seed, **settings)
        model = AutoRegressor(species=species).fit(plots, values)
        errors.append(model.predict(cells)["volume"] - true)
    return np.sqrt(np.mean(np.square(errors)))


def test_stands_are_predicted_better_where_species_matter():
    assert rmse_of_stands(SPECIES) < 0.7 * rmse_of_stands(())


def test_little_is_lost_where_they_do_not():
    true_volume = 3 * 25**1.5
    loss = rmse_of_stands(SPECIES, beech_factor=1) - rmse_of_stands((), beech_factor=1)
    assert loss < 0.01 * true_volume


def test_a_plot_is_held_out_together_with_its_species():
    """With one plot in each stand, no other plot can tell a held-out plot's species."""
    plots, values, _, _ = forest(0, beech_factor=0.3, stands=60)
    plots, values = plots[::2], values[::2]
    with_species, without = (
        AutoRegressor(species=species).fit(plots, values) for species in (SPECIES, ())
    )
    assert with_species.models_["volume"].species is not None
    elsewhere = plots.assign(stand=-1)
    errors = [model.predict(elsewhere, return_std=True)[1] for model in (with_species, without)]
    assert errors[0]["volume"].mean() > 0.9 * errors[1]["volume"].mean()


@pytest.mark.parametrize("basal_area", [0.0, 10.0])
def test_a_mix_that_never_varies_changes_nothing(basal_area):
    plots, values, cells, _ = forest(1)
    values[SPECIES] = basal_area
    predicted = [
        AutoRegressor(species=species).fit(plots, values).predict(cells)
        for species in (SPECIES, ())
    ]
    pd.testing.assert_frame_equal(*predicted)


def test_a_species_that_is_no_response_is_refused():
    plots, values, _, _ = forest(1)
    with pytest.raises(InputError, match="lacks the column oak"):
        AutoRegressor(species=["oak"]).fit(plots, values)
