"""Plots with predictors and trees that follow a known rule, for tests of the default model."""

import numpy as np
import pandas as pd


def random_units(rng, count, extent_m=1000.0):
    predictors = pd.DataFrame(
        {
            "p90": rng.uniform(10, 35, count),
            "cover": rng.uniform(40, 100, count),
            "noise": rng.normal(size=count),
            "elevation": rng.uniform(300, 700, count),
        },
        index=[f"P{number:05}" for number in range(count)],
    )
    x, y = rng.uniform(0, extent_m, (count, 2)).T
    return predictors.assign(x=x, y=y)


def expected_basal_area(units):
    return (0.02 * units["p90"] * units["cover"]).to_numpy()


def basal_areas(rng, units, cv=0.15):
    values = expected_basal_area(units) * rng.gamma(cv**-2, cv**2, len(units))
    return pd.DataFrame({"basal_area": values}, units.index)


def trees_on(rng, units):
    """Diameters follow the height, and spruce takes over from beech uphill."""
    tables = []
    for plot_id, plot in units.iterrows():
        count = 5 + rng.poisson(8 * plot["cover"] / plot["p90"])
        dbh_cm = 7.5 + rng.gamma(8, plot["p90"] / 9, count)
        height_m = 1.3 + 4 * dbh_cm**0.5 * rng.normal(1, 0.1, count)
        spruce = rng.random(count) < (plot["elevation"] - 300) / 400
        columns = {"species": np.where(spruce, "spruce", "beech"), "dbh_cm": dbh_cm}
        columns |= {"height_m": height_m, "volume_m3": 4e-5 * dbh_cm**2 * height_m}
        tables.append(pd.DataFrame({"plot_id": plot_id, **columns, "trees_per_ha": 25.0}))
    return pd.concat(tables, ignore_index=True)
