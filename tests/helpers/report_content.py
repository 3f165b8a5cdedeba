"""Made-up report content of any size, so that the report is tested without an inventory."""

from dataclasses import replace

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from scipy.stats import norm

from standwise.attributes import ATTRIBUTES, timber
from standwise.estimation.diagnostics import diagnose
from standwise.estimation.error_sources import SOURCES
from standwise.field.stand_tables import species_mix
from standwise.grid import Cells, Grid
from standwise.notes import Note
from standwise.report.content import Content, Densities, PlotEvidence, Profile, ReturnSample
from standwise.units import basic_measures

MEANS = {"stems": 700.0, "basal_area": 30.0, "volume": 320.0}
TIMBER_MEANS = MEANS | {
    "qmd": 25.0,
    "sawlog_volume": 190.0,
    "pulp_volume": 90.0,
    "biomass": 180.0,
    "carbon": 85.0,
    "value": 120_000.0,
}
PRODUCTS = {
    f"{name}_volume": timber(f"{name}_volume", f"{name.title()} volume")
    for name in ("sawlog", "pulp")
}
SIZES = ["<17.5", "17.5-27.5", ">27.5"]
RMSE_SHARES = {"delivered": 0.15, "knn": 0.25, "regression": 0.152, "mean": 0.40}


def make_content(
    side=3, cells_per_stand=4, species=("Spruce", "Beech"), units="metric", unit_m=1, means=MEANS
):
    """A square of side by side square stands, named S1, S2, ... from the north-west."""
    random = np.random.default_rng(0)
    known = ATTRIBUTES | PRODUCTS
    measures = basic_measures(units) | {
        name: attribute.measure(units) for name, attribute in known.items()
    }
    attributes = {name: measures[name] for name in means}
    across = side * cells_per_stand
    grid = Grid(None, 20, 1000, 5000, across, across, unit_m)
    cells = Cells(grid, *np.divmod(np.arange(across**2), across))
    stands = _stands(random, grid, side, means)
    stands["area"] *= measures["area"].factor
    owner = cells.row // cells_per_stand * side + cells.column // cells_per_stand
    maps = pd.DataFrame({"applicability": random.gamma(4, 0.12, len(cells))})
    stands["extrapolated_pct"] = 100 * (maps["applicability"] > 1).groupby(owner).mean()
    stand_tables = _stand_tables(random, stands, species)
    stands = stands.join(species_mix(stand_tables), on="stand_id")
    amounts = [name for name, measure in attributes.items() if measure.total_unit is not None]
    for name in means:
        maps[name] = stands[name].to_numpy()[owner] * random.normal(1, 0.15, len(cells))
        maps[f"{name}_se"] = 0.15 * maps[name]
    plots = _plots(random, grid, means)
    content = Content(
        diagnostics=None,
        title="Test forest",
        version="1.0",
        attributes=attributes,
        measures=measures,
        totals=_totals(stands, means, amounts),
        stands=stands,
        stand_tables=stand_tables,
        stock=_stock(random, stands, species, means, amounts),
        products=[name for name in PRODUCTS if name in means],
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
        **_validation(random, plots, means),
        held_out="one plot at a time",
        method=["A ridge regression."],
        notes=[Note("Three noise returns were dropped.")],
        extrapolated_pct=stands["extrapolated_pct"].mean(),
        profiles=[_profile(plots.index[0])],
        facts={"Cell size": "20 m"},
    )
    return diagnosed(content)


def with_plot_sheets(content):
    """Give each plot five mapped trees, one of them dead, and returns at their tops."""
    random, ids = np.random.default_rng(3), content.plots.index
    count = 5 * len(ids)
    trees = pd.DataFrame(
        {
            "plot_id": np.repeat(ids, 5),
            "species": random.choice(content.trees["species"].unique(), count),
            "live": np.arange(count) % 5 > 0,
            "dbh_cm": random.uniform(10, 60, count),
            "trees_per_ha": 25.0,
            "height_m": random.uniform(10, 30, count),
            "height_measured": np.arange(count) % 2 == 0,
            "east_m": random.uniform(-8, 8, count),
            "north_m": random.uniform(-8, 8, count),
        }
    )
    evidence = PlotEvidence(
        plots=pd.DataFrame({"area_m2": 400.0, "flag": "", "moved_m": np.nan}, ids),
        metrics={"p90": replace(content.measures["height"], label="90th height percentile")},
        trees=trees,
        outlines_m=dict.fromkeys(ids, shapely.box(-10, -10, 10, 10)),
        returns={
            plot: ReturnSample(own[["east_m", "north_m", "height_m"]].to_numpy(np.float32), 9000)
            for plot, own in trees.sort_values("height_m").groupby("plot_id")
        },
    )
    return replace(content, plot_evidence=evidence)


def with_error_sources(content):
    """Split the error of volume between the plots and the heights, and give it a site error."""
    row = {f"{source}_pct": 0.0 for source in SOURCES} | {"plots_pct": 72.0, "heights_pct": 28.0}
    row |= {"se_pct": 2.0, "se_pct_twice_the_plots": 1.6, "se_pct_twice_the_heights": 1.855}
    row |= {"total_low_with_site_error": 1300.0, "total_high_with_site_error": 2600.0}
    return replace(content, error_sources=pd.DataFrame([{"attribute": "volume", **row}]))


