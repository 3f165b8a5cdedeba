"""Prepare the list of field plots, and the figures and words of each plot's sheet.

A plot's *error* is its held-out prediction less its observed value. Only some plots get
*pictures*, which ``plot_pictures.py`` prepares.
"""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from standwise.field.attributes import tree_basal_area_m2
from standwise.field.stand_tables import species_mix
from standwise.report.content import Content, PlotEvidence
from standwise.report.numbers import MISSING, ShownAttribute, number, percent, with_margins
from standwise.report.plot_pictures import PlotPictures, plot_pictures
from standwise.report.tables import Table

MAX_PICTURED_PLOTS = 40
"""Each plot's pictures add about 10 kB to the page."""
LISTED_PLOTS = 10
"""The list shows this many plots, until the reader asks for all."""
_TURNS_PER_OTHER_ATTRIBUTE = 5
"""So many plots get pictures for their error in the leading attribute, for each that gets them for
its error in any one other attribute."""


@dataclass(frozen=True)
class PlotErrors:
    """One attribute on every plot. Each text joins those of all the plots by "|"."""

    label: str
    unit: str
    observed: str
    predicted: str
    errors: str
    order: list[int]
    """The positions of the plots, from the largest error down. Those without one come last."""


@dataclass(frozen=True)
class PlotSheets:
    """The plots' sheets, as ``plot_sheet.js`` takes them. Lists have an item for each plot."""

    names: list[str]
    attributes: list[PlotErrors]
    fact_headings: list[str]
    facts: list[str]
    """A plot's texts under those headings, joined by tabs. One that it lacks is empty."""
    remarks: list[str]
    """Why a plot is not used, or what is doubtful about it. It is empty for most."""
    pictures: PlotPictures


def plot_sheets(content: Content, attributes: list[ShownAttribute]) -> PlotSheets | None:
    """Return the sheets of all plots, or None if the content has no evidence for them."""
    evidence = content.plot_evidence
    if evidence is None:
        return None
    facts = _facts(content, evidence).reindex(content.plots.index).fillna("")
    has_pictures = evidence.trees is not None or bool(evidence.returns)
    pictured = pictured_plots(content, attributes) if has_pictures else pd.Index([])
    flags = evidence.plots["flag"].reindex(content.plots.index).fillna("")
    return PlotSheets(
        names=list(map(str, content.plots.index)),
        attributes=[_plot_errors(content, attribute) for attribute in attributes],
        fact_headings=list(facts),
        facts=["\t".join(row) for row in facts.to_numpy().tolist()],
        remarks=list(map(_remark, content.plots["status"], flags)),
        pictures=plot_pictures(content, evidence, pictured),
    )


def pictured_plots(content: Content, attributes: list[ShownAttribute]) -> pd.Index:
    """Return the ids of the plots that get pictures: those that most need explaining.

    Plots are drawn in turn from several queues. One has the flagged plots, which include those that
    were set aside. Each attribute has another, from its largest error down.
    """
    assert content.plot_evidence is not None
    is_flagged = content.plot_evidence.plots["flag"].reindex(content.plots.index).fillna("") != ""
    turns = [is_flagged.cumsum().where(is_flagged)]
    for position, attribute in enumerate(attributes):
        ranks = _figures(content, attribute)["error"].abs().rank(method="first", ascending=False)
        turns.append(ranks * (_TURNS_PER_OTHER_ATTRIBUTE if position else 1))
    first_turns = pd.concat(turns, axis=1).min(axis=1)
    return first_turns.sort_values(kind="stable").index[:MAX_PICTURED_PLOTS]


def worst_plot_table(sheets: PlotSheets) -> Table:
    """Return the first rows of the list of plots, for previews that run no scripts."""
    errors = sheets.attributes[0]
    texts = [text.split("|") for text in (errors.observed, errors.predicted, errors.errors)]
    columns = [sheets.names, *texts]
    rows = [[column[plot] for column in columns] for plot in errors.order[:LISTED_PLOTS]]
    observed = f"{errors.label} observed" + (f" ({errors.unit})" if errors.unit else "")
    return Table(["Plot", observed, "Predicted", "Error"], rows)


