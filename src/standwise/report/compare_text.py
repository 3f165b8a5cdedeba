"""Write a comparison of models as plain-text tables.

``scores`` is always the part of ``Comparison.scores`` that belongs to one table. The *criterion* is
the score that ranks the models: the *index H*, which is the share of the variation in the plots'
diameter distributions that a model explains, or else the mean R² of the attributes. A model is
*within noise* of the best if a permutation test cannot rule out that it is as good.

A ``ScoreTable`` names the settings that vary along its ``rows`` and its ``columns``. There are
three layouts:

- With a setting as columns, each cell is one model's criterion (``_criterion_rows``).
- With methods as rows, each method has a line of scores for each attribute (``_method_rows``).
- Otherwise each model has one line, with several scores (``_score_rows``).

The *responses* of a k-NN model are the attributes from which it learns its distance.
"""

import math
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import pandas as pd

from standwise.models.comparison.candidates import Comparison, Names, ScoreTable
from standwise.report.numbers import decimals_for

WIDTH = 100
MAX_NAMES = 8
"""A longer list of names is cut short in a label."""
MAX_SPELLED_PREDICTORS = 4
"""Sets of up to this many predictors are always listed in full."""
MAX_ATTRIBUTE_COLUMNS = 5
CRITERIA = {"H": "H", "mean_r2": "mean R2"}
SETTINGS = ("k", "weights", "predictors", "responses", "strata")

Rows = list[list[str]]
"""The cells of a table as text, row by row, with the headings first."""


def comparison_text(comparison: Comparison) -> str:
    """Return the text of ``compare.txt``: an introduction, the notes, and every table."""
    meaning = (
        "H is the share of the variation in diameter distributions that a model explains."
        if comparison.criterion == "H"
        else "There are no trees, so models are ranked by R2, averaged over the attributes."
    )
    opening = (
        f"{comparison.plots} plots, leaving out {comparison.scheme}. {meaning} A * marks the best, "
        "and ~ those within noise of it: the plots cannot rule them out at 95% confidence."
    )
    blocks = [
        _table_text(comparison, table, scores) for table, scores in comparison.scored_tables()
    ]
    return "\n\n".join([_wrap_paragraphs([opening, *comparison.notes]), *blocks]) + "\n"


def label(setting: str, value: Any) -> str:
    """Return a setting's value in a few words.

    >>> label("responses", ("stems", "stems:oak", "stems:pine:>36", "volume"))
    'stems (all, oak, pine >36), volume'
    """
    if setting == "strata":
        return value or "none"
    if not isinstance(value, tuple):
        return "" if pd.isna(value) else str(value)
    if len(value) > MAX_NAMES:
        return f"{', '.join(value[:3])} and {len(value) - 3} more"
    # A name such as "stems:pine:>36" is an attribute, and after the colon a subset of the trees.
    words = []
    for attribute, names in groupby(value, lambda name: name.split(":")[0]):
        subsets = [name.partition(":")[2].replace(":", " ") or "all" for name in names]
        words.append(attribute if subsets == ["all"] else f"{attribute} ({', '.join(subsets)})")
    return ", ".join(words)


def row_labels(table: ScoreTable, scores: pd.DataFrame) -> pd.DataFrame:
    """Return the text that labels each row, with a column for each of the table's row settings."""
    labels = pd.DataFrame(
        {setting: [label(setting, value) for value in scores[setting]] for setting in table.rows}
    )
    if "predictors" in labels:
        labels["predictors"] = _predictor_labels(list(scores["predictors"]))
    if "responses" in labels:
        labels["responses"] = labels["responses"].replace("", "no responses")
    return labels.set_axis(scores.index)


def _predictor_labels(sets: list[Names]) -> list[str]:
    """Label sets of predictors. Long sets that each lack one name read "all but" that name."""
    longest = max(sets, key=len)
    lack_at_most_one = all(
        set(names) <= set(longest) and len(names) >= len(longest) - 1 for names in sets
    )
    if len(longest) <= MAX_SPELLED_PREDICTORS or not lack_at_most_one:
        return [", ".join(names) for names in sets]
    omitted = [", ".join(set(longest) - set(names)) for names in sets]
    return [f"all but {name}" if name else label("predictors", longest) for name in omitted]


