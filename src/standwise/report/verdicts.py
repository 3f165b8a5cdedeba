"""What the figures mean, in words that a forester can pass on."""

import math
from typing import NamedTuple

import pandas as pd

from standwise.models.scores import Z90
from standwise.notes import counted
from standwise.report.content import Content
from standwise.report.maps import WHOLLY_MAPPED_PCT
from standwise.report.numbers import ShownAttribute, number, percent, size_in_words
from standwise.report.stand_sheets import is_masked_out

MODEL_NAMES = {
    "delivered": "This inventory",
    "delivered_632plus": "This inventory (.632+ bootstrap)",
    "knn": "Nearest neighbours",
    "regression": "Plain regression",
    "mean": "Plot average, no lidar",
}
_RIVALS = {"knn": "nearest neighbours", "regression": "plain regression"}
_ALIKE = 0.05
"""Errors within this share of each other are called about the same."""
_BEYOND_CHANCE = 1.96
_FAR_BEYOND_CHANCE = 2.58
_MUCH_EXTRAPOLATION_PCT = 15
_FEW_PLOTS = 30


class Remark(NamedTuple):
    text: str
    is_warning: bool = False


class Caution(NamedTuple):
    """A limit that a reader of the totals must know, and the section that explains it."""

    text: str
    heading: str = ""
    section: str = ""


def scores_of(content: Content, attribute: ShownAttribute) -> pd.DataFrame:
    """The attribute's validation rows that have an error, by model, in the report's order."""
    rows = content.validation[content.validation["attribute"] == attribute.name]
    rows = rows.dropna(subset="rmse").set_index("model")
    return rows.loc[
        [*(m for m in MODEL_NAMES if m in rows.index), *rows.index.difference(list(MODEL_NAMES))]
    ]


def plot_errors(content: Content, attribute: ShownAttribute) -> pd.Series:
    """How far off each held-out plot was."""
    pairs = content.plot_predictions[content.plot_predictions["attribute"] == attribute.name]
    return (pairs["predicted"] - pairs["observed"]).abs().dropna()


def in_brief(content: Content, attribute: ShownAttribute) -> str:
    """How far the leading attribute can be trusted for areas smaller than the whole."""
    sentences = []
    if content.stands is not None:
        means, errors = content.stands[attribute.name], content.stands[f"{attribute.name}_se"]
        margins = (100 * Z90 * errors / means.abs())[means != 0].dropna()
        if len(margins) > 1:
            sentences.append(
                f"A single stand is less certain: for {attribute.in_sentence}, half of the stands "
                f"have a margin above ± {percent(margins.median())}."
            )
    if len(misses := plot_errors(content, attribute)):
        sentences.append(
            f"On half of the field plots, each predicted without its own measurements, "
            f"{attribute.in_sentence} was off by less than {attribute.with_unit(misses.median())}."
        )
    return " ".join(sentences)


def accuracy_remarks(content: Content, attribute: ShownAttribute) -> list[Remark]:
    """The size of the error, how it compares with the baselines, bias, and the intervals."""
    scores, misses = scores_of(content, attribute), plot_errors(content, attribute)
    if "delivered" not in scores.index:
        return [Remark("Too few plots have this attribute to test its predictions.", True)]
    own = scores.loc["delivered"]
    relative = f", or {percent(own['rmse_pct'])} of the plots' mean" if own["rmse_pct"] > 0 else ""
    size = (
        f"The RMSE is {attribute.with_unit(own['rmse'])}{relative}; "
        f"{(misses < own['rmse']).sum():,} of {counted(len(misses), 'plot')} were off by less."
    )
    remarks = [Remark(size), *_against_mean(scores), *_against_rivals(scores)]
    if abs(own["srb"]) * math.sqrt(own["n"]) > _BEYOND_CHANCE:
        side = "high" if own["bias"] > 0 else "low"
        text = f"Predictions ran {attribute.with_unit(abs(own['bias']))} too {side} on average."
        remarks.append(Remark(text, True))
    return remarks + _on_intervals(own)


