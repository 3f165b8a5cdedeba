"""Writes model-format.md from the declared keys: python docs/make_model_format.py"""

# ruff: noqa: E501
from pathlib import Path

from standwise.workflow.model_file import FORMAT_VERSION
from standwise.workflow.model_file.keys import MODEL
from standwise.workflow.model_file.values import records_in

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


def section(record):
    yield f"\n## {record.title}\n\n{record.meaning}\n"
    yield "| Key | Type | Meaning |\n|---|---|---|"
    for sections, key in record.paths():
        yield f"| `{'.'.join([*sections, key.name])}` | {key.type.words} | {key.meaning} |"


def page():
    lines = (line for record in records_in(MODEL) for line in section(record))
    return INTRODUCTION + "\n".join(lines) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("model-format.md").write_text(page(), encoding="utf-8")
