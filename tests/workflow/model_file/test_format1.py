"""Estimators of format 1 predict what a fresh fit to the plots that they hold predicts."""

import json

import numpy as np
import pandas as pd
from sklearn.base import clone
from stored_models import stored_text

from standwise.workflow.model_file.estimator_keys import FITTED_ESTIMATOR
from standwise.workflow.model_file.format1 import migrate_format_1, stand_label


def stored(method):
    """Return the estimator as the file has it, and as it is opened."""
    file = json.loads(stored_text(f"format-1/{method}"))
    migrated = migrate_format_1(file)["fitted"]["estimator"]
    return file["model"]["method"], FITTED_ESTIMATOR.read(migrated)


def test_knn_equals_a_fresh_fit():
    state, old = stored("knn")
    y = pd.DataFrame(state["attributes"], old.plots_.index).map(
        lambda value: np.nan if isinstance(value, dict) else value
    )
    pooling = y["basal_area"].to_frame("lorey_height")
    new, cells = clone(old).fit(old.plots_, y, pooling=pooling), 1.1 * old.plots_
    np.testing.assert_allclose(*(model.predict(cells, return_std=True) for model in (old, new)))
    assert old.describe({}) == new.describe({}) == state["description"]


def test_spatial_knows_its_stands_by_their_positions():
    state, model = stored("spatial")
    fit = state["fits"]["stems"]
    sites, observed = fit["field"]["sites"], fit["field"]["response"]
    values = np.array(sites["design"])[:, 1:] + fit["design"]["centre"]
    plots = pd.DataFrame(values, columns=state["predictors"])
    plots[["x", "y"]], plots["stand"] = sites["xy"], list(map(stand_label, sites["stand"]))
    # This attribute has next to no nugget, so a plot in its own stand is predicted as itself.
    np.testing.assert_allclose(model.predict(plots)["stems"], observed, atol=0.01)
    assert not np.allclose(model.predict(plots.drop(columns="stand"))["stems"], observed, atol=10)
