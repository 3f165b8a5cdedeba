"""Put an inventory's diagnostics into words that a forester can pass on.

The tests and judgements themselves are made in ``standwise.estimation.diagnostics``, which
also defines *baseline*, *margin*, *coverage* and the *index H*.
"""

import math
from typing import NamedTuple

import pandas as pd

from standwise.estimation.diagnostics import (
    LOW_COVERAGE,
    AttributeAccuracy,
    diameters_lack_skill,
    scores_by_model,
)
from standwise.notes import counted
from standwise.report.content import Content
from standwise.report.numbers import ShownAttribute, number, percent, size_in_words

MODEL_NAMES = {
    "delivered": "This inventory",
    "delivered_632plus": "This inventory (.632+ bootstrap)",
    "knn": "Nearest neighbours",
    "regression": "Plain regression",
    "mean": "Plot average, no lidar",
}
"""The label of each model of the validation, in the order in which the report lists them."""
MIN_PLOTS_PER_SPECIES = 5
"""The scores of a species on fewer plots are noise, and are not printed."""
_LIDAR_BASELINES = {"knn": "nearest neighbours", "regression": "plain regression"}


class Remark(NamedTuple):
    """A sentence or two about accuracy. The page highlights a warning."""

    text: str
    is_warning: bool = False


class Caution(NamedTuple):
    """A limit that a reader of the totals must know, and the section that explains it."""

    text: str
    heading: str = ""
    section: str = ""


def ordered_scores(content: Content, attribute: ShownAttribute) -> pd.DataFrame:
    """Return an attribute's validation scores, indexed by model in the report's order."""
    scores = scores_by_model(content.validation, attribute.name)
    known_models = [model for model in MODEL_NAMES if model in scores.index]
    return scores.loc[[*known_models, *scores.index.difference(known_models)]]


def small_area_summary(content: Content, attribute: ShownAttribute) -> str:
    """Return sentences on how far an attribute can be trusted for single stands and plots."""
    margin_pct = content.diagnostics.median_stand_margins_pct[attribute.name]
    plot_error = content.diagnostics.median_plot_errors[attribute.name]
    sentences = []
    if not math.isnan(margin_pct):
        sentences.append(
            f"A single stand is less certain: for {attribute.in_sentence}, half of the stands "
            f"have a margin above ± {percent(margin_pct)}."
        )
    if not math.isnan(plot_error):
        sentences.append(
            f"On half of the field plots, each predicted without its own measurements, "
            f"{attribute.in_sentence} was off by less than {attribute.with_unit(plot_error)}."
        )
    return " ".join(sentences)


def accuracy_remarks(content: Content, attribute: ShownAttribute) -> list[Remark]:
    """Return remarks on an attribute's RMSE, the baselines, its bias and its coverage."""
    accuracy = content.diagnostics.accuracy.get(attribute.name)
    if accuracy is None:
        text = "Too few plots have this attribute to test its predictions."
        return [Remark(text, is_warning=True)]
    remarks = [
        _rmse_remark(accuracy, attribute),
        _plot_average_remark(accuracy),
        _lidar_baselines_remark(accuracy),
        _bias_remark(accuracy, attribute),
        _coverage_remark(accuracy),
    ]
    return [remark for remark in remarks if remark is not None]


def diameter_remarks(content: Content) -> list[Remark]:
    """Return remarks on how well diameters are predicted, of all trees and of each species."""
    if (scores := content.validation_diameters) is None:
        return []
    index_h = scores[scores["model"] == "delivered"].set_index("trees")["H"].dropna()
    remarks = []
    if "all" in index_h and not diameters_lack_skill(index_h["all"]):
        share = percent(100 * index_h["all"])
        text = f"The predictions explain {share} of how plots differ in their diameters."
        remarks.append(Remark(text))
    if weak := _trees_without_diameter_skill(content):
        text = (
            f"For {in_words(weak)}, the predicted diameters are no better than giving every place "
            "the plots' average ones, so do not rely on how they differ between stands."
        )
        remarks.append(Remark(text, is_warning=True))
    return remarks


def scored_trees(content: Content) -> list[str]:
    """Return ``all``, and each species or group that enough plots have to score its diameters."""
    if (scores := content.validation_diameters) is None:
        return []
    plot_counts = {name: len(densities.observed) for name, densities in content.densities.items()}
    return [
        name
        for name in scores["trees"].unique()
        if name == "all" or plot_counts.get(name, 0) >= MIN_PLOTS_PER_SPECIES
    ]


def _trees_without_diameter_skill(content: Content) -> list[str]:
    """Return the names of the scored trees whose index H is about zero or negative."""
    if (scores := content.validation_diameters) is None:
        return []
    delivered = scores[scores["model"] == "delivered"]
    delivered = delivered[delivered["trees"].isin(scored_trees(content))]
    return [
        "all trees together" if name == "all" else str(name)
        for name, index_h in zip(delivered["trees"], delivered["H"], strict=True)
        if diameters_lack_skill(index_h)
    ]


