"""Summarise a command's results in a few lines for the terminal."""

import pandas as pd

from standwise.inventory.validation import DELIVERED
from standwise.report.numbers import number
from standwise.workflow.inputs.checks import describe_unused_plots
from standwise.workflow.results import Results


def summary(results: Results) -> str:
    """Return the notes, the unused plots, the accuracy, the cautions and the totals as text."""
    notes = (note for note in results.notes if note not in results.cautions)
    parts = ["\n".join(f"Note: {note}" for note in notes)]
    if "validation" in results.tables:
        parts += [_left_out(results), _accuracy(results)]
    parts.append("\n".join(f"Caution: {caution}" for caution in results.cautions))
    if "totals" in results.tables:
        parts += [
            results.dates.sentences,
            results.dates.growth.get("description", ""),
            _totals(results.totals),
            _change(results.change) if "change" in results.tables else "",
            f"The report is {results.report}",
        ]
    else:
        parts.append(f"The tables are in {results.folder}")
    return "\n\n".join(part for part in parts if part)


def _left_out(results: Results) -> str:
    """Return lines on the plots that were left out of the model."""
    return "\n".join(
        describe_unused_plots(results.tables["plot_metrics"].set_index("plot_id")["status"])
    )


def _accuracy(results: Results) -> str:
    """Return a table of each model's relative RMSE by attribute.

    With trees, a last row has the index H, which scores the predicted diameter distributions.
    """
    scores = results.validation
    table = scores.set_index(["attribute", "model"])["rmse_pct"].unstack(sort=False)
    table = table.map(lambda value: f"{value:.1f}%" if pd.notna(value) else "")
    if (diameters := results.tables.get("validation_diameters")) is not None:
        index_h = diameters[diameters["trees"] == "all"].set_index("model")["H"].dropna()
        table.loc["diameters (H)"] = index_h.map("{:.2f}".format)
    plots = scores.loc[scores["model"] == DELIVERED, "n"].max()
    return f"Held-out RMSE on {plots} plots\n{_table_text(table.fillna(''))}"


def _totals(totals: pd.DataFrame) -> str:
    """Return a table of the whole area's means and totals, or "" if nothing is mapped."""
    whole = totals[totals["area"] == "all"].set_index("attribute").dropna(subset="mean")
    if whole.empty:
        return ""
    if (whole["mapped_pct"] == 0).all():
        return _cruise(whole)
    table = pd.DataFrame(
        {
            name: [
                _with_interval(row[name], row[f"{name}_low"], row[f"{name}_high"], row[unit])
                for _, row in whole.iterrows()
            ]
            for name, unit in (("mean", "unit"), ("total", "total_unit"))
        },
        whole.index,
    )
    area = _area(whole, "mapped_pct")
    return f"The mapped area ({area}), with 90% intervals\n{_table_text(table)}"


def _change(change: pd.DataFrame) -> str:
    """Return a table of the whole area's mean change, growth and removals, or "" without any."""
    whole = change[change["level"] == "all"].dropna(subset="change")
    if whole.empty:
        return ""
    rows = {}
    for _, row in whole.iterrows():
        label = f"{row['attribute']} ({row['unit']})" if row["unit"] else row["attribute"]
        decimals = _decimals(max(abs(row["earlier"]), abs(row["later"])))
        rows[label] = {
            name: "{} ({} to {})".format(
                *(f"{row[name + ending]:z,.{decimals}f}" for ending in ("", "_low", "_high"))
            )
            for name in ("change", "growth", "removed")
        }
    heading = f"The change since the earlier flight ({_area(whole, 'compared_pct')})"
    return f"{heading}, with 90% intervals\n{_table_text(pd.DataFrame(rows).T)}"


def _area(whole: pd.DataFrame, share_column: str) -> str:
    """Return the size of the land that the rows describe, and its share unless that is all."""
    first = whole.iloc[0]  # Every attribute's row has the same area.
    area = (
        f"{first['area_acres']:,.1f} acres"
        if "area_acres" in first
        else f"{first['area_ha']:,.1f} ha"
    )
    share_pct = round(first[share_column], 1)
    return area if share_pct >= 100 else f"{area}, {share_pct:g}% of the whole"


def _cruise(whole: pd.DataFrame) -> str:
    """Return a table of the means of the plots alone, and of the totals if the area is known."""
    columns = {}
    for name, unit in (("mean", "unit"), ("total", "total_unit")):
        figures = whole[[name, f"{name}_low", f"{name}_high", unit]].dropna(subset=name)
        if len(figures):
            columns[name] = {
                attribute: f"{number(value)} ({number(low)} to {number(high)}) {text}".strip()
                for attribute, value, low, high, text in figures.itertuples()
            }
    table = pd.DataFrame(columns).fillna("")
    return f"From the plots alone, with 90% intervals\n{_table_text(table)}"


def _with_interval(value: float, low: float, high: float, unit: str) -> str:
    """Format a value with its unit and its interval."""
    if pd.isna(value):
        return ""
    decimals = _decimals(value)
    with_unit = f"{value:,.{decimals}f} {unit}".strip()
    return f"{with_unit} ({low:,.{decimals}f} to {high:,.{decimals}f})"


def _decimals(value: float) -> int:
    """Return the number of decimals that suits a value of this size."""
    if abs(value) >= 100:
        return 0
    return 1 if abs(value) >= 1 else 3


def _table_text(table: pd.DataFrame) -> str:
    """Return a table as aligned text, without the names of its axes."""
    return table.rename_axis(index=None, columns=None).to_string(col_space=11)