def diameter_remark(content: Content) -> Remark | None:
    """How well the diameter distribution of all trees is predicted."""
    table = content.validation_diameters
    index = {} if table is None else table[table["trees"] == "all"].set_index("model")["H"]
    own = index.get("delivered", math.nan)
    if math.isnan(own):
        return None
    neighbours = index.get("knn", math.nan)
    rival = "" if math.isnan(neighbours) else f" Nearest neighbours reach {number(neighbours, 2)}."
    if own < _ALIKE:
        return Remark(
            f"With H = {number(own, 2)}, the predicted diameter distributions are no better than "
            f"giving every plot the average one.{rival}",
            True,
        )
    return Remark(
        f"The predictions explain {percent(100 * own)} of how plots differ in their diameter "
        f"distributions (H = {number(own, 2)}).{rival}"
    )


def stock_remarks(content: Content) -> list[Remark]:
    """Which species and sizes the model tells apart, and which it does not."""
    if (scores := content.validation_stock) is None:
        return []
    names, helps = stock_part_names(content), scores["lidar_helps"].to_numpy(bool)
    known, unknown = (
        [it for it, own in zip(names, which, strict=True) if own] for which in (helps, ~helps)
    )
    remarks = (
        [Remark(f"The model tells where there is more or less of {_joined(known)}.")]
        if known
        else []
    )
    if unknown:
        text = (
            f"For {_joined(unknown)} the lidar adds nothing that the plots can show: giving every "
            "place the plots' average mix does about as well. Their totals hold, but do not rely "
            "on their differences between stands."
        )
        remarks.append(Remark(text, True))
    return remarks


def stock_part_names(content: Content) -> list[str]:
    assert content.validation_stock is not None
    unit, parts = content.measures["dbh"].unit, content.validation_stock[["species", "size"]]
    return [
        f"trees {size_in_words(size, unit)}"
        if size != "all"
        else "other species"
        if species == "other"
        else species
        for species, size in parts.itertuples(index=False)
    ]


def cautions(content: Content, attributes: list[ShownAttribute]) -> list[Caution]:
    """What must be said beside the totals."""
    found = [*_on_coverage(content), *model_cautions(content, attributes)]
    if content.extrapolated_pct > _MUCH_EXTRAPOLATION_PCT:
        text = (
            f"{percent(content.extrapolated_pct)} of the mapped area is unlike the field plots. "
            "Errors there may be larger than the margins say."
        )
        found.append(Caution(text, "The model extrapolates.", "extrapolation"))
    if doubted := _doubted_by_sample(content, attributes):
        text = f"Its estimate of {_listed(doubted)} differs from the map's by more than chance."
        found.append(Caution(text, "The random sample disagrees.", "design-check"))
    return found


def model_cautions(content: Content, attributes: list[ShownAttribute]) -> list[Caution]:
    """Those that bear on every stand as well."""
    return [*_on_accuracy(content, attributes), *map(Caution, content.cautions)]


def _on_coverage(content: Content) -> list[Caution]:
    stands, unit = content.stands, content.measures["area"].unit
    if not content.mapped_area:
        text = (
            "The lidar covers only the field plots, so there are no totals."
            if stands is None
            else "No stand has usable lidar inside the forest, so there are no totals."
        )
        return [Caution(text, "No area is mapped.", "left-out")]
    if stands is None:
        return []
    stands = stands[~is_masked_out(stands)]
    mapped_pct = stands["mapped_pct"].fillna(0)
    share = (stands["area"] * mapped_pct).sum() / stands["area"].sum()
    absent, partly = (
        (mapped_pct == 0).sum(),
        mapped_pct.between(0, WHOLLY_MAPPED_PCT, "neither").sum(),
    )
    if share >= 99.5 and not absent + partly:
        return []
    counts = [f"{n:,} {how}" for n, how in ((partly, "partly mapped"), (absent, "not mapped")) if n]
    detail = f" Of {counted(len(stands), 'stand')}: {', '.join(counts)}." if counts else ""
    text = (
        f"The figures describe {number(content.mapped_area)} {unit}, {percent(share)} of the "
        f"stands' {number(stands['area'].sum())} {unit}, and are not scaled up to the rest.{detail}"
    )
    return [Caution(text, "Only part of the stands is mapped.", "stands")]