def weak_spots(content: Content, attributes: list[ShownAttribute]) -> list[Remark]:
    """Return one warning of all that the model predicts no better than the plots' average."""
    accuracy, spots = content.diagnostics.accuracy, []
    weak = [
        attribute.in_sentence
        for attribute in attributes
        if attribute.name in accuracy and accuracy[attribute.name].lidar_adds_little
    ]
    if weak:
        spots.append(in_words(weak))
    if content.validation_stock is not None:
        parts = zip(stock_part_names(content), content.validation_stock["lidar_helps"], strict=True)
        if not_helped := [name for name, helps in parts if not helps]:
            spots.append(f"the share of {in_words(not_helped)}")
    if trees := _trees_without_diameter_skill(content):
        spots.append(f"the diameters of {in_words(trees)}")
    if not spots:
        return []
    text = f"It does no better than the plots' average for {'; nor for '.join(spots)}."
    return [Remark(text, is_warning=True), Remark("Do not compare stands by these.")]


def stock_remarks(content: Content) -> list[Remark]:
    """Return remarks on which species and size classes the model tells apart."""
    if content.validation_stock is None:
        return []
    lidar_helps = content.validation_stock["lidar_helps"].to_numpy(bool)
    parts = list(zip(stock_part_names(content), lidar_helps, strict=True))
    helped = [name for name, helps in parts if helps]
    not_helped = [name for name, helps in parts if not helps]
    remarks = []
    if helped:
        remarks.append(
            Remark(f"The model tells where there is more or less of {in_words(helped)}.")
        )
    if not_helped:
        text = (
            f"For {in_words(not_helped)} the lidar adds nothing that the plots can show: giving "
            "every place the plots' average mix does about as well. Their totals hold, but do not "
            "rely on their differences between stands."
        )
        remarks.append(Remark(text, is_warning=True))
    return remarks


def stock_part_names(content: Content) -> list[str]:
    """Return the name of the species or size class in each row of ``validation_stock``."""
    assert content.validation_stock is not None
    names = []
    for species, size in content.validation_stock[["species", "size"]].itertuples(index=False):
        if size != "all":
            names.append(f"trees {size_in_words(size, content.measures['dbh'].unit)}")
        else:
            names.append("other species" if species == "other" else species)
    return names


def amounts_with_site_errors(content: Content, attributes: list[ShownAttribute]) -> str:
    """Return in words the amounts whose intervals leave out a published site error, if any do."""
    sources = content.error_sources
    if sources is None or "total_low_with_site_error" not in sources:
        return ""
    names = set(sources.dropna(subset="total_low_with_site_error")["attribute"])
    labels = [attribute.in_sentence for attribute in attributes if attribute.name in names]
    return in_words(labels) if labels else ""


def total_cautions(content: Content, attributes: list[ShownAttribute]) -> list[Caution]:
    """Return all the cautions that stand above the totals."""
    if content.cruise:  # It owes nothing to the model, and so has none of the model's cautions.
        text = "The lidar covers only the plots, so the figures come from the plots alone."
        of_inputs = [Caution(note.fact) for note in content.cautions]
        return [Caution(text, "No area is mapped.", section="cruise"), *of_inputs]
    diagnostics = content.diagnostics
    cautions = [*_mapped_area_cautions(content), *model_cautions(content, attributes)]
    if diagnostics.extrapolates_much:
        text = (
            f"{percent(content.extrapolated_pct)} of the mapped area is unlike the field plots. "
            "Errors there may be larger than the margins say."
        )
        cautions.append(Caution(text, "The model extrapolates.", section="extrapolation"))
    disputed = [
        attribute.in_sentence
        for attribute in attributes
        if attribute.name in diagnostics.design_disagreements
    ]
    if disputed:
        text = f"Its estimate of {in_words(disputed)} differs from the map's by more than chance."
        cautions.append(Caution(text, "The random sample disagrees.", section="design-check"))
    if content.change and content.change.cautions:
        text = "They concern only the comparison with the earlier flight, and not these totals."
        cautions.append(Caution(text, "The change has cautions of its own.", section="change"))
    return cautions


