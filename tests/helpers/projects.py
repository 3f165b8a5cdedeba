"""Project files for tests."""

import json
from unittest.mock import patch

import numpy as np
import pandas as pd
import rasterio


def write_project(folder, **sections):
    """Write ``project.toml`` from top-level values and sections; a section of None is left out."""
    folder.mkdir(parents=True, exist_ok=True)
    lines = [f"{key} = {_toml(value)}" for key, value in sections.items() if isinstance(value, str)]
    for name, section in sections.items():
        if isinstance(section, dict):
            lines += [f"[{name}]", *(f"{key} = {_toml(value)}" for key, value in section.items())]
    (folder / "project.toml").write_text("\n".join(lines), encoding="utf-8")
    return folder / "project.toml"


def forest_project(forest, folder, **changes):
    """A project on a simulated forest's files, with four folds so that it runs quickly."""
    source = forest.project.parent
    sections = {
        "lidar": {"files": [source / "tiles"]},
        "plots": {"file": source / "plots.csv"},
        "trees": {"file": source / "trees.csv"},
        "stands": {"file": source / "stands.gpkg", "group": "owner"},
        "model": {"folds": 4},
    }
    for name, change in changes.items():
        is_addition = isinstance(change, dict) and not (name == "lidar" and "rasters" in change)
        sections[name] = sections.get(name, {}) | change if is_addition else change
    return write_project(folder, **sections)


def no_report():
    """Drawing the report is much of a small run's time."""
    return patch("standwise.workflow.publish.deliverables.write_report", return_value=None)


def read_table(folder, name):
    text = dict.fromkeys(["plot_id", "stand_id", "species"], str)
    return pd.read_csv(folder / f"{name}.csv", dtype=text)


def read_band(path, name=None):
    with rasterio.open(path) as raster:
        band = raster.descriptions.index(name) + 1 if name else 1
        return raster.read(band, masked=True).astype(float).filled(np.nan)


def snapshot(folder):
    """The content of every result, leaving out the hidden work folder."""
    files = (
        path for path in folder.rglob("*") if path.is_file() and ".standwise" not in path.parts
    )
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value, default=str)
