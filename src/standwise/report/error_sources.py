"""Make the tables of where the totals' errors come from, and of what more field work would gain."""

from dataclasses import dataclass

import pandas as pd

from standwise.report.content import Content
from standwise.report.intervals import relative_interval, sides_pct, with_intervals
from standwise.report.numbers import ShownAttribute, attributes_of, percent
from standwise.report.tables import Table

SOURCE_NAMES = {
    "plots": "Having only a sample of plots",
    "local": "What the lidar cannot see in each place",
    "method": "The choice of mapping method",
    "tree_lists": "Matching tree lists to the maps",
    "extrapolation": "Land unlike the plots",
    "heights": "Tree heights that were not measured",
    "equations": "The tree equations' stated errors",
    "growth": "Growing the plots to another year",
}
_MIN_SHARE_PCT = 0.01
"""A source with no larger share of any total's variance gets no row."""


@dataclass(frozen=True)
class ErrorTables:
    """The tables of the totals' errors. Any of them may have no rows."""

    shares: Table
    gains: Table
    site_errors: Table


def error_tables(content: Content, attributes: list[ShownAttribute]) -> ErrorTables | None:
    """Return tables with a column for each of these attributes that has a total, if any has."""
    if content.error_sources is None:
        return None
    sources = content.error_sources.dropna(subset="se_pct").set_index("attribute")
    amounts = [attribute for attribute in attributes if attribute.name in sources.index]
    if not amounts:
        return None
    shown = sources.loc[[amount.name for amount in amounts]]
    labels = [amount.label for amount in amounts]
    shares = [
        [name, *map(percent, shown[f"{source}_pct"])]
        for source, name in SOURCE_NAMES.items()
        if shown[f"{source}_pct"].max() > _MIN_SHARE_PCT
    ]
    return ErrorTables(
        shares=Table(["Share of the error due to", *labels], shares),
        gains=Table(["90% interval of the total", *labels], _gains(content, shown)),
        site_errors=_site_errors(content, sources),
    )


def _gains(content: Content, sources: pd.DataFrame) -> list[list[str]]:
    """Return rows of the totals' intervals now, and narrowed as their standard errors would be."""
    cases = {"Now": "se_pct", "With twice the plots": "se_pct_twice_the_plots"}
    if sources["heights_pct"].max() > _MIN_SHARE_PCT:
        cases["With twice the measured heights"] = "se_pct_twice_the_heights"
    now, rows = sides_pct(content.overall).loc[sources.index], []
    for label, column in cases.items():
        sides = now.mul(sources[column] / sources["se_pct"], axis=0).to_numpy()
        rows.append([label, *(relative_interval(below, above, 1) for below, above in sides)])
    return rows


def _site_errors(content: Content, sources: pd.DataFrame) -> Table:
    """Return each total whose equation has a published site error, without and with that error."""
    header, rows = ["Total", "As in this report", "With the site error"], []
    limits = sources.reindex(columns=["total_low_with_site_error", "total_high_with_site_error"])
    limits, overall = limits.dropna(), content.overall
    for amount in attributes_of(content):
        if amount.name in limits.index:
            row = overall.loc[amount.name]
            decimals = amount.total_decimals(row["total"])
            low, high = limits.loc[amount.name]
            with_site_error = with_intervals(row["total"], low, high, decimals)
            rows.append([amount.total_heading, *amount.total_texts(row), *with_site_error])
    return Table(header, rows)
