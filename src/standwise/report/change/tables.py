"""Make the tables of the change, as text that is ready to print.

A *balance* is the row of figures that leads from an area's earlier stock to its later one. Its
columns in the table of change start with the *prefix* ``total_``, or with none for the means.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from standwise.estimation.diagnostics import MIN_STAND_MAPPED_PCT, margin_90
from standwise.notes import listing
from standwise.report.change.map import KINDS, LISTED_DISTURBANCES
from standwise.report.content import ChangeContent, Content
from standwise.report.intervals import MISSING, includes_zero, with_intervals
from standwise.report.numbers import ShownAttribute, decimals_for, number, percent
from standwise.report.tables import Table

TOTAL = "total_"
_MIN_SEASONS_FOR_RATE = 0.9
"""Growth per year is given only if the flights are about a whole growing season apart, or more."""
LISTED_STANDS = 5
_MAX_GROUP_ROWS = 40
"""If the groups would take more rows, they get only the main amount."""
_NAMED_STANDS = 3
_MIN_NAMED_SHARE = 0.05
"""A stand is named as the place of a disturbance if it holds this share of it."""
_BALANCE = ("earlier", "growth", "removed", "later", "change")
_DIRECTION = "Gain or loss"


class YearlyGrowth(NamedTuple):
    """A mean growth per year with its limits, and the decimals with which they are shown."""

    rate: float
    low: float
    high: float
    decimals: int


def flight_names(change: ChangeContent) -> tuple[str, str] | None:
    """Return the years of the two flights, or None unless those are known and differ."""
    if change.earlier_dates is None or change.later_dates is None:
        return None
    earlier, later = (str(int(dates.year)) for dates in (change.earlier_dates, change.later_dates))
    return None if earlier == later else (earlier, later)


def decimals_of(rows: pd.DataFrame, amount: ShownAttribute, prefix: str) -> NDArray[np.int64]:
    """Return for each row the decimals that all the figures of its balance have."""
    if not prefix:
        return np.full(len(rows), amount.decimals)
    return amount.total_decimals(rows[["total_earlier", "total_later"]].abs().max(axis=1))


def yearly_growth(change: ChangeContent, amount: ShownAttribute) -> YearlyGrowth | None:
    """Return the whole area's mean growth per year, or None if the dates do not give it."""
    if not change.seasons >= _MIN_SEASONS_FOR_RATE:
        return None
    figures = change.overall.loc[amount.name, ["growth", "growth_low", "growth_high"]]
    rate, low, high = figures.to_numpy(float) / change.seasons
    return YearlyGrowth(rate, low, high, min(amount.decimals + 1, decimals_for([low, high])))


def total_table(change: ChangeContent, amounts: list[ShownAttribute]) -> Table:
    """Return the whole area's balance of each amount that has a total."""
    rows = [
        [amount.total_heading, *_balances(change.rows("all", amount.name), amount, TOTAL)[0]]
        for amount in amounts
        if amount.has_total
    ]
    return Table(["In all", *_balance_headings(change)], rows)


def mean_table(change: ChangeContent, amounts: list[ShownAttribute]) -> Table:
    """Return the whole area's balance of each amount's mean, with any growth per year."""
    header, rows = ["On average", *_balance_headings(change)], []
    if change.seasons >= _MIN_SEASONS_FOR_RATE:
        header.append("Growth per year")
    for amount in amounts:
        whole = change.rows("all", amount.name)
        rows.append([amount.heading, *_balances(whole, amount, "")[0]])
        if yearly := yearly_growth(change, amount):
            rows[-1] += with_intervals(*yearly)
    return Table(header, rows)


def group_table(change: ChangeContent, amounts: list[ShownAttribute], area_unit: str) -> Table:
    """Return each group's balance of the amounts. Only a group's first row names it."""
    groups = change.rows("group", amounts[0].name)
    if len(groups) * len(amounts) > _MAX_GROUP_ROWS:
        amounts = amounts[:1]
    prefix = TOTAL if amounts[0].has_total else ""
    balances = [_balances(change.rows("group", amount.name), amount, prefix) for amount in amounts]
    decimals, rows = decimals_for(groups["compared_area"]), []
    for name, area, *of_group in zip(
        groups["area"], groups["compared_area"], *balances, strict=True
    ):
        label = f"{name} ({number(area, decimals)} {area_unit})"
        for amount, balance in zip(amounts, of_group, strict=True):
            rows.append([label, amount.total_heading if prefix else amount.heading, *balance])
            label = ""
    return Table(["Group and land compared", "Amount", *_balance_headings(change)], rows, 2)


def stand_ranking(
    change: ChangeContent, amount: ShownAttribute, area_unit: str, sign: int
) -> Table:
    """Return the stands whose total changed most: upwards if ``sign`` is 1, and downwards if -1."""
    stands, prefix = change.rows("stand", amount.name), TOTAL if amount.has_total else ""
    sizes = sign * stands[f"{prefix}change"]
    stands = stands.loc[sizes[sizes > 0].nlargest(LISTED_STANDS).index]
    decimals = decimals_for(stands["compared_area"])
    header = ["Stand", f"Compared ({area_unit})", amount.unit or "Mean"]
    columns = [
        stands["area"].astype(str).tolist(),
        [number(area, decimals) for area in stands["compared_area"]],
        _texts(stands, "change", decimals_of(stands, amount, "")),
    ]
    if prefix:
        header.append(f"In all ({unit})" if (unit := amount.measure.total_unit) else "In all")
        columns.append(_texts(stands, "total_change", decimals_of(stands, amount, TOTAL)))
    columns.append(_directions(stands))
    return Table([*header, _DIRECTION], [list(row) for row in zip(*columns, strict=True)])


