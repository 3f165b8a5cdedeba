"""Make the tables of the annex, from which a verifier can follow how the totals came about.

Coefficients are in the units that their equation takes, whatever the units of the report.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from standwise.report.content import Content
from standwise.report.error_sources import ErrorTables, error_tables
from standwise.report.intervals import MISSING
from standwise.report.numbers import ShownAttribute, number, percent
from standwise.report.tables import Table

CARBON_POOLS = ("biomass", "carbon", "co2e", "root_biomass", "snag_biomass")
MAX_LISTED_FILES = 60


@dataclass(frozen=True)
class ShownEquation:
    """An equation as the annex prints it."""

    gives: str
    source: str
    formula: str
    coefficients: Table


@dataclass(frozen=True)
class Annex:
    """What the annex shows, apart from the tables that the rest of the report has too."""

    totals: Table
    errors: ErrorTables | None
    equations: list[ShownEquation]
    other_sentences: list[str]
    """The sentences on the trees' quantities that go with no one equation."""
    height_curves: Table
    files: list[tuple[str, str]]
    """The name and fingerprint of each of the first input files."""


def annex(
    content: Content, attributes: list[ShownAttribute], leading: list[ShownAttribute]
) -> Annex:
    """Return the annex. Its sources of error are those of the carbon pools, if there are any."""
    pools = [attribute for attribute in attributes if attribute.name in CARBON_POOLS]
    labels = content.species_labels
    equations = [_shown_equation(equation, labels) for equation in content.equation_particulars]
    sources = {equation.source for equation in equations}
    return Annex(
        totals=_totals(content, attributes),
        errors=error_tables(content, pools or leading),
        equations=equations,
        other_sentences=[sentence for sentence in content.equations if sentence not in sources],
        height_curves=_height_curves(content),
        files=content.input_files[:MAX_LISTED_FILES],
    )


def _totals(content: Content, attributes: list[ShownAttribute]) -> Table:
    """Return the whole area's total and mean of each amount, from the map or else the cruise."""
    totals = content.cruise.totals if content.cruise else content.totals
    whole = totals[totals["area"] == "all"].dropna(subset="mean").set_index("attribute")
    rows = []
    for amount in attributes:
        if amount.has_total and amount.name in whole.index:
            row = whole.loc[amount.name]
            se_pct = 100 * row["mean_se"] / abs(row["mean"]) if row["mean"] else np.nan
            texts = [*amount.total_texts(row), *amount.mean_texts(row), percent(se_pct, 1)]
            rows.append([amount.total_heading, *texts])
    per_area = "Per acre" if content.measures["area"].unit == "acres" else "Per ha"
    return Table(["Amount", "Total", per_area, "Standard error"], rows)


def _shown_equation(equation: Mapping[str, Any], labels: Mapping[str, str]) -> ShownEquation:
    """Return an equation of ``equation_particulars``, with its coefficients as a table."""
    return ShownEquation(
        gives=", ".join(equation["gives"]),
        source=equation["source"],
        formula=equation["formula"],
        coefficients=_coefficient_table(equation["coefficients"], labels),
    )


def _coefficient_table(rows: Sequence[Mapping[str, Any]], labels: Mapping[str, str]) -> Table:
    """Return a table of unrounded coefficients. Species that have the same ones share a row."""
    names = list(dict.fromkeys(name for row in rows for name in row if name != "species"))
    species_of: dict[tuple[str, ...], list[str]] = {}
    for row in rows:
        texts = tuple(_coefficient_text(row.get(name)) for name in names)
        code = str(row.get("species", ""))
        species_of.setdefault(texts, []).append(labels.get(code, code))
    lines = [[", ".join(species) or MISSING, *texts] for texts, species in species_of.items()]
    return Table(["Species", *names], lines)


def _coefficient_text(value: Any) -> str:
    """Format a coefficient to twelve digits, which drops only the noise of converting units."""
    if value is None:
        return MISSING
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def _height_curves(content: Content) -> Table:
    """Return the counts of each species' measured and modelled heights, and its average curve."""
    header = ["Species", "Measured", "Their diameters (cm)", "Modelled", "Their diameters (cm)"]
    rows = []
    for curve in [] if content.height_curves is None else content.height_curves.itertuples():
        rows.append(
            [
                content.species_labels.get(curve.Index, curve.Index) or "Not recorded",
                number(curve.measured, 0),
                _span(curve.measured_min_cm, curve.measured_max_cm),
                number(curve.modelled, 0),
                _span(curve.modelled_min_cm, curve.modelled_max_cm),
                number(curve.a, 2),
                number(curve.b, 3),
            ]
        )
    return Table([*header, "a", "b"], rows)


def _span(least: float, most: float) -> str:
    """Format a range of diameters."""
    return MISSING if pd.isna(least) else f"{number(least, 0)} to {number(most, 0)}"
