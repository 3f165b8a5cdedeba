"""A comparison as plain-text tables."""

import math
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import pandas as pd

from standwise.models.comparison.candidates import Comparison, ScoreTable
from standwise.report.numbers import decimals_for

WIDTH = 100
MOST_NAMES = 8
MOST_ATTRIBUTE_COLUMNS = 5
CRITERIA = {"H": "H", "mean_r2": "mean R2"}
SETTINGS = ("k", "weights", "predictors", "responses", "strata")

Rows = list[list[str]]


def comparison_text(comparison: Comparison) -> str:
    """Every table, with what it holds fixed and how many of its differences are noise."""
    meaning = (
        "H is the share of the variation in diameter distributions that a model explains."
        if comparison.criterion == "H"
        else "There are no trees, so models are ranked by R2, averaged over the attributes."
    )
    opening = (
        f"{comparison.plots} plots, leaving out {comparison.scheme}. {meaning} A * marks the best, "
        "and ~ those within noise of it: the plots cannot rule them out at 95% confidence."
    )
    blocks = [_block(comparison, table, scores) for table, scores in comparison.scored_tables()]
    return "\n\n".join([_wrapped([opening, *comparison.notes]), *blocks]) + "\n"


def label(setting: str, value: Any) -> str:
    """A setting's value in a few words.

    >>> label("responses", ("stems", "stems:oak", "stems:pine:>36", "volume"))
    'stems (all, oak, pine >36), volume'
    """
    if setting == "strata":
        return value or "none"
    if not isinstance(value, tuple):
        return "" if pd.isna(value) else str(value)
    if len(value) > MOST_NAMES:
        return f"{', '.join(value[:3])} and {len(value) - 3} more"
    words = []
    for attribute, named in groupby(value, lambda name: name.split(":")[0]):
        parts = [name.partition(":")[2].replace(":", " ") or "all" for name in named]
        words.append(attribute if parts == ["all"] else f"{attribute} ({', '.join(parts)})")
    return ", ".join(words)


def row_labels(table: ScoreTable, scores: pd.DataFrame) -> pd.DataFrame:
    """Text for the settings that name each row. Sets that differ by one name say so."""
    labels = pd.DataFrame({name: [label(name, v) for v in scores[name]] for name in table.rows})
    if "predictors" in labels:
        sets = list(dict.fromkeys(scores["predictors"]))
        whole = max(sets, key=len)
        if len(whole) > 4 and all(set(s) <= set(whole) and len(s) >= len(whole) - 1 for s in sets):
            lacking = (", ".join(set(whole) - set(names)) for names in scores["predictors"])
            labels["predictors"] = [f"all but {n}" if n else label("", whole) for n in lacking]
        else:
            labels["predictors"] = [", ".join(names) for names in scores["predictors"]]
    if "responses" in labels:
        labels["responses"] = labels["responses"].replace("", "no responses")
    return labels.set_axis(scores.index)


def _block(comparison: Comparison, table: ScoreTable, scores: pd.DataFrame) -> str:
    if table.columns:
        title = f"{table.title}: {CRITERIA[comparison.criterion]}"
        rows, left = _grid(comparison, table, scores), len(table.rows)
    elif table.rows == ("method",):
        title, rows, left = table.title, _by_attribute(comparison, scores), 3
    else:
        title, rows, left = table.title, _side_by_side(comparison, table, scores), len(table.rows)
    remarks = [*_settings(table, scores), *_forest_folds(comparison, scores), *table.remarks]
    lines = [title, "", *_aligned(rows, left), "", _wrapped([" ".join([*remarks, _noise(scores)])])]
    return "\n".join(lines)


def _grid(comparison: Comparison, table: ScoreTable, scores: pd.DataFrame) -> Rows:
    across = list(scores[table.columns[0]].unique())
    scores = _beside_every_response_set(table, scores)
    labels = row_labels(table, scores)
    counted = "trees" in table.rows
    rows = [[*table.rows, *["n"] * counted, *(f"{name} " for name in across)]]
    for _, group in scores.groupby(list(table.rows), sort=False, dropna=False):
        cells = {row[table.columns[0]]: _marked(row, comparison) for _, row in group.iterrows()}
        plots = [str(int(group["n"].iloc[0]))] * counted
        rows.append([*labels.loc[group.index[0]], *plots, *(cells.get(n, "") for n in across)])
    return rows


def _beside_every_response_set(table: ScoreTable, scores: pd.DataFrame) -> pd.DataFrame:
    """Distances that ignore responses are shown on each set's row, which leaves no gaps."""
    unsteered = scores["responses"].map(len) == 0
    if "responses" not in table.rows or not unsteered.any():
        return scores
    sets = scores.loc[~unsteered, ["responses"]].drop_duplicates()
    repeated = scores[unsteered].drop(columns="responses").merge(sets, how="cross")
    return pd.concat([scores[~unsteered], repeated], ignore_index=True)


