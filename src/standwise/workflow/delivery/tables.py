"""The output tables, by file name, in the units of the deliverables."""

import re

import numpy as np
import pandas as pd
import shapely

from standwise.field.stand_tables import species_mix
from standwise.inventory.estimates import Estimates
from standwise.inventory.validation import Validation
from standwise.models.areas import model_assisted
from standwise.notes import Note, counted
from standwise.report.stand_sheets import FLAGS
from standwise.workflow.presentation import Presentation
from standwise.workflow.training import Training

Tables = dict[str, pd.DataFrame]


def plot_tables(validation: Validation, shown: Presentation) -> Tables:
    values = {
        "observed": validation.observed,
        "predicted": validation.predicted,
        "se": validation.se,
    }
    stacked = {name: shown.convert(table).stack() for name, table in values.items()}
    scores = validation.scores.copy()
    measures = [shown.measure(name) for name in scores["attribute"]]
    scores[["rmse", "bias"]] = scores[["rmse", "bias"]].mul([m.factor for m in measures], axis=0)
    tables = {
        "validation": scores.assign(unit=[measure.unit for measure in measures]),
        "validation_diameters": validation.diameters,
        "validation_stock": _stock_scores(validation.stock, shown),
        "plot_predictions": pd.DataFrame(stacked)
        .rename_axis(["plot_id", "attribute"])
        .reset_index(),
        "plot_attributes": shown.convert(validation.observed).reset_index(),
        "plot_metrics": validation.plots.drop(columns=["x", "y", "area_m2"]).reset_index(),
    }
    return {name: table for name, table in tables.items() if table is not None}


def area_tables(
    estimates: Estimates,
    assisted: pd.DataFrame | None,
    client_columns: pd.DataFrame | None,
    shown: Presentation,
) -> Tables:
    tables = {"totals": _totals(estimates, assisted, shown)}
    if (estimates.areas["kind"] == "stand").any():
        tables["stands"] = _beside(_stands(estimates, shown), client_columns)
    return tables


def design_check(
    estimates: Estimates, validation: Validation, training: Training
) -> pd.DataFrame | None:
    """For a random sample, the model-assisted ``mean`` and ``mean_se`` of each amount, in SI units.

    Plots outside the stands or the mask are no sample of the area that the totals describe.
    Those without coordinates are taken to lie in it, as the project says that they sample it.
    """
    inputs, X, plots = training.inputs, training.X, training.survey.plots
    if inputs.project.plots.sample != "random":
        return None
    inside = X["stand"].notna() if "stand" in X else pd.Series(True, X.index)
    if inputs.estate.mask is not None:
        inside &= shapely.intersects_xy(inputs.estate.mask, plots["x"], plots["y"])
    inside |= plots["x"].isna()
    observed, predicted = validation.observed[inside], validation.predicted[inside]
    groups = X["group"][inside] if "group" in X else None
    design = groups, plots["probability"][inside] if "probability" in plots else None
    rows = {
        name: model_assisted(
            estimates.mean[name].iloc[-1], observed[name], predicted[name], *design
        )
        for name in (one.name for one in inputs.attributes if not one.is_size)
    }
    return pd.DataFrame(list(rows.values()), list(rows), ["mean", "mean_se"])


def design_notes(assisted: pd.DataFrame, plots: pd.DataFrame) -> list[Note]:
    if len(assisted) and assisted["mean"].isna().all():
        fact = (
            "There is no estimate from the sample alone, as no plot both lies in the mapped area "
            "and has a probability of being chosen."
        )
        return [Note(fact, "Check the plots' coordinates, and any column probability.")]
    if count := plots["x"].isna().sum():
        fact = f"The sample's own estimate takes {counted(count, 'plot')} without coordinates"
        return [Note(f"{fact} to lie in the inventoried area.")]
    return []


def _beside(stands: pd.DataFrame, client_columns: pd.DataFrame | None) -> pd.DataFrame:
    """A column of the client's whose name is taken, in any case, gains ``_client``."""
    taken, own = {"geometry", "geom", *map(str.casefold, stands.columns)}, {}
    for name, column in ({} if client_columns is None else client_columns).items():
        while name.casefold() in taken:
            name += "_client"
        own[name] = column
        taken.add(name.casefold())
    return stands.assign(**own)


