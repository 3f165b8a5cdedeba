"""How well plots are brought to another year, in simulated forests, at SCBI and in FIA's plots.

    python benchmarks/growth.py simulated [--forests 60] [--first-seed 1000] [--plots 120]
        [--cases since before] [--plots-only]
    python benchmarks/growth.py scbi
    python benchmarks/growth.py fia

Each simulated forest has plots of 2018, and is inventoried as of 2024. A third of its plots were
measured again, either `since`, in 2024, or `before`, in 2012. The inventory is compared with one
from the same plots freshly measured, and with the truth. In place of a scan, the metrics are noisy
summaries of the crowns. `--plots-only` compares the plots' means, and fits no model.
"""

import argparse
import tempfile
from dataclasses import replace
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
from interval_scores import summarise
from populations import CELL_M, DATA, Population, _stands
from scipy.spatial import KDTree

from standwise.attributes import ATTRIBUTES
from standwise.dates import growing_seasons
from standwise.field.attributes import sum_trees, tree_basal_area_m2
from standwise.field.growth.errors import growth_loadings
from standwise.field.growth.learned import LearnedGrowth
from standwise.field.growth.summary import ObservedGrowth
from standwise.models.judgements import JUDGEMENTS
from standwise.models.methods import METHODS
from standwise.project import Project
from standwise.project.model import ModelSettings
from standwise.simulate.forest import MIN_TALLIED_DBH_CM, grow_forest
from standwise.simulate.growth import grow
from standwise.simulate.scenario import Scenario
from standwise.simulate.visits import Visit, survey_visits
from standwise.workflow.inputs.reading import read_inputs

AMOUNTS = [ATTRIBUTES[name] for name in ("stems", "basal_area", "volume")]
HEIGHT = ATTRIBUTES["lorey_height"]
BASAL_AREA = ATTRIBUTES["basal_area"]
METRIC_ERROR = 0.06
SCBI_YEARS = (2008, 2013, 2018)


def survey_of(plots, trees, conditions=None, **settings):
    """Read frames as a user's sheets, perhaps with FIA's conditions beside them."""
    with tempfile.TemporaryDirectory() as folder:
        if conditions is not None:
            conditions.to_csv(Path(folder) / "COND.csv", index=False)
        for name, table in (("plots", plots), ("trees", trees)):
            settings[name] = {"file": Path(folder) / f"{name}.csv"}
            table.to_csv(settings[name]["file"], index=False)
        return read_inputs(Project.model_validate(settings)).survey


def loadings_of(survey, attributes):
    return growth_loadings(survey.projection, attributes, survey.plots.index, JUDGEMENTS.period_sds)


def crown_metrics(trees, unit, area_m2, ids, random):
    """Heights and cover of the crowns whose stems stand in each unit, with errors."""
    crown_m2 = np.pi * trees["crown_radius_m"].to_numpy() ** 2
    height = trees["height_m"].to_numpy()
    sums = [np.bincount(unit, crown_m2 * height**power, len(ids)) + 1e-9 for power in (0, 1, 4, 5)]
    metrics = {
        "p95": sums[3] / sums[2],
        "height_mean": sums[1] / sums[0],
        "cover": 100 * (1 - np.exp(-sums[0] / area_m2)),
    }
    return pd.DataFrame(metrics, ids) * random.lognormal(0, METRIC_ERROR, (len(ids), 3))


