"""Plots whose trees grow, die and grow in at known rates, and their sheets."""

import numpy as np
import pandas as pd

LIMIT_CM = 10
YEARS = (2012, 2018, 2024)
RADIUS_M = 15


def censuses(seed=0, plots=30, death=0.012):
    """Return every tree's true diameter in each year, which is missing once it has died."""
    random = np.random.default_rng(seed)
    count = 70 * plots
    trees = pd.DataFrame(
        {
            "plot_id": np.repeat([f"P{number:03}" for number in range(plots)], 70),
            "tree": np.tile(np.arange(1, 71), plots),
            "species": random.choice(["oak", "pine"], count),
            "distance": RADIUS_M * np.sqrt(random.random(count)),
        }
    )
    dbh_cm = 4 + random.exponential(14, count).clip(max=70)
    speed = np.where(trees["species"] == "oak", 0.25, 0.45) * random.lognormal(0, 0.3, count)
    for year in YEARS:
        trees[year] = dbh_cm
        dbh_cm = np.where(random.random(count) < np.exp(-6 * death), dbh_cm + 6 * speed, np.nan)
    return trees


def plot_sheet(trees):
    return pd.DataFrame({"plot_id": trees["plot_id"].unique(), "radius_m": RADIUS_M})


def tree_sheet(trees, years=YEARS[:2]):
    """Return a row for each tallied tree and visit. A tree that has died has no row."""
    rows = pd.concat(
        trees[["plot_id", "tree", "species", "distance"]].assign(year=year, dbh_cm=trees[year])
        for year in years
    ).round(1)
    rows = rows[rows["dbh_cm"] >= LIMIT_CM].assign(status="live")
    return rows.drop(columns="distance").reset_index(drop=True)


def true_basal_area(trees, year):
    """Return the mean of the plots, in m²/ha."""
    dbh_cm = trees[year][trees[year].round(1) >= LIMIT_CM]
    return (dbh_cm**2).sum() / (4 * RADIUS_M**2) / trees["plot_id"].nunique()


def mean_basal_area(survey):
    live = survey.live_trees
    return live["trees_per_ha"] @ (np.pi * (live["dbh_cm"] / 200) ** 2) / len(survey.plots)
