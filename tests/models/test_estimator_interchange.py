"""The public estimators can be copied at any time, and take polars frames."""

import copy
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone

from standwise import AutoRegressor, NeighbourImputer, ScreenedRidge, SpatialRegressor
from standwise.models.neighbours.estimator import DISTANCES

ESTIMATORS = [
    AutoRegressor(),
    ScreenedRidge(),
    SpatialRegressor(),
    NeighbourImputer(radius=600),
    *(NeighbourImputer(distance=distance, trees=10, random_state=0) for distance in DISTANCES),
]


@pytest.fixture(scope="module")
def plots():
    """Predictors with every reserved column, and a response."""
    rng = np.random.default_rng(0)
    height, cover, x, y = rng.uniform([5, 0.2, 0, 0], [30, 1, 1000, 1000], (40, 4)).T
    frame = pd.DataFrame({"height": height, "cover": cover, "x": x, "y": y, "area_m2": 400})
    frame = frame.assign(
        stand=rng.choice(list("abcdef"), 40),
        stratum=np.repeat(["pine", "oak"], 20),
        group=np.arange(40) // 2,
    )
    frame.loc[0, "stand"] = None
    return frame, 12 * height * cover + x / 20 + rng.normal(0, 8, 40)


def in_polars(frame):
    return pl.DataFrame(frame.astype(object).where(frame.notna(), None).to_dict("list"))


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_copies_of_a_used_estimator_predict_the_same(estimator, plots):
    X, y = plots
    model = clone(estimator).fit(X[:30], y[:30])
    expected = model.predict(X[30:], return_std=True)
    copies = pickle.loads(pickle.dumps(model)), copy.deepcopy(model)
    refitted = clone(model).fit(X[:30], y[:30])
    model.fit(X[10:], y[10:] * 2)
    for other in (*copies, refitted):
        np.testing.assert_allclose(other.predict(X[30:], return_std=True), expected, rtol=1e-12)


@pytest.mark.parametrize("estimator", ESTIMATORS[:4], ids=repr)
def test_polars_frames_give_what_pandas_frames_give(estimator, plots):
    X, y = plots
    model = clone(estimator).fit(X[:30], y[:30])
    expected = model.predict(X[30:], return_std=True)
    frame = in_polars(X).with_columns(pl.col("stratum").cast(pl.Categorical))
    other = clone(estimator).fit(frame[:30], pl.Series(y[:30]))
    assert other.feature_names_in_.tolist() == ["height", "cover"]
    for fitted, targets in ((other, frame[30:]), (other, X[30:]), (model, frame[30:])):
        np.testing.assert_allclose(fitted.predict(targets, return_std=True), expected)
    assert other.score(frame[30:], pl.Series(y[30:])) == pytest.approx(model.score(X[30:], y[30:]))


@pytest.mark.parametrize("estimator", [AutoRegressor(), NeighbourImputer()], ids=repr)
def test_responses_in_a_polars_frame_keep_their_names(estimator, plots):
    X, volume = plots
    y = pd.DataFrame({"volume": volume, "lorey_height": X["height"] + volume / 100})
    pooling = pd.DataFrame({"lorey_height": np.abs(volume)})
    expected = clone(estimator).fit(X, y, pooling=pooling).predict(X)
    model = clone(estimator).fit(in_polars(X), in_polars(y), pooling=in_polars(pooling))
    pd.testing.assert_frame_equal(model.predict(in_polars(X)), expected)