def disturbance_table(content: Content, amounts: list[ShownAttribute]) -> Table:
    """Return the largest disturbances, with their stands and what they lost."""
    assert content.change is not None
    largest = content.change.disturbances[:LISTED_DISTURBANCES]
    header = ["Disturbance"]
    names = zip(largest["disturbance_id"], largest["kind"], strict=True)
    columns = [[f"{position}.\N{NO-BREAK SPACE}{KINDS[kind].label}" for position, kind in names]]
    if content.stands is not None:
        header.append("In stands")
        columns.append([_stands_under(polygon, content) for polygon in largest.geometry])
    word_columns = len(header)
    header.append(f"Area ({content.measures['area'].unit})")
    columns.append([number(area, decimals_for(largest["area"])) for area in largest["area"]])
    for amount in (amount for amount in amounts if amount.has_total):
        removed = largest[f"{amount.name}_removed"].to_numpy(float)
        margin = margin_90(largest[f"{amount.name}_removed_se"].to_numpy(float))
        lows = np.maximum(removed - margin, amount.lowest)
        header.append(amount.total_heading)
        columns.append(
            with_intervals(removed, lows, removed + margin, amount.total_decimals(removed))
        )
    return Table(header, [list(row) for row in zip(*columns, strict=True)], word_columns)


def error_table(change: ChangeContent, amounts: list[ShownAttribute]) -> Table:
    """Return for the annex each total's growth, removals and net change, with standard errors."""
    header, rows = ["Total"], []
    for heading in ("Growth", "Removals", "Net change"):
        header += [heading, "Standard error"]
    for amount in (amount for amount in amounts if amount.has_total):
        whole = change.rows("all", amount.name)
        decimals, row = decimals_of(whole, amount, TOTAL), [amount.total_heading]
        for figure in ("total_growth", "total_removed", "total_change"):
            row += _texts(whole, figure, decimals)
            row.append(number(whole[f"{figure}_se"].iloc[0], int(decimals[0])))
        rows.append(row)
    return Table(header, rows)


def sheet_table(change: ChangeContent, amounts: list[ShownAttribute]) -> Table:
    """Return the table of a stand's sheet, with its headings and without its figures."""
    header = ["On average", *_balance_headings(change), "Net change in all"]
    return Table(header, [[amount.heading, *[""] * (len(header) - 1)] for amount in amounts])


def sheet_cells(content: Content, amounts: list[ShownAttribute]) -> list[str]:
    """Return for each stand a remark, which may be empty, and the figures of ``sheet_table``.

    They are joined by "|", which keeps the page small. A stand that is not compared has no figures.
    """
    change, stands = content.change, content.stands
    assert change is not None and stands is not None
    by_amount = []
    for amount in amounts:
        rows = change.rows("stand", amount.name)
        totals = _texts(rows, "total_change", decimals_of(rows, amount, TOTAL))
        balances = zip(_balances(rows, amount, ""), totals, strict=True)
        by_amount.append(["|".join([*balance, total]) for balance, total in balances])
    compared_pcts = change.rows("stand", amounts[0].name)["compared_pct"]
    cells = []
    for compared_pct, mapped_pct, *figures in zip(
        compared_pcts, stands["mapped_pct"], *by_amount, strict=True
    ):
        if not compared_pct > 0:
            cells.append("The earlier flight does not cover this stand, so its change is unknown.")
            continue
        remark = ""
        if compared_pct < min(MIN_STAND_MAPPED_PCT, mapped_pct - 1):
            remark = f"These figures describe the {percent(compared_pct)} that both flights cover."
        cells.append("|".join([remark, *figures]))
    return cells


def _balance_headings(change: ChangeContent) -> list[str]:
    """Return the headings of a balance."""
    years = flight_names(change)
    earlier, later = [f"Stock in {year}" for year in years or ()] or [
        "Earlier stock",
        "Later stock",
    ]
    return [earlier, "Growth", "Removals", later, "Net change", _DIRECTION]


def _balances(rows: pd.DataFrame, amount: ShownAttribute, prefix: str) -> list[list[str]]:
    """Return the texts of each row's balance."""
    decimals = decimals_of(rows, amount, prefix)
    columns = [_texts(rows, prefix + figure, decimals) for figure in _BALANCE]
    return [list(row) for row in zip(*columns, _directions(rows), strict=True)]


def _texts(rows: pd.DataFrame, figure: str, decimals: NDArray[np.int64]) -> list[str]:
    """Format one figure of each row, with its limits if it has any."""
    columns = rows.reindex(columns=[figure, f"{figure}_low", f"{figure}_high"])
    values, lows, highs = columns.to_numpy(float).T
    return with_intervals(values, lows, highs, decimals, is_change=figure.endswith("change"))


def _directions(rows: pd.DataFrame) -> list[str]:
    """Return for each row whether its interval shows a gain or a loss, or leaves that unclear."""
    low, high = rows["change_low"].to_numpy(float), rows["change_high"].to_numpy(float)
    cases = [(low == 0) & (high == 0), includes_zero(low, high), low > 0, high < 0]
    return np.select(cases, ["neither", "unclear", "gain", "loss"], MISSING).tolist()


def _stands_under(polygon: shapely.Geometry, content: Content) -> str:
    """Name the stands in which a disturbance mostly lies, from the largest share down."""
    assert content.stands is not None
    stands = content.stands.iloc[content.stands.sindex.query(polygon, predicate="intersects")]
    inside = shapely.intersection(shapely.make_valid(stands.geometry.to_numpy()), polygon)
    shares = pd.Series(shapely.area(inside) / polygon.area, stands["stand_id"])
    shares = shares.sort_values(ascending=False, kind="stable")
    return listing(shares.index[shares >= min(_MIN_NAMED_SHARE, shares.max() / 2)], _NAMED_STANDS)
