"""The model file has declared keys, and does not depend on the names in the code."""

import ast
import dataclasses
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from stored_models import STORED_MODELS, stored_text

import standwise
from standwise.workflow.model_file import load_model, save_model
from standwise.workflow.model_file.keys import MODEL
from standwise.workflow.model_file.values import Record, records_in

SOURCE = Path(standwise.__file__).parent
CLASSES = {
    node.name
    for path in SOURCE.rglob("*.py")
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
    if isinstance(node, ast.ClassDef)
}
KEYS = [key for record in records_in(MODEL) for _, key in record.paths()]


def opened(name, folder):
    (folder / "stored.json").write_text(stored_text(name), encoding="utf-8")
    return load_model(folder / "stored.json")


def predictions(model):
    inventory = model.inventory
    return pd.concat(inventory.predict(inventory.plots_, return_std=True))


@pytest.mark.parametrize("name", STORED_MODELS)
def test_any_model_is_saved_whole_and_without_a_name_of_the_code(name, tmp_path):
    model = opened(name, tmp_path)
    save_model(model, tmp_path / "first.json")
    again = load_model(tmp_path / "first.json")
    pd.testing.assert_frame_equal(predictions(again), predictions(model), rtol=1e-12)
    assert again.inventory.describe() == model.inventory.describe()
    save_model(again, tmp_path / "second.json")
    text = (tmp_path / "first.json").read_text(encoding="utf-8")
    assert (tmp_path / "second.json").read_text(encoding="utf-8") == text

    words = set(re.findall(r'"([\w$]+)"', re.sub(r'"label": ".*?"', "", text)))
    assert words & CLASSES == set()
    assert [word for word in words if word[0] in "$_" or word.endswith("_")] == []


def test_every_field_of_a_stored_record_has_a_key(tmp_path, monkeypatch):
    """A field that was added without a key would be lost on saving, in silence."""
    lacking, write = set(), Record.write

    def checked_write(record, value):
        paths = [key.field.split(".") for _, key in record.paths()]
        holders = {None: value} | {path[0]: getattr(value, path[0]) for path in paths if path[1:]}
        for part, holder in holders.items():
            declared = {path[-1] if part else path[0] for path in paths if part in (None, path[0])}
            if dataclasses.is_dataclass(holder):
                fields = {field.name for field in dataclasses.fields(holder)}
                lacking.update((record.title, name) for name in fields - declared)
        return write(record, value)

    monkeypatch.setattr(Record, "write", checked_write)
    for name in STORED_MODELS:
        MODEL.write(opened(name, tmp_path))
    # The trees stand under `data`, and an inventory has no categories.
    assert lacking == {("Tree lists", "trees"), ("Donor values", "levels")}


def test_renaming_classes_and_fields_needs_no_migration(tmp_path):
    """Every stored model opens, and predicts the same, in a copy of the code with other names."""
    fields = {part for key in KEYS for part in key.field.split(".")}
    fitted = {name for name in fields if name.endswith("_") and name != "feature_names_in_"}
    flags = {name for name in fields if name.startswith("is_")} - {"is_spatial"}
    imported = {"Path", "Counter", "Field", "Protocol", "Parameter", "Figure", "Polygon"}
    renamed = (CLASSES - imported) | fitted | flags
    assert len(renamed) > 100
    pattern = re.compile(rf"\b({'|'.join(renamed)})\b")
    copy = shutil.copytree(SOURCE, tmp_path / "standwise", ignore=shutil.ignore_patterns("*.pyc"))
    for path in copy.rglob("*.py"):
        if path.name != "format2.py":  # it holds the names that format 2 froze, and no others
            text = pattern.sub(r"New\1", path.read_text(encoding="utf-8"))
            path.write_text(text, encoding="utf-8")
    names = [name for name in STORED_MODELS if "knn" not in name and "format-1" not in name]
    for number, name in enumerate(names):
        (tmp_path / f"{number}.json").write_text(stored_text(name), encoding="utf-8")
    script = f"""
import json, standwise
assert standwise.__file__.startswith({str(tmp_path)!r})
sums = []
for number in range({len(names)}):
    inventory = standwise.load_model(f"{{number}}.json").inventory
    sums.append(inventory.predict(inventory.Newplots_).sum().sum())
print(json.dumps(sums))
"""
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    process = subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    inventories = [opened(name, tmp_path).inventory for name in names]
    expected = [inventory.predict(inventory.plots_).sum().sum() for inventory in inventories]
    assert json.loads(process.stdout) == pytest.approx(expected)
