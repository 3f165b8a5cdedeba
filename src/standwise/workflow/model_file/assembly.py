"""Make a ``SavedModel`` from the values of a file, and fit whatever the file leaves out."""

from typing import Any

import pandas as pd

from standwise.errors import InputError
from standwise.field.shared_errors import SharedErrors
from standwise.field.stock import StockClasses
from standwise.inventory.model import Inventory
from standwise.inventory.reconciliation import Reconciliation
from standwise.models.gaussian_process import AutoRegressor
from standwise.models.methods import METHODS
from standwise.models.side_by_side import SideBySide
from standwise.models.tree_lists import TreeLists
from standwise.project.model import ModelSettings
from standwise.survey import Survey
from standwise.workflow.model import SavedModel
from standwise.workflow.model_file.estimator_keys import restorer
from standwise.workflow.presentation import Presentation


def assemble_model(
    inventory: dict[str, Any], presentation: dict[str, Any], **fields: Any
) -> SavedModel:
    """Return the saved model that a file describes.

    ``inventory`` has the fields of its ``Inventory``, and ``presentation`` those of its
    ``Presentation``. The remaining ``fields`` are those of the ``SavedModel`` itself.
    """
    delivery = Presentation(**presentation)
    trees, tree_lists = inventory.pop("trees"), inventory.pop("tree_lists_")
    # A method from outside the package is stored only as a dictionary of its parameters.
    if isinstance(inventory["estimator"], dict):
        inventory["estimator"] = _foreign_estimator(fields["method"], inventory["estimator"])
    # The restorer sets the stored parameters and fitted attributes, without fitting anything.
    restore_inventory = restorer(Inventory, responses_=None, tree_lists_=None)
    model: Inventory = restore_inventory(**inventory)
    # A file may hold null for the fitted estimator or the tree lists. Each is then fitted again
    # from the plots and trees that the file holds.
    if model.estimator_ is None:
        model.estimator_ = model.fit_estimator()
    if tree_lists is not None:
        model.tree_lists_ = TreeLists(trees, **tree_lists)
    elif trees is not None:
        model.tree_lists_ = model.fit_tree_lists(trees)
    if trees is not None and model.stock is None:
        _add_stock(model, trees, delivery.class_width_cm)
    if "shared_errors_" not in inventory:
        # Such a file holds no equations, so the heights' error reaches only the mean heights.
        model.shared_errors_ = SharedErrors.of(model.attributes, trees, model.plots_.index)
    return SavedModel(inventory=model, presentation=delivery, **fields)


def _foreign_estimator(method: str, parameters: dict[str, Any]) -> Any:
    """Return the unfitted estimator of a method that was added from outside the package."""
    if method not in METHODS:
        raise InputError(
            f"The model uses the method '{method}', which is not built in. Add it to METHODS, as "
            "the program that fitted the model did, before opening the model."
        )
    return METHODS[method].estimator(ModelSettings()).set_params(**parameters)


def _add_stock(model: Inventory, trees: pd.DataFrame, class_width_cm: float) -> None:
    """Fit the default model of stock by species and size class, and add it to the inventory.

    Files of format 1 need this step, because they store no such model.
    """
    model.stock = StockClasses.of(trees, class_width_cm)
    parts = model.stock.parts
    if not parts:  # There is only one species and one size class, so nothing is to be divided.
        return
    plots, training = model.plots_, model.training_ids_
    names = [part.name for part in parts]
    observed = model.observed_.join(Survey(plots, trees).observed(parts))
    added = AutoRegressor(extra_trees=False, curved_terrain=False).fit(
        model.estimator_input(plots).loc[training], observed.loc[training, names]
    )
    model.estimator_ = SideBySide(model.estimator_, added)
    model.attributes, model.observed_ = [*model.attributes, *parts], observed
    # The rules for open ground and for adding up must cover the new attributes too.
    on_open_ground = observed.loc[model.open_ground_.plot_ids, names]
    model.open_ground_.mean.update(on_open_ground.mean().fillna(0))
    model.open_ground_.sd.update(on_open_ground.std().fillna(0))
    model.reconciliation_.partitions.extend(Reconciliation.fit(observed, parts).partitions)
