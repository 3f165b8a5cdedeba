"""Put the change into sentences for a reader who is no statistician."""

import math

import pandas as pd

from standwise.estimation.change.areas import MIN_COMPARED_SHARE
from standwise.notes import counted
from standwise.report.change.tables import TOTAL, decimals_of, flight_names, yearly_growth
from standwise.report.content import ChangeContent, Content
from standwise.report.intervals import includes_zero, signed
from standwise.report.numbers import ShownAttribute, number, percent
from standwise.report.remarks import in_words
from standwise.units import Measure

_MAX_IGNORED_SHARE = 0.001
"""If no more than this share of the mapped land was not compared, all is said to have been."""


def title(change: ChangeContent) -> str:
    """Return the section's heading."""
    years = flight_names(change)
    return "Change from {} to {}".format(*years) if years else "Change since the earlier flight"


def extent(change: ChangeContent, area_unit: str) -> str:
    """Return sentences on when the flights were made, and on how much land was compared."""
    earlier, later = (
        dates.label if dates else "date unknown"
        for dates in (change.earlier_dates, change.later_dates)
    )
    flights = f"An earlier lidar flight ({earlier}) was compared with the later one ({later})."
    if math.isfinite(change.seasons):
        seasons = f"{round(change.seasons, 1):zg}"
        flights += f" They are {seasons} growing season{'s' * (seasons != '1')} apart."
    compared, left = change.overall["compared_area"].iloc[0], change.uncompared_area
    if not compared > 0:
        return f"{flights} They have none of the inventoried land in common, so there is no change."
    if _is_all_compared(change):
        return f"{flights} Both cover all of the mapped land, {number(compared)} {area_unit}."
    return (
        f"{flights} The figures describe the {number(compared)} {area_unit} that both cover. "
        f"The other {number(left)} {area_unit} of the mapped land "
        f"({percent(100 * left / (compared + left))}) were not compared."
    )


def summary(change: ChangeContent, amount: ShownAttribute, area_unit: str) -> str:
    """Return the sentences on the net change that stand beside the inventory's totals."""
    text = _net_change(change, amount)
    if _is_all_compared(change):
        return text
    compared = number(change.overall["compared_area"].iloc[0])
    return f"{text} It describes only the {compared} {area_unit} that both flights cover."


def paragraphs(content: Content, amount: ShownAttribute) -> list[str]:
    """Return a paragraph each on the stock, on its growth and removals, and on the disturbances."""
    change = content.change
    assert change is not None
    return [
        _stock(content, change, amount),
        _growth_and_removals(change, amount),
        _disturbances(change, content.measures["area"].unit),
    ]


def comparison(change: ChangeContent, length: Measure) -> list[str]:
    """Return short paragraphs on the offsets, the pulses and the plots."""
    pixel = f"{round(change.offsets.pixel_m * length.factor, 1):g} {length.unit}"
    pulses = (
        "Their pulses were paired, so that each flight kept as many as the other in every place. "
        "Otherwise the denser flight would show a higher canopy, which would pass for growth."
        if change.offsets.are_thinned_alike
        else "Their pulses could not be paired, as that needs two laser point clouds. Some of the "
        "change may therefore come from the sensors, and the intervals are wider for that."
    )
    return [
        _offsets(change, length),
        f"The canopies were compared in squares of {pixel}. {pulses}",
        _plots(change),
    ]


class _Figures:
    """The whole area's figures of one amount: its totals, or its means if it has no total."""

    def __init__(self, change: ChangeContent, amount: ShownAttribute) -> None:
        rows = change.rows("all", amount.name)
        self.row: pd.Series = rows.iloc[0]
        self.prefix = TOTAL if amount.has_total else ""
        self.unit = amount.measure.total_unit if amount.has_total else amount.unit
        self.decimals = int(decimals_of(rows, amount, self.prefix)[0])

    def value(self, name: str) -> float:
        """Return a figure, or NaN if the table lacks it."""
        return float(self.row.get(self.prefix + name, math.nan))

    def with_unit(self, text: str) -> str:
        """Return a number's text, followed by the unit."""
        return f"{text} {self.unit}".rstrip()

    def text(self, name: str) -> str:
        """Return a figure with its unit, and with its interval if it has one."""
        limits = self.value(f"{name}_low"), self.value(f"{name}_high")
        return _with_range(self.value(name), *limits, self.decimals, self.unit or "")

    def may_be_zero(self, name: str) -> bool:
        """Return whether a figure's interval includes zero."""
        return bool(includes_zero(self.value(f"{name}_low"), self.value(f"{name}_high")))


def _with_range(value: float, low: float, high: float, decimals: int, unit: str) -> str:
    """Return a text such as "54 m³/ha (34 to 72)". Without limits, it has no brackets."""
    text = f"{number(value, decimals)} {unit}".rstrip()
    return f"{text} ({number(low, decimals)} to {number(high, decimals)})" if low < high else text


def _is_all_compared(change: ChangeContent) -> bool:
    """Return whether the earlier flight covers all the mapped land, or next to all."""
    left = change.uncompared_area
    return bool(left <= _MAX_IGNORED_SHARE * (change.overall["compared_area"].iloc[0] + left))