def _table_text(comparison: Comparison, table: ScoreTable, scores: pd.DataFrame) -> str:
    """Return one table's title, rows and closing remarks."""
    title, label_columns = table.title, len(table.rows)
    if table.columns:
        title = f"{table.title}: {CRITERIA[comparison.criterion]}"
        rows = _criterion_rows(comparison, table, scores)
    elif table.rows == ("method",):
        rows = _method_rows(comparison, scores)
        label_columns = 3  # the method, its criterion and the attribute
    else:
        rows = _score_rows(comparison, table, scores)
    remarks = [
        *_settings_sentences(table, scores),
        *_forest_folds_sentences(comparison, scores),
        *table.remarks,
    ]
    footer = _wrap_paragraphs([" ".join([*remarks, _noise_sentence(scores)])])
    return "\n".join([title, "", *_align_columns(rows, label_columns), "", footer])


def _criterion_rows(comparison: Comparison, table: ScoreTable, scores: pd.DataFrame) -> Rows:
    """Return a table in which every cell holds one model's criterion."""
    (column_setting,) = table.columns
    columns = list(scores[column_setting].unique())
    scores = _repeat_for_response_sets(table, scores)
    labels = row_labels(table, scores)
    shows_plots = "trees" in table.rows  # each set of trees has its own number of plots
    plots_heading = ["n"] if shows_plots else []
    # The space after a heading stands above the mark that follows each score.
    rows = [[*table.rows, *plots_heading, *(f"{name} " for name in columns)]]
    for _, group in scores.groupby(list(table.rows), sort=False, dropna=False):
        cells = {
            row[column_setting]: _format_criterion(row, comparison) for _, row in group.iterrows()
        }
        plots = [str(int(group["n"].iloc[0]))] if shows_plots else []
        values = [cells.get(name, "") for name in columns]
        rows.append([*labels.loc[group.index[0]], *plots, *values])
    return rows


def _repeat_for_response_sets(table: ScoreTable, scores: pd.DataFrame) -> pd.DataFrame:
    """Repeat the models whose distance uses no responses on every response set's row.

    The table then has no gaps.
    """
    ignores_responses = scores["responses"].map(len) == 0
    if "responses" not in table.rows or not ignores_responses.any():
        return scores
    sets = scores.loc[~ignores_responses, ["responses"]].drop_duplicates()
    repeated = scores[ignores_responses].drop(columns="responses").merge(sets, how="cross")
    return pd.concat([scores[~ignores_responses], repeated], ignore_index=True)


def _score_rows(comparison: Comparison, table: ScoreTable, scores: pd.DataFrame) -> Rows:
    """Return a table with a row for each model and a column for each of several scores."""
    # Each column of the scores that is shown has a heading and a number of decimals.
    formats = {"I": ("I", 3), "p_value": ("p", 4)} if comparison.criterion == "H" else {}
    for name in list(comparison.attributes)[:MAX_ATTRIBUTE_COLUMNS]:
        formats[f"{name}_rmse_pct"] = (f"{name} RMSE%", 1)
    headings = [heading for heading, _ in formats.values()]
    rows = [[*table.rows, f"{CRITERIA[comparison.criterion]} ", *headings]]
    for (_, row), names in zip(scores.iterrows(), row_labels(table, scores).values, strict=True):
        numbers = [
            _format_number(row.get(column, math.nan), decimals)
            for column, (_, decimals) in formats.items()
        ]
        rows.append([*names, _format_criterion(row, comparison), *numbers])
    return rows


