"""Say in a few plain sentences how far to rely on the inventory, and which total to quote.

The figures are those of the first amount in the report's order, which is usually volume. The
*check* is the design-based estimate that a random sample of plots allows.
"""

from typing import NamedTuple

import pandas as pd

from standwise.estimation.diagnostics import interval_90
from standwise.estimation.inventory_dates import InventoryDates
from standwise.field.stock import ALL, OTHER
from standwise.report.content import Content
from standwise.report.intervals import relative_interval, sides_pct, with_intervals
from standwise.report.numbers import ShownAttribute
from standwise.report.remarks import Remark, amounts_with_site_errors, in_words, weak_spots
from standwise.report.stand_sheets import MAX_SHEETS, has_cautions
from standwise.report.stand_table import stand_figures
from standwise.report.stock_table import StockLayout

_NO_BREAK = "\u00a0"


class Finding(NamedTuple):
    """One paragraph of the verdict."""

    subject: str
    remarks: list[Remark]


def verdict(
    content: Content, attributes: list[ShownAttribute], layout: StockLayout
) -> list[Finding]:
    """Return the findings on the total, a stand, a species within a stand, and the check."""
    means = content.overall["mean"]
    estimated = [attribute for attribute in attributes if pd.notna(means[attribute.name])]
    if not estimated:
        text = (
            "Quote the figures of the cruise summary. They owe nothing to the model tested below."
            if content.cruise
            else "There is none to quote, as no area is mapped."
        )
        findings = {"The total": [Remark(text)]}
    else:
        main = next((attribute for attribute in estimated if attribute.has_total), estimated[0])
        findings = {
            "The total": [*_on_total(content, main), *_on_site_errors(content, estimated)],
            "A stand": _on_stands(content, main),
            "A species within a stand": _on_species(content, layout),
            "The independent check": _on_check(content, main, estimated),
        }
    findings["Where the model adds nothing"] = weak_spots(content, attributes)
    return [Finding(subject, remarks) for subject, remarks in findings.items() if remarks]


def _quoted(attribute: ShownAttribute, value: float, low: float, high: float) -> str:
    """Return a total, or else the mean of what has no total, with its interval and unit."""
    decimals, unit = attribute.decimals, attribute.unit
    if attribute.has_total:
        decimals, unit = int(attribute.total_decimals(value)), attribute.measure.total_unit or ""
    (text,) = with_intervals(value, low, high, decimals)
    return f"{text.replace('±', f' ±{_NO_BREAK}')} {unit}".strip()


def _on_total(content: Content, main: ShownAttribute) -> list[Remark]:
    """Say which total to quote. That is the map's, unless the check disagrees with it."""
    figure = "total" if main.has_total else "mean"
    row = content.overall.loc[main.name]
    of_map = _quoted(main, *row[[figure, f"{figure}_low", f"{figure}_high"]])
    if main.name in content.diagnostics.design_disagreements:
        assert content.design_check is not None
        check = content.design_check.set_index("attribute").loc[main.name]
        limits = interval_90(check["total"], check["total_se"], main.lowest)
        text = (
            f"For {main.in_sentence}, the map's total is in doubt. Until the cause is found, quote "
            f"that of the independent check: {_quoted(main, check['total'], *limits)}."
        )
        return [Remark(text, is_warning=True), Remark(f"The map gives {of_map}.")]
    remarks = [
        Remark(f"Quote the {figure}s of the summary. For {main.in_sentence} that is {of_map}."),
        Remark("The truth should lie within such an interval nine times in ten."),
    ]
    if content.dates.has_long_lag:
        text = f"Quote them as of {content.dates.as_of}, and not as of the flight."
        remarks.append(Remark(text, is_warning=True))
    share = content.diagnostics.mapped_share
    if share is not None and not share.is_complete:
        remarks.append(Remark("Only the mapped part of the stands is counted.", is_warning=True))
    accuracy = content.diagnostics.accuracy.get(main.name)
    if accuracy and accuracy.covers_too_seldom:
        text = "The test plots suggest that this interval is too narrow."
        remarks.append(Remark(text, is_warning=True))
    if content.diagnostics.extrapolates_much:
        text = "Much of the land is unlike the plots, so the error may be larger."
        remarks.append(Remark(text, is_warning=True))
    return remarks


