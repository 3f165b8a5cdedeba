"""The data frame that every estimator takes: a row for each *unit*, which is a plot or a cell.

Its columns are predictors, except for these *reserved* ones. Each of them may be absent, and an
estimator ignores any that it has no use for.

=================  ========================================================================
``x``, ``y``       The unit's position.
``area_m2``        Its area.
``stand``          The label of its stand.
``stratum``        The label of its stratum.
``group``          A label for plots that are held out together, such as those of a cluster.
``canopy:height``  A copy of the metric that gives its canopy height (see ``CANOPY_COLUMNS``).
``canopy:cover``   A copy of the metric that gives its canopy cover.
=================  ========================================================================
"""

import sys
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from standwise.errors import InputError

# Modules that fit no model use this one too, so scikit-learn is imported only where it is needed.
if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

Floats = NDArray[np.float64]
"""An array of real numbers, of any shape."""
Indices = NDArray[np.intp]
"""An array of whole numbers, of any shape: positions in another array, or codes for labels."""

CANOPY_COLUMNS = ("canopy:height", "canopy:cover")
"""Copies of the two metrics that say how much canopy a unit has, whether or not they are also
predictors. An inventory adds them for the default model's baseline."""
RESERVED = ("x", "y", "area_m2", "stand", "stratum", "group", *CANOPY_COLUMNS)


def stratum_column(strata: str) -> str:
    """Return the name of the column in which compared models find the labels of these strata."""
    return f"stratum {strata}"


def from_polars(table: Any) -> Any:
    """Return a polars data frame as a pandas one, and anything else as it is."""
    # Importing polars is slow, and whoever has such a frame has done it already.
    polars = sys.modules.get("polars")
    if polars is None or not isinstance(table, polars.DataFrame):
        return table
    # Its own to_pandas needs pyarrow.
    return pd.DataFrame({column.name: column.to_numpy() for column in table.get_columns()})


def checked_frame(estimator: "BaseEstimator", X: Any, reset: bool) -> pd.DataFrame:
    """Return ``X`` as a data frame, after checking its predictors against the estimator's.

    ``reset`` is true in a fit, as in scikit-learn. The predictors' names are then recorded on the
    estimator. Otherwise they must be those that were recorded.
    """
    from sklearn.utils.validation import check_is_fitted, validate_data

    if not reset and not hasattr(estimator, "n_features_in_"):
        check_is_fitted(estimator, "n_features_in_")
    X = from_polars(X)
    if not isinstance(X, pd.DataFrame):
        values = validate_data(estimator, X, reset=reset)
        columns = getattr(estimator, "feature_names_in_", None)
        return pd.DataFrame(values, columns=columns, copy=False)
    # Validation makes thousands of small fits, which scikit-learn's own checks would slow down.
    names = [name for name in X.columns.tolist() if name not in RESERVED]
    # So the usual cases, of text names in a fit and the same names later, are handled here.
    if reset:
        has_plain_names = set(map(type, names)) == {str} and X.columns.is_unique
        if has_plain_names:
            estimator.feature_names_in_ = np.array(names, object)
            estimator.n_features_in_ = len(names)
            return X
    elif names and names == list(getattr(estimator, "feature_names_in_", ())):
        return X
    validate_data(estimator, predictors_of(X), reset=reset, skip_check_array=True)
    return X


def checked_response(X: pd.DataFrame, y: Any) -> Floats:
    """Return a copy of ``y`` as an array, after checking that each row has one finite number."""
    from sklearn.utils import check_array, check_consistent_length, column_or_1d

    # scikit-learn's checks are slow, so an array that is plainly valid skips them.
    is_plain = isinstance(y, np.ndarray) and y.shape == (len(X),) and y.dtype == float
    if not (is_plain and len(y) and np.isfinite(y).all()):
        y = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=float, input_name="y")
        check_consistent_length(X, y)
    return y.copy()


def has_ids(X: pd.DataFrame) -> bool:
    """Return whether the index names the rows, and does not merely number them."""
    return X.index.name is not None or X.index.dtype.kind not in "iu"


def is_predictor(X: pd.DataFrame) -> NDArray[np.bool_]:
    """Return for each column whether it is a predictor, and not a reserved column."""
    return np.array([name not in RESERVED for name in X.columns.tolist()], bool)


