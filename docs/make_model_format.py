"""Writes model-format.md from the declared keys: python docs/make_model_format.py"""

# ruff: noqa: E501
from pathlib import Path

from standwise.workflow.model_file import FORMAT_VERSION
from standwise.workflow.model_file.keys import MODEL
from standwise.workflow.model_file.values import records_in
from standwise.workflow.saved_cells import index

INTRODUCTION = f"""\
# The model file

`run` saves its model as `model.json`, which [`apply` and `load_model`](apply.md) open. This page lists
its keys, for anyone who wants to audit or archive a model. Every later release opens the file, and
gives the same maps from it. Files of formats 1 and 2 are converted to this format as they are opened.

The file is strict JSON in UTF-8, and nothing in it is ever executed. Figures are in SI units.

| Key | Holds |
|---|---|
| `format` | `standwise-model` |
| `format_version` | {FORMAT_VERSION} |
| `written_by` | The version of Standwise |
| `sha256` | A checksum of `model`, as Python's `json.dumps` writes it with sorted keys. An edited file is refused. |
| `model` | [The model](#model) |

| Type | Is |
|---|---|
| number | A JSON number, or the text `nan`, `inf` or `-inf` |
| label | Text, a number or null |
| by name | An object whose keys are names from the project, such as attributes, in their order |
| matrix | `shape`, as rows and columns, and `values`, row after row |
| table | `rows`, their number; `columns`; and `index`, a column of row labels or null. A column has a `name`, a `type` (`number`, `integer`, `boolean`, `text` or `label`) and `values`. |

Where a key may hold one of several records, the record has a further key, `kind`, whose value is given
in brackets. A dot shows that a key stands inside another. A later release may add keys within a format,
and takes a default for any that a file lacks.
"""
CELLS = f"""
## The saved cells

The folder `cells` of a run's results serves [`estimate`](estimate.md). Its `index.json` is laid out as a
model file is, with the `format` `{index.FORMAT}`, the `format_version` {index.FORMAT_VERSION}, and `cells` in place of `model`.
Its records follow this section. Polygons are hexadecimal WKB, in the CRS of the grid.

`block_1.parquet` holds the first of the index's `blocks`, and so on. Each is a Parquet file with a row
for every mapped cell of the block and of a margin of four cells around it. Figures are in SI units.
`stands_1.wkb` is a WKB collection of the stands there, within the mask and without their overlaps.

| Column | Holds |
|---|---|
| `cell row`, `cell column` | The cell's place, from 0 in the north-west corner of the margin |
| `cell stand` | The place in `stand_ids` of the stand that holds most of it, from 0, or −1 |
| `cell is_mixed` | Whether it straddles the boundary of a stand |
| `cell cover` | Its canopy cover, as a share of the greatest on the plots |
| `cell is_own` | Whether it counts. It does not in the margin, or in lidar that only surrounds a plot. |
| `cell is_shown` | Whether it is on the maps. It is not in the margin, or outside the mask. |
| `map NAME` | Each modelled attribute, and `applicability` |
| `covariate NAME` | Each of the model's covariates |
| `metrics NAME` | Each of the index's `metrics`, unless one of its `metric_rasters` has the same values. There a gap in a metric of the canopy means 0. |
| `checksum` | The block's `seed` plus the sum of the cell's values times 1, 3, 5 and so on, modulo 2³². The values include those in the rasters, and are in the order of their columns' names. Each is the bits of a 32-bit float, with NaN as infinity and −0 as 0. |
"""


def section(record):
    yield f"\n## {record.title}\n\n{record.meaning}\n"
    yield "| Key | Type | Meaning |\n|---|---|---|"
    for sections, key in record.paths():
        yield f"| `{'.'.join([*sections, key.name])}` | {key.type.words} | {key.meaning} |"


def sections(records):
    return "\n".join(line for record in records for line in section(record)) + "\n"


def page():
    of_model = records_in(MODEL)
    of_cells = [record for record in records_in(index.INDEX) if record not in of_model]
    return INTRODUCTION + sections(of_model) + CELLS + sections(of_cells)


if __name__ == "__main__":
    Path(__file__).with_name("model-format.md").write_text(page(), encoding="utf-8")
