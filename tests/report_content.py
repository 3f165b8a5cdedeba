"""Made-up report content of any size, so that the report is tested without an inventory."""

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from scipy.stats import norm

from standwise.attributes import ATTRIBUTES
from standwise.grid import Cells, Grid
from standwise.report.content import Content, Densities, Profile
from standwise.units import basic_measures

MEANS = {"stems": 700.0, "basal_area": 30.0, "volume": 320.0}
RMSE_SHARES = {"delivered": 0.15, "knn": 0.25, "regression": 0.152, "mean": 0.40}


def make_content(side=3, cells_per_stand=4, species=("Spruce", "Beech"), units="metric", unit_m=1):
    """A square of side by side square stands, named S1, S2, ... from the north-west."""
    random = np.random.default_rng(0)
    measures = basic_measures(units) | {name: it.measure(units) for name, it in ATTRIBUTES.items()}
    across = side * cells_per_stand
    grid = Grid(None, 20, 1000, 5000, across, across, unit_m)
    cells = Cells(grid, *np.divmod(np.arange(across**2), across))
    stands = _stands(random, grid, side)
    owner = cells.row // cells_per_stand * side + cells.column // cells_per_stand
    maps = pd.DataFrame({"applicability": random.gamma(4, 0.12, len(cells))})
    for name in MEANS:
        maps[name] = stands[name].to_numpy()[owner] * random.normal(1, 0.15, len(cells))
        maps[f"{name}_se"] = 0.15 * maps[name]
    plots = _plots(random, grid)
    return Content(
        title="Test forest",
        version="1.0",
        attributes={name: measures[name] for name in MEANS},
        measures=measures,
        totals=_totals(stands["area"].sum()),
        stands=stands,
        stand_tables=_stand_tables(random, stands, species),
        class_width=5.0,
        cells=cells,
        maps=maps,
        plots=plots,
        trees=pd.DataFrame(
            {
                "plot_id": random.choice(plots.index, 400),
                "species": random.choice(species, 400),
                "dbh": random.gamma(6, 4, 400),
                "stems": 25.0,
            }
        ),
        **_validation(random, plots),
        held_out="one plot at a time",
        method=["A ridge regression."],
        notes=["Three noise returns were dropped."],
        extrapolated_pct=4.0,
        profiles=[_profile(plots.index[0])],
        facts={"Cell size": "20 m"},
    )


def _stands(random, grid, side):
    west, _, east, north = grid.bounds
    step = (east - west) / side
    row, column = np.divmod(np.arange(side**2), side)
    left, top = west + column * step, north - row * step
    stands = gpd.GeoDataFrame(
        {
            "stand_id": [f"S{number + 1}" for number in range(side**2)],
            "area": (step * grid.unit_m) ** 2 / 1e4,
            "mapped_pct": 100.0,
            "extrapolated_pct": random.exponential(5, side**2),
        },
        geometry=shapely.box(left, top - step, left + step, top),
    )
    for name, mean in MEANS.items():
        stands[name] = mean * random.uniform(0.2, 1.8, side**2)
        stands[f"{name}_se"] = 0.06 * stands[name]
    return stands


def _totals(area):
    means = np.array(list(MEANS.values()))
    columns = {"mean": means, "mean_se": means / 50, "total": means * area}
    totals = pd.DataFrame({"area": "all", "attribute": list(MEANS), "mapped_area": area, **columns})
    return totals.assign(total_se=totals["total"] / 50)


def _stand_tables(random, stands, species):
    keys = [stands["stand_id"], species, np.arange(7.5, 60, 5)]
    table = pd.MultiIndex.from_product(keys, names=["stand_id", "species", "dbh_class"])
    table = table.to_frame(index=False)
    shares = random.dirichlet(np.ones(len(table) // len(stands)), len(stands))
    table["stems"] = (shares * stands["stems"].to_numpy()[:, None]).ravel()
    return table.assign(basal_area=table["stems"] * np.pi * (table["dbh_class"] / 200) ** 2)


def _plots(random, grid, count=60):
    west, south, east, north = grid.bounds
    columns = {
        "x": random.uniform(west, east, count),
        "y": random.uniform(south, north, count),
        "status": "ok",
        "p90": random.uniform(8, 35, count),
        **{name: mean * random.uniform(0.2, 1.8, count) for name, mean in MEANS.items()},
    }
    return pd.DataFrame(columns, index=[f"P{number + 1}" for number in range(count)])


def _validation(random, plots):
    pairs = plots[list(MEANS)].melt(var_name="attribute", value_name="observed")
    common = {"n": len(plots), "bias": 0.0, "r2": 0.8, "srb": 0.0, "pic90": 0.9}
    scores = [
        {"model": model, "attribute": name, "rmse": share * mean, "rmse_pct": 100 * share, **common}
        for name, mean in MEANS.items()
        for model, share in RMSE_SHARES.items()
    ]
    centres = np.arange(1.27, 80, 2.54)
    densities = [
        pd.DataFrame(
            2.54 * norm.pdf(centres, random.normal(25, 3, (len(plots), 1)), 7), plots.index
        )
        for _ in range(2)
    ]
    return {
        "plot_predictions": pairs.assign(
            predicted=pairs["observed"] * random.normal(1, 0.15, len(pairs))
        ),
        "validation": pd.DataFrame(scores),
        "validation_diameters": pd.DataFrame(
            {"model": ["delivered", "knn"], "trees": "all", "H": [0.41, 0.3], "I": [0.15, 0.17]}
        ),
        "densities": {"all": Densities(centres, *densities)},
    }


def _profile(plot_id):
    heights = np.arange(1.75, 32, 0.5)
    layers = {
        "understorey": 0.3 * norm.pdf(heights, 6, 2),
        "overstorey": 0.7 * norm.pdf(heights, 22, 3),
    }
    return Profile(plot_id, heights, sum(layers.values()), layers)
