"""Writes settings.md from the settings themselves: python docs/make_settings.py"""

import json
from pathlib import Path
from typing import Literal, get_args, get_origin

from standwise.models.neighbours import DISTANCES, WEIGHTINGS
from standwise.models.spatial import COVARIANCES
from standwise.project import Project
from standwise.project.section import Section

INTRODUCTION = """\
# Settings

A project is one TOML file. Paths are relative to it. Only `[plots]` and its `file` are required,
and an unknown key is an error that suggests the nearest known one. `standwise init` writes a first
project, and the [tutorial](tutorial.md) shows a whole one.

Without `[lidar]`, the predictors are plot columns and the job ends with the saved model. A plot
column is a predictor only when it is named, so a response cannot leak in.
"""
EARLIER = """
## `[earlier]`

This section names an earlier flight, for [the change since then](change.md). It takes the keys
of `[lidar]` that say how files are read: `files`, `within`, `canopy`, `canopy_unit`, `date`,
`heights`, `ground`, `classes` and `ceiling`. Its `within` is by default that of `[lidar]`. Both
flights are measured as `[lidar]` says, so keys such as `cell` and `cutoff` have no effect here,
and `rasters` is refused."""
TABLES = {"distance": DISTANCES, "weights": WEIGHTINGS, "covariance": COVARIANCES}


def section_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, Section):
        return annotation
    return next(filter(None, map(section_in, get_args(annotation))), None)


def row(key, field):
    choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
    choices = TABLES.get(key, ()) if field.annotation is str else choices
    meaning = " ".join((field.description or "").split())
    if choices:
        meaning += f" One of {', '.join(f'`{choice}`' for choice in choices)}."
    default = "required" if field.is_required() else ""
    if not field.is_required() and field.default not in (None, [], {}):
        default = f"`{json.dumps(field.default, default=str)}`"
    return f"| `{key}` | {default} | {meaning} |"


def rows(fields, name, seen):
    """A row that an earlier section has, word for word, is only named. ``seen`` says where."""
    repeated = {}
    for key, field in fields:
        first = seen.setdefault(text := row(key, field), name)
        if first == name:
            yield text
        else:
            repeated.setdefault(first, []).append(f"`{key}`")
    for first, keys in repeated.items():
        yield f"| {', '.join(keys)} | | As in `[{first}]`. |"


def tables(section, seen, name="", is_list=False):
    inner = {key: section_in(field.annotation) for key, field in section.model_fields.items()}
    fields = sorted(section.model_fields.items(), key=lambda item: not item[1].is_required())
    heading = f"[[{name}]]" if is_list else f"[{name}]"
    yield f"\n## `{heading}`\n" if name else "\n## Top level\n"
    yield "| Key | Default | Meaning |\n|---|---|---|"
    yield from rows([(key, field) for key, field in fields if name or not inner[key]], name, seen)
    for key, part in inner.items():
        if key == "earlier":
            yield EARLIER
        elif part:
            holder = get_origin(section.model_fields[key].annotation)
            path = f"{name}.{key}".lstrip(".") + (".NAME" if holder is dict else "")
            yield from tables(part, seen, path, holder is list)


def page():
    return INTRODUCTION + "\n".join(tables(Project, {})) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("settings.md").write_text(page(), encoding="utf-8")