def _on_accuracy(content: Content, attributes: list[ShownAttribute]) -> list[Caution]:
    scores = [(a, scores_of(content, a)) for a in attributes]
    scores = [(a, rows) for a, rows in scores if "delivered" in rows.index]
    found = []
    if weak := [a for a, rows in scores if _gain(rows, "mean") < _ALIKE]:
        text = f"For {_listed(weak)}, the model did no better than the average of the plots."
        found.append(Caution(text, "The lidar adds little.", "accuracy"))
    if narrow := [a for a, rows in scores if _undercovers(rows.loc["delivered"])]:
        text = f"For {_listed(narrow)}, they held the measured value on too few test plots."
        found.append(Caution(text, "Some intervals are too narrow.", "accuracy"))
    if len(content.used_plots) < _FEW_PLOTS:
        text = f"With {counted(len(content.used_plots), 'plot')}, the errors are themselves rough."
        found.append(Caution(text, "The field sample is small.", "plots"))
    return found


def _doubted_by_sample(content: Content, attributes: list[ShownAttribute]) -> list[ShownAttribute]:
    if content.design_check is None:
        return []
    check = content.design_check.set_index("attribute").reindex(list(content.attributes))
    is_far = (check["mean"] - content.overall["mean"]).abs() > _FAR_BEYOND_CHANCE * check["mean_se"]
    return [attribute for attribute in attributes if is_far[attribute.name]]


def _gain(scores: pd.DataFrame, baseline: str) -> float:
    """The share by which the model's error is below the baseline's; NaN if there is none."""
    error = scores["rmse"].get(baseline, math.nan)
    return 1 - scores["rmse"]["delivered"] / error if error > 0 else math.nan


def _against_mean(scores: pd.DataFrame) -> list[Remark]:
    gain = _gain(scores, "mean")
    if math.isnan(gain):
        return []
    if gain >= _ALIKE:
        return [Remark(f"The model cuts the RMSE of the plots' average by {percent(100 * gain)}.")]
    verdict = "no better" if gain > -_ALIKE else f"{percent(-100 * gain)} worse"
    text = (
        f"The model does {verdict} than using the average of the plots, so do not rely on the "
        "differences between stands."
    )
    return [Remark(text, True)]


def _against_rivals(scores: pd.DataFrame) -> list[Remark]:
    gains = {name: _gain(scores, model) for model, name in _RIVALS.items()}
    parts = [
        f"about the same as with {name}"
        if abs(gain) < _ALIKE
        else f"{percent(100 * abs(gain))} {'smaller' if gain > 0 else 'larger'} than with {name}"
        for name, gain in gains.items()
        if not math.isnan(gain)
    ]
    is_beaten = any(gain <= -_ALIKE for gain in gains.values())
    return [Remark(f"The RMSE is {', and '.join(parts)}.", is_beaten)] if parts else []


def _undercovers(own: pd.Series) -> bool:
    """Whether fewer intervals held than binomial chance would explain."""
    return bool(own["pic90"] < 0.9 - _BEYOND_CHANCE * math.sqrt(0.9 * 0.1 / own["n"]))


def _on_intervals(own: pd.Series) -> list[Remark]:
    if math.isnan(own["pic90"]):
        return []
    held = f"The 90% intervals held the measured value on {percent(100 * own['pic90'])} of plots"
    if _undercovers(own):
        return [Remark(f"{held}. They are too narrow: the true uncertainty is larger.", True)]
    if own["pic90"] < 0.85:
        return [Remark(f"{held}, which is low, though with so few plots it may be chance.")]
    return [Remark(f"{held}.")]


def _listed(attributes: list[ShownAttribute]) -> str:
    return _joined([attribute.in_sentence for attribute in attributes])


def _joined(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