def _method_rows(comparison: Comparison, scores: pd.DataFrame) -> Rows:
    """Return the table of methods, with a row for each method and attribute."""
    criterion = CRITERIA[comparison.criterion]
    rows = [["method", criterion, "attribute", "RMSE", "RMSE%", "bias", "R2", "SRB", "PIC90"]]
    for name, (_, row) in zip(method_labels(scores), scores.iterrows(), strict=True):
        leading_cells = [name, _format_criterion(row, comparison)]
        for attribute, measure in comparison.attributes.items():
            decimals = decimals_for(scores[f"{attribute}_rmse"])
            decimals_by_score = {
                "rmse": decimals,
                "rmse_pct": 1,
                "bias": decimals,
                "r2": 2,
                "srb": 2,
                "pic90": 2,
            }
            numbers = [
                _format_number(row[f"{attribute}_{kind}"], places)
                for kind, places in decimals_by_score.items()
            ]
            rows.append([*leading_cells, f"{attribute} {measure.unit}".rstrip(), *numbers])
            leading_cells = ["", ""]
    return rows


def method_labels(scores: pd.DataFrame) -> list[str]:
    """Return each row's method, numbered if it was tried on several sets of predictors."""
    number = scores.groupby("method").cumcount() + 1
    repeated = scores["method"].duplicated(keep=False)
    return list(scores["method"].mask(repeated, scores["method"] + " " + number.astype(str)))


def _settings_sentences(table: ScoreTable, scores: pd.DataFrame) -> list[str]:
    """Return sentences that give the settings which the table's rows and columns do not show."""
    if table.rows == ("method",):
        methods_by_settings = defaultdict(list)
        for name, (_, row) in zip(method_labels(scores), scores.iterrows(), strict=True):
            methods_by_settings[_describe_settings(row, ("distance", *SETTINGS))].append(name)
        return [
            f"For {' and '.join(names)}: {text}."
            for text, names in methods_by_settings.items()
            if text
        ]
    fixed = [name for name in SETTINGS if name not in table.rows]
    # Some distances use no responses, so describe a model that has them.
    example = scores.loc[scores["responses"].map(len).idxmax()]
    description = _describe_settings(example, fixed)
    return [f"With {description}."] if description else []


def _describe_settings(row: pd.Series, settings: Sequence[str]) -> str:
    """List those of the settings that have a value in this row, as in "k 3; strata site"."""
    given = [name for name in settings if row[name] is not pd.NA and row[name]]
    return "; ".join(f"{name} {label(name, row[name])}" for name in given)


def _forest_folds_sentences(comparison: Comparison, scores: pd.DataFrame) -> list[str]:
    """Return a sentence if the forest distance used fewer folds than the other models."""
    folds = scores.loc[scores["distance"] == "forest", "folds"]
    if len(folds) and folds.iloc[0] < comparison.scores["folds"].max():
        return [f"The forest distance is slower, and uses {folds.iloc[0]} folds."]
    return []


def _noise_sentence(scores: pd.DataFrame) -> str:
    """Return a sentence on how many of the models are within noise of the best."""
    rivals = scores[~scores["best"]]
    within_noise = int(rivals["within_noise"].sum())
    qualifier = " for the same trees" if scores["trees"].nunique() > 1 else ""
    if rivals.empty:
        return ""
    if within_noise == len(rivals):
        return f"All differences from the best{qualifier} are within noise."
    if within_noise == 0:
        return f"The best{qualifier} is ahead of every other by more than noise."
    return f"Within noise of the best{qualifier}: {within_noise} of the other {len(rivals)}."


def _format_criterion(row: pd.Series, comparison: Comparison) -> str:
    """Return a model's criterion, marked * if it is the best and ~ if within noise of the best."""
    if math.isnan(row[comparison.criterion]):
        return "- "
    mark = " "
    if row["best"]:
        mark = "*"
    elif row["within_noise"]:
        mark = "~"
    return f"{row[comparison.criterion]: z.2f}{mark}"


def _format_number(value: float, decimals: int) -> str:
    return "-" if math.isnan(value) else f"{value:z.{decimals}f}"


def _align_columns(rows: Rows, label_columns: int) -> list[str]:
    """Return the table's lines, with a rule under the headings.

    The first ``label_columns`` columns are aligned to the left, and the rest to the right.
    """
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    ruled = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return [
        "  ".join(
            cell.ljust(width) if position < label_columns else cell.rjust(width)
            for position, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in ruled
    ]


def _wrap_paragraphs(paragraphs: list[str]) -> str:
    return "\n".join(textwrap.fill(text, WIDTH, break_on_hyphens=False) for text in paragraphs)