def diagnosed(content):
    """Return the content with the diagnostics of its tables, which a test may have changed."""
    diagnostics = diagnose(
        content.attributes,
        validation=content.validation,
        plot_predictions=content.plot_predictions,
        plot_count=len(content.used_plots),
        totals=content.totals,
        stands=content.stands,
        design_check=content.design_check,
        extrapolated_pct=content.extrapolated_pct,
    )
    return replace(content, diagnostics=diagnostics)


def with_limits(table, *figures, below=1.645, above=1.645):
    """Give figures limits that lie so many of their standard errors away."""
    for name in figures:
        value, se = table[name], table[f"{name}_se"]
        table = table.assign(
            **{f"{name}_low": value - below * se, f"{name}_high": value + above * se}
        )
    return table


def _stands(random, grid, side, means):
    west, _, east, north = grid.bounds
    step = (east - west) / side
    row, column = np.divmod(np.arange(side**2), side)
    left, top = west + column * step, north - row * step
    stands = gpd.GeoDataFrame(
        {
            "stand_id": [f"S{number + 1}" for number in range(side**2)],
            "area": (step * grid.unit_m) ** 2 / 1e4,
            "mapped_pct": 100.0,
            "group": np.where(column % 2, "Town", "Church"),
            "flag": "",
        },
        geometry=shapely.box(left, top - step, left + step, top),
    )
    for name, mean in means.items():
        stands[name] = mean * random.uniform(0.2, 1.8, side**2)
        stands[f"{name}_se"] = 0.06 * stands[name]
        stands = with_limits(stands, name)
    return stands


def _totals(stands, means, amounts):
    areas = {"all": stands["area"].sum(), **stands.groupby("group")["area"].sum()}
    totals = pd.DataFrame(
        {"area": name, "attribute": attribute, "mapped_area": area, "mean": mean}
        for name, area in areas.items()
        for attribute, mean in means.items()
    )
    total = (totals["mean"] * totals["mapped_area"]).where(totals["attribute"].isin(amounts))
    totals = totals.assign(mean_se=totals["mean"] / 50, total=total, total_se=total / 50)
    return with_limits(totals, "mean", "total")


def _stock(random, stands, species, means, amounts):
    """The whole area, and then the first 5,000 stands."""
    stands = stands[:5000]
    areas, sizes = ["all", *stands["stand_id"]], [sum(stands["area"]), *stands["area"]]
    shares = random.dirichlet(np.ones(len(species) * len(SIZES)), len(areas))
    shares = shares.reshape(len(areas), len(species), len(SIZES))
    for axis in (1, 2):
        shares = np.concatenate([shares, shares.sum(axis, keepdims=True)], axis)
    wholes = np.vstack([[means[name] for name in amounts], stands[amounts]])
    mean = shares[..., None] * wholes[:, None, None]
    total = mean * np.reshape(sizes, (-1, 1, 1, 1))
    keys = [areas, [*species, "all"], [*SIZES, "all"], amounts]
    table = pd.MultiIndex.from_product(keys, names=["area", "species", "size", "attribute"])
    table = table.to_frame(index=False).assign(mean=mean.ravel(), total=total.ravel())
    level = np.where(table["area"] == "all", "all", "stand")
    table = table.assign(level=level, mean_se=table["mean"] / 8, total_se=table["total"] / 8)
    return with_limits(table, "mean", "total")


def _stand_tables(random, stands, species):
    keys = [stands["stand_id"], species, np.arange(7.5, 60, 5)]
    table = pd.MultiIndex.from_product(keys, names=["stand_id", "species", "dbh_class"])
    table = table.to_frame(index=False)
    shares = random.dirichlet(np.ones(len(table) // len(stands)), len(stands))
    table["stems"] = (shares * stands["stems"].to_numpy()[:, None]).ravel()
    return table.assign(basal_area=table["stems"] * np.pi * (table["dbh_class"] / 200) ** 2)


def _plots(random, grid, means, count=60):
    west, south, east, north = grid.bounds
    columns = {
        "x": random.uniform(west, east, count),
        "y": random.uniform(south, north, count),
        "status": "ok",
        "p90": random.uniform(8, 35, count),
        **{name: mean * random.uniform(0.2, 1.8, count) for name, mean in means.items()},
    }
    return pd.DataFrame(columns, index=[f"P{number + 1}" for number in range(count)])


def _validation(random, plots, means):
    pairs = plots[list(means)].melt(var_name="attribute", value_name="observed", ignore_index=False)
    pairs = pairs.reset_index(names="plot_id")
    common = {"n": len(plots), "bias": 0.0, "r2": 0.8, "srb": 0.0, "pic90": 0.9}
    scores = [
        {"model": model, "attribute": name, "rmse": share * mean, "rmse_pct": 100 * share, **common}
        for name, mean in means.items()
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
            predicted=pairs["observed"] * random.normal(1, 0.15, len(pairs)),
            se=0.15 * pairs["observed"],
        ),
        "validation": pd.DataFrame(scores),
        "validation_diameters": pd.DataFrame(
            {"model": ["delivered", "mean"], "trees": "all", "H": [0.41, -0.16], "I": [0.15, 0.2]}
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