def predictors_of(X: pd.DataFrame) -> pd.DataFrame:
    """Return the data frame without its reserved columns."""
    kept = is_predictor(X)
    return X if kept.all() else X.take(np.flatnonzero(kept), axis=1)


def with_columns(X: pd.DataFrame, **columns: Any) -> pd.DataFrame:
    """Return the data frame with a column for each keyword argument that is not None."""
    given = {name: np.asarray(values) for name, values in columns.items() if values is not None}
    for name, values in given.items():
        if values.shape != (len(X),):
            raise InputError(
                f"There are {values.size} values of '{name}' for {len(X)} rows. Give one per row."
            )
    return X.assign(**given) if given else X


def predictor_values(predictors: pd.DataFrame) -> Floats:
    """Return the predictors as an array, or raise an error that names one that is not finite."""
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
    """Return an array of units by x and y, or None if the data frame has no coordinates."""
    if "x" not in X or "y" not in X:
        return None
    return np.column_stack([X["x"].to_numpy(float), X["y"].to_numpy(float)])


def labels_in(X: pd.DataFrame, name: str) -> list:
    """Return the distinct labels of a reserved column, sorted with numbers before the rest."""
    if name not in X:
        return []

    def sort_key(label: Any) -> tuple[int, Any]:
        return (0, label) if isinstance(label, int | float) else (1, str(label))

    _, labels = pd.factorize(X[name])
    return sorted(labels.tolist(), key=sort_key)


def label_codes(X: pd.DataFrame, name: str, labels: list) -> Indices:
    """Return the position in ``labels`` of each row's label in a column, or -1 if it is absent."""
    if name not in X or not labels:
        return np.full(len(X), -1)
    codes, present = pd.factorize(X[name])
    places = {label: place for place, label in enumerate(labels)}
    # A missing label has the code -1, which picks the -1 that is added at the end.
    place_of_code = [places.get(label, -1) for label in present.tolist()]
    return np.array([*place_of_code, -1])[codes]


def typical_area_m2(X: pd.DataFrame) -> float | None:
    """Return the median area of the units, or None if none has an area."""
    areas = X["area_m2"].to_numpy(float) if "area_m2" in X else np.zeros(0)
    return float(np.median(areas[areas > 0])) if (areas > 0).any() else None


def relative_noise(X: pd.DataFrame, typical_m2: float | None) -> Floats:
    """Return each unit's noise variance, as a multiple of that of a unit of the typical area.

    Noise comes from which trees happen to fall in a unit, so its variance is in inverse proportion
    to the area. A unit without an area gets 1.
    """
    noise = np.ones(len(X))
    if typical_m2 and "area_m2" in X:
        areas = X["area_m2"].to_numpy(float)
        np.divide(typical_m2, areas, out=noise, where=areas > 0)
    return noise


def require_same_order(X: object, **others: object) -> None:
    """Raise an error if a pandas argument has the row labels of ``X`` in another order.

    Estimators pair rows by position, so such an argument would be paired with the wrong plots.
    """
    if not isinstance(X, pd.DataFrame):
        return
    for name, other in others.items():
        if not isinstance(other, pd.DataFrame | pd.Series) or other.index.equals(X.index):
            continue
        # Other labels altogether, such as plain row numbers, say nothing about the order.
        has_same_labels = other.index.isin(X.index).all() and X.index.isin(other.index).all()
        if has_same_labels:
            raise InputError(
                f"{name} has the plots of X in another order. Use {name}.loc[X.index]."
            )


def group_numbers(X: pd.DataFrame, order: Indices) -> Indices:
    """Return a number for each row's group, with the rows taken in the given order.

    A row in no group gets a number of its own. So does every row if all are in one group.
    """
    codes = np.full(len(X), -1)
    if "group" in X:
        codes, _ = pd.factorize(np.asarray(X["group"])[order])  # -1 for a missing label
    is_one_group = (codes == codes[0]).all()
    if is_one_group:  # holding that group out would leave nothing to learn from
        codes[:] = -1
    is_ungrouped = codes < 0
    codes[is_ungrouped] = codes.max() + 1 + np.arange(is_ungrouped.sum())
    return codes