def _on_site_errors(content: Content, attributes: list[ShownAttribute]) -> list[Remark]:
    """Name the totals whose intervals leave out a published site error."""
    amounts = amounts_with_site_errors(content, attributes)
    text = "For {}, quote the wider interval below, which has the tree equations' site error."
    return [Remark(text.format(amounts))] if amounts else []


def _typical_interval(figures: pd.DataFrame) -> str | None:
    """Return the median interval of some means in percent, or None if none has one.

    It has their median width, as in the summary, and is as lopsided as they usually are.
    """
    sides = sides_pct(figures).dropna()
    if not len(sides):
        return None
    margin, lean = sides.mean(axis=1).median(), (sides["above"] - sides["below"]).median() / 2
    return relative_interval(max(margin - lean, 0), margin + lean).replace("± ", f"±{_NO_BREAK}")


def _on_stands(content: Content, main: ShownAttribute) -> list[Remark]:
    """Say how wide the interval of a typical stand is, and how many stands have cautions."""
    if content.stands is None or len(content.stands) < 2:
        return []
    if (typical := _typical_interval(stand_figures(content, main))) is None:
        return []
    text = f"For the {main.in_sentence} of a single stand, a typical interval is {typical}"
    whole = _typical_interval(content.overall.loc[[main.name]])
    text += f", against {whole} for all stands together." if whole else "."
    if count := int(has_cautions(content.stands).sum()):
        text += f" Of the {len(content.stands):,} stands, {count:,} "
        text += "has cautions of its own." if count == 1 else "have cautions of their own."
    return [Remark(text)]


def _on_species(content: Content, layout: StockLayout) -> list[Remark]:
    """Say how wide the intervals of a typical stand's two main species are."""
    stock, stands, amount = content.stock, content.stands, layout.divided
    if stock is None or stands is None or amount is None or not layout.species:
        return []
    advice = (
        "Species are borrowed from similar plots, so take them as a guide, and cruise a stand "
        "before you sell it by species."
    )
    if len(stands) > MAX_SHEETS:  # The report then has only part of the stands' stock.
        return [Remark(f"This is less certain than the stand's total. {advice}")]
    is_chosen = (stock["attribute"] == amount.name) & (stock["level"] == "stand")
    entries = stock[is_chosen & (stock["size"] == ALL) & ~stock["species"].isin([ALL, OTHER])]
    rank = entries.groupby("area", observed=True)["mean"].rank(method="first", ascending=False)
    first, second = (_typical_interval(entries[rank == place]) for place in (1, 2))
    if first is None:
        return []
    text = f"For the {amount.in_sentence} of a stand's main species, a typical interval is {first}"
    text += f", and for its second species {second}." if second else "."
    return [Remark(f"{text} {advice}")]


def _on_check(
    content: Content, main: ShownAttribute, attributes: list[ShownAttribute]
) -> list[Remark]:
    """Say whether the check agreed with the map, and what follows from that."""
    if content.design_check is None or content.design_check.empty:
        text = (
            "There is none, as that takes plots that are a random sample of this land. So the "
            "totals rely on the model being right for the land between the plots."
        )
        return [Remark(text)]
    check = content.design_check.set_index("attribute")["mean"]
    text = "The plots are a random sample, which gives a check that does not rely on the model."
    if main.name in check:
        text += (
            f" For {main.in_sentence} it gives {main.with_unit(check[main.name])}, and the map "
            f"{main.text(content.overall['mean'][main.name])}."
        )
    disagreements = content.diagnostics.design_disagreements
    disputed = [
        attribute.in_sentence for attribute in attributes if attribute.name in disagreements
    ]
    limit = limit_of_check(content.dates)
    limits = [Remark(limit, is_warning=content.dates.has_long_lag)] if limit else []
    if not disputed:
        text += (
            " The two agree for every amount. The check is not a better estimate, even where its "
            "interval is narrower."
        )
        return [Remark(text), *limits]
    warning = (
        f"They differ by more than chance for {in_words(disputed)}, where the map may be biased. "
        "There, prefer the corrected mean below."
    )
    return [Remark(text), Remark(warning, is_warning=True), *limits]


def limit_of_check(dates: InventoryDates) -> str:
    """Return a sentence on what the check cannot show because of the dates, or else no text."""
    if dates.is_projected:
        return (
            f"The check and the map rest on the same trees, grown to {dates.as_of}, so the check "
            "does not test that growth."
        )
    if dates.has_long_lag:
        return (
            f"The check and the map rest on the same plots, and both describe {dates.as_of}. The "
            "check says nothing of the forest at the time of the flight."
        )
    return ""