def population_of(forest):
    """The cells whose centres lie in the forest's stands, with their metrics and their truth."""
    rows, columns = int(forest.height_m // CELL_M), int(forest.width_m // CELL_M)
    row, column = np.indices((rows, columns))
    x, y = (column + 0.5) * CELL_M, (rows - row - 0.5) * CELL_M
    numbers = np.zeros((rows, columns), int)
    for number, outline in enumerate(forest.stands["outline"], start=1):
        numbers[shapely.contains_xy(outline, x, y)] = number
    cells, ids, stand, stands = _stands(numbers)
    position = np.full((rows + 1, columns + 1), -1)
    position[cells.row, cells.column] = np.arange(len(ids))
    trees = forest.trees[forest.trees["live"]]
    cell = position[
        (rows - 1 - trees["y"] // CELL_M).astype(int), (trees["x"] // CELL_M).astype(int)
    ]
    trees, cell = trees[cell >= 0], cell[cell >= 0]
    metrics = crown_metrics(trees, cell, CELL_M**2, ids, forest.scenario.random("cell metrics"))
    tallied = trees.assign(plot_id=ids[cell], trees_per_ha=1e4 / CELL_M**2)
    truth = sum_trees(tallied[tallied["dbh_cm"] >= MIN_TALLIED_DBH_CM], ids, AMOUNTS)
    return Population(cells, metrics, truth, stand, stands, ("p95", "cover"))


def plot_predictors(forest, population, plots):
    trees, centres = forest.trees[forest.trees["live"]], plots[["x", "y"]].to_numpy()
    rows = KDTree(trees[["x", "y"]]).query_ball_point(centres, forest.scenario.plot_radius_m)
    plot = np.repeat(np.arange(len(plots)), [len(found) for found in rows])
    inside = trees.iloc[np.concatenate(rows).astype(int)]
    random = forest.scenario.random("plot metrics")
    metrics = crown_metrics(inside, plot, plots["area_m2"].to_numpy(), plots.index, random)
    _, nearest = KDTree(population.cells.centres_m()).query(centres)
    return metrics.join(plots[["x", "y", "area_m2"]]).assign(
        stand=population.stand.to_numpy()[nearest]
    )


def inventory_of(population, X, survey):
    """A row for each area and amount, with its estimate, its interval and its truth."""
    model = population.model(METHODS["auto"].estimator(ModelSettings()))
    model.fit_values(X, survey.observed(AMOUNTS))
    if survey.projection is not None:
        model.shared_errors_ = replace(model.shared_errors_, growth=loadings_of(survey, AMOUNTS))
    found, true = population.estimates(model), population.true_means
    figures = {"mean": found.mean, "se": found.se, "low": found.low, "high": found.high}
    rows = {name: table[true.columns].set_axis(true.index) for name, table in figures.items()}
    rows = pd.DataFrame({name: table.stack() for name, table in (rows | {"true": true}).items()})
    rows = rows.rename_axis(["area", "attribute"]).reset_index()
    return rows.assign(level=np.where(rows["area"] == "all", "forest", "stand"))


def simulated_rows(seed, options):
    scenario = Scenario(area_ha=40, stands=20, plots=options.plots, position_error_m=0, seed=seed)
    forests = {2012: grow_forest(scenario)}
    for year in (2018, 2024):
        forests[year] = grow(forests[year - 6], 6)

    def visits(shares):
        return [Visit(forests[year], date(year, 7, 2), share) for year, share in shares.items()]

    shares = {"fresh": {2024: 1}, "since": {2018: 1, 2024: 1 / 3}, "before": {2012: 1 / 3, 2018: 1}}
    surveys = {
        case: survey_of(*survey_visits(visits(shares[case])), as_of=2024)
        for case in ["fresh", *options.cases]
    }
    if options.plots_only:
        tables = {
            case: survey.observed([*AMOUNTS, HEIGHT]).mean().rename_axis("attribute").rename("mean")
            for case, survey in surveys.items()
        }
        tables = {
            case: table.reset_index().assign(level="forest") for case, table in tables.items()
        }
    else:
        population = population_of(forests[2024])
        X = plot_predictors(forests[2024], population, surveys["fresh"].plots)
        tables = {case: inventory_of(population, X, survey) for case, survey in surveys.items()}
    fresh = tables["fresh"]["mean"]
    return pd.concat(
        table.assign(case=case, seed=seed, from_fresh=100 * (table["mean"] / fresh - 1))
        for case, table in tables.items()
    )


def report_simulated(rows):
    totals = rows[(rows["level"] == "forest") & (rows["case"] != "fresh")]
    print("Totals, as percent above those from fresh plots")
    differences = totals.groupby(["case", "attribute"])["from_fresh"].agg(
        mean="mean",
        rms=lambda values: (values**2).mean() ** 0.5,
        within_2_pct=lambda values: 100 * (values.abs() < 2).mean(),
    )
    print(differences.round(2))
    if "true" in rows:
        for by in (["level", "case", "attribute"], ["level", "case"]):
            print(summarise(rows, by).round(1).to_string())


def simulated(options):
    seeds = range(options.first_seed, options.first_seed + options.forests)
    report_simulated(pd.concat(simulated_rows(seed, options) for seed in seeds))


def scbi_sheets(limit_cm):
    """The plot as 640 plots of 400 m², with a column of diameters for each census."""
    stems = pd.read_csv(DATA / "scbi/stems.csv").query("0 <= x < 400 and 0 <= y < 640")
    stems["plot_id"] = (stems.pop("y") // 20 * 20 + stems.pop("x") // 20).astype(int)
    for year in SCBI_YEARS:
        stems[f"dbh_cm_{year}"] = stems[f"dbh_cm_{year}"].where(lambda dbh: dbh >= limit_cm)
    return pd.DataFrame({"plot_id": range(640), "area_m2": 400}), stems


def scbi_trial(plots, stems, years, target):
    """Learn from two censuses, and compare the plots in a third year with their own census."""
    stems = stems[stems["plot_id"].isin(plots["plot_id"])]
    survey = survey_of(plots, stems.drop(columns=f"dbh_cm_{target}"), as_of=target)
    true = 25 * tree_basal_area_m2(stems[f"dbh_cm_{target}"]).sum() / len(plots)
    measured = sum_trees(survey.measured_trees, survey.plots.index, [BASAL_AREA])["basal_area"]
    observed = ObservedGrowth.of(survey.projection.remeasured)
    return {
        "learned": "-".join(map(str, years)),
        "as_of": target,
        "true": true,
        "error_pct": 100 * (survey.observed([BASAL_AREA])["basal_area"].mean() / true - 1),
        "se_pct": 100 * np.linalg.norm(loadings_of(survey, [BASAL_AREA])),
        "unmoved_pct": 100 * (measured.mean() / true - 1),
        "stems_error_pct": 100
        * (survey.live_trees["trees_per_ha"].sum() / 25 / stems[f"dbh_cm_{target}"].count() - 1),
        "seem_cut": survey.projection.remeasured.periods["seems_cut"].sum(),
    } | {name: getattr(observed, f"{name}_pct") for name in ("increment", "death", "ingrowth")}


def scbi(_):
    """Learn from two censuses and predict the third, forwards and backwards."""
    rows = []
    for limit_cm in (5, 10):
        plots, stems = scbi_sheets(limit_cm)
        for years, target in (((2008, 2013), 2018), ((2013, 2018), 2008)):
            rows.append({"from_cm": limit_cm} | scbi_trial(plots, stems, years, target))
    print(pd.DataFrame(rows).round(2).to_string(index=False))


def fia(_):
    """Learn from the visits up to 2013, and predict FIA's own basal area at each next visit."""
    folder = DATA / "programmes/fia"
    visits = pd.read_csv(folder / "RI_PLOT.csv", dtype={"CN": str, "PREV_PLT_CN": str})
    conditions = pd.read_csv(folder / "RI_COND.csv", dtype={"PLT_CN": str})
    whole = conditions.query("COND_STATUS_CD == 1 and CONDPROP_UNADJ == 1").set_index("PLT_CN")
    later = visits.query("MEASYEAR > 2013 and KINDCD == 2")
    later = later.join(whole[["BALIVE", "TRTCD1"]], on="CN", how="inner")
    later = later[later["PREV_PLT_CN"].isin(whole.index) & (later["TRTCD1"] == 0)]
    later = later.set_index("PREV_PLT_CN")
    early = visits.query("MEASYEAR <= 2013")
    trees = pd.read_csv(folder / "RI_TREE.csv", dtype=str)
    survey = survey_of(early, trees[trees["PLT_CN"].isin(early["CN"])], conditions, as_of=2016)
    later = later.loc[later.index.intersection(survey.plots.index)]
    year = later["MEASYEAR"] + (later["MEASMON"] - 0.5) / 12
    seasons = growing_seasons(survey.dates[later.index], year, survey.latitude)
    years = pd.Series(seasons, later.index).reindex(survey.plots.index, fill_value=0.0)
    projection = replace(survey.projection, years=years, years_unseen=years).laid_out()
    true = later["BALIVE"] * 0.229568
    error = growth_loadings(projection, [BASAL_AREA], later.index, JUDGEMENTS.period_sds)
    print(f"{len(later)} uncut plots, {years[later.index].mean():.1f} years on:", end=" ")
    print(f"{true.mean():.1f} m²/ha, standard error of growth {100 * np.linalg.norm(error):.1f}%")
    versions = {"Unmoved": projection.measured, "Grown": projection.trees()}
    remeasured = survey_of(visits, trees, conditions).projection.remeasured
    is_early = remeasured.periods["end"] < 2014
    for name, is_of_period in (("to 2013", is_early), ("from 2014", ~is_early)):
        of_period = of_periods(remeasured, remeasured.periods[is_of_period])
        observed = ObservedGrowth.of(of_period)
        print(
            f"Remeasured {name}: increment {observed.increment_pct:.2f}%, death "
            f"{observed.death_pct:.2f}%, ingrowth {observed.ingrowth_pct:.2f}% a year"
        )
    hindsight = replace(projection, growth=LearnedGrowth.fit(of_period)).laid_out()
    versions["Grown at the later rates"] = hindsight.trees()
    for name, version in versions.items():
        misses = 100 * (sum_trees(version, later.index, [BASAL_AREA])["basal_area"] - true)
        bias, rmse = misses.mean() / true.mean(), (misses**2).mean() ** 0.5 / true.mean()
        print(f"{name}: the mean is off by {bias:+.1f}%, and a plot by {rmse:.1f}% (RMSE)")


def of_periods(remeasured, periods):
    trees, new_trees = (
        table[table["period"].isin(periods.index)]
        for table in (remeasured.trees, remeasured.new_trees)
    )
    return replace(remeasured, periods=periods, trees=trees, new_trees=new_trees)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("forest", choices=["simulated", "scbi", "fia"])
    parser.add_argument("--forests", type=int, default=60)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--plots", type=int, default=120)
    parser.add_argument(
        "--cases", nargs="+", choices=["since", "before"], default=["since", "before"]
    )
    parser.add_argument("--plots-only", action="store_true")
    options = parser.parse_args()
    {"simulated": simulated, "scbi": scbi, "fia": fia}[options.forest](options)


if __name__ == "__main__":
    main()
