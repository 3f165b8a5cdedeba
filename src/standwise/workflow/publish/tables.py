"""The tables of plots, stands and totals, by file name and in the units of the deliverables.

An *area* is a stand, a group of stands or the whole forest, and its ``kind`` says which. The
*client's columns* are those of the stand file, which are handed back with the results.
"""

import re

import numpy as np
import pandas as pd

from standwise.estimation.estimates import Estimates
from standwise.field.stand_tables import species_mix
from standwise.inventory.validation import Validation
from standwise.report.stand_sheets import FLAGS
from standwise.workflow.presentation import FIGURE_ENDINGS, Presentation

Tables = dict[str, pd.DataFrame]


def plot_tables(validation: Validation, presentation: Presentation) -> Tables:
    """Return the tables of the plots' values, and of the model's scores on them."""
    columns = {
        "observed": presentation.convert(validation.observed).stack(),
        "predicted": presentation.convert(validation.predicted).stack(),
        "se": presentation.convert(validation.se).stack(),
    }
    predictions = pd.DataFrame(columns).rename_axis(["plot_id", "attribute"]).reset_index()
    scores = validation.scores.copy()
    measures = [presentation.measure(name) for name in scores["attribute"]]
    factors = [measure.factor for measure in measures]
    scores[["rmse", "bias"]] = scores[["rmse", "bias"]].mul(factors, axis=0)
    tables = {
        "validation": scores.assign(unit=[measure.unit for measure in measures]),
        "validation_diameters": validation.diameters,
        "validation_stock": _stock_scores(validation.stock, presentation),
        "plot_predictions": predictions,
        "plot_attributes": presentation.convert(validation.observed).reset_index(),
        "plot_metrics": validation.plots.drop(columns=["x", "y", "area_m2"]).reset_index(),
    }
    return {name: table for name, table in tables.items() if table is not None}


def area_tables(
    estimates: Estimates, client_columns: pd.DataFrame | None, presentation: Presentation
) -> Tables:
    """Return ``totals``, ``error_sources`` and any ``stands``, with the client's columns last."""
    tables = {"totals": _totals(estimates, presentation)}
    if estimates.error_sources is not None:
        mapped_ha = estimates.areas["mapped_ha"].iloc[-1]
        tables["error_sources"] = _error_sources(estimates.error_sources, mapped_ha, presentation)
    if (estimates.areas["kind"] == "stand").any():
        tables["stands"] = _with_client_columns(_stands(estimates, presentation), client_columns)
    return tables


def figure_columns(presentation: Presentation) -> list[str]:
    """Return the names that the results' own columns may have in the table of stands."""
    columns = ["area_ha", "area_acres", "mapped_pct", "extrapolated_pct"]
    for name in presentation.attributes:
        columns += [*presentation.stand_columns(name), f"{name}_total"]
    return [*columns, "leading_species", "composition", "flag"]


def area_names(areas: pd.DataFrame) -> pd.Series:
    """Return the areas' names. A group called ``all`` is renamed, as that means the whole area."""
    # "all (group)" is renamed in the same way, so that no two groups end up with one name.
    is_taken = (areas["kind"] == "group") & areas["name"].str.fullmatch(r"all( \(group\))*")
    return areas["name"].mask(is_taken, areas["name"] + " (group)")


def _with_client_columns(stands: pd.DataFrame, client_columns: pd.DataFrame | None) -> pd.DataFrame:
    """Add the client's columns. One whose name is taken, in any case, gains ``_client``."""
    if client_columns is None:
        return stands
    taken, renamed = {"geometry", "geom", *map(str.casefold, stands.columns)}, {}
    for name, column in client_columns.items():
        while name.casefold() in taken:
            name += "_client"
        renamed[name] = column
        taken.add(name.casefold())
    return stands.assign(**renamed)