def _net_change(change: ChangeContent, amount: ShownAttribute) -> str:
    """Return a sentence on the net change, and one more if its interval includes zero."""
    figures = _Figures(change, amount)
    value, low, high = (
        signed(figures.value(name), figures.decimals)
        for name in ("change", "change_low", "change_high")
    )
    text = (
        f"The net change in {amount.in_sentence} is {figures.with_unit(value)}, with a 90% "
        f"interval of {low} to {high}."
    )
    if figures.may_be_zero("change"):
        return f"{text} That includes zero, so the flights do not show whether it rose or fell."
    return f"{text} That is a clear {'gain' if figures.value('change') > 0 else 'loss'}."


def _stock(content: Content, change: ChangeContent, amount: ShownAttribute) -> str:
    """Return sentences on the stock at both dates, and on the net change."""
    figures, years = _Figures(change, amount), flight_names(change)
    then, now = [f"in {year}" for year in years or ()] or ["at the earlier flight", "at the later"]
    later = figures.text("later")
    is_whole = figures.row["compared_area"] >= MIN_COMPARED_SHARE * content.mapped_area
    if change.later_is_inventory and is_whole and math.isnan(figures.value("later_low")):
        # The later stock is the inventory's own, and so has the same limits.
        inventory = content.overall.loc[amount.name]
        scale = figures.row["compared_area"] / content.mapped_area if figures.prefix else 1
        kind = "total" if figures.prefix else "mean"
        low, high = (scale * inventory[kind + ending] for ending in ("_low", "_high"))
        later = _with_range(figures.value("later"), low, high, figures.decimals, figures.unit or "")
    text = (
        f"The {amount.in_sentence} on this land came to {figures.text('earlier')} {then}, and to "
        f"{later} {now}. {_net_change(change, amount)}"
    )
    if not change.later_is_inventory:
        text += (
            f" The rest of this report describes {content.dates.as_of or 'another year'}, so its "
            "totals differ from the later stock."
        )
    return text


def _growth_and_removals(change: ChangeContent, amount: ShownAttribute) -> str:
    """Return sentences on the growth, in all and per year, and on the removals."""
    figures = _Figures(change, amount)
    text = f"Growth came to {figures.text('growth')}"
    if yearly := yearly_growth(change, amount):
        unit = f"{amount.unit} a year".lstrip()
        text += f", or {_with_range(*yearly, unit)}"
    text += "."
    if figures.may_be_zero("growth"):
        text += " That interval includes zero, so the flights do not show that the forest grew."
    if not figures.value("removed"):
        return f"{text} No removals were seen."
    text += f" Removals came to {figures.text('removed')}."
    if figures.may_be_zero("removed"):
        text += " Their interval includes zero."
    return text


def _disturbances(change: ChangeContent, area_unit: str) -> str:
    """Return a sentence on the area and the number of each kind of disturbance."""
    if change.disturbances.empty:
        return "No clearcut or partial cut was found."
    clauses = []
    for kind, state in (("clearcut", "clearcut"), ("partial", "partly cut")):
        areas = change.disturbances.loc[change.disturbances["kind"] == kind, "area"]
        clauses.append(
            f"{number(areas.sum())} {area_unit} {state}, in {counted(len(areas), 'place')}"
            if len(areas)
            else f"no land {state}"
        )
    return f"The flights show {', and '.join(clauses)}."


def _offsets(change: ChangeContent, length: Measure) -> str:
    """Return sentences on how far the earlier flight lay from the later one."""
    offsets = change.offsets
    directions = [
        (offsets.east_m, "further east", "further west"),
        (offsets.north_m, "further north", "further south"),
        (offsets.up_m, "higher", "lower"),
    ]
    distances = [
        f"{number(abs(metres) * length.factor, 2)} {length.unit} {plus if metres > 0 else minus}"
        if round(metres * length.factor, 2)
        else f"no {plus}"
        for metres, plus, minus in directions
        if metres is not None
    ]
    sentences = []
    if offsets.east_m is None or offsets.north_m is None:
        sentences.append("The crowns could not be matched, so no flight was moved sideways.")
    if distances:
        sentences.append(
            f"The earlier flight lay {in_words(distances)} than the later one. That was taken out "
            "before they were compared."
        )
    if offsets.up_m is None:
        sentences.append("The flights share too little open ground to show an offset in height.")
    return " ".join(sentences)


def _plots(change: ChangeContent) -> str:
    """Return sentences on which plots went with which flight, and on those that were remeasured."""
    counts = [(change.plot_counts.get(flight, 0), flight) for flight in ("earlier", "later")]
    total = sum(change.plot_counts.values())
    matched = " and ".join(
        f"{'all' if count == total else format(count, ',')} with the {flight} flight"
        for count, flight in counts
        if count
    )
    text = (
        f"One model turned both canopies into stock. It learned from {counted(total, 'field plot')}"
        f", which were matched by their dates: {matched}."
    )
    if change.remeasured_plots:
        return (
            f"{text} The growth and removals were also adjusted to those found on "
            f"{counted(change.remeasured_plots, 'remeasured plot')}."
        )
    return (
        f"{text} There were no remeasured plots, or too few, to check the growth and removals on "
        "the ground. Their intervals therefore rest partly on general experience."
    )