def _stands(estimates: Estimates, shown: Presentation) -> pd.DataFrame:
    areas = estimates.areas
    table = pd.DataFrame({"stand_id": areas["name"]} | _area_columns(areas["area_ha"], shown))
    table["mapped_pct"] = _mapped_pct(areas)
    table["extrapolated_pct"] = areas["extrapolated_pct"]
    mean, se = (shown.convert(it[list(shown.attributes)]) for it in (estimates.mean, estimates.se))
    for name in mean:
        table[name], table[f"{name}_se"] = mean[name], se[name]
    for name in (name for name in mean if shown.measure(name).total_unit is not None):
        table[f"{name}_total"] = mean[name] * areas["mapped_ha"] * shown.measure(name).areas_per_ha
    if estimates.lists is not None:
        mix = pd.concat(map(species_mix, estimates.lists.batches("stand_tables")))
        table = table.join(mix.reindex(areas["name"], fill_value="").set_axis(areas.index))
    flags = (
        np.where(areas[name], f"{words}; ", "").astype(object) for name, (words, _) in FLAGS.items()
    )
    table["flag"] = pd.Series(np.sum(list(flags), axis=0), areas.index).str.removesuffix("; ")
    return table[areas["kind"] == "stand"]


def _stock_scores(scores: pd.DataFrame | None, shown: Presentation) -> pd.DataFrame | None:
    if scores is None:
        return None
    measure, dbh = shown.measure("basal_area"), shown.measures["dbh"].factor

    def converted(limit: re.Match) -> str:
        return f"{float(limit[0]) * dbh:.4g}"

    amounts = ["mean", "rmse", "bias", "plain_mix_rmse"]
    table = scores.assign(size=scores["size"].str.replace(r"[\d.]+", converted, regex=True))
    return table.assign(**table[amounts] * measure.factor, unit=measure.unit)


def area_names(areas: pd.DataFrame) -> pd.Series:
    """The whole area must stay the only total called all."""
    is_alike = (areas["kind"] == "group") & areas["name"].str.fullmatch(r"all( \(group\))*")
    return areas["name"].mask(is_alike, areas["name"] + " (group)")


def _totals(
    estimates: Estimates, assisted: pd.DataFrame | None, shown: Presentation
) -> pd.DataFrame:
    areas = estimates.areas
    areas = pd.concat([areas[areas["kind"] == kind] for kind in ("all", "group")])
    is_all = areas["kind"] == "all"
    names = area_names(areas)
    parts = []
    for name in shown.attributes:
        measure = shown.measure(name)
        to_total = areas["mapped_ha"] * measure.areas_per_ha
        part = pd.DataFrame({"area": names, "attribute": name})
        part = part.assign(**_area_columns(areas["mapped_ha"], shown))
        pairs = {"": (estimates.mean[name], estimates.se[name])}
        if assisted is not None:
            mean, se = assisted.reindex([name]).iloc[0]
            pairs["assisted_"] = (np.where(is_all, mean, np.nan), np.where(is_all, se, np.nan))
        for prefix, (mean, se) in pairs.items():
            part[f"{prefix}mean"], part[f"{prefix}mean_se"] = (
                mean * measure.factor,
                se * measure.factor,
            )
            part[f"{prefix}total"] = part[f"{prefix}mean"] * to_total
            part[f"{prefix}total_se"] = part[f"{prefix}mean_se"] * to_total
        part = part.assign(mapped_pct=_mapped_pct(areas), unit=measure.unit)
        parts.append(part.assign(total_unit=measure.total_unit or "").reset_index(drop=True))
    return pd.concat(parts).sort_index(kind="stable").reset_index(drop=True)


def _area_columns(hectares: pd.Series, shown: Presentation) -> dict[str, pd.Series]:
    acres = {"area_acres": hectares * shown.measures["area"].factor}
    return {"area_ha": hectares} | (acres if shown.units == "us" else {})


def _mapped_pct(areas: pd.DataFrame) -> pd.Series:
    return 100 * (areas["mapped_ha"] / areas["area_ha"]).fillna(0.0)