def model_cautions(content: Content, attributes: list[ShownAttribute]) -> list[Caution]:
    """Return the cautions that bear on every stand as well as on the totals."""
    tested = [
        (attribute.in_sentence, content.diagnostics.accuracy[attribute.name])
        for attribute in attributes
        if attribute.name in content.diagnostics.accuracy
    ]
    cautions = []
    if weak := [label for label, accuracy in tested if accuracy.lidar_adds_little]:
        text = f"For {in_words(weak)}, the model did no better than the average of the plots."
        cautions.append(Caution(text, "The lidar adds little.", section="accuracy"))
    if narrow := [label for label, accuracy in tested if accuracy.covers_too_seldom]:
        text = f"For {in_words(narrow)}, they held the measured value on too few test plots."
        cautions.append(Caution(text, "Some intervals are too narrow.", section="accuracy"))
    if content.diagnostics.has_few_plots:
        text = f"With {counted(len(content.used_plots), 'plot')}, the errors are themselves rough."
        cautions.append(Caution(text, "The field sample is small.", section="plots"))
    return [*cautions, *(Caution(note.fact) for note in content.cautions)]


def _mapped_area_cautions(content: Content) -> list[Caution]:
    """Return a caution if no area is mapped, or only part of the stands."""
    if not content.mapped_area:
        text = (
            "The lidar covers only the field plots, so there are no totals."
            if content.stands is None
            else "No stand has usable lidar inside the forest, so there are no totals."
        )
        return [Caution(text, "No area is mapped.", section="left-out")]
    share, unit = content.diagnostics.mapped_share, content.measures["area"].unit
    if share is None or share.is_complete:
        return []
    text = (
        f"The figures describe {number(content.mapped_area)} {unit}, {percent(share.mapped_pct)} "
        f"of the stands' {number(share.area)} {unit}, and are not scaled up to the rest."
    )
    counts = {"partly mapped": share.partly_mapped, "not mapped": share.not_mapped}
    if details := [f"{count:,} {state}" for state, count in counts.items() if count]:
        text += f" Of {counted(share.stands, 'stand')}: {', '.join(details)}."
    return [Caution(text, "Only part of the stands is mapped.", section="stands")]


def _rmse_remark(accuracy: AttributeAccuracy, attribute: ShownAttribute) -> Remark:
    """State the RMSE, and how many plots had a smaller error."""
    rmse_pct = accuracy.rmse_pct
    relative = f", or {percent(rmse_pct)} of the plots' mean" if rmse_pct > 0 else ""
    return Remark(
        f"The RMSE is {attribute.with_unit(accuracy.rmse)}{relative}; "
        f"{accuracy.plots_within_rmse:,} of {counted(accuracy.plots, 'plot')} were off by less."
    )


def _plot_average_remark(accuracy: AttributeAccuracy) -> Remark | None:
    """Compare the model with giving every plot the average of the plots."""
    if "mean" not in accuracy.gains:
        return None
    gain_pct = 100 * accuracy.gains["mean"]
    if accuracy.beats("mean"):
        return Remark(f"The model cuts the RMSE of the plots' average by {percent(gain_pct)}.")
    comparison = f"{percent(-gain_pct)} worse" if accuracy.loses_to("mean") else "no better"
    text = (
        f"The model does {comparison} than using the average of the plots, so do not rely on the "
        "differences between stands."
    )
    return Remark(text, is_warning=True)


def _lidar_baselines_remark(accuracy: AttributeAccuracy) -> Remark | None:
    """Compare the model with the simpler methods that also use the lidar."""
    baselines = [baseline for baseline in _LIDAR_BASELINES if baseline in accuracy.gains]
    if not baselines:
        return None
    comparisons = []
    for baseline in baselines:
        name, difference = _LIDAR_BASELINES[baseline], percent(100 * abs(accuracy.gains[baseline]))
        if accuracy.beats(baseline):
            comparisons.append(f"{difference} smaller than with {name}")
        elif accuracy.loses_to(baseline):
            comparisons.append(f"{difference} larger than with {name}")
        else:
            comparisons.append(f"about the same as with {name}")
    is_beaten = any(map(accuracy.loses_to, baselines))
    return Remark(f"The RMSE is {', and '.join(comparisons)}.", is_warning=is_beaten)


def _bias_remark(accuracy: AttributeAccuracy, attribute: ShownAttribute) -> Remark | None:
    """Warn of a bias that is beyond chance."""
    if not accuracy.is_biased:
        return None
    side = "high" if accuracy.bias > 0 else "low"
    text = f"Predictions ran {attribute.with_unit(abs(accuracy.bias))} too {side} on average."
    return Remark(text, is_warning=True)


def _coverage_remark(accuracy: AttributeAccuracy) -> Remark | None:
    """State how often the 90% intervals contained the measured value."""
    if math.isnan(accuracy.coverage):
        return None
    share = percent(100 * accuracy.coverage)
    text = f"The 90% intervals held the measured value on {share} of plots"
    if accuracy.covers_too_seldom:
        text += ". They are too narrow: the true uncertainty is larger."
        return Remark(text, is_warning=True)
    if accuracy.coverage < LOW_COVERAGE:
        return Remark(f"{text}, which is low, though with so few plots it may be chance.")
    return Remark(f"{text}.")


def in_words(names: list[str]) -> str:
    """Return the names as "a, b and c"."""
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last
