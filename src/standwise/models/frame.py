"""The data frame that every estimator takes: a row for each plot or cell.

Its columns are predictors, but for the reserved ones. Each of those may be absent, and an estimator
ignores any that it has no use for.
"""

import sys
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, check_consistent_length, column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data

from standwise.errors import InputError

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

RESERVED = ("x", "y", "area_m2", "stand", "stratum", "group")
"""Position, size, and labels. Plots of one group are held out together."""


def from_polars(table: Any) -> Any:
    """Return a polars data frame as a pandas one, and anything else as it is."""
    # Importing polars is slow, and whoever has such a frame has done it already.
    polars = sys.modules.get("polars")
    if polars is None or not isinstance(table, polars.DataFrame):
        return table
    # Its own to_pandas needs pyarrow.
    return pd.DataFrame({column.name: column.to_numpy() for column in table.get_columns()})


def checked_frame(estimator: BaseEstimator, X: Any, reset: bool) -> pd.DataFrame:
    """``X`` as a data frame, whose predictors are those of the fit unless this is the fit."""
    if not reset and not hasattr(estimator, "n_features_in_"):
        check_is_fitted(estimator, "n_features_in_")
    X = from_polars(X)
    if not isinstance(X, pd.DataFrame):
        values = validate_data(estimator, X, reset=reset)
        columns = getattr(estimator, "feature_names_in_", None)
        return pd.DataFrame(values, columns=columns, copy=False)
    # Validation makes thousands of small fits, which scikit-learn's own checks would slow down.
    names = [name for name in X.columns.tolist() if name not in RESERVED]
    if reset and set(map(type, names)) == {str} and X.columns.is_unique:
        estimator.feature_names_in_, estimator.n_features_in_ = np.array(names, object), len(names)
    elif reset or not names or names != list(getattr(estimator, "feature_names_in_", ())):
        validate_data(estimator, predictors_of(X), reset=reset, skip_check_array=True)
    return X


def checked_response(X: pd.DataFrame, y: Any) -> Floats:
    """One finite number for each row."""
    is_plain = isinstance(y, np.ndarray) and y.shape == (len(X),) and y.dtype == float
    if not (is_plain and len(y) and np.isfinite(y).all()):
        y = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=float, input_name="y")
        check_consistent_length(X, y)
    return y.copy()


def has_ids(X: pd.DataFrame) -> bool:
    """Whether the index names the rows, and does not merely number them."""
    return X.index.name is not None or X.index.dtype.kind not in "iu"


def is_predictor(X: pd.DataFrame) -> NDArray[np.bool_]:
    return np.array([name not in RESERVED for name in X.columns.tolist()], bool)


def predictors_of(X: pd.DataFrame) -> pd.DataFrame:
    return X if (kept := is_predictor(X)).all() else X.take(np.flatnonzero(kept), axis=1)


def with_columns(X: pd.DataFrame, **columns: Any) -> pd.DataFrame:
    """Fill reserved columns from the arguments that are not None."""
    given = {name: np.asarray(values) for name, values in columns.items() if values is not None}
    for name, values in given.items():
        if values.shape != (len(X),):
            raise InputError(
                f"There are {values.size} values of '{name}' for {len(X)} rows. Give one per row."
            )
    return X.assign(**given) if given else X


def predictor_values(predictors: pd.DataFrame) -> Floats:
    """The predictors as an array of finite numbers, or an error that names one that is not."""
    try:
        values = predictors.to_numpy(float)
    except (TypeError, ValueError) as error:
        text = ", ".join(map(str, predictors.select_dtypes(exclude=["number", "bool"])))
        raise InputError(
            f"Predictors must be numbers, and these are not: {text}. Use a category as the strata."
        ) from error
    if not np.isfinite(values).all():
        row, column = np.argwhere(~np.isfinite(values))[0]
        raise InputError(
            f"Predictor '{predictors.columns[column]}' is missing (NaN) or infinite in row "
            f"'{predictors.index[row]}'. Fill it, or leave out that row or that predictor."
        )
    return values


def positions(X: pd.DataFrame) -> Floats | None:
    if "x" not in X or "y" not in X:
        return None
    return np.column_stack([X["x"].to_numpy(float), X["y"].to_numpy(float)])


def labels_in(X: pd.DataFrame, name: str) -> list:
    """The distinct labels of a reserved column, in order, with numbers before the rest."""
    labels = pd.factorize(X[name])[1].tolist() if name in X else []
    return sorted(labels, key=lambda it: (0, it) if isinstance(it, int | float) else (1, str(it)))


def label_codes(X: pd.DataFrame, name: str, labels: list) -> Indices:
    """The position of each row's label among these, or -1."""
    if name not in X or not labels:
        return np.full(len(X), -1)
    codes, present = pd.factorize(X[name])
    places = {label: place for place, label in enumerate(labels)}
    return np.array([*(places.get(label, -1) for label in present.tolist()), -1])[codes]


def typical_area_m2(X: pd.DataFrame) -> float | None:
    areas = X["area_m2"].to_numpy(float) if "area_m2" in X else np.zeros(0)
    return float(np.median(areas[areas > 0])) if (areas > 0).any() else None


def relative_noise(X: pd.DataFrame, typical_m2: float | None) -> Floats:
    """Noise is a matter of which trees fall in a unit, so its variance falls as the unit grows."""
    noise = np.ones(len(X))
    if typical_m2 and "area_m2" in X:
        areas = X["area_m2"].to_numpy(float)
        np.divide(typical_m2, areas, out=noise, where=areas > 0)
    return noise


def require_same_order(X: object, **others: object) -> None:
    """Estimators pair rows by position, so labels that say otherwise are a mistake."""
    if not isinstance(X, pd.DataFrame):
        return
    for name, other in others.items():
        if not isinstance(other, pd.DataFrame | pd.Series) or other.index.equals(X.index):
            continue
        if other.index.isin(X.index).all() and X.index.isin(other.index).all():
            raise InputError(
                f"{name} has the plots of X in another order. Use {name}.loc[X.index]."
            )


def group_numbers(X: pd.DataFrame, order: Indices) -> Indices:
    """A number for the group of each row, taken in this order. A row in no group has its own, and
    so has every row if there is only one group."""
    codes = np.full(len(X), -1)
    if "group" in X:
        codes = pd.factorize(np.asarray(X["group"])[order])[0]
    if (codes == codes[0]).all():
        codes[:] = -1
    codes[codes < 0] = codes.max() + 1 + np.arange((codes < 0).sum())
    return codes
