"""A model file of format 1 as today's ``SavedModel``."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from standwise.attributes import (
    ATTRIBUTES,
    Attribute,
    names_a_size,
    part_named,
    plot_column,
    root_of,
)
from standwise.field.attributes import given_by
from standwise.field.stock import StockClasses
from standwise.inventory.agreement import Agreement
from standwise.inventory.model import Inventory
from standwise.inventory.open_ground import OpenGround
from standwise.inventory.validation import Validation
from standwise.lidar.metrics import MetricOptions
from standwise.models import format1
from standwise.models.auto import AutoRegressor
from standwise.sources.names import as_predictor, without_canopy_gaps
from standwise.survey import Survey
from standwise.units import STANDARD_ATTRIBUTES
from standwise.workflow.model import SavedModel
from standwise.workflow.presentation import Presentation

State = dict[str, Any]


def model_from_format_1(state: State) -> SavedModel:
    _free_taken_names(state)
    shown, validation = state["presentation"], _validation(state["validation"])
    inventory = _inventory(state, validation)
    known = {one.name: one for one in inventory.attributes}
    fvs = {key: shown[f"fvs_{key}"] for key in ("variant", "year", "species")}
    delivered = {name: known[name] for name in validation.observed}
    model = SavedModel(
        inventory,
        validation,
        Presentation(shown["title"], shown["units"], delivered, shown["given_class_width"], fvs),
        state["method"],
        state["options"] and MetricOptions(**state["options"]),
        *(float(state["ceiling_m"]), state["crs"], float(state["unit_m"]), float(state["cell_m"])),
        tuple(state["stand_columns"]),
        state["strata"],
    )
    if inventory.trees is not None:
        _add_stock(inventory, inventory.trees, model.presentation.class_width_cm)
    # The format has no checksum, so damage is found by use.
    mean = inventory.predict(inventory.plots_[:3])
    inventory.unlikeness(inventory.plots_[:3])
    if inventory.trees is not None:
        inventory.tree_lists(inventory.plots_[:3], mean)
    return model


def _free_taken_names(state: State) -> None:
    """A predictor could be called ``stratum`` or ``group``."""
    model, method = state["model"], state["model"]["method"]
    names = {name: as_predictor(name) for name in model["predictors"]}

    def renamed(part: Any) -> Any:
        if isinstance(part, dict):
            return {renamed(key): renamed(value) for key, value in part.items()}
        if isinstance(part, list):
            return list(map(renamed, part))
        return names.get(part, part)

    for holder in (state, model, method, state["applicability"]):
        for key in holder.keys() & {"stand_columns", "predictors", "columns", "terms"}:
            holder[key] = renamed(holder[key])


def _inventory(state: State, validation: Validation) -> Inventory:
    model, trees = state["model"], _frame(state["model"]["trees"])
    ground, per_hectare = OpenGround(**model["open_ground"]), state["presentation"]["per_hectare"]
    attributes = [_attribute(name, per_hectare, trees) for name in ground.mean]
    estimator = format1.estimator_from(state["method"], model["method"], model["predictors"])
    canopy = ground.height, ground.cover
    inventory = Inventory(clone(estimator), attributes, model["predictors"], canopy, (), True)
    X, observed = _plots(state, validation, inventory), validation.observed
    if trees is not None:
        summed = Survey(X, trees).observed(it for it in attributes if it.name not in observed)
        observed = observed.join(summed)
    sizes, parts = [it.name for it in attributes if it.is_size], list(map(tuple, model["parts"]))
    is_lent = model["lists"] is None
    inventory.__dict__.update(
        estimator_=estimator,
        plots_=X,
        observed_=observed,
        open_ground_=ground,
        agreement_=Agreement(sizes, parts, model["qmd_range"] and tuple(model["qmd_range"])),
        donors_=model["plot_ids"],
        applicability_=format1.applicability_from(state["applicability"]),
    )
    inventory.lists_ = None if trees is None else inventory.fit_lists(X, trees, is_lent)
    return inventory


def _add_stock(inventory: Inventory, trees: pd.DataFrame, class_width_cm: float) -> None:
    """The format had no species and sizes, so the default model learns them from its plots."""
    inventory.stock = StockClasses.of(trees, class_width_cm)
    if not (parts := inventory.stock.parts):
        return
    X, rows = inventory.plots_, inventory.donors_
    observed = inventory.observed_.join(Survey(X, trees).observed(parts))
    names, bare = [one.name for one in parts], observed.loc[inventory.open_ground_.plots]
    added = AutoRegressor().fit(inventory.as_seen(X).loc[rows], observed.loc[rows, names])
    inventory.estimator_ = WithParts(inventory.estimator_, added)
    inventory.attributes, inventory.observed_ = [*inventory.attributes, *parts], observed
    inventory.open_ground_.mean.update(bare[names].mean().fillna(0))
    inventory.open_ground_.sd.update(bare[names].std().fillna(0))
    inventory.agreement_.parts.extend(Agreement.fit(observed, parts, apart=True).parts)


class WithParts:
    """A stored estimator, which does all that it did but give the errors of areas."""

    def __init__(self, stored: Any, parts: AutoRegressor) -> None:
        self.estimators = stored, parts
        abilities = filter(partial(hasattr, stored), ("describe", "doubts", "donor_weights"))
        vars(self).update({name: getattr(stored, name) for name in abilities})

    def predict(self, X: pd.DataFrame, return_std: bool) -> tuple[pd.DataFrame, ...]:
        both = zip(*(it.predict(X, return_std=True) for it in self.estimators), strict=True)
        return tuple(pd.concat(tables, axis=1) for tables in both)


def _plots(state: State, validation: Validation, inventory: Inventory) -> pd.DataFrame:
    """The applicability has the predictors as the model took them, in the order of the ids."""
    plots, seen = validation.plots.loc[validation.observed.index], state["applicability"]
    ids = plots.index[format1.id_order(plots.index)]
    X = pd.DataFrame(seen["plots"], ids, seen["predictors"], float).loc[plots.index]
    canopy = [name for name in inventory.canopy if name and name not in X]
    places = plots[["x", "y", "area_m2"]].astype(float) * [state["unit_m"], state["unit_m"], 1]
    X = X.join(without_canopy_gaps(plots[canopy]).fillna(0)).join(places.dropna(axis=1))
    stands = pd.Series(state["plot_stands"])
    labels = stands[stands >= 0].map(format1.stand_label)
    return X.assign(stand=labels) if len(labels) else X


def _attribute(name: str, per_hectare: list[str], trees: pd.DataFrame | None) -> Attribute:
    """Any column that was not known for a size was an amount, if without totals."""
    root = root_of(name, ATTRIBUTES)
    if root is None or root.name not in STANDARD_ATTRIBUTES:
        column = plot_column(name, "amount" if name in per_hectare else None)
        return replace(column, kind=column.kind or ("size" if names_a_size(name) else "amount"))
    first, *selectors = (part.strip() for part in name.split(":"))
    found = part_named(first, root, [], {})
    if selectors:  # which species a group held was not stored
        label = f"{root.label} ({', '.join(selectors)})"
        weight = root.weight and name.replace(root.name, root.weight, 1)
        return replace(found, name=name, label=label, weight=weight, per_tree=None)
    is_summed = trees is not None and given_by(trees, [found]) and not found.trees.layer
    return found if is_summed else replace(found, per_tree=None)


def _validation(state: State) -> Validation:
    densities = {}
    for name, (centres, ids, *pair) in state["densities"].items():
        seen, guess = (pd.DataFrame(it, pd.Index(ids, name="plot_id"), centres) for it in pair)
        densities[name] = (np.array(centres), seen, guess)
    held_out = state["held_out"]
    tables = state["plots"], state["observed"], held_out["mean"], held_out["se"], state["scores"]
    plots, observed, mean, se, scores = map(_frame, tables)
    diameters = _frame(state["diameters"])
    return Validation(plots, observed, mean, se, scores, diameters, densities, state["scheme"])


def _frame(state: State | None) -> Any:
    if state is None:
        return None
    ids = state["plot_ids"]
    return pd.DataFrame(state["columns"], None if ids is None else pd.Index(ids, name="plot_id"))
