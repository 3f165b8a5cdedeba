"""Stored estimators predict what a fresh fit to the plots that they hold predicts."""

import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import clone

from standwise.models import format1


def stored(method):
    path = Path(__file__).parents[1] / f"stored/format-1/{method}.json.gz"
    return json.loads(gzip.decompress(path.read_bytes()))["model"]["method"]


def test_knn_equals_a_fresh_fit():
    old = format1.knn_from(stored("knn"))
    y = pd.DataFrame(stored("knn")["attributes"], old.plots_.index)
    pooling = y["basal_area"].to_frame("lorey_height")
    new, cells = clone(old).fit(old.plots_, y, pooling=pooling), 1.1 * old.plots_
    np.testing.assert_allclose(*(model.predict(cells, return_std=True) for model in (old, new)))
    assert old.describe({}) == new.describe({}) == stored("knn")["description"]


def test_spatial_knows_its_stands_by_their_positions():
    state = stored("spatial")
    fit = state["fits"]["stems"]
    sites, observed = fit["field"]["sites"], fit["field"]["response"]
    values = np.array(sites["design"])[:, 1:] + fit["design"]["centre"]
    plots = pd.DataFrame(values, columns=state["predictors"])
    plots[["x", "y"]], plots["stand"] = sites["xy"], list(map(format1.stand_label, sites["stand"]))
    model = format1.spatial_from(state)
    # This attribute has next to no nugget, so a plot in its own stand is predicted as itself.
    np.testing.assert_allclose(model.predict(plots)["stems"], observed, atol=0.01)
    assert not np.allclose(model.predict(plots.drop(columns="stand"))["stems"], observed, atol=10)