def _figures(content: Content, attribute: ShownAttribute) -> pd.DataFrame:
    """Return every plot's ``observed`` and ``predicted`` value, ``se`` and ``error``."""
    predictions = content.plot_predictions
    rows = predictions[predictions["attribute"] == attribute.name].set_index("plot_id")
    figures = rows[["observed", "predicted", "se"]].reindex(content.plots.index).astype(float)
    if attribute.name in content.plots:  # A plot that is not used has only its observed value.
        figures["observed"] = figures["observed"].fillna(content.plots[attribute.name])
    return figures.assign(error=figures["predicted"] - figures["observed"])


def _plot_errors(content: Content, attribute: ShownAttribute) -> PlotErrors:
    """Return the texts of an attribute's values and errors, and the order of the errors."""
    figures = _figures(content, attribute)
    observed, errors = figures["observed"].tolist(), figures["error"].tolist()
    error_texts = [
        _error_text(attribute, error, value) for error, value in zip(errors, observed, strict=True)
    ]
    return PlotErrors(
        label=attribute.label,
        unit=attribute.unit,
        observed="|".join(map(attribute.text, observed)),
        predicted="|".join(with_margins(figures["predicted"], figures["se"], attribute.decimals)),
        errors="|".join(error_texts),
        order=np.argsort(-np.abs(errors), kind="stable").tolist(),  # NaN sorts last
    )


def _error_text(attribute: ShownAttribute, error: float, observed: float) -> str:
    """Format an error with its sign, and as a percentage of a positive observed value."""
    if not math.isfinite(error):
        return MISSING
    if round(error, attribute.decimals) == 0:
        return attribute.text(0)
    sign = "+" if error > 0 else "−"
    text = sign + attribute.text(abs(error))
    if round(observed, attribute.decimals) <= 0:
        return text
    return f"{text} ({percent(100 * abs(error) / observed)})"


def _remark(status: str, flag: str) -> str:
    """Return a sentence on why a plot is not used or is doubtful, or an empty text."""
    if status == "ok":
        return f"Used, but {flag}." if flag else ""
    return f"Not used ({status}): {flag}." if flag else f"Not used: {status}."


def _facts(content: Content, evidence: PlotEvidence) -> pd.DataFrame:
    """Return the texts at the top of the sheets, with a column for each heading."""
    height, area = content.measures["height"], content.measures["area"]
    areas_m2, moves_m = evidence.plots["area_m2"].dropna(), evidence.plots["moved_m"].dropna()
    if area.unit == "ha":
        areas = areas_m2.map(lambda area_m2: f"{number(area_m2, 0)} m²")
    else:
        areas = areas_m2.map(lambda area_m2: f"{number(area_m2 / 1e4 * area.factor)} {area.unit}")
    facts = {"Area": areas}
    if evidence.trees is not None:
        facts |= _tree_facts(content, evidence.trees)
    for name, measure in evidence.metrics.items():
        values = content.plots[name].dropna() * measure.factor
        unit = measure.unit if measure.unit in ("", "%") else f" {measure.unit}"
        facts[measure.label] = pd.Series([number(value) + unit for value in values], values.index)
    facts["Moved to match the lidar by"] = moves_m.map(
        lambda move_m: f"{number(move_m * height.factor, 1)} {height.unit}"
    )
    return pd.DataFrame(facts, dtype=object)


def _tree_facts(content: Content, trees: pd.DataFrame) -> dict[str, pd.Series]:
    """Return each plot's number of live trees, their range of diameters, and their species."""
    live, dbh = trees[trees["live"]], content.measures["dbh"]
    diameters = (live["dbh_cm"] * dbh.factor).groupby(live["plot_id"]).agg(["size", "min", "max"])
    # A plot with no rows is empty only if it was used. The trees of another may not be at hand.
    counts = diameters["size"].reindex(diameters.index.union(content.used_plots.index)).fillna(0)
    ranges = [
        f"{' to '.join(dict.fromkeys([number(least, 1), number(most, 1)]))} {dbh.unit}"
        for least, most in diameters[["min", "max"]].to_numpy()
    ]
    facts = {
        "Live trees measured": counts.map("{:,.0f}".format),
        "Diameters": pd.Series(ranges, diameters.index),
    }
    basal_areas = pd.DataFrame(
        {
            "stand_id": live["plot_id"],
            "species": live["species"].replace(content.species_labels),
            "basal_area": live["trees_per_ha"] * tree_basal_area_m2(live["dbh_cm"]),
        }
    ).query("basal_area > 0")
    if (basal_areas["species"] != "").any():
        facts["Share of basal area"] = species_mix(basal_areas)["composition"]
    return facts