def _side_by_side(comparison: Comparison, table: ScoreTable, scores: pd.DataFrame) -> Rows:
    shown = {"I": ("I", 3), "p_value": ("p", 4)} if comparison.criterion == "H" else {}
    for name in list(comparison.attributes)[:MOST_ATTRIBUTE_COLUMNS]:
        shown[f"{name}_rmse_pct"] = (f"{name} RMSE%", 1)
    headings = [heading for heading, _ in shown.values()]
    rows = [[*table.rows, f"{CRITERIA[comparison.criterion]} ", *headings]]
    for (_, row), names in zip(scores.iterrows(), row_labels(table, scores).values, strict=True):
        numbers = [_number(row.get(column, math.nan), n) for column, (_, n) in shown.items()]
        rows.append([*names, _marked(row, comparison), *numbers])
    return rows


def _by_attribute(comparison: Comparison, scores: pd.DataFrame) -> Rows:
    criterion = CRITERIA[comparison.criterion]
    rows = [["method", criterion, "attribute", "RMSE", "RMSE%", "bias", "R2", "SRB", "PIC90"]]
    for name, (_, row) in zip(method_labels(scores), scores.iterrows(), strict=True):
        lead = [name, _marked(row, comparison)]
        for attribute, measure in comparison.attributes.items():
            decimals = decimals_for(scores[f"{attribute}_rmse"])
            kinds = {
                "rmse": decimals,
                "rmse_pct": 1,
                "bias": decimals,
                "r2": 2,
                "srb": 2,
                "pic90": 2,
            }
            numbers = [_number(row[f"{attribute}_{kind}"], n) for kind, n in kinds.items()]
            rows.append([*lead, f"{attribute} {measure.unit}".rstrip(), *numbers])
            lead = ["", ""]
    return rows


def method_labels(scores: pd.DataFrame) -> list[str]:
    """Methods by name, and numbered where one was tried on several sets of predictors."""
    turn = scores.groupby("method").cumcount() + 1
    repeated = scores["method"].duplicated(keep=False)
    return list(scores["method"].mask(repeated, scores["method"] + " " + turn.astype(str)))


def _settings(table: ScoreTable, scores: pd.DataFrame) -> list[str]:
    """Sentences on what the table's rows and columns do not show."""
    if table.rows == ("method",):
        alike = defaultdict(list)
        for name, (_, row) in zip(method_labels(scores), scores.iterrows(), strict=True):
            alike[_described(row, ("distance", *SETTINGS))].append(name)
        return [f"For {' and '.join(names)}: {text}." for text, names in alike.items() if text]
    fixed = [name for name in SETTINGS if name not in table.rows]
    fullest = scores.loc[scores["responses"].map(len).idxmax()]
    return [f"With {described}."] if (described := _described(fullest, fixed)) else []


def _described(row: pd.Series, settings: Sequence[str]) -> str:
    given = [name for name in settings if row[name] is not pd.NA and row[name]]
    return "; ".join(f"{name} {label(name, row[name])}" for name in given)


def _forest_folds(comparison: Comparison, scores: pd.DataFrame) -> list[str]:
    folds = scores.loc[scores["distance"] == "forest", "folds"]
    if len(folds) and folds.iloc[0] < comparison.scores["folds"].max():
        return [f"The forest distance is slower, and uses {folds.iloc[0]} folds."]
    return []


def _noise(scores: pd.DataFrame) -> str:
    rivals = scores[~scores["best"]]
    close = int(rivals["within_noise"].sum())
    each = " for the same trees" if scores["trees"].nunique() > 1 else ""
    if rivals.empty:
        return ""
    if close == len(rivals):
        return f"All differences from the best{each} are within noise."
    if close == 0:
        return f"The best{each} is ahead of every other by more than noise."
    return f"Within noise of the best{each}: {close} of the other {len(rivals)}."


def _marked(row: pd.Series, comparison: Comparison) -> str:
    if math.isnan(row[comparison.criterion]):
        return "- "
    mark = "*" if row["best"] else "~" if row["within_noise"] else " "
    return f"{row[comparison.criterion]: z.2f}{mark}"


def _number(value: float, decimals: int) -> str:
    return "-" if math.isnan(value) else f"{value:z.{decimals}f}"


def _aligned(rows: Rows, left: int) -> list[str]:
    """Columns padded to one width: the first few to the left, and numbers to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    ruled = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return [
        "  ".join(
            cell.ljust(width) if place < left else cell.rjust(width)
            for place, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in ruled
    ]


def _wrapped(paragraphs: list[str]) -> str:
    return "\n".join(textwrap.fill(text, WIDTH, break_on_hyphens=False) for text in paragraphs)