def _stands(estimates: Estimates, presentation: Presentation) -> pd.DataFrame:
    """Return a row for each stand: its area, means, errors, totals, species and flags."""
    areas, names = estimates.areas, list(presentation.attributes)
    table = pd.DataFrame({"stand_id": areas["name"]} | area_columns(areas["area_ha"], presentation))
    table["mapped_pct"] = _mapped_pct(areas)
    table["extrapolated_pct"] = areas["extrapolated_pct"]
    figures = [presentation.convert(figure[names]) for figure in _figures(estimates)]
    columns = {
        column: figure[name]
        for name in names
        for column, figure in zip(presentation.stand_columns(name), figures, strict=True)
    }
    for name in names:
        measure = presentation.measure(name)
        if measure.total_unit is not None:
            columns[f"{name}_total"] = columns[name] * areas["mapped_ha"] * measure.areas_per_ha
    table = table.join(pd.DataFrame(columns))
    if estimates.lists is not None:
        mix = pd.concat(map(species_mix, estimates.lists.batches("stand_tables")))
        table = table.join(mix.reindex(areas["name"], fill_value="").set_axis(areas.index))
    # Each key of ``FLAGS`` is a boolean column. A stand gets the words of all that are true.
    flags = pd.Series("", areas.index)
    for column, (words, _) in FLAGS.items():
        flags = flags.mask(areas[column], flags + f"{words}; ")
    table["flag"] = flags.str.removesuffix("; ")
    return table[areas["kind"] == "stand"]


def _stock_scores(scores: pd.DataFrame | None, presentation: Presentation) -> pd.DataFrame | None:
    """Convert the scores of species and sizes, and the diameters in the sizes' names."""
    if scores is None:
        return None
    measure, dbh_factor = presentation.measure("basal_area"), presentation.measures["dbh"].factor

    def converted(diameter: re.Match) -> str:
        """Return a diameter, matched in a name such as "17.5-27.5", in the delivered unit."""
        return f"{float(diameter[0]) * dbh_factor:.4g}"

    amounts = ["mean", "rmse", "bias", "plain_mix_rmse"]
    table = scores.assign(size=scores["size"].str.replace(r"[\d.]+", converted, regex=True))
    return table.assign(**table[amounts] * measure.factor, unit=measure.unit)


def _totals(estimates: Estimates, presentation: Presentation) -> pd.DataFrame:
    """Return a row for each attribute of the whole area, and then of each group."""
    areas = estimates.areas
    areas = pd.concat([areas[areas["kind"] == kind] for kind in ("all", "group")])
    names = list(presentation.attributes)
    measures = [presentation.measure(name) for name in names]
    of_areas = {"area": area_names(areas)} | area_columns(areas["mapped_ha"], presentation)
    table = pd.DataFrame(of_areas).loc[areas.index.repeat(len(names))]
    table.insert(1, "attribute", names * len(areas))
    # These are areas by attributes. A tree mean has no total, and so its factor is NaN.
    to_total = np.outer(areas["mapped_ha"], [measure.areas_per_ha for measure in measures])
    means = [presentation.convert(figure.loc[areas.index, names]) for figure in _figures(estimates)]
    for kind, factor in (("mean", 1), ("total", to_total)):
        for ending, values in zip(FIGURE_ENDINGS, means, strict=True):
            table[kind + ending] = (values.to_numpy() * factor).ravel()
    return table.assign(
        mapped_pct=_mapped_pct(areas),
        unit=[measure.unit for measure in measures] * len(areas),
        total_unit=[measure.total_unit or "" for measure in measures] * len(areas),
        as_of=pd.array([presentation.dates.as_of] * len(table), dtype="Int64"),
    ).reset_index(drop=True)


def _figures(estimates: Estimates) -> list[pd.DataFrame]:
    """Return the means, standard errors and limits, in the order of ``FIGURE_ENDINGS``."""
    return [estimates.mean, estimates.se, estimates.low, estimates.high]


def _error_sources(
    sources: pd.DataFrame, mapped_ha: float, presentation: Presentation
) -> pd.DataFrame:
    """Return the sources of the totals' errors, with any limits in the delivered totals' units."""
    table = sources[sources.index.isin(list(presentation.attributes))]
    measures = map(presentation.measure, table.index)
    to_total = [measure.factor * measure.areas_per_ha * mapped_ha for measure in measures]
    limits = table.filter(like="mean_")
    table = table.assign(**limits.mul(to_total, axis=0))
    return table.rename(columns=lambda name: name.replace("mean_", "total_")).reset_index()


def area_columns(hectares: pd.Series, presentation: Presentation) -> dict[str, pd.Series]:
    """Return the column ``area_ha``, and in US units ``area_acres`` too."""
    columns = {"area_ha": hectares}
    if presentation.units == "us":
        columns["area_acres"] = hectares * presentation.measures["area"].factor
    return columns


def _mapped_pct(areas: pd.DataFrame) -> pd.Series:
    """Return the percentage of each area that is mapped, which is 0 for one of no size."""
    return 100 * (areas["mapped_ha"] / areas["area_ha"]).fillna(0.0)
