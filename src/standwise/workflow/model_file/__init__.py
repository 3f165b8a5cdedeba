"""Write and open ``model.json``, the saved model.

``keys.py`` declares the current format. A file of an earlier format is first turned into the JSON
of the current one, by ``format1.py`` or ``format2.py``, and then read like any other.
"""

import hashlib
import json
from pathlib import Path

from standwise import __version__
from standwise.errors import InputError
from standwise.workflow.model import SavedModel
from standwise.workflow.model_file.format1 import migrate_format_1
from standwise.workflow.model_file.format2 import migrate_format_2
from standwise.workflow.model_file.keys import MODEL
from standwise.workflow.model_file.values import Json

FORMAT = "standwise-model"
FORMAT_VERSION = 3
TRIAL_PLOTS = 3
"""A model whose file has no checksum is tried on this many of its own plots."""


def save_model(model: SavedModel, path: str | Path) -> None:
    """Write a model as JSON, with a checksum."""
    stored = MODEL.write(model)
    file = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "written_by": __version__,
        "sha256": checksum_of(stored),
        "model": stored,
    }
    Path(path).write_text(json.dumps(file, allow_nan=False), encoding="utf-8")


def load_model(path: str | Path) -> SavedModel:
    """Open a ``model.json`` that ``run`` wrote, in this release or an earlier one.

    Parameters
    ----------
    path
        The file. It holds only numbers and text, and nothing in it is executed.

    Returns
    -------
    SavedModel
        Its ``predict`` gives the attributes of any plots or cells from their metrics.
    """
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read the model {path}: {error.strerror}.") from error
    try:
        return _read_model(json.loads(content), path)
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
        raise InputError(
            f"{path} is not a whole Standwise model ({type(error).__name__}: {error}). Give the "
            "model.json that `standwise run` wrote, unchanged."
        ) from error


def load_checked_model(path: Path) -> SavedModel:
    """Open a model that is known to be as it was written, without working out its checksum."""
    file = json.loads(path.read_bytes())
    if file["format_version"] != FORMAT_VERSION:
        return load_model(path)
    model: SavedModel = MODEL.read(file["model"])
    return model


def in_current_format(file: Json) -> Json:
    """Return the ``model`` of a file's JSON, as the current format has it."""
    version = file["format_version"]
    if version == 1:
        return migrate_format_1(file)
    if file["sha256"] != checksum_of(file["model"]):
        raise ValueError("it has been changed")
    return migrate_format_2(file["model"]) if version == 2 else file["model"]


def _read_model(file: Json, path: str | Path) -> SavedModel:
    """Return the model that a file's JSON holds. ``path`` is only for the error message."""
    if file["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{path} was written by Standwise {file.get('written_by')}, in a format that "
            f"{__version__} does not know. Upgrade Standwise."
        )
    model: SavedModel = MODEL.read(in_current_format(file))
    if "sha256" not in file:
        _try_model(model)
    return model


def _try_model(model: SavedModel) -> None:
    """Use a model on a few of its own plots. That finds the damage in a file with no checksum."""
    inventory = model.inventory
    plots = inventory.plots_[:TRIAL_PLOTS]
    mean = inventory.predict(plots)
    inventory.dissimilarity(plots)
    if inventory.trees is not None:
        inventory.tree_lists(plots, mean)


def checksum_of(stored: Json) -> str:
    """Return the SHA-256 of some JSON, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(stored, sort_keys=True).encode()).hexdigest()
