"""A fitted model as a JSON file: plain numbers and text, with nothing in it that is executed.

Every later release must open what this one writes. A change to any method's ``to_dict`` therefore
needs a new ``FORMAT_VERSION`` and a migration, which the saved models among the tests enforce.
"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from standwise import __version__
from standwise.errors import InputError
from standwise.lidar.layers import DEFAULT_PAIR
from standwise.lidar.metrics import MetricOptions
from standwise.models.applicability import Applicability
from standwise.models.areas import ResidualErrors
from standwise.models.inventory import InventoryModel
from standwise.models.method import Prediction
from standwise.models.open_ground import OpenGround
from standwise.models.tree_lists import TreeLists
from standwise.workflow.modelling.fitting import FittedModel
from standwise.workflow.modelling.recipes import METHODS
from standwise.workflow.modelling.validation import Validation
from standwise.workflow.presentation import Presentation

FORMAT = "standwise-model"
FORMAT_VERSION = 1

State = dict[str, Any]


def save_model(fitted: FittedModel, path: str | Path) -> None:
    options = fitted.options and asdict(fitted.options)
    if options:
        options["families"] = options["families"] or DEFAULT_PAIR
    state = {"format": FORMAT, "format_version": FORMAT_VERSION, "written_by": __version__}
    state |= vars(fitted) | {
        "options": options,
        "presentation": asdict(fitted.presentation),
        "model": _model_state(fitted.model),
        "errors": fitted.errors and fitted.errors.to_dict(),
        "applicability": fitted.applicability.to_dict(),
        "validation": _validation_state(fitted.validation),
    }
    Path(path).write_text(json.dumps(_plain(state), allow_nan=False), encoding="utf-8")


def load_model(path: str | Path) -> FittedModel:
    """Open a ``model.json`` that ``run`` wrote, in this release or an earlier one."""
    try:
        state = json.loads(Path(path).read_bytes(), object_hook=_special_number)
        if state["format"] == FORMAT and state["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{path} was written by Standwise {state['written_by']}, in a format that "
                f"{__version__} does not know. Upgrade Standwise."
            )
        return _fitted(state)
    except OSError as error:
        raise InputError(f"Cannot read the model {path}: {error.strerror}.") from error
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path} is not a whole Standwise model ({type(error).__name__}: {error}). Give the "
            "model.json that `standwise run` wrote, unchanged."
        ) from error


def _fitted(state: State) -> FittedModel:
    return FittedModel(
        method=state["method"],
        options=state["options"] and MetricOptions(**state["options"]),
        ceiling_m=state["ceiling_m"],
        presentation=Presentation(**state["presentation"]),
        crs=state["crs"],
        unit_m=state["unit_m"],
        cell_m=state["cell_m"],
        model=_model(state["model"], state["method"]),
        errors=None if state["errors"] is None else ResidualErrors.from_dict(state["errors"]),
        applicability=Applicability.from_dict(state["applicability"]),
        stand_columns=tuple(state["stand_columns"]),
        strata=state["strata"],
        plot_stands=state["plot_stands"],
        validation=_validation(state["validation"]),
    )


def _model_state(model: InventoryModel) -> State:
    return vars(model) | {
        "method": model.method.to_dict(),
        "open_ground": asdict(model.open_ground),
        "trees": _frame_state(model.trees),
        "lists": model.lists and model.lists.to_dict(),
    }


def _model(state: State, method: str) -> InventoryModel:
    trees = _frame(state["trees"])
    return InventoryModel(
        METHODS[method].from_dict(state["method"]),
        tuple(state["predictors"]),
        tuple(state["plot_ids"]),
        OpenGround(**state["open_ground"]),
        state["qmd_range"] and tuple(state["qmd_range"]),
        [(whole, names) for whole, names in state["parts"]],
        trees,
        state["lists"] and TreeLists.from_dict(state["lists"], trees),
    )


def _validation_state(validation: Validation) -> State:
    frames = ("plots", "observed", "scores", "diameters")
    return vars(validation) | {
        **{name: _frame_state(getattr(validation, name)) for name in frames},
        "held_out": {name: _frame_state(part) for name, part in vars(validation.held_out).items()},
        "densities": {
            name: [centres, observed.index, observed.to_numpy(), predicted.to_numpy()]
            for name, (centres, observed, predicted) in validation.densities.items()
        },
    }


def _validation(state: State) -> Validation:
    densities = {}
    for name, (centres, ids, *pair) in state["densities"].items():
        seen, guess = (pd.DataFrame(it, pd.Index(ids, name="plot_id"), centres) for it in pair)
        densities[name] = (np.array(centres), seen, guess)
    return Validation(
        tuple(state["predictors"]),
        _frame(state["plots"]),
        _frame(state["observed"]),
        Prediction(**{name: _frame(part) for name, part in state["held_out"].items()}),
        _frame(state["scores"]),
        _frame(state["diameters"]),
        densities,
        state["scheme"],
        tuple(state["notes"]),
    )


def _frame_state(frame: pd.DataFrame | None) -> State | None:
    if frame is None:
        return None
    ids = frame.index if frame.index.name == "plot_id" else None
    return {"plot_ids": ids, "columns": frame.to_dict("list")}


def _frame(state: State | None) -> pd.DataFrame | None:
    if state is None:
        return None
    ids = state["plot_ids"]
    return pd.DataFrame(state["columns"], None if ids is None else pd.Index(ids, name="plot_id"))


def _plain(value: Any) -> Any:
    """Strict JSON, which has no word for a missing or infinite number."""
    if isinstance(value, np.ndarray | np.generic | pd.Index):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not np.isfinite(value):
        return {"$float": str(value)}
    return value


def _special_number(item: State) -> Any:
    return float(item["$float"]) if item.keys() == {"$float"} else item
