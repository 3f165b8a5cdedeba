"""Writing and opening ``model.json``.

Every later release must open what this one writes. The file holds the fields of the fitted objects,
so renaming one needs a new ``FORMAT_VERSION`` and a migration, which the stored models among the
tests enforce. A new field only needs a default.
"""

import dataclasses
import hashlib
import json
import sys
from functools import partial
from pathlib import Path
from typing import Any

from sklearn.base import BaseEstimator

from standwise import __version__
from standwise.errors import InputError
from standwise.io.model_file import decode, encode
from standwise.workflow.format1 import model_from_format_1
from standwise.workflow.model import SavedModel

FORMAT = "standwise-model"
FORMAT_VERSION = 2


def save_model(model: SavedModel, path: str | Path) -> None:
    state = encode(model, _types())
    head = {"format": FORMAT, "format_version": FORMAT_VERSION, "written_by": __version__}
    text = json.dumps(head | {"sha256": _digest(state), "model": state}, allow_nan=False)
    Path(path).write_text(text, encoding="utf-8")


def load_model(path: str | Path) -> SavedModel:
    """Open a ``model.json`` that ``run`` wrote, in this release or an earlier one."""
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read the model {path}: {error.strerror}.") from error
    try:
        file = json.loads(content)
        if (version := file["format_version"]) <= FORMAT_VERSION:
            if version > 1 and file["sha256"] != _digest(file["model"]):
                raise ValueError("it has been changed")
            state = json.loads(content, object_hook=partial(decode, types=_types()))
            return model_from_format_1(state) if version == 1 else state["model"]
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
        raise InputError(
            f"{path} is not a whole Standwise model ({type(error).__name__}: {error}). Give the "
            "model.json that `standwise run` wrote, unchanged."
        ) from error
    raise InputError(
        f"{path} was written by Standwise {file.get('written_by')}, in a format that {__version__} "
        "does not know. Upgrade Standwise."
    )


def _digest(state: Any) -> str:
    return hashlib.sha256(json.dumps(state, sort_keys=True).encode()).hexdigest()


def _types() -> dict[str, type]:
    """Our own records, and any estimator that has been imported."""
    found, estimators = {}, [BaseEstimator]
    for kind in estimators:
        estimators += kind.__subclasses__()
        found[kind.__name__] = kind
    ours = [module for name, module in list(sys.modules.items()) if name.startswith("standwise.")]
    kinds = (it for module in ours for it in vars(module).values() if isinstance(it, type))
    return found | {
        kind.__name__: kind
        for kind in kinds
        if dataclasses.is_dataclass(kind) or issubclass(kind, BaseEstimator)
    }
